"""A file's values as they came, before any contract is applied."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from cityflow_dq.sql import INTERNAL_PREFIX, literal

ROW = f"{INTERNAL_PREFIX}row"
BROKEN = f"{INTERNAL_PREFIX}broken"
TEXT = "VARCHAR"
POINT = "\ufdd0"  # a noncharacter for the point of a number cell, which no decimal convention may reread


class Refusal(Exception):
    """The file cannot be read any further. The message is the problem, as a sentence."""


@dataclass(frozen=True)
class Field:
    """One of the file's columns. SQL calls it by position, so its name can be any text."""

    position: int
    name: str
    type: str = TEXT
    is_from_path: bool = False

    @property
    def sql(self) -> str:
        return f"{INTERNAL_PREFIX}field_{self.position}"


@dataclass(frozen=True)
class Table:
    """`relation` has each field, then ROW, and in a working copy BROKEN: the text of a broken record."""

    relation: str
    fields: list[Field]
    count: int
    is_copy: bool = False  # a working copy, in which every value is text
    delimiter: str = ""  # of a delimited file
    may_hold_commas: bool = True  # inside a value
    has_points: bool = False  # its text may have POINT

    def if_whole(self, value: str) -> str:
        """The value, or null in a broken record."""
        return f"CASE WHEN {BROKEN} IS NULL THEN {value} END" if self.is_copy else value

    def with_values(self, values: dict[Field, str]) -> "Table":
        """Replace some fields' values by SQL expressions."""
        changes = ", ".join(f"{value} AS {field.sql}" for field, value in values.items())
        relation = f"(SELECT * REPLACE ({changes}) FROM {self.relation})"
        return replace(self, relation=relation) if values else self

    def with_points(self, as_commas: Collection[Field] = ()) -> "Table":
        """Give the number cells of JSON, a workbook or a DataFrame a decimal mark."""
        texts = [field for field in self.fields if self.has_points and field.type == TEXT]
        return self.with_values(
            {f: f"replace({f.sql}, '{POINT}', '{',' if f in as_commas else '.'}')" for f in texts}
        )

    def with_constant(self, name: str, text: str | None) -> "Table":
        field = Field(len(self.fields), name, is_from_path=True)
        relation = f"(SELECT *, {literal(text)}::VARCHAR AS {field.sql} FROM {self.relation})"
        return replace(self, relation=relation, fields=[*self.fields, field])


def scratch_file(scratch: Path, suffix: str) -> Path:
    scratch.mkdir(parents=True, exist_ok=True)
    return scratch.absolute() / f"read-{uuid.uuid4().hex}{suffix}"


def shown(text: str) -> str:
    """A piece of the file, short and printable enough for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
