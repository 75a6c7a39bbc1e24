"""The contract's settings for the column monitors."""

from cityflow_dq.checks.base import Check, Model


class Monitors(Model):
    """How `columns_as_usual` watches the columns."""

    enabled: bool = True


def monitor_checks(monitors: Monitors, *, has_days: bool) -> dict[str, Check]:
    """Make the built-in checks against history."""
    return {}
