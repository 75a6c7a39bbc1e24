"""Trying a contract before it is adopted."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from cityflow_dq.cli.options import End, Options, Start, with_options
from cityflow_dq.errors import UsageError

commands = Typer()

Format = Annotated[
    Literal["text", "markdown", "junit", "github"],
    Option(
        "--format", envvar="CITYFLOW_FORMAT", help="For a terminal, a summary, a test report or annotations."
    ),
]
Earlier = Annotated[
    str | None,
    Option(
        "--earlier",
        envvar="CITYFLOW_EARLIER",
        metavar="FILE",
        help="The earlier version of the contract or project, to compare with.",
    ),
]


def _chosen(format_: str, options: Options) -> str:
    if options.as_json and format_ != "text":
        raise UsageError(f"Give either --json or --format {format_}.")
    return "json" if options.as_json else format_


@commands.command()
@with_options("source")
def check(
    options: Options,
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="Files or folders, or - for standard input.")
    ],
    format_: Format = "text",
) -> int:
    """Judge files as one batch, storing and downloading nothing."""
    from cityflow_dq.cli.check import check_and_show

    return check_and_show(files, options, _chosen(format_, options))


@commands.command()
@with_options("source", "lookups")
def lint(
    options: Options,
    file: Annotated[str | None, Argument(metavar="[CONTRACT]", help="The same as --contract.")] = None,
    earlier: Earlier = None,
    fail_on: Annotated[
        Literal["breaking", "looser"] | None,
        Option(
            "--fail-on", envvar="CITYFLOW_LINT_FAIL_ON", help="Exit with 1 on such a change, or a worse one."
        ),
    ] = None,
    format_: Format = "text",
) -> int:
    """Validate a contract without reading data, and list what has changed."""
    from cityflow_dq.cli.lint import lint_and_show

    options = replace(options, contract=file or options.contract)
    return lint_and_show(options, earlier, fail_on, _chosen(format_, options))


@commands.command()
@with_options()
def backtest(
    options: Options,
    changed: Annotated[str, Argument(metavar="CONTRACT", help="The changed contract.")],
    start: Start = None,
    end: End = None,
    earlier: Earlier = None,
    fail_on: Annotated[
        Literal["flip"] | None,
        Option(
            "--fail-on",
            envvar="CITYFLOW_BACKTEST_FAIL_ON",
            help="Exit with 1 if a day's verdict would change.",
        ),
    ] = None,
    format_: Format = "text",
) -> int:
    """Show what a changed contract would have done, writing nothing."""
    from cityflow_dq.cli.backtest import replay, show

    chosen = _chosen(format_, options)
    contract, outcome = replay(options, changed, earlier, start, end)
    if fail_on and not outcome.days:
        raise UsageError(f"No day could be replayed: {next(iter(outcome.skipped.values()))}")
    show(changed, contract, outcome, chosen, fails_on_flip=bool(fail_on))
    return int(bool(fail_on and outcome.flipped))


@commands.command()
@with_options("source", "lookups")
def convert(
    options: Options,
    file: Annotated[
        str | None,
        Argument(metavar="FILE", help="An ODCS file or a dbt manifest.json; with --to, a contract."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            "--out",
            envvar="CITYFLOW_OUT",
            metavar="PLACE",
            help="A YAML file, or a folder for several tables.",
        ),
    ] = None,
    to: Annotated[
        Literal["odcs"] | None,
        Option("--to", envvar="CITYFLOW_TO", help="Write a contract in this standard."),
    ] = None,
) -> None:
    """Turn ODCS or dbt tests into contracts, or a contract into ODCS."""
    from cityflow_dq.cli.convert import convert_and_show

    convert_and_show(file, out, options, is_to_odcs=to is not None)
