"""A PostgreSQL schema, in which all of a partition's tables change in one transaction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from cityflow_dq.delivery.destinations.base import (
    Chooser,
    Destination,
    DestinationError,
    Incompatible,
    Owner,
    fit_columns,
    new_description,
)
from cityflow_dq.delivery.destinations.tables import PartitionTable
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.source.postgres import Postgres, column_types
from cityflow_dq.sql import Connection, ident, idents, literal

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Cursor

_NAME_BYTES = 63  # PostgreSQL's limit
_BATCH_ROWS = 50_000  # sent at a time, which bounds the memory that a large partition needs
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_TYPES = {
    "DOUBLE": "double precision",
    "VARCHAR": "text",
    "TIMESTAMP": "timestamp without time zone",
    "JSON": "jsonb",
    "BLOB": "bytea",
}
# Selects three things about a table: its file's id, which unlike its oid changes when it is truncated; its
# description; and whether it is replicated with no row identity, in which case PostgreSQL refuses to delete rows.
_ABOUT_TABLE = """SELECT coalesce(pg_relation_filenode(c.oid), c.oid)::text,
        coalesce(obj_description(c.oid, 'pg_class'), ''),
        relreplident = 'd' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
        AND EXISTS (SELECT FROM pg_publication_tables WHERE schemaname = nspname AND tablename = relname)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass($1)"""


class PostgresDestination(Destination):
    def __init__(self, address: str) -> None:
        self._database = Postgres(address, DestinationError)
        self._schema = self._database.options.get("schema") or "public"
        self.address = f"{self._database.server}?schema={self._schema}"
        self.take_over = self._database.options.get("take_over")
        self._task = f"publish to the schema {self._schema}"

    def _qualified(self, name: str) -> str:
        if len(name.encode()) > _NAME_BYTES:
            raise Incompatible(f"The name {name} is too long for PostgreSQL. Shorten it to 63 letters.")
        return f"{ident(self._schema)}.{ident(name)}"

    def _describe(self, names: Collection[str]) -> dict[str, tuple[str, str]]:
        with self._database.transaction(self._task) as cursor:
            found = {
                name: cursor.execute(_ABOUT_TABLE, (self._qualified(name),)).fetchall() for name in names
            }
        return {name: (rows[0][0], rows[0][1]) for name, rows in found.items() if rows}

    def delete_rows(self, name: str, columns: Collection[str], choose: Chooser) -> None:
        with self._database.transaction(self._task) as cursor:
            types = column_types(cursor, target := self._qualified(name))
            texts = {
                each: f"{'trim_scale' if of.startswith('numeric') else ''}({ident(each)})::text"
                for each, of in types.items()
                if each.lower() in columns
            }
            if not texts:
                return
            selected = ", ".join(f"{text} AS {ident(each)}" for each, text in texts.items())
            distinct = cursor.execute(f"SELECT DISTINCT {selected} FROM {target}").fetch_arrow_table()
            for values in choose(distinct):
                tests = (f"{texts[each]} IS NOT DISTINCT FROM {literal(values[each])}" for each in values)
                cursor.execute(f"DELETE FROM {target} WHERE {' AND '.join(tests)}")

    def purge(self, names: Collection[str], owner: Owner) -> None:
        """Do nothing: no query can see a deleted row, and the server's own vacuum frees its space."""

    def _write(self, con: Connection, tables: Sequence[PartitionTable], owner: Owner) -> None:
        try:
            with self._database.transaction(self._task) as cursor:
                cursor.execute("SET LOCAL lock_timeout = '2min'")
                # Two writers that each deleted a partition and then inserted it would double it.
                lock = f"hashtext({literal(f'cityflow {self._schema}')})"
                cursor.execute(f"SELECT pg_advisory_xact_lock({lock})::text").fetchall()
                for table in tables:
                    self._write_table(con, cursor, table, owner)
        except DestinationError as error:
            if "22P05" in str(error):  # the SQLSTATE of a character that the database's encoding lacks
                raise Incompatible(f"{error} Publish to a database whose encoding is UTF8.") from None
            raise

    def _write_table(self, con: Connection, cursor: Cursor, table: PartitionTable, owner: Owner) -> None:
        target = self._qualified(table.name)
        if found := cursor.execute(_ABOUT_TABLE, (target,)).fetchall():
            _, description, lacks_identity = found[0]
            if (claimed := self._claim(table, description, owner)) != description:
                cursor.execute(f"COMMENT ON TABLE {target} IS {literal(claimed)}")
            if lacks_identity:
                cursor.execute(f"ALTER TABLE {target} REPLICA IDENTITY FULL")
        existing = column_types(cursor, target)
        names = _column_names([*(table.columns | table.key)], existing)
        key = {names[name]: value for name, value in table.key.items()}
        if found and key.keys() <= existing.keys():  # the shared table may have had no hourly dataset yet
            tests = [
                f"{ident(name)} {'IS' if value is None else '='} {literal(value)}"
                for name, value in key.items()
            ]
            cursor.execute(f"DELETE FROM {target} WHERE {' AND '.join(tests) or 'true'}")
        if table.query is None:
            return
        columns = {names[name]: of for name, of in table.columns.items()}
        fitted = fit_columns(table.name, columns, existing, _postgres_type)
        added = [
            f"{ident(name)} {_postgres_type(of)}"
            for name, of in columns.items()
            if fitted[name] not in existing
        ]
        if not found:
            self._create(cursor, target, added, list(key))
            cursor.execute(f"COMMENT ON TABLE {target} IS {literal(new_description(table, owner))}")
        elif added:
            cursor.execute(f"ALTER TABLE {target} ADD {', ADD '.join(added)}")
        # The driver ignores the columns' types, so load a temporary table first and cast from there.
        sent = ", ".join(
            f"{_for_transfer(ident(name), of)} AS c{n}" for n, (name, of) in enumerate(table.columns.items())
        )
        rows = con.sql(f"SELECT {sent} FROM ({table.query})").to_arrow_reader(_BATCH_ROWS)
        cursor.adbc_ingest("arriving", rows, temporary=True)
        values = ", ".join(f"c{n}::{_postgres_type(of)}" for n, of in enumerate(columns.values()))
        cursor.execute(
            f"INSERT INTO {target} ({idents(fitted.values())}) SELECT {values} FROM pg_temp.arriving"
        )
        cursor.execute("DROP TABLE pg_temp.arriving")

    def _create(self, cursor: Cursor, target: str, columns: list[str], key: list[str]) -> None:
        # IF NOT EXISTS would need the right to create schemas even where this one is there.
        if not cursor.execute("SELECT 1 FROM pg_namespace WHERE nspname = $1", (self._schema,)).fetchall():
            cursor.execute(f"CREATE SCHEMA {ident(self._schema)}")
        cursor.execute(f"CREATE TABLE {target} ({', '.join(columns)})")
        if key:
            cursor.execute(f"CREATE INDEX ON {target} ({idents(key)})")


def _column_names(names: Sequence[str], existing: Collection[str]) -> dict[str, str]:
    """Give each column a distinct name that fits PostgreSQL's limit and is not a system column's."""

    def cut(name: str, length: int) -> str:
        return name.encode()[:length].decode(errors="ignore")

    usual = {name: f"{name}_" if name in _SYSTEM_COLUMNS else cut(name, _NAME_BYTES) for name in names}
    uses = Counter(name.lower() for name in usual.values())
    for name, there in usual.items():
        suffix = f"_{fingerprint(name)[:8]}"
        distinct = cut(name, _NAME_BYTES - len(suffix)) + suffix
        if there != name and (uses[there.lower()] > 1 or distinct in existing):
            usual[name] = distinct
    return usual


def _postgres_type(portable: str) -> str:
    item = portable.removesuffix("[]")
    return portable.replace(item, _TYPES.get(item, item.lower().replace("decimal", "numeric")))


def _for_transfer(value: str, of: str) -> str:
    """Send decimals as text, and the NUL character, which PostgreSQL cannot store, as U+FFFD."""
    if of.endswith("[]"):
        return f"list_transform({value}, lambda item: {_for_transfer('item', of.removesuffix('[]'))})"
    if of == "JSON":
        return rf"replace(replace({value}::VARCHAR, '\\', '\u005c'), '\u0000', '\ufffd')"
    if of == "VARCHAR":
        return f"replace({value}, chr(0), chr(65533))"
    return f"{value}::VARCHAR" if of.startswith("DECIMAL") else value
