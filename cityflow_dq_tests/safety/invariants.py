"""What must hold of a home after any accident."""

import json
from io import BytesIO
from pathlib import Path

import pyarrow.parquet as pq
from dagster import AssetCheckKey, AssetKey, DagsterInstance

from cityflow_dq.store.home import Home
from cityflow_dq_tests import homes
from cityflow_dq_tests.sales import ONE, TWO

# For each day, old then new: raw, clean, quarantined and summarised rows, and the state's count.
VERSIONS = {
    ONE: [[5, 4, 1, 4, 5], [10, 7, 3, 7, 10]],
    TWO: [[4, 3, 1, 3, 4], [7, 5, 2, 5, 7]],
}
_COUNTS = """SELECT day, [
    (SELECT count(*) FROM raw_sales WHERE day = days.day), (SELECT count(*) FROM clean_sales WHERE day = days.day),
    (SELECT count(*) FROM quarantine_sales WHERE day = days.day),
    (SELECT sum(sold) FROM takings WHERE date = days.day), total_rows] AS counts FROM days"""


def _table(project, key):
    return pq.ParquetFile(BytesIO(homes.read(project.home, key))).read()


def assert_whole(project):
    for key in homes.keys(project.home):
        assert not key.endswith(".parquet") or _table(project, key).num_columns
    counts = {row["day"]: row["counts"] for row in project.json("sql", _COUNTS)}
    for report in project.json("status")["days"]:
        assert counts[report["day"]] in VERSIONS[report["day"]]
        stored = json.loads(homes.read(project.home, f"reports/day={report['day']}/validation_report.json"))
        published = _table(project, f"data/clean_sales/day={report['day']}/data.parquet")
        assert published.num_rows == counts[report["day"]][1]
        assert report["total_rows"] == stored["total_rows"] == counts[report["day"]][0]
    assert counts.keys() == VERSIONS.keys()


def assert_recovers(project, scenario):
    rerun = project.cli("run")
    assert rerun.exit_code == 0, rerun.output
    assert project.contents() == scenario.new
    assert project.sql("SELECT DISTINCT count(*) FROM check_results GROUP BY day, name") == [(2,)]
    assert not [path for path in (Home(project.home).local / ".work").iterdir() if path.is_dir()]
    paths = list(map(Path, homes.keys(project.home)))
    builds = {path.parent.name for path in paths if path.match("builds/day=*/*/*")}
    assert builds == {build_id for (build_id,) in project.sql("SELECT build_id FROM builds")}
    assert not [path for path in paths if path.suffix in (".staged", ".tmp", ".part")]
    assert_dagster_agrees(project)


def assert_dagster_agrees(project):
    with DagsterInstance.from_config(str(Home(project.home).local / "dagster")) as instance:
        assert all(run.is_finished for run in instance.get_runs())
        rows = {}
        for record in instance.fetch_materializations(
            AssetKey("clean_sales"), limit=100, ascending=True
        ).records:
            rows[record.partition_key] = record.asset_materialization.metadata["dagster/row_count"].value
        assert rows == {day: versions[1][1] for day, versions in VERSIONS.items()}
        key = AssetCheckKey(AssetKey("raw_sales"), "unreadable_value")
        history = instance.event_log_storage.get_asset_check_execution_history(key, limit=100)
        latest = {record.partition: record.evaluation for record in reversed(history)}
        failing = {
            day: evaluation and evaluation.metadata["failing_rows"].value
            for day, evaluation in latest.items()
        }
        assert failing == {day: versions[1][2] for day, versions in VERSIONS.items()}
