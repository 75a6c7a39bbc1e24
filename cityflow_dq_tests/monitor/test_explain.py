"""Finding where failures are concentrated, without being told where to look."""

import random

import pytest

from cityflow_dq import Contract
from cityflow_dq.engine.judge import judge
from cityflow_dq.monitor.explain import PartitionTables, explain_results
from cityflow_dq.monitor.segments import Segmenter, candidates, fetch
from cityflow_dq.pipeline.explain import explain_partition
from cityflow_dq.results import Measurement
from cityflow_dq.sql import connect, write_parquet
from cityflow_dq_tests.trips import PICKUP, period, trip

DAY = "2024-01-29"
COLUMNS = {
    "a": "BIGINT",
    "b": "VARCHAR",
    "c": "BIGINT",
    "amount": "DOUBLE",
    "id": "BIGINT",
    "at": "TIMESTAMP",
}


def best(failed):
    con = connect()
    con.execute(
        """CREATE TABLE t AS SELECT hash(i, 1) % 5 AS a, ['x', 'y', 'it''s'][(hash(i, 2) % 3)::INT + 1] AS b,
            nullif(hash(i, 3) % 9, 0) AS c, if(a = 4, NULL, 1.5) AS amount, i AS id, hash(i, 5) % 100 AS luck,
            TIMESTAMP '2024-01-01' + to_hours((hash(i, 4) % 24)::INT) AS at FROM range(5000) AS r(i)"""
    )
    marked = next(fetch(con, "t", [f"coalesce({failed}, false)"]))
    found = Segmenter(con, "t", candidates(COLUMNS, "at")).find(marked, marked | True, (), lambda *_: True)
    return {condition.column: condition.value for condition in found[0].conditions} if found else None


@pytest.mark.parametrize(
    ("failed", "segment"),
    [
        ("a = 2", {"a": 2}),
        ("a = 2 AND luck < 30 OR luck = 99", {"a": 2}),
        ("b = 'it''s' AND luck < 50", {"b": "it's"}),
        ("a = 1 AND b = 'y' OR luck = 0", {"a": 1, "b": "y"}),
        ("c IS NULL", {"c": None}),
        ("amount IS NULL", {"a": 4}),
        ("hour(t.at) = 3", {"hour": 3}),
        ("hour(t.at) BETWEEN 12 AND 17", {"hour": "12-17"}),
        ("luck < 10", None),
        ("id = 7", None),
    ],
)
def test_the_best_segment(failed, segment):
    assert best(failed) == segment


def varied(when, count, seed=0):
    rng = random.Random(seed)
    return [
        trip(when, n, VendorID=rng.choice([1, 2]), payment_type=rng.choice([1, 2]), extra=n)
        for n in range(count)
    ]


def explained(project, name):
    return explain_partition(project.dataset, DAY, name)[1][0]


@pytest.mark.slow
def test_a_segment_that_restates_the_rule_is_left_out(project):
    rows = varied(DAY, 300)
    project.write([row | ({"passenger_count": 9} if n % 7 == 0 else {}) for n, row in enumerate(rows)])
    project.run(DAY)
    found = explained(project, "passenger_count_out_of_range")
    assert (found.failing_rows, found.segments, found.fails_only_this) == (43, [], 43)
    assert "spread evenly" in found.finding


@pytest.mark.slow
def test_a_warning_carries_its_finding_into_the_report_and_history(project):
    rows = varied(DAY, 300)
    project.write([*rows, *(row for row in rows if row["VendorID"] == 1 and row["payment_type"] == 2)])
    finding = project.run(DAY)[DAY].result("no_duplicate_rows").finding
    assert all(text in finding for text in ("VendorID = 1", "payment_type = 2", "no other row is affected"))
    assert project.sql("SELECT finding FROM check_results WHERE name = 'no_duplicate_rows'") == [(finding,)]
    assert "and" in project.json("explain", DAY, "no_duplicate_rows")["checks"][0]["segments"][0]


@pytest.mark.slow
def test_a_half_missing_day_is_traced_to_its_hours(project):
    rows = [row for when in period("2024-01-01", DAY) for row in varied(when, 700, when.day)]
    project.write([row for row in rows if row[PICKUP] < f"{DAY} 13"])
    assert project.run()[DAY].result("volume").status == "warn"
    found = explained(project, "volume")
    assert (found.segments[0].column, found.segments[0].value, found.segments[0].rows) == ("hour", "13-19", 0)
    assert found.expected_min < 700 < found.expected_max


@pytest.mark.slow
def test_a_moved_mean_is_traced_to_the_rows_that_moved_it(project):
    rows = [row for when in period("2024-01-01", DAY) for row in varied(when, 200, when.day)]
    event = [trip(DAY, n, PULocationID=3, trip_distance=30.0) for n in range(20)]
    project.write([*rows, *event])
    result = project.run()[DAY].result("summary_measures")
    assert (result.status, result.finding) == (
        "warn",
        "the change in avg_trip_distance lies where PULocationID = 3: 20 rows, which average 30, "
        "against about 0 rows in earlier weeks; elsewhere it is 2 against 2",
    )


@pytest.mark.slow
def test_the_cause_names_the_column_and_the_sample_shows_the_segment(project):
    project.write([row | {"passenger_count": ""} if row["VendorID"] == 1 else row for row in varied(DAY, 60)])
    project.run(DAY)
    found = explained(project, "null_required_fields")
    assert found.finding.startswith("passenger_count is null")
    assert {row["VendorID"] for row in found.sample} == {1}
    assert "quarantined  null_required_fields" in project.cli("explain", DAY).stdout


@pytest.mark.parametrize(
    ("length", "partition", "previous", "words"),
    [
        ("hour", "2024-03-04-13:00", "2024-02-26-13:00", "earlier weeks"),
        ("week", "2024-03-04", "2024-02-26", "earlier weeks"),
        ("month", "2024-03-01", "2024-02-01", "earlier months"),
    ],
)
def test_a_shortfall_is_explained_from_like_partitions(tmp_path, length, partition, previous, words):
    keys = {
        "name": "rows",
        "time_column": "at",
        "partition": length,
        "checks": {"volume": {"kind": "volume"}},
    }
    contract, con = Contract.model_validate(keys | {"columns": {"at": "date", "shop": "integer"}}), connect()
    files = {}
    for key, shops in [(partition, 1), (previous, 2)]:
        rows = f"SELECT DATE '{key[:10]}' AS at, range % {shops} AS shop FROM range({shops * 100})"
        files[key] = write_parquet(con, rows, tmp_path / f"{shops}.parquet")
    tables = PartitionTables(partition, files[partition], {}, [], lambda _, keys: [files[keys[0]]])
    short = judge(contract, "volume", Measurement(failing_rows=1, evaluated_rows=1, value=100, expected=200))
    finding = explain_results(con, contract, [short], tables)[0].finding
    assert f"the shortfall lies where shop = 1: 0 rows against about 100 in {words}" in finding


def test_copies_are_located_in_a_table_that_has_its_own_rowid(tmp_path):
    columns, checks = {"rowid": "integer", "shop": "integer"}, {"once": {"kind": "unique", "column": "rowid"}}
    contract, con = Contract.model_validate({"name": "rows", "columns": columns, "checks": checks}), connect()
    rows = """SELECT 1000 + least(range, 150) AS rowid, (range > 150)::BIGINT AS shop, 'f' AS source_file,
        range + 1 AS source_row, NULL::VARCHAR AS unreadable_values FROM range(200)"""
    tables = PartitionTables("", write_parquet(con, rows, tmp_path / "raw.parquet"), {}, [], lambda *_: [])
    repeated = judge(contract, "once", Measurement(failing_rows=49, evaluated_rows=200))
    assert (
        "all 49 failures lie where shop = 1" in explain_results(con, contract, [repeated], tables)[0].finding
    )
