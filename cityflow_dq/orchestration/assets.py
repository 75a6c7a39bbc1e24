"""A dataset's assets and checks as one subsettable op, and the job that runs them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dagster import (
    AssetExecutionContext,
    AssetsDefinition,
    AssetSelection,
    BackfillPolicy,
    Config,
    Failure,
    PartitionsDefinition,
    define_asset_job,
    in_process_executor,
    multi_asset,
)
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
from pydantic import Field

from cityflow_dq.errors import CityFlowError
from cityflow_dq.orchestration.events import Event
from cityflow_dq.orchestration.names import Names
from cityflow_dq.orchestration.specs import asset_specs, check_specs, partitioned_checks_allowed


class BuildConfig(Config):
    force: bool = Field(default=False, description="Build the days again even if nothing has changed.")


Compute = Callable[[AssetExecutionContext, BuildConfig], Iterator[Event]]


def define_assets(
    names: Names,
    partitions: PartitionsDefinition | None,
    compute: Compute,
    columns: Mapping[str, Mapping[str, str]] | None = None,
    report_url: str | None = None,
) -> AssetsDefinition:
    """One op, since a day is one build, and since only then can one day of a range fail by itself."""
    with partitioned_checks_allowed():

        @multi_asset(
            name=names.op,
            description="Builds, checks and publishes each day, and records every result.",
            specs=asset_specs(names, partitions, columns or {}, report_url),
            check_specs=check_specs(names, partitions),
            can_subset=True,
            backfill_policy=BackfillPolicy.single_run() if partitions else None,
            required_resource_keys={names.resource},
        )
        def assets(context: AssetExecutionContext, config: BuildConfig) -> Iterator[Any]:
            with errors_as_failures():
                yield from compute(context, config)

    return assets


def define_job(names: Names, assets: AssetsDefinition) -> UnresolvedAssetJobDefinition:
    return define_asset_job(
        names.job,
        AssetSelection.assets(assets),
        description="Check and publish a day or a range of days.",
        executor_def=in_process_executor,
    )


@contextmanager
def errors_as_failures() -> Iterator[None]:
    """The UI shows a Failure's description first, and our errors are written to be read."""
    try:
        yield
    except CityFlowError as error:
        raise Failure(str(error)) from error
