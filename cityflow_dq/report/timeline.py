"""Days laid out: along the axis that the grid and the charts share, and as a calendar."""

from calendar import Calendar
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import groupby, pairwise

from cityflow_dq.days import days_between, month_of
from cityflow_dq.report.facts import ATTENTION, Cell
from cityflow_dq.results import Day

LONGEST_GAP_DAYS = 62  # a longer one is cut out, or one day dated 2009 would squeeze all the rest
_CUT_SLOTS = 4
_BLANK = Cell("blank")
_MOST_TICKS = 5  # as many as fit on a phone


@dataclass(frozen=True)
class Timeline:
    slots: list[date | None]  # None where a gap was cut out

    @classmethod
    def of(cls, built: Iterable[Day]) -> "Timeline":
        days = [day for day in built if day]
        slots: list[date | None] = [*days[:1]]
        for before, day in pairwise(days):
            gap = days_between(before, day)[1:-1]
            slots += [*gap, day] if len(gap) <= LONGEST_GAP_DAYS else [*[None] * _CUT_SLOTS, day]
        return cls(slots)

    def percent(self, slot: float) -> float:
        return round(100 * (slot + 0.5) / len(self.slots), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Put labels at the finest round dates of which few enough fall on the axis."""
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

    def runs(self, cells: Mapping[Day, Cell], *, linked: bool) -> list[tuple[Cell, int, Day]]:
        """Lay out a grid's row: each cell and how long it lasts. If `linked`, a problem stands alone, with its day."""

        def keyed(day: Day) -> tuple[Cell, Day]:
            cell = cells.get(day, _BLANK)
            return cell, day if cell.note or (linked and cell.look in ATTENTION) else None

        return [(cell, len(list(same)), day) for (cell, day), same in groupby(self.slots, keyed)]


def calendar(days: Iterable[Day]) -> dict[int, dict[date, list[date | None]]]:
    """Lay out the months of these days by year, newest first, in weeks that start on Monday."""
    years: dict[int, dict[date, list[date | None]]] = {}
    for month in sorted({month_of(day) for day in days if day}):
        numbers = Calendar().itermonthdays(month.year, month.month)
        years.setdefault(month.year, {})[month] = [month.replace(day=n) if n else None for n in numbers]
    return dict(reversed(years.items()))
