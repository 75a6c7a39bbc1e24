"""A file's bytes as lines of text."""

import codecs
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from charset_normalizer import from_bytes

from cityflow_dq.source.reader.table import Refusal

MAX_RECORD_CHARACTERS = 1_000_000
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # each breaks its record

_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_32"]  # the library takes the last two only by their marks
_WITHOUT_MARK = ["utf_16_le", "utf_16_be"]
_SAMPLE_BYTES = 4096
_AS_NUL = "cityflow_dq.nul"
codecs.register_error(_AS_NUL, lambda error: ("\0", getattr(error, "end", 0)))


def encoding_of(path: Path, declared: str | None, warnings: list[str]) -> str:
    """The declared encoding, unless the file has a byte-order mark; otherwise charset-normalizer's."""
    with path.open("rb") as file:
        is_wide = b"\0" in file.peek().lstrip(b"\n").partition(b"\n")[0]
        # The library holds what it is given in memory, so it gets the first block that is not plain ASCII.
        blocks = iter(lambda: file.read(_SAMPLE_BYTES), b"")
        block = next((each for each in blocks if is_wide or not each.isascii()), b"")
        # The rest of a UTF-8 character that the block has cut.
        ending = bytes(takewhile(lambda byte: byte in range(0x80, 0xC0), file.read(0 if is_wide else 3)))
    match = from_bytes(
        block + ending,
        cp_isolation=_ENCODINGS + _WITHOUT_MARK if is_wide else _ENCODINGS,
        steps=1,
        chunk_size=64 if is_wide else 0,  # scoring the text would take UTF-8's 20° for 20Â°
        threshold=100,
        preemptive_behaviour=False,
    ).best()
    if declared and not (match and match.bom):
        return declared
    if match is None:
        warnings.append("Some text is neither Unicode nor Windows-1252. Set `reading.encoding`.")
    elif match.encoding == "cp1252":
        warnings.append("The text is not Unicode, and was read as Windows-1252. Set `reading.encoding`.")
    return match.encoding if match else "utf_8"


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
