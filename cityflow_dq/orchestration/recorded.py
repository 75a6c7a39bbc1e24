"""Ask Dagster which days it has recorded, and which runs are under way."""

from collections.abc import Iterable
from functools import cache

from dagster import DagsterInstance, DagsterRun, DagsterRunStatus, RunsFilter

from cityflow_dq.contract import builtin
from cityflow_dq.orchestration.instance import clear_mark, was_killed
from cityflow_dq.orchestration.keys import PROJECT_JOB, Keys
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import DayState

DATA_VERSION_TAG = "dagster/data_version"  # the one tag of an event that Dagster can search by
POINTER_PREFIX = "build "  # a day's data version is its pointer, after this
LAST_CHECK = builtin.SCHEMA  # every day has it, and its result is the day's last event

_UNFINISHED = [
    DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")
]


def unrecorded(instance: DagsterInstance, keys: Keys, states: Iterable[DayState]) -> list[DayState]:
    """Pick the days that Dagster does not show as they are: new to it, wiped, rolled back or cut short."""
    seen = {
        asset: {
            tags.get(DATA_VERSION_TAG, "") for tags in instance.get_event_tags_for_asset(keys.asset(asset))
        }
        for asset in keys.contract.assets
    }
    # Version 1.0 recorded no pointers, so its days count if this instance ran them.
    older = {asset for asset in seen if any(not each.startswith(POINTER_PREFIX) for each in seen[asset])}
    last_check, has_run = keys.check(keys.contract.raw, LAST_CHECK), cache(instance.has_run)
    finished = {
        info.partition_key
        for info in instance.event_log_storage.get_asset_check_partition_info([last_check])
        if info.latest_execution_status.value != "PLANNED"
    }

    def is_shown(state: DayState, asset: str) -> bool:
        if POINTER_PREFIX + state.pointer in seen[asset]:
            return True
        if state.status == "published" and (asset in state.left_behind or asset not in state.files):
            return True  # the build was not asked for it
        return asset in older and not state.rollback and has_run(state.run_id)

    return [
        state
        for state in states
        if keys.partition(state.day) not in finished or not all(is_shown(state, asset) for asset in seen)
    ]


def runs_under_way(instance: DagsterInstance, keys: Keys, home: Home) -> list[DagsterRun]:
    """List the dataset's unfinished runs, after failing those whose process was killed."""
    live = []
    for run in instance.get_runs(RunsFilter(statuses=_UNFINISHED)):
        if was_killed(home, run.run_id):
            instance.report_run_failed(run, "The run's process was killed. Nothing stored was lost.")
            clear_mark(home, run.run_id)
        elif (
            run.job_name == keys.job
            or run.job_name.endswith(PROJECT_JOB)
            or keys.assets & set(run.asset_selection or ())
        ):
            live.append(run)
    return live
