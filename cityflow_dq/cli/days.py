"""The table of days that `run`, `status` and `demo` print."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cityflow_dq.cli import output
from cityflow_dq.results import Day, Rollback
from cityflow_dq.wording import counted

EVERY_DAY_UP_TO = 31
MAX_LINES = 40


@dataclass(frozen=True)
class Line:
    """A day, or a stretch of days in the same state."""

    day: Day
    status: str
    note: str = ""
    rows: int | None = None
    clean: int = 0
    last: Day = None

    def cells(self) -> list[object]:
        label = f"{self.day} to {self.last}" if self.last else self.day or "the table"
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


def rollback_note(rollback: Rollback) -> str:
    return f"{'' if rollback.withdrawn else 'rolled back '}by {rollback.by}: {rollback.reason}"


def show_days(lines: Sequence[Line], *, every_day: bool = False) -> None:
    """Print the days. A long range is told in stretches, and of those only the latest."""
    short = every_day or len(lines) <= EVERY_DAY_UP_TO
    shown = _stretches(lines, only_missing=short)
    if not short and len(shown) > MAX_LINES:
        output.say(f"Before {shown[-MAX_LINES].day}: name the days or months to see them.", "dim")
        shown = shown[-MAX_LINES:]
    numbers = ["rows", "clean", "quarantined", "pass rate"]
    output.table(["day", "status", *numbers, ""], (line.cells() for line in shown), numbers=numbers)
    counts = Counter(line.status for line in lines)
    if lines[0].day:
        output.say(
            f"\n{counted(len(lines), 'day')}: {', '.join(f'{n:,} {word}' for word, n in counts.items())}."
        )


def _stretches(lines: Sequence[Line], only_missing: bool) -> list[Line]:
    merged: list[Line] = []
    for line in lines:
        previous = merged[-1] if merged else None
        if (
            previous
            and _continues(previous, line)
            and (line.status in ("missing", "empty") or not only_missing)
        ):
            rows = (previous.rows or 0) + (line.rows or 0)
            merged[-1] = replace(previous, last=line.day, rows=rows, clean=previous.clean + line.clean)
        else:
            merged.append(line)
    return merged


def _continues(stretch: Line, line: Line) -> bool:
    end = stretch.last or stretch.day
    follows = end is not None and line.day is not None and (line.day - end).days == 1
    return follows and (stretch.status, stretch.note) == (line.status, line.note)
