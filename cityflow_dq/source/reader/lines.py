"""A text file as a stream of lines, whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from cityflow_dq.source.reader import formats
from cityflow_dq.source.reader.table import Refusal

MAX_LINE_CHARACTERS = 1_000_000
UNDECODED = "\ufdd0"  # a Unicode noncharacter, in place of bytes that are not text; it breaks its line

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_UTF8 = re.compile("[\udc80-\udcff]+")
_LONGEST_ACCENTED_RUN = 3  # Western words have no more; longer runs are another script's encoding
_MARK_ERRORS = "cityflow_dq.mark"


def _mark(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return UNDECODED, error.end


codecs.register_error(_MARK_ERRORS, _mark)


class Lines:
    """Reads a file once, in batches of lines, and remembers what it met."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self.encoding = encoding
        self.is_windows_1252 = False
        self.ends_mid_line = False

    def batches(self) -> Iterator[list[str]]:
        rest = ""
        for number, chunk in enumerate(self._chunks()):
            if number == 0:
                chunk = chunk.lstrip("\ufeff")
                formats.refuse_markup(chunk[:1000])
            lines = (rest + chunk).split("\n")
            if len(lines[0]) > MAX_LINE_CHARACTERS:  # the others fit in one chunk
                raise Refusal(
                    f"A line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
                    "Check that the file is CSV, with one record on each line."
                )
            rest = lines.pop()
            yield lines
        self.ends_mid_line = bool(rest)
        yield [rest]

    def _chunks(self) -> Iterator[str]:
        try:
            with self.path.open("rb") as raw:
                stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(formats.GZIP) else raw
                head = stream.read(4096)
                stream.seek(0)
                formats.refuse_binary(head)
                encoding = self._choose_encoding(head)
                errors = _MARK_ERRORS if encoding else "surrogateescape"
                with io.TextIOWrapper(stream, encoding or "utf-8", errors) as text:
                    while chunk := text.read(MAX_LINE_CHARACTERS):
                        chunk = chunk.replace("\0", UNDECODED)
                        yield chunk if chunk.isascii() else _NOT_UTF8.sub(self._as_windows_1252, chunk)
        except EOFError:
            raise Refusal("The file is truncated: its gzip stream ends early. Copy it again.") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise Refusal(f"The file's gzip stream is damaged ({error}). Copy it again.") from None
        except (LookupError, UnicodeError):
            raise Refusal(
                f"The file cannot be read as {self.encoding}. Correct `reading.encoding`."
            ) from None
        except OSError as error:
            raise Refusal(f"The file cannot be read: {error.strerror}.") from None

    def _choose_encoding(self, head: bytes) -> str | None:
        """The encoding, or None for UTF-8 in which other bytes are Windows-1252."""
        for mark, encoding in _MARKS.items():
            if head.startswith(mark):
                return encoding
        even, odd = head[0::2].count(0), head[1::2].count(0)
        if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 20:
            return "utf-16-le" if odd > even else "utf-16-be"
        return self.encoding

    def _as_windows_1252(self, run: re.Match[str]) -> str:
        if len(run[0]) > _LONGEST_ACCENTED_RUN:
            return UNDECODED
        self.is_windows_1252 = True
        return run[0].encode("utf-8", "surrogateescape").decode("cp1252", _MARK_ERRORS)
