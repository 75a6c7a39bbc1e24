"""The published figures of the TLC's yellow file for January 2024.

    CITYFLOW_TEST_OFFICIAL_FILE=yellow_tripdata_2024-01.parquet pytest cityflow_dq_tests/test_official_file.py

The TLC's taxi_zone_lookup.csv must lie beside the file, or be named by CITYFLOW_TEST_OFFICIAL_ZONES.
"""

import os
import shutil
from datetime import date
from pathlib import Path

import pandas as pd
import pytest

from cityflow_dq import check
from cityflow_dq.demo import write_month, write_zones
from cityflow_dq.fingerprint import file_sha256
from cityflow_dq_tests.authoring.running import run_days
from cityflow_dq_tests.conftest import ROOT

NAME, ZONES = "yellow_tripdata_2024-01.parquet", "taxi_zone_lookup.csv"
SHA256 = "c4d59da7bbc8abaeeeb1727947ee93d9891a71acb42854bd80db1571b2030510"
RULES = [
    "null_required_fields",
    "trip_distance_out_of_range",
    "fare_amount_out_of_range",
    "passenger_count_out_of_range",
    "pickup_after_dropoff",
]
MEASURES = [
    "trip_count",
    "avg_fare_amount",
    "avg_trip_distance",
    "avg_trip_duration_minutes",
    "total_revenue",
]
PUBLISHED = {
    "rows": 2_964_624,
    "failing": {
        "passenger_count_not_null": 140_162,
        "known_payment_type": 0,
        "known_rate_code": 0,
        "fare_not_negative": 37_448,
        "dropoff_not_before_pickup": 56,
        "pickup_in_file_month": 18,
        "no_duplicate_rows": 0,
        "pickup_zone_in_lookup": 0,
    },
    "payment_types_without_passengers": [0],
    "days": 31,
    "median_day": 97_117,
    "short_days": {"2024-01-07": 67_543},
    "first_day": {"rows": 81_013, "quarantined": 11_723, "clean": 69_290, "pass_rate": 0.8553},
    "rules": [10_518, 1, 1_307, 4, 2],
    "summary": {
        "Bronx": [76, 26.79, 4.51, 18.78, 2317.19],
        "Brooklyn": [646, 27.45, 4.41, 19.67, 22562.33],
        "EWR": [20, 78.48, 0.86, 0.61, 2015.52],
        "Manhattan": [59000, 17.06, 2.87, 14.87, 1467296.17],
        "Queens": [9174, 53.79, 13.04, 27.40, 661604.49],
        "Staten Island": [3, 96.40, 5.87, 12.74, 342.94],
        "Unknown": [371, 40.06, 3.44, 19.39, 18225.87],
    },
}


def assert_figures(folder, expected):
    """The month through the six-dimensions example, and its first day through the pipeline."""
    month = check(folder / NAME, ROOT / "examples/six_dimensions.yaml")
    assert not month.with_status("not_evaluated")
    days = month.result("every_day_present")
    (day,) = run_days(folder / "home", "yellow", folder / NAME, [date(2024, 1, 1)], {"zones": folder / ZONES})
    summary = pd.read_parquet(folder / "home/data/daily_borough_summary").set_index("Borough")[MEASURES]
    payments = pd.read_parquet(folder / NAME, columns=["passenger_count", "payment_type"])
    found = {
        "rows": month.total_rows,
        "failing": {name: month.result(name).failing_rows for name in PUBLISHED["failing"]},
        "payment_types_without_passengers": sorted(
            set(payments.payment_type[payments.passenger_count.isna()])
        ),
        "days": days.evaluated_rows,
        "median_day": days.value,
        "short_days": {each["day"]: each["rows"] for each in days.sample},
        "first_day": {
            "rows": day.total_rows,
            "quarantined": day.rows_failed_any_check,
            "clean": day.rows_passed,
            "pass_rate": day.pass_rate,
        },
        "rules": [day.checks[name] for name in RULES],
        "summary": {borough: row.tolist() for borough, row in summary.iterrows()},
    }
    to_a_cent = {key: pytest.approx(row, abs=0.0101, rel=0) for key, row in expected["summary"].items()}
    assert found == expected | {"summary": to_a_cent}


def test_the_published_figures(tmp_path):
    if not (given := os.environ.get("CITYFLOW_TEST_OFFICIAL_FILE")):
        pytest.skip(f"set CITYFLOW_TEST_OFFICIAL_FILE to the TLC's {NAME} to check its published figures")
    path = Path(given).expanduser()
    assert file_sha256(path) == SHA256, f"{path} is not the version that the figures are of"
    places = (path.with_name(ZONES), ROOT.parent / "shared/data/zones" / ZONES)
    zones = os.environ.get("CITYFLOW_TEST_OFFICIAL_ZONES") or next(filter(Path.exists, places), None)
    assert zones, f"put {ZONES} beside the file, or set CITYFLOW_TEST_OFFICIAL_ZONES"
    shutil.copyfile(path, tmp_path / NAME)
    shutil.copyfile(zones, tmp_path / ZONES)
    assert_figures(tmp_path, PUBLISHED)


@pytest.mark.slow
def test_the_same_figures_of_a_synthetic_month(tmp_path):
    write_month(tmp_path / NAME, date(2024, 1, 1), 31_000)
    write_zones(tmp_path / ZONES)
    trips = pd.read_parquet(tmp_path / NAME)
    trips = trips[(trips.tpep_pickup_datetime.dt.day != 7) | (trips.index % 2 == 0)]  # a short day
    trips.to_parquet(tmp_path / NAME, index=False)
    expected = figures_by_pandas(trips, pd.read_csv(tmp_path / ZONES, keep_default_na=False))
    assert "2024-01-07" in expected["short_days"]
    assert expected.keys() == PUBLISHED.keys()
    assert_figures(tmp_path, expected)


def figures_by_pandas(trips, zones):
    pickup = trips.tpep_pickup_datetime
    trips = trips.assign(minutes=(trips.tpep_dropoff_datetime - pickup).dt.total_seconds() / 60)
    in_month = pickup.dt.to_period("M") == "2024-01"
    by_day = pickup[in_month].dt.strftime("%Y-%m-%d").value_counts()
    failing = [
        trips.passenger_count.isna(),
        ~trips.payment_type.dropna().isin(range(7)),
        ~trips.RatecodeID.dropna().isin([1, 2, 3, 4, 5, 6, 99]),
        trips.fare_amount < 0,
        trips.minutes < 0,
        ~in_month,
        trips.duplicated(),
        ~trips.PULocationID.dropna().isin(zones.LocationID),
    ]
    return first_day_by_pandas(trips[pickup.dt.date == date(2024, 1, 1)], zones) | {
        "rows": len(trips),
        "failing": {name: rows.sum() for name, rows in zip(PUBLISHED["failing"], failing, strict=True)},
        "payment_types_without_passengers": sorted(set(trips.payment_type[failing[0]])),
        "days": 31,
        "median_day": by_day.median(),
        "short_days": by_day[by_day < 0.7 * by_day.median()].to_dict(),
    }


def first_day_by_pandas(day, zones):
    required = ["passenger_count", "trip_distance", "fare_amount", "PULocationID", "DOLocationID"]
    limits = {"trip_distance": 100, "fare_amount": 500, "passenger_count": 6}
    rules = [
        day[required].isna().any(axis=1),
        *((day[column] < 0) | (day[column] > limit) for column, limit in limits.items()),
        day.minutes < 0,
    ]
    clean = day[~pd.concat(rules, axis=1).any(axis=1)]
    boroughs = clean.PULocationID.map(zones.set_index("LocationID").Borough.replace("N/A", "Unknown"))
    return {
        "first_day": {
            "rows": len(day),
            "quarantined": len(day) - len(clean),
            "clean": len(clean),
            "pass_rate": round(len(clean) / len(day), 4),
        },
        "rules": [rule.sum() for rule in rules],
        "summary": {
            borough: [
                len(rows),
                *rows[["fare_amount", "trip_distance", "minutes"]].mean(),
                rows.total_amount.sum(),
            ]
            for borough, rows in clean.groupby(boroughs.fillna("Unknown"))
        },
    }
