"""Execute planned days through Dagster in this process, so that the UI has them."""

import logging
import sqlite3
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from uuid import uuid4

from dagster import (
    AssetExecutionContext,
    DagsterError,
    DagsterInstance,
    Definitions,
    Failure,
    InitLoggerContext,
    logger,
)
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
from cityflow_dq.results import Report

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


def execute(
    run: Run,
    plans: Sequence[DayPlan],
    folder: Path,
    dask_address: str | None,
    on_report: Callable[[Report], None],
) -> None:
    """One Dagster run for each unbroken stretch of days. A blocked day fails its run, and raises nothing."""
    contract, by_day, catalog = run.contract, {plan.day: plan for plan in plans}, run.index.catalog()
    names, recorded = Names(contract), Recorded(folder, [contract.raw])
    partitions = daily_partitions(contract, plans[0].day) if plans and plans[0].day else None

    def steps(context: AssetExecutionContext) -> Generator[Event]:
        step = Step(context, names, run)
        step.recorded = recorded
        with step.connect() as con:
            yield from step.materialize(con, [by_day[day] for day in step.days], on_report)
            if plans[-1].day in step.days:
                yield from step.judge_dataset(con)
        step.raise_for_failures()

    def compute(context: AssetExecutionContext, _: BuildConfig) -> Iterator[Event]:
        # When Dagster itself is interrupted, the builds must still end before their workspace goes.
        return unfinished.enter_context(closing(steps(context)))

    with _our_errors(folder), _open_instance(folder) as instance, ExitStack() as unfinished:
        fail_abandoned_runs(instance, LiveRuns(folder))
        if not (plans and catalog):
            return
        assets = define_assets(names, partitions, catalog.columns, compute)
        job = Definitions(
            [assets],
            jobs=[define_job(names, assets)],
            resources={names.resource: cityflow_resource(dask_address=dask_address)},
            loggers={"console": _silent},
        ).resolve_job_def(names.job)
        for days, tags in run_requests(by_day, partitions):
            recorded.forget(days)
            with LiveRuns(folder).holding(run_id := str(uuid4())):
                try:
                    job.execute_in_process({"loggers": {"console": {}}}, instance, run_id=run_id, tags=tags)
                except Blocked:
                    continue
                except BaseException:
                    _fail(instance, run_id, "The run was stopped.")
                    raise


def fail_abandoned_runs(instance: DagsterInstance, live: LiveRuns) -> None:
    for run_id in live.abandoned():
        _fail(instance, run_id, "The run's process was killed. Nothing stored was lost.")
        live.clear(run_id)


def _fail(instance: DagsterInstance, run_id: str, message: str) -> None:
    if (found := instance.get_run_by_id(run_id)) and not found.is_finished:
        instance.report_run_failed(found, message)


@contextmanager
def _open_instance(folder: Path) -> Iterator[DagsterInstance]:
    console = logging.getLogger("dagster")
    was_disabled, console.disabled = console.disabled, True
    try:
        # One at a time: two processes that both find no database would both create its tables.
        with LiveRuns(folder).guard():
            instance = DagsterInstance.from_ref(InstanceRef.from_dir(str(folder), overrides=_OVERRIDES))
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
