"""A PostgreSQL server: connecting to it, and reading its tables, views and catalogue."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote, unquote, urlencode

import duckdb

from cityflow_dq.checks.shape import MAX_DECIMAL_DIGITS
from cityflow_dq.contract.columns import Layout
from cityflow_dq.errors import CityFlowError, SourceError, needs_extra
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.places import bare, shown
from cityflow_dq.secrets import escape_password, mask
from cityflow_dq.source.base import write_stream
from cityflow_dq.source.database import TIME_TYPE, Database, DatabaseTable, clock_token, session_zone
from cityflow_dq.source.reader.header import name_key, spellings
from cityflow_dq.sql import INTERNAL_PREFIX, Connection, ident, literal

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Cursor

_OUR_OPTIONS = ("table", "schema", "take_over")  # libpq gets the others
_DEFAULT_OPTIONS = {"connect_timeout": "10", "keepalives_idle": "30", "application_name": "cityflow-dq"}
_ARROW_TYPES = re.compile(r"boolean|smallint|integer|bigint|real|double precision|text|bytea")
_NUMERIC = re.compile(r"numeric[^[]*|money")
# Whole pages are quicker to sample, but miss most days unless the table is this many times the sample.
_PAGE_SAMPLING = 500

# Each type's oid, with the type and modifier that it stands for: a domain counts as what it restricts.
_BASE_TYPES = """WITH RECURSIVE base(type, base, modifier) AS (
    SELECT oid, oid, -1 FROM pg_type WHERE typtype <> 'd'
    UNION ALL SELECT oid, base, greatest(modifier, typtypmod) FROM pg_type JOIN base ON typbasetype = type)"""
# A table's columns. The fourth value is true for a user's type, such as an enum, and for a virtual column:
# their text can change though no row is written. PostgreSQL's own types have oids below 16384.
_COLUMNS = f"""{_BASE_TYPES}
    SELECT attname::text, format_type(base, greatest(atttypmod, modifier)),
        has_column_privilege(attrelid, attnum, 'SELECT'), base >= 16384 OR attgenerated = 'v', attnum
    FROM pg_attribute JOIN base ON type = atttypid
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
# A table's quoted name, and whether its `xmin` can be read. Only stored rows have one, and a grant on
# some columns does not include it.
_RELATION = """SELECT format('%s.%I', relnamespace::regnamespace, relname),
        has_table_privilege(c.oid, 'SELECT') AND coalesce(relkind = 'r' AND NOT relhassubclass
        OR (SELECT bool_and(relkind IN ('r', 'p')) FROM pg_partition_tree(c.oid) JOIN pg_class ON oid = relid), false)
    FROM pg_class c WHERE oid = coalesce(to_regclass($1), to_regclass($2))"""
# The first value changes with the write counters and the definition of a relation, its partitions and a view's
# base tables, and when the counters are reset. The second is true if its rows can change without any of those.
_CHANGES = """WITH RECURSIVE uses(parent, child) AS NOT MATERIALIZED (
        SELECT inhparent, inhrelid FROM pg_inherits
        UNION ALL SELECT ev_class, refobjid FROM pg_rewrite r JOIN pg_depend ON objid = r.oid
        WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass
    ), used(oid) AS (SELECT to_regclass($1)::oid UNION SELECT child FROM uses JOIN used ON parent = oid)
    SELECT concat_ws(' ',
        md5(string_agg(concat_ws(' ', oid, c.xmin, relfilenode, pg_stat_get_tuples_inserted(oid),
            pg_stat_get_tuples_updated(oid), pg_stat_get_tuples_deleted(oid),
            (SELECT sum(hashtext(xmin::text)) FROM pg_attribute WHERE attrelid = c.oid),
            (SELECT sum(hashtext(xmin::text)) FROM pg_rewrite WHERE ev_class = c.oid)), ',' ORDER BY oid)),
        (SELECT sum(hashtext(enumlabel)) FROM pg_enum),
        (SELECT stats_reset FROM pg_stat_database WHERE datname = current_database()),
        (SELECT stats_reset FROM pg_stat_archiver)),
      pg_is_in_recovery() OR NOT current_setting('track_counts')::bool OR bool_or(relkind = 'f' OR relrowsecurity
        OR relkind = 'v' AND (pg_get_viewdef(oid) ~* '\\m(current_|localtime|(now|age|random|\\w+_timestamp)\\()'
            OR EXISTS (SELECT FROM pg_rewrite r JOIN pg_depend ON objid = r.oid
                WHERE ev_class = c.oid AND classid = 'pg_rewrite'::regclass AND refclassid = 'pg_proc'::regclass)))
    FROM used JOIN pg_class c USING (oid)"""
_SCHEMA_COLUMNS = f"""{_BASE_TYPES}
    SELECT nspname::text, relname::text, attname::text,
        format_type(base, greatest(atttypmod, modifier)), NOT attnotnull
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        JOIN pg_attribute ON attrelid = c.oid JOIN base ON type = atttypid
    WHERE (nspname = $1 OR $1 = '' AND nspname !~ '^(pg_|information_schema$)')
        AND relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition AND attnum > 0 AND NOT attisdropped
        AND has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(c.oid, attnum, 'SELECT')
    ORDER BY nspname, relname, attnum"""
# A schema's keys. A unique index is a key too, unless it is partial or on an expression.
_SCHEMA_KEYS = """WITH keys(own, kind, numbers, other, other_numbers) AS (
        SELECT indrelid, CASE WHEN indisprimary THEN 'p' ELSE 'u' END, indkey[0:indnkeyatts - 1], 0::oid, NULL::int2[]
        FROM pg_index WHERE indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
        UNION ALL SELECT conrelid, 'f', conkey, confrelid, confkey
        FROM pg_constraint WHERE contype = 'f' AND conparentid = 0
    ), names AS (SELECT c.oid, nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace)
    SELECT a.nspname, a.relname, kind,
        ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = own AND attnum = ANY(numbers)
            ORDER BY array_position(numbers, attnum)),
        b.nspname, b.relname,
        ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = other AND attnum = ANY(other_numbers)
            ORDER BY array_position(other_numbers, attnum))
    FROM keys JOIN names a ON a.oid = own LEFT JOIN names b ON b.oid = other ORDER BY 1, 2, 3, 4"""


class Postgres(Database):
    """A PostgreSQL server, as a source or a destination. `error` is the class that its failures are raised as."""

    def __init__(self, address: str, error: type[CityFlowError] = SourceError) -> None:
        server, *pairs = re.split(r"[?&](?=\w+=)", escape_password(address))
        given = {name: unquote(value) for name, _, value in (pair.partition("=") for pair in pairs)}
        # The driver takes all text for UTF-8, whatever the database's encoding.
        options = _DEFAULT_OPTIONS | given | {"client_encoding": "UTF8"}
        self.options = {name: options.pop(name) for name in _OUR_OPTIONS if name in options}
        self.server, self.label, self._error = bare(server), shown(server), error
        self._uri = f"{server}?{urlencode(options, quote_via=quote)}"

    @contextmanager
    def transaction(self, task: str) -> Iterator[Cursor]:
        """Connect, and commit on leaving. `task` completes "Cannot ..." in an error."""
        with needs_extra("database", "Using PostgreSQL"):
            import pyarrow  # type: ignore[import-untyped]
            from adbc_driver_postgresql import dbapi  # type: ignore[import-untyped]
        try:
            with dbapi.connect(self._uri) as connection, connection.cursor() as cursor:
                cursor.execute("SET LOCAL standard_conforming_strings = on")
                # Compiling a catalogue query takes longer than running it.
                cursor.execute("SET LOCAL jit = off")
                yield cursor
                connection.commit()
        except (dbapi.Error, pyarrow.ArrowException, duckdb.InvalidInputException) as error:
            cause = re.sub(r"^.*\[libpq\][^:]*:|Query was:.*", "", " ".join(str(error).split()))
            raise self._error(mask(f"Cannot {task} at {self.label}: {cause.strip(' .')}.")) from None

    def change_token(self, name: str) -> str:
        with self.transaction(f"read {name}") as cursor:
            quoted, _ = self._find_table(cursor, name)
            [(counters, is_uncounted)] = cursor.execute(_CHANGES, (quoted,)).fetchall()
        return fingerprint(counters, is_uncounted and clock_token())

    def catalogue(self, schema: str | None) -> tuple[list[tuple[Any, ...]], list[tuple[Any, ...]]]:
        with self.transaction("list the tables") as cursor:
            columns = cursor.execute(_SCHEMA_COLUMNS, (schema or "",)).fetchall()
            return columns, cursor.execute(_SCHEMA_KEYS).fetchall()

    @contextmanager
    def table(self, name: str, layout: Layout) -> Iterator[DatabaseTable]:
        with self.transaction(f"read {name}") as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            cursor.execute(f"SET LOCAL TIME ZONE {literal(session_zone(layout))}")
            # Either would make the rows' order, and so `source_row`, differ from one read to the next.
            cursor.execute("SET LOCAL synchronize_seqscans = off")
            cursor.execute("SET LOCAL max_parallel_workers_per_gather = 0")
            yield self._describe(cursor, name, layout)

    def _find_table(self, cursor: Cursor, name: str) -> tuple[str, bool]:
        """Give a table's quoted name, and whether its rows' `xmin` can be read."""
        as_written = ".".join(map(ident, name.split(".", 1)))
        if not (found := cursor.execute(_RELATION, (as_written, name)).fetchall()):
            raise self.no_such_table(name)
        return found[0][0], found[0][1]

    def _describe(self, cursor: Cursor, name: str, layout: Layout) -> DatabaseTable:
        (quoted, has_xmin), declared = self._find_table(cursor, name), spellings(layout)
        columns, hashed, numbers = {}, [], []
        for column, of, may_read, changes_unwritten, number in cursor.execute(_COLUMNS, (quoted,)).fetchall():
            if may_read:
                columns[column] = of
                numbers.append(number)
                hashed += [f"t.{ident(column)}"] if changes_unwritten or not has_xmin else []
            elif name_key(column) in declared:
                raise SourceError(f"Cannot read {name} at {self.label}: grant SELECT on its column {column}.")
        if not columns:
            raise SourceError(f"Cannot read {name} at {self.label}: grant SELECT on it.")
        # The transaction that last wrote a stored row is six times cheaper to hash than the row itself.
        stamps = ["t.xmin::text"] if has_xmin else []
        stamps += [f"ROW({', '.join(hashed)})::text"] if hashed else []
        # A column that is dropped and added again has the same name, and a new number.
        alterations: list[object] = [numbers] if numbers[-1] != len(numbers) else []
        row_hash = f"hashtextextended({' || '.join(stamps)}, 0)"
        mark = "," if layout.reading.decimal == "comma" else "."
        return _PostgresTable(quoted, columns, row_hash, alterations, cursor=cursor, decimal_mark=mark)


def column_types(cursor: Cursor, table: str) -> dict[str, str]:
    """List a table's columns and their types; none if there is no such table."""
    return {name: of for name, of, *_ in cursor.execute(_COLUMNS, (table,)).fetchall()}


def decimal_type(of: str) -> str | None:
    """Give the decimal that holds a `numeric(P,S)`, whose scale may exceed its precision, if DuckDB has one."""
    digits = re.fullmatch(r"numeric\((\d+),(\d+)\)", of)
    if not digits or (precision := max(map(int, digits.groups()))) > MAX_DECIMAL_DIGITS:
        return None
    return f"decimal({precision},{digits[2]})"


@dataclass
class _PostgresTable(DatabaseTable):
    cursor: Cursor = field(kw_only=True)
    decimal_mark: str = field(kw_only=True)  # the one that the reader expects in text

    def query(self, query: str) -> list[tuple[Any, ...]]:
        return self.cursor.execute(query).fetchall()

    def zone(self, name: str) -> str:
        return literal(f":{name}")  # without the colon, CET is an abbreviation that has no summer time

    def _plan(self, query: str) -> str:
        with self.cursor.connection.cursor(adbc_stmt_kwargs={"adbc.postgresql.use_copy": "false"}) as cursor:
            return str(cursor.execute(f"EXPLAIN (FORMAT json) {query}").fetchall()[0][0])

    def earliest(self, column: str) -> str | None:
        exact = f"SELECT min({ident(column)})::text FROM {self.name}"
        self.cursor.execute("SET LOCAL enable_seqscan = off")
        if "Limit" in (plan := self._plan(exact)) and not re.search("Seq Scan|Sort", plan):
            return cast(str | None, self.query(exact)[0][0])  # it is the first entry of an index
        # Otherwise take the earliest of the values that ANALYZE has sampled.
        values = "histogram_bounds::text::text[] || most_common_vals::text::text[]"
        sampled = f"""SELECT min(value::{self.columns[column]})::text FROM pg_stats, unnest({values}) value
            WHERE format('%I.%I', schemaname, tablename) = {literal(self.name)} AND attname = {literal(column)}"""
        return cast(str | None, self.query(sampled)[0][0])

    def sample(self, rows: int) -> str:
        estimate = json.loads(self._plan(f"SELECT FROM {self.name}"))[0]["Plan"]["Plan Rows"]
        relation = f"{literal(self.name)}::regclass"
        [(kind,)] = self.query(f"SELECT relkind::text FROM pg_class WHERE oid = {relation}")
        if estimate > 2 * rows and kind in "rpm":  # a view or a foreign table has no pages to sample
            method = "SYSTEM" if estimate > _PAGE_SAMPLING * rows else "BERNOULLI"
            return f"TABLESAMPLE {method} ({100 * rows / estimate:.9f}) REPEATABLE (1) LIMIT {2 * rows}"
        [(count,)] = self.query(f"SELECT count(*) FROM (SELECT FROM {self.name} LIMIT {2 * rows + 1}) t")
        return f"LIMIT {2 * rows}" if count > 2 * rows else ""

    def copy(self, con: Connection, clauses: str, file: Path) -> int:
        def write(as_decimals: bool) -> int:
            sent = ", ".join(_to_send(name, of) for name, of in self.columns.items())
            self.cursor.execute(f"SELECT {sent} FROM {self.name} t {clauses}")
            received = ", ".join(self._received(name, of, as_decimals) for name, of in self.columns.items())
            return write_stream(con, self.cursor.fetch_record_batch(), received, file)

        try:
            return write(as_decimals=True)
        except duckdb.ConversionException:  # DuckDB's decimals cannot hold NaN
            return write(as_decimals=False)

    def _received(self, name: str, of: str, as_decimals: bool) -> str:
        """Give DuckDB's SQL that undoes `_to_send`: it restores a decimal, JSON or an infinite time."""
        value = ident(name)
        if as_decimals and (decimal := decimal_type(of)):
            value += f"::{decimal}"
        elif _NUMERIC.fullmatch(of):
            # To the reader, the text "NaN" is a null and not a bad value.
            value = f"if({value} = 'NaN', 'not a number', replace({value}, '.', '{self.decimal_mark}'))"
        elif of.endswith(("json", "jsonb", "[]")):
            value += "::JSON"
        elif _is_time(of):
            sign = _infinity_column(name)
            value = f"CASE {sign} WHEN 1 THEN 'infinity' WHEN -1 THEN '-infinity' ELSE {value} END"
        return f"{value} AS {ident(name)}"


def _is_time(of: str) -> bool:
    return bool(TIME_TYPE.fullmatch(of)) and of.endswith(("date", " zone"))


def _to_send(name: str, of: str) -> str:
    """Give PostgreSQL's SQL for a column in a type that Arrow holds exactly. An infinite time goes as a sign."""
    column = ident(name)
    if _is_time(of):
        finite = f"CASE WHEN isfinite({column}) THEN {column}::{of} END"
        sign = f"CASE {column} WHEN 'infinity' THEN 1 WHEN '-infinity' THEN -1 END"
        return f"{finite} AS {column}, {sign} AS {_infinity_column(name)}"
    if _ARROW_TYPES.fullmatch(of):
        return f"{column}::{of} AS {column}"
    if _NUMERIC.fullmatch(of):
        return f"{column}::numeric::text AS {column}"
    if of == "inet":  # a cast would add /32 to a host's address
        return f"abbrev({column}) AS {column}"
    return f"to_json({column})::text AS {column}" if of.endswith("[]") else f"{column}::text AS {column}"


def _infinity_column(name: str) -> str:
    return ident(f"{INTERNAL_PREFIX}{fingerprint(name)}")  # PostgreSQL cuts a long name
