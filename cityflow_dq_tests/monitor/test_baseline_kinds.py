"""Segments, failing shares and measures, on seeded synthetic series."""

import math

import pytest

from cityflow_dq.results import Observation
from cityflow_dq_tests.monitor.synthetic_series import (
    BY_VENDOR,
    MEASURES,
    SHARE,
    counts,
    failures,
    judge,
    means,
    on,
    scaled,
    vendors,
    warned,
)

# Segments


@pytest.mark.parametrize("size", [300, 100_000])
@pytest.mark.parametrize("start", [28, 80])
def test_every_day_of_a_week_without_a_segment_warns(size, start):
    week = list(range(start, start + 7))
    history = vendors(lambda index: 0 if index in week else 0.13, size=size, days=100)
    assert warned(BY_VENDOR, history) == week
    assert judge(BY_VENDOR, history, on(start + 6)).message.startswith("VendorID = 1 has no rows; usually")


@pytest.mark.parametrize(("segment", "factor"), [("1", 0), ("1", 0.3), ("1", 3), ("2", 0), ("2", 0.4)])
def test_only_the_segment_that_changed_is_blamed(segment, factor):
    history = vendors()
    today = {name: seen.value * (factor if name == segment else 1) for name, seen in history[on(60)].items()}
    result = judge(BY_VENDOR, history, on(60), counts(today))
    assert (result.unit, result.evaluated_rows) == ("segments", 2)
    figures = result.model_dump(include={"value", "expected", "expected_min", "expected_max"})
    assert result.sample == [{"segment": segment, **figures}]


@pytest.mark.parametrize("factor", [0, 0.01, 0.5, 2])
def test_a_low_or_high_day_is_left_to_volume(factor):
    history = vendors()
    assert judge(BY_VENDOR, history, on(60), scaled(history[on(60)], factor)).failing_rows == 0


@pytest.mark.parametrize(
    ("segment", "label"),
    [("7", "VendorID = 7"), ("null", "VendorID is null"), ("a\nb", "VendorID = 'a\\nb'")],
)
def test_a_new_segment_is_news_unless_it_is_a_row_or_two(segment, label):
    history = vendors()
    usual = {name: seen.value for name, seen in history[on(60)].items()}
    assert judge(BY_VENDOR, history, on(60), counts(usual | {segment: 2})).failing_rows == 0
    result = judge(BY_VENDOR, history, on(60), counts(usual | {segment: 12}))
    assert result.failing_rows == 1
    assert result.message.startswith(f"{label} is new, with 12 rows")


@pytest.mark.parametrize(
    "share",
    [
        pytest.param(lambda index: 0.0005, id="a row now and then"),
        pytest.param(lambda index: 0.008 * (index % 9 == 0), id="bursts"),
        pytest.param(lambda index: 0.01 * (index % 9 != 0), id="days off"),
        pytest.param(lambda index: 0.13 * (index % 7 < 5), id="weekdays only"),
        pytest.param(lambda index: 0.13 * (index % 7 >= 5), id="weekends only"),
    ],
)
def test_a_segment_that_comes_and_goes_is_not_news(share):
    assert len(warned(BY_VENDOR, vendors(share))) <= 1


def test_a_large_segment_is_missed_even_if_it_has_been_missing_before():
    outages = [30, 35, 41, 47]
    assert warned(BY_VENDOR, vendors(lambda index: 0 if index in outages else 0.13, days=50)) == outages


def test_with_nothing_unusual_the_largest_segment_is_reported():
    history = vendors()
    result = judge(BY_VENDOR, history, on(60))
    assert (result.value, result.sample) == (history[on(60)]["2"].value, [])


# Failing shares


@pytest.mark.parametrize("size", [30, 2000, 100_000])
@pytest.mark.parametrize("share", [0, 0.0002, 0.05, 0.95])
def test_a_steady_share_is_quiet(size, share):
    assert len(warned(SHARE, failures(lambda _: share, size=size, days=100))) <= 1


@pytest.mark.parametrize("size", [2000, 100_000])
def test_a_tripled_share_is_caught_during_a_slow_fall(size):
    history = failures(lambda index: 0.08 * 0.993**index * (3 if index in (40, 120) else 1), size=size)
    assert warned(SHARE, history) == [40, 120]


@pytest.mark.parametrize(
    ("size", "failing", "warns"),
    [(30, 1, 0), (30, 6, 1), (2000, 2, 0), (2000, 8, 1), (100_000, 8, 0), (100_000, 30, 1)],
)
def test_a_share_that_is_usually_zero_allows_a_few_rows(size, failing, warns):
    today = {"": Observation(value=failing, rows=size)}
    result = judge(SHARE, failures(lambda _: 0, size=size), on(60), today)
    assert (result.failing_rows, result.value, result.expected) == (
        warns,
        pytest.approx(failing / size, 1e-5),
        0,
    )


def test_failures_that_vanish_are_news_and_those_that_halve_are_not():
    history = failures(lambda index: {50: 0.035, 60: 0}.get(index, 0.07), days=70)
    assert warned(SHARE, history) == [60]


# Measures


@pytest.mark.parametrize(("size", "most"), [(30, 4), (2000, 1), (100_000, 0)])
def test_wild_rows_seldom_warn(size, most):
    assert len(warned(MEASURES, means(size=size, wild=0.003))) <= most


@pytest.mark.parametrize("offset", [0, -18, -40])
def test_a_shifted_measure_of_any_sign_is_caught(offset):
    history = means(lambda index: offset + 5 * (60 <= index < 67), days=90)
    assert warned(MEASURES, history) == list(range(60, 67))


def test_a_day_of_few_rows_has_a_wider_range():
    history = means()
    many, few = ({"minutes": Observation(value=24, rows=rows)} for rows in (2000, 10))
    assert [judge(MEASURES, history, on(60), today).failing_rows for today in (many, few)] == [1, 0]


def test_a_measure_without_a_value_or_a_past_is_not_judged():
    today = {"minutes": Observation(value=math.nan, rows=9), "added": Observation(value=1, rows=9)}
    assert judge(MEASURES, means(), on(60), today).evaluated_rows == 0
