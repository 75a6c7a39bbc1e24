"""Deciding quarantined rows."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from cityflow_dq.cli.options import By, End, Options, Reason, Start, chosen_days, person, with_options

commands = Typer()
review = Typer(help="Accept, correct or reject quarantined rows, in a spreadsheet.", no_args_is_help=True)
commands.add_typer(review, name="review")

DryRun = Annotated[bool, Option("--dry-run", envvar="CITYFLOW_DRY_RUN", help="Only show what would change.")]


@review.command()
@with_options()
def export(
    options: Options,
    out: Annotated[
        Path, Option("--out", envvar="CITYFLOW_OUT", metavar="FILE.csv", help="The file to write.")
    ],
    start: Start = None,
    end: End = None,
    check: Annotated[
        str | None,
        Option("--check", envvar="CITYFLOW_CHECK", metavar="NAME", help="Only rows that fail this check."),
    ] = None,
    with_decided: Annotated[
        bool, Option("--all", envvar="CITYFLOW_ALL", help="Add the rows that have been decided.")
    ] = False,
) -> None:
    """Write the quarantined rows to a file, each with an empty decision."""
    from cityflow_dq.cli.review import export_and_show

    dataset = options.dataset()
    days = chosen_days(start, end, has_days=bool(dataset.contract.time_column))
    export_and_show(dataset, days, check, out, with_decided=with_decided, as_json=options.as_json)


@review.command()
@with_options()
def apply(
    options: Options,
    file: Annotated[Path, Argument(metavar="FILE.csv", help="An exported file, with decisions.")],
    reason: Reason,
    by: By = None,
    dry_run: DryRun = False,
) -> int:
    """Store a file's decisions, and rebuild their days.

    A decision is accept, correct, reject or undo. One bad line applies nothing.
    """
    from cityflow_dq.cli.review import decide_and_show
    from cityflow_dq.pipeline.review.propose import propose_file

    dataset = options.dataset()
    return decide_and_show(dataset, propose_file(dataset, file), reason, person(by), dry_run, options.as_json)


@review.command()
@with_options()
def undo(
    options: Options,
    rows: Annotated[list[str], Argument(metavar="ROW_ID...", help="As in the view decisions.")],
    reason: Reason,
    by: By = None,
    dry_run: DryRun = False,
) -> int:
    """Undo the decisions on some rows, and rebuild their days."""
    from cityflow_dq.cli.review import decide_and_show
    from cityflow_dq.pipeline.review.propose import propose_undo

    dataset = options.dataset()
    return decide_and_show(dataset, propose_undo(dataset, rows), reason, person(by), dry_run, options.as_json)
