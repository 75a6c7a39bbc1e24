"""The one judge of all checks against history. It learns each series' usual range from its own past errors.

A series is forecast from its recent level and the weekday. The range around the forecast is about twice the
largest errors that such forecasts have made, and is never narrower than the least change that matters.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import hypot, sqrt
from statistics import median
from typing import NamedTuple

FEWEST_POINTS = 10  # a series with fewer earlier points is not judged
ERROR_MARGIN = 2.0  # times the second largest past error, so that one large error widens nothing
MEAN_ERROR_MARGIN = 6.0  # times the mean past error, which is the steadier guide in a short history
STEP_MARGIN = 6.0  # times the median step, for the first estimate of a range
CHANCE_MARGIN = 4.0  # standard deviations of a count or a share that is drawn by chance
NEVER_MOVED = 0.5  # of that margin, for a series that has hardly ever moved
NEAR_MISS = 1.5  # times the range; unusual points within this are learned from if they recur
RECURRING, RECURRING_MARGIN = 5, 1.5  # so many incidents are a pattern, and the range takes in the least
GAINS = (1.0, 0.5, 0.15)  # how far the level may follow each usual value; the best forecaster is used
GAIN_PENALTY = 0.15  # a forecaster that follows more closely must be this much better
HOLIDAY_MARGIN = 0.25  # how much wider a holiday's range is
LONE_SERIES = 0.7  # of the learned range; see `Judge.is_lone`
WEEK = 7


class Point(NamedTuple):
    """A figure in one partition, on a scale where equal steps matter equally."""

    value: float
    rows: float  # behind the value
    day: int = 0  # an ordinal, or 0 where weekdays mean nothing
    is_adopted: bool = False  # a person has called this value the new normal


@dataclass(frozen=True)
class Verdict:
    """A value, and the range in which it would be usual."""

    value: float
    expected: float
    low: float
    high: float
    lasted: int = 0  # how many points just before this one were unusual too
    seen: tuple[float, float] = (0, 0)  # the least and the greatest earlier value within the range

    @property
    def score(self) -> float:
        """Measure the distance from the expected value, such that the ends of the range are -1 and 1."""
        width = self.high - self.expected if self.value > self.expected else self.expected - self.low
        return (self.value - self.expected) / max(width, 1e-12)


@dataclass(frozen=True)
class Judge:
    """Judges the last point of a series against the points before it."""

    least: float  # the least change that matters
    chance: float  # the deviation that chance gives a single row, or 0 if that is not known
    tolerance: float  # multiplies the range
    lasting: int  # after so many unusual points in a row, their level is the usual one
    is_lone: bool  # it is one of a few series, and not of a profile's hundreds, so its range may be narrower
    reach: float = 0  # on or near a holiday, how far the range extends towards other weekdays' levels
    holiday_fall: float = HOLIDAY_MARGIN  # how much wider a holiday's range is below
    recurring: int = RECURRING  # so many incidents are a pattern

    def verdict(self, points: Sequence[Point]) -> Verdict:
        *past, today = points
        usual_rows = median(each.rows for each in past)
        offsets, optimism = _weekday_offsets(past, today.day)
        adjusted = _adjusted(past, offsets, usual_rows)
        steps = sorted(abs(b[0] - a[0]) / max(a[1], b[1]) for a, b in pairwise(adjusted))
        chance = CHANCE_MARGIN * self.chance * (1 if often(steps) else NEVER_MOVED)

        def width(learned: float, rows: float = usual_rows) -> float:
            learned, by_chance = optimism * learned, chance / sqrt(rows)
            if self.is_lone and self.chance:  # without a floor from chance, a narrower range would be luck
                return self.tolerance * max(self.least, LONE_SERIES * learned, by_chance)
            return self.tolerance * hypot(self.least, max(learned, by_chance))

        # A first range comes from the steps between points, and a better one from the errors within that.
        rough = [width(STEP_MARGIN * steps[len(steps) // 2])] * self.lasting
        best = min(
            (_Forecast(adjusted, x, rough) for x in GAINS), key=lambda x: x.loss * (1 + GAIN_PENALTY * x.gain)
        )
        if 0 < len(best.unusual) < len(past) / 2:  # incidents must not pass for a weekday's pattern
            offsets, optimism = _weekday_offsets(
                [x for n, x in enumerate(past) if n not in best.unusual], today.day
            )
            adjusted = _adjusted(past, offsets, usual_rows)
            best = _Forecast(adjusted, best.gain, rough)
        learned = best.learned(self.recurring)
        widths = [width(learned * _staleness(lasted, best.gain)) for lasted in range(self.lasting)]
        best = _Forecast(adjusted, best.gain, widths)
        noisiness = sqrt(max(usual_rows / today.rows, 1))
        learned = best.learned(self.recurring, near_misses=True)
        half = width(learned * noisiness * _staleness(best.lasted, best.gain), today.rows)
        level = min(best.levels, key=lambda each: abs(today.value - each))
        low = level + self.reach * min(offsets) - half * (1 + self.reach**3 * self.holiday_fall)
        high = level + self.reach * max(offsets) + half * (1 + self.reach * HOLIDAY_MARGIN)
        seen = [x.value for n, x in enumerate(past) if low <= x.value <= high and n not in best.unusual]
        ends = min(seen, default=level), max(seen, default=level)
        return Verdict(today.value, level, low, high, best.lasted, ends)


def often(sizes: Sequence[float]) -> float:
    """Give the size that one in ten exceeds."""
    return sorted(sizes)[len(sizes) * 9 // 10] if sizes else 0


def _adjusted(
    past: Sequence[Point], offsets: list[float], usual_rows: float
) -> list[tuple[float, float, bool]]:
    """Give each point's value as on the judged weekday, how much noisier few rows make it, and its adoption."""
    return [
        (value - offsets[day % WEEK], sqrt(usual_rows / rows) if rows < usual_rows else 1, is_adopted)
        for value, rows, day, is_adopted in past
    ]


class _Forecast:
    """Follows a series from its start. Unusual points do not move its level until they have lasted."""

    def __init__(
        self, points: Sequence[tuple[float, float, bool]], gain: float, widths: Sequence[float]
    ) -> None:
        """`widths` has the range's half-width after no unusual point, after one, and so on until they last."""
        level, former = median(value for value, _, _ in points[:5]), None
        errors: list[float] = []
        incidents: list[float] = []  # the first error of each run of unusual points
        run: list[float] = []  # the latest points, if they are all unusual on one side
        self.gain, self.loss, self.unusual = gain, 0.0, set[int]()
        for n, (value, noisiness, is_adopted) in enumerate(points[1:], 1):
            error = (value - level) / noisiness
            size = abs(error)
            self.loss += size if size < widths[0] else widths[0]
            if size <= widths[len(run)]:
                if not run:
                    errors.append(size)
                level, run = level + gain * error, []
            elif is_adopted or (former is not None and abs(value - former) <= widths[0]):
                level, former, run = value, None, []
            else:
                if not run or (run[-1] - level) * error < 0:
                    incidents.append(size)
                    run = []
                run.append(value)
                self.unusual.add(n)
                if len(run) == len(widths):
                    level, former, run = median(run[-3:]), level, []
        self.levels = [level] if former is None else [level, former]  # a return to the old level is usual too
        self.lasted = len(run)
        incidents = sorted(incidents[:-1] if run else incidents)
        self.errors, self.incidents, self.width = errors, incidents, widths[0]

    def learned(self, recurring: int, *, near_misses: bool = False) -> float:
        """Give the half-width that the past errors call for."""
        errors, incidents = self.errors, self.incidents
        near = [x * NEAR_MISS / ERROR_MARGIN for x in incidents if x < NEAR_MISS * self.width]
        if near_misses and len(near) > 1:
            errors = errors + near
        return max(
            ERROR_MARGIN * sorted([0, 0, *errors])[-2],
            MEAN_ERROR_MARGIN * sum(errors) / max(len(errors), 1),
            RECURRING_MARGIN * incidents[-recurring] if len(incidents) >= recurring else 0,
        )


def _staleness(points: int, gain: float) -> float:
    """Say how many times further a series may have wandered while its level stood still for so many points."""
    return sqrt(1 + points * gain**3)


def _weekday_offsets(past: Sequence[Point], today: int) -> tuple[list[float], float]:
    """Estimate how far each weekday lies from today's, shrunk as far as noise could explain it.

    The offsets are fitted to the past points, so a new point errs more than those do. The second result says
    how many times more.
    """
    offsets = dict.fromkeys(range(WEEK), 0.0)
    if not today:
        return list(offsets.values()), 1
    ages = [(*divmod(today - 1 - each.day, WEEK), each) for each in past]
    weeks = medians((week, each.value) for week, _, each in ages)
    # Growth within each week is taken out first. A slope counts only if the weeks on both sides show it.
    slopes = {
        k: median([weeks[k - 1] - x, x - weeks[k + 1], 0])
        for k, x in weeks.items()
        if {k - 1, k + 1} <= weeks.keys()
    }
    slopes = {k: slopes.get(k, slopes.get(k + 1, slopes.get(k - 1, 0))) / WEEK for k in weeks}
    points = [(week, each.day % WEEK, each.value + slopes[week] * days) for week, days, each in ages]
    for _ in range(2):
        weeks = medians((week, value - offsets[weekday]) for week, weekday, value in points)
        offsets = medians((weekday, value - weeks[week]) for week, weekday, value in points)
    misses = sorted(abs(value - weeks[week] - offsets[weekday]) for week, weekday, value in points)
    # Medians leave many misses at zero, so the one that equals a standard deviation is a high one.
    noise = 2 * (misses[len(misses) * 3 // 4] * len(offsets)) ** 2 / len(points)
    signal = sum(each**2 for each in offsets.values())
    kept = max(1 - noise / signal, 0) if signal else 0
    fitted, own = kept * len(offsets), offsets.get(today % WEEK, 0)
    optimism = sqrt((len(points) + fitted) / max(len(points) - fitted, 1))
    return [kept * (offsets.get(weekday, own) - own) for weekday in range(WEEK)], optimism


def medians(pairs: Iterable[tuple[int, float]]) -> dict[int, float]:
    """Give the median of the values of each key."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return {key: median(values) for key, values in groups.items()}
