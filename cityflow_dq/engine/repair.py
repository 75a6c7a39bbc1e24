"""Repairs: new values for failing cells, and a log of each."""

from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from cityflow_dq.checks.measures import decimal_aggregate
from cityflow_dq.checks.rows import EachColumn, Repair
from cityflow_dq.contract.references import repaired_column
from cityflow_dq.engine.row_pass import PASSED, JudgedRows
from cityflow_dq.engine.session import Session
from cityflow_dq.sql import INTERNAL_PREFIX, SOURCE_FILE, SOURCE_ROW, ident, literal, union_by_name
from cityflow_dq.sql_guard import bracket

REPAIRS = "repairs"
NO_REPAIRS = f"""SELECT NULL::VARCHAR AS {SOURCE_FILE}, NULL::BIGINT AS {SOURCE_ROW}, NULL::VARCHAR AS column_name,
    NULL::VARCHAR AS check_name, NULL::VARCHAR AS value_before, NULL::VARCHAR AS value_after WHERE false"""


@dataclass(frozen=True)
class Repaired:
    rows: str  # a query, without the derived columns
    log: str


def repair(session: Session, judged: JudgedRows) -> Repaired | None:
    """Repair the failing cells. Where two checks would repair one cell, the first in the contract does."""
    cases: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
    for name, check in judged.checks.items():
        if check.repair and (column := repaired_column(check, session.contract.columns)):
            fails = judged.failed(name)
            if isinstance(check, EachColumn) and column in check.columns:
                fails += f" AND NOT {check.judge(column, judged.scope)}"
            cases[column].append((name, fails, _new_value(judged, name, check.repair, column)))
    if not cases:
        return None
    new = {column: f"{INTERNAL_PREFIX}new_{n}" for n, column in enumerate(cases)}
    added = ", ".join(_new_columns(column, new[column], cases[column]) for column in cases)
    both = session.define("repairing", f"SELECT *, {added} FROM {judged.scope.rows}", keep=True)
    log = (
        f"""SELECT {SOURCE_FILE}, {SOURCE_ROW}, {literal(column)} AS column_name, {after}_by AS check_name,
            {ident(column)}::VARCHAR AS value_before, {after}::VARCHAR AS value_after
            FROM {both} WHERE {after} IS DISTINCT FROM {ident(column)}"""
        for column, after in new.items()
    )
    return Repaired(f"SELECT {judged.scope.rewritten(new)} FROM {both}", union_by_name(log))


def _decimal_within(bound: str, places: int, is_outside: str, step: str) -> str:
    """Give SQL for the nearest decimal with so many places that lies within a bound."""
    near, unit = f"TRY_CAST({bound} AS DECIMAL(38, {places}))", literal(Decimal(1).scaleb(-places))
    return f"if({near} {is_outside} {bound}, {near} {step} {unit}, {near})"


def _new_columns(column: str, alias: str, cases: list[tuple[str, str, str]]) -> str:
    values = " ".join(f"WHEN {fails} THEN {value}" for _, fails, value in cases)
    checks = " ".join(f"WHEN {fails} THEN {literal(name)}" for name, fails, _ in cases)
    return f"CASE {values} ELSE {ident(column)} END AS {alias}, CASE {checks} END AS {alias}_by"


def _new_value(judged: JudgedRows, name: str, how: Repair, column: str) -> str:
    cell, places = ident(column), judged.scope.decimals.get(column)
    match how.method:
        case "median":
            passing = f"FROM {judged.scope.rows} WHERE {judged.outcome(name)} = {PASSED}"
            median = f"median({cell})"
            if places is not None:
                median = decimal_aggregate("median", cell, places, places)
            value = f"coalesce((SELECT {median} {passing}), {cell})"
        case "clamp":
            low, high = judged.checks[name].limits(judged.scope) or ("NULL", "NULL")
            if judged.scope.columns[column] == "BIGINT":  # rounding a bound could land outside it
                low, high = f"ceil({low})", f"floor({high})"
            elif places is not None:
                low, high = _decimal_within(low, places, "<", "+"), _decimal_within(high, places, ">", "-")
            value = f"CASE WHEN {cell} < {low} THEN {low} WHEN {cell} > {high} THEN {high} ELSE {cell} END"
        case "sql":
            value = bracket(str(how.value))
        case _:
            value = literal(how.value)
    return f"CAST({value} AS {judged.scope.columns[column]})"
