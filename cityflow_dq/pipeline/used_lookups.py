"""Which of the lookups' rows a day can use, so that a change to other rows leaves the day current."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import duckdb

from cityflow_dq.checks import Check, ForeignKey
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.contract import Contract
from cityflow_dq.contract.references import repaired_column
from cityflow_dq.engine.digest import content_digest
from cityflow_dq.engine.lookup import LookupTable, check_lookups
from cityflow_dq.engine.session import Session
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.results import Day
from cityflow_dq.sql import (
    INTERNAL_PREFIX,
    Connection,
    ident,
    names_in,
    read_parquet,
    scratch_connection,
)
from cityflow_dq.store.decisions import in_force
from cityflow_dq.store.index import Index
from cityflow_dq.store.records import DayState

_DAY = f"{INTERNAL_PREFIX}day"


@dataclass(frozen=True)
class Join:
    """Columns of a day's rows that are matched with columns of a lookup."""

    ours: tuple[str, ...]
    theirs: tuple[str, ...]

    def matches(self, rows: str, lookup: str, day: str) -> str:
        """Make a query for the lookup's rows that each day of `rows` refers to, with that day first."""
        keys = [f"{INTERNAL_PREFIX}key_{n}" for n in range(len(self.ours))]
        ours = ", ".join(f"{ident(column)} AS {key}" for column, key in zip(self.ours, keys, strict=True))
        equal = " AND ".join(
            f"{key} = theirs.{ident(column)}" for column, key in zip(self.theirs, keys, strict=True)
        )
        return f"""SELECT {_DAY}, theirs.* FROM (SELECT DISTINCT {day} AS {_DAY}, {ours} FROM ({rows}))
            JOIN {lookup} AS theirs ON {equal}"""


def day_sql(contract: Contract) -> str:
    return f"{ident(contract.time_column)}::DATE" if contract.time_column else "NULL::DATE"


def joins_with(contract: Contract, name: str) -> list[Join] | None:
    """List the joins by which a day's rows reach a lookup; or give None if they could reach any of its rows."""
    key, joins = contract.lookups[name].key, []
    free_sql = [each.sql or "" for each in contract.derived.values()]
    for summary in contract.summaries.values():
        if name in summary.join:
            joins.append(Join(tuple(summary.join[name]), tuple(key)))
        # A joined lookup's columns are `name.column`; any other mention may be a subquery.
        free_sql += [sql for sql in summary.group_by.values() if names_in(sql, ["select", "from"])]
    repaired = set()
    for check in contract.checks.values():
        if (asset := contract.judged_asset(check)) not in contract.assets:
            continue
        if isinstance(check, RowCheck) and check.repair:
            repaired.add(repaired_column(check, contract.columns))
        for part in _all_parts(check):
            free_sql += [getattr(part, field, None) or "" for field in ("expect", "query", "where")]
            if isinstance(part, RowCheck) and part.repair and part.repair.method == "sql":
                free_sql.append(str(part.repair.value))
            if isinstance(part, ForeignKey) and part.lookup == name:
                if asset in contract.summaries:
                    return None
                joins.append(Join(tuple(part.columns), tuple(part.references or key)))
    # The raw rows do not show the keys that a repair gives.
    columns = {column for join in joins for column in join.ours}
    is_repaired = repaired & columns or (repaired and columns & contract.derived.keys())
    return None if is_repaired or names_in("\n".join(free_sql), [name]) else list(dict.fromkeys(joins))


def _all_parts(check: Check) -> list[Check]:
    parts = check.parts().values() if isinstance(check, RowCheck) else ()
    return [check, *(each for part in parts for each in _all_parts(part))]


def used_lookups(
    contract: Contract, index: Index, tables: Mapping[str, LookupTable], states: Collection[DayState]
) -> dict[Day, str]:
    """Digest, for each day whose raw rows tell, the lookup rows that it can use."""
    states = [each for each in states if _has_own_raw(contract, each)]
    if any(each.fingerprints.decisions for each in states):
        rekeyed = _days_with_corrected_keys(contract, index)
        states = [each for each in states if each.day not in rekeyed]
    if not (states and tables):
        return {}
    raw = read_parquet(*(index.served_file(state, contract.raw) for state in states))
    with scratch_connection() as (con, _):
        try:
            digests = _digests(con, contract, tables, raw)
        except (duckdb.BinderException, duckdb.DataError, duckdb.InvalidInputException, duckdb.IOException):
            return {}  # the days then depend on the whole of each lookup, and a build names the fault
    return {
        state.day: fingerprint([each if isinstance(each, str) else each.get(state.day) for each in digests])
        for state in states
    }


def _days_with_corrected_keys(contract: Contract, index: Index) -> set[Day]:
    """Find the days on which a correction may have given a row another key than its raw one."""
    joins = [join for name in contract.lookups for join in joins_with(contract, name) or ()]
    keys = {column for join in joins for column in join.ours}
    if keys & contract.derived.keys():
        keys |= contract.columns.keys()
    decisions = in_force(index.home).items()
    return {day for day, own in decisions if any(keys & each.values.keys() for each in own)}


def _has_own_raw(contract: Contract, state: DayState) -> bool:
    return contract.raw in state.files and state.files[contract.raw].build_id == state.build_id


def _digests(
    con: Connection, contract: Contract, tables: Mapping[str, LookupTable], raw: str
) -> list[str | dict[Day, int]]:
    """Digest each use of a lookup: by day for a join, and otherwise as a whole."""
    usable = check_lookups(con, contract, tables).usable
    session, found = Session(con, contract, usable, contract.now()), list[str | dict[Day, int]]()
    for name, table in tables.items():
        if name not in usable or (joins := joins_with(contract, name)) is None:
            found.append(table.digest)
            continue
        digest = content_digest(con, f"FROM {ident(name)}")
        for join in joins:
            rows = (
                session.with_derived(f"FROM {raw}") if contract.derived.keys() & join.ours else f"FROM {raw}"
            )
            matches = join.matches(rows, ident(name), day_sql(contract))
            found.append(dict(con.execute(f"SELECT {_DAY}, {digest} FROM ({matches}) GROUP BY 1").fetchall()))
    return found
