"""The schedule and the file sensor, which request runs, and the status sensor, which only reports."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from cityflow_dq.delivery.alerts import notify
from cityflow_dq.delivery.destinations.follower import behind
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.orchestration.asset_source import Upstream
from cityflow_dq.orchestration.backlog import Backlog, find_backlog
from cityflow_dq.orchestration.changes import record_changes
from cityflow_dq.orchestration.checks import status_check_keys, status_results
from cityflow_dq.orchestration.events import Events
from cityflow_dq.orchestration.failures import errors_as_failures
from cityflow_dq.orchestration.idle import IdleCheck, mark_idle
from cityflow_dq.orchestration.partitions import run_tags
from cityflow_dq.orchestration.recorded import runs_under_way, unrecorded
from cityflow_dq.orchestration.step import CATCH_UP_TAG, Setup
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.secrets import mask

_ALERT_INTERVAL_SECONDS = 900  # how often the file sensor checks for overdue data
_RECHECK_SECONDS = 3  # a new file whose size holds for this long is taken to be complete
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 60, 6 * 3600
_OBSTACLES_SHOWN = 5
_WORK_TAG = "cityflow/work"  # shared by all attempts to build the same partitions from the same inputs
# Weeks and months are looked for daily, since their files can arrive on any day.
_CRON = {"hourly": "5 * * * *", "daily": "0 6 * * *"}

TickContext = dg.ScheduleEvaluationContext | dg.SensorEvaluationContext


def schedule(setup: Setup, job: Any, cron: str | None) -> dg.ScheduleDefinition:
    grain = setup.keys.contract.grain
    how_often = "hourly" if grain.length == "hour" else "daily"

    def tick(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        with errors_as_failures():
            _send_due_alerts(dataset := setup.open_dataset(), context)
            if busy := _skip_if_running(context.instance, setup, dataset):
                yield busy
                return
            backlog = find_backlog(dataset, {})
            if backlog.recent_files:  # check them again now, since the next tick may be a day away
                time.sleep(_RECHECK_SECONDS)
                backlog = find_backlog(dataset, backlog.recent_files)
        if backlog.is_remote:
            yield _catch_up_request(setup, "download", [])
        else:
            yield from next(_due_requests(context, setup, backlog), [dg.SkipReason(_why_idle(backlog))])

    return dg.ScheduleDefinition(
        name=f"{setup.keys.name}_{how_often}_schedule",
        description=f"Asks for each {grain.length} that is available, and missing or stale.",
        job=job,
        cron_schedule=cron or _CRON[how_often],
        execution_timezone=setup.keys.contract.timezone,
        execution_fn=tick,
    )


def file_sensor(setup: Setup, job: Any, interval_seconds: int) -> dg.SensorDefinition:
    idle = IdleCheck(setup)

    def tick(context: dg.SensorEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        with errors_as_failures():
            began, (cursor, is_idle) = time.time(), idle.start(context)
            if is_idle:
                return dg.SkipReason(cursor.why_idle)
            dataset = idle.reopen()
            if began - cursor.alerted > _ALERT_INTERVAL_SECONDS:
                _send_due_alerts(dataset, context)
                cursor.alerted = began
                context.update_cursor(cursor.model_dump_json())
            if busy := _skip_if_running(context.instance, setup, dataset):
                return busy
            backlog = find_backlog(dataset, cursor.recent_files)
            cursor.recent_files = backlog.recent_files
            if not (answer := _ready_requests(context, setup, backlog)):
                answer = dg.SkipReason(why := _why_idle(backlog))
                mark_idle(cursor, backlog, began, why)
        context.update_cursor(cursor.model_dump_json())
        return answer

    return dg.SensorDefinition(
        name=f"{setup.keys.name}_file_sensor",
        description=f"Asks for each {setup.keys.contract.grain.length} that has new rows, or is stale.",
        job=job,
        minimum_interval_seconds=interval_seconds,
        evaluation_fn=tick,
    )


def _ready_requests(
    context: TickContext, setup: Setup, backlog: Backlog
) -> list[dg.RunRequest] | dg.SkipReason | None:
    """Give the first batch of runs that may start now, or why they must wait, or None if nothing is due."""
    postponed = None
    for batch in _due_requests(context, setup, backlog):
        tries = [_with_backoff(context.instance, request) for request in batch]
        if ready := [each for each in tries if isinstance(each, dg.RunRequest)]:
            return ready
        postponed = postponed or next(each for each in tries if isinstance(each, dg.SkipReason))
    return postponed


def _skip_if_running(instance: dg.DagsterInstance, setup: Setup, dataset: Dataset) -> dg.SkipReason | None:
    """Skip the tick while a run is under way, since a second run would see an incomplete history."""
    runs = runs_under_way(instance, setup.keys, dataset.home)
    return dg.SkipReason(f"Run {runs[0].run_id[:8]} is under way.") if runs else None


def _due_requests(context: TickContext, setup: Setup, backlog: Backlog) -> Iterator[list[dg.RunRequest]]:
    """Give the runs that are due in batches of one tick each, with the oldest partitions first."""
    keys, status, instance = setup.keys, backlog.status, context.instance
    graph = context.repository_def.asset_graph if setup.asset_sources and context.repository_def else None
    upstream = [Upstream(each, keys, instance, graph) for each in setup.asset_sources]
    changed = [each.changed(status.dataset.home) for each in upstream]
    if any(changed) or backlog.unread_versions:
        yield [_catch_up_request(setup, "source", [changed, backlog.unread_versions])]
    # Run a partition again if a run of this instance built it, but ended before recording it.
    # Rollbacks and releases are left to the status sensor.
    stored = [plan.stored for plan in backlog.plans if plan.stored and not plan.unavailable]
    lacking = [each for each in unrecorded(instance, keys, stored) if not (each.hold or each.release)]
    own_runs = set(filter(instance.has_run, {each.current.run_id for each in lacking}))
    interrupted = {each.partition for each in lacking if each.current.run_id in own_runs}
    due = {
        plan.partition: plan for plan in backlog.plans if plan.needs_build or plan.partition in interrupted
    }
    due = {key: plan for key, plan in due.items() if not any(each.missing(key) for each in upstream)}
    for start in range(0, 0 if backlog.unread_versions else len(due), setup.max_partitions):
        yield [
            _request(setup, [_work_identity(due[key]) for key in own], tags)
            for own, tags in run_tags(keys, list(due)[start : start + setup.max_partitions])
        ]
    if len(backlog.plans) == len(status.plans) and (
        undelivered := behind(status.dataset, status.state.among(None))
    ):
        yield [_catch_up_request(setup, "destination", list(undelivered))]


def _work_identity(plan: Plan) -> list[object]:
    """List what must be equal for two attempts at a partition to count as the same work."""
    fingerprints = plan.inputs and dict(plan.inputs)
    return [
        plan.partition,
        plan.messages,
        plan.stored and [plan.stored.version, plan.stored.newest.build_id],
        fingerprints,
    ]


def _request(setup: Setup, inputs: Sequence[object], tags: dict[str, str], **selection: Any) -> dg.RunRequest:
    work = fingerprint(setup.keys.name, inputs)
    return dg.RunRequest(run_key=work, tags=tags | {_WORK_TAG: work}, **selection)


def _catch_up_request(setup: Setup, reason: str, inputs: Sequence[object]) -> dg.RunRequest:
    """Request a run that finds its own partitions.

    It selects only the unpartitioned checks, so that Dagster shows no partition as skipped.
    """
    checks = status_check_keys(setup.keys)
    selection = {"asset_selection": [], "asset_check_keys": checks} if checks else {}
    return _request(setup, inputs, {CATCH_UP_TAG: reason}, **selection)


def _with_backoff(instance: dg.DagsterInstance, request: dg.RunRequest) -> dg.RunRequest | dg.SkipReason:
    """Delay a request that was tried before, twice as long each time, and then give it a new run key."""
    work = request.tags[_WORK_TAG]
    tries = instance.get_run_records(dg.RunsFilter(tags={_WORK_TAG: work}), limit=10)
    if not tries:
        return request
    last = tries[0].dagster_run
    pause = min(_FIRST_RETRY_SECONDS * 2 ** (len(tries) - 1), _LONGEST_RETRY_SECONDS)
    if (left := (tries[0].end_time or tries[0].update_timestamp.timestamp()) + pause - time.time()) > 0:
        ending = f"Run {last.run_id[:8]} ended as {last.status.value} with its work still due"
        return dg.SkipReason(f"{ending}. It will be tried again in {left:,.0f} seconds.")
    return request.with_replaced_attrs(run_key=f"{work} after {last.run_id[:8]}")


def _why_idle(backlog: Backlog) -> str:
    noun = backlog.status.dataset.contract.grain.length
    words = backlog.obstacles[:_OBSTACLES_SHOWN] or [f"Every available {noun} is up to date."]
    if backlog.is_remote and not backlog.plans:
        words = ["Nothing has been downloaded yet. The schedule does that."]
    if blocked := sum(plan.status == "blocked" for plan in backlog.plans):
        words.append(f"Blocked {noun}s are not tried again until an input changes; there are {blocked:,}.")
    return mask(" ".join(words))


def _send_due_alerts(dataset: Dataset, context: TickContext) -> None:
    for note in notify.alert_now(dataset):
        context.log.info(mask(note))


def status_sensor(setup: Setup, interval_seconds: int) -> dg.SensorDefinition:
    """Define a sensor that is on from the start: it builds, downloads and sends nothing."""
    idle = IdleCheck(setup)

    def tick(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        instance = context.instance
        with errors_as_failures():
            began, (cursor, is_idle) = time.time(), idle.start(context)
            if is_idle:
                return dg.SkipReason(cursor.why_idle)
            if not (dataset := idle.reopen()).home.exists:
                return dg.SkipReason("Nothing is stored yet.")
            if busy := _skip_if_running(instance, setup, dataset):
                return busy
            backlog = find_backlog(dataset, cursor.recent_files)
            cursor.recent_files = backlog.recent_files
            events = Events(instance, setup.keys, dataset)
            record_changes(instance, setup.keys, dataset, catch_up=True)
        results = list(events.of_results(status_results(backlog.status)))
        keys = [each.asset_check_key for each in results]
        shown = instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)
        current = [last.evaluation for last in shown.values() if last.status.value != "PLANNED"]
        changed = [each for each in results if each not in current]
        mark_idle(cursor, backlog, began, why := "Freshness and staleness are as last shown.")
        return dg.SensorResult(
            asset_events=changed, skip_reason=None if changed else why, cursor=cursor.model_dump_json()
        )

    return dg.SensorDefinition(
        name=f"{setup.keys.name}_status_sensor",
        description="Updates the checks on the whole dataset, and records what was done elsewhere. It builds nothing.",
        minimum_interval_seconds=2 * interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
        evaluation_fn=tick,
    )
