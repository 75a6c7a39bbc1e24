"""Run all of a contract's SQL on no rows, to find what does not bind before any data is read."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import duckdb

from cityflow_dq.checks import Pattern, SummaryMeasures
from cityflow_dq.checks.base import NUMERIC, Check, Scope, did_you_mean
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.checks.shape import type_name
from cityflow_dq.checks.tables import TableCheck
from cityflow_dq.contract import Column, Contract
from cityflow_dq.contract.columns import SOURCE_DAY
from cityflow_dq.contract.document import Where
from cityflow_dq.contract.references import repaired_column, with_parts
from cityflow_dq.engine.repair import repair
from cityflow_dq.engine.row_pass import JudgedRows, judge_rows
from cityflow_dq.engine.session import Session
from cityflow_dq.engine.summary import summary_query
from cityflow_dq.errors import ContractError
from cityflow_dq.sql import (
    FAILED_CHECKS,
    INTERNAL_PREFIX,
    SOURCE_FILE,
    SOURCE_ROW,
    UNREADABLE,
    Connection,
    column_types,
    connect,
    first_line,
    ident,
    literal,
    no_rows,
    scalar,
)
from cityflow_dq.sql_guard import bracket

Problems = dict[Where, str]


def bind(con: Connection, contract: Contract) -> dict[str, dict[str, str]]:
    """Give each asset's columns and their DuckDB types. Raises ContractError with every problem found."""
    with con.cursor() as cursor:
        binder = _Binder(cursor, contract, thorough=False)
        if problems := binder.run():
            lines = (f"{'.'.join(map(str, where))}: {problem}" for where, problem in problems.items())
            raise ContractError("The contract's SQL does not run:\n" + "\n".join(lines))
        stored = binder.tables | {contract.raw: binder.arrived}
        return {asset: column_types(cursor, table) for asset, table in stored.items()}


def sql_problems(contract: Contract) -> tuple[Problems, list[Where]]:
    """Find what `bind` would raise, by its place in the contract, and constants that do not fit their column.

    `bind` lets those through: the column's type may be what is wrong, and the schema check says so best.
    SQL that reads a file is not checked, and its places are returned as well.
    """
    with connect() as con:
        con.execute("SET enable_external_access = false")
        binder = _Binder(con, contract, thorough=True)
        problems = binder.run()
    checked = {at: problem for at, problem in problems.items() if at not in binder.reads_files}
    return checked, binder.reads_files


def _types(columns: Mapping[str, Column]) -> dict[str, str]:
    return {name: column.duckdb_type for name, column in columns.items()}


def no_raw_rows(contract: Contract) -> str:
    """Give a query with the columns that every raw table has, and no rows."""
    types = _types(contract.columns)
    if day := contract.layout.day_copy:
        types[SOURCE_DAY] = types[day]
    return no_rows(types | {SOURCE_FILE: "VARCHAR", SOURCE_ROW: "BIGINT", UNREADABLE: "VARCHAR"})


class _Binder:
    def __init__(self, con: Connection, contract: Contract, *, thorough: bool) -> None:
        self.con, self.contract, self.thorough = con, contract, thorough
        self.session = Session(con, contract, {}, contract.now())
        self.session.missing_lookups.clear()
        self.problems: Problems = {}
        self.reads_files: list[Where] = []
        self.tables: dict[str, str] = {}
        self.known = [*contract.columns, *contract.derived]
        for name, lookup in contract.lookups.items():
            con.execute(f"CREATE TEMP TABLE {ident(name)} AS {no_rows(_types(lookup.columns))}")
            self.tables[contract.lookup_assets[name]] = ident(name)
            self.known += lookup.columns
        self.arrived = self._define("arrived", no_raw_rows(contract))

    def run(self) -> Problems:
        self._define_assets()
        for asset, table in self.tables.items():
            scope = self.session.scope(table)
            for name, check in self.session.checks_on(asset, Check).items():
                self._check(name, check, scope)
        return self.problems

    def _define(self, name: str, query: str) -> str:
        return self.session.define(name, query, keep=True)

    @contextmanager
    def _blame(self, *where: str | int) -> Iterator[None]:
        try:
            yield
        except (ContractError, duckdb.Error) as error:
            if isinstance(error, duckdb.OutOfMemoryException | duckdb.InterruptException):
                raise
            if isinstance(error, duckdb.PermissionException):
                self.reads_files.append(where)
            message = first_line(error)
            if unknown := re.search(r'Referenced column "?(.+?)"? (?:was )?not found', message):
                message = f"unknown column {unknown[1]!r}{self._hint(unknown[1])}"
            elif unknown := re.search(r"Table with name (.+?) does not exist", message):
                message = f"unknown table {unknown[1]!r}: SQL can read a lookup, and a query reads the rows as `this`"
            elif unknown := re.search(r'Referenced table "?(.+?)"? not found', message):
                nested = [name for name in self.known if name.startswith(f"{unknown[1]}.")]
                message += f" A name with a dot goes in double quotes: {ident(nested[0])}" if nested else ""
            self.problems[where] = message

    def _hint(self, column: str) -> str:
        if re.match(r"[\u2010-\u201f\u2212]", column):
            return "; replace the curly quote or long dash with a plain one"
        is_quoted = f'"{column}"' in repr([self.contract.checks, self.contract.derived])
        return did_you_mean(column, self.known) + ("; text goes in single quotes" if is_quoted else "")

    def _define_assets(self) -> None:
        contract, rows = self.contract, self.arrived
        for name in contract.derived:
            with self._blame("derived", name):
                rows = self._define(f"with_{name}", self.session.with_derived(f"FROM {rows}", [name]))
            if self.problems:
                return
        scope = self.session.scope(rows)
        clean = self._define("clean", JudgedRows.unjudged(scope).clean)
        held = f"(SELECT *, []::VARCHAR[] AS {FAILED_CHECKS} FROM {clean})"
        self.tables |= {contract.raw: rows, contract.clean: clean, contract.quarantine: held}
        for name in contract.summaries:
            with self._blame("summaries", name):
                query = summary_query(contract, name, clean, scope)
                self.tables[name] = self._define(f"summary_{name}", query)

    def _check(self, name: str, check: Check, scope: Scope) -> None:
        where, before = ("checks", name), len(self.problems)
        if check.where:
            rows = self.tables[self.contract.clean] if isinstance(check, SummaryMeasures) else scope.rows
            with self._blame(*where, "where"):
                self._predicate(bracket(check.where), rows)
        for at, part in with_parts(where, check) if len(self.problems) == before else ():
            with self._blame(*at, *{"expect", "query"} & {part.kind}):
                self._part(part, scope)
        if len(self.problems) == before and isinstance(check, RowCheck) and check.repair:
            with self._blame(*where, "repair"):
                self._repair(name, check, scope)

    def _predicate(self, sql: str, rows: str) -> None:
        verdict = f"{INTERNAL_PREFIX}verdict"
        # In WHERE too, which refuses an aggregate.
        found = column_types(self.con, f"(SELECT {sql} AS {verdict} FROM {rows} WHERE ({sql}) IS NULL)")
        if found[verdict] != "BOOLEAN":
            raise ContractError(f"it must be true or false for a row, but is {type_name(found[verdict])}")

    def _part(self, check: Check, scope: Scope) -> None:
        for column in (getattr(check, key, "") for key in ("column", "other")):
            found = type_name(scope.columns[column]) if column in scope.columns else None
            if found and check.column_types and found not in check.column_types:
                wanted = " or ".join(check.column_types)
                raise ContractError(f"{column} is {found}, and {check.kind} takes {wanted}")
        for value in check.constants():
            self._constant(value, getattr(check, "column", ""), scope, item=True)
        if isinstance(check, Pattern):  # DuckDB compiles it only when there is a row to match
            scalar(self.con, f"SELECT regexp_full_match('', {literal(check.pattern)})")
        if isinstance(check, RowCheck):
            self._predicate(f"CASE WHEN {check.applies} THEN {check.verdict(scope)} END", scope.rows)
        elif isinstance(check, TableCheck):
            check.measure(self.con, scope)

    def _constant(self, value: object, column: str, scope: Scope, *, item: bool = False) -> None:
        """Check a constant's type. DuckDB would notice a wrong one only on the first row."""
        wanted = scope.columns.get(column, "VARCHAR")
        wanted = wanted.removesuffix("[]") if item else wanted
        if not self.thorough:
            return
        if wanted == "VARCHAR" and isinstance(value, float):  # 1.10 has become 1.1
            raise ContractError(f"{column} is text, so put the number {value} in quotes")
        if wanted == "VARCHAR" or (type_name(wanted) in NUMERIC and isinstance(value, int | float | Decimal)):
            return
        if scalar(self.con, f"SELECT TRY_CAST({literal(str(value))} AS {wanted}) IS NULL"):
            raise ContractError(f"{str(value)!r} is not a value of {column}, which is {type_name(wanted)}")

    def _repair(self, name: str, check: RowCheck, scope: Scope) -> None:
        column = repaired_column(check, self.contract.columns) or ""
        if check.repair and check.repair.method == "constant":
            self._constant(value := check.repair.value, column, scope)
            is_fraction = column in scope.decimals and isinstance(value, float | Decimal)
            if is_fraction and Fraction(str(value)) * 10 ** scope.decimals[column] % 1:
                raise ContractError(f"{value} has more decimal places than {column}")
        source = replace(scope, is_source=True)
        repair(self.session, judge_rows(self.session, "repairable", source, {name: check}, keep=False))
