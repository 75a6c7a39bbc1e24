"""Runs on real TLC files, against answers worked out by a separate program."""

import csv
import json

import pytest

from cityflow_dq.store.home import Home
from cityflow_dq.store.query import query
from cityflow_dq_tests.authoring.running import run_days
from cityflow_dq_tests.trips import cli, period

pytestmark = pytest.mark.slow
RULES = [
    "null_required_fields",
    "trip_distance_out_of_range",
    "fare_amount_out_of_range",
    "passenger_count_out_of_range",
    "pickup_after_dropoff",
]
COUNTS = ["total_rows", "rows_failed_any_check", "rows_passed"]


def options(shared, home, colour, source=None):
    zones = shared / "data/zones/taxi_zone_lookup.csv"
    source = shared / "data" / (source or colour)
    return ["--home", home, "--contract", colour, "--source", source, "--lookup", f"zones={zones}"]


def expected(shared, name):
    with (shared / "expected" / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


def sql(home, text):
    return query(Home.at(home), text, lambda con: con.fetchall())


def assert_matches(shared, home, colour, reports):
    found = {
        day["day"]: [day["checks"][rule] for rule in RULES] + [day[key] for key in COUNTS] for day in reports
    }
    wanted = {
        row["day"]: [int(row[key]) for key in RULES + COUNTS] for row in expected(shared, f"{colour}_days")
    }
    assert found == {day: wanted[day] for day in found}

    summary = {(str(day), borough): rest for day, borough, *rest in sql(home, "FROM daily_borough_summary")}
    rows = [
        list(row.values()) for row in expected(shared, f"{colour}_summary") if row["pickup_date"] in found
    ]
    assert summary == {
        (day, borough): pytest.approx(list(map(float, rest)), abs=0.0101) for day, borough, *rest in rows
    }

    strays = dict(sql(home, "SELECT source_file, count(*) FROM stray_trips GROUP BY 1"))
    files = {row["file"].split("/")[1]: row for row in expected(shared, "files")}
    for source in (source for day in reports for source in day["sources"]):
        file = files[source["name"]]
        assert (source["rows"], strays.get(source["name"], 0)) == (int(file["rows"]), int(file["stray_rows"]))
    return len(wanted)


@pytest.mark.parametrize("when", ["2023-01-01", "2024-03-10", "2024-11"])
def test_green_days(shared, tmp_path, when):
    result = cli("run", when, *options(shared, tmp_path, "green"), "--json")
    assert result.exit_code == 0
    assert_matches(shared, tmp_path, "green", json.loads(result.stdout)["days"])


@pytest.fixture
def published(shared, tmp_path, monkeypatch):
    """Build many days without Dagster, and give their reports."""
    monkeypatch.setenv("CITYFLOW_THREADS", "1")

    def published(colour, days=None):
        zones = {"zones": shared / "data/zones/taxi_zone_lookup.csv"}
        reports = run_days(tmp_path, colour, shared / "data" / colour, days, zones)
        assert {report.status for report in reports} == {"published"}
        return [report.model_dump(mode="json") for report in reports]

    return published


def test_two_years_of_green(shared, tmp_path, published):
    days = published("green", period("2023-01", "2024-12"))
    assert (len(days), assert_matches(shared, tmp_path, "green", days)) == (731, 731)

    judged = days[28:]
    warned = {
        day["day"]: [each["name"] for each in day["results"] if each["status"] == "warn"] for day in judged
    }
    low = {day for day, names in warned.items() if "volume" in names}
    assert low >= {"2024-01-07", "2024-02-13"}
    assert len(low) <= 0.015 * len(judged)
    assert sum(not names for names in warned.values()) >= 0.9 * len(judged)
    results = [each for day in judged for each in day["results"]]
    # A first build has no rows in service to keep.
    assert {each["name"] for each in results if each["status"] == "not_evaluated"} == {"rows_kept"}


def test_every_yellow_day(shared, tmp_path, published):
    days = published("yellow")
    assert assert_matches(shared, tmp_path, "yellow", days) == len(days)


def test_a_yellow_day_is_explained_blocked_and_back_tested(shared, tmp_path):
    home = tmp_path / "home"
    result = cli("run", "2024-01-01", *options(shared, home, "yellow"), "--json")
    assert_matches(shared, home, "yellow", json.loads(result.stdout)["days"])

    (found,) = json.loads(cli("explain", "2024-01-01", RULES[0], "--home", home, "--json").stdout)["checks"]
    assert found["segments"][0] == {"column": "payment_type", "value": 0, "failing_rows": 104, "rows": 104}
    assert "no other row is affected" in found["finding"]
    assert (found["fails_only_this"], found["fails_with"]["fare_amount_out_of_range"]) == (103, 1)

    strict = tmp_path / "strict.yaml"
    strict.write_text("extends: yellow\nmin_pass_rate: 0.9\n")
    assert json.loads(cli("backtest", strict, "--home", home, "--json").stdout)["flipped"] == ["2024-01-01"]
    blocked = cli("run", "2024-01-01", "--home", home, "--contract", strict)
    assert (blocked.exit_code, "688 of 800 rows pass" in blocked.stdout) == (1, True)
    assert sql(home, "SELECT (SELECT count(*) FROM clean_trips), stale FROM days") == [(688, True)]


@pytest.mark.parametrize(
    ("name", "colour", "rows"),
    [
        ("opendata_2018_download.csv", "yellow", 181),
        ("opendata_2019_api.csv", "yellow", 10_000),
        ("yellow_tripdata_2017-01.csv", "yellow", 98),
        ("green_tripdata_2017-01.csv", "green", 98),
        ("yellow_tripdata_2014-01.csv", "yellow", 0),
        ("yellow_tripdata_2009-01.parquet", "yellow", 0),
    ],
)
def test_odd_files(shared, name, colour, rows):
    result = cli("check", shared / "data/odd" / name, "--contract", colour, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["total_rows"], report["checks"]["unreadable_value"]) == (
        int(not rows),
        rows,
        0,
    )
    assert rows or "PULocationID, DOLocationID" in report["reasons"][0]
