"""A run: plan some days, build them in parallel, and publish them in date order."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import TracebackType
from uuid import uuid4

from cityflow_dq.engine.gate import problems_of
from cityflow_dq.engine.judge import judge
from cityflow_dq.engine.lookup import LookupTable
from cityflow_dq.errors import SourceError
from cityflow_dq.pipeline.builders import open_builder
from cityflow_dq.pipeline.dataset import Dataset, remembered
from cityflow_dq.pipeline.destinations import check_destination, deliver
from cityflow_dq.pipeline.inventory import Inventory
from cityflow_dq.pipeline.lookups import Lookups, read_lookups
from cityflow_dq.pipeline.marks import mark_days
from cityflow_dq.pipeline.migration import migrate
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.planner import Planner
from cityflow_dq.pipeline.publish import Publisher
from cityflow_dq.pipeline.replay import plan_from_store
from cityflow_dq.pipeline.staging import Pieces, Stager
from cityflow_dq.pipeline.status import DatasetStatus, source_notes, stored_report
from cityflow_dq.quotes import unmarked
from cityflow_dq.results import Day, Report, Result
from cityflow_dq.source.download import OnProgress
from cityflow_dq.sql import Connection, connect
from cityflow_dq.store.catalog import adopt_contract
from cityflow_dq.store.commit import Workspace
from cityflow_dq.store.views import refresh_warehouse


class Run:
    """Takes a dataset through `plan`, `execute` and `finish`, as a context manager.

    Its methods may be given different connections.
    """

    def __init__(self, dataset: Dataset, on_progress: OnProgress | None = None) -> None:
        self.dataset, self.contract, self.home = dataset, dataset.contract, dataset.home
        self.on_progress = on_progress
        self.workspace = Workspace(self.home)
        self.lookups = Lookups(dataset, self.workspace.folder, download=True, on_progress=on_progress)
        self.problems: list[str] = []  # unreadable files that no day answers for
        self.undelivered: list[str] = []  # why the destination is behind
        self.source_notes: list[str] = []
        self.notes: list[str] = []  # on what the run did
        self._pieces: Pieces | None = None
        self._idle_plans: list[DayPlan] = []  # every day's, when the last plan found nothing to build

    def __enter__(self) -> "Run":
        check_destination(self.dataset)
        with ExitStack() as stack:
            stack.enter_context(self.home.explaining_errors())
            stack.enter_context(self.workspace)
            migrate(self.dataset, self.workspace)
            self.inventory = Inventory(self.dataset, self.workspace.folder, self.workspace, self.on_progress)
            self.index = self.inventory.index
            self._publisher = Publisher(self.dataset, self.workspace, self.index, self.inventory.opened_at)
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stack.__exit__(kind, error, trace)

    @property
    def recorded(self) -> list[Report]:
        """The reports that the run has added to history."""
        return self._publisher.recorded

    def plan(
        self,
        con: Connection,
        days: Collection[Day] | None = None,
        assets: Collection[str] | None = None,
        *,
        force: bool = False,
    ) -> list[DayPlan]:
        """Plan `days`; with none, every day that is known. New parts get their ledgers on the way."""
        inventory = self.inventory
        inventory.refresh(days)
        if inventory.error and not self.index.states(days):
            raise inventory.error
        adopt_contract(con, self.workspace, self.contract)
        for part in inventory.listing.files:
            if not part.month and (conflict := inventory.listing.conflicts.get(part.name)):
                raise SourceError(conflict)  # nothing says which days it would double
        inventory.read(con, inventory.may_hold(days))
        # A source with nothing to build from has no use for lookups, so their absence must not hide that.
        has_rows = inventory.stored or inventory.source.is_table
        planner = Planner(inventory, self.lookups.tables(con) if has_rows else {})
        plans = planner.plan(days, assets, force=force, thorough=days is not None)
        builds = any(plan.needs_build for plan in plans)
        if inventory.error and not builds:
            raise inventory.error
        self.source_notes += source_notes(planner.holdings, days)
        self.problems = list(map(unmarked, problems_of(planner.holdings.unreadable_undated)))
        if self.lookups.read and any(plan.state for plan in plans) and self.lookups.unpublished(con):
            self.publish_lookups(con)
        self._remember(builds)
        self._idle_plans = plans if days is None and assets is None and not (builds or force) else []
        return plans

    @contextmanager
    def reading_ahead(self, plans: Sequence[DayPlan]) -> Iterator[None]:
        """Begin to gather the rows of all the plans that `execute` will be given, while the caller prepares."""
        self._pieces = Pieces(self.inventory, [plan for plan in plans if plan.needs_build])
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._pieces.read_ahead)
            yield

    def execute(
        self,
        con: Connection,
        plans: Sequence[DayPlan],
        run_id: str | None = None,
        dask_address: str | None = None,
    ) -> Iterator[Report]:
        """Yield a report for each plan, in order, as soon as its day is committed."""
        run_id, building = run_id or str(uuid4()), [plan for plan in plans if plan.needs_build]
        with self.home.explaining_errors(), con.cursor() as cursor, ExitStack() as stack:
            if building:
                self.publish_lookups(cursor)
                builder = stack.enter_context(open_builder(con, dask_address))
                builds = self._stager(cursor, building).builds(builder)
            for plan in plans:
                outcome = self._publisher.publish(cursor, *next(builds), run_id) if plan.needs_build else plan
                if not self.home.warehouse.exists():
                    refresh_warehouse(self.workspace)
                yield self.stored_report(outcome) if isinstance(outcome, DayPlan) else outcome

    def recheck(self, con: Connection, days: Collection[Day], run_id: str) -> Iterator[Report]:
        """Judge the stored days again from their raw rows. Only history is written."""
        with self.home.explaining_errors(), con.cursor() as cursor, open_builder(con) as builder:
            adopt_contract(cursor, self.workspace, self.contract)
            planner = Planner(self.inventory, self.lookups.tables(cursor))
            plans = [plan_from_store(planner, state) for state in self.index.states(days).values()]
            building = [plan for plan in plans if plan.from_stored_raw]
            builds = self._stager(cursor, building).builds(builder)
            for plan in plans:
                if plan.from_stored_raw:
                    yield self._publisher.record_only(cursor, *next(builds), run_id)
                else:
                    yield stored_report(self.index, plan)

    def finish(self) -> None:
        """Store what the run learnt about other days, and bring the views and the destination up to date."""
        self.notes += self._publisher.notes
        if self.lookups.read is not None and (self.inventory.listing.files or self.recorded):
            planner = Planner(self.inventory, self.lookups.read)
            mark_days(self.workspace, planner, self._publisher.is_overtaken, self._idle_plans)
        refresh_warehouse(self.workspace)
        self.undelivered = deliver(self.dataset, self.workspace, self.index)

    def status(self) -> DatasetStatus:
        """Plan every stored day, by what the run has seen of the source."""
        if (tables := self.lookups.read) is None:
            (scratch := self.workspace.new_path()).mkdir()
            with connect(scratch / "spill") as con:
                tables = read_lookups(con, self.dataset, scratch, download=False)
        return DatasetStatus.of(Planner(self.inventory, tables), self.index.states())

    def stored_report(self, plan: DayPlan) -> Report:
        """Give the report of a day that is not being built: its stored verdict, or why it cannot be."""
        report = stored_report(self.index, plan)
        if plan.unavailable and not plan.empty:
            report.reasons = list(
                dict.fromkeys([plan.unavailable.message, *(plan.messages if plan.state else ())])
            )
        report.changes = None
        if report.status == "published":
            report.status = "unchanged"
        return report

    def lookup_results(self, con: Connection) -> list[Result]:
        measurements = self.lookups.checked(con).measurements
        return [judge(self.contract, name, measured) for name, measured in measurements.items()]

    def publish_lookups(self, con: Connection) -> dict[str, LookupTable]:
        """Publish the lookups that pass their checks, and give those."""
        adopt_contract(con, self.workspace, self.contract)
        return self.lookups.publish(con, self.workspace)

    def _stager(self, con: Connection, plans: Sequence[DayPlan]) -> Stager:
        return Stager(con, self._pieces or Pieces(self.inventory, plans), self.lookups.checked(con), plans)

    def _remember(self, builds: bool) -> None:
        """Store the options. A source without files may be a slip of the hand, so the stored one stays."""
        dataset, inventory = self.dataset, self.inventory
        if not (inventory.listing.files or inventory.source.is_table) and self.home.settings_file.exists():
            if not builds:
                return
            dataset = replace(dataset, source=remembered(self.home).source)
        with self.workspace.commit() as commit:
            dataset.remember(commit)
