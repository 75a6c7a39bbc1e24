"""What a day publishes, and what a failed check stops."""

import json

import pytest

from cityflow_dq.errors import ContractError, UsageError
from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq.pipeline.run import Run
from cityflow_dq.sql import connect
from cityflow_dq_tests.sales import CONTRACT, ONE, THREE, TWO, Sales, sale, sales
from cityflow_dq_tests.trips import DROPOFF, PICKUP, day, shared_project, statuses, trip, trips

DAY = "2024-01-01"
RAW, CLEAN, HELD, SUMMARY = "raw_sales", "clean_sales", "quarantine_sales", "takings"
ROWS = sales(ONE, 1, 2, 3, 4, "x")


def build(shop):
    shop.file = shop.write([*ROWS, sale("2009-01-01")])
    shop.run()


built = shared_project(build, Sales)


def test_every_source_row_is_clean_quarantined_or_stray(project):
    project.write(
        [
            *trips(DAY, good=3),
            trip(DAY, 4, fare_amount=-5, passenger_count=9, total_amount=-7.5),
            trip("2008-12-31"),
            trip(DAY, 6, fare_amount="abc", total_amount=1),
            trip(DAY, 7, **{PICKUP: ""}),
            trip(DAY, 8, PULocationID=3),
            trip(DAY, 9, PULocationID=99),
        ]
    )
    report = project.run(DAY)[DAY]

    assert (report.status, report.total_rows, report.rows_passed) == ("published", 7, 5)
    assert project.sql("SELECT source_row FROM clean_trips ORDER BY 1") == [(1,), (2,), (3,), (8,), (9,)]
    assert project.sql("SELECT source_row FROM stray_trips ORDER BY 1") == [(5,), (7,)]
    assert project.sql("SELECT source_row, failed_checks FROM quarantine_trips ORDER BY 1") == [
        (4, ["fare_amount_out_of_range", "passenger_count_out_of_range"]),
        (6, ["unreadable_value"]),
    ]
    assert project.sql("SELECT check_name, column_name, value FROM failed_cells WHERE source_row = 6") == [
        ("unreadable_value", "fare_amount", "abc")
    ]
    assert project.sql("FROM daily_borough_summary ORDER BY Borough") == [
        (day(DAY), "Manhattan", 3, 10.0, 2.0, 10.0, 37.5),
        (day(DAY), "Unknown", 2, 10.0, 2.0, 10.0, 25.0),
    ]
    assert report.quarantined_totals == {"trip_count": 2, "total_revenue": -6.5}
    assert report.result("pickup_zone_in_lookup").status == "warn"
    stored = json.loads(next(project.home.rglob("validation_report.json")).read_text())
    assert (stored["day"], stored["pass_rate"], stored["checks"]["unreadable_value"]) == (DAY, 0.7143, 1)


@pytest.mark.parametrize(("good", "bad", "status"), [(2, 2, "published"), (2, 3, "blocked")])
def test_the_pass_rate_is_inclusive(shop, good, bad, status):
    shop.write(sales(ONE, *[1] * good, *["x"] * bad))
    assert shop.run(ONE)[ONE].status == status


def test_a_blocked_day_keeps_its_evidence_and_the_others_go_on(shop):
    shop.write([*sales(ONE, 1, *"xxx"), sale(TWO)])
    assert statuses(shop.run(ONE, TWO)) == {"03": "blocked", "04": "published"}
    counts = {view: shop.count(f"{view} WHERE day = '{ONE}'") for view in (RAW, CLEAN, HELD)}
    assert counts == {RAW: 4, CLEAN: 0, HELD: 3}
    assert shop.count(f"{SUMMARY} WHERE date = '{ONE}'") == 0
    assert shop.run(ONE, assets=[SUMMARY])[ONE].status == "blocked"
    assert shop.count(f"{SUMMARY} WHERE date = '{ONE}'") == 0


def test_a_day_blocked_after_publication_keeps_its_past_marked_stale(built):
    built.extend("min_pass_rate: 0.9")
    report = built.run(ONE)[ONE]

    assert (report.status, report.stale) == ("blocked", True)
    assert (built.count(CLEAN), built.count(SUMMARY)) == (4, 1)
    assert built.sql("SELECT status, stale, blocked_by FROM days") == [("blocked", True, ["min_pass_rate"])]
    history = "SELECT status, fail_above FROM check_results WHERE name = 'min_pass_rate' ORDER BY checked_at"
    assert built.sql(history) == [("pass", "50%"), ("fail", "10%")]


@pytest.mark.parametrize(
    ("placement", "shows_on", "published"),
    [
        ("", RAW, {RAW, HELD}),
        ("output_of: raw", RAW, set()),
        ("output_of: clean", CLEAN, {RAW, HELD}),
        ("output_of: quarantine_sales", HELD, {RAW}),
        (f"input_of: {SUMMARY}", CLEAN, {RAW, CLEAN, HELD}),
        (f"output_of: {SUMMARY}", SUMMARY, {RAW, CLEAN, HELD}),
    ],
)
def test_a_failed_check_stops_the_right_assets(shop, placement, shows_on, published):
    shop.write(ROWS)
    shop.extend(f"checks:\n  never:\n    expect: 'false'\n    {placement}")
    report = shop.run(ONE)[ONE]
    assert (report.status, report.result("never").asset) == ("blocked", shows_on)
    assert {view for view in (RAW, CLEAN, HELD, SUMMARY) if shop.count(view)} == published


def test_a_lookup_with_a_repeated_key_stops_only_the_summary(shop):
    shop.write(sales(ONE, 1, 2, 3, 4))
    shop.add_lookup("0,Cork\n0,Lyon\n1,Nice")
    report = shop.run(ONE)[ONE]
    assert [result.name for result in report.with_status("fail")] == ["shops_key_is_unique"]
    assert (shop.count(CLEAN), shop.count("by_town"), shop.count("shops")) == (4, 0, 0)


def test_a_bad_lookup_stops_the_clean_rows_that_a_rule_needed_it_for(shop):
    shop.write(sales(ONE, 1, 2, 3, 4))
    shop.add_lookup("abc,Cork\n1,Nice")
    shop.extend("checks:\n  known: {kind: foreign_key, column: id, lookup: shops, quarantine: true}")
    assert shop.run(ONE)[ONE].status == "blocked"
    assert (shop.count(RAW), shop.count(CLEAN)) == (4, 0)


def test_one_asset_publishes_it_and_its_upstream_only(shop):
    shop.write(sales(ONE, 1, 2, 3, 4))
    assert list(shop.run(ONE, assets=[RAW])[ONE].assets) == [RAW]
    assert (shop.count(CLEAN), shop.status(ONE)[ONE].status) == (0, "stale")
    assert shop.run(ONE, assets=[RAW])[ONE].status == "unchanged"
    assert list(shop.run(ONE, assets=[SUMMARY])[ONE].assets) == [RAW, CLEAN, HELD, SUMMARY]
    assert shop.status(ONE)[ONE].status == "published"


def test_rebuilding_adds_history_and_no_rows(built):
    rows, history = built.contents(), built.count("check_results")
    assert built.run(ONE)[ONE].status == "unchanged"
    assert built.count("check_results") == history
    assert built.run(ONE, force=True)[ONE].status == "published"
    assert (built.contents(), built.count("check_results")) == (rows, 2 * history)


def test_an_empty_day_is_blocked_and_says_so(built):
    report = built.run(TWO)[TWO]
    assert report.reasons == ["has_rows: there are no rows for 2025-03-04 in sales_2025-03.csv"]
    assert report.result("min_pass_rate").status == "not_evaluated"


def test_an_unreadable_file_blocks_its_days_and_loses_nothing(built):
    path = built.file
    before, good = built.contents(), path.read_bytes()
    path.write_text("<html><body>Access denied</body></html>")
    report = built.run(ONE)[ONE]
    assert (report.status, report.result("schema").status) == ("blocked", "fail")
    assert path.name in report.reasons[0]
    assert built.contents() == before

    path.write_bytes(good)
    assert (built.run(ONE)[ONE].status, built.contents()) == ("published", before)


def test_a_check_whose_sql_fails_on_one_day_blocks_that_day_only(shop):
    shop.write([sale(ONE, flag="x"), sale(TWO, flag="1")])
    shop.base = shop.base.replace("id: integer", "flag: text")
    shop.extend("checks:\n  numeric: {expect: 'flag::INT > 0', quarantine: true}")
    reports = shop.run(ONE, TWO)
    assert statuses(reports) == {"03": "blocked", "04": "published"}
    assert "Could not convert" in reports[ONE].result("numeric").message


def test_a_contract_that_does_not_bind_changes_nothing(built):
    built.extend("checks:\n  typo: {expect: amout > 0}")
    with pytest.raises(ContractError, match="amout"):
        built.run(ONE)
    assert built.sql("SELECT status FROM days") == [("published",)]


def test_a_home_holds_one_dataset(built):
    with pytest.raises(UsageError, match="one dataset"):
        open_dataset(built.home, "green")


def test_an_unknown_column_is_kept_and_warns(built):
    built.write([sale("2025-04-01", **{'request "source"': "app"})], "sales_2025-04.csv")
    assert built.run()["2025-04-01"].result("unknown_columns").status == "warn"
    assert built.sql('SELECT DISTINCT "request ""source""" FROM clean_sales ORDER BY 1') == [
        ("app",),
        (None,),
    ]


@pytest.mark.slow
def test_a_waiver_publishes_the_day_and_never_shows_as_passed(shop):
    shop.write([*sales(ONE, 1, *"xxx"), *sales(TWO, 1, *"xxx"), sale(THREE)])
    shop.run()
    waiver = (
        f"waivers:\n- {{check: min_pass_rate, days: {ONE}, reason: meter fault, owner: ops, expires: %s}}"
    )
    shop.extend(waiver % "2999-01-01")
    reports = shop.run()
    assert statuses(reports) == {"03": "published", "04": "blocked", "05": "unchanged"}
    result = reports[ONE].result("min_pass_rate")
    assert (result.status, result.waiver) == ("waived", "meter fault (ops, until 2999-01-01)")

    shop.extend(waiver % "2020-01-01")
    assert (shop.status()[ONE].status, shop.run(ONE)[ONE].status) == ("stale", "blocked")


def test_history_follows_a_renamed_check(shop):
    shop.write(sales(ONE, 1, 2, 3, 4))
    shop.extend("checks:\n  old: {expect: amount < 9}")
    shop.run(ONE)
    shop.extend("checks:\n  new: {expect: amount < 9, renamed_from: old}")
    shop.run(ONE)
    shop.extend("checks:\n  new: {expect: amount < 8}")
    shop.run(ONE)
    assert shop.sql("SELECT name, count(*) FROM check_results WHERE name IN ('old', 'new') GROUP BY 1") == [
        ("new", 3)
    ]


def test_repairs_leave_the_raw_rows_as_they_arrived(shop):
    rule = "checks:\n  small: {kind: range, column: amount, max: 500, quarantine: true%s}"
    shop.write(sales(ONE, 1, 2, 3, 4, 900))
    shop.extend(rule % ", repair: clamp")
    result = shop.run(ONE)[ONE].result("small")
    assert (result.before_repair, result.failing_rows) == (1, 0)
    assert [shop.sql(f"SELECT max(amount) FROM {view}") for view in (RAW, CLEAN)] == [
        [(900,)],
        [(500,)],
    ]
    assert shop.sql("SELECT source_row, value_before, value_after FROM repairs") == [(5, "900.0", "500.0")]

    shop.extend(rule % "")
    shop.run(ONE)
    assert (shop.count("repairs"), shop.count(HELD)) == (0, 1)


def test_the_checks_alone_add_history_and_publish_nothing(built):
    before = built.contents()
    built.extend("min_pass_rate: 0.9")
    with Run(built.dataset) as run, connect() as con:
        (report,) = run.recheck(con, [ONE], "checks-only")
    assert (report.result("min_pass_rate").status, report.result("rows_reconcile").status) == ("fail", "pass")
    assert built.count("check_results WHERE run_id = 'checks-only'") == len(report.results)
    assert built.contents() == before


def test_a_day_across_the_end_of_daylight_saving(project):
    times = {PICKUP: "2024-11-03 01:48:00", DROPOFF: "2024-11-03 01:16:00"}
    project.write([trip("2024-11-03", **times)], "yellow_tripdata_2024-11.csv")
    project.run("2024-11-03")
    assert project.sql("SELECT trip_count, avg_trip_duration_minutes FROM daily_borough_summary") == [(1, 28)]


def test_a_contract_without_a_time_column_is_one_table(project):
    project.contract.write_text(
        "name: items\ncolumns: {id: integer, kind: text}\nchecks:\n  known: {expect: kind != 'x', quarantine: true}\n"
        "summaries:\n  by_kind: {group_by: {kind: kind}, measures: {n: {function: count}}}\n"
    )
    project.zones.unlink()
    project.write([{"id": 1, "kind": "a"}, {"id": 2, "kind": "x"}], "first_2024-01.csv")
    project.write([{"id": 3, "kind": "a"}], "second.csv")
    assert project.run()["None"].rows_passed == 2
    assert (project.sql("FROM by_kind"), project.count("quarantine_items")) == ([("a", 2)], 1)
    assert project.run()["None"].status == "unchanged"
    assert project.sql("SELECT day, status FROM days") == [(None, "published")]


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
