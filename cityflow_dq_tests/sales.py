"""A tiny table of sales, which builds several times faster than trips do."""

from dataclasses import dataclass

from cityflow_dq_tests.trips import Project

CONTRACT = """rows: sales
time_column: at
columns: {id: integer, at: timestamp, amount: number}
summaries:
  takings: {measures: {sold: {function: count}, total: {function: sum, column: amount}}}
"""
WITH_LOOKUP = f"""{CONTRACT}\
  by_town: {{join: {{shops: id}}, group_by: {{town: shops.town}}, measures: {{sold: {{function: count}}}}}}
lookups: {{shops: {{key: shop, columns: {{shop: {{type: integer, nullable: false}}, town: text}}}}}}
"""
ONE, TWO, THREE = "2025-03-03", "2025-03-04", "2025-03-05"


def sale(day, n=0, **changes):
    """`n` makes it differ from the day's others."""
    return {"id": n, "at": f"{day} 10:{n:02}:00", "amount": 1} | changes


def sales(day, *amounts):
    """An amount of "x" is unreadable, so its row is quarantined."""
    return [sale(day, n, amount=amount) for n, amount in enumerate(amounts)]


@dataclass
class Sales(Project):
    base: str = CONTRACT
    TABLES = ("raw_sales", "clean_sales", "quarantine_sales", "stray_sales", "takings")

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

    def add_lookup(self, shops):
        """Total the takings by town too, taking each sale's id for its shop."""
        self.base = WITH_LOOKUP
        self.extend()
        (self.source / "shops.csv").write_text(f"shop,town\n{shops}\n")

    def amounts(self, view="clean_sales"):
        return [amount for (amount,) in self.sql(f"SELECT amount FROM {view} ORDER BY ALL")]
