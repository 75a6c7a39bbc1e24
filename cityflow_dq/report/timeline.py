"""The time axis that the grids and the charts share."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import groupby, pairwise

from cityflow_dq.partitions import WHOLE_TABLE, Grain, Partition
from cityflow_dq.report.facts import ATTENTION, Cell

_LONGEST_GAP = 62  # partitions; a longer gap is cut out, or one row dated 2009 would squeeze all the rest
MOST_HOURS = 14 * 24  # with more hours than this, a column stands for a whole day
_CUT_SLOTS = 4  # the width of the break that is left where a gap was cut out
_MOST_TICKS = 5  # as many labels as fit on a phone
_FEWEST_TICKS = 3  # with fewer, a finer period is labelled
_BLANK = Cell("blank")
_CELL_LOOKS = (*ATTENTION, "moved", "quarantined", "pass", "not_evaluated", "blank")  # worst first

# The periods whose starts an axis can label, coarsest first: what changes with each period, and the label's format.
_Period = tuple[Callable[[datetime], object], str]
_MONTHS_AND_LONGER: list[_Period] = [
    (lambda at: at.year, "{0:%Y}"),
    (lambda at: (at.month - 1) // 3, "{0:%b %Y}"),
    (lambda at: at.month, "{0:%b %Y}"),
]
_DAYS: list[_Period] = [(lambda at: at.day >= 15, "{0.day} {0:%b}"), (lambda at: at.date(), "{0.day} {0:%b}")]
_HOURS: list[_Period] = [(lambda at: at.hour // 6, "{0:%H}:00"), (lambda at: at.hour, "{0:%H}:00")]


@dataclass(frozen=True)
class Timeline:
    """Partitions in time order, one in each slot. A column of a grid or chart shows one slot, or a day of hours."""

    grain: Grain
    slots: list[Partition]  # empty where a gap was cut out

    @classmethod
    def of(cls, grain: Grain, built: Iterable[Partition]) -> "Timeline":
        partitions = list(filter(None, built))
        slots = partitions[:1]
        for before, partition in pairwise(partitions):
            if grain.shift(before, _LONGEST_GAP + 1) < partition:
                slots += [""] * _CUT_SLOTS + [partition]
            else:
                slots += grain.between(before, partition)[1:]
        return cls(grain, slots)

    @property
    def merges_hours(self) -> bool:
        return self.grain.length == "hour" and len(self.slots) > MOST_HOURS

    @cached_property
    def columns(self) -> list[list[int]]:
        """The slots of each column."""
        slots = range(len(self.slots))
        if not self.merges_hours:
            return [[slot] for slot in slots]
        return [list(same_day) for _, same_day in groupby(slots, lambda slot: self.slots[slot][:10])]

    @cached_property
    def _starts(self) -> list[datetime | None]:
        firsts = (self.slots[column[0]] for column in self.columns)
        return [self.grain.start(first) if first else None for first in firsts]

    def percent(self, column: int) -> float:
        """Return the middle of a column, as a percentage of the axis."""
        return round(100 * (column + 0.5) / len(self.columns), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Label the starts of the longest period that occurs a few times, leaving out labels that would touch."""
        grain = self.grain
        # Each column, with the start of the partition before it and its own.
        steps = [
            (column, grain.start(grain.shift(grain.at(start), -1)), start)
            for column, start in enumerate(self._starts)
            if start
        ]
        shorter = {"month": [], "hour": _DAYS + _HOURS}.get(grain.length, _DAYS)
        for period, form in _MONTHS_AND_LONGER + shorter:
            found = [
                (column, form.format(at)) for column, before, at in steps if period(before) != period(at)
            ]
            if len(found) >= _FEWEST_TICKS:
                break
        ticks: list[tuple[float, str]] = []
        for column, label in found:
            if not ticks or self.percent(column) - ticks[-1][0] >= 90 / _MOST_TICKS:
                ticks.append((self.percent(column), label))
        return ticks

    @property
    def _grid_formats(self) -> tuple[str, str]:
        """The formats of a grid's headings, and of the numbers under them."""
        if self.grain.length == "hour" and not self.merges_hours:
            return "{0.day} {0:%b}", "{0.hour}"
        return ("{0:%Y}", "{0.month}") if self.grain.length == "month" else ("{0:%b %Y}", "{0.day}")

    def headings(self) -> list[tuple[str, int]]:
        """Return each heading of a grid, with the number of columns under it."""
        labels = (self._grid_formats[0].format(start) if start else "…" for start in self._starts)
        return [(label, len(list(same))) for label, same in groupby(labels)]

    def numbers(self) -> list[str]:
        """Return each column's hour, day or month."""
        return [self._grid_formats[1].format(start) if start else "" for start in self._starts]

    def runs(
        self, cells: Mapping[Partition, Cell], linked: Container[Partition]
    ) -> list[tuple[Cell, int, Partition]]:
        """Lay out a grid's row as runs of equal cells. A problem in a `linked` partition is a run of its own."""

        def worst(column: list[int]) -> tuple[Cell, Partition]:
            partitions = (self.slots[slot] for slot in column)
            partition = min(partitions, key=lambda each: _CELL_LOOKS.index(cells.get(each, _BLANK).look))
            cell = cells.get(partition, _BLANK)
            if partition in linked and (cell.note or cell.look in ATTENTION):
                return cell, partition
            return Cell(cell.look), WHOLE_TABLE

        return [(cell, len(list(same)), key) for (cell, key), same in groupby(self.columns, worst)]
