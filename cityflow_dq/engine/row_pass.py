"""All of an asset's row checks, in one pass over its rows."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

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
    literal,
    one_row,
    plain,
)

# A row's outcome for a check. The low bit is set for a failure; the outcome is null outside `where`.
PASSED, FAILED, UNJUDGED, FAILED_FOR_NULL = range(4)
REJECTED = "rejected"  # in `failed_checks`, of a row that fails no check but was rejected in review
_IS_REJECTED = f"{INTERNAL_PREFIX}rejected"


def _outcome_column(number: int) -> str:
    return f"{INTERNAL_PREFIX}outcome_{number}"


@dataclass(frozen=True)
class JudgedRows:
    """Rows that carry their outcome for each of `checks`."""

    scope: Scope
    checks: dict[str, RowCheck]
    given: str  # the same rows without outcomes
    flagged: str  # those that did not simply pass everything: few, so that most work can stop at them
    total: int = 0
    quarantined: int = 0

    @classmethod
    def unjudged(cls, scope: Scope) -> "JudgedRows":
        return cls(scope, {}, scope.rows, scope.rows)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: n for n, name in enumerate(self.checks)}

    def outcome(self, name: str) -> str:
        """The column with the rows' outcomes for a check."""
        return _outcome_column(self._numbers[name])

    def failed(self, name: str) -> str:
        return f"coalesce({self.outcome(name)} & 1 = 1, false)"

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

    def failed_cells(self, *names: str) -> str:
        """In one scan, however many checks there are."""
        failures = ", ".join(
            f"if({self.failed(name)}, {{name: {literal(name)}, cells: {self.checks[name].cells(self.scope)}}}, NULL)"
            for name in names
        )
        return f"""SELECT {POSITION}, cell.key AS column_name, check_name, cell.value AS value
            FROM (SELECT {POSITION}, failure.name AS check_name, unnest(failure.cells) AS cell
                  FROM (SELECT {POSITION}, unnest([{failures}]) AS failure
                        FROM {self.flagged} WHERE {" OR ".join(map(self.failed, names))}))"""


def judge_rows(
    session: Session, name: str, scope: Scope, checks: dict[str, RowCheck], keep: bool
) -> JudgedRows:
    """Give each row its outcomes and measure every check. With `keep`, the rows are held in a table."""
    try:
        return _one_pass(session, name, scope, checks, keep)
    except (*BAD_SQL, *BAD_VALUES):
        # This fails too if no check is to blame.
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
    rows = session.define(name, query, keep=True) if keep else f"({query})"
    # Unlike OR, this computes every outcome of every row once.
    is_flagged = f"({' | '.join(outcomes) or PASSED}) IS DISTINCT FROM {PASSED}"
    flagged, is_held = f"(FROM {rows} WHERE {is_flagged})", keep or session.one_day
    if is_held and not keep:
        flagged = session.define(f"{name}_flagged", flagged, keep=True)
    judged = JudgedRows(replace(scope, rows=rows), checks, rows if keep else scope.rows, flagged)

    # Samples are slow to plan. Rows that are held can be read again, for only the checks that fail.
    aggregates = [_counts(judged, check) for check in checks]
    aggregates += [] if is_held else [_evidence(judged, check) for check in checks]
    total, quarantined, *found = one_row(
        session.con,
        f"""SELECT (SELECT count(*) FROM {judged.given}), sum({judged.is_quarantined}::INT),
            {", ".join(aggregates)} FROM {flagged}""",
    )
    counts = dict(zip(checks, found, strict=False))
    evidence = dict(zip(checks, found[len(checks) :], strict=False))
    if is_held and (failing := [check for check in checks if counts[check]["failing"]]):
        samples = ", ".join(_evidence(judged, check) for check in failing)
        evidence = dict(zip(failing, one_row(session.con, f"SELECT {samples} FROM {flagged}"), strict=True))
    for check_name, check in checks.items():
        measured = counts[check_name] | evidence.get(check_name, {})
        session.measurements[check_name] = _measurement(check, measured, total, scope)
    return replace(judged, total=total, quarantined=quarantined or 0)


def _outcome_columns(scope: Scope, checks: dict[str, RowCheck]) -> Iterator[tuple[str, str]]:
    for number, (name, check) in enumerate(checks.items()):
        column, unjudged = _outcome_column(number), str(UNJUDGED)
        if check.nulls == "fail":
            unjudged = f"if({scope.unreadable(check.columns_used(scope))}, {UNJUDGED}, {FAILED_FOR_NULL})"
        outcome = f"coalesce((NOT ({check.verdict(scope)}))::TINYINT, ({unjudged})::TINYINT)"
        if name in scope.accepted:
            outcome = f"if({scope.accepted[name]}, {PASSED}::TINYINT, {outcome})"
        yield column, f"if({check.covers(scope)}, {outcome}, NULL)" if check.where else outcome
        if isinstance(check, Combined):  # its parts can fail where it holds, so they too flag a row
            for n, failure in enumerate(check.part_failures(scope).values()):
                yield f"{column}_{n}", f"({check.covers(scope)} AND {failure})::TINYINT"
    if scope.rejected:
        yield _IS_REJECTED, f"{scope.rejected}::TINYINT"


def _counts(judged: JudgedRows, name: str) -> str:
    check, outcome = judged.checks[name], judged.outcome(name)
    fields = [f"failing: sum({outcome} & 1)", f"nulls: sum({outcome} >> 1)"]
    if check.where:
        fields.append(f"outside: count(*) - count({outcome})")
    if isinstance(check, Combined):
        parts = range(len(check.part_failures(judged.scope)))
        fields.append(f"parts: [{', '.join(f'sum({outcome}_{n})' for n in parts)}]")
    return "{" + ", ".join(fields) + "}"


def _evidence(judged: JudgedRows, name: str) -> str:
    """An aggregate for a check's first failing rows, and for how many fail in each of its columns."""
    check, scope, fails = judged.checks[name], judged.scope, f"{judged.outcome(name)} & 1 = 1"
    shown = [*scope.positions, *check.columns_used(scope)] if scope.positions else list(scope.columns)
    row = "{" + ", ".join(f"{literal(column)}: {ident(column)}" for column in dict.fromkeys(shown)) + "}"
    order = f"({SOURCE_ROW}, {SOURCE_FILE})" if scope.positions else row
    fields = [f"sample: arg_min({row}, {order}, {SAMPLE_ROWS}) FILTER ({fails})"]
    if isinstance(check, EachColumn):
        parts = (f"sum(({fails} AND {failure})::INT)" for failure in check.part_failures(scope).values())
        fields.append(f"parts: [{', '.join(parts)}]")
    if isinstance(check, Readable):
        fields.append(f"columns: histogram(to_json(json_keys({UNREADABLE}))::VARCHAR) FILTER ({fails})")
    return "{" + ", ".join(fields) + "}"


def _measurement(check: RowCheck, found: dict[str, Any], total: int, scope: Scope) -> Measurement:
    parts = dict(zip(check.part_failures(scope), found.get("parts", ()), strict=False))
    for columns, rows in (
        found.get("columns") or {}
    ).items():  # each set of columns that are unreadable together
        parts |= {column: parts.get(column, 0) + rows for column in json.loads(columns)}
    return Measurement(
        failing_rows=found["failing"] or 0,
        evaluated_rows=total - found.get("outside", 0),
        null_rows=found["nulls"] or 0,
        parts={part: rows or 0 for part, rows in parts.items() if rows or isinstance(check, Combined)},
        sample=plain(found.get("sample") or []),
        compared_with=f"the clock at {scope.now.isoformat(timespec='seconds')}" if _uses_now(check) else None,
    )


def _uses_now(check: RowCheck) -> bool:
    return (isinstance(check, Time) and check.at == "now") or any(map(_uses_now, check.parts().values()))
