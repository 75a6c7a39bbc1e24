"""The earlier days with which a day is compared."""

from collections.abc import Collection, Container
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import islice

from cityflow_dq.monitor.forecast import Target
from cityflow_dq.monitor.holidays import Occasion, occasion_of

NEEDED_DAYS = 28
LOOKBACK_DAYS = 7 * NEEDED_DAYS  # enough for data that comes once a week
WINDOW_DAYS = 84  # of those with data, the latest
FEWEST_POINTS = 10  # of one series
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


@dataclass(frozen=True)
class Window:
    day: date
    known: Container[date]  # the days that have data
    holidays: str | None
    adopted: Collection[date] = ()  # the days of changes that a person has called the new normal

    @cached_property
    def recent(self) -> list[date]:
        last = self.day.toordinal() - 1
        earlier = map(date.fromordinal, range(last, max(last - LOOKBACK_DAYS, 0), -1))
        return sorted(islice((each for each in earlier if each in self.known), WINDOW_DAYS))

    @cached_property
    def days(self) -> list[date]:
        """The recent days that the baseline learns from."""
        ordinary = [
            each for each in self.recent if each in self.adopted or not occasion_of(each, self.holidays)
        ]
        return ordinary if len(ordinary) >= FEWEST_POINTS else self.recent

    @cached_property
    def target(self) -> Target:
        return Target(self.day.toordinal(), {each.toordinal() for each in self.days if each in self.adopted})

    @property
    def occasion(self) -> Occasion | None:
        return occasion_of(self.day, self.holidays)

    @property
    def shortfall(self) -> str | None:
        """Why the day cannot be judged yet."""
        if len(self.recent) >= NEEDED_DAYS:
            return None
        return (
            f"too little history: it has {len(self.recent)} of the {NEEDED_DAYS} earlier days that it needs"
        )

    @property
    def when(self) -> str:
        weekday, occasion = f"on a {WEEKDAYS[self.day.weekday()]}", self.occasion
        if occasion is None:
            return weekday
        return f"on a holiday ({occasion.name})" if occasion.is_holiday else f"{weekday} near {occasion.name}"

    def __str__(self) -> str:
        aside = ", without holidays and the days around them" if self.days != self.recent else ""
        return f"{len(self.days)} days from {self.days[0]} to {self.days[-1]}{aside}"
