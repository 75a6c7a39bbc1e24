"""What all kinds share: thresholds, unreadable values, placement, and SQL that fails."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import duckdb
import pytest

from cityflow_dq import check
from cityflow_dq_tests.checks.judging import SHOP_LOOKUP, cells, contract, failing_rows, judge, judge_columns

THRESHOLDS = [
    ({}, "fail"),
    ({"fail_above": "0%"}, "fail"),
    ({"fail_above": 2}, "fail"),
    ({"fail_above": 3}, "pass"),
    ({"fail_above": "0.00015%"}, "pass"),
    ({"fail_above": 0.0000015}, "pass"),
    ({"fail_above": "0.000149999%"}, "fail"),
    ({"warn_above": 0}, "warn"),
    ({"warn_above": 2, "fail_above": "1%"}, "warn"),
    ({"warn_above": 3, "fail_above": "1%"}, "pass"),
    ({"quarantine": True}, "pass"),
    ({"quarantine": True, "fail_above": 2}, "fail"),
]


def test_three_rows_in_two_million_are_decided_exactly(tmp_path):
    path = tmp_path / "many.parquet"
    duckdb.connect().sql("SELECT (range < 3)::BIGINT AS x FROM range(2000000)").write_parquet(str(path))
    checks = {f"c{n}": {"expect": "x = 0", **keys} for n, (keys, _) in enumerate(THRESHOLDS)}
    report = check(path, contract(checks, {"x": "integer"}))
    assert [report.result(name).status for name in checks] == [status for _, status in THRESHOLDS]
    assert report.result("c0").message == "3 of 2,000,000 rows fail (0.00015%); the limit is 0"


@pytest.mark.parametrize(("rate", "status"), [(0.07, "pass"), ("7%", "pass"), (0.0700001, "fail")])
def test_the_pass_rate_is_inclusive(rate, status):
    checks = {"low": {"expect": "x < 7", "quarantine": True}}
    report = judge_columns(checks, {"x": "integer"}, {"x": range(100)}, min_pass_rate=rate).report
    assert report.result("min_pass_rate").status == status


def test_no_other_rule_judges_an_unreadable_value():
    strict = {"nulls": "fail"}
    checks = {
        "present": {"kind": "not_null", "column": "x"},
        "bounded": {"kind": "range", "column": "x", "min": 0, **strict},
        "predicate": {"expect": "x IS NOT NULL"},
        "derived": {"expect": "twice > 0", **strict},
        "combined": {"kind": "all", "of": [{"expect": "x > 0", **strict}], **strict},
        "limited": {"expect": "id < 0", "where": "x IS NULL"},
        "key": {"kind": "primary_key", "column": "x"},
        "selected": {"query": "FROM this WHERE x IS NULL"},
        "nulls": {"kind": "null_count", "column": "x", "max": 0},
    }
    data = {"id": [1, 2, 3, 4], "x": ["1", "abc", None, "2"]}
    judged = judge_columns(checks, {"id": "integer", "x": "number"}, data, derived={"twice": "2 * x"})
    assert [judged.report.result(name).failing_rows for name in checks] == [1] * len(checks)
    assert judged.report.result("nulls").value == 1
    assert judged.failed_cells.query("source_row == 2").check_name.tolist() == ["unreadable_value"]
    assert cells(judged, "unreadable_value") == [(2, "x", "abc")]
    assert judged.quarantine.failed_checks.map(list).tolist() == [["unreadable_value"]]


@pytest.mark.parametrize(
    ("xs", "status"), [(["1"], "pass"), (["1", "abc"], "fail"), ([None], "pass"), ([], "not_evaluated")]
)
def test_unreadable_values_can_be_given_a_threshold(xs, status):
    checks = {"unreadable_value": {"kind": "readable", "fail_above": 0}}
    report = judge_columns(checks, {"x": "number"}, {"x": xs}).report
    assert report.result("unreadable_value").status == status


def test_overlapping_rules_each_count_and_quarantine_a_row_once():
    judged = judge(
        {"a": {"expect": "x > 0", "quarantine": True}, "b": {"expect": "y > 0", "quarantine": True}}
    )
    assert judged.report.checks == {"unreadable_value": 0, "a": 2, "b": 1}
    assert judged.quarantine.set_index("id").failed_checks.map(list).to_dict() == {2: ["a", "b"], 4: ["a"]}
    assert (judged.report.rows_passed, judged.passed) == (6, True)


RAW, CLEAN, HELD = "raw_things", "clean_things", "quarantine_things"
PLACES = {
    "default": ({}, RAW, 8, [CLEAN, "totals"]),
    "into_clean": ({"input_of": "clean"}, RAW, 8, [CLEAN, "totals"]),
    "into_quarantine": ({"input_of": HELD}, RAW, 8, [CLEAN, HELD, "totals"]),
    "into_summary": ({"input_of": "totals"}, CLEAN, 6, ["totals"]),
    "on_raw": ({"output_of": "raw"}, RAW, 8, [RAW, CLEAN, HELD, "totals"]),
    "on_clean": ({"output_of": CLEAN}, CLEAN, 6, [CLEAN, "totals"]),
    "on_quarantine": ({"output_of": "quarantine"}, HELD, 2, [CLEAN, HELD, "totals"]),
    "on_summary": ({"output_of": "totals"}, "totals", 3, ["totals"]),
    "on_lookup": ({"output_of": "shops"}, "shops", 4, ["shops"]),
}
TOTALS = {"totals": {"group_by": {"shop": "shop"}, "measures": {"rows": {"function": "count"}}}}


@pytest.fixture(scope="module")
def placed():
    checks = {"positive": {"expect": "x > 0", "quarantine": True}}
    for name, (place, *_) in PLACES.items():
        checks[name] = {"expect": "shop != 'a'", **place}
        checks[f"{name}_count"] = {"kind": "row_count", "max": 0, **place}
    for name, place in {"all_raw": {"output_of": "raw"}, "all_clean": {}}.items():
        checks[name] = {"kind": "unique", "column": "shop", "scope": "dataset", **place}
    return judge(checks, summaries=TOTALS)


@pytest.mark.parametrize("name", PLACES)
def test_a_check_judges_and_stops_what_its_place_says(placed, name):
    _, asset, rows, stops = PLACES[name]
    result = placed.report.result(name)
    assert (result.status, result.asset, result.evaluated_rows, result.stops) == ("fail", asset, rows, stops)
    assert placed.report.result(f"{name}_count").value == rows


def test_a_batch_is_its_own_whole_dataset(placed):
    assert failing_rows(placed, "all_raw") == [2, 3, 5, 6, 8]
    assert failing_rows(placed, "all_clean") == [3, 6, 8]


def test_sql_that_fails_on_one_row_fails_only_its_own_check():
    cast = "t::INT > 0"
    checks = {
        "blocking": {"expect": cast},
        "warning": {"expect": cast, "warn_above": 0},
        "holding": {"expect": cast, "quarantine": True, "warn_above": 0},
        "table": {"kind": "row_count", "min": 0, "where": cast},
        "sound": {"expect": "t != '2'", "warn_above": 0},
    }
    report = judge_columns(checks, {"t": "text"}, {"t": ["1", "2", "oops"]}).report
    assert [report.result(name).status for name in checks] == ["fail", "warn", "fail", "fail", "warn"]
    assert all("oops" in report.result(name).error for name in list(checks)[:4])
    assert (report.result("sound").failing_rows, report.result("sound").error) == (1, None)


def test_a_derived_column_that_fails_on_one_row_blocks():
    judged = judge_columns({}, {"t": "text"}, {"t": ["1", "oops"]}, derived={"n": "t::INT"})
    assert (judged.passed, judged.report.total_rows, len(judged.clean)) == (False, 2, 0)
    assert "oops" in judged.report.reasons[0]
    assert {"t", "n"} <= set(judged.clean.columns)


def test_a_waiver_holds_until_it_expires():
    waivers = [
        {"check": name, "reason": "known", "owner": "ana", "expires": date(year, 1, 1)}
        for name, year in (("current", 2999), ("expired", 2001))
    ]
    report = judge({"current": "x > 0", "expired": "x > 0"}, waivers=waivers).report
    assert (report.result("current").status, report.result("expired").status) == ("waived", "fail")


@pytest.mark.parametrize(("unreadable", "status"), [(1, "pass"), (2, "warn")])
def test_more_than_one_unreadable_row_in_a_hundred_warns_and_names_the_column(unreadable, status):
    data = {"amount": ["3 mi"] * unreadable + ["3"] * (100 - unreadable)}
    result = judge_columns({}, {"amount": "number"}, data).report.result("unreadable_value")
    assert (result.status, result.parts) == (status, {"amount": unreadable})
    assert f"amount is unreadable in {unreadable}" in result.message


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_now_is_on_the_contracts_clock(zone):
    now = datetime.now(ZoneInfo(zone)).replace(tzinfo=None)
    data = {"at": [now - timedelta(hours=1), now + timedelta(hours=1)]}
    found = judge_columns({"past": '"at" <= now()'}, {"at": "timestamp"}, data, timezone=zone)
    assert failing_rows(found, "past") == [2]


def test_a_quarantining_check_warns_where_no_rows_are_stored():
    checks = {"small": {"expect": "x < 50", "quarantine": True}}
    result = judge(checks, store_rows=False).report.result("small")
    assert (result.label, result.message) == ("warn", "1 of 8 rows fail (12.50%); the limit is 0")


@pytest.mark.parametrize(
    ("keys", "blocks"), [({}, True), ({"quarantine": True}, True), ({"warn_above": 0}, False)]
)
def test_a_blocking_check_without_its_lookup_does_not_let_rows_through(keys, blocks):
    checks = {"known": {"kind": "foreign_key", "column": "n", "lookup": "shops", **keys}}
    result = judge_columns(checks, {"n": "integer"}, {"n": [1]}, lookups=SHOP_LOOKUP).report.result("known")
    assert (result.status, result.blocks) == ("not_evaluated", blocks)
