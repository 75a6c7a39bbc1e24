"""Days laid out: along the axis that the grid and the charts share, and as a calendar."""

from calendar import Calendar
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import groupby, pairwise

from cityflow_dq.days import days_between, month_of
from cityflow_dq.report.facts import ATTENTION, Point
from cityflow_dq.results import Day

LONGEST_GAP_DAYS = 62  # a longer one is cut out, or one day dated 2009 would squeeze all the rest
_CUT_SLOTS = 4
_MOST_TICKS = 5  # as many as fit on a phone


@dataclass(frozen=True)
class Timeline:
    slots: list[date | None]  # None where a gap was cut out
    gaps: list[tuple[date, date]]  # the first and last day of each stretch that has no build

    @classmethod
    def of(cls, built: Iterable[Day]) -> "Timeline":
        days = [day for day in built if day]
        slots: list[date | None] = [*days[:1]]
        gaps = []
        for before, day in pairwise(days):
            if missing := (day - before).days - 1:
                gaps.append((before + date.resolution, day - date.resolution))
                slots += days_between(*gaps[-1]) if missing <= LONGEST_GAP_DAYS else [None] * _CUT_SLOTS
            slots.append(day)
        return cls(slots, gaps)

    @property
    def missing_days(self) -> int:
        return sum((last - first).days + 1 for first, last in self.gaps)

    def percent(self, slot: float) -> float:
        return round(100 * (slot + 0.5) / len(self.slots), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Labels at the finest round dates of which few enough fall on the axis."""
        days = [(slot, day) for slot, day in enumerate(self.slots) if day]
        found = [(slot, f"{day.day} {day:%b}") for slot, day in days]
        if len(found) > 4 * _MOST_TICKS:
            found = [(slot, f"{day.day} {day:%b}") for slot, day in days if day.day in (1, 15)]
        for months in (1, 3, 6, 12):
            starts = [(slot, day) for slot, day in days if day.day == 1 and (day.month - 1) % months == 0]
            if len(found) > _MOST_TICKS and len(starts) > 1:
                found = [
                    (slot, f"{day:%b} {day.year}" if months < 12 else str(day.year)) for slot, day in starts
                ]
        ticks: list[tuple[float, str]] = []
        for slot, label in found:
            if not ticks or self.percent(slot) - ticks[-1][0] >= 90 / _MOST_TICKS:
                ticks.append((self.percent(slot), label))
        return ticks

    def month_spans(self) -> list[tuple[date | None, int]]:
        by_month = groupby(self.slots, lambda day: day and month_of(day))
        return [(month, len(list(days))) for month, days in by_month]

    def runs(self, points: Mapping[Day, Point], *, linked: bool) -> list[tuple[str, int, Day]]:
        """A grid row: each status and how long it lasts. If `linked`, a problem is one cell, with its day."""

        def cell(day: Day) -> tuple[str, Day]:
            status = points[day].status if day and day in points else "missing" if day else "cut"
            return status, day if linked and status in ATTENTION else None

        return [(status, len(list(same)), day) for (status, day), same in groupby(self.slots, cell)]


def calendar(built: Iterable[Day]) -> dict[int, dict[date, list[date | None]]]:
    """For each year, newest first, the months that have a build, in weeks that start on Monday."""
    years: dict[int, dict[date, list[date | None]]] = {}
    for month in sorted({month_of(day) for day in built if day}):
        numbers = Calendar().itermonthdays(month.year, month.month)
        years.setdefault(month.year, {})[month] = [month.replace(day=n) if n else None for n in numbers]
    return dict(reversed(years.items()))
