"""What is stored for each route: what it knows of each partition, and what it has yet to be sent."""

from datetime import datetime
from typing import Literal

from cityflow_dq.delivery.alerts.delivery import PartlySent
from cityflow_dq.results import Record, Release, Result, Rollback, ShownPartition, WaitingBuild

Kind = Literal["new", "worse", "eased", "waived", "recovered", "reopened"]


class Event(Record):
    """A change in one check's result."""

    kind: Kind
    partition: ShownPartition
    result: Result
    is_build: bool = False  # false when only the checks ran, which blocks nothing
    rebuilt: bool = False  # it is a change from the same partition's earlier build
    continued: list[ShownPartition] = []  # the later partitions on which it stayed so, until it was sent
    usual: str | None = None  # for a row check, the usual share of failing rows
    incident: str | None = None  # since when it has gone on, and who acknowledged it


class FailingCheck(Record):
    """A result that did not pass, with the size that the route last heard of."""

    status: Literal["warn", "fail", "waived"]
    failing_rows: int = 0
    size: float = 0
    columns: list[str] = []  # those that its findings have named


class KnownPartition(Record):
    """What a route knows of a partition. A check that is in neither list counts as passed."""

    partition: ShownPartition
    version: str
    troubles: dict[str, FailingCheck] = {}
    unjudged: list[str] = []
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
    days: list[KnownPartition] = []
    overdue: bool = False
    waiting: list[Event] = []
    rollbacks: list[RolledBack] = []  # waiting too, as is the next
    holds: list[HoldNews] = []
    told_of_waiting: list[datetime] = []  # the times of the holds behind which it knows that a build waits
    told_of_blocked: list[datetime] = []  # the same, where it has heard only of blocked builds
    # The times of the rollbacks, releases and lapsed acknowledgements that it has been told of.
    heard: list[datetime] = []
    partly_sent: list[PartlySent] = []
    failures: int = 0  # of delivery, in a row
    failed_at: datetime | None = None

    @property
    def has_news(self) -> bool:
        return bool(self.waiting or self.rollbacks or self.holds or self.partly_sent)


class Settled(Record):
    """Builds up to this time belong to runs that finished, so a route added later is not owed them."""

    until: datetime
