"""Types and keys that keep a value, in every form that rows come in."""

from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from cityflow_dq.contract.columns import Column, Reading, offset_column
from cityflow_dq_tests.source.reading import (
    COLUMNS,
    EXPECTED,
    FORMS,
    forms,
    layout_of,
    parquet,
    read,
    read_as,
    read_data_frame,
)

MONEY = Decimal("123456789012345678.91")
TYPED = ("parquet", "pandas", "polars", "arrow")


@forms("jsonl", "xlsx", "polars", "arrow")
def test_every_form_gives_the_same_rows(tmp_path, form):
    outcome = read_as(form, tmp_path, COLUMNS | {"tip": [None] * 3})
    assert (outcome.columns, outcome.warnings) == (EXPECTED, "")


@forms("csv", "parquet", among=("csv", "jsonl", *TYPED))
def test_a_decimal_is_exact_and_as_a_number_it_is_refused(tmp_path, form):
    values = {"v": [MONEY, Decimal("0.10"), Decimal("0.125")]}
    outcome = read_as(form, tmp_path, values, layout_of(v="decimal(20,2)"))
    assert (outcome.columns["v"], outcome.unreadable[2]) == ([MONEY, Decimal("0.10"), None], {"v": "0.125"})
    assert "v lost digits" in read_as(form, tmp_path, values, layout_of(v="number")).problems


def test_a_decimal_is_never_rounded(tmp_path):
    fitting = {
        "1.50000": "1.5",
        "-.5": "-0.5",
        "(1,2.5)": None,
        "$999.99": "999.99",
        "1.2e2": "120",
        "0E-9": "0",
    }
    fitting |= {"1250e-3": "1.25", "7.": "7", "0.001e1": "0.01"}
    cases = fitting | dict.fromkeys(["1000", "1.005", "1e-3", "1e3", "1e-99999", "NaN1", "1_0", "inf"])
    outcome = read_as("csv", tmp_path, {"v": list(cases)}, layout_of(v="decimal(5,2)"))
    assert outcome.columns["v"] == [value and Decimal(value) for value in cases.values()]
    assert [bool(text) for text in outcome.unreadable] == [value is None for value in cases.values()]


@pytest.mark.parametrize(
    ("form", "values", "expected"),
    [
        ("parquet", [2**53 + 1], (True, False)),
        ("jsonl", [2**53 + 1], (True, False)),
        ("csv", ["0.12345678901234567891"], (False, True)),
        (
            "csv",
            [2**53, 10**20, "0.30000000000000004", "1.1000000000000001", "1.5" + "0" * 20],
            (False, False),
        ),
    ],
)
def test_a_changed_whole_number_is_refused_and_a_rounded_fraction_warns(tmp_path, form, values, expected):
    outcome = read_as(form, tmp_path, {"v": values}, layout_of(v="number"))
    assert (bool(outcome.problems), bool(outcome.warnings)) == expected


@forms("csv", "parquet", among=("csv", "jsonl", *TYPED))
@pytest.mark.parametrize("zone", [None, "UTC"])
@pytest.mark.parametrize(("second", "warns"), [(1000, True), (1002, True), (1001, False), (2002, False)])
def test_times_warn_only_if_cutting_their_nanoseconds_merges_them(tmp_path, form, zone, second, warns):
    times = pd.Series(pd.to_datetime([10**18 + 1001, 10**18 + second], unit="ns").tz_localize(zone))
    outcome = read_as(form, tmp_path, {"v": times}, layout_of(v="timestamp"))
    assert [time.microsecond for time in outcome.columns["v"]] == [1, second // 1000]
    assert ("v keeps only microseconds" in outcome.warnings) == warns
    assert list(outcome.columns) == ["v", "source_row", "unreadable_values"]


def test_a_parquet_decimal_too_wide_for_duckdb_is_not_passed_off_as_exact(tmp_path):
    values = {"v": pa.array([MONEY], pa.decimal256(40, 2))}
    assert "40 digits" in read_as("parquet", tmp_path, values, layout_of(v="decimal(20,2)")).problems


@forms("parquet", among=TYPED)
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_zoned_times_are_converted_and_stay_distinct(tmp_path, form, unit):
    instants = [datetime(2024, 11, 3, hour, 30, tzinfo=UTC) for hour in (5, 6, 15)]
    table = pa.table({"v": pa.array(instants, pa.timestamp(unit, "Asia/Tokyo"))})
    values = {"v": table.to_pandas()["v"]} if form == "pandas" else {"v": table["v"]}
    columns = read_as(form, tmp_path, values, layout_of(v="timestamp")).columns
    assert columns["v"] == [datetime(2024, 11, 3, hour, 30) for hour in (1, 1, 10)]
    assert columns[offset_column("v")] == [-4 * 3600, -5 * 3600, None]


@pytest.mark.parametrize(
    ("texts", "column", "reading"),
    [
        (["2024-11-03T01:30:00-04:00", "11/03/2024 6:30 AM UTC"], {}, {"date_order": "month_first"}),
        (["2024-11-03 05:30:00", "2024-11-03T01:30-05"], {}, {"timezone": "UTC"}),
        ([1730611800, 1730615400], {"format": "epoch_s"}, {}),
    ],
)
def test_a_repeated_hour_keeps_its_offsets_however_the_instant_came(tmp_path, texts, column, reading):
    layout = layout_of(v={"type": "timestamp", **column})
    columns = read_as("csv", tmp_path, {"v": texts}, layout, **reading).columns
    assert columns["v"] == [datetime(2024, 11, 3, 1, 30)] * 2
    assert columns[offset_column("v")] == [-4 * 3600, -5 * 3600]


def test_int96_is_refused_outside_utc_until_its_zone_is_declared(tmp_path):
    content = parquet({"v": [datetime(2025, 3, 2, 2, 30)]}, use_deprecated_int96_timestamps=True)
    assert "reading.timezone" in read(tmp_path, content, layout_of(v="timestamp")).problems
    assert not read(tmp_path, content, replace(layout_of(v="timestamp"), timezone="UTC")).problems
    outcome = read(tmp_path, content, layout_of(v="timestamp"), timezone="UTC")
    assert (outcome.columns["v"], outcome.warnings) == ([datetime(2025, 3, 1, 21, 30)], "")


TEN = datetime(2025, 3, 1, 10)
FORMATS = [
    ("timestamp", "epoch_s", [1740841200.25, 1e30], TEN.replace(microsecond=250_000)),
    ("timestamp", "epoch_ms", [1740841200000, 2**62], TEN),
    ("timestamp", "epoch_us", [1740841200000000, -(2**62)], TEN),
    ("timestamp", "spreadsheet", [45717.4166666667, -1.0], TEN),
    ("date", "spreadsheet", [45717.0, 45717.5], TEN.date()),
    ("date", "epoch_s", [1740787200, 1740787201], TEN.date()),
    ("date", "%Y%m%d", [20250301, 20250230], TEN.date()),
    ("timestamp", "%d.%m.%Y %Hh", ["01.03.2025 10h", "01.03.25 10h"], TEN),
    ("timestamp", "%d/%b/%Y:%H:%M %z", ["01/Mar/2025:16:00 +0100", "epoch"], TEN),
]


@forms("csv", "parquet")
def test_a_format_reads_its_times_and_no_others(tmp_path, form):
    layout = layout_of(
        {f"c{n}": {"type": of, "format": format_} for n, (of, format_, _, _) in enumerate(FORMATS)}
    )
    outcome = read_as(form, tmp_path, {f"c{n}": case[2] for n, case in enumerate(FORMATS)}, layout)
    assert [outcome.columns[name] for name in layout.columns] == [[case[3], None] for case in FORMATS]
    assert list(outcome.unreadable[1]) == list(layout.columns)


def test_a_workbooks_own_dates_need_no_format(tmp_path):
    layout = layout_of(v={"type": "date", "format": "%d.%m.%Y"})
    assert (
        read_as("xlsx", tmp_path, {"v": [TEN.date(), "01.03.2025"]}, layout).columns["v"] == [TEN.date()] * 2
    )


@forms("csv", among=[form for form in FORMS if form != "xlsx"])
def test_untrimmed_text_keeps_its_padding(tmp_path, form):
    values = {"n": [1, 2, 3], "v": ["AB", " AB ", ""]}
    assert (
        read_as(form, tmp_path, values, layout_of(v={"type": "text", "trim": False})).columns["v"]
        == values["v"]
    )


def test_an_empty_csv_field_can_be_null_in_untrimmed_text(tmp_path):
    layout = layout_of(v={"type": "text", "trim": False})
    assert read(tmp_path, "n,v\n1,\n2, \n", layout, nulls=[""]).columns["v"] == [None, " "]


@forms("jsonl", "parquet")
def test_null_tokens_serve_every_column(tmp_path, form):
    values = {"t": ["NA", "na", "-"], "n": [-999.5, 1.5, 2.0]}
    outcome = read_as(form, tmp_path, values, layout_of(t="text", n="number"), nulls=["NA", "-", -999.5])
    assert (outcome.columns["t"], outcome.columns["n"]) == ([None, "na", None], [None, 1.5, 2.0])
    assert not any(outcome.unreadable)


@forms("jsonl", "parquet", "pandas", among=("jsonl", *TYPED))
def test_nested_values_are_reached_by_dotted_name_or_kept_as_json(tmp_path, form):
    values = {"user": [{"geo": {"lat": 1.5}, "name": "Ann"}, None], "extra": [{"tags": [1]}, None]}
    outcome = read_as(form, tmp_path, values, layout_of({"User.geo.lat": "number"}, extra="json"))
    assert outcome.columns["User.geo.lat"] == [1.5, None]
    assert outcome.columns["extra"] == ['{"tags":[1]}', None]
    assert (outcome.findings.unknown_columns, outcome.columns["user.name"]) == (["user.name"], ["Ann", None])


def test_a_parquet_map_is_reached_by_dotted_name(tmp_path):
    values = {"tags": pa.array([[("size", 3)], []], pa.map_(pa.string(), pa.int8()))}
    assert read_as("parquet", tmp_path, values, layout_of({"tags.size": "integer"})).columns["tags.size"] == [
        3,
        None,
    ]


def test_json_in_a_text_field_must_be_valid(tmp_path):
    outcome = read_as("csv", tmp_path, {"v": ['{"a": 1.10}', "{a}"]}, layout_of(v="json"))
    assert (outcome.columns["v"], outcome.unreadable) == (['{"a": 1.10}', None], [None, {"v": "{a}"}])


def test_a_declared_day_is_also_stored_under_a_name_that_no_folder_hides(tmp_path):
    layout = replace(layout_of(at="date", Day="text"), time_column="at")
    columns = read(tmp_path, "at,day,source_day\n2025-03-01,Sat,x\n", layout).columns
    assert (columns["Day"], columns["source_day"], columns["source_day_2"]) == (["Sat"], ["Sat"], ["x"])


@forms("csv", "pandas")
def test_a_table_that_may_be_empty_gives_no_rows(tmp_path, form):
    layout = replace(layout_of(on="date", v="number"), may_be_empty=True)
    outcome = read_as(form, tmp_path, {"on": [], "v": []}, layout)
    assert (outcome.problems, outcome.columns["v"]) == ("", [])


def test_arrow_names_are_taken_as_they_are(tmp_path):
    table = pa.table([[date(2025, 3, 1)]] * 2, names=["v", "V"])
    assert "More than one column matches v" in read_data_frame(tmp_path, table, layout_of(v="date")).problems


@pytest.mark.parametrize(
    ("model", "keys", "cause"),
    [
        (Column, {"type": "decimal(39,2)"}, "P is from 1 to 38"),
        (Column, {"type": "decimal"}, "digits and places"),
        (Column, {"type": "date", "format": "epoch"}, "did you mean 'epoch_s'"),
        (Column, {"type": "date", "format": "%Q"}, "not a strptime pattern"),
        (Column, {"type": "text", "from": "file_date"}, "only a date or timestamp"),
        (Column, {"type": "number", "trim": False}, "only a text column"),
        (Reading, {"timezone": "Mars"}, "not a time zone"),
        (Reading, {"nulls": [None]}, "in quotes"),
        (Reading, {"quote": ";", "delimiter": ";"}, "cannot be the delimiter"),
    ],
)
def test_a_key_that_cannot_work_is_told_why(model, keys, cause):
    with pytest.raises(ValueError, match=cause):
        model.model_validate(keys)


@forms("csv", "parquet", among=("csv", "jsonl", *TYPED))
def test_a_list_of_numbers_is_refused_only_if_digits_are_lost(tmp_path, form):
    outcome = read_as(
        form,
        tmp_path,
        {"v": [[1, 2**53 + 1]], "w": [[0.1 + 0.2]]},
        layout_of(v="number_list", w="number_list"),
    )
    assert [str(each).split(".")[0] for each in outcome.findings.problems] == [
        "Column v lost digits as a number, as in '9007199254740993'"
    ]


@forms("csv", "parquet")
def test_a_null_token_that_is_a_number_is_null_in_any_spelling(tmp_path, form):
    values = {"v": [-999.0, 1.5], "n": ["-9.99e2", "999"], "t": ["-999.0", "-999"]}
    layout = layout_of(v="number", n="integer", t="text")
    columns = read_as(form, tmp_path, values, layout, nulls=["-999"]).columns
    assert [columns[name] for name in values] == [[None, 1.5], [None, 999], ["-999.0", None]]


def test_a_null_token_follows_the_files_decimal_mark(tmp_path):
    content = "v;w\n-999,0;1\n-999.000;1\n"
    outcome = read(tmp_path, content, layout_of(v="number"), nulls=["-999"], decimal="comma")
    assert outcome.columns["v"] == [None, -999_000]


@pytest.mark.parametrize(
    ("content", "unit", "count"),
    [
        (pd.DataFrame({"v": pd.to_timedelta(["5min"]).as_unit("ns")}).to_parquet(), "ns", 300 * 10**9),
        (parquet({"n": [{"a": 1}], "v": pa.array([300], pa.duration("s"))}), "s", 300),
        (parquet({"v": pa.array([300], pa.duration("ms"))}), "ms", 300),
        (pd.DataFrame({"v": pd.PeriodIndex(["1970-01-03"], freq="D")}).to_parquet(), "D", 2),
    ],
    ids=["pandas", "seconds", "milliseconds", "period"],
)
def test_a_duration_or_a_period_is_refused_until_its_unit_is_declared(tmp_path, content, unit, count):
    assert (
        f"`unit: {unit}`" in read(tmp_path, content, layout_of(v={"type": "integer", "unit": "h"})).problems
    )
    assert read(tmp_path, content, layout_of(v={"type": "integer", "unit": unit})).columns["v"] == [count]


@forms("parquet", "pandas", among=TYPED)
def test_binary_values_keep_their_bytes(tmp_path, form):
    values = [b"\xff\x00", b" a ", b"", None]
    assert read_as(form, tmp_path, {"v": values}, layout_of(v="binary")).columns["v"] == values


def test_binary_text_is_hexadecimal(tmp_path):
    outcome = read(tmp_path, "v\n\\xff00\n\\x\nabcd\n\\xf\n", layout_of(v="binary"))
    assert outcome.columns["v"] == [b"\xff\x00", b"", None, None]
    assert outcome.unreadable[2:] == [{"v": "abcd"}, {"v": "\\xf"}]


def test_a_column_is_required_only_since_its_day(tmp_path):
    tip = {"type": "number", "since": "2025-03-02", "nullable": False}
    layout = replace(layout_of(at="date", tip=tip), time_column="at")
    assert read(tmp_path, "at\n2025-03-01\n", layout).unreadable == [None]
    assert "missing: tip" in read(tmp_path, "at\n2025-03-02\n", layout).problems
    for spanning in ("at\n2025-03-01\n2025-03-02\n", "at,tip\n2025-03-01,\n2025-03-02,\n"):
        assert read(tmp_path, spanning, layout).unreadable == [None, {"tip": ""}]
    problem = read(
        tmp_path, "at\n2025-03-01\n", replace(layout_of(at="date", tip="number"), time_column="at")
    ).problems
    assert ("`since`" in problem, "aliases" in problem) == (True, False)
