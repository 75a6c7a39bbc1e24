"""What is stored for each route: what it has been told of each partition, and the alerts that are queued."""

from datetime import datetime
from typing import Literal

from pydantic import AliasChoices, Field

from cityflow_dq.delivery.alerts.transport import PartlySent
from cityflow_dq.results import Record, Release, Result, Rollback, ShownPartition, WaitingBuild

EventKind = Literal["new", "worse", "eased", "waived", "recovered", "reopened"]


class Event(Record):
    """A change in one check's result."""

    kind: EventKind
    partition: ShownPartition
    result: Result
    is_build: bool = False  # false when only the checks ran, which blocks nothing
    rebuilt: bool = False  # it is a change from the same partition's earlier build
    continued: list[ShownPartition] = []  # later partitions with the same status, found before this was sent
    usual: str | None = None  # for a row check, the usual share of failing rows
    incident: str | None = None  # since when it has gone on, and who acknowledged it


class FailingCheck(Record):
    """A result that did not pass, as the route was last told of it."""

    status: Literal["warn", "fail", "waived"]
    failing_rows: int = 0
    size: float = 0  # the failing share, or the distance from the expected value
    columns: list[str] = []  # those that its findings have named


class KnownPartition(Record):
    """What a route knows of a partition. A check that is in neither list counts as passed."""

    partition: ShownPartition
    version: str
    failing: dict[str, FailingCheck] = Field(default={}, validation_alias=AliasChoices("failing", "troubles"))
    unjudged: list[str] = []  # the checks that were not evaluated
    inherited: bool = False  # it was built before the route existed


class RolledBack(Record):
    partition: ShownPartition
    build_id: str  # the build that is in service now, unless the partition is withdrawn
    rollback: Rollback


class HoldNews(Record):
    """A newer build has begun to wait behind a hold, or a person has released the partition."""

    partition: ShownPartition
    waiting: WaitingBuild | None = None
    release: Release | None = None


class Outbox(Record):
    """A route's memory and its queue. The aliases are the names that earlier versions stored."""

    partitions: list[KnownPartition] = Field(default=[], validation_alias=AliasChoices("partitions", "days"))
    overdue: bool = False  # whether the route was last told that new data is overdue
    # The queue.
    events: list[Event] = Field(default=[], validation_alias=AliasChoices("events", "waiting"))
    rollbacks: list[RolledBack] = []
    holds: list[HoldNews] = []
    # So that nothing is told twice, each hold, release and lapsed acknowledgement is remembered by its time.
    told_of: list[datetime] = Field(default=[], validation_alias=AliasChoices("told_of", "heard"))
    told_of_waiting: list[datetime] = []  # holds behind which a build that passes is waiting
    told_of_blocked: list[datetime] = []  # holds behind which a blocked build is waiting
    partly_sent: list[PartlySent] = []
    failures: int = 0  # consecutive failures to send
    failed_at: datetime | None = None

    @property
    def has_queued(self) -> bool:
        return bool(self.events or self.rollbacks or self.holds)


class LastFinishedRun(Record):
    """A route that is added later gets no alerts for the builds up to this time."""

    until: datetime
