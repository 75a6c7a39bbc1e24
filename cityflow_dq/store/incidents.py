"""The one definition of an incident, which the view, the report, alerts and `ack` all use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

from pydantic import computed_field

from cityflow_dq.partitions import Partition, day_of
from cityflow_dq.results import Day
from cityflow_dq.store.records import Ack, Extent, Problem, Verdict
from cityflow_dq.store.state import State, StoredPartition

WORSE_FACTOR = 2  # an acknowledgement lapses when the incident grows this many times
WORSE_ROWS = 10  # so that one failing row becoming two wakes nobody


class Incident(Extent):
    """A run of partitions on which a check warned or failed."""

    days: int  # how many partitions
    status: Literal["open", "acknowledged", "resolved"]
    failing_days: int  # those on which the check still fails
    unhandled_days: int  # those on which it still warns or fails, since nobody has mended or withdrawn them
    message: str  # of its last partition
    reason: str | None = None  # this and the rest are from its latest acknowledgement
    acknowledged_by: str | None = None
    acknowledged_at: datetime | None = None
    until: date | None = None
    expected: bool | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def first_day(self) -> Day:
        return day_of(self.first_partition)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def last_day(self) -> Day:
        return day_of(self.last_partition)

    @property
    def period(self) -> str:
        return " to ".join(dict.fromkeys([self.first_partition, self.last_partition])) or "the table"

    def covers(self, partition: Partition) -> bool:
        return not partition or self.first_partition <= partition <= self.last_partition


@dataclass(frozen=True, slots=True)
class _CheckOnPartition:
    """One check's outcome on one partition, over all its builds."""

    partition: Partition
    problem: Problem | None  # the one in service, or else the latest; None if it always passed
    is_unhandled: bool  # it still warns or fails in what the partition serves
    checked_at: datetime
    passed_at: datetime | None


def find_incidents(state: State, renames: Mapping[str, str] | None = None) -> list[Incident]:
    """List every incident, oldest first, under its check's present name.

    A partition on which the check was not evaluated does not end an incident. One that was mended afterwards
    stays in its incident, and ends it.
    """
    renames = {**(state.catalog.renames if state.catalog else {}), **(renames or {})}
    verdicts = [(stored, _verdicts(stored)) for stored in state.partitions.values()]
    wrong = (problem for _, own in verdicts for verdict, _ in own for problem in verdict.problems)
    incidents = []
    for name in {renames.get(problem.name, problem.name) for problem in wrong if problem.status != "waived"}:
        names = {name, *(former for former, present in renames.items() if present == name)}
        outcomes = [
            outcome for stored, own in verdicts if (outcome := _follow_check(state, stored, own, names))
        ]
        acks = [ack for ack in state.acks if ack.name in names]
        incidents += [
            _incident(name, run, run[-1] is outcomes[-1], acks) for run in _consecutive_problems(outcomes)
        ]
    return sorted(incidents, key=lambda incident: (incident.first_partition, incident.name))


def _verdicts(stored: StoredPartition) -> list[tuple[Verdict, bool]]:
    """Give a partition's verdicts, each with whether it is in service: those first, and then the latest."""
    has_rows = not (stored.is_withdrawn or stored.expired)
    found: list[tuple[Verdict, bool]] = [
        (build, build.build_id == stored.pointer.current and has_rows)
        for build in stored.builds
        if not (stored.hold and build.checked_at > stored.hold.at)  # it waits, and has reached nobody
    ]
    found += [(each, each.checked_at > stored.changed_at and has_rows) for each in stored.rechecks]
    return sorted(found, key=lambda each: (each[1], each[0].checked_at), reverse=True)


def _follow_check(
    state: State, stored: StoredPartition, verdicts: Sequence[tuple[Verdict, bool]], names: set[str]
) -> _CheckOnPartition | None:
    """Follow a check over a partition's verdicts, or give None if it was never evaluated there."""
    problem, is_unhandled, passed_at, is_served, evaluated = None, None, None, False, []
    for verdict, in_service in verdicts:
        checks = state.check_lists[verdict.check_list]
        if names.isdisjoint(checks.evaluated):
            is_served |= in_service and not names.isdisjoint(checks.not_evaluated)
            continue
        found = next(
            (each for each in verdict.problems if each.name in names and each.status != "waived"), None
        )
        is_served, problem = is_served or in_service, problem or found
        if is_unhandled is None and (in_service or not stored.hold):
            is_released = found and found.name in stored.waived and verdict is stored.current
            is_unhandled = found is not None and not is_released
        if found is None:
            passed_at = max(passed_at or verdict.checked_at, verdict.checked_at)
        evaluated.append(verdict.checked_at)
    if not evaluated:
        return None
    return _CheckOnPartition(
        stored.partition, problem, bool(is_served and is_unhandled), max(evaluated), passed_at
    )


def _consecutive_problems(outcomes: Sequence[_CheckOnPartition]) -> Iterator[list[_CheckOnPartition]]:
    run: list[_CheckOnPartition] = []
    for outcome in outcomes:
        if run and (outcome.problem is None or (outcome.is_unhandled and not run[-1].is_unhandled)):
            yield run
            run = []
        if outcome.problem:
            run.append(outcome)
    if run:
        yield run


def _incident(name: str, run: Sequence[_CheckOnPartition], is_latest: bool, acks: Sequence[Ack]) -> Incident:
    problems = [outcome.problem for outcome in run if outcome.problem]
    unhandled = [outcome.problem for outcome in run if outcome.problem and outcome.is_unhandled]
    first, last = run[0].partition, run[-1].partition
    incident = Incident(
        name=name,
        first_partition=first,
        last_partition=last,
        days=len(run),
        status="open" if is_latest and run[-1].is_unhandled else "resolved",
        severity="fail" if any(problem.status == "fail" for problem in problems) else "warn",
        failing_days=sum(problem.status == "fail" for problem in unhandled),
        unhandled_days=len(unhandled),
        message=problems[-1].message,
        size=max(problem.size for problem in problems),
        failing_rows=max(problem.failing_rows for problem in problems),
        columns=sorted({column for problem in problems for column in problem.columns}),
    )
    overlapping = (ack for ack in acks if ack.first_partition <= last and ack.last_partition >= first)
    if ack := max(overlapping, key=lambda ack: ack.at, default=None):
        incident.reason, incident.acknowledged_by, incident.acknowledged_at = ack.reason, ack.by, ack.at
        incident.until, incident.expected = ack.until, ack.expected
        if incident.status == "open" and not _has_lapsed(ack, incident, run):
            incident.status = "acknowledged"
    return incident


def _has_lapsed(ack: Ack, incident: Incident, run: Sequence[_CheckOnPartition]) -> bool:
    """Tell whether the incident has outlasted its acknowledgement, come back since, or got worse."""
    last_seen = incident.last_day or run[-1].checked_at.date()
    against_history = any(outcome.problem and outcome.problem.against_history for outcome in run)
    has_more_rows = incident.failing_rows >= ack.failing_rows + WORSE_ROWS
    return (
        last_seen > (ack.until or date.max)
        or any(outcome.passed_at and outcome.passed_at > ack.at for outcome in run)
        or (incident.severity, ack.severity) == ("fail", "warn")
        or not set(incident.columns) <= set(ack.columns)
        or (incident.size >= WORSE_FACTOR * ack.size > 0 and (against_history or has_more_rows))
    )
