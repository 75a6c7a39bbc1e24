"""Days and months."""

import re
from calendar import monthrange
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta
from functools import cache
from itertools import groupby


def month_of(day: date) -> date:
    return day.replace(day=1)


def month_end(day: date) -> date:
    return day.replace(day=monthrange(day.year, day.month)[1])


def named_days(month: date | None, day: date | None) -> list[date]:
    """List the days that a file named for this day or month should cover."""
    if day:
        return [day]
    return days_between(month, month_end(month)) if month else []


def days_later(day: date, days: int) -> date:
    """Add days, stopping at the end of the calendar."""
    return day + timedelta(min(days, (date.max - day).days))


def days_between(first: date, last: date) -> list[date]:
    """List the days from the first to the last, both included."""
    return [first + timedelta(n) for n in range((last - first).days + 1)]


def with_gaps_in_months(days: Iterable[date]) -> set[date]:
    """Add the days that lie between two of these in the same month."""
    by_month = (list(group) for _, group in groupby(sorted(days), month_of))
    return {day for its_days in by_month for day in days_between(its_days[0], its_days[-1])}


def parse_period(text: str) -> tuple[date, date]:
    """Give the first and last day of `2024-01-15` or `2024-01`."""
    if match := re.fullmatch(r"(\d{4})-(\d\d?)(?:-(\d\d?))?", text.strip()):
        with suppress(ValueError):
            first = date(int(match[1]), int(match[2]), int(match[3] or 1))
            return first, first if match[3] else month_end(first)
    raise ValueError(f"{text!r} is not a day (2024-01-15) or a month (2024-01)")


@cache
def public_holidays(code: str, year: int) -> dict[date, str] | None:
    """Name the holidays of a country (`US`) or a subdivision (`US-NY`) in and around a year. None if it is unknown."""
    import holidays

    country, _, subdivision = code.partition("-")
    years = range(max(year - 1, date.min.year), min(year + 1, date.max.year) + 1)
    if re.fullmatch("[A-Z]{2,3}", country):  # the package would try any of its attributes as a country
        with suppress(NotImplementedError):
            return dict(holidays.country_holidays(country, subdiv=subdivision or None, years=years))
    return None
