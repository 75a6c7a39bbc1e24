"""The schedule and the sensors, a tick at a time."""

from datetime import UTC, datetime, timedelta

from dagster import DagsterRunStatus, build_schedule_context, build_sensor_context

from cityflow_dq.orchestration.partitions import days_of
from cityflow_dq_tests.http_server import serve
from cityflow_dq_tests.orchestration.shop import BLOCKED, GOOD, accept_posts, day_range, march, orders_csv


class Ticks:
    """Keeps one loading of the definitions and each sensor's cursor, as the daemon does."""

    def __init__(self, shop, instance, **options):
        self.shop, self.instance, self.cursors = shop, instance, {}
        self.repository = shop.definitions(**options).get_repository_def()

    def sensor(self, name="orders_file_sensor"):
        context = build_sensor_context(self.instance, self.cursors.get(name), repository_def=self.repository)
        tick = self.repository.get_sensor_def(name).evaluate_tick(context)
        self.cursors[name] = tick.cursor
        return tick

    def schedule(self):
        context = build_schedule_context(self.instance, datetime.now(UTC), repository_def=self.repository)
        return self.repository.get_schedule_def("orders_daily_schedule").evaluate_tick(context)

    def days(self, tick):
        return [days_of(self.shop.dataset.contract, request.tags) for request in tick.run_requests]

    def launch(self, tick):
        for request in tick.run_requests:
            job = self.repository.get_job("orders_daily_job")
            job.execute_in_process(instance=self.instance, tags=request.tags, raise_on_error=False)
        return self.days(tick)


def test_the_schedule_works_through_what_is_missing_or_stale(shop, instance):
    ticks = Ticks(shop, instance, max_days_per_tick=3)
    assert "holds no data file" in ticks.schedule().skip_message
    shop.drop(1), shop.drop(2, BLOCKED), shop.drop(4), shop.drop(5)
    assert ticks.launch(ticks.schedule()) == [march(1, 2), march(4)]
    assert ticks.launch(ticks.schedule()) == [march(5)]
    assert "Blocked days are not tried again" in ticks.schedule().skip_message
    shop.drop(2, GOOD)
    assert ticks.days(ticks.schedule()) == [march(2)]
    shop.write_contract(min_pass_rate=0.1)
    assert ticks.days(ticks.schedule()) == [march(1, 2), march(4)]


def test_the_sensor_waits_for_a_file_that_is_still_being_copied(shop, instance):
    ticks = Ticks(shop, instance)
    for amounts in [(1,), (1, 2)]:
        shop.drop(1, amounts, settled=False)
        assert "Waiting for orders_2024-03-01.csv" in ticks.sensor().skip_message
    (shop.drops / "orders_2024-03-02.parquet").write_bytes(b"PAR1\x15 and here the copy stalls")
    first, _, again = ticks.sensor(), ticks.sensor(), ticks.sensor()
    assert ticks.days(first) == ticks.days(again) == [march(1)]
    assert first.run_requests[0].run_key == again.run_requests[0].run_key  # so the daemon launches it once


def test_a_day_under_way_is_not_requested(shop, instance):
    shop.drop(1)
    ticks = Ticks(shop, instance)
    job = ticks.repository.get_job("orders_daily_job")
    run = instance.create_run_for_job(job, tags=day_range(1, 2), status=DagsterRunStatus.STARTED)
    assert "under way" in ticks.sensor().skip_message
    assert "under way" in ticks.schedule().skip_message
    instance.report_run_failed(run)
    assert ticks.days(ticks.sensor()) == [march(1)]


def test_a_file_from_before_the_first_partition_is_still_built(shop, instance):
    shop.drop(5)
    ticks = Ticks(shop, instance)
    shop.drop(1)
    assert ticks.launch(ticks.sensor()) == [march(1), march(5)]
    assert shop.published("sales") == [1, 5]


def test_the_schedule_downloads_what_is_out_and_waits_for_the_rest(shop, instance, monkeypatch):
    before, yesterday = (datetime.now(UTC).date() - timedelta(n) for n in (2, 1))
    shop.write_contract(first_day=before, source={"grace_days": 5})
    with serve(monkeypatch) as server:
        server.files[f"/{before}.csv"] = orders_csv({before: GOOD}).encode()
        source = server.url + "/{year}-{month}-{day}.csv"
        ticks = Ticks(shop, instance, source=source, lookups={"shops": shop.drops / "shops.csv"})
        assert ticks.sensor().skip_message
        assert server.requests == []  # neither loading nor the sensor downloads
        assert ticks.launch(ticks.schedule()) == [[before]]
        assert f"{yesterday} is not published yet" in ticks.schedule().skip_message
        server.files[f"/{before}.csv"] = orders_csv({before: (1, 2)}).encode()
        server.files[f"/{yesterday}.csv"] = orders_csv({yesterday: GOOD}).encode()
        assert ticks.days(ticks.schedule()) == [[before, yesterday]]


def test_the_status_sensor_shows_what_is_stale_and_why(shop, instance):
    shop.drop(1), shop.drop(2)
    ticks = Ticks(shop, instance)

    def news():
        events = ticks.sensor("orders_status_sensor").asset_events
        for event in events:
            instance.report_runless_asset_event(event)
        return {event.check_name: event for event in events}

    assert news() == {}
    assert not shop.home.exists()
    result = shop.materialize(instance, day_range(1, 2))
    freshness = next(each for each in result.get_asset_check_evaluations() if each.check_name == "freshness")
    assert not freshness.passed
    assert "the newest published day is 2024-03-02" in freshness.description
    assert news() == {}
    shop.drop(2, (1, 2))
    [stale] = news().values()
    assert (
        stale.description == "1 of 2 stored days are stale; the newest is 2024-03-02: its source rows changed"
    )
    assert news() == {}
    shop.drop(2)
    assert news()["no_stale_days"].passed


def test_a_tick_alerts_on_overdue_data(shop, instance, monkeypatch):
    shop.drop(1)
    shop.materialize(instance, day_range(1, 1))
    with serve(monkeypatch) as server:
        posts = accept_posts(server, monkeypatch)
        shop.write_contract(alerts=[{"url": server.url.replace("http", "json")}])
        Ticks(shop, instance).schedule()
    assert len(posts) == 1
    assert b"overdue" in posts[0]
