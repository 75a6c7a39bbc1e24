"""One column's profiles over a history, and what they say about the kind of column that it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import pairwise
from math import sqrt
from statistics import median
from typing import Any

from cityflow_dq.engine.profile import FEW, ColumnProfile, Profile, Tally
from cityflow_dq.monitor.judge import WEEK
from cityflow_dq.monitor.series import Figures, Reading, share_scale, shares

Reader = Callable[[ColumnProfile, Profile], Reading | None]

KNOWN_LABELS = 0.8  # in a column of labels, at least this share of a partition's rows have one seen before
RESTLESS = 0.5  # see `restlessness`
MEDIAN_BY_CHANCE = 0.9  # over the root of the rows, the move that independent rows typically give
MOVES_TO_ZERO = 4  # see `nears_zero`
FEWEST_VALUES = 10
RESTLESS_NULLS = 0.1  # a usual step of the share of nulls, such as from 1% to 2.2%
TOGETHER = 0.2  # two counts of nulls go together if they differ by less than this part
_DATE_PARTS = ("%Y", "%m", "%d", "%V", "%b", "%B", "%Y-%m", "%Y%m")


@dataclass(frozen=True)
class ColumnHistory:
    """One column in each partition of a history. The last is the partition to judge."""

    profiles: Sequence[Profile]
    columns: Sequence[ColumnProfile | None]  # None where a partition lacks it
    today: ColumnProfile
    settled: int  # so many of the first partitions are too old to hold a change that is still news

    def figures(self, measure: str, read: Reader, least: float, **how: Any) -> Figures:
        """Make figures that `read` takes from each partition's own profile. `how` has their other fields."""

        def read_nth(n: int) -> Reading | None:
            seen = self.columns[n]
            return read(seen, self.profiles[n]) if seen else None

        return Figures(self.today.name, measure, read_nth, least, **how)

    def tallied(self, measure: str, least: float, **how: Any) -> Figures:
        """Make figures of the shares of a tally's labels."""

        def read(seen: ColumnProfile, whole: Profile) -> Reading | None:
            tally = seen.tallies.get(measure)
            is_known = tally and are_enough(tally.of, whole)
            return shares(tally.counts, tally.of, tally.unlisted) if tally and is_known else None

        return self.figures(measure, read, least, **how)

    def calmed(self, least: float, most: float) -> float:
        """Raise the least change of a share if all the values often move together, which changes every share."""
        return max(least, min(2 * self.restlessness, most))

    @cached_property
    def values(self) -> list[Tally | None]:
        """The count of each value in each partition."""
        return [each.tallies.get("value") if each else None for each in self.columns]

    @cached_property
    def settled_values(self) -> list[Tally]:
        return [each for each in self.values[: self.settled] if each]

    @cached_property
    def known_values(self) -> set[str]:
        """The values of the settled partitions, or none if those have too many to list."""
        tallies = self.settled_values
        is_listed = sum(bool(each.unlisted) for each in tallies) <= len(tallies) / 10
        return set().union(*(each.counts for each in tallies)) if is_listed else set()

    @cached_property
    def holds_labels(self) -> bool:
        """Tell whether its values recur and name things. Free text does not, and nor do measurements."""
        kind, tallies = self.today.type, self.settled_values
        if not kind.startswith(("text", "boolean", "integer")) or len(tallies) < 2 or not self.known_values:
            return False
        if kind.startswith("integer"):
            return len(self.known_values) <= FEW
        *before, last = tallies
        new = set(last.counts).difference(*(each.counts for each in before[-WEEK:]))
        return sum(last.counts[label] for label in new) <= (1 - KNOWN_LABELS) * last.of

    @cached_property
    def spelling_matters(self) -> bool:
        """Tell whether it is free text, or has a label that looks like a known one respelt or cut short."""
        if not (self.holds_labels and (today := self.values[-1])):
            return True
        new = [label.strip().casefold() for label in today.counts.keys() - self.known_values]
        return any(known.strip().casefold().startswith(label) for label in new for known in self.known_values)

    @cached_property
    def _quartiles(self) -> list[list[float]]:
        """The quartiles and the count in each earlier partition, if most hold many different numbers."""
        earlier = [each for each in self.columns[:-1] if each and each.quantiles]
        varied = sum(each.distinct > min(FEW, each.present / 4) for each in earlier)
        is_varied = self.today.type in ("integer", "number") and varied > len(earlier) / 2
        return [[*each.quantiles[5:16:5], each.present] for each in earlier] if is_varied else []

    @cached_property
    def restlessness(self) -> float:
        """Measure how far the median often moves beyond chance, as a share of the values' middle half.

        It is near 0 for prices, whose rows are independent, and about 1 for temperatures, which move together.
        """
        moves = [
            (abs(after - middle) / (high - low), MEDIAN_BY_CHANCE / sqrt(min(count, count_after)))
            for (low, middle, high, count), (_, after, _, count_after) in pairwise(self._quartiles)
            if high > low
        ]
        return _large([sqrt(max(move * move - chance * chance, 0)) for move, chance in moves])

    @cached_property
    def nears_zero(self) -> bool:
        """Tell whether a few usual moves could take its values to zero, where ratios mean nothing."""
        if self.restlessness < RESTLESS:
            return False
        move = _large([abs(b[1] - a[1]) for a, b in pairwise(self._quartiles)])
        return abs(self._quartiles[-1][1]) < MOVES_TO_ZERO * move

    @cached_property
    def shares_restless_nulls(self) -> bool:
        """Tell whether its nulls swing widely and, now as before, with another column's, as cancellations do."""
        if not self.today.nulls:
            return False
        known = [(seen.nulls, whole) for seen, whole in zip(self.columns, self.profiles, strict=True) if seen]
        levels = [share_scale(nulls / whole.rows) for nulls, whole in known[:-1]]
        step = median([abs(b - a) for a, b in pairwise(levels)] or [0])
        if step < max(RESTLESS_NULLS, 2 / sqrt(self.profiles[-1].rows)):  # chance gives half of that
            return False
        together = [
            {x.name for x in whole.columns if abs(x.nulls - nulls) <= TOGETHER * nulls}
            for nulls, whole in known
        ]
        others = together[-1] - {self.today.name}
        return any(sum(name in each for each in together) > len(together) / 2 for name in others)

    @property
    def spells_the_date(self) -> bool:
        """Tell whether it is a part of the date, such as the month's number, and so is bound to move on."""
        parts = {*_DATE_PARTS, "quarter"}
        for profile, tally in zip(self.profiles[::-WEEK], self.values[::-WEEK], strict=True):
            if not (parts and tally and profile.day and len(tally.counts) == 1):
                return False
            parts &= _date_parts(next(iter(tally.counts)), profile.day)
        return bool(parts)


def are_enough(values: int, profile: Profile) -> bool:
    """Tell whether so many values can describe a column. A few cannot, unless the partition has few rows."""
    return values >= min(FEWEST_VALUES, profile.sampled / 2)


def _large(moves: Sequence[float]) -> float:
    """Estimate the move that one in ten exceeds. It is taken from the median, which incidents do not raise."""
    return 2.5 * median(moves or [0])


def _date_parts(label: str, day: date) -> set[str]:
    """Name the parts of the date that a value spells."""
    parts = {part: day.strftime(part) for part in _DATE_PARTS} | {"quarter": str((day.month + 2) // 3)}
    spelt = label.lower().removesuffix(".0").removeprefix("q").lstrip("0")
    return {part for part, text in parts.items() if text.lower().lstrip("0") == spelt}
