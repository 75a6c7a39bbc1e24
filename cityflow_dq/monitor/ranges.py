"""The usual range of a count, of a failing share and of a measure."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import copysign, exp, hypot, inf, log, sqrt
from statistics import fmean, median
from typing import Self

from cityflow_dq.monitor.forecast import SIGMAS, Forecast, Series, Target, forecast
from cityflow_dq.monitor.holidays import Occasion
from cityflow_dq.results import Observation

# However steady a series has been, a smaller change than these is not news.
LEAST_VOLUME_CHANGE = log(1.3)
LEAST_SHARE_CHANGE = log(1.4)
LEAST_MEASURE_CHANGE = 0.12

COUNT_OFFSET = 10  # log(count + this) is linear for small counts and relative for large ones
UNLIKE_WEEKDAYS = log(3)
SHARE_FALL_STRETCH = 3  # fewer failures are news only when they all but vanish
NEGLIGIBLE_SHARE = 0.0001
SMALL_BURST_SHARE = 0.001
WILD_ROW = 100  # times the mean


@dataclass(frozen=True)
class Range:
    expected: float
    low: float
    high: float

    def times(self, tolerance: float) -> Self:
        below, above = self.expected - self.low, self.high - self.expected
        return replace(self, low=self.low - (tolerance - 1) * below, high=self.high + (tolerance - 1) * above)

    def clipped(self, most: float = inf) -> Self:
        expected, low, high = (min(max(x, 0), most) for x in (self.expected, self.low, self.high))
        return replace(self, expected=expected, low=low, high=high)


@dataclass(frozen=True)
class Leeway:
    """How much less predictable than an ordinary day today is."""

    reach: float = 0  # the part of the way to the quietest and busiest weekdays that it may go
    below: float = 1  # with the next: multiplies the width
    above: float = 1

    @classmethod
    def on(cls, occasion: Occasion | None) -> Self:
        if occasion is None:
            return cls()
        return cls(1, 3, 1.5) if occasion.is_holiday else cls(0.5, 1.25, 1)


@dataclass(frozen=True)
class CountModel:
    """A count as a Poisson draw whose mean itself varies from day to day."""

    counts: Series
    fit: Forecast
    least_change: float

    @classmethod
    def of(cls, counts: Series, today: Target, least_change: float = LEAST_VOLUME_CHANGE) -> Self:
        def floor(level: float) -> float:
            return hypot(least_change, SIGMAS * _chance_spread(level))

        series = {day: log(count + COUNT_OFFSET) for day, count in counts.items()}
        return cls(counts, forecast(series, today, floor, UNLIKE_WEEKDAYS), least_change)

    @property
    def expected(self) -> float:
        return _count(self.fit.centre)

    def range(self, leeway: Leeway, pace: float = 1) -> Range:
        """The range also admits the count's having moved by the factor `pace`."""
        fit = self.fit
        beyond_chance = sqrt(max(fit.spread**2 - _chance_spread(fit.centre) ** 2, 0))
        width = max(SIGMAS * beyond_chance, self.least_change * self.expected / exp(fit.centre))
        least = min(_count(fit.centre + leeway.reach * fit.quietest), self.expected * pace)
        most = max(_count(fit.centre + leeway.reach * fit.busiest), self.expected * pace)
        low = _widen(least, _fewest_by_chance(least), width * leeway.below)
        high = _widen(most, _most_by_chance(most), width * leeway.above)
        return Range(self.expected, low, high)

    def burst_ceiling(self, small: float) -> float:
        """Bursts of at most `small` rows that have come more than once are part of the series."""
        peaks = [max(self.counts[day] for day in spell) for spell in self.fit.spells]
        bursts = [peak for peak in peaks if self.expected < peak <= small]
        return _most_by_chance(max(bursts)) if len(bursts) > 1 else 0

    @property
    def comes_and_goes(self) -> bool:
        """Whether it has unexpectedly had no rows more than once."""
        return sum(any(not self.counts[day] for day in spell) for spell in self.fit.spells) > 1


def _count(level: float) -> float:
    count = exp(level) - COUNT_OFFSET
    return count if count > 1e-9 else 0


def _chance_spread(level: float) -> float:
    return sqrt(_count(level)) / exp(level)


def _fewest_by_chance(mean: float) -> float:
    """A Poisson's lower limit, by the power of 2/3 that makes it symmetric."""
    return float(max(mean ** (2 / 3) - 2 / 3 * SIGMAS * mean ** (1 / 6), 0) ** 1.5)


def _most_by_chance(mean: float) -> float:
    """A Poisson's upper limit, by the Cornish-Fisher expansion."""
    return mean + SIGMAS * sqrt(mean) + (SIGMAS**2 + 2) / 6


def _widen(mean: float, by_chance: float, width: float) -> float:
    """Move a limit of chance further from the mean, by a relative width that is independent of it."""
    level = log(mean + COUNT_OFFSET)
    chance = log(by_chance + COUNT_OFFSET) - level
    return _count(level + copysign(hypot(chance, width), chance)) if by_chance else 0


def share_range(past: Mapping[int, Observation], today: Target, rows: int, leeway: Leeway) -> Range:
    """Each earlier share is read as the failures that it would give among today's rows."""
    counts = {day: rows * seen.value / seen.rows for day, seen in past.items()}
    headroom = max(1 - median(counts.values()) / rows, 0.05)  # a share near 100% cannot grow by half
    model = CountModel.of(counts, today, LEAST_SHARE_CHANGE * headroom)
    usual = model.range(replace(leeway, below=leeway.below * SHARE_FALL_STRETCH))
    high = max(
        usual.high, usual.expected + NEGLIGIBLE_SHARE * rows, model.burst_ceiling(SMALL_BURST_SHARE * rows)
    )
    return Range(usual.expected / rows, usual.low / rows, high / rows)


def measure_range(past: Mapping[int, Observation], today: Target, rows: int, leeway: Leeway) -> Range:
    """A measure may have either sign, and is noisier on a day with fewer rows."""
    values = {day: seen.value for day, seen in past.items()}
    fit = forecast(values, today, lambda level: LEAST_MEASURE_CHANGE * abs(level))
    thinness = sqrt(max(median(seen.rows for seen in past.values()) / rows, 1))
    # Means of few rows have long tails.
    sigmas = SIGMAS * (1 + 2 / sqrt(rows))
    width = max(sigmas * fit.spread * thinness, LEAST_MEASURE_CHANGE * abs(fit.centre))
    down, up = (pull / rows for pull in _wild_row_pulls(past, fit))
    return Range(
        fit.centre,
        fit.centre + leeway.reach * fit.quietest - width * leeway.below - down,
        fit.centre + leeway.reach * fit.busiest + width * leeway.above + up,
    )


def _wild_row_pulls(past: Mapping[int, Observation], fit: Forecast) -> tuple[float, float]:
    """How far down and up one row moves a day's total, where brief spikes show that it has done so."""
    most = WILD_ROW * fmean([abs(seen.value) for seen in past.values()])
    spikes = [past[day] for spell in fit.spells if len(spell) <= 2 for day in spell]
    pulls = [(seen.value - fit.centre) * seen.rows for seen in spikes]
    down, up = ([side * pull for pull in pulls if 0 < side * pull <= most] for side in (-1, 1))
    return max(down) if len(down) > 1 else 0, max(up) if len(up) > 1 else 0
