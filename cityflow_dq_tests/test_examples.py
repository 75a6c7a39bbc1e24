import json
import runpy
import shutil

import pandas as pd
import pytest

from cityflow_dq import check, load_contract, validate
from cityflow_dq.authoring.lint import lint
from cityflow_dq_tests.authoring.running import run_days
from cityflow_dq_tests.conftest import ROOT
from cityflow_dq_tests.trips import cli

SIX_DIMENSIONS, IRIS = ROOT / "examples/six_dimensions.yaml", ROOT / "examples/iris.yaml"


@pytest.mark.parametrize("example", [SIX_DIMENSIONS, IRIS])
def test_an_example_lints_clean(example):
    report = lint(example)
    assert (report.errors, report.warnings) == ([], [])


def test_six_dimensions_has_nine_checks_with_these_tolerances():
    checks = load_contract(SIX_DIMENSIONS).checks
    assert {name: each.thresholds for name, each in checks.items()} == {
        "passenger_count_not_null": (None, 0),
        "known_payment_type": (None, 0),
        "known_rate_code": (None, 0),
        "fare_not_negative": (None, "2%"),
        "dropoff_not_before_pickup": (None, "0.1%"),
        "pickup_in_file_month": (None, "0.1%"),
        "no_duplicate_rows": (None, 0),
        "pickup_zone_in_lookup": (None, 0),
        "every_day_present": (0, None),
    }
    assert len({each.dimension for each in checks.values()}) == 6


@pytest.mark.slow
def test_six_dimensions_on_the_january_sample(shared):
    lookups = {"zones": shared / "data/zones/taxi_zone_lookup.csv"}
    report = check(shared / "data/yellow/yellow_tripdata_2024-01.csv", SIX_DIMENSIONS, lookups=lookups)
    assert [(each.name, each.failing_rows) for each in report.with_status("fail")] == [
        ("passenger_count_not_null", 1490)
    ]
    fares = report.result("fare_not_negative")
    assert (fares.status, fares.failing_rows) == ("pass", 399)
    assert not report.with_status("not_evaluated")


def test_iris_has_three_cells_repaired_and_passes_the_second_round(shared):
    path = shared / "data/iris/iris_with_outliers.csv"
    judged, expected = validate(path, IRIS), pd.read_csv(path)
    expected.loc[expected["index"].isin([16, 33, 34]), "Sepal.Width"] = 3.0
    pd.testing.assert_frame_equal(judged.clean[expected.columns], expected, check_dtype=False)
    assert judged.failed_cells.source_row.tolist() == judged.repairs.source_row.tolist() == [16, 33, 34]
    result = judged.report.result("sepal_width_is_usual")
    assert (result.before_repair, result.failing_rows) == (3, 0)
    assert {each.status for each in judged.results} == {"pass"}


@pytest.mark.slow
@pytest.mark.parametrize("wrong", ["Species: number", "Sepal.Width: integer"])
def test_a_wrong_type_stops_iris_until_the_contract_is_corrected(shared, tmp_path, wrong):
    source, path, home = (
        shared / "data/iris/iris_with_outliers.csv",
        tmp_path / "iris.yaml",
        tmp_path / "home",
    )
    path.write_text(f"extends: {IRIS}\ncolumns: {{{wrong}}}\n")
    (report,) = run_days(home, path, source)
    assert ([each.name for each in report.with_status("fail")], report.assets) == (["schema"], {})
    path.write_text(IRIS.read_text())
    (report,) = run_days(home, path, source)
    assert (report.status, report.rows_passed, report.repaired_cells) == ("published", 150, 3)
    assert pd.read_parquet(home / "data/raw_flowers")["Sepal.Width"].max() == 999
    assert pd.read_parquet(home / "data/clean_flowers")["Sepal.Width"].max() == 4


@pytest.mark.slow
def test_the_flights_project_on_the_real_tables(tmp_path):
    folder = shutil.copytree(ROOT / "examples/flights", tmp_path / "flights", ignore=lambda *_: ["landing"])
    runpy.run_path(str(folder / "fetch.py"))
    options = ["--project", folder / "cityflow.yaml", "--home", tmp_path / "homes"]
    done = cli("run", "2013-11-02", "2013-11-03", *options)  # the clock repeats an hour on the second
    assert done.exit_code == 0, done.output

    flights, weather = (pd.read_csv(folder / "landing" / name) for name in ("flights.csv.zip", "weather.csv"))
    ours = flights.query("month == 11 and day in (2, 3)")
    unmatched = (
        ours.merge(weather, how="left", on=["origin", "time_hour"], indicator=True)._merge == "left_only"
    )
    query = """SELECT (SELECT sum(flights) FROM delays_by_weather) AS flights,
        (SELECT count(*) FROM clean_planes) AS planes,
        (SELECT sum(failing_rows) FROM check_results WHERE name = 'has_weather') AS unmatched"""
    found = json.loads(cli("sql", query, "--json", *options).stdout)
    assert found == [{"flights": len(ours), "planes": 3322, "unmatched": unmatched.sum()}]
