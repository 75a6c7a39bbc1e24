"""Draw a partition's distribution beside the usual one."""

from html import escape

from cityflow_dq.engine.judge import share
from cityflow_dq.report.wording import clip
from cityflow_dq.results import Distribution

_ROW, _LABELS, _BARS = 22, 140, 170  # pixels: a row's height, and the widths of the labels and of each column
_ROOM_FOR_SHARE = 56  # pixels, after the longest bar
_MOST_BINS = 24  # so that every hour of a day is shown
_TODAY, _USUAL, _INK = "#d97706", "#8fa8cc", "#737e91"  # legible on a light page and on a dark one


def distribution_svg(distribution: Distribution, noun: str = "day") -> str:
    """Draw two columns of bars, as an image that needs no style sheet."""
    bins = distribution.most_changed(_MOST_BINS)
    largest = max([*distribution.today, *distribution.usual], default=0) or 1
    shapes = [
        f'<text x="{_LABELS}" y="14" font-weight="bold">this {noun}</text>',
        f'<text x="{_LABELS + _BARS}" y="14" font-weight="bold">usual</text>',
    ]
    for row, (label, today, usual) in enumerate(bins, 1):
        top = row * _ROW
        name = escape(clip(label, 20))
        shapes.append(f'<text x="{_LABELS - 8}" y="{top + 12}" text-anchor="end">{name}</text>')
        for left, value, colour in ((_LABELS, today, _TODAY), (_LABELS + _BARS, usual, _USUAL)):
            length = round(value / largest * (_BARS - _ROOM_FOR_SHARE))
            shapes.append(f'<rect x="{left}" y="{top}" width="{length}" height="16" rx="2" fill="{colour}"/>')
            shapes.append(f'<text x="{left + length + 4}" y="{top + 12}">{share(value, 1)}</text>')
    width, height = _LABELS + 2 * _BARS, _ROW * (len(bins) + 1)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'role="img" font-family="sans-serif" font-size="12" fill="{_INK}">{"".join(shapes)}</svg>'
    )
