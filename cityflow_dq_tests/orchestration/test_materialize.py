"""Runs as the UI launches them."""

import base64
import importlib.util
import json
import re
import shutil
from datetime import date

import pytest
from dagster import AssetCheckSeverity, AssetKey, AssetSelection, Definitions, define_asset_job
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster_duckdb import DuckDBResource

from cityflow_dq import Contract, build_definitions, load_contract
from cityflow_dq.orchestration.metadata import result_fields
from cityflow_dq.results import Distribution, Finding, Result
from cityflow_dq.sql import one_row
from cityflow_dq_tests.conftest import ROOT
from cityflow_dq_tests.orchestration.orders import BLOCKED, CONTRACT, WARNED, day_range
from cityflow_dq_tests.orchestration.recorded import (
    evaluations,
    failure_of,
    materializations,
    observations,
    values,
)
from cityflow_dq_tests.processes import free_port

FIRST = {"dagster/partition": "2024-03-01"}


def test_a_range_with_one_bad_day_publishes_the_others(shop, instance):
    shop.drop(1), shop.drop(2, BLOCKED), shop.drop(3, WARNED)
    result = shop.materialize(instance, day_range(1, 3))

    assert failure_of(result).startswith("2024-03-02 is blocked by min_pass_rate")
    assert shop.published("clean_orders") == shop.published("sales") == [1, 3]
    assert shop.day_states(instance, "clean_orders") == shop.day_states(instance, "sales") == ([1, 3], [2])
    assert shop.day_states(instance, "quarantine_orders") == ([1, 2, 3], [])
    assert shop.check_states(instance, "clean_orders", "min_pass_rate") == {
        "SUCCEEDED": [1, 3],
        "FAILED": [2],
    }
    assert shop.check_states(instance, "raw_orders", "amount_is_small") == {
        "SUCCEEDED": [1, 2],
        "FAILED": [3],
    }

    warning = evaluations(instance, "raw_orders", "amount_is_small")[0]
    assert (warning.partition, warning.severity, warning.blocking) == (
        "2024-03-03",
        AssetCheckSeverity.WARN,
        False,
    )
    expected = {
        "failing_rows": 1,
        "evaluated_rows": 2,
        "share": 0.5,
        "warn_above": 0,
        "dimension": "validity",
    }
    assert values(warning).items() >= expected.items()
    assert "| 500.0 |" in values(warning)["sample"]

    clean = values(materializations(instance, "clean_orders")[0])
    assert (clean["dagster/row_count"], clean["pass_rate"], clean["source"]) == (
        3,
        0.75,
        "orders_2024-03-01.csv",
    )
    assert clean["path"] == shop.dataset.home.location("data/clean_orders/day=2024-03-01/data.parquet")
    assert "amount_is_small" in values(materializations(instance, "raw_orders")[2])["warnings"]
    assert "warnings" not in clean
    [reason] = observations(instance, "clean_orders")
    assert reason.partition == "2024-03-02"
    assert "blocked by min_pass_rate: 1 of 3 rows pass" in values(reason)["not_published"]
    assert "| (text like Aa) | 12.0 |" in values(materializations(instance, "sales")[0])["preview"]


@pytest.mark.slow
def test_the_gate_holds_for_the_summary_alone_with_no_checks_selected(shop, instance):
    shop.drop(1, BLOCKED)
    for _ in ("built", "replayed"):
        assert "min_pass_rate" in failure_of(shop.materialize(instance, FIRST, assets=["sales"], checks=[]))
        assert shop.day_states(instance, "sales") == ([], [1])
        assert shop.check_states(instance, "clean_orders", "min_pass_rate") == {"FAILED": [1]}
    assert (shop.published("sales"), shop.published("quarantine_orders"), shop.builds(1)) == ([], [1], 1)


def test_a_day_that_turns_bad_shows_red_over_its_old_output(shop, instance):
    shop.drop(1)
    result = shop.materialize(instance, FIRST)
    assert result.success
    assert not [each for each in instance.all_logs(result.run_id) if "did not yield" in each.message]
    shop.write_contract(min_pass_rate=0.9)
    assert not shop.materialize(instance, FIRST).success
    assert shop.published("sales") == [1]
    assert shop.day_states(instance, "sales") == ([], [1])
    assert shop.check_states(instance, "clean_orders", "min_pass_rate") == {"FAILED": [1]}
    stale = evaluations(instance, "clean_orders", "no_stale_days")[0]
    assert not stale.passed
    assert "2024-03-01: blocked by min_pass_rate" in stale.description


@pytest.mark.slow
def test_one_asset_then_a_replay_then_force(shop, instance):
    shop.drop(1)
    assert shop.materialize(instance, FIRST, assets=["raw_orders"]).success
    assert (shop.published("raw_orders"), shop.published("clean_orders")) == ([1], [])
    shop.materialize(instance, FIRST)
    shop.materialize(instance, FIRST)
    assert shop.builds(1) == 2
    built, replayed = materializations(instance, "sales")
    assert ("unchanged" in built.metadata, "unchanged" in replayed.metadata) == (False, True)
    assert built.tags["dagster/data_version"] == replayed.tags["dagster/data_version"]
    assert (
        built.tags["dagster/code_version"]
        == shop.definitions().resolve_assets_def("sales").code_versions_by_key[AssetKey("sales")]
    )
    shop.materialize(instance, FIRST, run_config={"ops": {"orders_assets": {"config": {"force": True}}}})
    assert shop.builds(1) == 3


@pytest.mark.slow
def test_a_backfill_that_dagster_splits_builds_each_day_once_and_fails_a_blocked_summary(shop, instance):
    shop.drop(1), shop.drop(2, (1, 2))
    shop.materialize(instance, day_range(1, 1))
    shop.write_contract(min_pass_rate=0.9)
    (shop.source / "shops.csv").write_text("shop,city\n1,Cork\n2,Nice\n")
    first, tag = ["raw_orders", "clean_orders", "quarantine_orders"], {"dagster/backfill": "b"}
    keys = [AssetKey(name) for name in (*first, "sales", "shops")]
    instance.add_backfill(
        PartitionBackfill("b", BulkActionStatus.REQUESTED, False, {}, 0.0, asset_selection=keys)
    )
    assert not shop.materialize(instance, day_range(1, 2) | tag, first).success
    assert shop.day_states(instance, "sales") == ([2], [1])
    # The lookup is left to its own run: a second result for it would hide that run's from the UI.
    assert len(evaluations(instance, "shops", "shops_key_is_unique")) == 1
    assert shop.materialize(instance, tag, ["shops"]).success
    assert shop.materialize(instance, day_range(2, 2) | tag, ["sales"]).success
    assert (
        len(materializations(instance, "shops"))
        == len(evaluations(instance, "shops", "shops_key_is_unique"))
        == 2
    )
    assert (shop.builds(1), shop.builds(2)) == (2, 1)
    assert len(evaluations(instance, "clean_orders", "min_pass_rate")) == 3
    assert shop.day_states(instance, "sales") == ([2], [1])


@pytest.mark.slow
def test_the_checks_alone_judge_the_newest_stored_days(shop, instance, monkeypatch):
    monkeypatch.setattr("cityflow_dq.orchestration.step.RECHECKED_PARTITIONS", 2)
    shop.drop(1), shop.drop(2), shop.drop(3)
    shop.materialize(instance, day_range(1, 3))
    shop.write_contract(min_pass_rate=0.9)
    checks = [
        ("clean_orders", "min_pass_rate"),
        ("clean_orders", "no_stale_days"),
        ("clean_orders", "no_open_incidents"),
        ("clean_orders", "no_waiting_builds"),
        ("shops", "shops_key_is_unique"),
    ]
    result = shop.materialize(instance, checks=checks)
    assert not result.success
    assert not result.get_asset_materialization_events()
    shown = {(each.partition, each.check_name) for each in result.get_asset_check_evaluations()}
    reports = [json.loads(path.read_text()) for path in shop.home.glob("builds/day=*/*/report.json")]
    assert {each for each in shown if each[0] or each[1].startswith("shops")} == {
        (None if each["asset"] == "shops" else report["day"], each["name"])
        for report in reports
        for each in report["results"]
        if report["run_id"] == result.run_id
    }
    assert shop.check_states(instance, "clean_orders", "min_pass_rate") == {
        "SUCCEEDED": [1],
        "FAILED": [2, 3],
    }
    assert shop.day_states(instance, "clean_orders") == ([1, 2, 3], [])


@pytest.mark.slow
def test_a_bad_lookup_stops_only_the_summary(shop, instance):
    shop.drop(1)
    (shop.source / "shops.csv").write_text("shop,city\n1,Cork\n1,Lyon\n")
    assert "shops_key_is_unique" in failure_of(shop.materialize(instance, FIRST))
    assert shop.day_states(instance, "clean_orders") == ([1], [])
    assert shop.day_states(instance, "sales") == ([], [1])
    assert not materializations(instance, "shops")
    assert [each.passed for each in evaluations(instance, "shops", "shops_key_is_unique")] == [False]

    (shop.source / "shops.csv").write_text("shop,city\n1,Cork\n")
    assert shop.materialize(instance, assets=["shops"]).success
    assert values(materializations(instance, "shops")[0])["dagster/row_count"] == 1


@pytest.mark.slow
def test_waived_and_unevaluated_results_say_so_and_raise_no_alarm(shop, instance):
    waiver = {
        "check": "min_pass_rate",
        "days": "2024-03-01",
        "reason": "refund day",
        "owner": "Ann",
        "expires": date.max,
    }
    shop.write_contract(waivers=[waiver], checks=CONTRACT["checks"] | {"volume": {"kind": "volume"}})
    shop.drop(1, BLOCKED)
    assert shop.materialize(instance, FIRST).success
    [waived], [unevaluated] = (
        evaluations(instance, "clean_orders", "min_pass_rate"),
        evaluations(instance, "raw_orders", "volume"),
    )
    assert (
        waived.passed and waived.description.startswith("**WAIVED**") and "refund day" in waived.description
    )
    assert unevaluated.passed and unevaluated.description.startswith("**NOT EVALUATED**")
    assert (values(waived)["status"], values(unevaluated)["status"]) == ("waived", "not_evaluated")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tags", "message"),
    [
        (day_range(1, 2), "2024-03-02 has no source: No file in"),
        (day_range(1, 31), "2024-03-02 to 2024-03-31 has no source: No file in"),
        (None, "Choose one or more days"),
    ],
)
def test_a_run_that_cannot_be_done_says_why(shop, instance, tags, message):
    shop.drop(1)
    assert message in failure_of(shop.materialize(instance, tags))


@pytest.mark.slow
def test_with_no_source_and_no_network_a_run_says_what_to_do(tmp_path, instance):
    contract = CONTRACT | {"lookups": {}, "summaries": {}}
    place = f"http://127.0.0.1:{free_port()}/{{year}}-{{month}}.csv"
    defs = build_definitions(Contract(**contract, source={"place": place}), home=tmp_path)
    job = defs.resolve_job_def("orders_daily_job")
    message = failure_of(job.execute_in_process(instance=instance, tags=FIRST, raise_on_error=False))
    assert "CITYFLOW_SOURCE" in message and "cityflow-dq demo" in message


def test_a_secret_reaches_no_event(shop, instance, monkeypatch):
    monkeypatch.setenv("DROPS", str(shop.source / "hunter2"))
    job = shop.definitions(source="${DROPS}").resolve_job_def("orders_daily_job")
    result = job.execute_in_process(instance=instance, tags=FIRST, raise_on_error=False)
    assert "${DROPS}" in failure_of(result)
    assert "hunter2" not in str(instance.all_logs(result.run_id))


def test_a_finding_is_drawn_in_its_checks_metadata():
    distribution = Distribution(labels=["0", "1"], today=[1, 0], usual=[0.4, 0.6])
    finding = Finding(column="tip", measure="zeros", message="tip is *zero*", distribution=distribution)
    result = Result(
        name="columns_as_usual", asset="raw", dimension="validity", status="warn", findings=[finding]
    )
    monthly = load_contract("yellow").model_copy(update={"partition": "month"})
    text = result_fields(monthly, result)["metadata"]["findings"].value
    assert text.startswith(r"tip is \*zero\*")
    assert b">this month</text>" in base64.b64decode(re.search(r"base64,(.*)\)", text)[1])


@pytest.mark.slow
def test_a_contract_without_a_time_column_is_one_table(shop, instance):
    shop.write_contract(time_column=None, summaries={})
    shop.write("orders.csv", {date(2024, 3, 1): (1, 2, -3)})
    assert shop.definitions().resolve_assets_def("clean_orders").partitions_def is None
    assert shop.materialize(instance).success
    [clean] = materializations(instance, "clean_orders")
    assert (clean.partition, values(clean)["dagster/row_count"]) == (None, 2)


@pytest.mark.slow
def test_the_resource_sets_duckdb_and_dask(shop, instance, tmp_path):
    duckdb = DuckDBResource(database=":memory:", connection_config={"threads": 1})
    resource = shop.definitions(duckdb=duckdb).resources["cityflow"]
    with resource.connect(tmp_path / "spill") as con:
        settings = ", ".join(
            f"current_setting('{name}')"
            for name in ("threads", "temp_directory", "autoinstall_known_extensions")
        )
        assert one_row(con, f"SELECT {settings}") == (1, str(tmp_path / "spill"), False)
    shop.drop(1)
    job = shop.definitions(dask_address="nonsense://127.0.0.1").resolve_job_def("orders_daily_job")
    assert "Dask scheduler" in failure_of(
        job.execute_in_process(instance=instance, tags=FIRST, raise_on_error=False)
    )


@pytest.mark.slow
def test_the_orders_example_blocks_an_id_published_the_day_before(tmp_path, instance):
    project = shutil.copytree(
        ROOT / "examples" / "orders",
        tmp_path / "orders",
        ignore=shutil.ignore_patterns("cityflow_home", ".*"),
    )
    spec = importlib.util.spec_from_file_location("shop_definitions", project / "definitions.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    everything = Definitions(jobs=[define_asset_job("everything", AssetSelection.all())])
    job = Definitions.merge(module.defs, everything).resolve_job_def("everything")

    def run(day):
        return job.execute_in_process(instance=instance, partition_key=day, raise_on_error=False)

    assert run("2025-03-01").success
    assert "order_id_is_unique" in failure_of(run("2025-03-02"))
    assert run("2025-03-03").success
    assert [each.partition for each in materializations(instance, ["shop", "clean_orders"])] == [
        "2025-03-01",
        "2025-03-03",
    ]
    assert (
        "| 1004 |" in values(evaluations(instance, ["shop", "raw_orders"], "order_id_is_unique")[1])["sample"]
    )
    # The shop's own asset ran after each good day, in the same run, and not after the blocked one.
    assert [values(each)["revenue"] for each in materializations(instance, "revenue_to_date")] == [
        180.5,
        300.0,
    ]
