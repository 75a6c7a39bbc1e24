"""Late rows, strays, days without rows, and tables whose own columns are awkward."""

import stat

import duckdb
import pytest

from cityflow_dq_tests.sales import ONE, TWO, Sales, sales
from cityflow_dq_tests.trips import day, statuses

FRIDAY, SATURDAY, SUNDAY, MONDAY = (f"2025-03-{n:02}" for n in range(7, 11))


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


def test_strays_show_in_the_run_the_status_and_a_warning(shop):
    shop.write([*sales(ONE, 1), *sales("2025-02-28", 2)])
    assert "1 stray row in sales_2025-03.csv" in shop.cli("run").stdout
    status = shop.json("status")
    assert status["strays"] == [{"source_file": "sales_2025-03.csv", "rows": 1}]
    assert shop.status()[ONE].result("stray_rows").status == "warn"

    shop.extend("source: {late_days: 1}\nchecks:\n  own: {kind: in_file_month}")
    assert "stray_rows" not in [result.name for result in shop.run()[ONE].results]
    assert (shop.count("clean_sales"), shop.count("stray_sales")) == (2, 0)


@pytest.mark.parametrize("daily", [True, False], ids=["daily files", "one file"])
def test_a_closed_weekend_is_neither_blocked_nor_missing(shop, daily):
    shop.extend("empty_days: [Saturday, sunday]")
    for when in (FRIDAY, MONDAY):
        shop.write(sales(when, 1), f"sales_{when}.csv" if daily else f"sales_2025-03_part{when[-1]}.csv")
    shop.run(FRIDAY)
    assert statuses(shop.status(SATURDAY, SUNDAY)) == {"08": "empty", "09": "empty"}
    reports = shop.run()
    assert {when: (each.status, each.total_rows) for when, each in reports.items()} == {
        FRIDAY: ("unchanged", 1),
        SATURDAY: ("published", 0),
        SUNDAY: ("published", 0),
        MONDAY: ("published", 1),
    }
    assert set(statuses(shop.run(FRIDAY, MONDAY)).values()) == {"unchanged"}
    assert shop.run("2025-03-11")["2025-03-11"].status == ("missing" if daily else "blocked")

    shop.write(sales(SATURDAY, 9), f"extra_{SATURDAY}.csv")
    assert shop.run()[SATURDAY].total_rows == 1


def test_a_holiday_may_be_empty(shop):
    shop.extend("holidays: US\nempty_days: holidays")
    shop.write(sales("2025-07-03", 1), "sales_2025-07.csv")
    assert statuses(shop.run("2025-07-04", "2025-07-05")) == {"04": "published", "05": "blocked"}


def test_a_monthly_table_builds_only_its_own_days(shop):
    shop.extend("empty_days: any")
    shop.write([*sales("2025-01-01", 1), *sales("2025-02-01", 2)], "months.csv")
    assert list(shop.run()) == ["2025-01-01", "2025-02-01"]
    assert set(statuses(shop.status("2025-01-01", "2025-02-09")).values()) == {"published", "empty"}


@pytest.mark.parametrize("dated", [True, False])
def test_run_and_status_agree_about_a_revised_export_under_another_name(tmp_path, dated):
    shop = (
        Sales(tmp_path)
        if dated
        else Sales(tmp_path, "columns: {id: integer, at: timestamp, amount: number}\n")
    )
    first = shop.write(sales(ONE, 1), "export_a.csv")
    shop.run()
    first.unlink()
    shop.write(sales(ONE, 2, 3), "export_b.csv")
    done, [status] = shop.cli("run"), shop.json("status")["days"]
    assert (done.exit_code, status["status"], "up to date" in done.output) == (2, "stale", False)
    assert "stale" in done.stdout
    assert "--force" in done.stderr and "--force" in status["reasons"][0]


def test_moving_an_item_between_lists_is_a_change(tmp_path):
    table = Sales(tmp_path, "columns: {a: text_list, b: text_list}\n")
    for a, b in (("[x, y]", "[z]"), ("[x]", "[y, z]")):
        duckdb.sql(f"SELECT '{a}'::TEXT[] a, '{b}'::TEXT[] b").write_parquet(
            str(table.source / "lists.parquet")
        )
        assert table.run()["None"].status == "published"


def test_a_source_column_named_day_and_the_partitions_are_both_readable(tmp_path):
    shop = Sales(tmp_path, "rows: sales\ntime_column: at\ncolumns: {at: timestamp, day: text}\n")
    shop.write([{"at": f"{TWO} 10:00:00", "day": "Tuesday"}])
    shop.run()
    assert shop.sql("SELECT day, partition_day FROM clean_sales") == [("Tuesday", day(TWO))]
    files = shop.home / "data/clean_sales/*/data.parquet"
    assert duckdb.sql(f"SELECT source_day, day FROM '{files}'").fetchall() == [("Tuesday", day(TWO))]


def test_a_summary_keeps_a_name_that_a_view_has_since_taken(tmp_path):
    shop = Sales(tmp_path)
    shop.contract.write_text(shop.contract.read_text().replace("takings", "builds"))
    shop.write(sales(ONE, 4))
    shop.run()
    assert shop.sql("SELECT total FROM builds") == [(4,)]


def test_only_its_owner_can_read_the_settings(shop):
    shop.write(sales(ONE, 1))
    shop.run()
    assert stat.S_IMODE((shop.home / "settings.json").stat().st_mode) == 0o600
