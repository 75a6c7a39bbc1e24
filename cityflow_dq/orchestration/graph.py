"""Dagster definitions from a contract."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from dagster import AssetExecutionContext, Definitions
from dagster_duckdb import DuckDBResource

from cityflow_dq.alerts.notify import after_run
from cityflow_dq.contract import Contract
from cityflow_dq.defaults import DEFAULT_HOME
from cityflow_dq.errors import UsageError
from cityflow_dq.orchestration.assets import BuildConfig, define_assets, define_job
from cityflow_dq.orchestration.automation import Automation
from cityflow_dq.orchestration.events import Event
from cityflow_dq.orchestration.instance import LiveRuns, Recorded
from cityflow_dq.orchestration.names import Names
from cityflow_dq.orchestration.partitions import partitions_of
from cityflow_dq.orchestration.resources import cityflow_resource
from cityflow_dq.orchestration.status_sensor import status_sensor
from cityflow_dq.orchestration.step import Step
from cityflow_dq.pipeline.dataset import Dataset, Place, open_dataset
from cityflow_dq.pipeline.run import Run
from cityflow_dq.sql import connect
from cityflow_dq.store.catalog import catalog_for
from cityflow_dq.store.index import Index

CRON_SCHEDULE = "0 6 * * *"
SENSOR_INTERVAL_SECONDS = 30
MAX_DAYS_PER_TICK = 62


def build_definitions(
    contract: Place | Contract | None = None,
    *,
    home: Place | None = None,
    source: Place | None = None,
    lookups: Mapping[str, Place] | None = None,
    key_prefix: str | Sequence[str] | None = None,
    duckdb: DuckDBResource | None = None,
    dask_address: str | None = None,
    cron_schedule: str = CRON_SCHEDULE,
    sensor_interval_seconds: int = SENSOR_INTERVAL_SECONDS,
    max_days_per_tick: int = MAX_DAYS_PER_TICK,
) -> Definitions:
    """A dataset's assets, checks, job, schedule and sensors. It downloads and writes nothing.

    Give each dataset its own `key_prefix` and `home` to put several in one `Definitions.merge`.
    What is not given comes from the home's settings.
    """
    prefix = [key_prefix] if isinstance(key_prefix, str) else list(key_prefix or ())
    if not all(part.isascii() and part.isidentifier() for part in prefix):
        raise UsageError(
            f"key_prefix takes letters, digits and underscores, or a list of such, not {key_prefix!r}."
        )
    if max_days_per_tick < 1:
        raise UsageError(f"max_days_per_tick must be at least 1, not {max_days_per_tick}.")
    return definitions_for(
        partial(open_dataset, home or "_".join([DEFAULT_HOME, *prefix]), contract, source, lookups),
        prefix,
        duckdb=duckdb,
        dask_address=dask_address,
        cron_schedule=cron_schedule,
        sensor_interval_seconds=sensor_interval_seconds,
        max_days_per_tick=max_days_per_tick,
    )


def definitions_for(
    current_dataset: Callable[[], Dataset],
    prefix: Sequence[str] = (),
    *,
    duckdb: DuckDBResource | None = None,
    dask_address: str | None = None,
    report_url: str | None = None,
    cron_schedule: str = CRON_SCHEDULE,
    sensor_interval_seconds: int = SENSOR_INTERVAL_SECONDS,
    max_days_per_tick: int = MAX_DAYS_PER_TICK,
) -> Definitions:
    """Each run and tick opens the dataset afresh, so that they agree about a contract that was just edited."""
    dataset = current_dataset()
    names, partitions = Names(dataset.contract, prefix), partitions_of(dataset)
    with connect() as con:
        columns = catalog_for(con, dataset.contract, Index(dataset.home).catalog()).columns

    def compute(context: AssetExecutionContext, config: BuildConfig) -> Iterator[Event]:
        folder = Path(context.instance.root_directory)
        with LiveRuns(folder).holding(context.run.run_id):
            with Run(current_dataset()) as run:
                step = Step(context, names, run, Recorded(folder, names.asset(run.contract.raw).path))
                yield from step.as_selected(config.force)
                run.finish()
                run.notes += after_run(run.dataset, run.workspace, run.recorded)
            for note in run.notes:
                context.log.info(note)
        step.raise_for_failures()  # only now, since a run that ends in an error sends no alerts

    assets = define_assets(names, partitions, compute, columns, report_url)
    job = define_job(names, assets)
    automation = Automation(current_dataset, names, partitions, job, max_days_per_tick)
    return Definitions(
        assets=[assets],
        jobs=[job],
        schedules=[automation.schedule(cron_schedule)],
        sensors=[
            automation.sensor(sensor_interval_seconds),
            status_sensor(current_dataset, names, sensor_interval_seconds),
        ],
        resources={names.resource: cityflow_resource(duckdb, dask_address)},
    )
