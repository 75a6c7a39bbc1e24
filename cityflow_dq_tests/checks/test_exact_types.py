"""Decimals, JSON, untrimmed text and instants keep their values through checks, repairs and summaries."""

import json
from datetime import date
from decimal import Decimal

import pandas as pd
import pytest

from cityflow_dq import ContractError, check
from cityflow_dq.engine.evaluate import evaluate
from cityflow_dq.engine.session import Session
from cityflow_dq.sql import connect, plain
from cityflow_dq_tests.checks.judging import contract, failing_rows, judge_columns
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


def test_checks_can_look_into_json():
    checks = {
        "tagged": {"expect": "json_array_length(extra, '$.tags') > 0", "quarantine": True},
        "once": {"kind": "unique", "column": "extra", "warn_above": 0},
    }
    extra = ['{"tags": [1]}', '{"tags": []}', '{"tags": [1]}', None]
    judged = judge_columns(checks, {"extra": "json"}, {"extra": extra})
    assert (failing_rows(judged, "tagged"), failing_rows(judged, "once")) == ([2], [3])
    assert json.loads(judged.quarantine["extra"][1]) == {"tags": []}


def test_a_nested_name_without_quotes_gets_a_hint():
    with pytest.raises(ContractError, match=r'in double quotes: "user\.country"'):
        judge_columns({"irish": "user.country = 'IE'"}, {"user.country": "text"}, {"user.country": ["IE"]})


def test_checks_see_the_padding_of_untrimmed_text():
    checks = {
        "known": {"kind": "accepted_values", "column": "code", "values": ["AB"]},
        "filled": {"kind": "not_null", "column": "code"},
        "once": {"kind": "unique", "column": "code"},
    }
    judged = judge_columns(checks, {"code": {"type": "text", "trim": False}}, {"code": ["AB", " AB", ""]})
    assert [failing_rows(judged, name) for name in checks] == [[2, 3], [], []]


def test_times_with_offsets_stay_distinct_instants(tmp_path):
    keys = {
        "timezone": "Europe/Berlin",
        "columns": {"at": "timestamp", "stop": "timestamp"},
        "derived": {"minutes": {"elapsed_minutes": ["at", "stop"]}},
        "checks": {
            "once": {"kind": "unique", "column": "at", "output_of": "clean"},
            "no_copies": {"kind": "no_duplicate_rows"},
            "starts": {"kind": "distinct_count", "column": "at", "min": 3},
            "ordered": {"kind": "compare", "column": "at", "op": "<", "other": "stop"},
        },
    }
    shifts = [("10:00+02", "40:00+01"), ("10:00+01", "40:00+01"), ("50:00+02", "05:00+01")]
    text = "at,stop\n" + "".join(f"2025-10-26T02:{at}:00,2025-10-26T02:{stop}:00\n" for at, stop in shifts)
    built = Built(tmp_path, keys, text, day=date(2025, 10, 26))
    assert built.select("source_row, minutes", "clean_rows") == [(1, 90), (2, 30), (3, 15)]
    assert built.report.reasons == []


def test_the_copy_of_a_column_named_day_follows_its_repair(tmp_path):
    checks = {"early": {"kind": "range", "column": "day", "max": 7, "repair": "clamp"}}
    keys = {"columns": {"at": "date", "day": "integer"}, "checks": checks}
    built = Built(tmp_path, keys, "at,day\n2025-03-03,9\n")
    assert built.select("day, source_day", "clean_rows") == [(7, 7)]


@pytest.mark.parametrize(("at", "rain"), [("02:00+01:00", 2), ("02:00+02:00", 1), ("02:00", 1)])
def test_a_lookup_may_have_both_instants_of_a_repeated_time(at, rain):
    weather = pd.DataFrame({"at": ["2025-10-26 02:00+02:00", "2025-10-26 02:00+01:00"], "rain": [1, 2]})
    summary = {
        "join": {"weather": "at"},
        "group_by": {"rain": "rain"},
        "measures": {"n": {"function": "count"}},
    }
    joined = contract(
        {"one_match": {"expect": f"rain = {rain} AND n = 1", "output_of": "by_rain"}},
        {"at": "timestamp"},
        timezone="Europe/Berlin",
        lookups={"weather": {"key": "at", "columns": {"at": "timestamp", "rain": "integer"}}},
        summaries={"by_rain": summary},
    )
    report = check(pd.DataFrame({"at": [f"2025-10-26 {at}"]}), joined, lookups={"weather": weather})
    assert [report.result(name).status for name in ("weather_key_is_unique", "one_match")] == ["pass", "pass"]


def test_binary_values_are_checked_by_their_bytes_and_sampled_as_text():
    checks = {
        "short": {"kind": "length", "column": "b", "max": 2},
        "known": {"kind": "accepted_values", "column": "b", "values": ["a\\xFF"]},
        "once": {"kind": "unique", "column": "b"},
    }
    things = contract(checks, {"b": "binary"})
    rows = r"""SELECT b::BLOB AS b, 'f' AS source_file, n AS source_row, NULL::VARCHAR AS unreadable_values
        FROM (VALUES ('a\xFF', 1), ('a\xFF', 2), ('\x00\x27c', 3)) AS given(b, n)"""
    session = Session(connect(), things, {}, things.now())
    found = evaluate(session, rows)
    samples = {name: [row["b"] for row in session.measurements[name].sample] for name in checks}
    assert samples == {"short": [r"\x00\x27c"], "known": [r"\x00\x27c"], "once": [r"a\xFF"]}
    cells = session.con.execute(f"SELECT check_name, [value] FROM ({found.failed_cells})").fetchall()
    assert dict(cells) == samples
