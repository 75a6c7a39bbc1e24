"""Printing: text stays text, JSON stands alone on standard output, and an error is a few lines."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import typer

from cityflow_dq.errors import CityFlowError, UsageError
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
_NOTES_SHOWN = 10
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@cache
def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal or "COLUMNS" in os.environ else 200
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def printable(value: object) -> str:
    """Spell out control characters, so that data cannot send escape codes to the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def total(value: Total, sign: str = "") -> str:
    """Spell a total. A decimal keeps every digit."""
    return f"{value:{sign},{'f' if isinstance(value, Decimal) else '.15g'}}"


def status(word: str) -> Text:
    from rich.text import Text

    return Text(word.replace("_", " "), style=_STYLES.get(word, ""))


def say(line: str = "", style: str | None = None) -> None:
    console().print(printable(line), style=style, soft_wrap=True)


def notes(lines: Iterable[str]) -> None:
    """Print each note once, although it was made of many files, and only the first few."""
    files: dict[str, list[str]] = {}
    for line in dict.fromkeys(lines):
        named = re.fullmatch(r"(\S[^:]*\.\w{2,8}): (.*)", line, re.DOTALL)
        files.setdefault(named[2] if named else line, []).extend([named[1]] if named else [])
    for note, names in list(files.items())[:_NOTES_SHOWN]:
        others = f" and {counted(len(names) - 1, 'other file')}" if names[1:] else ""
        say(f"Note: {names[0]}{others}: {note}" if names else f"Note: {note}", "dim")


def error(message: str) -> None:
    print(printable(mask(f"Error: {message}")), file=sys.stderr)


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


def print_days(reports: Iterable[Report | str], notes: Sequence[str], **more: object) -> None:
    """Print reports as JSON, one at a time so that years of them are never held. A string is JSON already."""
    print('{"days": [', end="")
    for n, report in enumerate(reports):
        text = report if isinstance(report, str) else report.model_dump_json()
        if not text.isascii():  # so that no console's encoding can garble it
            text = json.dumps(json.loads(text))
        print(",\n" if n else "\n", text, end="")
    print("\n],", json.dumps({"notes": notes, **more})[1:])


def write_new(files: Mapping[Path, str]) -> None:
    """Write the files, unless one of them holds something already."""
    if taken := [path for path in files if path.is_file() and path.stat().st_size]:
        raise UsageError(f"{short(taken[0])} exists already. Remove it, or give another --out.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def short(place: object) -> str:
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
        message, code = _explained(caught)
        message = mask(message)
        print(printable(message if code == 130 else f"Error: {message}"), file=sys.stderr)
        if as_json:
            print_json({"error": message})
        raise typer.Exit(code) from None


def _explained(error: BaseException) -> tuple[str, int]:
    if isinstance(error, CityFlowError):
        return str(error), error.exit_code
    # DuckDB reports a Ctrl-C during a query as an error of its own.
    if isinstance(error, KeyboardInterrupt) or "query interrupted" in str(error).lower():
        return "Interrupted. Every finished partition is kept; run the command again to go on.", 130
    if isinstance(error, OSError):
        return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.", 2
    advice = (
        "This is a fault in CityFlow DQ. Run again with CITYFLOW_DEBUG=1 for the traceback, and report it."
    )
    return f"{type(error).__name__}: {str(error)[:500]}\n{advice}", 2
