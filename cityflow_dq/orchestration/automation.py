"""The daily schedule and the file sensor. Both ask for the days that are available, and missing or stale."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dagster import (
    DagsterInstance,
    DagsterRun,
    DagsterRunStatus,
    DailyPartitionsDefinition,
    RunRequest,
    RunsFilter,
    ScheduleDefinition,
    ScheduleEvaluationContext,
    SensorDefinition,
    SensorEvaluationContext,
    SkipReason,
)
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition

from cityflow_dq.alerts import notify
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.orchestration.assets import errors_as_failures
from cityflow_dq.orchestration.backlog import Backlog, look_for_work
from cityflow_dq.orchestration.in_process import fail_abandoned_runs
from cityflow_dq.orchestration.instance import LiveRuns, Recorded
from cityflow_dq.orchestration.names import Names
from cityflow_dq.orchestration.partitions import days_of, run_requests
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.results import Day

_ALERT_INTERVAL_SECONDS = 900
_SECOND_LOOK_SECONDS = 3
_OBSTACLES_SHOWN = 5
_UNFINISHED = [
    DagsterRunStatus.QUEUED,
    DagsterRunStatus.NOT_STARTED,
    DagsterRunStatus.STARTING,
    DagsterRunStatus.STARTED,
    DagsterRunStatus.CANCELING,
]


@dataclass(frozen=True)
class Automation:
    current_dataset: Callable[[], Dataset]
    names: Names
    partitions: DailyPartitionsDefinition | None
    job: UnresolvedAssetJobDefinition
    max_days: int

    def schedule(self, cron: str) -> ScheduleDefinition:
        def tick(context: ScheduleEvaluationContext) -> Iterator[RunRequest | SkipReason]:
            with errors_as_failures():
                dataset = self.current_dataset()
                _alert(dataset, context)
                under_way = self._under_way(context.instance)
                backlog = look_for_work(dataset, {}, download_days=self.max_days)
                if backlog.young:  # the next tick is too far off to wait for
                    time.sleep(_SECOND_LOOK_SECONDS)
                    backlog = look_for_work(dataset, backlog.young)
            yield from self._answer(context.instance, backlog, under_way)

        return ScheduleDefinition(
            name=f"{self.names.group}_daily_schedule",
            description="Asks for the days that are available, and missing or stale.",
            job=self.job,
            cron_schedule=cron,
            execution_timezone=self.names.contract.timezone,
            execution_fn=tick,
        )

    def sensor(self, interval_seconds: int) -> SensorDefinition:
        def tick(context: SensorEvaluationContext) -> Iterator[RunRequest | SkipReason]:
            cursor = json.loads(context.cursor or "{}")
            with errors_as_failures():
                dataset, alerted = self.current_dataset(), cursor.get("alerted", 0)
                if time.time() - alerted > _ALERT_INTERVAL_SECONDS:
                    alerted = time.time()
                    _alert(dataset, context)
                under_way = self._under_way(context.instance)
                backlog = look_for_work(dataset, cursor.get("young", {}))
            context.update_cursor(json.dumps({"young": backlog.young, "alerted": alerted}))
            yield from self._answer(context.instance, backlog, under_way)

        return SensorDefinition(
            name=f"{self.names.group}_file_sensor",
            description="Asks for a file's days once it has landed, and for those that a change has made stale.",
            job=self.job,
            minimum_interval_seconds=interval_seconds,
            evaluation_fn=tick,
        )

    def _answer(
        self, instance: DagsterInstance, backlog: Backlog, under_way: set[Day]
    ) -> Iterator[RunRequest | SkipReason]:
        """`under_way` is from before the backlog, since a run that ends between the two leaves neither true."""
        busy = under_way | self._under_way(instance)
        due = {plan.day: plan for plan in self._due(instance, backlog.plans) if plan.day not in busy}
        # Runs that overlapped would judge days against a history that is still being written.
        if busy:
            yield SkipReason(f"A run is under way. Days waiting for it to end: {len(due):,}.")
        elif not due:
            yield SkipReason(_why_idle(backlog))
        else:
            for days, tags in run_requests(list(due)[: self.max_days], self.partitions):
                yield RunRequest(run_key=_run_key([due[day] for day in days]), tags=tags)

    def _due(self, instance: DagsterInstance, plans: Sequence[DayPlan]) -> list[DayPlan]:
        """With those that a run of this instance stored but did not live to record."""
        recorded = Recorded(Path(instance.root_directory), self.names.asset(self.names.contract.raw).path)
        unrecorded = {
            plan.day: plan.state.run_id
            for plan in plans
            if plan.state and not plan.unavailable and not recorded.has(plan.state)
        }
        ours = set(filter(instance.has_run, set(unrecorded.values())))
        return [plan for plan in plans if plan.needs_build or unrecorded.get(plan.day) in ours]

    def _under_way(self, instance: DagsterInstance) -> set[Day]:
        fail_abandoned_runs(instance, LiveRuns(Path(instance.root_directory)))
        runs = filter(self._builds_our_days, instance.get_runs(RunsFilter(statuses=_UNFINISHED)))
        return {day for run in runs for day in days_of(self.names.contract, run.tags)}

    def _builds_our_days(self, run: DagsterRun) -> bool:
        return run.job_name == self.names.job or bool(self.names.assets & set(run.asset_selection or ()))


def _run_key(plans: Sequence[DayPlan]) -> str:
    """The sensor never asks twice for the same work, so a run that ends in an error does not start a loop."""
    inputs = [
        [plan.messages, plan.state and plan.state.pointer, plan.fingerprints and dict(plan.fingerprints)]
        for plan in plans
    ]
    return f"{plans[0].day or 'table'}+{len(plans)}:{fingerprint(inputs)}"


def _why_idle(backlog: Backlog) -> str:
    blocked = [plan.day for plan in backlog.plans if plan.state and plan.state.status == "blocked"]
    words = backlog.obstacles[:_OBSTACLES_SHOWN] or ["Every available day is up to date."]
    if blocked:
        words.append(f"Blocked days are not tried again until an input changes; there are {len(blocked):,}.")
    return " ".join(words)


def _alert(dataset: Dataset, context: ScheduleEvaluationContext | SensorEvaluationContext) -> None:
    for note in notify.alert_now(dataset):
        context.log.info(note)
