"""The detection targets, on two real years of green trips."""

import csv
from datetime import date
from statistics import fmean

import pytest

from benchmarks import detection
from benchmarks.detection_faults import PICKUP
from cityflow_dq.monitor.holidays import occasion_of
from cityflow_dq.results import Observation
from cityflow_dq.sql import connect, literal, records
from cityflow_dq_tests.monitor.synthetic_series import BY_VENDOR, SHARE, VOLUME, counts, judge, scaled

pytestmark = pytest.mark.slow

HOLIDAYS = "US-NY"
REAL_DROPS = {date(2024, 1, 7), date(2024, 2, 13)}
REQUIRED = "passenger_count + trip_distance + fare_amount + PULocationID + DOLocationID"


@pytest.fixture(scope="module")
def days(shared):
    """Each day's counts, from the rows of each file's own month."""
    files = literal(str(shared / "data" / "green" / "green_tripdata_*.parquet"))
    query = f"""
        SELECT {PICKUP}::DATE AS day, count(*) AS total, count(*) - count({REQUIRED}) AS nulls,
            histogram(coalesce(VendorID::INT::TEXT, 'null')) AS vendors
        FROM read_parquet({files}, union_by_name = true, filename = true)
        WHERE ends_with(filename, strftime({PICKUP}, '%Y-%m.parquet')) GROUP BY day ORDER BY day"""
    with connect() as con:
        return {date.fromisoformat(row["day"]): row for row in records(con, query)}


@pytest.fixture(scope="module")
def volumes(days):
    return {day: counts({"": row["total"]}) for day, row in days.items()}


@pytest.fixture(scope="module")
def nulls(days):
    return {day: {"": Observation(value=row["nulls"], rows=row["total"])} for day, row in days.items()}


def judged(history):
    return list(history)[28:]


def ordinary(history):
    """List the judged days, without the public holidays themselves."""
    return [day for day in judged(history) if not ((it := occasion_of(day, HOLIDAYS)) and it.is_holiday)]


def warns(check, history, day, today=None):
    result = judge(check, history, day, today, HOLIDAYS)
    assert result.evaluated_rows
    return result.failing_rows > 0


def volume_caught(history, factor):
    return fmean(warns(VOLUME, history, day, scaled(history[day], factor)) for day in ordinary(history))


def test_the_days_match_the_expected_counts(days, shared):
    with (shared / "expected" / "green_days.csv").open() as file:
        for row in csv.DictReader(file):
            seen = days[date.fromisoformat(row["day"])]
            assert (seen["total"], seen["nulls"]) == (
                int(row["total_rows"]),
                int(row["null_required_fields"]),
            )
    assert len(judged(days)) == 703


def test_volume_seldom_warns_and_finds_the_real_drops(volumes):
    warned = {day for day in judged(volumes) if warns(VOLUME, volumes, day)}
    assert warned >= REAL_DROPS
    assert len(warned) <= 0.015 * len(judged(volumes))


@pytest.mark.parametrize("factor", [0.5, 2])
def test_halved_and_doubled_days_are_caught(volumes, factor):
    assert volume_caught(volumes, factor) >= 0.95


def test_the_targets_hold_with_2024_alone(volumes):
    alone = {day: seen for day, seen in volumes.items() if day.year == 2024}
    warned = [day for day in judged(alone) if warns(VOLUME, alone, day)]
    assert date(2024, 2, 13) in warned
    assert len(warned) <= 0.015 * len(judged(alone))
    assert volume_caught(alone, 0.5) >= 0.95


def test_a_tripled_null_share_is_caught(days, nulls):
    tripled = {day: {"": Observation(value=3 * row["nulls"], rows=row["total"])} for day, row in days.items()}
    assert fmean(warns(SHARE, nulls, day, tripled[day]) for day in ordinary(nulls)) >= 0.95


def test_the_slow_fall_of_the_null_share_is_not_caught(nulls):
    assert not [day for day in nulls if day.year == 2024 and warns(SHARE, nulls, day)]


def test_every_day_of_a_week_without_vendor_1_is_caught(days):
    history = {day: counts(row["vendors"]) for day, row in days.items()}
    for start in range(0, len(judged(days)) - 6, 15):
        week = judged(days)[start : start + 7]
        planted = history | {day: counts(days[day]["vendors"] | {"1": 0}) for day in week}
        assert [day for day in week if not warns(BY_VENDOR, planted, day)] == []


def test_faults_that_break_no_rule_are_caught_in_their_column(shared, tmp_path):
    for month in ("03", "04", "05"):
        name = f"green_tripdata_2024-{month}.parquet"
        (tmp_path / name).symlink_to(shared / "data" / "green" / name)
    trips = detection.green_trips(tmp_path, 2024, faults=6)
    caught = [
        detection.is_caught(fault, detection.cityflow(trips, n, profile))
        for n, _, fault, profile in trips.planted
    ]
    assert fmean(caught) >= 0.97
    real = (detection.measurements(trips, n, trips.real[n].stored) for n in trips.judged)
    assert fmean(bool(each["columns_as_usual"].findings) for each in real) <= 0.02
