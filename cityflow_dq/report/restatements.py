"""The days whose published data has changed: rebuilt, rolled back or withdrawn."""

from dataclasses import dataclass
from datetime import datetime

from cityflow_dq.engine.judge import share
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.restatement import Restatement, restatement
from cityflow_dq.report.facts import Facts
from cityflow_dq.report.wording import number
from cityflow_dq.results import Changes
from cityflow_dq.wording import counted

_MOST_COMPARED = 5  # comparing two builds reads all their rows


@dataclass(frozen=True)
class Restated:
    day: Partition
    at: datetime
    why: str
    moved: list[str]


def restatements_of(dataset: Dataset, facts: Facts) -> list[Restated]:
    """List the rollbacks and the rebuilds whose counts moved, then the other rebuilds, each latest first."""
    found = []
    for day, each in facts.days.items():
        stored, changes = each.stored, each.changes
        if rollback := stored.hold:
            why = (
                f"{'Withdrawn' if rollback.withdrawn else 'Rolled back'} by {rollback.by}: {rollback.reason}"
            )
            served = (
                "out of service" if rollback.withdrawn else f"serves the build {stored.pointer.current} again"
            )
            found.append(Restated(day, rollback.at, why, [served]))
        elif changes and stored.status == "published":
            found.append(
                Restated(day, stored.changed_at, f"Rebuilt: {'; '.join(changes.reasons)}", _counts(changes))
            )
    found.sort(key=lambda each: (bool(each.moved), each.at), reverse=True)
    for restated in found[:_MOST_COMPARED]:
        if facts.days[restated.day].status != "withdrawn" and (
            compared := restatement(dataset, restated.day)
        ):
            restated.moved.extend(_rows_and_columns(compared))
    return found


def _counts(changes: Changes) -> list[str]:
    moved = {"rows": changes.total_rows, "clean rows": changes.rows_passed, **changes.totals}
    rounded = {name: round(float(by), 2) for name, by in moved.items()}
    return [f"{name} {'+' if by > 0 else ''}{number(by)}" for name, by in rounded.items() if by]


def _rows_and_columns(compared: Restatement) -> list[str]:
    lines = []
    if compared.rows_added or compared.rows_removed:
        lines.append(
            f"{counted(compared.rows_added or 0, 'row')} added and {compared.rows_removed:,} removed"
        )
    for move in compared.columns[:3]:
        if mean := move.mean:
            lines.append(f"mean {move.column} {number(mean.before)} → {number(mean.after)}")
        elif nulls := move.nulls:
            before, after = (share(float(each or 0), 1) for each in (nulls.before, nulls.after))
            lines.append(f"nulls in {move.column} {before} → {after}")
        else:
            lines.append(f"{move.column} has other values")
    return lines
