"""Format numbers and users' text for the report."""

from math import floor, isfinite, log10

from cityflow_dq.engine.judge import percent
from cityflow_dq.results import Total


def number(value: Total | None, decimals: int | None = None) -> str:
    if value is None:
        return "n/a"
    if not isfinite(value) or abs(float(value)) >= 1e18:  # too long to write out
        return f"{value:.3g}"
    if decimals is None:
        decimals = 0 if value == int(value) else 2
    return f"{value:,.{decimals}f}"


def axis_label(value: float, *, is_share: bool) -> str:
    """Abbreviate a value, such as 12k for 12,000."""
    if is_share:
        return f"{value * 100:.4g}%"
    power = floor(log10(abs(value)) / 3) if value else 0
    return f"{value / 1000**power:.5g}{' kMBT'[power]}" if 0 < power < 5 else f"{value:.5g}"


def chart_value(value: float, *, is_share: bool) -> str:
    """Write a chart's value in full."""
    if is_share:
        return percent(value)
    return number(value) if abs(value) >= 1 else f"{value:.3g}"


def clip(value: object, length: int = 80) -> str:
    """Shorten text, and spell out the characters that are invisible or would reorder the page."""
    text = str(value)
    text = text if len(text) <= length else text[: length - 1] + "…"
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
