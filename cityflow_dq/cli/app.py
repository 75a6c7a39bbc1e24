"""The commands and their options. The work is in the modules beside this one."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from cityflow_dq.cli.options import (
    Contract,
    End,
    Home,
    Json,
    Lookups,
    Out,
    Source,
    Start,
    UnusedContract,
    UnusedHome,
    UnusedLookups,
    UnusedSource,
    chosen_days,
)
from cityflow_dq.cli.output import reporting_errors
from cityflow_dq.defaults import DEFAULT_DEMO_HOME

if TYPE_CHECKING:
    from cityflow_dq.pipeline.dataset import Dataset

app = typer.Typer(
    help="Check every row, quarantine the bad ones, and publish only what passed. Start with: cityflow-dq demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("cityflow-dq"))
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


def _lookups(options: list[str] | None) -> dict[str, str]:
    from cityflow_dq.pipeline.dataset import parse_lookups

    return parse_lookups([os.environ.get("CITYFLOW_LOOKUP", ""), *(options or ())])


def _dataset(
    home: Path | None, contract: str | None, source: str | None, lookups: list[str] | None
) -> Dataset:
    from cityflow_dq.pipeline.dataset import open_dataset

    return open_dataset(home, contract, source, _lookups(lookups))


@app.command()
def demo(
    home: Annotated[
        Path, Option("--home", envvar="CITYFLOW_HOME", metavar="DIR", help="Where to put the demo.")
    ] = Path(DEFAULT_DEMO_HOME),
    as_json: Json = False,
) -> None:
    """Run synthetic trips, with planted incidents, through the pipeline."""
    with reporting_errors(as_json):
        from cityflow_dq.cli.demo import run_demo

        run_demo(home, as_json)


@app.command()
def run(
    start: Start = None,
    end: End = None,
    force: Annotated[
        bool, Option("--force", envvar="CITYFLOW_FORCE", help="Rebuild unchanged days too.")
    ] = False,
    dask: Annotated[
        str | None,
        Option("--dask", envvar="CITYFLOW_DASK", metavar="ADDRESS", help="Build on a Dask cluster."),
    ] = None,
    home: Home = None,
    contract: Contract = None,
    source: Source = None,
    lookups: Lookups = None,
    as_json: Json = False,
) -> None:
    """Build and publish days through Dagster.

    With no days, it takes every day that the local source has and that is missing or stale.
    """
    with reporting_errors(as_json):
        from cityflow_dq.cli.run import run_and_show

        dataset = _dataset(home, contract, source, lookups)
        days = chosen_days(start, end, has_days=bool(dataset.contract.time_column))
        raise typer.Exit(run_and_show(dataset, days, force, dask, as_json))


@app.command()
def ui(
    port: Annotated[int, Option("--port", envvar="CITYFLOW_PORT", min=1, max=65535, metavar="N")] = 3000,
    home: Home = None,
    contract: Contract = None,
    source: Source = None,
    lookups: Lookups = None,
) -> None:
    """Serve Dagster's UI and daemon on this home."""
    with reporting_errors(as_json=False):
        from cityflow_dq.orchestration.ui import serve_ui

        raise typer.Exit(serve_ui(_dataset(home, contract, source, lookups), port))


@app.command()
def check(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Parquet, CSV or TSV files.")],
    home: Home = None,
    contract: Contract = None,
    source: UnusedSource = None,
    lookups: Lookups = None,
    as_json: Json = False,
) -> None:
    """Judge files as one batch, storing and downloading nothing."""
    with reporting_errors(as_json):
        from cityflow_dq.cli.check import check_and_show

        raise typer.Exit(check_and_show(files, home, contract, _lookups(lookups), as_json))


@app.command()
def status(
    start: Start = None,
    end: End = None,
    home: Home = None,
    contract: Contract = None,
    source: Source = None,
    lookups: Lookups = None,
    as_json: Json = False,
) -> None:
    """Show each day's state, and what is stale and why."""
    with reporting_errors(as_json):
        from cityflow_dq.cli.status import show_status

        dataset = _dataset(home, contract, source, lookups)
        show_status(dataset, chosen_days(start, end, has_days=bool(dataset.contract.time_column)), as_json)


@app.command()
def sql(
    query: Annotated[str, Argument(metavar="QUERY", help="One SELECT statement. Try: show tables")],
    as_csv: Annotated[bool, Option("--csv", envvar="CITYFLOW_CSV", help="Print CSV.")] = False,
    home: Home = None,
    contract: UnusedContract = None,
    source: UnusedSource = None,
    lookups: UnusedLookups = None,
    as_json: Json = False,
) -> None:
    """Query the home's views, read-only."""
    with reporting_errors(as_json):
        from cityflow_dq.cli.sql import query_and_show

        query_and_show(home, query, as_csv, as_json)


@app.command()
def explain(
    day: Annotated[str | None, Argument(metavar="DAY", help="Left out for a table without days.")] = None,
    name: Annotated[
        str | None, Argument(metavar="[CHECK]", help="By default, each that has failures.")
    ] = None,
    home: Home = None,
    contract: Contract = None,
    source: Source = None,
    lookups: Lookups = None,
    as_json: Json = False,
) -> None:
    """Show where a day's failures are concentrated, with sample rows."""
    with reporting_errors(as_json):
        from cityflow_dq.cli.explain import explain_and_show

        explain_and_show(_dataset(home, contract, source, lookups), day, name, as_json)


@app.command()
def report(
    out: Out = None,
    home: Home = None,
    contract: Contract = None,
    source: Source = None,
    lookups: Lookups = None,
    as_json: Json = False,
) -> None:
    """Write the health report, one self-contained HTML file."""
    with reporting_errors(as_json):
        from cityflow_dq.cli.report import write_and_show

        write_and_show(_dataset(home, contract, source, lookups), out, as_json)


@app.command()
def backtest(
    changed: Annotated[str, Argument(metavar="CONTRACT", help="The changed contract.")],
    start: Start = None,
    end: End = None,
    home: Home = None,
    contract: Contract = None,
    source: Source = None,
    lookups: Lookups = None,
    as_json: Json = False,
) -> None:
    """Show what a changed contract would have done, writing nothing."""
    with reporting_errors(as_json):
        from cityflow_dq.cli.backtest import backtest_and_show

        dataset = _dataset(home, contract, source, None)
        days = chosen_days(start, end, has_days=bool(dataset.contract.time_column))
        backtest_and_show(dataset, changed, _lookups(lookups), days, as_json)


@app.command()
def init(
    file: Annotated[Path, Argument(metavar="FILE", help="A Parquet, CSV or TSV file.")],
    out: Out = None,
    home: UnusedHome = None,
    as_json: Json = False,
) -> None:
    """Draft a contract from data, to standard output or --out."""
    with reporting_errors(as_json):
        from cityflow_dq.cli.authoring import draft_and_show

        draft_and_show(file, out, as_json)


@app.command()
def lint(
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
    home: Home = None,
    contract: Contract = None,
    source: UnusedSource = None,
    lookups: UnusedLookups = None,
    as_json: Json = False,
) -> None:
    """Validate a contract without reading data, for CI."""
    with reporting_errors(as_json):
        from cityflow_dq.cli.authoring import lint_and_show

        raise typer.Exit(lint_and_show(file or contract, home, earlier, as_json))
