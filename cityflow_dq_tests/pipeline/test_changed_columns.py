"""Stored days stay whole when a contract renames, widens or adds a column."""

import duckdb
import pandas as pd
import pytest
from deltalake import DeltaTable

from cityflow_dq.store.columns import with_present_columns
from cityflow_dq.store.records import Catalog
from cityflow_dq_tests.sales import CONTRACT, ONE, TWO, sale, sales
from cityflow_dq_tests.trips import statuses

RENAMED = CONTRACT.replace("amount: number", "price: {type: number, aliases: [amount]}").replace(
    "column: amount", "column: price"
)


@pytest.mark.slow
def test_a_renamed_column_applies_to_days_whose_files_are_archived(shop):
    archived = shop.write(sales(ONE, 1, 2), f"sales_{ONE}.csv")
    shop.run()
    archived.unlink()
    shop.base = RENAMED
    shop.extend()
    shop.write([{"id": 0, "at": f"{TWO} 10:00:00", "price": 3}], f"sales_{TWO}.csv")
    assert statuses(shop.ran()) == {"03": "published", "04": "published"}
    assert sorted(pd.read_parquet(shop.home / "data/clean_sales")["price"]) == [1, 2, 3]
    assert shop.count("builds") == len(shop.run()) + 1


@pytest.mark.slow
def test_a_held_days_values_are_served_under_the_new_name_and_type(shop, tmp_path):
    lake, clean = tmp_path / "lake", shop.home / "data/clean_sales"
    for amount in (1, 100):
        shop.write([*sales(ONE, amount), *sales(TWO, 5)])
        shop.run()
    shop.cli("rollback", ONE, "--reason", "sent in cents")
    assert shop.cli("run", "--publish-to", f"delta://{lake}").exit_code == 0
    served = clean / f"day={ONE}/data.parquet"
    [built] = [path for path in shop.home.glob("builds/*/*/*.parquet") if path.samefile(served)]
    content = built.read_bytes()
    shop.contract.write_text(RENAMED)
    assert shop.cli("run").exit_code == 0
    prices = "SELECT price FROM clean_sales ORDER BY day"
    with duckdb.connect(shop.home / "warehouse.duckdb", read_only=True) as con:
        assert con.execute(prices).fetchall() == shop.sql(prices) == [(1,), (5,)]
    delivered = pd.concat(map(pd.read_parquet, DeltaTable(lake / "clean_sales").file_uris()))
    assert sorted(delivered["price"]) == [1, 5]
    shop.contract.write_text(RENAMED.replace("id: integer", "id: text"))
    shop.ran()
    assert pd.read_parquet(clean)[["id", "price"]].to_numpy().tolist() == [["0", 1], ["0", 5]]
    assert (built.read_bytes(), "damaged" in shop.cli("status").output) == (content, False)
    shop.cli("erase", "price", "1", "--reason", "asked")
    assert list(pd.read_parquet(clean)["price"]) == [5]


@pytest.mark.slow
def test_a_blocked_days_renamed_key_is_still_served_and_not_published_twice(shop):
    unique = "checks: {once: {kind: unique, column: amount, scope: dataset}}\n"
    shop.contract.write_text(CONTRACT + unique)
    shop.write(sales(ONE, 1), f"sales_{ONE}.csv")
    shop.run()
    shop.write(sales(ONE, "x"), f"sales_{ONE}.csv")
    shop.write(sales(TWO, 1), f"sales_{TWO}.csv")
    shop.contract.write_text(RENAMED + unique.replace("amount", "price"))
    assert statuses(shop.ran()) == {"03": "blocked", "04": "blocked"}
    assert list(pd.read_parquet(shop.home / "data/clean_sales")["price"]) == [1]


def test_a_column_keeps_its_type_if_the_new_one_would_change_a_value():
    catalog = Catalog(
        contract="",
        time_column=None,
        raw="raw",
        row_tables=["raw"],
        daily=[],
        columns={"raw": {"code": "BIGINT", "size": "BIGINT", "added": "DATE"}},
    )
    with duckdb.connect() as con:
        rows = with_present_columns(con, catalog, "raw", "(SELECT '007' AS code, '7' AS size)")
        assert con.execute(f"FROM {rows}").fetchall() == [("007", 7, None)]


@pytest.mark.slow
def test_a_new_column_is_required_only_since_its_day_and_a_wider_type_reaches_archived_days(shop):
    archived = shop.write(sales(ONE, 1), f"sales_{ONE}.csv")
    shop.run()
    archived.unlink()
    shop.write([sale(TWO, till="a")], f"sales_{TWO}.csv")
    shop.contract.write_text(CONTRACT.replace("amount: number", "amount: number, till: text"))
    assert "`since`" in shop.ran()[ONE].result("schema").message
    added = f"id: number, till: {{type: text, nullable: false, since: {TWO}}}"
    shop.contract.write_text(CONTRACT.replace("id: integer", added))
    assert shop.cli("run").exit_code == 0
    stored = pd.read_parquet(shop.home / "data/clean_sales")
    assert (stored["id"].dtype, list(stored["till"].isna())) == (float, [True, False])
