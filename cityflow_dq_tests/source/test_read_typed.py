"""Parquet files and DataFrames, whose columns have types of their own."""

import math
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from cityflow_dq import sql
from cityflow_dq_tests.source.reading import (
    CLEAN,
    COLUMNS,
    EXPECTED,
    LAYOUT,
    connection,
    layout_of,
    parquet,
    read,
    read_data_frame,
)

INSTANT = datetime(2024, 1, 13, 17, 5, tzinfo=UTC)


def read_table(folder, table, layout=LAYOUT, **options):
    return read(folder, parquet(table), layout, "data.parquet", **options)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"riders": [1.0, None, 2.0], "fare": [12.5, 1234.5, -0.0], "zone": [" Café", "N/A", ""]},
        {"riders": pa.array([1, None, 2], pa.uint8()), "tip": pa.nulls(3)},
        {"tip": pa.nulls(3, pa.timestamp("s")), "zone": pa.array(COLUMNS["zone"]).dictionary_encode()},
        {"fare": [Decimal("12.50"), Decimal("1234.5"), Decimal("0E-9")]},
        {"at": pa.array(COLUMNS["at"], pa.timestamp("ns")), "zone": pa.array(COLUMNS["zone"], pa.binary())},
        {"at": pa.array(COLUMNS["at"], pa.timestamp("ms")), "__index_level_0__": [5, 3, 9]},
        {"at": ["1/2/2024 0:05", "1/13/2024 12:30", "1/20/2024 23:59"], "riders": ["1", "NA", "2.0"]},
    ],
)
def test_lossless_type_differences_give_the_rows_of_the_csv(tmp_path, change):
    outcome = read_table(tmp_path, COLUMNS | change)
    assert repr(outcome.columns) == repr(EXPECTED)
    is_parsed = change.get("riders") == ["1", "NA", "2.0"]  # only text is worth a converted copy
    assert (tmp_path / "scratch").exists() == is_parsed


@pytest.mark.parametrize(
    ("type_", "stored", "values", "texts"),
    [
        ("integer", [1.0, 1.5, math.nan, 1e30], [1], ["1.5", "nan", "1e+30"]),
        ("integer", pa.array([1, 2**64 - 1], pa.uint64()), [1], [str(2**64 - 1)]),
        ("integer", [Decimal("2.0"), Decimal("1.5")], [2], ["1.5"]),
        ("number", [1.75, math.inf, math.nan], [1.75], ["inf", "nan"]),
        ("number", pa.array([1.1], pa.float32()), [1.1], []),
        ("text", [10001.0, 1.5], ["10001", "1.5"], []),
        ("text", [b"a", b"\xff"], ["a"], ["\\xFF"]),
        ("boolean", [1, 0, 2], [True, False], ["2"]),
        (
            "date",
            [datetime(2024, 1, 2), datetime(2024, 1, 2, 3)],
            [date(2024, 1, 2)],
            ["2024-01-02 03:00:00"],
        ),
        ("timestamp", [date(2024, 1, 2)], [datetime(2024, 1, 2)], []),
        ("timestamp", pa.array([999], pa.timestamp("ns")), [datetime(1970, 1, 1)], []),
        ("timestamp", pa.array([2**63 - 1], pa.timestamp("us")), [], ["infinity"]),
        ("integer_list", [[1.0, None], [], [1.5]], [[1, None], []], ["[1.5]"]),
        ("text_list", [["a", "N/A"]], [["a", "N/A"]], []),
    ],
)
def test_a_stored_value_is_never_changed_to_fit(tmp_path, type_, stored, values, texts):
    outcome = read_table(tmp_path, {"v": stored}, layout_of(v=type_))
    assert outcome.columns["v"] == values + [None] * len(texts)
    assert outcome.unreadable == [None] * len(values) + [{"v": text} for text in texts]


@pytest.mark.parametrize(
    ("condition", "rows"),
    [("unreadable_values IS NOT NULL", 1), ("v <= 500", 2), ("v IS NULL", 1), ("v = 7", 2)],
)
def test_a_filter_sees_the_nan_that_parquet_statistics_leave_out(tmp_path, condition, rows):
    query = read_table(tmp_path, {"v": [7.0, math.nan, 7.0]}, layout_of(v="number")).query
    assert sql.scalar(connection(), f"SELECT count(*) FROM ({query}) WHERE {condition}") == rows


@pytest.mark.parametrize(
    ("type_", "stored"),
    [
        ("timestamp", [1705147500]),
        ("number", [True]),
        ("text", [{"a": 1}]),
        ("number", [[1.0]]),
        ("number_list", [1.0]),
        ("number", [math.nan] * 20),
        ("integer", [1.0] * 3000 + [1.5] * 3001),
    ],
)
def test_an_unusable_type_is_refused(tmp_path, type_, stored):
    assert "v has an unusable type" in read_table(tmp_path, {"v": stored}, layout_of(v=type_)).problems


def test_a_zoned_time_is_converted_or_taken_as_wall_clock(tmp_path):
    table, layout = {"v": [INSTANT]}, layout_of(v="timestamp")
    outcome = read_table(tmp_path, table, layout)
    assert outcome.columns["v"] == [datetime(2024, 1, 13, 12, 5)]
    assert "converted to America/New_York" in outcome.notes
    assert read_table(tmp_path, table, layout, offsets="wall_clock").columns["v"] == [
        INSTANT.replace(tzinfo=None)
    ]


def test_unknown_columns_keep_their_types(tmp_path):
    table = {"nested": [{"v": [1]}] * 2, "v": [1, 2], "file_row_number": [9, 8], "none": pa.nulls(2)}
    assert read_table(tmp_path, table, layout_of(v="integer")).columns == {
        **table,
        "none": [None, None],
        "source_row": [1, 2],
        "unreadable_values": [None, None],
    }


def test_rows_are_numbered_across_row_groups(tmp_path):
    content = parquet({"v": range(1, 101)}, row_group_size=7)
    columns = read(tmp_path, content, layout_of(v="integer"), "it's [a].bin").columns
    assert columns["source_row"] == columns["v"]


WHOLE = parquet(COLUMNS)
REFUSED = {
    "empty": (b"", "is empty"),
    "no rows": (parquet(pa.table(COLUMNS).slice(0, 0)), "no data rows"),
    "cut": (WHOLE[:-20], "truncated"),
    "only the mark": (b"PAR1", "truncated"),
    "damaged footer": (WHOLE[:100] + WHOLE[-8:], "damaged"),
    "HTML": (b"<html><body>Not found</body></html>", "HTML page"),
    "other text": (b"Access denied", "not Parquet"),
    "same name twice": (parquet(COLUMNS | {"FARE": [1, 2, 3]}), "More than one column matches fare"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_refused_parquet_file_is_told_why(tmp_path, content, cause):
    assert cause in read(tmp_path, content, name="data.parquet").problems


def test_content_outranks_the_extension(tmp_path):
    assert read(tmp_path, CLEAN, name="data.parquet").columns == EXPECTED
    assert read(tmp_path, WHOLE, name="data.csv").columns == EXPECTED


# DataFrames

FRAMES = {
    "plain": lambda frame: frame,
    "any index": lambda frame: frame.set_axis([7, 7, "x"]),
    "the time as index": lambda frame: frame.set_index("at"),
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "Arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda frame: frame.astype("category"),
    "zoned": lambda frame: frame.assign(at=frame["at"].dt.tz_localize("America/New_York")),
    "mixed": lambda frame: frame.assign(fare=["$12.50", Decimal("1234.5"), 0], tip=[None, pd.NaT, math.nan]),
}


@pytest.mark.parametrize("change", FRAMES.values(), ids=FRAMES)
def test_a_frame_gives_the_rows_of_the_csv(tmp_path, change):
    assert read_data_frame(tmp_path, change(pd.DataFrame(COLUMNS))).columns == EXPECTED


def test_a_frames_bad_values_cost_their_rows(tmp_path):
    frame = pd.DataFrame(COLUMNS).assign(at=[pd.NaT, *COLUMNS["at"][1:]], fare=[1, "abc", math.inf])
    assert read_data_frame(tmp_path, frame).unreadable == [{"at": ""}, {"fare": "abc"}, {"fare": "inf"}]


def test_a_frame_holds_lists(tmp_path):
    frame = pd.DataFrame({"v": [[1, math.nan], np.array([2.0]), None], "w": [["a, b"], [], None]})
    columns = read_data_frame(tmp_path, frame, layout_of(v="integer_list", w="text_list")).columns
    assert (columns["v"], columns["w"]) == ([[1, None], [2], None], [["a, b"], [], None])


def test_a_frames_wall_clock_is_its_own_zones(tmp_path):
    frame = pd.DataFrame({"v": [pd.Timestamp(INSTANT).tz_convert("Europe/Paris")]})
    outcome = read_data_frame(tmp_path, frame, layout_of(v="timestamp"), offsets="wall_clock")
    assert outcome.columns["v"] == [datetime(2024, 1, 13, 18, 5)]


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (pd.DataFrame(index=[1]), "no columns"),
        (pd.DataFrame([[1, 2]], columns=["fare", "fare"]), "More than one column matches fare"),
        (pd.DataFrame([[1, 2]]), "columns are missing"),
    ],
)
def test_a_refused_frame_is_told_why(tmp_path, frame, cause):
    assert cause in read_data_frame(tmp_path, frame).problems


@pytest.mark.parametrize("frame", [pd.DataFrame(), pd.DataFrame({"at": [], "x": []}), pa.table({})])
def test_an_empty_frame_has_no_rows_whatever_its_columns(tmp_path, frame):
    assert read_data_frame(tmp_path, frame).columns == {name: [] for name in EXPECTED}
