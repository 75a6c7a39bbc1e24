"""Turn trends into charts.

matplotlib chooses each scale, and projects and simplifies the lines. The page stretches those to any width
and sets the labels and marks over them as HTML, so that they keep their size on a phone and follow the
page's colours. Its figures are not used: importing them alone takes longer than all the charts.
"""

from dataclasses import dataclass

import numpy as np
from matplotlib.cbook import contiguous_regions
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D
from numpy.typing import NDArray

from cityflow_dq.report.facts import ATTENTION
from cityflow_dq.report.timeline import Timeline
from cityflow_dq.report.trends import Trend
from cityflow_dq.report.wording import tick

Values = NDArray[np.float64]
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


def chart_of(trend: Trend, timeline: Timeline) -> Chart | None:
    values = np.array(trend.values, dtype=float)
    if np.isnan(values).all():
        return None
    limits = [(status, np.array(line)) for status, line in trend.limits if not np.isnan(line).all()]
    band = [np.array(side) for side in trend.band or ()]
    levels = _scale(np.concatenate([values, *band, *(line for _, line in limits)]), trend.is_share)
    span = levels[-1] - levels[0]
    onto_chart = Affine2D().translate(0.5, -levels[-1]).scale(WIDTH / len(values), -HEIGHT / span)
    shapes = [
        *([("band", _between(*band))] if band else []),
        *((f"limit-{status}", _steps(line)) for status, line in limits),
        ("line", np.column_stack([np.arange(len(values)), values])),
        ("dots", _dots(values)),
    ]
    paths: dict[str, str] = {}
    for part, points in shapes:
        if data := _path_data(points, onto_chart):
            paths[part] = paths.get(part, "") + data

    def height(value: float) -> float:
        return 100 if np.isnan(value) else round(float(100 * (value - levels[0]) / span), 1)

    # Where marks would overlap, the worst comes last and stays.
    by_severity = sorted(trend.marks.items(), key=lambda mark: -ATTENTION.index(mark[1]))
    marks = {slot * _MOST_MARKS // len(values): (slot, status) for slot, status in by_severity}
    return Chart(
        trend.caption,
        paths,
        [(height(level), tick(level, is_share=trend.is_share)) for level in levels],
        [(timeline.percent(slot), height(values[slot]), status) for slot, status in marks.values()],
        [(status, tick(line[~np.isnan(line)][-1], is_share=trend.is_share)) for status, line in limits],
    )


def _scale(everything: Values, is_share: bool) -> list[float]:
    low, high = min(0, np.nanmin(everything)), max(0, np.nanmax(everything))
    if low == high:
        high = 0.01 if is_share else 1
    whole = not is_share and bool((np.nan_to_num(everything) % 1 == 0).all())
    locator = MaxNLocator(nbins=4, steps=[1, 2, 2.5, 5, 10], integer=whole)
    return [float(level) for level in locator.tick_values(low, high)]


def _steps(values: Values) -> Values:
    """Each value across the whole width of its day."""
    edges = np.repeat(np.arange(len(values) + 1), 2)[1:-1] - 0.5
    return np.column_stack([edges, np.repeat(values, 2)])


def _between(low: Values, high: Values) -> Values:
    """An outline for each stretch of days that have both sides."""
    below, above, pause = _steps(low), _steps(high), np.full((1, 2), np.nan)
    stretches = contiguous_regions(~np.isnan(below[:, 1] + above[:, 1]))
    return np.vstack([pause, *(part for a, b in stretches for part in (below[a:b], above[a:b][::-1], pause))])


def _dots(values: Values) -> Values:
    """Every value of a short series, or else those that no line reaches.

    A dot is a line too short to see but for its round ends, which stretching leaves round.
    """
    known = np.pad(~np.isnan(values), 1)
    slots = np.flatnonzero(known[1:-1] & ((len(values) <= _MOST_DOTS) | ~(known[:-2] | known[2:])))
    across = np.add.outer(slots, [0, len(values) / WIDTH, np.nan]).ravel()
    return np.column_stack([across, np.repeat(values[slots], 3)])


def _path_data(points: Values, onto_chart: Affine2D) -> str:
    """A NaN lifts the pen."""
    if not np.isfinite(points).all(axis=1).any():
        return ""
    path = Path(points)
    path.simplify_threshold = 0.5
    drawn = path.cleaned(onto_chart, remove_nans=True, simplify=True)
    corners, codes = (
        np.rint(np.asarray(drawn.vertices)).astype(int).tolist(),
        np.asarray(drawn.codes).tolist(),
    )
    letters = {int(Path.MOVETO): "M", int(Path.LINETO): "L"}
    return "".join(
        f"{letters[code]}{x} {y}" for (x, y), code in zip(corners, codes, strict=True) if code in letters
    )
