"""Judge all of an asset's row checks in one pass over its rows.

On a small partition DuckDB spends its time planning, not running, so the SQL here has few functions and subqueries.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from cityflow_dq.checks import Time
from cityflow_dq.checks.base import Scope
from cityflow_dq.checks.combined import Combined
from cityflow_dq.checks.rows import EachColumn, Readable, RowCheck
from cityflow_dq.checks.tables import SAMPLE_ROWS
from cityflow_dq.engine.session import Session
from cityflow_dq.results import Measurement
from cityflow_dq.sql import (
    BAD_SQL,
    BAD_VALUES,
    FAILED_CHECKS,
    INTERNAL_PREFIX,
    POSITION,
    SOURCE_FILE,
    SOURCE_ROW,
    UNREADABLE,
    ident,
    idents,
    literal,
    one_row,
    plain,
)

# A row's outcome for a check. The low bit is set for a failure; the outcome is null outside `where`.
PASSED, FAILED, UNJUDGED, FAILED_FOR_NULL = range(4)
REJECTED = "rejected"  # in `failed_checks`, of a row that fails no check but was rejected in review
_IS_REJECTED = f"{INTERNAL_PREFIX}rejected"
Aggregates = dict[tuple[str, str], str]  # SQL by (check, figure); the check is "" for the whole table


def _outcome_column(number: int) -> str:
    return f"{INTERNAL_PREFIX}outcome_{number}"


@dataclass(frozen=True)
class JudgedRows:
    """Rows that carry their outcome for each of `checks`."""

    scope: Scope
    checks: dict[str, RowCheck]
    given: str  # the same rows without outcomes
    flagged: str  # includes every row that did not plainly pass all checks, so later queries read only these
    total: int = 0
    quarantined: int = 0

    @classmethod
    def unjudged(cls, scope: Scope) -> "JudgedRows":
        return cls(scope, {}, scope.rows, scope.rows)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: n for n, name in enumerate(self.checks)}

    def outcome(self, name: str) -> str:
        """Name the column with the rows' outcomes for a check."""
        return _outcome_column(self._numbers[name])

    def failed(self, name: str) -> str:
        """Give SQL that is true where a row fails a check, and otherwise false."""
        check, outcome = self.checks[name], self.outcome(name)
        low_bit = f"{outcome} & 1" if check.nulls == "fail" else outcome
        return f"({low_bit} {'IS NOT DISTINCT FROM' if check.where else '='} {FAILED})"

    @property
    def is_quarantined(self) -> str:
        reasons = list(map(self.failed, self._quarantining))
        if self.scope.rejected and self.checks:
            reasons.append(f"{_IS_REJECTED} = 1")
        return f"({' OR '.join(reasons) or 'false'})"

    @property
    def _quarantining(self) -> list[str]:
        return [name for name, check in self.checks.items() if check.quarantines]

    @property
    def stored_columns(self) -> str:
        return self.scope.rewritten({}, derived=True)

    @property
    def clean(self) -> str:
        rows = f"SELECT {self.stored_columns} FROM {self.given}"
        if self.given == self.scope.rows:  # the outcomes are at hand
            return f"{rows} WHERE NOT {self.is_quarantined}"
        held = f"SELECT {POSITION} FROM {self.flagged} WHERE {self.is_quarantined}"
        without = f"ANTI JOIN ({held}) USING ({SOURCE_ROW}, {SOURCE_FILE})"  # the quicker key first
        return f"{rows} {without}" if self.quarantined else rows

    @property
    def quarantine(self) -> str:
        names = ", ".join(f"if({self.failed(name)}, {literal(name)}, NULL)" for name in self._quarantining)
        reasons = f"list_filter([{names}]::VARCHAR[], lambda name: name IS NOT NULL)"
        if self.scope.rejected:
            reasons = f"coalesce(nullif({reasons}, []), [{literal(REJECTED)}])"
        held = f"FROM {self.flagged} WHERE {self.is_quarantined}"
        return f"SELECT {self.stored_columns}, {reasons} AS {FAILED_CHECKS} {held}"

    def failed_cells(self, names: Sequence[str]) -> list[str]:
        """Give queries for the cells that fail these checks."""
        queries, cells = [], []
        for name in names:
            check, failed = self.checks[name], self.failed(name)
            if isinstance(check, Readable):  # only the row knows which of its columns are unreadable
                texts = f"unnest(map_entries({UNREADABLE}::JSON::MAP(VARCHAR, VARCHAR))) AS cell"
                queries.append(
                    f"""SELECT {POSITION}, cell.key AS column_name, {literal(name)} AS check_name, cell.value AS value
                    FROM (SELECT {POSITION}, {texts} FROM {self.flagged} WHERE {failed})"""
                )
            elif isinstance(check, EachColumn):
                parts = check.part_failures(self.scope).items()
                cells += [_Cell(name, column, f"{failed} AND {failure}") for column, failure in parts]
            else:
                columns: Sequence[str | None] = check.columns_used(self.scope)
                cells += [_Cell(name, column, failed) for column in columns or [None]]
        return [*queries, self._cells_query(cells)] if cells else queries

    def _cells_query(self, cells: Sequence["_Cell"]) -> str:
        """Repeat each row for each of the cells, and keep those that fail. It is one scan for all checks."""
        values = ", ".join(
            f"CASE WHEN {cell.fails} THEN {ident(cell.column)}::VARCHAR END" if cell.column else "NULL"
            for cell in cells
        )
        is_failing = " OR ".join(map(self.failed, dict.fromkeys(cell.check for cell in cells)))
        return f"""SELECT {POSITION}, column_name, check_name, value FROM (
            SELECT {POSITION}, unnest({literal([cell.column for cell in cells])}::VARCHAR[]) AS column_name,
                unnest({literal([cell.check for cell in cells])}) AS check_name, unnest([{values}]::VARCHAR[]) AS value,
                unnest([{", ".join(cell.fails for cell in cells)}]) AS fails
            FROM {self.flagged} WHERE {is_failing}) WHERE fails"""


class _Cell(NamedTuple):
    """A column that a check judges, and the SQL for whether a row's value in it fails."""

    check: str
    column: str | None  # None for a check whose SQL names no column
    fails: str


def judge_rows(
    session: Session, name: str, scope: Scope, checks: dict[str, RowCheck], keep: bool
) -> JudgedRows:
    """Give each row its outcomes and measure every check. With `keep`, the rows are held in a table."""
    try:
        return _one_pass(session, name, scope, checks, keep)
    except (*BAD_SQL, *BAD_VALUES):
        # Find the checks that are to blame. If none is, because the rows cannot be read, this fails too.
        one_row(session.con, f"SELECT max(hash(COLUMNS(*))) FROM {scope.rows}")
        working = {}
        for check_name, check in checks.items():
            with session.guard(check_name):
                _one_pass(session, "probe", scope, {check_name: check}, keep=False)
                working[check_name] = check
        return _one_pass(session, name, scope, working, keep)


def _one_pass(
    session: Session, name: str, scope: Scope, checks: dict[str, RowCheck], keep: bool
) -> JudgedRows:
    outcomes = dict(_outcome_columns(scope, checks))
    added = "".join(f", {sql} AS {column}" for column, sql in outcomes.items())
    query = f"SELECT *{added} FROM {scope.rows}"
    if keep:
        rows = flagged = session.define(name, query, keep=True)
    else:
        # With OR in place of |, DuckDB would compute each outcome again for the flagged rows.
        is_flagged = f"({' | '.join(outcomes) or PASSED}) IS DISTINCT FROM {PASSED}"
        rows = f"({query})"
        flagged = f"(FROM {rows} WHERE {is_flagged})"
        if session.one_partition:
            flagged = session.define(f"{name}_flagged", flagged, keep=True)
    judged = JudgedRows(replace(scope, rows=rows), checks, rows if keep else scope.rows, flagged)

    counts: Aggregates = {("", "quarantined"): f"count_if({judged.is_quarantined})"}
    counts["", "total"] = str(scope.row_count or f"(SELECT count(*) FROM {judged.given})")
    for check_name in checks:
        counts |= _counts(judged, check_name)
    if keep or session.one_partition:  # a table is cheap to read twice, so get details only where needed
        found = _aggregate(session, flagged, counts)
        not_all_passed = [each for each in checks if found[each, "sum"]]
        found |= _aggregate(session, flagged, _details(judged, not_all_passed))
    else:
        found = _aggregate(session, flagged, counts | _details(judged, checks))
    for check_name in checks:
        session.measurements[check_name] = _measurement(judged, check_name, found)
    return replace(judged, total=found["", "total"], quarantined=found["", "quarantined"] or 0)


def _aggregate(session: Session, rows: str, aggregates: Aggregates) -> dict[tuple[str, str], Any]:
    query = f"SELECT {', '.join(aggregates.values())} FROM {rows}"
    return dict(zip(aggregates, one_row(session.con, query), strict=True)) if aggregates else {}


def _outcome_columns(scope: Scope, checks: dict[str, RowCheck]) -> Iterator[tuple[str, str]]:
    for number, (name, check) in enumerate(checks.items()):
        column, unjudged = _outcome_column(number), str(UNJUDGED)
        if check.nulls == "fail":
            is_unreadable = scope.unreadable(check.columns_used(scope))
            unjudged = f"if({is_unreadable}, {UNJUDGED}, {FAILED_FOR_NULL})::TINYINT"
        outcome = f"coalesce((NOT ({check.verdict(scope)}))::TINYINT, {unjudged})"
        if name in scope.accepted:
            outcome = f"if({scope.accepted[name]}, {PASSED}::TINYINT, {outcome})"
        yield column, f"if({check.covers(scope)}, {outcome}, NULL)" if check.where else outcome
        if isinstance(check, Combined):  # its parts can fail where it holds, so they too flag a row
            for n, failure in enumerate(check.part_failures(scope).values()):
                yield f"{column}_{n}", f"({check.covers(scope)} AND {failure})::TINYINT"
    if scope.rejected:
        yield _IS_REJECTED, f"{scope.rejected}::TINYINT"


def _counts(judged: JudgedRows, name: str) -> Aggregates:
    """Give the aggregates that every check needs. The sum of its outcomes is 0 if all rows simply passed."""
    check, outcome = judged.checks[name], judged.outcome(name)
    found = {(name, "sum"): f"sum({outcome})"}
    if check.where:
        found[name, "outside"] = f"count(*) - count({outcome})"
    if isinstance(check, Combined):
        parts = range(len(check.part_failures(judged.scope)))
        found[name, "parts"] = f"[{', '.join(f'sum({outcome}_{n})' for n in parts)}]"
    return found


def _details(judged: JudgedRows, names: Iterable[str]) -> Aggregates:
    """Give the aggregates for some checks' failing rows: how many, the first few, and in which columns."""
    found = {}
    for name in names:
        check, failed = judged.checks[name], judged.failed(name)
        found[name, "failing"] = f"sum({judged.outcome(name)} & 1)"
        found[name, "sample"] = f"min(row({idents(_shown(judged, name))}), {SAMPLE_ROWS}) FILTER {failed}"
        if isinstance(check, EachColumn):
            parts = (f"count_if({failed} AND {each})" for each in check.part_failures(judged.scope).values())
            found[name, "parts"] = f"[{', '.join(parts)}]"
        if isinstance(check, Readable):
            found[name, "columns"] = f"histogram(to_json(json_keys({UNREADABLE}))::VARCHAR) FILTER {failed}"
    return found


def _shown(judged: JudgedRows, name: str) -> list[str]:
    """List the columns of a check's sample, in the order by which its rows are sorted."""
    scope = judged.scope
    if not scope.positions:
        return list(scope.columns)
    return list(dict.fromkeys([SOURCE_ROW, SOURCE_FILE, *judged.checks[name].columns_used(scope)]))


def _measurement(judged: JudgedRows, name: str, found: Mapping[tuple[str, str], Any]) -> Measurement:
    check, scope, failing = judged.checks[name], judged.scope, found.get((name, "failing")) or 0
    parts = dict(zip(check.part_failures(scope), found.get((name, "parts"), ()), strict=False))
    for columns, rows in (found.get((name, "columns")) or {}).items():  # those that are unreadable together
        parts |= {column: parts.get(column, 0) + rows for column in json.loads(columns)}
    sample = [
        dict.fromkeys(scope.positions) | dict(zip(_shown(judged, name), plain(row), strict=True))
        for row in found.get((name, "sample")) or ()
    ]
    return Measurement(
        failing_rows=failing,
        evaluated_rows=found["", "total"] - found.get((name, "outside"), 0),
        null_rows=((found[name, "sum"] or 0) - failing) // UNJUDGED,
        parts={part: rows or 0 for part, rows in parts.items() if rows or isinstance(check, Combined)},
        sample=sample,
        compared_with=f"the clock at {scope.now.isoformat(timespec='seconds')}" if _uses_now(check) else None,
    )


def _uses_now(check: RowCheck) -> bool:
    return (isinstance(check, Time) and check.at == "now") or any(map(_uses_now, check.parts().values()))
