"""What one series of earlier days says about today: a level, a weekday pattern and a spread."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from math import copysign, pi, sqrt
from statistics import fmean, median

Series = Mapping[int, float]  # by the day's ordinal, in order

SIGMAS = 3.6  # how many spreads from the level a value must be to count as unusual
LEVEL_GAIN = 0.12  # how far the level moves towards each usual day
NEW_LEVEL_DAYS = 10  # longer than a week-long outage, which must warn to its end
OLD_LEVEL_DAYS = 3  # a return to the level before that is believed sooner...
OLD_LEVEL_MEMORY_DAYS = 28  # ...if it comes this soon
MEDIAN_STEP = 0.954  # the median distance between two draws of a standard normal


@dataclass(frozen=True)
class Target:
    """The day to forecast."""

    day: int
    adopted: Collection[int] = ()  # earlier days whose value becomes the level at once, if it is unusual


@dataclass(frozen=True)
class Forecast:
    """On the scale of the series that it came from."""

    centre: float
    spread: float  # the standard deviation of usual days about their own forecasts
    quietest: float  # with the next: how far the extreme weekdays lie from today's
    busiest: float
    spells: list[list[int]]  # the runs of unusual days, which were left out


def forecast(
    series: Series, target: Target, floor: Callable[[float], float], unlike: float | None = None
) -> Forecast:
    """Replay the series up to today.

    A day within `floor(level)` of the level is always usual. Weekdays whose level differs from
    today's by more than `unlike`, as an idle weekend's does, say nothing about today.
    """
    today = target.day
    effects, fitted = _weekday_effects(series)
    offsets = {weekday: effect - effects.get(today % 7, 0) for weekday, effect in effects.items()}
    if unlike and today % 7 in offsets and max(map(abs, offsets.values())) > unlike:
        series = {day: value for day, value in series.items() if abs(offsets[day % 7]) <= unlike}
        effects, fitted = _weekday_effects(series)
    own = effects.get(today % 7, 0)
    adjusted = {day: value - effects[day % 7] + own for day, value in series.items()}

    # Weekday effects were fitted to these same days, so today will lie further out than they do.
    optimism = sqrt((len(series) + fitted + 2) / max(len(series) - fitted, 1))
    step = median([abs(b - a) for a, b in pairwise(adjusted.values())] or [0]) / MEDIAN_STEP
    replay = _replay(adjusted, SIGMAS * optimism * step, floor, target.adopted)
    if replay.spread > step:  # a series that drifts strays further than its daily steps suggest
        replay = _replay(adjusted, SIGMAS * optimism * replay.spread, floor, target.adopted)
    extremes = [0, *offsets.values()]
    return Forecast(replay.level, replay.spread * optimism, min(extremes), max(extremes), replay.spells)


def _weekday_effects(series: Series) -> tuple[dict[int, float], float]:
    """Weekday offsets by median polish, shrunk as far as noise explains them, and how many that leaves."""
    last = max(series)
    points = [((last - day) // 7, day % 7, value) for day, value in series.items()]
    effects = dict.fromkeys(range(7), 0.0)
    for _ in range(2):
        weeks = _medians((week, value - effects[weekday]) for week, weekday, value in points)
        effects = _medians((weekday, value - weeks[week]) for week, weekday, value in points)
    middle = fmean(effects.values())
    signal = fmean([(effect - middle) ** 2 for effect in effects.values()])
    misses = sorted(abs(value - weeks[week] - effects[weekday]) for week, weekday, value in points)
    # The polish zeroes many residuals, so the quantile that equals one deviation is a high one.
    noise = 1.5 * misses[len(misses) * 3 // 4] ** 2 * len(effects) / len(points)
    kept = max(0, 1 - noise / signal) if signal else 0
    return {weekday: kept * (effect - middle) for weekday, effect in effects.items()}, kept * len(effects)


def _medians(pairs: Iterable[tuple[int, float]]) -> dict[int, float]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return {key: median(values) for key, values in groups.items()}


@dataclass
class _Replay:
    level: float
    errors: list[float] = field(default_factory=list)
    spells: list[list[int]] = field(default_factory=list)

    @property
    def spread(self) -> float:
        """A standard deviation from the mean absolute error, which a few large errors inflate less."""
        return sqrt(pi / 2) * fmean([abs(error) for error in self.errors] or [0])


def _replay(
    series: Series, width: float, floor: Callable[[float], float], adopted: Collection[int]
) -> _Replay:
    """Follow the level through the usual days. Unusual days move it only once they have lasted."""
    replay = _Replay(median(list(series.values())[:21]))
    spell: list[int] = []
    side, old_level, changed_on = 0.0, replay.level, 0
    limit = max(width, floor(replay.level))
    for day, value in series.items():
        error = value - replay.level
        if abs(error) <= limit:
            replay.level += LEVEL_GAIN * error
            replay.errors.append(error)
            side = 0
            continue
        if day in adopted:
            replay.level, side, limit, changed_on = value, 0, max(width, floor(value)), 0
            continue
        if copysign(1, error) != side:
            side, spell = copysign(1, error), []
            replay.spells.append(spell)
        spell.append(day)
        if len(spell) < OLD_LEVEL_DAYS:
            continue
        level = median([series[each] for each in spell])
        returned = spell[0] - changed_on <= OLD_LEVEL_MEMORY_DAYS and abs(level - old_level) <= limit
        if returned or (day - spell[0] + 1 >= NEW_LEVEL_DAYS and 2 * len(spell) >= NEW_LEVEL_DAYS):
            old_level, changed_on = replay.level, 0 if returned else day
            replay.level, side, limit = level, 0, max(width, floor(level))
    return replay
