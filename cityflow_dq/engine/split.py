"""Check the rows that arrived, correct and repair them, check again, and tell clean from quarantined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.engine.measure import Measured, measure_asset
from cityflow_dq.engine.repair import repair
from cityflow_dq.engine.review import Review
from cityflow_dq.engine.row_pass import JudgedRows
from cityflow_dq.engine.session import Session
from cityflow_dq.results import Decision, Reviewed
from cityflow_dq.sql import SOURCE_FILE, SOURCE_ROW, union_by_name

NO_FAILED_CELLS = f"""SELECT NULL::VARCHAR AS {SOURCE_FILE}, NULL::BIGINT AS {SOURCE_ROW},
    NULL::VARCHAR AS column_name, NULL::VARCHAR AS check_name, NULL::VARCHAR AS value,
    NULL::INT AS check_round WHERE false"""


@dataclass(frozen=True)
class Split:
    """The rounds of checking, as queries on the session."""

    rounds: list[Measured]
    repairs: str | None = None  # a query for the log of repairs
    reviewed: Reviewed | None = None

    @property
    def arrived(self) -> JudgedRows:
        """Give the rows before any correction or repair."""
        return self.rounds[0].rows

    @property
    def rows(self) -> JudgedRows:
        """Give the rows after the last round, which are divided into clean and quarantined."""
        return self.rounds[-1].rows

    def failed_cells(self, later: Sequence[str] = ()) -> str:
        """Give a query with each failed cell once. Its round is 1 if it arrived so, and otherwise 2."""
        numbered = [(n, query) for n, found in enumerate(self.rounds, 1) for query in found.failed_cells]
        numbered += [(len(self.rounds), query) for query in later]
        queries = [f"SELECT *, {min(n, 2)} AS check_round FROM ({query})" for n, query in numbered]
        cells = union_by_name(queries or [NO_FAILED_CELLS])
        if len(self.rounds) == 1:
            return cells
        return f"SELECT * EXCLUDE check_round, min(check_round) AS check_round FROM ({cells}) GROUP BY ALL"


def split(
    session: Session,
    query: str,
    *,
    absent: frozenset[str] = frozenset(),
    decisions: Sequence[Decision] = (),
    keep: bool = False,
    repairing: bool = True,
) -> Split:
    """Judge the conformed rows of `query`. `keep` holds them with their outcomes, to be read often."""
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
    return Split(rounds, log, review.outcome(rounds[-1].rows.quarantine) if review else None)


def _judges_raw(session: Session, name: str) -> bool:
    """Tell whether the check is about the raw asset, which is published as it arrived."""
    check = session.contract.all_checks[name]
    return bool(check.output_of) and not (isinstance(check, RowCheck) and check.quarantines)
