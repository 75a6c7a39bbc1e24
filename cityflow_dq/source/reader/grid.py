"""Turn rows of cells, from CSV or a workbook, into a table: find its header and its footnotes."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile, zip_longest
from pathlib import Path

from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader.header import name_key, refuse_too_wide, spellings
from cityflow_dq.source.reader.records import (
    BLANK,
    MAX_RECORD_CHARACTERS,
    UNKNOWN_ENCODING,
    Record,
    write_copy,
)
from cityflow_dq.source.reader.table import POINT, Refusal, Table, quoted
from cityflow_dq.source.rows import SchemaFindings
from cityflow_dq.sql import FOOTNOTE, TOTALS_ROW
from cityflow_dq.wording import counted

MAX_TITLE_LINES = 100
_MAX_FOOTNOTES = 200  # only this many rows at the end are looked at
_RARE_SHARE = 0.1  # a width that fewer records have than this may come from a lost or stray delimiter
_SENTENCE_WORDS = 5  # a shorter text may well be a value
_HEADER_FULLNESS = 0.7  # a header may leave a few columns unnamed, but a title fills far fewer cells
_NOTE_START = re.compile(
    r"(?:(?:data )?sources?|(?:foot)?notes?(?: \d+)?|n\.?b\.?|key|legend|quelle|fuente|(?:last )?updated) ?:"
    r"|(?:foot)?notes?$|(?:generated|exported|printed) (?:on|at|by) |copyright\b|©|[*†‡¹²³]+ ?\w+ \w"
    r"|[\[(]\w[\])] \w+ \w|page \d+(?: of \d+)?$|\(?\d+ rows?\b",
    re.IGNORECASE,
)

Grid = Callable[[], Iterator[Record]]  # reads the records from the start, each time that it is called
MergedCells = Collection[tuple[int, int, int, int]]  # the top, left, bottom and right of each, counted from 0


@dataclass(frozen=True)
class Header:
    found_in: str  # the name of the sheet, or the delimiter that the lines were split at
    names: list[str]
    rank: tuple[int, ...] = ()  # higher for a likelier header
    matches: int = 0  # the layout's columns that it names; without a header, 1 if their number is right
    titles: Sequence[Record] = ()  # the records above it
    start: int = 0  # the index of the record below it, counting blank ones

    @property
    def width(self) -> int:
        """The number of columns, up to the last that has a name."""
        return max((position for position, name in enumerate(self.names, 1) if name), default=1)


def find_header(found_in: str, grid: Grid, layout: Layout, merged: MergedCells = ()) -> Header:
    """Find the header that names most of the layout's columns, or else the rows that look like a header."""
    head, size = {}, 0  # the first records that are not blank, by index
    filled = ((index, record) for index, record in enumerate(grid()) if record is not BLANK)
    for index, record in islice(filled, MAX_TITLE_LINES + layout.reading.header_rows):
        head[index] = record
        if (size := size + len(record[1])) > MAX_RECORD_CHARACTERS:
            break
    rows = [[cell.strip().replace(POINT, ".") for cell in cells] for cells, _, _ in head.values()]
    if not rows:
        return Header(found_in, [])
    # The right delimiter gives many rows of the same width.
    width, rows_of_width = Counter(map(len, reversed(rows))).most_common(1)[0]
    regularity = (rows_of_width, width) if width > 1 else (0, 1)
    if not layout.reading.header:
        declared = list(layout.columns) or [f"column_{position + 1}" for position in range(width)]
        fits = width == len(layout.columns)
        return Header(found_in, (declared + [""] * width)[:width], (fits, *regularity), fits)
    height, indexes, wanted = min(layout.reading.header_rows, len(rows)), list(head), spellings(layout).keys()
    candidates = [
        _joined(dict(zip(indexes[top : top + height], rows[top:], strict=False)), merged)
        for top in range(len(rows) - height + 1)
    ]
    matches = [len(wanted & set(map(name_key, names))) for names in candidates]
    top = matches.index(max(matches)) if any(matches) else max(_first_full_row(rows) - height + 1, 0)
    rank = (matches[top], -top) if any(matches) else (0, *regularity)
    titles = list(head.values())[:top]
    return Header(found_in, candidates[top], rank, matches[top], titles, indexes[top + height - 1] + 1)


def _joined(rows: dict[int, list[str]], merged: MergedCells) -> list[str]:
    """Join a header's rows, given by index, with spaces. The name of a group goes to all its columns."""
    *upper, lowest = rows.values()
    if not upper:
        return lowest
    continued = {  # the cells that are merged with the one to their left
        (index, position)
        for top, left, bottom, right in merged
        for index in rows
        if top <= index <= bottom
        for position in range(left + 1, right + 1)
    }
    columns: list[list[str]] = []
    for position, cells in enumerate(map(list, zip_longest(*upper, lowest, fillvalue=""))):
        for level, index in enumerate(rows):
            if continued:
                continues = (index, position) in continued
            else:  # with no merged cells to say so, a group lasts until a name above its columns changes
                both_are_named = bool(columns and cells[-1] and columns[-1][-1])
                continues = both_are_named and columns[-1][:level] == cells[:level]
            if continues and not cells[level]:
                cells[level] = columns[-1][level]
        columns.append(cells)
    return [" ".join(dict.fromkeys(filter(None, cells))) for cells in columns]


def _first_full_row(rows: list[list[str]]) -> int:
    """Find the first row that is about as full as most. Titles and the names of groups are sparser."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    indexes = [index for index, row in enumerate(rows) if not row[0].startswith(("# ", "sep="))] or [0]
    for above, index in zip([indexes[0], *indexes], indexes, strict=False):
        if filled[index] >= min(usual, max(2, usual * _HEADER_FULLNESS)):
            # If this row has numbers and the one above has only words, that is a header with unnamed columns.
            is_words = any(rows[above][1:]) and not _has_number(rows[above])
            is_above_data = len(rows[above]) == len(rows[index]) and _has_number(rows[index])
            return above if is_words and is_above_data else index
    return indexes[0]


def _has_number(cells: list[str]) -> bool:
    return any(re.fullmatch(rf"-?[\d.,{POINT}]+", cell.strip()) for cell in cells)


def grid_table(
    grid: Grid,
    header: Header,
    layout: Layout,
    copy: Path,
    findings: SchemaFindings,
    delimiter: str = "",
    totals: Collection[int] = (),
) -> Table:
    """Write the records below the header to `copy`. `totals` are the indexes of a workbook's own totals rows."""
    _check_header(header, findings)
    widths = _Widths(header)

    def write() -> Table:
        body = _Body(header, totals)
        table = write_copy(copy, widths.lined_up(body.records(grid)), header.names, delimiter)
        return replace(table, not_data=body.not_data(), has_errors=not delimiter)

    table = write()
    ends_in_footer = layout.reading.skip_footer or table.count in table.not_data
    if delimiter and widths.is_cut_short and not ends_in_footer:
        findings.refuse(
            f"The file is truncated: it ends in the middle of a record, at {quoted(widths.last[1][-50:])}. "
            "Copy it again, or if that line is a footer, set `reading.skip_footer`."
        )
    # Which widths are rare is known only after a first pass.
    return write() if widths.distrust_rare(table.count) else table


class _Body:
    """Passes on the records below the header that are not blank, and notes those that are not data."""

    def __init__(self, header: Header, totals: Collection[int]) -> None:
        self.header, self.totals = header, totals
        self.totals_rows: list[int] = []
        # The last records: each one's row number, its cells, and whether it follows a blank one.
        self.tail: deque[tuple[int, list[str], bool]] = deque(maxlen=_MAX_FOOTNOTES)

    def records(self, grid: Grid) -> Iterator[Record]:
        row, follows_gap = 0, False
        for index, record in islice(enumerate(grid()), self.header.start, None):
            if record is not BLANK:
                row += 1
                self.tail.append((row, record[0], follows_gap))
                if index in self.totals:
                    self.totals_rows.append(row)
                yield record
            follows_gap = record is BLANK

    def not_data(self) -> dict[int, str]:
        return dict.fromkeys(self._footnotes(), FOOTNOTE) | dict.fromkeys(self.totals_rows, TOTALS_ROW)

    def _footnotes(self) -> list[int]:
        """Find the footnotes: the nearly empty rows at the end, from the first that looks like a note."""
        named = sum(map(bool, self.header.names))
        rows = [(row, [cell.strip() for cell in cells if cell.strip()], gap) for row, cells, gap in self.tail]

        def is_sparse(texts: list[str]) -> bool:
            if len(texts) == 2:  # as in `Source:,Census`
                return named > 3 or bool(_NOTE_START.fullmatch(texts[0]))
            return len(texts) <= 1

        sparse = len(list(takewhile(is_sparse, (texts for _, texts, _ in reversed(rows)))))
        start = max(len(rows) - sparse, 1)
        data = rows[:start]
        # A gap or a long text is no sign of a note in a table whose data has them too.
        gaps_are_rare = sum(gap for _, _, gap in data[1:]) * 4 < len(data)
        longest = max((len(text) for _, texts, _ in data for text in texts), default=0)
        for index, (_, texts, follows_gap) in enumerate(rows[start:], start):
            text, is_apart = " ".join(texts), follows_gap and gaps_are_rare
            is_sentence = len(text.split()) >= _SENTENCE_WORDS and len(text) > 2 * longest
            is_worded = bool(_NOTE_START.match(text))
            is_note = (
                is_worded or (is_sentence and not texts[1:]) or (is_apart and not _has_number(texts[-1:]))
            )
            if sparse == len(rows):  # the data is as sparse as a note, so it takes two signs
                is_note = is_apart and is_worded
            if is_note:
                return [row for row, _, _ in rows[index:]]
        return []


def _check_header(header: Header, findings: SchemaFindings) -> None:
    if not header.names:
        raise Refusal("The file is empty. Export or download it again.")
    if any("\0" in name for name in header.names):
        raise Refusal(UNKNOWN_ENCODING)
    refuse_too_wide(len(header.names))
    for cells, text, _ in header.titles:
        filled = sum(bool(cell.strip()) for cell in cells)
        if len(cells) >= header.width > 2 and filled > max(2, header.width / 2) and _has_number(cells):
            raise Refusal(f"There is data above the header: {quoted(text)}. Move the header to the top.")
    if count := len(header.titles):
        findings.note(f"Skipped {counted(count, 'line')} above the header.")


class _Widths:
    """Marks the records whose number of fields does not fit the header as broken.

    A lost or stray delimiter shifts the values after it. Such a record can look like one with fewer or more
    trailing delimiters, which are harmless, so a width that is rare in the file is not trusted.
    """

    def __init__(self, header: Header) -> None:
        self.names, self.named = header.names, header.width
        self.counts: dict[int, int] = defaultdict(int)  # of records, by width
        self.may_end_empty: set[int] = set()  # the widths at which the last named cell was ever empty
        self.passed: set[int] = set()  # the widths beyond the header's at which a record was whole
        self.rare: set[int] = set()
        self.usual = len(header.names)
        self.last: Record = ([], "\n", True)

    def lined_up(self, records: Iterator[Record]) -> Iterator[Record]:
        # Files that were joined may repeat the header. With only one column, that cannot be told from data.
        heading = [(position, name) for position, name in enumerate(self.names) if name][:10]
        first, first_name = heading[0] if len(heading) > 1 else (0, "\0")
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
            if is_whole and first_name in cells[first]:
                is_whole = any(cells[position].strip(' "\ufeff') != name for position, name in heading)
            yield cells if width <= end else cells[:end], text, is_whole

    def _fits(self, cells: list[str]) -> bool:
        """Tell whether a record of unusual width differs from the others only in trailing delimiters."""
        width = len(cells)
        if width in self.rare and width > self.usual:
            return self.usual not in self.may_end_empty and not "".join(cells[self.named :]).strip(" ")
        is_shifted = width in self.rare and not cells[self.named - 1].strip(" ")
        return not (is_shifted or "".join(cells[len(self.names) :]).strip(" "))

    def distrust_rare(self, count: int) -> bool:
        """Stop trusting the rare widths, and tell whether any record was taken as whole with one."""
        self.usual = min(self.counts, key=lambda width: (-self.counts[width], width), default=self.usual)
        least = max(2, count * _RARE_SHARE)
        self.rare = {width for width, times in self.counts.items() if times < least} - {self.usual}
        return any(width <= len(self.names) or width in self.passed for width in self.rare)

    @property
    def is_cut_short(self) -> bool:
        """Whether the last line has no line end, and lacks fields or a closing quote."""
        cells, text, is_whole = self.last
        is_open = not is_whole and (text.count('"') % 2 == 1)
        return not text.endswith(("\n", "\r")) and (len(cells) < self.named or is_open)
