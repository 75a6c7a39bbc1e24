"""Partitions: half-open spans of time with a key, or the whole table.

A partition is its key, as Dagster writes it: `2025-03-01-13:00` for an hour, and otherwise the date of its first
day. Keys therefore sort in time order. The second of two hours that daylight saving repeats ends in its offset.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import Literal
from zoneinfo import ZoneInfo

from cityflow_dq.days import month_end, parse_period

Partition = str
Length = Literal["hour", "day", "week", "month"]

WHOLE_TABLE: Partition = ""  # the one partition of a contract without a time column
_HOUR = timedelta(hours=1)
_HOUR_FORMAT = "%Y-%m-%d-%H:00"
_TYPED_HOUR = re.compile(r"(\d{4}-\d\d?-\d\d?)[-T ](\d\d?)(?::00)?([+-]\d{4})?")


def day_of(partition: Partition) -> date | None:
    """Give the date on which a partition starts, or None for the whole table."""
    return date.fromisoformat(partition[:10]) if partition else None


def label(partition: Partition) -> str:
    """Name a partition at the start of a sentence."""
    return partition or "The table"


@cache
def _has_no_clock_change(day: str, timezone: str) -> bool:
    """Tell whether the clock does not change on a day, so that its hours can simply be counted."""
    start = datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(timezone))
    return start.utcoffset() == start.replace(hour=23, minute=59, fold=1).utcoffset()


@dataclass(frozen=True)
class Grain:
    """How a dataset is divided into partitions. It owns their keys, their arithmetic and their SQL."""

    length: Length | Literal["table"] = "day"
    timezone: str = "UTC"
    week_start: int = 0  # Monday is 0

    @property
    def is_whole_table(self) -> bool:
        return self.length == "table"

    def at(self, moment: date) -> Partition:
        """Find the partition of a date's midnight, or of a time. A time without a zone is on the grain's clock."""
        if self.is_whole_table:
            return WHOLE_TABLE
        if not isinstance(moment, datetime):
            moment = datetime.combine(moment, time())
        elif moment.tzinfo:
            moment = moment.astimezone(ZoneInfo(self.timezone))
        if self.length == "hour":
            return self._hour_key(moment.replace(tzinfo=ZoneInfo(self.timezone)))
        day = moment.date()
        if self.length == "week":
            day -= timedelta((day.weekday() - self.week_start) % 7)
        return str(day.replace(day=1) if self.length == "month" else day)

    def start(self, partition: Partition) -> datetime:
        """Give the first moment of a partition, in the grain's zone."""
        start = datetime.fromisoformat(partition[:10]).replace(tzinfo=ZoneInfo(self.timezone))
        if self.length != "hour":
            return start
        return start.replace(hour=int(partition[11:13]), fold=self.is_repeated_hour(partition))

    def end(self, partition: Partition) -> datetime:
        """Give the first moment after a partition."""
        return self.start(self.shift(partition, 1))

    def days(self, partition: Partition) -> tuple[date, date]:
        """Give the first and the last date that a partition touches."""
        first = date.fromisoformat(partition[:10])
        if self.length == "month":
            return first, month_end(first)
        return first, first + timedelta(6 if self.length == "week" else 0)

    def shift(self, partition: Partition, steps: int) -> Partition:
        """Give the partition that is `steps` later, or earlier if that is negative."""
        if self.length == "hour":
            day, hour = partition[:10], int(partition[11:13]) + steps
            if 0 <= hour < 24 and _has_no_clock_change(day, self.timezone):
                return f"{day}-{hour:02}:00"
            return self.at(self.start(partition).astimezone(UTC) + steps * _HOUR)
        first = date.fromisoformat(partition)
        if self.length == "month":
            year, month = divmod(first.year * 12 + first.month - 1 + steps, 12)
            return str(date(year, month + 1, 1))
        return str(first + timedelta(steps * (7 if self.length == "week" else 1)))

    def between(self, first: Partition, last: Partition) -> list[Partition]:
        """List the partitions from one to another, both included."""
        if self.is_whole_table:
            return [WHOLE_TABLE]
        found = []
        while first <= last:
            found.append(first)
            first = self.shift(first, 1)
        return found

    def bounds(self, first_day: date, last_day: date) -> tuple[Partition, Partition]:
        """Give the first and the last partition that overlap these dates."""
        return self.at(first_day), self.at(datetime.combine(last_day, time(23, fold=1)))

    def overlapping(self, first_day: date, last_day: date) -> list[Partition]:
        """List the partitions that overlap these dates."""
        return self.between(*self.bounds(first_day, last_day))

    def parse(self, text: str) -> tuple[Partition, Partition]:
        """Give the first and the last partition of a month, a day or an hour that a person typed."""
        if self.length != "hour":
            return self.bounds(*parse_period(text))
        try:
            if not (match := _TYPED_HOUR.fullmatch(text.strip())):
                return self.bounds(*parse_period(text))
            day, clock = parse_period(match[1])[0], time(int(match[2]), fold=bool(match[3]))
            hour = self.at(datetime.combine(day, clock))
        except ValueError:
            raise ValueError(
                f"{text!r} is not an hour (2024-01-15-13:00), a day (2024-01-15) or a month (2024-01)"
            ) from None
        return hour, hour

    def stretches(self, partitions: Iterable[Partition]) -> list[tuple[Partition, Partition]]:
        """Give the first and the last partition of each unbroken run."""
        found: list[tuple[Partition, Partition]] = []
        for partition in sorted(set(partitions)):
            if found and self.shift(found[-1][1], 1) == partition:
                found[-1] = (found[-1][0], partition)
            else:
                found.append((partition, partition))
        return found

    def describe(self, partitions: Iterable[Partition]) -> str:
        """Name each unbroken run of partitions, as in "2025-03-01 to 2025-03-31"."""
        stretches = self.stretches(filter(None, partitions))
        return label(", ".join(first if first == last else f"{first} to {last}" for first, last in stretches))

    def describe_latest(self, partitions: Iterable[Partition], most: int = 3) -> str:
        """Name the latest few stretches, and count the partitions if there are more. The whole table has no name."""
        keys = set(filter(None, partitions))
        named = [first if first == last else f"{first} to {last}" for first, last in self.stretches(keys)]
        latest = ", ".join(named[-most:])
        return latest if len(named) <= most else f"{len(keys):,} {self.length}s, lastly {latest}"

    def is_repeated_hour(self, partition: Partition) -> bool:
        """Tell whether this is the second of two hours that have the same time on the clock."""
        return len(partition) > len("2025-03-01-13:00")

    def start_sql(self, column: str) -> str:
        """Give the SQL for the date, or for an hour the time, at which the partition of a time starts."""
        if self.length == "hour":
            hour = f"date_trunc('hour', {column}::TIMESTAMP)"
            if self.timezone == "UTC":
                return hour
            # Converting to an instant and back moves a time that the clock skipped to the hour after.
            return f"timezone({self._zone_sql}, timezone({self._zone_sql}, {hour}))"
        if self.length == "week":
            return f"({column}::DATE - ((isodow({column}) + {6 - self.week_start}) % 7)::INT)"
        if self.length == "month":
            return f"date_trunc('month', {column})::DATE"
        return "NULL::DATE" if self.is_whole_table else f"{column}::DATE"

    def key_sql(self, column: str, offset: str | None = None) -> str:
        """Give the SQL for a value whose text is the key of a time's partition. It is null for the whole table.

        `offset` is the column with the time's UTC offset in seconds, which tells two repeated hours apart.
        Without it, the rows of both are in the first.
        """
        if self.length != "hour":
            return self.start_sql(column)
        key = f"strftime({self.start_sql(column)}, '{_HOUR_FORMAT}')"
        if not offset:
            return key
        an_hour_before = f"timezone({self._zone_sql}, to_timestamp(floor(epoch({column})) - {offset} - 3600))"
        suffix = f"printf('%s%02d%02d', if({offset} < 0, '-', '+'), abs({offset}) // 3600, abs({offset}) // 60 % 60)"
        return f"({key} || if({an_hour_before} = date_trunc('second', {column}), {suffix}, ''))"

    @property
    def _zone_sql(self) -> str:
        return f"'{self.timezone}'"  # the contract has checked that it names a zone

    def _hour_key(self, moment: datetime) -> Partition:
        if moment.replace(fold=0).utcoffset() == moment.replace(fold=1).utcoffset():
            return f"{moment.date()}-{moment.hour:02}:00"
        # Through UTC, a skipped time becomes the hour after it.
        settled = moment.astimezone(UTC).astimezone(moment.tzinfo)
        return settled.strftime(_HOUR_FORMAT + ("%z" if settled.fold else ""))
