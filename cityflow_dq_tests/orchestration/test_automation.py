"""The schedule and the sensors, a tick at a time."""

import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import duckdb
import pytest
from dagster import AssetKey, DagsterRunStatus

from cityflow_dq.orchestration.instance import marked_as_running
from cityflow_dq_tests.http_server import accept_posts, serve
from cityflow_dq_tests.orchestration.orders import BLOCKED, GOOD, day_range, march, orders_csv
from cityflow_dq_tests.orchestration.recorded import materializations
from cityflow_dq_tests.orchestration.ticks import Ticks


@pytest.mark.slow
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
    (shop.source / "orders_2024-03-02.parquet").write_bytes(b"PAR1\x15 and here the copy stalls")
    first, _, again = ticks.sensor(), ticks.sensor(), ticks.sensor()
    assert ticks.days(first) == ticks.days(again) == [march(1)]
    assert first.run_requests[0].run_key == again.run_requests[0].run_key  # so the daemon launches it once


@pytest.mark.slow
def test_a_live_run_is_left_alone_and_a_killed_one_is_failed(shop, instance):
    shop.drop(1), shop.drop(2)
    ticks, home = Ticks(shop, instance), shop.dataset.home
    job = ticks.repository.get_job("orders_daily_job")
    shop.materialize(instance, day_range(2, 2))
    run = instance.create_run_for_job(job, tags=day_range(1, 1), status=DagsterRunStatus.STARTED)
    with pytest.raises(RuntimeError), marked_as_running(home, run.run_id):
        assert "under way" in ticks.sensor().skip_message
        assert "under way" in ticks.schedule().skip_message
        raise RuntimeError("the step fails, and waits for its retry")
    assert ticks.status() == {}
    assert instance.get_run_by_id(run.run_id).status == DagsterRunStatus.STARTED
    (home.local / "state/runs" / run.run_id).touch()  # as a killed process leaves it
    assert ticks.days(ticks.sensor()) == [march(1)]
    assert instance.get_run_by_id(run.run_id).status == DagsterRunStatus.FAILURE


@pytest.mark.slow
def test_a_cancelled_run_is_tried_again_after_a_pause(shop, instance, monkeypatch):
    shop.drop(1)
    ticks = Ticks(shop, instance)
    ticks.launch(ticks.sensor())
    shop.write_contract(min_pass_rate=0.1)
    [first] = ticks.sensor().run_requests
    job = ticks.repository.get_job("orders_daily_job")
    instance.report_run_canceled(instance.create_run_for_job(job, tags=first.tags))
    assert "CANCELED with its work still due. It will be tried again in" in ticks.sensor().skip_message
    assert ticks.status().keys() == {"freshness", "no_stale_days", "no_open_incidents", "no_waiting_builds"}
    later = SimpleNamespace(time=lambda: time.time() + 61)
    monkeypatch.setattr("cityflow_dq.orchestration.automation.time", later)
    second = ticks.sensor()
    assert second.run_requests[0].run_key != first.run_key
    assert ticks.launch(second) == [march(1)]
    assert "up to date" in ticks.sensor().skip_message
    instance.wipe_assets([AssetKey("clean_orders")])
    assert ticks.days(ticks.sensor()) == [march(1)]


@pytest.mark.slow
def test_a_file_from_before_the_first_partition_is_still_built(shop, instance):
    shop.drop(5)
    ticks = Ticks(shop, instance)
    shop.drop(1)
    assert ticks.launch(ticks.sensor()) == [march(1), march(5)]
    assert shop.published("sales") == [1, 5]


@pytest.mark.slow
def test_a_scheduled_run_downloads_what_is_out_and_waits_for_the_rest(shop, instance, monkeypatch):
    before, yesterday = (datetime.now(UTC).date() - timedelta(n) for n in (2, 1))
    shop.write_contract(first_day=before, source={"grace_days": 5})

    def built():
        ticks.launch(ticks.schedule())
        return [each.partition for each in materializations(instance, "sales")]

    with serve(monkeypatch) as server:
        server.files[f"/{before}.csv"] = orders_csv({before: GOOD}).encode()
        source = server.url + "/{year}-{month}-{day}.csv"
        ticks = Ticks(shop, instance, source=source, lookups={"shops": shop.source / "shops.csv"})
        assert ticks.sensor().skip_message and ticks.schedule().run_requests
        assert server.requests == []  # neither loading nor a tick downloads
        assert built() == built() == [str(before)]
        [run] = instance.get_runs(limit=1)
        assert run.is_success
        assert f"{yesterday} is not published yet" in str(instance.all_logs(run.run_id))
        server.files[f"/{before}.csv"] = orders_csv({before: (1, 2)}).encode()
        server.files[f"/{yesterday}.csv"] = orders_csv({yesterday: GOOD}).encode()
        assert built()[1:] == [str(before), str(yesterday)]


@pytest.mark.slow
def test_the_status_sensor_shows_what_is_stale_and_why(shop, instance):
    shop.drop(1), shop.drop(2)
    ticks = Ticks(shop, instance)

    news = ticks.status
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


@pytest.mark.slow
def test_the_sensor_alerts_on_overdue_data_and_the_schedule_does_not_repeat_it(shop, instance, monkeypatch):
    shop.drop(1)
    shop.materialize(instance, day_range(1, 1))
    with serve(monkeypatch) as server:
        posts = accept_posts(server, monkeypatch)
        shop.write_contract(alerts=[{"url": server.url.replace("http", "json")}])
        ticks = Ticks(shop, instance)
        ticks.sensor()
        assert len(posts) == 1
        ticks.schedule()
    assert len(posts) == 1
    assert b"overdue" in posts[0]


@pytest.mark.slow
def test_an_idle_tick_opens_nothing_and_notices_a_new_file(shop, instance, monkeypatch):
    shop.drop(1)
    ticks = Ticks(shop, instance)
    ticks.launch(ticks.sensor())
    for _ in range(2):
        ticks.sensor(), ticks.status()
    with monkeypatch.context() as patched:
        patched.setattr("cityflow_dq.store.home.Home.state", None)
        patched.setattr("cityflow_dq.pipeline.scanner.Scanner.list_parts", None)
        assert "up to date" in ticks.sensor().skip_message
        assert ticks.status() == {}
    shop.drop(2)
    assert ticks.days(ticks.sensor()) == [march(2)]


@pytest.mark.slow
def test_only_runs_read_a_table_and_they_find_a_change_to_an_old_day(shop, instance, tmp_path, monkeypatch):
    def execute(query):
        with duckdb.connect(tmp_path / "shop.duckdb") as con:
            con.execute(query)

    def without_reading(step):
        with monkeypatch.context() as patched:
            patched.setattr("cityflow_dq.source.database.DatabaseSource._versions", None)
            return step()

    execute(f"CREATE TABLE orders AS FROM read_csv(['{shop.drop(1)}', '{shop.drop(2)}'])")
    places = {
        "source": f"duckdb://{tmp_path}/shop.duckdb?table=orders",
        "lookups": {"shops": shop.source / "shops.csv"},
    }
    ticks = without_reading(lambda: Ticks(shop, instance, **places))
    for change in (None, 'UPDATE orders SET amount = 8 WHERE amount = 7 AND day("at") = 1'):
        if change:
            execute(change)
        ticks.launch(without_reading(ticks.sensor))
        assert "up to date" in without_reading(ticks.sensor).skip_message
        without_reading(ticks.status)
    assert (shop.builds(1), shop.builds(2)) == (2, 1)
