"""Profile a day's rows: a small record of what each column looks like, for comparing with other days."""

from typing import NamedTuple

from cityflow_dq.contract import Contract
from cityflow_dq.results import Day, Record
from cityflow_dq.sql import Connection

VERSION = 1
FEW = 16  # values, which then say all that there is to say about a column
ALL = "all"  # the label of a tally that has only one


class Tally(NamedTuple):
    """How many of some values fall under each label."""

    of: int
    counts: dict[str, int]
    unlisted: int = 0  # the most that a label which is left out may have


class Size(NamedTuple):
    """The mean and deviation of the logarithms of some magnitudes, which no wild value moves far."""

    of: int
    mean: float
    deviation: float


class ColumnProfile(Record):
    """One column. A time is measured in minutes after the time column, and a text by its length."""

    name: str
    type: str
    nulls: int  # of all the rows; most other figures are of the sample
    distinct: int = 0
    quantiles: list[float] = []  # evenly spaced, from the least to the greatest
    tallies: dict[str, Tally] = {}  # by measure
    sizes: dict[str, Size] = {}


class SegmentColumn(NamedTuple):
    """One column within a segment."""

    present: int
    zeros: int
    negatives: int
    commonest: int  # the rows that have its most common value
    mean: float  # with the next: its `Size`
    deviation: float


class SegmentProfile(Record):
    """The sampled rows that have one value in a column of few values."""

    column: str
    value: bool | int | float | str
    rows: int
    columns: dict[str, SegmentColumn]


class Profile(Record):
    version: int = 1  # of the way in which it was measured
    partition: str = ""
    day: Day = None  # of the rows, where the time column gives one
    rows: int = 0
    sampled: int = 0
    columns: list[ColumnProfile] = []
    segments: list[SegmentProfile] = []

    @property
    def is_current(self) -> bool:
        """Whether it has all of today's figures. An outdated one should be made again from the raw rows."""
        return self.version == VERSION


def profile_rows(con: Connection, contract: Contract, rows_sql: str) -> Profile:
    """Profile `rows_sql`, which is anything that can follow FROM. The rows' order makes no difference."""
    if not contract.monitors.enabled:
        return Profile()
    from cityflow_dq.engine.profile_sample import Profiler  # numpy is slow to import

    return Profiler(con, contract, rows_sql).profile()
