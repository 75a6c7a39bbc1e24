"""Make the runs of a backfill take their turns in time order."""

import time
from collections.abc import Sequence

import dagster as dg

from cityflow_dq.engine.evaluate import dataset_checks
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.orchestration.partitions import START_TAGS, partitions_asked_for
from cityflow_dq.partitions import Partition
from cityflow_dq.store.home import Home

BACKFILL_TAG = "dagster/backfill"
_LAUNCH_DELAY_SECONDS = 90  # the daemon takes up to a minute to launch the next run of a backfill
_LONGEST_WAIT_SECONDS = 3600  # a run that was killed can stay "started" for ever
_POLL_SECONDS = 3


def wait_for_earlier_partitions(
    instance: dg.DagsterInstance, backfill_id: str, keys: Keys, home: Home, partitions: Sequence[Partition]
) -> None:
    """Wait while the backfill is at work on earlier partitions that have never been built.

    If two partitions repeat a key, the one that is built first is published, and that should be the earlier one.
    The wait also ends when no earlier run is active, since that run may be queued behind this one.
    """
    if not (partitions and partitions[0] and dataset_checks(keys.contract)):
        return
    began = last_active = time.monotonic()
    first = str(keys.dagster_key(partitions[0]))
    while True:
        runs = instance.get_runs(dg.RunsFilter(tags={BACKFILL_TAG: backfill_id}))
        unbuilt = _still_to_run(instance, backfill_id, keys, runs) - home.state().partitions.keys()
        active = (run for run in runs if run.status == dg.DagsterRunStatus.STARTED)
        if any(run.tags.get(tag, first) < first for run in active for tag in START_TAGS):
            last_active = time.monotonic()
        deadline = min(last_active + _LAUNCH_DELAY_SECONDS, began + _LONGEST_WAIT_SECONDS)
        if min(unbuilt, default=partitions[0]) >= partitions[0] or time.monotonic() > deadline:
            return
        time.sleep(_POLL_SECONDS)


def _still_to_run(
    instance: dg.DagsterInstance, backfill_id: str, keys: Keys, runs: Sequence[dg.DagsterRun]
) -> set[Partition]:
    """List the backfill's partitions that it has not yet run or given up on."""
    backfill, raw = instance.get_backfill(backfill_id), keys.asset(keys.contract.raw)
    wanted = (backfill and backfill.partition_names) or []
    if backfill and (data := backfill.asset_backfill_data):
        remaining = data.target_subset - data.failed_and_downstream_subset
        left = remaining.partitions_subsets_by_asset_key.get(raw)
        wanted = list(left.get_partition_keys()) if left else []
    finished = (run for run in runs if run.is_finished and raw in (run.asset_selection or [raw]))
    done = {partition for run in finished for partition in partitions_asked_for(keys, run.tags)}
    return set(map(keys.partition, wanted)) - done
