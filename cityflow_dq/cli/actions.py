"""`rollback`, `release`, `ack` and `erase`: take an action, pass it on, and say what it did."""

from contextlib import suppress

from cityflow_dq.actions.ack import acknowledge, describe_ack
from cityflow_dq.actions.erase import erase
from cityflow_dq.actions.next_steps import NextSteps
from cityflow_dq.actions.release import describe_release, release
from cityflow_dq.actions.rollback import describe_rollback, roll_back
from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options
from cityflow_dq.delivery.destinations.follower import deliver
from cityflow_dq.errors import CityFlowError, SourceError
from cityflow_dq.orchestration.followers import finish_run
from cityflow_dq.orchestration.launch import run_partitions
from cityflow_dq.partitions import label
from cityflow_dq.pipeline.periods import one_partition
from cityflow_dq.pipeline.run import Run
from cityflow_dq.report import refresh_saved_reports
from cityflow_dq.results import Report
from cityflow_dq.store.workspace import Workspace
from cityflow_dq.wording import counted


def roll_back_and_show(
    options: Options, day: str | None, reason: str, by: str, *, to: str | None, withdraw: bool
) -> int:
    dataset = options.dataset
    partition = one_partition(dataset, day, "roll back")
    report = roll_back(dataset, partition, reason, by, to=to, withdraw=withdraw)
    text = f"{describe_rollback(report)}\nTo end the hold: {NextSteps(dataset).release(partition).command}"
    return _pass_on_and_show(options, report, "rollback", text)


def release_and_show(options: Options, day: str | None, reason: str, by: str) -> int:
    report = release(options.dataset, one_partition(options.dataset, day, "release"), reason, by)
    return _pass_on_and_show(options, report, "release", describe_release(report))


def _pass_on_and_show(options: Options, report: Report, action: str, text: str) -> int:
    """Run the partition, which updates Dagster, the destination and the alerts. Return the exit status."""
    dataset = options.dataset
    try:
        outcome = run_partitions(dataset, [report.partition], source_notes=False)
        notes, errors = outcome.notes, outcome.undelivered
        notes += [f"{label(each.partition)}: {each.waiting}." for each in outcome.reports if each.waiting]
    except CityFlowError as error:
        message = f"The {action} holds, but Dagster learns of it only at the next run. {error}"
        # A home in a bucket is also used from machines that do not have its source.
        is_expected = isinstance(error, SourceError) and not dataset.home.is_folder
        notes, errors = ([message], []) if is_expected else ([], [message])
        # A source that is down must not leave the bad rows at the destination.
        with suppress(CityFlowError), Run(dataset) as run:
            finish_run(run)
            notes += run.notes
            errors += run.undelivered
    if options.as_json:
        output.print_reports([report], [*notes, *errors])
    else:
        output.say(text)
        output.notes(notes)
    return output.errors(errors)


def acknowledge_and_show(
    options: Options, check: str, day: str | None, reason: str, by: str, *, until: str | None, expected: bool
) -> None:
    incident = acknowledge(options.dataset, check, day, reason=reason, by=by, until=until, expected=expected)
    refresh_saved_reports(options.dataset)
    if options.as_json:
        output.print_json(incident.model_dump(mode="json"))
    else:
        output.say("\n".join(describe_ack(incident)))


def erase_and_show(options: Options, column: str, value: str, reason: str, by: str, *, dry_run: bool) -> int:
    dataset = options.dataset
    erased = erase(dataset, column, value, reason, by, dry_run=dry_run)
    errors = []
    if not dry_run:
        with Workspace(dataset.home) as workspace:
            errors = deliver(dataset, workspace)
    if options.as_json:
        output.print_json(erased.model_dump(mode="json") | {"undelivered": errors})
        return output.errors(errors)
    rows = f"{counted(erased.rows, 'row')} and {counted(erased.strays, 'stray')}"
    builds = counted(erased.builds, "build")
    if any(erased.partitions):
        builds += f" of {dataset.contract.grain.describe(erased.partitions)}"
    if dry_run:
        output.say(f"Would erase {rows}, from {builds}.\nNothing was changed.")
    else:
        output.say(f"Erased {rows}, from {builds}.\nRows with this {erased.column} stay out from now on.")
    output.notes(erased.notes)
    output.say("\n  - ".join(["Out of reach:", *erased.out_of_reach]))
    return output.errors(errors)
