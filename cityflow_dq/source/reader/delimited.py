"""Read CSV and its relatives with Python's CSV parser."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from cityflow_dq.contract.columns import Layout, Reading
from cityflow_dq.source.reader.grid import find_header, grid_table
from cityflow_dq.source.reader.records import BLANK, MAX_RECORD_CHARACTERS, Record, lines
from cityflow_dq.source.reader.table import Table, quoted
from cityflow_dq.source.rows import SchemaFindings

DELIMITERS = ",;\t|"
_STARTS_WITH_NUMBER = re.compile(r"\W*\d")
_RECORD_LIKE_SHARE = 0.7  # if more of the lines within quotes look like records, the quotes may be stray
_SPACES = " \t\xa0\x1a\ufeff\r\n"


def open_delimited(path: Path, encoding: str, layout: Layout, copy: Path, findings: SchemaFindings) -> Table:
    """Open delimited text as a table, with the delimiter under which its header is most plausible."""
    reading = layout.reading
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    source = partial(lines, path, encoding, None if reading.multiline else "")
    candidates = [
        mark for mark in reading.delimiter or DELIMITERS if mark not in (reading.quote, reading.escape)
    ]
    found = [find_header(mark, _Parser(source, mark, reading).records, layout) for mark in candidates]
    header = max(found, key=lambda each: each.rank)
    parser = _Parser(source, header.found_in, reading, header.width)
    table = grid_table(parser.records, header, layout, copy, findings, parser.delimiter)
    if parser.doubtful and reading.multiline is None:
        findings.refuse(
            f"Quotes join lines that each look like a record, at {quoted(parser.doubtful)}. "
            "Set `reading.multiline` to true if that is meant, or to false if the quotes are stray.",
            key="multiline",
            guess=True,
        )
    return table


class _Parser:
    """Feeds lines to `csv.reader`. If that rejects a record, its first line is broken and the rest are read again."""

    def __init__(
        self, source: Callable[[], Iterator[str]], delimiter: str, reading: Reading, width: int = 0
    ) -> None:
        self.source, self.delimiter, self.reading, self.width = source, delimiter, reading, width
        self.quote = reading.quote
        self.escape = "" if reading.escape == reading.quote else reading.escape
        self.doubtful = ""  # the first line of a record whose quotes may be stray
        # These find a quoted field with spaces around it, an empty quoted field, and an escape.
        d, q, e = map(re.escape, (delimiter, self.quote or '"', self.escape or "\\"))
        self.padded = re.compile(f"(^|{d}) *({q}[^{q}]*(?:{q}{q}[^{q}]*)*(?:{q}|$))(?: +(?={d}|[\r\n]|$))?")
        self.empty_field = re.compile(f"(^|{d}) *{q}{q}(?!{q})" if self.quote else "^()")
        self.escaped = re.compile(f"{e}[{d}{q}{e}]?")

    def records(self) -> Iterator[Record]:
        source, blank_or_quote = self.source(), _SPACES + self.delimiter + self.quote
        to_reread: deque[str] = deque()  # the lines to read again
        taken: list[str] = []  # the lines of the present record
        while True:
            try:
                for cells in csv.reader(
                    self._feed(source, to_reread, taken),
                    delimiter=self.delimiter,
                    quotechar=self.quote or None,
                    quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
                    escapechar=self.escape or None,
                    strict=True,
                ):
                    text = taken[0] if len(taken) == 1 else self._joined(taken, cells)
                    taken.clear()
                    yield BLANK if text[0] in blank_or_quote and self._is_blank(text) else (cells, text, True)
                return
            except csv.Error:
                yield taken[0].rstrip("\r\n").replace(self.quote, "").split(self.delimiter), taken[0], False
                to_reread.extendleft(reversed(taken[1:]))
                taken.clear()

    def _feed(self, source: Iterator[str], to_reread: deque[str], taken: list[str]) -> Iterator[str]:
        """Yield lines, and add each to `taken`. Stopping inside a record makes `csv.reader` reject it."""
        comment, quote, size = self.reading.comment, self.quote, 0
        may_be_padded = quote and not self.escape and self.delimiter != " "
        while not taken or (size <= MAX_RECORD_CHARACTERS and self.reading.multiline is not False):
            if not (line := to_reread.popleft() if to_reread else next(source, "")):
                return
            if comment and not taken and line.startswith(comment):
                continue
            opening = quote if taken else ""
            size = len(line) + (size if taken else 0)
            taken.append(line)
            if self.escape:  # double an escape that escapes nothing, or the parser would drop it from C:\temp
                line = self.escaped.sub(lambda found: (found[0] * 2)[:2], line)
            elif may_be_padded and quote in line and (f" {quote}" in line or f"{quote} " in line):
                # Strict parsing rejects spaces around a quoted field.
                line = self.padded.sub(r"\1\2", opening + line)[len(opening) :]
            yield line

    def _is_blank(self, text: str) -> bool:
        """Tell whether every field is empty. A lone "" is how a file of one column writes a null."""
        if self.delimiter in text:
            text = self.empty_field.sub(r"\1", text)
        return not text.strip(_SPACES + self.delimiter)

    def _joined(self, taken: list[str], cells: list[str]) -> str:
        """Give the text of a record of several lines. Reject it if two stray quotes joined them."""
        rows = [line.rstrip("\r\n").split(self.delimiter) for line in taken if not self._is_blank(line)]
        if len(rows) > 1 and min(len(rows[0]), len(rows[-1])) >= self.width > 1:
            # With two columns, a line that has one delimiter says too little by itself.
            are_alike = self.width > 2 or any(self._is_like(row, rows[0]) for row in rows[1:])
            look_like_records = are_alike and not self._is_prose(taken, cells)
            if not self._fits(cells) and not self.reading.multiline:
                if look_like_records or self.delimiter + self.quote in taken[-1]:
                    raise csv.Error
            elif look_like_records and sum(map(self._fits, rows)) > len(rows) * _RECORD_LIKE_SHARE:
                self.doubtful = self.doubtful or taken[0].strip()
        return "".join(taken)

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) >= self.width and not "".join(cells[self.width :]).strip()

    def _is_like(self, row: list[str], first: list[str]) -> bool:
        """Tell whether two lines have numbers in the same fields. Empty and quoted fields are not compared."""
        return all(
            bool(_STARTS_WITH_NUMBER.match(cell)) == bool(_STARTS_WITH_NUMBER.match(above))
            for cell, above in zip(row, first, strict=False)
            if cell and above and self.quote not in above
        )

    def _is_prose(self, taken: list[str], cells: list[str]) -> bool:
        """Tell whether the quoted text reads as prose: a space follows its commas, unlike those between fields."""
        bare = re.compile(rf"{re.escape(self.delimiter)}\S")
        joined = (cell for cell in cells if "\n" in cell or "\r" in cell)
        return any(map(bare.search, taken)) and not any(map(bare.search, joined))
