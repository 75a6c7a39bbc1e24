"""How a month's trips fall into its days and hours."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, time
from itertools import accumulate, pairwise
from random import Random
from zoneinfo import ZoneInfo

from cityflow_dq.days import days_between, month_end

_WEEK = (0.86, 0.97, 1.04, 1.11, 1.06, 1.07, 0.89)  # from Monday
_HOLIDAY = 0.74
_DAILY_NOISE = 0.025
_WORKDAY_HOURS = (16, 8, 4, 3, 3, 7, 16, 33, 46, 48, 49, 51, 55, 56, 62, 65, 65, 72, 76, 63, 57, 56, 50, 35)
_WEEKEND_HOURS = (48, 41, 29, 18, 8, 5, 9, 12, 18, 33, 43, 51, 58, 59, 62, 63, 65, 63, 64, 59, 49, 48, 46, 44)


def hourly_weights(month: date, seed: int) -> dict[datetime, float]:
    """How busy each wall-clock hour is."""
    from holidays import country_holidays

    holidays = country_holidays("US", years=month.year)
    weights = {}
    for day in days_between(month, month_end(month)):
        noise = 1 + _DAILY_NOISE * (2 * Random(f"{seed} {day}").random() - 1)
        level = _WEEK[day.weekday()] * (_HOLIDAY if day in holidays else 1) * noise
        shape = _WEEKEND_HOURS if day.weekday() >= 5 or day in holidays else _WORKDAY_HOURS
        for hour, weight in enumerate(shape):
            if _exists(start := datetime.combine(day, time(hour))):
                weights[start] = level * weight / sum(shape)
    return weights


def apportion(total: int, weights: Iterable[float]) -> list[int]:
    """Whole numbers in proportion to the weights, which add up to exactly `total`."""
    running = list(accumulate(weights, initial=0.0))
    return [end - start for start, end in pairwise(round(total * part / running[-1]) for part in running)]


def _exists(wall_clock: datetime) -> bool:
    """False in the hour that daylight saving skips."""
    zone = ZoneInfo("America/New_York")
    return wall_clock.replace(tzinfo=zone).astimezone(UTC).astimezone(zone).hour == wall_clock.hour
