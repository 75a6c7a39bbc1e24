"""Show in Dagster what has happened to partitions outside its runs, such as a withdrawal or a release.

An event that belongs to no run cannot turn a partition red, so the events are given by a small run of their own.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

import dagster as dg

from cityflow_dq.orchestration.dagster_private import without_log_capture
from cityflow_dq.orchestration.events import AssetEvent, Events, cleared_version, why_stopped
from cityflow_dq.orchestration.failures import NotPublished
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.orchestration.recorded import DATA_VERSION_TAG, POINTER_PREFIX, silent_logger
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.privacy import shareable
from cityflow_dq.secrets import mask
from cityflow_dq.sql import connect
from cityflow_dq.store.evidence import as_served, read_report
from cityflow_dq.store.state import StoredPartition

_MOST_AT_ONCE = 10  # a partition can take seconds to record, and a tick has a minute; the next takes the rest


def record_changes(
    instance: dg.DagsterInstance,
    keys: Keys,
    dataset: Dataset,
    built: Collection[Partition] = (),
    *,
    catch_up: bool = False,
) -> None:
    """Record the partitions that were held, released, cleared or `built`, or that Dagster has an old version of.

    `catch_up` adds those that Dagster has never seen, because they were built with another instance.
    """
    state, tags = dataset.home.state(), instance.get_event_tags_for_asset(keys.asset(keys.contract.clean))
    seen = {each.get(DATA_VERSION_TAG, "").removeprefix(POINTER_PREFIX) for each in tags}

    def was_seen(stored: StoredPartition) -> bool:
        return any(build.build_id in seen for build in stored.builds)

    unseen = [
        stored
        for stored in state.among(None)
        if stored.version not in seen
        and not stored.expired
        and (stored.is_withdrawn or keys.contract.clean not in stored.current.pending)
    ]
    changed = [
        each for each in unseen if each.hold or each.release or each.partition in built or was_seen(each)
    ]
    if not built:
        changed = (changed or (unseen if catch_up else []))[:_MOST_AT_ONCE]
    cleared = [
        each for each in state.cleared.values() if was_seen(each) and cleared_version(each) not in seen
    ]
    events = Events(instance, keys, dataset, blocking=False)
    if published := [each for each in changed if each.status == "published"]:
        _run(events, partial(_changed_events, events, published))
    if stopped := [each for each in changed if each.status != "published"]:
        _run(events, partial(_changed_events, events, stopped))
    if cleared:
        _run(events, partial(_cleared_events, events, cleared[:_MOST_AT_ONCE]))
        # Dagster keeps a failed partition in its cache until the partition is materialised.
        instance.wipe_asset_cached_status([keys.asset(asset) for asset in keys.contract.assets])


def _changed_events(
    events: Events, partitions: Sequence[StoredPartition], context: dg.OpExecutionContext
) -> Iterator[AssetEvent]:
    """Give the partitions' events. Fail if any is out of service, which is what makes Dagster show it as red."""
    failures = []
    with connect() as con:
        for stored in partitions:
            report = as_served(stored, read_report(events.home, stored.current))
            if why := why_stopped(shareable(events.contract, report)):
                failures += [*why, *map(str, events.next_steps.for_partition(stored.partition))]
                events.plan(context, stored.partition, set(events.contract.assets) - report.assets.keys())
            yield from events.of_partition(con, report)
    if failures:
        raise NotPublished(mask("\n".join(failures)), allow_retries=False)


def _cleared_events(
    events: Events, partitions: Sequence[StoredPartition], context: dg.OpExecutionContext
) -> Iterator[AssetEvent]:
    """Plan the partitions in a run that succeeds without them, so that Dagster shows them as missing."""
    for stored in partitions:
        events.plan(context, stored.partition, events.contract.assets)
        yield from events.of_cleared(stored)


def _run(events: Events, give_events: Callable[[dg.OpExecutionContext], Iterator[AssetEvent]]) -> None:
    @dg.op(description="Records what has changed in the home. It fails if a partition is out of service.")
    def record(context: dg.OpExecutionContext) -> Iterator[AssetEvent | dg.Output[None]]:
        yield from give_events(context)
        yield dg.Output(None)

    graph = dg.GraphDefinition(f"{events.keys.name}_record_changes", node_defs=[record])
    job = graph.to_job(logger_defs={"console": silent_logger})
    instance = without_log_capture(events.instance)
    result = job.execute_in_process({"loggers": {"console": {}}}, instance, raise_on_error=False)
    for event in result.get_step_failure_events():
        if not (failure := event.step_failure_data).user_failure_data:
            raise RuntimeError(f"Run {result.run_id[:8]} could not record the changes: {failure.error}")
