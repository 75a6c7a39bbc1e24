"""What the report is drawn from: each day's last build, read once and cut down to what is shown."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from cityflow_dq.checks import FailingShare, Volume
from cityflow_dq.contract import Contract
from cityflow_dq.results import Day, Report, Result, Status
from cityflow_dq.store.index import Index
from cityflow_dq.store.records import DayState

ATTENTION: tuple[Status, ...] = ("fail", "warn", "waived")  # worst first


class Point(NamedTuple):
    """A result's figures."""

    status: Status
    failing: int
    evaluated: int
    value: float | None
    expected: float | None
    low: float | None
    high: float | None
    warn_above: int | str | None
    fail_above: int | str | None


@dataclass
class CheckFacts:
    name: str
    description: str
    latest: Result
    latest_day: Day = None
    points: dict[Day, Point] = field(default_factory=dict)

    @cached_property
    def statuses(self) -> Counter[Status]:
        return Counter(point.status for point in self.points.values())


@dataclass(frozen=True)
class DayFacts:
    state: DayState
    problems: list[Result]  # worst first
    stale: list[str]  # why what is published is not what the day's inputs give
    notes: list[str]
    quarantined_totals: dict[str, float]

    @property
    def day(self) -> Day:
        return self.state.day

    @property
    def status(self) -> Status:
        if self.state.status == "blocked":
            return "fail"
        return self.problems[0].status if self.problems else "warn" if self.state.warnings else "pass"

    @property
    def needs_attention(self) -> bool:
        return self.status != "pass" or bool(self.stale)


@dataclass(frozen=True)
class Facts:
    days: dict[Day, DayFacts]  # in date order
    checks: list[CheckFacts]  # in the contract's order, then those that it no longer has


def read_facts(index: Index, contract: Contract) -> Facts:
    declared = contract.all_checks
    renames = contract.renames
    days: dict[Day, DayFacts] = {}
    checks: dict[str, CheckFacts] = {}
    for day, state in index.states().items():
        report = index.report(state)
        for result in report.results:
            name = renames.get(result.name, result.name)
            point = _point(result, report, contract, name)
            if name != result.name:
                result.name = name
            if name not in checks:
                description = declared[name].describe() if name in declared else "no longer in the contract"
                checks[name] = CheckFacts(name, description, result)
            check = checks[name]
            check.points[day], check.latest, check.latest_day = point, result, day
        problems = sorted(report.with_status(*ATTENTION), key=lambda result: ATTENTION.index(result.status))
        stale = _why_stale(index, contract, state)
        days[day] = DayFacts(state, problems, stale, report.notes, report.quarantined_totals)
    return Facts(days, [checks[name] for name in dict.fromkeys([*declared, *checks]) if name in checks])


def _point(result: Result, report: Report, contract: Contract, name: str) -> Point:
    value = result.value
    # A day with too little history to be judged was still observed.
    if value is None and (seen := report.observations.get(result.name, {}).get("")):
        check = contract.all_checks.get(name)
        if isinstance(check, FailingShare) and seen.rows:
            value = seen.value / seen.rows
        elif isinstance(check, Volume) and not check.by:
            value = seen.value
    return Point(
        result.status,
        result.failing_rows,
        result.evaluated_rows,
        value,
        result.expected,
        result.expected_min,
        result.expected_max,
        result.warn_above,
        result.fail_above,
    )


def _why_stale(index: Index, contract: Contract, state: DayState) -> list[str]:
    reasons = [*state.outdated, *index.damage(state).values()]
    if state.fingerprints.contract != contract.fingerprint:
        reasons.append("the contract changed")
    if state.left_behind:
        reasons.append(f"from an earlier build: {', '.join(state.left_behind)}")
    if state.pending and state.status != "blocked":
        reasons.append(f"not built yet: {', '.join(state.pending)}")
    return list(dict.fromkeys(reasons))
