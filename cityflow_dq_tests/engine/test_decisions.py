"""What a build does with people's decisions on its quarantined rows."""

import pytest

from cityflow_dq.engine.review import with_cells
from cityflow_dq.results import Decision, Reviewed
from cityflow_dq.sql import read_parquet
from cityflow_dq_tests.engine.days import Built

COLUMNS = {"at": "timestamp", "id": {"type": "integer", "nullable": False}, "amount": "number"}
CHECKS = {
    "positive": {"expect": "doubled > 0", "quarantine": True, "fail_above": 2},
    "once": {"kind": "no_duplicate_rows", "quarantine": True},
}
KEYS = {"columns": COLUMNS, "derived": {"doubled": "amount * 2"}, "checks": CHECKS}
ROWS = """at,id,amount
2025-03-03 01:00,1,10
2025-03-03 02:00,2,-2
2025-03-03 03:00,3,-3
2025-03-03 04:00,4,-4
2025-03-03 05:00,x,abc
2025-03-03 01:00,1,10
2025-03-03 07:00,7,1,surplus
"""


@pytest.fixture(scope="module")
def undecided(tmp_path_factory):
    return Built(tmp_path_factory.mktemp("undecided"), KEYS, ROWS)


@pytest.fixture
def decide(undecided, tmp_path):
    ids = undecided.row_ids()

    def build(by_row, keys=KEYS, rows=ROWS):
        decisions = [Decision(row_id=ids[row], **decision) for row, decision in by_row.items()]
        raw = read_parquet(undecided.build.files["raw_rows"])
        decisions = with_cells(undecided.con, raw, decisions, undecided.contract.reading_fingerprint)
        built = Built(tmp_path, keys, rows, decisions=decisions)
        assert built.report.result("rows_reconcile").status == "pass"
        assert built.report.result("quarantine_has_reasons").status == "pass"
        built.held = dict(built.select("source_row, failed_checks", "quarantine_rows"))
        return built

    return build


def accept(*checks, **values):
    return {"action": "accept", "failed_checks": list(checks), "values": values}


def correct(**values):
    return {"action": "correct", "values": values}


def test_decisions_unblock_a_day_and_leave_its_raw_rows(undecided, decide):
    assert [each.name for each in undecided.report.with_status("fail")] == ["positive", "min_pass_rate"]
    built = decide(
        {2: accept("positive"), 3: correct(amount="3"), 4: {"action": "reject"}, 6: correct(id="6")}
    )
    assert (built.report.status, built.report.checks["positive"]) == ("published", 1)
    assert built.select("id, doubled", "clean_rows") == [(1, 20), (2, -4), (3, 6), (6, 20)]
    assert built.held == {4: ["positive"], 5: ["unreadable_value"], 7: ["unreadable_value"]}
    assert built.report.reviewed == Reviewed(accepted=1, corrected=2, rejected=1)
    assert built.select("*", "raw_rows") == undecided.select("*", "raw_rows")


def test_an_accepted_row_is_held_by_a_check_that_it_newly_fails(undecided, decide):
    checks = {
        "above_zero": CHECKS["positive"] | {"renamed_from": "positive"},
        "not_three": {"expect": "id != 3", "quarantine": True},
    }
    built = decide({2: accept("positive"), 3: accept("positive")}, KEYS | {"checks": checks})
    assert (2 in built.held, built.held[3]) == (False, ["not_three"])
    assert built.report.reviewed.still_failing == [undecided.row_ids()[3]]


def test_a_correction_clears_only_its_own_unreadable_text(decide):
    built = decide({5: correct(amount="5"), 7: correct(id="7", amount=None)})
    assert built.select("source_row, amount, unreadable_values", "quarantine_rows")[3] == (5, 5, '{"id":"x"}')
    assert (7, None, None) in built.select("id, amount, unreadable_values", "clean_rows")


@pytest.mark.parametrize("cells", [{"at": "2025-03-04 02:00"}, {"at": None}, {"id": None}, {"id": "two"}])
def test_a_correction_that_leaves_the_day_or_does_not_fit_is_not_used(undecided, decide, cells):
    built = decide({2: correct(amount="2", **cells)})
    assert built.select("*", "quarantine_rows") == undecided.select("*", "quarantine_rows")
    assert built.report.reviewed.still_failing == [undecided.row_ids()[2]]


def test_a_rejected_row_stays_out_when_its_check_is_gone(decide):
    assert decide({4: {"action": "reject"}}, KEYS | {"checks": {}}).held[4] == ["rejected"]


def test_a_decision_follows_its_row_and_lapses_when_the_row_changes(undecided, decide):
    header, *lines = ROWS.replace("3,-3", "3,-30").splitlines()
    built = decide({2: accept("positive"), 3: accept("positive")}, rows="\n".join([header, *reversed(lines)]))
    assert built.select("id", "clean_rows") == [(1,), (2,)]
    assert built.report.reviewed == Reviewed(accepted=1, lapsed=[undecided.row_ids()[3]])


def test_corrections_come_before_repairs_and_acceptance_after(decide):
    checks = {"positive": {"expect": "amount > 0", "repair": {"method": "sql", "value": "amount + 3"}}}
    built = decide({3: correct(amount="-1"), 4: accept("positive")}, KEYS | {"checks": checks})
    assert built.select("id, amount", "clean_rows")[2:] == [(2, 1), (3, 2), (4, -1)]


def with_columns(**changed):
    return KEYS | {"columns": {name: of for name, of in (COLUMNS | changed).items() if of}}


def with_lines(change, *, reverse=False):
    header, *lines = (change(line) for line in ROWS.splitlines()[:-1])
    return "\n".join([header, *(reversed(lines) if reverse else lines)])


RENAMED = with_columns(amount=None, paid={"type": "number", "aliases": "amount"}) | {
    "derived": {"doubled": "paid * 2"}
}
WITHOUT_ID = with_lines(lambda line: ",".join(line.split(",")[::2]), reverse=True)
CHANGES = {
    "a decimal": (with_columns(amount="decimal(9,2)"), ROWS),
    "text, in rows that also moved": (with_columns(id="text"), with_lines(str, reverse=True)),
    "a renamed column": (RENAMED, ROWS),
    "an added column": (with_columns(note="text"), with_lines(lambda line: line + ",note", reverse=True)),
    "a column dropped from the contract": (with_columns(id=None), ROWS),
    "a column dropped from the source": (with_columns(id=None), WITHOUT_ID),
    "a column that became optional": (with_columns(id={"type": "integer", "required": False}), WITHOUT_ID),
}


@pytest.mark.parametrize(("keys", "rows"), CHANGES.values(), ids=CHANGES)
def test_decisions_outlast_a_changed_contract(decide, keys, rows):
    built = decide({1: {"action": "reject"}, 2: accept("positive"), 3: correct(amount="3")}, keys, rows)
    assert built.select('hour("at"), doubled', "clean_rows") == [(2, -4), (3, 6)]
    assert built.report.reviewed.lapsed == []


def test_a_changed_contract_does_not_carry_a_decision_to_a_changed_row(undecided, decide):
    built = decide({2: accept("positive")}, with_columns(id="text"), ROWS.replace("2,-2", "2,-20"))
    assert built.report.reviewed == Reviewed(lapsed=[undecided.row_ids()[2]])


def test_a_rejection_outlasts_another_way_of_reading_its_row(decide):
    keys = KEYS | {"reading": {"nulls": ["-4"]}}
    assert decide({4: {"action": "reject"}}, keys).held[4] == ["rejected"]
