"""Write the numbers in the monitors' sentences."""

from math import floor, isfinite, log10


def rounded(value: float, digits: int = 4) -> str:
    """Write a number with so many significant digits, or with all that come before the point."""
    decimals = max(digits - 1 - floor(log10(abs(value))), 0) if value and isfinite(value) else 0
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def percent(share: float, digits: int = 3) -> str:
    return rounded(100 * share, digits) + "%"
