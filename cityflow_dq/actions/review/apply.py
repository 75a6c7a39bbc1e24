"""Store decisions, and find what comes of their rows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from cityflow_dq.actions.review.propose import Proposal
from cityflow_dq.actions.review.rows import read_rows, stored_files
from cityflow_dq.engine.lookup import check_lookups
from cityflow_dq.engine.review import with_cells
from cityflow_dq.errors import UsageError
from cityflow_dq.partitions import label
from cityflow_dq.pipeline.builders import open_builder
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.history import History
from cityflow_dq.pipeline.judge import judge_build
from cityflow_dq.pipeline.lookups import read_lookups
from cityflow_dq.pipeline.planner import Planner
from cityflow_dq.pipeline.scanner import Scanner
from cityflow_dq.pipeline.staging import Extractor, Stager
from cityflow_dq.results import Record, Reviewed
from cityflow_dq.sql import Connection, read_parquet, scratch_connection
from cityflow_dq.store.decisions import (
    Correction,
    Entry,
    Review,
    as_decisions,
    by_partition,
    decision_fingerprints,
    entries_in_force,
    store_review,
    with_entries,
)
from cityflow_dq.store.evidence import read_report
from cityflow_dq.store.records import Change
from cityflow_dq.store.state import State
from cityflow_dq.store.views import refresh_views


class Outcome(Record):
    """Where a decision leaves its row."""

    row_id: str
    decision: str
    changes: list[Correction]
    result: Literal["clean", "quarantined", "lapsed"]
    failed_checks: list[str]

    @property
    def still_fails(self) -> bool:
        return self.result == "quarantined" and self.decision in ("accept", "correct")


def describe_outcomes(outcomes: Sequence[Outcome]) -> list[str]:
    """Count where the decided rows end up, and which checks keep accepted or corrected ones in quarantine."""
    results = Counter(each.result for each in outcomes)
    failing = Counter(name for each in outcomes if each.still_fails for name in each.failed_checks)
    return [
        f"Of the decided rows: {', '.join(f'{count:,} {result}' for result, count in results.items())}.",
        *(f"Still failing {name}: {count:,}." for name, count in failing.items()),
    ]


def _is_new(entry: Entry, earlier: Entry | None) -> bool:
    """Tell whether a decision changes anything, given the one in force on its row."""
    if earlier is None:
        return entry.decision != "undo"
    excuses_more = entry.decision == "accept" and not set(entry.failed_checks) <= set(earlier.failed_checks)
    return excuses_more or (entry.decision, entry.values) != (earlier.decision, earlier.values)


def store(dataset: Dataset, proposal: Proposal, by: str, reason: str) -> int:
    """Add the new decisions to the log, all in one commit, and count them."""
    home, new = dataset.home, list[Entry]()
    seen = {entry.full_id: entry for entry in proposal.in_force.values()}
    _add_cells(dataset, proposal.entries)

    def decide(state: State) -> Change | None:
        in_force = entries_in_force(home, state)
        new[:] = [entry for entry in proposal.entries if _is_new(entry, in_force.get(entry.full_id))]
        for key in (entry.full_id for entry in new):
            if in_force.get(key) != seen.get(key):
                raise UsageError(
                    f"Someone has just decided {key} too. Nothing was applied; see the view `decisions`."
                )
        number, at = len(state.reviews) + 1, datetime.now(UTC)
        review = Review(review_id=number, decided_at=at, decided_by=by, reason=reason, entries=new)
        return Change(at=at, reviews=[store_review(home, review, in_force)]) if new else None

    with home.explaining_errors():
        home.commit(decide)
        refresh_views(home)
    return len(new)


def _add_cells(dataset: Dataset, entries: Sequence[Entry]) -> None:
    """Digest the decided rows' cells, by which each row is found again under a changed contract."""
    grouped = by_partition(entries)
    with scratch_connection() as (con, _):
        for stored in dataset.home.last_state.among(grouped):
            own = grouped[stored.partition]
            if raw := stored_files(dataset, stored.partition).get(dataset.contract.raw):
                decisions = with_cells(con, read_parquet(raw), as_decisions(own), stored.newest.reading)
                cells = {decision.row_id: decision.cells for decision in decisions}
                for entry in own:
                    entry.cells = cells.get(entry.row_id, {})


def stored_outcomes(dataset: Dataset, entries: Sequence[Entry]) -> list[Outcome]:
    """Find the entries' rows in their partitions' newest builds."""
    grouped, found = by_partition(entries), list[Outcome]()
    with scratch_connection() as (con, _):
        for stored in dataset.home.state().among(grouped):
            files = stored_files(dataset, stored.partition)
            reviewed = read_report(dataset.home, stored.newest).reviewed
            found += _outcomes(con, dataset, grouped[stored.partition], files, reviewed)
    return found


def preview(dataset: Dataset, proposal: Proposal) -> tuple[list[Outcome], list[str]]:
    """Build the partitions as `apply` would, in a scratch folder. Give the outcomes, and notes on the partitions."""
    contract, home = dataset.contract, dataset.home
    partitions, own = proposal.partitions, by_partition(proposal.entries)
    in_force = entries_in_force(home, state := home.state())
    new = [each for each in proposal.entries if _is_new(each, in_force.get(each.full_id))]
    state = state.model_copy(update={"decisions": state.decisions | decision_fingerprints(in_force, new)})
    decided = by_partition(with_entries(in_force, new).values())
    decisions, found = {key: as_decisions(entries) for key, entries in decided.items()}, list[Outcome]()
    with scratch_connection() as (con, scratch), open_builder(con) as builder:
        scanner, tables = Scanner(dataset, scratch), read_lookups(con, dataset, scratch, download=False)
        scanner.list_parts(partitions)
        scanner.read(con, scanner.may_hold(partitions))
        plans = Planner(scanner, tables, state).plan(partitions)
        notes = [
            f"{label(each.partition)} cannot be built. {each.unavailable.message}"
            for each in plans
            if each.unavailable
        ]
        due, history = [each for each in plans if each.needs_build], History(home, contract)
        stager = Stager(con, Extractor(scanner, due), check_lookups(con, contract, tables), due, decisions)
        for plan, staged in stager.builds(builder):
            found += _outcomes(con, dataset, own[plan.partition], staged.files, staged.reviewed)
            report = judge_build(con, plan, staged, history, state, "dry run")
            if failed := [result.name for result in report.with_status("fail")]:
                notes.append(f"{label(plan.partition)} would be blocked by {', '.join(failed)}.")
    current = [
        entry for each in plans if not (each.needs_build or each.unavailable) for entry in own[each.partition]
    ]
    return [*found, *stored_outcomes(dataset, current)], notes


def _outcomes(
    con: Connection,
    dataset: Dataset,
    entries: Sequence[Entry],
    files: Mapping[str, Path],
    reviewed: Reviewed | None,
) -> Iterator[Outcome]:
    moved = reviewed.moved if reviewed else {}
    ids = [moved.get(entry.row_id, entry.row_id) for entry in entries]
    rows = read_rows(con, dataset.contract, entries[0].partition, files, ids)
    failures = {row.row_id: row.failed_checks for row in rows}
    for entry, row_id in zip(entries, ids, strict=True):
        failed = failures.get(row_id)
        yield Outcome(
            row_id=entry.full_id,
            decision=entry.decision,
            changes=entry.changes,
            result="lapsed" if failed is None else "quarantined" if failed else "clean",
            failed_checks=failed or [],
        )
