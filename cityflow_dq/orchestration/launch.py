"""Run partitions from the command line. Dagster is imported only when there is something to build or record."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module

from cityflow_dq.delivery.destinations.follower import check_destination
from cityflow_dq.orchestration.followers import finish_run
from cityflow_dq.orchestration.instance import RecordedVersions
from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.run import Run
from cityflow_dq.results import Report
from cityflow_dq.source.base import Unavailable
from cityflow_dq.source.download import OnProgress
from cityflow_dq.sql import connect


@dataclass(frozen=True)
class RunOutcome:
    # In time order; with the partitions that are blocked, have a waiting build, or cannot be built.
    reports: list[Report] = field(default_factory=list)
    unavailable: dict[Partition, Unavailable] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # unreadable files that no partition answers for
    notes: list[str] = field(default_factory=list)
    undelivered: list[str] = field(default_factory=list)  # why a destination is behind


def run_partitions(
    dataset: Dataset,
    partitions: Sequence[Partition] | None,
    *,
    force: bool = False,
    dask_address: str | None = None,
    on_progress: OnProgress | None = None,
    source_notes: bool = True,
) -> RunOutcome:
    """Build and record some partitions. With none: each that needs either, and the blocked and stale ones.

    `source_notes` adds what there is to say of the source, such as its strays, to the notes on the run.
    """
    check_destination(dataset)
    recorded, done = RecordedVersions(dataset), dict[Partition, Report]()
    with Run(dataset, on_progress) as run:
        plans = _plan(run, partitions, recorded, force)
        if any(plan.needs_build for plan in plans) or not recorded.covers(
            p.stored for p in plans if p.stored
        ):
            with run.reading_ahead(plans):  # Dagster takes a second or two to start a run
                from cityflow_dq.orchestration.in_process import execute_job

                done, shown = execute_job(run, plans, dask_address, on_progress)
            recorded.update(run.workspace, shown)
        if not done:  # else the op has seen to this
            finish_run(run)
        reports, unavailable, stale = dict(done), {}, defaultdict[str, list[Partition]](list)
        for plan in plans:
            why, is_asked_for = plan.unavailable, partitions is not None or plan.refused
            if why and is_asked_for:
                unavailable[plan.partition] = why
            elif why and plan.reasons:
                stale[why.message].append(plan.partition)
            elif plan.partition in done or not (is_asked_for or _needs_attention(plan)):
                continue
            reports[plan.partition] = run.stored_report(plan)
    grain = dataset.contract.grain
    notes = [f"{grain.describe(own)} cannot be built: {message}" for message, own in stale.items()]
    notes += dict.fromkeys([*(run.source_notes if source_notes else ()), *run.notes])
    return RunOutcome(
        [reports[key] for key in sorted(reports)], unavailable, run.problems, notes, run.undelivered
    )


def _needs_attention(plan: Plan) -> bool:
    return not plan.unavailable and (plan.status == "blocked" or bool(plan.stored and plan.stored.waiting))


def _plan(
    run: Run, partitions: Sequence[Partition] | None, recorded: RecordedVersions, force: bool
) -> list[Plan]:
    """Find what is due. Dagster takes as long to import as a large file to read, so the two may overlap."""
    run.scanner.list_parts(partitions)
    stored = run.home.state().among(partitions)
    is_new = len(stored) < len(set(partitions or [WHOLE_TABLE])) or not recorded.covers(stored)
    with ThreadPoolExecutor(1) as thread, connect(run.workspace.new_path()) as con:
        if (force or is_new) and run.scanner.unread:
            thread.submit(import_module, f"{__package__}.in_process")
        plans = run.plan(con, partitions, force=force)
    if plans[1:] and _is_week_before_the_data(run, first := plans[0].partition):
        run.notes.append(f"The week of {first} was left out: it begins in the month before, and has no rows.")
        return plans[1:]
    return plans


def _is_week_before_the_data(run: Run, partition: Partition) -> bool:
    """Tell whether a week only overlaps the month in which the dataset begins, and so is not missing."""
    first_day, last_day = run.contract.grain.days(partition)
    if first_day.month == last_day.month:
        return False
    known = run.scanner.snapshot().known_partitions(run.home.last_state)
    return bool(known) and partition < known[0]
