"""Turn trends into charts.

The page stretches a chart's lines to any width and sets the labels and marks over them as HTML, so that
they keep their size on a phone and follow the page's colours.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import ceil, floor, isnan, log10, nan

from cityflow_dq.report.facts import ATTENTION
from cityflow_dq.report.timeline import Timeline
from cityflow_dq.report.trends import Trend
from cityflow_dq.report.wording import reading, tick

Line = list[tuple[float, float]]  # slots and values
WIDTH, HEIGHT = 2000, 400  # fine enough for whole-number coordinates
_MOST_MARKS = 160  # more would hide each other
_MOST_DOTS = 31


@dataclass(frozen=True)
class Chart:
    caption: str
    paths: dict[str, str]  # SVG path data, by the part that it draws
    levels: list[tuple[float, str]]  # labels, at a percentage of the height
    marks: list[tuple[float, float, str]]  # statuses, at percentages of the width and the height
    limits: list[tuple[str, str]]  # the latest of each limit, by the status beyond it
    readings: list[str]  # each slot's day and value, to show on hover and on tap


def chart_of(trend: Trend, timeline: Timeline) -> Chart | None:
    """Lay out a trend, unless it has nothing but zeros to show."""
    values = trend.values
    if not (any(_known(values)) or trend.marks):
        return None
    limits = [(status, line) for status, line in trend.limits if _known(line)]
    series = [values, *(trend.band or ()), *(line for _, line in limits)]
    levels = _scale([value for each in series for value in _known(each)], trend.is_share)

    def height(value: float) -> float:
        return 100 if isnan(value) else 100 * (value - levels[0]) / (levels[-1] - levels[0])

    def path_data(line: Line) -> str:
        corners = (
            (WIDTH * (slot + 0.5) / len(values), HEIGHT * (1 - height(value) / 100)) for slot, value in line
        )
        return "M" + "L".join(f"{x:.0f} {y:.0f}" for x, y in corners)

    lines = _stretches(values)
    # A dot is a line too short to see but for its round ends, which stretching leaves round.
    dots = [point for line in lines if len(line) == 1 or len(values) <= _MOST_DOTS for point in line]
    shapes = [
        *(("band", outline) for outline in (_between(*trend.band) if trend.band else ())),
        *((f"limit-{status}", _steps(line)) for status, limit in limits for line in _stretches(limit)),
        *(("line", line) for line in lines),
        *(("dots", [(slot, value), (slot + len(values) / WIDTH, value)]) for slot, value in dots),
    ]
    paths: dict[str, str] = {}
    for part, line in shapes:
        paths[part] = paths.get(part, "") + path_data(line)
    # Where marks would overlap, the worst comes last and stays.
    by_severity = sorted(trend.marks.items(), key=lambda mark: -ATTENTION.index(mark[1]))
    marks = {slot * _MOST_MARKS // len(values): (slot, status) for slot, status in by_severity}
    return Chart(
        trend.caption,
        paths,
        [(round(height(level), 1), tick(level, is_share=trend.is_share)) for level in levels],
        [(timeline.percent(slot), round(height(values[slot]), 1), status) for slot, status in marks.values()],
        [(status, tick(_known(line)[-1], is_share=trend.is_share)) for status, line in limits],
        [
            f"{day}: {reading(value, is_share=trend.is_share)}" if day else ""
            for day, value in zip(timeline.slots, values, strict=True)
        ],
    )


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
    """Split a series at the slots that have no value."""
    return [
        list(line) for unknown, line in groupby(enumerate(values), lambda each: isnan(each[1])) if not unknown
    ]


def _steps(line: Line) -> Line:
    """Draw each value across the whole width of its days."""
    levels = (list(same) for _, same in groupby(line, lambda point: point[1]))
    return [
        corner
        for same in levels
        for corner in ((same[0][0] - 0.5, same[0][1]), (same[-1][0] + 0.5, same[0][1]))
    ]


def _between(low: Sequence[float], high: Sequence[float]) -> list[Line]:
    """Outline each stretch of days that have both sides."""
    stretches = _stretches([nan if isnan(top) else bottom for bottom, top in zip(low, high, strict=True)])
    return [_steps(line) + _steps([(slot, high[int(slot)]) for slot, _ in line])[::-1] for line in stretches]
