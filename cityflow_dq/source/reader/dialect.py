"""The grammar of a delimited line, and finding the delimiter and the header."""

import re
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass

from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader.header import name_key, spellings
from cityflow_dq.source.reader.lines import MAX_LINE_CHARACTERS
from cityflow_dq.sql import literal

DELIMITERS = ",;\t|"
LINE_BREAK = "\ufdd1"  # a Unicode noncharacter, in place of a line break inside a field
MAX_RECORD_LINES = 1000


class Dialect:
    """One delimiter's patterns, which Python and DuckDB read alike."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        d = f"\\x{ord(delimiter):02x}" if delimiter.isascii() else delimiter
        pad = "" if delimiter == " " else " *"
        inside = '[^"]*(?:""[^"]*)*'
        field = f'(?:{pad}"{inside}"{pad}|{pad}[^" {d}][^{d}]*|{pad})'
        simple = f'(?:"[^"{d}]*"|[^"{d}]*)'
        self.well_formed = f"{field}(?:{d}{field})*"
        self.left_open = f'(?:{field}{d})*{pad}"{inside}'
        self.simply_quoted = f"{simple}(?:{d}{simple})*"
        self.next_field = f'({pad}"{inside}"{pad}|[^{d}]*){d}'

    def split(self, line: str) -> list[str]:
        if '"' not in line:
            return [cell.strip() for cell in line.split(self.delimiter)]
        cells = (cell.strip() for cell in re.findall(self.next_field, line + self.delimiter))
        return [c[1:-1].replace('""', '"').strip() if c[:1] == c[-1:] == '"' else c for c in cells]

    def split_sql(self, line: str) -> str:
        """A line's fields, or null if its quotes do not pair up. The cheap cases come first."""
        d = literal(self.delimiter)
        return f"""CASE
            WHEN NOT contains({line}, '"') THEN string_split({line}, {d})
            WHEN regexp_full_match({line}, {literal(self.simply_quoted)})
                THEN string_split(replace({line}, '"', ''), {d})
            WHEN regexp_full_match({line}, {literal(self.well_formed)}) THEN list_transform(
                regexp_extract_all({line} || {d}, {literal(self.next_field)}, 1),
                lambda cell: CASE WHEN contains(cell, '"') AND starts_with(ltrim(cell, ' '), '"')
                    THEN replace(trim(cell, ' ')[2:-2], '""', '"') ELSE cell END)
            END"""

    def join_records(self, lines: Iterator[str]) -> Iterator[str]:
        """Join the lines of each quoted field. A quote that never closes costs only its own line."""
        ahead: deque[str] = deque()
        while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
            if '"' in line and re.fullmatch(self.left_open, line):
                more = self._closing_lines(line, ahead, lines)
                line = LINE_BREAK.join([line, *(ahead.popleft() for _ in range(more))])
            yield line

    def _closing_lines(self, first: str, ahead: deque[str], lines: Iterator[str]) -> int:
        size = len(first)
        for index in range(MAX_RECORD_LINES - 1):
            if index == len(ahead):
                if (following := next(lines, None)) is None:
                    break
                ahead.append(following)
            line = ahead[index]
            size += len(line) + 1
            if size > MAX_LINE_CHARACTERS:
                break
            if '"' in line and not re.fullmatch(self.left_open, '"' + line):
                return index + 1 if re.fullmatch(self.well_formed, '"' + line) else 0
        return 0


@dataclass(frozen=True)
class Header:
    dialect: Dialect
    index: int  # among the lines that were searched
    names: list[str]


def find_header(lines: list[str], layout: Layout) -> Header:
    """The line and delimiter that name most of the layout's columns, else those that look like a header."""
    wanted = spellings(layout)
    dialects = [Dialect(delimiter) for delimiter in layout.reading.delimiter or DELIMITERS]
    tables = [[Header(d, index, d.split(line)) for index, line in enumerate(lines)] for d in dialects]

    def matches(header: Header) -> int:
        return len(wanted.keys() & set(map(name_key, header.names)))

    best = max((header for table in tables for header in table), key=lambda h: (matches(h), -h.index))
    return best if matches(best) else _by_shape(max(tables, key=_regularity))


def _regularity(table: list[Header]) -> tuple[int, int]:
    """How many lines have the usual number of fields, and that number."""
    width, lines = Counter(len(line.names) for line in reversed(table)).most_common(1)[0]
    return (lines, width) if width > 1 else (0, 1)


def _by_shape(table: list[Header]) -> Header:
    """The first line that is about as full as the rows; titles and group names are sparser."""
    usual = Counter(_filled(line) for line in reversed(table)).most_common(1)[0][0]
    lines = [line for line in table if not line.names[0].startswith(("# ", "sep="))] or table
    for above, line in zip([None, *lines], lines, strict=False):
        if _filled(line) >= min(usual, max(2, usual * 0.7)):
            return above if above and _is_sparse_header(above, line) else line
    return lines[0]


def _filled(line: Header) -> int:
    return sum(map(bool, line.names))


def _is_sparse_header(line: Header, below: Header) -> bool:
    """Some columns have no name, but the line is words and the one below is already data."""
    is_words = any(line.names[1:]) and not has_number(line.names)
    return is_words and len(line.names) == len(below.names) and has_number(below.names)


def has_number(cells: list[str]) -> bool:
    return any(re.fullmatch(r"-?[\d.,]+", cell) for cell in cells)
