"""The checks that every contract has without declaring them."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Literal

from cityflow_dq.checks.base import Check, Dimension, as_percent
from cityflow_dq.checks.history import ColumnsAsUsual, FailingShare, QuarantinedShare, RowsAsBefore, Volume
from cityflow_dq.contract.parts import Lookup, Monitors, RowsKept, Summary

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
VOLUME = "volume"
QUARANTINED_SHARE = "quarantined_share"
COLUMNS_AS_USUAL = "columns_as_usual"
FRESHNESS = "freshness"  # on the whole dataset, so in no day's report

_TOLERANCES = {"low": 1.5, "normal": 1, "high": 0.7}  # by sensitivity: a factor on the usual range's width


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


def _check(asset: str, dimension: Dimension, description: str, warn_above: int | None = None) -> Builtin:
    return Builtin(output_of=asset, dimension=dimension, description=description, warn_above=warn_above)


def gate_checks() -> dict[str, Check]:
    """Make the checks that must pass before any row is judged."""
    return {
        SCHEMA: _check("raw", "schema", "the files are readable, with the required columns in usable types"),
        UNKNOWN_COLUMNS: _check("raw", "schema", "the files have no column that the contract lacks", 0),
        HAS_ROWS: _check("raw", "completeness", "there are rows"),
        FILE_RECONCILES: _check("raw", "reconciliation", "every row of the files is raw or stray"),
    }


def rows_kept(limits: RowsKept) -> Builtin:
    """Make the check that compares a build's raw rows with those in service."""
    description = "a new build keeps the rows that are in service"
    return Builtin(output_of="raw", dimension="completeness", description=description, **dict(limits))


def source_warnings(*, strays: bool) -> dict[str, Check]:
    """Make the warnings about the files as a whole. `strays` adds the one about stray rows."""
    checks: dict[str, Check] = {
        READ_AS_INTENDED: _check("raw", "schema", "nothing suggests that the files were misread", 0)
    }
    if strays:
        checks[STRAY_ROWS] = _check("raw", "timeliness", "every row of the files belongs to a partition", 0)
    return checks


def monitor_checks(
    monitors: Monitors, checks: Mapping[str, Check], *, is_partitioned: bool
) -> dict[str, Check]:
    """Make the checks against history, except those that the contract's own `checks` already cover."""
    if not monitors.enabled:
        return {}
    tolerance = _TOLERANCES[monitors.sensitivity]
    made: dict[str, Check] = {}
    if not is_partitioned:
        made[VOLUME] = RowsAsBefore(tolerance=tolerance)
    elif not any(isinstance(each, Volume) and not (each.by or each.where) for each in checks.values()):
        made[VOLUME] = Volume(tolerance=tolerance)
    quarantining = {name for name, each in checks.items() if each.quarantines}
    watched = {each.check for each in checks.values() if isinstance(each, FailingShare)}
    if is_partitioned and quarantining - watched:
        made[QUARANTINED_SHARE] = QuarantinedShare(tolerance=tolerance)
    made[COLUMNS_AS_USUAL] = ColumnsAsUsual(tolerance=tolerance, block=monitors.block)
    return {name: check for name, check in made.items() if name not in checks}  # a declared name wins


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
        ROWS_RECONCILE: _check("clean", "reconciliation", "every raw row is clean or quarantined, once"),
        QUARANTINE_HAS_REASONS: _check("quarantine", "reconciliation", "every quarantined row has a reason"),
    }
    for name in summaries:
        checks[reconciles(name)] = _check(name, "reconciliation", "its counts and sums match the clean rows")
        checks[key_is_unique(name)] = _check(name, "integrity", "its key is unique over the whole table")
    for name, lookup in lookups.items():
        checks[is_readable(name)] = _check(
            name, "schema", "the lookup is readable, with its required columns"
        )
        if lookup.key:
            checks[key_is_unique(name)] = _check(name, "integrity", f"{', '.join(lookup.key)} is unique")
    return checks
