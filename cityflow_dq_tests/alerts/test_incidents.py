"""Incidents, and what acknowledging one does to the view, the report and the alerts."""

from pathlib import Path

import pytest

from cityflow_dq.report import write_report
from cityflow_dq.store.incidents import find_incidents
from cityflow_dq_tests.daily_orders import CONTRACT, Shop, day, listen

NAME = "price_is_positive"


@pytest.fixture
def sent(monkeypatch):
    return listen(monkeypatch)


@pytest.fixture
def shop_kind():
    return Shop


def deliver(shop, bad_by_day):
    for number, bad in bad_by_day.items():
        shop.write(number, bad)
    shop.run()


def incidents(shop):
    return [
        (each.first_day.day, each.last_day.day, each.status)
        for each in find_incidents(shop.dataset.home.state())
    ]


def titles(sent):
    return [each.title.removeprefix(f"orders: {NAME} ") for each in sent]


@pytest.mark.slow
def test_consecutive_days_are_one_incident_which_outlives_its_fix(shop):
    deliver(shop, {1: 5, 2: 0, 3: 5, 5: 30, 6: 5})
    assert incidents(shop) == [(1, 1, "resolved"), (3, 6, "open")]
    rows = shop.json("sql", "SELECT name, days, severity, failing_days FROM incidents WHERE status = 'open'")
    assert rows == [{"name": NAME, "days": 3, "severity": "fail", "failing_days": 1}]
    deliver(shop, {3: 0})
    assert incidents(shop)[1:] == [(3, 3, "resolved"), (5, 6, "open")]
    deliver(shop, {5: 0, 6: 0})
    assert incidents(shop)[1:] == [(3, 6, "resolved")]


@pytest.mark.slow
def test_an_acknowledgement_holds_until_it_gets_worse_than_it_was_then(shop, sent):
    deliver(shop, {1: 4})
    deliver(shop, {2: 8})
    saved = Path(write_report(shop.dataset))
    acknowledged = shop.json("ack", NAME, "--reason", "the <b>till", "--by", "kim")
    assert (acknowledged["status"], acknowledged["acknowledged_by"]) == ("acknowledged", "kim")
    assert "the &lt;b&gt;till" in saved.read_text(encoding="utf-8")
    deliver(shop, {3: 15})  # without the acknowledgement, this would be worse than what was told
    assert incidents(shop) == [(1, 3, "acknowledged")] and len(sent) == 1
    deliver(shop, {4: 19})
    assert incidents(shop) == [(1, 4, "open")]
    assert "Incident: 2024-01-01 to 2024-01-04, 4 days; kim had acknowledged it" in sent[-1].bodies[0]
    shop.cli("ack", NAME, day(2), "--reason", "still the till")
    deliver(shop, {5: 30})
    assert titles(sent)[1:] == ["is open again and warns on 2024-01-04", "is worse and fails on 2024-01-05"]
    assert shop.json("sql", f"SELECT count(*) AS n FROM check_results WHERE name = '{NAME}'") == [{"n": 5}]


@pytest.mark.slow
def test_an_acknowledgement_ends_on_its_day_and_with_its_incident(shop, sent):
    deliver(shop, {1: 5})
    shop.cli("ack", NAME, "--reason", "known", "--until", day(2))
    deliver(shop, {2: 5})
    assert len(sent) == 1
    deliver(shop, {3: 5})
    shop.cli("ack", NAME, "--reason", "known")
    deliver(shop, {4: 0})
    deliver(shop, {5: 5})
    assert titles(sent)[1:] == [
        "is open again and warns on 2024-01-03",
        "recovered on 2024-01-04",
        "warns on 2024-01-05",
    ]
    assert incidents(shop) == [(1, 3, "resolved"), (5, 5, "open")]


@pytest.mark.slow
def test_a_table_without_days_alerts_again_when_a_mended_fault_returns(shop, sent):
    shop.changes = {"time_column": None}
    deliver(shop, {1: 5})
    assert shop.json("ack", NAME, "--reason", "known")["status"] == "acknowledged"
    deliver(shop, {1: 0})
    assert find_incidents(shop.dataset.home.state())[0].status == "resolved"
    deliver(shop, {1: 5})
    assert find_incidents(shop.dataset.home.state())[0].status == "open"
    assert titles(sent) == ["warns", "recovered", "warns"]


@pytest.mark.slow
def test_a_renamed_check_keeps_its_acknowledgement(shop):
    deliver(shop, {1: 5})
    shop.cli("ack", NAME, "--reason", "known")
    shop.changes = {"checks": {"sold": CONTRACT["checks"][NAME] | {"renamed_from": NAME}}}
    deliver(shop, {2: 5})
    assert shop.json("sql", "SELECT name, status FROM incidents") == [
        {"name": "sold", "status": "acknowledged"}
    ]


@pytest.mark.slow
def test_the_baseline_adopts_an_expected_change_at_once(shop):
    shop.changes = {"checks": {"volume": {"kind": "volume"}}}
    for number in range(1, 38):
        shop.write(number, rows=2000 if number > 35 else 400 + number % 5)
    shop.run([day(number) for number in range(1, 37)])
    assert shop.cli("ack", "volume", "--reason", "a new shop", "--expected").exit_code == 0
    shop.run()
    assert [each.status for each in find_incidents(shop.dataset.home.state()) if each.name == "volume"] == [
        "resolved"
    ]


@pytest.fixture(scope="module")
def resolved(tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("resolved"))
    deliver(shop, {1: 5, 2: 5, 3: 0})
    return shop


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["price_is_positiv"], "did you mean"),
        (["has_rows"], "never warned or failed"),
        ([NAME], "no open incident. Its latest, 2024-01-01 to 2024-01-02, is resolved"),
        ([NAME, day(3)], "no incident on 2024-01-03"),
        ([NAME, "2024-01"], "is a month"),
        ([NAME, day(1), "--until", day(1)], "has reached 2024-01-02"),
        ([NAME, day(1), "--expected"], "has no baseline"),
        ([NAME, day(1), "--reason", " "], "reason is empty"),
    ],
)
def test_a_wrong_acknowledgement_is_refused(resolved, arguments, words):
    done = resolved.cli("ack", "--reason", "known", *arguments)
    assert done.exit_code == 2 and words in done.stderr
    assert find_incidents(resolved.dataset.home.state())[0].acknowledged_at is None
