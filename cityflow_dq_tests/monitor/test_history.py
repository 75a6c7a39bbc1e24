"""What a run compares a build with: the days in service, or a table's earlier builds."""

import json

import pytest

from cityflow_dq_tests.daily_orders import Shop, day
from cityflow_dq_tests.trips import shared_project

NAME = "columns_as_usual"
PLAIN = {"monitors": True, "summaries": {}, "checks": {"volume": {"kind": "volume"}}}


def results(shop, number=None):
    report = shop.json("status", *([day(number)] if number else []))["days"][0]
    return {each["name"]: each for each in report["results"]}


def build(shop):
    """Four ordinary weeks, and then a day with its prices in cents and three times the rows, each twice."""
    shop.changes = PLAIN
    for number in range(1, 29):
        shop.write(number)
    shop.write(29, price=1000, rows=120)
    shop.run()


shop = shared_project(build, Shop)


@pytest.mark.slow
def test_a_finding_is_stored_explained_and_in_the_view(shop):
    assert results(shop, 28)[NAME]["status"] == "not_evaluated"
    result = results(shop, 29)[NAME]
    found = [(each["column"], each["measure"]) for each in result["findings"]]
    assert (result["status"], found) == ("warn", [("at", "copies"), ("price", "size")])
    shown = shop.cli("explain", day(29), NAME).stdout
    assert all(text in shown for text in ("price has a typical size of 1,000", "this day", "usual", "####"))
    query = (
        "SELECT median, null_share FROM column_profiles WHERE column_name = 'price' ORDER BY day DESC LIMIT 1"
    )
    assert shop.json("sql", query) == [{"median": 1000, "null_share": 0}]


@pytest.mark.parametrize(("column", "status"), [("price", "fail"), ("shop", "warn")])
def test_only_the_drift_of_a_named_column_blocks(shop, column, status):
    shop.changes = PLAIN | {"monitors": {"block": column}}
    shop.run([day(29)])
    assert shop.json("sql", f"SELECT status FROM check_results WHERE name = '{NAME}' ORDER BY checked_at")[
        -1
    ] == {"status": status}


@pytest.mark.slow
def test_an_expected_change_is_adopted_at_once(shop):
    assert shop.cli("ack", NAME, "--expected", "--reason", "cents").exit_code == 0
    shop.write(30, price=1000, rows=120)
    shop.run([day(30)])
    assert [results(shop, 30)[name]["status"] for name in (NAME, "volume")] == ["pass", "warn"]
    assert shop.cli("ack", "volume", "--expected", "--reason", "growth").exit_code == 0
    shop.write(31, price=1000, rows=120)
    shop.run([day(31)])
    assert [results(shop, 31)[name]["status"] for name in (NAME, "volume")] == ["pass", "pass"]


@pytest.mark.slow
def test_a_blocked_change_stays_blocked_until_it_is_expected(shop):
    shop.changes = PLAIN | {"monitors": {"block": "price"}}
    days = [day(number) for number in range(29, 43)]
    for number in range(29, 43):
        shop.write(number, price=1000, rows=120)
    shop.run(days)
    statuses = f"SELECT DISTINCT status FROM days WHERE day >= '{day(29)}'"
    assert shop.json("sql", statuses) == [{"status": "blocked"}]
    assert shop.cli("ack", NAME, "--expected", "--reason", "cents").exit_code == 0
    shop.run(days)
    assert shop.json("sql", statuses) == [{"status": "published"}]
    assert results(shop, 29)[NAME]["now_usual"]


def test_stored_days_get_new_figures_without_being_built_again(shop):
    for path in (shop.root / "home" / "builds").rglob("profile.json"):
        stored = json.loads(path.read_text())
        path.write_text(json.dumps({key: stored[key] for key in ("day", "rows", "sampled", "columns")}))
    builds = shop.json("sql", "SELECT count(*) AS n FROM builds")[0]["n"]
    shop.write(30)
    source = shop.root / "source" / f"orders_{day(30)}.csv"
    header, *rows = source.read_text().splitlines()
    source.write_text("\n".join([header, *rows, *rows[:12]]))
    shop.run([day(30)])
    assert [each["measure"] for each in results(shop, 30)[NAME]["findings"]] == ["copies"]
    assert shop.json("sql", "SELECT count(*) AS n FROM builds") == [{"n": builds + 1}]


@pytest.mark.slow
def test_a_withdrawn_day_is_left_out(shop):
    assert shop.cli("rollback", day(29), "--withdraw", "--reason", "cents").exit_code == 0
    shop.write(30)
    shop.run([day(30)])
    assert {results(shop, 30)[name]["compared_with"] for name in (NAME, "volume")} == {
        f"28 days from {day(1)} to {day(28)}"
    }


@pytest.fixture
def table(tmp_path):
    return Shop(tmp_path, PLAIN | {"time_column": None, "checks": {}, "rows_kept": {"fail_above": "100%"}})


def rebuilt(table, **changes):
    table.write(1, **changes)
    table.run()
    return [results(table)[name]["status"] for name in ("volume", NAME)]


@pytest.mark.slow
def test_a_table_without_days_is_compared_with_its_last_usual_build(table):
    assert rebuilt(table) == ["not_evaluated"] * 2
    assert rebuilt(table, rows=4) == ["warn", "pass"]
    assert rebuilt(table, rows=5) == ["warn", "pass"]
    assert table.cli("ack", "volume", "--expected", "--reason", "closed shops").exit_code == 0
    assert rebuilt(table, rows=6, price="") == ["pass", "warn"]
    assert results(table)[NAME]["findings"][0]["column"] == "price"
    restated = table.json("explain")["restatement"]
    assert (restated["rows_added"], restated["rows_removed"]) == (6, 5)
    assert "Raw rows: 6 added, 5 removed" in table.cli("explain").stdout


@pytest.mark.slow
def test_a_table_s_baseline_follows_a_rollback(table):
    rebuilt(table)
    rebuilt(table, rows=400)
    assert table.cli("rollback", "--reason", "loaded ten times").exit_code == 0
    rebuilt(table, rows=41)
    assert table.cli("release", "--reason", "loaded once").exit_code == 0
    assert rebuilt(table, rows=41) == ["pass", "pass"]


@pytest.mark.slow
def test_a_rollback_to_a_build_that_was_not_compared_resolves_the_incident(table):
    rebuilt(table)
    assert rebuilt(table, rows=4)[0] == "warn"
    assert table.cli("rollback", "--reason", "cut short").exit_code == 0
    assert table.json("sql", "SELECT status FROM incidents WHERE name = 'volume'") == [{"status": "resolved"}]
