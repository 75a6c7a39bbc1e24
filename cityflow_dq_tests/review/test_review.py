"""Exporting quarantined rows, and what decisions do to them."""

import json
import re

import pytest

from cityflow_dq import UsageError
from cityflow_dq.actions.release import release
from cityflow_dq.actions.review import apply
from cityflow_dq.actions.review.propose import propose_file
from cityflow_dq.actions.rollback import roll_back
from cityflow_dq_tests.review.sheets import CONTRACT, FIRST, ORDERS, SECOND, Shop, order
from cityflow_dq_tests.trips import cli


def test_the_export(shop):
    lines = shop.export()
    assert list(lines[0])[:8] == [
        "row_id",
        "decision",
        "failed_checks",
        "n",
        "at",
        "amount",
        "code",
        "decision (data)",
    ]
    assert [
        (each["decision"], each["failed_checks"], each["amount"], each["code"]) for each in lines[:3]
    ] == [
        ("", "amount_is_plausible", "500.5", "007"),
        ("", "amount_is_plausible", "-1.0", "007"),
        ("", "unreadable_value", "abc", "'=1+1"),
    ]
    assert [each["n"] for each in shop.export(SECOND)] == ["6"]
    assert [each["n"] for each in shop.export("--check", "unreadable_value")] == ["4"]
    assert "600.0" in shop.sheet.with_suffix(".csv.bak").read_text()
    assert "'has_code'?" in shop.cli("review", "export", "--check", "hascode", "--out", shop.sheet).output


def test_an_export_may_not_join_the_source(shop):
    result = shop.cli("review", "export", "--out", shop.source / "rows.csv")
    assert (result.exit_code, [path.name for path in shop.source.iterdir()]) == (2, ["orders.csv"])


def test_a_file_without_decisions_changes_nothing(shop):
    for arguments in ((), ("2025-04",)):
        shop.export(*arguments)
        assert shop.json("review", "apply", shop.sheet, "--reason", "r")["stored"] == 0


@pytest.mark.slow
def test_the_commands_from_a_dry_run_to_an_undo(shop):
    raw, untouched = shop.sql("FROM raw_orders ORDER BY n"), shop.status()[SECOND].build_id
    shop.fill(n2="Accept", n3={"amount": 300}, n4={"amount": "4,5"})
    command = ("review", "apply", shop.sheet, "--reason", "asked", "--by", "ann")
    preview = shop.cli(*command, "--dry-run").output
    assert re.search(r"correct +still fails amount_is_plausible +amount: -1.0 -> 300.0", preview)
    assert (shop.log(), shop.clean()) == ([], {1: 10, 5: 10})

    done = shop.json(*command)
    assert [each["result"] for each in done["rows"]] == ["clean", "quarantined", "clean"]
    assert done["still_failing"] == [done["rows"][1]["row_id"]]
    assert [(each["day"], each["rows_passed"], each["total_rows"]) for each in done["days"]] == [
        (FIRST, 3, 4)
    ]
    assert shop.clean() == {1: 10, 2: 500.5, 4: 4.5, 5: 10}
    assert (shop.sql("FROM raw_orders ORDER BY n"), shop.status()[SECOND].build_id) == (raw, untouched)
    assert shop.json(*command)["stored"] == 0

    before = shop.sql("FROM decisions")
    assert (
        shop.cli("review", "undo", done["rows"][2]["row_id"], "--reason", "guessed", "--by", "bo").exit_code
        == 0
    )
    assert (shop.clean(), shop.sql("FROM decisions")[:3]) == ({1: 10, 2: 500.5, 5: 10}, before)
    history = "SELECT decided_by, reason, changes[1].value_before, changes[1].value_after FROM decisions"
    assert shop.sql(f"{history} WHERE source_row = 4") == [
        ("ann", "asked", "abc", "4.5"),
        ("bo", "guessed", "4.5", "abc"),
    ]


@pytest.mark.slow
def test_a_decision_outlasts_a_reordered_file_and_lapses_with_its_row(shop):
    exported = shop.export()
    shop.decide(exported, n2="accept", n3={"amount": 1}, n4="reject")
    assert [each["n"] for each in shop.export()] == ["6"]
    changed = [order(2, 700), *ORDERS[:1:-1], order(7)]
    assert len(shop.deliver(changed)[FIRST].reviewed.lapsed) == 1
    assert shop.clean() == {3: 1, 5: 10, 7: 10}
    assert shop.log()[-1] == "lapsed"
    with pytest.raises(UsageError, match=r"line 2 .*If the source has changed"):
        shop.decide(exported, n2="accept", n6="accept")
    shop.decide(exported, n2="undo", n3="undo", n6="accept")
    assert shop.clean() == {5: 10, 6: 600, 7: 10}


@pytest.mark.slow
def test_a_dry_run_judges_the_source_and_the_contract_as_they_are_now(shop):
    shop.fill(n2="accept", n3={"amount": 7})
    shop.write([order(2, 700), *ORDERS[2:]], "orders.csv")
    shop.contract.write_text(CONTRACT + "  not_seven: {expect: amount != 7, quarantine: true, fail_above: 0}")
    found = shop.json("review", "apply", shop.sheet, "--reason", "r", "--dry-run")
    assert [(each["result"], each["failed_checks"]) for each in found["rows"]] == [
        ("lapsed", []),
        ("quarantined", ["not_seven"]),
    ]
    assert found["notes"] == [f"{FIRST} would be blocked by not_seven."]


@pytest.mark.slow
def test_a_correction_can_be_corrected_and_then_accepted(shop):
    shop.decide(n3={"amount": 300})
    (line,) = (each for each in shop.export() if each["n"] == "3")
    assert (line["amount"], line["earlier_decision"]) == ("300.0", "correct")
    shop.decide(n3={"code": "X"})
    shop.decide(n3="accept")
    assert shop.sql("SELECT amount, code FROM clean_orders WHERE n = 3") == [(300, "X")]


@pytest.mark.slow
def test_an_acceptance_covers_only_the_checks_that_the_file_showed(shop):
    exported = shop.export()
    shop.contract.write_text(f"{CONTRACT}  not_two: {{expect: n != 2, quarantine: true}}")
    shop.run()
    shop.decide(exported, n2="accept")
    assert shop.sql("SELECT failed_checks FROM quarantine_orders WHERE n = 2") == [(["not_two"],)]


@pytest.mark.slow
def test_twins_and_a_broken_line_in_a_table_without_days(tmp_path):
    shop = Shop(tmp_path)
    shop.contract.write_text(CONTRACT.replace("time_column: at", ""))
    with shop.write([order(1), order(2, 500), order(2, 500)], "orders.csv").open("a") as file:
        file.write("3,4,5,6,7,8\n")
    shop.run()
    one, twin, broken = shop.export()
    assert (twin["row_id"], broken["broken_line"]) == (f"{one['row_id']}-2", "3,4,5,6,7,8")
    with pytest.raises(UsageError, match="no values to accept"):
        shop.decide([broken | {"decision": "accept"}])
    filled = broken | {"decision": "correct", "n": 3, "amount": 5, "code": "A"}
    shop.decide([one | {"decision": "accept"}, twin | {"decision": "reject"}, filled])
    assert shop.sql("SELECT n FROM clean_orders ORDER BY n") == [(1,), (2,), (3,)]
    assert shop.sql("SELECT source_row FROM quarantine_orders") == [(3,)]


def test_every_bad_line_is_named_and_nothing_is_applied(shop):
    good, line, *_ = shop.export()
    bad = {
        "'acept' is not accept, correct, reject or undo (did you mean 'accept'?)": {"decision": "acept"},
        "no stored row has this id": {"decision": "accept", "row_id": "7"},
        "line 2 decides the same row in another way": good | {"decision": "reject"},
        "no value differs": {"decision": "correct", "amount": "-1"},
        "amount: 'five' cannot be read as number": {"decision": "correct", "amount": "five"},
        "at must stay within 2025-03-01": {"decision": "correct", "at": "2025-03-02 10:00"},
    }
    shop.fill([good | {"decision": "accept"}, *(line | edit for edit in bad.values())])
    result = shop.cli("review", "apply", shop.sheet, "--reason", "r", "--json")
    *named, last = json.loads(result.stdout)["error"].splitlines()
    for number, (said, problem) in enumerate(zip(named, bad, strict=True), 3):
        assert f"line {number} (" in said
        assert problem in said
    assert (result.exit_code, last, shop.log()) == (2, "Nothing was applied.", [])


def test_a_file_without_ids_is_refused_and_unused_edits_are_noted(shop):
    with pytest.raises(UsageError, match="has no column row_id"):
        propose_file(shop.dataset, shop.source / "orders.csv")
    proposal = propose_file(shop.dataset, shop.fill(n2={"decision": "accept", "amount": 5, "amuont": 5}))
    assert [(each.decision, each.changes) for each in proposal.entries] == [("accept", [])]
    assert ["without the edit to amount" in proposal.notes[0], "ignored: amuont" in proposal.notes[1]] == [
        True
    ] * 2


def test_of_two_who_decide_one_row_at_once_the_second_is_told(shop):
    first, second = (propose_file(shop.dataset, shop.fill(n2=word, n3=word)) for word in ("accept", "reject"))
    apply.store(shop.dataset, first, "ann", "r")
    with pytest.raises(UsageError, match="Someone has just decided"):
        apply.store(shop.dataset, second, "bo", "r")
    assert shop.log() == ["accept"] * 2


@pytest.mark.slow
def test_a_day_that_is_rolled_back_is_not_rebuilt_by_a_decision(shop):
    shop.deliver([order(1, 11), *ORDERS[1:]])
    assert shop.cli("rollback", FIRST, "--reason", "resent wrongly").exit_code == 0
    result = shop.cli("review", "apply", shop.fill(n2="accept"), "--reason", "r")
    assert (result.exit_code, "is waiting" in result.output, shop.clean()[1]) == (0, True, 10)


@pytest.mark.slow
def test_a_review_that_was_rolled_back_can_be_undone(shop):
    shop.decide(n2="accept")
    roll_back(shop.dataset, FIRST, "accepted by mistake", "ann")
    undo = propose_file(shop.dataset, shop.fill(n2="undo"))
    apply.store(shop.dataset, undo, "ann", "a mistake")
    assert shop.run()[FIRST].waiting
    assert (release(shop.dataset, FIRST, "undone", "ann").rollback, 2 in shop.clean()) == (None, False)


def test_a_withdrawn_day_has_no_rows_to_review(shop):
    roll_back(shop.dataset, FIRST, "wrong", "ann", withdraw=True)
    assert [line["n"] for line in shop.export()] == ["6"]


@pytest.mark.parametrize("place", ["${LANDING}", "${LANDING}/*.csv", "${LANDING}/**/*.csv"])
def test_an_export_may_not_join_a_source_that_is_a_pattern(shop, monkeypatch, place):
    monkeypatch.setenv("LANDING", str(shop.source))
    out = shop.source / "rows.csv"
    result = cli("review", "export", "--out", out, *shop.options[:4], "--source", place)
    assert ("would count twice" in result.output, out.exists()) == (True, False)


@pytest.mark.slow
def test_decisions_outlast_a_changed_type_and_a_rejected_row_stays_out(shop):
    shop.cli("review", "apply", shop.fill(n2="reject", n3="accept"), "--reason", "asked")
    changed = CONTRACT.replace("amount: number", "amount: 'decimal(10,2)'").replace("max: 100", "max: 550")
    shop.contract.write_text(changed)
    assert shop.ran()[FIRST].reviewed.lapsed == []
    assert shop.clean() == {1: 10, 3: -1, 5: 10}
