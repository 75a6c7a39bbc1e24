"""The checks that every contract has without declaring them."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Literal

from cityflow_dq.checks.base import Check, Dimension, as_percent
from cityflow_dq.contract.parts import Lookup, RowsKept, Summary

SCHEMA = "schema"
UNKNOWN_COLUMNS = "unknown_columns"
HAS_ROWS = "has_rows"
ROWS_KEPT = "rows_kept"
FILE_RECONCILES = "file_reconciles"
READ_AS_INTENDED = "read_as_intended"
STRAY_ROWS = "stray_rows"
UNREADABLE_VALUE = "unreadable_value"
MIN_PASS_RATE = "min_pass_rate"
ROWS_RECONCILE = "rows_reconcile"
QUARANTINE_HAS_REASONS = "quarantine_has_reasons"
FRESHNESS = "freshness"  # on the whole dataset, so in no day's report


def reconciles(summary: str) -> str:
    return f"{summary}_reconciles"


def key_is_unique(table: str) -> str:
    return f"{table}_key_is_unique"


def is_readable(lookup: str) -> str:
    return f"{lookup}_is_readable"


class Builtin(Check):
    """A check that the engine measures itself."""

    kind: Literal["builtin"] = "builtin"
    declarable = False

    def expectation(self) -> str:
        return self.description


def _on(asset: str, dimension: Dimension, description: str, warn_above: int | None = None) -> Builtin:
    return Builtin(output_of=asset, dimension=dimension, description=description, warn_above=warn_above)


def gate_checks() -> dict[str, Check]:
    """Make the checks that come before any row work."""
    return {
        SCHEMA: _on("raw", "schema", "the files are readable, with the required columns in usable types"),
        UNKNOWN_COLUMNS: _on("raw", "schema", "the files have no column that the contract lacks", 0),
        HAS_ROWS: _on("raw", "completeness", "there are rows"),
        FILE_RECONCILES: _on("raw", "reconciliation", "every row of the files is raw or stray"),
    }


def rows_kept(limits: RowsKept) -> Builtin:
    """Make the check that compares a build's raw rows with those in service."""
    description = "a new build keeps the rows that are in service"
    return Builtin(output_of="raw", dimension="completeness", description=description, **dict(limits))


def source_warnings(*, strays: bool) -> dict[str, Check]:
    """Make the warnings about the files as a whole; the one about strays only if it is wanted."""
    checks: dict[str, Check] = {
        READ_AS_INTENDED: _on("raw", "schema", "nothing suggests that the files were misread", 0)
    }
    if strays:
        checks[STRAY_ROWS] = _on("raw", "timeliness", "every row of the files belongs to a partition", 0)
    return checks


def output_checks(
    rate: float, summaries: Mapping[str, Summary], lookups: Mapping[str, Lookup]
) -> dict[str, Check]:
    """Make the checks on what a build writes, `rate` being the contract's `min_pass_rate`."""
    checks: dict[str, Check] = {
        MIN_PASS_RATE: Builtin(
            output_of="clean",
            dimension="completeness",
            description=f"at least {rate * 100:.10g}% of the rows are clean",
            fail_above=as_percent(1 - Decimal(str(rate))),
        ),
        ROWS_RECONCILE: _on("clean", "reconciliation", "every raw row is clean or quarantined, once"),
        QUARANTINE_HAS_REASONS: _on("quarantine", "reconciliation", "every quarantined row has a reason"),
    }
    for name in summaries:
        checks[reconciles(name)] = _on(name, "reconciliation", "its counts and sums match the clean rows")
        checks[key_is_unique(name)] = _on(name, "integrity", "its key is unique over the whole table")
    for name, lookup in lookups.items():
        checks[is_readable(name)] = _on(name, "schema", "the lookup is readable, with its required columns")
        if lookup.key:
            checks[key_is_unique(name)] = _on(name, "integrity", f"{', '.join(lookup.key)} is unique")
    return checks
