"""Turn trends into charts.

The page stretches a chart's lines to any width and sets the labels and marks over them as HTML, so that
they keep their size on a phone and follow the page's colours.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import ceil, floor, inf, isnan, log10, nan
from typing import NamedTuple

from cityflow_dq.report.facts import ATTENTION
from cityflow_dq.report.timeline import Timeline
from cityflow_dq.report.trends import Trend
from cityflow_dq.report.wording import clip, reading, tick

Line = list[tuple[float, float]]  # columns and values
WIDTH, HEIGHT = 2000, 400  # fine enough for whole-number coordinates
_MOST_MARKS = 160  # more would hide each other
_MOST_DOTS = 31
_TOUCH_TARGETS = 9  # so that each is at least 24 pixels wide on a small phone
_SENTENCE_LENGTH = 130


class Reading(NamedTuple):
    """What a column of a chart says when it is pointed at, tapped or reached by keyboard."""

    text: str
    is_touch_target: bool  # it is the most notable of its neighbours, and takes their place on a phone


@dataclass(frozen=True)
class Chart:
    caption: str
    paths: dict[str, str]  # SVG path data, by the part that it draws
    levels: list[tuple[float, str]]  # labels, at a percentage of the height
    marks: list[tuple[float, float, str]]  # statuses, at percentages of the width and the height
    limits: list[tuple[str, str]]  # the latest of each limit, by the status beyond it
    readings: list[Reading]


def chart_of(trend: Trend, timeline: Timeline) -> Chart | None:
    """Lay out a trend, unless it has nothing but zeros to show."""
    if not (timeline.slots and (any(_known(trend.values)) or trend.marks)):
        return None
    shown = [_most_notable(trend, column) for column in timeline.columns]  # a slot for each column
    values = [trend.values[slot] for slot in shown]
    band = [[side[slot] for slot in shown] for side in trend.band or ()]
    limits = [(status, [line[slot] for slot in shown]) for status, line in trend.limits]
    limits = [(status, line) for status, line in limits if _known(line)]
    series = [values, *band, *(line for _, line in limits)]
    levels = _scale([value for each in series for value in _known(each)], trend.is_share)

    def height(value: float) -> float:
        return 100 if isnan(value) else 100 * (value - levels[0]) / (levels[-1] - levels[0])

    def path_data(line: Line) -> str:
        corners = ((WIDTH * (x + 0.5) / len(values), HEIGHT * (1 - height(value) / 100)) for x, value in line)
        return "M" + "L".join(f"{x:.0f} {y:.0f}" for x, y in corners)

    lines = _stretches(values)
    # A dot is drawn as a very short line with round ends, which stay round when the chart is stretched.
    dots = [point for line in lines if len(line) == 1 or len(values) <= _MOST_DOTS for point in line]
    shapes = [
        *(("band", outline) for outline in (_between(*band) if band else ())),
        *((f"limit-{status}", _steps(line)) for status, limit in limits for line in _stretches(limit)),
        *(("line", line) for line in lines),
        *(("dots", [(x, value), (x + len(values) / WIDTH, value)]) for x, value in dots),
    ]
    paths: dict[str, str] = {}
    for part, line in shapes:
        paths[part] = paths.get(part, "") + path_data(line)
    marked, targets = _thinned(trend, shown, _MOST_MARKS), _thinned(trend, shown, _TOUCH_TARGETS)
    return Chart(
        trend.caption,
        paths,
        [(round(height(level), 1), tick(level, is_share=trend.is_share)) for level in levels],
        [
            (timeline.percent(column), round(height(values[column]), 1), trend.marks[slot])
            for column, slot in enumerate(shown)
            if slot in marked and slot in trend.marks
        ],
        [(status, tick(_known(line)[-1], is_share=trend.is_share)) for status, line in limits],
        [Reading(_reading(trend, timeline, slot), slot in targets) for slot in shown],
    )


def _most_notable(trend: Trend, slots: Sequence[int]) -> int:
    """Pick the slot with the worst status, and among equals the one with the highest value."""

    def notability(slot: int) -> tuple[int, float]:
        severity = len(ATTENTION) - ATTENTION.index(trend.marks[slot]) if slot in trend.marks else 0
        return severity, -inf if isnan(trend.values[slot]) else trend.values[slot]

    return max(slots, key=notability) if slots[1:] else slots[0]


def _thinned(trend: Trend, slots: Sequence[int], most: int) -> set[int]:
    """Divide the slots into at most so many equal stretches, and pick the most notable of each."""
    stretches = groupby(enumerate(slots), lambda each: each[0] * most // len(slots))
    return {_most_notable(trend, [slot for _, slot in stretch]) for _, stretch in stretches}


def _reading(trend: Trend, timeline: Timeline, slot: int) -> str:
    if not (partition := timeline.slots[slot]):
        return ""
    if trend.sentences and trend.sentences[slot]:
        return f"{partition}: {clip(trend.sentences[slot], _SENTENCE_LENGTH)}"
    if isnan(value := trend.values[slot]):
        return f"{partition}: no value"
    text = f"{partition}: {reading(value, is_share=trend.is_share).join(trend.words)}"
    usual = [
        reading(each, is_share=trend.is_share) for each in _known(side[slot] for side in trend.band or ())
    ]
    return f"{text}; usually {' to '.join(dict.fromkeys(usual))}" if usual else text


def _known(values: Iterable[float]) -> list[float]:
    return [value for value in values if not isnan(value)]


def _scale(values: Sequence[float], is_share: bool) -> list[float]:
    """Choose a few round levels that span the values and zero."""
    low, high = min([0, *values]), max([0, *values])
    rough = max((high - low or (0.01 if is_share else 1)) / 4, 1e-300)
    step = next(step for each in (1, 2, 5, 10) if (step := each * 10.0 ** floor(log10(rough))) >= rough)
    if not is_share and all(value % 1 == 0 for value in values):
        step = max(step, 1)
    first = floor(low / step)
    return [step * n for n in range(first, max(ceil(high / step - 1e-9), first + 1) + 1)]


def _stretches(values: Sequence[float]) -> list[Line]:
    """Split a series at the columns that have no value."""
    return [
        list(line) for unknown, line in groupby(enumerate(values), lambda each: isnan(each[1])) if not unknown
    ]


def _steps(line: Line) -> Line:
    """Draw each value across the whole width of its columns."""
    levels = (list(same) for _, same in groupby(line, lambda point: point[1]))
    return [
        corner
        for same in levels
        for corner in ((same[0][0] - 0.5, same[0][1]), (same[-1][0] + 0.5, same[0][1]))
    ]


def _between(low: Sequence[float], high: Sequence[float]) -> list[Line]:
    """Outline each stretch of columns that have both sides."""
    stretches = _stretches([nan if isnan(top) else bottom for bottom, top in zip(low, high, strict=True)])
    return [_steps(line) + _steps([(x, high[int(x)]) for x, _ in line])[::-1] for line in stretches]
