"""The contract's settings for the column monitors."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import model_validator

from cityflow_dq.checks.base import Check, Model, Names
from cityflow_dq.checks.history import ColumnsAsUsual, FailingShare, QuarantinedShare, RowsAsBefore, Volume
from cityflow_dq.checks.rows import RowCheck

COLUMNS_AS_USUAL = "columns_as_usual"
VOLUME = "volume"
QUARANTINED_SHARE = "quarantined_share"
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


def monitor_checks(
    monitors: Monitors, checks: Mapping[str, Check], *, is_partitioned: bool
) -> dict[str, Check]:
    """Make the built-in checks against history, but for those whose work the contract's own `checks` do."""
    if not monitors.enabled:
        return {}
    tolerance = _TOLERANCES[monitors.sensitivity]
    made: dict[str, Check] = {}
    if not is_partitioned:
        made[VOLUME] = RowsAsBefore(tolerance=tolerance)
    elif not any(isinstance(each, Volume) and not (each.by or each.where) for each in checks.values()):
        made[VOLUME] = Volume(tolerance=tolerance)
    quarantining = {name for name, each in checks.items() if isinstance(each, RowCheck) and each.quarantines}
    if is_partitioned and quarantining - {
        each.check for each in checks.values() if isinstance(each, FailingShare)
    }:
        made[QUARANTINED_SHARE] = QuarantinedShare(tolerance=tolerance)
    made[COLUMNS_AS_USUAL] = ColumnsAsUsual(tolerance=tolerance, block=monitors.block)
    # A contract may have a check of its own under a name that has since been built in.
    return {name: check for name, check in made.items() if name not in checks}
