"""A dataset's status: the one account of its partitions that every screen shows."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from cityflow_dq.contract import Contract
from cityflow_dq.engine.ledger import describe_strays
from cityflow_dq.monitor.freshness import Freshness, freshness
from cityflow_dq.partitions import Partition, day_of
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.lookups import read_lookups
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.planner import Planner
from cityflow_dq.pipeline.scanner import Scanner
from cityflow_dq.pipeline.snapshot import LONGEST_LISTED_GAP, Snapshot
from cityflow_dq.privacy import sensitive_columns, without_sensitive
from cityflow_dq.results import Report
from cityflow_dq.source.base import Unavailable
from cityflow_dq.source.rows import Part
from cityflow_dq.sql import scratch_connection
from cityflow_dq.store.evidence import Reports, as_served
from cityflow_dq.store.published import files_cursor
from cityflow_dq.store.records import Build
from cityflow_dq.store.state import State
from cityflow_dq.wording import listed

_GAPS_NAMED = 5


@dataclass(frozen=True)
class DatasetStatus:
    """What `status`, the report, the sensors and Dagster all show."""

    planner: Planner
    plans: list[Plan]
    asked: Collection[Partition] | None = None  # None for every known partition

    @property
    def dataset(self) -> Dataset:
        return self.planner.scanner.dataset

    @property
    def state(self) -> State:
        return self.planner.state

    @cached_property
    def gaps(self) -> list[Plan]:
        """The partitions between known ones that should have rows and have none. A very long gap is left out."""
        snapshot, grain = self.planner.snapshot, self.dataset.contract.grain
        stretches = (
            snapshot.missing_between([plan.partition for plan in self.plans]) if self.asked is None else []
        )
        why = Unavailable("not in the source", waiting=False)
        short = [(first, last) for first, last in stretches if last < grain.shift(first, LONGEST_LISTED_GAP)]
        return [Plan(each, None, unavailable=why) for stretch in short for each in grain.between(*stretch)]

    @property
    def with_gaps(self) -> list[Plan]:
        return sorted([*self.plans, *self.gaps], key=lambda plan: plan.partition)

    @cached_property
    def notes(self) -> list[str]:
        snapshot, home = self.planner.snapshot, self.dataset.home
        notes = [*source_notes(snapshot, self.asked), *([snapshot.error] if snapshot.error else [])]
        notes += gap_notes(snapshot, self.plans) if self.asked is None else []
        notes += [
            f"{key} is held open by another program, and will be brought up to date once that closes it."
            for keys in (files_cursor(home).held_open.values() if home.is_folder else ())
            for key in keys
        ]
        return notes + [f"{part.name} is new, and has not been read yet." for part in snapshot.unplaced]

    @property
    def strays(self) -> dict[str, int]:
        """The strays of each file that has any."""
        return {
            name: each.strays
            for name, each in sorted(self.planner.snapshot.remembered.items())
            if each.strays and not each.expired
        }

    @cached_property
    def freshness(self) -> Freshness:
        return freshness(self.dataset.contract, self.state, self.planner.snapshot.remembered)

    @cached_property
    def _reports(self) -> Reports:
        return Reports(self.dataset.home)

    def report(self, plan: Plan) -> Report:
        return stored_report(self.dataset.contract, plan, self._reports.report)

    def report_json(self, plan: Plan) -> str:
        """Give a partition's report as JSON. The stored text is used as it is, if nothing has happened since."""
        stored = plan.stored
        is_as_built = stored and not (plan.reasons or stored.hold or stored.release or stored.expired)
        if stored and is_as_built and not sensitive_columns(self.dataset.contract):
            return self._reports.text(stored.current)
        return self.report(plan).model_dump_json()


def source_notes(snapshot: Snapshot, partitions: Collection[Partition] | None) -> list[str]:
    """Give the listing's notes, and one on the strays of the parts that `partitions` may lie in."""
    months = {partition[:7] for partition in partitions or () if partition}
    ledgers = [each for each in snapshot.remembered.values() if not each.expired]
    near = (each for each in ledgers if not (months and each.month) or f"{each.month:%Y-%m}" in months)
    strays = describe_strays(snapshot.contract, near)
    return [*snapshot.listing.notes, *([f"{strays}."] if strays else [])]


def gap_notes(snapshot: Snapshot, plans: Sequence[Plan]) -> list[str]:
    """Name the missing partitions between the first and the last of all that are known."""
    stretches = snapshot.missing_between([plan.partition for plan in plans])
    names = [first if first == last else f"{first} to {last}" for first, last in reversed(stretches)]
    return [f"Missing, since the source has no rows for it: {listed(names, _GAPS_NAMED)}."] if names else []


def dataset_status(
    dataset: Dataset,
    partitions: Collection[Partition] | None = None,
    *,
    read_new_files: bool = False,
    skip: Callable[[Part], bool] | None = None,
) -> DatasetStatus:
    """Plan some partitions, or every known one, downloading and building nothing.

    A changed part is read to find which of its partitions changed, unless `skip` is true for it. A part of a
    month that is new to the home is read only with `read_new_files`. Otherwise its name gives its partitions.
    """
    home = open_home(dataset)
    with home.explaining_errors(), scratch_connection() as (con, scratch):
        scanner = Scanner(dataset, scratch)
        scanner.list_parts(partitions)
        asked = scanner.may_hold(partitions)
        known = scanner.may_hold({str(each.month) for each in scanner.remembered.values() if each.month})

        def wanted(part: Part) -> bool:
            is_cheap = known(part) and not scanner.source.downloads_to_read
            return asked(part) and (read_new_files or is_cheap) and not (skip and skip(part))

        scanner.read(con, wanted)
        planner = Planner(scanner, read_lookups(con, dataset, scratch, download=False))
        return DatasetStatus(planner, planner.plan(partitions), partitions)


def stored_report(contract: Contract, plan: Plan, read: Callable[[Build], Report]) -> Report:
    """Give the report of a partition's current build, under the status that the partition has now."""
    if (stored := plan.stored) is None:
        reasons = [] if plan.empty else [plan.unavailable.message] if plan.unavailable else plan.messages
        return Report(
            day=day_of(plan.partition), partition=plan.partition, status=plan.status, reasons=reasons
        )
    report = without_sensitive(contract, as_served(stored, read(stored.current)))
    report.status, report.stale = plan.status, bool(plan.reasons or stored.pointer.left_behind)
    advice = [plan.unavailable.message] if plan.unavailable and plan.refused else []
    report.reasons = list(dict.fromkeys([*advice, *plan.messages, *report.reasons]))
    return report
