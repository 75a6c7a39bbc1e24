"""The log of decisions on quarantined rows, which only grows, and the decisions that it leaves in force."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from cityflow_dq.results import Day, Decision, Record
from cityflow_dq.store.commit import Commit
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import Catalog, load
from cityflow_dq.store.view_sql import json_files, struct_type

Action = Literal["accept", "correct", "reject", "undo"]
LAPSE_REASON = "the source no longer has this row, or it is now read differently"
_RESUME_REASON = "the source has this row again"


def full_id(day: Day, row_id: str) -> str:
    """Put a row's day before its id, as a review's file and the view have it."""
    return f"{day}_{row_id}" if day else row_id


class Change(Record):
    """One corrected cell, as text."""

    column_name: str
    value_before: str | None
    value_after: str | None


class Entry(Record):
    """One decision on a row, or the undoing of one."""

    day: Day
    row_id: str
    decision: Action
    failed_checks: list[str] = []
    changes: list[Change] = []
    source_file: str | None = None  # with the next: where the row was at the time
    source_row: int | None = None

    @property
    def full_id(self) -> str:
        return full_id(self.day, self.row_id)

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


def _folder(home: Home) -> Path:
    return home.root / "decisions"


def entries_in_force(home: Home) -> dict[str, Entry]:
    """Give each row's last decision by the row's full id, unless it was undone."""
    log = filter(None, (load(Review, path) for path in _folder(home).glob("*.json")))
    oldest_first = sorted(log, key=lambda review: review.review_id)
    last = {entry.full_id: entry for review in oldest_first for entry in review.entries}
    return {key: entry for key, entry in last.items() if entry.decision != "undo"}


def as_decisions(entries: Iterable[Entry]) -> list[Decision]:
    """Turn one day's entries into what its build applies, in the order of their rows' ids."""
    return [
        Decision(
            row_id=each.row_id, action=each.decision, failed_checks=each.failed_checks, values=each.values
        )
        for each in sorted(entries, key=lambda each: each.row_id)
        if each.decision != "undo"
    ]


def by_day(entries: Iterable[Entry]) -> dict[Day, list[Entry]]:
    grouped: dict[Day, list[Entry]] = {}
    for entry in entries:
        grouped.setdefault(entry.day, []).append(entry)
    return grouped


def in_force(home: Home) -> dict[Day, list[Decision]]:
    """Give the decisions that each day's build applies."""
    return {day: as_decisions(entries) for day, entries in by_day(entries_in_force(home).values()).items()}


def append(commit: Commit, entries: Sequence[Entry], by: str, reason: str) -> Review:
    """Add a review to the log. It is numbered under the commit's lock, so its order needs no clock."""
    folder = _folder(commit.workspace.home)
    number = 1 + max((int(path.stem) for path in folder.glob("*.json") if path.stem.isdigit()), default=0)
    review = Review(
        review_id=number, decided_at=datetime.now(UTC), decided_by=by, reason=reason, entries=list(entries)
    )
    commit.write(review.model_dump_json() + "\n", folder / f"{number:06}.json")
    return review


def decisions_view(home: Home, catalog: Catalog) -> str:
    """Make the SQL of the view `decisions`: a row for each entry of the log, and one when it lapses or resumes."""
    change = struct_type(dict.fromkeys(Change.model_fields, "VARCHAR"))
    entry = {
        "day": "DATE",
        "row_id": "VARCHAR",
        "decision": "VARCHAR",
        "failed_checks": "VARCHAR[]",
        "changes": f"{change}[]",
        "source_file": "VARCHAR",
        "source_row": "BIGINT",
    }
    review = {"review_id": "BIGINT", "decided_at": "TIMESTAMP", "decided_by": "VARCHAR", "reason": "VARCHAR"}
    log = json_files(_folder(home), "*.json", review | {"entries": f"{struct_type(entry)}[]"})
    reports = json_files(
        home.history,
        "day=*/*.json" if catalog.time_column else "*.json",
        {"day": "DATE", "checked_at": "TIMESTAMP", "reviewed": struct_type({"lapsed": "VARCHAR[]"})},
    )
    return f"""WITH decided AS (
            SELECT entry.day, concat_ws('_', entry.day, entry.row_id) AS row_id, entry.decision, decided_by,
                decided_at, reason, entry.changes, entry.failed_checks, entry.source_file, entry.source_row, review_id
            FROM (SELECT *, unnest(entries) AS entry FROM {log})),
        builds AS (SELECT day, checked_at, reviewed.lapsed FROM {reports} WHERE reviewed IS NOT NULL),
        lapses AS (SELECT DISTINCT day, unnest(lapsed) AS id FROM builds),
        seen AS (
            SELECT day, concat_ws('_', day, id) AS row_id, checked_at, list_contains(lapsed, id) AS is_lapsed
            FROM (SELECT lapses.id, builds.* FROM lapses JOIN builds ON lapses.day IS NOT DISTINCT FROM builds.day))
        SELECT * FROM decided
        UNION ALL BY NAME
        SELECT seen.day, seen.row_id, CASE WHEN is_lapsed THEN 'lapsed' ELSE 'resumed' END AS decision,
            CASE WHEN is_lapsed THEN '{LAPSE_REASON}' ELSE '{_RESUME_REASON}' END AS reason,
            checked_at AS decided_at, review_id
        FROM seen ASOF JOIN decided ON seen.row_id = decided.row_id AND checked_at >= decided.decided_at
        WHERE decided.decision <> 'undo'
        QUALIFY is_lapsed <> lag(is_lapsed, 1, false) OVER (PARTITION BY seen.row_id, review_id ORDER BY checked_at)
        ORDER BY decided_at, day, row_id"""
