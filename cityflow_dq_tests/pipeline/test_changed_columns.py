"""Stored days stay whole when a contract renames, widens or adds a column."""

import duckdb
import pandas as pd
import pytest

from cityflow_dq_tests.sales import CONTRACT, ONE, TWO, sale, sales
from cityflow_dq_tests.trips import statuses

RENAMED = CONTRACT.replace("amount: number", "price: {type: number, aliases: [amount]}").replace(
    "column: amount", "column: price"
)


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
def test_the_views_give_a_held_days_values_under_the_new_name(shop):
    for amount in (1, 100):
        shop.write([*sales(ONE, amount), *sales(TWO, 5)])
        shop.run()
    shop.cli("rollback", ONE, "--reason", "sent in cents")
    shop.contract.write_text(RENAMED)
    shop.ran()
    prices = "SELECT price FROM clean_sales ORDER BY day"
    with duckdb.connect(shop.home / "warehouse.duckdb", read_only=True) as con:
        assert con.execute(prices).fetchall() == shop.sql(prices) == [(1,), (5,)]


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
