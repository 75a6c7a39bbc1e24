"""What a dataset's things are called in Dagster."""

from collections.abc import Sequence
from dataclasses import dataclass

from dagster import AssetCheckKey, AssetKey

from cityflow_dq.contract import Contract


@dataclass(frozen=True)
class Names:
    contract: Contract
    prefix: Sequence[str] = ()

    def asset(self, name: str) -> AssetKey:
        return AssetKey([*self.prefix, name])

    def check(self, asset: str, name: str) -> AssetCheckKey:
        return AssetCheckKey(self.asset(asset), name)

    @property
    def group(self) -> str:
        return "_".join(self.prefix) or self.contract.name

    @property
    def job(self) -> str:
        return f"{self.group}_daily_job"

    @property
    def op(self) -> str:
        return f"{self.group}_assets"

    @property
    def resource(self) -> str:
        return "_".join([*self.prefix, "cityflow"])

    @property
    def assets(self) -> set[AssetKey]:
        return {self.asset(name) for name in (*self.contract.assets, *self.contract.lookup_assets.values())}
