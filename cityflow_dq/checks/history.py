"""Checks against earlier partitions. The engine observes each partition, and `monitor` judges it."""

from typing import Literal

from pydantic import Field

from cityflow_dq.checks.base import Check, Dimension
from cityflow_dq.results import Measurement


class HistoryCheck(Check):
    """Warns, unless it is given a threshold, when a partition lies outside its usual range."""

    tolerance: float = Field(default=1, gt=0)  # multiplies the width of the usual range

    @property
    def thresholds(self) -> tuple[int | str | None, int | str | None]:
        unset = self.warn_above is None and self.fail_above is None
        return (0, None) if unset else (self.warn_above, self.fail_above)


class Volume(HistoryCheck):
    """The partition has its usual number of rows, in all or for each value of the column `by`."""

    kind: Literal["volume"] = "volume"
    dimension: Dimension = "timeliness"
    by: str | None = None

    def expectation(self) -> str:
        return "the number of rows is as usual" + (f" for each {self.by}" if self.by else "")


class FailingShare(HistoryCheck):
    """The share of rows that fail the row check named `check` is as usual."""

    kind: Literal["failing_share"] = "failing_share"
    where: None = None
    check: str

    def expectation(self) -> str:
        return f"the share of rows that fail {self.check} is as usual"


class QuarantinedShare(HistoryCheck):
    """The share of rows that go to quarantine is as usual. Every partitioned dataset has this check."""

    kind: Literal["quarantined_share"] = "quarantined_share"
    declarable = False

    def expectation(self) -> str:
        return "the share of rows in quarantine is as usual"


class SummaryMeasures(HistoryCheck):
    """A summary's measures over the whole partition are as usual. A sum is judged for each row."""

    kind: Literal["summary_measures"] = "summary_measures"
    dimension: Dimension = "consistency"
    summary: str
    measures: list[str] = []  # by default all but the counts, which `volume` watches

    def expectation(self) -> str:
        return f"the measures of {self.summary} are as usual"


class ColumnsAsUsual(HistoryCheck):
    """Every column looks as it usually does. The contract's `monitors` makes this check."""

    kind: Literal["columns_as_usual"] = "columns_as_usual"
    dimension: Dimension = "consistency"
    block: list[str] = []
    declarable = False

    def expectation(self) -> str:
        return "every column's values are as usual"

    def blocks(self, measured: Measurement) -> bool:
        """Whether a column that must not drift has done so."""
        return any(name in self.block for each in measured.findings for name in (each.column, *each.also))


class RowsAsBefore(HistoryCheck):
    """A table without days has not lost most of the rows of its earlier builds."""

    kind: Literal["rows_as_before"] = "rows_as_before"
    dimension: Dimension = "completeness"
    declarable = False

    def expectation(self) -> str:
        return "the table has not lost most of its rows"
