"""Short SQL for the columns of a small file whose values are all written plainly.

DuckDB takes far longer to plan the general conversions than to convert a few rows with them.
"""

import re

from cityflow_dq.contract.columns import Column
from cityflow_dq.source.reader.table import TEXT, Field, Table
from cityflow_dq.source.reader.values import Conventions, Conversion

_DATE = r"[12]\d{3}-\d\d-\d\d"
_TIME = rf"{_DATE}[ T]\d\d:\d\d:\d\d(?:\.\d{{1,6}})?"
_FORMS = (
    ("integer", "BIGINT", r"-?\d{1,15}"),
    ("number", "DOUBLE", r"-?\d{1,9}(?:\.\d{1,4})?"),
    ("date", "DATE", _DATE),
    ("timestamp", "TIMESTAMP", f"{_DATE}|{_TIME}"),
    ("timestamp", "TIMESTAMPTZ", rf"{_TIME}(?:Z|[+-](?:0\d|1[0-4]):[0-5]\d)"),
)


def plain_type(table: Table, field: Field, column: Column) -> str | None:
    """Give the DuckDB type to which a cast reads each of the field's values exactly, if there is one."""
    if field.type != TEXT or column.format or (texts := table.texts(field)) is None:
        return None
    for wanted, cast, pattern in _FORMS:
        if wanted == column.type and all(re.fullmatch(pattern, text, re.ASCII) for text in texts if text):
            return cast
    return None


def convert_plain(value: str, cast: str, conventions: Conventions) -> Conversion | None:
    """Give the conversion of a field that has a `plain_type`, unless the file's conventions rule it out."""
    zones, converted = conventions.zones, f"TRY_CAST({value} AS {cast})"
    match cast:
        case "DOUBLE" if conventions.decimal == "comma":
            return None
        case "DOUBLE":
            converted += " + 0.0::DOUBLE"  # turns -0.0 into 0.0
        case "TIMESTAMPTZ" if not zones.converts_offsets:
            return None
        case "TIMESTAMPTZ":
            converted = zones.from_instant(converted)
        case "TIMESTAMP":
            converted = zones.from_local(converted)
    return Conversion(converted, f"coalesce({value}, '') <> ''")
