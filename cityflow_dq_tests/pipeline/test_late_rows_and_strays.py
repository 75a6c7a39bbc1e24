"""Rows from outside their file's period are late or stray, and a file of mostly strays is blocked."""

import pytest

from cityflow_dq_tests.sales import ONE, sales


def rows_by_day(shop):
    return {str(when): rows for when, rows in shop.sql("SELECT day, count(*) FROM clean_sales GROUP BY 1")}


def test_a_late_row_crosses_the_end_of_a_year(shop):
    shop.write(sales("2024-12-31", 1), "sales_2024-12-31.csv")
    shop.run()
    shop.write([*sales("2025-01-01", 2), *sales("2024-12-31", 3)], "sales_2025-01-01.csv")
    assert shop.status("2024-12-31")["2024-12-31"].status == "stale"
    assert shop.run("2024-12-31")["2024-12-31"].total_rows == 2
    shop.run()
    assert (rows_by_day(shop), shop.count("stray_sales")) == ({"2024-12-31": 2, "2025-01-01": 1}, 0)


@pytest.mark.parametrize(
    ("name", "late_days", "kept"),
    [
        ("s_2025-03-03.csv", None, 3),
        ("s_2025-03-03.csv", 2, 1),
        ("s_2025-03.csv", None, 1),
        ("s_2025-03.csv", 1, 2),
    ],
)
def test_late_days_says_how_late(shop, name, late_days, kept):
    shop.extend("min_pass_rate: 0\n" + ("" if late_days is None else f"source: {{late_days: {late_days}}}"))
    days = (ONE, "2025-02-28", "2025-01-31", "2025-01-30")
    shop.write([row for when in days for row in sales(when, 1)], name)
    shop.run()
    assert (shop.count("clean_sales"), shop.count("stray_sales")) == (kept, 4 - kept)


@pytest.mark.slow
def test_strays_show_in_the_run_the_status_and_a_warning(shop):
    shop.write([*sales(ONE, 1), *sales("2025-02-28", 2)])
    assert "1 stray row in sales_2025-03.csv" in shop.cli("run").stdout
    status = shop.json("status")
    assert status["strays"] == [{"source_file": "sales_2025-03.csv", "rows": 1}]
    assert shop.status()[ONE].result("stray_rows").status == "warn"

    shop.extend("source: {late_days: 1}\nchecks:\n  own: {kind: in_file_month}")
    assert "stray_rows" not in [result.name for result in shop.run()[ONE].results]
    assert (shop.count("clean_sales"), shop.count("stray_sales")) == (2, 0)


@pytest.mark.slow
def test_a_file_of_mostly_strays_is_blocked(shop):
    path = shop.write([*sales(ONE, 1, 2), *sales("2024-06-01", *range(18))])
    reasons = shop.ran()[ONE].reasons
    assert "source.late_days" in reasons[0] and "from: file_date" in reasons[0]
    assert (shop.count("clean_sales"), shop.cli("check", path).exit_code) == (0, 1)


@pytest.mark.slow
def test_a_day_follows_its_files_strays_although_its_own_rows_are_the_same(shop):
    own, late = sales(ONE, 1, 2), sales("2025-02-25", *range(18))
    for rows, status in ((own + late, "blocked"), (own, "published"), (own + late, "blocked")):
        shop.write(rows)
        assert shop.ran()[ONE].status == status
    shop.extend("source: {late_days: 30}")
    assert (shop.cli("run").exit_code, shop.count("clean_sales")) == (0, 20)
