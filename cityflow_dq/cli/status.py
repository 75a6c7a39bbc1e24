"""`status`: each day's state, and what is stale and why."""

from datetime import date

from cityflow_dq.cli import output
from cityflow_dq.cli.days import Line, show_days, warnings_note
from cityflow_dq.monitor.freshness import freshness
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.status import current_text, dataset_status, stored_report


def show_status(dataset: Dataset, days: list[date] | None, as_json: bool) -> None:
    overview = dataset_status(dataset, days)
    plans, fresh = overview.plans, freshness(dataset.contract, overview.index)
    if as_json:
        reports = (
            current_text(overview.index, plan) or stored_report(overview.index, plan) for plan in plans
        )
        output.print_days(reports, overview.notes, freshness=fresh.model_dump(mode="json"))
        return
    if plans:
        show_days([_line(plan) for plan in plans], every_day=days is not None and len(days) <= 366)
    else:
        output.say(f"{output.short(dataset.home.root)} has no days yet. Build some with `cityflow-dq run`.")
    if fresh.status != "not_evaluated":
        output.say(f"Freshness: {fresh.message}.", "yellow" if fresh.status == "warn" else None)
    for note in overview.notes:
        output.say(f"Note: {note}", "dim")
    if any(plan.needs_build for plan in plans):
        output.say(f"To bring them up to date: {output.command('run', dataset.home.root)}")


def _line(plan: DayPlan) -> Line:
    status, state = plan.status, plan.state
    if state is None:
        waiting = plan.unavailable.message if plan.unavailable else "not built yet"
        return Line(plan.day, status, waiting)
    notes = list(plan.reasons)
    if state.blocked_by:
        notes.append(f"{'was blocked ' if plan.reasons else ''}by {', '.join(state.blocked_by)}")
    if state.left_behind:
        notes.append(f"stale: {', '.join(state.left_behind)}")
    note = "; ".join(notes) or warnings_note(state.warnings, state.waived)
    return Line(plan.day, status, note, state.total_rows, state.rows_passed)
