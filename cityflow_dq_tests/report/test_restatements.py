"""What the report and the alerts say after a rollback, a withdrawal and a review. Each starts Dagster."""

import csv
import re

import pytest

from cityflow_dq.delivery.alerts.notify import alert_now
from cityflow_dq_tests.daily_orders import Shop, agreed, day, listen, text_of

pytestmark = pytest.mark.slow


def test_a_restatement_a_rollback_and_a_withdrawal_are_each_shown_and_told_once(tmp_path, monkeypatch):
    shop, sent = Shop(tmp_path), listen(monkeypatch)
    shop.write(1)
    shop.write(2)
    shop.run()
    shop.write(2, 8, price=16)
    shop.run()
    assert "40 rows added and 40 removed; mean price 10 → 12.60" in agreed(shop)[1]
    assert shop.cli("rollback", day(2), "--reason", "sent in @pence").exit_code == 0
    text = text_of(shop.dataset.home.store.file("health_report.html").read_text(encoding="utf-8"))
    assert (
        ": sent in @pence" in text
        and "mean price 12.60 → 10" in text
        and "resolved price_is_positive" in text
    )
    assert shop.cli("rollback", day(2), "--withdraw", "--reason", "wrong too").exit_code == 0
    statuses, text = agreed(shop)
    assert statuses == ["published", "withdrawn"] and "1 day is withdrawn: 2024-01-02 (by " in text
    assert "2024-01-01, the latest published day" in text
    shop.run()
    alert_now(shop.dataset)
    assert [each.title.removeprefix("orders: ") for each in sent] == [
        "price_is_positive warns on 2024-01-02 (rebuilt)",
        "2024-01-02 was rolled back; price_is_positive recovered on 2024-01-02",
        "2024-01-02 was withdrawn",
    ]
    assert "Reason: sent in \uff20pence" in sent[1].bodies[0]


def test_rejected_rows_no_longer_await_review_and_a_lapsed_decision_shows(tmp_path):
    shop = Shop(tmp_path, {"checks": {"sold": {"expect": "price > 0", "quarantine": True}}})
    shop.write(1, 5)
    shop.run()
    sheet = tmp_path / "review.csv"
    shop.cli("review", "export", "--out", sheet)
    rows = list(csv.DictReader(sheet.read_text(encoding="utf-8-sig").splitlines()))
    with sheet.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"decision": "reject"} for row in rows[:2])
    assert shop.cli("review", "apply", sheet, "--reason", "tests of the till").exit_code == 0
    text = agreed(shop)[1]
    assert "3 quarantined rows are awaiting review" in text
    assert re.search(r"Reviewed by \w+: tests of the till \(.*?\) 2 rows rejected", text)
    shop.write(1, 5, shop="east")
    shop.run()
    assert "2 decisions lapsed" in agreed(shop)[1]
