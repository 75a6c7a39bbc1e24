"""A PostgreSQL or DuckDB table as a source. The database hashes each partition's rows to show what changed."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path
from time import time as now
from typing import Any, NamedTuple

from cityflow_dq.contract.columns import Layout
from cityflow_dq.days import month_of
from cityflow_dq.errors import SourceError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.source.base import FetchedSource, Listing
from cityflow_dq.source.reader.header import name_key, spellings
from cityflow_dq.source.rows import Part
from cityflow_dq.sql import Connection, ident, literal

TIME_TYPE = re.compile(r"date|timestamp[^[]*", re.IGNORECASE)
_RECHECK_SECONDS = 15 * 60  # for a table whose changes leave no sign
_NO_ROWS = "no rows"  # the version of an empty part
_ZONE_MARGIN = timedelta(2)  # more than the difference between any two zones


@dataclass
class DatabaseTable(ABC):
    """A table or view in one open snapshot of its database. Queries call it `t`."""

    name: str  # quoted, with its schema
    columns: dict[str, str]  # with the database's own types
    row_hash: str  # SQL for a number that changes whenever the row does
    alterations: list[object] = field(default_factory=list)  # changes to the table that no row's hash shows

    @abstractmethod
    def query(self, query: str) -> list[tuple[Any, ...]]:
        """Run a query in the snapshot."""

    @abstractmethod
    def copy(self, con: Connection, clauses: str, file: Path) -> int:
        """Write `SELECT * FROM table t`, followed by `clauses`, to a Parquet file, and count the rows."""

    @abstractmethod
    def earliest(self, column: str) -> str | None:
        """Give a time column's earliest value as text, if it can be had without reading rows."""

    @abstractmethod
    def sample(self, rows: int) -> str:
        """Give the clauses that choose about this many rows from all over the table, or "" if it is no larger."""

    def zone(self, name: str) -> str:
        """Write a time zone's name as SQL."""
        return literal(name)


class Database(ABC):
    """A database at an address. Making one connects to nothing."""

    label: str  # the address without its secrets or options
    options: dict[str, str]  # those of the address that are ours, such as `table`

    @abstractmethod
    def table(self, name: str, layout: Layout) -> AbstractContextManager[DatabaseTable]:
        """Open a table for reading, for as long as the `with` block."""

    @abstractmethod
    def change_token(self, name: str) -> str:
        """Give text that changes when the table may have, without reading its rows."""

    @abstractmethod
    def catalogue(self, schema: str | None) -> tuple[list[tuple[Any, ...]], list[tuple[Any, ...]]]:
        """List the columns and the keys of a schema, or of all of them.

        A column is (schema, table, name, type, nullable), in the table's order. A key is
        (schema, table, kind, columns, referenced schema, table, columns), whose kind is p, u or f.
        """

    def no_such_table(self, name: str) -> SourceError:
        return SourceError(f"There is no table {name} at {self.label}. Check its name.")


def clock_token() -> str:
    """Give a change token that changes at regular intervals, for a table whose rows can change unnoticed."""
    return str(now() // _RECHECK_SECONDS)


def session_zone(layout: Layout) -> str:
    """Name the zone in which the database should show times that have an offset."""
    return layout.timezone if layout.reading.offsets == "convert" else "UTC"


def time_column(columns: Mapping[str, str], layout: Layout) -> str | None:
    """Find the table's name for the contract's time column, if its type there is a date or a timestamp."""
    if layout.grain.is_whole_table or not layout.time_column:
        return None
    names = spellings(layout)
    times = (name for name, of in columns.items() if TIME_TYPE.fullmatch(of))
    return next((name for name in times if names.get(name_key(name)) == layout.time_column), None)


class _TimeColumn(NamedTuple):
    stored: str  # SQL for its value as it is stored, which an index can serve
    local: str  # SQL for its value on the contract's clock


class DatabaseSource(FetchedSource):
    """A table with a part for each partition, or for each day if partitions are hours.

    Rows without a day make one more part. So does a whole table that has no days, or no rows.
    """

    is_table = True

    def __init__(self, database: Database, layout: Layout) -> None:
        self._database, self._layout = database, layout
        self._grain = replace(layout.grain, length="day") if layout.grain.length == "hour" else layout.grain
        self._name = database.options.get("table", "")
        if not self._name:
            raise SourceError(f"{database.label} names no table. Add ?table=SCHEMA.NAME to it.")
        super().__init__(f"{database.label}?table={self._name}")

    def change_token(self) -> str:
        return self._database.change_token(self._name)

    def first_day(self) -> date | None:
        with self._database.table(self._name, self._layout) as table:
            column = time_column(table.columns, self._layout)
            if not (column and (earliest := table.earliest(column))):
                return None
            row = f"(SELECT {literal(earliest)}::{table.columns[column]} AS {ident(column)}) t"
            [(day,)] = table.query(f"SELECT {self._day(table)} FROM {row}")
        return day if isinstance(day, date) else None

    def listing(self, days: Collection[date] | None = None, *, download: bool = True) -> Listing:
        with self._database.table(self._name, self._layout) as table:
            covers, where = None, "true"
            if days and self._time(table):
                covers = self._span(min(days))[0], self._span(max(days))[1]
                where = f"({self._within(table, *covers)}) OR ({self._undated(table)})"
            found = self._versions(table, where)
        notes = []
        if not (found or covers):
            found, notes = {None: _NO_ROWS}, [f"The table {self._name} has no rows."]
        parts = {self._part(first): version for first, version in found.items()}
        self.versions = {part.name: version for part, version in parts.items()}
        return Listing(sorted(parts, key=lambda part: part.name), notes=notes, covers=covers)

    def fetch(self, con: Connection, part: Part, file: Path) -> None:
        with self._database.table(self._name, self._layout) as table:
            where = self._within(table, *self._span(part.day)) if part.day else self._undated(table)
            self.versions[part.name] = self._versions(table, where).get(part.day, _NO_ROWS)
            table.copy(con, f"WHERE {where}", file)

    def _part(self, first: date | None) -> Part:
        name = f"{self._name}/{first}" if first else self._name
        return Part(name, Path(self.label), first and month_of(first), first)

    def _span(self, day: date) -> tuple[date, date]:
        """Give the first and the last day of the part that holds a day."""
        return self._grain.days(self._grain.at(day))

    def _versions(self, table: DatabaseTable, where: str) -> dict[date | None, str]:
        """Have the database count and hash each day's rows, and give each part's version by its first day."""
        totals = f"{self._day(table)}, count(*), sum({table.row_hash})::text"
        days = defaultdict(list)
        for row in table.query(f"SELECT {totals} FROM {table.name} t WHERE {where} GROUP BY 1 ORDER BY 1"):
            days[row[0] and self._span(row[0])[0]].append(row)
        return {first: fingerprint(table.columns, *rows, *table.alterations) for first, rows in days.items()}

    def _time(self, table: DatabaseTable) -> _TimeColumn | None:
        if not (column := time_column(table.columns, self._layout)):
            return None
        if (of := table.columns[column].lower()) == "date":
            return _TimeColumn(ident(column), ident(column))
        if re.search("with time zone|tz", of):
            stored = f"{ident(column)}::timestamptz"
            return _TimeColumn(stored, stored)
        stored, zone = f"{ident(column)}::timestamp", self._layout.reading.timezone
        return _TimeColumn(stored, f"({stored} AT TIME ZONE {table.zone(zone)})" if zone else stored)

    def _day(self, table: DatabaseTable) -> str:
        """Give SQL for a row's day, or null."""
        time = self._time(table)
        return f"CASE WHEN NOT ({self._undated(table)}) THEN {time.local}::date END" if time else "NULL::date"

    def _undated(self, table: DatabaseTable) -> str:
        """Give the condition for rows with no time, or with one near the ends of Python's calendar."""
        if not (time := self._time(table)):
            return "true"
        return f"{time.stored} IS NULL OR {time.stored} < '1000-01-03' OR {time.stored} >= '9998-12-30'"

    def _within(self, table: DatabaseTable, first: date, last: date) -> str:
        if not (time := self._time(table)):
            raise SourceError(f"The time column of {self.label} changed while it was read. Run again.")
        # The plain range lets the database use an index.
        start, end = first - _ZONE_MARGIN, min(last, date.max - 2 * _ZONE_MARGIN) + _ZONE_MARGIN
        nearby = f"{time.stored} >= '{start}' AND {time.stored} <= '{end + timedelta(1)}'"
        return f"{nearby} AND {self._day(table)} BETWEEN '{first}' AND '{last}'"
