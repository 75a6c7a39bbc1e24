"""Figures and users' text, as the report writes them."""

from math import floor, isfinite, log10

from cityflow_dq.engine.judge import percent


def number(value: float | None, decimals: int | None = None) -> str:
    if value is None:
        return "n/a"
    if not isfinite(value) or abs(value) >= 1e18:
        return f"{value:.3g}"
    if decimals is None:
        decimals = 0 if value == int(value) else 2
    return f"{value:,.{decimals}f}"


def share(part: float, whole: float) -> str:
    """Never 100% while something is short of it."""
    if not whole:
        return "n/a"
    if part in (0, whole):
        return f"{part / whole:.0%}"
    return percent(part / whole) if part / whole < 0.001 else f"{min(part / whole, 0.999):.1%}"


def tick(value: float, *, is_share: bool) -> str:
    if is_share:
        return f"{value * 100:.4g}%"
    power = floor(log10(abs(value)) / 3) if value else 0
    return f"{value / 1000**power:.5g}{' kMBT'[power]}" if 0 < power < 5 else f"{value:.5g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def clip(value: object, length: int = 80) -> str:
    """Bounded, and with what is invisible or would reorder the page spelt out."""
    text = str(value)
    text = text if len(text) <= length else text[: length - 1] + "…"
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
