"""Values that a plainer reading would change without a word."""

from datetime import datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest

from cityflow_dq_tests.source.reading import layout_of, read, read_data_frame


def test_a_long_fraction_is_not_rounded_to_an_integer(tmp_path):
    content = "a\n1.00000000000000001\n4503599627370497.5\n1.000000000000000000e+02\n9007199254740993\n"
    assert read(tmp_path, content, layout_of(a="integer")).columns["a"] == [None, None, 100, 2**53 + 1]


def test_a_literal_z_in_a_format_means_utc(tmp_path):
    layout = layout_of(at={"type": "timestamp", "format": "%Y%m%dT%H%M%SZ"})
    assert read(tmp_path, "at\n20250302T023000Z\n", layout).columns["at"] == [datetime(2025, 3, 1, 21, 30)]


def test_a_decimal_comma_does_not_reread_a_frames_numbers(tmp_path):
    frame = pd.DataFrame({"a": [Decimal("1.234"), 2.125, "1,5"], "b": [1.5, "x", None]})
    columns = read_data_frame(tmp_path, frame, layout_of(a="number", b="text"), decimal="comma").columns
    assert (columns["a"], columns["b"]) == ([1.234, 2.125, 1.5], ["1.5", "x", None])


def test_the_widest_integers_of_polars_keep_their_digits(tmp_path):
    frame = pl.DataFrame({"a": pl.Series([2**100], dtype=pl.Int128)})
    assert read_data_frame(tmp_path, frame, layout_of(a="decimal(38,0)")).columns["a"] == [2**100]


@pytest.mark.parametrize("form", ["{}\n{}\n", "[{},{}]"])
def test_a_key_that_a_nested_object_has_twice_breaks_its_record(tmp_path, form):
    content = form.format('{"u":{"c":1,"c":2}}', '{"u":{"c":3}}')
    outcome = read(tmp_path, content, layout_of({"u.c": "integer"}), "data.json")
    assert outcome.columns["u.c"] == [None, 3]
    assert outcome.unreadable[0] == {"(line)": '{"u":{"c":1,"c":2}}'}


def test_numbers_in_a_list_of_text_stay_as_written(tmp_path):
    outcome = read(tmp_path, '{"a":[1.10,null,1.1]}\n', layout_of(a="text_list"), "data.json")
    assert outcome.columns["a"] == [["1.10", None, "1.1"]]
