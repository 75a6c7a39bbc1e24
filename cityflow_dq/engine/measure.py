"""Measure the checks that sit on one asset."""

from dataclasses import dataclass

from cityflow_dq.checks.base import Scope
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.checks.shape import ShapeCheck
from cityflow_dq.checks.tables import TableCheck, UniqueColumns
from cityflow_dq.engine.row_pass import JudgedRows, judge_rows
from cityflow_dq.engine.session import Session
from cityflow_dq.sql import SOURCE_FILE, SOURCE_ROW, ident, literal


@dataclass(frozen=True)
class Measured:
    rows: JudgedRows
    failed_cells: list[str]  # a query for each group of them


def measure_asset(
    session: Session, asset: str, scope: Scope, *, keep: bool = False, label: str = ""
) -> Measured:
    """Measure the row, table and schema checks. Those that need other partitions are measured later."""
    judged = JudgedRows.unjudged(scope)
    if row_checks := session.checks_on(asset, RowCheck):
        judged = judge_rows(session, f"{label}judged_{asset}", scope, row_checks, keep)
    failing = [name for name in judged.checks if session.measurements[name].failing_rows]
    cells = judged.failed_cells(failing)
    rows = judged.scope if keep else scope  # a table that is held is quicker to read again
    for name in failing:
        _note_codes(session, name, rows)
    for name, check in session.checks_on(asset, TableCheck).items():
        if check.scope == "day":
            cells += measure_table_check(session, name, check, rows)
    for name, shape_check in session.checks_on(asset, ShapeCheck).items():
        session.measurements[name] = shape_check.measure(scope)
    return Measured(judged, cells if scope.positions else [])


def _note_codes(session: Session, name: str, scope: Scope) -> None:
    measured = session.measurements[name]
    measured.codes = session.codes_in(scope, measured.sample)


def measure_table_check(session: Session, name: str, check: TableCheck, scope: Scope) -> list[str]:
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
