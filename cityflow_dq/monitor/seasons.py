"""What like days of the past show: the same season last year, and the turn of earlier months."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from statistics import median

from cityflow_dq.days import month_end
from cityflow_dq.monitor.holidays import SATURDAY, occasion_of

YEAR = timedelta(weeks=52)
MEMORY_DAYS = 460  # as far back as a precedent and its level may lie
SEASON_REACH = 7  # days to each side of a year ago
SEASON_DAYS = 3  # of those, how many make a season
MONTHS = timedelta(days=100)


@dataclass(frozen=True)
class Precedent:
    value: float
    level: float  # of the same weekday in the weeks before it
    when: str


def precedent(
    day: date, holidays: str | None, value_on: Callable[[date], float | None], side: float
) -> Precedent | None:
    """Find how far to one side (the sign of `side`) a series went on days that are like this one."""
    value_on = cache(value_on)

    def nth_furthest(days: list[date], nth: int, when: str) -> Iterator[Precedent]:
        found = []
        for then in days:
            if (value := value_on(then)) is not None:
                weeks = (value_on(then - timedelta(weeks=back)) for back in range(2, 9))
                after = (value_on(then + timedelta(weeks=on)) for on in range(1, 4))
                usual = [x for x in weeks if x is not None] or [x for x in after if x is not None]
                found += [Precedent(value, median(usual), when)] if usual else []
        yield from sorted(found, key=reach, reverse=True)[nth - 1 : nth]

    def reach(each: Precedent) -> float:
        return side * (each.value - each.level)

    if day < date.min + 2 * YEAR:
        return None
    season = [day - YEAR + timedelta(step) for step in range(-SEASON_REACH, SEASON_REACH + 1)]
    found = [
        *nth_furthest(season, SEASON_DAYS, "at this time last year"),
        *nth_furthest(_anniversaries(day, holidays), 1, "on this day last year"),
    ]
    for place in sorted(_places_in_month(day)):
        earlier = (day - timedelta(back) for back in range(20, MONTHS.days))
        alike = [each for each in earlier if place in _places_in_month(each)]
        found += nth_furthest(alike, 2, "at the turn of earlier months")
    return max(found, key=reach, default=None)


def _anniversaries(day: date, holidays: str | None) -> list[date]:
    """List last year's days with the same weekday, the same date or the same holiday."""
    near = [day - YEAR + timedelta(step) for step in range(-35, 36)]
    occasion = occasion_of(day, holidays)
    return [
        each
        for each in near
        if each == day - YEAR
        or (each.month, each.day) == (day.month, day.day)
        or (occasion and occasion.is_holiday and occasion_of(each, holidays) == occasion)
    ]


@cache
def _places_in_month(day: date) -> set[str]:
    left = (month_end(day) - day).days
    places = {f"{left} left"} if left < 3 else {f"day {day.day}"} if day.day < 3 else set()
    if day.weekday() < SATURDAY and left <= (2 if day.weekday() == SATURDAY - 1 else 0):
        places.add("last working day")
    if day.weekday() < SATURDAY and day.day <= (3 if day.weekday() == 0 else 1):
        places.add("first working day")
    return places
