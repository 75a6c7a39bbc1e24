"""`rollback`: move a day's pointer, and tell Dagster, the destination and the alerts."""

from contextlib import suppress

from cityflow_dq.alerts.notify import after_run
from cityflow_dq.cli import output
from cityflow_dq.cli.options import days_of
from cityflow_dq.errors import CityFlowError, UsageError
from cityflow_dq.orchestration.launch import run_days
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.replay import dataset_conflicts
from cityflow_dq.pipeline.rollback import UNBUILT_SOURCE, roll_back
from cityflow_dq.pipeline.run import Run
from cityflow_dq.store.index import Index
from cityflow_dq.wording import counted


def roll_back_and_show(
    dataset: Dataset,
    day_text: str | None,
    reason: str,
    by: str,
    to: str | None,
    withdraw: bool,
    as_json: bool,
) -> int:
    days = days_of(dataset, day_text)
    if dataset.contract.time_column and len(days or ()) != 1:
        raise UsageError("Name the one day to roll back, such as 2024-01-15.")
    report = roll_back(dataset, days[0] if days else None, reason, by, to=to, withdraw=withdraw)
    try:
        outcome = run_days(dataset, days, source_notes=False)
        notes, errors = outcome.notes, outcome.undelivered
    except CityFlowError as error:
        notes, errors = [], [f"The rollback holds, but Dagster learns of it only at the next run. {error}"]
        # A source that is down must not leave the bad rows at the destination.
        with suppress(CityFlowError), Run(dataset) as run:
            run.finish()
            notes, errors = after_run(dataset, run.workspace, []), [*errors, *run.undelivered]
    notes = [*dataset_conflicts(dataset, report.day), *notes]
    if as_json:
        output.print_days([report], [*notes, *errors])
    else:
        day = report.day or "The table"
        if withdraw:
            output.say(f"{day} is withdrawn: its clean rows and summaries are out of service.")
        else:
            rows = counted(report.rows_passed, "clean row")
            output.say(f"{day} is back at the build {report.build_id}, with {rows}.")
        state = Index(dataset.home).state(report.day)
        inputs = "source rows" if state and state.rejects_source else "inputs or its contract"
        output.say(f"This holds until its {inputs} change, or it is run with --force.")
        output.notes([*(note for note in report.notes if note == UNBUILT_SOURCE), *notes])
    for message in errors:
        output.error(message)
    return 2 if errors else 0
