"""The op's body, which the command line, the UI, the schedule and the sensors all execute."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Event
from typing import Any

import dagster as dg

from cityflow_dq.delivery.destinations.follower import check_destination
from cityflow_dq.errors import SourceError, UsageError
from cityflow_dq.orchestration.asset_source import AssetSource, Upstream, land_assets
from cityflow_dq.orchestration.backfills import BACKFILL_TAG, wait_for_earlier_partitions
from cityflow_dq.orchestration.backlog import download_missing
from cityflow_dq.orchestration.changes import record_changes
from cityflow_dq.orchestration.checks import status_results
from cityflow_dq.orchestration.dagster_private import StepOutputData, StepOutputHandle
from cityflow_dq.orchestration.events import AssetEvent, Events, why_stopped
from cityflow_dq.orchestration.failures import NotPublished
from cityflow_dq.orchestration.followers import finish_run
from cityflow_dq.orchestration.instance import marked_as_running
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.orchestration.partitions import partitions_asked_for
from cityflow_dq.orchestration.resources import CityFlowResource
from cityflow_dq.partitions import WHOLE_TABLE, Partition, label
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.run import Run
from cityflow_dq.privacy import shareable
from cityflow_dq.results import Report, Result
from cityflow_dq.secrets import mask
from cityflow_dq.sql import Connection

# A run with this tag finds its own partitions. If its value is "download", it first fetches new files.
CATCH_UP_TAG = "cityflow/catch_up"
MAX_PARTITIONS_PER_TICK = 62  # two months of days
RECHECKED_PARTITIONS = 31  # the newest ones, when checks are launched without a partition

_FAILURES_SHOWN = 20
_FAILED_TAG = "cityflow/failed/{}"
_SOURCE_ADVICE = (
    "To use files of your own, set CITYFLOW_SOURCE to a file or a folder (`source=` in Python) and restart "
    "Dagster. To try it offline, run `cityflow-dq demo`."
)


@dataclass(frozen=True)
class Command:
    """What the command line passes to the op: its options, its progress bar, and its open run."""

    run: Run
    last: Partition  # the command ends with the Dagster run that has this partition
    force: bool
    on_report: Callable[[Report], None]


@dataclass(frozen=True)
class Setup:
    """What the op, the schedule and the sensors need to know about their dataset."""

    keys: Keys
    open_dataset: Callable[[], Dataset]  # called by each run and tick, so that they see an edited contract
    asset_sources: Sequence[AssetSource] = ()  # the source and the lookups that are assets
    max_partitions: int = MAX_PARTITIONS_PER_TICK
    project_assets: Collection[dg.AssetKey] = ()
    command: Command | None = None
    has_assets: bool = True  # false if the dataset's checks are on a user's asset


def execute_step(context: dg.AssetExecutionContext, setup: Setup, force: bool) -> Iterator[Any]:
    """Build or check what the run selects, and fail only at the end, so that one bad partition stops no other."""
    with ExitStack() as stack:
        run = setup.command.run if setup.command else stack.enter_context(Run(setup.open_dataset()))
        check_destination(run.dataset)
        if context.job_def.executor_def.name == "in_process":  # so the run cannot outlive this process
            stack.enter_context(marked_as_running(run.home, context.run.run_id))
        resource: CityFlowResource = getattr(context.resources, setup.keys.resource)
        con = stack.enter_context(resource.connect(run.workspace.new_path()))
        step = _Step(context, setup, run, con, resource.dask_address)
        try:
            yield from step.build(force) if step.has_partitions_to_build else step.check()
        except SourceError as error:
            if setup.command or run.dataset.source:
                raise
            raise SourceError(f"{error}\n{_SOURCE_ADVICE}") from None
        if step.is_last:
            finish_run(run)
            if run.home.last_state.cleared:
                record_changes(context.instance, setup.keys, run.dataset)
            step.failures += [*run.problems, *run.undelivered]
            for note in dict.fromkeys([*run.source_notes, *run.notes]):
                context.log.info(mask(note))
    yield from step.conclude()


class _Step:
    def __init__(
        self, context: dg.AssetExecutionContext, setup: Setup, run: Run, con: Connection, dask: str | None
    ) -> None:
        self.context, self.setup, self.run, self.con, self.dask = context, setup, run, con, dask
        self.keys, self.contract = setup.keys, run.contract
        self.failures: list[str] = []
        self.next_steps: list[str] = []  # for the latest partition that failed
        self._is_waiting = False  # for a partition that is not out yet, which is no failure

        tags, selected = context.run.tags, context.selected_asset_keys
        self.partitions, self.catch_up = partitions_asked_for(self.keys, tags), tags.get(CATCH_UP_TAG)
        self.selected = [asset for asset in self.contract.assets if self.keys.asset(asset) in selected]
        self.has_partitions_to_build = bool(self.selected or self.catch_up)
        self.is_last = not setup.command or setup.command.last in self.partitions
        backfill = context.instance.get_backfill(tags[BACKFILL_TAG]) if BACKFILL_TAG in tags else None
        self.in_other_runs = set((backfill and backfill.asset_selection) or ()) - selected

        # If this step failed, Dagster would skip every partition of the project's later datasets.
        # So the failure is left to the last of them, and each holds back only the partitions that it must.
        graph = context.job_def.asset_layer.asset_graph
        children = {child for key in selected for child in graph.get(key).child_keys} - self.keys.assets
        downstream = children & graph.executable_asset_keys
        self.defers_failure = bool(downstream) and downstream <= set(setup.project_assets)
        self.events = Events(context.instance, self.keys, run.dataset, blocking=not self.defers_failure)

    def build(self, force: bool) -> Iterator[AssetEvent]:
        """Build the partitions that need it, and show the stored results of the others again."""
        if backfill := self.context.run.tags.get(BACKFILL_TAG):
            wait_for_earlier_partitions(
                self.context.instance, backfill, self.keys, self.run.home, self.partitions
            )
        # A backfill leaves what reads a lookup to later runs, which would build every partition twice.
        later = [asset for asset in self.contract.assets if self.keys.asset(asset) in self.in_other_runs]
        plans = self._plan([*self.selected, *later], force)
        is_later_run = self.contract.clean in later
        if self.run.scanner.remembered:
            yield from self._record_lookups()
        planned = {plan.partition: plan for plan in plans}
        with _built_in_background(
            self.run.execute(self.con, plans, self.context.run.run_id, self.dask)
        ) as reports:
            for report in reports:
                only = self.selected if is_later_run and report.status == "unchanged" else None
                if report.status == "expired":
                    self.context.log.info(
                        f"{label(report.partition)} has expired. Only `force` builds it again."
                    )
                elif plan := planned.get(report.partition):
                    self._plan_stopped_assets(plan, report)
                    yield from self.events.of_partition(self.con, report, only, preview=plan is plans[-1])
                    if why_stopped(report):
                        self._add_failure(report.partition, why_stopped(shareable(self.contract, report)))
                else:  # a partition outside the run, which this run has unblocked
                    yield from self.events.of_partition(self.con, report, preview=False)
                if self.setup.command:
                    self.setup.command.on_report(report)
        self._note_unavailable(plans)
        if self.is_last:
            yield from self.events.of_results(status_results(self.run.status()))

    def _plan(self, assets: list[str], force: bool) -> list[Plan]:
        setup, run = self.setup, self.run
        if setup.command:
            return run.plan(self.con, self.partitions, force=setup.command.force)
        if not (self.partitions or self.catch_up):
            raise UsageError(f"Choose one or more {self.contract.partition}s to materialise.")
        context = self.context.op_execution_context
        most = None if self.catch_up == "project" else setup.max_partitions
        graph = context.job_def.asset_layer.asset_graph
        upstream = [Upstream(each, self.keys, context.instance, graph) for each in setup.asset_sources]
        refused = land_assets(
            context, run, upstream, None if self.catch_up else self.partitions, setup.max_partitions
        )
        self.failures += refused.values()
        if not self.catch_up:
            ready = [each for each in self.partitions if each not in refused]
            return run.plan(self.con, ready, assets, force=force) if ready else []
        absent = download_missing(run, setup.max_partitions) if self.catch_up == "download" else []
        due = [plan for plan in run.plan(self.con) if plan.needs_build and plan.partition not in refused]
        due = [plan for plan in due if not any(each.missing(plan.partition) for each in upstream)][:most]
        for why in absent:
            if why.waiting or due:
                self.context.log.warning(mask(why.message))
            else:
                self.failures.append(why.message)
        return due

    def _plan_stopped_assets(self, plan: Plan, report: Report) -> None:
        """Add a partition's blocked assets to the run's plan, since only a planned asset can show as failed."""
        is_in_range = (
            self.context.has_partition_key or self.context.has_partition_key_range or not plan.partition
        )
        planned = self.selected if is_in_range else []
        if why_stopped(report):
            stopped = [asset for asset in plan.assets if asset not in planned and asset not in report.assets]
            self.events.plan(self.context.op_execution_context, plan.partition, stopped)

    def _add_failure(self, partition: Partition, reasons: list[str]) -> None:
        if reasons:
            self.failures += reasons
            steps = self.events.next_steps.for_partition(partition)
            self.next_steps = (
                [f"What you can do about {partition or 'it'}:", *map(str, steps)] if steps else []
            )

    def _record_lookups(self) -> Iterator[AssetEvent]:
        """Record the lookups that are selected, changed or failing, unless another run of the backfill will."""
        tables, results = self.run.publish_lookups(self.con), self.run.lookup_results(self.con)
        for name, asset in self.contract.lookup_assets.items():
            key, table = self.keys.asset(asset), tables.get(name)
            has_changed = not table or table.digest != self.events.data_version(asset)
            if key in self.context.selected_asset_keys or (has_changed and key not in self.in_other_runs):
                if table:
                    yield from self.events.of_lookup(self.con, asset, table)
                yield from self._record_results(each for each in results if each.asset == asset)

    def check(self) -> Iterator[AssetEvent]:
        """Publish the lookups if they are selected, and judge what is stored by the selected checks."""
        keys, checks = self.keys, self.context.selected_asset_check_keys
        placements = self.contract.placements.items()
        checked = [at.asset for name, at in placements if keys.check(at.asset, name) in checks]
        if self.context.selected_asset_keys:
            yield from self._record_lookups()
        elif set(checked) - set(self.contract.assets):
            yield from self._record_results(self.run.lookup_results(self.con))
        if set(checked) & set(self.contract.assets):
            stored = [each.partition for each in self.run.home.state().among(self.partitions or None)]
            days = stored if self.partitions else stored[-RECHECKED_PARTITIONS:]
            if not days:
                self.context.log.warning(
                    f"There is nothing to check: materialise these {self.contract.partition}s first."
                )
            for report in self.run.recheck(self.con, days, self.context.run.run_id) if days else ():
                if report.status == "stale":
                    self.failures.append(f"{label(report.partition)} was not checked: {report.reasons[0]}")
                else:  # the home's history gains every result, so Dagster's does too
                    daily = [result for result in report.results if result.asset in self.contract.assets]
                    yield from self._record_results(daily, report.partition)
        if len(checked) < len(checks):
            self.run.scanner.list_parts(None)
            yield from self.events.of_results(status_results(self.run.status()))

    def _record_results(
        self, results: Iterable[Result], day: Partition = WHOLE_TABLE
    ) -> Iterator[AssetEvent]:
        """Record every result, but fail only for the checks that the run is for."""
        for result in results:
            is_selected = self.keys.check(result.asset, result.name) in self.context.selected_asset_check_keys
            may_block = is_selected or bool(self.context.selected_asset_keys) or self.has_partitions_to_build
            if result.status == "fail" and may_block:
                message = shareable(self.contract, result).message
                self._add_failure(day, [f"{day or result.asset} is blocked by {result.name}: {message}"])
            yield from self.events.of_results([result], day, may_block=may_block)

    def _note_unavailable(self, plans: Iterable[Plan]) -> None:
        """Fail for each partition that has no source, unless its source is not due yet or it is up to date."""
        days: dict[tuple[str, bool], list[Partition]] = defaultdict(list)
        for plan in plans:
            if why := plan.unavailable:
                is_harmless = why.waiting or not plan.reasons
                days[why.message, is_harmless].append(plan.partition)
                self._is_waiting |= is_harmless and plan.stored is None
        for (message, is_harmless), its_days in days.items():
            if is_harmless:
                self.context.log.warning(mask(f"{self.contract.grain.describe(its_days)}: {message}"))
            else:
                self.failures.append(f"{self.contract.grain.describe(its_days)} has no source: {message}")
        if self.failures and not (self.run.dataset.source or self.run.scanner.remembered):
            self.failures.append(_SOURCE_ADVICE)

    def conclude(self) -> Iterator[dg.DagsterEvent | dg.Output[None]]:
        """Fail with the reasons, or give the outputs that later steps of the run wait for."""
        context = self.context
        if self.keys.upstream and (latest := context.instance.get_run_by_id(context.run.run_id)):
            names = (_FAILED_TAG.format(key.path[-2]) for key in self.keys.upstream.values())
            self.failures[:0] = [latest.tags[name] for name in names if name in latest.tags]
        if failures := [mask(each) for each in dict.fromkeys(self.failures)]:
            if len(failures) > _FAILURES_SHOWN:
                failures[_FAILURES_SHOWN:] = [f"...and {len(failures) - _FAILURES_SHOWN:,} more."]
            if not self.defers_failure:
                raise NotPublished("\n".join([*failures, *self.next_steps]), allow_retries=False)
            name = self.keys.prefix[-1]
            context.log.error("\n".join([*failures, *self.next_steps]))
            context.instance.add_run_tags(
                context.run.run_id, {_FAILED_TAG.format(name): f"{name}: {failures[0]}"}
            )
        step, assets = context.get_step_execution_context(), context.assets_def.keys_by_output_name
        for name in sorted(context.op_execution_context.selected_output_names):
            if name not in assets:
                yield dg.Output(None, name)  # a check's
            elif not self._is_waiting:  # an Output would materialise every partition again, with no metadata
                yield dg.DagsterEvent.step_output_event(
                    step, StepOutputData(StepOutputHandle(step.step.key, name))
                )


@contextmanager
def _built_in_background(reports: Any) -> Iterator[Iterator[Report]]:
    """Produce the reports in a thread, so that partitions are built while Dagster stores earlier events."""
    queue, stopped = SimpleQueue[Report | None](), Event()

    def produce() -> None:
        try:
            while not stopped.is_set() and (report := next(reports, None)):
                queue.put(report)
        finally:
            queue.put(None)

    def results() -> Iterator[Report]:
        yield from iter(queue.get, None)
        producer.result()  # which raises what stopped the thread

    with closing(reports), ThreadPoolExecutor(1, thread_name_prefix="partitions") as thread:
        producer = thread.submit(produce)
        try:
            yield results()
        finally:
            stopped.set()
