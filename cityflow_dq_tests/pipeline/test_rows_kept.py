"""Rows do not vanish quietly, and rows that moved are not lost."""

import pytest

from cityflow_dq_tests.sales import ONE, THREE, TWO, Sales, sale, sales
from cityflow_dq_tests.trips import statuses

TABLE = "rows: sales\nmonitors: false\ncolumns: {id: integer, amount: number}\n"
KEY = "checks: {once: {kind: unique, column: id, scope: dataset}}"


def send(table, count):
    table.write([{"id": n, "amount": 1} for n in range(count)], "all.csv")
    return table.ran()["None"].result("rows_kept").status


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "limits", "status"),
    [
        (935, 499, "", "warn"),
        (935, 2, "", "fail"),
        (100, 90, "", "pass"),
        (12, 3, "", "pass"),
        (100, 70, "rows_kept: {fail_above: 20%}", "fail"),
        (100, 20, "rows_kept: {warn_above: 90%, fail_above: 100%}", "pass"),
    ],
)
def test_a_table_that_shrinks(tmp_path, before, after, limits, status):
    table = Sales(tmp_path, f"{TABLE}{limits}\n")
    assert (send(table, before), send(table, after)) == ("not_evaluated", status)
    assert table.count("clean_sales") == table.count("raw_sales") == (before if status == "fail" else after)


@pytest.mark.slow
def test_a_person_can_release_a_table_that_has_rightly_shrunk(tmp_path):
    table = Sales(tmp_path, TABLE)
    send(table, 100)
    send(table, 2)
    assert (table.cli("run").exit_code, table.status()["None"].changes.total_rows) == (1, 0)
    assert table.cli("release", "--reason", "we closed shops").exit_code == 0
    assert (table.count("clean_sales"), table.status()["None"].result("rows_kept").status) == (2, "waived")
    assert table.cli("run", "--force").exit_code == 0


@pytest.mark.slow
def test_a_retention_job_empties_no_day_although_other_days_have_rows_like_its(shop):
    saturday, sunday, monday, tuesday = (f"2025-03-{n:02}" for n in (8, 9, 10, 11))
    shop.extend("empty_days: [saturday, sunday]")
    rows = {when: sales(when, *range(24)) for when in (saturday, sunday, monday, tuesday)}
    shop.write([*rows[saturday], *rows[sunday], *rows[monday]])
    shop.run()
    shop.write([*rows[monday][20:], *rows[tuesday]])
    assert statuses(shop.run()) == {"08": "blocked", "09": "blocked", "10": "blocked", "11": "published"}
    assert shop.count("clean_sales") == 96


@pytest.mark.parametrize("key", ["", KEY])
@pytest.mark.parametrize(("was", "now"), [(ONE, TWO), (TWO, ONE), (TWO, THREE)])
@pytest.mark.parametrize("one_by_one", [False, True])
def test_a_days_only_row_moves_to_another_day(shop, key, was, now, one_by_one):
    shop.extend(key)
    other = sale(ONE if was == TWO else TWO, 2)
    shop.write([sale(was, 1), other])
    shop.run()
    shop.write([sale(now, 1), other])
    for when in sorted([was, now]) if one_by_one else [None]:
        shop.run(when)
    assert shop.sql("SELECT id, day::TEXT FROM clean_sales ORDER BY id") == [(1, now), (2, other["at"][:10])]
    assert {report.status for report in shop.status().values()} == {"published"}
    assert shop.run(was, force=True)[was].status == "published"


@pytest.mark.slow
def test_the_command_that_publishes_moved_rows_succeeds(shop):
    shop.extend(KEY)
    for when in (ONE, TWO):
        shop.write([sale(when, 1), sale(TWO, 2)])
        done = shop.cli("run")
        assert (done.exit_code, "blocked" in done.stdout) == (0, False)
    assert shop.sql("SELECT DISTINCT day::TEXT FROM clean_sales") == [(TWO,)]


@pytest.mark.slow
def test_a_release_lets_through_only_the_loss_that_was_seen_and_obeys_a_new_rule(tmp_path):
    table = Sales(tmp_path, TABLE)
    send(table, 100)
    send(table, 30)

    def release(count):
        table.write([{"id": n, "amount": 1} for n in range(count)], "all.csv")
        return table.cli("release", "--reason", "we closed shops").stderr, table.count("clean_sales")

    said, served = release(2)
    assert ("just been built from new inputs" in said, served) == (True, 100)
    table.extend("checks: {large: amount > 1}")
    said, served = release(2)
    assert ("blocked by large" in said, served) == (True, 100)
    table.extend()
    assert (send(table, 2), release(3)[1]) == ("fail", 3)


@pytest.mark.slow
def test_a_blocked_day_whose_bad_row_was_corrected_to_another_day_can_be_released(shop):
    shop.write([sale(ONE, 1, amount="x"), sale(TWO, 2)])
    shop.run()
    shop.write([sale(TWO, 1), sale(TWO, 2)])
    assert shop.ran()[ONE].result("rows_kept").status == "fail"
    assert (shop.cli("release", ONE, "--reason", "moved").exit_code, shop.cli("run").exit_code) == (0, 0)
