"""Propose a table's time column, the length of its partitions, and the days on which it has no rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import pairwise
from statistics import median, mode
from typing import get_args

from cityflow_dq import sql
from cityflow_dq.authoring.sample import ENOUGH_ROWS, Sample, has_word
from cityflow_dq.contract.declaration import Weekday
from cityflow_dq.days import month_end
from cityflow_dq.partitions import Grain
from cityflow_dq.source.rows import Part

WEEKDAYS = get_args(Weekday)
_EVENT_WORDS = {"start", "started", "created", "event", "order", "ordered", "timestamp", "placed"}
_NOT_EVENT_WORDS = {"birth", "born", "dob", "birthday", "expires", "expiry", "due", "until", "valid"}
_STRAY_SHARE = 0.01  # of the rows at each end, whose times may be far from the others
_MOSTLY = 0.8  # a share that allows for a few late files and outages
_MIN_BUSY_HOURS = 0.3  # the share of hours that have rows, as in a working day
_MAX_DAYS_APART = 4  # on average, for days with rows to be worth daily partitions
_SHORT_SAMPLE_DAYS = 62  # in a sample this short, days with rows may lie further apart


@dataclass(frozen=True)
class Partitioning:
    time_column: str | None = None
    grain: Grain = field(default_factory=lambda: Grain("table"))
    closed_weekdays: Sequence[str] = ()  # on which the sample never has rows
    gaps: Sequence[str] = ()  # the other partitions without rows

    @property
    def key_sql(self) -> str:
        return self.grain.key_sql(sql.ident(self.time_column or ""))


def propose_partitioning(sample: Sample, files: Sequence[Part]) -> Partitioning:
    """Take the first time column that every row has, and that divides the rows into regular periods."""
    months = {file.month for file in files if file.month}
    times = [name for name, of in sample.types.items() if of in ("timestamp", "date")]
    for name in sorted(times, key=lambda name: not has_word(name, _EVENT_WORDS)):
        day = f"{sql.ident(name)}::DATE"
        rows_with_time = sample.count(f"year({day}) BETWEEN 1900 AND 2200")
        is_complete = sample.rows > 0 and rows_with_time == sample.rows
        if not is_complete or has_word(name, _NOT_EVENT_WORDS) or name in sample.personal:
            continue
        (first, middle, last), all_days = sample.aggregate(
            f"quantile_disc({day}, [{_STRAY_SHARE}, 0.5, {1 - _STRAY_SHARE}])", f"list(DISTINCT {day})"
        )
        if months and not min(months) <= middle <= month_end(max(months)):
            continue  # most of its times lie outside the months that the files are named for
        days = sorted(each for each in all_days if first <= each <= last)
        if grain := _grain(sample, name, days, len(months) > 1):
            return _with_empty_periods(sample, Partitioning(name, grain), first, last)
    return Partitioning()


def _grain(sample: Sample, name: str, days: list[date], spans_months: bool) -> Grain | None:
    """Choose the partitions' length from how far apart the `days` with rows lie. None means that none fits."""
    steps = [(later - earlier).days for earlier, later in pairwise(days)]
    usual_step, span = median(steps or [1]), sum(steps) + 1
    if usual_step == 7:
        return Grain("week", week_start=mode(day.weekday() for day in days))
    if 28 <= usual_step <= 31:
        return Grain("month")
    if sample.types[name] == "timestamp" and _is_hourly(sample, name):
        return Grain("hour")
    is_dense = span <= _MAX_DAYS_APART * len(days)
    if spans_months:
        return Grain("day" if is_dense else "month")
    # A date that is different in most rows, such as when each customer joined, does not divide a table.
    is_series = sample.rows >= 2 * len(days) or not sample.copies([name])
    return Grain("day") if span <= _SHORT_SAMPLE_DAYS or (is_dense and is_series) else None


def _is_hourly(sample: Sample, name: str) -> bool:
    """Tell whether each busy hour has its own file, or most hours have many rows stamped on the hour."""
    time = sql.ident(name)
    hour = f"date_trunc('hour', {time})"
    on_the_hour, hours, span, files, hours_of_files = sample.aggregate(
        f"bool_and({time} = {hour})",
        f"count(DISTINCT {hour})",
        f"date_diff('hour', min({time}), max({time})) + 1",
        f"count(DISTINCT {sql.SOURCE_FILE})",
        f"count(DISTINCT ({sql.SOURCE_FILE}, {hour}))",
    )
    has_hourly_files = files >= _MOSTLY * hours_of_files
    has_hourly_rows = on_the_hour and sample.rows >= ENOUGH_ROWS * hours and hours >= _MOSTLY * span
    return bool(hours > 1 and hours >= _MIN_BUSY_HOURS * span and (has_hourly_files or has_hourly_rows))


def _with_empty_periods(sample: Sample, found: Partitioning, first: date, last: date) -> Partitioning:
    (keys,) = sample.aggregate(f"list(DISTINCT {found.key_sql}::VARCHAR)")
    start, end = found.grain.bounds(first, last)
    empty = sorted(set(found.grain.between(max(start, min(keys)), min(end, max(keys)))) - set(keys))
    if found.grain.length in ("week", "month"):
        return Partitioning(found.time_column, found.grain, gaps=empty)
    weekday = {key: WEEKDAYS[date.fromisoformat(key[:10]).weekday()] for key in [*keys, *empty]}
    closed = {weekday[key] for key in empty} - {weekday[key] for key in keys}
    gaps = [key for key in empty if weekday[key] not in closed]
    return Partitioning(found.time_column, found.grain, sorted(closed, key=WEEKDAYS.index), gaps)
