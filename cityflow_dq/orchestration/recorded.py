"""Ask Dagster which partitions it has recorded, and which runs are under way."""

import logging
from collections.abc import Iterable

import dagster as dg

from cityflow_dq.contract import builtin
from cityflow_dq.orchestration.instance import clear_mark, was_killed
from cityflow_dq.orchestration.keys import PROJECT_JOB, Keys
from cityflow_dq.store.home import Home
from cityflow_dq.store.state import StoredPartition

DATA_VERSION_TAG = "dagster/data_version"  # the one tag of an event that Dagster can search by
POINTER_PREFIX = "build "  # a partition's data version is its own version, after this
LAST_CHECK = builtin.SCHEMA  # every partition has it, and its result is the partition's last event

_ACTIONS = ("rollback", "release", "review")  # the jobs that change what is served
_RECENT_RESULTS = 1000  # searched for those that never came; one run plans no more partitions
_UNFINISHED = [
    dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")
]


@dg.logger
def silent_logger(_: dg.InitLoggerContext) -> logging.Logger:
    return logging.Logger("silent", logging.CRITICAL + 1)


def unrecorded(
    instance: dg.DagsterInstance, keys: Keys, partitions: Iterable[StoredPartition]
) -> list[StoredPartition]:
    """Pick the partitions that Dagster does not show as they are: new to it, wiped, rolled back or cut short."""
    seen = {
        asset: {
            tags.get(DATA_VERSION_TAG, "") for tags in instance.get_event_tags_for_asset(keys.asset(asset))
        }
        for asset in keys.contract.assets
    }
    unfinished = _without_last_result(instance, keys)

    def is_shown(stored: StoredPartition, asset: str) -> bool:
        was_not_asked_for = (
            stored.status == "published" and stored.pointer.serves.get(asset) != stored.pointer.current
        )
        return was_not_asked_for or POINTER_PREFIX + stored.version in seen[asset]

    return [
        stored
        for stored in partitions
        if not stored.expired
        and (
            keys.dagster_key(stored.partition) in unfinished
            or not all(is_shown(stored, asset) for asset in seen)
        )
    ]


def _without_last_result(instance: dg.DagsterInstance, keys: Keys) -> set[str | None]:
    """Give the keys of the partitions whose latest run planned their last check, and ended before its result."""
    check = keys.check(keys.contract.raw, LAST_CHECK)
    newest_first = instance.event_log_storage.get_asset_check_execution_history(check, _RECENT_RESULTS)
    latest = {record.partition: record.status.value for record in reversed(newest_first)}
    return {key for key, status in latest.items() if status == "PLANNED"}


def runs_under_way(instance: dg.DagsterInstance, keys: Keys, home: Home) -> list[dg.DagsterRun]:
    """List the dataset's unfinished runs, after failing those whose process was killed."""
    live = []
    for run in instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)):
        if was_killed(home, run.run_id):
            instance.report_run_failed(run, "The run's process was killed. Nothing stored was lost.")
            clear_mark(home, run.run_id)
        elif (
            run.job_name in (keys.job, *(f"{keys.name}_{action}" for action in _ACTIONS))
            or run.job_name.endswith(PROJECT_JOB)
            or keys.assets & set(run.asset_selection or ())
        ):
            live.append(run)
    return live
