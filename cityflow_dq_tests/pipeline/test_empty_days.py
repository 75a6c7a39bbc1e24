"""A day without rows is closed, missing or blocked, and is not left blocked once its file is whole."""

import pytest

from cityflow_dq_tests.daily_orders import text_of
from cityflow_dq_tests.sales import ONE, THREE, TWO, sales
from cityflow_dq_tests.trips import statuses

FRIDAY, SATURDAY, SUNDAY, MONDAY = (f"2025-03-{n:02}" for n in range(7, 11))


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
@pytest.mark.parametrize("is_new", [False, True])
def test_a_monthly_file_that_was_seen_half_copied_leaves_no_blocked_day(shop, is_new):
    path = shop.write([*sales(ONE, 1), *sales(TWO, 2)])
    whole = path.read_bytes()
    if not is_new:
        shop.run()
    path.write_bytes(whole[:4])
    assert list(statuses(shop.ran()).values()) == ["blocked"] * (31 if is_new else 2)
    path.write_bytes(whole)
    assert statuses(shop.ran()) == statuses(shop.status()) == {"03": "published", "04": "published"}
    assert (shop.count("days"), len(list(shop.home.glob("reports/*/*.json"))), shop.amounts()) == (
        2,
        2,
        [1, 2],
    )


@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "0,2024-02-25 10:00:00,1\n"], ids=["no rows", "only strays"])
def test_a_monthly_file_that_had_no_rows_for_its_month_leaves_no_blocked_day(shop, first):
    shop.extend("empty_days: [sunday]")
    (shop.source / "sales_2025-03.csv").write_text(f"id,at,amount\n{first}")
    assert shop.run(ONE, THREE)[TWO].status == "blocked"
    shop.write(sales(ONE, 1))
    assert (shop.cli("run").exit_code, shop.count("days WHERE status = 'blocked'")) == (0, 0)


@pytest.mark.slow
def test_a_day_that_a_gap_in_its_month_blocked_is_published_once_the_gap_is_filled(shop):
    shop.extend("checks: {no_gap: {kind: every_day}}")
    for when in (ONE, THREE):
        shop.write(sales(when, 1), f"sales_{when}.csv")
    assert statuses(shop.ran()) == {"03": "blocked", "05": "blocked"}
    shop.write(sales(TWO, 1), f"sales_{TWO}.csv")
    assert (shop.cli("run").exit_code, shop.amounts()) == (0, [1, 1, 1])
