"""The table of days that `run`, `status` and `demo` print."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cityflow_dq.actions.next_steps import NextSteps
from cityflow_dq.cli import output
from cityflow_dq.partitions import Grain, Partition
from cityflow_dq.pipeline.commands import commands_for
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.results import Rollback, WaitingBuild
from cityflow_dq.wording import counted

EVERY_DAY_UP_TO = 31
MAX_LINES = 40


@dataclass(frozen=True)
class Line:
    """A partition, or a stretch of them in the same state."""

    partition: Partition
    status: str
    note: str = ""
    rows: int | None = None
    clean: int = 0
    last: Partition = ""

    def cells(self) -> list[object]:
        label = f"{self.partition} to {self.last}" if self.last else self.partition or "the table"
        counts = (
            [f"{self.rows:,}", f"{self.clean:,}", f"{self.rows - self.clean:,}"]
            if self.rows
            else ["", "", ""]
        )
        rate = f"{self.clean / self.rows:.1%}" if self.rows else ""
        return [label, output.status(self.status), *counts, rate, self.note]


def warnings_note(names: Sequence[str], waived: Sequence[str] = ()) -> str:
    parts = (f"{word}: {', '.join(found)}" for word, found in (("warns", names), ("waived", waived)) if found)
    return "; ".join(parts)


def hold_note(rollback: Rollback, waiting: WaitingBuild | None) -> str:
    note = f"{'' if rollback.withdrawn else 'rolled back '}by {rollback.by}: {rollback.reason}"
    return f"{note}; {waiting}" if waiting else note


def show_waiting(dataset: Dataset, partitions: Sequence[Partition]) -> None:
    """Say what can be done about the builds that wait behind holds."""
    if partitions:
        command, latest = commands_for(dataset), partitions[-1]
        output.say(f"{dataset.contract.grain.describe(partitions)}: a newer build is waiting.", "yellow")
        output.say(f"To see how it differs: {command('explain', latest)}")
        show_next_steps(dataset, latest)


def show_next_steps(dataset: Dataset, partition: Partition) -> None:
    for step in NextSteps(dataset).for_partition(partition):
        output.say(f"{step.label}: {step.command}")


def show_days(grain: Grain, lines: Sequence[Line], *, every_day: bool = False) -> None:
    """Print the days. A long range is told in stretches, and of those only the latest."""
    short = every_day or len(lines) <= EVERY_DAY_UP_TO
    shown = _stretches(grain, lines, only_missing=short)
    if not short and len(shown) > MAX_LINES:
        output.say(f"Before {shown[-MAX_LINES].partition}: name the days or months to see them.", "dim")
        shown = shown[-MAX_LINES:]
    numbers = ["rows", "clean", "quarantined", "pass rate"]
    output.table(
        [grain.length if lines[0].partition else "day", "status", *numbers, ""],
        (line.cells() for line in shown),
        numbers=numbers,
    )
    counts = Counter(line.status for line in lines)
    if lines[0].partition:
        output.say(
            f"\n{counted(len(lines), grain.length)}: {', '.join(f'{n:,} {word}' for word, n in counts.items())}."
        )


def _stretches(grain: Grain, lines: Sequence[Line], only_missing: bool) -> list[Line]:
    merged: list[Line] = []
    for line in lines:
        previous = merged[-1] if merged else None
        if (
            previous
            and _continues(grain, previous, line)
            and (line.status in ("missing", "empty") or not only_missing)
        ):
            rows = (previous.rows or 0) + (line.rows or 0)
            merged[-1] = replace(previous, last=line.partition, rows=rows, clean=previous.clean + line.clean)
        else:
            merged.append(line)
    return merged


def _continues(grain: Grain, stretch: Line, line: Line) -> bool:
    end = stretch.last or stretch.partition
    follows = bool(end) and grain.shift(end, 1) == line.partition
    return follows and (stretch.status, stretch.note) == (line.status, line.note)
