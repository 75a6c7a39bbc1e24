"""Summaries of the clean rows, and their totals."""

from collections.abc import Mapping
from itertools import compress

from cityflow_dq.checks.base import Scope
from cityflow_dq.checks.measures import decimal_aggregate
from cityflow_dq.contract import Aggregate, Contract, Summary
from cityflow_dq.privacy import sensitive_columns
from cityflow_dq.results import Total
from cityflow_dq.sql import INTERNAL_PREFIX, Connection, ident, idents, one_row
from cityflow_dq.sql_guard import bracket

_ROWS = f"{INTERNAL_PREFIX}clean"
Decimals = Mapping[str, int]  # the exact columns, and their decimal places


def aggregate_sql(aggregate: Aggregate, table: str = "") -> str:
    column = f"{table}{ident(aggregate.column or '')}"
    return {
        "count": "count(*)",
        "sum": f"coalesce(fsum({column}), 0)",
        "mean": f"favg({column})",
    }.get(aggregate.function, f"{aggregate.function}({column})::DOUBLE")


def measure_sql(aggregate: Aggregate, decimals: Decimals, places: int | None, table: str = "") -> str:
    """Give SQL for a measure, rounded to `places` if given. A decimal keeps at least its own places."""
    if (scale := decimals.get(aggregate.column or "")) is not None:
        column = f"{table}{ident(aggregate.column or '')}"
        exact = decimal_aggregate(aggregate.function, column, scale, max(scale, places or 0))
        return f"coalesce({exact}, 0)" if aggregate.function == "sum" else exact
    sql = aggregate_sql(aggregate, table)
    if aggregate.function == "count" or places is None:
        return sql
    # Through a decimal, so that neither the order of the rows nor binary fractions decide a half.
    return f"coalesce(round(TRY_CAST({sql} AS DECIMAL(38, 7)), {places})::DOUBLE, {sql})"


def summary_query(contract: Contract, name: str, clean: str, scope: Scope) -> str:
    """Give the query for a summary of the table `clean`, whose columns `scope` describes."""
    summary = contract.summaries[name]
    start = contract.grain.start_sql(f"{_ROWS}.{ident(contract.time_column or '')}")
    day = {summary.day_column: start} if contract.time_column else {}
    keys = [f"{bracket(sql)} AS {ident(column)}" for column, sql in (day | summary.group_by).items()]
    measures = [
        f"{measure_sql(aggregate, scope.decimals, summary.decimals, f'{_ROWS}.')} AS {ident(column)}"
        for column, aggregate in summary.measures.items()
    ]
    positions = ", ".join(str(n + 1) for n in range(len(keys)))
    grouping = f"GROUP BY {positions} ORDER BY {positions}" if keys else ""
    return f"SELECT {', '.join([*keys, *measures])} FROM {_joined(summary, clean, scope)} {grouping}"


def unrounded_totals(summary: Summary, clean: str, scope: Scope, *, joined: bool) -> str:
    """Give a query for a summary's counts and sums in one value, before or after the lookups are joined."""
    totals = (measure_sql(each, scope.decimals, None, f"{_ROWS}.") for each in additive(summary).values())
    rows = _joined(summary, clean, scope) if joined else f"{clean} AS {_ROWS}"
    return f"SELECT row({', '.join(totals)}) FROM {rows}"


def _joined(summary: Summary, clean: str, scope: Scope) -> str:
    joins = " ".join(_join(lookup, columns, scope) for lookup, columns in summary.join.items())
    return f"{clean} AS {_ROWS} {joins}"


def _join(lookup: str, columns: list[str], scope: Scope) -> str:
    """Give the SQL that joins a lookup. A time in a repeated hour matches by its offset, or else the first."""
    table, key = ident(lookup), scope.lookup_keys[lookup]
    matches, firsts = [], []
    for ours, theirs in zip(columns, key, strict=True):
        matches.append(f"{_ROWS}.{ident(ours)} = {table}.{ident(theirs)}")
        if offset := scope.lookup_offsets[lookup].get(theirs):
            first = ident(f"{offset}_first")
            firsts.append(f"max({ident(offset)}) OVER (PARTITION BY {idents(key)}) AS {first}")
            known = f"{_ROWS}.{ident(scope.offsets[ours])}" if ours in scope.offsets else "NULL"
            matches.append(f"coalesce({table}.{ident(offset)} = coalesce({known}, {table}.{first}), true)")
    rows = f"(SELECT *, {', '.join(firsts)} FROM {table}) AS {table}" if firsts else table
    return f"LEFT JOIN {rows} ON {' AND '.join(matches)}"


def summary_key(contract: Contract, name: str) -> list[str]:
    summary = contract.summaries[name]
    return [*([summary.day_column] if contract.time_column else []), *summary.group_by]


def additive(summary: Summary) -> dict[str, Aggregate]:
    return {name: each for name, each in summary.measures.items() if each.function in ("count", "sum")}


def totals(con: Connection, contract: Contract, name: str, rows: str, decimals: Decimals) -> dict[str, Total]:
    """Add up a summary's counts and sums over all of `rows`, except those of sensitive columns."""
    summary, sensitive = contract.summaries[name], sensitive_columns(contract)
    measures = {key: each for key, each in additive(summary).items() if each.column not in sensitive}
    if not measures:
        return {}
    sums = ", ".join(measure_sql(aggregate, decimals, summary.decimals) for aggregate in measures.values())
    found = one_row(con, f"SELECT {sums} FROM {rows}")
    return {
        total_name(contract, name, measure): float(total) if isinstance(total, int) else total
        for measure, total in zip(measures, found, strict=True)
    }


def averaged_with_nulls(con: Connection, contract: Contract, clean: str) -> list[str] | None:
    """Name the columns that a summary averages and that have nulls, or give None if none is averaged."""
    measures = (each for summary in contract.summaries.values() for each in summary.measures.values())
    if not (columns := sorted({each.column or "" for each in measures if each.function == "mean"})):
        return None
    have_nulls = ", ".join(f"count({ident(column)}) < count(*)" for column in columns)
    return list(compress(columns, one_row(con, f"SELECT {have_nulls} FROM {clean}")))


def total_name(contract: Contract, summary: str, measure: str) -> str:
    """Name a total after its measure, and after its summary too if two summaries use the name differently."""
    namesakes = [additive(each).get(measure) for each in contract.summaries.values()]
    is_shared = len({each.column for each in namesakes if each}) > 1
    return f"{summary}.{measure}" if is_shared else measure
