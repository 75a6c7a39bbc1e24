"""The schedule and the file sensor, which ask for the partitions that are due, and the status sensor."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from dagster import (
    DagsterInstance,
    DefaultSensorStatus,
    RunRequest,
    RunsFilter,
    ScheduleDefinition,
    ScheduleEvaluationContext,
    SensorDefinition,
    SensorEvaluationContext,
    SensorResult,
    SkipReason,
)

from cityflow_dq.delivery.alerts import notify
from cityflow_dq.delivery.destinations.follower import behind
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.orchestration.asset_source import Upstream
from cityflow_dq.orchestration.backlog import Backlog, look_for_work
from cityflow_dq.orchestration.changes import record_changes
from cityflow_dq.orchestration.checks import dataset_checks, dataset_results
from cityflow_dq.orchestration.events import Events
from cityflow_dq.orchestration.failures import errors_as_failures
from cityflow_dq.orchestration.idle import Watch, rest
from cityflow_dq.orchestration.partitions import run_tags
from cityflow_dq.orchestration.recorded import runs_under_way, unrecorded
from cityflow_dq.orchestration.step import CATCH_UP_TAG, Setup
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.secrets import mask

_ALERT_INTERVAL_SECONDS = 900
_SECOND_LOOK_SECONDS = 3
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 60, 6 * 3600
_OBSTACLES_SHOWN = 5
_WORK_TAG = "cityflow/work"  # the same for every try at the same partitions from the same inputs
_HOURLY_CRON, _DAILY_CRON = (
    "5 * * * *",
    "0 6 * * *",
)  # weeks and months too are asked for daily: files come late

TickContext = ScheduleEvaluationContext | SensorEvaluationContext


def schedule(setup: Setup, job: Any, cron: str | None) -> ScheduleDefinition:
    grain = setup.keys.contract.grain

    def tick(context: ScheduleEvaluationContext) -> Iterator[RunRequest | SkipReason]:
        with errors_as_failures():
            _alert(dataset := setup.open_dataset(), context)
            if busy := _busy(context.instance, setup, dataset):
                yield busy
                return
            backlog = look_for_work(dataset, {})
            if backlog.young:  # the next tick is too far off to wait for
                time.sleep(_SECOND_LOOK_SECONDS)
                backlog = look_for_work(dataset, backlog.young)
        if backlog.is_remote:
            yield _catch_up(setup, "download", [])
        else:
            yield from next(_batches(context, setup, backlog), [SkipReason(_why_idle(backlog))])

    return ScheduleDefinition(
        name=f"{setup.keys.name}_daily_schedule",
        description=f"Asks for each {grain.length} that is available, and missing or stale.",
        job=job,
        cron_schedule=cron or (_HOURLY_CRON if grain.length == "hour" else _DAILY_CRON),
        execution_timezone=setup.keys.contract.timezone,
        execution_fn=tick,
    )


def file_sensor(setup: Setup, job: Any, interval_seconds: int) -> SensorDefinition:
    watch = Watch(setup)

    def tick(context: SensorEvaluationContext) -> list[RunRequest] | SkipReason:
        with errors_as_failures():
            began, (cursor, is_idle) = time.time(), watch.start(context)
            if is_idle:
                return SkipReason(cursor.why_idle)
            dataset = watch.open()
            if began - cursor.alerted > _ALERT_INTERVAL_SECONDS:
                _alert(dataset, context)
                cursor.alerted = began
                context.update_cursor(cursor.model_dump_json())
            if busy := _busy(context.instance, setup, dataset):
                return busy
            backlog = look_for_work(dataset, cursor.young)
            cursor.young = backlog.young
            if not (answer := _next_runs(context, setup, backlog)):
                answer = SkipReason(why := _why_idle(backlog))
                rest(cursor, backlog, began, why)
        context.update_cursor(cursor.model_dump_json())
        return answer

    return SensorDefinition(
        name=f"{setup.keys.name}_file_sensor",
        description=f"Asks for each {setup.keys.contract.grain.length} that has new rows, or is stale.",
        job=job,
        minimum_interval_seconds=interval_seconds,
        evaluation_fn=tick,
    )


def _next_runs(context: TickContext, setup: Setup, backlog: Backlog) -> list[RunRequest] | SkipReason | None:
    """Give the first runs that may be tried now, or else why all must wait. Give None if none is due."""
    resting = None
    for batch in _batches(context, setup, backlog):
        tries = [_next_try(context.instance, request) for request in batch]
        if ready := [each for each in tries if isinstance(each, RunRequest)]:
            return ready
        resting = resting or next(each for each in tries if isinstance(each, SkipReason))
    return resting


def _busy(instance: DagsterInstance, setup: Setup, dataset: Dataset) -> SkipReason | None:
    """Wait for a run that is under way: another would be judged against a history that is being written."""
    runs = runs_under_way(instance, setup.keys, dataset.home)
    return SkipReason(f"Run {runs[0].run_id[:8]} is under way.") if runs else None


def _batches(context: TickContext, setup: Setup, backlog: Backlog) -> Iterator[list[RunRequest]]:
    """Give the runs that are due, oldest partitions first, as many at a time as a tick may ask for."""
    keys, status, instance = setup.keys, backlog.status, context.instance
    graph = context.repository_def.asset_graph if setup.asset_sources and context.repository_def else None
    upstream = [Upstream(each, keys, instance, graph) for each in setup.asset_sources]
    changed = [each.changed(status.dataset.home) for each in upstream]
    if any(changed) or backlog.unfetched:
        yield [_catch_up(setup, "source", [changed, backlog.unfetched])]
    # Of the partitions that Dagster lacks, those that its own runs built. The status sensor sees to rollbacks.
    stored = [plan.stored for plan in backlog.plans if plan.stored and not plan.unavailable]
    lacking = [each for each in unrecorded(instance, keys, stored) if not (each.hold or each.release)]
    own_runs = set(filter(instance.has_run, {each.current.run_id for each in lacking}))
    cut_short = {each.partition for each in lacking if each.current.run_id in own_runs}
    due = {plan.partition: plan for plan in backlog.plans if plan.needs_build or plan.partition in cut_short}
    due = {key: plan for key, plan in due.items() if not any(each.missing(key) for each in upstream)}
    for start in range(0, 0 if backlog.unfetched else len(due), setup.max_days):
        yield [
            _request(setup, [_inputs(due[key]) for key in own], tags)
            for own, tags in run_tags(keys, list(due)[start : start + setup.max_days])
        ]
    if len(backlog.plans) == len(status.plans) and (
        undelivered := behind(status.dataset, status.state.among(None))
    ):
        yield [_catch_up(setup, "destination", list(undelivered))]


def _inputs(plan: Plan) -> list[object]:
    fingerprints = plan.inputs and dict(plan.inputs)
    return [
        plan.partition,
        plan.messages,
        plan.stored and [plan.stored.version, plan.stored.newest.build_id],
        fingerprints,
    ]


def _request(setup: Setup, inputs: Sequence[object], tags: dict[str, str], **selection: Any) -> RunRequest:
    work = fingerprint(setup.keys.name, inputs)
    return RunRequest(run_key=work, tags=tags | {_WORK_TAG: work}, **selection)


def _catch_up(setup: Setup, reason: str, inputs: Sequence[object]) -> RunRequest:
    """Ask for a run that finds its own partitions. It selects only what has no partitions, so none shows as skipped."""
    keys = setup.keys
    checks = [keys.check(keys.contract.clean, name) for name in dataset_checks(keys.contract)]
    selection = {"asset_selection": [], "asset_check_keys": checks} if checks else {}
    return _request(setup, inputs, {CATCH_UP_TAG: reason}, **selection)


def _next_try(instance: DagsterInstance, request: RunRequest) -> RunRequest | SkipReason:
    """Hold back or rename a request that was tried before. Each try waits twice as long as the last."""
    work = request.tags[_WORK_TAG]
    tries = instance.get_run_records(RunsFilter(tags={_WORK_TAG: work}), limit=10)
    if not tries:
        return request
    last = tries[0].dagster_run
    pause = min(_FIRST_RETRY_SECONDS * 2 ** (len(tries) - 1), _LONGEST_RETRY_SECONDS)
    if (left := (tries[0].end_time or tries[0].update_timestamp.timestamp()) + pause - time.time()) > 0:
        ending = f"Run {last.run_id[:8]} ended as {last.status.value} with its work still due"
        return SkipReason(f"{ending}. It will be tried again in {left:,.0f} seconds.")
    return request.with_replaced_attrs(run_key=f"{work} after {last.run_id[:8]}")


def _why_idle(backlog: Backlog) -> str:
    noun = backlog.status.dataset.contract.grain.length
    words = backlog.obstacles[:_OBSTACLES_SHOWN] or [f"Every available {noun} is up to date."]
    if backlog.is_remote and not backlog.plans:
        words = ["Nothing has been downloaded yet. The schedule does that."]
    if blocked := sum(plan.status == "blocked" for plan in backlog.plans):
        words.append(f"Blocked {noun}s are not tried again until an input changes; there are {blocked:,}.")
    return mask(" ".join(words))


def _alert(dataset: Dataset, context: TickContext) -> None:
    for note in notify.alert_now(dataset):
        context.log.info(mask(note))


def status_sensor(setup: Setup, interval_seconds: int) -> SensorDefinition:
    """Define a sensor that is on from the start: it launches no run, and downloads and sends nothing."""
    watch = Watch(setup)

    def tick(context: SensorEvaluationContext) -> SensorResult | SkipReason:
        instance = context.instance
        with errors_as_failures():
            began, (cursor, is_idle) = time.time(), watch.start(context)
            if is_idle:
                return SkipReason(cursor.why_idle)
            if not (dataset := watch.open()).home.exists:
                return SkipReason("Nothing is stored yet.")
            if busy := _busy(instance, setup, dataset):
                return busy
            backlog = look_for_work(dataset, cursor.young)
            cursor.young = backlog.young
            events = Events(instance, setup.keys, dataset)
            record_changes(instance, setup.keys, dataset)
        results = list(events.of_results(dataset_results(backlog.status)))
        keys = [each.asset_check_key for each in results]
        shown = instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)
        current = [last.evaluation for last in shown.values() if last.status.value != "PLANNED"]
        news = [each for each in results if each not in current]
        rest(cursor, backlog, began, why := "Freshness and staleness are as last shown.")
        return SensorResult(
            asset_events=news, skip_reason=None if news else why, cursor=cursor.model_dump_json()
        )

    return SensorDefinition(
        name=f"{setup.keys.name}_status_sensor",
        description="Keeps freshness and no_stale_days up to date, and records rollbacks. It launches no runs.",
        minimum_interval_seconds=2 * interval_seconds,
        default_status=DefaultSensorStatus.RUNNING,
        evaluation_fn=tick,
    )
