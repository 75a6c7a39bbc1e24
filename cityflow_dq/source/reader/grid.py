"""Rows of cells as a table, for CSV and workbooks: finding the header, and lining the rows up with it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader.header import name_key, refuse_too_wide, spellings
from cityflow_dq.source.reader.records import Record, write_copy
from cityflow_dq.source.reader.table import POINT, Refusal, Table, shown
from cityflow_dq.source.reader.text import MAX_RECORD_CHARACTERS
from cityflow_dq.source.rows import SchemaFindings
from cityflow_dq.wording import counted

MAX_TITLE_LINES = 100
_RARE_SHARE = 0.1

Grid = Callable[[], Iterator[Record]]  # starts a reading of the records that are not blank


@dataclass(frozen=True)
class Header:
    grid: str  # the delimiter or the sheet that it was found with
    names: list[str]
    titles: list[Record]  # above it
    matches: int = 0  # how many of the layout's columns it names

    @property
    def width(self) -> int:
        return max((position for position, name in enumerate(self.names, 1) if name), default=1)


def find_header(key: str, grid: Grid, layout: Layout) -> tuple[tuple[int, ...], Header]:
    """Find the row that names most of the layout's columns, or else looks like a header, and rank it."""
    head, size = [], 0
    for record in islice(grid(), MAX_TITLE_LINES + 1):
        head.append(record)
        if (size := size + len(record[1])) > MAX_RECORD_CHARACTERS:
            break
    rows = [[cell.strip().replace(POINT, ".") for cell in cells] for cells, _, _ in head]
    if not rows:
        return (), Header(key, [], [])
    width, regular = Counter(map(len, reversed(rows))).most_common(1)[0]
    shape = (regular, width) if width > 1 else (0, 1)
    if not layout.reading.header:
        declared = list(layout.columns) or [f"column_{position + 1}" for position in range(width)]
        return (width == len(declared), *shape), Header(key, (declared + [""] * width)[:width], [])
    wanted = spellings(layout).keys()
    matches = [len(wanted & set(map(name_key, row))) for row in rows]
    index = matches.index(max(matches)) if any(matches) else _by_shape(rows)
    rank = (matches[index], -index) if any(matches) else (0, *shape)
    return rank, Header(key, rows[index], head[:index], matches[index])


def _by_shape(rows: list[list[str]]) -> int:
    """The first row that is about as full as most; titles and group names are sparser."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    indexes = [index for index, row in enumerate(rows) if not row[0].startswith(("# ", "sep="))] or [0]
    for above, index in zip([indexes[0], *indexes], indexes, strict=False):
        if filled[index] >= min(usual, max(2, usual * 0.7)):
            is_words = any(rows[above][1:]) and not _has_number(rows[above])  # with some columns unnamed
            is_above_data = len(rows[above]) == len(rows[index]) and _has_number(rows[index])
            return above if is_words and is_above_data else index
    return indexes[0]


def _has_number(cells: list[str]) -> bool:
    return any(re.fullmatch(rf"-?[\d.,{POINT}]+", cell.strip()) for cell in cells)


def grid_table(
    grid: Grid, header: Header, layout: Layout, copy: Path, findings: SchemaFindings, delimiter: str = ""
) -> Table:
    _check_header(header, findings)
    widths, start = _Widths(header), len(header.titles) + layout.reading.header

    def write() -> Table:
        return write_copy(copy, widths.lined_up(islice(grid(), start, None)), header.names, delimiter)

    table = write()
    if delimiter and widths.is_cut_short and not layout.reading.skip_footer:
        findings.problems.append(
            f"The file is truncated: it ends in the middle of a record, at {shown(widths.last[1][-50:])}. "
            "Copy it again, or if that line is a footer, set `reading.skip_footer`."
        )
    return write() if widths.distrust_rare(table.count) else table


def _check_header(header: Header, findings: SchemaFindings) -> None:
    if not header.names:
        raise Refusal("The file is empty. Export or download it again.")
    if any("\0" in name for name in header.names):
        raise Refusal(
            "The file is not Parquet, nor text in a known encoding. If it is text, set `reading.encoding`."
        )
    refuse_too_wide(len(header.names))
    for cells, text, _ in header.titles:
        filled = sum(bool(cell.strip()) for cell in cells)
        if len(cells) >= header.width > 2 and filled > max(2, header.width / 2) and _has_number(cells):
            raise Refusal(f"There is data above the header: {shown(text)}. Move the header to the top.")
    if count := len(header.titles):
        findings.notes.append(f"Skipped {counted(count, 'line')} above the header.")


class _Widths:
    """Judges whether records line up with the header.

    A lost or stray delimiter shifts the values after it. Where that could pass for another number of
    trailing delimiters, only a width that is common in the file is trusted.
    """

    def __init__(self, header: Header) -> None:
        self.names, self.named = header.names, header.width
        self.counts: dict[int, int] = defaultdict(int)
        self.may_end_empty: set[int] = set()  # the widths at which the last named cell was ever empty
        self.passed: set[int] = set()  # the widths beyond the header's at which a record was whole
        self.rare: set[int] = set()
        self.usual = len(header.names)
        self.last: Record = ([], "\n", True)

    def lined_up(self, records: Iterator[Record]) -> Iterator[Record]:
        heading = [(position, name) for position, name in enumerate(self.names) if name][:10]
        first, its_name = heading[0] if heading[1:] else (0, "\0")
        named, end, counts = self.named, len(self.names), self.counts
        for record in records:
            cells, text, is_whole = self.last = record
            width = len(cells)
            if is_whole := is_whole and width >= named:
                counts[width] += 1
                if not cells[named - 1].strip(" "):
                    self.may_end_empty.add(width)
                if width > end or self.rare:
                    is_whole = self._fits(cells)
                    self.passed.update([width] if is_whole else [])
            if is_whole and its_name in cells[first]:  # files that were joined with their headers
                is_whole = any(cells[position].strip(' "\ufeff') != name for position, name in heading)
            yield cells if width <= end else cells[:end], text, is_whole

    def _fits(self, cells: list[str]) -> bool:
        width = len(cells)
        if width in self.rare and width > self.usual:
            return self.usual not in self.may_end_empty and not "".join(cells[self.named :]).strip(" ")
        is_shifted = width in self.rare and not cells[self.named - 1].strip(" ")
        return not (is_shifted or "".join(cells[len(self.names) :]).strip(" "))

    def distrust_rare(self, count: int) -> bool:
        """Stop trusting the rare widths, and say whether any record passed with one."""
        self.usual = min(self.counts, key=lambda width: (-self.counts[width], width), default=self.usual)
        least = max(2, count * _RARE_SHARE)
        self.rare = {width for width, times in self.counts.items() if times < least} - {self.usual}
        return any(width <= len(self.names) or width in self.passed for width in self.rare)

    @property
    def is_cut_short(self) -> bool:
        cells, text, is_whole = self.last
        is_open = not is_whole and (text.count('"') % 2 == 1)
        return not text.endswith(("\n", "\r")) and (len(cells) < self.named or is_open)
