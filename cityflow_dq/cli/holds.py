"""`rollback` and `release`: change what a partition serves, and tell Dagster, the destination and the alerts."""

from contextlib import suppress

from cityflow_dq.actions.next_steps import NextSteps
from cityflow_dq.actions.release import describe_release, release
from cityflow_dq.actions.rollback import describe_rollback, roll_back
from cityflow_dq.cli import output
from cityflow_dq.errors import CityFlowError, SourceError
from cityflow_dq.orchestration.aftermath import finish_run
from cityflow_dq.orchestration.launch import run_partitions
from cityflow_dq.partitions import label
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.periods import one_partition
from cityflow_dq.pipeline.run import Run
from cityflow_dq.results import Report


def roll_back_and_show(
    dataset: Dataset, typed: str | None, reason: str, by: str, to: str | None, withdraw: bool, as_json: bool
) -> int:
    report = roll_back(
        dataset, one_partition(dataset, typed, "roll back"), reason, by, to=to, withdraw=withdraw
    )
    lines = [
        describe_rollback(report),
        f"To end the hold: {NextSteps(dataset).release(report.partition).command}",
    ]
    return _follow_and_show(dataset, report, "rollback", lines, as_json)


def release_and_show(dataset: Dataset, typed: str | None, reason: str, by: str, as_json: bool) -> int:
    report = release(dataset, one_partition(dataset, typed, "release"), reason, by)
    return _follow_and_show(dataset, report, "release", [describe_release(report)], as_json)


def _follow_and_show(dataset: Dataset, report: Report, action: str, lines: list[str], as_json: bool) -> int:
    """Run the partition, which brings every follower up to date, and give the exit status."""
    try:
        outcome = run_partitions(dataset, [report.partition], source_notes=False)
        notes, errors = outcome.notes, outcome.undelivered
        notes += [f"{label(each.partition)}: {each.waiting}." for each in outcome.reports if each.waiting]
    except CityFlowError as error:
        notes, errors = [], [f"The {action} holds, but Dagster learns of it only at the next run. {error}"]
        if isinstance(error, SourceError) and not dataset.home.is_folder:  # not every machine has the source
            notes, errors = errors, []
        # A source that is down must not leave the bad rows at the destination.
        with suppress(CityFlowError), Run(dataset) as run:
            finish_run(run)
            notes, errors = [*notes, *run.notes], [*errors, *run.undelivered]
    if as_json:
        output.print_days([report], [*notes, *errors])
    else:
        for line in lines:
            output.say(line)
        output.notes(notes)
    for message in errors:
        output.error(message)
    return 2 if errors else 0
