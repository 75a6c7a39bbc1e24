"""The figures in a profile, each of which makes a series over the days."""

from collections.abc import Iterable, Iterator
from math import asin, sqrt
from typing import Any, NamedTuple

from cityflow_dq.engine.profile import ALL, Profile, Size, Tally

Segment = tuple[str, Any]  # a column and its value
SIZES = ("size", "list_size")
SPAN = 3  # hours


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


def stretch(share: float) -> float:
    return 2 * asin(sqrt(share))


class Figures:
    """A profile, arranged for looking up."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.columns = {column.name: column for column in profile.columns}
        self.segments = {(each.column, each.value): each for each in profile.segments}
        self._measures: dict[tuple[str, Segment | None], dict[str, Tally | Size]] = {}

    def measures(self, column: str, segment: Segment | None = None) -> dict[str, Tally | Size]:
        if (column, segment) not in self._measures:
            found = self._within(column, segment) if segment else self._whole(column)
            self._measures[column, segment] = found
        return self._measures[column, segment]

    def _whole(self, name: str) -> dict[str, Tally | Size]:
        if not (column := self.columns.get(name)):
            return {}
        return {"nulls": Tally(self.profile.rows, {ALL: column.nulls}), **column.tallies, **column.sizes}

    def _within(self, name: str, segment: Segment) -> dict[str, Tally | Size]:
        found = self.segments.get(segment)
        if not (found and (column := found.columns.get(name))):
            return {}
        return {
            "nulls": Tally(found.rows, {ALL: found.rows - column.present}),
            "zeros": Tally(column.present, {ALL: column.zeros}),
            "negatives": Tally(column.present, {ALL: column.negatives}),
            "commonest": Tally(column.present, {ALL: column.commonest}),
            "size": Size(column.present - column.zeros, column.mean, column.deviation),
        }

    def point(self, figure: Figure) -> Point | None:
        found = self.measures(figure.column, figure.segment).get(figure.measure)
        if not (found and found.of):
            return None
        if isinstance(found, Size):
            return Point(found.mean, found.of, found.deviation)
        return Point(stretch(count_of(found, figure.measure, figure.label) / found.of), found.of)

    def figures(self, column: str, others: Iterable["Figures"]) -> Iterator[Figure]:
        """List a column's figures, with the labels that only some other days have."""
        for measure, found in self.measures(column).items():
            tallies = [found, *(other.measures(column).get(measure) for other in others)]
            labels = _labels(measure, [each for each in tallies if isinstance(each, Tally)])
            yield from (Figure(column, measure, label) for label in labels)


def _labels(measure: str, tallies: list[Tally]) -> Iterable[str]:
    if measure == "hours":
        return [f"{first}-{first + span}" for span in (SPAN, 1) for first in range(25 - span)]
    if not tallies:
        return [ALL]
    least = 0.01 if measure == "value" else 0
    return sorted({label for each in tallies for label, count in each.counts.items() if count > least * each.of})


def count_of(tally: Tally, measure: str, label: str) -> int:
    """Count a label. One of hours is a range, and one of lengths takes in the shorter ones."""
    if measure == "hours":
        first, _, end = label.partition("-")
        return sum(tally.counts.get(str(hour), 0) for hour in range(int(first), int(end)))
    if measure == "length":
        return sum(count for length, count in tally.counts.items() if int(length) <= int(label))
    return tally.counts.get(label, tally.unlisted)
