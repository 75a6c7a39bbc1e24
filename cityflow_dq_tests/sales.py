"""A tiny table of sales, which builds several times faster than trips do."""

from dataclasses import dataclass

from cityflow_dq_tests.trips import Project

CONTRACT = """rows: sales
time_column: at
columns: {id: integer, at: timestamp, amount: number}
summaries:
  takings: {measures: {sold: {function: count}, total: {function: sum, column: amount}}}
"""
ONE, TWO, THREE = "2025-03-03", "2025-03-04", "2025-03-05"


def sales(day, *amounts):
    return [{"id": n, "at": f"{day} 10:{n:02}:00", "amount": amount} for n, amount in enumerate(amounts)]


@dataclass
class Sales(Project):
    base: str = CONTRACT

    def __post_init__(self):
        self.home, self.source, self.contract = (
            self.root / name for name in ("home", "source", "sales.yaml")
        )
        self.source.mkdir(parents=True, exist_ok=True)
        self.extend()

    def extend(self, text=""):
        self.contract.write_text(f"{self.base}{text}\n")

    def write(self, rows, name="sales_2025-03.csv"):
        return super().write(rows, name)

    def amounts(self, view="clean_sales"):
        return [amount for (amount,) in self.sql(f"SELECT amount FROM {view} ORDER BY ALL")]
