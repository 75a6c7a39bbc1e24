"""Checks on how the source files' rows fall over the calendar.

A day alone cannot show a gap or a stray, so these judge the files of its month, or `check`'s batch.
"""

from dataclasses import dataclass, field
from datetime import date
from fractions import Fraction
from statistics import median
from typing import Literal

from cityflow_dq.checks.base import Check, Dimension, Share
from cityflow_dq.checks.tables import SAMPLE_ROWS
from cityflow_dq.results import Measurement


@dataclass(frozen=True)
class Calendar:
    """The rows of some files by day, with 0 for a day that they should cover and do not."""

    rows_by_day: dict[date, int] = field(default_factory=dict)
    strays: int = 0
    rows: int = 0


class CalendarCheck(Check):
    dimension: Dimension = "timeliness"
    where: None = None

    def measure(self, calendar: Calendar) -> Measurement:
        raise NotImplementedError


class InFileMonth(CalendarCheck):
    """Each row's time lies in the month of its file's name. The strays fail."""

    kind: Literal["in_file_month"] = "in_file_month"

    def measure(self, calendar: Calendar) -> Measurement:
        return Measurement(failing_rows=calendar.strays, evaluated_rows=calendar.rows, unit="source rows")

    def expectation(self) -> str:
        return "each row lies in its file's month"


class EveryDay(CalendarCheck):
    """Every day has rows, and optionally at least a share of the median day's."""

    kind: Literal["every_day"] = "every_day"
    min_share_of_median: Share | None = None

    def measure(self, calendar: Calendar) -> Measurement:
        counts = calendar.rows_by_day
        usual = median([rows for rows in counts.values() if rows] or [0])
        floor = Fraction(str(self.min_share_of_median or 0)) * Fraction(usual)
        low = [(day, rows) for day, rows in sorted(counts.items()) if not rows or rows < floor]
        named = ", ".join(f"{day} ({rows:,} rows)" for day, rows in low[:3]) + (", ..." if low[3:] else "")
        message = f"{len(low)} of {len(counts)} days fall short: {named}; "
        message += f"the median day has {usual:,.10g} rows"
        return Measurement(
            failing_rows=len(low),
            evaluated_rows=len(counts) if calendar.rows else 0,
            unit="days",
            value=usual,
            message=message if low and calendar.rows else "",
            sample=[{"day": str(day), "rows": rows} for day, rows in low[:SAMPLE_ROWS]],
        )

    def expectation(self) -> str:
        if share := self.min_share_of_median:
            return f"every day has rows, and at least {share * 100:.10g}% of the median day's"
        return "every day has rows"
