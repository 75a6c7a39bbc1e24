"""Turn the lines of a returned file into decisions, or name every line that is wrong."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import cast, get_args

from cityflow_dq.actions.review.cells import Cell, CellReader, Unclear
from cityflow_dq.actions.review.rows import StoredRow, decided_rows, read_rows, stored_columns, stored_files
from cityflow_dq.actions.review.sheet import Line, read_sheet
from cityflow_dq.checks.base import did_you_mean
from cityflow_dq.contract import Column, Contract
from cityflow_dq.errors import UsageError
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.sql import Connection, scratch_connection
from cityflow_dq.store.decisions import Action, Correction, Entry, entries_in_force, full_id

_ACTIONS = get_args(Action)
_UNDECIDED_LINES_READ = 200  # they show how the spreadsheet spells dates and numbers
_MAX_PROBLEMS = 20
_TEXT = Column(type="text")


@dataclass
class Proposal:
    """Decisions that are not stored yet."""

    in_force: dict[str, Entry]  # when they were made, by the id that each row had then
    entries: list[Entry] = field(default_factory=list)  # some may be in force already
    notes: list[str] = field(default_factory=list)

    @property
    def partitions(self) -> list[Partition]:
        return sorted({entry.partition for entry in self.entries})


def propose_file(dataset: Dataset, path: Path) -> Proposal:
    """Read the decisions in a file. One bad line raises a UsageError."""
    contract, columns = dataset.contract, stored_columns(dataset)
    proposal, problems = Proposal(decided_rows(dataset)), list[str]()
    with scratch_connection() as (con, scratch):
        sheet = read_sheet(con, path, columns, scratch)
        decided = [line for line in sheet.lines if line.decision or line.is_broken]
        lines = [*decided, *[line for line in sheet.lines if not line.decision][:_UNDECIDED_LINES_READ]]
        rows = _rows_of(con, dataset, lines)
        cells = [
            cell
            for line in lines
            if (row := rows.get(line.full_id))
            for pairs in _cells(contract, line, row, proposal.in_force.get(line.full_id)).values()
            for cell in pairs
        ]
        reader = CellReader(con, cells, contract.timezone, is_unicode=sheet.is_unicode)
    taken: dict[str, tuple[Line, Entry | None]] = {}
    for line in decided:
        try:
            entry = _LineJudge(contract, reader, proposal, line, rows.get(line.full_id)).entry()
            first, its_entry = taken.setdefault(line.full_id, (line, entry))
            if entry != its_entry:
                raise Unclear(f"line {first.number} decides the same row in another way")
        except Unclear as problem:
            problems.append(f"{path}, line {line.number} ({line.full_id[:60] or 'no row_id'}): {problem}.")
    if problems:
        more = [f"... and {len(problems) - _MAX_PROBLEMS:,} more."] if problems[_MAX_PROBLEMS:] else []
        raise UsageError("\n".join([*problems[:_MAX_PROBLEMS], *more, "Nothing was applied."]))
    proposal.entries = [entry for _, entry in taken.values() if entry]
    if not proposal.entries:
        proposal.notes.append("No line decides anything.")
    if sheet.ignored_columns:
        proposal.notes.append(
            f"These columns were not exported, and are ignored: {', '.join(sheet.ignored_columns)}."
        )
    if not sheet.is_unicode:
        proposal.notes.append(
            "The file is not in UTF-8, so its encoding was guessed. Check any accented letters."
        )
    return proposal


def propose_undo(dataset: Dataset, ids: Sequence[str]) -> Proposal:
    """Undo the decisions on the rows with these ids."""
    in_force = entries_in_force(dataset.home, open_home(dataset).state()) | decided_rows(dataset)
    if unknown := [key for key in ids if key not in in_force]:
        raise UsageError(
            f"No decision is in force on {', '.join(unknown[:5])}. The view `decisions` has the ids."
        )
    return Proposal(in_force, [undoing(in_force[key]) for key in dict.fromkeys(ids)])


def new_entry(
    row: StoredRow, earlier: Entry | None, decision: Action, failed: list[str], changes: list[Correction]
) -> Entry:
    return Entry(
        partition=row.partition,
        row_id=earlier.row_id if earlier else row.row_id,  # so that it takes the earlier one's place
        cells=earlier.cells if earlier else {},
        decision=decision,
        failed_checks=failed,
        changes=changes,
        source_file=row.source_file,
        source_row=row.source_row,
    )


def undoing(entry: Entry) -> Entry:
    restored = [
        Correction(column_name=each.column_name, value_before=each.value_after, value_after=each.value_before)
        for each in entry.changes
    ]
    return entry.model_copy(update={"decision": "undo", "changes": restored})


def _rows_of(con: Connection, dataset: Dataset, lines: Sequence[Line]) -> dict[str, StoredRow]:
    ids: dict[Partition, list[str]] = {}
    for line in lines:
        partition, _, row_id = line.full_id.rpartition("_")
        ids.setdefault(partition, []).append(row_id)
    rows = (
        row
        for partition, own in ids.items()
        for row in read_rows(con, dataset.contract, partition, stored_files(dataset, partition), own)
    )
    return {full_id(row.partition, row.row_id): row for row in rows}


def _cells(contract: Contract, line: Line, row: StoredRow, earlier: Entry | None) -> dict[str, list[Cell]]:
    """Pair each cell with the values that an export may have shown: the one that arrived, and any correction."""
    cells = {
        name: [Cell(contract.columns.get(name, _TEXT), text, row.arrived(name), name not in row.unreadable)]
        for name, text in line.cells.items()
    }
    for name, value in earlier.values.items() if earlier else ():
        if name in cells:
            cells[name].append(replace(cells[name][0], old=value, was_readable=True))
    return cells


@dataclass(frozen=True)
class _LineJudge:
    """Makes one line's decision, or raises Unclear."""

    contract: Contract
    reader: CellReader
    proposal: Proposal
    line: Line
    row: StoredRow | None

    def entry(self) -> Entry | None:
        line, row, earlier = self.line, self.row, self.proposal.in_force.get(self.line.full_id)
        if line.is_broken:
            raise Unclear("its fields do not match the header, or a quote is unpaired")
        if line.decision not in _ACTIONS:
            hint = did_you_mean(line.decision, _ACTIONS)
            raise Unclear(f"{line.decision[:60]!r} is not accept, correct, reject or undo{hint}")
        if line.decision == "undo" and (earlier or row):
            return undoing(earlier) if earlier else None
        if row is None:
            raise Unclear("no stored row has this id. If the source has changed since, export the rows again")
        if not (row.failed_checks or earlier):
            raise Unclear("this row is no longer in quarantine")
        failed = row.failures(earlier)
        if line.decision == "accept" and line.failed_checks:
            # A check that the row has come to fail since the export was not seen, so it is not excused.
            failed = [name for name in failed if name in line.failed_checks]
        if line.decision == "correct":
            changes = self._corrections(row, earlier)
        else:
            changes = earlier.changes if earlier else []
            self._note_unused_edits(row, earlier)
        if line.decision != "reject":
            self._require_whole(row, {change.column_name: change.value_after for change in changes})
        return new_entry(row, earlier, cast(Action, line.decision), failed, changes)

    def _values(self, row: StoredRow, earlier: Entry | None) -> Iterator[tuple[str, str | Unclear | None]]:
        """Give each cell's value, or why it has none."""
        for name, (cell, *corrected) in _cells(self.contract, self.line, row, earlier).items():
            try:
                kept = [each.old for each in corrected if self.reader.is_unchanged(each)]
                yield name, kept[0] if kept else self.reader.value(cell)
            except Unclear as problem:
                yield name, Unclear(f"{name}: {cell.text[:60]!r} {problem}")

    def _corrections(self, row: StoredRow, earlier: Entry | None) -> list[Correction]:
        values = dict(earlier.values if earlier else {})
        for name, value in self._values(row, earlier):
            if name not in self.contract.columns:
                if value != row.arrived(name):
                    self._note(f"{name} is not in the contract, so it cannot be corrected")
            elif isinstance(value, Unclear):
                raise value
            else:
                if name in values and values[name] != value == row.arrived(name):
                    self._note(
                        f"{name} goes back to the value that arrived, in place of an earlier correction"
                    )
                values[name] = value
        changes = [
            Correction(column_name=name, value_before=row.arrived(name), value_after=values[name])
            for name in self.contract.columns
            if name in values and values[name] != row.arrived(name)
        ]
        if not changes:
            raise Unclear(
                "it says correct, but no value differs from the one that arrived. Edit a cell (after an "
                "apostrophe, if only its spelling changes), or write accept"
            )
        return changes

    def _note_unused_edits(self, row: StoredRow, earlier: Entry | None) -> None:
        if edited := [
            name for name, value in self._values(row, earlier) if value != row.shown(name, earlier)
        ]:
            self._note(
                f"{self.line.decision} takes the row as it is, without the edit to {', '.join(edited)}"
            )

    def _require_whole(self, row: StoredRow, values: Mapping[str, str | None]) -> None:
        if row.broken_line is not None and not values:
            raise Unclear("a broken line has no values to accept. Fill them in and write correct")
        time_column = self.contract.time_column
        if time_column and time_column in values and not self._is_within(values[time_column], row.partition):
            raise Unclear(
                f"{time_column} must stay within {row.partition}. To move a row, correct the source"
            )
        for name, column in self.contract.columns.items():
            is_decided = name in values or row.broken_line is not None
            if is_decided and not column.nullable and values.get(name, row.values.get(name)) is None:
                raise Unclear(f"{name} needs a value")

    def _is_within(self, time: str | None, partition: Partition) -> bool:
        with suppress(ValueError):
            return partition.startswith(self.contract.grain.at(datetime.fromisoformat(time or "")))
        return False

    def _note(self, text: str) -> None:
        self.proposal.notes.append(f"Line {self.line.number}: {text}.")
