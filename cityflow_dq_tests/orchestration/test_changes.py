"""Dagster shows each partition as the home has it, whoever changed it."""

import time
from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.execution.backfill import PartitionBackfill

from cityflow_dq.actions.rollback import roll_back
from cityflow_dq.orchestration import backfills
from cityflow_dq.orchestration.launch import run_partitions
from cityflow_dq_tests.orchestration.orders import BLOCKED, GOOD, day_range, march
from cityflow_dq_tests.orchestration.recorded import failure_of
from cityflow_dq_tests.orchestration.ticks import Ticks

pytestmark = pytest.mark.slow
[DAY] = march(1)
UNIQUE = {"one_of_each": {"kind": "unique", "columns": ["amount"], "scope": "dataset"}}


def test_a_withdrawal_from_another_instance_turns_the_day_red_once(shop, instance):
    shop.drop(1), shop.drop(2)
    shop.materialize(instance, day_range(1, 2))
    roll_back(shop.dataset, str(DAY), "all wrong", "ann", withdraw=True)
    ticks = Ticks(shop, instance)
    ticks.status(), ticks.status()
    assert shop.day_states(instance, "sales") == shop.day_states(instance, "clean_orders") == ([2], [1])
    assert (shop.day_states(instance, "raw_orders"), len(instance.get_runs())) == (([1, 2], []), 2)


def test_days_that_another_instance_built_are_shown_as_they_are(shop, instance):
    shop.drop(1), shop.drop(2, BLOCKED), shop.drop(3)
    shop.materialize(dg.DagsterInstance.ephemeral(), day_range(1, 3))
    ticks = Ticks(shop, instance)
    ticks.status(), ticks.status()
    assert (shop.day_states(instance, "clean_orders"), len(instance.get_runs())) == (([1, 3], [2]), 2)


def test_recording_leaves_the_code_servers_output_alone(shop, tmp_path):
    shop.drop(1)
    run_partitions(shop.dataset, None)
    with dg.instance_for_test(temp_dir=str(tmp_path)) as stock:
        Ticks(shop, stock).status()
        assert shop.day_states(stock, "clean_orders") == ([1], [])
        assert not list(tmp_path.rglob("*.out"))


def test_blocked_days_before_the_first_partition_show_as_failed(shop, instance):
    shop.drop(5)
    ticks = Ticks(shop, instance)
    shop.drop(1, BLOCKED), shop.drop(2)
    ticks.launch(ticks.sensor())
    assert shop.day_states(instance, "clean_orders") == ([2, 5], [1])


def test_a_day_that_a_half_copied_file_blocked_does_not_stay_red(shop, instance):
    whole = shop.write("orders_2024-03.csv", dict.fromkeys(march(1, 2), GOOD))
    shop.materialize(instance, day_range(1, 2))
    content = whole.read_bytes()
    whole.write_bytes(content[:10])
    shop.materialize(instance, day_range(1, 4))
    assert shop.day_states(instance, "clean_orders")[1] == [1, 2, 3, 4]
    whole.write_bytes(content)
    assert shop.materialize(instance, day_range(1, 2)).success
    assert shop.day_states(instance, "clean_orders") == ([1, 2], [])
    assert "FAILED" not in shop.check_states(instance, "raw_orders", "schema")


def test_a_day_that_another_days_run_frees_turns_green(shop, instance):
    shop.write_contract(checks=UNIQUE)
    shop.drop(1, [5]), shop.drop(2, [5])
    shop.materialize(instance, day_range(2, 2))
    assert "If 2024-03-02 is at fault, withdraw it" in failure_of(shop.materialize(instance, day_range(1, 1)))
    shop.drop(2, [6])
    assert shop.materialize(instance, day_range(2, 2)).success
    assert shop.day_states(instance, "clean_orders") == ([1, 2], [])


def test_a_backfills_run_waits_for_the_earlier_day(shop, instance, monkeypatch):
    shop.write_contract(checks=UNIQUE)
    shop.drop(1, [5]), shop.drop(2, [5])
    backfill = PartitionBackfill.from_asset_partitions(
        backfill_id="b",
        asset_graph=shop.definitions().resolve_asset_graph(),
        partition_names=["2024-03-01", "2024-03-02"],
        asset_selection=[dg.AssetKey("raw_orders")],
        backfill_timestamp=time.time(),
        tags={},
        dynamic_partitions_store=instance,
        all_partitions=False,
        title=None,
        description=None,
        run_config=None,
    )
    instance.add_backfill(backfill)
    meanwhile = SimpleNamespace(
        monotonic=time.monotonic, sleep=lambda _: run_partitions(shop.dataset, [str(DAY)])
    )
    monkeypatch.setattr(backfills, "time", meanwhile)
    shop.materialize(instance, day_range(2, 2) | {"dagster/backfill": "b"})
    assert shop.published("clean_orders") == [1]


def test_executing_one_assets_checks_does_not_fail_for_anothers(shop, instance):
    shop.drop(1, BLOCKED)
    shop.materialize(instance, day_range(1, 1))
    assert shop.materialize(instance, checks=[("raw_orders", "schema")]).success
    assert not shop.materialize(instance, checks=[("clean_orders", "min_pass_rate")]).success
