"""All of an asset's row checks, in one pass over its rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from cityflow_dq.checks import Time
from cityflow_dq.checks.base import Scope
from cityflow_dq.checks.combined import Combined
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.checks.tables import SAMPLE_ROWS
from cityflow_dq.engine.session import Session
from cityflow_dq.results import Measurement
from cityflow_dq.sql import (
    BAD_SQL,
    BAD_VALUES,
    FAILED_CHECKS,
    INTERNAL_PREFIX,
    SOURCE_FILE,
    SOURCE_ROW,
    ident,
    literal,
    one_row,
    plain,
)

# A row's outcome for a check. The low bit is set for a failure; the outcome is null outside `where`.
PASSED, FAILED, UNJUDGED, FAILED_FOR_NULL = range(4)
_POSITION = f"{SOURCE_FILE}, {SOURCE_ROW}"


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
        return f"{INTERNAL_PREFIX}outcome_{self._numbers[name]}"

    def failed(self, name: str) -> str:
        return f"coalesce({self.outcome(name)} & 1 = 1, false)"

    @property
    def is_quarantined(self) -> str:
        return "(" + (" OR ".join(map(self.failed, self._quarantining)) or "false") + ")"

    @property
    def _quarantining(self) -> list[str]:
        return [name for name, check in self.checks.items() if check.quarantines]

    @property
    def stored_columns(self) -> str:
        return ", ".join(
            map(ident, [*self.scope.columns, *self.scope.positions, *self.scope.unreadable_text])
        )

    @property
    def clean(self) -> str:
        rows = f"SELECT {self.stored_columns} FROM {self.given}"
        held = f"SELECT {_POSITION} FROM {self.flagged} WHERE {self.is_quarantined}"
        without = f"ANTI JOIN ({held}) USING ({SOURCE_ROW}, {SOURCE_FILE})"  # the quicker key first
        return f"{rows} {without}" if self._quarantining else rows

    @property
    def quarantine(self) -> str:
        names = ", ".join(f"if({self.failed(name)}, {literal(name)}, NULL)" for name in self._quarantining)
        reasons = f"list_filter([{names}]::VARCHAR[], lambda name: name IS NOT NULL) AS {FAILED_CHECKS}"
        return f"SELECT {self.stored_columns}, {reasons} FROM {self.flagged} WHERE {self.is_quarantined}"

    def failed_cells(self, *names: str) -> str:
        """In one scan, however many checks there are."""
        failures = ", ".join(
            f"if({self.failed(name)}, {{name: {literal(name)}, cells: {self.checks[name].cells(self.scope)}}}, NULL)"
            for name in names
        )
        return f"""SELECT {_POSITION}, cell.key AS column_name, check_name, cell.value AS value
            FROM (SELECT {_POSITION}, failure.name AS check_name, unnest(failure.cells) AS cell
                  FROM (SELECT {_POSITION}, unnest([{failures}]) AS failure
                        FROM {self.flagged} WHERE {" OR ".join(map(self.failed, names))}))"""


def judge_rows(
    session: Session, name: str, scope: Scope, checks: dict[str, RowCheck], keep: bool
) -> JudgedRows:
    """Give each row its outcomes and measure every check. With `keep`, the rows are held in a table."""
    try:
        return _one_pass(session, name, scope, checks, keep)
    except (*BAD_SQL, *BAD_VALUES):
        one_row(
            session.con, f"SELECT max(hash(COLUMNS(*))) FROM {scope.rows}"
        )  # perhaps no check is to blame
        working = {}
        for check_name, check in checks.items():
            with session.guard(check_name):
                _one_pass(session, "probe", scope, {check_name: check}, keep=False)
                working[check_name] = check
        return _one_pass(session, name, scope, working, keep)


def _one_pass(
    session: Session, name: str, scope: Scope, checks: dict[str, RowCheck], keep: bool
) -> JudgedRows:
    outcomes = dict(_outcome_columns(JudgedRows(scope, checks, "", "")))
    added = "".join(f", {sql} AS {column}" for column, sql in outcomes.items())
    rows = session.define(name, f"SELECT *{added} FROM {scope.rows}", keep=keep)
    # Unlike OR, this computes every outcome of every row once.
    is_flagged = f"({' | '.join(outcomes) or PASSED}) IS DISTINCT FROM {PASSED}"
    flagged = session.define(f"{name}_flagged", f"FROM {rows} WHERE {is_flagged}", keep=session.one_day)
    judged = JudgedRows(replace(scope, rows=rows), checks, rows if keep else scope.rows, flagged)
    aggregates = "".join(f", {_aggregates(judged, check)}" for check in checks)
    total, quarantined, *counted = one_row(
        session.con,
        f"""SELECT (SELECT count(*) FROM {judged.given}), sum({judged.is_quarantined}::INT){aggregates}
            FROM {flagged}""",
    )
    for (check_name, check), counts in zip(checks.items(), counted, strict=True):
        session.measurements[check_name] = _measurement(check, counts, total, scope)
    return replace(judged, total=total, quarantined=quarantined or 0)


def _outcome_columns(judged: JudgedRows) -> Iterator[tuple[str, str]]:
    scope = judged.scope
    for name, check in judged.checks.items():
        unjudged = str(UNJUDGED)
        if check.nulls == "fail":
            unjudged = f"if({scope.unreadable(check.columns_used(scope))}, {UNJUDGED}, {FAILED_FOR_NULL})"
        outcome = f"coalesce((NOT ({check.verdict(scope)}))::TINYINT, ({unjudged})::TINYINT)"
        yield judged.outcome(name), f"if({check.covers(scope)}, {outcome}, NULL)" if check.where else outcome
        if isinstance(check, Combined):
            for n, failure in enumerate(check.part_failures(scope).values()):
                yield f"{judged.outcome(name)}_{n}", f"({check.covers(scope)} AND {failure})::TINYINT"


def _aggregates(judged: JudgedRows, name: str) -> str:
    check, scope, outcome = judged.checks[name], judged.scope, judged.outcome(name)
    parts = check.part_failures(scope) if isinstance(check, Combined) else {}
    by_part = ", ".join(f"count(*) FILTER ({outcome}_{n} = {FAILED})" for n in range(len(parts)))
    shown = [*scope.positions, *check.columns_used(scope)] if scope.positions else list(scope.columns)
    row = "{" + ", ".join(f"{literal(column)}: {ident(column)}" for column in dict.fromkeys(shown)) + "}"
    order = f"({SOURCE_ROW}, {SOURCE_FILE})" if scope.positions else row
    return f"""{{outside: count(*) - count({outcome}), failing: sum({outcome} & 1), nulls: sum({outcome} >> 1),
        parts: [{by_part}], sample: arg_min({row}, {order}, {SAMPLE_ROWS}) FILTER ({outcome} & 1 = 1)}}"""


def _measurement(check: RowCheck, counts: dict[str, Any], total: int, scope: Scope) -> Measurement:
    parts = check.part_failures(scope) if isinstance(check, Combined) else {}
    return Measurement(
        failing_rows=counts["failing"] or 0,
        evaluated_rows=total - counts["outside"],
        null_rows=counts["nulls"] or 0,
        parts=dict(zip(parts, counts["parts"], strict=True)),
        sample=plain(counts["sample"] or []),
        compared_with=f"the clock at {scope.now.isoformat(timespec='seconds')}" if _uses_now(check) else None,
    )


def _uses_now(check: RowCheck) -> bool:
    return (isinstance(check, Time) and check.at == "now") or any(map(_uses_now, check.parts().values()))
