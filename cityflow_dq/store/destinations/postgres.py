"""A PostgreSQL schema, in which all of a day's tables change in one transaction."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from cityflow_dq.source.download import bare
from cityflow_dq.source.postgres import Database, column_types
from cityflow_dq.sql import Connection, ident, idents, literal
from cityflow_dq.store.destinations.base import DayTable, Destination, DestinationError

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Cursor

_NAME_BYTES = 63
_BATCH_ROWS = 50_000
_TYPES = {
    "DOUBLE": "double precision",
    "VARCHAR": "text",
    "TIMESTAMP": "timestamp without time zone",
    "JSON": "jsonb",
    "BLOB": "bytea",
}


class PostgresDestination(Destination):
    def __init__(self, address: str) -> None:
        self._database = Database(address, "schema", DestinationError)
        self._schema = self._database.option or "public"
        self.address = f"{bare(address)}?schema={self._schema}"
        self._task = f"publish to the schema {self._schema}"

    def _qualified(self, name: str) -> str:
        if len(name.encode()) > _NAME_BYTES:
            raise DestinationError(f"The name {name} is too long for PostgreSQL. Shorten it to 63 letters.")
        return f"{ident(self._schema)}.{ident(name)}"

    def table_ids(self, names: Collection[str]) -> dict[str, str]:
        # Unlike its oid, a table's file also changes when it is truncated.
        query = "SELECT pg_relation_filenode(to_regclass($1))::text"
        with self._database.transaction(self._task) as cursor:
            ids = {name: cursor.execute(query, (self._qualified(name),)).fetchall()[0][0] for name in names}
        return {name: its_id for name, its_id in ids.items() if its_id}

    def replace(self, con: Connection, tables: Sequence[DayTable]) -> None:
        with self._database.transaction(self._task) as cursor:
            cursor.execute("SET LOCAL lock_timeout = '2min'")
            # Two writers that each deleted a day and then inserted it would double it.
            cursor.execute(
                f"SELECT pg_advisory_xact_lock(hashtext({literal(f'cityflow {self._schema}')}))::text"
            )
            cursor.fetchall()
            for table in tables:
                self._replace(con, cursor, table)

    def _replace(self, con: Connection, cursor: Cursor, table: DayTable) -> None:
        target = self._qualified(table.name)
        found = "SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE oid = to_regclass($1)"
        if descriptions := cursor.execute(found, (target,)).fetchall():
            table.require_ours(descriptions[0][0])
            tests = [
                f"{ident(name)} {'IS' if value is None else '='} {literal(value)}"
                for name, value in table.key.items()
            ]
            cursor.execute(f"DELETE FROM {target} WHERE {' AND '.join(tests) or 'true'}")
        if table.query is None:
            return
        if not descriptions:
            self._create(cursor, target, table)
        existing = column_types(cursor, target)
        shortened = {
            name.encode()[:_NAME_BYTES].decode(errors="ignore"): of for name, of in table.columns.items()
        }
        names = replace(table, columns=shortened).fit(existing, _postgres_type)
        for name, there in names.items():
            if there not in existing:
                cursor.execute(f"ALTER TABLE {target} ADD {ident(name)} {_postgres_type(shortened[name])}")
        # The driver writes binary values without looking at the columns' types, so they go by a table of its own.
        sent = ", ".join(
            f"{_sent(ident(name), of)} AS c{n}" for n, (name, of) in enumerate(table.columns.items())
        )
        rows = con.sql(f"SELECT {sent} FROM ({table.query})").to_arrow_reader(_BATCH_ROWS)
        cursor.adbc_ingest("arriving", rows, temporary=True)
        values = ", ".join(f"c{n}::{_postgres_type(of)}" for n, of in enumerate(table.columns.values()))
        cursor.execute(
            f"INSERT INTO {target} ({idents(names.values())}) SELECT {values} FROM pg_temp.arriving"
        )
        cursor.execute("DROP TABLE pg_temp.arriving")

    def _create(self, cursor: Cursor, target: str, table: DayTable) -> None:
        # IF NOT EXISTS would need the right to create schemas even where this one is there.
        if not cursor.execute("SELECT 1 FROM pg_namespace WHERE nspname = $1", (self._schema,)).fetchall():
            cursor.execute(f"CREATE SCHEMA {ident(self._schema)}")
        columns = ", ".join(f"{ident(name)} {_postgres_type(of)}" for name, of in table.columns.items())
        cursor.execute(f"CREATE TABLE {target} ({columns})")
        cursor.execute(f"COMMENT ON TABLE {target} IS {literal(table.mark)}")
        if table.key:
            cursor.execute(f"CREATE INDEX ON {target} ({idents(table.key)})")


def _postgres_type(portable: str) -> str:
    item = portable.removesuffix("[]")
    return portable.replace(item, _TYPES.get(item, item.lower().replace("decimal", "numeric")))


def _sent(value: str, of: str) -> str:
    """Send decimals as text, and the NUL character, which PostgreSQL cannot store, as U+FFFD."""
    if of.endswith("[]"):
        return f"list_transform({value}, lambda item: {_sent('item', of.removesuffix('[]'))})"
    if of == "JSON":
        return rf"replace(replace({value}::VARCHAR, '\\', '\u005c'), '\u0000', '\ufffd')"
    if of == "VARCHAR":
        return f"replace({value}, chr(0), chr(65533))"
    return f"{value}::VARCHAR" if of.startswith("DECIMAL") else value
