"""JSON Lines and JSON arrays as a table. Numbers keep the digits that they were written with."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader.header import Nesting, refuse_too_wide
from cityflow_dq.source.reader.records import NULL, Record, write_copy
from cityflow_dq.source.reader.table import POINT, Refusal, Table, shown
from cityflow_dq.source.reader.text import MAX_RECORD_CHARACTERS, lines

_BETWEEN = re.compile(r"[\s,]*")


class _Number(str):
    """A number's own text."""


class _Decoder(json.JSONDecoder):
    """Keeps numbers as text, and notices a key that an object has twice, since one value would be lost."""

    def __init__(self) -> None:
        super().__init__(object_pairs_hook=self._object, parse_float=_Number, parse_int=_Number, strict=False)

    def read(self, text: str, start: int) -> tuple[Any, int, bool]:
        """Give the value, where it ends, and whether all of it was kept."""
        self.is_whole = True
        return *self.raw_decode(text, start), self.is_whole

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        self.is_whole &= len(members) == len(pairs)
        return members


def open_json(path: Path, encoding: str, head: str, layout: Layout, copy: Path) -> Table:
    if re.match(r"\[|\{\s*\n|.*\n\[\s*\n", head):
        values = _documents(lines(path, encoding, whole=False))
    else:
        values = _one_on_each_line(lines(path, encoding), layout.reading.comment)
    names: list[str] = []
    return write_copy(copy, _records(values, Nesting(layout), names), names)


def _one_on_each_line(source: Iterator[str], comment: str | None) -> Iterator[tuple[Any, str, bool]]:
    decoder = _Decoder()
    for line in source:
        if (text := line.strip(" \t\r\n\x1a\x1e\ufeff")) and not (comment and text.startswith(comment)):
            try:
                value, end, is_whole = decoder.read(text, 0)
                yield value, text, is_whole and end == len(text)
            except (ValueError, RecursionError):
                salvaged = None
                with suppress(ValueError):  # for its time; a number that the cut ends may be short of digits
                    salvaged = from_json(text.rstrip("0123456789."), allow_partial=True)
                yield salvaged, text, False


def _documents(source: Iterator[str]) -> Iterator[tuple[Any, str, bool]]:
    """Yield the items of an array, or objects that follow one another, holding only a few at a time."""
    decoder, text, at, is_open = _Decoder(), "", 0, False
    while True:
        if len(text) - at < MAX_RECORD_CHARACTERS:
            pieces, size = [], 0
            while size < 2 * MAX_RECORD_CHARACTERS and (piece := next(source, "")):
                pieces.append(piece)
                size += len(piece)
            text, at = (text[at:] + "".join(pieces), 0) if size else (text, at)
        start = at = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
        if at == len(text) and not is_open:
            return
        if text.startswith("]" if is_open else "[", at):
            at, is_open = at + 1, not is_open
            continue
        try:
            value, at, is_whole = decoder.read(text, at)
        except (ValueError, RecursionError) as error:
            at = _after_broken(text, start, is_open, error)
            yield None, text[start:at], False
        else:
            yield value, text[start:at], is_whole


def _after_broken(text: str, start: int, is_open: bool, error: Exception) -> int:
    """Find where a broken item ends, which only a line that is indented like its first can show."""
    indent = text[text.rfind("\n", 0, start) + 1 : start]
    starts_line = is_open and text.startswith("{", start) and not indent.strip()
    if starts_line and (end := re.compile(rf",\s*\n{indent}\{{|\n\]\s*\Z").search(text, start)):
        return end.start()
    is_cut = is_open and not text.rstrip().endswith("]")
    raise Refusal(
        f"The file is {'truncated, or ' if is_cut else ''}not valid JSON at {shown(text[start : start + 60])} "
        f"({getattr(error, 'msg', 'too deeply nested')}). Export it again."
    )


def _records(values: Iterable[tuple[Any, str, bool]], nesting: Nesting, names: list[str]) -> Iterator[Record]:
    """Give each object's values in the order of `names`, to which each new key is added."""
    positions: dict[str, int] = {}
    for value, text, is_whole in values:
        cells = [NULL] * max(1, len(names))
        for name, item in nesting.flatten(value) if isinstance(value, dict) else ():
            if name not in positions:
                if not is_whole and not nesting.type_of(name):
                    continue
                positions[name] = len(names)
                names.append(name.encode(errors="replace").decode())
                cells += [NULL] * (len(names) - len(cells))
                refuse_too_wide(len(names))
            if item is not None:
                is_whole = is_whole and cells[positions[name]] is NULL
                cells[positions[name]] = _cell(item, nesting.type_of(name) == "json")
        yield cells, text, is_whole and isinstance(value, dict)


def _cell(value: Any, as_json: bool) -> str:
    if as_json or not isinstance(value, str):
        return _json_text(value)
    return value.replace(".", POINT) if isinstance(value, _Number) else value


def _json_text(value: Any) -> str:
    if isinstance(value, dict):
        members = (f"{_json_text(str(key))}:{_json_text(item)}" for key, item in value.items())
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_json_text, value)) + "]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
