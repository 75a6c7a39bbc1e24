"""Draft a commented contract that a file passes."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from cityflow_dq.authoring.suggest import MAX_COLUMNS, Suggester, Suggestion, words
from cityflow_dq.checks.base import Scope
from cityflow_dq.checks.shape import ColumnType
from cityflow_dq.contract import Column, Reading
from cityflow_dq.contract.columns import Layout
from cityflow_dq.days import month_end
from cityflow_dq.errors import SourceError
from cityflow_dq.source.names import source_file
from cityflow_dq.source.read import infer_columns, read_file
from cityflow_dq.source.rows import Part, Rows
from cityflow_dq.sql import (
    BOOKKEEPING,
    INTERNAL_PREFIX,
    SOURCE_FILE,
    SOURCE_ROW,
    UNREADABLE,
    Connection,
    ident,
    literal,
    one_row,
    scalar,
    scratch_connection,
)

_MAX_NAME = 200  # characters; YAML limits a key's length
_WIDTH = 110
_DAY = r"(\d{4}-\d\d-\d\d|\d\d?/\d\d?/(\d\d){1,2}|\d\d?[.-]\d\d?[.-]\d{4})"
# What text looks like when it is of another type, and the key of `reading` that it may need.
_LOOKS: tuple[tuple[ColumnType, str, str], ...] = (
    ("date", _DAY, "date_order"),
    ("timestamp", _DAY + r"([ T]\d\d?:[\d:.]+( ?[AP]M)?)?", "date_order"),
    ("number", r"-?[$€£]?(0|[1-9]\d{0,2}([.,]\d{3})?)", "decimal"),
)
_EVENT_WORDS = {"start", "started", "created", "event", "order", "ordered", "timestamp", "placed"}
_NOT_EVENT_WORDS = {"birth", "born", "dob", "birthday", "expires", "expiry", "due", "until", "valid"}
_HEADER = """\
# A draft, from {rows:,} rows of one file. Read each line: it describes that file, faults and all.
# A check with `warn_above` only warns. Add `fail_above` to make it block, or `quarantine: true`
# to set its failing rows aside.
"""


def draft_contract(path: Path) -> str:
    """Raises SourceError when the file cannot be read."""
    file = source_file(path)
    with scratch_connection() as (con, scratch):
        layout, rows = _read(con, file, scratch)
        table = f"{INTERNAL_PREFIX}drafted"
        con.execute(f"CREATE TEMP VIEW {table} AS {rows.query}")
        types = {name: column.duckdb_type for name, column in layout.columns.items()}
        scope = Scope(table, types, datetime.now(UTC), positions=(SOURCE_FILE, SOURCE_ROW))
        time_column = _time_column(con, scope, file)
        suggester = Suggester(con, scope, time_column)
        sections = [
            _HEADER.format(rows=rows.count) + f"name: {_text(_contract_name(path))}",
            _partitions(time_column),
            _reading(layout.reading),
            _columns(layout, rows),
            _pass_rate(suggester.unreadable_share()),
            "\n".join(["checks:", *_checks(suggester.suggestions(), len(types))]),
        ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _read(con: Connection, file: Part, scratch: Path) -> tuple[Layout, Rows]:
    inferred = infer_columns(con, file.path, scratch)
    columns = {name: Column(type=of) for name, of in inferred.items() if len(name) <= _MAX_NAME}
    if not (columns := _declarable(con, file, columns, scratch)):
        raise SourceError(f"{file.path} has no column that a contract could declare. Check its header.")
    layout = Layout(columns, reserved=BOOKKEEPING)
    rows = read_file(con, file, layout, scratch)
    if rows.findings.problems:
        raise SourceError(f"{file.path} cannot be read. {' '.join(rows.findings.problems)}")
    for of, looks, key in _LOOKS:
        for typed in _retyped(con, layout, rows, of, looks, key):
            reread = read_file(con, file, typed, scratch)
            if not reread.findings.problems and _unreadable(con, reread) == _unreadable(con, rows):
                layout, rows = typed, reread
                break
    return layout, rows


def _retyped(
    con: Connection, layout: Layout, rows: Rows, of: ColumnType, looks: str, key: str
) -> list[Layout]:
    """Layouts to try, in which text that looks like another type has it: first as is, then with a guess.

    Such a column is text in Parquet, or in a CSV that does not show its date order or decimal mark.
    """
    texts = [name for name, column in layout.columns.items() if column.type == "text"]
    tests = "".join(
        f", CASE WHEN bool_and(regexp_full_match({c}, {literal(looks)})) THEN max({c}) FILTER ({c} ~ '.+[-/.,].+') END"
        for c in map(ident, texts)
    )
    _, *examples = one_row(con, f"SELECT count(*){tests} FROM ({rows.query})")
    if not (found := {name: example for name, example in zip(texts, examples, strict=True) if example}):
        return []
    columns = layout.columns | {name: layout.columns[name].model_copy(update={"type": of}) for name in found}
    order = "month_first" if any("/" in example for example in found.values()) else "day_first"
    guess = layout.reading.model_copy(update={key: "point" if key == "decimal" else order})
    return [replace(layout, columns=columns, reading=reading) for reading in (layout.reading, guess)]


def _unreadable(con: Connection, rows: Rows) -> int:
    return int(scalar(con, f"SELECT count({UNREADABLE}) FROM ({rows.query})"))


def _declarable(con: Connection, file: Part, columns: dict[str, Column], scratch: Path) -> dict[str, Column]:
    """The reader numbers a name that is reserved or repeated. An alias reaches the first kind only."""
    if not any(re.search(r"_\d+$", name) for name in columns):
        return columns
    optional = {name: Column(type="text", required=False) for name in columns}
    columns = dict(columns)
    for name in read_file(con, file, Layout(optional), scratch).findings.absent_columns:
        stem = name.rpartition("_")[0]
        if stem.lower() in BOOKKEEPING:
            columns[name] = Column(type=columns[name].type, aliases=[stem])
        else:
            repeated = (name.lower(), stem.lower())
            columns = {other: kept for other, kept in columns.items() if other.lower() not in repeated}
    return columns


def _time_column(con: Connection, scope: Scope, file: Part) -> str | None:
    """A time that every row has, and that gathers the rows into days that lie close together."""
    times = [name for name, of in scope.columns.items() if of in ("TIMESTAMP", "DATE")]
    for name in sorted(times, key=lambda name: not _EVENT_WORDS & set(words(name))):
        day = f"{ident(name)}::DATE"
        rows, present, days, bulk = one_row(
            con,
            f"""SELECT count(*), count(*) FILTER (year({day}) BETWEEN 1900 AND 2200), count(DISTINCT {day}),
                       quantile_disc({day}, [0.05, 0.95]) FROM {scope.rows}""",
        )
        if present < rows or _NOT_EVENT_WORDS & set(words(name)):
            continue
        first, last = bulk
        is_dense = (last - first).days <= max(62, 4 * days) and (days <= 31 or rows >= 2 * days)
        fits_name = not file.month or file.month <= first <= last <= month_end(file.month)
        if is_dense and fits_name:
            return name
    return None


def _contract_name(path: Path) -> str:
    named = [word for word in words(path.name.partition(".")[0]) if not word.isdigit()]
    return "_".join(named)[:60] or "rows"


def _partitions(time_column: str | None) -> str:
    if time_column is None:
        return "# This is one table. For daily partitions, name a `time_column` that every row has."
    return (
        f"time_column: {_text(time_column)}  # gives daily partitions; without it, this is one table\n"
        "timezone: UTC  # whose wall clock the times are read on"
    )


def _reading(reading: Reading) -> str:
    others = {"month_first": "day_first", "day_first": "month_first", "point": "comma"}
    lines = [
        f"  {key}: {value}  # a guess, since the file does not show it; or {others[value]}"
        for key, value in reading.model_dump(exclude_defaults=True).items()
    ]
    return "\n".join(["reading:", *lines]) if lines else ""


def _columns(layout: Layout, rows: Rows) -> str:
    lines = ["columns:"]
    for name, column in layout.columns.items():
        declared = {"type": column.type, "aliases": column.aliases} if column.aliases else column.type
        lines.append(f"  {_text(name)}: {_flow(declared)}")
    if left_out := len(rows.findings.unknown_columns):
        lines.append(f"  # Left out for their type or name, and kept with a warning: {left_out:,} more.")
    return "\n".join(lines)


def _pass_rate(unreadable: float) -> str:
    rate = min(0.9, math.floor((1 - unreadable * 1.2) * 10) / 10)
    why = "; the file has values that are not of their column's type" if unreadable else ""
    return f"# The share of rows that must escape quarantine{why}.\nmin_pass_rate: {max(rate, 0):g}"


def _checks(suggestions: Iterable[Suggestion], columns: int) -> Iterator[str]:
    taken: set[str] = set()
    for found in suggestions:
        stem = "_".join(words(found.name))[-90:].lstrip("0123456789_")
        name = next(name for n in range(1, len(taken) + 2) if (name := stem + f"_{n}" * (n > 1)) not in taken)
        taken.add(name)
        yield f"  {name}:" + (f"  # {found.seen}" if found.seen else "")
        yield from (line for key, value in found.settings.items() for line in _setting(key, value))
    if columns > MAX_COLUMNS:
        yield f"  # Only the first {MAX_COLUMNS} columns were given checks."


def _setting(key: str, value: Any) -> list[str]:
    line = f"    {key}: {_flow(value)}"
    if len(line) <= _WIDTH or not isinstance(value, list):
        return [line]
    return [f"    {key}:", *(f"      - {_flow(item)}" for item in value)]


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return _text(value) if isinstance(value, str) else yaml.safe_dump(value).partition("\n")[0]


def _text(text: str) -> str:
    """Bare where YAML takes it for this text, otherwise quoted on one line."""
    is_simple = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*(?: [A-Za-z0-9_.-]+)*|[0-9.]+%", text)
    if is_simple and yaml.safe_load(text) == text:
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()
