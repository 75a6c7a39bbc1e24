"""A shop whose orders need review."""

import csv
from dataclasses import dataclass

from cityflow_dq.actions.review import apply
from cityflow_dq.actions.review.propose import propose_file
from cityflow_dq_tests.trips import Project, write_csv

CONTRACT = """
rows: orders
time_column: at
min_pass_rate: 0
monitors: false
columns: {n: integer, at: timestamp, amount: number, code: text, decision: text}
checks:
  amount_is_plausible: {kind: range, column: amount, min: 0, max: 100, quarantine: true}
  has_code: {kind: not_null, column: code, quarantine: true}
"""
FIRST, SECOND = "2025-03-01", "2025-03-02"


def order(n, amount=10, day=FIRST, **changes):
    return {
        "n": n,
        "at": f"{day} 09:15:3{n % 10}",
        "amount": amount,
        "code": "007",
        "decision": "paid",
    } | changes


ORDERS = [
    order(1),
    order(2, 500.5),
    order(3, -1),
    order(4, "abc", code="=1+1"),
    order(5, day=SECOND),
    order(6, 600, SECOND),
]


@dataclass
class Shop(Project):
    def __post_init__(self):
        super().__post_init__()
        self.zones.unlink()
        self.contract.write_text(CONTRACT)
        self.sheet = self.root / "rows.csv"

    def deliver(self, rows):
        self.write(rows, "orders.csv")
        return self.run()

    def export(self, *arguments):
        result = self.cli("review", "export", *arguments, "--out", self.sheet)
        assert result.exit_code == 0, result.output
        with self.sheet.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def fill(self, lines=None, sheet=None, **decisions):
        """Write the sheet with `n2="accept"`, or `n2={"amount": 5}` for a correction."""
        filled = []
        for line in lines or self.export("--all"):
            decided = decisions.get(f"n{line['n']}", {"decision": line["decision"]})
            filled.append(
                line
                | ({"decision": decided} if isinstance(decided, str) else {"decision": "correct"} | decided)
            )
        return write_csv(sheet or self.sheet, filled)

    def decide(self, lines=None, **decisions):
        """Apply decisions without Dagster, and give the reports."""
        apply.store(self.dataset, propose_file(self.dataset, self.fill(lines, **decisions)), "ann", "asked")
        return self.run()

    def clean(self):
        return dict(self.sql("SELECT n, amount FROM clean_orders"))

    def log(self):
        return [decision for (decision,) in self.sql("SELECT decision FROM decisions")]
