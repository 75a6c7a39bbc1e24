"""`status`: each partition's state, and what is stale and why."""

from cityflow_dq.cli import output
from cityflow_dq.cli.partitions import (
    TableRow,
    hold_note,
    show_next_steps,
    show_partitions,
    show_waiting,
    warnings_note,
)
from cityflow_dq.delivery.destinations.follower import behind
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.commands import commands_for
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq.wording import counted

_MOST_LISTED = 366  # up to a year of days that were asked for by name get a line each


def show_status(dataset: Dataset, partitions: list[Partition] | None, as_json: bool) -> int:
    status = dataset_status(dataset, partitions)
    undelivered = behind(dataset, status.state.among(partitions))
    if as_json:
        output.print_reports(
            map(status.report_json, status.with_gaps),
            status.notes,
            freshness=status.freshness.model_dump(mode="json"),
            strays=[{"source_file": name, "rows": rows} for name, rows in status.strays.items()],
            behind=[
                {"day": key[:10] or None, "partition": key or None, "why": why}
                for key, why in undelivered.items()
            ],
        )
        return 0
    plans, freshness = status.with_gaps, status.freshness
    if plans:
        rows = [_table_row(plan, plan.partition in undelivered) for plan in plans]
        list_all = partitions is not None and len(partitions) <= _MOST_LISTED
        show_partitions(dataset.contract.grain, rows, list_all=list_all)
    else:
        output.say(_why_empty(dataset))
    if freshness.status != "not_evaluated":
        is_overdue = freshness.status == "warn" and not freshness.backfill
        output.say(f"Freshness: {freshness.message}.", "yellow" if is_overdue else None)
    for why in dict.fromkeys(undelivered.values()):
        output.say(f"Behind: {why}", "yellow")
    refusals = [plan.unavailable.message for plan in plans if plan.refused and plan.unavailable]
    output.notes([*refusals, *status.notes])
    show_waiting(dataset, [plan.partition for plan in plans if plan.stored and plan.stored.waiting])
    if blocked := [plan.partition for plan in plans if plan.status == "blocked"]:
        show_next_steps(dataset, blocked[-1], f"To see why {blocked[-1] or 'the table'} is blocked")
    if undelivered or any(plan.needs_build and plan.status != "empty" for plan in plans):
        output.say(f"To bring them up to date: {commands_for(dataset)('run')}")
    return 0


def _why_empty(dataset: Dataset) -> str:
    home, name = dataset.home, output.short_path(dataset.home)
    if inside := [output.short_path(each) for each in map(home.child, home.store.folders()) if each.exists]:
        return f"{name} holds other homes. Give --home: {', '.join(inside)}."
    return f"{name} has no {dataset.contract.partition}s yet. Build some with `cityflow-dq run`."


def _table_row(plan: Plan, is_behind: bool) -> TableRow:
    if (stored := plan.stored) is None:
        why = plan.unavailable.message if plan.unavailable else "not built yet"
        return TableRow(plan.partition, plan.status, "no rows are expected" if plan.empty else why)
    notes = plan.messages
    if stored.expired:
        notes.append("only its results are kept")
    elif stored.hold:
        notes.append(hold_note(stored.hold, stored.waiting.as_waiting() if stored.waiting else None))
    elif stored.release:
        notes.append(str(stored.release))
    elif stored.blocked_by:
        notes.append(f"{'was blocked ' if plan.reasons else ''}by {', '.join(stored.blocked_by)}")
    if stored.pointer.left_behind:
        notes.append(f"stale: {', '.join(stored.pointer.left_behind)}")
    if is_behind:
        notes.append("behind at the destination")
    notes = notes or [warnings_note(stored.warnings, stored.waived)]
    if erased := stored.current.erased_rows:
        notes.append(f"{counted(erased, 'row')} erased")
    note = "; ".join(filter(None, notes))
    return TableRow(plan.partition, plan.status, note, stored.current.total_rows, stored.current.rows_passed)
