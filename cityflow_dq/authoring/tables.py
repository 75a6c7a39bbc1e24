"""A contract while it is being put together, and the lookups that link several of them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic import ValidationError

from cityflow_dq.checks.base import KINDS, Check
from cityflow_dq.checks.shape import MAX_DECIMAL_DIGITS
from cityflow_dq.checks.tables import TableCheck
from cityflow_dq.contract import Contract
from cityflow_dq.contract.document import Where
from cityflow_dq.contract.parts import identifier
from cityflow_dq.engine.bind import sql_problems
from cityflow_dq.errors import ContractError
from cityflow_dq.pipeline.project import RESERVED_NAMES
from cityflow_dq.sql import BOOKKEEPING, INTERNAL_PREFIX, ident, idents, names_in

Keys = dict[str, Any]

# The first word of each database's names for a type, without any digits at its end.
_SQL_TYPES = {
    "json": r"jsonb?|variant|super|object|struct|record|map|array",
    "integer": r"u?(tiny|small|medium|big|huge)?(int(eger)?|serial)|long|short",
    "number": r"float|double|real|(big)?numeric|number|decimal|(small)?money",
    "binary": r"bytea|blob|bytes|(var)?binary",
    "boolean": r"bool(ean)?|bit$",
    "timestamp": r"(timestamp|(small)?datetime)\w*",
    "date": r"date",
    "text": r"n?(var)?char(acter)?|string|n?text|uuid|uniqueidentifier|enum|clob",
}


class LeftOut(Exception):
    """Says why something cannot be carried over."""


def column_type(sql_type: str) -> str | None:
    """Find our type for a database's, if there is one."""
    sql_type = sql_type.strip().lower()
    digits = re.fullmatch(r"(?:decimal|numeric|number) *\( *(\d+) *(?:, *(\d+) *)?\)", sql_type)
    if digits and int(digits[1]) <= MAX_DECIMAL_DIGITS:
        return f"decimal({digits[1]},{digits[2] or 0})"
    if items := re.fullmatch(r"(.+)\[\]|array<(.+)>", sql_type):
        return list_of(column_type(items[1] or items[2]))
    if sql_type.endswith("]"):  # an array of a fixed size
        return "json"
    for ours, theirs in _SQL_TYPES.items():
        if re.match(rf"({theirs})\d*\b", sql_type):
            return ours
    return None


def list_of(item_type: str | None) -> str:
    return f"{item_type}_list" if item_type in ("integer", "number", "text") else "json"


def dataset_name(name: str, taken: Collection[str]) -> str:
    """Make a name that a project accepts. It must differ from the others in more than letter case."""
    unique = identifier(name.lower(), [*RESERVED_NAMES, *map(str.lower, taken)])
    return identifier(name) if identifier(name).lower() == unique else unique


def table_address(database: str, schema: str | None, name: str) -> str:
    """Make the address of a table in the database at this address."""
    parts = (
        each if each.isidentifier() and each.islower() else ident(each) for each in (schema, name) if each
    )
    return f"{database}?table={quote('.'.join(parts))}"


def enclosed(sql: str) -> str:
    """Put SQL in brackets. The closing one goes on a new line if the SQL may end in a comment."""
    return f"({sql}\n)" if "--" in sql else f"({sql})"


@dataclass
class Table:
    """A contract that is being drafted or converted, with a list of what could not be carried over."""

    name: str
    keys: Keys = field(default_factory=dict)  # all but `columns` and `checks`
    columns: dict[str, Keys] = field(default_factory=dict)
    checks: dict[str, Keys] = field(default_factory=dict)
    reads: dict[str, list[str]] = field(default_factory=dict)  # the other tables that each check needs
    place: Path | str | None = None  # where its rows are, if the file says so
    left_out: list[str] = field(default_factory=list)
    heading: list[str] = field(default_factory=list)  # the lines of comment that begin the file
    comments: dict[Where, str] = field(default_factory=dict)  # by key, such as ("columns", "id")

    @property
    def contract(self) -> Keys:
        keys = {"name": self.name, **self.keys, "columns": self.columns, "checks": self.checks}
        return {key: value for key, value in keys.items() if value not in (None, "", [], {})}

    @staticmethod
    def declared_name(column: str) -> str:
        is_reserved = column.lower() in BOOKKEEPING or column.lower().startswith(INTERNAL_PREFIX)
        return f"own_{column}" if is_reserved else column

    def add_column(self, name: str, **keys: Any) -> str:
        """Declare a column, under another name if its own is reserved, and return that name."""
        if (declared := self.declared_name(name)) != name:
            name, keys["aliases"] = declared, [name]
        self.columns[name] = {key: value for key, value in keys.items() if value not in (None, "", [])}
        return name

    def add_check(self, name: str, check: Keys, reads: Collection[str] = ()) -> str:
        """Add a check that `reads` these other tables, under a valid and unused name, and return that name."""
        name = identifier(name, self.checks)
        self.checks[name], self.reads[name] = check, [each for each in reads if each != self.name]
        return name

    def leave_out(self, what: str, why: object) -> None:
        self.left_out.append(f"{self.name}{'.' if what else ''}{what}: {why}")

    def keep_text_as_it_is(self) -> None:
        """Do not trim text, and read only an empty field as null, so that values equal those in a database."""
        self.keys["reading"] = {"nulls": [""]}
        for column in self.columns.values():
            if column["type"] in ("text", "text_list"):
                column["trim"] = False

    def is_key(self, columns: list[str] | None) -> bool:
        """Tell whether a check keeps repeats of these columns from being published."""
        keys = (each for each in self.checks.values() if each.get("kind") in ("unique", "primary_key"))
        return any(
            each["columns"] == columns and not {"warn_above", "fail_above"} & set(each) for each in keys
        )

    def judge_keys_across_partitions(self) -> None:
        """Make the checks of a table as a whole, such as its keys, span all of its partitions."""
        time = self.keys.get("time_column")
        if not time:
            return
        for check in self.checks.values():
            # Rows that share a time are in one partition anyway.
            includes_time = time in check.get("columns", ()) or check.get("kind") == "no_duplicate_rows"
            if issubclass(KINDS.get(check.get("kind", ""), Check), TableCheck) and not includes_time:
                check.setdefault("scope", "dataset")

    def foreign_key(self, columns: list[str], other: str, references: list[str], where: str = "") -> Keys:
        """Make the check that the columns' values are among another table's, or this one's."""
        if other != self.name:
            check = {"kind": "foreign_key", "columns": columns, "lookup": other, "references": references}
            return check | ({"where": where} if where else {})
        pairs = zip(columns, references, strict=True)
        match = " AND ".join(f"child.{ident(ours)} = parent.{ident(theirs)}" for ours, theirs in pairs)
        known = [f"{ident(column)} IS NOT NULL" for column in columns] + ([f"({where})"] if where else [])
        children = f"SELECT {idents(columns)} FROM this WHERE {' AND '.join(known)}"
        query = f"FROM ({children}) AS child ANTI JOIN this AS parent ON {match}"
        return {"kind": "query", "dimension": "integrity", "query": query}

    def drop_what_cannot_run(self) -> None:
        """Leave out each check or key that would make the contract invalid."""
        while problems := _problems(self.contract):
            before = len(self.left_out)
            for where, problem in problems.items():
                holder, path = (self.checks, where[1:]) if where[:1] == ("checks",) else (self.keys, where)
                if path and holder.pop(str(path[0]), None) is not None:
                    self.leave_out(str(path[0]), problem)
            if len(self.left_out) == before:
                key = ".".join(map(str, where))
                raise ContractError(f"{self.name} cannot be converted: {key}: {problem}")


def _problems(contract: Keys) -> dict[Where, str]:
    try:
        unbound, _ = sql_problems(Contract.model_validate(contract))
    except ValidationError as error:
        return {each["loc"]: str(each.get("ctx", {}).get("error", each["msg"])) for each in error.errors()}
    return {where: f"it does not run in DuckDB: {problem}" for where, problem in unbound.items()}


def link(tables: Mapping[str, Table]) -> list[str]:
    """Give each table a lookup for each other that its checks read, and return notes on any cycles.

    A lookup declares the columns that are read, so that the contract also works outside the project.
    """
    upstream: dict[str, set[str]] = {name: set() for name in tables}
    notes = []
    for table in tables.values():
        for name, check in table.checks.items():
            for other in (tables[each] for each in table.reads.get(name, ()) if each in tables):
                lookups = table.keys.setdefault("lookups", {})
                if other.name not in lookups:
                    closes_cycle = not _add_edge(upstream, table.name, other.name)
                    lookups[other.name] = _lookup(table, other, check.get("references"), closes_cycle)
                    if closes_cycle:
                        pair = f"{table.name} and {other.name}"
                        notes.append(f"{pair} need each other, so the first reads the other's source.")
                _declare_columns_read(lookups[other.name], check, other)
    return notes


def _declare_columns_read(lookup: Keys, check: Keys, other: Table) -> None:
    """Add to a lookup the columns of the `other` table that a check reads. A lookup needs at least one."""
    query, available = check.get("query", ""), list(other.columns)
    in_query = available if compares_whole_rows(query) else names_in(query, available)
    declared = {*lookup["columns"], *(check.get("references") or in_query or available[:1])}
    lookup["columns"] = {
        name: {key: value for key, value in column.items() if key != "description"}
        for name, column in other.columns.items()
        if name in declared
    }


def _lookup(table: Table, other: Table, references: list[str] | None, closes_cycle: bool) -> Keys:
    """Make a lookup of the `other` table's clean rows, or of its source if it depends on `table` in turn."""
    lookup = {"place": other.place, "reading": other.keys.get("reading")}
    if closes_cycle:
        lookup["place"] = other.place or Path("data", other.name)
    else:
        lookup = {"dataset": other.name, "key": other.is_key(references) and references} | lookup
    keys: Keys = {key: value for key, value in lookup.items() if value} | {"columns": {}}
    if other.name in ("days", "report", "repairs") or other.name.endswith(f"_{table.name}"):
        keys["asset"] = f"{other.name}_lookup"  # a view may already have its name
    return keys


def compares_whole_rows(query: str) -> bool:
    """Tell whether a query's result depends on which columns a `*` stands for."""
    has_star = re.search(r"(?i)(select|distinct|[.,])\s*\*", query)
    return bool(has_star and names_in(query, ["except", "intersect", "union", "distinct"]))


def _add_edge(upstream: dict[str, set[str]], name: str, other: str) -> bool:
    """Make one table depend on another, unless that would close a cycle."""
    try:
        TopologicalSorter(upstream | {name: {*upstream[name], other}}).prepare()
    except CycleError:
        return False
    upstream[name].add(other)
    return True
