"""Elapsed time between two wall-clock times, across changes of the clock."""

from datetime import date, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

from cityflow_dq.sql import literal

# The days for which it is known in advance whether the clock changes: 2000 to 2045. Others take the slow path.
_FIRST, _DAYS = datetime(2000, 1, 3), 7 * 2400
_SHIFT = 3 * 3600 * 10**6  # in microseconds; longer than any daylight-saving change


def is_steady(first: date, last: date, zone: str) -> bool:
    """Tell whether the clock is known not to change from one day to another."""
    start, stop = ((day - _FIRST.date()).days for day in (first, last))
    return start >= 0 and stop < _DAYS and "0" not in _steady_days(zone)[start : stop + 1]


def steady_minutes(start: str, end: str) -> str:
    """Give SQL for `elapsed_minutes` where the clock does not change. It is far quicker to plan."""
    return f"(({_difference(start, end)}) / 60e6)"


def elapsed_minutes(start: str, end: str, zone: str, offsets: tuple[str, str] = ("NULL", "NULL")) -> str:
    """Give SQL for the minutes from `start` to `end`.

    A time that the clock repeats or skips has two readings. Of the pairs of readings, this takes the one
    with the shortest duration that is not negative, or else the least negative. `offsets` is SQL for
    the two times' UTC offsets in seconds; a time whose offset is known has only that reading.
    """
    plain = _difference(start, end)
    start, end = f"{start}::TIMESTAMP", f"{end}::TIMESTAMP"
    # Wrapping the readings in a list lets a lambda name them, so their slow-to-plan SQL appears only once.
    readings = _readings("wall", zone)
    if offsets != ("NULL", "NULL"):
        known = f"epoch_us(wall) - [{', '.join(offsets)}][nth] * 1000000::BIGINT"
        readings = f"if({known} IS NULL, {readings}, [{known}])"
    both = f"[list_transform([{start}, {end}], lambda wall, nth: {readings})]"
    pairs = "flatten(list_transform(r[2], lambda finish: list_transform(r[1], lambda start: finish - start)))"
    best = f"list_reduce({pairs}, lambda a, b: if(least(a, b) >= 0, least(a, b), greatest(a, b)))"
    exact = f"list_transform({both}, lambda r: {best})[1]"
    # Zone arithmetic is far slower than a subtraction, so it is kept for the days that need it.
    is_simple = f"abs({plain}) < 86400000000 AND {_steady(start, zone)}"
    return f"(CASE WHEN {is_simple} THEN {plain} WHEN {plain} IS NOT NULL THEN {exact} END / 60e6)"


def _difference(start: str, end: str) -> str:
    return f"epoch_us({end}::TIMESTAMP) - epoch_us({start}::TIMESTAMP)"


def _readings(time: str, zone: str) -> str:
    """Give SQL for the instants, in microseconds, that a wall-clock time can mean."""
    at = f"timezone({literal(zone)}, "
    by_offsets_around = f"""list_transform([-{_SHIFT}, {_SHIFT}],
        lambda shift: epoch_us({at}{time} + to_microseconds(shift))) - shift)"""
    skipped = f"{at}{at}{time})) != {time}"
    return f"list_filter({by_offsets_around}, lambda it: {at}make_timestamptz(it)) = {time} OR {skipped})"


def _steady(time: str, zone: str) -> str:
    """Give SQL that is true when the clock changes neither on the time's day nor on those beside it."""
    day = f"({time}::DATE - DATE '{_FIRST.date()}')"
    known = f"{day} BETWEEN 0 AND {_DAYS - 1}"
    return f"CASE WHEN {known} THEN get_bit('{_steady_days(zone)}'::BIT, {day}::INT) = 1 ELSE false END"


@cache
def _steady_days(zone: str) -> str:
    """Give one bit for each day from `_FIRST`, which is 1 if the clock does not change near that day."""
    offset, minute = ZoneInfo(zone).utcoffset, timedelta(minutes=1)

    def steady(first: int, days: int) -> bool:
        start, end = _FIRST + timedelta(first - 1) - minute, _FIRST + timedelta(first + days + 1) + minute
        return offset(start) == offset(end.replace(fold=1))

    weeks = range(0, _DAYS, 7)
    return "".join(
        "1" * 7 if steady(week, 7) else "".join(str(int(steady(week + n, 1))) for n in range(7))
        for week in weeks
    )
