"""What is known to be doubtful stays out, what is missing is named, and old days outlast a changed contract."""

import pandas as pd
import pytest

from cityflow_dq_tests.daily_orders import text_of
from cityflow_dq_tests.sales import CONTRACT, ONE, THREE, TWO, Sales, sale, sales
from cityflow_dq_tests.trips import period, statuses


def test_a_file_of_mostly_strays_is_blocked(shop):
    path = shop.write([*sales(ONE, 1, 2), *sales("2024-06-01", *range(18))])
    reasons = shop.run()[ONE].reasons
    assert "source.late_days" in reasons[0] and "from: file_date" in reasons[0]
    assert (shop.count("clean_sales"), shop.cli("check", path).exit_code) == (0, 1)


@pytest.mark.parametrize("is_new", [False, True])
def test_a_monthly_file_that_was_seen_half_copied_leaves_no_blocked_day(shop, is_new):
    path = shop.write([*sales(ONE, 1), *sales(TWO, 2)])
    whole = path.read_bytes()
    if not is_new:
        shop.run()
    path.write_bytes(whole[:4])
    assert list(statuses(shop.run()).values()) == ["blocked"] * (31 if is_new else 2)
    path.write_bytes(whole)
    assert statuses(shop.run()) == statuses(shop.status()) == {"03": "published", "04": "published"}
    assert (shop.count("days"), len(list(shop.home.glob("reports/*/*.json"))), shop.amounts()) == (
        2,
        2,
        [1, 2],
    )


@pytest.mark.slow
def test_a_day_without_a_file_is_named(shop):
    for when in (ONE, THREE):
        shop.write(sales(when, 1), f"sales_{when}.csv")
    done = shop.cli("run")
    assert (done.exit_code, f"no rows for it: {TWO}" in done.stdout) == (0, True)
    assert [each["status"] for each in shop.json("status")["days"]] == ["published", "missing", "published"]
    shop.cli("report")
    assert f"not in the source: {TWO}" in text_of((shop.home / "health_report.html").read_text("utf-8"))


@pytest.mark.slow
def test_a_change_that_a_monitor_blocks_stays_blocked_until_it_is_expected(shop):
    shop.extend("monitors: {block: [amount]}")
    days = period("2025-01-01", "2025-02-25")
    amounts = {when: 100 if n >= len(days) - 14 else 1 for n, when in enumerate(days)}
    shop.write(
        [sale(when, n, amount=(2 + n % 7) * amounts[when]) for when in days for n in range(60)], "all.csv"
    )
    assert [each.status for each in shop.run().values()][-15:] == ["published", *["blocked"] * 14]
    assert shop.cli("release", "2025-02-12", "--reason", "this one is right").exit_code == 0
    assert shop.run("2025-02-12", force=True)["2025-02-12"].status == "published"
    assert shop.cli("ack", "columns_as_usual", "--expected", "--reason", "now in cents").exit_code == 0
    assert shop.cli("run").exit_code == 0
    assert shop.count("days WHERE status = 'published'") == len(days)


def test_a_renamed_column_applies_to_days_whose_files_are_archived(shop):
    archived = shop.write(sales(ONE, 1, 2), f"sales_{ONE}.csv")
    shop.run()
    archived.unlink()
    shop.base = CONTRACT.replace("amount: number", "price: {type: number, aliases: [amount]}")
    shop.base = shop.base.replace("column: amount", "column: price")
    shop.extend()
    shop.write([{"id": 0, "at": f"{TWO} 10:00:00", "price": 3}], f"sales_{TWO}.csv")
    assert statuses(shop.run()) == {"03": "published", "04": "published"}
    assert sorted(pd.read_parquet(shop.home / "data/clean_sales")["price"]) == [1, 2, 3]
    assert shop.count("builds") == len(shop.run()) + 1


def test_a_watched_table_keeps_only_its_results(tmp_path):
    shop = Sales(tmp_path, f"{CONTRACT}store_rows: false\n")
    shop.write([*sales(ONE, *range(20), "x"), sale("2009-01-01")])
    assert shop.run()[ONE].result("unreadable_value").status == "warn"
    shop.write(sales(ONE, 1))
    assert shop.run()[ONE].result("rows_kept").status == "fail"
    assert list(shop.home.rglob("*.parquet")) == []
    assert [shop.cli(*command).exit_code for command in (["explain", ONE], ["report"], ["status"])] == [
        0,
        0,
        0,
    ]
    assert "store_rows: false" in shop.cli("rollback", ONE, "--reason", "wrong").stderr
