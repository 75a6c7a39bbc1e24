"""A contract in typed Python, which the tests run and give to mypy."""

from cityflow_dq import Contract
from cityflow_dq.checks import AnyOf, Expect, IsNull, Mean, Range, Repair, Unique
from cityflow_dq.contract import Column

ORDERS = Contract(
    name="orders",
    columns={"id": Column(type="integer"), "amount": Column(type="number")},
    checks={
        "one_each": Unique(columns=["id"], quarantine=True),
        "bounded": Range(column="amount", min=0, max=10, repair=Repair(method="clamp")),
        "either": AnyOf(of={"none": IsNull(columns=["amount"]), "some": Expect(expect="amount > 0")}),
        "usual": Mean(column="amount", max=5, warn_above="0%"),
    },
)
