"""`review`: export quarantined rows, and apply what a person decided."""

import csv
import os
import shutil
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryFile

from cityflow_dq.actions.common import require_reason
from cityflow_dq.actions.review import apply
from cityflow_dq.actions.review.propose import Proposal
from cityflow_dq.actions.review.sheet import exported_lines
from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options
from cityflow_dq.cli.run import show_outcome
from cityflow_dq.cli.sql import spreadsheet_safe
from cityflow_dq.errors import CityFlowError, UsageError
from cityflow_dq.orchestration.launch import RunOutcome, run_partitions
from cityflow_dq.pipeline.commands import commands_for
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.periods import chosen_partitions
from cityflow_dq.secrets import expand, unset_variables
from cityflow_dq.wording import counted

_SHOWN_ROWS = 40  # about a screen
_NOT_APPLIED_YET = "The decisions are stored, and take effect at the next build."


def export_and_show(
    options: Options, start: str | None, end: str | None, check: str | None, out: Path, *, with_decided: bool
) -> None:
    dataset = options.dataset
    partitions = chosen_partitions(dataset, start, end)
    _require_outside_source(dataset, out)
    backup = out.with_name(f"{out.name}.bak") if out.is_file() else None
    rows = _write_csv(exported_lines(dataset, partitions, check, with_decided=with_decided), out, backup)
    if options.as_json:
        output.print_json({"path": str(out.absolute()), "rows": rows})
        return
    earlier = f" The earlier file is {backup}." if backup else ""
    output.say(f"Wrote {counted(rows, 'row')} to {out}.{earlier}")
    if rows:
        output.say("Write accept, correct or reject under `decision`, then see what would change:")
        output.say(f"  {commands_for(dataset)('review', 'apply', out, '--reason', 'WHY', '--dry-run')}")


def _write_csv(lines: Iterable[Sequence[str | None]], out: Path, backup: Path | None) -> int:
    """Write a header and rows, and count the rows. An earlier file may hold decisions, so it is backed up."""
    line_count, is_ascii = 0, True
    with TemporaryFile("w+", encoding="utf-8", newline="") as staged:
        writer = csv.writer(staged)
        for line in lines:
            writer.writerow(map(spreadsheet_safe, line))
            line_count += 1
            is_ascii = is_ascii and all(cell.isascii() for cell in line if cell)
        out.parent.mkdir(parents=True, exist_ok=True)
        if backup:
            shutil.copyfile(out, backup)
        staged.seek(0)
        # Excel recognises UTF-8 only by a byte order mark, which plain ASCII does not need.
        with out.open("w", encoding="utf-8" if is_ascii else "utf-8-sig", newline="") as file:
            shutil.copyfileobj(staged, file)
    return line_count - 1


def _require_outside_source(dataset: Dataset, out: Path) -> None:
    source, target = dataset.source or dataset.contract.source.place, out.resolve()
    if not source or unset_variables(source) or target.parent == dataset.home.local:
        return
    place = Path(expand(source)).resolve()
    if target.is_relative_to(place) or fnmatch(str(target), str(place).replace(f"**{os.sep}", "*")):
        raise UsageError(
            f"{out} would lie in the source, and its rows would count twice. Give another --out."
        )


def decide_and_show(options: Options, proposal: Proposal, reason: str, by: str, dry_run: bool) -> int:
    """Store the decisions and rebuild their partitions, or only show what that would do. Return the exit status."""
    dataset, reason = options.dataset, require_reason(reason)
    run, notes, stored = RunOutcome(), list(proposal.notes), 0
    outcomes: list[apply.Outcome] = []
    if proposal.entries and dry_run:
        outcomes, preview_notes = apply.preview(dataset, proposal)
        notes += preview_notes
    elif proposal.entries:
        stored = apply.store(dataset, proposal, by, reason)
        run = _rebuild(dataset, proposal)
        applied = [each for each in proposal.entries if each.partition not in run.unavailable]
        outcomes = apply.stored_outcomes(dataset, applied)
    if options.as_json:
        output.print_reports(
            run.reports,
            [*notes, *run.notes],
            stored=stored,
            rows=[each.model_dump() for each in outcomes],
            still_failing=[each.row_id for each in outcomes if each.still_fails],
        )
    else:
        _show_outcomes(outcomes)
        for note in notes:
            output.say(f"Note: {note}", "yellow")
        if dry_run:
            output.say("This was a dry run: nothing was stored.")
        else:
            output.say(f"Stored {counted(stored, 'new decision')}.")
        if run.reports:
            output.say()
            show_outcome(dataset, run)
    not_built = dict.fromkeys(f"{why.message} {_NOT_APPLIED_YET}" for why in run.unavailable.values())
    is_blocked = any(report.status == "blocked" for report in run.reports)
    return output.errors([*not_built, *run.undelivered]) or int(is_blocked)


def _rebuild(dataset: Dataset, proposal: Proposal) -> RunOutcome:
    """Run every decided partition. Those with no new decision run too, to finish an interrupted command."""
    try:
        with output.progress() as on_progress:
            return run_partitions(dataset, proposal.partitions, on_progress=on_progress, source_notes=False)
    except CityFlowError as error:
        raise CityFlowError(f"{error}\n{_NOT_APPLIED_YET}") from None


def _show_outcomes(outcomes: Sequence[apply.Outcome]) -> None:
    if not outcomes:
        return
    # Every row that needs another look is shown, however many there are.
    surprising = [each for each in outcomes if each.still_fails or each.result == "lapsed"]
    others = [each for each in outcomes if not (each.still_fails or each.result == "lapsed")]
    shown = [*surprising, *sorted(others, key=lambda each: not each.changes)[:_SHOWN_ROWS]]
    output.table(["row_id", "decision", "result", "changes"], map(_cells, shown))
    if len(shown) < len(outcomes):
        output.say(f"... and {len(outcomes) - len(shown):,} more, which --json lists.", "dim")
    output.say("\n".join(apply.describe_outcomes(outcomes)))


def _cells(outcome: apply.Outcome) -> list[str]:
    result: str = outcome.result
    if outcome.still_fails:
        result = f"still fails {', '.join(outcome.failed_checks)}"
    elif outcome.result == "lapsed":
        result = "lapsed: the source changed this row"
    changes = (
        f"{each.column_name}: {each.value_before or '(empty)'} -> {each.value_after or '(empty)'}"
        for each in outcome.changes
    )
    return [outcome.row_id, outcome.decision, result, "; ".join(changes)]
