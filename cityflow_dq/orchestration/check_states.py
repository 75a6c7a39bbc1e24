"""Each check's status by day, for the UI, which asks again on every poll.

Dagster adds the days to their sets one at a time, at about a millisecond each. This adds them by the stretch.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from typing import TypeGuard

from dagster import (
    AssetCheckKey,
    DagsterInstance,
    DagsterRunStatus,
    PartitionsDefinition,
    RunsFilter,
    TimeWindow,
    TimeWindowPartitionsDefinition,
)
from dagster._core.asset_graph_view.serializable_entity_subset import SerializableEntitySubset
from dagster._core.definitions.partitions.subset import TimeWindowPartitionsSubset
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionResolvedStatus as Status
from dagster._core.storage.asset_check_state import AssetCheckState, bulk_update_asset_check_state
from dagster._core.storage.dagster_run import FINISHED_STATUSES

from cityflow_dq.days import stretches


def check_states(
    instance: DagsterInstance, keys: Sequence[tuple[AssetCheckKey, PartitionsDefinition | None]]
) -> dict[AssetCheckKey, AssetCheckState]:
    """The same answer as the event log's own `get_asset_check_state`."""
    others = [(key, partitions) for key, partitions in keys if not _is_daily(partitions)]
    empty = {key: AssetCheckState.empty() for key, _ in others}
    return {
        **(bulk_update_asset_check_state(instance, others, empty) if others else {}),
        **{key: _state(instance, key, partitions) for key, partitions in keys if _is_daily(partitions)},
    }


def _is_daily(partitions: PartitionsDefinition | None) -> TypeGuard[TimeWindowPartitionsDefinition]:
    return (
        isinstance(partitions, TimeWindowPartitionsDefinition)
        and (partitions.cron_schedule, partitions.fmt) == ("0 0 * * *", "%Y-%m-%d")
        and not partitions.exclusions
    )


def _state(
    instance: DagsterInstance, key: AssetCheckKey, partitions: TimeWindowPartitionsDefinition
) -> AssetCheckState:
    infos = instance.event_log_storage.get_asset_check_partition_info([key])
    first, last = partitions.get_first_partition_key() or "", partitions.get_last_partition_key() or ""
    days: dict[Status, list[date]] = {status: [] for status in Status}
    planned: dict[str, list[date]] = defaultdict(list)
    for info in infos:
        if not ((day := _day(info.partition_key)) and first <= str(day) <= last):
            continue
        if info.latest_execution_status.value == "PLANNED":
            planned[info.latest_planned_run_id].append(day)
        elif info.is_current:
            days[Status(info.latest_execution_status.value)].append(day)
    for run in instance.get_runs(RunsFilter(list(planned), statuses=FINISHED_STATUSES)) if planned else ():
        failed = run.status == DagsterRunStatus.FAILURE
        days[Status.EXECUTION_FAILED if failed else Status.SKIPPED] += planned.pop(run.run_id)
    days[Status.IN_PROGRESS] = [day for its_days in planned.values() for day in its_days]

    def subset(some: Iterable[date]) -> SerializableEntitySubset[AssetCheckKey]:
        window = partitions.time_window_for_partition_key
        windows = [
            TimeWindow(window(str(start)).start, window(str(end)).end) for start, end in stretches(some)
        ]
        return SerializableEntitySubset(key=key, value=TimeWindowPartitionsSubset(partitions, None, windows))

    ids = [
        max(each.latest_check_event_storage_id, each.latest_materialization_storage_id or 0) for each in infos
    ]
    return AssetCheckState(
        latest_storage_id=max(ids, default=0),
        subsets={status: subset(its_days) for status, its_days in days.items()},
        in_progress_runs={run_id: subset(its_days) for run_id, its_days in planned.items()},
    )


def _day(partition_key: str | None) -> date | None:
    try:
        return date.fromisoformat(partition_key or "")
    except ValueError:
        return None
