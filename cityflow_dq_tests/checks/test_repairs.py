import statistics

import pandas as pd
import pytest

from cityflow_dq import validate
from cityflow_dq_tests.checks.judging import contract, judge_columns

XS = [1.0, -5.0, 2.0, 40.0, None, 7.0]
IN_RANGE = {"kind": "range", "column": "x", "min": 0, "max": 10}


def values(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.mark.parametrize(
    ("repair", "after"),
    [
        ("median", [statistics.median([1, 2, 7])] * 2),
        ({"method": "constant", "value": 3}, [3, 3]),
        ("clamp", [0, 10]),
        ("set_null", [None, None]),
        ({"method": "sql", "value": "abs(x) / 10"}, [0.5, 4]),
    ],
)
def test_a_repair_changes_only_the_failing_cells(repair, after):
    checks = {"bounded": IN_RANGE | {"repair": repair}}
    judged = judge_columns(checks, {"x": "number", "y": "number"}, {"x": XS, "y": XS})
    assert values(judged.clean.x) == [1, after[0], 2, after[1], None, 7]
    assert values(judged.clean.y) == XS
    log = judged.repairs
    assert log.iloc[:, 1:5].to_numpy().tolist() == [[2, "x", "bounded", "-5.0"], [4, "x", "bounded", "40.0"]]
    assert values(log.value_after.astype(float)) == after
    result = judged.report.result("bounded")
    assert (result.status, result.before_repair, result.failing_rows) == ("pass", 2, 0)
    assert judged.report.repaired_cells == 2


def test_cells_are_addressed_by_file_and_row_not_by_value(tmp_path):
    for name, rows in {"a": "99,fix\n99,keep\n", "b": "99,keep\n1,fix\n"}.items():
        (tmp_path / f"{name}.csv").write_text(f"x,mode\n{rows}")
    checks = {"bounded": IN_RANGE | {"where": "mode = 'fix'", "repair": "median"}}
    judged = validate(sorted(tmp_path.iterdir()), contract(checks, {"x": "number", "mode": "text"}))
    assert judged.clean.x.tolist() == [1, 99, 99, 1]
    assert judged.repairs[["source_file", "source_row"]].to_numpy().tolist() == [["a.csv", 1]]


def test_all_checks_run_again_and_what_still_fails_is_quarantined():
    checks = {
        "bounded": IN_RANGE | {"repair": {"method": "sql", "value": "abs(x)"}},
        "not_five": {"expect": "twice != 10", "warn_above": 0},
        "lowest": {"kind": "min", "column": "x", "min": 0},
        "as_arrived": {"expect": "x >= 0", "output_of": "raw", "warn_above": 0},
    }
    judged = judge_columns(checks, {"x": "number"}, {"x": XS}, derived={"twice": "2 * x"})
    rounds = [(each.before_repair, each.failing_rows) for each in map(judged.report.result, checks)]
    assert rounds == [(2, 1), (0, 1), (1, 0), (None, 1)]
    assert (judged.quarantine.x.tolist(), judged.repairs.source_row.tolist()) == ([40], [2])
    assert judged.failed_cells[["source_row", "check_name", "check_round"]].to_numpy().tolist() == [
        [2, "as_arrived", 1],
        [2, "bounded", 1],
        [2, "not_five", 2],
        [4, "bounded", 1],
    ]


def test_repairs_of_several_columns_and_types():
    constant = {"method": "constant"}
    checks = {
        "whole": {"kind": "range", "column": "n", "min": 0.4, "max": 6.6, "repair": "clamp"},
        "second": {"expect": "n < 7", "repair": constant | {"value": 2}},
        "filled": {
            "kind": "not_null",
            "columns": ["t", "u"],
            "repair": constant | {"value": "it's", "column": "t"},
        },
        "hopeless": {"expect": "z < 0", "where": "u IS NULL", "repair": "median"},
    }
    data = {"n": ["0", "9", "abc", "3"], "t": [None, "a", "b", "c"], "u": ["u", "u", "u", None], "z": [1] * 4}
    judged = judge_columns(checks, {"n": "integer", "t": "text", "u": "text", "z": "integer"}, data)
    assert judged.repairs[["source_row", "check_name", "value_after"]].to_numpy().tolist() == [
        [1, "whole", "1"],
        [1, "filled", "it's"],
        [2, "whole", "6"],
    ]
    assert judged.quarantine.failed_checks.map(list).tolist() == [
        ["unreadable_value"],
        ["filled", "hopeless"],
    ]


def test_a_repair_that_fails_on_one_row_blocks():
    checks = {"bounded": IN_RANGE | {"repair": {"method": "sql", "value": "t::INT"}}}
    judged = judge_columns(checks, {"x": "number", "t": "text"}, {"x": [1, 99], "t": ["1", "oops"]})
    assert (judged.passed, len(judged.clean), "oops" in judged.report.reasons[0]) == (False, 0, True)
