"""What the reader's tests share: a small layout, and a reader that returns plain Python values."""

import csv
import io
import json
import zipfile
from dataclasses import dataclass, replace
from datetime import datetime

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cityflow_dq import sql
from cityflow_dq.contract.columns import Column, Layout, Reading
from cityflow_dq.source.read import read_file, read_frame
from cityflow_dq.source.rows import Part, SchemaFindings

LAYOUT = Layout(
    {
        "at": Column(type="timestamp", aliases=["pickup"]),
        "riders": Column(type="integer"),
        "fare": Column(type="number"),
        "zone": Column(type="text"),
        "tip": Column(type="number", required=False),
    },
    time_column="at",
    timezone="America/New_York",
    reserved=(*sql.BOOKKEEPING, "day"),
)
HEADER = "at,riders,fare,zone"
LINES = ["2024-01-02 00:05:00,1,12.5,Café", "2024-01-13 12:30:00,,1234.5,N/A", "2024-01-20 23:59:00,2,0,"]
CLEAN = "\n".join([HEADER, *LINES, ""])
COLUMNS = {
    "at": [datetime(2024, 1, 2, 0, 5), datetime(2024, 1, 13, 12, 30), datetime(2024, 1, 20, 23, 59)],
    "riders": [1, None, 2],
    "fare": [12.5, 1234.5, 0.0],
    "zone": ["Café", "N/A", None],
}
EXPECTED = COLUMNS | {"tip": [None] * 3, "source_row": [1, 2, 3], "unreadable_values": [None] * 3}

_CONNECTION = sql.connect()


@dataclass
class Outcome:
    findings: SchemaFindings
    query: str
    columns: dict  # every column but source_file, with unreadable_values parsed

    @property
    def problems(self):
        return " ".join(map(str, self.findings.problems))

    @property
    def notes(self):
        return " ".join(map(str, self.findings.notes))

    @property
    def warnings(self):
        return " ".join(map(str, self.findings.warnings))

    @property
    def unreadable(self):
        return self.columns["unreadable_values"]


def connection():
    return _CONNECTION.cursor()


def layout_of(dotted=(), /, **types):
    types = dict(dotted) | types
    return Layout(
        {name: Column.model_validate(type_) for name, type_ in types.items()}, timezone="America/New_York"
    )


def read(folder, content, layout=LAYOUT, name="data.csv", month=None, day=None, **reading):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_path(folder, path, layout, month, day, **reading)


def read_path(folder, path, layout=LAYOUT, month=None, day=None, **reading):
    layout = replace(layout, reading=Reading(**reading))
    name = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else path.name
    return _outcome(read_file(connection(), Part(name, path, month, day), layout, folder / "scratch"))


def read_data_frame(folder, frame, layout=LAYOUT, **reading):
    return _outcome(read_frame(connection(), frame, replace(layout, reading=Reading(**reading)), folder))


def _outcome(rows):
    assert bool(rows.query) != bool(rows.findings.problems)
    if not rows.query:
        return Outcome(rows.findings, "", {})
    other = connection()
    other.execute("SET TimeZone = 'Asia/Tokyo'")  # the query may rely on nothing in the reader's session
    found = other.execute(
        f"SELECT * EXCLUDE (source_file) FROM ({rows.query}) ORDER BY source_row"
    ).fetchall()
    assert len(found) == rows.count
    columns = {name: [row[i] for row in found] for i, (name, *_) in enumerate(other.description)}
    columns["unreadable_values"] = [text and json.loads(text) for text in columns["unreadable_values"]]
    return Outcome(rows.findings, rows.query, columns)


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def parquet(table, **options):
    pq.write_table(pa.table(table), out := pa.BufferOutputStream(), **options)
    return out.getvalue().to_pybytes()


def json_lines(columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return "".join(json.dumps(row, default=str) + "\n" for row in rows)


def read_as(form, folder, columns, layout=LAYOUT, **reading):
    """Read the same columns from a file or a frame of the given form."""
    frames = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
    if form in frames:
        return read_data_frame(folder, frames[form](columns), layout, **reading)
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    if form == "csv":
        csv.writer(out := io.StringIO()).writerows(rows)
        return read(folder, out.getvalue(), layout, **reading)
    content = (
        workbook(data=rows) if form == "xlsx" else {"parquet": parquet, "jsonl": json_lines}[form](columns)
    )
    return read(folder, content, layout, f"data.{form}", **reading)


FORMS = ("csv", "jsonl", "xlsx", "parquet", "pandas", "polars", "arrow")


def forms(*quick, among=FORMS):
    """Parametrise a test by form. Those not named run with the slow tests."""
    marked = [pytest.param(form, marks=() if form in quick else pytest.mark.slow) for form in among]
    return pytest.mark.parametrize("form", marked)
