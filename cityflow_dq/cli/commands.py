"""The commands and their options. Each imports its work only when it runs, so that `--help` is quick."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from cityflow_dq.cli.options import (
    By,
    Day,
    DryRun,
    End,
    Json,
    Options,
    Out,
    Reason,
    Start,
    person,
    with_options,
)
from cityflow_dq.cli.output import reporting_errors
from cityflow_dq.cli.review_commands import review
from cityflow_dq.defaults import DEFAULT_DEMO_HOME

commands = Typer()
commands.add_typer(review, name="review")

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


@commands.command()
@with_options("home", "contract", "source", "lookups", "project", "name")
def init(
    options: Options,
    places: Annotated[
        list[str],
        Argument(metavar="FILE", help="Files or a folder of one table, or any source's address."),
    ],
    out: Annotated[
        Path | None,
        Option(
            "--out", envvar="CITYFLOW_OUT", metavar="PLACE", help="A YAML file, or a folder for a database."
        ),
    ] = None,
    sheet: Annotated[
        str | None,
        Option(
            "--sheet", envvar="CITYFLOW_SHEET", metavar="NAME", help="A workbook's sheet, by name or number."
        ),
    ] = None,
) -> None:
    """Draft a contract from data, or one for each table of a database."""
    from cityflow_dq.cli.init import draft_and_show

    draft_and_show(places, out, sheet, options.as_json)


@commands.command()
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


@commands.command()
@with_options()
def run(
    options: Options,
    start: Start = None,
    end: End = None,
    force: Annotated[
        bool, Option("--force", envvar="CITYFLOW_FORCE", help="Rebuild unchanged days too.")
    ] = False,
    dask: Annotated[
        str | None,
        Option("--dask", envvar="CITYFLOW_DASK", metavar="ADDRESS", help="Build on a Dask cluster."),
    ] = None,
) -> int:
    """Build and publish days through Dagster.

    With no days, it takes every day that the local source has and that is missing or stale.
    """
    from cityflow_dq.cli.project import for_each_dataset
    from cityflow_dq.cli.run import run_and_show

    return for_each_dataset(options, start, end, partial(run_and_show, force=force, dask=dask))


@commands.command()
@with_options()
def status(options: Options, start: Start = None, end: End = None) -> int:
    """Show each day's state, and what is stale and why."""
    from cityflow_dq.cli.project import for_each_dataset
    from cityflow_dq.cli.status import show_status

    return for_each_dataset(options, start, end, show_status)


@commands.command()
@with_options()
def rollback(
    options: Options,
    reason: Reason,
    day: Day = None,
    to: Annotated[
        str | None,
        Option("--to", metavar="BUILD_ID", show_default="the previous", help="A build from the view builds."),
    ] = None,
    withdraw: Annotated[
        bool, Option("--withdraw", help="Take the day's clean rows and summaries out of service.")
    ] = False,
    by: By = None,
) -> int:
    """Return a day to an earlier build, and hold it there until a release."""
    from cityflow_dq.cli.holds import roll_back_and_show

    return roll_back_and_show(options.dataset(), day, reason, person(by), to, withdraw, options.as_json)


@commands.command()
@with_options()
def release(options: Options, reason: Reason, day: Day = None, by: By = None) -> int:
    """Put a day's newest build in service.

    It ends a rollback or a withdrawal, and lets through a build that only rows_kept or a check against history blocks.
    """
    from cityflow_dq.cli.holds import release_and_show

    return release_and_show(options.dataset(), day, reason, person(by), options.as_json)


@commands.command()
@with_options()
def erase(
    options: Options,
    column: Annotated[str, Argument(metavar="COLUMN", help="A column of the source, such as email.")],
    value: Annotated[str, Argument(metavar="VALUE", help="The rows with exactly this value go.")],
    reason: Reason,
    by: By = None,
    dry_run: DryRun = False,
) -> int:
    """Remove a person's rows for good, and keep them out."""
    from cityflow_dq.cli.erase import erase_and_show

    dataset = options.dataset()
    return erase_and_show(
        dataset, column, value, reason, person(by), dry_run=dry_run, as_json=options.as_json
    )


@commands.command()
@with_options("contract", "source", "lookups")
def sql(
    options: Options,
    query: Annotated[str, Argument(metavar="QUERY", help="One SELECT statement. Try: show tables")],
    as_csv: Annotated[bool, Option("--csv", envvar="CITYFLOW_CSV", help="Print CSV.")] = False,
) -> None:
    """Query the home's views, read-only."""
    from cityflow_dq.cli.sql import query_and_show

    query_and_show(options, query, as_csv)


@commands.command()
@with_options("as_json")
def ui(
    options: Options,
    port: Annotated[int, Option("--port", envvar="CITYFLOW_PORT", min=1, max=65535, metavar="N")] = 3000,
) -> int:
    """Serve Dagster's UI and daemon on this home, or on a whole project."""
    from cityflow_dq.cli.ui import serve_ui

    return serve_ui(options, port)


@commands.command()
@with_options()
def explain(
    options: Options,
    day: Day = None,
    name: Annotated[
        str | None, Argument(metavar="[CHECK]", help="By default, each that has failures.")
    ] = None,
) -> None:
    """Show where a day's failures lie, which columns changed, and how it was restated."""
    from cityflow_dq.cli.explain import explain_and_show

    explain_and_show(options.dataset(), day, name, options.as_json)


@commands.command()
@with_options()
def report(options: Options, out: Out = None) -> None:
    """Write the health report, one self-contained HTML file."""
    from cityflow_dq.cli.report import write_and_show

    write_and_show(options, out)


@commands.command()
@with_options()
def ack(
    options: Options,
    check: Annotated[str, Argument(metavar="CHECK", help="The check that warns or fails.")],
    day: Annotated[
        str | None, Argument(metavar="[DAY]", help="A day of the incident; by default, the open one.")
    ] = None,
    *,
    reason: Reason,
    until: Annotated[
        str | None,
        Option(envvar="CITYFLOW_UNTIL", metavar="DAY", help="Alert again if it goes on past this day."),
    ] = None,
    expected: Annotated[
        bool,
        Option(
            "--expected",
            envvar="CITYFLOW_EXPECTED",
            help="The change is the new normal: the baseline adopts it.",
        ),
    ] = False,
    by: By = None,
) -> None:
    """Acknowledge an incident, which stops its alerts unless it gets worse."""
    from cityflow_dq.cli.ack import acknowledge_and_show

    acknowledge_and_show(options, check, day, reason=reason, by=person(by), until=until, expected=expected)


@commands.command()
@with_options("source")
def check(
    options: Options,
    files: Annotated[
        list[str], Argument(metavar="FILE...", help="Files, folders, addresses, or - for standard input.")
    ],
    format_: Format = "text",
) -> int:
    """Judge files or a table as one batch, storing nothing."""
    from cityflow_dq.cli.check import check_and_show

    return check_and_show(files, options, options.output_format(format_))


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
    return lint_and_show(options, earlier, fail_on, options.output_format(format_))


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

    chosen = options.output_format(format_)
    contract, outcome = replay(options, changed, earlier, start, end)
    return show(changed, contract, outcome, chosen, fails_on_flip=bool(fail_on))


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
