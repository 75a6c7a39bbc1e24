"""Where alerts go, and each route's stored outbox: what it has been told, and the alerts that are queued."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Literal

from pydantic import AliasChoices, Field

from cityflow_dq.contract import Contract
from cityflow_dq.contract.parts import AlertRoute
from cityflow_dq.delivery.alerts.transport import PartlySent
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.results import Record, Release, Result, Rollback, ShownPartition, WaitingBuild

EventKind = Literal["new", "worse", "eased", "waived", "recovered", "reopened"]

URL_VARIABLE = "CITYFLOW_ALERT_URL"
_SCHEME_OR_VARIABLE = re.compile(r"[a-zA-Z0-9]{1,20}(?=://)|\$\{\w+\}")


@dataclass(frozen=True)
class Route:
    """An address is a secret, so a route is known by its position and its scheme."""

    key: str  # names its outbox; a new password keeps the key, so queued alerts are still sent
    label: str
    declared: AlertRoute

    def watches(self, check: str) -> bool:
        patterns = self.declared.checks
        return not patterns or any(fnmatchcase(check, pattern) for pattern in patterns)

    def wants(self, status: str) -> bool:
        return status == "fail" or status == self.declared.severity


def routes_of(contract: Contract) -> list[Route]:
    """List the contract's routes, then one for each address in the environment variable."""
    given = [AlertRoute.model_validate({"url": url}) for url in os.environ.get(URL_VARIABLE, "").split()]
    routes: list[Route] = []
    same_key: Counter[str] = Counter()
    for origin, declared in (("the contract", contract.alerts), (URL_VARIABLE, given)):
        for number, route in enumerate(declared, 1):
            match = _SCHEME_OR_VARIABLE.match(route.url.get_secret_value())
            scheme = match[0] if match else "no scheme"
            key = fingerprint(origin, scheme if origin != URL_VARIABLE else "", route.severity, route.checks)
            same_key[key] += 1
            routes.append(Route(f"{key}-{same_key[key]}", f"route {number} of {origin} ({scheme})", route))
    return routes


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


class HoldNews(Record):
    """One of three things: a rollback, a newer build that has begun to wait behind it, or a release."""

    partition: ShownPartition
    rollback: Rollback | None = None
    build_id: str = ""  # the build that a rollback put in service
    waiting: WaitingBuild | None = None
    release: Release | None = None

    @property
    def headline(self) -> str:
        name = self.partition or "the table"
        if self.rollback:
            return f"{name} was {'withdrawn' if self.rollback.withdrawn else 'rolled back'}"
        return f"{name} was released" if self.release else f"a newer build of {name} is waiting"


class Outbox(Record):
    """A route's memory and its queue. The aliases are the names that earlier versions stored."""

    partitions: list[KnownPartition] = Field(default=[], validation_alias=AliasChoices("partitions", "days"))
    overdue: bool = False  # whether the route was last told that new data is overdue
    # The queue.
    events: list[Event] = Field(default=[], validation_alias=AliasChoices("events", "waiting"))
    rollbacks: list[HoldNews] = []
    holds: list[HoldNews] = []  # waiting builds and releases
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
