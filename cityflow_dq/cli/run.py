"""`run`: build days, and say what happened to each."""

from collections import Counter
from collections.abc import Sequence

from cityflow_dq.cli import output
from cityflow_dq.cli.days import Line, hold_note, show_days, show_next_steps, show_waiting, warnings_note
from cityflow_dq.orchestration.launch import RunOutcome, run_partitions
from cityflow_dq.partitions import Partition, label
from cityflow_dq.pipeline.commands import commands_for
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import HeldBack
from cityflow_dq.results import Changes, Report, Total, add_totals
from cityflow_dq.wording import counted

DETAILED_DAYS = 5


def run_and_show(
    dataset: Dataset, partitions: list[Partition] | None, force: bool, dask: str | None, as_json: bool
) -> int:
    with output.progress() as on_progress:
        outcome = run_partitions(dataset, partitions, force=force, dask_address=dask, on_progress=on_progress)
    undelivered = outcome.undelivered
    if as_json:
        output.print_days(outcome.reports, [*outcome.notes, *outcome.problems, *undelivered])
    elif outcome.reports:
        show_outcome(dataset, outcome)
    else:
        if dataset.source_place.startswith("http") and not dataset.home.cache.exists():
            output.say("Nothing has been downloaded yet. Name a day or a month: cityflow-dq run 2024-01")
        elif not outcome.problems:
            output.say(
                f"Nothing to build: every {dataset.contract.partition} that the source has is up to date."
            )
        output.notes(outcome.notes)
    unavailable = list(dict.fromkeys(why.message for why in outcome.unavailable.values() if not why.waiting))
    for error in [*unavailable[:5], *outcome.problems, *undelivered]:
        output.error(error)
    if undelivered or not all(
        why.waiting or isinstance(why, HeldBack) for why in outcome.unavailable.values()
    ):
        return 2
    blocked = any(report.status == "blocked" for report in outcome.reports)
    return int(blocked or bool(outcome.problems or unavailable))


def show_outcome(dataset: Dataset, outcome: RunOutcome) -> None:
    reports = outcome.reports
    show_days(dataset.contract.grain, [_line(report, outcome) for report in reports])
    _show_changes(
        dataset.contract.partition if dataset.contract.time_column else "table",
        [
            report.changes
            for report in reports
            if report.changes and report.partition not in outcome.unavailable
        ],
    )
    output.notes([*outcome.notes, *(note for report in reports for note in report.notes)])
    blocked = [report for report in reports if report.status == "blocked"]
    warned = [report for report in reports if report.status == "published" and report.with_status("warn")]
    detailed = sorted([*warned, *blocked][-DETAILED_DAYS:], key=lambda report: report.partition)
    for report in detailed:
        _show_attention(report)
    if detailed:
        day = (blocked or warned)[-1].partition
        output.say(f"\nTo see why: {commands_for(dataset)('explain', day)}")
        show_next_steps(dataset, day)
    show_waiting(dataset, [report.partition for report in reports if report.waiting])


def _line(report: Report, outcome: RunOutcome) -> Line:
    if why := outcome.unavailable.get(report.partition):
        return Line(
            report.partition,
            report.status,
            why.message if why.waiting else "held back" if isinstance(why, HeldBack) else "no source",
        )
    names = {
        status: [each.name for each in report.with_status(status)] for status in ("fail", "warn", "waived")
    }
    note = (
        f"by {', '.join(names['fail'])}" if names["fail"] else warnings_note(names["warn"], names["waived"])
    )
    note = hold_note(report.rollback, report.waiting) if report.rollback else note
    return Line(report.partition, report.status, note, report.total_rows, report.rows_passed)


def _show_attention(report: Report) -> None:
    output.say(
        f"\n{label(report.partition)} {'is blocked' if report.status == 'blocked' else 'warns'}", "bold"
    )
    for result in [*report.with_status("fail"), *report.with_status("warn")]:
        output.say(f"  {result.status}  {result.name}: {result.message}")
        if result.finding:
            output.say(f"        {result.finding}")
    if report.status == "blocked" and report.stale:
        output.say("  What was published before is kept, and marked stale.")


def _show_changes(noun: str, changes: Sequence[Changes]) -> None:
    if not changes:
        return
    reasons = Counter(reason for each in changes for reason in each.reasons)
    why = "; ".join(reason for reason, _ in reasons.most_common(3))
    output.say(f"Rebuilt {counted(len(changes), noun)}: {why}.")
    differences: dict[str, Total] = {"rows": float(sum(each.total_rows for each in changes))}
    for each in changes:
        differences |= {
            name: add_totals(differences.get(name, 0.0), total) for name, total in each.totals.items()
        }
    released = sum(each.released or 0 for each in changes)
    held = sum(each.newly_quarantined or 0 for each in changes)
    if moved := [f"{name} {output.total(by, '+')}" for name, by in differences.items() if by]:
        output.say(f"Change: {', '.join(moved)}.")
    if released or held:
        output.say(f"Released from quarantine: {counted(released, 'row')}. Newly quarantined: {held:,}.")
