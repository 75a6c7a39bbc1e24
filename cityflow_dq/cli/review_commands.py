"""The `review` commands and their options. Each imports its work only when it runs."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from cityflow_dq.cli.options import By, Day, DryRun, End, Options, Reason, Start, person, with_options
from cityflow_dq.pipeline.periods import chosen_partitions

review = Typer(
    help="Accept, correct or reject quarantined rows, by rule or in a spreadsheet.", no_args_is_help=True
)


@review.command()
@with_options()
def decide(
    options: Options,
    day: Day = None,
    *,
    check: Annotated[
        str, Option(envvar="CITYFLOW_CHECK", metavar="NAME", help="The check that the rows fail.")
    ],
    decision: Annotated[
        Literal["accept", "reject", "undo"], Option(envvar="CITYFLOW_DECISION", help="What becomes of them.")
    ],
    where: Annotated[
        str | None, Option(envvar="CITYFLOW_WHERE", metavar="SQL", help="A condition on the row's columns.")
    ] = None,
    reason: Reason,
    by: By = None,
    dry_run: DryRun = False,
) -> int:
    """Decide every quarantined row that fails a check, and rebuild the day."""
    from cityflow_dq.actions.review.rules import propose_rule
    from cityflow_dq.cli.review import decide_and_show

    dataset = options.dataset()
    proposal = propose_rule(dataset, day, check, where, decision)
    return decide_and_show(dataset, proposal, reason, person(by), dry_run, options.as_json)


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
    partitions = chosen_partitions(dataset, start, end)
    export_and_show(dataset, partitions, check, out, with_decided=with_decided, as_json=options.as_json)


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
    from cityflow_dq.actions.review.propose import propose_file
    from cityflow_dq.cli.review import decide_and_show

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
    from cityflow_dq.actions.review.propose import propose_undo
    from cityflow_dq.cli.review import decide_and_show

    dataset = options.dataset()
    return decide_and_show(dataset, propose_undo(dataset, rows), reason, person(by), dry_run, options.as_json)
