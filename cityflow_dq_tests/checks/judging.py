"""A small table, and a short way to judge it."""

from datetime import datetime

import pandas as pd

from cityflow_dq import Contract, validate

COLUMNS = {
    "id": "integer",
    "shop": "text",
    "n": "integer",
    "x": "number",
    "y": "number",
    "code": "text",
    "start": "timestamp",
    "end": "timestamp",
    "tags": "text_list",
}


def at(day, hour=0):
    return datetime(2024, 3, day, hour)


# Row 5 has nothing but its id and shop.
ROWS = [
    dict(zip(COLUMNS, values, strict=True))
    for values in [
        (1, "a", 1, 1.5, 2.0, "AB1", at(1), at(1, 1), ["red"]),
        (2, "a", 2, 0.0, -1.0, "AB22", at(2), at(2, 2), ["red", "blue"]),
        (3, "a", 2, 10.0, 10.0, "é", at(3), at(3, 3), ["blue", "green", "red"]),
        (4, "b", 4, -2.5, 7.0, "it's", at(4, 5), at(4), ["blue"]),
        (5, "b", None, None, None, None, None, None, None),
        (6, "b", 4, 3.0, 1.0, "xAB1", at(6), at(6), []),
        (7, "c", 4, 2.0, 2.5, "AB1", at(7), at(8), ["red"]),
        (8, "c", 9, 100.0, 4.0, "AB333", at(8), at(8, 2), ["pink", "red"]),
    ]
]
SHOPS = pd.DataFrame({"shop": ["a", "a", "b", None], "n": [1, 2, 4, 9]})
SHOP_LOOKUP = {"shops": {"key": "n", "columns": {"shop": "text", "n": "integer"}}}


def contract(checks, columns=COLUMNS, **keys):
    return Contract.model_validate({"name": "things", "columns": columns, "checks": checks, **keys})


def judge(checks, **keys):
    """Validate ROWS, with SHOPS as a lookup."""
    frame = pd.DataFrame(ROWS, dtype=object)
    return validate(frame, contract(checks, lookups=SHOP_LOOKUP, **keys), lookups={"shops": SHOPS})


def judge_columns(checks, columns, data, **keys):
    return validate(pd.DataFrame(data), contract(checks, columns, **keys))


def among(ids):
    return f"list_contains({sorted(ids)}::BIGINT[], id)"


def cells(validation, name):
    found = validation.failed_cells.query("check_name == @name")
    values = [None if pd.isna(value) else value for value in found["value"]]
    return list(zip(found["source_row"], found["column_name"], values, strict=True))


def failing_rows(validation, name):
    return sorted({row for row, _, _ in cells(validation, name)})
