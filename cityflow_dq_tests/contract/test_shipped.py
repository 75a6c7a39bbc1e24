"""What the shipped contracts make of a few trips."""

import pytest

from cityflow_dq import check
from cityflow_dq.contract.load import load_contract, shipped_names, standalone_yaml
from cityflow_dq_tests.trips import DROPOFF, trip, trips, write_csv

DAY = "2024-01-05"


def test_a_request_source_is_known_and_a_trip_of_over_a_day_warns_but_is_kept(tmp_path):
    ends = ("2024-01-06 08:00:00", "2024-01-06 08:00:01", "3019-01-05 08:10:00")
    rows = [trip(DAY, request_source="app", **{DROPOFF: end}) for end in ends]
    report = check(write_csv(tmp_path / "trips.csv", rows), "yellow")
    assert [(each.name, each.failing_rows) for each in report.with_status("warn")] == [
        ("trip_over_24_hours", 2)
    ]
    assert report.rows_passed == 3


def test_yellow_flex_keeps_flex_fares_and_nets_refunds(project):
    flex = {"payment_type": 0, "passenger_count": None}
    kept = [
        trip(DAY, 10, **flex),
        trip(DAY, 11, **flex, fare_amount=-2, total_amount=3),
        trip(DAY, 0, fare_amount=-10, total_amount=-12.5),
    ]
    held = [trip(DAY, 12, passenger_count=None), trip(DAY, 13, fare_amount=-10)]
    project.write([*trips(DAY, 3), *kept, *held])
    project.contract.write_text("extends: yellow_flex")
    assert project.run(DAY)[DAY].status == "published"
    assert project.sql("SELECT failed_checks FROM quarantine_trips ORDER BY source_row") == [
        (["null_passenger_count"],),
        (["fare_amount_out_of_range"],),
    ]
    summary = "SELECT trip_count, refund_count, avg_fare_amount, total_revenue FROM daily_borough_summary"
    assert project.sql(summary) == [(6, 1, 7.6, 40.5)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["2023-01.parquet", "2024-01.csv", "2025-02.parquet"])
def test_real_yellow_trips_are_quiet_under_yellow_flex(shared, name):
    zones = {"zones": shared / "data/zones/taxi_zone_lookup.csv"}
    report = check(shared / f"data/yellow/yellow_tripdata_{name}", "yellow_flex", lookups=zones)
    assert {each.name for each in report.with_status("warn", "fail")} <= {
        "no_missing_days",
        "pickups_in_file_month",
    }
    assert report.pass_rate > 0.999


@pytest.mark.parametrize("name", shipped_names())
def test_the_copy_that_a_home_keeps_is_the_same_contract(name, tmp_path):
    (copy := tmp_path / "copy.yaml").write_text(standalone_yaml(contract := load_contract(name)))
    assert (load_contract(copy).fingerprint, load_contract(copy).name) == (
        contract.fingerprint,
        contract.name,
    )
