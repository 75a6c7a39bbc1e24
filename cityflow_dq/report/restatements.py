"""The days whose published data has changed: rebuilt with another outcome, rolled back or withdrawn."""

from dataclasses import dataclass
from datetime import datetime

from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.report.facts import Facts
from cityflow_dq.results import Changes, Day


@dataclass(frozen=True)
class Restated:
    day: Day
    at: datetime
    why: str
    moved: list[str]


def restatements_of(dataset: Dataset, facts: Facts) -> list[Restated]:
    """List them, the latest first."""
    found = []
    for day, each in facts.days.items():
        state, changes = each.state, each.changes
        if rollback := state.rollback:
            why = (
                f"{'Withdrawn' if rollback.withdrawn else 'Rolled back'} by {rollback.by}: {rollback.reason}"
            )
            served = "out of service" if rollback.withdrawn else f"serves the build {state.build_id} again"
            found.append(Restated(day, rollback.at, why, [served]))
        elif changes and state.status == "published" and (moves := _moves(changes)):
            found.append(Restated(day, state.checked_at, f"Rebuilt: {'; '.join(changes.reasons)}", moves))
    return sorted(found, key=lambda each: each.at, reverse=True)


def _moves(changes: Changes) -> list[str]:
    moved = {"rows": changes.total_rows, "clean rows": changes.rows_passed, **changes.totals}
    return [f"{name} {round(by, 2):+,.15g}" for name, by in moved.items() if round(by, 2)]
