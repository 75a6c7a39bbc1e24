"""Acknowledgements of incidents: one small file each, which is never changed."""

from datetime import date, datetime
from pathlib import Path
from typing import Literal

from cityflow_dq.days import days_between
from cityflow_dq.results import Day, Record
from cityflow_dq.store.commit import Workspace
from cityflow_dq.store.home import Home
from cityflow_dq.store.index import Index
from cityflow_dq.store.records import load


class Extent(Record):
    """A check's incident: its days, and how bad the worst of them is."""

    name: str
    first_day: Day
    last_day: Day
    severity: Literal["warn", "fail"]
    size: float  # the failing share; for a check against history, the distance from the expected value
    failing_rows: int
    columns: list[str]  # those that its findings name


class Ack(Extent):
    """A person's word that an incident is known, as bad as it was then."""

    reason: str
    by: str
    at: datetime
    until: date | None = None
    expected: bool = False  # the change is the new normal


def acks_folder(home: Home) -> Path:
    return home.root / "acks"


def add_ack(home: Home, ack: Ack) -> None:
    with Workspace(home) as workspace, workspace.commit() as commit:
        commit.write(ack.model_dump_json(indent=1), acks_folder(home) / f"{ack.at:%Y%m%dT%H%M%S%f}.json")


def expected_since(home: Home) -> dict[str, list[date]]:
    """Give, by each check's present name, the days whose change is the new normal, oldest first."""
    acks = [ack for path in acks_folder(home).glob("*.json") if (ack := load(Ack, path))]
    catalog = Index(home).catalog() if acks else None
    renames = catalog.renames if catalog else {}
    found: dict[str, set[date]] = {}
    for ack in acks:
        if ack.expected and ack.first_day and ack.last_day:
            days = days_between(ack.first_day, ack.last_day)
            found.setdefault(renames.get(ack.name, ack.name), set()).update(days)
    return {name: sorted(days) for name, days in found.items()}
