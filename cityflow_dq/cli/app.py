"""The commands and their options. Each imports its work only when it runs, so that `--help` is quick."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option, Typer
from typer.core import TyperGroup

from cityflow_dq.cli.options import (
    By,
    Day,
    DryRun,
    Earlier,
    End,
    Format,
    Json,
    Options,
    Reason,
    Start,
    option,
    with_options,
)
from cityflow_dq.cli.output import reporting_errors
from cityflow_dq.defaults import DEFAULT_DEMO_HOME

_COMMANDS_BY_TASK = {
    "Start": ("demo", "init", "convert"),
    "Build and publish": ("run", "ui"),
    "See what happened": ("status", "explain", "report", "sql"),
    "Put things right": ("rollback", "release", "review", "ack", "erase"),
    "Change a contract": ("check", "lint", "backtest"),
}


class _GroupedByTask(TyperGroup):
    """Makes `--help` list the commands under their tasks."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, names in _COMMANDS_BY_TASK.items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str(100)) for name in names]
            with formatter.section(task):
                formatter.write_dl(rows)


app = Typer(
    cls=_GroupedByTask,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
review = Typer(no_args_is_help=True)
app.add_typer(review, name="review", help="Accept, correct or reject quarantined rows, by rule or in a file.")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("cityflow-dq"))
        raise Exit


@app.callback()
def _main(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Check every row, quarantine the bad ones, and publish only what passed. Start with: cityflow-dq demo"""


@app.command()
def demo(
    home: Annotated[Path, option("--home DIR", "Where to put the demo.")] = Path(DEFAULT_DEMO_HOME),
    as_json: Json = False,
) -> None:
    """Run synthetic trips, with planted incidents, through the pipeline."""
    with reporting_errors(as_json):
        from cityflow_dq.cli.demo import run_demo

        run_demo(home, as_json)


@app.command()
@with_options(ignored="home contract source lookups publish_to project dataset_name")
def init(
    options: Options,
    places: Annotated[list[str], Argument(metavar="FILE", help="One table's files, folder or address.")],
    out: Annotated[Path | None, option("--out PLACE", "A YAML file, or a folder for a database.")] = None,
    sheet: Annotated[str | None, option("--sheet NAME", "A workbook's sheet, by name or number.")] = None,
) -> None:
    """Draft a contract from data, or one for each table of a database."""
    from cityflow_dq.cli.contracts import draft_and_show

    draft_and_show(options, places, out, sheet)


@app.command()
@with_options(ignored="source lookups publish_to")
def convert(
    options: Options,
    file: Annotated[
        str | None,
        Argument(metavar="FILE", help="An ODCS file or a dbt manifest.json; with --to, a contract."),
    ] = None,
    out: Annotated[Path | None, option("--out PLACE", "A YAML file, or a folder for several tables.")] = None,
    to: Annotated[Literal["odcs"] | None, option("--to", "Write a contract in this standard.")] = None,
) -> None:
    """Turn ODCS or dbt tests into contracts, or a contract into ODCS."""
    from cityflow_dq.cli.contracts import convert_and_show

    convert_and_show(options, file, out, is_to_odcs=to is not None)


@app.command()
@with_options()
def run(
    options: Options,
    start: Start = None,
    end: End = None,
    force: Annotated[bool, option("--force", "Rebuild unchanged partitions too.")] = False,
    dask: Annotated[str | None, option("--dask ADDRESS", "Build on a Dask cluster.")] = None,
) -> int:
    """Build and publish partitions, such as days, through Dagster.

    Without START, it builds every missing or stale partition that the local source has.
    """
    from cityflow_dq.cli.partitions import for_each_dataset
    from cityflow_dq.cli.run import run_and_show

    return for_each_dataset(options, start, end, partial(run_and_show, force=force, dask=dask))


@app.command()
@with_options(ignored="as_json")
def ui(
    options: Options,
    port: Annotated[int, option("--port N", "The port to listen on.", min=1, max=65535)] = 3000,
) -> int:
    """Serve Dagster's UI and daemon for this home, or for a whole project."""
    from cityflow_dq.cli.ui import serve_ui

    return serve_ui(options, port)


@app.command()
@with_options()
def status(options: Options, start: Start = None, end: End = None) -> int:
    """Show each partition's state, and what is stale and why."""
    from cityflow_dq.cli.partitions import for_each_dataset
    from cityflow_dq.cli.status import show_status

    return for_each_dataset(options, start, end, show_status)


@app.command()
@with_options()
def explain(
    options: Options,
    day: Day = None,
    check: Annotated[str | None, Argument(metavar="[CHECK]", help="By default, all with failures.")] = None,
) -> None:
    """Show which rows of a partition fail, which columns changed, and how it was rebuilt."""
    from cityflow_dq.cli.explain import explain_and_show

    explain_and_show(options, day, check)


@app.command()
@with_options()
def report(
    options: Options, out: Annotated[Path | None, option("--out FILE", "The file to write.")] = None
) -> None:
    """Write the health report, one self-contained HTML file."""
    from cityflow_dq.cli.report import write_and_show

    write_and_show(options, out)


@app.command()
@with_options(ignored="contract source lookups publish_to")
def sql(
    options: Options,
    query: Annotated[str, Argument(metavar="QUERY", help="One SELECT statement. Try: show tables")],
    as_csv: Annotated[bool, option("--csv", "Print CSV.")] = False,
) -> None:
    """Query the home's views, read-only."""
    from cityflow_dq.cli.sql import query_and_show

    query_and_show(options, query, as_csv)


@app.command()
@with_options()
def rollback(
    options: Options,
    reason: Reason,
    day: Day = None,
    to: Annotated[
        str | None,
        Option(metavar="BUILD_ID", show_default="the previous build", help="An id from the `builds` view."),
    ] = None,
    withdraw: Annotated[
        bool, Option("--withdraw", help="Take its clean rows and summaries out of service.")
    ] = False,
    by: By = "",
) -> int:
    """Return a partition to an earlier build, and hold it there until it is released."""
    from cityflow_dq.cli.actions import roll_back_and_show

    return roll_back_and_show(options, day, reason, by, to=to, withdraw=withdraw)


@app.command()
@with_options()
def release(options: Options, reason: Reason, day: Day = None, by: By = "") -> int:
    """Put a partition's newest build in service.

    This ends a rollback or a withdrawal. It also publishes a build that is blocked only by rows_kept or by a check
    against history.
    """
    from cityflow_dq.cli.actions import release_and_show

    return release_and_show(options, day, reason, by)


@app.command()
@with_options()
def ack(
    options: Options,
    reason: Reason,
    check: Annotated[str, Argument(metavar="CHECK", help="The check that warns or fails.")],
    day: Annotated[
        str | None,
        Argument(metavar="[DAY]", help="Any partition of the incident, if it is not the open one."),
    ] = None,
    until: Annotated[str | None, option("--until DAY", "Alert again if it goes on past this day.")] = None,
    expected: Annotated[bool, option("--expected", "Accept the change as the new normal.")] = False,
    by: By = "",
) -> None:
    """Acknowledge an incident, which stops its alerts unless it gets worse."""
    from cityflow_dq.cli.actions import acknowledge_and_show

    acknowledge_and_show(options, check, day, reason, by, until=until, expected=expected)


@app.command()
@with_options()
def erase(
    options: Options,
    column: Annotated[str, Argument(metavar="COLUMN", help="A column of the source, such as email.")],
    value: Annotated[str, Argument(metavar="VALUE", help="Rows with exactly this value are removed.")],
    reason: Reason,
    by: By = "",
    dry_run: DryRun = False,
) -> int:
    """Remove a person's rows for good, and keep them out."""
    from cityflow_dq.cli.actions import erase_and_show

    return erase_and_show(options, column, value, reason, by, dry_run=dry_run)


@review.command()
@with_options()
def decide(
    options: Options,
    check: Annotated[str, option("--check NAME", "The check that the rows fail.")],
    decision: Annotated[Literal["accept", "reject", "undo"], option("--decision", "What to do with them.")],
    reason: Reason,
    day: Day = None,
    where: Annotated[str | None, option("--where SQL", "Only the rows that meet this condition.")] = None,
    by: By = "",
    dry_run: DryRun = False,
) -> int:
    """Decide every quarantined row that fails a check, and rebuild the partition."""
    from cityflow_dq.actions.review.rules import propose_rule
    from cityflow_dq.cli.review import decide_and_show

    proposal = propose_rule(options.dataset, day, check, where, decision)
    return decide_and_show(options, proposal, reason, by, dry_run)


@review.command()
@with_options()
def export(
    options: Options,
    out: Annotated[Path, option("--out FILE.csv", "The file to write.")],
    start: Start = None,
    end: End = None,
    check: Annotated[str | None, option("--check NAME", "Only the rows that fail this check.")] = None,
    with_decided: Annotated[bool, option("--all", "Include the rows that are already decided.")] = False,
) -> None:
    """Write the quarantined rows to a file, with an empty column for decisions."""
    from cityflow_dq.cli.review import export_and_show

    export_and_show(options, start, end, check, out, with_decided=with_decided)


@review.command()
@with_options()
def apply(
    options: Options,
    file: Annotated[Path, Argument(metavar="FILE.csv", help="An exported file, with decisions.")],
    reason: Reason,
    by: By = "",
    dry_run: DryRun = False,
) -> int:
    """Store a file's decisions, and rebuild their partitions.

    A decision is accept, correct, reject or undo. If any line is wrong, nothing is stored.
    """
    from cityflow_dq.actions.review.propose import propose_file
    from cityflow_dq.cli.review import decide_and_show

    return decide_and_show(options, propose_file(options.dataset, file), reason, by, dry_run)


@review.command()
@with_options()
def undo(
    options: Options,
    rows: Annotated[list[str], Argument(metavar="ROW_ID...", help="Ids from the `decisions` view.")],
    reason: Reason,
    by: By = "",
    dry_run: DryRun = False,
) -> int:
    """Undo the decisions on some rows, and rebuild their partitions."""
    from cityflow_dq.actions.review.propose import propose_undo
    from cityflow_dq.cli.review import decide_and_show

    return decide_and_show(options, propose_undo(options.dataset, rows), reason, by, dry_run)


@app.command()
@with_options(ignored="source publish_to")
def check(
    options: Options,
    files: Annotated[
        list[str], Argument(metavar="FILE...", help="Files, folders, addresses, or - for standard input.")
    ],
    format_: Format = "text",
) -> int:
    """Check files or a table as one batch, and store nothing."""
    from cityflow_dq.cli.check import check_and_show

    return check_and_show(options, files, options.output_format(format_))


@app.command()
@with_options(ignored="source lookups publish_to")
def lint(
    options: Options,
    file: Annotated[str | None, Argument(metavar="[CONTRACT]", help="The same as --contract.")] = None,
    earlier: Earlier = None,
    fail_on: Annotated[
        Literal["breaking", "looser"] | None,
        Option(envvar="CITYFLOW_LINT_FAIL_ON", help="Exit with 1 on such a change, or a worse one."),
    ] = None,
    format_: Format = "text",
) -> int:
    """Validate a contract without reading data, and list what has changed."""
    from cityflow_dq.cli.lint import lint_and_show

    options = replace(options, contract=file or options.contract)
    return lint_and_show(options, earlier, fail_on, options.output_format(format_))


@app.command()
@with_options()
def backtest(
    options: Options,
    changed: Annotated[str, Argument(metavar="CONTRACT", help="The changed contract.")],
    start: Start = None,
    end: End = None,
    earlier: Earlier = None,
    fail_on: Annotated[
        Literal["flip"] | None,
        Option(envvar="CITYFLOW_BACKTEST_FAIL_ON", help="Exit with 1 if a partition's status would change."),
    ] = None,
    format_: Format = "text",
) -> int:
    """Show what a changed contract would have done, and write nothing."""
    from cityflow_dq.cli.backtest import replay, show_backtest

    chosen_format = options.output_format(format_)
    contract, outcome = replay(options, changed, earlier, start, end)
    return show_backtest(changed, contract, outcome, chosen_format, fails_on_flip=bool(fail_on))
