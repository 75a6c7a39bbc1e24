"""Find the rows that are not data: footnotes, totals and subtotals."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from cityflow_dq import sql
from cityflow_dq.checks.shape import type_name
from cityflow_dq.source.reader.conform import Conformer
from cityflow_dq.source.reader.table import BROKEN, POINT, ROW, TEXT
from cityflow_dq.source.rows import SchemaFindings
from cityflow_dq.sql import FOOTNOTE, TOTALS_ROW
from cityflow_dq.wording import listed

_ROWS_BELOW_TOTAL = 4  # a mean or a count may follow the total
_MAX_SEARCHED_ROWS = 100_000  # a larger table is not from a spreadsheet, so only a text file's ends are tried
_MAX_SUBTOTALS = 2000  # the search for them is quadratic
_TOTAL = r"(?:grand|sub)?[ -]?(?:tota+l[eis]?|sum|summe|suma|somme|gesamt\w*|insgesamt|zwischensumme)"
_HAS_TOTAL = rf"(?i)\b{_TOTAL}\b"
_IS_TOTAL = rf"{_HAS_TOTAL}\W*"
_MAY_BE_TOTAL = rf"{_HAS_TOTAL}|\b(?:all|overall)\b"
_STATISTIC = re.compile(r"(?i)(?:average|avg|mean|median|min\w*|max\w*|count)\W*")
_LOOSE_TOLERANCE = 0.05  # a row that is called Total may add up rounded or suppressed figures
_TOLERANCE = 1e-3  # for a row whose label only suggests a total, such as "All"
_UNLIKELY_DIGITS = 3  # a sum with this many significant digits is hardly chance


class _Row(NamedTuple):
    number: int
    labels: list[str]  # its text, and its unreadable values
    has_time: bool
    figures: list[float | None]  # its value in each numeric column

    @property
    def filled(self) -> int:
        return len(self.labels) + self.has_time + sum(figure is not None for figure in self.figures)

    def is_called(self, pattern: str | re.Pattern[str]) -> bool:
        return any(re.fullmatch(pattern, label) for label in self.labels)


@dataclass(frozen=True)
class _Sums:
    """The sum of each numeric column over some rows, and how many of its terms are not zero."""

    totals: Sequence[float]
    terms: Sequence[int]

    def without(self, row: _Row) -> "_Sums":
        return _Sums(
            [total - (value or 0) for total, value in zip(self.totals, row.figures, strict=True)],
            [terms - bool(value) for terms, value in zip(self.terms, row.figures, strict=True)],
        )

    def found_in(self, row: _Row, min_terms: int, tolerance: float = 1e-9) -> list[float]:
        """List the row's figures that equal these sums. A running number is no sum, although 1 + 2 = 3."""
        return [
            value
            for value, total, terms in zip(row.figures, self.totals, self.terms, strict=True)
            if value and terms >= min_terms and math.isclose(value, total, rel_tol=tolerance)
            if value != row.number or tolerance >= _TOLERANCE
        ]


def set_footers_aside(
    con: sql.Connection, query: str, conformer: Conformer, findings: SchemaFindings, is_converted: bool
) -> str:
    """Make the rows that are not data unreadable, so that they are quarantined with the reason.

    `is_converted` says that `query` reads a file of converted rows. Otherwise the table's own fields are searched.
    """
    table, skipped = conformer.table, conformer.layout.reading.skip_footer
    if skipped == 0:
        return query
    reasons = {row: reason for row, reason in table.not_data.items() if row <= table.count}
    totals, doubtful = _find_totals(con, query if is_converted else None, conformer)
    reasons |= dict.fromkeys(totals, TOTALS_ROW)
    first = min(reasons, default=doubtful)
    if not first:
        return query
    is_footer = first > 1 and table.count - first < len(reasons) + _ROWS_BELOW_TOTAL
    footer = (skipped or 0) + table.count - first + 1 if is_footer else None
    remedy = f"to {footer} to leave out the footer, or " if footer else ""
    remedy = f"Set `reading.skip_footer` {remedy}to 0 if every row is data."
    if not reasons:
        findings.warn(f"Row {first:,} may be a totals row. {remedy}", key="skip_footer")
        return query
    rows = listed([f"row {row:,} {reason}" for row, reason in sorted(reasons.items())], 5)
    findings.warn(f"Set aside as not data: {rows}. {remedy}", key="skip_footer", guess=footer)
    return _as_unreadable(con, query, conformer, reasons)


def is_like_data(row: Sequence[str], data: Sequence[str]) -> bool:
    """Tell whether a row has numbers, words and gaps just where a row of data has them, and no label of a total."""

    def kinds(cells: Sequence[str]) -> list[tuple[bool, bool]]:
        return [(not cell.strip(), bool(re.match(r"\W*\d", cell))) for cell in cells]

    return kinds(row) == kinds(data) and not re.search(_MAY_BE_TOTAL, " ".join(row))


def _as_unreadable(con: sql.Connection, query: str, conformer: Conformer, reasons: dict[int, str]) -> str:
    """Empty these rows as a broken record is emptied, and keep each one's text beside the reason."""
    table, numbers = conformer.table, sql.literal(list(reasons))
    cells = ", ".join(f"coalesce({each.sql}::VARCHAR, '')" for each in table.fields if not each.is_from_path)
    line = f"concat_ws({sql.literal(table.delimiter or ',')}, {cells})"
    line = f"coalesce({BROKEN}, {line})" if table.is_copy else line
    found = con.execute(f"SELECT {ROW}, {line} FROM {table.relation} WHERE {ROW} IN {numbers}").fetchall()
    texts = {row: {reasons[row]: "", sql.BROKEN_LINE: text.replace(POINT, ".")} for row, text in found}
    entries = [json.dumps(texts[row], ensure_ascii=False, separators=(",", ":")) for row in reasons]
    place = f"list_position({numbers}, {sql.SOURCE_ROW})"
    kept = (conformer.layout.time_column, *sql.BOOKKEEPING)
    emptied = [sql.ident(name) for name in sql.column_types(con, f"({query})") if name not in kept]
    changes = [f"if({place} IS NULL, {name}, NULL) AS {name}" for name in emptied]
    changes.append(f"coalesce({sql.literal(entries)}[{place}], {sql.UNREADABLE}) AS {sql.UNREADABLE}")
    return f"SELECT * REPLACE ({', '.join(changes)}) FROM ({query})"


def _find_totals(con: sql.Connection, converted: str | None, conformer: Conformer) -> tuple[list[int], int]:
    """Give the numbers of the rows that surely are totals, and of one that may be (0 if there is none)."""
    table = conformer.table
    last = table.count - sum(why == FOOTNOTE and row <= table.count for row, why in table.not_data.items())
    is_large = table.count > _MAX_SEARCHED_ROWS
    if last < 2 or (is_large and not table.is_copy) or _has_no_sign_of_totals(conformer):
        return [], 0
    if not (described := _rows_query(converted, conformer)):
        return [], 0
    query, width = described
    query = f"FROM ({query}) WHERE number <= {last}"
    is_labelled = "false" if is_large else f"regexp_matches(labels::VARCHAR, {sql.literal(_HAS_TOTAL)})"
    figures = [f"figures[{place + 1}]" for place in range(width)]
    totals = ", ".join(f"coalesce(sum({each}), 0)" for each in figures)
    terms = ", ".join(f"count(nullif({each}, 0))" for each in figures)
    is_end = f"number = 1 OR number >= {last - _ROWS_BELOW_TOTAL}"
    sums = sql.one_row(con, f"SELECT [{totals}], [{terms}] FROM ({query})")
    rows = sorted(_Row(*each) for each in con.execute(f"{query} AND ({is_end} OR {is_labelled})").fetchall())
    labelled = {row.number for row in rows if re.search(_HAS_TOTAL, " ".join(row.labels))}
    if labelled - {1, last} and len(labelled) <= _MAX_SUBTOTALS:
        every = [_Row(*each) for each in con.execute(f"{query} ORDER BY number").fetchall()]
        if _are_subtotals(every, labelled):
            return sorted(labelled | _statistics_below(rows, max(labelled))), 0
    if sum(row.has_time and row.is_called(_HAS_TOTAL) for row in rows) > 1:
        return [], 0  # `total` is one of a column's categories, as among age groups
    return _totals_at_ends(rows, _Sums(*sums), last)


def _has_no_sign_of_totals(conformer: Conformer) -> bool:
    """Tell, without a query, that a small table has no label of a total and no figure that is a running sum."""
    table, columns = conformer.table, conformer.layout.columns
    if table.cells is None or re.search(_MAY_BE_TOTAL, " ".join(map(" ".join, table.cells))):
        return False
    for name, field in conformer.match.declared.items():
        if type_name(columns[name].duckdb_type) in ("integer", "number"):
            texts = [text for text in table.texts(field) or () if text]
            has_nulls = bool(conformer.layout.reading.nulls)  # which these texts do not know of
            if has_nulls or not all(re.fullmatch(r"-?\d+(?:\.(?!\d{3}$)\d+)?", text) for text in texts):
                return False
            figures = list(map(float, texts))
            if any(map(math.isclose, figures[2:], list(accumulate(figures))[1:])):
                return False
    return True


def _rows_query(converted: str | None, conformer: Conformer) -> tuple[str, int] | None:
    """Give a query for the fields of `_Row`, and the number of numeric columns. Give None if there are none."""
    match, columns = conformer.match, conformer.layout.columns
    fields = {name: each for name, each in (match.declared | match.unknown).items() if not each.is_from_path}
    figures, labels, times = [], [], ["false"]
    for name, field in fields.items():
        value = sql.ident(name) if converted else field.sql
        kind = type_name(columns[name].duckdb_type if name in match.declared else field.type)
        if kind in ("integer", "number") and name in match.declared:
            figures.append(f"TRY_CAST({value} AS DOUBLE)")
        elif kind in ("date", "timestamp"):
            times.append(f"{value} IS NOT NULL")
        elif kind == "text" and (converted or field.type == TEXT):
            labels.append(f"nullif(trim({value}), '')")
    figures = figures or [f"TRY_CAST({label} AS DOUBLE)" for label in labels]  # they may be declared as text
    texts = f"[{', '.join(labels)}]::VARCHAR[]"
    if converted:
        texts = f"list_concat({texts}, json_extract_string({sql.UNREADABLE}, '$.*'))"
    query = f"""SELECT {sql.SOURCE_ROW if converted else ROW} AS number,
        list_filter({texts}, lambda text: text <> '') AS labels,
        {" OR ".join(times)} AS has_time, [{", ".join(figures)}] AS figures
        FROM {f"({converted})" if converted else conformer.table.relation}"""
    return (query, len(figures)) if figures else None


def _are_subtotals(rows: list[_Row], labelled: set[int]) -> bool:
    """Tell whether, in some column, each labelled row is the sum of the data between it and another of them."""
    for column in range(len(rows[0].figures)):
        running, boundaries, stated = 0.0, [0.0], []
        for row in rows:
            if row.number in labelled:
                boundaries.append(running)
                stated.append((running, row.figures[column] or 0))
            else:
                running += row.figures[column] or 0
        boundaries.append(running)
        if any(value for _, value in stated) and all(
            any(math.isclose(abs(value), abs(here - other), rel_tol=_TOLERANCE) for other in boundaries)
            for here, value in stated
        ):
            return len(labelled) > 1 or rows[min(labelled) - 1].is_called(_IS_TOTAL)
    return False


def _statistics_below(rows: list[_Row], total: int) -> set[int]:
    return {row.number for row in rows if row.number > total and row.is_called(_STATISTIC)}


def _totals_at_ends(rows: list[_Row], everything: _Sums, last: int) -> tuple[list[int], int]:
    """Compare each of the last rows with the sums of those above it, and the first row with all others."""
    doubtful, others = 0, everything
    by_number = {row.number: row for row in rows}
    for number in (*range(last, max(last - _ROWS_BELOW_TOTAL, 1), -1), 1):
        row, neighbour = by_number[number], by_number.get(number - 1 or 2, by_number[number])
        others = (everything if number == 1 else others).without(row)
        is_sparser, is_called_total = row.filled < neighbour.filled, row.is_called(_IS_TOTAL)
        # The less a row's label says, the more exactly it must add up, and the more terms its sums need.
        is_sure = is_called_total and (
            (is_sparser and not row.has_time) or others.found_in(row, min_terms=1, tolerance=_LOOSE_TOLERANCE)
        )
        if re.search(_MAY_BE_TOTAL, " ".join(row.labels)):
            is_sure = is_sure or others.found_in(row, min_terms=2, tolerance=_TOLERANCE)
        elif number > 1 and is_sparser and not (row.labels or row.has_time):
            is_sure = others.found_in(row, min_terms=2)
        elif number == last and (sums := others.found_in(row, min_terms=3)):
            digits = max(len(re.sub(r"\D", "", f"{each:.12g}").strip("0")) for each in sums)
            doubtful = number if digits >= _UNLIKELY_DIGITS or (digits > 1 and not row.has_time) else 0
            is_all_sums = len(sums) == sum(map(bool, row.figures))
            is_sure = is_all_sums and digits >= _UNLIKELY_DIGITS and not row.has_time
        below = [each for each in rows if each.number > number > 1 and not each.is_called(_STATISTIC)]
        if is_sure and (is_called_total or not any(any(each.figures) for each in below)):
            return [number, *_statistics_below(rows, number)], 0
        if is_called_total and number == last and not row.has_time:
            doubtful = number
    return [], doubtful
