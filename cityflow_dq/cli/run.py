"""`run`: build partitions, and say what happened to each."""

from collections import Counter
from collections.abc import Sequence

from cityflow_dq.cli import output
from cityflow_dq.cli.partitions import (
    TableRow,
    hold_note,
    show_next_steps,
    show_partitions,
    show_waiting,
    warnings_note,
)
from cityflow_dq.orchestration.launch import RunOutcome, run_partitions
from cityflow_dq.partitions import Partition, label
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import HeldBack
from cityflow_dq.results import Changes, Report, Status, Total, add_totals
from cityflow_dq.wording import counted

_MOST_DETAILED = 5  # blocked or warned partitions, and errors; more would push the table off the screen
_MOST_REASONS = 3  # for rebuilding, to keep them on one line


def run_and_show(
    dataset: Dataset, partitions: list[Partition] | None, force: bool, dask: str | None, as_json: bool
) -> int:
    with output.progress() as on_progress:
        outcome = run_partitions(dataset, partitions, force=force, dask_address=dask, on_progress=on_progress)
    if as_json:
        output.print_reports(outcome.reports, [*outcome.notes, *outcome.problems, *outcome.undelivered])
    elif outcome.reports:
        show_outcome(dataset, outcome)
    else:
        if dataset.source_place.startswith("http") and not dataset.home.cache.exists():
            output.say("Nothing has been downloaded yet. Name a day or a month: cityflow-dq run 2024-01")
        elif not outcome.problems:
            noun = dataset.contract.partition
            output.say(f"Nothing to build: every {noun} that the source has is up to date.")
        output.notes(outcome.notes)
    # Data that is not due yet is no error.
    unavailable = [why for why in outcome.unavailable.values() if not why.waiting]
    messages = list(dict.fromkeys(why.message for why in unavailable))
    output.errors([*messages[:_MOST_DETAILED], *outcome.problems, *outcome.undelivered])
    if outcome.undelivered or any(not isinstance(why, HeldBack) for why in unavailable):
        return 2
    is_blocked = any(report.status == "blocked" for report in outcome.reports)
    return 1 if is_blocked or outcome.problems or unavailable else 0


def show_outcome(dataset: Dataset, outcome: RunOutcome) -> None:
    """Print a run's table of partitions, what changed, what went wrong, and what to do next."""
    contract, reports = dataset.contract, outcome.reports
    show_partitions(contract.grain, [_table_row(report, outcome) for report in reports])
    changes = [each.changes for each in reports if each.changes and each.partition not in outcome.unavailable]
    if changes:
        _show_changes(contract.grain.length, changes)
    output.notes([*outcome.notes, *(note for report in reports for note in report.notes)])
    blocked = [report for report in reports if report.status == "blocked"]
    warned = [report for report in reports if report.status == "published" and report.with_status("warn")]
    if worst := [*warned, *blocked][-_MOST_DETAILED:]:
        for report in sorted(worst, key=lambda report: report.partition):
            _show_problems(report)
        show_next_steps(dataset, worst[-1].partition, "\nTo see why")
    show_waiting(dataset, [report.partition for report in reports if report.waiting])


def _table_row(report: Report, outcome: RunOutcome) -> TableRow:
    def checks_that(status: Status) -> list[str]:
        return [result.name for result in report.with_status(status)]

    if why := outcome.unavailable.get(report.partition):
        cause = "held back" if isinstance(why, HeldBack) else "no source"
        return TableRow(report.partition, report.status, why.message if why.waiting else cause)
    if report.rollback:
        note = hold_note(report.rollback, report.waiting)
    elif failed := checks_that("fail"):
        note = f"by {', '.join(failed)}"
    else:
        note = warnings_note(checks_that("warn"), checks_that("waived"))
    return TableRow(report.partition, report.status, note, report.total_rows, report.rows_passed)


def _show_problems(report: Report) -> None:
    verb = "is blocked" if report.status == "blocked" else "warns"
    output.say(f"\n{label(report.partition)} {verb}", "bold")
    for result in [*report.with_status("fail"), *report.with_status("warn")]:
        output.say(f"  {result.status}  {result.name}: {result.message}")
        if result.finding:
            output.say(f"        {result.finding}")
    if report.status == "blocked" and report.stale:
        output.say("  What was published before is kept, and marked stale.")


def _show_changes(noun: str, changes: Sequence[Changes]) -> None:
    """Say why partitions were rebuilt, and how their rows and totals changed."""
    reasons = Counter(reason for each in changes for reason in each.reasons)
    why = "; ".join(reason for reason, _ in reasons.most_common(_MOST_REASONS))
    output.say(f"Rebuilt {counted(len(changes), noun)}: {why}.")
    differences: dict[str, Total] = {"rows": float(sum(each.total_rows for each in changes))}
    for each in changes:
        for name, total in each.totals.items():
            differences[name] = add_totals(differences.get(name, 0.0), total)
    released = sum(each.released or 0 for each in changes)
    quarantined = sum(each.newly_quarantined or 0 for each in changes)
    if moved := [f"{name} {output.total(by, '+')}" for name, by in differences.items() if by]:
        output.say(f"Change: {', '.join(moved)}.")
    if released or quarantined:
        output.say(
            f"Released from quarantine: {counted(released, 'row')}. Newly quarantined: {quarantined:,}."
        )
