"""A contract's assets and checks, as Dagster describes them."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dagster import (
    AssetCheckSpec,
    AssetKey,
    AssetSpec,
    PartitionsDefinition,
    PreviewWarning,
    TableColumn,
    TableSchema,
)

from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine import CODE_VERSION
from cityflow_dq.orchestration.metadata import escape
from cityflow_dq.orchestration.names import Names
from cityflow_dq.sql import FAILED_CHECKS, SOURCE_FILE, SOURCE_ROW, UNREADABLE

NO_STALE_DAYS = "no_stale_days"

_DATASET_CHECKS = {
    builtin.FRESHNESS: "Over the whole dataset: the newest published day is as recent as the contract expects.",
    NO_STALE_DAYS: "Over the whole dataset: what is published is what today's source and contract would give.",
}
_BOOKKEEPING = {
    SOURCE_FILE: "The file that the row came from.",
    SOURCE_ROW: "Its position in that file.",
    UNREADABLE: "The original text of any value that was not of its column's type.",
    FAILED_CHECKS: "Every check that put the row in quarantine.",
}


@contextmanager
def partitioned_checks_allowed() -> Iterator[None]:
    """They are a preview API, which is why Dagster's version is pinned."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*partitions_def.*AssetCheckSpec.*", PreviewWarning)
        yield


def code_version(code: str, contract_fingerprint: str) -> str:
    return f"{code}-{contract_fingerprint}"


def upstream_of(contract: Contract, asset: str) -> list[str]:
    lookups = contract.lookup_assets
    if asset in contract.summaries:
        return [contract.clean, *(lookups[name] for name in contract.summaries[asset].join)]
    if asset not in (contract.clean, contract.quarantine):
        return []
    joined = {name for summary in contract.summaries.values() for name in summary.join}
    return [contract.raw, *(its_asset for name, its_asset in lookups.items() if name not in joined)]


def asset_specs(
    names: Names,
    partitions: PartitionsDefinition | None,
    columns: Mapping[str, Mapping[str, str]],
    report_url: str | None,
) -> list[AssetSpec]:
    contract, link = names.contract, f"\n\n[Open the health report]({report_url})" if report_url else ""
    return [
        AssetSpec(
            names.asset(asset),
            deps=[names.asset(name) for name in upstream_of(contract, asset)],
            description=escape(description) + link,
            metadata={"dagster/column_schema": _schema(contract, asset, columns.get(asset, {}))},
            group_name=names.group,
            kinds={"duckdb", "parquet"},
            code_version=code_version(CODE_VERSION, contract.fingerprint)
            if asset in contract.assets
            else None,
            partitions_def=partitions if asset in contract.assets else None,
            skippable=True,
        )
        for asset, description in _descriptions(contract).items()
    ]


def _descriptions(contract: Contract) -> dict[str, str]:
    rows = contract.rows or "rows"
    return {
        contract.raw: f"The {rows} as they arrived, in the contract's columns. {contract.description}",
        contract.clean: f"The {rows} that broke no quarantine rule. Published only when no blocking check fails.",
        contract.quarantine: f"The {rows} that broke a rule, each with every reason in {FAILED_CHECKS}.",
        **{
            name: each.description or f"A summary of {contract.clean}."
            for name, each in contract.summaries.items()
        },
        **{
            asset: contract.lookups[name].description or f"The lookup {name}."
            for name, asset in contract.lookup_assets.items()
        },
    }


def _schema(contract: Contract, asset: str, types: Mapping[str, str]) -> TableSchema:
    declared: Mapping[str, Any] = {**contract.columns, **contract.derived}
    if asset in contract.summaries:
        declared = contract.summaries[asset].measures
    for name, its_asset in contract.lookup_assets.items():
        declared = contract.lookups[name].columns if its_asset == asset else declared
    said = _BOOKKEEPING | {name: column.description for name, column in declared.items()}
    return TableSchema(
        [TableColumn(name, of, description=escape(said.get(name, "")) or None) for name, of in types.items()]
    )


def check_spec(
    contract: Contract, name: str, asset: AssetKey, partitions: PartitionsDefinition | None
) -> AssetCheckSpec:
    check = contract.all_checks[name]
    limits = zip(("Warns", "Blocks"), check.thresholds, strict=True)
    words = [f"Expects that {check.describe().rstrip('.')}."]
    words += ["A row that fails is quarantined."] * (isinstance(check, RowCheck) and check.quarantines)
    words += [
        f"{verb} when more than {limit} fail." if limit else f"{verb} on any failure."
        for verb, limit in limits
        if limit is not None
    ]
    with partitioned_checks_allowed():
        return AssetCheckSpec(
            name,
            asset=asset,
            description=escape(" ".join(words)),
            blocking=check.thresholds[1] is not None,
            metadata={"dimension": check.dimension},
            partitions_def=partitions,
        )


def dataset_checks(contract: Contract) -> list[str]:
    """Those on the whole dataset, which belong to no day."""
    names = [name for name in _DATASET_CHECKS if contract.time_column or name != builtin.FRESHNESS]
    return [name for name in names if name not in contract.all_checks]


def check_specs(names: Names, partitions: PartitionsDefinition | None) -> list[AssetCheckSpec]:
    contract = names.contract
    return [
        *(
            check_spec(
                contract, name, names.asset(at.asset), partitions if at.asset in contract.assets else None
            )
            for name, at in contract.placements.items()
        ),
        *(
            AssetCheckSpec(name, asset=names.asset(contract.clean), description=_DATASET_CHECKS[name])
            for name in dataset_checks(contract)
        ),
    ]
