"""Building days, and asking about them."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from cityflow_dq.cli.options import End, Json, Options, Start, chosen_days, with_options
from cityflow_dq.cli.output import reporting_errors
from cityflow_dq.defaults import DEFAULT_DEMO_HOME

commands = Typer()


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
    publish_to: Annotated[
        str | None,
        Option(
            "--publish-to",
            envvar="CITYFLOW_PUBLISH_TO",
            metavar="URL",
            help="Copy each published day to PostgreSQL or Delta.",
        ),
    ] = None,
) -> int:
    """Build and publish days through Dagster.

    With no days, it takes every day that the local source has and that is missing or stale.
    """
    from cityflow_dq.cli.run import run_and_show

    dataset = options.dataset(publish_to)
    days = chosen_days(start, end, has_days=bool(dataset.contract.time_column))
    return run_and_show(dataset, days, force, dask, options.as_json)


@commands.command()
@with_options()
def status(options: Options, start: Start = None, end: End = None) -> None:
    """Show each day's state, and what is stale and why."""
    from cityflow_dq.cli.status import show_status

    dataset = options.dataset()
    show_status(
        dataset, chosen_days(start, end, has_days=bool(dataset.contract.time_column)), options.as_json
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

    query_and_show(options.home, query, as_csv, options.as_json)
