"""A profile: the small record of what a partition's rows look like, for comparing with other partitions."""

from typing import NamedTuple

from cityflow_dq.results import Day, Record

VERSION = 2  # raised whenever a profile gains a figure, so that stored ones are made again
FEW = 16  # a column with no more values than this is described fully by listing them
ALL = "all"  # the label of a tally that has only one
LABEL_LENGTH = 60  # a longer value is cut short


class Tally(NamedTuple):
    """How many of some values fall under each label."""

    of: int
    counts: dict[str, int]
    unlisted: int = 0  # the highest count of a label that is left out


class Size(NamedTuple):
    """The mean and deviation of the logarithms of some magnitudes. One wild value barely moves them."""

    of: int
    mean: float
    deviation: float


class InSegment(NamedTuple):
    """One column's values within one segment."""

    present: int
    zeros: int
    negatives: int
    commonest: int  # the rows that have the most common value
    size: float  # as `Size.mean`


class Link(NamedTuple):
    """The other column that goes most closely with a column."""

    column: str
    strength: float  # 0 if they are unrelated, and 1 if one determines the other


class ColumnProfile(Record):
    """One column. A text is measured by its length, and a time in minutes after the time column."""

    name: str
    type: str
    nulls: int  # counted in all the rows, as `present` and `mean` are; the rest describes the sample
    present: int = 0  # the rows that are not null, which is the weight of `mean`
    mean: float | None = None
    distinct: int = 0
    quantiles: list[float] = []  # evenly spaced, from the least value to the greatest
    tallies: dict[str, Tally] = {}  # by measure
    sizes: dict[str, Size] = {}
    placeholders: int | None = None  # values such as `unknown` or -999
    link: Link | None = None
    below: dict[str, float] = {}  # by earlier column: the share of rows in which this one is the lower
    by_segment: list[InSegment] = []  # in the order of `Profile.segments`
    by_entity: list[float | None] = []  # in the order of `Profile.entities`


class Segment(Record):
    """The sampled rows that share one value of a column with few values."""

    column: str
    value: bool | int | float | str
    rows: int


class Profile(Record):
    """One partition."""

    version: int = 1
    partition: str = ""
    day: Day = None  # on which the partition starts
    rows: int = 0
    sampled: int = 0
    columns: list[ColumnProfile] = []
    segments: list[Segment] = []
    entity_key: list[str] = []  # the columns that name an entity, if each has one row at each time
    entities: list[str] = []
    copies: int | None = None  # sampled rows that repeat another row exactly
    sketch: list[int] = []  # the lowest hashes of the rows without their times

    @property
    def is_current(self) -> bool:
        """Tell whether it has every figure that this version measures."""
        return self.version == VERSION

    def to_json(self) -> bytes:
        """Write the profile for storing, without the fields that are empty."""
        return self.model_dump_json(exclude_defaults=True).encode()
