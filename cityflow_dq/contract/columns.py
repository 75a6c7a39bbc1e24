"""A table's columns, and how its files are read."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field, model_validator

from cityflow_dq.checks.base import Model, Names
from cityflow_dq.checks.shape import DUCKDB_TYPES, ColumnType

MAX_COLUMNS = 2000


class Column(Model):
    """A source column. `price: number` is short for `price: {type: number}`."""

    type: ColumnType
    required: bool = True  # a file without it is refused; an optional one is null instead
    nullable: bool = True  # when false, a missing value is an unreadable one
    aliases: Names = []
    description: str = ""

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @property
    def duckdb_type(self) -> str:
        return DUCKDB_TYPES[self.type]


class Reading(Model):
    """How to read files, where they do not show it themselves."""

    date_order: Literal["month_first", "day_first"] | None = None
    decimal: Literal["point", "comma"] | None = None
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    encoding: str | None = None
    multiline: bool = False  # quoted fields may hold line breaks
    offsets: Literal["convert", "wall_clock"] = "convert"  # for times that carry a UTC offset


@dataclass(frozen=True)
class Layout:
    """All that a reader needs to know to conform a file."""

    columns: dict[str, Column]
    reading: Reading = field(default_factory=Reading)
    time_column: str | None = None
    timezone: str = "UTC"
    reserved: tuple[str, ...] = ()  # names that an unknown column may not keep
