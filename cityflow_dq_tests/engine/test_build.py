"""A day's build: empty days, totals, and the words of its results."""

from datetime import date

import pandas as pd
import pytest

from cityflow_dq import check
from cityflow_dq.engine import session
from cityflow_dq.pipeline.across import Candidate, Comparison
from cityflow_dq.store.home import Home
from cityflow_dq.store.state import State
from cityflow_dq_tests.engine.days import Built

COLUMNS = {"at": "timestamp", "id": "integer", "amount": "number"}
FRIDAY_AND_MONDAY = "at,id,amount\n2025-02-28 10:00,1,50\n2025-03-03 10:00,1,50\n2025-03-07 10:00,2,\n"
CLOSED = {
    "columns": COLUMNS,
    "derived": {"doubled": "amount * 2"},
    "checks": {"enough": {"kind": "row_count", "min": 1}, "daily": {"kind": "every_day"}},
    "summaries": {"takings": {"measures": {"total": {"function": "sum", "column": "amount"}}}},
    "monitors": True,
    "empty_days": ["tuesday", "wednesday", "thursday"],
}


def test_a_day_that_may_be_empty_is_published_empty(tmp_path):
    monday = Built(tmp_path, CLOSED, FRIDAY_AND_MONDAY)
    empty = Built(tmp_path, CLOSED, FRIDAY_AND_MONDAY, day=date(2025, 3, 4))
    assert (monday.report.status, empty.report.status) == ("published", "published")
    assert empty.report.assets == dict.fromkeys(empty.contract.assets, 0)
    assert empty.report.result("has_rows").status == "pass"
    assert not (empty.report.with_status("warn", "fail") or empty.report.observations or empty.build.profile)
    assert monday.build.profile.rows == 1
    for table, path in monday.build.files.items():
        shapes = (empty.con.read_parquet(str(each)).description for each in (path, empty.build.files[table]))
        assert next(shapes) == next(shapes)


def test_any_other_empty_day_is_blocked(tmp_path):
    report = Built(tmp_path, CLOSED, FRIDAY_AND_MONDAY, day=date(2025, 3, 1)).report
    assert (report.status, report.result("has_rows").status, report.assets) == ("blocked", "fail", {})


def test_totals_of_one_name_are_told_apart_only_where_they_differ(tmp_path):
    summaries = {
        f"by_{column}": {
            "measures": {"total": {"function": "sum", "column": column}, "n": {"function": "count"}}
        }
        for column in ("amount", "id")
    }
    report = Built(tmp_path, {"columns": COLUMNS, "summaries": summaries}, FRIDAY_AND_MONDAY).report
    assert report.totals == {"by_amount.total": 50, "by_id.total": 1, "n": 1}


def test_a_blocked_day_names_the_check_and_the_column(tmp_path):
    checks = {"filled": {"kind": "not_null", "columns": ["id", "amount"], "quarantine": True}}
    report = Built(
        tmp_path, {"columns": COLUMNS, "checks": checks}, FRIDAY_AND_MONDAY, day=date(2025, 3, 7)
    ).report
    assert report.result("filled").message.endswith("and are quarantined: amount is null in 1")
    assert (report.result("filled").status, report.result("filled").label) == ("pass", "quarantined")
    assert report.reasons[0].endswith("filled quarantined 1 (amount is null in 1)")


def test_a_key_that_another_day_has_names_that_day(tmp_path):
    keys = {
        "columns": COLUMNS,
        "checks": {"key": {"kind": "primary_key", "column": "id", "scope": "dataset"}},
    }
    friday = Built(tmp_path, keys, FRIDAY_AND_MONDAY, day=date(2025, 2, 28))
    monday = Built(tmp_path, keys, FRIDAY_AND_MONDAY)
    peers = [
        Candidate(each.report.partition, each.build.total_rows, each.build.files) for each in (friday, monday)
    ]
    measured = Comparison(monday.con, monday.contract, Home(tmp_path), State(), {}, peers).on_dataset(
        peers[1]
    )
    result = monday.build.report(measured, monday.contract.assets).result("key")
    assert (result.status, result.sample[0]["also_on"]) == ("fail", "2025-02-28")
    assert "already published on 2025-02-28" in result.message


@pytest.mark.parametrize("held_cells", [0, 1000])
def test_a_build_and_a_batch_agree_however_the_rows_are_held(tmp_path, monkeypatch, held_cells):
    monkeypatch.setattr(session, "MAX_HELD_CELLS", held_cells)
    rows = pd.DataFrame({"at": "2025-03-03 10:00", "id": [1, 1, None, 4], "amount": ["5", "5", "-1", "abc"]})
    checks = {
        "filled": {"kind": "not_null", "columns": ["id", "amount"], "quarantine": True},
        "small": {"kind": "any", "of": ["amount < 0", "id > 3"], "where": "amount != 0"},
        "once": {"kind": "no_duplicate_rows"},
    }
    built = Built(tmp_path, {"columns": COLUMNS, "checks": checks}, rows.to_csv(index=False))
    batch = check(built.build.inputs.folder / "rows.csv", built.contract)
    assert batch.checks == {"unreadable_value": 1, "filled": 1, "small": 2}
    for name in (*checks, "unreadable_value", "min_pass_rate"):
        assert batch.result(name) == built.report.result(name)
