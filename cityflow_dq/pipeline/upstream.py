"""Lookups that are another dataset's clean rows, and the partitions that its blocked ones hold back."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import duckdb

from cityflow_dq.contract.columns import offset_column
from cityflow_dq.engine.ledger import STAGED
from cityflow_dq.engine.lookup import LookupTable, lookup_table
from cityflow_dq.engine.session import Session
from cityflow_dq.partitions import WHOLE_TABLE, Grain, Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.scanner import Scanner
from cityflow_dq.pipeline.used_lookups import joins_with, partition_sql
from cityflow_dq.sql import (
    Connection,
    column_types,
    ident,
    no_rows,
    read_parquet,
    scratch_connection,
    union_by_name,
    write_parquet,
)
from cityflow_dq.store.columns import with_present_columns
from cityflow_dq.store.state import StoredPartition
from cityflow_dq.store.view_rows import stale_reasons

Period = tuple[datetime, datetime] | None  # a first and a last time on the clock; None is all time


def read_upstream(con: Connection, dataset: Dataset, name: str, scratch: Path) -> LookupTable:
    """Read the clean rows that the upstream dataset of the lookup `name` serves now."""
    upstream = dataset.upstream[name]
    types = {column: each.duckdb_type for column, each in dataset.contract.lookups[name].columns.items()}
    queries = [no_rows(types)]
    state, clean = upstream.home.state(), upstream.contract.clean
    if paths := upstream.home.served_files(state.among(None), clean):
        rows = with_present_columns(con, state.catalog, clean, read_parquet(*paths), only_renamed=True)
        queries.append(f"FROM {rows}")
        # Two times in the hour that the clock repeats differ only by these.
        stored = column_types(con, rows)
        types |= {offset: stored[offset] for offset in map(offset_column, list(types)) if offset in stored}
    columns = ", ".join(f"{ident(column)}::{of} AS {ident(column)}" for column, of in types.items())
    query = f"SELECT {columns} FROM ({union_by_name(queries)})"
    return lookup_table(con, write_parquet(con, query, scratch / f"lookup-{name}.{STAGED}"))


def held_back(scanner: Scanner, due: Sequence[Plan]) -> dict[Partition, str]:
    """Say which of the partitions that are due must wait for an upstream dataset, and why."""
    held: dict[Partition, str] = {}
    grain, blocks = scanner.contract.grain, _UpstreamBlocks()
    for name, upstream in scanner.dataset.upstream.items() if due else ():
        if not upstream.home.last_state.partitions:
            held |= {plan.partition: f"{upstream.name} has not been built yet" for plan in due}
        for plan in due:
            if why := blocks.within(upstream, _period(grain, plan.partition)):
                held[plan.partition] = why
        for stored, why in blocks.blocked(upstream).values():
            held |= dict.fromkeys(_referring_to(scanner, name, stored, due), why)
    return held


def without_lookup_rows(scanner: Scanner, due: Sequence[Plan]) -> dict[Partition, str]:
    """Find the partitions whose period has expired in an upstream dataset, and name that dataset."""
    found = {}
    for name, upstream in scanner.dataset.upstream.items():
        grain, stored = upstream.contract.grain, upstream.home.last_state
        for plan in due if upstream.contract.retain_days and upstream.contract.time_column else ():
            period = _period(scanner.contract.grain, plan.partition)
            if period and any(each.expired for each in stored.among(grain.between(*map(grain.at, period)))):
                found[plan.partition] = name
    return found


def _period(grain: Grain, partition: Partition) -> Period:
    if not partition:
        return None
    start = grain.start(partition).replace(tzinfo=None)
    end = start + timedelta(hours=1) if grain.length == "hour" else grain.end(partition).replace(tzinfo=None)
    return start, end - timedelta(seconds=1)


class _UpstreamBlocks:
    """Finds why a dataset's rows for a period cannot be relied on. Answers are cached, as datasets share upstreams."""

    def __init__(self) -> None:
        self._blocked: dict[str | None, dict[Partition, tuple[StoredPartition, str]]] = {}
        self._stale: dict[str | None, set[Partition]] = {}
        self._answers: dict[tuple[str | None, Period], str | None] = {}

    def blocked(self, dataset: Dataset) -> dict[Partition, tuple[StoredPartition, str]]:
        """Give each blocked or withdrawn partition, with words that say so."""
        if dataset.name not in self._blocked:
            state, found = dataset.home.last_state, self._blocked.setdefault(dataset.name, {})
            self._stale[dataset.name] = set(stale_reasons(dataset.home, state))
            for key, stored in state.partitions.items():
                if stored.status in ("blocked", "withdrawn"):
                    by = f" by {', '.join(stored.blocked_by)}" if stored.blocked_by else ""
                    found[key] = stored, f"{key or 'the table'} of {dataset.name} is {stored.status}{by}"
        return self._blocked[dataset.name]

    def within(self, dataset: Dataset, period: Period) -> str | None:
        if (dataset.name, period) not in self._answers:
            self._answers[dataset.name, period] = self._find(dataset, period)
        return self._answers[dataset.name, period]

    def _find(self, dataset: Dataset, period: Period) -> str | None:
        """Find a blocked partition in the dataset, or further upstream where the dataset has no current build."""
        grain = dataset.contract.grain
        blocked = self.blocked(dataset)
        stored = dataset.home.last_state.partitions
        own = grain.between(*map(grain.at, period)) if period else list(stored) or [WHOLE_TABLE]
        reasons: list[str | None] = [blocked[key][1] for key in own if key in blocked]
        lacking = (key for key in own if key not in stored or key in self._stale[dataset.name])
        reasons += [
            self.within(each, _period(grain, key)) for key in lacking for each in dataset.upstream.values()
        ]
        return next(filter(None, reasons), None)


def _referring_to(
    scanner: Scanner, name: str, blocked: StoredPartition, due: Sequence[Plan]
) -> Iterator[Partition]:
    """Yield the partitions whose rows refer to one of a blocked upstream partition's raw rows."""
    contract, upstream = scanner.contract, scanner.dataset.upstream[name]
    raw = upstream.home.served_file(blocked, upstream.contract.raw)
    if not (blocked.partition and contract.time_column and raw and scanner.has_listed):
        return
    # If the raw rows lack the key, as when it is derived, only partitions of the same period are held back.
    with (
        scratch_connection() as (con, _),
        suppress(duckdb.BinderException, duckdb.CatalogException, duckdb.DataError),
    ):
        parts = {each.name for plan in due for each in plan.ledgers if each.rows_in(plan.partition)}
        queries = [scanner.rows(con, part).query for part in sorted(parts & scanner.ledgers.keys())]
        for join in (joins_with(contract, name) or ()) if queries else ():
            rows = union_by_name(queries)
            if contract.derived.keys() & join.ours:
                rows = Session(con, contract, {}, contract.now()).with_derived(rows)
            matches = join.matches(rows, read_parquet(raw), partition_sql(contract))
            yield from (key for (key,) in con.execute(f"SELECT DISTINCT #1 FROM ({matches})").fetchall())
