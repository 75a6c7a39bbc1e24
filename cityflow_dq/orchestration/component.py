"""CityFlow DQ as a component, for a `defs.yaml` in a project made by create-dagster."""

import re
from glob import glob
from pathlib import Path
from typing import Literal

import dagster as dg
from pydantic import Field

from cityflow_dq.contract import load_contract
from cityflow_dq.contract.load import shipped_names
from cityflow_dq.defaults import DEFAULT_HOME
from cityflow_dq.errors import UsageError
from cityflow_dq.orchestration.attached_checks import contract_checks
from cityflow_dq.orchestration.definitions import build_definitions

_DEFINITIONS = {
    "hourly": dg.HourlyPartitionsDefinition,
    "daily": dg.DailyPartitionsDefinition,
    "weekly": dg.WeeklyPartitionsDefinition,
    "monthly": dg.MonthlyPartitionsDefinition,
}


class Partitions(dg.Model, dg.Resolvable):
    """Time partitions, written as in Dagster's own components."""

    type: Literal["hourly", "daily", "weekly", "monthly"]
    start_date: str
    end_date: str | None = None
    timezone: str | None = None
    day_offset: int | None = Field(default=None, description="The day on which a week starts; Sunday is 0.")

    def definition(self) -> dg.TimeWindowPartitionsDefinition:
        if self.day_offset is not None and self.type != "weekly":
            raise UsageError("partitions_def takes `day_offset` only with `type: weekly`.")
        made: dg.TimeWindowPartitionsDefinition = _DEFINITIONS[self.type](
            **self.model_dump(exclude={"type"}, exclude_none=True)
        )
        return made


class CityFlowComponent(dg.Component, dg.Model, dg.Resolvable):
    """Checks a table against its contract, quarantines the bad rows, and publishes the partitions that pass.

    A relative path is looked for beside defs.yaml, and then in the Dagster project's root.
    """

    contract: str | None = Field(default=None, description="A contract's file, or a shipped contract's name.")
    source: str | None = Field(default=None, description="A file, folder, glob or address.")
    source_asset: str | None = Field(default=None, description="The key of the asset that has the rows.")
    table: str | None = Field(default=None, description="Where `source_asset` is, to check it in place.")
    project: str | None = Field(default=None, description="A project's file, in place of `contract`.")
    home: str | None = Field(default=None, description="By default cityflow_home/NAME in the project's root.")
    lookups: dict[str, str] | None = Field(default=None, description="Each lookup's place, by its name.")
    lookup_assets: dict[str, str] | None = Field(
        default=None, description="The keys of lookups that are assets."
    )
    publish_to: str | None = Field(default=None, description="A destination for what is published.")
    key_prefix: str | None = Field(default=None, description="What the assets' keys start with: shop/eu.")
    deps: list[str] | None = Field(default=None, description="The keys of assets to run after.")
    partitions_def: Partitions | None = Field(default=None, description="Your own, of the contract's length.")
    cron_schedule: str | None = Field(default=None, description="When the schedule ticks.")
    dagster_url: str | None = Field(default=None, description="This UI's address, for links in alerts.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        def located(place: str | None) -> str | None:
            """Make a relative path absolute. Of a glob, only the folders before its first wildcard must exist."""
            if not place or "://" in place or place.startswith(("${", "~")) or Path(place).anchor:
                return place
            is_beside = glob(re.sub(r"/[^/]*[*?].*", "", place), root_dir=context.path)  # noqa: PTH207
            return str((context.path if is_beside else context.project_root) / place)

        if not (self.contract or self.project) or (self.table and not self.source_asset):
            raise UsageError("Give `contract` with `source` or `source_asset`, or give `project`.")
        contract = self.contract if self.contract in shipped_names() else located(self.contract)
        prefix = self.key_prefix.split("/") if self.key_prefix else []
        name = "_".join(prefix) or (load_contract(contract).name if contract else "")
        home = located(self.home) or context.project_root / DEFAULT_HOME / name
        asset = dg.AssetKey.from_user_string(self.source_asset) if self.source_asset else None
        lookups: dict[str, str | dg.AssetKey] = {
            key: str(located(place)) for key, place in (self.lookups or {}).items()
        }
        lookups |= {
            key: dg.AssetKey.from_user_string(each) for key, each in (self.lookup_assets or {}).items()
        }
        deps = [dg.AssetKey.from_user_string(key) for key in self.deps or ()]
        partitions = self.partitions_def.definition() if self.partitions_def else None
        if contract and asset and (table := self.table or located(self.source)):
            if self.source and load_contract(contract).store_rows:
                raise UsageError(
                    "Give either `source` or `source_asset`, unless the contract has `store_rows: false`."
                )
            checks = contract_checks(
                contract, asset, home=home, table=table, lookups=lookups, deps=deps, partitions_def=partitions
            )
            return dg.Definitions(asset_checks=[checks])
        return build_definitions(
            contract,
            home=home,
            source=asset or located(self.source),
            lookups=lookups,
            publish_to=self.publish_to,
            project=located(self.project),
            key_prefix=prefix,
            deps=deps,
            partitions_def=partitions,
            cron_schedule=self.cron_schedule,
            dagster_url=self.dagster_url,
        )
