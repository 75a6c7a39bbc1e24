"""Decimals, JSON, untrimmed text and instants keep their values through checks, repairs and summaries."""

import json
from datetime import date
from decimal import Decimal

import pytest

from cityflow_dq import ContractError
from cityflow_dq.sql import plain
from cityflow_dq_tests.checks.judging import judge_columns
from cityflow_dq_tests.engine.days import Built

LARGE = "123456789012345678.91"
MONEY = {"amount": "decimal(20,2)"}


def test_checks_on_a_decimal_see_its_last_cent():
    checks = {
        "at_most": {"kind": "range", "column": "amount", "max": "123456789012345678.90"},
        "equal": {"kind": "accepted_values", "column": "amount", "values": [Decimal(LARGE), 0.1]},
        "sum": {
            "kind": "sum",
            "column": "amount",
            "min": "123456789012345679.01",
            "max": "123456789012345679.01",
        },
        "sum_is_over": {"kind": "sum", "column": "amount", "max": 123456789012345679},
        "mean_is_over": {"kind": "mean", "column": "amount", "max": "61728394506172839.50"},
    }
    judged = judge_columns(checks, MONEY, {"amount": [LARGE, "0.10", None]})
    assert [each.name for each in judged.report.with_status("fail")] == [
        "at_most",
        "sum_is_over",
        "mean_is_over",
    ]
    assert json.loads(judged.report.result("at_most").model_dump_json())["sample"][0]["amount"] == LARGE
    assert "is 123,456,789,012,345,679.01;" in judged.report.result("sum").message
    assert list(judged.clean["amount"]) == [Decimal(LARGE), Decimal("0.10"), None]


@pytest.mark.parametrize(
    ("repair", "low", "repaired"),
    [
        ("median", 0, "123456789012345678.93"),
        ("clamp", 0.001, "0.01"),
        ("clamp", "12345678901234567.89", None),
    ],
)
def test_a_repair_of_a_decimal_is_exact(repair, low, repaired):
    checks = {"enough": {"kind": "range", "column": "amount", "min": low, "repair": repair}}
    judged = judge_columns(checks, MONEY, {"amount": ["-1", LARGE, "123456789012345678.94"]})
    assert judged.clean["amount"][0] == Decimal(repaired or low)


def test_a_constant_repair_is_never_rounded():
    checks = {"positive": {"expect": "amount > 0", "repair": {"method": "constant", "value": 1.005}}}
    with pytest.raises(ContractError, match="more decimal places"):
        judge_columns(checks, MONEY, {"amount": ["1"]})


def test_a_summary_and_its_totals_are_exact(tmp_path):
    functions = ("sum", "mean", "median", "min", "max")
    keys = {
        "columns": {"at": "date", "amount": "decimal(38,3)"},
        "derived": {"owed": "-amount"},
        "summaries": {
            "money": {"measures": {name: {"function": name, "column": "owed"} for name in functions}}
        },
    }
    built = Built(tmp_path, keys, f"at,amount\n2025-03-03,{LARGE}\n2025-03-03,0.101\n")
    total, half = Decimal("-123456789012345679.011"), Decimal("-61728394506172839.506")
    assert built.select("*", "money") == [
        (date(2025, 3, 3), total, half, half, -Decimal(LARGE), Decimal("-0.101"))
    ]
    assert (built.build.totals, built.report.result("money_reconciles").status) == ({"sum": total}, "pass")


def test_a_contract_without_decimals_still_gives_floats():
    judged = judge_columns({}, {"n": "integer"}, {"n": [1]}, derived={"more": "n * 1.5"})
    assert judged.clean["more"].dtype == "float64"


def test_json_has_a_number_unless_that_would_change_the_decimal():
    assert plain([Decimal("0.10"), Decimal(LARGE)]) == [0.1, LARGE]
