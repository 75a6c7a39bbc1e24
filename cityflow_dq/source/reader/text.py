"""A file's bytes as lines of text."""

import codecs
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

from cityflow_dq.source.reader.table import Refusal

MAX_RECORD_CHARACTERS = 1_000_000
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # each breaks its record

_NARROW = ["utf_8", "cp1252"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]  # which write a line end with a NUL
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_SAMPLE_BYTES = 4096
_AS_NUL = "cityflow_dq.nul"
codecs.register_error(_AS_NUL, lambda error: ("\0", getattr(error, "end", 0)))


def encoding_of(path: Path, declared: str | None, warnings: list[str]) -> str:
    """The declared encoding, unless the file has a byte-order mark; otherwise charset-normalizer's."""
    with path.open("rb") as file:
        if declared and not file.peek().startswith(_BYTE_ORDER_MARKS):
            return declared
        # The sample is the first block that can tell encodings apart, up to the end of a character.
        blocks = iter(lambda: file.read(_SAMPLE_BYTES), b"")
        sample = next(
            (block for block in blocks if not block.isascii() or block.count(0) > len(block) / 4), b""
        )
        if not (may_be_wide := b"\0" in sample):
            sample += bytes(takewhile(lambda byte: byte in range(0x80, 0xC0), file.read(3)))
    candidates = _NARROW + _WIDE if may_be_wide else _NARROW
    matches = from_bytes(sample, cp_isolation=candidates, threshold=100, preemptive_behaviour=False)
    if not matches:
        warnings.append("Some text is neither Unicode nor Windows-1252. Set `reading.encoding`.")
        return "utf_8"
    if (encoding := max(matches, key=_plain_share).encoding) == "cp1252":
        warnings.append("The text is not Unicode, and was read as Windows-1252. Set `reading.encoding`.")
    return encoding


def _plain_share(match: CharsetMatch) -> float:
    """Rank a reading by its digits, delimiters and plain letters: the library takes UTF-8's 20° for 20Â°."""
    return len(re.findall("[\t-~]", str(match))) / max(1, len(str(match)))


def lines(path: Path, encoding: str, newline: str | None = "", *, whole: bool = True) -> Iterator[str]:
    """Yield each line with its end. A long one is refused, or without `whole` comes in pieces."""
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
