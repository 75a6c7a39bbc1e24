"""Check the rows that arrived, repair them, check again, and tell the clean from the quarantined."""

from dataclasses import dataclass, replace

from cityflow_dq.checks.base import Scope
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.engine.measure import Measured, measure_asset
from cityflow_dq.engine.repair import repair
from cityflow_dq.engine.row_pass import JudgedRows
from cityflow_dq.engine.session import Session
from cityflow_dq.sql import SOURCE_FILE, SOURCE_ROW, union_by_name

NO_FAILED_CELLS = f"""SELECT NULL::VARCHAR AS {SOURCE_FILE}, NULL::BIGINT AS {SOURCE_ROW},
    NULL::VARCHAR AS column_name, NULL::VARCHAR AS check_name, NULL::VARCHAR AS value,
    NULL::INT AS check_round WHERE false"""


@dataclass(frozen=True)
class Split:
    """Queries on the session. `rows` gives the clean and the quarantined."""

    rows: JudgedRows
    arrived: Scope  # the rows before any repair
    first_round: list[str]  # queries for failed cells
    second_round: list[str]
    repairs: str | None = None

    def failed_cells(self, *later: Measured) -> str:
        """Each failure once, with the round in which it was first seen."""
        last = [*self.second_round, *(query for measured in later for query in measured.failed_cells)]
        rounds = [(1, self.first_round), (2 if self.repairs else 1, last)]
        queries = [f"SELECT *, {n} AS check_round FROM ({query})" for n, found in rounds for query in found]
        cells = union_by_name([NO_FAILED_CELLS, *queries])
        if self.repairs:
            return (
                f"SELECT * EXCLUDE check_round, min(check_round) AS check_round FROM ({cells}) GROUP BY ALL"
            )
        return cells


def split(
    session: Session,
    query: str,
    *,
    absent: frozenset[str] = frozenset(),
    keep: bool = False,
    repairing: bool = True,
) -> Split:
    """`query` gives conformed rows. `keep` holds them all in a table, for work that goes over them often."""
    # As views, each median would judge every row again, and each check of the second round every median.
    keep = keep or any(check.repair for check in session.checks_on(session.contract.raw, RowCheck).values())

    def check_round(label: str, rows: str) -> Measured:
        scope = session.scope(session.define(f"{label}rows", session.with_derived(rows)))
        scope = replace(scope, absent=absent, is_source=True)
        return measure_asset(session, session.contract.raw, scope, keep=keep, label=label)

    first = check_round("", query)
    if not (repairing and (repaired := repair(session, first.rows))):
        return Split(first.rows, first.rows.scope, first.failed_cells, [])
    before = dict(session.measurements)
    second = check_round("repaired_", repaired.rows)
    for name, earlier in before.items():
        check = session.contract.all_checks[name]
        if check.output_of and not (isinstance(check, RowCheck) and check.quarantines):
            session.measurements[name] = earlier  # the raw asset is published as it arrived
        elif session.measurements[name] is not earlier:
            session.measurements[name].before_repair = earlier.failing_rows
    return Split(second.rows, first.rows.scope, first.failed_cells, second.failed_cells, repaired.log)
