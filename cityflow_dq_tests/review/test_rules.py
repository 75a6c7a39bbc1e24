"""Deciding quarantined rows by rule."""

import pytest

from cityflow_dq import UsageError
from cityflow_dq.actions.review import apply
from cityflow_dq.actions.review.rules import propose_rule
from cityflow_dq_tests.review.sheets import FIRST, ORDERS, order

CHECK = "amount_is_plausible"


def decide(shop, decision, where=None, check=CHECK, period=FIRST):
    apply.store(shop.dataset, propose_rule(shop.dataset, period, check, where, decision), "ann", "asked")
    shop.run()
    return sorted(shop.clean())


@pytest.mark.slow
def test_the_command_and_its_dry_run(shop):
    command = ("review", "decide", FIRST, "--check", CHECK, "--where", "amount > 0", "--decision", "accept")
    assert [row["result"] for row in shop.json(*command, "--reason", "r", "--dry-run")["rows"]] == ["clean"]
    assert shop.log() == []
    assert shop.json(*command, "--reason", "r")["stored"] == 1
    assert shop.clean() == {1: 10, 2: 500.5, 5: 10}


@pytest.mark.slow
def test_an_acceptance_excuses_one_check_and_overrules_no_rejection(shop):
    shop.deliver([order(1), order(2, 500), order(3, 600, code=None), order(4, 700), *ORDERS[4:]])
    assert decide(shop, "reject", "n = 4") == [1, 5]
    assert decide(shop, "accept", period="2025-03") == [1, 2, 5, 6]
    assert 3 in decide(shop, "accept", check="has_code")
    assert not {2, 3} & set(decide(shop, "undo", "amount < 650"))


def test_where_can_read_only_the_row(shop):
    for where, cause in {
        "n IN (SELECT n FROM rows)": "only the row",
        "current_setting('threads') > 0": "only the row",
        "random() < 0.5": "only the row",
        "true); DROP TABLE rows; --": "one SQL condition",
        "amount > avg(amount) OVER ()": "window",
        "amuont > 1": "amuont",
    }.items():
        with pytest.raises(UsageError, match=cause):
            propose_rule(shop.dataset, FIRST, CHECK, where, "accept")
