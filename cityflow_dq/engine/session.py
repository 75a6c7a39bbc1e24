"""A connection set up for one partition or batch, and the measurements taken on it so far."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from cityflow_dq.checks.base import Check, Scope
from cityflow_dq.checks.shape import decimal_digits
from cityflow_dq.contract import Contract
from cityflow_dq.contract.columns import SOURCE_DAY, offset_column
from cityflow_dq.engine.elapsed import elapsed_minutes, is_steady, steady_minutes
from cityflow_dq.errors import ContractError
from cityflow_dq.privacy.columns import MAX_CODES, codes_among, sensitive_columns
from cityflow_dq.quotes import quote
from cityflow_dq.results import Measurement
from cityflow_dq.sql import (
    BAD_SQL,
    BAD_VALUES,
    BOOKKEEPING,
    INTERNAL_PREFIX,
    SOURCE_FILE,
    SOURCE_ROW,
    UNREADABLE,
    Connection,
    column_types,
    first_line,
    ident,
    literal,
    names_in,
    one_row,
    read_parquet,
)
from cityflow_dq.sql_guard import bracket

Kind = TypeVar("Kind", bound=Check)
MAX_HELD_CELLS = 1_000_000  # above this, it is quicker to read the rows from their files at each use


def exact_columns(contract: Contract, types: Mapping[str, str]) -> dict[str, int]:
    """Find the columns that are kept exact, with their decimal places.

    A contract that declares no decimal has none, although SQL such as `n * 1.5` gives one.
    """
    tables = [contract.columns, *(lookup.columns for lookup in contract.lookups.values())]
    if not any(column.type.startswith("decimal") for table in tables for column in table.values()):
        return {}
    return {name: digits[1] for name, of in types.items() if (digits := decimal_digits(of))}


def needs_lookup(name: str) -> Measurement:
    """Give the measurement of a check whose lookup is missing."""
    return Measurement(message=f"it needs the lookup {name}", missing_lookup=name)


class Session:
    """Holds what is needed to judge some rows, and what has been measured on them.

    Its tables are temporary, so each cursor of a database can have a session of its own.
    """

    def __init__(
        self,
        con: Connection,
        contract: Contract,
        lookups: Mapping[str, Path],
        now: datetime,
        *,
        rows: int | None = None,
        one_partition: bool = True,
    ) -> None:
        self.con, self.contract, self.now = con, contract, now
        self.one_partition = one_partition  # if so, its failing rows are few enough to hold in a table
        self.holds_rows = rows is not None and rows * len(contract.columns) <= MAX_HELD_CELLS
        self.measurements: dict[str, Measurement] = {}
        self._codes: dict[tuple[str, str], set[str]] = {}
        self._elapsed_times = {
            time for each in contract.derived.values() for time in each.elapsed_minutes or ()
        }
        self.missing_lookups = set(contract.lookups) - set(lookups)
        con.execute(f"SET enable_progress_bar = false; SET TimeZone = {literal(contract.timezone)}")
        for name, path in lookups.items():
            con.execute(f"CREATE OR REPLACE TEMP VIEW {ident(name)} AS FROM {read_parquet(path)}")

    def define(self, name: str, query: str, *, keep: bool = False) -> str:
        """Name a query: as a table with `keep`, otherwise as a view that is computed at each use."""
        name = ident(INTERNAL_PREFIX + name)
        self.con.execute(f"CREATE OR REPLACE TEMP {'TABLE' if keep else 'VIEW'} {name} AS {query}")
        return name

    def with_derived(self, query: str, only: list[str] | None = None, *, steady: bool = False) -> str:
        """Add the derived columns to a query. `steady` says that the clock does not change among its times."""
        present = column_types(self.con, f"({query})") if self._elapsed_times and not steady else {}

        def offset_of(time: str) -> str:
            return ident(offset_column(time)) if offset_column(time) in present else "NULL"

        for name in only or self.contract.derived:
            derived = self.contract.derived[name]
            if not derived.elapsed_minutes:
                sql = bracket(derived.sql or "")
            elif steady:
                sql = steady_minutes(*map(ident, derived.elapsed_minutes))
            else:
                start, end = derived.elapsed_minutes
                offsets = offset_of(start), offset_of(end)
                sql = elapsed_minutes(ident(start), ident(end), self.contract.timezone, offsets)
            # It takes the place of an undeclared source column of the same name.
            others = f"COLUMNS(lambda name: lower(name) != {literal(name.lower())})"
            query = f"SELECT {others}, {sql} AS {ident(name)} FROM ({query})"
        return query

    def source_scope(self, query: str) -> Scope:
        """Describe the conformed rows of `query`, with their derived columns."""
        is_stored = self.holds_rows or self.one_partition  # otherwise looking ahead converts each value twice
        row_count, all_readable, steady = self._look_ahead(query) if is_stored else (None, False, False)
        rows = f"({self.with_derived(query, steady=steady)})"
        return replace(self.scope(rows), is_source=True, all_readable=all_readable, row_count=row_count)

    def _look_ahead(self, query: str) -> tuple[int, bool, bool]:
        """Count the rows, and tell if all are readable and if the clock is steady. Each allows simpler SQL."""
        times = self._elapsed_times if self._elapsed_times <= self.contract.columns.keys() else ()
        ends = "".join(f", min({ident(time)})::DATE, max({ident(time)})::DATE" for time in times)
        rows, unreadable, *days = one_row(
            self.con, f"SELECT count(*), count({UNREADABLE}){ends} FROM ({query})"
        )
        is_known = bool(days) and None not in days
        return rows, not unreadable, is_known and is_steady(min(days), max(days), self.contract.timezone)

    def scope(self, rows: str, *, beside: str | None = None) -> Scope:
        """Describe the rows for their checks. `beside` are other partitions' rows, to be judged with them."""
        contract, types = self.contract, column_types(self.con, rows)
        stored = {*types, *(column_types(self.con, beside) if beside else ())}
        day_copy = contract.layout.day_copy
        copies = {SOURCE_DAY: day_copy} if day_copy and {day_copy, SOURCE_DAY} <= types.keys() else {}
        columns = {
            name: duckdb_type
            for name, duckdb_type in types.items()
            if name not in BOOKKEEPING and name not in copies and not name.startswith(INTERNAL_PREFIX)
        }
        has_positions = SOURCE_ROW in types
        return Scope(
            rows,
            columns,
            self.now,
            derived_from=self._derived_from() if has_positions else {},
            lookup_keys={name: lookup.key for name, lookup in self.contract.lookups.items()},
            lookup_offsets={name: self._key_offsets(name) for name in contract.lookups},
            positions=(SOURCE_FILE, SOURCE_ROW) if has_positions else (),
            decimals=exact_columns(contract, columns),
            offsets={name: offset_column(name) for name in columns if offset_column(name) in stored},
            copies=copies,
            sensitive=frozenset(sensitive_columns(contract)),
        )

    def codes_in(self, scope: Scope, rows: Iterable[Mapping[str, object]]) -> dict[str, list[str]]:
        """Find which text values of some sample rows are plainly codes, judging by all the rows of `scope`."""
        found: dict[str, set[str]] = {}
        for row in rows:
            for column, value in row.items():
                is_text = scope.columns.get(column) == "VARCHAR" and column not in scope.sensitive
                if is_text and isinstance(value, str) and value in self._codes_of(scope.rows, column):
                    found.setdefault(column, set()).add(value)
        return {column: sorted(values) for column, values in found.items()}

    def _codes_of(self, rows: str, column: str) -> set[str]:
        if (rows, column) not in self._codes:
            name, limit = ident(column), MAX_CODES + 1
            counts = f"SELECT {name}, count(*) FROM {rows} WHERE {name} IS NOT NULL GROUP BY 1 LIMIT {limit}"
            self._codes[rows, column] = codes_among(column, dict(self.con.execute(counts).fetchall()))
        return self._codes[rows, column]

    def _key_offsets(self, name: str) -> dict[str, str]:
        lookup = self.contract.lookups[name]
        times = [key for key in lookup.key if lookup.columns[key].type == "timestamp"]
        present = column_types(self.con, ident(name)) if times and name not in self.missing_lookups else {}
        return {time: offset_column(time) for time in times if offset_column(time) in present}

    def _derived_from(self) -> dict[str, list[str]]:
        sources: dict[str, list[str]] = {}
        for name, derived in self.contract.derived.items():
            used = derived.elapsed_minutes or names_in(derived.sql or "", [*self.contract.columns, *sources])
            sources[name] = [source for column in used for source in sources.get(column, [column])]
        return sources

    def checks_on(self, asset: str, kind: type[Kind]) -> dict[str, Kind]:
        """Give an asset's checks of one kind. One that needs a missing lookup is noted as such, and left out."""
        found = {}
        for name, check in self.contract.all_checks.items():
            if isinstance(check, kind) and self.contract.placements[name].asset == asset:
                missing = self.missing_lookups and self.missing_lookups & self.contract.lookups_used(check)
                if missing:
                    self.measurements[name] = needs_lookup(min(missing))
                else:
                    found[name] = check
        return found

    @contextmanager
    def guard(self, name: str, what: str = "") -> Iterator[None]:
        """Fail the check `name` if SQL fails on these rows. Raise ContractError if it could not run on any."""
        try:
            yield
        except BAD_SQL as error:
            raise ContractError(f"{what or f'checks.{name}'}: {first_line(error)}") from None
        except BAD_VALUES as error:
            kind, _, detail = first_line(error).partition(": ")  # DuckDB's detail may quote any value
            failure = f"{what or 'its SQL'} failed: {kind}: {quote(detail)}"
            self.measurements[name] = Measurement(error=failure)
