"""What reviews and repairs did to partitions' rows: who, why, how many, and which values."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from cityflow_dq.engine.repair import REPAIRS
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.status import DatasetStatus
from cityflow_dq.privacy import sensitive_columns
from cityflow_dq.quotes import HIDDEN
from cityflow_dq.report.facts import DatasetFacts
from cityflow_dq.sql import SOURCE_FILE, SOURCE_ROW, connect, read_parquet
from cityflow_dq.store.decisions import Review, by_partition, read_reviews, with_entries

_VALUES_SHOWN = 5  # for each review or repairing check of a partition
_MOST_REPAIR_LOGS = 60  # each is a file to read; older partitions show only their count
_PAST_TENSE = {"accept": "accepted", "correct": "corrected", "reject": "rejected"}


class ChangedCell(NamedTuple):
    column: str
    before: str | None
    after: str | None
    source_row: int | None


@dataclass(frozen=True)
class Edit:
    """One review's decisions on a partition, or one check's repairs to it."""

    counts: dict[str, int]  # a review's rows by decision, or a check's cells by column
    examples: list[ChangedCell]
    review: Review | None = None
    check: str = ""


def read_edits(status: DatasetStatus, facts: DatasetFacts) -> dict[Partition, list[Edit]]:
    """Read each partition's edits, with the values of sensitive columns hidden."""
    sensitive = sensitive_columns(status.dataset.contract)
    edits: dict[Partition, list[Edit]] = {}
    for partition, edit in [*_reviews(status), *_repairs(status, facts)]:
        examples = [
            cell._replace(before=HIDDEN, after=HIDDEN) if cell.column in sensitive else cell
            for cell in edit.examples[:_VALUES_SHOWN]
        ]
        edits.setdefault(partition, []).append(replace(edit, examples=examples))
    return edits


def _reviews(status: DatasetStatus) -> Iterator[tuple[Partition, Edit]]:
    """Describe the decisions that are still in force, review by review."""
    reviews = list(read_reviews(status.dataset.home, status.state))
    in_force = with_entries({}, (entry for review in reviews for entry in review.entries))
    for review in reviews:
        standing = (entry for entry in review.entries if in_force.get(entry.full_id) is entry)
        for partition, entries in by_partition(standing).items():
            cells = [
                ChangedCell(change.column_name, change.value_before, change.value_after, entry.source_row)
                for entry in entries
                for change in entry.changes
            ]
            yield partition, Edit(Counter(_PAST_TENSE[entry.decision] for entry in entries), cells, review)


def _repairs(status: DatasetStatus, facts: DatasetFacts) -> Iterator[tuple[Partition, Edit]]:
    home = status.dataset.home
    repaired = [each.stored for each in facts.built.values() if each.report.repaired_cells]
    if not repaired:
        return
    with connect() as con:
        for stored in repaired[-_MOST_REPAIR_LOGS:]:
            build = stored.current
            if REPAIRS not in build.files or not stored.has_tables(build) or home.build_harm(build, REPAIRS):
                continue
            by_check = con.execute(
                f"""SELECT check_name, histogram(column_name), min_by(
                        (column_name, value_before, value_after, {SOURCE_ROW}),
                        ({SOURCE_FILE}, {SOURCE_ROW}), {_VALUES_SHOWN})
                    FROM {read_parquet(home.build_file(build, REPAIRS))} GROUP BY 1 ORDER BY 1"""
            ).fetchall()
            for check, counts, cells in by_check:
                yield stored.partition, Edit(counts, [ChangedCell(*each) for each in cells], check=check)
