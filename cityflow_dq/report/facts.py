"""Read a dataset's status once, and keep only what the report shows."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from cityflow_dq.checks import FailingShare, Volume
from cityflow_dq.contract import Contract
from cityflow_dq.contract.builtin import COLUMNS_AS_USUAL
from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.pipeline.status import DatasetStatus
from cityflow_dq.results import Report, Result, Reviewed, Status
from cityflow_dq.store.state import StoredPartition

ATTENTION: tuple[Status, ...] = ("fail", "warn", "waived")  # worst first

# A look is a CSS class that gives an icon and a colour. These are the looks that a partition can have, worst
# first, each with its word in the legend.
LOOKS = {
    "fail": "blocked",
    "withdrawn": "withdrawn",
    "stale": "stale",
    "missing": "missing",
    "waived": "waived",
    "held": "rolled back",
    "warn": "warned",
    "edited": "changed by a person or a repair",
    "pass": "passed",
    "expired": "expired",
    "empty": "empty",
}


class Cell(NamedTuple):
    """One partition in a row of a grid."""

    look: str
    note: str = ""


class ResultFacts(NamedTuple):
    """The figures of one check on one partition. Years of whole results would fill the memory."""

    status: Status
    failing: int
    evaluated: int
    value: float | None
    expected: float | None
    low: float | None
    high: float | None
    warn_above: int | str | None
    fail_above: int | str | None
    repaired: int  # rows that failed before the repairs and pass after them
    now_usual: bool
    message: str


@dataclass
class CheckFacts:
    """One check over all partitions."""

    name: str
    description: str
    quarantines: bool
    latest: Result
    latest_partition: Partition = WHOLE_TABLE
    results: dict[Partition, ResultFacts] = field(default_factory=dict)

    @cached_property
    def statuses(self) -> Counter[Status]:
        return Counter(figures.status for figures in self.results.values())

    @property
    def quarantined(self) -> int:
        return sum(figures.failing for figures in self.results.values()) if self.quarantines else 0

    @property
    def repaired(self) -> int:
        return sum(figures.repaired for figures in self.results.values())

    @property
    def cells(self) -> dict[Partition, Cell]:
        def look(figures: ResultFacts) -> str:
            only_quarantined = self.quarantines and figures.failing and figures.status == "pass"
            return "quarantined" if only_quarantined else figures.status

        return {partition: Cell(look(figures)) for partition, figures in self.results.items()}


@dataclass(frozen=True)
class PartitionFacts:
    """A partition that has been built."""

    partition: Partition
    status: str  # as `status` prints it
    stored: StoredPartition
    stale_reasons: list[str]
    problems: list[Result]  # worst first
    quarantined_by: dict[str, int]
    report: Report  # without its results, to save memory

    @property
    def reviewed(self) -> Reviewed:
        return self.report.reviewed or Reviewed()

    @cached_property
    def remarks(self) -> dict[str, str]:
        """What has happened to the partition besides its status: each word, with its look."""
        stored, reviewed = self.stored, self.reviewed
        remarks = [
            ("waived", "waived", stored.waived),
            ("rolled back", "held", stored.hold and not stored.is_withdrawn),
            ("warned", "warn", stored.warnings),
            ("newer build waiting", "held", stored.waiting),
            ("released", "edited", stored.release),
            ("reviewed", "edited", reviewed.accepted or reviewed.corrected or reviewed.rejected),
            ("repaired", "edited", self.report.repaired_cells),
            ("rows erased", "edited", stored.current.erased_rows),
        ]
        return {word: look for word, look, applies in remarks if applies}

    @cached_property
    def look(self) -> str:
        """The look of its status or, if it is published, that of its first remark."""
        if self.status == "published":
            return next(iter(self.remarks.values()), "pass")
        return "fail" if self.status == "blocked" else self.status

    @property
    def awaiting_review(self) -> int:
        if self.stored.hold or self.stored.expired:
            return 0
        return self.stored.current.rows_failed_any_check - self.reviewed.rejected


@dataclass(frozen=True)
class DatasetFacts:
    """A dataset's partitions and checks."""

    built: dict[Partition, PartitionFacts]  # in time order
    missing: dict[Partition, str]  # those that the source has or promises, and why they are not built
    gaps: list[Partition]  # those between others for which the source has nothing
    looks: dict[Partition, str]  # of every partition, including the missing and the empty ones
    checks: dict[str, CheckFacts]  # in the contract's order, then those that it no longer has
    columns: dict[str, dict[Partition, Cell]]  # what the monitors found in each column, if they have run

    def with_status(self, status: str) -> list[PartitionFacts]:
        return [each for each in self.built.values() if each.status == status]

    def with_remark(self, word: str) -> list[PartitionFacts]:
        """List the published partitions that have a remark."""
        return [each for each in self.with_status("published") if word in each.remarks]

    def counts(self, partitions: Collection[Partition] | None = None) -> dict[str, int]:
        """Count the partitions of each look that needs attention. One that is waived and warns counts as both."""
        counts: Counter[str] = Counter()
        for partition in self.looks if partitions is None else partitions:
            built = self.built.get(partition)
            if built and built.status == "published":
                counts.update(set(built.remarks.values()))
            else:
                counts[self.looks[partition]] += 1
        harmless = ("pass", "edited", "empty")
        return {look: counts[look] for look in LOOKS if counts[look] and look not in harmless}


def read_facts(status: DatasetStatus) -> DatasetFacts:
    contract = status.dataset.contract
    declared, renames = contract.all_checks, contract.renames
    quarantining = {name for name, check in declared.items() if check.quarantines}
    built: dict[Partition, PartitionFacts] = {}
    checks: dict[str, CheckFacts] = {}
    missing: dict[Partition, str] = {}
    monitored: dict[Partition, Result] = {}
    for plan in status.plans:
        partition = plan.partition
        if plan.stored is None:
            if plan.status == "missing":
                missing[partition] = plan.unavailable.message if plan.unavailable else ""
            continue
        report = status.report(plan)
        for result in report.results:
            name = renames.get(result.name, result.name)
            figures = _result_facts(result, report, contract, name)
            result.name = name
            if name not in checks:
                description = declared[name].describe() if name in declared else "no longer in the contract"
                checks[name] = CheckFacts(name, description, name in quarantining, result)
            check = checks[name]
            check.results[partition], check.latest, check.latest_partition = figures, result, partition
            if name == COLUMNS_AS_USUAL and name not in contract.checks and result.status != "not_evaluated":
                monitored[partition] = result
        built[partition] = PartitionFacts(
            partition,
            plan.status,
            plan.stored,
            plan.messages,
            sorted(report.with_status(*ATTENTION), key=lambda result: ATTENTION.index(result.status)),
            {name: rows for name, rows in report.checks.items() if rows and name in quarantining},
            report.model_copy(update={"results": [], "observations": {}}),
        )
    looks: dict[Partition, str] = {plan.partition: plan.status for plan in status.with_gaps}
    looks |= {partition: each.look for partition, each in built.items()}
    return DatasetFacts(
        built,
        missing,
        [plan.partition for plan in status.gaps],
        looks,
        {name: checks[name] for name in [*declared, *checks] if name in checks},
        _column_cells(contract, monitored, built) if monitored else {},
    )


def _column_cells(
    contract: Contract, monitored: dict[Partition, Result], partitions: Iterable[Partition]
) -> dict[str, dict[Partition, Cell]]:
    """Make a row of cells for each column, from the results of the column monitors."""
    usual = {each: Cell("pass" if each in monitored else "not_evaluated") for each in partitions}
    columns = {name: dict(usual) for name in contract.columns if not contract.monitors.ignores(name)}
    for partition, result in monitored.items():
        for finding in reversed(result.findings):  # so that the most important one overwrites the others
            cells = dict.fromkeys(finding.also, Cell("moved", f"moved with {finding.column}"))
            cells[finding.column] = Cell(result.status, finding.message)
            for name, cell in cells.items():
                if name not in columns:
                    columns[name] = dict(usual)
                columns[name][partition] = cell
    return columns


def _result_facts(result: Result, report: Report, contract: Contract, name: str) -> ResultFacts:
    value = result.value
    # A partition with too little history to be judged still has its observed value.
    if value is None and (seen := report.observations.get(result.name, {}).get("")):
        check = contract.all_checks.get(name)
        if isinstance(check, FailingShare) and seen.rows:
            value = seen.value / seen.rows
        elif isinstance(check, Volume) and not check.by:
            value = seen.value
    return ResultFacts(
        result.status,
        result.failing_rows,
        result.evaluated_rows,
        value,
        result.expected,
        result.expected_min,
        result.expected_max,
        result.warn_above,
        result.fail_above,
        max((result.before_repair or 0) - result.failing_rows, 0),
        result.now_usual,
        result.message,
    )
