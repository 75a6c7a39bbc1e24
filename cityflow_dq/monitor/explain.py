"""Why a check failed or was unusual on a day: where its failures lie, and what fails with it."""

from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from cityflow_dq.checks import FailingShare, SummaryMeasures, Volume
from cityflow_dq.checks.rows import EachColumn, RowCheck
from cityflow_dq.checks.tables import ExtraCopies, FailingRows, Query
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine.build import Build
from cityflow_dq.engine.judge import percent
from cityflow_dq.engine.measure import measure_asset
from cityflow_dq.engine.observe import watched_measures
from cityflow_dq.engine.row_pass import JudgedRows
from cityflow_dq.engine.session import Session
from cityflow_dq.engine.split import split
from cityflow_dq.monitor.baselines import rounded
from cityflow_dq.monitor.segments import MIN_MARKED, Segment, candidates, find_segments
from cityflow_dq.monitor.shifts import find_shift
from cityflow_dq.results import Day, Record, Report, Result
from cityflow_dq.sql import (
    BAD_SQL,
    BAD_VALUES,
    INTERNAL_PREFIX,
    SOURCE_FILE,
    SOURCE_ROW,
    Connection,
    ident,
    one_row,
    read_parquet,
)
from cityflow_dq.store.index import Index

_MARKED = f"{INTERNAL_PREFIX}marked"
_USUAL_WEEKS = 4
_EVEN = "spread evenly over the hours and the columns' values"
_TOO_FEW = "too few failures to show a pattern"


class SecondColumn(Record):
    column: str
    value: Any


class ExplainedSegment(Record):
    column: str
    value: Any
    second: SecondColumn | None = Field(
        default=None, serialization_alias="and", exclude_if=lambda v: v is None
    )
    failing_rows: int  # for a volume check, the rows that are missing or surplus
    rows: int


class Explanation(Result):
    """A result, with what its rows show."""

    segments: list[ExplainedSegment] = []
    fails_with: dict[str, int] = {}  # other row checks, and how many of its failing rows fail them too
    fails_only_this: int | None = None
    usually: str | None = None  # the usual share of failing rows, in words


class Explainer:
    """Explains results from a day's raw rows."""

    def __init__(self, session: Session, day: Day, raw: Path, index: Index) -> None:
        self.session, self.con, self.contract = session, session.con, session.contract
        self.day, self.raw, self.index = day, raw, index

    @cached_property
    def _judged(self) -> JudgedRows:
        return split(self.session, f"FROM {read_parquet(self.raw)}", keep=True, repairing=False).rows

    def explain(self, result: Result) -> Explanation:
        explanation, check = Explanation(**dict(result)), self.contract.all_checks.get(result.name)
        if isinstance(check, FailingShare) and result.status != "not_evaluated":
            self._row_check(explanation, check.check)
        elif not result.failing_rows and not result.before_repair:
            pass
        elif isinstance(check, RowCheck):
            self._row_check(explanation, result.name)
        elif result.name == builtin.MIN_PASS_RATE:
            self._pass_rate(explanation)
        elif isinstance(check, Volume) and result.asset == self.contract.raw:
            self._volume(explanation, check)
        elif isinstance(check, SummaryMeasures):
            self._measure(explanation, check)
        elif isinstance(check, FailingRows) and not isinstance(check, Query) and check.scope == "day":
            self._extra_copies(explanation, check)
        return explanation

    def _rows_of(self, asset: str) -> JudgedRows | None:
        if asset == self.contract.raw:
            return self._judged
        queries = {self.contract.clean: self._judged.clean, self.contract.quarantine: self._judged.quarantine}
        if asset not in queries:
            return None
        return measure_asset(self.session, asset, self.session.scope(f"({queries[asset]})")).rows

    def _row_check(self, explanation: Explanation, name: str) -> None:
        judged = self._rows_of(self.contract.placements[name].asset)
        if judged is None or name not in judged.checks:
            return
        failed = judged.failed(name)
        rows = f"(FROM {judged.scope.rows} WHERE {judged.outcome(name)} IS NOT NULL)"
        self._concentration(explanation, judged, rows, failed, self._restating(judged, name))
        others = [other for other in judged.checks if other != name]
        together = "".join(f", count(*) FILTER ({judged.failed(other)})" for other in others)
        alone = " OR ".join(map(judged.failed, others)) or "false"
        explanation.fails_only_this, *counts = one_row(
            self.con, f"SELECT count(*) FILTER (NOT ({alone})){together} FROM {rows} WHERE {failed}"
        )
        explanation.sample = explanation.sample or self.session.measurements[name].sample
        ranked = sorted(zip(others, counts, strict=True), key=lambda pair: -pair[1])
        explanation.fails_with = {other: count for other, count in ranked if count}

    def _restating(self, judged: JudgedRows, name: str) -> set[str]:
        """The columns that the rule itself is about."""
        check = judged.checks[name]
        used = check.columns_used(judged.scope)
        if isinstance(check, EachColumn) or name == builtin.UNREADABLE_VALUE:
            cells = f"SELECT DISTINCT column_name FROM ({judged.failed_cells(name)})"
            used = [column for (column,) in self.con.execute(cells).fetchall()]
        return {source for column in used for source in (column, *judged.scope.derived_from.get(column, ()))}

    def _pass_rate(self, explanation: Explanation) -> None:
        judged, measured = self._judged, self.session.measurements
        counts = {
            name: measured[name].failing_rows for name, check in judged.checks.items() if check.quarantines
        }
        explanation.fails_with = {
            name: n for name, n in sorted(counts.items(), key=lambda pair: -pair[1]) if n
        }
        for name, count in list(explanation.fails_with.items())[:1]:
            self._concentration(
                explanation, judged, judged.scope.rows, judged.is_quarantined, self._restating(judged, name)
            )
            explanation.finding = f"{count:,} of the quarantined rows fail {name}; {explanation.finding}"
            explanation.sample = measured[name].sample

    def _extra_copies(self, explanation: Explanation, check: FailingRows) -> None:
        if judged := self._rows_of(explanation.asset):
            position = f"{SOURCE_FILE}, {SOURCE_ROW}"
            failed = f"({position}) IN (SELECT {position} FROM {check.failing(self.con, judged.scope)})"
            rows = self.session.define(
                "copies", f"SELECT *, {failed} AS {_MARKED} FROM {judged.scope.rows}", keep=True
            )
            self._concentration(explanation, judged, rows, _MARKED, set(check.named_columns()))

    def _candidates(self, columns: Mapping[str, str], leaving_out: set[str]) -> dict[str, str]:
        found = candidates({**columns, SOURCE_FILE: "VARCHAR"}, self.contract.time_column)
        return {name: sql for name, sql in found.items() if name not in leaving_out}

    def _concentration(
        self, explanation: Explanation, judged: JudgedRows, rows: str, failed: str, restating: set[str]
    ) -> None:
        total, failing = one_row(self.con, f"SELECT count(*), count(*) FILTER ({failed}) FROM {rows}")

        def matters(segment: Segment) -> bool:
            twice_the_rest = (
                segment.marked * (total - segment.rows) >= 2 * (failing - segment.marked) * segment.rows
            )
            return bool(twice_the_rest and segment.marked >= failing / 5)

        segments = find_segments(
            self.con, rows, failed, self._candidates(judged.scope.columns, restating), matters
        )
        explanation.segments = [_explained(each, each.marked, each.rows) for each in segments]
        explanation.finding = _finding(segments, failing, total) if failing else None

    def _earlier_weeks(self, asset: str) -> list[Path]:
        """The asset's files of the same weekday."""
        weeks = [self.day - timedelta(weeks=n + 1) for n in range(_USUAL_WEEKS)] if self.day else []
        return [
            self.index.home.table_file(asset, day)
            for day, state in self.index.states(weeks).items()
            if asset in state.files and asset not in self.index.damage(state)
        ]

    def _measure(self, explanation: Explanation, check: SummaryMeasures) -> None:
        """Set the day's clean rows beside earlier weeks', and see what moved the most unusual measure."""
        name, earlier = explanation.sample[0]["segment"], self._earlier_weeks(self.contract.clean)
        measure = watched_measures(self.contract, check)[name]
        if not (earlier and measure.column and measure.function in ("mean", "sum")):
            return
        sides = f"""SELECT *, true AS {_MARKED} FROM ({self._judged.clean})
            UNION ALL BY NAME SELECT *, false AS {_MARKED} FROM {read_parquet(*earlier)}"""
        rows = self.session.define("measured", f"FROM ({sides}) WHERE {check.applies}", keep=True)
        leaving_out = {SOURCE_FILE, self.contract.time_column or "", measure.column}
        columns = self._candidates(self.session.scope(rows).columns, leaving_out)
        explanation.finding = f"the change in {name} is {_EVEN}"
        if shift := find_shift(self.con, rows, _MARKED, ident(measure.column), columns):
            mean = "" if shift.mean is None else f", which average {rounded(shift.mean)},"
            explanation.finding = (
                f"the change in {name} lies where {shift.where}: {shift.rows:,} rows{mean} against about "
                f"{shift.usual_rows / len(earlier):,.0f} rows in earlier weeks; elsewhere it is "
                f"{rounded(shift.elsewhere)} against {rounded(shift.usually_elsewhere)}"
            )
            explanation.segments = [_explained(Segment((shift.where,), 0, 0), shift.rows, shift.rows)]

    def _volume(self, explanation: Explanation, check: Volume) -> None:
        """Set the day beside the same weekday of earlier weeks, and see where the difference lies."""
        earlier = self._earlier_weeks(self.contract.raw)
        if not earlier or explanation.value is None or explanation.expected is None:
            return
        short, gap = explanation.value < explanation.expected, abs(explanation.value - explanation.expected)
        # The side that has more rows is marked: the usual days for a shortfall, this day for a surplus.
        sides = f"""SELECT *, {not short} AS {_MARKED} FROM {read_parquet(self.raw)}
            UNION ALL BY NAME SELECT *, {short} AS {_MARKED} FROM {read_parquet(*earlier)}"""
        rows = self.session.define(
            "sides", f"FROM ({self.session.with_derived(sides)}) WHERE {check.applies}"
        )

        def counts(marked: int, both: int) -> tuple[float, float]:
            today, usual = (both - marked, marked) if short else (marked, both - marked)
            return today, usual / len(earlier)

        total, marked = one_row(self.con, f"SELECT count(*), count(*) FILTER ({_MARKED}) FROM {rows}")
        today, usual = counts(marked, total)

        def matters(segment: Segment) -> bool:
            inside, usually = counts(segment.marked, segment.rows)
            ours, rest = inside * (usual - usually), (today - inside) * usually
            stands_out = 2 * ours <= rest if short else ours >= 2 * rest
            return stands_out and abs(inside - usually) >= gap / 2

        columns = self._candidates(
            self.session.scope(rows).columns, {SOURCE_FILE, self.contract.time_column or ""}
        )
        word = "shortfall" if short else "surplus"
        explanation.finding = None if check.by else f"the {word} is {_EVEN}"
        for n, segment in enumerate(find_segments(self.con, rows, _MARKED, columns, matters)):
            inside, usually = counts(segment.marked, segment.rows)
            explanation.segments.append(_explained(segment, round(abs(inside - usually)), round(inside)))
            if n == 0:
                explanation.finding = (
                    f"the {word} lies where {segment}: {inside:,.0f} rows against about {usually:,.0f} in earlier "
                    f"weeks; elsewhere {today - inside:,.0f} against {usual - usually:,.0f}"
                )


def _explained(segment: Segment, failing: int, rows: int) -> ExplainedSegment:
    first, *rest = segment.conditions
    second = SecondColumn(column=rest[0].column, value=rest[0].value) if rest else None
    return ExplainedSegment(
        column=first.column, value=first.value, second=second, failing_rows=failing, rows=rows
    )


def _finding(segments: list[Segment], failing: int, total: int) -> str:
    if failing == total:
        return "every row fails"
    if not segments:
        return _TOO_FEW if failing < 10 else "the failures are spread evenly; no segment stands out"
    best = segments[0]
    inside = (
        f"every one of those {best.rows:,} rows fails"
        if best.marked == best.rows
        else (f"{percent(best.marked / best.rows)} of those {best.rows:,} rows fail")
    )
    if best.marked == failing:
        return f"all {failing:,} failures lie where {best}; {inside}, and no other row is affected"
    elsewhere = percent((failing - best.marked) / (total - best.rows))
    return (
        f"{best.marked:,} of {failing:,} failures lie where {best}; {inside}, against {elsewhere} elsewhere"
    )


def explain_results(
    con: Connection,
    contract: Contract,
    results: list[Result],
    day: Day,
    raw: Path,
    lookups: Mapping[str, Path],
    index: Index,
) -> list[Explanation]:
    """A result whose rows cannot be queried comes back as it is: an explanation never fails a run."""
    explanations = []
    with con.cursor() as cursor:
        explainer = Explainer(Session(cursor, contract, lookups, contract.now()), day, raw, index)
        for result in results:
            try:
                explanations.append(explainer.explain(result))
            except (*BAD_SQL, *BAD_VALUES):
                explanations.append(Explanation(**dict(result)))
    return explanations


def add_findings(con: Connection, report: Report, build: Build, index: Index) -> None:
    """Give each result that needs attention its one-line finding."""
    inputs, results = build.inputs, []
    for result in report.with_status("warn", "fail", "waived"):
        is_located = isinstance(inputs.contract.all_checks.get(result.name), RowCheck | ExtraCopies)
        if is_located and 0 < result.failing_rows < min(MIN_MARKED, result.evaluated_rows):
            result.finding = _TOO_FEW  # known without reading the day again
        else:
            results.append(result)
    if results and (raw := build.files.get(inputs.contract.raw)):
        explained = explain_results(
            con, inputs.contract, results, report.day, raw, inputs.lookups.usable, index
        )
        for result, explanation in zip(results, explained, strict=True):
            result.finding, result.sample = explanation.finding, explanation.sample
