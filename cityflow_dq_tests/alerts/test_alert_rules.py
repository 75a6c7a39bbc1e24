"""Which results are news, and how they are worded."""

from pathlib import Path

import pytest

from cityflow_dq.contract import Contract
from cityflow_dq.delivery.alerts.events import AlertQueue
from cityflow_dq.delivery.alerts.message import LENGTHS, compose, inert
from cityflow_dq.delivery.alerts.routes import Outbox, routes_of
from cityflow_dq.engine.judge import judge
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.results import Distribution, Finding, Measurement, Report
from cityflow_dq.store.home import Home
from cityflow_dq_tests.daily_orders import CONTRACT, day

NAME = "price_is_positive"
FAILING = {"pass": 0, "warn": 20, "more": 30, "double": 40, "one": 1, "three": 3, "fail": 60, "waived": 60}


def listener_for(outbox=None, declared=CONTRACT["checks"], **route):
    contract = Contract.model_validate(CONTRACT | {"checks": declared, "alerts": [{"url": "${URL}"} | route]})
    return AlertQueue(contract, routes_of(contract)[0], outbox or Outbox())


def hear(listener, script):
    """`script` is words such as `2:warn`: a day, and what every declared check found on it."""
    for word in script.split():
        number, outcome = word.split(":")
        found = Measurement(failing_rows=FAILING[outcome], evaluated_rows=100) if outcome in FAILING else None
        waiver = "a known fault" if outcome == "waived" else None
        results = [
            judge(listener.contract, name, found or Measurement(), waiver)
            for name in listener.contract.checks
        ]
        listener.add_report(
            Report(partition=str(day(int(number))), status="published", results=results), word, is_build=True
        )
    return " ".join(f"{int(event.partition[-2:])}:{event.kind}" for event in listener.outbox.events)


def message_of(listener):
    return compose(Dataset(Home(Path("my home")), listener.contract), listener.outbox)


@pytest.mark.parametrize(
    ("script", "told"),
    [
        ("1:pass 2:pass", ""),
        ("1:pass 2:warn 3:warn 4:pass 5:pass 6:warn", "2:new 4:recovered 6:new"),
        ("1:warn 2:fail 3:fail 4:warn 5:pass", "1:new 2:worse 4:eased 5:recovered"),
        ("1:warn 2:more 3:double 4:double", "1:new 3:worse"),  # against the size last told
        ("1:one 2:three", "1:new"),
        ("1:fail 2:unjudged 3:fail 4:unjudged 5:pass", "1:new 5:recovered"),
        # A rebuilt day is compared with itself.
        ("1:fail 1:fail", "1:new"),
        ("1:fail 2:fail 1:pass 3:fail", "1:new 1:recovered"),
        ("1:fail 2:pass 2:fail", "1:new 2:recovered 2:new"),
        ("1:fail 2:pass 1:pass", "1:new 2:recovered 1:recovered"),
        ("1:fail 1:unjudged 1:pass", "1:new 1:recovered"),
        ("1:fail 2:unjudged 1:pass 3:fail", "1:new 1:recovered 3:new"),
        # A day that fills a gap can be bad news, but no recovery.
        ("1:fail 3:fail 2:pass", "1:new"),
        ("1:pass 3:pass 2:fail 4:pass", "2:new"),
        # A waived result is neither a failure nor a recovery.
        ("1:waived 2:pass", ""),
        ("1:fail 1:waived 2:waived 3:fail", "1:new 1:waived 3:new"),
        ("1:waived 1:fail", "1:new"),
    ],
)
def test_what_is_news(script, told):
    assert hear(listener_for(), script) == told


@pytest.mark.parametrize(
    ("route", "told"),
    [
        ({"severity": "fail"}, "2:new 3:eased"),
        ({"checks": "price_*"}, "1:new 2:worse 3:eased 4:recovered"),
        ({"checks": ["has_rows"]}, ""),
    ],
)
def test_a_route_hears_only_its_severity_and_checks(route, told):
    assert hear(listener_for(**route), "1:warn 2:fail 3:warn 4:pass") == told


def test_a_renamed_check_is_not_new():
    first = listener_for()
    hear(first, "1:fail")
    second = listener_for(first.outbox, {"other": CONTRACT["checks"][NAME] | {"renamed_from": NAME}})
    assert hear(second, "2:fail 3:pass") == "1:new 3:recovered"


def test_a_row_check_is_given_the_usual_range_of_its_failing_share():
    listener = listener_for(declared=CONTRACT["checks"] | {"usual": {"kind": "failing_share", "check": NAME}})
    found = {
        NAME: Measurement(failing_rows=9, evaluated_rows=100),
        "usual": Measurement(evaluated_rows=1, unit="days", expected_min=0.01, expected_max=0.1),
    }
    results = [judge(listener.contract, *each) for each in found.items()]
    listener.add_report(Report(partition=str(day(1)), status="published", results=results), "", is_build=True)
    assert "Usual: 1.00% to 10.00% of rows fail" in message_of(listener).bodies[0]


def test_findings_are_drawn_and_another_column_is_news():
    listener = listener_for()
    spread = Distribution(labels=["0", "@1 to 5"], today=[1, 0], usual=[0.4, 0.6])
    for number, columns in enumerate((["tip"], ["tip"], ["fee"], ["tip", "fee"]), 1):
        findings = [
            Finding(column=name, measure="zeros", message=f"{name} is all zero", distribution=spread)
            for name in columns
        ]
        result = judge(
            listener.contract, NAME, Measurement(failing_rows=1, evaluated_rows=9, findings=findings)
        )
        listener.add_report(
            Report(partition=str(day(number)), status="published", results=[result]), "", is_build=True
        )
    assert [(int(event.partition[-2:]), event.kind) for event in listener.outbox.events] == [
        (1, "new"),
        (3, "worse"),
    ]
    body = message_of(listener).bodies[0]
    assert "Finding: fee is all zero\n  ▓▓▓▓▓▓▓▓▓▓ 100%, usually ▓▓▓▓░░░░░░ 40.0%: 0\n" in body
    assert "@" not in body


def test_a_recovery_names_the_days_that_still_fail():
    listener = listener_for()
    hear(listener, "1:fail 2:fail")
    listener.outbox.events.clear()
    hear(listener, "3:pass")
    message = message_of(listener)
    assert (message.title, message.tone) == (f"orders: {NAME} recovered on 2024-01-03", "success")
    assert "Still failing on: 2024-01-01 to 2024-01-02" in message.bodies[0]


def test_a_digest_is_bounded_and_its_first_story_is_whole():
    listener = listener_for(declared={f"check_{n}": CONTRACT["checks"][NAME] for n in range(80)})
    hear(listener, " ".join(f"{n}:{('pass', 'warn', 'fail')[n % 3]}" for n in range(1, 31)))
    message = message_of(listener)
    assert message.title.endswith("and 79 more checks")
    for body, length in zip(message.bodies, LENGTHS, strict=True):
        assert len(body) <= length and body.startswith("Blocked: 10 days")
        assert "Next: cityflow-dq explain 2024-01-29 check_0 --home" in body
        assert " more.\nSee them all: cityflow-dq report --home" in body


@pytest.mark.parametrize(
    "markup",
    ["@everyone", "<!channel>", "<@U1>", "&lt;", "[a](b)", "://", "www.", "**", "`", "\n", "\u202e", "\x1b"],
)
def test_text_from_the_data_is_inert(markup):
    cleaned = inert(f"shop_name = x{markup}y")
    assert markup not in cleaned and cleaned.startswith("shop_name = x")


def test_a_warning_that_has_become_usual_is_not_called_recovered():
    listener = listener_for()
    hear(listener, "1:warn")
    usual = judge(listener.contract, NAME, Measurement(evaluated_rows=100, now_usual=True))
    listener.add_report(
        Report(partition=str(day(2)), status="published", results=[usual]), "2", is_build=True
    )
    assert f"Now usual on: {day(2)}" in message_of(listener).bodies[0]
    del listener.outbox.events[0]
    assert message_of(listener).title.endswith(f"{NAME} is now usual on {day(2)}")


def test_an_outbox_that_an_earlier_version_stored_is_read_whole():
    result = {"name": "volume", "asset": "orders", "dimension": "volume", "status": "fail"}
    event = {"kind": "new", "partition": "2024-01-01", "result": result}
    known = {"partition": "2024-01-01", "version": "1", "troubles": {"volume": {"status": "fail"}}}
    outbox = Outbox.model_validate({"days": [known], "waiting": [event], "heard": ["2024-01-02T00:00:00Z"]})
    assert (list(outbox.partitions[0].failing), len(outbox.events), len(outbox.told_of)) == (["volume"], 1, 1)
    assert Outbox.model_validate_json(outbox.model_dump_json()) == outbox
