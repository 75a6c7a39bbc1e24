"""Rows that a person took out of service do not come back by themselves."""

import pytest

from cityflow_dq.pipeline.rollback import roll_back
from cityflow_dq_tests.sales import ONE, Sales, sales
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
