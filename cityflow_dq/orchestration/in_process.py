"""Execute the dataset's Dagster job in this process, for the command line."""

import logging
import shutil
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import dagster as dg
from filelock import FileLock
from sqlalchemy.exc import SQLAlchemyError

from cityflow_dq.errors import StoreError
from cityflow_dq.orchestration.assets import define_assets, define_job
from cityflow_dq.orchestration.dagster_private import InstanceRef
from cityflow_dq.orchestration.failures import NotPublished, Stopped
from cityflow_dq.orchestration.instance import clear_mark, marked_as_running, prepare_instance, root_of
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.orchestration.partitions import run_tags, time_partitions
from cityflow_dq.orchestration.recorded import runs_under_way, silent_logger, unrecorded
from cityflow_dq.orchestration.resources import resources_for
from cityflow_dq.orchestration.step import Command, Setup
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.run import Run
from cityflow_dq.results import Report
from cityflow_dq.secrets import mask
from cityflow_dq.source.download import OnProgress
from cityflow_dq.store.home import Home, disk_full
from cityflow_dq.store.state import StoredPartition

_FULL_BYTES = 2**20
_OVERRIDES: dict[str, object] = {
    "telemetry": {"enabled": False},
    # Dagster would take over this process's standard output and error, and start processes to echo them.
    "compute_logs": {
        "module": "dagster.core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    },
}
# For this process only. It writes the same files as the stock class, and leaves any other storage as it is.
_KEPT_CONNECTIONS = {"instance_class": {"module": f"{__package__}.storage", "class": "CityFlowInstance"}}


def execute_job(
    run: Run, plans: Sequence[Plan], dask_address: str | None, on_progress: OnProgress | None
) -> tuple[dict[Partition, Report], list[StoredPartition]]:
    """Run the partitions that need a build, or that Dagster lacks. A blocked one fails its run, and raises nothing.

    It gives their reports, and all the partitions that Dagster then has.
    """
    folder, dataset, reports = prepare_instance(root_of(run.dataset)), run.dataset, dict[Partition, Report]()
    held = [plan.partition for plan in plans]
    keys = Keys.of(
        dataset,
        time_partitions([run.contract], held) if run.contract.time_column else None,
        dataset.served_by.key_prefix,
    )

    def take(report: Report | None) -> None:
        if report:
            reports[report.partition] = report
        if on_progress:
            on_progress(f"Checking {run.contract.partition}s", len(reports), len(due))

    def lacking() -> set[Partition]:
        return {stored.partition for stored in unrecorded(instance, keys, run.home.state().among(None))}

    with _our_errors(folder), _open_instance(folder) as instance:
        runs_under_way(instance, keys, run.home)
        unshown = lacking()
        if due := [plan.partition for plan in plans if plan.needs_build or plan.partition in unshown]:
            take(None)
            command = Command(run, due[-1], any(plan.forced for plan in plans), take)
            assets = define_assets(Setup(keys, lambda: dataset, command=command), {})
            job = dg.Definitions(
                [assets],
                jobs=[define_job(keys.job, assets)],
                resources=resources_for(keys, run.home, dask_address=dask_address),
                loggers={"console": silent_logger},
            ).resolve_job_def(keys.job)
            for _, tags in run_tags(keys, due):
                _execute(job, instance, run.home, tags)
            unshown = lacking()
    return reports, [stored for stored in run.home.last_state.among(None) if stored.partition not in unshown]


def _execute(
    job: dg.JobDefinition, instance: dg.DagsterInstance, home: Home, tags: Mapping[str, str]
) -> None:
    # If not even the failure can be recorded, as on a full disk, the mark leaves that to the next command.
    with marked_as_running(home, run_id := str(uuid4()), kept_on_error=True):
        try:
            job.execute_in_process({"loggers": {"console": {}}}, instance, run_id=run_id, tags=tags)
        except NotPublished:
            return
        except BaseException:
            if (found := instance.get_run_by_id(run_id)) and not found.is_finished:
                instance.report_run_failed(found, "The run was stopped.")
            clear_mark(home, run_id)
            raise


@contextmanager
def _open_instance(folder: Path) -> Iterator[dg.DagsterInstance]:
    console = logging.getLogger("dagster")
    was_disabled, console.disabled = console.disabled, True
    try:
        # One at a time: two processes that both find no database would both create its tables.
        with FileLock(folder / "dagster.yaml.lock", poll_interval=0.01):
            instance = _load_instance(folder)
        with instance:
            yield instance
    finally:
        console.disabled = was_disabled


def _load_instance(folder: Path) -> dg.DagsterInstance:
    try:
        ref = InstanceRef.from_dir(str(folder), overrides=_OVERRIDES)
        if not ref.custom_instance_class_data:
            ref = InstanceRef.from_dir(str(folder), overrides=_OVERRIDES | _KEPT_CONNECTIONS)
        return dg.DagsterInstance.from_ref(ref)
    except (SQLAlchemyError, sqlite3.Error, dg.DagsterError, OSError):
        raise
    except Exception as error:
        raise StoreError(
            f"Dagster cannot load {folder / 'dagster.yaml'}: {' '.join(mask(str(error)).split())[:200]}\n"
            'For PostgreSQL, run `pip install ".[postgres]"` in the project\'s folder, '
            "and start the address with postgresql+psycopg2://."
        ) from error


@contextmanager
def _our_errors(folder: Path) -> Iterator[None]:
    """Undo Dagster's wrapping of errors and of Ctrl-C."""
    try:
        yield
    except BaseException as error:
        if any(
            isinstance(each, KeyboardInterrupt | dg.DagsterExecutionInterruptedError)
            for each in _chain(error)
        ):
            raise KeyboardInterrupt from None
        if isinstance(error, Stopped):
            raise error.error from None
        if isinstance(error, SQLAlchemyError | sqlite3.Error | dg.DagsterError):
            if shutil.disk_usage(folder).free < _FULL_BYTES:  # SQLite says only "disk I/O error"
                raise disk_full(folder) from error
            cause = " ".join(mask(str(getattr(error, "orig", error))).split())[:400]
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
