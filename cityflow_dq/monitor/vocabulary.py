"""What a column's earlier days say about the values that it takes."""

from collections import Counter
from collections.abc import Mapping
from datetime import date
from functools import cached_property
from itertools import pairwise
from statistics import median

from cityflow_dq.engine.profile import ALL, FEW, Tally
from cityflow_dq.monitor.figures import Figures
from cityflow_dq.monitor.window import FEWEST_POINTS

_CALENDAR = ("%Y", "%m", "%d", "%V", "%b", "%B", "%Y-%m", "%Y%m")


class Vocabulary:
    def __init__(self, name: str, day: date, today: Figures, past: Mapping[int, Figures]) -> None:
        self.day, self.today = day, today.columns[name].tallies.get("value")
        self.columns = {ordinal: each.columns[name] for ordinal, each in past.items() if name in each.columns}
        self.days = {n: each.tallies["value"] for n, each in self.columns.items() if "value" in each.tallies}

    @cached_property
    def unseen(self) -> dict[str, int]:
        """The counts of today's values that no earlier day has, if those days list all of theirs."""
        complete = sum(not each.unlisted for each in self.days.values())
        if not self.today or complete < max(FEWEST_POINTS, 0.8 * len(self.days)):
            return {}
        new = set(self.today.counts).difference(*(each.counts for each in self.days.values()))
        return {label: count for label, count in self.today.counts.items() if label in new}

    @cached_property
    def arrivals(self) -> dict[int, int]:
        """Each day's rows with a value not seen before it, but for the first days, when everything is new."""
        known: set[str] = set()
        found = []
        for day, each in self.days.items():
            found.append((day, sum(each.counts[label] for label in each.counts.keys() - known)))
            known.update(each.counts)
        return dict(found[len(found) // 3 :])

    @property
    def size(self) -> int:
        return len(set[str]().union(*(each.counts for each in self.days.values())))

    @property
    def is_closed(self) -> bool:
        """Whether it keeps to a few values. One that came in numbers was an incident; one alone opens the set."""
        if self.size > 2 * FEW or sum(map(bool, self.arrivals.values())) > 2:
            return False
        rows = sum((Counter(each.counts) for each in self.days.values()), Counter[str]())
        return min(rows.values()) > 1

    @cached_property
    def churns(self) -> bool:
        """Whether its common values come and go, as dates and campaigns do."""
        if not self.days or sum(map(bool, self.arrivals.values())) <= len(self.arrivals) / 2:
            return False
        *earlier, last = self.days.values()
        old = set[str]().union(*(each.counts for each in earlier[:7]))
        return sum(n for label, n in last.counts.items() if label not in old) >= sum(last.counts.values()) / 5

    @cached_property
    def top_share(self) -> float:
        tallies = (self.columns[day].tallies["commonest"] for day in self.days)
        return median(each.counts[ALL] / each.of for each in tallies)

    @cached_property
    def counts_up(self) -> bool:
        """Whether it rises or falls with nearly every day, as a serial number does."""
        middles = [
            each.quantiles[len(each.quantiles) // 2] for each in self.columns.values() if each.quantiles
        ]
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


def _lone(values: Tally) -> str | None:
    return next(iter(values.counts)) if len(values.counts) == 1 and not values.unlisted else None


def _calendar_parts(label: str, day: date) -> set[str]:
    """Name the parts of the date that a value spells."""
    parts = {part: day.strftime(part) for part in _CALENDAR} | {"quarter": str((day.month + 2) // 3)}
    spelt = label.lower().removesuffix(".0").removeprefix("q").lstrip("0")
    return {part for part, text in parts.items() if text.lower().lstrip("0") == spelt}
