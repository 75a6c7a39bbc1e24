"""Read a file's bytes as lines of text."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import filterfalse
from pathlib import Path

from cityflow_dq.source.reader.table import Refusal
from cityflow_dq.source.rows import SchemaFindings

MAX_RECORD_CHARACTERS = 1_000_000
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # each breaks its record

_BLOCK_BYTES = 4096
# Windows-1252 would accept these bytes too: a word in another script, and UTF-8 with a fault elsewhere.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{5}|\xc3[\x80-\xbf]|\xe2\x80")
_ONE_BYTE = re.compile(r"(?i)(?:cp|windows).?125\d|latin|iso.?8859")
_AS_NUL = "cityflow_dq.nul"
codecs.register_error(_AS_NUL, lambda error: ("\0", getattr(error, "end", 0)))


def encoding_of(path: Path, declared: str | None, findings: SchemaFindings) -> str:
    """Give the declared encoding or UTF-8, unless charset-normalizer finds that the file has another."""
    with path.open("rb") as file:
        nuls = [byte == 0 for byte in file.peek()[:2]]
        if not declared and nuls in ([True, False], [False, True]):  # UTF-16 without a byte order mark
            return "utf_16_be" if nuls[0] else "utf_16_le"
        block = next(filterfalse(bytes.isascii, iter(partial(file.read, _BLOCK_BYTES), b"")), b"")
        block += file.read(_BLOCK_BYTES)
    with suppress(UnicodeError):
        codecs.utf_8_decode(block, "strict", len(block) < 2 * _BLOCK_BYTES)  # the last character may be cut
        # Accented letters in a one-byte encoding are hardly ever valid UTF-8, so the sender has changed to that.
        is_outranked = block.startswith(codecs.BOM_UTF8) or (block and _ONE_BYTE.match(declared or ""))
        return declared if declared and not is_outranked else "utf_8"
    from charset_normalizer import from_bytes

    # Its score is turned off, since it rejects short files that have a few symbols, such as £5.
    match = from_bytes(block, cp_isolation=["cp1252", "utf_16", "utf_32"], threshold=100).best()
    if match and match.bom:
        return match.encoding
    if not declared and (not match or _NOT_WESTERN.search(block)):
        raise Refusal(
            "The file is not Parquet, nor text in a known encoding. If it is text, set `reading.encoding`."
        )
    if not declared:
        message = "The text is not Unicode, and was read as Windows-1252. Set `reading.encoding`."
        findings.warn(message, key="encoding", guess="cp1252")
    return declared or "cp1252"


def lines(path: Path, encoding: str, newline: str | None = "", *, whole: bool = True) -> Iterator[str]:
    """Yield each line with its line end. A long line is refused, or without `whole` comes in pieces."""
    limit = MAX_RECORD_CHARACTERS + 2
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
