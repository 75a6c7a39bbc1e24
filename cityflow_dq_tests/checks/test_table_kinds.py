"""Table, group, schema and calendar kinds, against pandas and plain counting."""

from datetime import date, timedelta

import pandas as pd
import pytest

from cityflow_dq import check
from cityflow_dq_tests.checks.judging import (
    COLUMNS,
    ROWS,
    SHOPS,
    cells,
    contract,
    failing_rows,
    judge,
    judge_columns,
)

FRAME = pd.DataFrame(ROWS)
MEASURES = {
    "row_count": ({}, len),
    "row_count_ratio": ({"lookup": "shops"}, lambda rows: len(rows) / len(SHOPS)),
    "null_count": ({"column": "x"}, lambda rows: rows.x.isna().sum()),
    "null_share": ({"column": "x"}, lambda rows: rows.x.isna().mean()),
    "distinct_count": ({"column": "n"}, lambda rows: rows.n.nunique()),
    "sum": ({"column": "x"}, lambda rows: rows.x.sum()),
    "mean": ({"column": "x"}, lambda rows: rows.x.mean()),
    "min": ({"column": "x"}, lambda rows: rows.x.min()),
    "max": ({"column": "n"}, lambda rows: rows.n.max()),
    "quantile": ({"column": "x", "quantile": 0.9}, lambda rows: rows.x.quantile(0.9)),
    "stddev": ({"column": "x"}, lambda rows: rows.x.std()),
    "correlation": ({"column": "x", "other": "y"}, lambda rows: rows.x.corr(rows.y)),
}
COUNTS_OF_ROWS = ("row_count", "row_count_ratio")


def by_shop(kind):
    return {shop: float(MEASURES[kind][1](rows)) for shop, rows in FRAME.groupby("shop")}


def cap(kind):
    """A maximum that only the highest groups exceed."""
    return max(by_shop(kind).values()) - 1e-6


@pytest.fixture(scope="module")
def measured():
    checks = {}
    for kind, (settings, measure) in MEASURES.items():
        value, base = float(measure(FRAME)), {"kind": kind, **settings}
        around = base | {"min": value - 1e-8, "max": value + 1e-8}
        checks[kind] = around
        checks[f"{kind}_low"] = base | {"min": value + 1e-6}
        checks[f"{kind}_by"] = base | {"by": "shop", "max": cap(kind)}
        checks[f"{kind}_strict"] = around | {"nulls": "fail"}
        checks[f"{kind}_null"] = base | {"min": 0, "where": "id = 5"}
        checks[f"{kind}_none"] = base | {"min": 1, "where": "id < 0"}
    return judge(checks).report


@pytest.mark.parametrize("kind", MEASURES)
def test_a_measure_is_judged_by_its_bounds(measured, kind):
    assert measured.result(kind).value == pytest.approx(MEASURES[kind][1](FRAME))
    assert (measured.result(kind).status, measured.result(f"{kind}_low").status) == ("pass", "fail")


@pytest.mark.parametrize("kind", MEASURES)
def test_each_group_is_judged(measured, kind):
    over = {shop: value for shop, value in by_shop(kind).items() if value > cap(kind)}
    result = measured.result(f"{kind}_by")
    assert (result.failing_rows, result.evaluated_rows, result.unit) == (len(over), 3, "groups")
    assert {row["shop"]: row[kind] for row in result.sample} == pytest.approx(over)


@pytest.mark.parametrize("kind", MEASURES)
def test_a_measure_and_nulls(measured, kind):
    counts_rows = kind in COUNTS_OF_ROWS
    assert measured.result(kind).null_rows == (0 if counts_rows else 1)
    assert measured.result(f"{kind}_strict").status == ("pass" if counts_rows else "fail")
    judges_nulls = counts_rows or kind.startswith("null_")
    assert measured.result(f"{kind}_null").status == ("pass" if judges_nulls else "not_evaluated")


@pytest.mark.parametrize("kind", MEASURES)
def test_only_a_count_of_rows_judges_none(measured, kind):
    assert measured.result(f"{kind}_none").status == ("fail" if kind in COUNTS_OF_ROWS else "not_evaluated")


def test_a_ratio_is_one_only_when_no_bound_is_given():
    ratio = {"kind": "row_count_ratio", "lookup": "shops"}
    report = judge(
        {"twice": ratio, "same": ratio | {"where": "id <= 4"}, "floor": ratio | {"min": 0.5}}
    ).report
    assert [report.result(name).status for name in ("twice", "same", "floor")] == ["fail", "pass", "pass"]


def test_binary_fractions_do_not_cross_a_bound():
    checks = {"total": {"kind": "sum", "column": "x", "min": 0.3, "max": 0.3}}
    assert judge_columns(checks, {"x": "number"}, {"x": [0.1, 0.2]}).passed


def repeats(*columns):
    return FRAME.id[FRAME.duplicated(list(columns)) & FRAME[columns[-1]].notna()].tolist()


KEYS = {
    "unique": ({"kind": "unique", "column": "n"}, repeats("n"), "not_evaluated"),
    "unique_strict": ({"kind": "unique", "column": "n", "nulls": "fail"}, sorted([5, *repeats("n")]), "fail"),
    "unique_pair": ({"kind": "unique", "columns": ["shop", "n"]}, repeats("shop", "n"), "not_evaluated"),
    "unique_by": ({"kind": "unique", "column": "n", "by": "shop"}, repeats("shop", "n"), "not_evaluated"),
    "primary_key": ({"kind": "primary_key", "column": "code"}, sorted([5, *repeats("code")]), "fail"),
}


@pytest.fixture(scope="module")
def keyed():
    checks = {}
    for name, (key, _, _) in KEYS.items():
        wheres = {"": "true", "_good": "id IN (1, 2, 4)", "_null": "id = 5", "_none": "id < 0"}
        checks |= {name + suffix: key | {"where": where} for suffix, where in wheres.items()}
        checks[f"{name}_held"] = key | {"quarantine": True}
    return judge(checks, min_pass_rate=0)


@pytest.mark.parametrize("name", KEYS)
def test_the_extra_copies_of_a_key_fail(keyed, name):
    _, extra, on_null = KEYS[name]
    assert (keyed.report.result(name).failing_rows, failing_rows(keyed, name)) == (len(extra), extra)
    statuses = [keyed.report.result(name + suffix).status for suffix in ("", "_good", "_null", "_none")]
    assert statuses == ["fail", "pass", on_null, "not_evaluated"]


@pytest.mark.parametrize("name", KEYS)
def test_quarantine_keeps_the_first_copy_of_a_key(keyed, name):
    held = keyed.quarantine[keyed.quarantine.failed_checks.map(lambda names: f"{name}_held" in names)]
    assert held.id.tolist() == KEYS[name][1]
    assert keyed.report.result(f"{name}_held").status == "pass"
    assert cells(keyed, f"{name}_held")[0][0] == KEYS[name][1][0]


def test_duplicate_rows_are_equal_in_every_column_nulls_too():
    data = {
        "t": pd.to_datetime(["2024-01-01"] * 7),
        "x": ["1", "1", "1", None, None, "abc", "def"],
        "s": ["a", "a", "b", None, None, "c", "c"],
    }
    copies = {"kind": "no_duplicate_rows"}
    checks = {
        "every": copies,
        "good": copies | {"where": "source_row IN (1, 3, 6, 7)"},
        "none": copies | {"where": "false"},
        "held": copies | {"quarantine": True},
    }
    judged = judge_columns(checks, {"t": "timestamp", "x": "number", "s": "text"}, data, min_pass_rate=0)
    extra = (pd.DataFrame(data).duplicated().to_numpy().nonzero()[0] + 1).tolist()
    assert [row["source_row"] for row in judged.report.result("every").sample] == extra == [2, 5]
    assert [judged.report.result(name).status for name in checks] == ["fail", "pass", "not_evaluated", "pass"]
    assert judged.clean.source_row.tolist() == [1, 3, 4]


def test_a_query_selects_the_failing_rows():
    query = "WITH big AS (FROM this WHERE x > 2) SELECT id FROM big ANTI JOIN shops USING (shop);"
    checks = {
        "bad": {"query": query},
        "good": {"query": query, "where": "shop != 'c'"},
        "nulls": {"query": "FROM this WHERE x IS NULL"},
        "none": {"query": query, "where": "false"},
    }
    report = judge(checks).report
    assert [report.result(name).status for name in checks] == ["fail", "pass", "fail", "not_evaluated"]
    assert (report.result("bad").sample, report.result("bad").evaluated_rows) == ([{"id": 8}], len(ROWS))


SHAPES = {
    "contains": ({"kind": "columns", "columns": ["id", "x"]}, "pass", ""),
    "lacks": ({"kind": "columns", "columns": ["id", "spare"]}, "fail", "spare is missing"),
    "equals": ({"kind": "columns", "match": "equals", "columns": COLUMNS}, "pass", ""),
    "differs": ({"kind": "columns", "match": "equals", "columns": list(COLUMNS)[1:]}, "fail", "id is not"),
    "subset": ({"kind": "columns", "match": "subset_of", "columns": [*COLUMNS, "more"]}, "pass", ""),
    "beyond": ({"kind": "columns", "match": "subset_of", "columns": ["id"]}, "fail", "shop is not expected"),
    "typed": ({"kind": "columns", "columns": {"x": "integer"}}, "fail", "x is number, not integer"),
    "counted": ({"kind": "column_count", "min": 9, "max": 9}, "pass", "there are 9 columns"),
    "too_many": ({"kind": "column_count", "max": 8}, "fail", "expected at most 8"),
}


@pytest.fixture(scope="module")
def shaped():
    checks = {name: shape for name, (shape, _, _) in SHAPES.items()}
    columns = COLUMNS | {"spare": {"type": "text", "required": False}}
    return judge(checks, columns=columns, derived={"twice": "2 * x"}).report


@pytest.mark.parametrize("name", SHAPES)
def test_schema_kinds_see_the_columns_that_arrived(shaped, name):
    _, status, message = SHAPES[name]
    assert (shaped.result(name).status, message in shaped.result(name).message) == (status, True)


CALENDAR = {
    "month": {"kind": "in_file_month"},
    "days": {"kind": "every_day"},
    "usual": {"kind": "every_day", "min_share_of_median": 0.7},
    "shape": {"kind": "column_count", "min": 1},
}
FEBRUARY = [date(2023, 2, 1) + timedelta(n) for n in range(28)]


@pytest.mark.parametrize(
    ("changed", "strays", "failing"),
    [
        ({3: 7}, [], [0, 0, 0]),
        ({3: 6, 27: 0}, [], [0, 1, 2]),
        ({}, ["2023-03-01", "2008-12-31", ""], [3, 0, 0]),
    ],
)
def test_calendar_kinds(tmp_path, changed, strays, failing):
    days = [str(day) for n, day in enumerate(FEBRUARY) for _ in range(changed.get(n, 10))]
    path = tmp_path / "t_2023-02.csv"
    path.write_text("t,x\n" + "".join(f"{day},1\n" for day in days + strays))
    report = check(path, contract(CALENDAR, {"t": "date", "x": "integer"}, time_column="t"))
    results = [report.result(name) for name in ("month", "days", "usual")]
    assert [each.failing_rows for each in results] == failing
    assert [each.evaluated_rows for each in results] == [len(days + strays), 28, 28]
    assert [each.status for each in results] == ["fail" if count else "pass" for count in failing]


def test_calendar_and_schema_kinds_on_no_rows():
    report = judge_columns(CALENDAR, {"t": "date"}, {"t": []}, time_column="t").report
    assert {report.result(name).status for name in CALENDAR} == {"not_evaluated"}


def test_keep_latest_keeps_the_newest_version_of_each_row():
    times = ["06:10", "05:50", None, "01:00", "01:00", "09:00"]  # the clocks went back at 06:00 UTC
    data = {"id": [1, 1, 1, 2, 2, 2], "updated": [time and f"2024-11-03T{time}:00Z" for time in times]}
    checks = {"newest": {"kind": "unique", "column": "id", "keep_latest": "updated", "quarantine": True}}
    found = judge_columns(
        checks, {"id": "integer", "updated": "timestamp"}, data, timezone="America/New_York"
    )
    assert list(found.clean["source_row"]) == [1, 6]
