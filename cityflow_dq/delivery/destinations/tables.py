"""What each table of a destination is to hold for one partition."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date

from cityflow_dq.contract import Contract
from cityflow_dq.partitions import Partition, day_of
from cityflow_dq.sql import Connection, column_types, ident, literal
from cityflow_dq.store.records import Catalog

RESULTS = "check_results"
ALL_DATASETS = "all datasets"
_SCALAR = re.compile(r"BIGINT|DOUBLE|BOOLEAN|VARCHAR|DATE|TIMESTAMP( WITH TIME ZONE)?|DECIMAL\(\d+,\d+\)")
_WIDER = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "UTINYINT", "USMALLINT", "UINTEGER"), "BIGINT"),
    **dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS"), "TIMESTAMP"),
    "UBIGINT": "DECIMAL(20,0)",
    "FLOAT": "DOUBLE",
}

RowKey = dict[str, date | str | None]


@dataclass(frozen=True)
class PartitionTable:
    """One table's rows for one partition."""

    name: str
    belongs_to: str  # in words: one dataset, or ALL_DATASETS
    key: RowKey  # the values that mark the partition's rows; empty when they are all the table's rows
    divided_by: list[str]  # the columns of the key that every dataset in this table uses
    columns: dict[str, str] = field(default_factory=dict)  # with portable types
    query: str | None = None  # None removes the partition's rows, and makes no table

    def without_rows(self) -> "PartitionTable":
        return replace(self, columns={}, query=None)


def partition_tables(
    con: Connection,
    contract: Contract,
    dataset: str,
    partition: Partition,
    rows: Mapping[str, str | None],
    results: str | None,
    catalog: Catalog,
) -> list[PartitionTable]:
    """Describe a partition's tables, from SQL for the rows of each asset and of the check results.

    Rows are marked with the date on which their partition starts. An hour's also get its key.
    """
    day, is_hour = day_of(partition), contract.grain.length == "hour"
    taken = {name.lower() for name in (*catalog.columns[contract.clean], *catalog.unknown_columns)}
    day_column = "partition_day" if "day" in taken else "day"

    def hour_key(columns: Iterable[str]) -> RowKey:
        name = "partition_key" if "partition" in map(str.lower, columns) else "partition"
        return {name: partition} if is_hour else {}

    row_key: RowKey = {day_column: day, **hour_key(taken)} if day else {}
    keys = dict.fromkeys((contract.clean, contract.quarantine), row_key)
    for asset, summary in contract.summaries.items():
        own = [*taken, summary.day_column, *summary.group_by, *summary.measures]
        keys[asset] = hour_key(own) or ({summary.day_column: day} if day else {})
    tables = []
    for asset, key in keys.items():
        table = PartitionTable(asset, f"the dataset {dataset}", key, list(key)[:1])
        # An undeclared column may have had another type in another partition.
        types = {} if asset in contract.summaries else catalog.unknown_columns
        tables.append(_with_rows(con, table, rows.get(asset), types))
    if RESULTS not in catalog.columns:  # a contract's own table keeps that name
        key = {"dataset": dataset, "day": day, **hour_key(())}
        tables.append(_with_rows(con, PartitionTable(RESULTS, ALL_DATASETS, key, list(key)[:2]), results, {}))
    return tables


def _with_rows(
    con: Connection, table: PartitionTable, rows: str | None, types: Mapping[str, str]
) -> PartitionTable:
    if rows is None:
        return table
    columns = {name: portable(types.get(name, of)) for name, of in column_types(con, rows).items()}
    columns |= {name: "VARCHAR" if isinstance(value, str) else "DATE" for name, value in table.key.items()}
    values = {name: literal(table.key[name]) if name in table.key else ident(name) for name in columns}
    selected = ", ".join(f"{values[name]}::{of} AS {ident(name)}" for name, of in columns.items())
    return replace(table, columns=columns, query=f"SELECT {selected} FROM {rows}")


def portable(duckdb_type: str) -> str:
    """Choose a type that every destination has, and that can hold every value of this one."""
    item = duckdb_type.removesuffix("[]")
    if _SCALAR.fullmatch(wider := _WIDER.get(item, item)):
        return duckdb_type.replace(item, wider)
    if duckdb_type in ("JSON", "BLOB"):
        return duckdb_type
    return "JSON" if duckdb_type.endswith("]") or duckdb_type.startswith(("STRUCT", "MAP")) else "VARCHAR"
