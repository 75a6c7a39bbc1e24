"""Read a dataset's incidents, and acknowledge one."""

from datetime import UTC, date, datetime
from typing import Literal

import duckdb

from cityflow_dq.checks.base import did_you_mean
from cityflow_dq.checks.history import HistoryCheck
from cityflow_dq.errors import StoreError, UsageError
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.results import Day
from cityflow_dq.sql import connect, first_line
from cityflow_dq.store.acks import Ack, Extent, add_ack
from cityflow_dq.store.incidents import incidents_view
from cityflow_dq.store.index import Index


class Incident(Extent):
    """A row of the view `incidents`."""

    days: int
    status: Literal["open", "acknowledged", "resolved"]
    failing_days: int  # those on which the check still fails
    message: str  # of its last day
    reason: str | None  # with the rest: its latest acknowledgement
    acknowledged_by: str | None
    acknowledged_at: datetime | None
    until: date | None
    expected: bool | None

    @property
    def period(self) -> str:
        return " to ".join(dict.fromkeys(str(day or "the table") for day in (self.first_day, self.last_day)))

    def covers(self, day: Day) -> bool:
        return not (day and self.first_day and self.last_day) or self.first_day <= day <= self.last_day


def read_incidents(dataset: Dataset) -> list[Incident]:
    """Give every incident, oldest first, under its check's present name."""
    if not (catalog := Index(dataset.home).catalog()):
        return []
    catalog.renames |= dataset.contract.renames
    with dataset.home.explaining_errors(), connect() as con:
        try:
            rows = con.execute(incidents_view(dataset.home, catalog)).fetchall()
        except duckdb.InvalidInputException as error:
            raise StoreError(f"The incidents cannot be read: {first_line(error)}") from None
        names = [column[0] for column in con.description]
    return [Incident(**dict(zip(names, row, strict=True))) for row in rows]


def acknowledge(
    dataset: Dataset, name: str, day: Day, *, reason: str, by: str, until: date | None, expected: bool
) -> Incident:
    """Acknowledge the check's incident that covers `day`, or else the one that goes on. Give it as it is then."""
    checks, name = dataset.contract.all_checks, dataset.contract.renames.get(name, name)
    if not reason.strip():
        raise UsageError("--reason is empty. Say what is known, for whoever looks next.")
    open_home(dataset)
    incidents = [each for each in read_incidents(dataset) if each.name == name]
    if not incidents and name not in checks:
        raise UsageError(f"The days have no check {name!r}{did_you_mean(name, checks)}.")
    incident = _chosen(incidents, name, day)
    if expected and not isinstance(checks.get(name), HistoryCheck):
        raise UsageError(
            f"{name} has no baseline that could adopt the change. Leave out --expected, or change the contract."
        )
    if until and until < (last_day := incident.last_day or datetime.now(UTC).date()):
        raise UsageError(
            f"--until {until} is over, since the incident has reached {last_day}. Give a later day."
        )
    extent = incident.model_dump(include=set(Extent.model_fields))
    ack = Ack(**extent, reason=reason, by=by, at=datetime.now(UTC), until=until, expected=expected)
    add_ack(dataset.home, ack)
    open_home(dataset)  # the first acknowledgement changes the view's SQL
    return next(each for each in read_incidents(dataset) if each.name == name and each.covers(ack.last_day))


def _chosen(incidents: list[Incident], name: str, day: Day) -> Incident:
    for incident in incidents:
        if incident.covers(day) if day else incident.status != "resolved":
            return incident
    if not incidents:
        raise UsageError(f"{name} has never warned or failed, so there is nothing to acknowledge.")
    last = incidents[-1]
    advice = f" Its latest, {last.period}, is {last.status}; name one of its days." if last.last_day else ""
    raise UsageError(f"{name} has no {f'incident on {day}' if day else 'open incident'}.{advice}")
