"""What a column's earlier days say about the values that it takes."""

from collections import Counter
from collections.abc import Mapping
from datetime import date
from functools import cached_property
from itertools import pairwise
from statistics import median

import numpy as np

from cityflow_dq.engine.profile import FEW, Tally
from cityflow_dq.monitor.figures import Figures, Point, share, stretch
from cityflow_dq.monitor.window import FEWEST_POINTS

_BURSTY = ("value", "shape", "character", "length")
_CLOCK_EVIDENCE, _RAREST_HOUR = 6, 0.003  # the logarithm of a likelihood ratio, and a share of the rows
_CALENDAR = ("%Y", "%m", "%d", "%V", "%b", "%B", "%Y-%m", "%Y%m")


class Vocabulary:
    def __init__(self, name: str, day: date, today: Figures, past: Mapping[int, Figures]) -> None:
        self.day, self.column = day, today.columns[name]
        self.columns = {ordinal: each.columns[name] for ordinal, each in past.items() if name in each.columns}
        self.today, self.days = self.column.tallies.get("value"), self._tallies("value")

    def _tallies(self, measure: str) -> dict[int, Tally]:
        return {day: each.tallies[measure] for day, each in self.columns.items() if measure in each.tallies}

    def total(self, measure: str) -> Counter[str]:
        found = Counter[str]()
        for each in self._tallies(measure).values():
            found.update(each.counts)
        return found

    @cached_property
    def unseen(self) -> dict[str, int]:
        """The counts of today's values that no earlier day has, if those days list all of theirs."""
        complete = sum(not each.unlisted for each in self.days.values())
        if not self.today or complete < max(FEWEST_POINTS, 0.8 * len(self.days)):
            return {}
        new = set(self.today.counts).difference(*(each.counts for each in self.days.values()))
        return {label: count for label, count in self.today.counts.items() if label in new}

    @cached_property
    def arrivals(self) -> dict[int, Point]:
        """Each day's share of values not seen before it, but for the first days, when everything is new."""
        known: set[str] = set()
        found = []
        for day, each in self.days.items():
            known |= (new := set(each.counts).difference(known))
            found.append((day, share(sum(each.counts[label] for label in new), each.of)))
        return dict(found[len(found) // 3 :])

    @property
    def is_closed(self) -> bool:
        """Whether it keeps to a few values. One that came in numbers was an incident; a rare one opens the set."""
        rows = self.total("value")
        is_settled = len(rows) <= 2 * FEW and sum(each.value > 0 for each in self.arrivals.values()) <= 2
        return is_settled and min(rows.values()) > max(len(rows) // 4, 1)

    def usual_burst(self, measure: str) -> float:
        """How far some label rises on a typical day, as it does where dates move on or rows come in clumps."""
        days = list(self._tallies(measure).values()) if measure in _BURSTY else []
        pairs = zip(days, days[len(days) // 4 :], strict=False)
        return median([_greatest_rise(old, new) for old, new in pairs if new.counts] or [0])

    def moved_hours(self) -> str | None:
        """Name the six hours that have changed most, if another clock fits the day far better than the usual."""
        tallies = self.column.tallies["hours"].counts, self.total("hours")
        today, usual = (np.array([each.get(str(hour), 0) for hour in range(24)]) for each in tallies)
        shares = usual / max(usual.sum(), 1)
        fits = np.correlate(np.tile(np.log(shares + _RAREST_HOUR), 2), today)  # under each shift
        seen, expected = (np.convolve(each, np.ones(6), "valid") for each in (today / today.sum(), shares))
        first = np.abs(np.sqrt(seen) - np.sqrt(expected)).argmax()
        return f"{first}-{first + 6}" if max(fits) - fits[0] > _CLOCK_EVIDENCE else None

    @cached_property
    def counts_up(self) -> bool:
        """Whether it rises or falls with nearly every day, as a serial number does."""
        middles = [median(each.quantiles) for each in self.columns.values() if each.quantiles]
        steps = Counter((a < b) - (a > b) for a, b in pairwise(middles))
        return max(steps[1], steps[-1]) > 0.85 * len(middles)

    @cached_property
    def moves_on(self) -> bool:
        """Whether it has one value a day, which goes with the day, as a batch's name or a month's number does."""
        lone = {day: value for day, each in self.days.items() if (value := _lone(each)) is not None}
        if len(lone) <= 0.8 * len(self.days) or not self.today or (today := _lone(self.today)) is None:
            return False
        changes = sum(a != b for a, b in pairwise(lone.values()))
        if changes > 2 and max(Counter(lone.values()).values()) < 0.8 * len(lone):
            return True
        last = max(lone)
        return bool(_calendar_parts(lone[last], date.fromordinal(last)) & _calendar_parts(today, self.day))


def _greatest_rise(old: Tally, new: Tally) -> float:
    before = {label: old.counts.get(label, old.unlisted) / old.of for label in new.counts}
    return max(stretch(count / new.of) - stretch(before[label]) for label, count in new.counts.items())


def _lone(values: Tally) -> str | None:
    return next(iter(values.counts)) if len(values.counts) == 1 and not values.unlisted else None


def _calendar_parts(label: str, day: date) -> set[str]:
    """Name the parts of the date that a value spells."""
    parts = {part: day.strftime(part) for part in _CALENDAR} | {"quarter": str((day.month + 2) // 3)}
    spelt = label.lower().removesuffix(".0").removeprefix("q").lstrip("0")
    return {part for part, text in parts.items() if text.lower().lstrip("0") == spelt}
