"""Print how a day's current build differs from the one before it."""

from collections.abc import Callable

from cityflow_dq.cli import output
from cityflow_dq.pipeline.restatement import ColumnMove, Move, Restatement
from cityflow_dq.results import Total, WaitingBuild

_LINES_SHOWN = 8
_LINE_CHARACTERS = 200


def show_restatement(restated: Restatement, waiting: WaitingBuild | None = None) -> None:
    """Print how a build differs from the one that it replaced, or would replace if it were not `waiting`."""
    heading = f"{str(waiting)[0].upper()}{str(waiting)[1:]}. Built" if waiting else "Restated"
    output.say(f"\n{heading} at {restated.at:%Y-%m-%d %H:%M} UTC: {'; '.join(restated.why)}", "bold")
    verb = "would take" if waiting else "took"
    output.say(f"  The build {restated.build_id} {verb} the place of {restated.previous}.")
    _show("Inputs", restated.inputs)
    _show("Contract", restated.contract)
    for label, added, removed in (
        ("Raw rows", restated.rows_added, restated.rows_removed),
        ("Clean rows", restated.clean_added, restated.clean_removed),
    ):
        if added is not None:
            output.say(f"  {label}: {added:,} added, {removed:,} removed")
    _show("Columns that moved", [_column(each) for each in restated.columns])
    _show("Totals that moved", [f"{name}: {_move(move)}" for name, move in restated.totals.items()])


def _show(label: str, lines: list[str]) -> None:
    if lines:
        output.say(f"  {label}:")
    for line in lines[:_LINES_SHOWN]:
        output.say(f"    {line[:_LINE_CHARACTERS]}")
    if more := len(lines[_LINES_SHOWN:]):
        output.say(f"    and {more:,} more, in --json", "dim")


def _column(moved: ColumnMove) -> str:
    figures = [f"mean {_move(moved.mean, '{:,.6g}'.format)}"] if moved.mean else []
    if moved.nulls:
        figures.append(f"nulls {_move(moved.nulls, '{:.1%}'.format)}")
    return f"{moved.column}: {', '.join(figures) or 'other values'}"


def _move(move: Move, spell: Callable[[Total], str] = output.total) -> str:
    before, after = ("none" if each is None else spell(each) for each in (move.before, move.after))
    return f"from {before} to {after}"
