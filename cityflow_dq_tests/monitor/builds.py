"""A history of builds held in memory, so that the monitors can be tested without a pipeline."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from cityflow_dq.engine.profile import Profile
from cityflow_dq.monitor.history import Expected

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


@dataclass
class Earlier:
    partition: str
    stored: Profile | None = None
    observed: dict = field(default_factory=dict)
    total_rows: int = 1
    rows_failed_any_check: int = 0
    warnings: tuple = ()
    blocked_by: tuple = ()
    build_id: str = "build"
    built_at: datetime = LONG_AGO
    reads: int = 0

    def observations(self):
        self.reads += 1
        return self.observed

    def profile(self):
        self.reads += 1
        return self.stored


def expected(check, first, last=None, columns=()):
    return Expected(check, str(first), str(last or first), LONG_AGO, columns)
