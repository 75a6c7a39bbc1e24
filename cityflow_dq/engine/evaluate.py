"""Measure a contract's checks on some rows, and make the output tables. Every command that judges rows uses this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from cityflow_dq.checks import Check
from cityflow_dq.checks.base import Scope
from cityflow_dq.checks.history import HistoryCheck
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.checks.shape import ShapeCheck
from cityflow_dq.checks.tables import EXPIRED_ON, TableCheck, UniqueColumns
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine import gate
from cityflow_dq.engine.repair import repair
from cityflow_dq.engine.review import Review
from cityflow_dq.engine.row_pass import JudgedRows, judge_rows
from cityflow_dq.engine.session import Session, needs_lookup
from cityflow_dq.engine.summary import summary_query
from cityflow_dq.results import Decision, Reviewed
from cityflow_dq.sql import SOURCE_FILE, SOURCE_ROW, column_types, ident, literal, union_by_name

Write = Callable[[str, str], str]  # stores an asset's query, and gives the table that reads it back
NO_FAILED_CELLS = f"""SELECT NULL::VARCHAR AS {SOURCE_FILE}, NULL::BIGINT AS {SOURCE_ROW},
    NULL::VARCHAR AS column_name, NULL::VARCHAR AS check_name, NULL::VARCHAR AS value,
    NULL::INT AS check_round WHERE false"""


@dataclass(frozen=True)
class Measured:
    """One round of checking an asset's rows."""

    rows: JudgedRows
    failed_cells: list[str]  # a query for each group of them


@dataclass(frozen=True)
class Evaluation:
    """The rounds of checking and their outputs, as SQL that holds while the session's connection is open."""

    rounds: list[Measured]  # of the raw rows: as they arrived, after corrections, and after repairs
    repairs: str | None  # a query for the log of repairs
    reviewed: Reviewed | None
    tables: dict[str, str] = field(default_factory=dict)  # by asset
    later_cells: list[str] = field(default_factory=list)  # queries for the failed cells of the other assets

    @property
    def arrived(self) -> JudgedRows:
        """The rows before any correction or repair."""
        return self.rounds[0].rows

    @property
    def rows(self) -> JudgedRows:
        """The rows after the last round, which are divided into clean and quarantined."""
        return self.rounds[-1].rows

    @property
    def failed_cells(self) -> str:
        """A query with each failed cell once. Its round is 1 if it arrived so, and otherwise 2."""
        numbered = [(n, query) for n, found in enumerate(self.rounds, 1) for query in found.failed_cells]
        numbered += [(len(self.rounds), query) for query in self.later_cells]
        queries = [f"SELECT *, {min(n, 2)} AS check_round FROM ({query})" for n, query in numbered]
        cells = union_by_name(queries or [NO_FAILED_CELLS])
        if len(self.rounds) == 1:
            return cells
        return f"SELECT * EXCLUDE check_round, min(check_round) AS check_round FROM ({cells}) GROUP BY ALL"


def evaluate(
    session: Session,
    query: str,
    *,
    absent: frozenset[str] = frozenset(),
    decisions: Sequence[Decision] = (),
    write: Write | None = None,
) -> Evaluation:
    """Split the conformed rows of `query`, summarise them, and measure each asset into the session.

    With `write`, an asset is stored first, and its checks judge what was written.
    """
    contract, found = session.contract, split(session, query, absent=absent, decisions=decisions)
    found.tables[contract.raw] = found.rows.given
    judged_here = {name for name, check in contract.checks.items() if not isinstance(check, HistoryCheck)}

    def add(asset: str, rows: str) -> None:
        table = found.tables[asset] = write(asset, rows) if write else f"({rows})"
        if session.checks_on(asset, Check).keys() & judged_here:
            found.later_cells.extend(measure_asset(session, asset, session.scope(table)).failed_cells)

    add(contract.clean, found.rows.clean)
    add(contract.quarantine, found.rows.quarantine)
    total, quarantined = found.rows.total, found.rows.quarantined
    session.measurements[builtin.MIN_PASS_RATE] = gate.pass_rate(contract, total, quarantined)
    for name, summary in contract.summaries.items():
        if missing := session.missing_lookups & set(summary.join):
            session.measurements |= dict.fromkeys(session.checks_on(name, Check), needs_lookup(min(missing)))
            continue
        with session.guard(builtin.reconciles(name) if write else builtin.MIN_PASS_RATE, f"summaries.{name}"):
            add(name, summary_query(contract, name, found.tables[contract.clean], found.rows.scope))
    return found


def split(
    session: Session,
    query: str,
    *,
    absent: frozenset[str] = frozenset(),
    decisions: Sequence[Decision] = (),
    keep: bool = False,
    repairing: bool = True,
) -> Evaluation:
    """Check the conformed rows of `query`, correct and repair them, and check them again.

    `keep` stores the rows in a temporary table with their outcomes, for a caller that will read them often.
    """
    contract = session.contract
    repairing &= any(check.repair for check in session.checks_on(contract.raw, RowCheck).values())
    # Without a table, each repair's median would judge every row again.
    keep |= repairing or session.holds_rows
    review = Review(session, f"({query})", decisions, absent) if decisions else None

    def check_round(label: str, rows: str, *, is_last: bool) -> Measured:
        scope = replace(session.source_scope(rows), absent=absent)
        scope = review.apply_to(scope) if review and is_last else scope
        return measure_asset(session, contract.raw, scope, keep=keep, label=label)

    rounds, log = [check_round("", query, is_last=not (review or repairing))], None
    as_arrived = {name: found for name, found in session.measurements.items() if _judges_raw(session, name)}
    if review:
        rounds.append(check_round("reviewed_", review.corrected_rows(), is_last=not repairing))
    if repairing and (repaired := repair(session, rounds[-1].rows)):
        before, log = dict(session.measurements), repaired.log
        rounds.append(check_round("repaired_", repaired.rows, is_last=True))
        for name, earlier in before.items():
            if session.measurements[name] is not earlier:
                session.measurements[name].before_repair = earlier.failing_rows
    session.measurements |= as_arrived
    return Evaluation(rounds, log, review.outcome(rounds[-1].rows.quarantine) if review else None)


def measure_asset(
    session: Session, asset: str, scope: Scope, *, keep: bool = False, label: str = ""
) -> Measured:
    """Measure the row, table and schema checks. Those that need other partitions are measured later."""
    judged = JudgedRows.unjudged(scope)
    if row_checks := session.checks_on(asset, RowCheck):
        judged = judge_rows(session, f"{label}judged_{asset}", scope, row_checks, keep)
    failing = [name for name in judged.checks if session.measurements[name].failing_rows]
    cells = judged.failed_cells(failing)
    rows = judged.scope if keep else scope  # a temporary table is quicker to read again
    for name in failing:
        _note_codes(session, name, rows)
    for name, check in session.checks_on(asset, TableCheck).items():
        if check.scope == "day":
            cells += _measure_table_check(session, name, check, rows)
    for name, shape_check in session.checks_on(asset, ShapeCheck).items():
        session.measurements[name] = shape_check.measure(scope)
    return Measured(judged, cells if scope.positions else [])


def _note_codes(session: Session, name: str, scope: Scope) -> None:
    measured = session.measurements[name]
    measured.codes = session.codes_in(scope, measured.sample)


def _measure_table_check(session: Session, name: str, check: TableCheck, scope: Scope) -> list[str]:
    """Measure a table check, and give queries for its failed cells if it can locate them."""
    with session.guard(name):
        session.measurements[name] = check.measure(session.con, scope)
        _note_codes(session, name, scope)
    if not (isinstance(check, UniqueColumns) and session.measurements[name].failing_rows):
        return []
    return [
        f"""SELECT {SOURCE_FILE}, {SOURCE_ROW}, {literal(column)} AS column_name, {literal(name)} AS check_name,
            {ident(column)}::VARCHAR AS value FROM {check.failing(session.con, scope)}"""
        for column in check.columns
    ]


def _judges_raw(session: Session, name: str) -> bool:
    """Tell whether the check is about the raw asset, which is published as it arrived."""
    check = session.contract.all_checks[name]
    return bool(check.output_of) and not check.quarantines


def dataset_checks(contract: Contract) -> dict[str, str]:
    """Map each check with `scope: dataset` to the asset whose rows it judges."""
    judged = {}
    for name, check in contract.checks.items():
        if isinstance(check, TableCheck) and check.scope == "dataset":
            asset = contract.placements[name].asset
            # A check that guards the clean rows compares clean rows, since quarantined ones are not served.
            judged[name] = contract.clean if asset == contract.raw and not check.output_of else asset
    return judged


def measure_on_dataset(session: Session, name: str, rows: str, others: str | None = None) -> list[str]:
    """Measure one of `dataset_checks` on its rows and those of other partitions, and give its failed cells."""
    contract = session.contract
    asset = contract.placements[name].asset
    if not (check := session.checks_on(asset, TableCheck).get(name)):
        return []
    if (asset == contract.raw and check.output_of) or not (
        contract.store_rows or asset in contract.summaries
    ):
        rows = f"({session.with_derived(f'FROM {rows}')})"
        others = others and f"({session.with_derived(f'FROM {others}')})"
    day = contract.summaries[asset].day_column if asset in contract.summaries else contract.time_column
    scope, published_on = session.scope(rows, beside=others), day and f"{ident(day)}::DATE"
    if day and contract.grain.length == "hour" and asset not in contract.summaries:
        offset = scope.offsets.get(day)
        published_on = contract.grain.key_sql(ident(day), offset and ident(offset))
    if others and EXPIRED_ON in column_types(session.con, others):
        published_on = f"coalesce({EXPIRED_ON}, ({published_on})::VARCHAR)"
    scope = replace(scope, published=others, published_on=published_on)
    cells = _measure_table_check(session, name, check, scope)
    return cells if scope.positions else []
