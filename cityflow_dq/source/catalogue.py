"""Read the tables, types and keys that a database declares, and sample their rows, to draft contracts from."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from cityflow_dq.checks.shape import DUCKDB_TYPES
from cityflow_dq.contract.columns import Layout
from cityflow_dq.errors import SourceError
from cityflow_dq.secrets import expand, with_password_variable
from cityflow_dq.source.place import open_database
from cityflow_dq.source.postgres import decimal_type
from cityflow_dq.sql import Connection, ident

SAMPLE_ROWS = 20_000  # enough to propose rules from, and quick to read for each of many tables
# PostgreSQL's and DuckDB's types in a contract's words. Any other, such as an enum or a UUID, is read as text.
_TYPES = {
    r"u?((tiny|small|big|huge)int|integer)": "integer",
    r"real|float|double( precision)?|money|numeric(\(.*\))?": "number",
    r"boolean": "boolean",
    r"date": "date",
    r"timestamp(tz)?(_[mn]?s|\(\d\))?( with(out)? time zone)?": "timestamp",
    r"bytea|blob": "binary",
    r"jsonb?|(struct|map)\(.*\)": "json",
}


@dataclass(frozen=True)
class CatalogueColumn:
    type: str  # in a contract's words
    nullable: bool


@dataclass(frozen=True)
class ForeignKey:
    columns: list[str]
    table: str  # the other table's SCHEMA.NAME, which may lie outside the catalogue
    address: str  # the other table's
    references: list[str]


@dataclass
class CatalogueTable:
    schema: str
    name: str
    address: str  # for a contract's `source.place`; a password is a `${NAME}` in it
    columns: dict[str, CatalogueColumn] = field(default_factory=dict)
    primary_key: list[str] = field(default_factory=list)
    unique_keys: list[list[str]] = field(default_factory=list)  # other than the primary key
    foreign_keys: list[ForeignKey] = field(default_factory=list)


class Catalogue:
    """The tables and views at an address: those of its `?schema=`, the one of its `?table=`, or all."""

    def __init__(self, place: str) -> None:
        if not (database := open_database(expand(place))):
            raise SourceError("Give the address of a database: duckdb://PATH or postgresql://...")
        self._place, self._database = place, database
        columns, keys = database.catalogue(database.options.get("schema"))
        tables: dict[tuple[str, str], CatalogueTable] = {}
        for schema, name, column, of, nullable in columns:
            if (schema, name) not in tables:
                tables[schema, name] = CatalogueTable(schema, name, self._address(schema, name))
            tables[schema, name].columns[column] = CatalogueColumn(_contract_type(of), nullable)
        for schema, name, kind, names, *other, references in keys:
            if not ((table := tables.get((schema, name))) and table.columns.keys() >= set(names)):
                continue
            if kind == "p":
                table.primary_key = names
            elif kind == "f":
                key = ForeignKey(names, ".".join(other), self._address(*other), references)
                table.foreign_keys.append(key)
            elif names not in (table.primary_key, *table.unique_keys):
                table.unique_keys.append(names)
        self.tables = list(tables.values())
        if name := database.options.get("table"):
            with database.table(name, Layout({})) as named:
                found = "." + named.name.replace('"', "")
            self.tables = [each for each in self.tables if found.endswith(f".{each.schema}.{each.name}")]
        if not self.tables:
            raise SourceError(
                f"{database.label} has no table that can be read. Check the schema and the grants."
            )

    def write_sample(
        self, con: Connection, table: CatalogueTable, file: Path, rows: int = SAMPLE_ROWS
    ) -> bool:
        """Write about this many of a table's rows to a Parquet file. Tell whether that is the whole table."""
        with self._database.table(_table_option(table.schema, table.name), Layout({})) as opened:
            opened.copy(con, clauses := opened.sample(rows), file)
        return not clauses

    def _address(self, schema: str, name: str) -> str:
        """Give one table's address, with the password replaced by a variable."""
        server, *options = re.split(r"[?&](?=\w+=)", with_password_variable(self._place, "PGPASSWORD"))
        kept = [option for option in options if not option.startswith(("schema=", "table="))]
        query = "&".join([*kept, f"table={quote(_table_option(schema, name))}"])
        variable_has_query = "?" in expand(self._place) and "?" not in self._place
        return f"{server}{'&' if variable_has_query else '?'}{query}"


def _table_option(schema: str, name: str) -> str:
    is_plain = re.fullmatch(r"\w+", schema + name)
    return f"{schema}.{name}" if is_plain else f"{ident(schema)}.{ident(name)}"


def _contract_type(database_type: str) -> str:
    of = database_type.lower()
    if item := re.fullmatch(r"(.*)\[\d*\]", of):
        as_list = f"{_contract_type(item[1])}_list"
        return as_list if as_list in DUCKDB_TYPES else "json"
    if decimal := decimal_type(of.replace("decimal", "numeric")):
        return decimal
    return next((name for pattern, name in _TYPES.items() if re.fullmatch(pattern, of)), "text")
