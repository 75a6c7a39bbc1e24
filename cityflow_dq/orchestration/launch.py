"""Run days from the command line. Dagster is imported only when there is something to build or record."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module

from cityflow_dq.alerts.notify import after_run
from cityflow_dq.orchestration.instance import LiveRuns, Recorded, instance_folder, prepare_instance
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.run import Run
from cityflow_dq.results import Day, Report
from cityflow_dq.source.base import Unavailable
from cityflow_dq.source.download import OnProgress
from cityflow_dq.sql import connect

_LABEL = "Checking days"


@dataclass(frozen=True)
class RunOutcome:
    reports: list[Report] = field(default_factory=list)  # in date order; an unavailable day's is "missing"
    unavailable: dict[Day, Unavailable] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # unreadable files that no day answers for
    notes: list[str] = field(default_factory=list)


def run_days(
    dataset: Dataset,
    days: Sequence[Day] | None,
    *,
    force: bool = False,
    dask_address: str | None = None,
    on_progress: OnProgress | None = None,
) -> RunOutcome:
    """Build and record `days`. With none: each day that needs either, and the blocked days' verdicts."""
    folder = instance_folder(dataset.home)
    recorded, reports = Recorded(folder, [dataset.contract.raw]), dict[Day, Report]()

    def take(report: Report) -> None:
        reports[report.day] = report
        tell()

    def tell() -> None:
        if on_progress and due:
            on_progress(_LABEL, len(reports), len(due))

    with Run(dataset, on_progress) as run:
        plans = _plan(run, days, recorded, force)
        due = [plan for plan in plans if plan.needs_build or (plan.state and not recorded.has(plan.state))]
        if due:
            tell()
            from cityflow_dq.orchestration.in_process import execute

            execute(run, due, prepare_instance(dataset.home), dask_address, take)
        elif LiveRuns(folder).abandoned():
            from cityflow_dq.orchestration.in_process import tidy_instance

            tidy_instance(folder)
        shown = [plan for plan in plans if days is not None or _is_news(plan, plan.day in reports)]
        answers = [reports.get(plan.day) or run.stored_report(plan) for plan in shown]
        run.finish()
        run.notes += after_run(dataset, run.workspace, run.recorded)
    # Left out, but not passed over in silence: a file that has been removed.
    left_out = [
        plan.messages[-1]
        for plan in plans
        if days is None and plan.unavailable and plan.reasons and not plan.held_twice
    ]
    return RunOutcome(
        answers,
        {plan.day: plan.unavailable for plan in shown if plan.unavailable},
        run.problems,
        list(dict.fromkeys([*left_out, *run.notes])),
    )


def _plan(run: Run, days: Sequence[Day] | None, recorded: Recorded, force: bool) -> list[DayPlan]:
    """Dagster takes as long to import as a large file to read, so the two overlap when it is sure to be needed."""
    run.inventory.refresh(days)
    stored = run.index.states(days)
    is_new = len(stored) < len(set(days or [None])) or not all(map(recorded.has, stored.values()))
    with ThreadPoolExecutor(1) as thread, connect(run.workspace.new_path()) as con:
        if (force or is_new) and run.inventory.unread:
            thread.submit(import_module, f"{__package__}.in_process")
        return run.plan(con, days, force=force)


def _is_news(plan: DayPlan, recorded_now: bool) -> bool:
    if plan.unavailable:
        return plan.held_twice
    return recorded_now or bool(plan.state and plan.state.status == "blocked")
