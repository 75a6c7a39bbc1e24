"""Make the runs of a backfill take their turns in time order."""

import time
from collections.abc import Sequence

from dagster import DagsterInstance, DagsterRunStatus, RunsFilter

from cityflow_dq.engine.evaluate import dataset_checks
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.partitions import Partition
from cityflow_dq.store.home import Home

BACKFILL_TAG = "dagster/backfill"
_START_TAGS = ("dagster/partition", "dagster/asset_partition_range_start")
_PATIENCE_SECONDS = 90  # the daemon takes up to a minute to launch the next run of a backfill
_LONGEST_WAIT_SECONDS = 3600  # a run that was killed can stay "started" for ever
_POLL_SECONDS = 1


def wait_for_earlier_partitions(
    instance: DagsterInstance, backfill_id: str, keys: Keys, home: Home, partitions: Sequence[Partition]
) -> None:
    """Wait while the backfill is at work on earlier partitions that have never been built.

    Under a check of the whole dataset, the first of two clashing partitions is published, and that should be the
    earlier. The wait ends when no earlier run is active, since this run may hold the place that one is queued for.
    """
    if not (partitions and partitions[0] and dataset_checks(keys.contract)):
        return
    began = last_active = time.monotonic()
    while missing := _earlier(instance, backfill_id, keys, partitions[0]) - home.state().partitions.keys():
        running = RunsFilter(tags={BACKFILL_TAG: backfill_id}, statuses=[DagsterRunStatus.STARTED])
        starts = (run.tags.get(tag) for run in instance.get_runs(running) for tag in _START_TAGS)
        if {keys.dagster_key(each) for each in missing} & set(starts):
            last_active = time.monotonic()
        if time.monotonic() > min(last_active + _PATIENCE_SECONDS, began + _LONGEST_WAIT_SECONDS):
            return
        time.sleep(_POLL_SECONDS)


def _earlier(instance: DagsterInstance, backfill_id: str, keys: Keys, first: Partition) -> set[Partition]:
    """List the earlier partitions that the backfill is for, and has neither finished nor given up."""
    backfill, raw = instance.get_backfill(backfill_id), keys.asset(keys.contract.raw)
    if not backfill:
        return set()
    if data := backfill.asset_backfill_data:
        left = data.target_subset - data.materialized_subset - data.failed_and_downstream_subset
        subset = left.partitions_subsets_by_asset_key.get(raw)
        wanted = set(subset.get_partition_keys() if subset else ())
    else:
        runs = instance.get_runs(RunsFilter(tags={BACKFILL_TAG: backfill_id}))
        wanted = {
            run.tags[tag] for run in runs if not run.is_finished for tag in _START_TAGS if tag in run.tags
        }
    return {partition for partition in map(keys.partition, wanted) if partition < first}
