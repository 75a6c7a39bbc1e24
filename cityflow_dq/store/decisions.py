"""Decisions on quarantined rows. They quote rows, so each review has a file, which the log only refers to."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal
from uuid import uuid4

from cityflow_dq.errors import StoreError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.partitions import Partition, day_of
from cityflow_dq.results import Decision, Record
from cityflow_dq.store import layout
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import ReviewRecord
from cityflow_dq.store.state import State

Action = Literal["accept", "correct", "reject", "undo"]
_LAPSE_REASON = "the source no longer has this row, or it is now read differently"
_RESUME_REASON = "the source has this row again"


def full_id(partition: Partition, row_id: str) -> str:
    """Put a row's partition before its id, as a review's sheet and the view have it."""
    return f"{partition}_{row_id}" if partition else row_id


class Correction(Record):
    """One corrected cell, as text."""

    column_name: str
    value_before: str | None
    value_after: str | None


class Entry(Record):
    """One decision on a row, or the undoing of one."""

    partition: Partition
    row_id: str
    decision: Action
    failed_checks: list[str] = []
    changes: list[Correction] = []
    source_file: str | None = None  # where the row was at the time
    source_row: int | None = None
    cells: dict[str, str] = {}  # digests by which the row is found under another contract

    @property
    def full_id(self) -> str:
        return full_id(self.partition, self.row_id)

    @property
    def values(self) -> dict[str, str | None]:
        return {change.column_name: change.value_after for change in self.changes}


class Review(Record):
    """The decisions that one command stored together."""

    review_id: int
    decided_at: datetime
    decided_by: str
    reason: str
    entries: list[Entry]


def read_reviews(home: Home, state: State) -> Iterator[Review]:
    """Read every review, oldest first."""
    for record in state.reviews:
        if not (review := home.read(Review, record.key)):
            raise StoreError(f"{home.location(record.key)} is missing. Restore it from a backup.")
        yield review


def entries_in_force(home: Home, state: State) -> dict[str, Entry]:
    return with_entries({}, (entry for review in read_reviews(home, state) for entry in review.entries))


def with_entries(in_force: dict[str, Entry], entries: Iterable[Entry]) -> dict[str, Entry]:
    """Give the decisions that are in force after some more, by their rows' full ids and oldest first."""
    in_force = dict(in_force)
    for entry in entries:
        in_force.pop(entry.full_id, None)
        if entry.decision != "undo":
            in_force[entry.full_id] = entry
    return in_force


def by_partition(entries: Iterable[Entry]) -> dict[Partition, list[Entry]]:
    grouped: dict[Partition, list[Entry]] = {}
    for entry in entries:
        grouped.setdefault(entry.partition, []).append(entry)
    return grouped


def as_decisions(entries: Iterable[Entry]) -> list[Decision]:
    """Turn one partition's entries into what its build applies."""
    return [
        Decision(**dict(each), action=each.decision, values=each.values)
        for each in entries
        if each.decision != "undo"
    ]


def decisions_in_force(home: Home, state: State) -> dict[Partition, list[Decision]]:
    grouped = by_partition(entries_in_force(home, state).values())
    return {partition: as_decisions(entries) for partition, entries in grouped.items()}


def store_review(home: Home, review: Review, in_force: dict[str, Entry]) -> ReviewRecord:
    """Write a review's file, and give the record that puts it in force. `in_force` is from before it."""
    home.write(key := layout.review_file(review.review_id, uuid4().hex[:6]), review)
    return ReviewRecord(key=key, fingerprints=decision_fingerprints(in_force, review.entries))


def decision_fingerprints(in_force: dict[str, Entry], entries: Sequence[Entry]) -> dict[Partition, str]:
    """Fingerprint, for each partition of some new entries, the decisions that are then in force."""
    after, found = by_partition(with_entries(in_force, entries).values()), {}
    for partition in by_partition(entries):
        decisions = sorted(as_decisions(after.get(partition, ())), key=lambda each: each.row_id)
        meant = [each.model_dump(exclude={"cells"}) for each in decisions]
        found[partition] = fingerprint(meant) if meant else ""
    return found


def decision_rows(home: Home, state: State) -> list[dict[str, Any]]:
    """Make the rows of the view `decisions`: one for each entry, and one when it lapses or resumes."""
    events: list[tuple[datetime, Partition, Review | set[str], list[Entry]]] = [
        (review.decided_at, partition, review, entries)
        for review in read_reviews(home, state)
        for partition, entries in by_partition(review.entries).items()
    ]
    events += [
        (build.checked_at, stored.partition, set(build.lapsed), [])
        for stored in state.among(state.decisions)
        for build in stored.builds
        if build.lapsed is not None
    ]
    rows: list[dict[str, Any]] = []
    reviews: dict[Partition, dict[str, int]] = {}  # by row, the review that is in force on it
    lapsed: dict[Partition, set[str]] = {}
    for at, partition, event, entries in sorted(events, key=lambda event: event[0]):
        common = {"day": day_of(partition), "decided_at": at}
        in_force, was_lapsed = reviews.setdefault(partition, {}), lapsed.setdefault(partition, set())
        if isinstance(event, Review):
            about = event.model_dump(include={"review_id", "decided_by", "reason"})
            for entry in entries:
                rows.append(entry.model_dump(exclude={"cells"}) | common | about | {"row_id": entry.full_id})
                was_lapsed.discard(entry.row_id)
                in_force[entry.row_id] = event.review_id
                if entry.decision == "undo":
                    del in_force[entry.row_id]
            continue
        for row_id in (event ^ was_lapsed) & in_force.keys():
            decision, reason = ("lapsed", _LAPSE_REASON) if row_id in event else ("resumed", _RESUME_REASON)
            about = {"decision": decision, "reason": reason, "review_id": in_force[row_id]}
            rows.append(common | about | {"row_id": full_id(partition, row_id)})
        lapsed[partition] = event
    return sorted(rows, key=lambda row: (row["decided_at"], row["row_id"]))
