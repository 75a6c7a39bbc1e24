"""Public holidays and the days around them, when data is allowed to be less like itself."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from itertools import pairwise

from cityflow_dq.days import public_holidays
from cityflow_dq.errors import ContractError, Problem

SATURDAY = 5


@dataclass(frozen=True)
class Occasion:
    """A public holiday, or a day near the one that it names."""

    name: str
    is_holiday: bool


def occasion_of(day: date, code: str | None) -> Occasion | None:
    """What sets a day apart in the calendar of `code`, such as US or US-NY. None if it is ordinary."""
    return _occasions(code, day.year).get(day) if code else None


@cache
def _occasions(code: str, year: int) -> dict[date, Occasion]:
    if (names := public_holidays(code, year)) is None:
        advice = "Give an ISO country code in capitals, with a subdivision if you like: US, US-NY, GB-SCT."
        raise ContractError(Problem(f"there is no calendar for {code!r}. {advice}", key="holidays"))
    near = {day: name for holiday, name in names.items() for day in _around(holiday)}
    for first, second in pairwise(sorted(names)):
        if (gap := (second - first).days) <= 7:  # such as Christmas to New Year
            near |= {first + timedelta(step): names[first] for step in range(gap)}
    return {day: Occasion(name, is_holiday=day in names) for day, name in (near | names).items()}


def _around(holiday: date) -> list[date]:
    """The day on each side, and the weekend that it leads to."""
    days = []
    for step in (timedelta(-1), timedelta(1)):
        day = holiday + step
        days.append(day)
        while (day := day + step).weekday() >= SATURDAY:
            days.append(day)
    return days
