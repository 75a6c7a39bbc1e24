"""The calendar: a square for each partition, arranged to suit the partitions' length."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from cityflow_dq.days import days_between, month_end
from cityflow_dq.partitions import Grain, Partition
from cityflow_dq.report.facts import LOOKS, DatasetFacts
from cityflow_dq.report.timeline import MOST_HOURS

_WORST_FIRST = list(LOOKS)


class Square(NamedTuple):
    label: str
    look: str = "outside"  # by default, it lies outside the dataset's range
    title: str = ""
    partition: Partition = ""  # the square links to this partition's details


@dataclass(frozen=True)
class Year:
    """The squares of each month of a year, and how many partitions have each look."""

    months: dict[date, list[Square]]
    counts: dict[str, int]


@dataclass(frozen=True)
class Calendar:
    """Days are shown as months. Hours have a strip for each day, and weeks and months one for each year."""

    strips: dict[str, list[Square]]  # by heading, newest first
    years: dict[str, Year]  # newest first


def calendar_of(grain: Grain, facts: DatasetFacts) -> Calendar | None:
    partitions = list(filter(None, facts.looks))
    if not partitions:
        return None
    if grain.length == "day":
        return Calendar({}, _years(facts, partitions))
    if grain.length == "hour":
        return _calendar_of_hours(grain, facts, partitions)
    label = "{0:%b}" if grain.length == "month" else "{0.day} {0:%b}"
    strips = {}
    for year in reversed(_grouped(partitions, _year)):
        overlapping = grain.overlapping(date(int(year), 1, 1), date(int(year), 12, 31))
        own = [each for each in overlapping if _year(each) == year]
        strips[year] = [_square(facts, each, label.format(grain.start(each))) for each in own]
    return Calendar(strips, {})


def _calendar_of_hours(grain: Grain, facts: DatasetFacts, partitions: list[Partition]) -> Calendar:
    """Show the latest built days hour by hour. If there are more days, also show them all as months."""
    days = list(_grouped(partitions, _day))
    last_built = _day(max(facts.built, default=partitions[-1]))
    latest = [day for day in reversed(days) if day <= last_built][: MOST_HOURS // 24]
    strips = {}
    for day in latest:
        hours = grain.between(*grain.parse(day))
        strips[f"{date.fromisoformat(day):%a} {day}"] = [_square(facts, hour, hour[11:13]) for hour in hours]
    return Calendar(strips, _years(facts, partitions) if len(days) > len(strips) else {})


def _day(partition: Partition) -> str:
    return partition[:10]


def _year(partition: Partition) -> str:
    return partition[:4]


def _grouped(partitions: Iterable[Partition], key: Callable[[Partition], str]) -> dict[str, list[Partition]]:
    groups: dict[str, list[Partition]] = {}
    for partition in partitions:
        groups.setdefault(key(partition), []).append(partition)
    return groups


def _square(facts: DatasetFacts, partition: Partition, label: str) -> Square:
    if not (look := facts.looks.get(partition)):
        return Square(label)
    built = facts.built.get(partition)
    words = ", ".join([built.status, *built.remarks]) if built else look
    return Square(label, look, f"{partition}: {words}", partition)


def _years(facts: DatasetFacts, partitions: list[Partition]) -> dict[str, Year]:
    by_day = _grouped(partitions, _day)

    def square(day: date) -> Square:
        """Show a day as its partition, or as the worst of its hours."""
        if not (own := by_day.get(str(day))):
            return Square(str(day.day))
        worst = min(own, key=lambda each: _WORST_FIRST.index(facts.looks[each]))
        if len(own) == 1:
            return _square(facts, worst, str(day.day))
        counts = Counter(LOOKS[facts.looks[each]] for each in own)
        words = ", ".join(f"{count} {word}" for word, count in counts.items())
        return Square(str(day.day), facts.looks[worst], f"{day}: {words}", worst)

    years = {}
    for year, own in reversed(_grouped(partitions, _year).items()):
        months = {}
        for month in _grouped(own, lambda each: each[:7]):
            first = date.fromisoformat(f"{month}-01")
            blanks = [Square("")] * first.weekday()  # so that each week starts on Monday
            months[first] = [*blanks, *map(square, days_between(first, month_end(first)))]
        years[year] = Year(months, facts.counts(own))
    return years
