"""Run all of a contract's SQL on no rows, to find what does not bind before any data is read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from cityflow_dq.checks.base import Check, Scope
from cityflow_dq.checks.history import HistoryCheck
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.checks.tables import TableCheck
from cityflow_dq.contract import Column, Contract
from cityflow_dq.engine.repair import repair
from cityflow_dq.engine.row_pass import JudgedRows, judge_rows
from cityflow_dq.engine.summary import summary_query
from cityflow_dq.engine.workbench import Workbench
from cityflow_dq.errors import ContractError
from cityflow_dq.sql import (
    BAD_SQL,
    BAD_VALUES,
    FAILED_CHECKS,
    SOURCE_FILE,
    SOURCE_ROW,
    UNREADABLE,
    Connection,
    column_types,
    first_line,
    ident,
    no_rows,
)


def _types(columns: Mapping[str, Column]) -> dict[str, str]:
    return {name: column.duckdb_type for name, column in columns.items()}


def bind(con: Connection, contract: Contract) -> dict[str, dict[str, str]]:
    """Each asset's columns and their DuckDB types. Raises ContractError with every problem found."""
    problems: list[str] = []

    @contextmanager
    def blame(where: str) -> Iterator[None]:
        try:
            yield
        except ContractError as error:
            problems.append(str(error))
        except (*BAD_SQL, *BAD_VALUES) as error:
            problems.append(f"{where}: {first_line(error)}")

    with con.cursor() as cursor:
        bench = Workbench(cursor, contract, {}, contract.now())
        bench.missing_lookups.clear()
        tables = {}
        for name, lookup in contract.lookups.items():
            cursor.execute(f"CREATE TEMP TABLE {ident(name)} AS {no_rows(_types(lookup.columns))}")
            tables[contract.lookup_assets[name]] = ident(name)
        bookkeeping = {SOURCE_FILE: "VARCHAR", SOURCE_ROW: "BIGINT", UNREADABLE: "VARCHAR"}
        raw = bench.define("arrived", no_rows(_types(contract.columns) | bookkeeping), keep=True)
        with blame("derived"):
            rows = bench.define("rows", bench.with_derived(f"FROM {raw}"), keep=True)
            clean = bench.define("clean", JudgedRows(bench.scope(rows), {}).clean, keep=True)
            held = f"(SELECT *, []::VARCHAR[] AS {FAILED_CHECKS} FROM {clean})"
            tables |= {contract.raw: rows, contract.clean: clean, contract.quarantine: held}
            for name in contract.summaries:
                with blame(f"summaries.{name}"):
                    tables[name] = bench.define(
                        f"summary_{name}", summary_query(contract, name, clean), keep=True
                    )
        for asset, table in tables.items():
            scope = bench.scope(table)
            for name, check in bench.checks_on(asset, Check).items():
                with blame(f"checks.{name}"):
                    _bind_check(bench, name, check, scope)
        problems += [
            f"checks.{name}: {found.error}" for name, found in bench.measurements.items() if found.error
        ]
        if problems:
            raise ContractError("The contract's SQL does not run:\n" + "\n".join(problems))
        return {asset: column_types(cursor, table) for asset, table in (tables | {contract.raw: raw}).items()}


def _bind_check(bench: Workbench, name: str, check: Check, scope: Scope) -> None:
    if isinstance(check, RowCheck) and check.repair:
        judged = judge_rows(bench, "repairable", replace(scope, is_source=True), {name: check}, keep=False)
        if repaired := repair(bench, judged):
            bench.con.execute(repaired.rows)
    elif isinstance(check, RowCheck):
        kind = column_types(
            bench.con, f"(SELECT {check.verdict(scope)} AS verdict, {check.applies} FROM {scope.rows})"
        )
        if kind["verdict"] != "BOOLEAN":
            raise ContractError(
                f"checks.{name}: it must be true or false for a row, but gives {kind['verdict']}"
            )
    elif isinstance(check, TableCheck):
        check.measure(bench.con, scope)
    elif isinstance(check, HistoryCheck):
        bench.con.execute(
            f"FROM {scope.rows if check.kind == 'volume' else '_dq_clean'} WHERE {check.applies}"
        )
