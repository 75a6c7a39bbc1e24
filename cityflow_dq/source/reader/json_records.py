"""Read JSON Lines, arrays and envelopes as a table. Numbers keep the digits that they were written with."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader.header import Nesting, refuse_too_wide
from cityflow_dq.source.reader.records import NULL, Record, write_copy
from cityflow_dq.source.reader.table import POINT, Refusal, Table, quoted
from cityflow_dq.source.reader.text import MAX_RECORD_CHARACTERS, lines
from cityflow_dq.source.rows import SchemaFindings
from cityflow_dq.wording import listed

Parsed = tuple[Any, str, bool]  # a value, its text, and whether all of it was read

_BETWEEN = re.compile(r"[\s,]*")
_USUAL_ARRAYS = re.compile(r"(?i)(?:.*\.)?(?:data|results?|records|rows|features|value|hits)")
_NO_ENVELOPE = "."  # as `reading.records`, it says that the outer objects are the records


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


def open_json(path: Path, encoding: str, layout: Layout, copy: Path, findings: SchemaFindings) -> Table:
    head = "".join(islice(lines(path, encoding, whole=False), 2)).lstrip()
    if re.match(r'\[\s*\[\s*["\d]', head):
        raise Refusal("The file is JSON, but of lists and not objects. Export one object for each row.")
    first_line, _, second_line = (part.strip() for part in head.partition("\n"))
    # A first line that ends in a comma and is followed by an object is a cut record, unless it opened an array.
    goes_on = first_line.endswith(",") and ("[" in first_line or not second_line.startswith("{"))
    is_unfinished = goes_on or first_line.endswith(("[", "{")) or second_line.startswith((",", "]", "}"))
    if head.startswith("[") or is_unfinished or len(first_line) > MAX_RECORD_CHARACTERS or not first_line:
        values = _documents(lines(path, encoding, whole=False))
    else:
        values = _line_by_line(lines(path, encoding), layout.reading.comment)
    nesting, first = Nesting(layout), list(islice(values, 2))
    values = chain(first, values)
    array = layout.reading.records or (first and _find_array(first[0][0], not first[1:], nesting, findings))
    if array and array != _NO_ENVELOPE:
        values = _unwrapped(values, array)
    names: list[str] = []
    return write_copy(copy, _records(values, nesting, names), names)


def _arrays(value: Any, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Yield the dotted path and the items of each array in an object that holds objects, or nothing."""
    for key, member in value.items() if isinstance(value, dict) else ():
        if isinstance(member, list) and (not member or any(isinstance(item, dict) for item in member)):
            yield prefix + key, member
        yield from _arrays(member, f"{prefix}{key}.")


def _find_array(document: Any, is_alone: bool, nesting: Nesting, findings: SchemaFindings) -> str | None:
    """Give the path of the array that holds the records, if the file's first object is an envelope."""

    def matches(record: Any) -> int:
        members = nesting.flatten(record) if isinstance(record, dict) else ()
        return sum(bool(nesting.type_of(name)) for name, _ in members)

    arrays = {path: items for path, items in _arrays(document) if not nesting.type_of(path)}
    filled = {path: items for path, items in arrays.items() if any(items)}
    if not filled:  # a page with no records, unless it has the columns itself
        usual = [path for path in arrays if _USUAL_ARRAYS.fullmatch(path) or path == "items"]
        return usual[0] if usual and not matches(document) and (nesting.types or is_alone) else None
    if nesting.types:
        scores = {path: max(map(matches, items[:10])) for path, items in filled.items()}
        fitting = (
            [path for path in filled if scores[path]] if max(scores.values()) > matches(document) else []
        )
    else:  # one of many objects with an array is more likely a record, such as an order with its items
        likely = [path for path in filled if is_alone or _USUAL_ARRAYS.fullmatch(path)]
        fitting = sorted(likely, key=lambda path: (not _USUAL_ARRAYS.fullmatch(path), -len(filled[path])))[:1]
    if fitting[1:]:
        raise Refusal(
            f"More than one array may hold the records: {listed(fitting, 8)}. Set `reading.records`."
        )
    for path in fitting:
        others = (
            f", and not {listed([each for each in filled if each != path], 8)}" if len(filled) > 1 else ""
        )
        findings.note(f"The records were read from the array {path}{others}.", key="records", guess=path)
    return next(iter(fitting), None)


def _unwrapped(envelopes: Iterable[Parsed], path: str) -> Iterator[Parsed]:
    """Yield the items of each envelope's array. A broken envelope refuses the file, as it may hold any number."""
    for envelope, text, is_whole in envelopes:
        if not is_whole:
            raise Refusal(
                f"The JSON at {quoted(text)} is truncated, not valid, or has a key twice. Export it again."
            )
        if path not in (arrays := dict(_arrays(envelope))):
            others = f", only {listed(list(arrays), 8)}" if arrays else ""
            raise Refusal(
                f"There is no array of objects at {path}{others}. Check the file, and `reading.records`."
            )
        yield from ((item, _json_text(item), True) for item in arrays[path])


def _line_by_line(source: Iterator[str], comment: str | None) -> Iterator[Parsed]:
    """Yield the objects of each line. What is left of a line after a fault is one broken record."""
    decoder = _Decoder()
    for line in source:
        text, at = line.strip(" \t\r\n\x1a\x1e\ufeff"), 0
        while at < len(text) and not (comment and text.startswith(comment)):
            try:
                value, end, is_whole = decoder.read(text, at)
                following = end if end == len(text) else _skip_separators(text, end)
                if text[following : following + 1] not in ("", "{"):
                    end, following, is_whole = len(text), len(text), False
                yield value, text[at:end], is_whole
                at = following
            except (ValueError, RecursionError):
                salvaged = None
                with suppress(ValueError):  # for its time; a number that the cut ends may be short of digits
                    salvaged = from_json(text[at:].rstrip("0123456789."), allow_partial=True)
                yield salvaged, text[at:], False
                break


def _skip_separators(text: str, at: int) -> int:
    return _BETWEEN.match(text, at).end()  # type: ignore[union-attr]


def _documents(source: Iterator[str]) -> Iterator[Parsed]:
    """Yield the items of an array, or objects that follow one another, holding only a few at a time."""
    decoder, text, at, is_open = _Decoder(), "", 0, False
    while True:
        if len(text) - at < MAX_RECORD_CHARACTERS:
            pieces, size = [], 0
            while size < 2 * MAX_RECORD_CHARACTERS and (piece := next(source, "")):
                pieces.append(piece)
                size += len(piece)
            text, at = (text[at:] + "".join(pieces), 0) if size else (text, at)
        start = at = _skip_separators(text, at)
        if at == len(text) and not is_open:
            return
        if text.startswith("]" if is_open else "[", at):
            at, is_open = at + 1, not is_open
            continue
        try:
            value, at, is_whole = decoder.read(text, at)
        except (ValueError, RecursionError) as error:
            if (
                len(text) - at > MAX_RECORD_CHARACTERS
                and text[at] == "{"
                and not is_open
                and (rest := "".join(source))
            ):
                text += rest  # an envelope can be as long as the file
                continue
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
    is_cut = not text.rstrip().endswith("]" if is_open else "}")
    raise Refusal(
        f"The file is {'truncated, or ' if is_cut else ''}not valid JSON at {quoted(text[start : start + 60])} "
        f"({getattr(error, 'msg', 'too deeply nested')}). Export it again."
    )


def _records(values: Iterable[Parsed], nesting: Nesting, names: list[str]) -> Iterator[Record]:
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
