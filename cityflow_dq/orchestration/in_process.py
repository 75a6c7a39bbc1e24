"""Execute planned days through Dagster in this process, so that the UI has them."""

import logging
import shutil
import sqlite3
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from dagster import (
    AssetExecutionContext,
    DagsterError,
    DagsterInstance,
    Definitions,
    Failure,
    InitLoggerContext,
    JobDefinition,
    logger,
)
from dagster._check import CheckError
from dagster._core.errors import DagsterExecutionInterruptedError
from dagster._core.instance.ref import InstanceRef
from sqlalchemy.exc import SQLAlchemyError
from yaml import YAMLError

from cityflow_dq.errors import CityFlowError, StoreError
from cityflow_dq.orchestration.assets import BuildConfig, define_assets, define_job
from cityflow_dq.orchestration.events import Event
from cityflow_dq.orchestration.instance import LiveRuns, Recorded
from cityflow_dq.orchestration.names import Names
from cityflow_dq.orchestration.partitions import daily_partitions, run_requests
from cityflow_dq.orchestration.resources import cityflow_resource
from cityflow_dq.orchestration.step import Blocked, Step
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.run import Run
from cityflow_dq.results import Day, Report
from cityflow_dq.sql import Connection
from cityflow_dq.store.home import disk_full

OnReport = Callable[[Report], None]

_FULL_BYTES = 2**20
_OVERRIDES = {
    "telemetry": {"enabled": False},
    # Dagster would take over this process's standard output and error, and start processes to echo them.
    "compute_logs": {
        "module": "dagster._core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    },
}


@logger
def _silent(_: InitLoggerContext) -> logging.Logger:
    return logging.Logger("silent", logging.CRITICAL + 1)


@dataclass(frozen=True)
class _Stretch:
    """Unbroken days, which make one Dagster run."""

    run_id: str
    plans: list[DayPlan]
    tags: dict[str, str]


def execute(
    run: Run, plans: Sequence[DayPlan], folder: Path, dask_address: str | None, on_report: OnReport
) -> None:
    """Build and record the days. A blocked day fails its Dagster run, and raises nothing."""
    contract, by_day = run.contract, {plan.day: plan for plan in plans}
    names, recorded = Names(contract), Recorded(folder, [contract.raw])
    partitions = daily_partitions(contract, plans[0].day) if plans[0].day else None
    stretches = [
        _Stretch(str(uuid4()), [by_day[day] for day in days], tags)
        for days, tags in run_requests(by_day, partitions)
    ]
    resource = cityflow_resource(dask_address=dask_address)

    def compute(context: AssetExecutionContext, _: BuildConfig) -> Iterator[Event]:
        step = Step(context, names, run, recorded)
        yield from step.record(con, [by_day[day] for day in step.days], map(report_of, step.days))
        if plans[-1].day in step.days:
            yield from step.judge_dataset(con)
        step.raise_for_failures()

    def report_of(day: Day) -> Report:
        on_report(report := reports[day].result())
        return report

    with (
        _our_errors(folder),
        resource.connect(run.workspace.new_path()) as con,
        _building(run, con, stretches, dask_address) as reports,
        _open_instance(folder) as instance,
    ):
        fail_abandoned_runs(instance, live := LiveRuns(folder))
        assets = define_assets(names, partitions, compute)
        job = Definitions(
            [assets],
            jobs=[define_job(names, assets)],
            resources={names.resource: resource},
            loggers={"console": _silent},
        ).resolve_job_def(names.job)
        for stretch in stretches:
            recorded.forget(plan.day for plan in stretch.plans)
            with live.holding(stretch.run_id):
                _execute_stretch(job, instance, stretch)


@contextmanager
def _building(
    run: Run, con: Connection, stretches: Sequence[_Stretch], dask_address: str | None
) -> Iterator[dict[Day, Future[Report]]]:
    """Build in a thread of its own, so that the engine works while Dagster starts up and records."""

    def build() -> Generator[Report, None, None]:
        for stretch in stretches:
            yield from run.execute(own, stretch.plans, stretch.run_id, dask_address)

    run.publish_lookups(con)  # both threads need them
    with con.cursor() as own, closing(build()) as reports:
        thread = ThreadPoolExecutor(1, thread_name_prefix="days")
        try:
            yield {plan.day: thread.submit(next, reports) for each in stretches for plan in each.plans}
        finally:
            thread.shutdown(cancel_futures=True)


def _execute_stretch(job: JobDefinition, instance: DagsterInstance, stretch: _Stretch) -> None:
    try:
        job.execute_in_process(
            {"loggers": {"console": {}}}, instance, run_id=stretch.run_id, tags=stretch.tags
        )
    except Blocked:
        return
    except BaseException:
        _fail(instance, stretch.run_id, "The run was stopped.")
        raise


def tidy_instance(folder: Path) -> None:
    with _our_errors(folder), _open_instance(folder) as instance:
        fail_abandoned_runs(instance, LiveRuns(folder))


def fail_abandoned_runs(instance: DagsterInstance, live: LiveRuns) -> None:
    for run_id in live.abandoned():
        _fail(instance, run_id, "The run's process ended early. Nothing stored was lost.")
        live.clear(run_id)


def _fail(instance: DagsterInstance, run_id: str, message: str) -> None:
    if (found := instance.get_run_by_id(run_id)) and not found.is_finished:
        instance.report_run_failed(found, message)


def _load_instance(folder: Path) -> DagsterInstance:
    try:
        return DagsterInstance.from_ref(InstanceRef.from_dir(str(folder), overrides=_OVERRIDES))
    except (ImportError, CheckError) as error:
        raise StoreError(
            f"Dagster cannot load {folder / 'dagster.yaml'}: {' '.join(str(error).split())[:200]}\n"
            'For PostgreSQL, run `pip install ".[postgres]"` in the project\'s folder, '
            "and start the address with postgresql+psycopg2://."
        ) from error


@contextmanager
def _open_instance(folder: Path) -> Iterator[DagsterInstance]:
    console = logging.getLogger("dagster")
    was_disabled, console.disabled = console.disabled, True
    try:
        # One at a time: two processes that both find no database would both create its tables.
        with LiveRuns(folder).guard():
            instance = _load_instance(folder)
        with instance:
            yield instance
    finally:
        console.disabled = was_disabled


@contextmanager
def _our_errors(folder: Path) -> Iterator[None]:
    """Undo Dagster's wrapping of errors and of Ctrl-C."""
    try:
        yield
    except BaseException as error:
        if any(
            isinstance(each, KeyboardInterrupt | DagsterExecutionInterruptedError) for each in _chain(error)
        ):
            raise KeyboardInterrupt from None
        if isinstance(error, Failure) and isinstance(error.__cause__, CityFlowError):
            raise error.__cause__ from None
        if isinstance(error, SQLAlchemyError | sqlite3.Error | DagsterError | YAMLError):
            if shutil.disk_usage(folder).free < _FULL_BYTES:  # SQLite says only "disk I/O error"
                raise disk_full(folder) from error
            cause = " ".join(str(getattr(error, "orig", error)).split())[:400]
            raise StoreError(
                f"Dagster's instance in {folder} cannot record the run: {cause}\nNothing stored was lost. "
                "Check its dagster.yaml, its database and the free disk space, and run again."
            ) from error
        raise


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = []
    while error and error not in seen:
        seen.append(error)
        yield error
        error = error.__cause__ or error.__context__
