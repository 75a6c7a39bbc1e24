"""A dataset's assets and checks as one subsettable op, and the job that runs it."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg
from pydantic import Field

from cityflow_dq.contract import Contract
from cityflow_dq.engine import CODE_VERSION
from cityflow_dq.orchestration.checks import check_specs, partitioned_checks_allowed
from cityflow_dq.orchestration.events import code_version
from cityflow_dq.orchestration.failures import errors_as_failures
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.orchestration.metadata import escape
from cityflow_dq.orchestration.step import Setup, execute_step
from cityflow_dq.sql import FAILED_CHECKS, SOURCE_FILE, SOURCE_ROW, UNREADABLE

_ADDED_COLUMNS = {
    SOURCE_FILE: "The file that the row came from.",
    SOURCE_ROW: "Its position in that file.",
    UNREADABLE: "The original text of any value that was not of its column's type.",
    FAILED_CHECKS: "Every check that put the row in quarantine.",
}


class BuildConfig(dg.Config):
    force: bool = Field(default=False, description="Build the partitions again even if nothing has changed.")


def define_assets(
    setup: Setup, columns: Mapping[str, Mapping[str, str]], report_url: str | None = None
) -> dg.AssetsDefinition:
    """Use one op for all assets, so that one failed partition does not stop the others."""
    keys, link = setup.keys, f"\n\n[Open the health report]({report_url})" if report_url else ""
    specs = [
        _spec(keys, asset, escape(description) + link, columns.get(asset, {}))
        for asset, description in _descriptions(keys.contract).items()
    ]
    with partitioned_checks_allowed():

        @dg.multi_asset(
            name=keys.op,
            description=f"Builds, checks and publishes each {keys.contract.grain.length}, and records every result.",
            specs=specs,
            check_specs=list(check_specs(keys)),
            can_subset=True,
            backfill_policy=dg.BackfillPolicy.single_run(),
            required_resource_keys={keys.resource},
        )
        def assets(context: dg.AssetExecutionContext, config: BuildConfig) -> Iterator[Any]:
            with errors_as_failures():
                yield from execute_step(context, setup, config.force)

    return assets


def define_job(name: str, *assets: dg.AssetsDefinition) -> Any:
    return dg.define_asset_job(
        name,
        dg.AssetSelection.assets(*assets),
        description="Check and publish a partition or a range of them.",
        executor_def=dg.in_process_executor,
    )


def _spec(keys: Keys, asset: str, description: str, types: Mapping[str, str]) -> dg.AssetSpec:
    contract, is_partitioned = keys.contract, asset in keys.contract.assets
    return dg.AssetSpec(
        keys.asset(asset),
        deps=keys.parents(asset),
        description=description,
        metadata={"dagster/column_schema": _schema(contract, asset, types)},
        group_name=contract.group or keys.name,
        owners=[
            each if "@" in each or each.startswith("team:") else f"team:{each}" for each in contract.owners
        ],
        tags=contract.tags,
        kinds={"duckdb", "parquet"},
        code_version=code_version(CODE_VERSION, contract.fingerprint) if is_partitioned else None,
        partitions_def=keys.partitions if is_partitioned else None,
        skippable=True,
    ).with_io_manager_key(keys.io_manager)


def _descriptions(contract: Contract) -> dict[str, str]:
    rows = contract.rows or "rows"
    found = {
        contract.raw: f"The {rows} as they arrived, in the contract's columns. {contract.description}",
        contract.clean: f"The {rows} that broke no quarantine rule. Published only when no blocking check fails.",
        contract.quarantine: f"The {rows} that broke a rule, each with every reason in {FAILED_CHECKS}.",
    }
    for name, summary in contract.summaries.items():
        found[name] = summary.description or f"A summary of {contract.clean}."
    for name, asset in contract.lookup_assets.items():
        found[asset] = contract.lookups[name].description or f"The lookup {name}."
    return found


def _schema(contract: Contract, asset: str, types: Mapping[str, str]) -> dg.TableSchema:
    declared: Mapping[str, Any] = {**contract.columns, **contract.derived}
    if asset in contract.summaries:
        declared = contract.summaries[asset].measures
    for name, its_asset in contract.lookup_assets.items():
        if its_asset == asset:
            declared = contract.lookups[name].columns
    descriptions = _ADDED_COLUMNS | {name: column.description for name, column in declared.items()}
    return dg.TableSchema(
        [
            dg.TableColumn(name, of, description=escape(descriptions.get(name, "")) or None)
            for name, of in types.items()
        ]
    )
