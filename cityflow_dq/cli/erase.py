"""`erase`: remove a person's rows from the home and its destination, and say what is out of reach."""

from cityflow_dq.actions.erase import erase
from cityflow_dq.cli import output
from cityflow_dq.delivery.destinations.follower import deliver
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.store.workspace import Workspace
from cityflow_dq.wording import counted


def erase_and_show(
    dataset: Dataset, column: str, value: str, reason: str, by: str, *, dry_run: bool, as_json: bool
) -> int:
    erased, errors = erase(dataset, column, value, reason, by, dry_run=dry_run), []
    if not dry_run:
        with Workspace(dataset.home) as workspace:
            errors = deliver(dataset, workspace)
    if as_json:
        output.print_json(erased.model_dump(mode="json") | {"undelivered": errors})
    else:
        rows = f"{counted(erased.rows, 'row')} and {counted(erased.strays, 'stray')}"
        days = f" of {dataset.contract.grain.describe(erased.partitions)}" if any(erased.partitions) else ""
        output.say(
            f"{'Would erase' if dry_run else 'Erased'} {rows}, from {counted(erased.builds, 'build')}{days}."
        )
        output.say(
            "Nothing was changed." if dry_run else f"Rows with this {erased.column} stay out from now on."
        )
        output.notes(erased.notes)
        output.say("Out of reach:")
        for place in erased.out_of_reach:
            output.say(f"  - {place}")
    for message in errors:
        output.error(message)
    return 2 if errors else 0
