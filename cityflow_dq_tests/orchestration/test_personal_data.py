"""Erased and expired rows, where Dagster lands the source and its sensors ask for runs."""

import dagster as dg
import pandas as pd
import pytest

from cityflow_dq import build_definitions
from cityflow_dq.actions.erase import erase
from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq_tests.orchestration.orders import day_range
from cityflow_dq_tests.orchestration.ticks import Ticks
from cityflow_dq_tests.people import NAME, People, hers, holders, visit
from cityflow_dq_tests.sales import ONE, TWO

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("given", ["frame", "file"])
def test_an_erased_person_leaves_what_is_landed_and_is_still_counted(tmp_path, instance, given):
    people, rows = People(tmp_path), [visit(ONE, 1), hers(ONE, 2), hers(TWO, 3), hers("2025-03-09", 4)]

    @dg.asset
    def export():
        return pd.DataFrame(rows) if given == "frame" else str(people.write(rows, "sales.csv"))

    days = dg.DailyPartitionsDefinition(start_date=ONE, end_date="2025-03-10")
    ours = build_definitions(people.contract, home=people.home, source=export, partitions_def=days)
    store = dg.FilesystemIOManager(base_dir=str(tmp_path / "values"))
    defs = dg.Definitions.merge(ours, dg.Definitions(assets=[export], resources={"io_manager": store}))

    def materialize():
        tags = {"dagster/asset_partition_range_start": ONE, "dagster/asset_partition_range_end": TWO}
        assert (
            defs.resolve_implicit_global_asset_job_def()
            .execute_in_process(instance=instance, tags=tags)
            .success
        )
        return people.sql("SELECT status, total_rows, erased_rows FROM days ORDER BY day")

    materialize()
    assert holders(people.home / "landing")
    erase(open_dataset(people.home), "name", NAME, "asked", "ann")
    assert holders(people.home) == []
    rows += [hers(ONE, 5), visit(ONE, 6)]
    assert materialize() == [("published", 2, 2), ("published", 0, 1)]
    assert holders(people.home) == []
    status = dataset_status(open_dataset(people.home), [ONE, TWO])
    assert [plan.status for plan in status.plans] == ["published"] * 2
    assert "2 raw + 2 erased" in status.report(status.plans[0]).result("file_reconciles").message


def test_no_sensor_or_schedule_asks_for_an_expired_partition(shop, instance):
    shop.write_contract(retain_days=30)
    shop.drop(1)
    assert shop.materialize(instance, day_range(1, 1)).success
    assert shop.dataset.home.state().partitions["2024-03-01"].expired
    shop.drop(1, (8, 9))
    shop.write_contract(retain_days=30, min_pass_rate=0.1)
    ticks = Ticks(shop, instance)
    assert ticks.sensor().run_requests == ticks.schedule().run_requests == []
    assert ticks.sensor("orders_status_sensor").run_requests == []
    assert shop.day_states(instance, "clean_orders") == ([1], [])


def test_an_asset_that_loads_an_expired_partition_is_told_so(shop, instance):
    shop.write_contract(retain_days=30)
    shop.drop(1)
    assert shop.materialize(instance, day_range(1, 1)).success
    with pytest.raises(dg.Failure, match="2024-03-01: expired by retain_days"):
        shop.definitions().load_asset_value("clean_orders", partition_key="2024-03-01")
