"""The working copy that carries the records of CSV, JSON and workbooks to DuckDB."""

from collections.abc import Iterable
from pathlib import Path

from cityflow_dq import sql
from cityflow_dq.source.reader.header import refuse_too_wide
from cityflow_dq.source.reader.table import BROKEN, CELL_ERROR, POINT, ROW, SMALL_ROWS, Field, Refusal, Table
from cityflow_dq.source.reader.text import MAX_RECORD_CHARACTERS, NOT_TEXT

Record = tuple[list[str], str, bool]  # its cells, its text as it came, and whether it is whole
BLANK: Record = ([], "", True)

# In the copy a record is one line and NUL parts its cells, so noncharacters stand for these three.
NULL, _LINE_FEED, _RETURN = "\ufdd1", "\ufdd2", "\ufdd3"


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
            if len(line) > 3 * MAX_RECORD_CHARACTERS:
                raise Refusal(f"A record is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters.")
            has_commas = has_commas or "," in line
            out.write(line + "\n")
    refuse_too_wide(len(names))
    fields = [Field(position, name) for position, name in enumerate(names or [""])]
    types = ", ".join(f"{field.sql}: 'VARCHAR'" for field in fields)
    longest = min(path.stat().st_size, 12 * MAX_RECORD_CHARACTERS) + 32  # in bytes
    restored = (
        f"{ROW}, replace(replace(COLUMNS(* EXCLUDE {ROW}), '{_LINE_FEED}', chr(10)), '{_RETURN}', chr(13))"
    )
    relation = f"""(SELECT * REPLACE (nullif({BROKEN}, '') AS {BROKEN}) FROM (
        SELECT {restored if has_breaks else "*"} FROM read_csv(
            {sql.path_literal(path)}, columns = {{{ROW}: 'BIGINT', {BROKEN}: 'VARCHAR', {types}}},
            auto_detect = false, header = false, delim = '', quote = '', escape = '', new_line = '\\n',
            nullstr = '{NULL}', null_padding = true, hive_partitioning = false,
            max_line_size = {longest}, buffer_size = {longest})))"""
    padded = [
        ["" if cell == NULL else cell for cell in row] + [""] * (len(fields) - len(row)) for row in first_rows
    ]
    small = padded if count <= SMALL_ROWS else None
    return Table(relation, fields, count, True, delimiter, has_commas, has_points=not delimiter, cells=small)
