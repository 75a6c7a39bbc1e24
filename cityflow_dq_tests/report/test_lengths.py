"""The report and the command line for partitions of an hour, a week and a month."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from cityflow_dq.monitor.freshness import freshness
from cityflow_dq.partitions import Grain
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.status import DatasetStatus, dataset_status
from cityflow_dq.report.page import render_page
from cityflow_dq.report.timeline import Timeline
from cityflow_dq.store.ledgers import read_memory
from cityflow_dq_tests.daily_orders import Shop, agreed, run

KEYS = {
    "hour": ["2024-01-01-22:00", "2024-01-01-23:00", "2024-01-02-00:00"],
    "week": ["2023-12-25", "2024-01-01", "2024-01-08"],
    "month": ["2023-11-01", "2023-12-01", "2024-01-01"],
}


def built(folder, length):
    """Three partitions with two orders each. One order of the last has a negative price."""
    shop, keys = Shop(folder, {"partition": length}), KEYS[length]
    starts = [Grain(length).start(key).replace(tzinfo=None) for key in keys]
    rows = [f"{at},south,{price}" for at in starts for price in (10, -1 if at == starts[-1] else 20)]
    (folder / "source").mkdir()
    (folder / "source/export.csv").write_text("\n".join(["at,shop,price", *rows, ""]))
    shop.run()
    return shop


@pytest.fixture(scope="module")
def hourly(tmp_path_factory):
    return built(tmp_path_factory.mktemp("hourly"), "hour")


@pytest.mark.parametrize("length", ["hour", "week", "month"])
def test_the_words_suit_the_length(hourly, tmp_path, length):
    shop = hourly if length == "hour" else built(tmp_path, length)
    statuses, text = agreed(shop)
    assert statuses == ["published"] * 3
    for words in (f"The latest {length} has 1 warning", f"warned on {KEYS[length][2]}", f"All 3 {length}s"):
        assert words in text
    assert not re.findall(r".{20}\bdays?\b(?! ago).{20}", text)
    replayed = shop.cli("backtest", shop.dataset.contract_place).stdout
    assert f"Replayed 3 {length}s" in replayed and f"{length.capitalize()}s that would flip" in replayed


def fresh_at(shop, now, **source):
    dataset = Shop(shop.root, shop.changes | {"source": source}).dataset
    now = datetime.fromisoformat(now).replace(tzinfo=UTC)
    return freshness(dataset.contract, dataset.home.state(), read_memory(dataset.home).ledgers, now)


@pytest.mark.parametrize(
    ("source", "now", "status"),
    [
        ({}, "2024-01-02 03:59", "pass"),
        ({}, "2024-01-02 04:01", "warn"),
        ({"expected_delay_hours": 5, "grace_hours": 0}, "2024-01-02 06:59", "pass"),
        ({"expected_delay_hours": 5, "grace_hours": 0}, "2024-01-02 07:01", "warn"),
        ({"expected_delay_days": 1}, "2024-01-04 23:00", "pass"),
        ({"expected_delay_days": 1}, "2024-01-05 00:30", "warn"),
    ],
)
def test_hours_are_overdue_by_the_hour(hourly, source, now, status):
    assert fresh_at(hourly, now, **source).status == status


def test_an_overdue_hour_is_told_in_hours(hourly):
    assert fresh_at(hourly, "2024-01-02 05:30").message == (
        "the newest published hour is 2024-01-02-00:00, 5 hours ago; "
        "2024-01-02-01:00 is overdue: it was expected by 2024-01-02 03:00"
    )


def test_hours_that_come_in_a_file_for_each_day_are_awaited_by_the_day(tmp_path):
    shop = Shop(tmp_path, {"partition": "hour"})
    shop.write(1)
    with (tmp_path / "source/orders_2024-01-01.csv").open("a") as file:
        file.write("2024-01-01 23:30:00,south,1\n")
    run(shop.dataset, ["2024-01-01-23:00"])
    assert [fresh_at(shop, now).status for now in ("2024-01-04 23:00", "2024-01-05 01:00")] == [
        "pass",
        "warn",
    ]


@pytest.mark.parametrize(
    ("length", "count", "label"),
    [
        ("hour", 5, "02:00"),
        ("hour", 30, "06:00"),
        ("hour", 99, "2 Jan"),
        ("week", 30, "Apr 2024"),
        ("month", 96, "2026"),
    ],
)
def test_the_axis_suits_the_length(length, count, label):
    grain = Grain(length)
    first = grain.at(datetime(2024, 1, 1))
    ticks = Timeline.of(grain, [grain.shift(first, n) for n in range(count)]).ticks()
    assert label in [text for _, text in ticks] and len(ticks) <= 6


@pytest.mark.slow
def test_a_year_of_hours_that_all_warn_is_a_page_of_reasonable_size(hourly, monkeypatch):
    """The last hour's stored build stands for all of the year's, which would take minutes to build."""
    dataset = Shop(hourly.root, hourly.changes).dataset
    status = dataset_status(dataset)
    stored, report = status.plans[-1].stored, status.report(status.plans[-1])
    hours = [Grain("hour").at(datetime(2024, 1, 2) + timedelta(hours=n)) for n in range(8760)]
    year = {hour: stored.model_copy(update={"partition": hour}) for hour in hours}
    status.planner.state = status.state.model_copy(update={"partitions": year})
    status.plans[:] = [Plan(hour, each) for hour, each in year.items()]
    monkeypatch.setattr(DatasetStatus, "report", lambda *_: report)
    monkeypatch.setattr("cityflow_dq.report.page.dataset_status", lambda _: status)
    monkeypatch.setattr("cityflow_dq.report.page.read_summaries", lambda *_: [])
    page = render_page(dataset)
    assert len(page.encode()) < 3_000_000
    assert f'title="{hours[-1]}: ' in page and 'title="2024-06-01: 24 ' in page
    assert set(re.findall(r'href="#([^"]*)', page)) <= set(re.findall(r' id="([^"]*)', page))
