"""Rows that a person took out of service do not come back by themselves."""

import pytest

from cityflow_dq.pipeline.replay import dataset_conflicts
from cityflow_dq.pipeline.rollback import roll_back
from cityflow_dq_tests.sales import ONE, TWO, Sales, sale, sales
from cityflow_dq_tests.trips import day


@pytest.mark.parametrize(("withdraw", "served"), [(False, [1]), (True, [])])
def test_an_edit_to_the_contract_does_not_end_a_rollback(tmp_path, withdraw, served):
    shop = Sales(tmp_path)
    for amount in (1, 100):
        shop.write(sales(ONE, amount))
        shop.run()
    roll_back(shop.dataset, day(ONE), "sent in cents", "ann", withdraw=withdraw)
    shop.extend("checks: {positive: amount > 0}")
    shop.run()
    assert shop.amounts() == served
    shop.run(force=True)
    assert shop.amounts() == [100]


@pytest.mark.parametrize(("withdraw", "served"), [(False, [1]), (True, [])])
def test_declaring_a_column_does_not_end_a_rollback_and_a_resend_does_and_says_so(tmp_path, withdraw, served):
    shop = Sales(tmp_path)
    for amount in (1, 100):
        shop.write([sale(ONE, amount=amount, till="a")])
        shop.run()
    roll_back(shop.dataset, day(ONE), "sent in cents", "ann", withdraw=withdraw)
    shop.base = shop.base.replace("amount: number", "amount: number, till: text")
    shop.extend()
    shop.run()
    assert shop.amounts() == served
    shop.write([sale(ONE, amount=100, till="a"), sale(TWO, amount=2, till="a")])
    shop.run()
    assert shop.amounts() == [*served, 2]
    shop.write([sale(ONE, amount=3, till="a"), sale(TWO, amount=2, till="a")])
    said = " ".join(shop.cli("run").stdout.split())
    assert f"ends its {'withdrawal' if withdraw else 'rollback'} by ann: sent in cents" in said
    assert shop.amounts() == [2, 3]


def test_a_restored_build_is_measured_beside_the_other_days(tmp_path):
    shop = Sales(tmp_path)
    shop.extend("checks: {once: {kind: unique, column: id, scope: dataset}}")
    for rows in ([sale(ONE, 1)], [sale(ONE, 2)]):
        shop.write(rows)
        shop.run()
    assert dataset_conflicts(shop.dataset, day(ONE)) == []
    shop.write([sale(ONE, 2), sale(TWO, 1)])
    shop.run()
    said = " ".join(shop.cli("rollback", ONE, "--reason", "wrong id").stdout.split())
    assert "these rows now fail once" in said
