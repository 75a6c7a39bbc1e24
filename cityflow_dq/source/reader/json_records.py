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
from cityflow_dq.source.reader.records import MAX_RECORD_CHARACTERS, NULL, Record, lines, write_copy
from cityflow_dq.source.reader.table import POINT, Refusal, Table, quoted
from cityflow_dq.source.rows import SchemaFindings
from cityflow_dq.wording import listed

Parsed = tuple[Any, str, bool]  # a value, its text, and whether all of it was read

_SEPARATORS = re.compile(r"[\s,]*")
# The names that APIs give to their arrays of records.
_USUAL_ARRAYS = re.compile(r"(?i)(?:.*\.)?(?:data|results?|records|rows|features|value|hits)")
_NO_ENVELOPE = "."  # as `reading.records`, it says that the outer objects are the records


class _Number(str):
    """A JSON number, kept as the text that it was written as."""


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
    """Open JSON as a table. JSON Lines is read line by line, so that a broken line costs only itself."""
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
    nesting, array = Nesting(layout), layout.reading.records
    first_two = list(islice(values, 2))
    values = chain(first_two, values)
    if first_two and not array:
        array = _find_array(first_two[0][0], len(first_two) == 1, nesting, findings)
    if array and array != _NO_ENVELOPE:
        values = _unwrapped(values, array)
    names: list[str] = []
    return write_copy(copy, _records(values, nesting, names), names)


def _arrays(value: Any, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Yield the dotted path and the items of each array within an object, if it is empty or holds objects."""
    for key, member in value.items() if isinstance(value, dict) else ():
        if isinstance(member, list) and (not member or any(isinstance(item, dict) for item in member)):
            yield prefix + key, member
        yield from _arrays(member, f"{prefix}{key}.")


def _find_array(document: Any, is_alone: bool, nesting: Nesting, findings: SchemaFindings) -> str | None:
    """Give the path of the array that holds the records, if the file's first object is an envelope."""

    def declared_keys(record: Any) -> int:
        members = nesting.flatten(record) if isinstance(record, dict) else ()
        return sum(bool(nesting.type_of(name)) for name, _ in members)

    arrays = {path: items for path, items in _arrays(document) if not nesting.type_of(path)}
    filled = {path: items for path, items in arrays.items() if any(items)}
    if not filled:  # it is an API's page with no records, unless it has the columns itself
        usual = [path for path in arrays if _USUAL_ARRAYS.fullmatch(path) or path == "items"]
        return usual[0] if usual and not declared_keys(document) and (nesting.types or is_alone) else None
    if nesting.types:
        scores = {path: max(map(declared_keys, items[:10])) for path, items in filled.items()}
        is_envelope = max(scores.values()) > declared_keys(document)
        fitting = [path for path in filled if is_envelope and scores[path]]
    else:  # one of many objects with an array is more likely a record, such as an order with its items
        likely = [path for path in filled if is_alone or _USUAL_ARRAYS.fullmatch(path)]
        fitting = sorted(likely, key=lambda path: (not _USUAL_ARRAYS.fullmatch(path), -len(filled[path])))[:1]
    if not fitting:
        return None
    if len(fitting) > 1:
        raise Refusal(
            f"More than one array may hold the records: {listed(fitting, 8)}. Set `reading.records`."
        )
    [path] = fitting
    others = listed([each for each in filled if each != path], 8)
    unread = f", and not {others}" if others else ""
    findings.note(f"The records were read from the array {path}{unread}.", key="records", guess=path)
    return path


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
                with suppress(ValueError):  # its time is needed; a number at the cut may have lost digits
                    salvaged = from_json(text[at:].rstrip("0123456789."), allow_partial=True)
                yield salvaged, text[at:], False
                break


def _skip_separators(text: str, at: int) -> int:
    return _SEPARATORS.match(text, at).end()  # type: ignore[union-attr]


def _documents(source: Iterator[str]) -> Iterator[Parsed]:
    """Yield the items of an array, or objects that follow one another, holding only a few at a time."""
    decoder, text, at, in_array = _Decoder(), "", 0, False
    while True:
        if len(text) - at < MAX_RECORD_CHARACTERS:
            pieces, size = [], 0
            while size < 2 * MAX_RECORD_CHARACTERS and (piece := next(source, "")):
                pieces.append(piece)
                size += len(piece)
            text, at = (text[at:] + "".join(pieces), 0) if size else (text, at)
        start = at = _skip_separators(text, at)
        if at == len(text) and not in_array:
            return
        if text.startswith("]" if in_array else "[", at):
            at, in_array = at + 1, not in_array
            continue
        try:
            value, at, is_whole = decoder.read(text, at)
        except (ValueError, RecursionError) as error:
            may_be_envelope = not in_array and len(text) - at > MAX_RECORD_CHARACTERS and text[at] == "{"
            if may_be_envelope and (rest := "".join(source)):
                text += rest  # an envelope can be as long as the file
                continue
            at = _after_broken(text, start, in_array, error)
            yield None, text[start:at], False
        else:
            yield value, text[start:at], is_whole


def _after_broken(text: str, start: int, in_array: bool, error: Exception) -> int:
    """Find where an array's broken item ends: at the next line that is indented like its first. Else refuse."""
    indent = text[text.rfind("\n", 0, start) + 1 : start]
    starts_line = in_array and text.startswith("{", start) and not indent.strip()
    if starts_line and (end := re.compile(rf",\s*\n{indent}\{{|\n\]\s*\Z").search(text, start)):
        return end.start()
    is_cut = not text.rstrip().endswith("]" if in_array else "}")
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
