"""Checks with a history on a user's own asset, of which no row is stored."""

import shutil

import dagster as dg
import duckdb
import pandas as pd
import pytest
from dagster.components.testing import create_defs_folder_sandbox
from dagster_duckdb import DuckDBResource

from cityflow_dq import CityFlowComponent, build_definitions, contract_checks
from cityflow_dq_tests.orchestration.orders import MARCH, day_range
from cityflow_dq_tests.orchestration.recorded import failure_of
from cityflow_dq_tests.orchestration.test_lengths import statuses, write_contract
from cityflow_dq_tests.orchestration.test_neighbours import ONE_RUN, merged, run

UNIQUE = {"id_is_unique": {"kind": "unique", "columns": ["id"], "scope": "dataset"}}
ONE, TWO = "2024-03-01", "2024-03-02"


def orders_on(ids_by_day):
    rows = [(each, pd.Timestamp(day)) for day, ids in ids_by_day.items() for each in ids]
    return pd.DataFrame(rows, columns=["id", "at"])


def write_table(file, ids_by_day):
    with duckdb.connect(file) as con:
        con.register("given", orders_on(ids_by_day))
        con.execute("CREATE OR REPLACE TABLE orders AS FROM given")


def went_on(result):
    return bool(result.asset_materializations_for_node("mart"))


@pytest.mark.slow
def test_a_key_that_two_days_of_a_table_share_stops_what_is_downstream_until_it_is_mended(
    shop, instance, tmp_path
):
    file, rows = tmp_path / "shop.duckdb", {ONE: [1, 2], TWO: [2, 3]}

    @dg.asset
    def orders() -> None:
        write_table(file, rows)

    @dg.asset(deps=[orders])
    def mart() -> None: ...

    checks = contract_checks(
        write_contract(shop.contract, checks=UNIQUE), orders, home=shop.home, table="orders"
    )
    resources = {"duckdb": DuckDBResource(database=str(file))}
    defs = dg.Definitions([orders, mart], asset_checks=[checks], resources=resources)
    assert "volume" in {key.name for key in checks.check_keys}
    result = run(defs, instance)
    assert f"{TWO} is blocked by id_is_unique" in failure_of(result)
    assert not went_on(result)
    rows[TWO] = [4, 3]
    assert went_on(run(defs, instance))
    assert statuses(shop.home) == {ONE: "published", TWO: "published"}
    assert not list(shop.home.rglob("*.parquet"))


@pytest.mark.slow
def test_each_day_of_a_range_of_frames_gets_its_own_results(shop, instance):
    class Days(dg.IOManager):
        def handle_output(self, context, obj): ...

        def load_input(self, context):
            if not context.has_asset_partitions:
                return pd.DataFrame({"id": [1, 2, 3]})
            [day] = context.asset_partition_keys
            return orders_on({day: {ONE: [1, 2], TWO: [3, 9]}[day]})

    @dg.asset(partitions_def=MARCH, backfill_policy=ONE_RUN)
    def orders() -> None: ...

    @dg.asset
    def known_ids() -> None: ...

    @dg.asset(partitions_def=MARCH, deps=[orders], backfill_policy=ONE_RUN)
    def mart() -> None: ...

    write_contract(
        shop.contract,
        store_rows=False,
        lookups={"known": {"key": "id", "columns": {"id": "integer"}}},
        checks={"is_known": {"kind": "foreign_key", "lookup": "known", "columns": ["id"]}} | UNIQUE,
    )
    ours = build_definitions(shop.contract, home=shop.home, source=orders, lookups={"known": known_ids})
    defs = merged(ours, orders, known_ids, mart, io_manager=Days())
    assert {key.path[0] for key in defs.resolve_asset_graph().get_all_asset_keys()} == {
        "orders",
        "known_ids",
        "mart",
    }
    result = run(defs, instance, day_range(1, 2))
    assert not went_on(result)
    assert shop.check_states(instance, "orders", "is_known") == {"SUCCEEDED": [1], "FAILED": [2]}
    assert went_on(run(defs, instance, {"dagster/partition": ONE}))
    assert not list(shop.home.rglob("*.parquet"))


@pytest.mark.slow
def test_the_component_watches_a_partition_of_a_table(shop, instance, tmp_path):
    write_table(file := tmp_path / "shop.duckdb", {ONE: [1, 2], TWO: [3, 3], "2024-04-01": [4]})
    attributes = {
        "contract": "orders.yaml",
        "source_asset": "orders",
        "table": f"duckdb://{file}?table=orders",
        "home": str(shop.home),
        "partitions_def": {"type": "daily", "start_date": ONE, "end_date": "2024-04-01"},
    }
    write_contract(shop.contract, checks={"id_is_unique": {"kind": "unique", "columns": ["id"]}})
    with create_defs_folder_sandbox() as sandbox:
        document = {"type": "cityflow_dq.CityFlowComponent", "attributes": attributes}
        folder = sandbox.scaffold_component(CityFlowComponent, defs_yaml_contents=document)
        shutil.copy(shop.contract, folder)
        with sandbox.load_component_and_build_defs(defs_path=folder) as (_, defs):
            defs = merged(defs, dg.asset(name="orders", partitions_def=MARCH)(lambda: None))
            assert [run(defs, instance, {"dagster/partition": day}).success for day in (ONE, TWO)] == [
                True,
                False,
            ]
    assert shop.check_states(instance, "orders", "id_is_unique") == {"SUCCEEDED": [1], "FAILED": [2]}
