"""What `run` and `status` share: going through datasets, their table of partitions, and the advice under it."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from cityflow_dq.actions.next_steps import NextSteps
from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options
from cityflow_dq.errors import CityFlowError
from cityflow_dq.partitions import Grain, Partition
from cityflow_dq.pipeline.commands import commands_for
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.periods import chosen_partitions
from cityflow_dq.pipeline.project import overridden
from cityflow_dq.results import Rollback, WaitingBuild
from cityflow_dq.secrets import mask
from cityflow_dq.wording import counted

_MOST_LISTED_SINGLY = 31  # a month of days; with more, neighbours in the same state share a line
_MOST_LINES = 40  # about a screen


def for_each_dataset(
    options: Options, start: str | None, end: str | None, command: Callable[..., int]
) -> int:
    """Run the command, and return its highest exit status. One dataset's error does not stop the others."""
    as_json = options.as_json
    if not options.is_whole_project:
        dataset = options.dataset
        return command(dataset, chosen_partitions(dataset, start, end), as_json=as_json)
    project = options.open_project(skip_broken=True)
    statuses = []
    chosen = {
        name: chosen_partitions(each, start, end)
        for name, each in project.datasets.items()
        if each.contract.time_column
    }
    for n, name in enumerate([*project.datasets, *project.broken]):
        if as_json:  # each command prints its own value, so write only the object around them
            print("," if n else '{"datasets": {', f"{json.dumps(name)}: ", end="")
        else:
            output.say(f"\n{name}" if n else name, "bold underline")
        try:
            dataset = overridden(project.dataset(name), None, None, {}, options.publish_to)
            statuses.append(command(dataset, chosen.get(name), as_json=as_json))
        except CityFlowError as error:
            output.errors([f"{name}: {error}"])
            statuses.append(error.exit_code)
            if as_json:
                output.print_json({"error": mask(str(error))})
    if as_json:
        print("}}")
    return max(statuses)


@dataclass(frozen=True)
class TableRow:
    """A partition, or a stretch of them in the same state."""

    partition: Partition
    status: str
    note: str = ""
    rows: int = 0
    clean: int = 0
    last: Partition = ""  # the end of a stretch

    def cells(self) -> list[object]:
        label = f"{self.partition} to {self.last}" if self.last else self.partition or "the table"
        figures = ["", "", "", ""]
        if self.rows:
            counts = self.rows, self.clean, self.rows - self.clean
            # Never round up to 100% while a row is in quarantine.
            pass_rate = 1 if self.clean == self.rows else min(self.clean / self.rows, 0.999)
            figures = [*(f"{count:,}" for count in counts), f"{pass_rate:.1%}"]
        return [label, output.status(self.status), *figures, self.note]


def warnings_note(warned: Sequence[str], waived: Sequence[str]) -> str:
    checks = {"warns": warned, "waived": waived}
    return "; ".join(f"{word}: {', '.join(names)}" for word, names in checks.items() if names)


def hold_note(rollback: Rollback, waiting: WaitingBuild | None) -> str:
    note = f"{'' if rollback.withdrawn else 'rolled back '}by {rollback.by}: {rollback.reason}"
    return f"{note}; {waiting}" if waiting else note


def show_waiting(dataset: Dataset, partitions: Sequence[Partition]) -> None:
    """Say what can be done about the builds that wait behind holds."""
    if partitions:
        output.say(f"{dataset.contract.grain.describe(partitions)}: a newer build is waiting.", "yellow")
        show_next_steps(dataset, partitions[-1], "To see how it differs")


def show_next_steps(dataset: Dataset, partition: Partition, lead_in: str) -> None:
    """Print the command that explains a partition, after `lead_in`, and then each action that suits it."""
    output.say(f"{lead_in}: {commands_for(dataset)('explain', partition)}")
    for step in NextSteps(dataset).for_partition(partition):
        output.say(f"{step.label}: {step.command}")


def show_partitions(grain: Grain, rows: Sequence[TableRow], *, list_all: bool = False) -> None:
    """Print the table. Unless `list_all` is set, a long range is merged into stretches and cut to the latest."""
    list_all = list_all or len(rows) <= _MOST_LISTED_SINGLY
    shown = _merged(grain, rows, only_unbuilt=list_all)
    if not list_all and len(shown) > _MOST_LINES:
        shown = shown[-_MOST_LINES:]
        output.say(f"To see the {grain.length}s before {shown[0].partition}, give START and END.", "dim")
    numbers = ["rows", "clean", "quarantined", "pass rate"]
    heading = "" if grain.is_whole_table else grain.length
    output.table([heading, "status", *numbers, ""], (row.cells() for row in shown), numbers=numbers)
    if not grain.is_whole_table:
        counts = Counter(row.status for row in rows)
        by_status = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        output.say(f"\n{counted(len(rows), grain.length)}: {by_status}.")


def _merged(grain: Grain, rows: Sequence[TableRow], only_unbuilt: bool) -> list[TableRow]:
    """Merge consecutive partitions that have the same status and note."""
    stretches = [[rows[0]]]
    for before, row in pairwise(rows):
        is_same = (before.status, before.note) == (row.status, row.note)
        may_merge = row.status in ("missing", "empty") or not only_unbuilt
        if is_same and may_merge and grain.shift(before.partition, 1) == row.partition:
            stretches[-1].append(row)
        else:
            stretches.append([row])
    return list(map(_added_up, stretches))


def _added_up(stretch: Sequence[TableRow]) -> TableRow:
    rows, clean = sum(row.rows for row in stretch), sum(row.clean for row in stretch)
    return replace(stretch[0], last=stretch[-1].partition if stretch[1:] else "", rows=rows, clean=clean)
