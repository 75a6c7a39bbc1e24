"""The report says what `status --json` says, in each state that a home can be in."""

import os
import re
import shlex
from dataclasses import replace
from datetime import date, timedelta
from html import unescape

import pytest

from cityflow_dq.monitor.freshness import freshness
from cityflow_dq.store.ledgers import read_memory
from cityflow_dq_tests.daily_orders import Shop, agreed, day, run, text_of
from cityflow_dq_tests.trips import cli, shared_project

WAIVER = {"check": "price_is_positive", "days": str(day(2)), "reason": "known", "owner": "kim"}


def build(shop):
    shop.changes["source"] = {}
    shop.write(1)
    shop.write(2, 5, price=20)
    shop.run()


shop = shared_project(build, Shop)


def test_a_waiver_that_is_added_or_expires_makes_the_day_stale(shop):
    shop.changes["waivers"] = [WAIVER | {"expires": "2999-01-01"}]
    statuses, text = agreed(shop)
    assert statuses == ["published", "stale"] and "1 day is stale: 2024-01-02 (a waiver" in text
    shop.run()
    shop.changes["waivers"] = [WAIVER | {"expires": "2020-01-01"}]
    assert agreed(shop)[0] == ["published", "stale"]


def test_unbuilt_days_are_missing_and_a_touched_file_is_not_stale(shop):
    shop.write(2, price=20)
    shop.run()
    shop.write(3)
    shop.write(4)
    for path in (shop.root / "source").iterdir():
        os.utime(path)
    statuses, text = agreed(shop)
    assert statuses == ["published", "published", "missing", "missing"]
    assert "2 days are missing: 2024-01-03 to 2024-01-04" in text and "healthy" not in text


def test_a_day_that_is_blocked_later_is_not_the_latest_published_and_the_saved_report_follows_its_fix(shop):
    shop.write(2, 30)
    shop.run()
    statuses, text = agreed(shop)
    assert statuses == ["published", "blocked"] and "readers still get its earlier build" in text
    assert "2024-01-01, the latest published day" in text and "20.00" not in text
    shop.write(2, price=20)
    shop.run()
    text = text_of(shop.dataset.home.store.file("health_report.html").read_text(encoding="utf-8"))
    assert "The data is healthy" in text and "is blocked" not in text
    assert (
        "2024-01-02 Rebuilt: its source rows changed" in text and "resolved price_is_positive failed" in text
    )


def test_repairs_are_not_nothing(shop):
    repair = {"kind": "range", "column": "price", "min": 0, "repair": "median"}
    shop.changes["checks"] = {"price_in_range": repair}
    shop.run()
    text = agreed(shop)[1]
    assert "Repaired 5 cells" in text
    assert text.index("5 rows repaired") < text.index("other checks found nothing")


@pytest.mark.slow
def test_every_command_can_be_pasted(shop, monkeypatch, tmp_path):
    shop.changes["checks"] = {"sold": {"expect": "price > 0", "quarantine": True, "warn_above": 0}}
    shop.run()
    shop.write(3)
    assert "5 quarantined rows are awaiting review" in agreed(shop)[1]
    page = shop.dataset.home.store.file("health_report.html").read_text(encoding="utf-8")
    commands = {unescape(each) for each in re.findall(r"<code[^>]*>(cityflow-dq.*?)</code>", page)}
    assert {each.split()[1] for each in commands} == {"run", "explain", "ack", "review", "status"}
    monkeypatch.chdir(tmp_path)
    for words in sorted(map(shlex.split, commands)):
        done = cli(*(["status", *words[2:]] if words[1] == "run" else words[1:]))  # `run` would start Dagster
        assert done.exit_code == 0, (words, done.output)


def test_a_backfill_is_not_overdue_but_a_late_delivery_is(shop, tmp_path):
    assert "overdue" not in agreed(shop)[1] and shop.json("status")["freshness"]["backfill"]
    late = Shop(tmp_path, {"source": {}})
    late.write((date.today() - timedelta(10) - day(1)).days)
    late.run()
    assert "New data is overdue" in agreed(late)[1]


@pytest.mark.parametrize(
    ("empty_days", "today", "status"),
    [
        ([], 6, "warn"),
        (["wednesday", "thursday"], 6, "pass"),
        (["wednesday"], 9, "warn"),
        ("any", 400, "pass"),
    ],
)
def test_a_day_that_may_be_empty_is_not_overdue(shop, empty_days, today, status):
    contract = shop.dataset.contract.model_copy(update={"empty_days": empty_days})
    assert (
        freshness(
            contract, shop.dataset.home.state(), read_memory(shop.dataset.home).ledgers, day(today)
        ).status
        == status
    )


@pytest.mark.slow
def test_a_day_that_may_be_empty_is_no_gap(shop):
    shop.changes["empty_days"] = ["wednesday"]
    shop.write(4)
    shop.run()
    assert "The data is healthy" in agreed(shop)[1]


@pytest.mark.slow
def test_a_destination_that_is_behind_shows(shop):
    (shop.root / "lake").write_text("a file, where a folder is needed")
    dataset = replace(shop.dataset, publish_to=f"delta://{shop.root / 'lake'}")
    run(dataset)
    assert "2 days are behind at the destination: 2024-01-01 to 2024-01-02" in agreed(shop)[1]


@pytest.mark.slow
def test_strays_show(shop):
    with (shop.root / "source" / f"orders_{day(2)}.csv").open("a") as file:
        file.write("not a time,south,1\n")
    shop.run()
    assert "Strays 1 outside every day" in agreed(shop)[1]
