"""`status`: each partition's state, and what is stale and why."""

from collections.abc import Mapping

from cityflow_dq.cli import output
from cityflow_dq.cli.days import Line, hold_note, show_days, show_next_steps, show_waiting, warnings_note
from cityflow_dq.delivery.destinations.follower import behind
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.commands import commands_for
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.status import DatasetStatus, dataset_status
from cityflow_dq.wording import counted

_MOST_LISTED = 366  # partitions that were asked for by name, each on its own line


def show_status(dataset: Dataset, partitions: list[Partition] | None, as_json: bool) -> int:
    status = dataset_status(dataset, partitions)
    undelivered = behind(dataset, status.state.among(partitions))
    if as_json:
        _print_json(status, undelivered)
        return 0
    plans, fresh, home = status.with_gaps, status.freshness, dataset.home
    if plans:
        lines = [_line(plan, plan.partition in undelivered) for plan in plans]
        show_days(
            dataset.contract.grain,
            lines,
            every_day=partitions is not None and len(partitions) <= _MOST_LISTED,
        )
    elif inside := [output.short(each) for each in map(home.child, home.store.folders()) if each.exists]:
        output.say(f"{output.short(home)} holds other homes. Give --home: {', '.join(inside)}.")
    else:
        output.say(
            f"{output.short(home)} has no {dataset.contract.partition}s yet. Build some with `cityflow-dq run`."
        )
    if fresh.status != "not_evaluated":
        output.say(
            f"Freshness: {fresh.message}.",
            "yellow" if fresh.status == "warn" and not fresh.backfill else None,
        )
    for why in dict.fromkeys(undelivered.values()):
        output.say(f"Behind: {why}", "yellow")
    output.notes(
        [*(plan.unavailable.message for plan in plans if plan.refused and plan.unavailable), *status.notes]
    )
    show_waiting(dataset, [plan.partition for plan in plans if plan.stored and plan.stored.waiting])
    if blocked := [plan.partition for plan in plans if plan.status == "blocked"]:
        output.say(
            f"To see why {blocked[-1] or 'the table'} is blocked: {commands_for(dataset)('explain', blocked[-1])}"
        )
        show_next_steps(dataset, blocked[-1])
    if undelivered or any(plan.needs_build and plan.status != "empty" for plan in plans):
        output.say(f"To bring them up to date: {commands_for(dataset)('run')}")
    return 0


def _print_json(status: DatasetStatus, undelivered: Mapping[Partition, str]) -> None:
    output.print_days(
        map(status.report_json, status.with_gaps),
        status.notes,
        freshness=status.freshness.model_dump(mode="json"),
        strays=[{"source_file": name, "rows": rows} for name, rows in status.strays.items()],
        behind=[
            {"day": key[:10] or None, "partition": key or None, "why": why}
            for key, why in undelivered.items()
        ],
    )


def _line(plan: Plan, is_behind: bool) -> Line:
    if (stored := plan.stored) is None:
        waiting = plan.unavailable.message if plan.unavailable else "not built yet"
        return Line(plan.partition, plan.status, "no rows are expected" if plan.empty else waiting)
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
    return Line(plan.partition, plan.status, note, stored.current.total_rows, stored.current.rows_passed)
