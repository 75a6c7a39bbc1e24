"""Assemble Dagster's definitions for a dataset, or for a project of datasets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dagster import (
    AssetDep,
    AssetKey,
    AssetsDefinition,
    AssetSpec,
    Definitions,
    PartitionsDefinition,
    SourceAsset,
    TimeWindowPartitionsDefinition,
)
from dagster_duckdb import DuckDBResource

from cityflow_dq.contract import Contract
from cityflow_dq.defaults import DEFAULT_HOME
from cityflow_dq.errors import UsageError
from cityflow_dq.orchestration.asset_source import AssetSource, landing_folder
from cityflow_dq.orchestration.assets import define_assets, define_job
from cityflow_dq.orchestration.automation import daily_schedule, file_sensor, status_sensor
from cityflow_dq.orchestration.jobs import action_jobs
from cityflow_dq.orchestration.keys import PROJECT_JOB, Keys
from cityflow_dq.orchestration.partitions import UNKNOWN_FIRST_DAY, is_daily, partitions_of, time_partitions
from cityflow_dq.orchestration.resources import resources_for
from cityflow_dq.orchestration.step import MAX_DAYS_PER_TICK, Setup
from cityflow_dq.pipeline.dataset import Dataset, Place, open_dataset
from cityflow_dq.pipeline.project import open_project
from cityflow_dq.sql import connect
from cityflow_dq.store.catalog import catalog_for
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import ServedBy

Asset = AssetsDefinition | AssetSpec | SourceAsset | AssetKey


def build_definitions(
    contract: Place | Contract | None = None,
    *,
    home: Place | None = None,
    source: Place | Asset | None = None,
    lookups: Mapping[str, Place] | None = None,
    publish_to: str | None = None,
    project: Place | None = None,
    key_prefix: str | Sequence[str] | None = None,
    deps: Iterable[Asset | AssetDep | str | Sequence[str]] = (),
    partitions_def: PartitionsDefinition | None = None,
    duckdb: DuckDBResource | None = None,
    dask_address: str | None = None,
    cron_schedule: str = "0 6 * * *",
    sensor_interval_seconds: int = 30,
    max_days_per_tick: int = MAX_DAYS_PER_TICK,
    report_url: str | None = None,
    dagster_url: str | None = None,
) -> Definitions:
    """Define the assets, checks, job, schedule and sensors of a dataset, or of each one in a `project`.

    It downloads and writes nothing. What is not given comes from the home's settings.
    Give each dataset its own `key_prefix` and `home` to put several in one `Definitions.merge`.
    """
    prefix = [key_prefix] if isinstance(key_prefix, str) else list(key_prefix or ())
    if not all(part.isascii() and part.isidentifier() for part in prefix):
        raise UsageError(
            f"key_prefix takes letters, digits and underscores, or a list of such, not {key_prefix!r}."
        )
    if max_days_per_tick < 1:
        raise UsageError(f"max_days_per_tick must be at least 1, not {max_days_per_tick}.")
    if not (partitions_def is None or is_daily(partitions_def)):
        raise UsageError("partitions_def must be daily, such as a DailyPartitionsDefinition.")
    if project and (contract or source or lookups or publish_to):
        raise UsageError("A project's file gives its contracts, sources, lookups and destinations.")

    root, asset_source, parents = Home.at(home or "_".join([DEFAULT_HOME, *prefix])), None, _deps(deps)
    openers: list[Callable[[], Dataset]]
    if project:
        opened = open_project(project, home)
        openers = [partial(_project_dataset, opened.file, str(opened.root), name) for name in opened.datasets]
        datasets = list(opened.datasets.values())
    else:
        if isinstance(source, Asset):
            asset_source, own = _asset_source(source), getattr(source, "partitions_def", None)
            parents.setdefault(asset_source.key, AssetDep(asset_source.key))
            partitions_def = partitions_def or (own if is_daily(own) else None)
            source = landing_folder(root)
        openers = [partial(open_dataset, str(root), contract, source, lookups, publish_to)]
        datasets = [openers[0]()]
    loaded = datasets[0].contract
    if (
        asset_source and loaded.time_column and not partitions_def
    ):  # what has landed does not say how far back it goes
        partitions_def = time_partitions([loaded], [loaded.grain.at(loaded.first_day or UNKNOWN_FIRST_DAY)])
    elif partitions_def and any(each.contract.partition != "day" for each in datasets):
        raise UsageError("partitions_def is daily, so it needs contracts with `partition: day`.")
    given = partitions_def if isinstance(partitions_def, TimeWindowPartitionsDefinition) else None
    by_length = {loaded.partition: given} if given else partitions_of(datasets)

    all_keys = [
        Keys.of(each, by_length.get(each.contract.partition), prefix, list(parents.values()))
        for each in datasets
    ]
    project_assets = {key for keys in all_keys for key in keys.assets}
    parts, all_assets = [], []
    for dataset, keys, opener in zip(datasets, all_keys, openers, strict=True):
        setup = Setup(
            keys,
            partial(_served_by, opener, ServedBy(url=dagster_url, key_prefix=prefix)),
            asset_source,
            max_days_per_tick,
            project_assets,
        )
        with connect() as con:
            columns = catalog_for(con, dataset.contract, dataset.home.catalog).columns
        all_assets.append(assets := define_assets(setup, columns, report_url))
        job = define_job(keys.job, assets)
        parts.append(
            Definitions(
                assets=[assets],
                jobs=[job, *action_jobs(setup)],
                schedules=[daily_schedule(setup, job, cron_schedule)],
                sensors=[
                    file_sensor(setup, job, sensor_interval_seconds),
                    status_sensor(setup, sensor_interval_seconds),
                ],
                resources=resources_for(keys, dataset.home, duckdb, dask_address),
            )
        )
    if project and len(by_length) < 2:  # a job's assets must share their partitions
        parts.append(Definitions(jobs=[define_job("_".join([*prefix, PROJECT_JOB]), *all_assets)]))
    return Definitions.merge(*parts)


def _served_by(opener: Callable[[], Dataset], dagster: ServedBy) -> Dataset:
    return replace(opener(), dagster=dagster)


def _project_dataset(file: Place, root: Place, name: str) -> Dataset:
    return open_project(file, root, skip_broken=True).dataset(name)


def _deps(deps: Iterable[Any]) -> dict[AssetKey, AssetDep]:
    found = [
        AssetDep.from_coercible(each)
        for dep in deps
        for each in (dep.keys if isinstance(dep, AssetsDefinition) else [dep])
    ]
    return {dep.asset_key: dep for dep in found}


def _asset_source(asset: Asset) -> AssetSource:
    if not isinstance(asset, AssetsDefinition):
        return AssetSource(asset if isinstance(asset, AssetKey) else asset.key)
    if len(asset.keys) != 1:
        raise UsageError("That definition has several assets. Give the key of the one that is the source.")
    returned = asset.node_def.output_defs[0].dagster_type.typing_type if asset.is_executable else None
    is_frame = isinstance(returned, type) and returned.__module__.startswith(("pandas", "polars", "pyarrow"))
    return AssetSource(asset.key, returned if is_frame else None)
