"""Run days from the command line. Dagster is imported only when there is something to build or record."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module

from cityflow_dq.alerts.notify import after_run
from cityflow_dq.days import name_days
from cityflow_dq.orchestration.instance import LastAnswer
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.run import Run
from cityflow_dq.results import Day, Report
from cityflow_dq.source.base import Unavailable
from cityflow_dq.source.download import OnProgress
from cityflow_dq.sql import connect


@dataclass(frozen=True)
class RunOutcome:
    # In date order; with the blocked days, and those that cannot be built.
    reports: list[Report] = field(default_factory=list)
    unavailable: dict[Day, Unavailable] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # unreadable files that no day answers for
    notes: list[str] = field(default_factory=list)
    undelivered: list[str] = field(default_factory=list)  # why a destination is behind


def run_days(
    dataset: Dataset,
    days: Sequence[Day] | None,
    *,
    force: bool = False,
    dask_address: str | None = None,
    on_progress: OnProgress | None = None,
    source_notes: bool = True,
) -> RunOutcome:
    """Build and record `days`. With none: each day that needs either, and the blocked and stale days.

    `source_notes` adds what there is to say of the source, such as its strays, to the notes on the run.
    """
    answer, done = LastAnswer(dataset), dict[Day, Report]()
    with Run(dataset, on_progress) as run:
        plans = _plan(run, days, answer, force)
        if any(plan.needs_build for plan in plans) or not answer.covers(p.state for p in plans if p.state):
            with run.reading_ahead(plans):  # Dagster takes a second or two to start a run
                from cityflow_dq.orchestration.in_process import execute_job

                done, recorded = execute_job(run, plans, dask_address, on_progress)
            answer.update(run.workspace, recorded)
        if not done:  # else the op has seen to these
            run.finish()
            run.notes += after_run(dataset, run.workspace, [])
        reports, unavailable, stale = [], {}, defaultdict[str, list[Day]](list)
        for plan in plans:
            why, is_asked_for = plan.unavailable, days is not None or plan.refused
            if why and is_asked_for:
                unavailable[plan.day] = why
                reports.append(run.stored_report(plan))
            elif why and plan.reasons:
                stale[why.message].append(plan.day)
                reports.append(run.stored_report(plan))
            elif not why and (is_asked_for or plan.day in done or plan.status == "blocked"):
                reports.append(done.get(plan.day) or run.stored_report(plan))
    notes = [f"{name_days(its_days)} cannot be built: {message}" for message, its_days in stale.items()]
    notes += dict.fromkeys([*(run.source_notes if source_notes else ()), *run.notes])
    return RunOutcome(reports, unavailable, run.problems, notes, run.undelivered)


def _plan(run: Run, days: Sequence[Day] | None, answer: LastAnswer, force: bool) -> list[DayPlan]:
    """Plan the days. Dagster takes as long to import as a large file to read, so the two may overlap."""
    run.inventory.refresh(days)
    stored = run.index.states(days)
    is_new = len(stored) < len(set(days or [None])) or not answer.covers(stored.values())
    with ThreadPoolExecutor(1) as thread, connect(run.workspace.new_path()) as con:
        if (force or is_new) and run.inventory.unread:
            thread.submit(import_module, f"{__package__}.in_process")
        return run.plan(con, days, force=force)
