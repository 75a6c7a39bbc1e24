"""Why a check failed or was unusual on a day: where its failures lie, and what fails with it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from cityflow_dq.checks import FailingShare, SummaryMeasures, Volume
from cityflow_dq.checks.history import ColumnsAsUsual, RowsAsBefore
from cityflow_dq.checks.rows import EachColumn, RowCheck
from cityflow_dq.checks.tables import ExtraCopies, FailingRows, Query
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine.build import Build
from cityflow_dq.engine.evaluate import evaluate
from cityflow_dq.engine.judge import percent
from cityflow_dq.engine.measure import measure_asset
from cityflow_dq.engine.observe import watched_measures
from cityflow_dq.engine.row_pass import JudgedRows
from cityflow_dq.engine.session import Session
from cityflow_dq.engine.split import split
from cityflow_dq.monitor.baselines import rounded
from cityflow_dq.monitor.segments import HOUR, MIN_MARKED, Array, Segment, Segmenter, candidates, fetch
from cityflow_dq.monitor.shifts import find_shift
from cityflow_dq.results import Day, Decision, Record, Report, Result
from cityflow_dq.sql import (
    BAD_SQL,
    BAD_VALUES,
    INTERNAL_PREFIX,
    POSITION,
    SOURCE_FILE,
    SOURCE_ROW,
    Connection,
    ident,
    idents,
    literal,
    read_parquet,
    records,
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
    second: SecondColumn | None = Field(default=None, serialization_alias="and")
    failing_rows: int  # for a volume check, the rows that are missing or surplus
    rows: int

    @model_serializer(mode="wrap")
    def _without_an_empty_and(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        left_out = () if self.second else ("and", "second")
        return {key: value for key, value in dump(self).items() if key not in left_out}


class Explanation(Result):
    """A result, with what its rows show."""

    segments: list[ExplainedSegment] = []
    fails_with: dict[str, int] = {}  # other row checks, and how many of its failing rows fail them too
    fails_only_this: int | None = None
    usually: str | None = None  # the usual share of failing rows, in words


class _Outcomes:
    """An asset's judged rows, with every check's outcomes in memory."""

    def __init__(self, session: Session, judged: JudgedRows) -> None:
        self.session, self.judged, self.table = session, judged, judged.scope.rows
        columns = [f"coalesce({judged.outcome(name)} & 1, -1)::TINYINT" for name in judged.checks]
        # 1 for a failure, and -1 for a row that the check is not about.
        self.by_check = dict(zip(judged.checks, fetch(session.con, self.table, columns), strict=True))

    @cached_property
    def segmenter(self) -> Segmenter:
        columns = {**self.judged.scope.columns, SOURCE_FILE: "VARCHAR"}
        return Segmenter(self.session.con, self.table, candidates(columns, self.session.contract.time_column))

    @cached_property
    def failures(self) -> Array:
        return np.asarray(np.array(list(self.by_check.values())) == 1)

    def where(self, condition: str) -> Array:
        return next(fetch(self.session.con, self.table, [condition]))

    def widened(self, sample: list[dict[str, Any]], segment: Segment) -> list[dict[str, Any]]:
        """Add a segment's columns to sample rows."""
        names = [each.column for each in segment.conditions]
        if HOUR in names and HOUR not in self.judged.scope.columns:
            names[names.index(HOUR)] = self.session.contract.time_column or ""
        shown = idents(dict.fromkeys([SOURCE_FILE, SOURCE_ROW, *names]))
        numbers = literal([row[SOURCE_ROW] for row in sample])
        rows = records(self.session.con, f"SELECT {shown} FROM {self.table} WHERE {SOURCE_ROW} IN {numbers}")
        more = {(row[SOURCE_FILE], row[SOURCE_ROW]): row for row in rows}
        return [row | more.get((row[SOURCE_FILE], row[SOURCE_ROW]), {}) for row in sample]


class Explainer:
    """Explains results from a day's raw rows."""

    def __init__(
        self,
        new_session: Callable[[], Session],
        day: Day,
        raw: Path,
        index: Index,
        decisions: Sequence[Decision],
    ) -> None:
        self.new_session, self.session = new_session, new_session()
        self.con, self.contract = self.session.con, self.session.contract
        self.day, self.raw, self.index, self.decisions = day, raw, index, decisions
        self._judged: dict[str, _Outcomes | None] = {}

    def _outcomes(self, asset: str) -> _Outcomes | None:
        # Not `functools.cache`, whose reference cycle would keep a large day's arrays until a collection.
        if asset not in self._judged:
            self._judged[asset] = self._judge(asset)
        return self._judged[asset]

    @cached_property
    def _evaluated(self) -> tuple[Session, dict[str, str]]:
        """The day's assets as its build made them, in a session of their own."""
        session = self.new_session()
        return session, evaluate(session, f"FROM {read_parquet(self.raw)}", decisions=self.decisions).tables

    def _judge(self, asset: str) -> _Outcomes | None:
        """Judge an asset's rows again: the raw ones before any repair, since that hides what failed."""
        if asset == self.contract.raw:
            rows = f"FROM {read_parquet(self.raw)}"
            judged = split(self.session, rows, decisions=self.decisions, keep=True, repairing=False).rows
            return _Outcomes(self.session, judged)
        if asset not in (self.contract.clean, self.contract.quarantine):
            return None
        session, tables = self._evaluated
        scope = session.scope(session.define(f"explained_{asset}", f"FROM {tables[asset]}", keep=True))
        return _Outcomes(session, measure_asset(session, asset, scope, keep=True).rows)

    def explain(self, result: Result) -> Explanation:
        explanation, check = Explanation(**dict(result)), self.contract.all_checks.get(result.name)
        if isinstance(check, FailingShare) and result.status != "not_evaluated":
            self._row_check(explanation, check.check)
        elif result.findings or not (result.failing_rows or result.before_repair):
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

    def _row_check(self, explanation: Explanation, name: str) -> None:
        found = self._outcomes(self.contract.placements[name].asset)
        if found is None or name not in found.by_check:
            return
        failed, measured = found.by_check[name] == 1, found.session.measurements[name]
        explanation.sample = explanation.sample or measured.sample
        self._locate(explanation, found, failed, found.by_check[name] >= 0, self._restating(found, name))
        if explanation.finding and (detail := found.judged.checks[name].detail(measured)):
            explanation.finding = f"{detail}; {explanation.finding}"
        together = found.failures[:, failed]
        explanation.fails_only_this = int((together.sum(axis=0) == 1).sum())
        counts = Counter(dict(zip(found.by_check, together.sum(axis=1).tolist(), strict=True)))
        explanation.fails_with = {other: n for other, n in counts.most_common() if n and other != name}

    def _restating(self, found: _Outcomes, name: str) -> set[str]:
        """Name the columns that the rule itself is about."""
        judged, check = found.judged, found.judged.checks[name]
        used = check.columns_used(judged.scope)
        if isinstance(check, EachColumn):
            used = list(found.session.measurements[name].parts)
        elif name == builtin.UNREADABLE_VALUE:
            cells = f"SELECT DISTINCT column_name FROM ({judged.failed_cells(name)})"
            used = [column for (column,) in found.session.con.execute(cells).fetchall()]
        return {source for column in used for source in (column, *judged.scope.derived_from.get(column, ()))}

    def _pass_rate(self, explanation: Explanation) -> None:
        found, measured = self._outcomes(self.contract.raw), self.session.measurements
        assert found
        checks = found.judged.checks
        counts = {name: measured[name].failing_rows for name, check in checks.items() if check.quarantines}
        explanation.fails_with = {name: n for name, n in Counter(counts).most_common() if n}
        for name, count in list(explanation.fails_with.items())[:1]:
            explanation.sample, held = measured[name].sample, found.where(found.judged.is_quarantined)
            self._locate(explanation, found, held, np.ones_like(held), self._restating(found, name))
            detail = checks[name].detail(measured[name])
            cause = f"{name} ({detail})" if detail else name
            explanation.finding = f"{count:,} of the quarantined rows fail {cause}; {explanation.finding}"

    def _extra_copies(self, explanation: Explanation, check: FailingRows) -> None:
        if found := self._outcomes(explanation.asset):
            copies = f"SELECT {POSITION} FROM {check.failing(found.session.con, found.judged.scope)}"
            marks = f"SELECT rowid FROM {found.table} WHERE ({POSITION}) IN ({copies})"
            failed = np.zeros(found.segmenter.codes.shape[1], dtype=bool)
            failed[found.session.con.execute(marks).fetchnumpy()["rowid"]] = True
            self._locate(explanation, found, failed, np.ones_like(failed), set(check.named_columns()))

    def _locate(
        self, explanation: Explanation, found: _Outcomes, failed: Array, among: Array, restating: set[str]
    ) -> None:
        """Say where the failures are concentrated, and show those columns in the sample."""
        total, failing = int(among.sum()), int(failed.sum())

        def matters(marked: int, rows: int) -> bool:
            twice_the_rest = marked * (total - rows) >= 2 * (failing - marked) * rows
            return twice_the_rest and marked >= failing / 5

        could_vary = MIN_MARKED <= failing < total
        segments = found.segmenter.find(failed, among, restating, matters) if could_vary else []
        explanation.segments = [_explained(each, each.marked, each.rows) for each in segments]
        explanation.finding = _finding(segments, failing, total) if failing else None
        if segments and explanation.sample and SOURCE_ROW in explanation.sample[0]:
            explanation.sample = found.widened(explanation.sample, segments[0])

    def _earlier_weeks(self, asset: str) -> list[Path]:
        """List the asset's files of the same weekday that are in service."""
        weeks = [self.day - timedelta(weeks=n + 1) for n in range(_USUAL_WEEKS)] if self.day else []
        return [
            self.index.home.table_file(asset, day)
            for day, state in self.index.states(weeks).items()
            if state.status != "withdrawn"
            and state.total_rows
            and asset in state.files
            and asset not in self.index.damage(state)
        ]

    def _measure(self, explanation: Explanation, check: SummaryMeasures) -> None:
        """Set the day's clean rows beside earlier weeks', and see what moved the most unusual measure."""
        name, earlier = explanation.sample[0]["segment"], self._earlier_weeks(self.contract.clean)
        measure = watched_measures(self.contract, check)[name]
        if not (earlier and measure.column and measure.function in ("mean", "sum")):
            return
        session, tables = self._evaluated
        sides = f"""SELECT *, true AS {_MARKED} FROM {tables[self.contract.clean]}
            UNION ALL BY NAME SELECT *, false AS {_MARKED} FROM {read_parquet(*earlier)}"""
        rows = session.define("measured", f"FROM ({sides}) WHERE {check.applies}", keep=True)
        columns = _candidates(session, rows, measure.column)
        explanation.finding = f"the change in {name} is {_EVEN}"
        if shift := find_shift(session.con, rows, _MARKED, ident(measure.column), columns):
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
            "sides", f"FROM ({self.session.with_derived(sides)}) WHERE {check.applies}", keep=True
        )

        def counts(marked: int, both: int) -> tuple[float, float]:
            today, usual = (both - marked, marked) if short else (marked, both - marked)
            return today, usual / len(earlier)

        marks = next(fetch(self.con, rows, [_MARKED]))
        today, usual = counts(int(marks.sum()), len(marks))

        def matters(marked: int, both: int) -> bool:
            inside, usually = counts(marked, both)
            ours, rest = inside * (usual - usually), (today - inside) * usually
            stands_out = 2 * ours <= rest if short else ours >= 2 * rest
            return stands_out and abs(inside - usually) >= gap / 2

        columns = _candidates(self.session, rows)
        everywhere = np.ones_like(marks)
        segments = Segmenter(self.con, rows, columns).find(marks, everywhere, (), matters) if columns else []
        word = "shortfall" if short else "surplus"
        explanation.finding = None if check.by else f"the {word} is {_EVEN}"
        for n, segment in enumerate(segments):
            inside, usually = counts(segment.marked, segment.rows)
            explanation.segments.append(_explained(segment, round(abs(inside - usually)), round(inside)))
            if n == 0:
                explanation.finding = (
                    f"the {word} lies where {segment}: {inside:,.0f} rows against about {usually:,.0f} in earlier "
                    f"weeks; elsewhere {today - inside:,.0f} against {usual - usually:,.0f}"
                )


def _candidates(session: Session, rows: str, *leaving_out: str) -> dict[str, str]:
    time_column = session.contract.time_column
    found = candidates(session.scope(rows).columns, time_column)
    return {name: sql for name, sql in found.items() if name not in (time_column, *leaving_out)}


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
    decisions: Sequence[Decision],
) -> list[Explanation]:
    """Explain each result. One whose rows cannot be queried comes back as it is, so as never to fail a run."""
    explanations = []
    with ExitStack() as cursors:

        def new_session() -> Session:
            return Session(cursors.enter_context(con.cursor()), contract, lookups, contract.now())

        explainer = Explainer(new_session, day, raw, index, decisions)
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
        elif not isinstance(inputs.contract.all_checks.get(result.name), ColumnsAsUsual | RowsAsBefore):
            results.append(result)
    if results and (raw := build.files.get(inputs.contract.raw)):
        explained = explain_results(
            con, inputs.contract, results, report.day, raw, inputs.lookups.usable, index, inputs.decisions
        )
        for result, explanation in zip(results, explained, strict=True):
            result.finding, result.sample = explanation.finding, explanation.sample
