"""A partition's stored rows as a reviewer sees them: as they arrived, with the corrections in force."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from cityflow_dq.contract import Contract
from cityflow_dq.contract.columns import SOURCE_DAY
from cityflow_dq.engine.digest import ROW_ID, with_row_ids
from cityflow_dq.engine.row_pass import REJECTED
from cityflow_dq.errors import UsageError
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.sql import (
    BOOKKEEPING,
    BROKEN_LINE,
    FAILED_CHECKS,
    INTERNAL_PREFIX,
    POSITION,
    UNREADABLE,
    Connection,
    column_types,
    ident,
    literal,
    read_parquet,
)
from cityflow_dq.store.decisions import Entry, by_partition, entries_in_force, full_id
from cityflow_dq.store.evidence import read_report


@dataclass(frozen=True)
class StoredRow:
    partition: Partition
    row_id: str
    source_file: str
    source_row: int
    failed_checks: list[str]  # empty for a clean row
    values: dict[str, str | None]  # as text, by column
    unreadable: dict[str, str]  # the original text of the values that could not be read

    @property
    def broken_line(self) -> str | None:
        return self.unreadable.get(BROKEN_LINE)

    def arrived(self, name: str) -> str | None:
        """Give a cell as the source had it, readable or not."""
        return self.unreadable.get(name, self.values.get(name))

    def shown(self, name: str, decided: Entry | None) -> str | None:
        return (decided.values if decided else {}).get(name, self.arrived(name))

    def failures(self, decided: Entry | None) -> list[str]:
        """List the checks that the row fails, with those that its acceptance or rejection hides."""
        hidden = decided.failed_checks if decided and decided.decision != "correct" else []
        return [name for name in dict.fromkeys([*hidden, *self.failed_checks]) if name != REJECTED]


def stored_columns(dataset: Dataset) -> list[str]:
    """List the source's columns: the contract's, then any others that files have brought."""
    dataset.require_rows("review")
    if not (catalog := open_home(dataset).state().catalog):
        raise UsageError(f"{dataset.home} holds no data yet. Fill it with `cityflow-dq run`.")
    copies = [SOURCE_DAY] if dataset.contract.layout.day_copy else []
    others = [
        name
        for name in catalog.unknown_columns
        if name not in copies and not name.startswith(INTERNAL_PREFIX)
    ]
    return list(dict.fromkeys([*dataset.contract.columns, *others]))


def stored_files(dataset: Dataset, partition: Partition) -> dict[str, Path]:
    """Find the raw rows and the quarantine of a partition's newest build, which is the one that decisions change."""
    contract, stored = dataset.contract, dataset.home.last_state.partitions.get(partition)
    names = stored.newest.files.keys() & {contract.raw, contract.quarantine} if stored else ()
    return {name: dataset.home.build_file(stored.newest, name) for name in names if stored}


def decided_rows(dataset: Dataset) -> dict[str, Entry]:
    """Give the decisions in force by the full id that each row has now, which a changed contract may have altered."""
    state = dataset.home.state()
    grouped, found = by_partition(entries_in_force(dataset.home, state).values()), dict[str, Entry]()
    for partition, entries in grouped.items():
        stored = state.partitions.get(partition)
        reviewed = read_report(dataset.home, stored.newest).reviewed if stored else None
        moved = reviewed.moved if reviewed else {}
        found |= {full_id(partition, moved.get(entry.row_id, entry.row_id)): entry for entry in entries}
    return found


def read_rows(
    con: Connection,
    contract: Contract,
    partition: Partition,
    files: Mapping[str, Path],
    ids: Collection[str],
    *,
    held: bool = False,
) -> Iterator[StoredRow]:
    """Read a build's raw rows with these ids and, with `held`, all that are in quarantine too."""
    if not {contract.raw, contract.quarantine} <= files.keys():
        return
    raw, quarantine = read_parquet(files[contract.raw]), read_parquet(files[contract.quarantine])
    names = [name for name in column_types(con, raw) if name not in BOOKKEEPING]
    wanted = f"{ROW_ID} IN (SELECT unnest(?::VARCHAR[])) OR ({literal(held)} AND {FAILED_CHECKS} IS NOT NULL)"
    query = f"""SELECT {ROW_ID}, {POSITION}, {FAILED_CHECKS}, {UNREADABLE},
            [{", ".join(f"{ident(name)}::VARCHAR" for name in names)}]
        FROM ({with_row_ids(con, raw)})
        LEFT JOIN (SELECT {POSITION}, {FAILED_CHECKS} FROM {quarantine}) USING ({POSITION})
        WHERE {wanted} ORDER BY {POSITION}"""
    for row_id, file, number, failed, unreadable, values in con.execute(query, [list(ids)]).fetchall():
        by_name = dict(zip(names, values, strict=True))
        yield StoredRow(
            partition, row_id, file, number, failed or [], by_name, json.loads(unreadable or "{}")
        )
