"""The figures in a profile, each of which makes a series over the days."""

from functools import lru_cache
from itertools import compress
from math import asin, sqrt
from typing import Any, NamedTuple

from cityflow_dq.engine.profile import ALL, Profile, SegmentColumn, Tally

Segment = tuple[str, Any]  # a column and its value
SIZES = ("size", "list_size")
FEWEST_SIZED = 10  # of a segment's values
_WITHIN = ("nulls", "zeros", "negatives", "commonest", "size")
_HOURS = [f"{first}-{first + span}" for span in (3, 1) for first in range(25 - span)]


class Figure(NamedTuple):
    column: str
    measure: str
    label: str = ALL
    segment: Segment | None = None


class Point(NamedTuple):
    """A figure on one day. A share is on the arcsine scale, where its noise depends only on `of`."""

    value: float
    of: int
    deviation: float = 1


def stretch(fraction: float) -> float:
    return 2 * asin(sqrt(fraction))


class Figures:
    """A profile, arranged for looking up."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.columns = {column.name: column for column in profile.columns}
        self.segments = {(each.column, each.value): each for each in profile.segments}

    def point(self, figure: Figure) -> Point | None:
        name, measure, label, segment = figure
        if segment:
            rows = self.segments.get(segment)
            within = rows and rows.columns.get(name)
            return _within(rows.rows, within, measure) if rows and within else None
        if not (column := self.columns.get(name)):
            return None
        if measure == "nulls":
            return share(column.nulls, self.profile.rows)
        if size := column.sizes.get(measure):
            return Point(size.mean, size.of, size.deviation)
        tally = column.tallies.get(measure)
        return share(_count(tally, measure, label), tally.of) if tally and tally.of else None


@lru_cache(maxsize=50)  # a run of many days comes back to each a week later, and for some weeks more
def all_points(day: Figures) -> dict[Figure, Point]:
    """List every figure that a day has, but for rare values and the shares of a segment that are 0."""
    figures = []
    for name, column in day.columns.items():
        figures += [Figure(name, measure) for measure in ("nulls", *column.sizes)]
        for measure, tally in column.tallies.items():
            least = tally.of / 100 if measure == "value" else 0
            labels = _HOURS if measure == "hours" else [key for key, n in tally.counts.items() if n > least]
            figures += [Figure(name, measure, label) for label in labels]
    points = {figure: point for figure in figures if (point := day.point(figure))}
    for segment, rows in day.segments.items():
        for name, each in rows.columns.items():
            counts = rows.rows - each.present, each.zeros, each.negatives, each.commonest, each.present
            for measure in compress(_WITHIN, counts):
                if point := _within(rows.rows, each, measure):
                    points[Figure(name, measure, ALL, segment)] = point
    return points


@lru_cache(maxsize=20_000)  # many figures have the same counts
def share(count: int, of: int) -> Point:
    return Point(stretch(count / of), of)


def _within(rows: int, column: SegmentColumn, measure: str) -> Point | None:
    if measure == "nulls":
        return share(rows - column.present, rows)
    if measure == "size":
        sized = column.present - column.zeros
        return Point(column.mean, sized, column.deviation) if sized >= FEWEST_SIZED else None
    return share(getattr(column, measure), column.present) if column.present else None


def _count(tally: Tally, measure: str, label: str) -> int:
    """Count a label. One of hours is a range, and one of lengths takes in the shorter ones."""
    if measure == "hours":
        first, _, end = label.partition("-")
        return sum(tally.counts.get(str(hour), 0) for hour in range(int(first), int(end)))
    if measure == "length":
        return sum(count for length, count in tally.counts.items() if int(length) <= int(label))
    return tally.counts.get(label, tally.unlisted)
