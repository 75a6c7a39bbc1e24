"""Assemble Dagster's definitions for a dataset, or for a project of datasets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dagster as dg
from dagster_duckdb import DuckDBResource

from cityflow_dq.contract import Contract
from cityflow_dq.defaults import DEFAULT_HOME
from cityflow_dq.errors import UsageError
from cityflow_dq.orchestration.asset_source import Asset, AssetSource, place_lookups
from cityflow_dq.orchestration.assets import define_assets, define_job
from cityflow_dq.orchestration.automation import file_sensor, schedule, status_sensor
from cityflow_dq.orchestration.checks import status_check_keys
from cityflow_dq.orchestration.failures import NotPublished
from cityflow_dq.orchestration.jobs import action_jobs
from cityflow_dq.orchestration.keys import PROJECT_JOB, Keys
from cityflow_dq.orchestration.partitions import implied_keys, partitions_of, require_fit
from cityflow_dq.orchestration.resources import resources_for
from cityflow_dq.orchestration.step import CATCH_UP_TAG, MAX_PARTITIONS_PER_TICK, Setup
from cityflow_dq.orchestration.watched import WatchedAsset
from cityflow_dq.pipeline.dataset import Dataset, Place, open_dataset
from cityflow_dq.pipeline.project import open_project
from cityflow_dq.sql import connect
from cityflow_dq.store import layout
from cityflow_dq.store.catalog import catalog_for
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import ServedBy


def build_definitions(
    contract: Place | Contract | None = None,
    *,
    home: Place | None = None,
    source: Place | Asset | None = None,
    lookups: Mapping[str, Place | Asset] | None = None,
    publish_to: str | None = None,
    project: Place | None = None,
    key_prefix: str | Sequence[str] | None = None,
    deps: Iterable[Asset | dg.AssetDep | str | Sequence[str]] = (),
    partitions_def: dg.PartitionsDefinition | None = None,
    duckdb: DuckDBResource | None = None,
    dask_address: str | None = None,
    cron_schedule: str | None = None,
    sensor_interval_seconds: int = 30,
    max_days_per_tick: int = MAX_PARTITIONS_PER_TICK,
    report_url: str | None = None,
    dagster_url: str | None = None,
) -> dg.Definitions:
    """Define the assets, checks, job, schedule and sensors of a dataset, or of each one in a `project`.

    It downloads and writes nothing. What is not given comes from the home's settings.
    Under `store_rows: false` it defines no assets, and checks the one that is the `source` or is in `deps`.
    Give each dataset its own `key_prefix` and `home` to put several in one `Definitions.merge`.
    """
    prefix = [key_prefix] if isinstance(key_prefix, str) else list(key_prefix or ())
    if not all(part.isascii() and part.isidentifier() for part in prefix):
        raise UsageError(
            f"key_prefix takes letters, digits and underscores, or a list of such, not {key_prefix!r}."
        )
    if max_days_per_tick < 1:
        raise UsageError(f"max_days_per_tick must be at least 1, not {max_days_per_tick}.")
    if project and (contract or source or lookups or publish_to):
        raise UsageError("A project's file gives its contracts, sources, lookups and destinations.")

    root, deps = Home.at(home or "_".join([DEFAULT_HOME, *prefix])), list(deps)
    source_asset = AssetSource.of(source) if isinstance(source, Asset) else None
    lookup_places, lookup_assets = place_lookups(lookups, root)
    if project:
        opened = open_project(project, home)
        datasets = list(opened.datasets.values())
        openers = [partial(_project_dataset, opened.file, str(opened.root), name) for name in opened.datasets]
    else:
        place = root.location(layout.LANDING) if isinstance(source, Asset) else source
        openers = [partial(open_dataset, str(root), contract, place, lookup_places, publish_to)]
        datasets = [openers[0]()]
    source_partitions = source_asset.partitions if source_asset else None
    implied = implied_keys(partitions_def or source_partitions)
    datasets = [each.implying(implied) for each in datasets]
    served_by = ServedBy(url=dagster_url, key_prefix=prefix)
    openers = [partial(_reopen, opener, implied, served_by) for opener in openers]
    if partitions_def:
        require_fit(partitions_def, [each.contract for each in datasets])

    # A dataset that stores no rows has no assets of its own: its checks go on the user's asset.
    parts, with_assets = [], []
    for dataset, opener in zip(datasets, openers, strict=True):
        if not dataset.contract.store_rows and (watched := source_asset or _watched_dep(dataset, deps)):
            looked_up = {each.dataset for each in dataset.contract.lookups.values()}
            waits_for = [key for key in _by_key(deps) if not project or key.path[-1] in looked_up]
            checks = WatchedAsset(watched, opener, lookup_assets, waits_for).checks(
                partitions_def or watched.partitions
            )
            jobs = action_jobs(Setup(Keys.of(dataset, None, prefix), opener, has_assets=False))
            parts.append(dg.Definitions(asset_checks=[checks], jobs=jobs))
        else:
            with_assets.append((dataset, opener))

    datasets = [dataset for dataset, _ in with_assets]
    asset_sources = [*lookup_assets, source_asset] if source_asset else lookup_assets
    parents = list(_by_key([*(each.key for each in asset_sources), *deps]).values())
    partitions = partitions_of(datasets, partitions_def or source_partitions, source_partitions)
    all_keys = [Keys.of(*each, prefix, parents) for each in zip(datasets, partitions, strict=True)]
    project_assets = {key for keys in all_keys for key in keys.assets}
    all_assets = []
    for (dataset, opener), keys in zip(with_assets, all_keys, strict=True):
        setup = Setup(keys, opener, asset_sources, max_days_per_tick, project_assets)
        with connect() as con:
            columns = catalog_for(con, dataset.contract, dataset.home.catalog).columns
        assets = define_assets(setup, columns, report_url)
        all_assets.append(assets)
        own_job = define_job(keys.job, assets)
        parts.append(
            dg.Definitions(
                assets=[assets],
                jobs=[own_job, *action_jobs(setup)],
                schedules=[schedule(setup, own_job, cron_schedule)],
                sensors=[
                    file_sensor(setup, own_job, sensor_interval_seconds),
                    status_sensor(setup, sensor_interval_seconds),
                ],
                resources=resources_for(keys, dataset.home, duckdb, dask_address),
            )
        )
    defs, name = dg.Definitions.merge(*parts), "_".join([*prefix, PROJECT_JOB])
    if not (project and all_assets):
        return defs
    has_mixed_partitions = len(set(partitions) - {None}) > 1
    project_job = (
        _catch_up_job(name, defs, all_keys) if has_mixed_partitions else define_job(name, *all_assets)
    )
    return dg.Definitions.merge(defs, dg.Definitions(jobs=[project_job]))


def _catch_up_job(name: str, defs: dg.Definitions, all_keys: Sequence[Keys]) -> dg.JobDefinition:
    """Define a job that starts a run for each dataset in turn, since one run cannot mix partition lengths."""

    @dg.op(name=f"{name}_op")
    def catch_up(context: dg.OpExecutionContext) -> None:
        failed = []
        for keys in all_keys:
            checks = set(status_check_keys(keys))
            own = defs.resolve_job_def(keys.job).get_subset(
                asset_selection=set(), asset_check_selection=checks
            )
            tags = {CATCH_UP_TAG: "project"}
            result = own.execute_in_process(instance=context.instance, tags=tags, raise_on_error=False)
            if not result.success:
                failed.append(f"{keys.prefix[-1]} failed. Run {result.run_id} says why.")
        if failed:
            raise NotPublished("\n".join(failed), allow_retries=False)

    @dg.job(
        name=name,
        description="Build all that is due in each dataset, in order.",
        executor_def=dg.in_process_executor,
    )
    def project_job() -> None:
        catch_up()

    return project_job


def _watched_dep(dataset: Dataset, deps: Sequence[Any]) -> AssetSource | None:
    """Find the asset in `deps` to check: the one with the dataset's name or, outside a project, the first."""
    specs = [spec for dep in deps if isinstance(dep, dg.AssetsDefinition) for spec in dep.specs]
    partitions = {spec.key: spec.partitions_def for spec in [*specs, *deps] if isinstance(spec, dg.AssetSpec)}
    keys = list(_by_key(deps))
    key = next((key for key in keys if key.path[-1] == (dataset.name or dataset.contract.name)), None)
    if keys and not (key or dataset.name):
        if len(_by_key(deps[:1])) > 1:
            raise UsageError(
                f"No asset in `deps` is named {dataset.contract.name}. Give the key of its asset first."
            )
        key = keys[0]
    return AssetSource(key, partitions.get(key)) if key else None


def _reopen(opener: Callable[[], Dataset], implied: Mapping[str, str], dagster: ServedBy) -> Dataset:
    return replace(opener().implying(implied), dagster=dagster)


def _project_dataset(file: Place, root: Place, name: str) -> Dataset:
    return open_project(file, root, skip_broken=True).dataset(name)


def _by_key(deps: Iterable[Any]) -> dict[dg.AssetKey, dg.AssetDep]:
    """Turn each way of naming an asset into an AssetDep. A definition stands for all of its assets."""
    found = [
        dg.AssetDep.from_coercible(each)
        for dep in deps
        for each in (dep.keys if isinstance(dep, dg.AssetsDefinition) else [dep])
    ]
    return {dep.asset_key: dep for dep in found}
