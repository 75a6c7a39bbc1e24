"""Choose the earlier partitions with which one is compared, and the like ones of earlier months and years."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache, cached_property
from itertools import islice
from statistics import median
from typing import Generic, NamedTuple, Protocol, TypeVar

from cityflow_dq.days import month_end
from cityflow_dq.engine.profile import Profile
from cityflow_dq.monitor.holidays import SATURDAY, Occasion, occasion_of
from cityflow_dq.monitor.judge import FEWEST_POINTS, WEEK
from cityflow_dq.partitions import Grain, Partition
from cityflow_dq.results import Observations

Seen = TypeVar("Seen")  # what is known of each partition: its profile, or what one check observed


class EarlierBuild(Protocol):
    """A build to compare with. Its attributes are cheap, and each method reads a file."""

    @property
    def partition(self) -> Partition: ...
    @property
    def build_id(self) -> str: ...
    @property
    def built_at(self) -> datetime: ...
    @property
    def total_rows(self) -> int: ...
    @property
    def rows_failed_any_check(self) -> int: ...
    @property
    def warnings(self) -> Sequence[str]:
        """The names of the checks that warned."""

    @property
    def blocked_by(self) -> Sequence[str]:
        """The names of the checks that failed, even if a person then released the build."""

    def observations(self) -> Mapping[str, Observations]:
        """Read what was observed for each check."""

    def profile(self) -> Profile | None: ...


class Spans(NamedTuple):
    """Numbers of partitions. For hours, each counts the same hour on different days."""

    needed: int  # before any is judged
    used: int  # the latest that a range is learned from
    lasting: int  # after so many, a change has become usual


_DAILY = Spans(needed=28, used=56, lasting=10)  # an outage of a week must warn to its end
SPANS = {"hour": _DAILY, "day": _DAILY, "week": Spans(12, 52, 3), "month": Spans(12, 36, 2)}
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
YEAR = timedelta(weeks=52)
MONTH_TURNS = range(20, 100)  # days back, in which the last three months' turns lie
# How long before a precedent lie the partitions that show the level from which it stood out.
BASELINE_WEEKS = [timedelta(weeks=n) for n in (2, 3, 4)]
BASELINE_MONTHS = [timedelta(days=30 * n) for n in (1, 2)]


class Precedent(NamedTuple):
    """How far a series went in partitions that are like the judged one."""

    change: float  # from its level at that time
    when: str


@dataclass(frozen=True)
class Window(Generic[Seen]):
    """A partition and its history."""

    grain: Grain
    partition: Partition
    holidays: str | None
    earlier: Sequence[EarlierBuild]  # oldest first
    read: Callable[[EarlierBuild], Seen | None]  # gives None for a build that must not be learned from
    is_adopted: Callable[[Partition], bool] = lambda _: False
    every_hour: bool = False  # compare an hour with the hours just before it, and not with like hours

    @cached_property
    def day(self) -> date:
        return _day(self.partition)

    @property
    def spans(self) -> Spans:
        return SPANS[self.grain.length]

    @cached_property
    def has_weekdays(self) -> bool:
        return self.grain.length in ("hour", "day") and not self.every_hour

    @cached_property
    def recent(self) -> dict[Partition, Seen]:
        """The latest like partitions, oldest first."""
        hour = self.partition[10:13]
        alike = (each for each in reversed(self.earlier) if self.every_hour or each.partition[10:13] == hour)
        found = ((each.partition, seen) for each in alike if (seen := self.read(each)) is not None)
        return dict(reversed(list(islice(found, self.spans.needed if self.every_hour else self.spans.used))))

    @cached_property
    def past(self) -> dict[Partition, Seen]:
        """The recent partitions that a range is learned from, which leaves out holidays."""
        ordinary = {
            each: seen
            for each, seen in self.recent.items()
            if self.is_adopted(each) or not self._occasion_of(each)
        }
        return ordinary if len(ordinary) >= FEWEST_POINTS else self.recent

    def _occasion_of(self, partition: Partition) -> Occasion | None:
        return occasion_of(_day(partition), self.holidays) if self.has_weekdays else None

    @cached_property
    def occasion(self) -> Occasion | None:
        return self._occasion_of(self.partition)

    @cached_property
    def dates(self) -> list[tuple[int, bool]]:
        """For each past partition and then the judged one, the last two fields of its `Point`."""
        partitions = [*self.past, self.partition]
        return [(_day(x).toordinal() if self.has_weekdays else 0, self.is_adopted(x)) for x in partitions]

    @property
    def reach(self) -> float:
        """Say how far towards other weekdays' levels a holiday, or a day near one, may go."""
        return (1 if self.occasion.is_holiday else 0.5) if self.occasion else 0

    @property
    def idle_weekdays(self) -> set[int]:
        """The weekdays on which no recent partition had any rows. Monday is 0."""
        busy = {_day(each).weekday() for each in self.recent}
        return set(range(WEEK)) - busy if self.has_weekdays else set()

    def alike(self, count: int) -> list[Seen]:
        """Give the latest partitions on the same weekday, or simply the latest if weekdays do not matter."""
        same = [seen for each, seen in self.past.items() if _day(each).weekday() == self.day.weekday()]
        return (same if self.has_weekdays and len(same) > 2 else list(self.past.values()))[-count:]

    @property
    def shortfall(self) -> str | None:
        """Say why the partition cannot be judged yet, if it cannot."""
        if len(self.recent) >= self.spans.needed:
            return None
        count = f"{len(self.recent)} of the {self.spans.needed}"
        return f"too little history: it has {count} earlier {self._units} that it needs"

    @property
    def _units(self) -> str:
        return f"hours at {self.partition[11:16]}" if self.grain.length == "hour" else f"{self.grain.length}s"

    @property
    def when(self) -> str:
        """Say what kind of partition a range is for, as in "usually 5 to 9 on a Monday"."""
        if not self.has_weekdays:
            return f"in a {self.grain.length}"
        hour = "in this hour " if self.grain.length == "hour" else ""
        if self.occasion and self.occasion.is_holiday:
            return f"{hour}on a holiday ({self.occasion.name})"
        near = f" near {self.occasion.name}" if self.occasion else ""
        return f"{hour}on a {WEEKDAYS[self.day.weekday()]}{near}"

    def __str__(self) -> str:
        first, *_, last = self.past
        aside = ", without holidays and the days around them" if len(self.past) < len(self.recent) else ""
        return f"{len(self.past)} {self._units} from {first[:10]} to {last[:10]}{aside}"

    @cached_property
    def _like_groups(self) -> list[tuple[dict[Partition, list[Partition]], int, str]]:
        """List each group of like partitions with their baselines, how many of it must agree, and its name."""
        groups, steps = [], BASELINE_MONTHS if self.grain.length == "month" else BASELINE_WEEKS
        for days, agreeing, when in self._like_days():
            like = {
                each[0]: self._stored([day - step for step in steps])
                or self._stored([day + step for step in steps])
                for day in days
                if (each := self._stored([day]))
            }
            groups.append((like, agreeing or (len(like) + 1) // 2, when))
        return groups

    def _like_days(self) -> Iterator[tuple[list[date], int, str]]:
        """List the groups of like days, each with how many must agree (0 for half of them) and its name."""
        day, length = self.day, self.grain.length
        if day < date.min + 2 * YEAR or self.every_hour:
            return
        if length == "month":
            yield [day.replace(year=day.year - 1, day=15)], 1, "in this month last year"
        elif length == "week":
            yield [day - YEAR + timedelta(weeks=n) for n in (-1, 0, 1)], 1, "at this time last year"
        elif length == "day":
            yield [day - YEAR + timedelta(n) for n in range(-WEEK, WEEK + 1)], 3, "at this time last year"
            yield _anniversaries(day, self.holidays), 1, "on this day last year"
        for place in sorted(_places_in_month(day)) if self.has_weekdays else ():
            earlier = (day - timedelta(back) for back in MONTH_TURNS)
            alike = [each for each in earlier if place in _places_in_month(each)]
            yield alike, 0, "at the turn of earlier months"

    def _stored(self, days: Sequence[date]) -> list[Partition]:
        """List the like partitions on these days that the history has."""
        is_hourly = self.grain.length == "hour"
        keys = [f"{day}{self.partition[10:16]}" if is_hourly else self.grain.at(day) for day in days]
        return [key for key in keys if self._build_of(key)]

    def _build_of(self, partition: Partition) -> EarlierBuild | None:
        at = bisect_left(self.earlier, partition, key=lambda each: each.partition)
        found = self.earlier[at] if at < len(self.earlier) else None
        return found if found and found.partition == partition else None

    @cached_property
    def remembered(self) -> dict[Partition, Seen]:
        """The partitions that `precedent` needs the values of, oldest first."""
        needed = {each for like, _, _ in self._like_groups for key in like for each in (key, *like[key])}
        builds = filter(None, map(self._build_of, sorted(needed)))
        return {each.partition: seen for each in builds if (seen := self.read(each)) is not None}

    def precedent(self, values: Mapping[Partition, float], side: float) -> Precedent | None:
        """Find how far up (a positive `side`) or down a series went in like partitions."""
        furthest = []
        for like, agreeing, when in self._like_groups:
            found = [
                Precedent(values[each] - median(levels), when)
                for each, baseline in like.items()
                if each in values and (levels := [values[other] for other in baseline if other in values])
            ]
            furthest += sorted(found, key=lambda each: -side * each.change)[agreeing - 1 : agreeing]
        return max(furthest, key=lambda each: side * each.change, default=None)


def _day(partition: Partition) -> date:
    return date.fromisoformat(partition[:10])


def _anniversaries(day: date, holidays: str | None) -> list[date]:
    """List last year's days with the same weekday, the same date or the same holiday."""
    near = [day - YEAR + timedelta(step) for step in range(-35, 36)]  # Easter moves by up to five weeks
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
    """Name the ways in which a day lies at the turn of a month."""
    left = (month_end(day) - day).days
    places = {f"{left} left"} if left < 3 else {f"day {day.day}"} if day.day < 3 else set()
    if day.weekday() < SATURDAY and left <= (2 if day.weekday() == SATURDAY - 1 else 0):
        places.add("last working day")
    if day.weekday() < SATURDAY and day.day <= (3 if day.weekday() == 0 else 1):
        places.add("first working day")
    return places
