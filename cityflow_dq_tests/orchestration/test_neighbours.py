"""A dataset between a user's own assets: what it follows, reads and feeds."""

import shutil
from pathlib import Path

import dagster as dg
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dagster.components.testing import create_defs_folder_sandbox

from cityflow_dq import CityFlowComponent
from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq_tests.orchestration.orders import BLOCKED, GOOD, MARCH, Shop, day_range, march
from cityflow_dq_tests.orchestration.recorded import failure_of, materializations
from cityflow_dq_tests.orchestration.ticks import Ticks

ONE_RUN = dg.BackfillPolicy.single_run()


def merged(defs, *assets, **resources):
    return dg.Definitions.merge(defs, dg.Definitions(assets=assets, resources=resources))


def run(defs, instance, tags=None, only=None):
    selection = only and [dg.AssetKey(name) for name in only]
    job = defs.resolve_implicit_global_asset_job_def()
    return job.execute_in_process(
        instance=instance, tags=tags, asset_selection=selection, raise_on_error=False
    )


def frame(*days, amounts=GOOD):
    rows = [
        (day * 100 + n, pd.Timestamp(2024, 3, day, 10), 1, x) for day in days for n, x in enumerate(amounts)
    ]
    return pd.DataFrame(rows, columns=["id", "at", "shop", "amount"])


def test_one_run_goes_from_a_dep_to_a_mart_on_the_users_own_partitions(shop, instance):
    days, seen = dg.DailyPartitionsDefinition(start_date="20240301", fmt="%Y%m%d"), []

    @dg.asset(partitions_def=days)
    def zz_export(context) -> None:
        shop.drop(day := int(context.partition_key[-2:]), GOOD if day == 1 else BLOCKED)

    @dg.asset(partitions_def=days)
    def mart(clean_orders: pd.DataFrame, sales: pd.DataFrame, shops: pd.DataFrame) -> None:
        seen.append((list(clean_orders.amount), sales.revenue.sum(), len(shops)))

    defs = merged(shop.definitions(deps=[zz_export], partitions_def=days), zz_export, mart)
    assert run(defs, instance, {"dagster/partition": "20240301"}).success
    assert "min_pass_rate" in failure_of(run(defs, instance, {"dagster/partition": "20240302"}))
    assert seen == [([5, 6, 7], 18, 2)]
    assert [each.partition for each in materializations(instance, "clean_orders")] == ["20240301"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Days 1 and 2 are published, 3 is blocked, and 4 was published and is now blocked."""
    shop = Shop(tmp_path_factory.mktemp("built"))
    shop.drop(1), shop.drop(2), shop.drop(3, BLOCKED), shop.drop(4)
    shop.materialize(None, day_range(1, 4))
    shop.drop(4, BLOCKED)
    shop.materialize(None, day_range(4, 4))
    return shop.definitions(partitions_def=MARCH)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("asset", "days", "expected"),
    [
        ("clean_orders", (1, 2), 6),
        ("clean_orders", None, 9),
        ("quarantine_orders", (3, 4), 4),
        ("clean_orders", (2, 3), "2024-03-03: blocked by min_pass_rate"),
        ("sales", (4, 4), "2024-03-04: blocked by min_pass_rate"),
        ("raw_orders", (4, 6), "2024-03-05 to 2024-03-06: not built yet"),
    ],
)
def test_a_later_run_loads_the_range_and_never_a_blocked_day(built, instance, asset, days, expected):
    seen = []

    @dg.asset(partitions_def=days and MARCH, ins={"rows": dg.AssetIn(asset)}, backfill_policy=ONE_RUN)
    def mart(rows: pd.DataFrame) -> None:
        seen.append(len(rows))

    result = run(merged(built, mart), instance, days and day_range(*days), ["mart"])
    assert seen == [expected] if result.success else not seen and expected in failure_of(result)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame, pa.Table, list[Path]])
def test_the_annotation_chooses_the_type(built, kind):
    value = built.load_asset_value("clean_orders", partition_key="2024-03-01", python_type=kind)
    rows = pl.read_parquet(value) if kind == list[Path] else value
    assert kind == list[Path] or isinstance(value, kind)
    assert list(pl.DataFrame(rows.collect() if kind is pl.LazyFrame else rows)["amount"]) == [5, 6, 7]


@pytest.mark.slow
def test_brackets_in_a_homes_path_do_not_load_another_homes_rows(tmp_path):
    shop = Shop(tmp_path / "shop[1]")
    shop.drop(1)
    shop.materialize(None, day_range(1, 1))
    [published] = (shop.home / "data" / "clean_orders").glob("*/*.parquet")
    (other := tmp_path / "shop1" / published.relative_to(shop.root)).parent.mkdir(parents=True)
    frame(1, amounts=[99]).to_parquet(other)
    rows = shop.definitions().load_asset_value("clean_orders", partition_key="2024-03-01")
    assert list(rows["amount"]) == [5, 6, 7]


@pytest.mark.slow
def test_an_eager_asset_fires_for_a_published_day_and_not_for_a_blocked_one(shop, instance):
    yesterday = shop.dataset.contract.now().date() - pd.Timedelta(days=1)
    shop.drop(yesterday, BLOCKED)
    ours = shop.definitions()
    days = ours.resolve_asset_graph().get(dg.AssetKey("clean_orders")).partitions_def
    eager = {"automation_condition": dg.AutomationCondition.eager(), "deps": ["clean_orders"]}
    marts = [
        dg.asset(name=name, partitions_def=of, **eager)(lambda: None)
        for name, of in [("a", days), ("b", None)]
    ]
    defs, cursor, requested = merged(ours, *marts), None, []
    for amounts in (None, BLOCKED, GOOD):
        if amounts:
            shop.drop(yesterday, amounts)
            shop.materialize(instance, {"dagster/partition": str(yesterday)})
        result = dg.evaluate_automation_conditions(defs, instance, cursor=cursor)
        cursor = result.cursor
        requested.append(result.total_requested)
    assert requested == [0, 0, 2]


class Warehouse(dg.IOManager):
    """Keeps one table, and gives the rows of the days that it is asked for, as a database's manager does."""

    table = None

    def handle_output(self, context, obj):
        self.table = pd.concat([self.table, obj])

    def load_input(self, context):
        return self.table[self.table["at"].dt.strftime("%Y-%m-%d").isin(context.asset_partition_keys)]


def from_asset(shop, source):
    return shop.definitions(source=source, lookups={"shops": shop.source / "shops.csv"})


@pytest.mark.slow
def test_a_daily_asset_is_the_source_for_a_range_and_the_sensor_follows_it(shop, instance):
    @dg.asset(partitions_def=MARCH, io_manager_key="warehouse", backfill_policy=ONE_RUN)
    def orders(context) -> pd.DataFrame:
        return frame(*(int(key[-2:]) for key in context.partition_keys))

    defs = merged(from_asset(shop, orders), orders, warehouse=Warehouse())
    assert run(defs, instance, day_range(1, 2)).success
    assert shop.published("sales") == [1, 2]
    ticks = Ticks(shop, instance, defs)
    assert "up to date" in ticks.sensor().skip_message
    run(defs, instance, day_range(3, 3), ["orders"])
    ticks.launch(ticks.sensor())
    assert shop.day_states(instance, "sales") == ([1, 2, 3], [])
    status = dataset_status(open_dataset(shop.home))
    assert {plan.partition: plan.status for plan in status.plans} == dict.fromkeys(
        map(str, march(1, 2, 3)), "published"
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["polars", "arrow", "paths", "wrong"])
def test_an_unpartitioned_asset_given_by_its_key_is_the_source(shop, instance, kind):
    @dg.asset
    def orders():
        if kind == "paths":
            return [shop.write(f"{day}.csv", {day: GOOD}) for day in march(1, 2)]
        return {"polars": pl.from_pandas, "arrow": pa.Table.from_pandas, "wrong": len}[kind](frame(1, 2))

    result = run(merged(from_asset(shop, dg.AssetKey("orders")), orders), instance, day_range(1, 2))
    if kind == "wrong":
        assert "orders gave int, not a pandas or Polars frame" in failure_of(result)
    else:
        assert [
            each.metadata["dagster/row_count"].value for each in materializations(instance, "clean_orders")
        ] == [3, 3]


@pytest.mark.slow
def test_a_partition_that_cannot_be_loaded_stops_no_other(shop, instance):
    @dg.asset(partitions_def=MARCH)
    def orders(context):
        return frame(1)

    defs = merged(from_asset(shop, orders), orders)
    run(defs, instance, {"dagster/partition": "2024-03-01"}, ["orders"])
    result = run(defs, instance, day_range(1, 2), ["raw_orders", "clean_orders"])
    assert failure_of(result).startswith("orders 2024-03-02 could not be loaded")
    assert shop.day_states(instance, "clean_orders") == ([1], [2])


@pytest.mark.slow
def test_a_component_needs_only_a_contract_and_a_source(shop, instance):
    with create_defs_folder_sandbox() as sandbox:
        attributes = {"contract": "orders.yaml", "source": "drops"}
        document = {"type": "cityflow_dq.CityFlowComponent", "attributes": attributes}
        folder = sandbox.scaffold_component(CityFlowComponent, defs_yaml_contents=document)
        shutil.copy(shop.contract, folder)
        shop.drop(1)
        shutil.copytree(shop.source, sandbox.project_root / "drops")
        with sandbox.load_component_and_build_defs(defs_path=folder) as (_, defs):
            assert run(defs, instance, day_range(1, 1)).success
        assert (sandbox.project_root / "cityflow_home" / "orders" / "warehouse.duckdb").exists()
