"""A dataset's status: the one account of its days that every screen shows."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from cityflow_dq.days import month_of
from cityflow_dq.engine.ledger import describe_strays
from cityflow_dq.monitor.freshness import Freshness, freshness
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.destinations import behind
from cityflow_dq.pipeline.holdings import Holdings
from cityflow_dq.pipeline.inventory import Inventory
from cityflow_dq.pipeline.lookups import read_lookups
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.planner import Planner
from cityflow_dq.results import Day, Report
from cityflow_dq.source.rows import Part
from cityflow_dq.sql import scratch_connection
from cityflow_dq.store.commit import put_off
from cityflow_dq.store.index import Index


@dataclass(frozen=True)
class DatasetStatus:
    """What `status`, the report, the sensors and Dagster all show."""

    dataset: Dataset
    plans: list[DayPlan]
    notes: list[str]
    index: Index
    strays: dict[str, int] = field(default_factory=dict)  # by file, for those that have any

    @classmethod
    def of(cls, planner: Planner, days: Collection[Day] | None = None) -> "DatasetStatus":
        dataset, holdings = planner.inventory.dataset, planner.holdings
        notes = [*source_notes(holdings, days), *([holdings.error] if holdings.error else [])]
        notes += [
            f"{path} is held open by another program, and will be brought up to date once that closes it."
            for path in put_off(dataset.home)
        ]
        notes += [f"{part.name} is new, and has not been read yet." for part in holdings.unplaced]
        strays = {name: ledger.strays for name, ledger in sorted(holdings.stored.items()) if ledger.strays}
        return cls(dataset, planner.plan(days), notes, planner.index, strays)

    @cached_property
    def freshness(self) -> Freshness:
        return freshness(self.dataset.contract, self.index)

    @cached_property
    def behind(self) -> dict[Day, str]:
        """The days whose copy at the destination is not what the home serves, and why."""
        return behind(self.dataset, {plan.day: plan.state for plan in self.plans if plan.state})

    def report(self, plan: DayPlan) -> Report:
        return stored_report(self.index, plan)


def source_notes(holdings: Holdings, days: Collection[Day] | None) -> list[str]:
    """Give the listing's notes, and one on the strays of the parts that `days` may lie in."""
    months = None if days is None else {day and month_of(day) for day in days}
    ledgers = (
        each for each in holdings.stored.values() if not (months and each.month) or each.month in months
    )
    strays = describe_strays(holdings.contract, ledgers)
    return [*holdings.listing.notes, *([f"{strays}."] if strays else [])]


def dataset_status(
    dataset: Dataset,
    days: Collection[Day] | None = None,
    *,
    read_new_files: bool = False,
    skip: Callable[[Part], bool] | None = None,
) -> DatasetStatus:
    """Plan `days`, or every known day, downloading and building nothing.

    A part that has changed is read, to tell which of its days did, unless `skip` says to leave it. Without
    `read_new_files`, one for a month that the home knows nothing of is taken at its name.
    """
    open_home(dataset)
    with dataset.home.explaining_errors(), scratch_connection() as (con, scratch):
        inventory = Inventory(dataset, scratch)
        inventory.refresh(days)
        asked = inventory.may_hold(days)
        known = inventory.may_hold({each.month for each in inventory.stored.values() if each.month})

        def wanted(part: Part) -> bool:
            is_cheap = known(part) and not inventory.source.downloads_to_read
            return asked(part) and (read_new_files or is_cheap) and not (skip and skip(part))

        inventory.read(con, wanted)
        return DatasetStatus.of(Planner(inventory, read_lookups(con, dataset, scratch, download=False)), days)


def stored_report(index: Index, plan: DayPlan) -> Report:
    """Give the day's last report, under the state that the day is in now."""
    if plan.state is None:
        reasons = [plan.unavailable.message] if plan.unavailable else plan.messages
        return Report(day=plan.day, status=plan.status, reasons=[] if plan.empty else reasons)
    report = index.report(plan.state)
    report.status = plan.status
    report.stale = bool(plan.reasons or plan.state.left_behind)
    advice = [plan.unavailable.message] if plan.unavailable and plan.refused else []
    report.reasons = list(dict.fromkeys([*advice, *plan.messages, *report.reasons]))
    return report


def current_text(index: Index, plan: DayPlan) -> str | None:
    """Give the stored report of a current day unparsed, since nothing in it has changed."""
    if plan.state and not plan.reasons:
        with suppress(OSError, UnicodeDecodeError):
            return index.home.report_file(plan.day).read_text(encoding="ascii").rstrip()
    return None
