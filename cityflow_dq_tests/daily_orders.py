"""A small dataset of orders, one file a day, for the tests of the health report and of alerts."""

import csv
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import date, timedelta
from html import unescape

from cityflow_dq.delivery.alerts import transport
from cityflow_dq.orchestration.followers import finish_run
from cityflow_dq.pipeline.run import Run
from cityflow_dq.sql import connect
from cityflow_dq_tests.trips import Project

ROWS = 40
CONTRACT = {
    "name": "orders",
    "time_column": "at",
    "monitors": False,
    "source": {"grace_days": 100_000},
    "columns": {"at": "timestamp", "shop": "text", "price": "number"},
    "checks": {"price_is_positive": {"expect": "price > 0", "warn_above": 0, "fail_above": "50%"}},
    "summaries": {
        "by_shop": {
            "group_by": {"shop": "shop"},
            "measures": {
                "orders": {"function": "count"},
                "mean_price": {"function": "mean", "column": "price"},
            },
        }
    },
}


def day(number):
    return date(2024, 1, 1) + timedelta(number - 1)


def text_of(page):
    return " ".join(unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL)).split())


@dataclass
class Shop(Project):
    changes: dict = field(default_factory=dict)  # to the contract

    def __post_init__(self):
        self.home, self.source = self.root / "home", self.root / "source"

    @property
    def contract(self):
        path, text = self.root / "orders.yaml", json.dumps(CONTRACT | self.changes)
        if not path.exists() or path.read_text() != text:  # other threads may be reading it
            path.write_text(text)
        return path

    def write(self, number, bad=0, *, shop="north", price=10, name="orders", extra=None, rows=ROWS):
        """The first `bad` of the day's orders are `shop`'s, and have a negative price."""
        path = self.root / "source" / f"{name}_{day(number)}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["at", "shop", "price", *([extra] if extra else [])])
            for n in range(rows):
                row = [f"{day(number)} 09:{n % 60:02}:00", *((shop, -1) if n < bad else ("south", price))]
                writer.writerow([*row, n] if extra else row)

    def run(self, days=None):
        return run(self.dataset, days)


def run(dataset, days=None):
    """Run without Dagster, and give the notes."""
    with Run(dataset) as running, connect() as con:
        list(running.execute(con, running.plan(con, days and list(map(str, days)))))
        finish_run(running)
        return running.notes


def agreed(shop):
    """The days' statuses and the report's text, once the calendar and the tiles are seen to equal `status`."""
    statuses = {each["partition"]: each["status"] for each in shop.json("status")["days"]}
    assert shop.cli("report").exit_code == 0
    page = shop.dataset.home.store.file("health_report.html").read_text(encoding="utf-8")
    calendar = page.split('<section id="calendar">')[1].split("</section>")[0]
    shown = dict(re.findall(r'title="([\d:-]+): (\w+)', calendar))
    assert shown == statuses, shown.items() ^ statuses.items()
    tiles = re.findall(r"(Published|Blocked|Stale|Missing|Withdrawn|Expired)<dd>(\d+)", page)
    assert Counter({name.lower(): int(count) for name, count in tiles}) == Counter(statuses.values())
    return list(statuses.values()), text_of(page)


def listen(monkeypatch):
    """Give a list that takes the messages just before Apprise, which test_alerts.py covers."""
    messages = []
    monkeypatch.setenv("CITYFLOW_ALERT_URL", "json://127.0.0.1/hook")
    monkeypatch.setattr(transport, "send", lambda _, message: messages.append(message))
    return messages
