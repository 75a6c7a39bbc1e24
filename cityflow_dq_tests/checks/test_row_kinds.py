"""Every row kind, against the same rule in plain Python. A rule gives None where it cannot judge."""

import re
import statistics
from datetime import datetime, timedelta

import pytest

from cityflow_dq.checks.base import KINDS
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq_tests.checks.judging import ROWS, among, at, cells, failing_rows, judge, judge_columns


def on(*columns):
    def rule(test):
        return lambda row: None if any(row[c] is None for c in columns) else test(*(row[c] for c in columns))

    return rule


def both(a, b):
    return False if False in (a, b) else None if None in (a, b) else True


def either(a, b):
    return True if True in (a, b) else None if None in (a, b) else False


XS = [row["x"] for row in ROWS if row["x"] is not None]
MAD = 1.4826 * statistics.median(abs(x - statistics.median(XS)) for x in XS)
POSITIVE, SMALL = on("x")(lambda x: x > 0), on("n")(lambda n: n < 4)
PARTS = {"positive": "x > 0", "small": {"kind": "compare", "column": "n", "op": "<", "value": 4}}

CASES = {
    "expect": ({"expect": "x + y > 4 -- a comment"}, on("x", "y")(lambda x, y: x + y > 4)),
    "not_null": ({"kind": "not_null", "columns": ["id", "x"]}, lambda row: row["x"] is not None),
    "is_null": ({"kind": "is_null", "column": "x"}, lambda row: row["x"] is None),
    "range": ({"kind": "range", "column": "x", "min": 0, "max": 10}, on("x")(lambda x: 0 <= x <= 10)),
    "range_of_times": ({"kind": "range", "column": "start", "min": at(3)}, on("start")(lambda t: t >= at(3))),
    "compare": ({"kind": "compare", "column": "x", "op": ">", "value": 0}, POSITIVE),
    "compare_text": (
        {"kind": "compare", "column": "code", "op": "!=", "value": "it's"},
        on("code")(lambda code: code != "it's"),
    ),
    "compare_columns": (
        {"kind": "compare", "column": "x", "op": "<=", "other": "y"},
        on("x", "y")(lambda x, y: x <= y),
    ),
    "accepted_values": (
        {"kind": "accepted_values", "column": "code", "values": ["AB1", "it's", 7]},
        on("code")(lambda code: code in ("AB1", "it's")),
    ),
    "pattern": (
        {"kind": "pattern", "column": "code", "pattern": r"AB\d{1,2}"},
        on("code")(lambda code: bool(re.fullmatch(r"AB\d{1,2}", code))),
    ),
    "length": (
        {"kind": "length", "column": "code", "min": 2, "max": 4},
        on("code")(lambda code: 2 <= len(code) <= 4),
    ),
    "time_at": (
        {"kind": "time", "column": "start", "op": "<", "at": "2024-03-04T06:00:00+01:00"},
        on("start")(lambda t: t < at(4, 5)),
    ),
    "time_other": (
        {"kind": "time", "column": "end", "op": "<=", "other": "start", "offset": "2 hours"},
        on("start", "end")(lambda start, end: end <= start + timedelta(hours=2)),
    ),
    "time_now": (
        {
            "kind": "time",
            "column": "start",
            "op": ">",
            "at": "now",
            "offset": f"-{(datetime.now() - at(5, 6)) / timedelta(hours=1):.0f} hours",
        },
        on("start")(lambda t: t > at(5, 6)),
    ),
    "list_contains": (
        {"kind": "list_contains", "column": "tags", "values": ["red", "blue"]},
        on("tags")(lambda tags: {"red", "blue"} <= set(tags)),
    ),
    "list_size": (
        {"kind": "list_size", "column": "tags", "min": 1, "max": 2},
        on("tags")(lambda tags: 1 <= len(tags) <= 2),
    ),
    "list_members": (
        {"kind": "list_members", "column": "tags", "values": ["red", "blue"]},
        on("tags")(lambda tags: set(tags) <= {"red", "blue"}),
    ),
    "foreign_key": (
        {"kind": "foreign_key", "column": "x", "lookup": "shops"},
        on("x")(lambda x: x in (1, 2, 4, 9)),
    ),
    "foreign_key_pair": (
        {"kind": "foreign_key", "columns": ["shop", "n"], "lookup": "shops", "references": ["shop", "n"]},
        on("shop", "n")(lambda *key: key in [("a", 1), ("a", 2), ("b", 4)]),
    ),
    "outlier_stddev": (
        {"kind": "outlier", "column": "x", "deviations": 2},
        on("x")(lambda x: abs(x - statistics.mean(XS)) <= 2 * statistics.stdev(XS)),
    ),
    "outlier_mad": (
        {"kind": "outlier", "column": "x", "method": "mad"},
        on("x")(lambda x: abs(x - statistics.median(XS)) <= 3 * MAD),
    ),
    "all": ({"kind": "all", "of": PARTS}, lambda row: both(POSITIVE(row), SMALL(row))),
    "any": ({"kind": "any", "of": list(PARTS.values())}, lambda row: either(POSITIVE(row), SMALL(row))),
    "not": ({"kind": "not", "of": "x > 0"}, on("x")(lambda x: not x > 0)),
    "when": (
        {"when": "n < 4", "then": "x > 0", "otherwise": "y > 2"},
        on("n", "x", "y")(lambda n, x, y: x > 0 if n < 4 else y > 2),
    ),
}


def ids_where(name, verdict):
    return [row["id"] for row in ROWS if CASES[name][1](row) is verdict]


@pytest.fixture(scope="module")
def judged():
    checks = {}
    for name, (check, _) in CASES.items():
        checks[name] = check
        checks[f"{name}_strict"] = check | {"nulls": "fail"}
        checks[f"{name}_good"] = check | {"where": among(ids_where(name, True))}
        checks[f"{name}_on_null"] = check | {"where": "id = 5"}
        checks[f"{name}_none"] = check | {"where": "id < 0"}
    checks["outlier_mad_good"]["where"] = "id IN (1, 6, 7)"  # an outlier is one among the rows of its `where`
    return judge(checks)


def test_every_row_kind_has_a_case():
    row_kinds = {name for name, kind in KINDS.items() if issubclass(kind, RowCheck)}
    assert row_kinds - {check.get("kind", name) for name, (check, _) in CASES.items()} == {"readable"}


@pytest.mark.parametrize("name", CASES)
def test_it_fails_the_rows_that_break_it(judged, name):
    result, bad = judged.report.result(name), ids_where(name, False)
    assert (result.status, result.failing_rows, result.evaluated_rows) == ("fail", len(bad), len(ROWS))
    assert failing_rows(judged, name) == [row["source_row"] for row in result.sample] + bad[5:] == bad


@pytest.mark.parametrize("name", CASES)
def test_it_passes_good_rows(judged, name):
    result = judged.report.result(f"{name}_good")
    assert (result.status, result.failing_rows) == ("pass", 0)
    assert result.evaluated_rows == (3 if name == "outlier_mad" else len(ids_where(name, True)))


@pytest.mark.parametrize("name", CASES)
def test_nulls_are_counted_and_follow_the_policy(judged, name):
    nulls = ids_where(name, None)
    assert judged.report.result(name).null_rows == len(nulls)
    assert failing_rows(judged, f"{name}_strict") == sorted(ids_where(name, False) + nulls)
    expected = {"not_null": "fail", "is_null": "pass"}.get(name, "not_evaluated")
    assert judged.report.result(f"{name}_on_null").status == expected


@pytest.mark.parametrize("name", CASES)
def test_no_rows_is_not_a_pass(judged, name):
    result = judged.report.result(f"{name}_none")
    assert (result.status, result.evaluated_rows) == ("not_evaluated", 0)


def test_a_combined_check_shows_how_each_part_fared(judged):
    not_positive, not_small = (sum(rule(row) is False for row in ROWS) for rule in (POSITIVE, SMALL))
    assert judged.report.result("all").parts == {"positive": not_positive, "small": not_small}
    assert judged.report.result("any").parts == {"part_1": not_positive, "part_2": not_small}
    assert judged.report.result("when").parts == {"then": 1, "otherwise": 1}


def test_failed_cells_give_the_row_column_and_value(judged):
    assert cells(judged, "range") == [(4, "x", "-2.5"), (8, "x", "100.0")]
    assert cells(judged, "not_null") == [(5, "x", None)]
    assert cells(judged, "compare_columns")[:2] == [(2, "x", "0.0"), (2, "y", "-1.0")]


def test_a_check_against_the_clock_says_so(judged):
    assert judged.report.result("time_now").compared_with.startswith("the clock at")
    assert judged.report.result("time_at").compared_with is None


def test_parts_nest_and_have_their_own_where_and_nulls():
    strict = {"expect": "x > 0", "nulls": "fail"}
    judged = judge(
        {
            "strict": {"kind": "all", "of": [strict, "id > 0"]},
            "narrow": {"kind": "all", "of": [{"expect": "x > 0", "where": "shop = 'a'"}]},
            "nested": {
                "kind": "not",
                "of": {"kind": "any", "of": ["id = 1", {"when": "id < 8", "then": "false"}]},
            },
        }
    )
    found = [failing_rows(judged, name) for name in ("strict", "narrow", "nested")]
    assert found == [[2, 4, 5], [2], [1, 8]]


def test_constants_fit_a_text_column():
    checks = {
        "flags": {"kind": "accepted_values", "column": "t", "values": [True, 1]},
        "equal": {"kind": "compare", "column": "t", "op": "=", "value": 1},
        "members": {"kind": "list_members", "column": "items", "values": [1, True]},
    }
    data = {"t": ["true", "TRUE", "1", "01", "no"], "items": [["1"], ["true"], ["x"], ["1", None], []]}
    judged = judge_columns(checks, {"t": "text", "items": "text_list"}, data)
    assert [failing_rows(judged, name) for name in checks] == [[4, 5], [1, 2, 4, 5], [3]]


@pytest.mark.parametrize("values", [[0.1] * 7, [5.0]])
def test_equal_values_and_a_lone_one_are_no_outliers(values):
    checks = {m: {"kind": "outlier", "column": "x", "method": m, "nulls": "fail"} for m in ("stddev", "mad")}
    report = judge_columns(checks, {"x": "number"}, {"x": values}).report
    assert [report.result(name).status for name in checks] == ["pass", "pass"]


def test_a_small_step_from_a_value_that_most_rows_share_is_no_outlier():
    checks = {"usual": {"kind": "outlier", "column": "x", "method": "mad"}}
    assert failing_rows(judge_columns(checks, {"x": "number"}, {"x": [5] * 6 + [4, 6, 6, 50]}), "usual") == [
        10
    ]
