"""A run: plan some partitions, build them in parallel, and commit them in time order."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from types import TracebackType
from uuid import uuid4

from cityflow_dq.contract import builtin
from cityflow_dq.engine.judge import judge
from cityflow_dq.engine.lookup import LookupTable
from cityflow_dq.errors import SourceError
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.builders import open_builder
from cityflow_dq.pipeline.copies import delete_spent_copies
from cityflow_dq.pipeline.dataset import Dataset, remembered
from cityflow_dq.pipeline.erasure import finish_erasures
from cityflow_dq.pipeline.lookups import Lookups, read_lookups
from cityflow_dq.pipeline.migration import upgrade
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.planner import Planner
from cityflow_dq.pipeline.publish import Publisher, is_blocked_by_others
from cityflow_dq.pipeline.reasons import Cause
from cityflow_dq.pipeline.scanner import Scanner
from cityflow_dq.pipeline.sensitive import hide_sensitive
from cityflow_dq.pipeline.snapshot import unreadable_parts
from cityflow_dq.pipeline.staging import Extractor, Stager
from cityflow_dq.pipeline.status import DatasetStatus, gap_notes, source_notes, stored_report
from cityflow_dq.results import Report, Result
from cityflow_dq.source.download import OnProgress
from cityflow_dq.sql import Connection, connect
from cityflow_dq.store import layout
from cityflow_dq.store.catalog import adopt_contract
from cityflow_dq.store.decisions import decisions_in_force
from cityflow_dq.store.evidence import read_report
from cityflow_dq.store.published import publish_files
from cityflow_dq.store.records import Change
from cityflow_dq.store.state import State
from cityflow_dq.store.view_rows import StaleMark, StaleMarks
from cityflow_dq.store.views import refresh_views
from cityflow_dq.store.workspace import Workspace


class Run:
    """Takes a dataset through `plan`, `execute` and `finish`, as a context manager.

    Its methods may be given different connections.
    """

    def __init__(self, dataset: Dataset, on_progress: OnProgress | None = None) -> None:
        self.dataset, self.contract, self.home = dataset, dataset.contract, dataset.home
        self.on_progress = on_progress
        self.workspace = Workspace(self.home)
        self.lookups = Lookups(dataset, self.workspace.folder, download=True, on_progress=on_progress)
        self.problems: list[str] = []  # unreadable files whose partitions are not known
        self.source_notes: list[str] = []
        self.notes: list[str] = []  # on what the run did
        self.undelivered: list[str] = []  # why the destination is behind, once its follower has run
        self._extractor: Extractor | None = None
        self._planner: Planner | None = None  # the one that made the last plan
        self._status: DatasetStatus | None = None

    def __enter__(self) -> "Run":
        with ExitStack() as stack:
            stack.enter_context(self.home.explaining_errors())
            upgrade(self.dataset)
            stack.enter_context(self.workspace)
            finish_erasures(self.dataset, self.workspace)
            self.scanner = Scanner(
                self.dataset, self.workspace.folder, stores=True, on_progress=self.on_progress
            )
            stack.callback(delete_spent_copies, self.scanner, self.workspace)
            self._publisher = Publisher(self.dataset, self.scanner.opened_at, self.scanner.all_rows)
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
        partitions: Collection[Partition] | None = None,
        assets: Collection[str] | None = None,
        *,
        force: bool = False,
    ) -> list[Plan]:
        """Plan some partitions, or every one that is known. New parts get their ledgers on the way."""
        scanner, stored = self.scanner, self.home.state().among(partitions)
        scanner.list_parts(partitions)
        if scanner.error and not stored:
            raise scanner.error
        adopt_contract(con, self.home, self.contract)
        hide_sensitive(self.dataset, self.workspace)
        # A damaged file of a held partition can only be restored from its build.
        publish_files(self.home, also={each.partition for each in stored if each.hold})
        for part in scanner.listing.files:
            if not part.month and (conflict := scanner.listing.conflicts.get(part.name)):
                raise SourceError(conflict)  # without a date, any partition's rows could be counted twice
        scanner.read(con, scanner.may_hold(partitions))
        # Skip the lookups of an empty source, so that the error is about the source and not a lookup.
        has_rows = scanner.remembered or scanner.source.is_table
        self._planner = planner = Planner(scanner, self.lookups.tables(con) if has_rows else {})
        thorough = partitions is not None or not self.home.is_folder  # in a bucket, only a run finds damage
        plans = planner.plan(partitions, assets, force=force, thorough=thorough)
        builds = any(plan.needs_build for plan in plans)
        if scanner.error and not builds:
            raise scanner.error
        self.source_notes += source_notes(planner.snapshot, partitions)
        self.source_notes += gap_notes(planner.snapshot, plans) if partitions is None else []
        self.problems = unreadable_parts(planner.snapshot.unreadable_undated)
        if self.lookups.read and stored:
            self.publish_lookups(con)
        self._remember_options(builds)
        is_whole = partitions is None and assets is None and not force
        self._status = DatasetStatus(planner, plans) if is_whole else None
        return plans

    @contextmanager
    def reading_ahead(self, plans: Sequence[Plan]) -> Iterator[None]:
        """Begin to gather the rows of the partitions that will be built, while the caller prepares."""
        self._extractor = Extractor(self.scanner, [plan for plan in plans if plan.needs_build])
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._extractor.read_ahead)
            yield

    def execute(
        self,
        con: Connection,
        plans: Sequence[Plan],
        run_id: str | None = None,
        dask_address: str | None = None,
    ) -> Iterator[Report]:
        """Build and commit what the last plan found due, and yield each partition's report once it is final.

        Builds that are blocked only by other partitions' rows are tried again together at the end.
        """
        run_id, due = run_id or str(uuid4()), [plan for plan in plans if plan.needs_build]
        postponed: dict[Partition, Report] = {}
        with self.home.explaining_errors(), con.cursor() as cursor, ExitStack() as stack:
            if due:
                self.publish_lookups(cursor)
                builds = self._stager(cursor, due).builds(
                    stack.enter_context(open_builder(con, dask_address))
                )
            for plan in plans:
                outcome = self._publisher.publish(cursor, *next(builds), run_id) if plan.needs_build else plan
                if self.home.is_folder and not self.home.store.stat(layout.WAREHOUSE):
                    refresh_views(self.home)
                report = self.stored_report(outcome) if isinstance(outcome, Plan) else outcome
                stored = self.home.last_state.partitions.get(plan.partition)
                if due and stored and is_blocked_by_others(self.contract, stored, stored.newest):
                    postponed[plan.partition] = report
                else:
                    yield report
            freed = self._retry_blocked(cursor, due, run_id) if due else []
            yield from (postponed | {report.partition: report for report in freed}).values()

    def _retry_blocked(self, con: Connection, built: Sequence[Plan], run_id: str) -> list[Report]:
        """Retry the builds that only other partitions block, if this run may have removed the cause."""
        stored = self.home.last_state.partitions.values()
        if not self.contract.store_rows:
            return self._rebuild_freed(con, [each.partition for each in stored if each.blocked_by], run_id)
        blocked = [each for each in stored if is_blocked_by_others(self.contract, each, each.newest)]
        lost_rows = any(builtin.ROWS_KEPT in each.blocked_by for each in blocked)
        if not (blocked and (lost_rows or any(plan.stored and plan.stored.pointer.serves for plan in built))):
            return []
        plans = Planner(self.scanner, self.lookups.tables(con)).plan([each.partition for each in blocked])
        current = [
            plan.stored.newest
            for plan in plans
            if plan.stored and all(reason.cause is Cause.OTHERS_REBUILT for reason in plan.reasons)
        ]
        return self._publisher.publish_together(con, current, self.lookups.checked(con).usable, run_id)

    def _rebuild_freed(self, con: Connection, blocked: Collection[Partition], run_id: str) -> list[Report]:
        """Retry the partitions that others block by reading the source again, for a dataset that stores no rows."""
        plans = Planner(self.scanner, self.lookups.tables(con)).plan(blocked) if blocked else []
        due = [plan for plan in plans if plan.needs_build and plan.reasons[0].cause is Cause.OTHERS_REBUILT]
        with open_builder(con) as builder:
            outcomes = [
                self._publisher.publish(con, *each, run_id) for each in self._stager(con, due).builds(builder)
            ]
        return [each for each in outcomes if isinstance(each, Report)]

    def recheck(self, con: Connection, partitions: Collection[Partition], run_id: str) -> Iterator[Report]:
        """Judge stored partitions again from their raw rows. Only history is written."""
        with self.home.explaining_errors(), con.cursor() as cursor, open_builder(con) as builder:
            adopt_contract(cursor, self.home, self.contract)
            hide_sensitive(self.dataset, self.workspace)
            self._planner = planner = Planner(self.scanner, self.lookups.tables(cursor))
            plans = list(map(planner.plan_replay, planner.state.among(partitions)))
            builds = self._stager(cursor, [plan for plan in plans if plan.raw_from]).builds(builder)
            for plan in plans:
                if plan.raw_from:
                    yield self._publisher.record_checks(cursor, *next(builds), run_id)
                else:
                    yield self._stored_report(plan)

    def finish(self) -> None:
        """Store what the run learnt about other partitions, and bring the home's files and views up to date."""
        self.notes += self._publisher.notes
        marks_changed = False
        if self.scanner.has_listed and self._planner and (self.scanner.listing.files or self.recorded):
            self.home.commit(self._clear_abandoned)
            status = self.status()
            status.planner.remember_lookup_rows()
            marks_changed = self._mark_stale(status.plans)
        publish_files(self.home)
        refresh_views(self.home, marks_changed=marks_changed)

    def _clear_abandoned(self, state: State) -> Change | None:
        abandoned = state.among(self.scanner.snapshot().abandoned(state))
        cleared = [each.partition for each in abandoned if not self._publisher.is_overtaken(each)]
        return Change(at=datetime.now(UTC), pointers=dict.fromkeys(cleared)) if cleared else None

    def _mark_stale(self, plans: Sequence[Plan]) -> bool:
        """Store why partitions are stale, for the view `days`. Say whether that has changed."""
        marks = StaleMarks()
        for plan in plans:
            if plan.stored and plan.reasons and not self._publisher.is_overtaken(plan.stored):
                marks.partitions[plan.partition] = StaleMark(entry=plan.stored.entry, reasons=plan.messages)
        if has_changed := marks != (self.home.read(StaleMarks, layout.STALE_MARKS) or StaleMarks()):
            self.home.write(layout.STALE_MARKS, marks)
        return has_changed

    def status(self) -> DatasetStatus:
        """Plan every stored partition, by what the run has seen of the source."""
        state = self.home.state()
        if not (self._status and self._status.state.entry == state.entry):
            if (tables := self.lookups.read) is None:
                (scratch := self.workspace.new_path()).mkdir()
                with connect(scratch / "spill") as con:
                    tables = read_lookups(con, self.dataset, scratch, download=False)
            planner = Planner(self.scanner, tables, state)
            self._status = DatasetStatus(planner, planner.plan(list(state.partitions)))
        return self._status

    def stored_report(self, plan: Plan) -> Report:
        """Give the report of a partition that has no new build in service: its stored one, or why it has none."""
        report = self._stored_report(plan)
        if plan.unavailable and not plan.empty:
            report.reasons = list(
                dict.fromkeys([plan.unavailable.message, *(plan.messages if plan.stored else ())])
            )
        report.changes = None
        if report.status == "published":
            report.status = "unchanged"
        return report

    def _stored_report(self, plan: Plan) -> Report:
        return stored_report(self.contract, plan, lambda build: read_report(self.home, build))

    def lookup_results(self, con: Connection) -> list[Result]:
        measurements = self.lookups.checked(con).measurements
        return [judge(self.contract, name, measured) for name, measured in measurements.items()]

    def publish_lookups(self, con: Connection) -> dict[str, LookupTable]:
        """Publish the lookups that pass their checks, and give those."""
        adopt_contract(con, self.home, self.contract)
        return self.lookups.publish(con)

    def _stager(self, con: Connection, plans: Sequence[Plan]) -> Stager:
        assert self._planner
        if not ((extractor := self._extractor) and extractor.covers(plans)):
            extractor = Extractor(self.scanner, plans)
        decisions = decisions_in_force(self.home, self._planner.state)
        return Stager(con, extractor, self.lookups.checked(con), plans, decisions)

    def _remember_options(self, builds: bool) -> None:
        """Store the options. A source without files may be a typing mistake, so it does not replace the stored one."""
        dataset, scanner = self.dataset, self.scanner
        if not (scanner.listing.files or scanner.source.is_table) and self.home.settings:
            if not builds:
                return
            dataset = replace(dataset, source=remembered(self.home).source)
        dataset.remember()
