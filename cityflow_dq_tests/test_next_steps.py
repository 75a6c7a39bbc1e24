"""Which steps are offered for a partition, and that their commands work as they are pasted."""

import shlex

import pytest

from cityflow_dq.actions.next_steps import NextSteps
from cityflow_dq.actions.release import release
from cityflow_dq.actions.rollback import roll_back
from cityflow_dq_tests.review.sheets import FIRST, Shop, order
from cityflow_dq_tests.sales import ONE, TWO, Sales, sale
from cityflow_dq_tests.trips import cli


@pytest.mark.slow
def test_each_offered_command_works_as_it_is(tmp_path):
    shop = Shop(tmp_path)

    def offered():
        (dataset := shop.dataset).home.state()
        return {step.label.split()[0]: step for step in NextSteps(dataset).for_partition(FIRST)}

    def paste(step):
        assert step.link is None and cli(*shlex.split(step.command)[1:]).exit_code == 0

    shop.deliver([order(n) for n in range(40)])
    assert offered() == {}
    shop.deliver([order(1)])
    assert list(offered()) == ["Release", "Acknowledge"]
    paste(offered()["Release"])
    assert (offered(), shop.clean()) == ({}, {1: 10})
    shop.deliver([order(1), order(2, "abc")])
    assert list(offered()) == ["Roll", "Withdraw", "Acknowledge"]
    paste(offered()["Withdraw"])
    assert (list(offered()), shop.clean()) == (["Release"], {})


@pytest.mark.slow
def test_an_hour_whose_key_a_later_hour_has_is_offered_only_what_works(tmp_path):
    shop, early, late = Sales(tmp_path), f"{ONE}-08:00", f"{ONE}-10:00"
    shop.extend("partition: hour\nchecks: {once: {kind: unique, column: id, scope: dataset}}")

    def offered():
        (dataset := shop.dataset).home.state()
        return NextSteps(dataset).for_partition(early)

    shop.write([sale(ONE), sale(ONE, at=f"{ONE} 08:00:00")])
    shop.run(late)
    assert f"already published on {late}" in shop.run(early)[early].result("once").message
    withdraw, ack = offered()
    assert withdraw.label.startswith(f"If {late} is at fault") and ack.label == "Acknowledge it"
    assert cli(*shlex.split(withdraw.command)[1:]).exit_code == 0
    assert offered() == [ack]
    assert shop.run(early)[early].status == "published"


@pytest.mark.slow
def test_a_withdrawn_day_is_not_offered_a_release_while_another_has_its_key(tmp_path):
    shop = Sales(tmp_path)
    shop.extend("checks: {once: {kind: unique, column: id, scope: dataset}}")

    def offered():
        (dataset := shop.dataset).home.state()
        return [step.label for step in NextSteps(dataset).for_partition(ONE)]

    shop.write([sale(ONE), sale(TWO)])
    shop.run(ONE)
    roll_back(shop.dataset, ONE, "doubtful", "ann", withdraw=True)
    shop.run(TWO)
    assert offered() == [f"If {TWO} is at fault, withdraw it and release this one"]
    roll_back(shop.dataset, TWO, "a repeat", "ann", withdraw=True)
    assert offered() == ["Release its newest build"]
    assert release(shop.dataset, ONE, "right after all", "ann").status == "published"
