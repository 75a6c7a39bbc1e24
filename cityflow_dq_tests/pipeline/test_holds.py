"""Only a person ends a rollback or a withdrawal."""

import json

import pytest

from cityflow_dq_tests.daily_orders import listen, text_of
from cityflow_dq_tests.sales import ONE, Sales, sale, sales
from cityflow_dq_tests.trips import shared_project

WHY = ("--reason", "sent in cents", "--by", "ann")


def build(shop):
    for amount in (1, 100):
        shop.file = shop.write([sale(ONE, amount=amount, till="a")])
        shop.run()


resent = shared_project(build, Sales)


def send_a_late_row(shop):
    shop.write([sale(ONE, amount=100, till="a"), sale(ONE, 1, amount=2, till="a")])


def declare_a_column(shop):
    shop.base = shop.base.replace("amount: number", "amount: number, till: text")
    shop.extend()


def copy_the_file_in_two_steps(shop):
    whole = shop.file.read_bytes()
    shop.file.write_bytes(whole[:4])
    shop.run()
    shop.file.write_bytes(whole)


@pytest.mark.slow
def test_every_screen_says_that_a_build_waits_until_it_is_released(resent, monkeypatch):
    sent = listen(monkeypatch)
    assert resent.cli("rollback", ONE, "--withdraw", *WHY).exit_code == 0
    send_a_late_row(resent)
    for command in (["run"], ["run", "--force"], ["status"]):
        done = resent.cli(*command)
        assert (done.exit_code, "a newer build is waiting" in done.stdout) == (0, True)
    assert "Raw rows: 1 added, 0 removed" in resent.cli("explain", ONE).stdout
    assert resent.cli("report").exit_code == 0
    assert "a newer build is waiting" in text_of((resent.home / "health_report.html").read_text("utf-8"))
    assert sum("is waiting" in message.title for message in sent) == 1
    assert resent.amounts() == []

    assert resent.cli("release", ONE, *WHY).exit_code == 0
    assert (resent.amounts(), "was released" in sent[-1].title) == ([2, 100], True)
    assert resent.sql("SELECT released_by, reason FROM releases") == [("ann", "sent in cents")]
    stored = json.loads((resent.home / f"reports/day={ONE}/validation_report.json").read_text())
    assert (stored["status"], stored["release"]["by"], stored["rollback"]) == ("published", "ann", None)
    assert "nothing to release" in resent.cli("release", ONE, *WHY).stderr


def test_a_release_does_not_let_the_contracts_own_rules_through(resent):
    resent.extend("checks: {small: amount < 50}")
    resent.run()
    done = resent.cli("release", ONE, *WHY)
    assert (done.exit_code, "blocked by small" in done.stderr, "waiver" in done.stderr) == (2, True, True)


@pytest.mark.slow
@pytest.mark.parametrize(("options", "served"), [([], [1]), (["--withdraw"], [])])
@pytest.mark.parametrize("change", [send_a_late_row, declare_a_column, copy_the_file_in_two_steps, None])
def test_new_inputs_are_built_and_wait(resent, options, served, change):
    resent.cli("rollback", ONE, *options, *WHY)
    if change:
        change(resent)
    report = resent.ran(*([] if change else ["--force"]))[ONE]
    assert (resent.amounts(), report.waiting.blocked_by) == (served, [])
    assert resent.status()[ONE].status == ("withdrawn" if options else "published")
    resent.cli("release", ONE, *WHY)
    assert 100 in resent.amounts()


@pytest.mark.slow
def test_a_release_serves_the_source_as_it_has_since_been_mended(resent):
    resent.cli("rollback", ONE, "--withdraw", *WHY)
    resent.write([sale(ONE, amount=3, till="a")])
    resent.cli("release", ONE, *WHY)
    assert resent.amounts() == [3]


@pytest.mark.slow
def test_pruning_keeps_the_last_good_build(shop):
    shop.extend("keep_builds: 2")
    shop.write(sales(ONE, 1))
    shop.run()
    for amount in (100, 200, 300):
        shop.write(sales(ONE, amount))
        shop.ran()
        if shop.amounts() == [1]:
            shop.cli("release", ONE, *WHY)
        assert shop.amounts() == [amount]
        shop.cli("rollback", ONE, *WHY)
        assert shop.amounts() == [1]
    assert shop.sql("SELECT kept FROM builds ORDER BY build_id") == [(True,), (False,), (False,), (True,)]
    assert "no earlier published build" in shop.cli("rollback", ONE, *WHY).stderr


@pytest.mark.slow
def test_a_release_does_not_bring_back_withdrawn_rows_unawares(resent):
    resent.cli("rollback", ONE, "--withdraw", *WHY)
    copy = resent.write([sale(ONE, amount=3, till="a")], "sales_2025-03 (1).csv")
    done = resent.cli("release", ONE, *WHY)
    assert (done.exit_code, "cannot be built yet" in done.stderr, resent.amounts()) == (2, True, [])
    copy.unlink()
    assert "the very build that was taken out of service" in resent.cli("release", ONE, *WHY).stdout
