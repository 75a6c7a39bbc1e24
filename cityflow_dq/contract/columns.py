"""A table's columns, and how its files are read."""

from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

import duckdb
from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from cityflow_dq import sql
from cityflow_dq.checks.base import Model, Names, did_you_mean
from cityflow_dq.checks.shape import ColumnType, duckdb_type
from cityflow_dq.partitions import Grain

MAX_COLUMNS = 2000
NUMERIC_TIME_FORMATS = ("epoch_s", "epoch_ms", "epoch_us", "spreadsheet")
SOURCE_DAY = "source_day"  # see `Layout.day_copy`


def offset_column(name: str) -> str:
    """Name the hidden column that tells apart the two instants of a time that daylight saving repeats.

    It holds the UTC offset of the contract's zone in seconds, for a time that came as an instant and lies
    within two hours of the clocks going back, and is otherwise null. A file with no such time lacks it.
    """
    return f"{sql.INTERNAL_PREFIX}offset_{name}"


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone such as America/New_York") from None


Zone = Annotated[str, AfterValidator(_zone)]


class Column(Model):
    """A source column. `price: number` is short for `price: {type: number}`."""

    model_config = ConfigDict(populate_by_name=True)

    type: ColumnType
    required: bool = True  # a file without it is refused; an optional one is null instead
    nullable: bool = True  # when false, a missing value is an unreadable one
    since: date | None = None  # it is required only of the rows from this day on
    sensitive: bool | None = None  # true hides its values outside the tables, and false shows them
    aliases: Names = []
    description: str = ""
    format: str | None = None  # of a date or timestamp: one of NUMERIC_TIME_FORMATS, or a strptime pattern
    unit: str | None = None  # what a duration or a period in a Parquet file counts, such as ns
    trim: bool = True  # when false, text keeps its padding, and empty text is not null
    from_: Literal["file_date"] | None = Field(default=None, alias="from")

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @field_validator("format")
    @classmethod
    def _known_format(cls, value: str | None) -> str | None:
        if value is None or value in NUMERIC_TIME_FORMATS:
            return value
        if "%" not in value:
            options, hint = ", ".join(NUMERIC_TIME_FORMATS), did_you_mean(value, NUMERIC_TIME_FORMATS)
            raise ValueError(f"it should be {options} or a strptime pattern such as '%d.%m.%Y'{hint}")
        try:
            with sql.connect() as con:
                con.execute(f"SELECT try_strptime('', {sql.literal(value)})")
        except duckdb.Error as error:
            raise ValueError(f"it is not a strptime pattern ({sql.first_line(error)})") from None
        return value

    @model_validator(mode="after")
    def _keys_suit_the_type(self) -> Self:
        if (self.format or self.from_) and self.type not in ("date", "timestamp"):
            raise ValueError(f"only a date or timestamp column takes `{'format' if self.format else 'from'}`")
        if self.format and self.from_:
            raise ValueError("give either `format` or `from`")
        if not self.trim and self.type not in ("text", "text_list"):
            raise ValueError("only a text column takes `trim`")
        return self

    @property
    def duckdb_type(self) -> str:
        return duckdb_type(self.type)


class Reading(Model):
    """How to read files, where they do not show it themselves."""

    date_order: Literal["month_first", "day_first"] | None = None
    decimal: Literal["point", "comma"] | None = None
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    encoding: str | None = None
    multiline: bool | None = None  # when false, a record is always one line
    offsets: Literal["convert", "wall_clock"] = "convert"  # for times that carry a UTC offset
    quote: str = Field(default='"', max_length=1)  # empty if no field is quoted
    escape: str | None = Field(default=None, max_length=1)  # by default, a quote is doubled
    comment: str | None = Field(default=None, min_length=1)  # what a line to skip begins with
    header: bool = True  # when false, the fields are the contract's columns in order
    header_rows: int = Field(default=1, ge=1, le=10)  # their names are joined with spaces
    records: str | None = Field(default=None, min_length=1)  # the dotted path of a JSON envelope's array
    skip_footer: int | None = Field(default=None, ge=0, le=1000)  # 0 says that every row is data
    nulls: Names = []  # tokens that mean null, in text columns too
    sheet: str | int | None = None  # a workbook's sheet, by name or counted from 1
    timezone: Zone | None = None  # of times that carry none; by default the contract's
    max_expansion: int = Field(default=200, ge=1)  # how many times its size a compressed file may unpack to

    @field_validator("nulls", mode="before")
    @classmethod
    def _tokens_as_text(cls, value: Any) -> Any:
        """Let YAML's unquoted -999 stand for that text."""
        tokens = value if isinstance(value, list) else [value]
        if any(token is None or isinstance(token, bool) for token in tokens):
            raise ValueError("put each token in quotes, such as 'NULL'")
        return [str(token) if isinstance(token, int | float) else token for token in tokens]

    @model_validator(mode="after")
    def _marks_differ(self) -> Self:
        if {self.quote, self.escape} & {self.delimiter or "\n", "\n", "\r"}:
            raise ValueError("`quote` and `escape` cannot be the delimiter or a line break")
        if self.header_rows > 1 and not self.header:
            raise ValueError("`header_rows` needs a header")
        return self


@dataclass(frozen=True)
class Layout:
    """The part of a contract that the reader needs: the columns, and how their files are written."""

    columns: dict[str, Column]
    reading: Reading = field(default_factory=Reading)
    time_column: str | None = None
    timezone: str = "UTC"
    reserved: tuple[str, ...] = ()  # names that an unknown column may not keep
    may_be_empty: bool = False  # a file with no rows is then not refused
    grain: Grain = field(default_factory=Grain)  # how `time_column` divides the rows

    @property
    def sensitive(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.sensitive]

    @property
    def is_snapshot(self) -> bool:
        """Whether the rows take their time from their file's name."""
        time = self.columns.get(self.time_column or "")
        return time is not None and time.from_ == "file_date"

    def is_dated(self, name: str) -> bool:
        """Tell whether a column is required only of the rows from its `since` on."""
        return bool(self.columns[name].since) and self.time_column not in (None, name)

    @property
    def day_copy(self) -> str | None:
        """The declared column named `day`, if any. A `day=` folder hides it, so it is also stored as SOURCE_DAY."""
        names = {name.lower(): name for name in self.columns}
        return names.get("day") if self.time_column and SOURCE_DAY not in names else None
