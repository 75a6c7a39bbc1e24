"""The report says what `status --json` says, in each state that a home can be in."""

import os
import re
import shlex
from dataclasses import replace
from datetime import date, timedelta
from html import unescape

import pytest

from cityflow_dq.actions.release import release
from cityflow_dq.actions.rollback import roll_back
from cityflow_dq.monitor.freshness import freshness
from cityflow_dq.store.ledgers import read_memory
from cityflow_dq_tests.daily_orders import Shop, agreed, day, run, text_of
from cityflow_dq_tests.trips import cli, shared_project

WAIVER = {"check": "price_is_positive", "days": str(day(2)), "reason": "known", "owner": "kim"}


def page_of(shop):
    return shop.dataset.home.store.file("health_report.html").read_text(encoding="utf-8")


def build(shop):
    shop.changes["source"] = {}
    shop.write(1)
    shop.write(2, 5, price=20)
    shop.run()


shop = shared_project(build, Shop)


@pytest.mark.slow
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
    shop.changes["checks"] = {
        "price_in_range": repair,
        "in_the_south": {"expect": "shop = 'south'", "warn_above": 0},
    }
    shop.run()
    text = agreed(shop)[1]
    assert "Repaired 5 cells" in text
    assert (
        "Repaired by price_in_range: 5 cells of price. column before after source_row price -1.0 20.0" in text
    )
    assert text.index("5 rows repaired") < text.index("other checks found nothing")
    assert text.count("rows repaired") == 1  # the same five rows still fail in_the_south


@pytest.mark.slow
def test_a_waiver_shows_everywhere_although_the_day_also_warns(shop):
    shop.changes["checks"] = {
        "price_is_positive": {"expect": "price > 0", "fail_above": 0},
        "is_cheap": {"expect": "price < 15", "warn_above": 0},
    }
    shop.run()
    shop.changes["waivers"] = [WAIVER | {"expires": "2999-01-01"}]
    shop.run()
    text = agreed(shop)[1]
    assert "The latest day needed a waiver" in text and "1 warned, 1 waived" in text
    assert "waived price_is_positive failed on 2024-01-02 . 1 day was waived." in text
    assert re.search(r'<a class="waived"[^>]*"2024-01-02: published, waived, warned"', page_of(shop))


@pytest.mark.slow
def test_a_warned_day_needs_dealing_with_until_it_is_acknowledged(shop, monkeypatch):
    shop.write(3)
    shop.run()
    monkeypatch.setenv("CITYFLOW_DAGSTER_URL", "http://127.0.0.1:1")
    text = agreed(shop)[1]
    assert "1 incident has not been dealt with" in text and "healthy" not in text and "resolved" not in text
    assert re.search(r'<a href="http://127.0.0.1:1/guess/orders_ack/[^"]*2024-01-02[^"]*">Ack', page_of(shop))
    shop.cli("ack", "price_is_positive", day(2), "--reason", "refunds")
    text = agreed(shop)[1]
    assert "The data is healthy" in text and "acknowledged price_is_positive warned" in text


@pytest.mark.slow
def test_a_rollback_a_waiting_build_and_a_release_each_say_who_and_why(shop):
    shop.write(1, price=1000)
    shop.run()
    roll_back(shop.dataset, str(day(1)), "in pence", "ann")
    assert "1 day is rolled back: 2024-01-01 (by ann: in pence)" in agreed(shop)[1]
    assert re.search(r'<a class="held"[^>]*"2024-01-01: published, rolled back"', page_of(shop))
    shop.write(1, price=11)
    shop.run()
    text = agreed(shop)[1]
    assert "2024-01-01 is held, and a newer build is waiting. Release its newest build: cityflow-dq" in text
    release(shop.dataset, str(day(1)), "pounds again", "bo")
    text = agreed(shop)[1]
    assert re.search("Rolled back by ann: in pence .* Released by bo: pounds again", text)
    assert "waiting" not in text


@pytest.mark.parametrize("measures", [{"orders": {"function": "count"}}, {}])
def test_a_mean_over_all_days_counts_only_the_rows_that_have_a_value(shop, measures):
    mean = {"mean_price": {"function": "mean", "column": "price"}}
    shop.changes["summaries"] = {"by_shop": {"group_by": {"shop": "shop"}, "measures": measures | mean}}
    shop.write(2, 0, price=20, rows=10)
    with (shop.root / "source" / f"orders_{day(2)}.csv").open("a") as file:
        file.writelines(f"{day(2)} 10:{n:02}:00,south,\n" for n in range(30))
    shop.run()
    assert f"south {'80 ' if measures else ''}12.00" in agreed(shop)[1]  # 40 orders at 10, and 10 at 20


def test_the_values_of_sensitive_columns_stay_out(shop):
    secret = {
        name: {"type": kind, "sensitive": True} for name, kind in (("shop", "text"), ("price", "number"))
    }
    shop.changes["columns"] = {"at": "timestamp"} | secret
    shop.changes["checks"] = {
        "sold": {"kind": "range", "column": "price", "min": 0, "repair": "median"},
        "dearest": {"kind": "max", "column": "price", "max": 5, "warn_above": 0},
        "southern": {"expect": "shop = 'south'", "warn_above": 0},
    }
    shop.write(2, 12, shop="Quennell", price=747)
    shop.run()
    assert "Repaired by sold: 12 cells of price" in agreed(shop)[1]
    page = re.sub(r'<style>.*</style>| d="[^"]*"|/[^ <]*|\d{8}T[^ <]*', "", page_of(shop), flags=re.DOTALL)
    assert not re.findall(r".{40}(?:Quennell|747).{20}", page)


@pytest.mark.slow
def test_erased_rows_are_counted_and_an_expired_day_is_no_problem(shop):
    assert shop.cli("erase", "shop", "north", "--reason", "asked to", "--by", "ann").exit_code == 0
    text = agreed(shop)[1]
    assert "Erased 5 rows" in text and re.search(r"by ann on \S+ asked to", text) and "north" not in text
    assert "5 rows erased" in shop.cli("status").stdout
    shop.write(3, 5, shop="east")
    shop.run()
    shop.changes["retain_days"] = 30
    shop.run()
    statuses, text = agreed(shop)
    assert statuses == ["expired"] * 3
    assert (
        "3 days are expired" in text and "expired price_is_positive" in text and "not been dealt" not in text
    )


def test_a_gap_too_long_to_list_is_not_healthy(shop):
    shop.write(500)
    assert "Missing, since the source has no rows for it: 2024-01-03 to 2025-05-13. Ask" in agreed(shop)[1]


def test_a_month_of_which_some_days_are_built_is_not_called_unpublished(tmp_path):
    shop = Shop(tmp_path, {"source": {}})
    (tmp_path / "source").mkdir()
    rows = "".join(f"{day(n)} 09:00:00,south,1\n" for n in range(1, 32))
    (tmp_path / "source/orders_2024-01.csv").write_text(f"at,shop,price\n{rows}")
    shop.run([day(1), day(2), day(3)])
    assert "2024-01-04 is not published yet" in shop.cli("status").stdout
    shop.run([day(31)])
    assert "2024-02 is not published yet" in shop.cli("status").stdout


@pytest.mark.slow
def test_an_incident_that_ended_because_the_change_became_usual_says_so(tmp_path):
    shop = Shop(tmp_path, {"checks": {"volume": {"kind": "volume"}}, "summaries": {}})
    for number in range(1, 33):
        shop.write(number, rows=2000 if number > 30 else 400 + number % 5)
    shop.run([day(number) for number in range(1, 32)])
    shop.cli("ack", "volume", "--reason", "a new shop", "--expected")
    shop.run()
    text = agreed(shop)[1]
    assert "now usual volume warned on 2024-01-31" in text and "counted as usual since 2024-02-01" in text


@pytest.mark.slow
def test_every_command_can_be_pasted(shop, monkeypatch, tmp_path):
    shop.changes["checks"] = {"sold": {"expect": "price > 0", "quarantine": True, "warn_above": 0}}
    shop.run()
    shop.write(3)
    assert "5 quarantined rows are awaiting review" in agreed(shop)[1]
    page = page_of(shop)
    commands = {unescape(each) for each in re.findall(r"<code[^>]*>(cityflow-dq.*?)</code>", page)}
    assert {each.split()[1] for each in commands} == {"run", "explain", "ack", "review", "status", "rollback"}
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
    assert "not in the source" not in agreed(shop)[1]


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
