"""What the reader is given (a part of a source), and what it gives back (rows and findings)."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date, datetime, time
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from cityflow_dq.days import month_end
from cityflow_dq.partitions import Grain, Partition
from cityflow_dq.quotes import HIDDEN, split_quotes, unmarked, without_columns
from cityflow_dq.results import Record
from cityflow_dq.source.tiny import TinyFile


@dataclass(frozen=True)
class Part:
    """One piece of a source that is read as a whole: a file, an object in a bucket, or a partition of a table."""

    name: str  # its `source_file`: the path below the source folder, with forward slashes
    path: Path
    month: date | None = None  # the first day of the month in its name; rows outside it are stray
    day: date | None = None  # the day in its name, or the first day of the week in its name
    hour: int | None = None  # the hour in its name, under a contract with hourly partitions

    def is_named_for(self, day: date) -> bool:
        return day == self.day if self.day else day.replace(day=1) == self.month

    def named_partitions(self, grain: Grain) -> list[Partition]:
        return named_partitions(grain, self.month, self.day, self.hour)


def named_partitions(
    grain: Grain, month: date | None, day: date | None, hour: int | None = None
) -> list[Partition]:
    """List the partitions that a file's name promises."""
    if day and hour is not None:
        return [grain.at(datetime.combine(day, time(hour)))]
    return grain.overlapping(day or month, day or month_end(month)) if month else []


class ReadFinding(Record):
    """One thing that the reader found in a file."""

    marked: str  # a sentence without the file's name, in which `quotes.quote` has marked the rows' values
    key: str | None = None  # the contract's key that would settle it, in `column` or else in `reading`
    guess: bool | int | str | None = None  # the likeliest value of that key
    column: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_sentence(cls, value: Any) -> Any:
        return {"marked": value} if isinstance(value, str) else value  # older homes stored only the sentence

    def __str__(self) -> str:
        return unmarked(self.marked)

    @property
    def without_values(self) -> str:
        """The sentence as logs, alerts and history may have it."""
        return "".join(part if isinstance(part, str) else HIDDEN for part in split_quotes(self.marked))

    def prefixed(self, prefix: str) -> Self:
        return self.model_copy(update={"marked": prefix + self.marked})


class SchemaFindings(Record):
    """What the reader found in one file. The methods that add a finding take the fields of `ReadFinding`."""

    problems: list[ReadFinding] = []  # any of these refuses the file
    unknown_columns: list[str] = []  # the columns that the contract lacks, by the names they are kept under
    absent_columns: list[str] = []  # declared ones that the file may lack, which are null
    notes: list[ReadFinding] = []  # what the reader decided, such as a converted UTC offset
    warnings: list[ReadFinding] = []  # what it may have misread

    @classmethod
    def refusing(cls, sentence: str) -> Self:
        return cls(problems=[ReadFinding(marked=sentence)])

    @property
    def every(self) -> list[ReadFinding]:
        return [*self.problems, *self.warnings, *self.notes]

    def refuse(self, sentence: str, **fields: Any) -> None:
        self.problems.append(ReadFinding(marked=sentence, **fields))

    def warn(self, sentence: str, **fields: Any) -> None:
        self.warnings.append(ReadFinding(marked=sentence, **fields))

    def note(self, sentence: str, **fields: Any) -> None:
        self.notes.append(ReadFinding(marked=sentence, **fields))

    def hide_all(self) -> None:
        """Remove every quoted value."""
        for finding in self.every:
            finding.marked = finding.without_values

    def hide(self, columns: Collection[str]) -> None:
        """Remove every quoted value that is, or may be, from these columns."""
        for finding in self.every:
            finding.marked = without_columns(finding.marked, columns)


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
    tiny: TinyFile | None = None  # the parts of `query`, if other files can share it
