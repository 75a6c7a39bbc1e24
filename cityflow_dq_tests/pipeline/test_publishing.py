"""What a day publishes, and what a failed check stops."""

import json

import pytest

from cityflow_dq.errors import ContractError, UsageError
from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq.pipeline.run import Run
from cityflow_dq.sql import connect
from cityflow_dq_tests.trips import DROPOFF, PICKUP, day, statuses, trip, trips

DAY = "2024-01-01"
RAW, CLEAN, HELD, SUMMARY = "raw_trips", "clean_trips", "quarantine_trips", "daily_borough_summary"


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
def test_the_pass_rate_is_inclusive(project, good, bad, status):
    project.write(trips(DAY, good, bad))
    assert project.run(DAY)[DAY].status == status


def test_a_blocked_day_keeps_its_evidence_and_the_others_go_on(project):
    project.write([*trips(DAY, 1, 3), *trips("2024-01-02")])
    assert statuses(project.run(DAY, "2024-01-02")) == {"01": "blocked", "02": "published"}
    counts = {view: project.count(f"{view} WHERE day = '{DAY}'") for view in (RAW, CLEAN, HELD)}
    assert counts == {RAW: 4, CLEAN: 0, HELD: 3}
    assert project.count(f"{SUMMARY} WHERE pickup_date = '{DAY}'") == 0
    assert project.run(DAY, assets=[SUMMARY])[DAY].status == "blocked"
    assert project.count(f"{SUMMARY} WHERE pickup_date = '{DAY}'") == 0


def test_a_day_blocked_after_publication_keeps_its_past_marked_stale(project):
    project.write(trips(DAY, 4, 1))
    project.run(DAY)
    project.extend("min_pass_rate: 0.9")
    report = project.run(DAY)[DAY]

    assert (report.status, report.stale) == ("blocked", True)
    assert (project.count(CLEAN), project.count(SUMMARY)) == (4, 1)
    assert project.sql("SELECT status, stale, blocked_by FROM days") == [("blocked", True, ["min_pass_rate"])]
    history = "SELECT status, fail_above FROM check_results WHERE name = 'min_pass_rate' ORDER BY checked_at"
    assert project.sql(history) == [("pass", "50%"), ("fail", "10%")]


@pytest.mark.parametrize(
    ("placement", "shows_on", "published"),
    [
        ("", RAW, {RAW, HELD}),
        ("output_of: raw", RAW, set()),
        ("output_of: clean", CLEAN, {RAW, HELD}),
        ("output_of: quarantine_trips", HELD, {RAW}),
        (f"input_of: {SUMMARY}", CLEAN, {RAW, CLEAN, HELD}),
        (f"output_of: {SUMMARY}", SUMMARY, {RAW, CLEAN, HELD}),
    ],
)
def test_a_failed_check_stops_the_right_assets(project, placement, shows_on, published):
    project.write(trips(DAY, 4, 1))
    project.extend(f"checks:\n  never:\n    expect: 'false'\n    {placement}")
    report = project.run(DAY)[DAY]
    assert (report.status, report.result("never").asset) == ("blocked", shows_on)
    assert {view for view in (RAW, CLEAN, HELD, SUMMARY) if project.count(view)} == published


def test_a_lookup_with_a_repeated_key_stops_only_the_summary(project):
    project.write(trips(DAY))
    project.zones.write_text("LocationID,Borough\n1,Manhattan\n1,Queens\n2,Bronx\n")
    report = project.run(DAY)[DAY]
    assert [result.name for result in report.with_status("fail")] == ["zones_key_is_unique"]
    assert (project.count(CLEAN), project.count(SUMMARY), project.count("taxi_zone_lookup")) == (4, 0, 0)


def test_a_bad_lookup_stops_the_clean_rows_that_a_rule_needed_it_for(project):
    project.write(trips(DAY))
    project.extend("checks:\n  pickup_zone_in_lookup: {quarantine: true}")
    project.zones.write_text("LocationID,Borough\nabc,Manhattan\n2,Bronx\n")
    assert project.run(DAY)[DAY].status == "blocked"
    assert (project.count(RAW), project.count(CLEAN)) == (4, 0)


def test_one_asset_publishes_it_and_its_upstream_only(project):
    project.write(trips(DAY))
    assert list(project.run(DAY, assets=[RAW])[DAY].assets) == [RAW]
    assert (project.count(CLEAN), project.status(DAY)[DAY].status) == (0, "stale")
    assert project.run(DAY, assets=[RAW])[DAY].status == "unchanged"
    assert list(project.run(DAY, assets=[SUMMARY])[DAY].assets) == [RAW, CLEAN, HELD, SUMMARY]
    assert project.status(DAY)[DAY].status == "published"


def test_rebuilding_adds_history_and_no_rows(project):
    project.write(trips(DAY, 4, 1))
    project.run(DAY)
    rows, history = project.contents(), project.count("check_results")
    assert project.run(DAY)[DAY].status == "unchanged"
    assert project.count("check_results") == history
    assert project.run(DAY, force=True)[DAY].status == "published"
    assert (project.contents(), project.count("check_results")) == (rows, 2 * history)


def test_an_empty_day_is_blocked_and_says_so(project):
    project.write(trips(DAY))
    report = project.run("2024-01-02")["2024-01-02"]
    assert report.reasons == ["has_rows: there are no rows for 2024-01-02 in yellow_tripdata_2024-01.csv"]
    assert report.result("min_pass_rate").status == "not_evaluated"


def test_an_unreadable_file_blocks_its_days_and_loses_nothing(project):
    path = project.write([*trips(DAY), trip("2009-01-01")])
    project.run(DAY)
    before, good = project.contents(), path.read_bytes()
    path.write_text("<html><body>Access denied</body></html>")
    report = project.run(DAY)[DAY]
    assert (report.status, report.result("schema").status) == ("blocked", "fail")
    assert path.name in report.reasons[0]
    assert project.contents() == before

    path.write_bytes(good)
    assert (project.run(DAY)[DAY].status, project.contents()) == ("published", before)


def test_a_check_whose_sql_fails_on_one_day_blocks_that_day_only(project):
    project.write([trip(DAY, store_and_fwd_flag="x"), trip("2024-01-02", store_and_fwd_flag="1")])
    project.extend("checks:\n  numeric: {expect: 'store_and_fwd_flag::INT > 0', quarantine: true}")
    reports = project.run(DAY, "2024-01-02")
    assert statuses(reports) == {"01": "blocked", "02": "published"}
    assert "Could not convert" in reports[DAY].result("numeric").message


def test_a_contract_that_does_not_bind_changes_nothing(project):
    project.write(trips(DAY))
    project.run(DAY)
    project.extend("checks:\n  typo: {expect: tip_amout > 0}")
    with pytest.raises(ContractError, match="tip_amout"):
        project.run(DAY)
    assert project.sql("SELECT status FROM days") == [("published",)]


def test_a_home_holds_one_dataset(project):
    project.write(trips(DAY))
    project.run(DAY)
    with pytest.raises(UsageError, match="one dataset"):
        open_dataset(project.home, "green")


def test_an_unknown_column_is_kept_and_warns(project):
    project.write(trips(DAY))
    project.write([trip("2024-02-01", **{'request "source"': "app"})], "yellow_tripdata_2024-02.csv")
    assert project.run()["2024-02-01"].result("unknown_columns").status == "warn"
    assert project.sql('SELECT DISTINCT "request ""source""" FROM clean_trips ORDER BY 1') == [
        ("app",),
        (None,),
    ]


def test_a_waiver_publishes_the_day_and_never_shows_as_passed(project):
    project.write([*trips(DAY, 1, 3), *trips("2024-01-02", 1, 3), *trips("2024-01-03")])
    project.run()
    waiver = (
        f"waivers:\n- {{check: min_pass_rate, days: {DAY}, reason: meter fault, owner: ops, expires: %s}}"
    )
    project.extend(waiver % "2999-01-01")
    reports = project.run()
    assert statuses(reports) == {"01": "published", "02": "blocked", "03": "unchanged"}
    result = reports[DAY].result("min_pass_rate")
    assert (result.status, result.waiver) == ("waived", "meter fault (ops, until 2999-01-01)")

    project.extend(waiver % "2020-01-01")
    assert (project.status()[DAY].status, project.run(DAY)[DAY].status) == ("stale", "blocked")


def test_history_follows_a_renamed_check(project):
    project.write(trips(DAY))
    project.extend("checks:\n  old: {expect: tip_amount < 9}")
    project.run(DAY)
    project.extend("checks:\n  new: {expect: tip_amount < 9, renamed_from: old}")
    project.run(DAY)
    project.extend("checks:\n  new: {expect: tip_amount < 8}")
    project.run(DAY)
    assert project.sql(
        "SELECT name, count(*) FROM check_results WHERE name IN ('old', 'new') GROUP BY 1"
    ) == [("new", 3)]


def test_repairs_leave_the_raw_rows_as_they_arrived(project):
    project.write([*trips(DAY), trip(DAY, 5, fare_amount=900, total_amount=900)])
    project.extend("checks:\n  fare_amount_out_of_range: {repair: clamp}")
    result = project.run(DAY)[DAY].result("fare_amount_out_of_range")
    assert (result.before_repair, result.failing_rows) == (1, 0)
    assert [project.sql(f"SELECT max(fare_amount) FROM {view}") for view in (RAW, CLEAN)] == [
        [(900,)],
        [(500,)],
    ]
    assert project.sql("SELECT source_row, value_before, value_after FROM repairs") == [(5, "900.0", "500.0")]

    project.extend()
    project.run(DAY)
    assert (project.count("repairs"), project.count(HELD)) == (0, 1)


def test_the_checks_alone_add_history_and_publish_nothing(project):
    project.write(trips(DAY, 4, 1))
    project.run(DAY)
    before = project.contents()
    project.extend("min_pass_rate: 0.9")
    with Run(project.dataset) as run, connect() as con:
        (report,) = run.recheck(con, [day(DAY)], "checks-only")
    assert (report.result("min_pass_rate").status, report.result("rows_reconcile").status) == ("fail", "pass")
    assert project.count("check_results WHERE run_id = 'checks-only'") == len(report.results)
    assert project.contents() == before


def test_a_day_across_the_end_of_daylight_saving(project):
    times = {PICKUP: "2024-11-03 01:48:00", DROPOFF: "2024-11-03 01:16:00"}
    project.write([trip("2024-11-03", **times)], "yellow_tripdata_2024-11.csv")
    project.run("2024-11-03")
    assert project.sql(f"SELECT trip_count, avg_trip_duration_minutes FROM {SUMMARY}") == [(1, 28)]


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
