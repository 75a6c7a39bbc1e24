"""Why a check failed or was unusual in a partition: where its failures lie, and what fails with it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cityflow_dq.checks import FailingShare, SummaryMeasures, Volume
from cityflow_dq.checks.base import Scope
from cityflow_dq.checks.history import ColumnsAsUsual, RowsAsBefore
from cityflow_dq.checks.rows import EachColumn, Readable, RowCheck
from cityflow_dq.checks.tables import ExtraCopies, FailingRows, Query
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine.evaluate import evaluate, measure_asset, split
from cityflow_dq.engine.judge import percent
from cityflow_dq.engine.observe import watched_measures
from cityflow_dq.engine.row_pass import JudgedRows
from cityflow_dq.engine.session import Session
from cityflow_dq.monitor.segments import (
    HOUR,
    MIN_MARKED,
    Array,
    Condition,
    Segment,
    Segmenter,
    candidates,
    fetch,
)
from cityflow_dq.monitor.shifts import find_shift
from cityflow_dq.monitor.wording import rounded
from cityflow_dq.partitions import Grain, Partition
from cityflow_dq.privacy import without_sensitive
from cityflow_dq.quotes import quote
from cityflow_dq.results import Decision, ExplainedSegment, Report, Result, SecondColumn
from cityflow_dq.results import Explanation as Explanation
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

_MARKED = f"{INTERNAL_PREFIX}marked"
_COMPARED_PARTITIONS = 4  # enough that one odd week does not pass for the usual
_FAILURES_FOR_A_PATTERN = 10  # with fewer, finding no segment does not show that they are spread evenly
_SHOWN_CHARACTERS = 60  # of a value
_EVEN = "spread evenly over time and the columns' values"
_TOO_FEW = "too few failures to show a pattern"


@dataclass(frozen=True)
class PartitionTables:
    """The local files from which a partition's results are explained."""

    partition: Partition
    raw: Path
    lookups: Mapping[str, Path]
    decisions: Sequence[Decision]
    served: Callable[[str, Sequence[Partition]], list[Path]]  # gives an asset's published files


class _Outcomes:
    """An asset's judged rows, with every check's outcomes in memory."""

    def __init__(self, session: Session, judged: JudgedRows) -> None:
        self.session, self.judged, self.table = session, judged, judged.scope.rows
        columns = [f"coalesce({judged.outcome(name)} & 1, -1)::TINYINT" for name in judged.checks]
        # 1 for a failure, and -1 for a row that the check is not about.
        self.by_check = dict(zip(judged.checks, fetch(session.con, self.table, columns), strict=True))

    @cached_property
    def segmenter(self) -> Segmenter:
        columns = _candidates(self.session, self.judged.scope) | {SOURCE_FILE: SOURCE_FILE}
        return Segmenter(self.session.con, self.table, columns)

    @cached_property
    def failures(self) -> Array:
        return np.asarray(np.array(list(self.by_check.values())) == 1)

    def where(self, condition: str) -> Array:
        return next(fetch(self.session.con, self.table, [condition]))

    def with_segment_columns(self, sample: list[dict[str, Any]], segment: Segment) -> list[dict[str, Any]]:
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
    """Explains results from a partition's raw rows."""

    def __init__(self, new_session: Callable[[], Session], tables: PartitionTables) -> None:
        self.new_session, self.session, self.tables = new_session, new_session(), tables
        self.con, self.contract = self.session.con, self.session.contract
        self.raw = read_parquet(tables.raw)
        self.earlier = "earlier months" if self.contract.grain.length == "month" else "earlier weeks"
        self._judged: dict[str, _Outcomes | None] = {}

    def _outcomes(self, asset: str) -> _Outcomes | None:
        # Not `functools.cache`, whose reference cycle would keep a large partition's arrays until a collection.
        if asset not in self._judged:
            self._judged[asset] = self._judge(asset)
        return self._judged[asset]

    @cached_property
    def _evaluated(self) -> tuple[Session, dict[str, str]]:
        """Make the partition's assets as its build did, in a session of their own."""
        session = self.new_session()
        return session, evaluate(session, f"FROM {self.raw}", decisions=self.tables.decisions).tables

    def _judge(self, asset: str) -> _Outcomes | None:
        """Judge an asset's rows again: the raw ones before any repair, since that hides what failed."""
        if asset == self.contract.raw:
            rows = f"FROM {self.raw}"
            rounds = split(self.session, rows, decisions=self.tables.decisions, keep=True, repairing=False)
            return _Outcomes(self.session, rounds.rows)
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
        elif isinstance(check, SummaryMeasures) and result.sample:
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
        self._locate(explanation, found, failed, found.by_check[name] >= 0, self._own_columns(found, name))
        if explanation.finding and (detail := found.judged.checks[name].detail(measured)):
            explanation.finding = f"{detail}; {explanation.finding}"
        together = found.failures[:, failed]
        explanation.fails_only_this = int((together.sum(axis=0) == 1).sum())
        counts = Counter(dict(zip(found.by_check, together.sum(axis=1).tolist(), strict=True)))
        explanation.fails_with = {other: n for other, n in counts.most_common() if n and other != name}

    def _own_columns(self, found: _Outcomes, name: str) -> set[str]:
        """Name the columns that the rule itself is about. A segment of those would only repeat the rule."""
        judged, check = found.judged, found.judged.checks[name]
        used = check.columns_used(judged.scope)
        if isinstance(check, EachColumn | Readable):
            used = list(found.session.measurements[name].parts)
        return {source for column in used for source in (column, *judged.scope.derived_from.get(column, ()))}

    def _pass_rate(self, explanation: Explanation) -> None:
        found, measured = self._outcomes(self.contract.raw), self.session.measurements
        assert found
        checks = found.judged.checks
        counts = {name: measured[name].failing_rows for name, check in checks.items() if check.quarantines}
        explanation.fails_with = {name: n for name, n in Counter(counts).most_common() if n}
        for name, count in list(explanation.fails_with.items())[:1]:
            explanation.sample, held = measured[name].sample, found.where(found.judged.is_quarantined)
            self._locate(explanation, found, held, np.ones_like(held), self._own_columns(found, name))
            detail = checks[name].detail(measured[name])
            cause = f"{name} ({detail})" if detail else name
            explanation.finding = f"{count:,} of the quarantined rows fail {cause}; {explanation.finding}"

    def _extra_copies(self, explanation: Explanation, check: FailingRows) -> None:
        if found := self._outcomes(explanation.asset):
            copies = f"SELECT {POSITION} FROM {check.failing(found.session.con, found.judged.scope)}"
            numbered = f"SELECT row_number() OVER () - 1 AS number, {POSITION} FROM {found.table}"
            marks = f"SELECT number FROM ({numbered}) WHERE ({POSITION}) IN ({copies})"
            failed = np.zeros(found.segmenter.codes.shape[1], dtype=bool)
            failed[found.session.con.execute(marks).fetchnumpy()["number"]] = True
            self._locate(explanation, found, failed, np.ones_like(failed), set(check.named_columns()))

    def _locate(
        self, explanation: Explanation, found: _Outcomes, failed: Array, among: Array, own_columns: set[str]
    ) -> None:
        """Say where the failures are concentrated, and show those columns in the sample."""
        total, failing = int(among.sum()), int(failed.sum())

        def matters(marked: int, rows: int) -> bool:
            """Tell whether a segment fails twice as often as the rest, and holds a fifth of the failures."""
            twice_the_rest = marked * (total - rows) >= 2 * (failing - marked) * rows
            return twice_the_rest and marked >= failing / 5

        could_vary = MIN_MARKED <= failing < total
        segments = found.segmenter.find(failed, among, own_columns, matters) if could_vary else []
        explanation.segments = [_explained(each, each.marked, each.rows) for each in segments]
        if segments:
            where = _in_words(found.session, found.judged.scope, segments[0].conditions)
            explanation.finding = _concentration(where, segments[0], failing, total)
            if explanation.sample and SOURCE_ROW in explanation.sample[0]:
                explanation.sample = found.with_segment_columns(explanation.sample, segments[0])
        elif failing:
            explanation.finding = _no_concentration(failing, total, found.judged.scope)
        explanation.codes = found.session.codes_in(found.judged.scope, explanation.sample)

    def _earlier_files(self, asset: str) -> list[Path]:
        return self.tables.served(asset, _comparable_partitions(self.contract.grain, self.tables.partition))

    def _measure(self, explanation: Explanation, check: SummaryMeasures) -> None:
        """Compare the clean rows with earlier partitions', and find what moved the most unusual measure."""
        name, earlier = explanation.sample[0]["segment"], self._earlier_files(self.contract.clean)
        measure = watched_measures(self.contract, check)[name]
        if not (earlier and measure.column and measure.function in ("mean", "sum")):
            return
        session, tables = self._evaluated
        sides = f"""SELECT *, true AS {_MARKED} FROM {tables[self.contract.clean]}
            UNION ALL BY NAME SELECT *, false AS {_MARKED} FROM {read_parquet(*earlier)}"""
        rows = session.define("measured", f"FROM ({sides}) WHERE {check.applies}", keep=True)
        scope = session.scope(rows)
        columns = _candidates(session, scope, self.contract.time_column, measure.column)
        explanation.finding = f"the change in {name} is {_EVEN}"
        if shift := find_shift(session.con, rows, _MARKED, ident(measure.column), columns):
            where = _in_words(session, scope, [shift.where])
            mean = "" if shift.mean is None else f", which average {rounded(shift.mean)},"
            explanation.finding = (
                f"the change in {name} lies where {where}: {shift.rows:,} rows{mean} against about "
                f"{shift.usual_rows / len(earlier):,.0f} rows in {self.earlier}; elsewhere it is "
                f"{rounded(shift.elsewhere)} against {rounded(shift.usually_elsewhere)}"
            )
            explanation.segments = [_explained(Segment((shift.where,), 0, 0), shift.rows, shift.rows)]

    def _volume(self, explanation: Explanation, check: Volume) -> None:
        """Compare the raw rows with earlier partitions', and find where the difference lies."""
        earlier = self._earlier_files(self.contract.raw)
        if not earlier or explanation.value is None or explanation.expected is None:
            return
        short, gap = explanation.value < explanation.expected, abs(explanation.value - explanation.expected)
        # The side that has more rows is marked: the earlier ones for a shortfall, this one for a surplus.
        sides = f"""SELECT *, {not short} AS {_MARKED} FROM {self.raw}
            UNION ALL BY NAME SELECT *, {short} AS {_MARKED} FROM {read_parquet(*earlier)}"""
        compared = f"FROM ({self.session.with_derived(sides)}) WHERE {check.applies}"
        rows = self.session.define("sides", compared, keep=True)

        def counts(marked: int, both: int) -> tuple[float, float]:
            today, usual = (both - marked, marked) if short else (marked, both - marked)
            return today, usual / len(earlier)

        marks = next(fetch(self.con, rows, [_MARKED]))
        today, usual = counts(int(marks.sum()), len(marks))

        def matters(marked: int, both: int) -> bool:
            """Tell whether a segment changed twice as much as the rest, and explains half of the gap."""
            inside, usually = counts(marked, both)
            ours, rest = inside * (usual - usually), (today - inside) * usually
            stands_out = 2 * ours <= rest if short else ours >= 2 * rest
            return stands_out and abs(inside - usually) >= gap / 2

        scope = self.session.scope(rows)
        columns = _candidates(self.session, scope, self.contract.time_column)
        everywhere = np.ones_like(marks)
        segments = Segmenter(self.con, rows, columns).find(marks, everywhere, (), matters) if columns else []
        word = "shortfall" if short else "surplus"
        explanation.finding = None if check.by else f"the {word} is {_EVEN}"
        for segment in segments:
            inside, usually = counts(segment.marked, segment.rows)
            explanation.segments.append(_explained(segment, round(abs(inside - usually)), round(inside)))
            if segment is segments[0]:
                where = _in_words(self.session, scope, segment.conditions)
                explanation.finding = (
                    f"the {word} lies where {where}: {inside:,.0f} rows against about {usually:,.0f} in "
                    f"{self.earlier}; elsewhere {today - inside:,.0f} against {usual - usually:,.0f}"
                )


def _comparable_partitions(grain: Grain, partition: Partition) -> list[Partition]:
    """List the months before a month, or else the same time in the weeks before."""
    steps = () if grain.is_whole_table else range(1, _COMPARED_PARTITIONS + 1)
    if grain.length == "month":
        return [grain.shift(partition, -n) for n in steps]
    return [grain.at(grain.start(partition) - timedelta(weeks=n)) for n in steps]


def _candidates(session: Session, scope: Scope, *leaving_out: str | None) -> dict[str, str]:
    """Give the SQL of each column by which rows may be segmented. Of a sensitive one, only nulls count."""
    types = {name: "" if name in scope.sensitive else of for name, of in scope.columns.items()}
    found = candidates(types, session.contract.time_column)
    return {name: sql for name, sql in found.items() if name not in leaving_out}


def _in_words(session: Session, scope: Scope, conditions: Sequence[Condition]) -> str:
    """Describe a segment, and mark the values that it quotes."""
    words = []
    for each in conditions:
        if each.value is None or each.column not in scope.columns:  # a null, an hour or a file's name
            words.append(str(each))
            continue
        is_text = scope.columns[each.column] == "VARCHAR"
        shareable = not is_text or bool(session.codes_in(scope, [{each.column: each.value}]))
        value = " ".join(str(each.value).split())[:_SHOWN_CHARACTERS]
        words.append(f"{each.column} = {quote(value, each.column, shareable=shareable)}")
    return " and ".join(words)


def _explained(segment: Segment, failing: int, rows: int) -> ExplainedSegment:
    first, *rest = segment.conditions
    second = SecondColumn(column=rest[0].column, value=rest[0].value) if rest else None
    return ExplainedSegment(
        column=first.column, value=first.value, second=second, failing_rows=failing, rows=rows
    )


def _no_concentration(failing: int, total: int, scope: Scope) -> str:
    if failing == total:
        return "every row fails"
    if failing < _FAILURES_FOR_A_PATTERN:
        return _TOO_FEW
    if scope.sensitive:
        return "no segment stands out, though the sensitive columns were not searched"
    return "the failures are spread evenly; no segment stands out"


def _concentration(where: str, best: Segment, failing: int, total: int) -> str:
    inside = f"{percent(best.marked / best.rows)} of those {best.rows:,} rows fail"
    if best.marked == best.rows:
        inside = f"every one of those {best.rows:,} rows fails"
    if best.marked == failing:
        return f"all {failing:,} failures lie where {where}; {inside}, and no other row is affected"
    elsewhere = percent((failing - best.marked) / (total - best.rows))
    located = f"{best.marked:,} of {failing:,} failures lie where {where}"
    return f"{located}; {inside}, against {elsewhere} elsewhere"


def explain_results(
    con: Connection, contract: Contract, results: list[Result], tables: PartitionTables
) -> list[Explanation]:
    """Explain each result. One whose rows cannot be queried comes back as it is, so as never to fail a run."""
    explanations = []
    with ExitStack() as cursors:

        def new_session() -> Session:
            return Session(cursors.enter_context(con.cursor()), contract, tables.lookups, contract.now())

        explainer = Explainer(new_session, tables)
        for result in results:
            try:
                explanations.append(explainer.explain(result))
            except (*BAD_SQL, *BAD_VALUES):
                explanations.append(Explanation(**dict(result)))
    return [without_sensitive(contract, each) for each in explanations]


def add_findings(con: Connection, contract: Contract, report: Report, tables: PartitionTables) -> None:
    """Give each result that needs attention its one-line finding."""
    results = []
    for result in report.with_status("warn", "fail", "waived"):
        check = contract.all_checks.get(result.name)
        is_few = 0 < result.failing_rows < min(MIN_MARKED, result.evaluated_rows)
        if is_few and isinstance(check, RowCheck | ExtraCopies):
            result.finding = _TOO_FEW  # known without reading the rows again
        elif not isinstance(check, ColumnsAsUsual | RowsAsBefore):
            results.append(result)
    explanations = explain_results(con, contract, results, tables) if results else []
    for result, explained in zip(results, explanations, strict=True):
        result.finding, result.sample = explained.finding, explained.sample
        result.quoting, result.codes = explained.quoting, explained.codes
