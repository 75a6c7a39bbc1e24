"""Write a pandas, Polars or Arrow table as Parquet, so that it can be read as a file is."""

import json
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from cityflow_dq import sql
from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader.header import Nesting, name_key, refuse_too_wide, spellings
from cityflow_dq.source.reader.table import POINT, Refusal


def write_frame(frame: Any, layout: Layout, path: Path) -> list[str] | None:
    """Write the rows in order, and give the columns' names, since the file would rename a repeated one."""
    if hasattr(type(frame), "shape") and frame.shape[0] == 0:
        # An empty frame's columns and types are arbitrary, so the layout's are written.
        types = {name: column.duckdb_type for name, column in layout.columns.items()}
        with sql.connect() as con:
            sql.write_parquet(con, sql.no_rows(types), path)
        return None
    is_pandas, is_polars = isinstance(frame, pd.DataFrame), hasattr(type(frame), "collect_schema")
    if is_pandas:
        nesting, stored = Nesting(layout), _with_declared_index(frame, layout).items()
        columns = [pair for name, column in stored for pair in _with_members(str(name), column, nesting)]
        names: list[str] | None = [name for name, _ in columns]
        storable = (_storable(column, layout, nesting.type_of(name)) for name, column in columns)
        frame = pd.DataFrame({f"c{i}": column for i, column in enumerate(storable)}, copy=False)
    elif is_polars:
        names = list(frame.collect_schema())
    else:
        names = getattr(getattr(frame, "schema", None), "names", None)
    if names == []:
        raise Refusal("The table is empty: it has no columns.")
    refuse_too_wide(len(names or ()))
    if is_polars:  # DuckDB rejects its columns of nulls
        wide = [name for name, of in frame.collect_schema().items() if str(of).endswith("Int128")]
        frame.lazy().cast(dict.fromkeys(wide, str)).sink_parquet(path)  # Parquet would hold those as bytes
        return names
    aliases = sql.idents(name.replace("\0", "") or " " for name in names or ())
    with sql.connect() as con:  # the caller's connection may be set not to keep the rows' order
        try:
            con.register("frame", frame if is_pandas else con.from_arrow(frame.__arrow_c_stream__()))
            sql.write_parquet(con, f"FROM frame AS named({aliases})" if names else "FROM frame", path)
        except (*sql.BAD_VALUES, duckdb.BinderException) as error:
            raise Refusal(f"DuckDB cannot read the table ({sql.first_line(error)[:200]}).") from None
    return names


def _with_declared_index(frame: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Turn an index that has a declared column's name into that column."""
    wanted = spellings(layout).keys() - {name_key(str(name)) for name in frame.columns}
    levels = [name for name in frame.index.names if isinstance(name, str) and name_key(name) in wanted]
    return (frame.reset_index(levels) if levels else frame).reset_index(drop=True)


def _with_members(
    name: str, column: "pd.Series[Any]", nesting: Nesting
) -> list[tuple[str, "pd.Series[Any]"]]:
    """Give the column, or the members of its dictionaries if the layout names any of them."""
    if not nesting.declared_below(name):
        return [(name, column)]
    rows = [dict(nesting.flatten({name: None if pd.isna(value) is True else value})) for value in column]
    return [(str(key), values) for key, values in pd.DataFrame(rows, dtype=object).items()]


def _storable(column: "pd.Series[Any]", layout: Layout, wanted: str | None) -> "pd.Series[Any]":
    """Give the column a type that DuckDB keeps exactly. It would guess an object column's from a sample."""
    dtype = column.dtype
    if isinstance(dtype, pd.DatetimeTZDtype) and layout.reading.offsets == "wall_clock":
        return pd.Series(pd.DatetimeIndex(column).tz_localize(None))
    if dtype.kind == "f":
        width = "float32" if str(dtype).lower() in ("float32", "float[pyarrow]") else "float64"
        return pd.Series(column.to_numpy(width, na_value=np.nan))
    if isinstance(dtype, pd.DatetimeTZDtype):  # DuckDB would cut its nanoseconds unnoticed
        return column.astype("string") if column.dt.nanosecond.any() else column
    if isinstance(dtype, pd.StringDtype):
        return column
    if dtype.kind in "iubMm" and not isinstance(dtype, pd.SparseDtype | pd.ArrowDtype):
        return column
    return pd.Series([_text(value, wanted) for value in column], dtype="string")


def _text(value: Any, wanted: str | None = None) -> str | None:
    """Write a Python value as the text that the reader expects for the contract's type `wanted`."""
    if pd.isna(value) is True:
        return None
    if isinstance(value, dict) or (wanted == "json" and not isinstance(value, str)):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_for_json)
    if isinstance(value, list | tuple | np.ndarray):
        return json.dumps([_text(item) for item in value], ensure_ascii=False)
    if isinstance(value, float | Decimal | np.floating):
        return str(value).replace(".", POINT)
    if isinstance(value, bytes | bytearray):
        return rf"\x{value.hex()}" if wanted == "binary" else value.decode(errors="backslashreplace")
    return str(value)


def _for_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.number | np.bool_) else _text(value)
