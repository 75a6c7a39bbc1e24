"""Homes in which a good day has been sent again in cents."""

from cityflow_dq.actions.rollback import roll_back
from cityflow_dq_tests.sales import CONTRACT, ONE, TWO, sales

MONEY = "123456789012345678.91"


def send_twice(shop):
    for amounts in ((1, 2), (100, 200, 300)):
        shop.write([*sales(ONE, *amounts), *sales(TWO, 5)])
        shop.run()


def send_decimals_twice(shop):
    shop.base = CONTRACT.replace("amount: number", "amount: 'decimal(20,2)'")
    shop.extend()
    for amounts in ((1, "x"), (MONEY, "x")):
        shop.write(sales(ONE, *amounts))
        shop.run()


def back(shop, when=ONE, **options):
    return roll_back(shop.dataset, when or "", "sent in cents", "ann", **options)


def builds(shop):
    return [build for (build,) in shop.sql(f"SELECT build_id FROM builds WHERE day = '{ONE}' ORDER BY 1")]
