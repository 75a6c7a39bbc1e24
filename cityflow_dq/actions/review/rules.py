"""Decide by rule: every quarantined row that fails a check and meets a condition."""

from pathlib import Path
from typing import Literal

import duckdb

from cityflow_dq.actions.review.propose import Proposal, new_entry, undoing
from cityflow_dq.actions.review.rows import StoredRow, decided_rows, read_rows, stored_files
from cityflow_dq.checks.base import did_you_mean
from cityflow_dq.errors import UsageError
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.pipeline.periods import chosen_partitions, one_partition, stored_partition
from cityflow_dq.sql import POSITION, first_line, literal, read_parquet, scratch_connection
from cityflow_dq.sql_guard import row_condition
from cityflow_dq.store.decisions import Entry, full_id
from cityflow_dq.wording import counted

Ruling = Literal["accept", "reject", "undo"]


def propose_rule(
    dataset: Dataset, period: str | None, check: str, where: str | None, decision: Ruling
) -> Proposal:
    """Decide the matching rows of a partition, or of all in a longer period.

    An acceptance excuses only this check, and does not overrule a rejection.
    """
    dataset.require_rows("review")
    if check not in (checks := dataset.contract.all_checks):
        raise UsageError(f"There is no check {check!r}{did_you_mean(check, checks)}.")
    condition = row_condition(where) if where and where.strip() else "true"
    chosen = chosen_partitions(dataset, period) or [one_partition(dataset, period, "review")]
    state, proposal, broken = open_home(dataset).state(), Proposal(decided_rows(dataset)), 0
    for stored in state.among(chosen) or [stored_partition(dataset, state, chosen[0])]:
        for row in _matching_rows(dataset, stored.partition, condition, proposal, decision):
            earlier = proposal.in_force.get(full_id(row.partition, row.row_id))
            if not (entry := _entry(row, earlier, check, decision)):
                continue
            if decision == "accept" and row.broken_line is not None and not entry.changes:
                broken += 1
            else:
                proposal.entries.append(entry)
    if broken:
        proposal.notes.append(f"Left out {counted(broken, 'broken line')}, with no values to accept.")
    if not proposal.entries:
        kind = "decided" if decision == "undo" else "quarantined"
        proposal.notes.append(f"No {kind} row fails {check}{' and meets the condition' if where else ''}.")
    return proposal


def _entry(row: StoredRow, earlier: Entry | None, check: str, decision: Ruling) -> Entry | None:
    if decision == "undo":
        return undoing(earlier) if earlier and check in earlier.failed_checks else None
    if check not in row.failed_checks or (earlier and earlier.decision == "reject" and decision == "accept"):
        return None
    failed = row.failures(earlier)
    if decision == "accept":
        excused = earlier.failed_checks if earlier and earlier.decision == "accept" else []
        failed = [name for name in failed if name in (check, *excused)]
    return new_entry(row, earlier, decision, failed, earlier.changes if earlier else [])


def _matching_rows(
    dataset: Dataset, partition: Partition, condition: str, proposal: Proposal, decision: Ruling
) -> list[StoredRow]:
    contract, files = dataset.contract, stored_files(dataset, partition)
    if not {contract.raw, contract.quarantine} <= files.keys():
        return []
    table = contract.raw if decision == "undo" else contract.quarantine  # an accepted row has left quarantine
    positions, prefix = _positions(files[table], condition, contract.timezone), full_id(partition, "")
    decided = [
        key.removeprefix(prefix) for key, each in proposal.in_force.items() if each.partition == partition
    ]
    with scratch_connection() as (con, _):
        rows = read_rows(con, contract, partition, files, decided, held=True)
        return [row for row in rows if (row.source_file, row.source_row) in positions]


def _positions(file: Path, condition: str, timezone: str) -> set[tuple[str, int]]:
    """Find the rows that meet a condition, on a connection that can reach nothing but those rows."""
    with scratch_connection() as (con, _):
        con.execute(f"CREATE TABLE rows AS FROM {read_parquet(file)}; SET TimeZone = {literal(timezone)}")
        con.execute("SET enable_external_access = false; SET lock_configuration = true")
        try:
            return set(con.execute(f"SELECT {POSITION} FROM rows WHERE {condition}").fetchall())
        except (duckdb.BinderException, duckdb.CatalogException) as error:
            raise UsageError(f"`where` cannot be used: {first_line(error)}") from None
        except duckdb.Error as error:  # its text may quote a row
            raise UsageError(
                f"`where` fails on some row with {type(error).__name__}. Check the types that it compares."
            ) from None
