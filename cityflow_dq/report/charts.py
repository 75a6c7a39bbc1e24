"""Turn trends into charts.

The page stretches a chart's lines to any width and sets the labels and marks over them as HTML, so that
they keep their size on a phone and follow the page's colours.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from math import ceil, floor, inf, isnan, log10, nan
from typing import NamedTuple

from cityflow_dq.report.facts import ATTENTION
from cityflow_dq.report.timeline import Timeline
from cityflow_dq.report.trends import Trend
from cityflow_dq.report.wording import axis_label, chart_value, clip

Polyline = list[tuple[float, float]]  # each point's column and value
WIDTH, HEIGHT = 2000, 400  # of the SVG, large enough that coordinates can be whole numbers
_MOST_MARKS = 160  # more would hide each other
_MOST_DOTS = 31  # up to a month of days, each value has a dot
_TOUCH_TARGETS = 9  # so that each is at least 24 pixels wide on a small phone
_SENTENCE_LENGTH = 130  # characters that fit in a tooltip
_GRID_STEPS = 4  # roughly, from the lowest gridline to the highest


class Tooltip(NamedTuple):
    """What a column of a chart says when it is pointed at, tapped or reached by keyboard."""

    text: str
    is_touch_target: bool  # on a phone, it stands for its less notable neighbours too


@dataclass(frozen=True)
class Chart:
    caption: str
    paths: dict[str, str]  # SVG path data, by the part that it draws
    gridlines: list[tuple[float, str]]  # each one's height, as a percentage, and its label
    marks: list[tuple[float, float, str]]  # each icon's position, in percentages, and its status
    limits: list[tuple[str, str]]  # the status beyond each limit, and the limit's latest value
    tooltips: list[Tooltip]


def chart_of(trend: Trend, timeline: Timeline) -> Chart | None:
    """Lay out a trend, unless it has nothing but zeros to show."""
    has_something = any(_known(trend.values)) or trend.marks
    if not (timeline.slots and has_something):
        return None
    slots = [_most_notable(trend, column) for column in timeline.columns]  # the one that each column shows
    values = [trend.values[slot] for slot in slots]
    band = [[side[slot] for slot in slots] for side in trend.band or ()]
    limits = [(status, [line[slot] for slot in slots]) for status, line in trend.limits]
    limits = [(status, line) for status, line in limits if _known(line)]
    gridlines = _gridlines(_known(chain(values, *band, *(line for _, line in limits))), trend.is_share)
    label = partial(axis_label, is_share=trend.is_share)

    def height(value: float) -> float:
        """Convert a value to a percentage of the height. A mark without a value goes at the top."""
        return 100 if isnan(value) else 100 * (value - gridlines[0]) / (gridlines[-1] - gridlines[0])

    def path_data(line: Polyline) -> str:
        corners = ((WIDTH * (x + 0.5) / len(values), HEIGHT * (1 - height(value) / 100)) for x, value in line)
        return "M" + "L".join(f"{x:.0f} {y:.0f}" for x, y in corners)

    shapes = _shapes(values, band, limits)
    marked = trend.marks.keys() & _thinned(trend, slots, _MOST_MARKS)
    touch_targets = _thinned(trend, slots, _TOUCH_TARGETS)
    return Chart(
        trend.caption,
        paths={part: "".join(map(path_data, lines)) for part, lines in shapes.items() if lines},
        gridlines=[(round(height(value), 1), label(value)) for value in gridlines],
        marks=[
            (timeline.percent(column), round(height(values[column]), 1), trend.marks[slot])
            for column, slot in enumerate(slots)
            if slot in marked
        ],
        limits=[(status, label(_known(line)[-1])) for status, line in limits],
        tooltips=[Tooltip(_tooltip_text(trend, timeline, slot), slot in touch_targets) for slot in slots],
    )


def _shapes(
    values: list[float], band: list[list[float]], limits: list[tuple[str, list[float]]]
) -> dict[str, list[Polyline]]:
    """Make the lines for each part of a chart, from the back to the front."""
    shapes = {"band": _band_outlines(*band) if band else []}
    for status, limit in limits:
        shapes.setdefault(f"limit-{status}", []).extend(map(_steps, _unbroken_lines(limit)))
    lines = _unbroken_lines(values)
    dots = [point for line in lines if len(line) == 1 or len(values) <= _MOST_DOTS for point in line]
    # A dot is drawn as a very short line with round ends, which stay round when the chart is stretched.
    dot_length = len(values) / WIDTH
    return shapes | {"line": lines, "dots": [[(x, value), (x + dot_length, value)] for x, value in dots]}


def _most_notable(trend: Trend, slots: Sequence[int]) -> int:
    """Pick the slot with the worst status, and among equals the one with the highest value."""

    def notability(slot: int) -> tuple[int, float]:
        severity = len(ATTENTION) - ATTENTION.index(trend.marks[slot]) if slot in trend.marks else 0
        return severity, -inf if isnan(trend.values[slot]) else trend.values[slot]

    return max(slots, key=notability) if len(slots) > 1 else slots[0]


def _thinned(trend: Trend, slots: Sequence[int], most: int) -> set[int]:
    """Divide the slots into `most` equal stretches, and pick the most notable of each."""
    stretches = groupby(enumerate(slots), lambda each: each[0] * most // len(slots))
    return {_most_notable(trend, [slot for _, slot in stretch]) for _, stretch in stretches}


def _tooltip_text(trend: Trend, timeline: Timeline, slot: int) -> str:
    if not (partition := timeline.slots[slot]):
        return ""
    if trend.sentences and trend.sentences[slot]:
        return f"{partition}: {clip(trend.sentences[slot], _SENTENCE_LENGTH)}"
    if isnan(value := trend.values[slot]):
        return f"{partition}: no value"
    text = f"{partition}: {trend.before}{chart_value(value, is_share=trend.is_share)}{trend.after}"
    bounds = _known(side[slot] for side in trend.band or ())
    usual = dict.fromkeys(chart_value(bound, is_share=trend.is_share) for bound in bounds)
    return f"{text}; usually {' to '.join(usual)}" if usual else text


def _known(values: Iterable[float]) -> list[float]:
    return [value for value in values if not isnan(value)]


def _gridlines(values: Sequence[float], is_share: bool) -> list[float]:
    """Choose a few round numbers that span the values and zero."""
    low, high = min([0, *values]), max([0, *values])
    span = high - low or (0.01 if is_share else 1)
    rough_step = max(span / _GRID_STEPS, 1e-300)  # a smaller float would round to zero below
    magnitude = 10.0 ** floor(log10(rough_step))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= rough_step)
    if not is_share and all(value % 1 == 0 for value in values):
        step = max(step, 1)
    first = floor(low / step)
    last = max(ceil(high / step - 1e-9), first + 1)  # a rounding error must not add a gridline
    return [step * n for n in range(first, last + 1)]


def _unbroken_lines(values: Sequence[float]) -> list[Polyline]:
    """Split a series at the columns that have no value."""
    runs = groupby(enumerate(values), lambda point: isnan(point[1]))
    return [list(points) for is_gap, points in runs if not is_gap]


def _steps(line: Polyline) -> Polyline:
    """Draw each value flat across the whole width of its columns."""
    corners = []
    for value, points in groupby(line, lambda point: point[1]):
        columns = [column for column, _ in points]
        corners += [(columns[0] - 0.5, value), (columns[-1] + 0.5, value)]
    return corners


def _band_outlines(low: Sequence[float], high: Sequence[float]) -> list[Polyline]:
    """Outline each stretch of columns that have both sides: along the bottom, and back along the top."""
    bottoms = _unbroken_lines([nan if isnan(top) else bottom for bottom, top in zip(low, high, strict=True)])
    return [_steps(line) + _steps([(x, high[int(x)]) for x, _ in line])[::-1] for line in bottoms]
