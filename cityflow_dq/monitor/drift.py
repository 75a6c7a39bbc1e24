"""Find the figures of a day's profile that lie outside their usual range. docs/baselines.md gives the method."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from functools import cached_property
from itertools import pairwise
from math import cos, hypot, log, pi, sin, sqrt
from statistics import fmean, median
from zoneinfo import ZoneInfo

import numpy as np

from cityflow_dq.engine.profile import FEW, Tally
from cityflow_dq.monitor.figures import SIZES, Figure, Figures, Point, Segment, all_points, stretch
from cityflow_dq.monitor.forecast import SIGMAS, forecast
from cityflow_dq.monitor.ranges import Leeway
from cityflow_dq.monitor.seasons import precedent
from cityflow_dq.monitor.window import FEWEST_POINTS, Window

# A day has thousands of figures, so each must lie further out than a lone series would have to.
CHANCE_SIGMAS = 4.6
DAILY_SIGMAS = 5.5
SEGMENT_STRETCH = 1.3
# The least change that is news. On the arcsine scale, 0.2 is from 0 to 1%, 5% to 10% or 40% to 50%.
LEAST_CHANGE = {"value": 0.3, "commonest": 0.3, "hours": 0.25, "new_values": 0.15}
LEAST_SHARE_CHANGE = 0.2
LEAST_SIZE_CHANGE = log(1.2)
LEAST_AMOUNT_CHANGE = 0.45  # in the share of one amount, which a new price moves
ALIKE_DAYS = 5
CLOSEST_LOOK = 3  # the figures of one column and measure for which a baseline is made
_ALL_OR_NOTHING = 0.6  # of the width, for a share of 0% or 100%, which days do not drift into
_NONE = Point(0, 0)
_ONLY_RISES = ("commonest", "tail", "length", "character", "new_values")
_OF_ANY_COLUMN = ("nulls", "zeros", "negatives", "form", "shape", "distinct", "commonest")
_CALENDAR = ("%Y", "%m", "%d", "%V", "%b", "%B", "%Y-%m", "%Y%m")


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

    @cached_property
    def score(self) -> float:
        """Above 1 is unusual."""
        return self.score_of(self.today.value)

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
        alike = [day for day in window.days if day.weekday() == window.day.weekday()]
        self.alike = [past[day] for day in (alike if len(alike) > 2 else window.days)[-ALIKE_DAYS:]]

    def drifts(self) -> dict[str, list[Drift]]:
        """List each column's unusual figures."""
        judged = [self._new_values(column) for column in self.today.columns]
        taken = Counter[tuple[str, str, bool]]()
        for figure in self._changed():
            kind = (figure.column, figure.measure, figure.segment is None)
            if taken[kind] < CLOSEST_LOOK and self._counts(figure):
                taken[kind] += 1
                judged.append(self._unless_seasonal(self.judge(figure)))
        found: dict[str, list[Drift]] = {}
        for drift in judged:
            if drift and drift.score > 1:
                found.setdefault(drift.figure.column, []).append(drift)
        return found

    def _changed(self) -> list[Figure]:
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
        figures = list(points)
        ranked = [figures[n] for n in np.argsort(-changes, kind="stable")[: (changes > 1).sum()]]
        return [figure for figure in ranked if self._could_be_unusual(figure, points[figure])]

    def _could_be_unusual(self, figure: Figure, today: Point) -> bool:
        """Repeat the sifting exactly, for one figure."""
        points = [point for each in self.alike if (point := each.point(figure))]
        if len(points) < 3 or self.window.target.adopted:
            return True
        usual, deviation = median(each.value for each in points), median(each.deviation for each in points)
        least = self._least_change(figure, deviation) * (1 if 0 < usual < pi else 0.5)
        gap = today.value - usual if self._only_rises(figure) else abs(today.value - usual)
        return gap > self.tolerance * hypot(_ALL_OR_NOTHING * least, 3 * deviation / sqrt(today.of))

    def _only_rises(self, figure: Figure) -> bool:
        is_amount = figure.measure == "value" and self.today.columns[figure.column].type.startswith("number")
        return is_amount or figure.measure in _ONLY_RISES

    def _least_change(self, figure: Figure, deviation: float) -> float:
        column = self.today.columns[figure.column]
        if figure.measure == "value" and column.type.startswith("number"):
            return LEAST_AMOUNT_CHANGE
        if figure.measure not in SIZES:
            return LEAST_CHANGE.get(figure.measure, LEAST_SHARE_CHANGE)
        if (
            column.type.startswith("text")
            or figure.measure == "list_size"
            or column.distinct <= FEW
            or figure.segment
        ):
            return LEAST_SIZE_CHANGE
        return min(LEAST_SIZE_CHANGE, max(deviation / 2, 1e-6))  # such as latitudes, which lie close together

    def _points(self, figure: Figure) -> dict[int, Point]:
        return {day: point for day, figures in self.days.items() if (point := figures.point(figure))}

    def _counts(self, figure: Figure) -> bool:
        """Whether a change in the figure says anything about a column such as this."""
        name, measure, label, segment = figure
        column, today = self.today.columns[name], self.today.point(figure)
        assert today
        if measure == "hours":
            first, end = map(int, label.split("-"))
            return end - first > 1 or not (today.value or self._clocks_change(first))
        if measure in ("commonest", "distinct"):  # both depend on the number of rows
            points = self._points(figure).values()
            is_id = measure == "distinct" and all(share_of(each.value) > 0.95 for each in list(points)[-9::4])
            has_rows = bool(points) and 0.6 < today.of / median(each.of for each in points) < 1.6
            return is_id or (
                (has_rows or today.value == pi) and (measure == "commonest" or column.distinct > FEW)
            )
        if measure == "character" and label.isalpha() and today.value > pi / 2:
            return False  # a typo is in a few values; this is another word, such as a month's name
        if measure == "size" and column.type in ("integer", "boolean") and column.distinct <= FEW and segment:
            return False
        return measure in _OF_ANY_COLUMN or not self._moves_on(name, measure)

    def _clocks_change(self, hour: int) -> bool:
        moment = datetime.combine(self.window.day, time(hour), self.zone)
        return moment.utcoffset() != moment.replace(fold=1).utcoffset()

    def _moves_on(self, name: str, measure: str) -> bool:
        """Whether the values go with the day, as a batch's name, a month's number or a serial number does."""
        columns = [each.columns[name] for each in self.days.values() if name in each.columns]
        middles = [each.quantiles[len(each.quantiles) // 2] for each in columns if each.quantiles]
        steps = Counter((a < b) - (a > b) for a, b in pairwise(middles))
        if measure != "precision" and max(steps[1], steps[-1]) > 0.85 * len(middles):
            return True
        values = {
            day: each.columns[name].tallies.get("value")
            for day, each in self.days.items()
            if name in each.columns
        }
        lone = {day: next(iter(each.counts)) for day, each in values.items() if each and _is_lone(each)}
        today = self.today.columns[name].tallies.get("value")
        if len(lone) <= 0.8 * len(values) or not (today and _is_lone(today)):
            return False
        changes = sum(a != b for a, b in pairwise(lone.values()))
        if changes > 2 and max(Counter(lone.values()).values()) < 0.8 * len(lone):
            return True
        last = max(lone)
        both = _calendar_parts(lone[last], date.fromordinal(last))
        return bool(both & _calendar_parts(next(iter(today.counts)), self.window.day))

    def judge(self, figure: Figure) -> Drift | None:
        today, points = self.today.point(figure), self._points(figure)
        return self._against(figure, today, points) if today and len(points) >= FEWEST_POINTS else None

    def _against(self, figure: Figure, today: Point, points: Mapping[int, Point]) -> Drift:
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
        leeway = Leeway.on(self.window.occasion)
        times = self.tolerance * (SEGMENT_STRETCH if figure.segment else 1)
        is_clear = figure.measure not in (*SIZES, "precision") and today.value not in series.values()
        if is_clear and today.value in (0, pi):
            times *= _ALL_OR_NOTHING
        daily = DAILY_SIGMAS * sqrt(max(fit.spread**2 - noise**2, 0))
        return Drift(
            figure,
            today._replace(deviation=deviation),
            centre,
            centre + leeway.reach * fit.quietest,
            centre + leeway.reach * fit.busiest,
            times * max(daily, least) * (1 + leeway.reach / 4),
            self.tolerance * CHANCE_SIGMAS,
        )

    def _unless_seasonal(self, drift: Drift | None) -> Drift | None:
        """Widen an unusual figure's range as far as like days have gone, unless it is all or nothing."""
        if not drift or (self._only_rises(drift.figure) and drift.today.value < drift.centre):
            return None
        figure = drift.figure
        if drift.score <= 1 or (figure.measure not in SIZES and drift.today.value in (0, pi)):
            return drift

        def value_on(day: date) -> float | None:
            point = self.past[day].point(figure) if day in self.past else None
            return point and point.value

        side = drift.today.value - drift.centre
        like = precedent(self.window.day, self.window.holidays, value_on, side)
        if not like or drift.score_of(moved := drift.centre + like.value - like.level) < 0.5:
            return drift
        return replace(drift, low=min(drift.low, moved), high=max(drift.high, moved))

    def unseen(self, column: str) -> dict[str, int]:
        """Count the day's values that no recent day has, in a column whose values are all listed."""
        today, seen = self.today.columns[column].tallies.get("value"), self._listed(column).values()
        if not today or sum(not each.unlisted for each in seen) < max(FEWEST_POINTS, 0.8 * len(seen)):
            return {}
        new = set(today.counts).difference(*(each.counts for each in seen))
        return {label: count for label, count in today.counts.items() if label in new}

    def _listed(self, name: str) -> dict[int, Tally]:
        columns = {day.toordinal(): self.past[day].columns.get(name) for day in self.window.recent}
        return {
            day: each.tallies["value"] for day, each in columns.items() if each and "value" in each.tallies
        }

    def _new_values(self, name: str) -> Drift | None:
        """Compare the share of values never seen before with the shares that were new on earlier days."""
        column = self.today.columns[name]
        if (
            column.type.startswith("number")
            or not (new := self.unseen(name))
            or self._moves_on(name, "value")
        ):
            return None
        listed, of, count = self._listed(name), column.tallies["value"].of, sum(new.values())
        days_with, first_seen = Counter[str](), {}
        for day, each in listed.items():
            first_seen[day] = sum(n for label, n in each.counts.items() if label not in days_with)
            days_with.update(each.counts.keys())
        later = list(listed)[len(listed) // 3 :]  # at first, everything is new
        points = {day: Point(stretch(first_seen[day] / listed[day].of), listed[day].of) for day in later}
        drift = self._against(Figure(name, "new_values"), Point(stretch(count / of), of), points)
        # A value that came in numbers was an incident; one that came alone shows that the set is open.
        alone = sum(
            n < 3 and days_with[label] == 1 for each in listed.values() for label, n in each.counts.items()
        )
        is_closed = (
            len(days_with) <= 2 * FEW and not alone and sum(bool(first_seen[day]) for day in later) <= 2
        )
        is_rare_number = column.type == "integer" and count < min(3, of / 500)
        if drift.score <= 1 and is_closed and not is_rare_number:
            width = stretch(1 / of) * self.tolerance**2 / 2
            return replace(drift, centre=0, low=0, high=0, width=width, chance_sigmas=0)
        return drift if drift.today.value > drift.centre else None

    def lies_within(self, drift: Drift) -> bool:
        """Whether the rows outside the drift's segment are much as usual."""
        segment: Segment = drift.figure.segment or ("", None)
        others = [each for each in self.today.segments if each[0] == segment[0] and each != segment]
        judged = [found for each in others if (found := self.judge(drift.figure._replace(segment=each)))]
        moved = sum(each.today.of * (each.today.value - each.centre) for each in judged)
        rows = sum(each.today.of for each in judged)
        return rows > 0 and moved / rows / (drift.today.value - drift.centre) < 0.3


def _is_lone(values: Tally) -> bool:
    return len(values.counts) == 1 and not values.unlisted


def _calendar_parts(label: str, day: date) -> set[str]:
    """Name the parts of the date that a value spells."""
    parts = {part: day.strftime(part) for part in _CALENDAR} | {"quarter": str((day.month + 2) // 3)}
    spelt = label.lower().removesuffix(".0").removeprefix("q").lstrip("0")
    return {part for part, text in parts.items() if text.lower().lstrip("0") == spelt}
