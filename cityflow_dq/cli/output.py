"""Print text, tables, JSON, progress and errors. Text from the data is never read as markup."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import typer

from cityflow_dq.errors import CityFlowError
from cityflow_dq.secrets import mask
from cityflow_dq.wording import counted

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

    from cityflow_dq.results import Report, Total

_STYLES = {
    **dict.fromkeys(("pass", "passed", "published"), "green"),
    **dict.fromkeys(("warn", "warned", "stale", "withdrawn"), "yellow"),
    **dict.fromkeys(("fail", "blocked"), "bold red"),
    **dict.fromkeys(("not_evaluated", "unchanged", "missing", "empty", "expired"), "dim"),
    **dict.fromkeys(("waived", "quarantined"), "cyan"),
}
_NOTES_SHOWN = 10  # more would push the result off the screen
_PIPE_WIDTH = 200  # characters, so that tables in a log are not wrapped
_INTERRUPTED = 130  # the shell's exit status for Ctrl-C
_NOTE_ABOUT_FILE = re.compile(r"(?P<file>\S[^:]*\.\w{2,8}): (?P<note>.*)", re.DOTALL)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@cache
def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal or "COLUMNS" in os.environ else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def printable(value: object) -> str:
    """Spell out control characters, so that data cannot send escape codes to the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def total(value: Total, sign: str = "") -> str:
    """Format a total, with every digit of a decimal. A `sign` of + marks a positive one."""
    digits = "f" if isinstance(value, Decimal) else ".15g"
    return format(value, f"{sign},{digits}")


def status(word: str) -> Text:
    from rich.text import Text

    return Text(word.replace("_", " "), style=_STYLES.get(word, ""))


def say(line: str = "", style: str | None = None) -> None:
    console().print(printable(line), style=style, soft_wrap=True)


def notes(lines: Iterable[str]) -> None:
    """Print the first few notes. One that is the same for many files is printed once."""
    files_by_note: dict[str, list[str]] = {}
    for line in dict.fromkeys(lines):
        if match := _NOTE_ABOUT_FILE.fullmatch(line):
            files_by_note.setdefault(match["note"], []).append(match["file"])
        else:
            files_by_note.setdefault(line, [])
    for note, files in list(files_by_note.items())[:_NOTES_SHOWN]:
        others = f" and {counted(len(files) - 1, 'other file')}" if len(files) > 1 else ""
        say(f"Note: {files[0]}{others}: {note}" if files else f"Note: {note}", "dim")
    if len(files_by_note) > _NOTES_SHOWN:
        say(f"And {counted(len(files_by_note) - _NOTES_SHOWN, 'more note')}, which --json lists.", "dim")


def errors(messages: Sequence[str]) -> int:
    """Print error messages, and return the exit status: 2 if there are any, or else 0."""
    for message in messages:
        print(printable(mask(f"Error: {message}")), file=sys.stderr)
    return 2 if messages else 0


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, numbers: Sequence[str] = ()) -> None:
    """Print a table, with the columns named in `numbers` right-aligned."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        justify: Literal["left", "right"] = "right" if header in numbers else "left"
        shown.add_column(Text(printable(header)), justify=justify, overflow="fold")
    for row in rows:
        shown.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    console().print(shown)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_reports(reports: Iterable[Report | str], notes: Sequence[str], **more: object) -> None:
    """Print reports as JSON, one at a time to save memory. A string is a report that is already JSON."""
    print('{"days": [', end="")
    for n, report in enumerate(reports):
        text = report if isinstance(report, str) else report.model_dump_json()
        if not text.isascii():  # so that no console's encoding can garble it
            text = json.dumps(json.loads(text))
        print(",\n" if n else "\n", text, end="")
    print("\n],", json.dumps({"notes": notes, **more})[1:])


def short_path(place: object) -> str:
    """Write a path relative to the working folder, if it lies inside it."""
    path = Path(str(place))
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else place)


@contextmanager
def progress() -> Iterator[Callable[[str, int, int | None], None] | None]:
    """Show a progress bar for each label, on a terminal only."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=console(stderr=True), transient=True, redirect_stdout=False) as bars:

        def update(label: str, done: int, total: int | None) -> None:
            if label not in tasks:
                tasks[label] = bars.add_task(printable(label))
            bars.update(tasks[label], completed=done, total=total)

        yield update


@contextmanager
def reporting_errors(as_json: bool) -> Iterator[None]:
    """Turn an error into a few lines and an exit status. CITYFLOW_DEBUG=1 lets the traceback through."""
    try:
        yield
        sys.stdout.flush()
    except (typer.Exit, BrokenPipeError):
        raise
    except (Exception, KeyboardInterrupt) as caught:
        if os.environ.get("CITYFLOW_DEBUG"):
            raise
        message, code = _message_and_exit_status(caught)
        message = mask(message)
        print(printable(message if code == _INTERRUPTED else f"Error: {message}"), file=sys.stderr)
        if as_json:
            print_json({"error": message})
        raise typer.Exit(code) from None


def _message_and_exit_status(error: BaseException) -> tuple[str, int]:
    if isinstance(error, CityFlowError):
        return str(error), error.exit_code
    # DuckDB reports a Ctrl-C during a query as an error of its own.
    if isinstance(error, KeyboardInterrupt) or "query interrupted" in str(error).lower():
        return "Interrupted. Every finished partition is kept; run the command again to go on.", _INTERRUPTED
    if isinstance(error, OSError):
        file = f": {error.filename}" if error.filename else ""
        return f"{error.strerror or error}{file}.", 2
    advice = "Run again with CITYFLOW_DEBUG=1 for the traceback, and report it."
    return f"{type(error).__name__}: {str(error)[:500]}\nThis is a fault in CityFlow DQ. {advice}", 2
