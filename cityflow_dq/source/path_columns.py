"""Columns that a file's path gives: Hive folders such as `region=north`, and the date in its name."""

from itertools import takewhile
from urllib.parse import unquote

from cityflow_dq.contract.columns import Layout
from cityflow_dq.source import names
from cityflow_dq.source.reader.header import name_key, spellings
from cityflow_dq.source.reader.table import Refusal, Table
from cityflow_dq.source.rows import Part

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def hive_values(file: Part) -> dict[str, str | None]:
    """Read the folders in the part's name, and those just above a file that was named by itself."""
    above = takewhile(lambda folder: "=" in folder, reversed(file.path.absolute().parent.parts))
    folders = [*reversed(list(above)), *file.name.split("/")[:-1]]
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def path_values(file: Part, layout: Layout) -> dict[str, str | None]:
    """Give the text that the path has for each declared column."""
    wanted = spellings(layout)
    values = {
        wanted[name_key(key)]: text for key, text in hive_values(file).items() if name_key(key) in wanted
    }
    dated = [name for name, column in layout.columns.items() if column.from_]
    # An archive's member has its own date, or else the archive's.
    written = map(names.file_date, [file.name, *reversed(file.name.split("/"))])
    if dated and (day := file.day or next(filter(None, written), None)):
        hour = f"{day} {file.hour or 0:02}:00"
        values |= {name: hour if layout.columns[name].type == "timestamp" else str(day) for name in dated}
    return values


def with_path_columns(table: Table, values: dict[str, str | None], layout: Layout) -> Table:
    """Add the path's columns that the file lacks. The date in the name outranks a column of the file's own."""
    wanted = spellings(layout)
    own = {wanted.get(name_key(field.name)) for field in table.fields}
    for name, column in layout.columns.items():
        if name in values and (column.from_ or name not in own):
            table = table.with_constant(name, values[name])
        elif column.from_ and column.required and name not in own:
            raise Refusal(
                f"Column {name} has `from: file_date`, but the file's name has no date. "
                "Put one in it, such as 2025-03-01."
            )
    return table
