"""What the report is drawn from: a dataset's status, read once and cut down to what is shown."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from cityflow_dq.checks import FailingShare, Volume
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.contract import Contract
from cityflow_dq.contract.monitors import COLUMNS_AS_USUAL
from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.pipeline.status import DatasetStatus
from cityflow_dq.results import Changes, DayStatus, Report, Result, Reviewed, Status, Total
from cityflow_dq.store.state import StoredPartition

ATTENTION: tuple[Status, ...] = ("fail", "warn", "waived")  # worst first


class Cell(NamedTuple):
    """One day in a row of a grid."""

    look: str
    note: str = ""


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
    before_repair: int


@dataclass
class CheckFacts:
    name: str
    description: str
    quarantines: bool
    latest: Result
    latest_day: Partition = WHOLE_TABLE
    points: dict[Partition, Point] = field(default_factory=dict)

    @cached_property
    def statuses(self) -> Counter[Status]:
        return Counter(point.status for point in self.points.values())

    @property
    def quarantined(self) -> int:
        return sum(point.failing for point in self.points.values()) if self.quarantines else 0

    @property
    def repaired(self) -> int:
        return sum(point.before_repair for point in self.points.values())

    @property
    def cells(self) -> dict[Partition, Cell]:
        return {
            day: Cell(
                "quarantined"
                if self.quarantines and point.failing and point.status == "pass"
                else point.status
            )
            for day, point in self.points.items()
        }


@dataclass(frozen=True)
class DayFacts:
    day: Partition
    status: DayStatus  # as `status` prints it
    stored: StoredPartition
    reasons: list[str]  # why it is stale
    problems: list[Result]  # worst first
    quarantined_by: dict[str, int]
    notes: list[str]
    repaired_cells: int
    quarantined_totals: dict[str, Total]
    changes: Changes | None
    reviewed: Reviewed

    @property
    def look(self) -> str:
        """The day's icon and colour: its status, or for a published day that of its worst result."""
        if self.status != "published":
            return "fail" if self.status == "blocked" else self.status
        return "warn" if self.stored.warnings else "waived" if self.stored.waived else "pass"

    @property
    def awaiting_review(self) -> int:
        return 0 if self.stored.hold else self.stored.current.rows_failed_any_check - self.reviewed.rejected


@dataclass(frozen=True)
class Facts:
    days: dict[Partition, DayFacts]  # those that have been built, in date order
    missing: dict[Partition, str]  # the others, and why
    empty: list[Partition]  # but for those that have no rows and need none
    checks: list[CheckFacts]  # in the contract's order, then those that it no longer has
    columns: dict[str, dict[Partition, Cell]]  # what the column monitors found; none if they never judged

    def with_status(self, status: str) -> list[DayFacts]:
        return [each for each in self.days.values() if each.status == status]


def read_facts(status: DatasetStatus) -> Facts:
    contract = status.dataset.contract
    declared, renames = contract.all_checks, contract.renames
    quarantining = {
        name for name, check in declared.items() if isinstance(check, RowCheck) and check.quarantines
    }
    days: dict[Partition, DayFacts] = {}
    checks: dict[str, CheckFacts] = {}
    missing: dict[Partition, str] = {}
    monitored: dict[Partition, Result] = {}
    for plan in status.plans:
        day, report = plan.partition, status.report(plan)
        if plan.stored is None:
            if plan.status == "missing":
                missing[day] = plan.unavailable.message if plan.unavailable else ""
            continue
        for result in report.results:
            name = renames.get(result.name, result.name)
            point = _point(result, report, contract, name)
            if name != result.name:
                result.name = name
            if name not in checks:
                description = declared[name].describe() if name in declared else "no longer in the contract"
                checks[name] = CheckFacts(name, description, name in quarantining, result)
            check = checks[name]
            check.points[day], check.latest, check.latest_day = point, result, day
            if name == COLUMNS_AS_USUAL and name not in contract.checks and result.status != "not_evaluated":
                monitored[day] = result
        days[day] = DayFacts(
            day,
            plan.status,
            plan.stored,
            plan.messages,
            sorted(report.with_status(*ATTENTION), key=lambda result: ATTENTION.index(result.status)),
            {name: rows for name, rows in report.checks.items() if rows and name in quarantining},
            report.notes,
            report.repaired_cells,
            report.quarantined_totals,
            report.changes,
            report.reviewed or Reviewed(),
        )
    ordered = [checks[name] for name in dict.fromkeys([*declared, *checks]) if name in checks]
    empty = [plan.partition for plan in status.plans if plan.status == "empty"]
    return Facts(days, missing, empty, ordered, _columns(contract, monitored, days) if monitored else {})


def _columns(
    contract: Contract, monitored: dict[Partition, Result], days: Iterable[Partition]
) -> dict[str, dict[Partition, Cell]]:
    usual = {day: Cell("pass" if day in monitored else "not_evaluated") for day in days}
    columns = {name: dict(usual) for name in contract.columns if not contract.monitors.ignores(name)}
    for day, result in monitored.items():
        for finding in reversed(result.findings):  # the most important comes last, and stays
            cells = dict.fromkeys(finding.also, Cell("moved", f"moved with {finding.column}"))
            for name, cell in (cells | {finding.column: Cell(result.status, finding.message)}).items():
                columns.setdefault(name, dict(usual))[day] = cell
    return columns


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
        result.before_repair or 0,
    )
