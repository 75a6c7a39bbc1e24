"""The detection targets, on two real years of green trips."""

import csv
from datetime import date

import pytest

from benchmarks import detection, detection_columns
from benchmarks.detection import CHECKS, NULLS, REAL_DROPS, cityflow
from cityflow_dq.monitor.baselines import compare_with_history
from cityflow_dq.sql import connect

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def observed(shared):
    return detection.observe(shared / "data" / "green")


@pytest.fixture(scope="module")
def warned(observed):
    return {name: detection.warned_days(observed, cityflow, name) for name in CHECKS}


def test_the_observations_match_the_expected_counts(observed, shared):
    with (shared / "expected" / "green_days.csv").open() as file:
        for row in csv.DictReader(file):
            seen = {name: days[date.fromisoformat(row["day"])] for name, days in observed.histories.items()}
            assert seen["volume"][""].value == int(row["total_rows"])
            assert seen[NULLS][""].value == int(row["null_required_fields"])
            assert seen["summary_measures"]["total_revenue_per_row"].rows == int(row["rows_passed"])


def test_every_day_from_the_29th_is_judged(observed):
    history = observed.histories["volume"]
    results = [compare_with_history(CHECKS["volume"], day, history[day], history, "US-NY") for day in history]
    assert [result.evaluated_rows for result in results] == [0] * 28 + [1] * 703


def test_volume_seldom_warns_and_finds_the_real_drops(observed, warned):
    assert set(REAL_DROPS) <= warned["volume"]
    assert len(warned["volume"]) <= 0.015 * len(observed.judged)


@pytest.mark.parametrize(("name", "factor"), [("volume", 0.5), ("volume", 2), (NULLS, 3)])
def test_planted_incidents_are_caught(observed, name, factor):
    assert detection.share_caught(observed, cityflow, name, factor, detection.ordinary_days(observed)) >= 0.95


def test_every_day_of_a_week_without_vendor_1_is_caught(observed):
    assert detection.outage_days_caught(observed, cityflow, every=15) == 1


def test_the_slow_fall_of_the_null_share_is_not_caught(warned):
    assert not [day for day in warned[NULLS] if day.year == 2024]


def test_nine_days_in_ten_have_no_warning(observed, warned):
    quiet = set(observed.judged).difference(*warned.values(), *observed.fixed_warnings.values())
    assert len(quiet) >= 0.9 * len(observed.judged)


def test_the_targets_hold_with_2024_alone(observed):
    alone = observed.since(date(2024, 1, 1))
    warned = detection.warned_days(alone, cityflow, "volume")
    assert date(2024, 2, 13) in warned
    assert len(warned) <= 0.015 * len(alone.judged)
    assert detection.share_caught(alone, cityflow, "volume", 0.5, detection.ordinary_days(alone)) >= 0.95


def test_faults_that_break_no_rule_are_caught_in_their_column(shared):
    with connect() as con:
        contract, query = detection_columns.green_trips(shared / "data" / "green")
        days = detection_columns.Days(con, contract, query.replace("_*.", "_2024-0[345]."), 1, None)
        found = detection_columns.column_figures(days, detection_columns.TRIP_FAULTS, 2024, 12)["CityFlow DQ"]
    *_, caught, warned = (float(each.partition("%")[0]) for each in found.values())
    assert caught >= 97
    assert warned <= 2
