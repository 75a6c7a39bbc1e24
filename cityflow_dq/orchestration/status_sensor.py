"""Keep the UI's freshness and staleness true between runs."""

import time
from collections.abc import Callable
from pathlib import Path

from dagster import (
    DefaultSensorStatus,
    SensorDefinition,
    SensorEvaluationContext,
    SensorResult,
    SkipReason,
)

from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.orchestration.assets import errors_as_failures
from cityflow_dq.orchestration.events import Events
from cityflow_dq.orchestration.in_process import fail_abandoned_runs
from cityflow_dq.orchestration.instance import LiveRuns
from cityflow_dq.orchestration.names import Names
from cityflow_dq.orchestration.staleness import dataset_results
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.inventory import Inventory
from cityflow_dq.pipeline.status import dataset_status

_REREAD_SECONDS = 900


def status_sensor(
    current_dataset: Callable[[], Dataset], names: Names, interval_seconds: int
) -> SensorDefinition:
    """It is on from the start, because it only looks: it launches no run, and downloads and sends nothing."""

    def tick(context: SensorEvaluationContext) -> SensorResult | SkipReason:
        fail_abandoned_runs(context.instance, LiveRuns(Path(context.instance.root_directory)))
        with errors_as_failures():
            dataset = current_dataset()
            if not dataset.home.exists:
                return SkipReason("Nothing is stored yet.")
            if (unread := _unread_files(dataset)) and unread == context.cursor:
                return SkipReason("The files that have changed were read a moment ago.")
            overview = dataset_status(dataset)
            results = dataset_results(dataset.contract, overview.index, overview.plans)
        evaluations = list(Events(context.instance, names, dataset.home).of_results(results))
        shown = context.instance.event_log_storage.get_latest_asset_check_execution_by_key(
            [each.asset_check_key for each in evaluations]
        )
        news = [
            each
            for each in evaluations
            if not (last := shown.get(each.asset_check_key))
            or (last.status.value != "PLANNED" and last.evaluation != each)
        ]
        idle = None if news else "Freshness and staleness are as last shown."
        return SensorResult(asset_events=news, skip_reason=idle, cursor=unread or "none")

    return SensorDefinition(
        name=f"{names.group}_status_sensor",
        description="Keeps the checks freshness and no_stale_days up to date. It launches no runs.",
        minimum_interval_seconds=2 * interval_seconds,
        default_status=DefaultSensorStatus.RUNNING,
        evaluation_fn=tick,
    )


def _unread_files(dataset: Dataset) -> str | None:
    """A fingerprint of the files that a look would have to read, which is too dear to do every minute."""
    sources = Inventory(dataset, dataset.home.work)
    sources.refresh(None)
    if not sources.unread:
        return None
    with dataset.home.explaining_errors():
        stamps = [
            (file.name, (stat := file.path.stat()).st_size, stat.st_mtime_ns) for file in sources.unread
        ]
    builds = [state.pointer for state in sources.index.states().values()]
    return fingerprint(stamps, builds, dataset.contract.fingerprint, time.time() // _REREAD_SECONDS)
