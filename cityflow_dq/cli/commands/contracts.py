"""Trying a contract before it is adopted."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from cityflow_dq.cli.options import End, Options, Start, chosen_days, with_options

commands = Typer()


@commands.command()
@with_options("source")
def check(
    options: Options,
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Parquet, CSV or TSV files.")],
) -> int:
    """Judge files as one batch, storing and downloading nothing."""
    from cityflow_dq.cli.check import check_and_show

    return check_and_show(files, options.home, options.contract, options.lookup_places, options.as_json)


@commands.command()
@with_options("source", "lookups")
def lint(
    options: Options,
    file: Annotated[str | None, Argument(metavar="[CONTRACT]", help="The same as --contract.")] = None,
    earlier: Annotated[
        str | None,
        Option(
            "--earlier",
            envvar="CITYFLOW_EARLIER",
            metavar="FILE",
            help="An earlier version, to compare names.",
        ),
    ] = None,
) -> int:
    """Validate a contract without reading data, for CI."""
    from cityflow_dq.cli.lint import lint_and_show

    return lint_and_show(file or options.contract, options.home, earlier, options.as_json)


@commands.command()
@with_options()
def backtest(
    options: Options,
    changed: Annotated[str, Argument(metavar="CONTRACT", help="The changed contract.")],
    start: Start = None,
    end: End = None,
) -> None:
    """Show what a changed contract would have done, writing nothing."""
    from cityflow_dq.cli.backtest import backtest_and_show

    dataset = replace(options, lookups=None).dataset()
    days = chosen_days(start, end, has_days=bool(dataset.contract.time_column))
    backtest_and_show(dataset, changed, options.lookup_places, days, options.as_json)
