"""Days and months."""

import re
from calendar import monthrange
from collections.abc import Iterable
from datetime import date, timedelta
from functools import cache
from itertools import groupby


def month_of(day: date) -> date:
    return day.replace(day=1)


def month_end(day: date) -> date:
    return day.replace(day=monthrange(day.year, day.month)[1])


def named_days(month: date | None, day: date | None) -> list[date]:
    """The days that a file's name promises."""
    if day:
        return [day]
    return days_between(month, month_end(month)) if month else []


def days_between(first: date, last: date) -> list[date]:
    """Both ends included."""
    return [first + timedelta(n) for n in range((last - first).days + 1)]


def with_gaps_in_months(days: Iterable[date]) -> set[date]:
    """Add the days that lie between two of these in the same month."""
    by_month = (list(group) for _, group in groupby(sorted(days), month_of))
    return {day for its_days in by_month for day in days_between(its_days[0], its_days[-1])}


def parse_period(text: str) -> tuple[date, date]:
    """The first and last day of `2024-01-15` or `2024-01`."""
    try:
        if match := re.fullmatch(r"(\d{4})-(\d\d?)(?:-(\d\d?))?", text.strip()):
            first = date(int(match[1]), int(match[2]), int(match[3] or 1))
            return first, first if match[3] else month_end(first)
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not a day (2024-01-15) or a month (2024-01)")


def stretches(days: Iterable[date]) -> list[tuple[date, date]]:
    """The first and last day of each unbroken run of days."""
    found: list[tuple[date, date]] = []
    for day in sorted(set(days)):
        if found and (day - found[-1][1]).days == 1:
            found[-1] = (found[-1][0], day)
        else:
            found.append((day, day))
    return found


def name_days(days: Iterable[date | None]) -> str:
    """Name days by the stretch, so that a year without files is one line."""
    spans = stretches(day for day in days if day)
    named = (str(first) if first == last else f"{first} to {last}" for first, last in spans)
    return ", ".join(named) or "The table"


def is_public_holiday(code: str | None, day: date) -> bool:
    """Whether the day is a public holiday of a country (`US`) or a subdivision (`US-NY`)."""
    return code is not None and day in _public_holidays(code, day.year)


@cache
def _public_holidays(code: str, year: int) -> frozenset[date]:
    import holidays

    country, _, subdivision = code.upper().partition("-")
    try:
        return frozenset(holidays.country_holidays(country, subdiv=subdivision or None, years=year))
    except NotImplementedError:  # `lint` and the checks against history name an unknown code
        return frozenset()
