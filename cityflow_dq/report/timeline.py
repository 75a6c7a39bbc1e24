"""The time axis that the grids and the charts share."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import groupby, pairwise

from cityflow_dq.partitions import WHOLE_TABLE, Grain, Partition
from cityflow_dq.report.facts import ATTENTION, Cell

LONGEST_GAP = 62  # partitions; a longer gap is cut out, or one row dated 2009 would squeeze all the rest
MOST_HOURS = 14 * 24  # with more hours than this, a column stands for a whole day
_CUT_SLOTS = 4
_MOST_TICKS = 5  # as many labels as fit on a phone
_FEWEST_TICKS = 3
_BLANK = Cell("blank")
_CELL_LOOKS = (*ATTENTION, "moved", "quarantined", "pass", "not_evaluated", "blank")  # worst first

# Where an axis can have labels, coarsest first: at the start of each such period, and in this format.
_TICKS: list[tuple[Callable[[datetime], object], str]] = [
    (lambda at: at.year, "{0:%Y}"),
    (lambda at: (at.month - 1) // 3, "{0:%b %Y}"),
    (lambda at: at.month, "{0:%b %Y}"),
    (lambda at: at.day >= 15, "{0.day} {0:%b}"),
    (lambda at: at.date(), "{0.day} {0:%b}"),
    (lambda at: at.hour // 6, "{0:%H}:00"),
    (lambda at: at.hour, "{0:%H}:00"),
]


@dataclass(frozen=True)
class Timeline:
    """Partitions in a row. Each has a slot, and each column of a grid or a chart shows one slot or a day's."""

    grain: Grain
    slots: list[Partition]  # empty where a gap was cut out

    @classmethod
    def of(cls, grain: Grain, built: Iterable[Partition]) -> "Timeline":
        partitions = list(filter(None, built))
        slots = partitions[:1]
        for before, partition in pairwise(partitions):
            is_cut = grain.shift(before, LONGEST_GAP + 1) < partition
            slots += [*[""] * _CUT_SLOTS, partition] if is_cut else grain.between(before, partition)[1:]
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
        """Give the middle of a column, as a percentage of the axis."""
        return round(100 * (column + 0.5) / len(self.columns), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Label the starts of the longest period that occurs a few times, leaving out labels that would touch."""
        grain = self.grain
        steps = [
            (column, grain.start(grain.shift(grain.at(start), -1)), start)
            for column, start in enumerate(self._starts)
            if start
        ]
        found: list[tuple[int, str]] = []
        for period, form in _TICKS[: {"hour": None, "month": 3}.get(grain.length, 5)]:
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
        """Give each heading of a grid, with the number of columns under it."""
        labels = (self._grid_formats[0].format(start) if start else "…" for start in self._starts)
        return [(label, len(list(same))) for label, same in groupby(labels)]

    def numbers(self) -> list[str]:
        """Give each column's hour, day or month."""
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
