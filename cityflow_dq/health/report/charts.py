"""Draw trends with matplotlib.

It draws the lines and the band and chooses the scale. The page stretches those to any width and sets the
labels and marks over them as HTML, so that they keep their size on a phone and follow the page's colours.
"""

import re
from dataclasses import dataclass
from io import StringIO

import numpy as np
from matplotlib import rc_context
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from cityflow_dq.health.report.facts import ATTENTION
from cityflow_dq.health.report.timeline import Timeline
from cityflow_dq.health.report.trends import Trend
from cityflow_dq.health.report.wording import tick

WIDTH, HEIGHT = 2000, 400  # fine enough for whole-number coordinates
_MOST_MARKS = 100  # more would overlap
_MOST_DOTS = 31
_STYLE = {"path.simplify": True, "path.simplify_threshold": 0.5, "path.snap": False, "path.sketch": None}


@dataclass(frozen=True)
class Chart:
    caption: str
    paths: dict[str, str]  # SVG path data, by the part that it draws
    levels: list[tuple[float, str]]  # labels, at a percentage of the height
    marks: list[tuple[float, float, str]]  # statuses, at percentages of the width and the height
    limits: list[tuple[str, str]]  # the latest of each limit, by the status beyond it


class Plotter:
    """Makes one figure and reuses it, since making one takes longer than drawing it."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.slots = np.arange(len(timeline.slots), dtype=float)
        self.axes = Figure(figsize=(WIDTH / 72, HEIGHT / 72), dpi=72).add_axes((0, 0, 1, 1))
        self.axes.set_xlim(-0.5, len(self.slots) - 0.5)

    def chart(self, trend: Trend) -> Chart | None:
        values = np.array(trend.values, dtype=float)
        if np.isnan(values).all():
            return None
        limits = [(status, np.array(line)) for status, line in trend.limits if not np.isnan(line).all()]
        ticks = _scale([values, *map(np.array, trend.band or ()), *(line for _, line in limits)], trend)
        self.axes.set_ylim(ticks[0], ticks[-1])

        def height(value: float) -> float:
            return 100 if np.isnan(value) else round(100 * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

        # Where marks would overlap, the worst comes last and stays.
        by_severity = sorted(trend.marks.items(), key=lambda mark: -ATTENTION.index(mark[1]))
        marks = {slot * _MOST_MARKS // len(values): (slot, status) for slot, status in by_severity}
        return Chart(
            trend.caption,
            self._paths(trend, values, limits),
            [(height(level), tick(level, is_share=trend.is_share)) for level in ticks],
            [(self.timeline.percent(slot), height(values[slot]), status) for slot, status in marks.values()],
            [(status, tick(line[~np.isnan(line)][-1], is_share=trend.is_share)) for status, line in limits],
        )

    def _paths(
        self, trend: Trend, values: NDArray[np.float64], limits: list[tuple[str, NDArray[np.float64]]]
    ) -> dict[str, str]:
        axes, edges = self.axes, np.repeat(self.slots, 2) + np.tile([-0.5, 0.5], len(self.slots))
        with rc_context(_STYLE):
            if trend.band and not np.isnan(trend.band[0]).all():
                low, high = (np.repeat(side, 2) for side in trend.band)
                axes.fill_between(edges, low, high, gid="band")
            for status, line in limits:
                axes.plot(edges, np.repeat(line, 2), gid=f"limit-{status}", marker="")
            axes.plot(self.slots, values, gid="line", marker="")
            # A dot is a line too short to see but for its round ends, which stretching leaves round.
            dotted = _dotted(values)
            dots = np.repeat(self.slots[dotted], 3) + np.tile([0, len(values) / WIDTH, np.nan], dotted.sum())
            axes.plot(dots, np.repeat(values[dotted], 3), gid="dots", marker="")
            paths: dict[str, str] = {}
            for artist in [*axes.collections, *axes.lines]:
                svg = StringIO()
                artist.set_clip_on(False)
                if hasattr(artist, "set_offsets"):  # a lone polygon would be drawn as a marker, elsewhere
                    artist.set_linewidth([0, 0])  # type: ignore[attr-defined]
                renderer = RendererSVG(WIDTH, HEIGHT, svg, metadata=dict.fromkeys(("Date", "Creator")))
                artist.draw(renderer)
                artist.remove()
                part = str(artist.get_gid())
                paths[part] = paths.get(part, "") + _path_data(svg.getvalue())
        return {part: data for part, data in paths.items() if data}


def _dotted(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Every value of a short series; otherwise those that no line reaches."""
    known = np.pad(~np.isnan(values), 1)
    return known[1:-1] if len(values) <= _MOST_DOTS else known[1:-1] & ~known[:-2] & ~known[2:]


def _scale(lines: list[NDArray[np.float64]], trend: Trend) -> list[float]:
    everything = np.concatenate(lines)
    low, high = min(0, np.nanmin(everything)), max(0, np.nanmax(everything))
    if low == high:
        high = 0.01 if trend.is_share else 1
    whole = not trend.is_share and bool((np.nan_to_num(everything) % 1 == 0).all())
    locator = MaxNLocator(nbins=4, steps=[1, 2, 2.5, 5, 10], integer=whole)
    return [float(level) for level in locator.tick_values(low, high)]


def _path_data(svg: str) -> str:
    data = " ".join(re.findall(r'<path[^>]* d="([^"]*)"', svg))
    return re.sub(r"\.\d+|\s+(?=[MLz])|(?<=[MLz])\s+", "", data).strip()
