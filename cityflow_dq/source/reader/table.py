"""The table that every format is opened as: a file's values as they came, before any contract is applied."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from cityflow_dq.quotes import quote, unmarked
from cityflow_dq.source.rows import ReadFinding
from cityflow_dq.sql import INTERNAL_PREFIX, literal

ROW = f"{INTERNAL_PREFIX}row"  # the column with a record's number, counted from 1
BROKEN = f"{INTERNAL_PREFIX}broken"  # the column with the text of a broken record, and null for a whole one
TEXT = "VARCHAR"
# Two markers within text. Unicode sets these characters aside for a program's own use.
POINT = "\ufdd0"  # the decimal point of a cell that was stored as a number, and so is no thousands separator
CELL_ERROR = "\ufdd4"  # begins a workbook's error or uncalculated formula
SMALL_ROWS = 100  # up to this size a table's cells are also kept in Python, which saves queries
_SHOWN_CHARACTERS = 60


class Refusal(Exception):
    """Stops the reading of a file. Its sentence says why, and becomes a problem in the file's findings."""

    def __init__(self, sentence: str) -> None:
        super().__init__(unmarked(sentence))
        self.finding = ReadFinding(marked=sentence)


@dataclass(frozen=True)
class Field:
    """One of the file's columns. SQL calls it by position, so its name can be any text."""

    position: int
    name: str
    type: str = TEXT
    is_from_path: bool = False
    is_conformed: bool = False  # it is from a stored table, whose times are already in the contract's zone

    @property
    def sql(self) -> str:
        return f"{INTERNAL_PREFIX}field_{self.position}"


@dataclass(frozen=True)
class Table:
    """A file's rows as SQL. `relation` has a column for each field, then ROW, and if `is_copy` also BROKEN."""

    relation: str
    fields: list[Field]
    count: int
    is_copy: bool = False  # it was copied from CSV, JSON or a workbook, and every value is text
    delimiter: str = ""  # empty unless the file is delimited text
    may_hold_commas: bool = True  # false if it is known that no value has a comma
    has_points: bool = False  # its text may have POINT
    has_errors: bool = False  # its text may begin with CELL_ERROR
    not_data: dict[int, str] = field(default_factory=dict)  # rows that are a FOOTNOTE or a TOTALS_ROW
    cells: list[list[str]] | None = None  # of a small table, by row; a null is empty
    records: list[list[str | None]] | None = None  # of a tiny copy: each row's ROW, BROKEN and fields

    def texts(self, of: Field) -> list[str] | None:
        """Give a field's values as text, if the table is small."""
        if self.cells is None:
            return None
        return [row[of.position].replace(POINT, ".") for row in self.cells]

    def if_whole(self, value: str) -> str:
        """Give SQL for the value, or for null in a broken record."""
        return f"CASE WHEN {BROKEN} IS NULL THEN {value} END" if self.is_copy else value

    def with_values(self, values: dict[Field, str]) -> "Table":
        """Replace some fields' values by SQL expressions."""
        changes = ", ".join(f"{value} AS {field.sql}" for field, value in values.items())
        relation = f"(SELECT * REPLACE ({changes}) FROM {self.relation})"
        return replace(self, relation=relation, records=None) if values else self

    def with_points(self, as_commas: Collection[Field] = ()) -> "Table":
        """Replace POINT with a point, or in the fields `as_commas` with a comma."""
        texts = [field for field in self.fields if self.has_points and field.type == TEXT]
        return self.with_values(
            {f: f"replace({f.sql}, '{POINT}', '{',' if f in as_commas else '.'}')" for f in texts}
        )

    def with_constant(self, name: str, text: str | None) -> "Table":
        """Add a field that has the same text in every row, such as a value from the file's path."""
        field = Field(len(self.fields), name, is_from_path=True)
        relation = f"(SELECT *, {literal(text)}::VARCHAR AS {field.sql} FROM {self.relation})"
        cells = self.cells and [[*row, text or ""] for row in self.cells]
        records = self.records and [[*record, text] for record in self.records]
        return replace(self, relation=relation, fields=[*self.fields, field], cells=cells, records=records)


def scratch_file(scratch: Path, suffix: str) -> Path:
    scratch.mkdir(parents=True, exist_ok=True)
    return scratch.absolute() / f"read-{uuid.uuid4().hex}{suffix}"


def shown(text: str) -> str:
    """Make a name from the file short and printable enough for a message."""
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "...")


def quoted(text: str, column: str = "") -> str:
    """Quote a row's value in a message, marked so that alerts can hide it. Leave out `column` for a whole line."""
    return quote(shown(text.replace(POINT, ".").replace(CELL_ERROR, "")), column)
