"""Ask Dagster which days it has recorded, and which runs are under way."""

from collections.abc import Iterable

from dagster import DagsterEventType, DagsterInstance, DagsterRun, DagsterRunStatus, RunsFilter

from cityflow_dq.contract import builtin
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.orchestration.instance import clear_mark, was_killed
from cityflow_dq.orchestration.keys import PROJECT_JOB, Keys
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import DayState

POINTER_TAG = "cityflow/pointer"
DATA_VERSION_TAG = "dagster/data_version"
LAST_CHECK = builtin.SCHEMA  # every day has it, and its result is the day's last event

_UNFINISHED = [
    DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")
]


def unrecorded(instance: DagsterInstance, keys: Keys, states: Iterable[DayState]) -> list[DayState]:
    """Pick the days that Dagster does not show as they are: new to it, wiped, rolled back or cut short."""
    assets = keys.contract.assets
    served = {each: _pointers(instance, keys, each, DagsterEventType.ASSET_MATERIALIZATION) for each in assets}
    stopped = {each: _pointers(instance, keys, each, DagsterEventType.ASSET_OBSERVATION) for each in assets}
    last_check = keys.check(keys.contract.raw, LAST_CHECK)
    finished = {
        info.partition_key
        for info in instance.event_log_storage.get_asset_check_partition_info([last_check])
        if info.latest_execution_status.value != "PLANNED"
    }

    def is_shown(state: DayState, asset: str) -> bool:
        partition, pointer = keys.partition(state.day), fingerprint(state.pointer)
        if (file := state.files.get(asset)) and file.build_id == state.build_id:
            seen = served[asset].get(partition)
            return seen == pointer or (seen == "" and not state.rollback)  # version 1.0 set no tag
        return state.status == "published" or stopped[asset].get(partition) == pointer

    return [
        state
        for state in states
        if keys.partition(state.day) not in finished or not all(is_shown(state, each) for each in assets)
    ]


def _pointers(
    instance: DagsterInstance, keys: Keys, asset: str, kind: DagsterEventType
) -> dict[str | None, str]:
    """Give the pointer in each partition's latest event of a kind."""
    key = keys.asset(asset)
    if keys.partitions:
        found = instance.event_log_storage.get_latest_tags_by_partition(
            key, kind, [POINTER_TAG, DATA_VERSION_TAG]
        )
        return {partition: tags.get(POINTER_TAG, "") for partition, tags in found.items()}
    is_observation = kind == DagsterEventType.ASSET_OBSERVATION
    fetch = instance.fetch_observations if is_observation else instance.fetch_materializations
    events = [record.asset_event for record in fetch(key, limit=1).records]
    return {None: (event.tags or {}).get(POINTER_TAG, "") for event in events if event}


def runs_under_way(instance: DagsterInstance, keys: Keys, home: Home) -> list[DagsterRun]:
    """List the dataset's unfinished runs, after failing those whose process was killed."""
    live = []
    for run in instance.get_runs(RunsFilter(statuses=_UNFINISHED)):
        if was_killed(home, run.run_id):
            instance.report_run_failed(run, "The run's process was killed. Nothing stored was lost.")
            clear_mark(home, run.run_id)
        elif run.job_name in (keys.job, PROJECT_JOB) or keys.assets & set(run.asset_selection or ()):
            live.append(run)
    return live
