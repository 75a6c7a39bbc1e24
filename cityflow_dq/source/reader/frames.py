"""A pandas DataFrame as a table, by way of a Parquet file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cityflow_dq import sql
from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader.header import name_key, refuse_too_wide, spellings
from cityflow_dq.source.reader.parquet import open_parquet
from cityflow_dq.source.reader.table import Refusal, Table, scratch_file


def open_frame(con: sql.Connection, frame: pd.DataFrame, layout: Layout, scratch: Path) -> Table:
    frame = _with_declared_index(frame, layout)
    if frame.columns.empty:
        raise Refusal("The table is empty: it has no columns.")
    refuse_too_wide(len(frame.columns))
    columns = {f"c{i}": _storable(column, layout) for i, (_, column) in enumerate(frame.items())}
    path = scratch_file(scratch, ".typed")
    with con.cursor() as cursor:  # its own, so that the view goes with it
        cursor.register("frame", pd.DataFrame(columns, copy=False).assign(position=np.arange(len(frame))))
        is_ordered = sql.scalar(cursor, "SELECT current_setting('preserve_insertion_order')")
        order = "" if is_ordered else "ORDER BY position"
        sql.write_parquet(cursor, f"SELECT * EXCLUDE (position) FROM frame {order}", path)
    return open_parquet(con, path, [str(name) for name in frame.columns])


def _with_declared_index(frame: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """An index that carries a declared column's name is that column."""
    wanted = spellings(layout).keys() - {name_key(str(name)) for name in frame.columns}
    levels = [name for name in frame.index.names if isinstance(name, str) and name_key(name) in wanted]
    return (frame.reset_index(levels) if levels else frame).reset_index(drop=True)


def _storable(column: "pd.Series[Any]", layout: Layout) -> "pd.Series[Any]":
    """The column in a type that DuckDB takes whole; it would guess an object column's from a sample."""
    dtype = column.dtype
    if isinstance(dtype, pd.DatetimeTZDtype) and layout.reading.offsets == "wall_clock":
        return pd.Series(pd.DatetimeIndex(column).tz_localize(None))
    if dtype.kind == "f":
        width = "float32" if str(dtype).lower() in ("float32", "float[pyarrow]") else "float64"
        return pd.Series(column.to_numpy(width, na_value=np.nan))
    if isinstance(dtype, pd.StringDtype | pd.DatetimeTZDtype):
        return column
    if dtype.kind in "iubMm" and not isinstance(dtype, pd.SparseDtype | pd.ArrowDtype):
        return column
    return pd.Series([_text(value) for value in column], dtype="string")


def _text(value: Any) -> str | None:
    if isinstance(value, list | tuple | np.ndarray):
        return json.dumps([_text(item) for item in value], ensure_ascii=False)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if pd.isna(value) is True else str(value)
