"""Counts and lists, as every message words them."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int) -> str:
    """Name the first few, and count the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")
