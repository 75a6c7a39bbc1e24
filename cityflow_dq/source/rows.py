"""What a reader is given, and what it gives back."""

from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from cityflow_dq.results import Record


@dataclass(frozen=True)
class Part:
    """A file on this machine: one of the user's, or a download in the cache."""

    name: str  # its `source_file`: the path below the source folder, with forward slashes
    path: Path
    month: date | None = None  # the first day of the month in its name; rows outside it are stray
    day: date | None = None  # the day in its name, for a daily drop


class SchemaFindings(Record):
    """What the schema gate found in one file."""

    problems: list[str] = []  # any of these blocks; each is a sentence without the file's name
    unknown_columns: list[str] = []  # kept, under these names
    absent_columns: list[str] = []  # optional ones, which are null
    notes: list[str] = []  # what the reader decided, such as a converted UTC offset
    warnings: list[str] = []  # where it may have misread; each is a sentence that names the key to set


@dataclass(frozen=True)
class Rows:
    """A file conformed to a layout.

    `query` selects the layout's columns in order and in their types, then the unknown columns, then
    `source_file`, `source_row` (the data records counted from 1) and `unreadable_values`. An unreadable
    value is null in its column. Before `source_file` may come the layout's `day_copy`, and an
    `offset_column` for each column that needs one. The query is empty when `findings` has problems.
    """

    query: str = ""
    count: int = 0  # the file's data records, counted apart from the query
    findings: SchemaFindings = field(default_factory=SchemaFindings)
