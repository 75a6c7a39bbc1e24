"""What a dataset's assets, partitions and definitions are called in Dagster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import dagster as dg

from cityflow_dq.contract import Contract
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset

PROJECT_JOB = "project_job"
# Dagster's default formats of a partition key, which are ours too.
HOUR_FORMAT, DAY_FORMAT = "%Y-%m-%d-%H:%M", "%Y-%m-%d"


@dataclass(frozen=True)
class Keys:
    """Names one dataset's definitions, and converts between its partitions and Dagster's keys."""

    contract: Contract
    prefix: Sequence[str]
    partitions: dg.TimeWindowPartitionsDefinition | None
    deps: Sequence[dg.AssetDep]  # the user's assets that the raw asset follows
    upstream: Mapping[str, dg.AssetKey]  # by lookup: the clean asset of another dataset in the project

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        partitions: dg.TimeWindowPartitionsDefinition | None,
        prefix: Sequence[str] = (),
        deps: Sequence[dg.AssetDep] = (),
    ) -> "Keys":
        """Make a dataset's keys. In a project, the dataset's name is added to the prefix."""
        upstream = {
            lookup: dg.AssetKey([*prefix, str(other.name), other.contract.clean])
            for lookup, other in dataset.upstream.items()
        }
        whole_prefix = [*prefix, dataset.name] if dataset.name else prefix
        own = partitions if dataset.contract.time_column else None
        return cls(dataset.contract, whole_prefix, own, deps, upstream)

    def asset(self, name: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, name])

    def check(self, asset: str, name: str) -> dg.AssetCheckKey:
        return dg.AssetCheckKey(self.asset(asset), name)

    @property
    def assets(self) -> set[dg.AssetKey]:
        return {self.asset(name) for name in (*self.contract.assets, *self.contract.lookup_assets.values())}

    def parents(self, asset: str) -> list[dg.AssetDep]:
        """List the assets that this one is made from."""
        contract, lookups = self.contract, self.contract.lookup_assets
        joined = {name for summary in contract.summaries.values() for name in summary.join}
        if asset == contract.raw:
            return [*self.deps, *map(dg.AssetDep, set(self.upstream.values()))]
        if asset in contract.summaries:
            own = [contract.clean, *(lookups[name] for name in contract.summaries[asset].join)]
        elif asset in contract.assets:
            own = [contract.raw, *(lookups[name] for name in lookups if name not in joined)]
        else:
            return [dg.AssetDep(key) for name, key in self.upstream.items() if lookups.get(name) == asset]
        return [dg.AssetDep(self.asset(name)) for name in own]

    def dagster_key(self, partition: Partition) -> str | None:
        """Give Dagster's key for a partition. It differs only if `partitions_def` has its own format or time zone."""
        if not (partition and self.partitions and self._keys_differ):
            return partition or None
        start = self.contract.grain.start(partition)
        if self.contract.partition == "hour":
            return self.partitions.get_partition_key_for_timestamp(start.timestamp())
        return start.strftime(self.partitions.fmt)

    def partition(self, dagster_key: str) -> Partition:
        if not (self.partitions and self._keys_differ):
            return dagster_key
        start = self.partitions.start_time_for_partition_key(dagster_key)
        return self.contract.grain.at(start if self.contract.partition == "hour" else start.date())

    @cached_property
    def _keys_differ(self) -> bool:
        theirs, contract = self.partitions, self.contract
        if theirs and contract.partition == "hour":
            return (theirs.fmt, theirs.timezone) != (HOUR_FORMAT, contract.timezone)
        return bool(theirs and theirs.fmt != DAY_FORMAT)

    @property
    def name(self) -> str:
        """What the names of the op, job, schedule and sensors start with."""
        return "_".join(self.prefix).replace("-", "_") or self.contract.name

    @property
    def job(self) -> str:
        length = self.contract.partition
        return f"{self.name}_{'daily' if length == 'day' else f'{length}ly'}_job"

    @property
    def op(self) -> str:
        return f"{self.name}_assets"

    @property
    def resource(self) -> str:
        return f"{self.name}_cityflow" if self.prefix else "cityflow"

    @property
    def io_manager(self) -> str:
        return f"{self.name}_cityflow_io_manager"
