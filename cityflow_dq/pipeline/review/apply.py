"""Store decisions, and find what comes of their rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from cityflow_dq.engine.lookup import check_lookups
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.builders import open_builder
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.history import History
from cityflow_dq.pipeline.inventory import Inventory
from cityflow_dq.pipeline.judge import judge_build
from cityflow_dq.pipeline.lookups import read_lookups
from cityflow_dq.pipeline.plan import plan
from cityflow_dq.pipeline.planner import Planner
from cityflow_dq.pipeline.review.propose import Proposal
from cityflow_dq.pipeline.review.rows import read_rows, stored_files
from cityflow_dq.pipeline.staging import Pieces, Stager
from cityflow_dq.results import Record
from cityflow_dq.sql import Connection, scratch_connection
from cityflow_dq.store.commit import Workspace
from cityflow_dq.store.decisions import Change, Entry, append, as_decisions, by_day, entries_in_force
from cityflow_dq.store.index import Index


class Outcome(Record):
    """Where a decision leaves its row."""

    row_id: str
    decision: str
    changes: list[Change]
    result: Literal["clean", "quarantined", "lapsed"]
    failed_checks: list[str]

    @property
    def still_fails(self) -> bool:
        return self.result == "quarantined" and self.decision in ("accept", "correct")


def require_in_service(dataset: Dataset, proposal: Proposal) -> None:
    """Refuse a day that is rolled back, since rebuilding it would bring back what was taken away.

    If that was only a review, its decisions can still be undone.
    """
    entries = by_day(proposal.entries)
    for day, state in Index(dataset.home).states(proposal.days).items():
        differing = {key for key, held in state.inputs if held != dict(state.fingerprints)[key]}
        undoes = state.status == "published" and all(each.decision == "undo" for each in entries[day])
        if state.rollback and not (undoes and differing == {"decisions"}):
            raise UsageError(
                f"{day or 'The table'} is rolled back, and a decision would rebuild it from the source. Nothing "
                "was applied. Put the source right and run it, or end the rollback with `run --force`."
            )


def _is_new(entry: Entry, earlier: Entry | None) -> bool:
    """Tell whether a decision changes anything, given the one in force on its row."""
    if earlier is None:
        return entry.decision != "undo"
    excuses_more = entry.decision == "accept" and not set(entry.failed_checks) <= set(earlier.failed_checks)
    return excuses_more or (entry.decision, entry.values) != (earlier.decision, earlier.values)


def store(dataset: Dataset, proposal: Proposal, by: str, reason: str) -> int:
    """Add the new decisions to the log, all in one commit, and count them."""
    with dataset.home.explaining_errors(), Workspace(dataset.home) as workspace, workspace.commit() as commit:
        in_force = entries_in_force(dataset.home)
        new = [entry for entry in proposal.entries if _is_new(entry, in_force.get(entry.full_id))]
        for key in (entry.full_id for entry in new):
            if in_force.get(key) != proposal.in_force.get(key):
                raise UsageError(
                    f"Someone has just decided {key} too. Nothing was applied; see the view `decisions`."
                )
        if new:
            append(commit, new, by, reason)
    return len(new)


def stored_outcomes(dataset: Dataset, entries: Sequence[Entry]) -> list[Outcome]:
    """Find the entries' rows in their days' present builds."""
    with scratch_connection() as (con, _):
        days = by_day(entries).items()
        return [
            each for day, own in days for each in _outcomes(con, dataset, own, stored_files(dataset, day))
        ]


def preview(dataset: Dataset, proposal: Proposal) -> tuple[list[Outcome], list[str]]:
    """Build the days as `apply` would, in a scratch folder. Gives the outcomes, and notes on the days."""
    days, own = proposal.days, by_day(proposal.entries)
    new = [each for each in proposal.entries if _is_new(each, proposal.in_force.get(each.full_id))]
    in_force = proposal.in_force | {each.full_id: each for each in new}
    decisions = {day: as_decisions(entries) for day, entries in by_day(in_force.values()).items()}
    found: list[Outcome] = []
    with scratch_connection() as (con, scratch), open_builder(con) as builder:
        inventory, tables = Inventory(dataset, scratch), read_lookups(con, dataset, scratch, download=False)
        inventory.refresh(days)
        inventory.read(con, inventory.may_hold(days))
        plans = plan(replace(Planner(inventory, tables).facts(days), decisions=decisions), days)
        notes = [
            f"{each.day or 'The table'} cannot be built. {each.unavailable.message}"
            for each in plans
            if each.unavailable
        ]
        due, lookups = (
            [each for each in plans if each.needs_build],
            check_lookups(con, dataset.contract, tables),
        )
        for planned, build in Stager(con, Pieces(inventory, due), lookups, due).builds(builder):
            found += _outcomes(con, dataset, own[planned.day], build.files)
            report = judge_build(con, planned, build, History(inventory.index), "dry run")
            if failed := [result.name for result in report.with_status("fail")]:
                notes.append(f"{planned.day or 'The table'} would be blocked by {', '.join(failed)}.")
    current = [
        entry for each in plans if not (each.needs_build or each.unavailable) for entry in own[each.day]
    ]
    return [*found, *stored_outcomes(dataset, current)], notes


def _outcomes(
    con: Connection, dataset: Dataset, entries: Sequence[Entry], files: Mapping[str, Path]
) -> Iterator[Outcome]:
    rows = read_rows(con, dataset.contract, entries[0].day, files, [entry.row_id for entry in entries])
    failures = {row.row_id: row.failed_checks for row in rows}
    for entry in entries:
        failed = failures.get(entry.row_id)
        yield Outcome(
            row_id=entry.full_id,
            decision=entry.decision,
            changes=entry.changes,
            result="lapsed" if failed is None else "quarantined" if failed else "clean",
            failed_checks=failed or [],
        )
