"""Check that every name in a contract refers to something, and that no two things share a name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from cityflow_dq.checks import FailingShare, ForeignKey, Outlier, Range, Readable, SummaryMeasures
from cityflow_dq.checks.base import Check, did_you_mean
from cityflow_dq.checks.calendar import CalendarCheck
from cityflow_dq.checks.combined import Joined
from cityflow_dq.checks.history import HistoryCheck
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.checks.tables import FirstCopy, TableCheck
from cityflow_dq.contract import builtin
from cityflow_dq.contract.document import Where
from cityflow_dq.sql import BOOKKEEPING, INTERNAL_PREFIX, SOURCE_FILE, SOURCE_ROW

if TYPE_CHECKING:
    from cityflow_dq.contract.declaration import Contract

Problems = Iterator[tuple[Where, str]]
_MAX_PROBLEMS = 50  # each may cost a search for the nearest name
# The views whose names a contract cannot use. Any other view gives way to a table of the same name.
_STORE_NAMES = ("failed_cells", "repairs", "check_results", "days", "report")


def raise_for_bad_references(contract: Contract) -> None:
    """Raise a ValidationError with the first names that refer to nothing, or to two things."""
    finders = (_in_columns, _in_empty_days, _in_monitors, _in_tables, _in_checks, _in_waivers)
    details = []
    for where, text in islice(chain.from_iterable(find(contract) for find in finders), _MAX_PROBLEMS):
        error = PydanticCustomError("reference", "{text}", {"text": text})
        details.append(InitErrorDetails(type=error, loc=where, input=None))
    if details:
        raise ValidationError.from_exception_data("Contract", details)


def repaired_column(check: RowCheck, columns: Iterable[str]) -> str | None:
    """Find the column that a check's repair writes to, if that is clear."""
    used = set(check.columns_among(columns))
    return (check.repair and check.repair.column) or (used.pop() if len(used) == 1 else None)


def with_parts(where: Where, check: Check) -> Iterator[tuple[Where, Check]]:
    """Yield a check, or the innermost parts of a combined one, each with its place in the contract."""
    parts = check.parts() if isinstance(check, RowCheck) else {}
    if not parts:
        yield where, check
    for name, part in parts.items():
        yield from with_parts((*where, "of", name) if isinstance(check, Joined) else (*where, name), part)


def _unknown(where: Where, what: str, names: Iterable[str | None], options: Iterable[str]) -> Problems:
    options = list(options)
    for name in names:
        if name is not None and name not in options:
            yield where, f"unknown {what} {name!r}{did_you_mean(name, options)}"


def _repeated(where: Where, what: str, names: Iterable[str]) -> Problems:
    for name, count in Counter(name.strip().lower() for name in names).items():
        if count > 1:
            yield where, f"{name!r} names more than one {what} (letter case aside)"


def _in_columns(contract: Contract) -> Problems:
    spellings = [
        spelling
        for name, column in contract.columns.items()
        for spelling in {each.lower() for each in (name, *column.aliases)}
    ]
    yield from _repeated(("columns",), "column", [*spellings, *contract.derived])
    for name in (*contract.columns, *contract.derived):
        if name.lower() in BOOKKEEPING or name.lower().startswith(INTERNAL_PREFIX) or not name.strip():
            where = ("derived" if name in contract.derived else "columns", name)
            yield where, f"{name!r} is reserved; use another name, with this one among its aliases"
    times = [name for name, column in contract.columns.items() if column.type in ("timestamp", "date")]
    yield from _unknown(("time_column",), "timestamp or date column", [contract.time_column], times)
    for name, derived in contract.derived.items():
        yield from _unknown(("derived", name), "timestamp column", derived.elapsed_minutes or (), times)


def _in_empty_days(contract: Contract) -> Problems:
    if "holidays" in contract.empty_days and not contract.holidays:
        yield ("empty_days",), "say whose holidays these are, with a key such as `holidays: US-NY`"
    if not contract.time_column and set(contract.empty_days) - {"any"}:
        yield ("empty_days",), "a table without a time_column has no days; only `any` applies to it"


def _in_monitors(contract: Contract) -> Problems:
    monitors = contract.monitors
    yield from _unknown(("monitors", "block"), "column", monitors.block, contract.columns)
    yield from _unknown(("monitors", "segments"), "column", monitors.segments or [], contract.columns)
    named = [name for name in monitors.ignore if not set(name) & set("*?[")]
    yield from _unknown(("monitors", "ignore"), "column", named, [*contract.columns, *contract.derived])
    for name in filter(monitors.ignores, monitors.block):
        yield ("monitors", "block"), f"{name!r} is ignored, so it cannot block"


def _in_tables(contract: Contract) -> Problems:
    names = [*contract.assets, contract.stray, *contract.lookup_assets.values(), *_STORE_NAMES]
    yield from _repeated((), "asset or view", names)
    yield from _repeated(("lookups",), "lookup", contract.lookups)
    for name, lookup in contract.lookups.items():
        yield from _unknown(("lookups", name, "key"), "column", lookup.key, lookup.columns)
    for name, summary in contract.summaries.items():
        where, columns = ("summaries", name), [*contract.columns, *contract.derived]
        yield from _repeated(where, "column", _summary_columns(contract, name))
        yield from _unknown((*where, "join"), "lookup", summary.join, contract.lookups)
        for joined, key in summary.join.items():
            yield from _unknown((*where, "join", joined), "column", key, columns)
            if joined in contract.lookups and len(key) != len(contract.lookups[joined].key):
                yield (*where, "join", joined), f"give one column for each in the key of {joined}"
        for measure, aggregate in summary.measures.items():
            yield from _unknown((*where, "measures", measure), "column", [aggregate.column], columns)


def _summary_columns(contract: Contract, name: str) -> list[str]:
    summary = contract.summaries[name]
    return [*([summary.day_column] if contract.time_column else []), *summary.group_by, *summary.measures]


def _in_checks(contract: Contract) -> Problems:
    taken = {
        *builtin.gate_checks(),
        *builtin.output_checks(contract.min_pass_rate, contract.summaries, contract.lookups),
        builtin.FRESHNESS,
    }
    formers = [former for check in contract.checks.values() for former in check.renamed_from]
    for former, claims in Counter(formers).items():
        if claims > 1:
            yield ("checks",), f"more than one check is renamed from {former!r}"
    for name, declared in contract.checks.items():
        where, check = ("checks", name), FirstCopy.standing_for(declared)
        if name in taken:
            yield where, "a built-in check has this name; choose another"
        elif (name == builtin.UNREADABLE_VALUE) != isinstance(check, Readable):
            yield where, f"the name {builtin.UNREADABLE_VALUE} and the kind readable go only with each other"
        for former in check.renamed_from:
            if former in contract.all_checks:
                yield (*where, "renamed_from"), f"{former!r} is still a check"
        consumers = [key for key, asset in contract.asset_names.items() if asset in contract.assets[1:]]
        misplaced = [
            *_unknown((*where, "output_of"), "asset", [check.output_of], contract.asset_names),
            *_unknown((*where, "input_of"), "asset with an input", [check.input_of], consumers),
            *_unknown(where, "summary", [getattr(check, "summary", None)], contract.summaries),
            *(
                problem
                for at, part in with_parts(where, check)
                for problem in _in_lookup_names(contract, at, part)
            ),
        ]
        yield from misplaced or _in_placed_check(contract, where, check, contract.judged_asset(check))


def _in_lookup_names(contract: Contract, where: Where, check: Check) -> Problems:
    yield from _unknown(where, "lookup", [getattr(check, "lookup", None)], contract.lookups)
    if isinstance(check, ForeignKey) and (lookup := contract.lookups.get(check.lookup)):
        yield from _unknown(where, f"column of {check.lookup}", check.references, lookup.columns)
        if len(check.references or lookup.key) != len(check.columns):
            theirs = f"in `references`, or in the key of {check.lookup},"
            yield where, f"give as many columns {theirs} as in `columns`"


def _in_placed_check(contract: Contract, where: Where, check: Check, asset: str) -> Problems:
    """Find the problems that depend on `asset`, whose rows the check judges."""
    columns = [*contract.columns, *contract.derived, SOURCE_FILE, SOURCE_ROW]
    if asset in contract.summaries:
        columns = _summary_columns(contract, asset)
    for name, lookup_asset in contract.lookup_assets.items():
        if asset == lookup_asset:
            columns = list(contract.lookups[name].columns)
    for at, part in with_parts(where, check):
        yield from _unknown(at, "column", part.named_columns(), columns)
    if isinstance(check, CalendarCheck | HistoryCheck) and not contract.time_column:
        yield where, f"a {check.kind} check needs the contract to have a time_column"
    is_on_dataset = isinstance(check, TableCheck) and check.scope == "dataset"
    if (is_on_dataset or isinstance(check, CalendarCheck | HistoryCheck)) and asset not in contract.assets:
        yield where, "a lookup has no days to compare"
    if isinstance(check, FailingShare):
        row_checks = [name for name, other in contract.all_checks.items() if isinstance(other, RowCheck)]
        yield from _unknown((*where, "check"), "row check", [check.check], row_checks)
    if isinstance(check, SummaryMeasures):
        yield from _unknown(where, "measure", check.measures, contract.summaries[check.summary].measures)
    if check.quarantines and asset != contract.raw:
        yield where, f"only a check on the rows of {contract.raw} can quarantine or repair them"
    if isinstance(check, RowCheck) and check.repair:
        column = repaired_column(check, contract.columns)
        if column is None:
            yield (*where, "repair"), "say which `column` the repair writes to"
        elif column == contract.time_column or column in contract.derived:
            yield (*where, "repair"), f"{column} cannot be repaired: it is derived, or is the time column"
        else:
            yield from _unknown((*where, "repair"), "column", [column], contract.columns)
        if check.repair.method == "clamp" and not isinstance(check, Range | Outlier):
            yield (*where, "repair"), "only range and outlier checks have bounds to clamp to"


def _in_waivers(contract: Contract) -> Problems:
    for index, waiver in enumerate(contract.waivers):
        where = ("waivers", index)
        yield from _unknown((*where, "check"), "check", [waiver.check], contract.all_checks)
        check = contract.all_checks.get(waiver.check)
        if check and check.dimension in ("schema", "reconciliation"):
            yield where, f"{waiver.check} is a {check.dimension} check, and those cannot be waived"
        elif check and contract.asset_names.get(check.output_of or "") in contract.lookup_assets.values():
            yield where, f"{waiver.check} is a check on a lookup, which all days share; it cannot be waived"
        if bool(waiver.days) != bool(contract.time_column):
            yield where, "a waiver names its days if, and only if, the contract has a time_column"
