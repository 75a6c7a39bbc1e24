"""A run: plan some days, build them in parallel, and judge and commit them in date order."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from types import TracebackType
from uuid import uuid4

from cityflow_dq.engine.build import Build
from cityflow_dq.engine.gate import problems_of
from cityflow_dq.engine.judge import judge
from cityflow_dq.engine.lookup import CheckedLookups, LookupTable, check_lookups
from cityflow_dq.errors import SourceError
from cityflow_dq.monitor.explain import add_findings
from cityflow_dq.pipeline.builders import open_builder
from cityflow_dq.pipeline.dataset import Dataset, remembered
from cityflow_dq.pipeline.history import History
from cityflow_dq.pipeline.inventory import Inventory
from cityflow_dq.pipeline.judge import judge_build
from cityflow_dq.pipeline.lookups import publish_lookups, read_lookups, unpublished
from cityflow_dq.pipeline.plan import DayPlan, Planner
from cityflow_dq.pipeline.publish import changes_since, publish, record_in_history
from cityflow_dq.pipeline.replay import audit_published, plan_from_store
from cityflow_dq.pipeline.staging import Stager
from cityflow_dq.pipeline.status import may_hold, months_of, stored_report
from cityflow_dq.results import Day, Report, Result
from cityflow_dq.source.download import OnProgress
from cityflow_dq.sql import Connection
from cityflow_dq.store.catalog import catalog_for
from cityflow_dq.store.commit import Workspace
from cityflow_dq.store.records import DayState
from cityflow_dq.store.views import refresh_warehouse


class Run:
    """Use it as a context manager. Its methods may be given different connections."""

    def __init__(self, dataset: Dataset, on_progress: OnProgress | None = None) -> None:
        self.dataset, self.contract, self.home = dataset, dataset.contract, dataset.home
        self.on_progress = on_progress
        self.workspace = Workspace(self.home)
        self.problems: list[str] = []  # unreadable files that no day answers for
        self.recorded: list[Report] = []  # what it has added to history
        self.notes: list[str] = []
        self._tables: dict[str, LookupTable] | None = None
        self._checked: CheckedLookups | None = None
        self._stored_plans: list[DayPlan] = []

    def __enter__(self) -> "Run":
        with ExitStack() as stack:
            stack.enter_context(self.home.explaining_errors())
            stack.enter_context(self.workspace)
            self.inventory = Inventory(self.dataset, self.workspace.folder, self.workspace, self.on_progress)
            self.index = self.inventory.index
            self._past = History(self.index)
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stack.__exit__(kind, error, trace)

    def finish(self) -> None:
        """Store what the run learnt about other days, and bring the views up to date."""
        self._update_other_days()
        refresh_warehouse(self.workspace)

    def plan(
        self,
        con: Connection,
        days: Collection[Day] | None = None,
        assets: Collection[str] | None = None,
        *,
        force: bool = False,
    ) -> list[DayPlan]:
        """Plan `days`; with none, every day that is known. New files get their ledgers on the way."""
        sources, months = self.inventory, months_of(days)
        sources.refresh(days)
        if sources.error and not self.index.states(days):
            raise sources.error
        self._adopt_contract(con)
        for file in sources.listing.files:
            if not file.month and (conflict := sources.listing.conflicts.get(file.name)):
                raise SourceError(conflict)  # nothing says which days it would double
        sources.read(con, lambda file: may_hold(file, months))
        # A source with nothing to build from has no use for lookups, so their absence must not hide that.
        planner = Planner(sources, self._lookup_tables(con) if sources.stored else {})
        plans = planner.plan(
            planner.known_days() if days is None else days, assets, force=force, thorough=days is not None
        )
        if sources.error and not any(plan.needs_build for plan in plans):
            raise sources.error
        self.notes = list(dict.fromkeys([*self.notes, *sources.listing.notes]))
        self.problems = problems_of(planner.unreadable_undated)
        if self._tables and any(plan.state for plan in plans) and unpublished(self.dataset, self._tables):
            self.publish_lookups(con)
        self._remember(builds=any(plan.needs_build for plan in plans))
        return plans

    def _remember(self, builds: bool) -> None:
        """A source without files may be a slip of the hand, so it does not replace the one that is stored."""
        dataset = self.dataset
        if not self.inventory.listing.files and self.home.settings_file.exists():
            if not builds:
                return
            dataset = replace(dataset, source=remembered(self.home).source)
        with self.workspace.commit() as commit:
            dataset.remember(commit)

    def execute(
        self,
        con: Connection,
        plans: Sequence[DayPlan],
        run_id: str | None = None,
        dask_address: str | None = None,
    ) -> Iterator[Report]:
        """A report for each plan, in order, as soon as its day is committed."""
        run_id, building = run_id or str(uuid4()), [plan for plan in plans if plan.needs_build]
        with self.home.explaining_errors(), con.cursor() as cursor, ExitStack() as stack:
            if building:
                self.publish_lookups(cursor)
                builder = stack.enter_context(open_builder(con, dask_address))
                builds = Stager(cursor, self.inventory, self._checked_lookups(cursor), building).builds(
                    builder
                )
            for plan in plans:
                yield (
                    self._commit(cursor, *next(builds), run_id)
                    if plan.needs_build
                    else self.stored_report(plan)
                )

    def _commit(self, con: Connection, plan: DayPlan, build: Build, run_id: str) -> Report:
        with self.workspace.commit() as commit:
            earlier = self.index.state(plan.day)
            if _done_meanwhile(plan, earlier):
                return self.stored_report(replace(plan, state=earlier, reasons=[]))
            if earlier and self._overtaken_by(earlier) and earlier.fingerprints != plan.fingerprints:
                self.notes.append(
                    "A later run has built some of these days from other inputs; its builds stand."
                )
                return self.stored_report(replace(plan, state=earlier, reasons=[]))
            report = judge_build(con, plan, build, self._past, run_id)
            add_findings(con, report, build, self.index)
            if earlier:
                report.changes = changes_since(con, self.index, plan, build, report, earlier)
            publish(commit, self.index, plan, build, report, earlier, self.inventory.opened_at)
        self.recorded.append(report)
        if not self.home.warehouse.exists():
            refresh_warehouse(self.workspace)
        return report

    def plan_stored(self, lookups: Mapping[str, LookupTable]) -> list[DayPlan]:
        """Plan every stored day, once the building is done. Asked again, it plans anew only if a day has changed."""
        states = self.index.states()
        if list(map(id, states.values())) != [id(plan.state) for plan in self._stored_plans]:
            self._stored_plans = Planner(self.inventory, lookups).plan(states)
        return self._stored_plans

    def stored_report(self, plan: DayPlan) -> Report:
        """The report of a day that is not being built: its stored verdict, or why it has no source."""
        report = stored_report(self.index, plan)
        if plan.unavailable:
            report.status = "missing"
            report.reasons = list(dict.fromkeys([plan.unavailable.message, *plan.reasons * bool(plan.state)]))
        elif report.status == "published":
            report.status, report.changes = "unchanged", None
        return report

    def recheck(self, con: Connection, days: Collection[Day], run_id: str) -> Iterator[Report]:
        """Judge the stored days again from their raw rows. Only history is written."""
        with self.home.explaining_errors(), con.cursor() as cursor, open_builder(con) as builder:
            self._adopt_contract(cursor)
            planner = Planner(self.inventory, self._lookup_tables(cursor))
            plans = [plan_from_store(planner, state) for state in self.index.states(days).values()]
            building = [plan for plan in plans if plan.from_stored_raw]
            builds = Stager(cursor, self.inventory, self._checked_lookups(cursor), building).builds(builder)
            for plan in plans:
                if plan.from_stored_raw:
                    yield self._record_only(cursor, *next(builds), run_id)
                else:
                    yield stored_report(self.index, plan)

    def _record_only(self, con: Connection, plan: DayPlan, build: Build, run_id: str) -> Report:
        with self.workspace.commit() as commit:
            build.measurements |= audit_published(con, self.contract, self.index, plan.day)
            report = judge_build(con, plan, build, self._past, run_id)
            add_findings(con, report, build, self.index)
            report.assets = {}
            report.notes.append("only the checks ran; nothing was published")
            record_in_history(commit, self.index, report)
        self.recorded.append(report)
        return report

    def lookup_results(self, con: Connection) -> list[Result]:
        measurements = self._checked_lookups(con).measurements
        return [judge(self.contract, name, measured) for name, measured in measurements.items()]

    def publish_lookups(self, con: Connection) -> dict[str, LookupTable]:
        """Publish the lookups that pass their checks, and give those."""
        self._adopt_contract(con)
        passed = {name: self._lookup_tables(con)[name] for name in self._checked_lookups(con).usable}
        publish_lookups(self.workspace, self.dataset, passed)
        return passed

    def _lookup_tables(self, con: Connection) -> dict[str, LookupTable]:
        if self._tables is None:
            folder = self.workspace.folder
            self._tables = read_lookups(
                con, self.dataset, folder, download=True, on_progress=self.on_progress
            )
        return self._tables

    def _checked_lookups(self, con: Connection) -> CheckedLookups:
        if self._checked is None:
            self._checked = check_lookups(con, self.contract, self._lookup_tables(con))
        return self._checked

    def _adopt_contract(self, con: Connection) -> None:
        with self.workspace.commit() as commit:
            earlier = self.index.catalog()
            if (catalog := catalog_for(con, self.contract, earlier)) is not earlier:
                commit.write(catalog.model_dump_json(), self.index.catalog_file)

    def _overtaken_by(self, state: DayState) -> bool:
        """Whether a run that began after this one, and so knows better, has built the day."""
        return self.inventory.opened_at < state.inputs_at <= datetime.now(UTC)

    def _update_other_days(self) -> None:
        """Store what this run learnt about the days that it did not build: stale, or in a renamed file."""
        if self._tables is None or not (self.inventory.listing.files or self.recorded):
            return
        with self.workspace.commit() as commit:
            changed = []
            for plan in self.plan_stored(self._tables):
                if (state := plan.state) and not self._overtaken_by(state):
                    names = [ledger.name for ledger in plan.ledgers if not plan.reasons] or state.sources
                    if (state.outdated, state.sources) != (plan.reasons, names):
                        changed.append(state.model_copy(update={"outdated": plan.reasons, "sources": names}))
            self.index.put_states(commit, changed)


def _done_meanwhile(plan: DayPlan, state: DayState | None) -> bool:
    """Whether another run has just built the day from the same inputs."""
    if plan.forced or state is None or (plan.state and plan.state.build_id == state.build_id):
        return False
    return state.fingerprints == plan.fingerprints and not set(plan.assets) & set(state.pending)
