"""What the reader's tests share: a small layout, and a reader that returns plain Python values."""

import json
from dataclasses import dataclass, replace
from datetime import datetime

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
        return " ".join(self.findings.problems)

    @property
    def notes(self):
        return " ".join(self.findings.notes)

    @property
    def warnings(self):
        return " ".join(self.findings.warnings)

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
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_path(folder, path, layout, month, day, **reading)


def read_path(folder, path, layout=LAYOUT, month=None, day=None, **reading):
    layout = replace(layout, reading=Reading(**reading))
    return _outcome(read_file(connection(), Part(path.name, path, month, day), layout, folder / "scratch"))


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
