"""A contract's checks on an asset that the user already has."""

import dagster as dg
import pandas as pd
import pytest
from dagster_duckdb import DuckDBResource

from cityflow_dq import Contract, contract_checks
from cityflow_dq_tests.orchestration.recorded import failure_of, values

CONTRACT = Contract(
    name="orders",
    time_column="at",
    columns={"id": "integer", "at": "timestamp", "amount": "number"},
    checks={
        "id_is_unique": {"kind": "unique", "columns": ["id"]},
        "amount_is_positive": {"expect": "amount > 0", "quarantine": True},
        "volume": {"kind": "volume"},
    },
)


def run(orders, checks, **options):
    @dg.asset(deps=[orders])
    def invoices(): ...

    result = dg.materialize([orders, checks, invoices], raise_on_error=False, **options)
    found = {each.check_name: each for each in result.get_asset_check_evaluations()}
    return result, found, bool(result.asset_materializations_for_node("invoices"))


@pytest.mark.parametrize(
    ("ids", "amounts", "not_passed", "goes_on"),
    [
        ([1, 2, 3], [5, 6, 7], {}, True),
        ([1, 2, 3], [5, 6, -7], {"amount_is_positive": "WARN"}, True),
        ([1, 2, 2], [5, 6, 7], {"id_is_unique": "ERROR"}, False),
    ],
)
def test_a_dataframe_asset(ids, amounts, not_passed, goes_on):
    @dg.asset
    def orders():
        return pd.DataFrame({"id": ids, "at": pd.Timestamp("2024-03-01"), "amount": amounts})

    checks = contract_checks(CONTRACT, orders)
    _, found, went_on = run(orders, checks)
    assert found.keys() == {key.name for key in checks.check_keys}
    assert {name: each.severity.value for name, each in found.items() if not each.passed} == not_passed
    assert went_on == goes_on


@pytest.mark.slow
@pytest.mark.parametrize(("day", "rows", "goes_on"), [("2024-03-01", 2, True), ("2024-03-02", 3, False)])
def test_a_partitioned_table_behind_dagster_duckdb(tmp_path, day, rows, goes_on):
    @dg.asset(partitions_def=dg.DailyPartitionsDefinition("2024-03-01"))
    def orders(duckdb: DuckDBResource):
        with duckdb.get_connection() as con:
            con.execute("""CREATE SCHEMA shop; CREATE TABLE shop."my orders" AS
                SELECT id, TIMESTAMP '2024-03-01' + to_hours(hour) AS "at", 5 AS amount
                FROM (VALUES (1, 0), (2, 23), (3, 24), (3, 25), (4, 47), (5, 48)) t(id, hour)""")

    resources = {"duckdb": DuckDBResource(database=str(tmp_path / "own.duckdb"))}
    checks = contract_checks(CONTRACT, orders, table="shop.my orders")
    _, found, went_on = run(orders, checks, resources=resources, partition_key=day)
    unique = found["id_is_unique"]
    assert (unique.partition, values(unique)["evaluated_rows"]) == (day, rows)
    assert unique.passed == went_on == goes_on


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "table", "message"),
    [
        (pd.DataFrame({"id": [1]}), None, "schema: "),
        ([1, 2], None, "gave list, not a pandas DataFrame"),
        (None, "absent", 'Cannot read the table "absent"'),
    ],
)
def test_what_cannot_be_judged_stops_the_run_with_the_cause(value, table, message):
    @dg.asset
    def orders():
        return value

    resources = {"duckdb": DuckDBResource(database=":memory:")}
    result, _, went_on = run(orders, contract_checks(CONTRACT, "orders", table=table), resources=resources)
    assert message in failure_of(result)
    assert not went_on
