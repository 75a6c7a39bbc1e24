"""A Parquet file as a table, read in place."""

import os
from pathlib import Path

from cityflow_dq import sql
from cityflow_dq.source.reader import formats
from cityflow_dq.source.reader.header import refuse_too_wide
from cityflow_dq.source.reader.table import ROW, Field, Refusal, Table


def open_parquet(con: sql.Connection, path: Path, names: list[str] | None = None) -> Table:
    """`names` take the place of the file's own."""
    _refuse_truncated(path)
    file = sql.path_literal(path.absolute())
    names = names or _column_names(con, file)
    refuse_too_wide(len(names))
    # Parquet statistics leave NaN out, and DuckDB trusts them unless it is told otherwise.
    scan = f"read_parquet({file}, hive_partitioning = false, can_have_nan = true)"
    types = sql.column_types(con, scan).values()
    fields = [Field(i, name.strip(), type_) for i, (name, type_) in enumerate(zip(names, types, strict=True))]
    aliases = ", ".join(field.sql for field in fields)
    relation = f"(SELECT *, file_row_number + 1 AS {ROW} FROM {scan} AS file({aliases}))"
    return Table(relation, fields, sql.scalar(con, f"SELECT num_rows FROM parquet_file_metadata({file})"))


def _refuse_truncated(path: Path) -> None:
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(size - len(formats.PARQUET))
        if size < 12 or file.read() != formats.PARQUET:
            raise Refusal("The file is truncated: its Parquet footer is missing. Copy or download it again.")


def _column_names(con: sql.Connection, file: str) -> list[str]:
    """The names as written, which `read_parquet` changes when they are empty or repeated."""
    names, nested = [], 0
    _root, *elements = con.execute(f"SELECT name, num_children FROM parquet_schema({file})").fetchall()
    for name, children in elements:
        if nested:
            nested -= 1
        else:
            names.append(name)
        nested += children or 0
    return names
