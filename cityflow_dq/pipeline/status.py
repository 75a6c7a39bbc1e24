"""Each day's state, without changing anything."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from cityflow_dq.days import month_of
from cityflow_dq.monitor.freshness import freshness
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.inventory import Inventory
from cityflow_dq.pipeline.lookups import read_lookups
from cityflow_dq.pipeline.plan import DayPlan, Planner
from cityflow_dq.results import Day, Report, Result
from cityflow_dq.source.rows import Part
from cityflow_dq.sql import scratch_connection
from cityflow_dq.store.index import Index
from cityflow_dq.store.views import open_for_reading


@dataclass(frozen=True)
class DatasetStatus:
    """What `status`, the report, the sensors and Dagster all show."""

    dataset: Dataset
    plans: list[DayPlan]
    notes: list[str]
    index: Index

    @property
    def freshness(self) -> Result:
        return freshness(self.dataset.contract, self.index)

    def report(self, plan: DayPlan) -> Report:
        return stored_report(self.index, plan)


def may_hold(file: Part, months: Collection[Day] | None) -> bool:
    return months is None or file.month is None or file.month in months or None in months


def months_of(days: Collection[Day] | None) -> set[Day] | None:
    return None if days is None else {day and month_of(day) for day in days}


def dataset_status(
    dataset: Dataset, days: Collection[Day] | None = None, *, read_new_files: bool = False
) -> DatasetStatus:
    """Plan `days`, or every known day. It downloads nothing.

    A file that has changed is read, to tell which of its days did. Unless `read_new_files`, a new one is
    taken at its name.
    """
    open_for_reading(dataset.home)
    with dataset.home.explaining_errors(), scratch_connection() as (con, scratch):
        sources, months = Inventory(dataset, scratch), months_of(days)
        sources.refresh(days)
        stored = {ledger.month for ledger in sources.stored.values()}
        sources.read(
            con, lambda file: may_hold(file, months) and (read_new_files or may_hold(file, stored - {None}))
        )
        planner = Planner(sources, read_lookups(con, dataset, scratch, download=False))
        notes = [*sources.listing.notes, *([str(sources.error)] if sources.error else [])]
        return DatasetStatus(
            dataset, planner.plan(planner.known_days() if days is None else days), notes, sources.index
        )


def stored_report(index: Index, plan: DayPlan) -> Report:
    """The day's last report, under the state that the day is in now."""
    if plan.state is None:
        reasons = [plan.unavailable.message] if plan.unavailable else plan.reasons
        return Report(day=plan.day, status="missing", reasons=reasons)
    report = index.report(plan.state)
    report.status = plan.status
    report.stale = bool(plan.reasons or plan.state.left_behind)
    report.reasons = [*plan.reasons, *report.reasons]
    return report


def current_text(index: Index, plan: DayPlan) -> str | None:
    """The stored report of a current day, unparsed, since nothing in it has changed."""
    if plan.state and not plan.reasons:
        with suppress(OSError, UnicodeDecodeError):
            return index.home.report_file(plan.day).read_text(encoding="ascii").rstrip()
    return None
