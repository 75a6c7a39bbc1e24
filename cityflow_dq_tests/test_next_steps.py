"""Which steps are offered for a partition, and that their commands work as they are pasted."""

import shlex

import pytest

from cityflow_dq.actions.next_steps import NextSteps
from cityflow_dq_tests.review.sheets import FIRST, Shop, order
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
