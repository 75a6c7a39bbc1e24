"""Tell a cell that a person edited from one that a spreadsheet only spelt another way."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from unicodedata import normalize

from cityflow_dq.contract import Column
from cityflow_dq.source.reader.times import Zones
from cityflow_dq.source.reader.values import Conventions, from_text
from cityflow_dq.sql import Connection

_TIMES = ("date", "timestamp")
_FIGURE = r"[+-]?\d{1,99}([.,]\d{1,99})?([eE][+-]?\d{1,3})?"
_FORMULA = r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20\t\r].*"
_MARKED = re.compile(rf"""['\t]({_FORMULA}|[\d.,:/ -]+|TRUE|FALSE)|="([^"]*)\"""", re.DOTALL)
_SHORTENED = re.compile(r"[+-]?\d[.,]\d+[Ee]\+(1[1-9]|[2-9]\d)")  # as a cell too narrow for it shows a number
_ONE_MARK = re.compile(r"\D*[1-9]\d{0,2}([.,])\d{3}([Ee].*|\D*)")  # which may be decimal, or of thousands
_SPOILT = re.compile(r"#{3,}|#[A-Z/0]+[?!]|Err:\d+|\d\d?[-. ]+[A-Z][a-z]{2}|[A-Z][a-z]{2}[- ]\d\d")
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d))?(?: ?([AP])M)?", re.IGNORECASE)
_UNIT = "[%$€£¥₹]"
_SPREADSHEET_DIGITS = 15
_CELL_WIDTH = 11  # the characters of a number that Excel shows, and saves


class Unclear(Exception):
    """A cell cannot be taken as it stands. The message says why, and what to do."""


@dataclass(frozen=True)
class Cell:
    """A cell of the returned file, beside the value that was exported."""

    column: Column
    text: str
    old: str | None
    was_readable: bool = True

    @property
    def is_verbatim(self) -> bool:
        old = self.old or ""
        return self._tidy(old) in map(self._tidy, (self.text, self.text.removeprefix("'"), self.bare))

    @property
    def bare(self) -> str:
        """The text without the mark that keeps a spreadsheet from running or converting it."""
        marked = _MARKED.fullmatch(self.text)
        return marked[1] or marked[2] or "" if marked else self.text

    @property
    def is_text(self) -> bool:
        return self.column.type == "text"

    def _tidy(self, text: str) -> str:
        text = normalize("NFC", re.sub(r"\r\n?", "\n", text))
        return text.strip() if self.column.trim else text


class CellReader:
    """Reads the cells of one file, and learns its date order and decimal mark from the unchanged ones.

    Each text is read two ways: with a decimal point and the month first, and with a comma and the day first.
    """

    def __init__(self, con: Connection, cells: Iterable[Cell], timezone: str, *, is_unicode: bool) -> None:
        self._is_unicode = is_unicode
        self._readings: dict[tuple[str, str], tuple[str | None, str | None, bool]] = {}
        distinct = list(
            {(cell.column.type, cell.text, cell.old, cell.was_readable): cell for cell in cells}.values()
        )
        texts = defaultdict(set)
        for cell in distinct:
            texts[cell.column.type].add(cell.bare)
            if not cell.is_verbatim and (cell.is_text or not cell.was_readable):
                texts["timestamp"].update((cell.bare, cell.old or ""))
        for of, spellings in texts.items():
            self._read_both_ways(con, of, spellings, timezone)
        typed = [cell for cell in distinct if cell.was_readable and cell.old is not None]
        self._date_way = self._way(cell for cell in typed if cell.column.type in _TIMES)
        self._number_way = self._way(cell for cell in typed if _is_numeric(cell))

    def _read_both_ways(self, con: Connection, of: str, texts: set[str], timezone: str) -> None:
        column, zones = Column(type=of), Zones(timezone, converts_offsets=True)
        first = from_text("text", column, Conventions("point", "month_first", zones))
        second = from_text("text", column, Conventions("comma", "day_first", zones))
        query = f"""SELECT text, ({first.value})::VARCHAR, ({second.value})::VARCHAR, {first.is_present}
            FROM (SELECT unnest(?::VARCHAR[]) AS text)"""
        for text, one, other, is_present in con.execute(query, [list(texts)]).fetchall():
            self._readings[of, text] = one, other, is_present

    def _ways(self, of: str, text: str) -> dict[int, str]:
        """Give what the text means, by each way in which it can be read."""
        return {way: value for way, value in enumerate(self._readings[of, text][:2]) if value is not None}

    def _way(self, cells: Iterable[Cell]) -> int | None:
        """Find the one way that gives the old values back. Cells that the other cannot read at all come first."""
        certain, likely = Counter[int](), Counter[int]()
        for cell in cells:
            ways = self._ways(cell.column.type, cell.bare)
            matching = [way for way, value in ways.items() if _is_respelt(cell, value)]
            if len(matching) == 1:
                # One `1.234` for 1234 may as well be a correction, so it takes two.
                (certain if len(ways) == 1 else likely)[matching[0]] += 1 if _is_numeric(cell) else 2
        if certain:
            return next(iter(certain)) if len(certain) == 1 else None
        return next(iter(likely)) if len(likely) == 1 and likely.total() > 1 else None

    def is_unchanged(self, cell: Cell) -> bool:
        try:
            return self.value(cell) == cell.old
        except Unclear:
            return False

    def value(self, cell: Cell) -> str | None:
        """Give the cell's value as text: `cell.old` unless it was edited. Raises Unclear rather than guess."""
        if cell.is_verbatim:
            return cell.old
        if not cell.bare.strip() and cell.column.trim:
            return None
        if cell.is_text:
            return cell.old if self._is_respelt_text(cell) else self._new_text(cell)
        ways = self._ways(cell.column.type, cell.bare)
        if not self._readings[cell.column.type, cell.bare][2]:
            return None
        if ways:
            return self._typed_value(cell, ways)
        if _is_respelt(cell, None) if cell.was_readable else self._is_respelt_text(cell):
            return cell.old
        raise Unclear(f"cannot be read as {cell.column.type}")

    def _typed_value(self, cell: Cell, ways: dict[int, str]) -> str | None:
        mark = _ONE_MARK.fullmatch(cell.bare) if _is_numeric(cell) else None
        way: int | None = next(iter(ways))
        if mark or len(set(ways.values())) > 1:
            way = self._number_way if mark else self._date_way
        value = None if way is None else ways.get(way)
        if value is not None and cell.was_readable and _is_respelt(cell, value):
            return cell.old
        # A new number must not rest on a mark of thousands, since people type either mark as a decimal one.
        if mark and (value is None or way != ".,".index(mark[1])):
            raise Unclear(
                f"may be in thousands or a fraction. Leave the {mark[1]!r} out, or add a zero at the end"
            )
        if value is None:
            raise Unclear(f"may be {' or '.join(ways.values())}. Write the year first")
        if _SHORTENED.fullmatch(cell.bare.strip()):
            raise Unclear("may have lost digits. Write it in full, after an apostrophe")
        return value

    def _is_respelt_text(self, cell: Cell) -> bool:
        """Tell whether a spreadsheet makes this of the old text, which it took for a number, a time or a truth."""
        old, new = (cell.old or "").strip(), cell.text.strip()
        if not cell.column.trim and old == new:
            return False
        if new in ("TRUE", "FALSE"):
            return old.upper() == new
        if re.fullmatch("".join(re.escape(each) if each.isascii() else f"[{each}?]" for each in old), new):
            return True  # saved in an encoding that lacks those letters
        if (amount := _clock_or_amount(old)) and cell.text == cell.bare:
            return amount == _clock_or_amount(new)
        if (was := _figure(old)) is not None and (now := _figure(new)) is not None:
            return not re.match(r"\+|0\d", new) and _is_same_number(was, now, new)
        if cell.text != cell.bare or re.match(r"\d{4}-\d\d-\d\d", new):
            return False
        olds, news = (self._ways("timestamp", text).values() for text in (cell.old or "", cell.bare))
        return any(_is_same_time(was, now, new) for was in olds for now in news)

    def _new_text(self, cell: Cell) -> str:
        old, new = cell.old or "", cell.bare.strip() if cell.column.trim else cell.bare
        is_spoilt = _SHORTENED.fullmatch(new) or (_SPOILT.fullmatch(new) and not _SPOILT.fullmatch(old))
        if is_spoilt and cell.text == cell.bare:
            raise Unclear(f"looks like what a spreadsheet made of {old!r}. Retype it, or delete the column")
        if not self._is_unicode and not new.isascii() and _ascii_shape(old) == _ascii_shape(new):
            raise Unclear(f"may be {old!r} in another encoding. Save the file as CSV in UTF-8")
        return new


def _is_numeric(cell: Cell) -> bool:
    return cell.column.type in ("integer", "number") or cell.column.type.startswith("decimal")


def _ascii_shape(text: str) -> str:
    return re.sub(r"[^\x00-\x7f]+", "?", text)


def _figure(text: str) -> Decimal | None:
    return Decimal(text.replace(",", ".")) if re.fullmatch(_FIGURE, text) else None


def _clock_or_amount(text: str) -> tuple[object, ...] | None:
    """Give what a spreadsheet keeps of a time of day, a percentage or a sum of money."""
    if clock := _CLOCK.fullmatch(text):
        hour = int(clock[1]) % 12 + 12 * (clock[4].upper() == "P") if clock[4] else int(clock[1])
        return hour, int(clock[2]), int(clock[3] or 0)
    if len(signs := re.findall(_UNIT, text)) == 1:
        bare = re.sub(rf"{_UNIT}|\s|[.,](?=\d{{3}}(?:[.,]\d{{3}})*[.,]\d\d?\b)", "", text)
        return None if (figure := _figure(bare)) is None else (signs[0], figure)
    return None


def _is_respelt(cell: Cell, value: str | None) -> bool:
    """Tell whether a typed cell's text, which reads as `value` or not at all, is how a spreadsheet shows the old."""
    text = cell.bare.strip()
    if cell.old is None or value == cell.old:
        return value == cell.old and value is not None
    if _is_numeric(cell):
        old, new = _figure(cell.old), _figure(value or text)
        return old is not None and new is not None and _is_same_number(old, new, text)
    return cell.column.type in _TIMES and _is_same_time(cell.old, value, text)


def _is_same_number(old: Decimal, new: Decimal, text: str) -> bool:
    """Allow for scientific notation, a spreadsheet's 15 digits, and a long fraction cut to fit its cell."""
    old_digits, digits = (len("".join(map(str, each.as_tuple().digits)).rstrip("0")) for each in (old, new))
    last_place = new.adjusted() - digits + 1
    if digits >= old_digits or abs(old - new) >= Decimal(10) ** last_place:
        return old == new
    is_all_it_holds = old_digits > _SPREADSHEET_DIGITS >= digits and abs(old - new) < abs(old) / 10**14
    fills_cell = last_place < 0 and 9 <= len(text) <= _CELL_WIDTH + 1 and len(f"{abs(old):f}") > _CELL_WIDTH
    return is_all_it_holds or fills_cell or bool(re.search("[Ee][+-]", text))


def _is_same_time(old: str, new: str | None, text: str) -> bool:
    """Allow for a time shown without its century, fraction, seconds or clock, as minutes alone, or as a serial."""
    was = datetime.fromisoformat(old)
    if new is None:
        if minutes := re.fullmatch(r"(\d\d):(\d\d)[.,]\d", text):
            return abs(was.minute * 60 + was.second - int(minutes[1]) * 60 - int(minutes[2])) <= 1
        serial = _figure(text)
        days = (was - datetime(1899, 12, 30)) / timedelta(days=1)
        return serial is not None and abs(days - float(serial)) * 86400 < 1
    now = datetime.fromisoformat(new)
    if (was.year - now.year) % 100 == 0 and f"{now.year}" not in text:
        with suppress(ValueError):  # 29 February
            now = now.replace(year=was.year)
    clock = re.search(r"\d:\d\d(:\d\d([.,]\d+)?)?", text)
    if clock is None:
        return was.date() == now.date()
    if clock[1] is None:
        return was.replace(second=0, microsecond=0) == now
    return abs(was - now) < timedelta(seconds=10 ** -len((clock[2] or ".")[1:]))
