"""Rollbacks, withdrawals and destinations, as Dagster sees them."""

import dagster as dg
import pandas as pd
import pytest

from cityflow_dq.actions.rollback import roll_back
from cityflow_dq.orchestration.launch import run_partitions
from cityflow_dq_tests.orchestration.orders import GOOD, day_range, march
from cityflow_dq_tests.orchestration.recorded import failure_of, materializations, observations, values
from cityflow_dq_tests.orchestration.ticks import Ticks

[DAY] = march(1)


def amounts(shop):
    return list(shop.definitions().load_asset_value("clean_orders", partition_key=str(DAY))["amount"])


@pytest.mark.slow
def test_the_command_line_records_a_rollback_and_a_withdrawal(shop):
    for sent in (GOOD, (1, 2)):
        shop.drop(1, sent)
        run_partitions(shop.dataset, None)
    roll_back(shop.dataset, str(DAY), "sent in error", "ann")
    run_partitions(shop.dataset, [str(DAY)])
    with shop.instance() as instance:
        *earlier, restored = materializations(instance, "clean_orders")
        assert restored.tags["dagster/data_version"] not in {
            each.tags["dagster/data_version"] for each in earlier
        }
        assert values(restored)["rolled_back"] == "by ann: sent in error"
        assert amounts(shop) == [5, 6, 7]

        roll_back(shop.dataset, str(DAY), "all wrong", "ann", withdraw=True)
        assert [report.status for report in run_partitions(shop.dataset, [str(DAY)]).reports] == ["withdrawn"]
        run_partitions(shop.dataset, None)
        assert len(instance.get_runs()) == 4
        assert len(materializations(instance, "clean_orders")) == 3
        assert shop.day_states(instance, "sales") == shop.day_states(instance, "clean_orders") == ([], [1])
        assert "withdrawn by ann: all wrong" in values(observations(instance, "sales")[0])["not_published"]
        ticks = Ticks(shop, instance)
        assert ticks.sensor().run_requests == ticks.schedule().run_requests == []
    with pytest.raises(dg.Failure, match="withdrawn by ann"):
        amounts(shop)


@pytest.mark.slow
def test_the_status_sensor_records_a_rollback_that_was_made_elsewhere(shop, instance):
    for sent in (GOOD, (1, 2)):
        shop.drop(1, sent)
        shop.materialize(instance, day_range(1, 1))
    roll_back(shop.dataset, str(DAY), "sent in error", "ann")
    ticks = Ticks(shop, instance)
    assert ticks.sensor().run_requests == []
    ticks.status(), ticks.status()
    assert [values(each)["dagster/row_count"] for each in materializations(instance, "clean_orders")] == [
        3,
        2,
        3,
    ]


@pytest.mark.slow
def test_a_destination_that_is_behind_fails_the_run_and_the_sensor_catches_up(shop, instance, tmp_path):
    deltalake = pytest.importorskip("deltalake")
    shop.drop(1)
    (lake := tmp_path / "lake").write_text("a file is in the way")
    ticks = Ticks(shop, instance, publish_to=f"delta://{lake}")
    job = ticks.repository.get_job("orders_daily_job")
    assert "lake" in failure_of(
        job.execute_in_process(instance=instance, tags=day_range(1, 1), raise_on_error=False)
    )
    assert shop.day_states(instance, "sales") == ([1], [])
    lake.unlink()
    ticks.launch(ticks.sensor())
    assert len(pd.read_parquet(deltalake.DeltaTable(lake / "clean_orders").file_uris())) == 3
    assert len(materializations(instance, "sales")) == 1
    assert "up to date" in ticks.sensor().skip_message


@pytest.mark.slow
def test_materialising_with_force_does_not_end_a_withdrawal(shop, instance):
    shop.drop(1)
    shop.materialize(instance, day_range(1, 1))
    roll_back(shop.dataset, str(DAY), "all wrong", "ann", withdraw=True)
    shop.materialize(
        instance, day_range(1, 1), run_config={"ops": {"orders_assets": {"config": {"force": True}}}}
    )
    assert (shop.builds(1), shop.published("clean_orders")) == (2, [])
