"""CSV and its relatives as a table of text.

DuckDB's CSV reader guesses, and lets a stray quote swallow the lines after it. So it is given only whole
records, one on each line, and SQL splits them into fields.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from cityflow_dq import sql
from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader import formats
from cityflow_dq.source.reader.dialect import DELIMITERS, LINE_BREAK, Dialect, Header, find_header, has_number
from cityflow_dq.source.reader.header import refuse_too_wide
from cityflow_dq.source.reader.lines import MAX_LINE_CHARACTERS, UNDECODED, Lines
from cityflow_dq.source.reader.table import BROKEN, ROW, Field, Refusal, Table, counted, scratch_file, shown
from cityflow_dq.source.rows import SchemaFindings

MAX_TITLE_LINES = 100
_BLANK = " \t\xa0\x1a\ufeff"
_RARE_SHARE = 0.1


@contextmanager
def open_delimited(
    con: sql.Connection, path: Path, layout: Layout, scratch: Path, findings: SchemaFindings
) -> Iterator[Table]:
    """The table lasts as long as the `with` block, since it reads a working copy."""
    source = Lines(path, layout.reading.encoding)
    copy = _Copy(scratch_file(scratch, ".txt"))
    try:
        lines = chain.from_iterable(source.batches())
        header, read_ahead = _read_header(lines, layout, findings)
        records: Iterator[str] = chain(read_ahead, lines)
        if layout.reading.multiline:
            records = header.dialect.join_records(records)
        copy.write(records, header.dialect.delimiter)
        if source.is_windows_1252:
            findings.notes.append("Text that is not UTF-8 was read as Windows-1252; see `reading.encoding`.")
        if source.ends_mid_line and _is_cut_short(copy.last, header):
            findings.problems.append(
                f"The file is truncated: it ends in the middle of a record, at {shown(copy.last[-50:])}. "
                "Copy it again, or remove that line."
            )
        yield _table(con, copy, header, layout.reading.multiline)
    finally:
        copy.path.unlink(missing_ok=True)


def _read_header(lines: Iterator[str], layout: Layout, findings: SchemaFindings) -> tuple[Header, list[str]]:
    """The header, and the lines after it that were read to find it."""
    head: list[str] = []
    filled: list[int] = []
    size = 0
    for line in lines:
        if line.strip(_BLANK + DELIMITERS + '"'):
            filled.append(len(head))
        if filled:
            head.append(line)
        size += len(line) + 1 if filled else 0
        if len(filled) > MAX_TITLE_LINES or size > MAX_LINE_CHARACTERS:
            break
    if not filled:
        raise Refusal(formats.EMPTY)
    header = find_header([head[index] for index in filled], layout)
    if any(UNDECODED in name for name in header.names):
        raise Refusal(
            "The file is not Parquet, nor text in UTF-8, UTF-16 or Windows-1252. "
            "If it is text, set `reading.encoding`."
        )
    refuse_too_wide(_named_width(header))
    _note_titles([head[index] for index in filled[: header.index]], header, findings)
    return header, head[filled[header.index] + 1 :]


def _note_titles(titles: list[str], header: Header, findings: SchemaFindings) -> None:
    width = _named_width(header)
    for title in titles:
        cells = header.dialect.split(title)
        is_full = len(cells) >= width > 2 and sum(map(bool, cells)) > max(2, width / 2)
        if is_full and has_number(cells):
            raise Refusal(f"There is data above the header: {shown(title)}. Move the header to the top.")
    if titles:
        findings.notes.append(f"Skipped {counted(len(titles), 'line')} above the header.")


def _named_width(header: Header) -> int:
    return max((position for position, name in enumerate(header.names, 1) if name), default=1)


@dataclass
class _Copy:
    """The working copy: each record that is not blank, in UTF-8, with its number as an extra first field."""

    path: Path
    count: int = 0
    last: str = ""  # the file's final line, unless that is blank
    has_quotes: bool = False

    def write(self, records: Iterator[str], delimiter: str) -> None:
        blank = _BLANK + delimiter

        def holds_quoted_text(line: str) -> bool:  # a lone "" is how a one-column file writes a null
            return delimiter not in line or bool(line.replace('""', "").strip(blank))

        with self.path.open("w", encoding="utf-8", newline="\n") as out:
            while batch := list(islice(records, 128)):
                kept = [
                    line
                    for line in batch
                    if (rest := line.lstrip(blank)) and (rest[:2] != '""' or holds_quoted_text(line))
                ]
                text = "".join([f"{n}{delimiter}{line}\n" for n, line in enumerate(kept, self.count + 1)])
                out.write(text)
                self.count += len(kept)
                self.last = batch[-1] if kept[-1:] == batch[-1:] else ""
                self.has_quotes |= '"' in text

    def split(self, dialect: Dialect, multiline: bool) -> str:
        """SQL for each `line` and its `cells`."""
        line = f"replace(record, '{LINE_BREAK}', chr(10))" if multiline else "record"
        longest = 4 * MAX_LINE_CHARACTERS + 32  # in bytes
        return f"""(
            SELECT line, {dialect.split_sql("line")} AS cells FROM (
                SELECT {line} AS line FROM read_csv(
                    {sql.path_literal(self.path)}, columns = {{record: 'VARCHAR'}}, auto_detect = false,
                    header = false, delim = '', quote = '', escape = '', new_line = '\\n',
                    hive_partitioning = false, max_line_size = {longest}, buffer_size = {longest})))"""


def _is_cut_short(line: str, header: Header) -> bool:
    is_short = len(header.dialect.split(line)) < _named_width(header)
    return bool(line) and (is_short or bool(re.fullmatch(header.dialect.left_open, line)))


def _table(con: sql.Connection, copy: _Copy, header: Header, multiline: bool) -> Table:
    fields = [Field(position, name) for position, name in enumerate(header.names)]
    lines = copy.split(header.dialect, multiline)
    delimiter = header.dialect.delimiter
    d = sql.literal(delimiter)
    is_whole = f"NOT contains(line, '{UNDECODED}') AND {_has_right_width(con, lines, header, copy.count)}"
    if len(named := [field for field in fields if field.name][:10]) > 1:  # files joined with their headers
        same = (f"trim(cells[{f.position + 2}], ' \ufeff') = {sql.literal(f.name)}" for f in named)
        first = f"contains(cells[{named[0].position + 2}], {sql.literal(named[0].name)})"
        is_whole += f" AND CASE WHEN {first} THEN NOT ({' AND '.join(same)}) ELSE true END"
    text = f"replace(substr(line, strpos(line, {d}) + 1), '{UNDECODED}', '\ufffd')"
    cells = ", ".join(f"cells[{field.position + 2}] AS {field.sql}" for field in fields)
    relation = f"""(
        SELECT {cells}, cells[1]::BIGINT AS {ROW}, {BROKEN} FROM (
            SELECT CASE WHEN {is_whole} THEN NULL ELSE {text} END AS {BROKEN},
                coalesce(cells, string_split(replace(line, '"', ''), {d})) AS cells
            FROM {lines}))"""
    return Table(relation, fields, copy.count, delimiter, delimiter != "," or copy.has_quotes)


def _has_right_width(con: sql.Connection, lines: str, header: Header, count: int) -> str:
    """SQL that is true of a line whose fields line up with the header."""
    named, declared = _named_width(header) + 1, len(header.names) + 1  # with the record's number
    widths = con.execute(f"""
        SELECT len(cells), count(*), bool_or(trim(cells[{named}]) = '') FROM {lines}
        GROUP BY 1 ORDER BY 2 DESC, 1""").fetchall()
    if (found := sum(times for _, times, _ in widths)) != count:
        raise Refusal(f"Only {found:,} of the file's {count:,} records could be read. Export it again.")
    widths = [width for width in widths if (width[0] or 0) >= named]
    usual, _, last_may_be_empty = widths[0] if widths else (declared, 0, False)
    common = [w for w, times, _ in widths if w == usual or times >= max(2, count * _RARE_SHARE)]

    def is_empty_after(position: int) -> str:
        return f"trim(array_to_string(cells[{position + 1}:], '')) = ''"

    # A lost or stray delimiter shifts the values after it. Where that could pass for another number of
    # trailing delimiters, only a width that is common in the file is trusted.
    return f"""CASE
        WHEN cells IS NULL OR len(cells) < {named} THEN false
        WHEN len(cells) IN ({", ".join(map(str, common or [usual]))}) THEN
            CASE WHEN len(cells) <= {declared} THEN true ELSE {is_empty_after(declared)} END
        WHEN len(cells) < {usual} THEN trim(cells[{named}]) <> '' AND {is_empty_after(declared)}
        ELSE {not last_may_be_empty} AND {is_empty_after(named)} END"""
