"""`status`: each day's state, and what is stale and why."""

from datetime import date

from cityflow_dq.cli import output
from cityflow_dq.cli.days import Line, rollback_note, show_days, warnings_note
from cityflow_dq.pipeline.commands import commands_for
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.status import DatasetStatus, current_text, dataset_status


def show_status(dataset: Dataset, days: list[date] | None, as_json: bool) -> int:
    status = dataset_status(dataset, days)
    if as_json:
        _print_json(status)
        return 0
    plans, fresh = status.plans, status.freshness
    if plans:
        lines = [_line(plan, plan.day in status.behind) for plan in plans]
        show_days(lines, every_day=days is not None and len(days) <= 366)
    elif inside := sorted(output.short(path.parent) for path in dataset.home.root.glob("*/format.json")):
        output.say(f"{output.short(dataset.home.root)} holds other homes. Give --home: {', '.join(inside)}.")
    else:
        output.say(f"{output.short(dataset.home.root)} has no days yet. Build some with `cityflow-dq run`.")
    if fresh.status != "not_evaluated":
        output.say(
            f"Freshness: {fresh.message}.",
            "yellow" if fresh.status == "warn" and not fresh.backfill else None,
        )
    for why in dict.fromkeys(status.behind.values()):
        output.say(f"Behind: {why}", "yellow")
    output.notes(
        [*(plan.unavailable.message for plan in plans if plan.refused and plan.unavailable), *status.notes]
    )
    if status.behind or any(plan.needs_build and plan.status != "empty" for plan in plans):
        output.say(f"To bring them up to date: {commands_for(dataset)('run')}")
    return 0


def _print_json(status: DatasetStatus) -> None:
    output.print_days(
        (current_text(status.index, plan) or status.report(plan) for plan in status.plans),
        status.notes,
        freshness=status.freshness.model_dump(mode="json"),
        strays=[{"source_file": name, "rows": rows} for name, rows in status.strays.items()],
        behind=[{"day": day and str(day), "why": why} for day, why in status.behind.items()],
    )


def _line(plan: DayPlan, behind: bool) -> Line:
    if (state := plan.state) is None:
        waiting = plan.unavailable.message if plan.unavailable else "not built yet"
        return Line(plan.day, plan.status, "no rows are expected" if plan.empty else waiting)
    notes = plan.messages
    if state.rollback:
        notes.append(rollback_note(state.rollback))
    elif state.blocked_by:
        notes.append(f"{'was blocked ' if plan.reasons else ''}by {', '.join(state.blocked_by)}")
    if state.left_behind:
        notes.append(f"stale: {', '.join(state.left_behind)}")
    if behind:
        notes.append("behind at the destination")
    note = "; ".join(notes) or warnings_note(state.warnings, state.waived)
    return Line(plan.day, plan.status, note, state.total_rows, state.rows_passed)
