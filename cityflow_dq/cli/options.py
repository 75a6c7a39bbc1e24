"""The options and arguments that commands share."""

from datetime import date
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cityflow_dq.days import days_between, parse_period
from cityflow_dq.defaults import DEFAULT_CONTRACT, DEFAULT_HOME
from cityflow_dq.errors import UsageError

MAX_DAYS = 50 * 366

Home = Annotated[
    Path | None,
    Option(
        "--home",
        envvar="CITYFLOW_HOME",
        metavar="DIR",
        show_default=DEFAULT_HOME,
        help="Where the dataset lives. It remembers --contract, --source and --lookup.",
    ),
]
Contract = Annotated[
    str | None,
    Option(
        "--contract",
        envvar="CITYFLOW_CONTRACT",
        metavar="NAME|FILE",
        show_default=DEFAULT_CONTRACT,
        help="A shipped contract (yellow, green) or a YAML file.",
    ),
]
Source = Annotated[
    str | None,
    Option(
        "--source",
        envvar="CITYFLOW_SOURCE",
        metavar="PLACE",
        show_default="the contract's",
        help="A file, folder, glob or URL pattern.",
    ),
]
# Its variable is read by hand, since the usual reading would split a path at its spaces.
Lookups = Annotated[
    list[str] | None,
    Option(
        "--lookup",
        metavar="NAME=PLACE",
        show_default="beside the source files",
        help="A lookup's file; repeat it for each. Also read from CITYFLOW_LOOKUP.",
    ),
]
Json = Annotated[
    bool, Option("--json", envvar="CITYFLOW_JSON", help="Print one JSON document and nothing else.")
]
Out = Annotated[
    Path | None, Option("--out", envvar="CITYFLOW_OUT", metavar="FILE", help="The file to write.")
]
Start = Annotated[str | None, Argument(metavar="[START]", help="A day (2024-01-15) or a month (2024-01).")]
End = Annotated[str | None, Argument(metavar="[END]", help="The last day or month, included.")]

# Taken, so that a script can pass one set of options to every command.
UnusedHome = Annotated[Path | None, Option("--home", hidden=True)]
UnusedContract = Annotated[str | None, Option("--contract", hidden=True)]
UnusedSource = Annotated[str | None, Option("--source", hidden=True)]
UnusedLookups = Annotated[list[str] | None, Option("--lookup", hidden=True)]


def chosen_days(start: str | None, end: str | None, *, has_days: bool = True) -> list[date] | None:
    """None when no bound was given."""
    if start is None:
        return None
    if not has_days:
        raise UsageError(
            "The contract has no time_column, so it has one table and no days. Leave the day out."
        )
    try:
        first, last = parse_period(start)[0], parse_period(end or start)[1]
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    if last < first:
        raise UsageError(f"The range ends ({last}) before it starts ({first}). Swap the two.")
    if (last - first).days > MAX_DAYS or not 1000 <= first.year <= last.year < 9999:
        raise UsageError(f"{first} to {last} is not a plausible range of days. Check the years.")
    return days_between(first, last)
