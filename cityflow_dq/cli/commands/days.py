"""Building days, and asking about them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from cityflow_dq.cli.options import By, End, Json, Options, Reason, Start, chosen_days, person, with_options
from cityflow_dq.cli.output import reporting_errors
from cityflow_dq.defaults import DEFAULT_DEMO_HOME
from cityflow_dq.errors import UsageError

if TYPE_CHECKING:
    from cityflow_dq.store.home import Home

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
) -> int:
    """Build and publish days through Dagster.

    With no days, it takes every day that the local source has and that is missing or stale.
    """
    from cityflow_dq.cli.run import run_and_show

    return _for_each(options, start, end, partial(run_and_show, force=force, dask=dask))


@commands.command()
@with_options()
def status(options: Options, start: Start = None, end: End = None) -> int:
    """Show each day's state, and what is stale and why."""
    from cityflow_dq.cli.status import show_status

    return _for_each(options, start, end, show_status)


@commands.command()
@with_options()
def rollback(
    options: Options,
    reason: Reason,
    day: Annotated[str | None, Argument(metavar="DAY", help="Left out for a table without days.")] = None,
    to: Annotated[
        str | None,
        Option("--to", metavar="BUILD_ID", show_default="the previous", help="A build from the view builds."),
    ] = None,
    withdraw: Annotated[
        bool, Option("--withdraw", help="Take the day's clean rows and summaries out of service.")
    ] = False,
    by: By = None,
) -> int:
    """Return a day to an earlier build, until its inputs change."""
    from cityflow_dq.cli.rollback import roll_back_and_show

    dataset = options.dataset()
    days = chosen_days(day, None, has_days=bool(dataset.contract.time_column))
    if dataset.contract.time_column and len(days or ()) != 1:
        raise UsageError("Name the one day to roll back, such as 2024-01-15.")
    return roll_back_and_show(dataset, days, reason, person(by), to, withdraw, options.as_json)


@commands.command()
@with_options("contract", "source", "lookups")
def sql(
    options: Options,
    query: Annotated[str, Argument(metavar="QUERY", help="One SELECT statement. Try: show tables")],
    as_csv: Annotated[bool, Option("--csv", envvar="CITYFLOW_CSV", help="Print CSV.")] = False,
) -> None:
    """Query the home's views, read-only."""
    from cityflow_dq.cli.sql import query_and_show

    query_and_show(_homes(options), query, as_csv, options.as_json)


def _for_each(
    options: Options,
    start: str | None,
    end: str | None,
    command: Callable[..., int],
) -> int:
    """Run a command on the dataset's chosen days, or on those of each dataset of the project."""
    if not options.is_whole_project:
        dataset = options.dataset()
        days = chosen_days(start, end, has_days=bool(dataset.contract.time_column))
        return command(dataset, days, as_json=options.as_json)
    from cityflow_dq.cli.project import for_each_dataset

    return for_each_dataset(
        options.open_project(), chosen_days(start, end), command, options.publish_to, options.as_json
    )


def _homes(options: Options) -> "Home | dict[str, Home]":
    """Open the home to query, or each of a project's."""
    from cityflow_dq.pipeline.migration import open_home, open_stored_home

    if options.is_whole_project:
        datasets = options.open_project().datasets
        return {name: open_home(dataset) for name, dataset in datasets.items()}
    return open_home(options.dataset()) if options.name else open_stored_home(options.home)
