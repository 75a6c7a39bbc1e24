"""Find the figures of a day's profile that lie outside their usual range. docs/baselines.md gives the method."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from functools import cache, cached_property
from itertools import compress
from math import copysign, cos, hypot, log, pi, sin, sqrt
from statistics import fmean, median
from zoneinfo import ZoneInfo

import numpy as np

from cityflow_dq.engine.profile import ALL, FEW
from cityflow_dq.monitor.figures import SIZES, Figure, Figures, Point, all_points, stretch
from cityflow_dq.monitor.forecast import SIGMAS, forecast
from cityflow_dq.monitor.ranges import Leeway
from cityflow_dq.monitor.seasons import precedent
from cityflow_dq.monitor.vocabulary import Vocabulary
from cityflow_dq.monitor.window import FEWEST_POINTS, Window

# A day has thousands of figures, so each must lie further out than a lone series would have to.
CHANCE_SIGMAS = 4.6
DAILY_SIGMAS = 5.5
SEGMENT_STRETCH = 1.25
# The least change that is news. On the arcsine scale, 0.2 is from 0 to 1%, 5% to 10% or 40% to 50%.
LEAST_CHANGE = {"value": 0.3, "commonest": 0.3, "precision": 0.3, "hours": 0.25, "new_values": 0.15}
LEAST_SHARE_CHANGE = 0.2
LEAST_SIZE_CHANGE = log(1.2)
LEAST_AMOUNT_CHANGE = 0.45  # in the share of one amount, which a new price moves
ALIKE_DAYS = 5
CLOSEST_LOOK = 3  # the figures of one column and measure for which a baseline is made
_ALL_OR_NOTHING = 0.6  # of the width, for a share of 0% or 100%, which days do not drift into
_NEAR = 1.25  # times the width
_TWINS = 0.8  # the correlation of two columns' figures over the days
_IN_STEP = 0.3  # of a column's move, which its twins must make too
_MOST_UNREST = 2.5
_BURSTS = 1.6  # times the usual burst
_NONE = Point(0, 0)
_ONLY_RISES = ("commonest", "tail", "length", "character", "new_values")
_OF_ANY_COLUMN = ("nulls", "zeros", "negatives", "form", "shape", "year_first", "distinct", "commonest")


@dataclass(frozen=True)
class Drift:
    """A figure beside its baseline, on the scale of its points."""

    figure: Figure
    today: Point
    centre: float
    low: float  # with the next: how far the centre may lie on such a day
    high: float
    width: float  # what days vary by, beyond chance
    chance_sigmas: float
    unrest: float  # how many times the least change that width is

    @cached_property
    def score(self) -> float:
        """Above 1 is unusual."""
        return self.score_of(self.today.value)

    @property
    def has_fallen(self) -> bool:
        return self.today.value < self.centre

    def score_of(self, value: float) -> float:
        nearest = min(max(value, self.low), self.high)
        if not (gap := abs(value - nearest)):
            return 0
        if self.figure.measure in SIZES:
            noise = self.today.deviation / sqrt(self.today.of) * (1 + 2 / self.today.of)
        else:
            noise = gap / max(_sigmas_apart(share_of(value), share_of(nearest), self.today.of), 1e-9)
        return gap / hypot(self.width, self.chance_sigmas * noise)

    def limit(self, side: int) -> float:
        """Find where the usual range ends, below (-1) or above (1)."""
        inside, outside = self.centre, self.centre + side * 50
        if self.figure.measure not in SIZES:
            outside = max(side, 0) * pi
        for _ in range(30):
            middle = (inside + outside) / 2
            inside, outside = (inside, middle) if self.score_of(middle) > 1 else (middle, outside)
        return inside


def share_of(stretched: float) -> float:
    return sin(min(max(stretched, 0), pi) / 2) ** 2


def _sigmas_apart(seen: float, usual: float, rows: int) -> float:
    """Measure a share's surprise by the binomial likelihood ratio, which holds for a few rows too."""
    never = 1 / (50 * rows)  # a history cannot show that anything is rarer
    usual = min(max(usual, never), 1 - never)
    ratio = sum(a * log(a / b) for a, b in ((seen, usual), (1 - seen, 1 - usual)) if a > 0)
    return sqrt(max(2 * rows * ratio, 0))


class Comparison:
    """A day's profile beside those of earlier days."""

    def __init__(
        self, today: Figures, past: Mapping[date, Figures], window: Window, timezone: str, tolerance: float
    ) -> None:
        self.today, self.past, self.window = today, past, window
        self.zone, self.tolerance = ZoneInfo(timezone), tolerance
        self.days = {day.toordinal(): past[day] for day in window.days}
        recent = {day.toordinal(): past[day] for day in window.recent}
        self.vocabulary = cache(lambda column: Vocabulary(column, window.day, today, recent))
        self.judge, self.twins = cache(self._judge), cache(self._twins)
        alike = [day for day in window.days if day.weekday() == window.day.weekday()]
        self.alike = [past[day] for day in (alike if len(alike) > 2 else window.days)[-ALIKE_DAYS:]]

    def drifts(self) -> dict[str, list[Drift]]:
        """List each column's unusual figures."""
        judged = [each(name) for name in self.today.columns for each in (self._new_values, self._moved_clock)]
        taken = Counter[tuple[str, str, bool]]()
        for figure, point in self._changed():
            kind = (figure.column, figure.measure, figure.segment is None)
            is_due = taken[kind] < CLOSEST_LOOK and self._could_be_unusual(figure, point)
            if is_due and self._is_telling(figure, point):
                taken[kind] += 1
                judged.append(self._unless_seasonal(self.judge(figure)))
        found: dict[str, list[Drift]] = {}
        for drift in map(self._beside_twins, filter(None, judged)):
            name, measure, _, _ = drift.figure
            gap = abs(drift.today.value - drift.centre)
            if drift.score > 1 and gap > _BURSTS * self.vocabulary(name).usual_burst(measure):
                found.setdefault(name, []).append(drift)
        return found

    def _beside_twins(self, drift: Drift) -> Drift:
        """Widen a restless figure's range if its twins have moved too, as in a storm. Narrow a lone share's."""
        name, measure, label, segment = drift.figure
        alone = drift if segment or measure in SIZES else replace(drift, width=drift.width / drift.unrest)
        if alone.score <= 1 or label != ALL or name not in self.twins(measure):
            return drift
        judged = [self.judge(Figure(each, measure)) for each in (name, *self.twins(measure)[name])]
        own, *others = [(each.today.value - each.centre) / each.width if each else 0 for each in judged]
        if median(others) * own > _IN_STEP * own**2:
            return replace(drift, width=max(each.width * each.unrest for each in (drift, judged[0]) if each))
        return alone

    def _twins(self, measure: str) -> dict[str, list[str]]:
        """Give the columns whose figure has risen and fallen with that of others, and a few of those."""
        points = {name: self._points(Figure(name, measure)).values() for name in self.today.columns}
        series = {name: [point.value for point in each] for name, each in points.items()}
        names = [name for name, each in series.items() if len(each) == len(self.days) and len(set(each)) > 1]
        alike = np.corrcoef([series[name] for name in names]) - np.eye(len(names)) > _TWINS if names else []
        return {a: list(compress(names, row))[:FEW] for a, row in zip(names, alike, strict=True) if any(row)}

    def _moved_clock(self, name: str) -> Drift | None:
        """Allow little for chance where all the hours together have shown that the clock has moved."""
        keeps_hours = "hours" in self.today.columns[name].tallies and not self.window.occasion
        hours = keeps_hours and self.vocabulary(name).moved_hours()
        drift = self._unless_seasonal(self.judge(Figure(name, "hours", hours))) if hours else None
        return drift and replace(drift, chance_sigmas=drift.chance_sigmas / 3)

    def _changed(self) -> list[tuple[Figure, Point]]:
        """Sift out the few figures that need a baseline, the most changed first.

        They are those far from the median of the like days. So the end of a long incident is no news.
        """
        days = [all_points(each) for each in (self.today, *self.alike)]
        vanished = (figure for figure in {**days[1], **days[-1]} if figure not in days[0])
        points = days[0] | {figure: point for figure in vanished if (point := self.today.point(figure))}
        if not points:
            return []
        values, rows, deviations = np.array(list(zip(*points.values(), strict=True)))
        earlier = np.array([[day.get(figure, _NONE)[0] for figure in points] for day in days[1:]])
        usual = [np.sort(earlier, axis=0)[len(earlier) // 2]]
        if self.window.target.adopted:
            latest = all_points(self.past[self.window.days[-1]])
            usual.append(np.array([latest.get(figure, _NONE)[0] for figure in points]))
        gaps = np.abs(values - np.array(usual)).max(axis=0)
        # Only a size has a deviation other than 1, and its own may be the fault.
        noise = np.where(deviations == 1, 1, deviations / 2) / np.sqrt(rows)
        least = np.where(deviations == 1, LEAST_SHARE_CHANGE, np.minimum(LEAST_SIZE_CHANGE, deviations / 2))
        changes = gaps / np.hypot(least / 2 + 1e-6, 3 * noise) / self.tolerance
        listed = list(points.items())
        return [listed[n] for n in np.argsort(-changes, kind="stable")[: (changes > 1).sum()]]

    def _could_be_unusual(self, figure: Figure, today: Point) -> bool:
        """Repeat the sifting exactly, for one figure."""
        points = [point for each in self.alike if (point := each.point(figure))]
        if not points or self.window.target.adopted:
            return bool(points) or not figure.segment
        usual, deviation = median(each.value for each in points), median(each.deviation for each in points)
        least = self._least_change(figure, deviation) * (1 if 0 < usual < pi else 0.5)
        width = max(0.8 * least, 3 * median(abs(each.value - usual) for each in points))
        width *= _ALL_OR_NOTHING if today.value in (0, pi) else 1
        gap = today.value - usual if self._only_rises(figure) else abs(today.value - usual)
        noise = max(deviation, today.deviation) / sqrt(today.of)
        return gap > self._times(figure) * hypot(width, 3.3 * noise)

    def _times(self, figure: Figure) -> float:
        return self.tolerance * (SEGMENT_STRETCH if figure.segment else 1)

    def _only_rises(self, figure: Figure) -> bool:
        is_amount = figure.measure == "value" and self.today.columns[figure.column].type.startswith("number")
        return is_amount or figure.measure in _ONLY_RISES

    def _least_change(self, figure: Figure, deviation: float) -> float:
        column = self.today.columns[figure.column]
        if figure.measure == "value" and column.type.startswith("number"):
            return LEAST_AMOUNT_CHANGE
        if figure.measure not in SIZES:
            return LEAST_CHANGE.get(figure.measure, LEAST_SHARE_CHANGE)
        is_length = column.type.startswith("text") or figure.measure == "list_size"
        if is_length or column.distinct <= FEW or figure.segment:
            return LEAST_SIZE_CHANGE
        return min(LEAST_SIZE_CHANGE, max(deviation / 2, 1e-6))  # such as latitudes, which lie close together

    def _points(self, figure: Figure) -> dict[int, Point]:
        return {day: point for day, figures in self.days.items() if (point := figures.point(figure))}

    def _is_telling(self, figure: Figure, today: Point) -> bool:
        """Whether a change in the figure says anything about a column such as this."""
        name, measure, label, segment = figure
        column = self.today.columns[name]
        if measure == "hours":
            first, end = map(int, label.split("-"))
            return end - first > 1 or not (today.value or self._clocks_change(first))
        if measure in ("commonest", "distinct"):  # both depend on the number of rows
            points = [point for each in self.alike if (point := each.point(figure))]
            if not points:
                return False
            if measure == "distinct" and share_of(median(each.value for each in points)) > 0.95:
                return True
            has_rows = 0.6 < today.of / median(each.of for each in points) < 1.6
            return (has_rows or today.value == pi) and (measure == "commonest" or column.distinct > FEW)
        if measure == "character" and label.isalpha() and today.value > pi / 2:
            return False  # a typo is in a few values; this is another word, such as a month's name
        if measure == "size" and column.type in ("integer", "boolean") and column.distinct <= FEW and segment:
            return False
        if measure in _OF_ANY_COLUMN:
            return True
        known = self.vocabulary(name)
        return not (known.moves_on or (measure != "precision" and known.counts_up))

    def _clocks_change(self, hour: int) -> bool:
        moment = datetime.combine(self.window.day, time(hour), self.zone)
        return moment.utcoffset() != moment.replace(fold=1).utcoffset()

    def _judge(self, figure: Figure) -> Drift | None:
        today, points = self.today.point(figure), self._points(figure)
        return self._against(figure, today, points) if today and len(points) >= FEWEST_POINTS else None

    def _against(self, figure: Figure, today: Point, points: Mapping[int, Point]) -> Drift:
        """Make a figure's baseline from its points on earlier days."""
        deviation = median(each.deviation for each in points.values())
        noise = deviation * sqrt(fmean(1 / each.of for each in points.values()))
        least = self._least_change(figure, deviation)
        series = {day: each.value for day, each in points.items()}
        fit = forecast(series, self.window.target, lambda _: hypot(least / 2, SIGMAS * noise))
        centre = fit.centre
        if figure.measure not in SIZES:
            has_never_moved = fit.spread < 1e-9 and figure.measure not in ("tail", "value", "precision")
            least *= 0.5 if has_never_moved else 1
            # The mean of stretched shares is too low for a rare one.
            centre = stretch(min(max(share_of(centre) + cos(centre) * min(fit.spread, noise) ** 2 / 4, 0), 1))
        else:
            least *= 1 + 8 / today.of  # a few values may all be of a rare kind
        leeway, times, spells = Leeway.on(self.window.occasion), self._times(figure), fit.spells
        if figure.measure not in (*SIZES, "precision") and today.value in (0, pi):
            same = {day for day, value in series.items() if value == today.value}
            if not same.difference(*spells):  # no usual day has been so
                times, spells = times * _ALL_OR_NOTHING, []
        width = max(DAILY_SIGMAS * sqrt(max(fit.spread**2 - noise**2, 0)), least)
        # A series that has come near its limit before has long tails. One that went far beyond had an incident.
        side = copysign(1, today.value - centre)
        peaks = [max(side * (series[day] - centre) for day in spell) for spell in spells]
        width = max([width, *(_NEAR * peak for peak in peaks if peak < _NEAR * width * times)])
        return Drift(
            figure,
            today._replace(deviation=max(deviation, today.deviation)),
            centre,
            centre + leeway.reach * fit.quietest,
            centre + leeway.reach * fit.busiest,
            times * width * (1 + leeway.reach / 4),
            self._times(figure) * CHANCE_SIGMAS,
            min(width / least, _MOST_UNREST),
        )

    def _unless_seasonal(self, drift: Drift | None) -> Drift | None:
        """Widen an unusual figure's range as far as like days have gone, unless it is all or nothing."""
        if not drift or (self._only_rises(drift.figure) and drift.has_fallen):
            return None
        figure = drift.figure
        if drift.score <= 1 or (figure.measure not in SIZES and drift.today.value in (0, pi)):
            return drift

        def value_on(day: date) -> float | None:
            point = self.past[day].point(figure) if day in self.past else None
            return point and point.value

        like = precedent(self.window.day, self.window.holidays, value_on, drift.today.value - drift.centre)
        if not like or drift.score_of(moved := drift.centre + like.value - like.level) < 0.5:
            return drift
        return replace(drift, low=min(drift.low, moved), high=max(drift.high, moved))

    def _new_values(self, name: str) -> Drift | None:
        """Compare the share of values never seen before with the shares that were new on earlier days."""
        column = self.today.columns[name]
        known = None if column.type.startswith("number") else self.vocabulary(name)
        if not known or not (new := known.unseen) or known.moves_on:
            return None
        of, count = column.tallies["value"].of, sum(new.values())
        # Among many rows, a rare member of a long list or a rare number turns up now and then.
        is_rare = count < min(3, of / 500) and (
            column.type == "integer" or len(known.total("value")) > FEW / 2
        )
        is_closed, today = not is_rare and known.is_closed, Point(stretch(count / of), of)
        if not is_closed and today.value - median(x.value for x in known.arrivals.values()) < 3 / sqrt(of):
            return None
        drift = self._against(Figure(name, "new_values"), today, known.arrivals)
        if drift.score <= 1 and is_closed:
            width = stretch(1 / of) * self.tolerance**2 / 2
            return replace(drift, centre=0, low=0, high=0, width=width, chance_sigmas=0)
        return None if drift.has_fallen else drift

    def lies_within(self, drift: Drift) -> bool:
        """Whether the rows outside the drift's segment are much as usual."""
        segment = drift.figure.segment or ("", None)
        others = [each for each in self.today.segments if each[0] == segment[0] and each != segment]
        judged = [found for each in others if (found := self.judge(drift.figure._replace(segment=each)))]
        moved = sum(each.today.of * (each.today.value - each.centre) for each in judged)
        rows = sum(each.today.of for each in judged)
        return rows > 0 and moved / rows / (drift.today.value - drift.centre) < 0.3
