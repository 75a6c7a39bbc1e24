"""The partitions whose published data has changed: rebuilt, rolled back, withdrawn or released."""

from dataclasses import dataclass
from datetime import datetime

from cityflow_dq.contract import Contract
from cityflow_dq.engine.judge import share
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.restatement import Restatement, restatement
from cityflow_dq.report.facts import DatasetFacts
from cityflow_dq.report.summaries import shown_totals
from cityflow_dq.report.wording import number
from cityflow_dq.results import Changes, Total
from cityflow_dq.wording import counted

_MOST_COMPARED = 5  # comparing two builds reads all their rows
_COLUMNS_SHOWN = 3  # `explain` has the rest


@dataclass(frozen=True)
class Restated:
    partition: Partition
    at: datetime
    why: str
    differences: list[str]


def restatements_of(dataset: Dataset, facts: DatasetFacts) -> list[Restated]:
    """List the changes that moved a figure, and then the other rebuilds, each latest first."""
    found = []
    for partition, each in facts.built.items():
        stored, changes = each.stored, each.report.changes
        moved = _changed_totals(dataset.contract, changes) if changes else []
        if hold := stored.hold:
            why = f"{'Withdrawn' if hold.withdrawn else 'Rolled back'} by {hold.by}: {hold.reason}"
            build = stored.pointer.current
            moved = ["out of service" if hold.withdrawn else f"serves the build {build} again"]
        elif release := stored.release:
            why = f"Released by {release.by}: {release.reason}"
            moved.insert(0, f"serves the build {release.build_id}")
        elif changes and stored.status == "published":
            why = f"Rebuilt: {'; '.join(changes.reasons)}"
        else:
            continue
        found.append(Restated(partition, stored.changed_at, why, moved))
    found.sort(key=lambda each: (bool(each.differences), each.at), reverse=True)
    for restated in found[:_MOST_COMPARED]:
        is_served = facts.built[restated.partition].status not in ("withdrawn", "expired")
        if is_served and (compared := restatement(dataset, restated.partition)):
            restated.differences.extend(_changed_rows_and_columns(compared))
    return found


def _changed_totals(contract: Contract, changes: Changes) -> list[str]:
    moved: dict[str, Total] = {"rows": changes.total_rows, "clean rows": changes.rows_passed}
    moved |= shown_totals(contract, changes.totals)
    rounded = {name: round(float(by), 2) for name, by in moved.items()}
    return [f"{name} {'+' if by > 0 else ''}{number(by)}" for name, by in rounded.items() if by]


def _changed_rows_and_columns(compared: Restatement) -> list[str]:
    lines = []
    if compared.rows_added or compared.rows_removed:
        added = counted(compared.rows_added or 0, "row")
        lines.append(f"{added} added and {compared.rows_removed:,} removed")
    for move in compared.columns[:_COLUMNS_SHOWN]:
        if mean := move.mean:
            lines.append(f"mean {move.column} {number(mean.before)} → {number(mean.after)}")
        elif nulls := move.nulls:
            before, after = (share(float(each or 0), 1) for each in (nulls.before, nulls.after))
            lines.append(f"nulls in {move.column} {before} → {after}")
        else:
            lines.append(f"{move.column} has other values")
    return lines
