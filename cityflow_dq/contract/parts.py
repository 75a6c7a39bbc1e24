"""The parts of a contract other than its checks."""

import re
from collections.abc import Collection
from datetime import date
from fnmatch import fnmatchcase
from itertools import chain, count
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from cityflow_dq.checks.base import Model, Names, Threshold
from cityflow_dq.contract.columns import MAX_COLUMNS, Column, Reading
from cityflow_dq.days import days_between, days_later
from cityflow_dq.partitions import Grain, Partition

MAX_NAME = 100
MAX_WAIVED_DAYS = 3660  # ten years


def _valid_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier() and len(name) <= MAX_NAME):
        raise ValueError(
            f"{name!r} must be at most {MAX_NAME} letters, digits and underscores, and not start with a digit"
        )
    return name


Identifier = Annotated[str, AfterValidator(_valid_name)]  # safe as a folder, a view and a Dagster name


def identifier(text: str, taken: Collection[str] = ()) -> str:
    """Make a valid name of the text, with a number after it if it is taken."""
    stem = re.sub(r"[^A-Za-z0-9_]+|^(?=[0-9]|$)", "_", text)[:MAX_NAME]
    numbered = (f"{stem[: MAX_NAME - 5]}_{number}" for number in count(2))
    return next(name for name in chain([stem], numbered) if name not in taken)


class SourceSettings(Model):
    """Where the files come from, and when."""

    place: str | None = None  # used when no --source is given
    ignore: Names = []  # patterns for files in a source folder that belong to something else
    expected_delay_days: int = Field(default=1, ge=0)  # from a file's last day until it is due
    grace_days: int = Field(default=1, ge=0)  # from then until it is overdue
    # The same two for hourly partitions, from the end of an hour. Each defaults to 1 if hours come one by one.
    expected_delay_hours: int | None = Field(default=None, ge=0, le=24 * 366)
    grace_hours: int | None = Field(default=None, ge=0, le=24 * 366)
    late_days: int | None = Field(default=None, ge=0, le=3660)  # by default 31, or 0 for a monthly file

    def due(self, last_day: date) -> date:
        """Give the date by which the file that ends on `last_day` is expected."""
        return days_later(last_day, self.expected_delay_days)

    def deadline(self, last_day: date) -> date:
        """Give the last day on which the absence of that file is not yet an error."""
        return days_later(last_day, self.expected_delay_days + self.grace_days)


class RowsKept(Model):
    """How many of the rows in service a new build may lose. Fewer than ten never count, unless they are all."""

    warn_above: Threshold = "10%"
    fail_above: Threshold = "50%"


class Monitors(Model):
    """How `columns_as_usual` watches the columns. `monitors: false` turns it off."""

    enabled: bool = True
    ignore: Names = []  # columns, or patterns such as `load_*`
    segments: Names | None = None  # the columns to look within; by default, a few with few values
    sensitivity: Literal["low", "normal", "high"] = "normal"
    block: Names = []  # the columns whose drift blocks the day

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, value: Any) -> Any:
        switch = {"on": True, "off": False}.get(value, value) if isinstance(value, str) else value
        return {"enabled": switch} if isinstance(switch, bool) else value

    def ignores(self, column: str) -> bool:
        return any(column == each or fnmatchcase(column, each) for each in self.ignore)


class Lookup(Model):
    """Another table, which checks and summaries can refer to by name."""

    asset: Identifier | None = None  # by default the lookup's name
    description: str = ""
    key: Names = []
    columns: dict[str, Column] = Field(min_length=1, max_length=MAX_COLUMNS)
    dataset: Identifier | None = None  # another dataset of the project, whose clean rows these are
    reading: Reading = Field(default_factory=Reading)
    file: str | None = None  # the name to look for beside the source files
    place: str | None = None  # used when it is not there and no --lookup is given


class Derived(Model):
    """A computed column: SQL, or the elapsed minutes between two wall-clock times."""

    sql: str | None = None
    elapsed_minutes: tuple[str, str] | None = None
    description: str = ""

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, value: Any) -> Any:
        return {"sql": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_definition(self) -> Self:
        if (self.sql is None) == (self.elapsed_minutes is None):
            raise ValueError("give either sql or elapsed_minutes")
        return self


class Aggregate(Model):
    """A summary's measure. Counts and sums are reconciled with the clean rows."""

    function: Literal["count", "sum", "mean", "min", "max", "median"]
    column: str | None = None
    description: str = ""

    @model_validator(mode="after")
    def _column_fits_function(self) -> Self:
        if (self.function == "count") != (self.column is None):
            raise ValueError("`count` takes no column, and the other functions need one")
        return self


class Summary(Model):
    """One row for each day and group, from the clean rows."""

    description: str = ""
    day_column: str = "date"
    join: dict[str, Names] = {}  # lookup name to the columns that match its key
    group_by: dict[str, str] = {}  # output column to SQL
    measures: dict[str, Aggregate] = Field(min_length=1)
    decimals: int = Field(default=2, ge=0, le=6)


def _waived_days(value: Any) -> Any:
    """Accept an hour, a day, a month, `START..END`, or a list of those. An hour is kept as its partition's key."""
    waived: list[date | Partition] = []
    days = 0
    for item in value if isinstance(value, list) else [value]:
        start, _, end = str(item).partition("..")
        grain = Grain("hour" if ":" in str(item) else "day")
        first, last = grain.parse(start)[0], grain.parse(end or start)[1]
        if last < first:
            raise ValueError(f"{item} ends before it starts")
        first_day, last_day = grain.days(first)[0], grain.days(last)[1]
        days += (last_day - first_day).days + 1
        if days > MAX_WAIVED_DAYS:
            raise ValueError(f"a waiver covers at most {MAX_WAIVED_DAYS:,} days")
        waived += grain.between(first, last) if grain.length == "hour" else days_between(first_day, last_day)
    return waived


class Waiver(Model):
    """Lets one check's failure through on some days, until it expires."""

    check: str
    days: Annotated[
        list[date | Partition], BeforeValidator(_waived_days, json_schema_input_type=str | list[str])
    ] = []
    reason: str = Field(min_length=1)
    owner: str = Field(min_length=1)
    expires: date  # the last day on which it holds

    def __str__(self) -> str:
        return f"{self.reason} ({self.owner}, until {self.expires})"


class AlertRoute(Model):
    """Where alerts go: an Apprise address, in which `${NAME}` is read from the environment."""

    url: SecretStr
    severity: Literal["warn", "fail"] = "warn"  # the lowest that this route is told of
    checks: Names = []  # names or patterns; by default all
