"""Runs from the command line, and how Dagster's view keeps up with the store."""

import shutil
import signal
import subprocess
import sys
from datetime import date

import pytest
from dagster import AssetKey, DagsterInstance, DagsterRun

from cityflow_dq import StoreError, UsageError
from cityflow_dq.orchestration.instance import prepare_instance
from cityflow_dq.orchestration.launch import run_partitions
from cityflow_dq_tests.orchestration.orders import BLOCKED, GOOD, march
from cityflow_dq_tests.orchestration.recorded import materializations
from cityflow_dq_tests.processes import python, wait_for

# Sends itself a signal once the given number of days are done, and prints whether Dagster was imported.
RUN = """
import os, sys
from cityflow_dq.orchestration.instance import prepare_instance
from cityflow_dq.orchestration.launch import run_partitions
from cityflow_dq.pipeline.dataset import open_dataset

home, contract, source, stop_at, number = sys.argv[1:]

def on_progress(label, done, total):
    if (label, done) == ("Checking days", int(stop_at)):
        os.kill(os.getpid(), int(number))

try:
    run_partitions(open_dataset(home, contract, source), None, on_progress=on_progress)
except KeyboardInterrupt:
    sys.exit(130)
print("dagster" in sys.modules)
"""
posix = pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")


def run_apart(shop, stop_at=-1, number=0):
    command = python(RUN, shop.home, shop.contract, shop.source, stop_at, int(number))
    return subprocess.run(command, capture_output=True, text=True, check=False)


def statuses(outcome):
    return {report.day.day: report.status for report in outcome.reports}


@pytest.mark.slow
def test_each_stretch_is_one_silent_run_and_a_second_run_needs_no_dagster(shop, capfd):
    shop.drop(1), shop.drop(2, BLOCKED), shop.drop(4)
    progress = []
    outcome = run_partitions(
        shop.dataset, list(map(str, march(1, 2, 3, 4))), on_progress=lambda *told: progress.append(told)
    )
    assert statuses(outcome) == {1: "published", 2: "blocked", 3: "missing", 4: "published"}
    assert list(outcome.unavailable) == ["2024-03-03"]
    assert [told[1:] for told in progress if told[0] == "Checking days"] == [(0, 3), (1, 3), (2, 3), (3, 3)]
    assert capfd.readouterr() == ("", "")
    assert (shop.home / "warehouse.duckdb").exists()

    assert statuses(run_partitions(shop.dataset, None)) == {2: "blocked"}
    assert statuses(run_partitions(shop.dataset, list(map(str, march(1, 2))))) == {
        1: "unchanged",
        2: "blocked",
    }
    assert run_apart(shop).stdout == "False\n"
    with shop.instance() as instance:
        later, earlier = instance.get_runs()
        assert (earlier.status.value, later.status.value) == ("FAILURE", "SUCCESS")
        assert [outcome.reports[n].run_id for n in (0, 1, 3)] == [
            earlier.run_id,
            earlier.run_id,
            later.run_id,
        ]
        assert shop.day_states(instance, "sales") == ([1, 4], [2])
        assert not instance.telemetry_enabled
    assert statuses(run_partitions(shop.dataset, list(map(str, march(1))), force=True)) == {1: "published"}


@pytest.mark.slow
def test_a_wiped_asset_is_recorded_again(shop):
    shop.drop(1), shop.drop(2)
    run_partitions(shop.dataset, None)
    with shop.instance() as instance:
        instance.wipe_assets([AssetKey("sales")])
    assert statuses(run_partitions(shop.dataset, None)) == {1: "unchanged", 2: "unchanged"}
    assert statuses(run_partitions(shop.dataset, None)) == {}
    with shop.instance() as instance:
        assert shop.day_states(instance, "sales") == ([1, 2], [])

    (shop.source / "orders_2024-03-02.csv").unlink()
    outcome = run_partitions(shop.dataset, None)
    assert (statuses(outcome), outcome.unavailable) == ({2: "stale"}, {})
    assert "Put the file back" in outcome.notes[0]


def test_the_live_log_follows_a_writer_whose_connection_stays_open(shop):
    folder, seen = prepare_instance(shop.home), []
    with DagsterInstance.from_config(str(folder)) as writer, shop.instance() as reader:
        run = writer.add_run(DagsterRun("job"))
        writer.report_engine_event("first", run)
        reader.watch_event_logs(run.run_id, None, lambda event, _: seen.append(event.message))
        writer.report_engine_event("second", run)
        wait_for(lambda: "second" in seen, 30)


@pytest.mark.slow
def test_a_deleted_instance_catches_up_and_a_moved_home_needs_nothing(shop):
    shop.drop(1), shop.drop(2, BLOCKED)
    run_partitions(shop.dataset, None)
    shutil.rmtree(shop.home / "dagster")
    assert statuses(run_partitions(shop.dataset, None)) == {1: "unchanged", 2: "blocked"}
    former, shop.home = shop.home, shop.home.rename(shop.home.with_name("moved"))
    shop.drop(3)
    assert statuses(run_partitions(shop.dataset, None)) == {2: "blocked", 3: "published"}
    with shop.instance() as instance:
        assert shop.check_states(instance, "clean_orders", "min_pass_rate") == {
            "SUCCEEDED": [1, 3],
            "FAILED": [2],
        }
    assert (shop.builds(1), shop.builds(2), former.exists()) == (1, 1, False)


@posix
@pytest.mark.slow
@pytest.mark.parametrize(("name", "exit_status"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_dagster_catches_up_after_a_run_is_stopped(shop, name, exit_status):
    shop.drop(1), shop.drop(2), shop.drop(3)
    stopped = run_apart(shop, 1, getattr(signal, name))
    assert (stopped.returncode, stopped.stdout, stopped.stderr) == (exit_status, "", "")
    assert list(statuses(run_partitions(shop.dataset, None))) == [2, 3]
    with shop.instance() as instance:
        assert [run.status.value for run in instance.get_runs()] == ["SUCCESS", "FAILURE"]
        assert shop.day_states(instance, "sales") == ([1, 2, 3], [])
        assert shop.check_states(instance, "raw_orders", "has_rows") == {"SUCCEEDED": [1, 2, 3]}
    assert [shop.builds(day) for day in (1, 2, 3)] == [1, 1, 1]


@pytest.mark.slow
def test_days_without_a_partition_are_built_too(shop):
    days = [date(1900, 1, 1), date(2024, 3, 1), date(3019, 1, 1)]
    shop.write("export.csv", dict.fromkeys(days, GOOD))
    assert [(each.day, each.status) for each in run_partitions(shop.dataset, None).reports] == [
        (day, "published") for day in days
    ]
    with shop.instance() as instance:
        assert [each.partition for each in materializations(instance, "sales")] == list(map(str, days))


@pytest.mark.slow
def test_an_error_inside_the_op_comes_out_as_itself(shop):
    shop.drop(1)
    with pytest.raises(UsageError, match="Cannot reach a Dask scheduler"):
        run_partitions(shop.dataset, None, dask_address="nonsense://127.0.0.1")
    with shop.instance() as instance:
        assert [run.status.value for run in instance.get_runs()] == ["FAILURE"]


@pytest.mark.slow
def test_a_users_own_stock_instance_gets_the_same_days(shop, tmp_path, monkeypatch, capfd):
    shop.drop(1), shop.drop(2, BLOCKED)
    run_partitions(shop.dataset, None)
    (own := tmp_path / "own").mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(own))
    run_partitions(shop.dataset, None)
    assert not (own / "dagster.yaml").exists()
    assert capfd.readouterr() == ("", "")
    assert run_apart(shop).stdout == "False\n"
    with DagsterInstance.get() as stock, shop.instance() as ours:
        assert type(stock) is DagsterInstance
        for instance in (stock, ours):
            assert shop.day_states(instance, "sales") == ([1], [2])
            states = shop.check_states(instance, "clean_orders", "min_pass_rate")
            assert states == {"SUCCEEDED": [1], "FAILED": [2]}


def test_an_unusable_dagster_home_is_named(shop, tmp_path, monkeypatch):
    shop.drop(1)
    monkeypatch.setenv("DAGSTER_HOME", "relative")
    with pytest.raises(UsageError, match="DAGSTER_HOME is relative"):
        run_partitions(shop.dataset, None)
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    (tmp_path / "dagster.yaml").write_text("no_such_setting: 1\n")
    with pytest.raises(StoreError, match="no_such_setting"):
        run_partitions(shop.dataset, None)
