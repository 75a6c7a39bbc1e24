"""History, volume and holidays, on seeded synthetic series."""

import math
import subprocess
import sys
from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cityflow_dq.checks.history import Volume
from cityflow_dq.errors import ContractError
from cityflow_dq.monitor.holidays import occasion_of
from cityflow_dq.results import Observation
from cityflow_dq_tests.monitor.synthetic_series import (
    BY_VENDOR,
    MEASURES,
    SHARE,
    VOLUME,
    WEEKS,
    counts,
    failures,
    judge,
    means,
    on,
    scaled,
    totals,
    vendors,
    warned,
)

# History


@pytest.mark.parametrize(
    ("check", "history"),
    [(VOLUME, totals()), (BY_VENDOR, vendors()), (SHARE, failures(lambda _: 0)), (MEASURES, means())],
)
def test_judging_starts_with_28_earlier_days(check, history):
    early = judge(check, history, on(27))
    assert early.evaluated_rows == 0
    assert "27 of the 28" in early.message
    assert judge(check, history, on(28)).evaluated_rows > 0


def test_only_the_latest_56_days_count():
    history = totals(days=70)
    ancient = {on(index): counts({"": 5}) for index in range(10)}
    result = judge(VOLUME, history, on(66))
    assert result == judge(VOLUME, history | ancient, on(66))
    assert result.compared_with == "56 days from 2021-03-11 to 2021-05-05"


def test_weekly_data_is_judged():
    history = {day: seen for day, seen in totals(days=210).items() if day.weekday() == 0}
    assert judge(VOLUME, history, on(203)).failing_rows == 0
    assert judge(VOLUME, history, on(203), counts({"": 900})).failing_rows == 1


# Volume


@pytest.mark.parametrize("week", WEEKS)
@pytest.mark.parametrize("size", [30, 2000, 100_000])
def test_ordinary_days_are_quiet(size, week):
    assert len(warned(VOLUME, totals(size=size, week=week, days=90))) <= 1


@pytest.mark.parametrize("week", ["flat", "nightlife", "empty weekends"])
@pytest.mark.parametrize(("size", "factor"), [(30, 0), (30, 4), (500, 0.5), (500, 2), (100_000, 0.5)])
def test_lost_and_repeated_rows_are_caught(size, factor, week):
    history = totals(size=size, week=week, days=90)
    days = list(history)[28:]
    caught = [judge(VOLUME, history, day, scaled(history[day], factor)).failing_rows for day in days]
    assert np.mean(caught) >= 0.95


@pytest.mark.parametrize(
    "shape",
    [
        pytest.param(lambda index: 1.015**index, id="growth"),
        pytest.param(lambda index: 0.99**index, id="decline"),
        pytest.param(lambda index: 1 + 0.4 * math.sin(index / 29), id="seasons"),
    ],
)
def test_gradual_change_is_followed(shape):
    assert len(warned(VOLUME, totals(shape=shape))) <= 1


@pytest.mark.parametrize("factor", [0.1, 0.5, 2, 10])
@pytest.mark.parametrize("start", [28, 75])
def test_a_lasting_change_of_level_warns_for_ten_days(factor, start):
    history = totals(days=start + 30, shape=lambda index: factor if index >= start else 1)
    assert warned(VOLUME, history) == list(range(start, start + 10))


def test_a_return_to_the_old_level_is_not_news():
    history = totals(shape=lambda index: 0.4 if 50 <= index < 65 else 1)
    assert warned(VOLUME, history) == [*range(50, 60)]


@pytest.mark.parametrize(
    "incidents",
    [
        pytest.param([*range(28, 35)], id="a week"),
        pytest.param([*range(50, 57), *range(59, 66)], id="two weeks, just apart"),
        pytest.param([30, 33, 37, 38, 44, 52], id="storms"),
    ],
)
def test_incidents_stay_out_of_the_baseline(incidents):
    history = totals(days=80, shape=lambda index: 0.45 if index in incidents else 1)
    assert warned(VOLUME, history) == incidents
    after = on(incidents[-1] + 1)
    result, undisturbed = judge(VOLUME, history, after), judge(VOLUME, totals(days=80), after)
    assert result.expected_min == pytest.approx(undisturbed.expected_min, rel=0.12)


def test_a_restless_volume_may_rise_further_than_it_may_fall():
    history = totals(week="flat", noise=0.2, days=90)
    days = list(history)[28:]
    caught = [judge(VOLUME, history, day, scaled(history[day], 0.5)).failing_rows for day in days]
    assert np.mean(caught) > 0.6
    assert len(warned(VOLUME, history)) <= 1
    result = judge(VOLUME, history, days[-1])
    assert result.expected_max / result.expected > 1.1 * result.expected / result.expected_min


def test_a_weekday_that_never_has_rows_expects_none():
    history = totals(week="empty weekends")
    assert judge(VOLUME, history, on(61), {}).failing_rows == 0
    assert judge(VOLUME, history, on(61), counts({"": 2000})).failing_rows == 1


def test_tolerance_multiplies_the_width():
    history = totals()
    usual, wide = (judge(Volume(tolerance=tolerance), history, on(60)) for tolerance in (1, 2))
    assert wide.expected == usual.expected
    factor = usual.expected_max / usual.expected
    assert wide.expected_max / wide.expected == pytest.approx(factor**2, rel=0.02)


def test_the_message_gives_the_count_and_the_range():
    result = judge(VOLUME, totals(), on(62), counts({"": 1012}))
    low, high = result.expected_min, result.expected_max
    assert result.message == f"1,012 rows; usually {low:,.0f} to {high:,.0f} on a Sunday"
    assert (result.unit, result.value, result.failing_rows, result.evaluated_rows) == ("days", 1012, 1, 1)
    assert result.expected == pytest.approx(1400, rel=0.07)


# Holidays


def test_a_quiet_holiday_is_usual_only_with_its_calendar():
    memorial_day = date(2021, 5, 31)
    history = totals(shape=lambda index: 0.45 if on(index) == memorial_day else 1)
    result = judge(VOLUME, history, memorial_day, holidays="US")
    assert (result.evaluated_rows, result.failing_rows) == (1, 0)
    assert "Memorial Day" in result.message
    assert judge(VOLUME, history, memorial_day, holidays="FR").failing_rows == 1
    assert judge(VOLUME, history, memorial_day, counts({"": 200}), "US").failing_rows == 1


def test_a_business_that_closes_at_weekends_may_close_on_a_holiday():
    assert judge(VOLUME, totals(week="empty weekends"), date(2021, 5, 31), {}, "US").failing_rows == 0


@pytest.mark.parametrize(
    ("day", "is_holiday"),
    [("2021-11-25", True), ("2021-11-28", False), ("2022-12-29", False), ("2024-12-31", False)],
)
def test_long_weekends_and_the_days_between_holidays_are_near_them(day, is_holiday):
    assert occasion_of(date.fromisoformat(day), "US").is_holiday is is_holiday
    assert occasion_of(date.fromisoformat(day) - timedelta(10), "US") is None


@pytest.mark.parametrize("code", ["XX", "US-ZZ", "New York", "utils", "HolidayBase"])
def test_an_unknown_calendar_is_refused_at_once(code):
    with pytest.raises(ContractError, match=code):
        occasion_of(on(0), code)


# Any input


@settings(max_examples=40)
@given(
    check=st.sampled_from([VOLUME, BY_VENDOR, SHARE, MEASURES, Volume(tolerance=0.01), Volume(tolerance=50)]),
    days=st.lists(
        st.tuples(st.integers(1, 4), st.sampled_from([0, 1, 7, 2000, 10**9]), st.sampled_from([0, 0.3, 1])),
        min_size=29,
        max_size=45,
    ),
    holidays=st.sampled_from([None, "US-NY"]),
)
def test_a_verdict_agrees_with_its_range(check, days, holidays):
    history, day = {}, date(2021, 11, 1)
    for gap, rows, share in days:
        day += timedelta(gap)
        history[day] = {"": Observation(value=round(rows * share), rows=rows)}
    result = judge(check, history, day, holidays=holidays)
    assert "\n" not in result.message
    if result.evaluated_rows:
        assert -math.inf < result.expected_min <= result.expected <= result.expected_max < math.inf
        assert bool(result.failing_rows) != (result.expected_min <= result.value <= result.expected_max)


def test_importing_it_loads_no_heavy_library():
    code = (
        "import sys, cityflow_dq.monitor.baselines; sys.exit(bool({'holidays', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
