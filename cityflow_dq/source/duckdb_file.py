"""A DuckDB file as a source. A reader locks writers out, so the file is open only for one listing or one part."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb

from cityflow_dq import sql
from cityflow_dq.contract.columns import Layout
from cityflow_dq.errors import SourceError
from cityflow_dq.places import absolute, split_address
from cityflow_dq.secrets import mask
from cityflow_dq.source.base import file_stamp
from cityflow_dq.source.database import Database, DatabaseTable, clock_token, session_zone
from cityflow_dq.sql import Connection, ident, literal

WRITER_WAIT_SECONDS = 10.0  # enough for a small load to finish, and well within a sensor's tick
_RETRY_SECONDS = 0.2
_IN_USE = re.compile("could not set lock|file handle conflict|used by another process", re.IGNORECASE)
_READS_OUTSIDE = re.compile(
    r"read_\w+\(|_scan\(|\.(csv|parquet|json)|\b(now|today)\(|current_", re.IGNORECASE
)
_HASHED_AS_THEY_ARE = re.compile(
    r"BOOLEAN|U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL[^[]*|DATE|TIMESTAMP[^[]*"
)
_CHANGED_BY_PARQUET = re.compile(r"\b(U?HUGEINT|BIGNUM|VARINT|INTERVAL|BIT|TIME WITH TIME ZONE|UNION)\b")
_COLUMNS = """SELECT schema_name, table_name, column_name, data_type, is_nullable
    FROM duckdb_columns() WHERE database_name = current_database() AND NOT internal
        AND lower(schema_name) = lower(coalesce($1, schema_name))
    ORDER BY schema_name, table_name, column_index"""
_KEYS = """SELECT schema_name, table_name, lower(constraint_type[1]), constraint_column_names,
        schema_name, referenced_table, referenced_column_names
    FROM duckdb_constraints() WHERE database_name = current_database()
        AND constraint_type IN ('PRIMARY KEY', 'UNIQUE', 'FOREIGN KEY')
    ORDER BY constraint_index"""


class DuckDBFile(Database):
    def __init__(self, address: str) -> None:
        path, query = split_address(address)
        self._path = absolute(path)
        self.label = mask(f"duckdb://{self._path}")
        self.options = {name: unquote(value) for name, value in re.findall(r"[?&](\w+)=([^&]*)", query)}
        if unknown := self.options.keys() - {"table", "schema"}:
            raise SourceError(f"{self.label} takes ?table=NAME, and has no option {min(unknown)}.")

    def change_token(self, name: str) -> str:
        stamp = f"{file_stamp(self._path)} {file_stamp(Path(f'{self._path}.wal'))}"
        return (
            f"{stamp} {clock_token()}" if _may_change_without_a_write(str(self._path), name, stamp) else stamp
        )

    def catalogue(self, schema: str | None) -> tuple[list[tuple[Any, ...]], list[tuple[Any, ...]]]:
        with self.open("list the tables") as con:
            return con.execute(_COLUMNS, [schema]).fetchall(), con.execute(_KEYS).fetchall()

    @contextmanager
    def table(self, name: str, layout: Layout) -> Iterator[DatabaseTable]:
        with self.open(f"read {name}") as con:
            con.execute(f"SET TimeZone = {literal(session_zone(layout))}")
            database = sql.scalar(con, "SELECT current_database()")
            wanted = name.replace('"', "").lower()
            for schema, table in dict.fromkeys(row[:2] for row in con.execute(_COLUMNS, [None]).fetchall()):
                spellings = [f"{database}.{schema}.{table}", f"{schema}.{table}", schema == "main" and table]
                if wanted in (spelling.replace('"', "").lower() for spelling in spellings if spelling):
                    quoted = ".".join(map(ident, (database, schema, table)))
                    columns = sql.column_types(con, quoted)
                    yield _DuckDBTable(quoted, columns, _row_hash(columns), con=con)
                    return
            raise self.no_such_table(name)

    @contextmanager
    def open(self, task: str) -> Iterator[Connection]:
        if not self._path.is_file():
            raise SourceError(f"{self.label} does not exist. Check the path.")
        try:
            with sql.scratch_connection() as (con, _):
                name = self._attach(con)
                try:
                    con.execute(f"USE {name}")
                    yield con
                finally:
                    con.execute(f"USE memory; DETACH {name}")
        except duckdb.InterruptException:
            raise
        except duckdb.Error as error:
            cause = sql.first_line(error).rstrip(".!")
            raise SourceError(mask(f"Cannot {task} at {self.label}: {cause}.")) from None

    def _attach(self, con: Connection) -> str:
        """Attach the file under its own name, which its views may use, and wait a little for a writer."""
        deadline = time.monotonic() + WRITER_WAIT_SECONDS
        while True:
            try:
                con.execute(f"ATTACH {literal(self._path)} (TYPE duckdb, READ_ONLY)")
                break
            except duckdb.Error as error:
                if not _IN_USE.search(str(error)):
                    raise
            if time.monotonic() >= deadline:
                raise SourceError(
                    f"Another program has {self.label} open for writing, and did not close it within "
                    f"{WRITER_WAIT_SECONDS:g} seconds. Run again when it has."
                )
            time.sleep(_RETRY_SECONDS)
        return ident(sql.scalar(con, "SELECT database_name FROM duckdb_databases() WHERE path IS NOT NULL"))


@lru_cache
def _may_change_without_a_write(path: str, name: str, stamp: str) -> bool:
    """Tell whether this is a view, in a file whose views read other files or the clock.

    The answer is cached by the file's stamp, so that an idle tick does not lock a writer out.
    """
    with DuckDBFile(f"duckdb://{path}").open(f"read {name}") as con:
        listed = "SELECT lower(view_name), sql FROM duckdb_views() WHERE NOT internal"
        views = dict(con.execute(listed).fetchall())
    is_view = name.replace('"', "").rpartition(".")[2].lower() in views
    return is_view and any(map(_READS_OUTSIDE.search, views.values()))


def _row_hash(columns: dict[str, str]) -> str:
    """Give SQL for a row's hash. Most types go as text, since `hash` can overlook letter case and where lists end."""
    values = [
        ident(name) if _HASHED_AS_THEY_ARE.fullmatch(of) else f"encode({ident(name)}::VARCHAR)"
        for name, of in columns.items()
    ]
    return f"hash(hash({', '.join(values)}))"


@dataclass
class _DuckDBTable(DatabaseTable):
    con: Connection = field(kw_only=True)

    def query(self, query: str) -> list[tuple[Any, ...]]:
        return self.con.execute(query).fetchall()

    def copy(self, con: Connection, clauses: str, file: Path) -> int:
        def write(huge_as: str) -> int:
            values = [
                f"{_for_parquet(name, of, huge_as)} AS {ident(name)}" for name, of in self.columns.items()
            ]
            query = f"SELECT {', '.join(values)} FROM {self.name} t {clauses}"
            return sql.copy_to_parquet(self.con, query, file)

        try:
            return write("DECIMAL(38,0)")
        except duckdb.ConversionException:  # an integer of 39 digits
            return write("VARCHAR")

    def earliest(self, column: str) -> str | None:
        own_name = "concat_ws('.', database_name, schema_name, table_name)"
        unquoted = self.name.replace('"', "")
        is_stored = self.query(f"FROM duckdb_tables() WHERE {own_name} = {literal(unquoted)}")
        # A table's statistics answer this, where a view would be computed.
        return self.query(f"SELECT min({ident(column)})::text FROM {self.name}")[0][0] if is_stored else None

    def sample(self, rows: int) -> str:
        [(count,)] = self.query(f"SELECT count(*) FROM (FROM {self.name} LIMIT {rows + 1})")
        return f"USING SAMPLE reservoir({rows} ROWS) REPEATABLE (1)" if count > rows else ""


def _for_parquet(name: str, of: str, huge_as: str) -> str:
    """Select a column in a type that Parquet holds exactly. A HUGEINT would otherwise become a double."""
    if of in ("HUGEINT", "UHUGEINT"):
        return f"{ident(name)}::{huge_as}"
    if of.startswith("ENUM") or not _CHANGED_BY_PARQUET.search(of):
        return ident(name)
    is_nested = of.endswith("]") or of.startswith(("STRUCT", "MAP"))
    return f"to_json({ident(name)})" if is_nested else f"{ident(name)}::VARCHAR"
