"""Summaries of the clean rows, and their totals."""

from cityflow_dq.contract import Aggregate, Contract, Summary
from cityflow_dq.sql import INTERNAL_PREFIX, Connection, bracket, ident, literal, one_row

_ROWS = f"{INTERNAL_PREFIX}clean"


def aggregate_sql(aggregate: Aggregate, table: str = "") -> str:
    column = f"{table}{ident(aggregate.column or '')}"
    return {
        "count": "count(*)",
        "sum": f"coalesce(fsum({column}), 0)",
        "mean": f"favg({column})",
    }.get(aggregate.function, f"{aggregate.function}({column})::DOUBLE")


def _rounded(aggregate: Aggregate, sql: str, decimals: int) -> str:
    if aggregate.function == "count":
        return sql
    # Through a decimal, so that neither the order of the rows nor binary fractions decide a half.
    return f"coalesce(round(TRY_CAST({sql} AS DECIMAL(38, 7)), {decimals})::DOUBLE, {sql})"


def summary_query(contract: Contract, name: str, clean: str, *, rounded: bool = True) -> str:
    summary = contract.summaries[name]
    day = {summary.day_column: f"{_ROWS}.{ident(contract.time_column)}::DATE"} if contract.time_column else {}
    keys = [f"{bracket(sql)} AS {ident(column)}" for column, sql in (day | summary.group_by).items()]
    measures = []
    for column, aggregate in summary.measures.items():
        sql = aggregate_sql(aggregate, f"{_ROWS}.")
        measures.append(
            f"{_rounded(aggregate, sql, summary.decimals) if rounded else sql} AS {ident(column)}"
        )
    joins = " ".join(_join(contract, lookup, columns) for lookup, columns in summary.join.items())
    positions = ", ".join(str(n + 1) for n in range(len(keys)))
    grouping = f"GROUP BY {positions} ORDER BY {positions}" if keys else ""
    return f"SELECT {', '.join([*keys, *measures])} FROM {clean} AS {_ROWS} {joins} {grouping}"


def _join(contract: Contract, lookup: str, columns: list[str]) -> str:
    pairs = zip(columns, contract.lookups[lookup].key, strict=True)
    matches = (f"{_ROWS}.{ident(ours)} = {ident(lookup)}.{ident(theirs)}" for ours, theirs in pairs)
    return f"LEFT JOIN {ident(lookup)} ON {' AND '.join(matches)}"


def summary_key(contract: Contract, name: str) -> list[str]:
    summary = contract.summaries[name]
    return [*([summary.day_column] if contract.time_column else []), *summary.group_by]


def additive(summary: Summary) -> dict[str, Aggregate]:
    return {name: each for name, each in summary.measures.items() if each.function in ("count", "sum")}


def totals(con: Connection, summary: Summary, rows: str) -> dict[str, float]:
    """The summary's counts and sums over all of `rows`."""
    if not (measures := additive(summary)):
        return {}
    fields = (
        f"{literal(name)}: {_rounded(aggregate, aggregate_sql(aggregate), summary.decimals)}"
        for name, aggregate in measures.items()
    )
    found: dict[str, float] = one_row(con, f"SELECT {{{', '.join(fields)}}} FROM {rows}")[0]
    return found
