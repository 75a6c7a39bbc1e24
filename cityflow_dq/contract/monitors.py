"""The contract's settings for the column monitors."""

from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import model_validator

from cityflow_dq.checks.base import Check, Model, Names
from cityflow_dq.checks.history import ColumnsAsUsual, RowsAsBefore

COLUMNS_AS_USUAL = "columns_as_usual"
ROWS_AS_BEFORE = "volume"
_TOLERANCES = {"low": 1.5, "normal": 1, "high": 0.7}


class Monitors(Model):
    """How `columns_as_usual` watches the columns. `monitors: false` turns it off."""

    enabled: bool = True
    ignore: Names = []  # columns, or patterns such as `load_*`
    segments: Names | None = None  # the columns to look within; by default, a few with few values
    sensitivity: Literal["low", "normal", "high"] = "normal"
    block: Names = []  # the columns whose drift blocks the day

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, value: Any) -> Any:
        switch = {"on": True, "off": False}.get(value, value) if isinstance(value, str) else value
        return {"enabled": switch} if isinstance(switch, bool) else value

    def ignores(self, column: str) -> bool:
        return any(column == each or fnmatchcase(column, each) for each in self.ignore)


def monitor_checks(monitors: Monitors, *, has_days: bool) -> dict[str, Check]:
    """Make the built-in checks against history."""
    if not monitors.enabled:
        return {}
    tolerance = _TOLERANCES[monitors.sensitivity]
    rows: dict[str, Check] = {} if has_days else {ROWS_AS_BEFORE: RowsAsBefore(tolerance=tolerance)}
    return rows | {COLUMNS_AS_USUAL: ColumnsAsUsual(tolerance=tolerance, block=monitors.block)}
