"""A last look at conformed rows, for signs that the file was not read as its writer meant."""

import math
import re

from cityflow_dq import sql
from cityflow_dq.checks.shape import type_name
from cityflow_dq.source.reader.conform import LOST_DIGITS, Conformer
from cityflow_dq.source.reader.table import shown

_LARGEST_SHEET = 2**20  # rows; a larger Parquet file is not scanned for a totals row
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
    is_large = table.count > _LARGEST_SHEET and not table.is_copy
    if layout.reading.skip_footer is not None or not figures or table.count < 3 or is_large:
        return None
    others = f"FILTER ({sql.SOURCE_ROW} < {table.count})"
    last = f"FILTER ({sql.SOURCE_ROW} = {table.count})"
    sums = [
        f"[sum({value}) {others}, max({value}) {last}, count(nullif({value}, 0)) {others}]"
        for value in (f"{sql.ident(name)}::DOUBLE" for name in figures)
    ]
    *measured, _ = sql.one_row(con, f"SELECT {', '.join(sums)}, 0 FROM ({query})")
    adding = {
        name: terms
        for name, (total, value, terms) in zip(figures, measured, strict=True)
        if total and value and terms > 1 and math.isclose(total, value, abs_tol=min(0.005, abs(value) / 1000))
    }
    if not adding:
        return None
    name = max(adding, key=lambda name: adding[name])
    texts = [sql.ident(name) for name, of in types.items() if of == "text"]
    labels = sql.one_row(
        con,
        f"SELECT {', '.join([sql.UNREADABLE, *texts])} FROM ({query}) WHERE {sql.SOURCE_ROW} = {table.count}",
    )
    # 1, 2, 3 adds up too, so a short sum also needs a label that says so, or none at all.
    is_labelled = _TOTAL.search(" ".join(filter(None, labels))) or (texts and not any(labels[1:]))
    return name if is_labelled or adding[name] > 2 else None
