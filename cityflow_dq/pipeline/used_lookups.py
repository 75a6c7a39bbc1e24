"""Which of the lookups' rows a partition can use, so that a change to other rows leaves the partition current."""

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
from cityflow_dq.partitions import Partition
from cityflow_dq.sql import INTERNAL_PREFIX, Connection, ident, names_in, read_parquet, scratch_connection
from cityflow_dq.store.decisions import decisions_in_force
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import Build
from cityflow_dq.store.state import State

_PARTITION = f"{INTERNAL_PREFIX}partition"


@dataclass(frozen=True)
class Join:
    """Columns of a partition's rows that are matched with columns of a lookup."""

    ours: tuple[str, ...]
    theirs: tuple[str, ...]

    def matches(self, rows: str, lookup: str, partition: str) -> str:
        """Make a query for each partition of `rows`, with the lookup's rows that it refers to."""
        keys = [f"{INTERNAL_PREFIX}key_{n}" for n in range(len(self.ours))]
        ours = ", ".join(f"{ident(column)} AS {key}" for column, key in zip(self.ours, keys, strict=True))
        equal = " AND ".join(
            f"{key} = theirs.{ident(column)}" for column, key in zip(self.theirs, keys, strict=True)
        )
        # Making a text of each row's partition would take longer than all the rest.
        return f"""SELECT {_PARTITION}::VARCHAR AS {_PARTITION}, theirs.*
            FROM (SELECT DISTINCT {partition} AS {_PARTITION}, {ours} FROM ({rows}))
            JOIN {lookup} AS theirs ON {equal}"""


def partition_sql(contract: Contract) -> str:
    time = contract.time_column
    return contract.grain.key_sql(ident(time)) if time else "''"


def joins_with(contract: Contract, name: str) -> list[Join] | None:
    """List the joins by which a partition's rows reach a lookup; or give None if they could reach any of its rows."""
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


def digest_used_rows(
    contract: Contract, home: Home, state: State, tables: Mapping[str, LookupTable], builds: Collection[Build]
) -> dict[str, str]:
    """Digest the lookup rows that each build can use. A build whose raw rows do not show that is left out."""
    # The rows of a repeated hour would be taken for the first one's.
    builds = [
        each
        for each in builds
        if contract.raw in each.files and not contract.grain.is_repeated_hour(each.partition)
    ]
    if any(each.inputs.decisions for each in builds):
        rekeyed = _with_corrected_keys(contract, home, state)
        builds = [each for each in builds if each.partition not in rekeyed]
    if not (builds and tables):
        return {}
    raw = read_parquet(*(home.build_file(build, contract.raw) for build in builds))
    with scratch_connection() as (con, _):
        try:
            digests = _digests(con, contract, tables, raw)
        except (duckdb.BinderException, duckdb.DataError, duckdb.InvalidInputException, duckdb.IOException):
            return {}  # the partitions then depend on the whole of each lookup, and a build names the fault
    return {
        build.build_id: fingerprint(
            [each if isinstance(each, str) else each.get(build.partition) for each in digests]
        )
        for build in builds
    }


def _with_corrected_keys(contract: Contract, home: Home, state: State) -> set[Partition]:
    """Find the partitions on which a correction may have given a row another key than its raw one."""
    joins = [join for name in contract.lookups for join in joins_with(contract, name) or ()]
    keys = {column for join in joins for column in join.ours}
    if keys & contract.derived.keys():
        keys |= contract.columns.keys()
    decisions = decisions_in_force(home, state).items()
    return {partition for partition, own in decisions if any(keys & each.values.keys() for each in own)}


def _digests(
    con: Connection, contract: Contract, tables: Mapping[str, LookupTable], raw: str
) -> list[str | dict[Partition, int]]:
    """Digest each use of a lookup: by partition for a join, and otherwise as a whole."""
    usable = check_lookups(con, contract, tables).usable
    session, found = Session(con, contract, usable, contract.now()), list[str | dict[Partition, int]]()
    for name, table in tables.items():
        if name not in usable or (joins := joins_with(contract, name)) is None:
            found.append(table.digest)
            continue
        digest = content_digest(con, f"FROM {ident(name)}")
        for join in joins:
            rows = (
                session.with_derived(f"FROM {raw}") if contract.derived.keys() & join.ours else f"FROM {raw}"
            )
            matches = join.matches(rows, ident(name), partition_sql(contract))
            found.append(
                dict(con.execute(f"SELECT {_PARTITION}, {digest} FROM ({matches}) GROUP BY 1").fetchall())
            )
    return found
