"""A last look at conformed rows, for signs that the file was not read as its writer meant."""

import math
import re

from cityflow_dq import sql
from cityflow_dq.checks.shape import type_name
from cityflow_dq.source.reader.conform import LOST_DIGITS, Conformer
from cityflow_dq.source.reader.table import ROW, shown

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
                warnings.append(
                    f"Column {name.removeprefix(LOST_DIGITS)} lost digits as a number, as in {shown(example)}. "
                    "Give it the `type` decimal(P,S), integer or text."
                )
            if name.startswith(LOST_DIGITS) or example is None:
                needless.append(name)
        if needless:
            query = f"SELECT * EXCLUDE ({sql.idents(needless)}) FROM ({query})"
    if column := _totalled_column(con, query, conformer):
        warnings.append(
            f"The last row's {column} is the sum of the other rows'. "
            "Set `reading.skip_footer` to 1 if it is a totals row, or to 0 if it is data."
        )
    return query


def _totalled_column(con: sql.Connection, query: str, conformer: Conformer) -> str | None:
    """Find a column whose last value adds up the others, where that is unlikely to be chance."""
    layout, table = conformer.layout, conformer.table
    types = {name: type_name(layout.columns[name].duckdb_type) for name in conformer.conversions}
    figures = [name for name, of in types.items() if of in ("integer", "number")]
    is_large = table.count > _MAX_TOTALLED_PARQUET_ROWS and not table.is_copy
    if layout.reading.skip_footer is not None or not figures or table.count < 3 or is_large:
        return None
    texts = [name for name, of in types.items() if of == "text"]
    if not table.is_copy:  # its own values serve, which spares DuckDB from planning every conversion again
        fields = conformer.match.declared
        stored = [f"TRY_CAST({fields[name].sql} AS DOUBLE) AS {sql.ident(name)}" for name in figures]
        stored += [f"{fields[name].sql}::VARCHAR AS {sql.ident(name)}" for name in texts]
        stored += [f"NULL AS {sql.UNREADABLE}", f"{ROW} AS {sql.SOURCE_ROW}"]
        query = f"SELECT {', '.join(stored)} FROM {table.relation}"
    columns = sql.idents([*figures, *texts, sql.UNREADABLE])
    last = sql.one_row(con, f"SELECT {columns} FROM ({query}) WHERE {sql.SOURCE_ROW} = {table.count}")
    if not (values := {name: float(value) for name, value in zip(figures, last, strict=False) if value}):
        return None
    sums = (f"[sum({c}::DOUBLE), count(nullif({c}, 0))]" for c in map(sql.ident, values))
    measured = sql.one_row(con, f"SELECT {', '.join(sums)} FROM ({query})")
    labels = last[len(figures) :]
    says_total = _TOTAL.search(" ".join(filter(None, labels)))
    rounding = 1e-3 if says_total else 1e-9  # a total may be rounded apart from its terms
    adding = {
        name: terms - 1
        for (name, value), (total, terms) in zip(values.items(), measured, strict=True)
        if terms > 2
        and math.isclose(total - value, value, rel_tol=rounding, abs_tol=min(0.005, abs(value) / 1e6))
    }
    if not adding:
        return None
    name = max(adding, key=lambda name: adding[name])
    # 1, 2, 3 adds up too, so a short sum also needs a label that says so, or none at all.
    is_labelled = says_total or (texts and not any(labels[:-1]))
    return name if is_labelled or adding[name] > 2 else None
