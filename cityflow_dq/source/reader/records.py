"""Read a file's lines, and copy the records of CSV, JSON or a workbook to one simple form that DuckDB reads."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from pathlib import Path

from cityflow_dq import sql
from cityflow_dq.source.reader.header import refuse_too_wide
from cityflow_dq.source.reader.table import BROKEN, CELL_ERROR, POINT, ROW, SMALL_ROWS, Field, Refusal, Table
from cityflow_dq.source.rows import SchemaFindings

Record = tuple[list[str], str, bool]  # its cells, its text as it came, and whether it is whole
BLANK: Record = ([], "", True)

# A line of the copy holds a record's number, its text if it is broken, and its cells, separated by NUL.
# These markers stand for a null cell and for the line breaks within a cell.
NULL, _LINE_FEED, _RETURN = "\ufdd1", "\ufdd2", "\ufdd3"

MAX_RECORD_CHARACTERS = 1_000_000
_MAX_LINE_CHARACTERS = 3 * MAX_RECORD_CHARACTERS  # a broken record's line has both its text and its cells
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # a NUL or a lone surrogate makes its record a broken one
UNKNOWN_ENCODING = (
    "The file is not Parquet, nor text in a known encoding. If it is text, set `reading.encoding`."
)

_TINY_ROWS = 20  # a longer copy is queried for unusable columns, so it is worth converting at once
_TINY_BYTES = 16_000  # the records of thousands of tiny files are in memory together
_BLOCK_BYTES = 4096
_BYTE_ORDER_MARKS = {
    rb"\xef\xbb\xbf": "utf_8",
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "utf_32",
    rb"\xff\xfe|\xfe\xff": "utf_16",
}
_UNMARKED_UTF_16 = {rb"\0[^\0]": "utf_16_be", rb"[^\0]\0": "utf_16_le"}
# The bytes that Windows-1252 lacks, a word in another script, and UTF-8 with a fault elsewhere.
_NOT_WESTERN = re.compile(rb"[\x81\x8d\x8f\x90\x9d]|[\x80-\xff]{5}|\xc3[\x80-\xbf]|\xe2\x80")
_ONE_BYTE_ENCODING = re.compile(r"(?i)(?:cp|windows).?125\d|latin|iso.?8859")
_AS_NUL = "cityflow_dq.nul"  # decodes bad bytes as NUL, so that they cost only their own record
codecs.register_error(_AS_NUL, lambda error: ("\0", getattr(error, "end", 0)))


def encoding_of(path: Path, declared: str | None, findings: SchemaFindings) -> str:
    """Choose a file's encoding: Unicode if it is that, or else the declared one, or else Windows-1252."""
    with path.open("rb") as file:
        for start, encoding in (_BYTE_ORDER_MARKS | ({} if declared else _UNMARKED_UTF_16)).items():
            if re.match(start, file.peek()):
                return encoding
        # Only the bytes beyond ASCII tell the others apart, and the first of them may lie far down.
        blocks = iter(partial(file.read, _BLOCK_BYTES), b"")
        sample = next(filterfalse(bytes.isascii, blocks), b"") + file.read(_BLOCK_BYTES)
    with suppress(UnicodeError):
        codecs.utf_8_decode(sample, "strict", len(sample) < 2 * _BLOCK_BYTES)  # the last character may be cut
        # Accented letters in a one-byte encoding are hardly ever valid UTF-8, so the sender has changed.
        if not declared or (sample and _ONE_BYTE_ENCODING.match(declared)):
            return "utf_8"
    if declared:
        return declared
    if _NOT_WESTERN.search(sample):
        raise Refusal(UNKNOWN_ENCODING)
    message = "The text is not Unicode, and was read as Windows-1252. Set `reading.encoding`."
    findings.warn(message, key="encoding", guess="cp1252")
    return "cp1252"


def lines(path: Path, encoding: str, newline: str | None = "", *, whole: bool = True) -> Iterator[str]:
    """Yield each line with its line end. A line that is too long is refused, or comes in pieces if not `whole`."""
    limit = MAX_RECORD_CHARACTERS + len("\r\n")
    try:
        with path.open(encoding=encoding, errors=_AS_NUL, newline=newline) as text:
            line = text.readline(limit).lstrip("\ufeff")
            while line:
                if whole and len(line) > MAX_RECORD_CHARACTERS and line[MAX_RECORD_CHARACTERS:].strip("\r\n"):
                    raise Refusal(f"A line is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters.")
                yield line
                line = text.readline(limit)
    except (LookupError, UnicodeError):
        raise Refusal(f"The file cannot be read as {encoding}. Correct `reading.encoding`.") from None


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
        records=_tiny_records(path, len(fields), has_breaks) if count < _TINY_ROWS else None,
    )


def _tiny_records(path: Path, width: int, has_breaks: bool) -> list[list[str | None]] | None:
    """Read a copy as `_relation` does, unless it is too large to keep."""
    if path.stat().st_size > _TINY_BYTES:
        return None
    records = []
    for line in path.read_bytes().decode().split("\n")[:-1]:
        restored = line.replace(_LINE_FEED, "\n").replace(_RETURN, "\r") if has_breaks else line
        number, broken, *cells = (None if cell == NULL else cell for cell in restored.split("\0"))
        records.append([number, broken or None, *cells, *[None] * (width - len(cells))])
    return records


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
