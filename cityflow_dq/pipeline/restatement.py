"""How two builds of a partition differ: in its inputs, its rows and its totals."""

from datetime import datetime
from pathlib import Path

import duckdb

from cityflow_dq.checks.shape import type_name
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.privacy import sensitive_columns
from cityflow_dq.results import Record, Report, Rollback, Total
from cityflow_dq.sql import (
    BOOKKEEPING,
    INTERNAL_PREFIX,
    UNREADABLE,
    Connection,
    column_types,
    ident,
    one_row,
    read_parquet,
    scratch_connection,
)
from cityflow_dq.store import layout
from cityflow_dq.store.evidence import read_report
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import Build, StoredContract

_INPUTS = {"lookups": "a lookup", "waivers": "the waivers in force", "decisions": "the decisions on its rows"}


class Move(Record):
    """A figure in the earlier build and in the current one."""

    before: Total | None
    after: Total | None


class ColumnMove(Record):
    """A column whose values differ between two builds."""

    column: str
    mean: Move | None = None
    nulls: Move | None = None  # as a share of the rows

    @property
    def size(self) -> float:
        """The largest relative change, by which columns are ranked."""
        pairs = (
            (float(each.before or 0), float(each.after or 0)) for each in (self.mean, self.nulls) if each
        )
        return max((abs(a - b) / (abs(a) + abs(b) or 1) for a, b in pairs), default=0)


class Restatement(Record):
    """What changed when a build took the place of another, or would change if it did."""

    build_id: str
    previous: str
    at: datetime
    why: list[str]
    rollback: Rollback | None = None
    inputs: list[str] = []
    contract: list[str] = []
    rows_added: int | None = None  # raw rows, by content; None once either build's tables are pruned
    rows_removed: int | None = None
    clean_added: int | None = None
    clean_removed: int | None = None
    columns: list[ColumnMove] = []  # those that moved most come first
    totals: dict[str, Move] = {}


def restatement(dataset: Dataset, partition: Partition) -> Restatement | None:
    """Compare a partition's current build with the one that it replaced; or give None if there was none."""
    if not (stored := dataset.home.state().partitions.get(partition)):
        return None
    after, hold = stored.current, stored.hold
    rollback = Rollback(**dict(hold)) if hold and hold.from_build != after.build_id else None
    if not (before := stored.build(rollback.from_build if rollback else after.previous)):
        return None
    found = _compare_builds(dataset, before, after)
    if rollback:
        found.at = rollback.at
        found.rollback = rollback
        found.why = [f"rolled back by {rollback.by}: {rollback.reason}"]
    return found


def waiting_restatement(dataset: Dataset, partition: Partition) -> Restatement | None:
    """Compare the build that waits behind a hold with the current one; or give None if none waits."""
    stored = dataset.home.state().partitions.get(partition)
    return _compare_builds(dataset, stored.current, stored.waiting) if stored and stored.waiting else None


def _compare_builds(dataset: Dataset, before: Build, after: Build) -> Restatement:
    home, contract = dataset.home, dataset.contract
    old, new = (
        read_report(home, each).model_copy(update={"fingerprints": each.inputs}) for each in (before, after)
    )
    found = Restatement(
        build_id=after.build_id,
        previous=before.build_id,
        at=after.checked_at,
        why=after.why,
        contract=_contract_changes(home, before, after),
        inputs=_input_changes(old, new),
        totals=_total_changes(old, new),
    )
    with home.explaining_errors(), scratch_connection() as (con, _):
        raw, clean = (
            _compare_tables(con, *(home.build_file(each, table) for each in (before, after)))
            for table in (contract.raw, contract.clean)
        )
    if clean:
        found.clean_added, found.clean_removed, found.columns = clean
    if raw:
        found.rows_added, found.rows_removed, moved = raw
        found.columns = moved or found.columns
    sensitive = sensitive_columns(contract)
    found.columns = [
        each.model_copy(update={"mean": None}) if each.column in sensitive else each for each in found.columns
    ]
    return found


def _input_changes(old: Report, new: Report) -> list[str]:
    before, after = ({source.name: source for source in report.sources} for report in (old, new))
    lines = [f"{name} is new" for name in after if name not in before]
    lines += [f"{name} has gone" for name in before if name not in after]
    for name, source in after.items():
        if (earlier := before.get(name)) and earlier.sha256 != source.sha256:
            counts = f": it had {earlier.rows:,} rows, and has {source.rows:,}"
            lines.append(f"{name} was replaced{counts if earlier.rows != source.rows else ''}")
    if old.fingerprints and new.fingerprints:
        was, now = dict(old.fingerprints), dict(new.fingerprints)
        lines += [f"{words} changed" for key, words in _INPUTS.items() if was[key] != now[key]]
    return lines


def _contract_changes(home: Home, *builds: Build) -> list[str]:
    old, new = (
        home.read(StoredContract, layout.contract_file(each.contract)) if each.contract else None
        for each in builds
    )
    if not (old and new):
        return []
    before, after = old.parts, new.parts
    lines = [f"{name} was added: {meant}" for name, meant in after.items() if name not in before]
    lines += [f"{name} was removed" for name in before if name not in after]
    return lines + [
        f"{name} was {before[name]}, and is {meant}"
        for name, meant in after.items()
        if before.get(name, meant) != meant
    ]


def _total_changes(old: Report, new: Report) -> dict[str, Move]:
    before, after = (
        {"rows": each.total_rows, "clean rows": each.rows_passed} | each.totals for each in (old, new)
    )
    moves = {name: Move(before=before.get(name), after=after.get(name)) for name in before | after}
    return {name: move for name, move in moves.items() if move.before != move.after}


def _compare_tables(con: Connection, *paths: Path) -> tuple[int, int, list[ColumnMove]] | None:
    """Count the rows added and removed between two tables, and find the columns that moved."""
    if not all(path.exists() for path in paths):
        return None
    old, new = map(read_parquet, paths)
    try:
        old_types, new_types = column_types(con, old), column_types(con, new)
        shared = [
            name
            for name in new_types
            if name in old_types and name not in BOOKKEEPING and not name.startswith(INTERNAL_PREFIX)
        ]
        cells = ", ".join(f"{ident(name)}::VARCHAR" for name in (*shared, UNREADABLE))
        old_rows, new_rows = (f"SELECT hash({cells}) FROM {table}" for table in (old, new))
        added, removed = one_row(
            con,
            f"""SELECT (SELECT count(*) FROM ({new_rows} EXCEPT ALL {old_rows})),
                       (SELECT count(*) FROM ({old_rows} EXCEPT ALL {new_rows}))""",
        )
        before, after = _figures(con, old, shared, old_types), _figures(con, new, shared, new_types)
    except duckdb.InvalidInputException:  # a damaged file
        return None
    moves = []
    for name, (old_digest, *was), (new_digest, *now) in zip(shared, before, after, strict=True):
        mean, nulls = (Move(before=a, after=b) if a != b else None for a, b in zip(was, now, strict=True))
        # When the count of rows changes, every column has other values, which says nothing.
        if mean or nulls or (added == removed and old_digest != new_digest):
            moves.append(ColumnMove(column=name, mean=mean, nulls=nulls))
    return added, removed, sorted(moves, key=lambda move: -move.size)


def _figures(
    con: Connection, table: str, names: list[str], types: dict[str, str]
) -> list[list[float | None]]:
    """Give each column's digest, its mean if it is a number, and its share of nulls."""
    figures = []
    for name in names:
        cell, is_number = ident(name), type_name(types[name]).startswith(("integer", "number", "decimal"))
        mean = f"round(favg({cell}::DOUBLE), 6)" if is_number else "NULL"
        nulls = f"round(avg(({cell} IS NULL)::INT), 6)"
        figures.append(f"[sum(hash({cell}::VARCHAR)) % {2**52}, {mean}, {nulls}]::DOUBLE[]")
    return list(one_row(con, f"SELECT {', '.join(figures)} FROM {table}")) if names else []
