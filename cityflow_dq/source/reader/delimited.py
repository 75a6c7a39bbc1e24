"""CSV and its relatives as a table of text.

DuckDB's CSV reader guesses, and lets a stray quote swallow the lines after it. So it is given only whole
records, one on each line, and SQL splits them into fields.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from cityflow_dq import sql
from cityflow_dq.contract.parts import Layout
from cityflow_dq.source.reader import formats
from cityflow_dq.source.reader.dialect import DELIMITERS, LINE_BREAK, Dialect, Header, find_header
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
    copy = scratch_file(scratch, ".txt")
    try:
        lines = chain.from_iterable(source.batches())
        header, read_ahead = _read_header(lines, layout, findings)
        records: Iterator[str] = chain(read_ahead, lines)
        if layout.reading.multiline:
            records = header.dialect.join_records(records)
        count, last = _write_records(records, header, copy)
        if source.is_windows_1252:
            findings.notes.append("Text that is not UTF-8 was read as Windows-1252; see `reading.encoding`.")
        if source.ends_mid_line and count and _is_cut_short(last, header):
            findings.problems.append(
                f"The file is truncated: it ends in the middle of a record, at {shown(last[-50:])}. "
                "Copy it again, or remove that line."
            )
        fields = [Field(position, name) for position, name in enumerate(header.names)]
        relation = _relation(con, copy, header, fields, count, layout.reading.multiline)
        yield Table(relation, fields, count, header.dialect.delimiter)
    finally:
        copy.unlink(missing_ok=True)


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
        if is_full and any(re.fullmatch(r"-?[\d.,]+", cell) for cell in cells):
            raise Refusal(f"There is data above the header: {shown(title)}. Move the header to the top.")
    if titles:
        findings.notes.append(f"Skipped {counted(len(titles), 'line')} above the header.")


def _named_width(header: Header) -> int:
    return max((position for position, name in enumerate(header.names, 1) if name), default=1)


def _write_records(records: Iterator[str], header: Header, copy: Path) -> tuple[int, str]:
    """Write the records that are not blank, and return their number and the last."""
    delimiter = header.dialect.delimiter
    blank = _BLANK + delimiter

    def holds_quoted_text(line: str) -> bool:  # a lone "" is how a one-column file writes a null
        return delimiter not in line or bool(line.replace('""', "").strip(blank))

    count, last = 0, ""
    with copy.open("w", encoding="utf-8", newline="\n") as out:
        out.write("record\n")
        while batch := list(islice(records, 128)):
            last = batch[-1]
            kept = [
                line
                for line in batch
                if (rest := line.lstrip(blank)) and (rest[:2] != '""' or holds_quoted_text(line))
            ]
            count += len(kept)
            out.write("\n".join([*kept, ""]))
    return count, "" if not last.strip(blank) else last


def _is_cut_short(line: str, header: Header) -> bool:
    is_short = len(header.dialect.split(line)) < _named_width(header)
    return bool(line) and (is_short or bool(re.fullmatch(header.dialect.left_open, line)))


def _split_lines(copy: Path, dialect: Dialect, multiline: bool) -> str:
    line = f"replace(record, '{LINE_BREAK}', chr(10))" if multiline else "record"
    longest = 4 * MAX_LINE_CHARACTERS + 16  # in bytes
    return f"""(
        SELECT *, {dialect.split_sql("line")} AS cells FROM (
            SELECT {line} AS line, row_number() OVER () AS {ROW}
            FROM read_csv(
                {sql.path_literal(copy)}, columns = {{record: 'VARCHAR'}}, header = true, auto_detect = false,
                delim = '', quote = '', escape = '', new_line = '\\n', hive_partitioning = false,
                max_line_size = {longest}, buffer_size = {2 * longest}, parallel = false)))"""


def _relation(
    con: sql.Connection, copy: Path, header: Header, fields: list[Field], count: int, multiline: bool
) -> str:
    lines = _split_lines(copy, header.dialect, multiline)
    is_whole = f"NOT contains(line, '{UNDECODED}') AND {_has_right_width(con, lines, header, count)}"
    roughly_split = f"""string_split(replace(line, '"', ''), {sql.literal(header.dialect.delimiter)})"""
    cells = ", ".join(f"cells[{field.position + 1}] AS {field.sql}" for field in fields)
    return f"""(
        SELECT {cells}, {ROW}, {BROKEN} FROM (
            SELECT {ROW},
                CASE WHEN {is_whole} THEN NULL ELSE replace(line, '{UNDECODED}', '\ufffd') END AS {BROKEN},
                coalesce(cells, {roughly_split}) AS cells
            FROM {lines}))"""


def _has_right_width(con: sql.Connection, lines: str, header: Header, count: int) -> str:
    """SQL that is true of a line whose fields line up with the header."""
    named, declared = _named_width(header), len(header.names)
    widths = con.execute(
        f"SELECT len(cells), count(*), bool_or(cells[{named}] = '') FROM {lines} GROUP BY 1 ORDER BY 2 DESC, 1"
    ).fetchall()
    if (found := sum(lines for _, lines, _ in widths)) != count:
        raise Refusal(f"Only {found:,} of the file's {count:,} records could be read. Export it again.")
    widths = [width for width in widths if (width[0] or 0) >= named]
    usual, _, last_may_be_empty = widths[0] if widths else (declared, 0, False)
    # A stray delimiter shifts the values after it. Where the last column may be empty, that looks like a
    # trailing delimiter, so only a width that is common in the file is trusted.
    trusted = [
        width
        for width, lines, _ in widths
        if width in (usual, declared) or not last_may_be_empty or lines >= count * _RARE_SHARE
    ]

    def is_empty_after(position: int) -> str:
        return f"trim(array_to_string(cells[{position + 1}:], '')) = ''"

    return f"""CASE
        WHEN len(cells) NOT IN ({", ".join(map(str, trusted or [declared]))}) THEN false
        WHEN len(cells) <= {declared} THEN true
        WHEN len(cells) <= {usual} THEN {is_empty_after(declared)}
        ELSE cells IS NOT NULL AND {is_empty_after(named)} END"""
