"""Copy the records of CSV, JSON or a workbook to a text file of one simple form, which DuckDB then reads."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from cityflow_dq import sql
from cityflow_dq.source.reader.header import refuse_too_wide
from cityflow_dq.source.reader.table import BROKEN, CELL_ERROR, POINT, ROW, SMALL_ROWS, Field, Refusal, Table
from cityflow_dq.source.reader.text import MAX_RECORD_CHARACTERS, NOT_TEXT

Record = tuple[list[str], str, bool]  # its cells, its text as it came, and whether it is whole
BLANK: Record = ([], "", True)

# A line of the copy holds a record's number, its text if it is broken, and its cells, separated by NUL.
# These markers stand for a null cell and for the line breaks within a cell.
NULL, _LINE_FEED, _RETURN = "\ufdd1", "\ufdd2", "\ufdd3"
_MAX_LINE_CHARACTERS = 3 * MAX_RECORD_CHARACTERS  # a broken record's line has both its text and its cells


def write_copy(path: Path, records: Iterable[Record], names: list[str], delimiter: str = "") -> Table:
    """Write the records and open them as a table. `names` may grow while they are read."""
    count, has_breaks, has_commas = 0, False, False
    first_rows = []
    with path.open("w", encoding="utf-8", newline="\n") as out:
        for count, (cells, text, is_whole) in enumerate(records, 1):
            if count <= SMALL_ROWS:
                first_rows.append(cells)
            line = "\0".join(cells)
            has_nul = line.count("\0") >= len(cells)
            if is_whole and not has_nul and (line.isascii() or not NOT_TEXT.search("".join(cells))):
                line = f"{count}\0\0{line}"
            else:
                parts = [str(count), text.rstrip("\r\n").replace(POINT, ".").replace(CELL_ERROR, ""), *cells]
                line = "\0".join(NOT_TEXT.sub("\ufffd", part) for part in parts)
            if "\n" in line or "\r" in line:
                line, has_breaks = line.replace("\n", _LINE_FEED).replace("\r", _RETURN), True
            if len(line) > _MAX_LINE_CHARACTERS:
                raise Refusal(f"A record is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters.")
            has_commas = has_commas or "," in line
            out.write(line + "\n")
    refuse_too_wide(len(names))
    fields = [Field(position, name) for position, name in enumerate(names or [""])]
    small = [
        ["" if cell == NULL else cell for cell in row] + [""] * (len(fields) - len(row)) for row in first_rows
    ]
    table = Table(_relation(path, fields, has_breaks), fields, count, is_copy=True, delimiter=delimiter)
    return replace(
        table,
        may_hold_commas=has_commas,
        has_points=not delimiter,
        cells=small if count <= SMALL_ROWS else None,
    )


def _relation(path: Path, fields: list[Field], has_breaks: bool) -> str:
    """Give the SQL that reads the copy, and puts the line breaks back."""
    types = ", ".join(f"{field.sql}: 'VARCHAR'" for field in fields)
    line_bytes = min(path.stat().st_size, 4 * _MAX_LINE_CHARACTERS) + 32  # a character has up to 4 bytes
    restored = f"replace(replace(COLUMNS(* EXCLUDE {ROW}), '{_LINE_FEED}', chr(10)), '{_RETURN}', chr(13))"
    return f"""(SELECT * REPLACE (nullif({BROKEN}, '') AS {BROKEN}) FROM (
        SELECT {f"{ROW}, {restored}" if has_breaks else "*"} FROM read_csv(
            {sql.path_literal(path)}, columns = {{{ROW}: 'BIGINT', {BROKEN}: 'VARCHAR', {types}}},
            auto_detect = false, header = false, delim = '', quote = '', escape = '', new_line = '\\n',
            nullstr = '{NULL}', null_padding = true, hive_partitioning = false,
            max_line_size = {line_bytes}, buffer_size = {line_bytes})))"""
