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
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # a NUL or a lone surrogate makes its record a broken one
UNKNOWN_ENCODING = (
    "The file is not Parquet, nor text in a known encoding. If it is text, set `reading.encoding`."
)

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
