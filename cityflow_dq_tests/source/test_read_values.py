"""Values written as text, and the conventions that a file settles for all of them."""

import csv
import io
from datetime import date, datetime

import pytest

from cityflow_dq_tests.source.reading import HEADER, layout_of, read

BAD = object()
NULLS = dict.fromkeys(["", " ", "NULL", "null", "NA", "n/a", "NaN", "nan", "None", "\\N"])
NOON = datetime(2024, 1, 13, 12, 5)
MIDNIGHT = datetime(2024, 1, 13, 0, 5)


def read_column(folder, type_, texts, delimiter=",", **options):
    csv.writer(out := io.StringIO(), delimiter=delimiter).writerows([("n", "v"), *enumerate(texts)])
    return read(folder, out.getvalue(), layout_of(n="integer", v=type_), **options)


def bad(*texts):
    return dict.fromkeys(texts, BAD)


VALUES = {
    "number": {"1.5": 1.5, " .5 ": 0.5, "+2.": 2.0, "0E-9": 0.0, "-0.0": 0.0, "1,234.50": 1234.5}
    | {"$12.50": 12.5, "-$3": -3.0, "$-3": -3.0, "($1,000.25)": -1000.25, "4.5-": -4.5, "\u22127": -7.0}
    | {"1\xa0234.5": 1234.5, "9 €": 9.0, "($0.00)": 0.0}
    | bad(
        "abc", "inf", "-Infinity", "1e999", "12,5", "1,23,4", "1_000", "+-1", "0x10", "5%", "$", "(-1)", "1 2"
    )
    | NULLS,
    "integer": {"1": 1, "1.0": 1, "1e3": 1000, "-0": 0, "1,000": 1000, "9007199254740993": 2**53 + 1}
    | {"9223372036854775807": 2**63 - 1}
    | bad("1.5", "0.4", "9223372036854775808", "9007199254740993.5", "0x10", "inf", "true")
    | NULLS,
    "boolean": {"true": True, "FALSE": False, " Y": True, "no": False, "1": True, "0.0": False}
    | bad("2", "maybe")
    | NULLS,
    "text": {"N/A": "N/A", "NULL": "NULL", "007": "007", " a b ": "a b", "": None, "'; --": "'; --"},
    "timestamp": dict.fromkeys(
        [
            *("2024-01-13 12:05:00", "2024-01-13T12:05:00.000", " 2024-01-13 12:05 ", "2024/1/13 12:05"),
            *("01/13/2024 12:05:00 PM", "1/13/2024 12:05", "1/13/24 12:05\u202fpm", "01-13-2024 12:05:00"),
            *("13 Jan 2024 12:05", "January 13, 2024 12:05 p.m.", "13-JAN-24 12:05", "2024-01-13T17:05:00Z"),
            *("2024-01-13 22:35:00+05:30", "2024-01-13T12:05-0500", "2024-01-13 17:05:00 UTC"),
            "2024-01-13 18:05:00+01",
        ],
        NOON,
    )
    | dict.fromkeys(["01/13/2024 12:05:00 AM", "1/13/2024 0:05", "2024-01-13 12:05:00 AM"], MIDNIGHT)
    | {"2024-01-13 01:05:00 PM": NOON.replace(hour=13), "01/02/2024 13:05:00": datetime(2024, 1, 2, 13, 5)}
    | {"2024-01-13": datetime(2024, 1, 13), "1/13/2024 12:05:00.25": NOON.replace(microsecond=250_000)}
    | {"2024-07-01T04:00:00Z": datetime(2024, 7, 1), "3019-01-13 12:05:00": NOON.replace(year=3019)}
    | bad("2024-02-30 00:00:00", "2024-01-13 25:00:00", "13/01/2024 12:05", "1/13/2024 13:05 PM", "epoch")
    | bad("infinity", "2024-01-13 12:", "2024-01-13 12:05:00 EST", "24-01-13", "45304.5", "0000-00-00")
    | bad("0000-01-01 00:00:00", "1705147500")
    | NULLS,
    "date": dict.fromkeys(["2024-01-13", "1/13/2024", "20240113", "2024-01-13T00:00:00Z"], date(2024, 1, 13))
    | bad("2024-01-13 12:05:00", "2023-02-29")
    | NULLS,
    "integer_list": {"[1, 2.0]": [1, 2], "[]": [], "[1, null]": [1, None]}
    | bad("[1.5]", "[a]", "1", "[1")
    | NULLS,
    "number_list": {"[1.5,2]": [1.5, 2.0], '["3"]': [3.0]} | bad("[inf]", "[[1]]"),
    "text_list": {"[a, b]": ["a", "b"], '["a,b", "\\u00e9"]': ["a,b", "é"], "['x']": ["x"]} | bad("a"),
}


@pytest.mark.parametrize("type_", VALUES)
def test_a_value_is_read_exactly_or_kept_as_unreadable(tmp_path, type_):
    cases = VALUES[type_]
    outcome = read_column(tmp_path, type_, cases)
    assert dict(zip(cases, map(repr, outcome.columns["v"]), strict=True)) == {
        text: repr(None if value is BAD else value) for text, value in cases.items()
    }
    assert outcome.unreadable == [{"v": text} if value is BAD else None for text, value in cases.items()]


@pytest.mark.parametrize("reading", [{}, {"timezone": "Asia/Tokyo", "offsets": "wall_clock"}])
def test_a_small_plain_file_reads_as_a_large_one_does(tmp_path, reading):
    layout = layout_of(i="integer", n="number", d="date", t="timestamp", z="timestamp")
    lines = "-0,-0.0,2024-02-30,2024-01-13,2024-11-03T06:30:00Z\n,,,2024-01-13 25:00:00,\n"
    lines += "007,1.10,2024-02-29,2024-01-13T12:05:00.25,2024-01-13 22:35:00+05:30\n"
    small, large = (read(tmp_path, "i,n,d,t,z\n" + lines * n, layout, **reading) for n in (1, 40))
    assert repr(small.columns) == repr({name: values[:3] for name, values in large.columns.items()})
    assert small.findings == large.findings


def test_a_row_names_each_bad_value_and_a_missing_time(tmp_path):
    outcome = read(tmp_path, f'{HEADER}\nNULL,1.5,"a ""b""",Queens\n')
    assert outcome.unreadable == [{"at": "", "riders": "1.5", "fare": 'a "b"'}]
    assert outcome.columns["zone"] == ["Queens"]


@pytest.mark.parametrize(("wrong", "right", "is_refused"), [(19, 0, False), (20, 20, False), (20, 19, True)])
def test_a_type_is_unusable_when_most_of_many_values_are_unreadable(tmp_path, wrong, right, is_refused):
    outcome = read_column(tmp_path, "number", ["x"] * wrong + ["1"] * right + ["NA"] * 50)
    assert ("unusable type" in outcome.problems) == is_refused


def test_offsets_are_converted_with_a_note_or_taken_as_wall_clock(tmp_path):
    texts = ["2024-01-13T12:05:00+02:00", "1/13/2024 12:05 PM UTC"]
    converted = read_column(tmp_path, "timestamp", texts)
    assert converted.columns["v"] == [NOON.replace(hour=5), NOON.replace(hour=7)]
    assert "converted to America/New_York" in converted.notes
    assert read_column(tmp_path, "timestamp", texts, offsets="wall_clock").columns["v"] == [NOON] * 2


JANUARY, FEBRUARY = date(2024, 1, 2), date(2024, 2, 1)
UNSURE = ["01/02/2024"] * 30


@pytest.mark.parametrize(
    ("texts", "options", "first"),
    [
        ([*UNSURE, "01/13/2024"], {}, JANUARY),
        ([*UNSURE, "13.02.2024"], {}, FEBRUARY),
        (UNSURE, {"month": date(2024, 1, 1)}, JANUARY),
        (UNSURE, {"month": FEBRUARY}, FEBRUARY),
        (UNSURE, {"day": FEBRUARY}, FEBRUARY),
        (UNSURE, {"month": date(2023, 5, 1), "date_order": "day_first"}, FEBRUARY),
        (UNSURE + ["13/02/2024"] * 5, {"month": date(2024, 1, 1)}, FEBRUARY),
        ([*UNSURE, "13/01/2024"], {"month": date(2024, 1, 1)}, JANUARY),
        ([*UNSURE, "13/01/2024"], {"date_order": "month_first"}, JANUARY),
        ([*UNSURE, "01/13/2024", "01/14/2024", "13/01/2024", "31/31/2024"], {}, JANUARY),
        (["01/01/2024", "02/02/2024"], {}, date(2024, 1, 1)),
    ],
)
def test_day_and_month_are_settled_by_values_then_name_then_contract(tmp_path, texts, options, first):
    assert read_column(tmp_path, "date", texts, **options).columns["v"][0] == first


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([*UNSURE, "45/45/2024"], "Set `reading.date_order`"),
        (UNSURE + ["13/01/2024", "01/13/2024"] * 5, "both orders"),
    ],
)
def test_unsettled_dates_are_refused(tmp_path, texts, cause):
    assert cause in read_column(tmp_path, "date", texts).problems


@pytest.mark.parametrize(
    ("texts", "options", "values"),
    [
        (
            ["1.234", "2,5", "1.234,5", "1 000,5", "2.5"],
            {"delimiter": ";"},
            [1234, 2.5, 1234.5, 1000.5, None],
        ),
        (["1.234", "2.5", "1,234"], {"delimiter": ";"}, [1.234, 2.5, 1234]),
        (["0,125", "1,234"], {"delimiter": "\t"}, [0.125, 1.234]),
        (["2,5", "3,25"], {}, [2.5, 3.25]),
        (["1,234", "5"], {}, [1234, 5]),
        (["1,234", "2,5"], {}, [1234, None]),
        (["1.234", "2.345", "2,5"], {}, [1.234, 2.345, None]),
        (["1,234", "5"], {"delimiter": ";", "decimal": "comma"}, [1.234, 5]),
    ],
)
def test_the_decimal_mark_is_settled_for_the_file(tmp_path, texts, options, values):
    assert read_column(tmp_path, "number", texts, **options).columns["v"] == values


@pytest.mark.parametrize(("text", "delimiter"), [("1,234", ";"), ("1.234", ";"), ("1,234", "\t")])
def test_an_unsettled_decimal_mark_is_refused(tmp_path, text, delimiter):
    assert "Set `reading.decimal`" in read_column(tmp_path, "number", [text, "5"], delimiter).problems


@pytest.mark.parametrize(("texts", "month"), [(UNSURE + ["13/02/2024"] * 5, None), (UNSURE, FEBRUARY)])
def test_dates_that_contradict_the_declared_order_are_refused(tmp_path, texts, month):
    [problem] = read_column(tmp_path, "date", texts, month=month, date_order="month_first").findings.problems
    assert (problem.key, problem.guess) == ("date_order", "day_first")
