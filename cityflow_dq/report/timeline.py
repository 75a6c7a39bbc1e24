"""Days laid out: along the axis that the grid and the charts share, and as a calendar."""

from calendar import Calendar
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import groupby, pairwise

from cityflow_dq.days import days_between, month_of
from cityflow_dq.partitions import WHOLE_TABLE, Grain, Partition, day_of
from cityflow_dq.report.facts import ATTENTION, Cell, Facts

LONGEST_GAP = 62  # a longer one is cut out, or one day dated 2009 would squeeze all the rest
_CUT_SLOTS = 4
_BLANK = Cell("blank")
_LOOKS = ("", "pass", "waived", "missing", "warn", "stale", "withdrawn", "fail")  # the least worrying first
_MOST_TICKS = 5  # as many as fit on a phone


@dataclass(frozen=True)
class Timeline:
    slots: list[Partition]  # empty where a gap was cut out

    @classmethod
    def of(cls, grain: Grain, built: Iterable[Partition]) -> "Timeline":
        partitions = list(filter(None, built))
        slots = partitions[:1]
        for before, partition in pairwise(partitions):
            is_cut = grain.shift(before, LONGEST_GAP + 1) < partition
            slots += [*[""] * _CUT_SLOTS, partition] if is_cut else grain.between(before, partition)[1:]
        return cls(slots)

    @property
    def days(self) -> list[date | None]:
        return list(map(day_of, self.slots))

    def percent(self, slot: float) -> float:
        return round(100 * (slot + 0.5) / len(self.slots), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Put labels at the finest round dates of which few enough fall on the axis."""
        days = [
            (slot, day) for slot, day in enumerate(self.days) if day and self.slots[slot][11:13] in ("", "00")
        ]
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
        by_month = groupby(self.days, lambda day: day and month_of(day))
        return [(month, len(list(days))) for month, days in by_month]

    def runs(self, cells: Mapping[Partition, Cell], *, linked: bool) -> list[tuple[Cell, int, Partition]]:
        """Lay out a grid's row: each cell and how long it lasts. If `linked`, a problem stands alone, with its day."""

        def keyed(day: Partition) -> tuple[Cell, Partition]:
            cell = cells.get(day, _BLANK)
            return cell, day if cell.note or (linked and cell.look in ATTENTION) else WHOLE_TABLE

        return [(cell, len(list(same)), day) for (cell, day), same in groupby(self.slots, keyed)]


def calendar(days: Iterable[date]) -> dict[int, dict[date, list[date | None]]]:
    """Lay out the months of these days by year, newest first, in weeks that start on Monday."""
    years: dict[int, dict[date, list[date | None]]] = {}
    for month in sorted({month_of(day) for day in days if day}):
        numbers = Calendar().itermonthdays(month.year, month.month)
        years.setdefault(month.year, {})[month] = [month.replace(day=n) if n else None for n in numbers]
    return dict(reversed(years.items()))


def partitions_by_day(grain: Grain, facts: Facts) -> dict[date, Partition]:
    """Give the partition that stands for each date in the calendar: of a day's hours, the most worrying."""

    def worry(partition: Partition) -> int:
        look = (
            facts.days[partition].look
            if partition in facts.days
            else "missing"
            if partition in facts.missing
            else ""
        )
        return _LOOKS.index(look)

    partitions = sorted(filter(None, [*facts.days, *facts.missing, *facts.empty]), key=worry)
    return {day: partition for partition in partitions for day in days_between(*grain.days(partition))}
