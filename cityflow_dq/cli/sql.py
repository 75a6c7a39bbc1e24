"""`sql`: print a query's answer as a table, CSV or JSON."""

import csv
import json
import re
import shutil
import sys
from collections.abc import Iterator
from decimal import Decimal
from tempfile import TemporaryFile
from typing import IO, Any

from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.migration import open_home, open_stored_home
from cityflow_dq.sql import Connection, plain
from cityflow_dq.store.home import Home
from cityflow_dq.store.query import query
from cityflow_dq.wording import counted

_TABLE_ROWS = 1000  # a table is laid out in memory, unlike CSV and JSON
_BATCH_ROWS = 10_000
_FOLDED_WIDTH = 24  # characters; a wider column can be wrapped to this and still be read
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d*\.?\d+([eE][+-]?\d+)?")


def query_and_show(options: Options, sql: str, as_csv: bool) -> None:
    homes, as_json = _homes(options), options.as_json
    if as_csv and as_json:
        raise UsageError("Give --csv or --json, not both.")
    if not (as_csv or as_json):
        names, rows = query(homes, sql, lambda con: (_names(con), con.fetchmany(_TABLE_ROWS + 1)))
        _show_table(names, rows)
        return
    # Print nothing until the query has finished, since it is retried if a run changes the home under it.
    with TemporaryFile("w+", encoding="utf-8", newline="") as answer:

        def write(con: Connection) -> None:
            answer.seek(0)
            answer.truncate()
            (_write_csv if as_csv else _write_json)(con, answer)

        query(homes, sql, write)
        answer.seek(0)
        shutil.copyfileobj(answer, sys.stdout)


def _homes(options: Options) -> Home | dict[str, Home]:
    """Open the home to query, or each of a project's."""
    if options.is_whole_project:
        return {name: open_home(dataset) for name, dataset in options.open_project().datasets.items()}
    return open_home(options.dataset) if options.dataset_name else open_stored_home(options.opened_home)


def _names(con: Connection) -> list[str]:
    return [column[0] for column in con.description]


def _rows(con: Connection) -> Iterator[tuple[Any, ...]]:
    while batch := con.fetchmany(_BATCH_ROWS):
        yield from batch


def _write_json(con: Connection, answer: IO[str]) -> None:
    names = _names(con)
    if len(set(names)) < len(names):
        raise UsageError(
            "Two columns of the answer share a name, which a JSON object cannot hold. Rename one with AS."
        )
    answer.write("[")
    for n, row in enumerate(_rows(con)):
        answer.write((",\n " if n else "") + json.dumps(dict(zip(names, map(plain, row), strict=True))))
    answer.write("]\n")


def _write_csv(con: Connection, answer: IO[str]) -> None:
    writer = csv.writer(answer)
    writer.writerow(map(spreadsheet_safe, _names(con)))
    writer.writerows(map(spreadsheet_safe, row) for row in _rows(con))


def spreadsheet_safe(value: Any) -> Any:
    """Prepare a value for CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, list | dict):
        return json.dumps(plain(value), ensure_ascii=False)
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def _show_table(names: list[str], rows: list[tuple[Any, ...]]) -> None:
    numbers = [
        name for n, name in enumerate(names) if any(type(row[n]) in (int, float, Decimal) for row in rows)
    ]
    cells = [[_text(value) for value in row] for row in rows[:_TABLE_ROWS]]
    widths = [max(len(text) for text in column) + 2 for column in zip(names, *cells, strict=True)]
    if sum(min(width, _FOLDED_WIDTH) for width in widths) > output.console().width:
        for row in cells:  # too wide for a table, so each row is set out as a list
            for name, text in zip(names, row, strict=True):
                output.say(f"{name:>{max(map(len, names))}}  {text}")
            output.say()
    else:
        output.table(names, cells, numbers=numbers)
    more = f"The first {_TABLE_ROWS:,} rows; --csv and --json print them all."
    output.say(more if len(rows) > _TABLE_ROWS else f"({counted(len(rows), 'row')})", "dim")


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, Decimal):
        return f"{value:f}"
    return "NULL" if value is None else str(value)
