"""The file that a person edits: its columns, its lines as exported, and reading it back."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from cityflow_dq.actions.review.rows import decided_rows, read_rows, stored_columns, stored_files
from cityflow_dq.checks.base import did_you_mean
from cityflow_dq.contract import Column, Reading
from cityflow_dq.contract.columns import Layout
from cityflow_dq.errors import UsageError
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.source.read import read_file
from cityflow_dq.source.rows import Part
from cityflow_dq.sql import (
    FAILED_CHECKS,
    SOURCE_FILE,
    SOURCE_ROW,
    UNREADABLE,
    Connection,
    idents,
    scratch_connection,
)
from cityflow_dq.store.decisions import full_id

_FIRST = ("row_id", "decision", FAILED_CHECKS)
_LAST = (SOURCE_FILE, SOURCE_ROW, "broken_line", "earlier_decision")


@dataclass(frozen=True)
class Line:
    """A line of the returned file."""

    number: int  # as a spreadsheet counts, the header being 1
    full_id: str
    decision: str
    failed_checks: list[str]
    cells: dict[str, str]  # by column, for those that the file still has
    is_broken: bool


@dataclass(frozen=True)
class Sheet:
    lines: list[Line]
    ignored_columns: list[str]
    is_unicode: bool


def _headings(columns: Collection[str]) -> dict[str, str]:
    """Give each column's heading, which is its name unless the file needs that for itself."""
    return {name: f"{name} (data)" if name.lower() in (*_FIRST, *_LAST) else name for name in columns}


def exported_lines(
    dataset: Dataset, partitions: Collection[Partition] | None, check: str | None, *, with_decided: bool
) -> Iterator[list[str | None]]:
    """Give the header, then each quarantined row that is not rejected, and if wanted each decided row."""
    headings, checks = _headings(stored_columns(dataset)), dataset.contract.all_checks
    if check and check not in checks:
        raise UsageError(f"There is no check {check!r}{did_you_mean(check, checks)}.")
    yield [*_FIRST, *headings.values(), *_LAST]
    in_force = decided_rows(dataset)
    with scratch_connection() as (con, _):
        for stored in dataset.home.last_state.among(partitions):
            partition, prefix = stored.partition, full_id(stored.partition, "")
            entries = {
                key.removeprefix(prefix): each
                for key, each in in_force.items()
                if each.partition == partition
            }
            # A held partition's rows await nobody, so they come only when they are asked for.
            is_closed = stored.hold and partitions is None and not with_decided
            if is_closed or not (entries or stored.newest.rows_failed_any_check):
                continue
            files, ids = stored_files(dataset, partition), list(entries) if with_decided else []
            for row in read_rows(con, dataset.contract, partition, files, ids, held=True):
                entry = entries.get(row.row_id)
                failed, earlier = row.failures(entry), entry.decision if entry else None
                if (check is None or check in failed) and (with_decided or earlier != "reject"):
                    cells = [row.shown(name, entry) for name in headings]
                    context = [row.source_file, str(row.source_row), row.broken_line, earlier]
                    yield [full_id(partition, row.row_id), None, " ".join(failed), *cells, *context]


def read_sheet(con: Connection, path: Path, columns: Collection[str], scratch: Path) -> Sheet:
    """Read each cell of the file as the text that it is. `columns` are those that were exported."""
    headings = _headings(columns)
    # The reader keeps the names of its bookkeeping to itself, so here each column has a number.
    keys = {heading: f"{heading} ({n})" for n, heading in enumerate((*_FIRST, *headings.values(), *_LAST), 1)}
    as_text = {
        key: Column(type="text", required=False, trim=False, aliases=[heading, f"'{heading}"])
        for heading, key in keys.items()
    }
    layout = Layout(as_text, Reading(skip_footer=0, multiline=True, sheet=1), may_be_empty=True)
    rows = read_file(con, Part(path.name, path), layout, scratch)
    kept = [heading for heading, key in keys.items() if key not in rows.findings.absent_columns]
    if missing := [heading for heading in _FIRST[:2] if heading not in kept]:
        raise UsageError(
            f"{path} has no column {' or '.join(missing)}. Start from `cityflow-dq review export`."
        )
    if rows.findings.problems:
        raise UsageError(f"{path} cannot be read. {' '.join(map(str, rows.findings.problems))}")
    query = f"SELECT {SOURCE_ROW}, {UNREADABLE}, {idents(map(keys.__getitem__, kept))} FROM ({rows.query}) ORDER BY 1"
    lines = []
    for number, unreadable, *texts in con.execute(query).fetchall():
        found = {heading: text or "" for heading, text in zip(kept, texts, strict=True)}
        row_id, decision = (found[heading].strip().lstrip("'").lower() for heading in _FIRST[:2])
        cells = {name: found[heading] for name, heading in headings.items() if heading in found}
        failed = re.findall(r"\w+", found.get(FAILED_CHECKS, ""))
        lines.append(Line(number + 1, row_id, decision, failed, cells, is_broken=unreadable is not None))
    return Sheet(lines, rows.findings.unknown_columns, is_unicode=not rows.findings.warnings)
