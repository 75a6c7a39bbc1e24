"""Lookups that are another dataset's clean rows, and the days that its blocked days hold back."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import duckdb

from cityflow_dq.contract.columns import offset_column
from cityflow_dq.engine.ledger import STAGED
from cityflow_dq.engine.lookup import LookupTable, lookup_table
from cityflow_dq.engine.session import Session
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.inventory import Inventory
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.used_lookups import day_sql, joins_with
from cityflow_dq.results import Day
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
from cityflow_dq.store.index import Index
from cityflow_dq.store.records import DayState


def read_upstream(con: Connection, dataset: Dataset, name: str, scratch: Path) -> LookupTable:
    """Read the clean rows that the upstream dataset of the lookup `name` serves now."""
    upstream = dataset.upstream[name]
    index, clean = Index(upstream.home), upstream.contract.clean
    types = {column: each.duckdb_type for column, each in dataset.contract.lookups[name].columns.items()}
    queries = [no_rows(types)]
    if paths := [
        index.served_file(state, clean) for state in index.states().values() if clean in state.files
    ]:
        queries.append(f"FROM {read_parquet(*paths)}")
        # Two times in the hour that the clock repeats differ only by these.
        stored = column_types(con, read_parquet(*paths))
        types |= {offset: stored[offset] for offset in map(offset_column, list(types)) if offset in stored}
    columns = ", ".join(f"{ident(column)}::{of} AS {ident(column)}" for column, of in types.items())
    query = f"SELECT {columns} FROM ({union_by_name(queries)})"
    return lookup_table(con, write_parquet(con, query, scratch / f"lookup-{name}.{STAGED}"))


def held_back(inventory: Inventory, due: Sequence[DayPlan]) -> dict[Day, str]:
    """Say which of the days that are due must wait for an upstream dataset, and why."""
    held: dict[Day, str] = {}
    for name, upstream in inventory.dataset.upstream.items() if due else ():
        days = [plan.day for plan in due]
        if not any(Index(upstream.home).newest_first()):
            held |= dict.fromkeys(days, f"{upstream.name} has not been built yet")
        held |= _held_further_up(upstream, days)
        for state, why in _blocked(upstream):
            held |= dict.fromkeys(_days_needing(inventory, name, state, due), why)
    return held


def _blocked(dataset: Dataset) -> Iterator[tuple[DayState, str]]:
    """Yield each blocked or withdrawn day, with words that say so."""
    for state in Index(dataset.home).states().values():
        if state.status != "published":
            by = f" by {', '.join(state.blocked_by)}" if state.blocked_by else ""
            yield state, f"{state.day or 'the table'} of {dataset.name} is {state.status}{by}"


def _held_further_up(dataset: Dataset, days: Sequence[Day]) -> dict[Day, str]:
    """Say which of `days` the dataset has no current build for, while an upstream day of its own is blocked."""
    if not dataset.upstream:
        return {}
    own = {day: day if dataset.contract.time_column else None for day in days}
    states = Index(dataset.home).states()
    lacking = [day for day in set(own.values()) if day not in states or states[day].outdated]
    held: dict[Day, str] = {}
    for upstream in dataset.upstream.values():
        held |= _held_further_up(upstream, lacking)
        for state, why in _blocked(upstream):
            held |= {day: why for day in lacking if _overlap(day, state.day)}
    return {day: held[own[day]] for day in days if own[day] in held}


def _overlap(day: Day, other: Day) -> bool:
    return day == other or None in (day, other)


def _days_needing(
    inventory: Inventory, name: str, blocked: DayState, due: Sequence[DayPlan]
) -> Iterator[Day]:
    """Yield the same day, and any other whose rows refer to one of the blocked day's raw rows."""
    contract, upstream = inventory.dataset.contract, inventory.dataset.upstream[name]
    yield from (plan.day for plan in due if _overlap(plan.day, blocked.day))
    if not (blocked.day and contract.time_column and upstream.contract.raw in blocked.files):
        return
    theirs = read_parquet(Index(upstream.home).served_file(blocked, upstream.contract.raw))
    # A key that the raw rows cannot give, such as a derived one of theirs, leaves only the rule of the same day.
    with (
        scratch_connection() as (con, _),
        suppress(duckdb.BinderException, duckdb.CatalogException, duckdb.DataError),
    ):
        parts = {each.name for plan in due for each in plan.ledgers if each.rows_on(plan.day)}
        queries = [inventory.rows(con, part).query for part in sorted(parts & inventory.ledgers.keys())]
        for join in (joins_with(contract, name) or ()) if queries else ():
            rows = union_by_name(queries)
            if contract.derived.keys() & join.ours:
                rows = Session(con, contract, {}, contract.now()).with_derived(rows)
            matches = join.matches(rows, theirs, day_sql(contract))
            yield from (day for (day,) in con.execute(f"SELECT DISTINCT #1 FROM ({matches})").fetchall())
