"""A last look at conformed rows, for signs that the file was not read as its writer meant."""

import math
import re

from cityflow_dq import sql
from cityflow_dq.checks.shape import type_name
from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader.conform import LOST_DIGITS, Conformer
from cityflow_dq.source.reader.table import ROW, shown

MAX_FOOTER_LINES = 3
_MAX_TOTALLED_PARQUET_ROWS = 100_000  # a larger one is no spreadsheet's export, and is not scanned for totals
_TOTAL = re.compile(r"\b(?:\w*total\w*|sum|summe|suma|somme|gesamt\w*|totaal|all|overall)\b", re.IGNORECASE)


def audit(con: sql.Connection, query: str, conformer: Conformer, warnings: list[str]) -> str:
    """Add to the warnings, and give the query without the hidden columns that no later step needs."""
    if hidden := list(conformer.hidden):
        found = sql.one_row(
            con, f"SELECT {', '.join(f'min({sql.ident(name)})' for name in hidden)} FROM ({query})"
        )
        needless = []
        for name, example in zip(hidden, found, strict=True):
            if name.startswith(LOST_DIGITS) and example:
                warnings += _loss(con, query, conformer.layout, name.removeprefix(LOST_DIGITS), example)
            if name.startswith(LOST_DIGITS) or example is None:
                needless.append(name)
        if needless:
            query = f"SELECT * EXCLUDE ({sql.idents(needless)}) FROM ({query})"
    if totals := _totals_row(con, query, conformer):
        row, column = totals
        footer = (conformer.layout.reading.skip_footer or 0) + conformer.table.count - row + 1
        remedy = (
            f"Set `reading.skip_footer` to {footer} if it is a totals row, or to 0 if it is data."
            if row > 1
            else "Remove it if it is a totals row; a `reading.skip_footer` of 0 says that it is data."
        )
        warnings.append(f"Row {row:,}'s {column} is the sum of the other rows'. {remedy}")
    return query


def _loss(con: sql.Connection, query: str, layout: Layout, name: str, example: str) -> list[str]:
    """Warn of a number that lost digits, or of times that differed only in the digits that they lost."""
    if layout.columns[name].type != "timestamp":
        advice = "Give it the `type` decimal(P,S), integer or text."
        return [f"Column {name} lost digits as a number, as in {shown(example)}. {advice}"]
    time, lost = sql.ident(name), f"coalesce({sql.ident(LOST_DIGITS + name)}, '')"
    merged = f"SELECT {time} FROM ({query}) GROUP BY 1 HAVING min({lost}) <> max({lost})"
    if first := sql.scalar(con, f"SELECT min({time}) FROM ({merged})"):
        advice = "To tell them apart, give it the `type` text."
        return [f"Column {name} keeps only microseconds, so different times became {first}. {advice}"]
    return []


def _totals_row(con: sql.Connection, query: str, conformer: Conformer) -> tuple[int, str] | None:
    """Find a row at either end, and its column, that adds up the others where that is unlikely to be chance."""
    layout, table = conformer.layout, conformer.table
    types = {name: type_name(layout.columns[name].duckdb_type) for name in conformer.conversions}
    figures = [name for name, of in types.items() if of in ("integer", "number")]
    is_large = table.count > _MAX_TOTALLED_PARQUET_ROWS and not table.is_copy
    if layout.reading.skip_footer == 0 or not figures or table.count < 3 or is_large:
        return None
    texts = [name for name, of in types.items() if of == "text"]
    if not table.is_copy:  # its own values serve, which spares DuckDB from planning every conversion again
        fields = conformer.match.declared
        stored = [f"TRY_CAST({fields[name].sql} AS DOUBLE) AS {sql.ident(name)}" for name in figures]
        stored += [f"{fields[name].sql}::VARCHAR AS {sql.ident(name)}" for name in texts]
        stored += [f"NULL AS {sql.UNREADABLE}", f"{ROW} AS {sql.SOURCE_ROW}"]
        query = f"SELECT {', '.join(stored)} FROM {table.relation}"
    sums = (f"[sum({c}::DOUBLE), count(nullif({c}, 0))]" for c in map(sql.ident, figures))
    measured = sql.one_row(con, f"SELECT {', '.join(sums)} FROM ({query})")
    ends = con.execute(
        f"""SELECT {sql.idents([sql.SOURCE_ROW, *figures, *texts, sql.UNREADABLE])} FROM ({query})
        WHERE {sql.SOURCE_ROW} = 1 OR {sql.SOURCE_ROW} >= {table.count - MAX_FOOTER_LINES} ORDER BY 1 DESC"""
    )
    for row, *cells in ends.fetchall():
        labels = cells[len(figures) :]
        says_total = bool(_TOTAL.search(" ".join(filter(None, labels))))
        # 1, 2, 3 adds up too, so only a long sum that ends the file needs no label that says so, or none at all.
        is_last = row == table.count and not layout.reading.skip_footer
        is_labelled = says_total or (row > 1 and texts and not any(labels[:-1]))
        for name, value, (total, terms) in zip(figures, cells, measured, strict=False):
            is_telling = terms > 2 if is_labelled else is_last and terms > 3
            if value and is_telling and _is_sum(float(value), total - float(value), says_total):
                return row, name
    return None


def _is_sum(value: float, others: float, says_total: bool) -> bool:
    rounding = 1e-3 if says_total else 1e-9  # a total may be rounded apart from its terms
    return math.isclose(others, value, rel_tol=rounding, abs_tol=min(0.005, abs(value) / 1e6))
