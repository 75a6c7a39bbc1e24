"""A PostgreSQL table or view, with a part for each day."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

import duckdb

from cityflow_dq.contract.columns import Layout
from cityflow_dq.days import month_of
from cityflow_dq.errors import CityFlowError, SourceError
from cityflow_dq.extras import needs_extra
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.secrets import escape_password, mask
from cityflow_dq.source.base import FetchedSource, Listing, stage
from cityflow_dq.source.download import shown
from cityflow_dq.source.reader.header import name_key, spellings
from cityflow_dq.source.rows import Part
from cityflow_dq.sql import INTERNAL_PREFIX, Connection, ident, literal

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Cursor

_DEFAULT_OPTIONS = {"connect_timeout": "10", "keepalives_idle": "30", "application_name": "cityflow-dq"}
_NO_ROWS = "no rows"  # a version
_NATIVE = re.compile(r"boolean|smallint|integer|bigint|real|double precision|text|bytea")
_TIME = re.compile(r"date|timestamp.* zone")
_NUMERIC = re.compile(r"numeric[^[]*|money")
_DECIMAL = re.compile(r"numeric\((?:[12]?\d|3[0-8]),\d+\)")
# A domain counts as the type that it restricts.
_COLUMNS = """SELECT attname::text,
        format_type(coalesce(nullif(typbasetype, 0), atttypid), greatest(atttypmod, typtypmod))
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_RELATION = """SELECT format('%s.%I', relnamespace::regnamespace, relname), relkind = 'r' AND NOT relhassubclass
        OR (SELECT bool_and(relkind IN ('r', 'p')) FROM pg_partition_tree(c.oid) JOIN pg_class ON oid = relid)
    FROM pg_class c WHERE oid = coalesce(to_regclass($1), to_regclass($2))"""


class Database:
    """A server's address, and the one option in its query that is ours and not libpq's."""

    def __init__(self, address: str, option: str, error: type[CityFlowError]) -> None:
        server, *pairs = re.split(r"[?&](?=\w+=)", escape_password(address))
        options = _DEFAULT_OPTIONS | dict(pair.split("=", 1) for pair in pairs)
        self.option = unquote(options.pop(option, ""))
        self.label, self._error = shown(address), error
        self._uri = f"{server}?{'&'.join(map('='.join, options.items()))}"

    @contextmanager
    def transaction(self, task: str) -> Iterator[Cursor]:
        """Connect, and commit on leaving. `task` completes "Cannot ..." in an error."""
        with needs_extra("database", "Using PostgreSQL"):
            import pyarrow  # type: ignore[import-untyped]
            from adbc_driver_postgresql import dbapi  # type: ignore[import-untyped]
        try:
            with dbapi.connect(self._uri) as connection, connection.cursor() as cursor:
                cursor.execute("SET LOCAL standard_conforming_strings = on")
                yield cursor
                connection.commit()
        except (dbapi.Error, pyarrow.ArrowException, duckdb.InvalidInputException) as error:
            cause = re.sub(r"^.*\[libpq\][^:]*:|Query was:.*", "", " ".join(str(error).split()))
            raise self._error(mask(f"Cannot {task} at {self.label}: {cause.strip(' .')}.")) from None


def column_types(cursor: Cursor, table: str) -> dict[str, str]:
    """List a table's columns and their types; none if there is no such table."""
    return dict(cursor.execute(_COLUMNS, (table,)).fetchall())


@dataclass(frozen=True)
class _Table:
    name: str  # quoted, with its schema
    columns: dict[str, str]
    row_stamp: str  # SQL for text that changes whenever the row does
    time: str | None  # the quoted time column, unless the server cannot tell its day
    day: str  # SQL for a row's day, or null


class PostgresSource(FetchedSource):
    """Rows without a day make one more part; so does a whole table that has no days, or no rows."""

    is_table = True

    def __init__(self, address: str, layout: Layout) -> None:
        self._database, self._layout = Database(address, "table", SourceError), layout
        self._name = self._database.option
        if not self._name:
            raise SourceError(f"{self._database.label} names no table. Add ?table=SCHEMA.NAME to it.")
        super().__init__(f"{self._database.label}?table={self._name}")

    def listing(self, days: Collection[date] | None = None, *, download: bool = True) -> Listing:
        with self._snapshot() as (cursor, table):
            found = _versions(cursor, table, "true")
        self.versions, parts = {}, []
        for day, version in (found or {None: _NO_ROWS}).items():
            name = f"{self._name}/{day}" if day else self._name
            self.versions[name] = version
            parts.append(Part(name, Path(self.label), day and month_of(day), day))
        notes = [] if found else [f"The table {self._name} has no rows."]
        return Listing(sorted(parts, key=lambda part: part.name), notes=notes)

    def fetch(self, con: Connection, part: Part, file: Path) -> None:
        with self._snapshot() as (cursor, table):
            where = _rows_of(table, part.day)
            self.versions[part.name] = _versions(cursor, table, where).get(part.day, _NO_ROWS)
            selected = ", ".join(_sent(name, of) for name, of in table.columns.items())

            def copy(as_decimals: bool) -> None:
                cursor.execute(f"SELECT {selected} FROM {table.name} t WHERE {where}")
                typed = [self._received(name, of, as_decimals) for name, of in table.columns.items()]
                stage(con, cursor.fetch_record_batch(), ", ".join(typed), file)

            try:
                copy(as_decimals=True)
            except duckdb.ConversionException:  # DuckDB's decimals cannot hold NaN
                copy(as_decimals=False)

    def _received(self, name: str, of: str, as_decimals: bool) -> str:
        """Give a decimal or JSON its type again, or write the number as the reader expects it."""
        value = ident(name)
        if as_decimals and _DECIMAL.fullmatch(of):
            value += f"::{of}"
        elif _NUMERIC.fullmatch(of):
            mark = "," if self._layout.reading.decimal == "comma" else "."
            # To the reader, the text "NaN" is a null and not a bad value.
            value = f"if({value} = 'NaN', 'not a number', replace({value}, '.', '{mark}'))"
        elif of.endswith(("json", "jsonb", "[]")):
            value += "::JSON"
        elif _TIME.fullmatch(of):
            value = f"CASE {_endless(name)} WHEN 1 THEN 'infinity' WHEN -1 THEN '-infinity' ELSE {value} END"
        return f"{value} AS {ident(name)}"

    @contextmanager
    def _snapshot(self) -> Iterator[tuple[Cursor, _Table]]:
        layout = self._layout
        zone = layout.timezone if layout.reading.offsets == "convert" else "UTC"
        with self._database.transaction(f"read {self._name}") as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            cursor.execute(f"SET LOCAL TIME ZONE {literal(zone)}")
            # Either would make the rows' order, and so `source_row`, differ from one read to the next.
            cursor.execute("SET LOCAL synchronize_seqscans = off")
            cursor.execute("SET LOCAL max_parallel_workers_per_gather = 0")
            yield cursor, self._describe(cursor)

    def _describe(self, cursor: Cursor) -> _Table:
        as_written = ".".join(map(ident, self._name.split(".", 1)))
        if not (found := cursor.execute(_RELATION, (as_written, self._name)).fetchall()):
            raise SourceError(f"There is no table {self._name} at {self._database.label}. Check its name.")
        [(name, is_stored)] = found
        columns, layout = column_types(cursor, name), self._layout
        # The transaction that last wrote a stored row is six times cheaper to hash than the row itself.
        stamp = "t.xmin::text" if is_stored else "ROW(t.*)::text"
        for column, of in columns.items():
            is_time = layout.time_column and spellings(layout).get(name_key(column)) == layout.time_column
            if is_time and _TIME.fullmatch(of):
                time = local = ident(column)
                if (zone := layout.reading.timezone) and "without" in of:
                    local = f"({time} AT TIME ZONE {literal(zone)})"
                day = f"CASE WHEN {time} >= '1000-01-03' AND {time} < '9998-12-30' THEN {local}::date END"
                return _Table(name, columns, stamp, time, day)
        return _Table(name, columns, stamp, None, "NULL::date")


def _rows_of(table: _Table, day: date | None) -> str:
    if not (day and table.time):
        return f"{table.day} IS NULL"
    # The range lets the server use an index, and is wide enough for any pair of zones.
    nearby = f"{table.time} >= '{day - timedelta(2)}' AND {table.time} < '{day + timedelta(3)}'"
    return f"{nearby} AND {table.day} = '{day}'"


def _versions(cursor: Cursor, table: _Table, where: str) -> dict[date | None, str]:
    """Have the server count and hash each day's rows."""
    digest = f"sum(hashtextextended({table.row_stamp}, 0))::text"
    cursor.execute(f"SELECT {table.day}, count(*), {digest} FROM {table.name} t WHERE {where} GROUP BY 1")
    return {row[0]: fingerprint(table.columns, row) for row in cursor.fetchall()}


def _sent(name: str, of: str) -> str:
    """Select a column in a type that Arrow carries whole. It has no infinite time, so its sign goes beside it."""
    column = ident(name)
    if _TIME.fullmatch(of):
        finite = f"CASE WHEN isfinite({column}) THEN {column}::{of} END"
        sign = f"CASE {column} WHEN 'infinity' THEN 1 WHEN '-infinity' THEN -1 END"
        return f"{finite} AS {column}, {sign} AS {_endless(name)}"
    if _NATIVE.fullmatch(of):
        return f"{column}::{of} AS {column}"
    if _NUMERIC.fullmatch(of):
        return f"{column}::numeric::text AS {column}"
    return f"to_json({column})::text AS {column}" if of.endswith("[]") else f"{column}::text AS {column}"


def _endless(name: str) -> str:
    return ident(f"{INTERNAL_PREFIX}{fingerprint(name)}")  # PostgreSQL cuts a long name
