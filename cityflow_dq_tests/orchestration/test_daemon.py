"""The real daemon, with nobody at the keyboard."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from dagster import DagsterInstance

from cityflow_dq.orchestration.instance import prepare_instance
from cityflow_dq_tests.http_server import serve
from cityflow_dq_tests.orchestration.shop import (
    GOOD,
    WARNED,
    accept_posts,
    background,
    march,
    materializations,
    orders_csv,
    wait_for,
)

pytestmark = pytest.mark.slow


def test_a_dropped_file_is_published_and_a_replaced_one_rebuilds_only_the_changed_day(shop, monkeypatch):
    folder, project = prepare_instance(shop.home), shop.home.with_name("definitions.py")
    places = f"{str(shop.contract)!r}, home={str(shop.home)!r}, source={str(shop.drops)!r}"
    project.write_text(
        f"from cityflow_dq import build_definitions\ndefs = build_definitions({places}, sensor_interval_seconds=1)\n"
    )
    days = dict.fromkeys(march(1, 2, 3), GOOD)

    def finished(count):
        runs = [run for run in reversed(instance.get_runs()) if run.is_finished]
        return len(runs) >= count and runs

    with serve(monkeypatch) as server, shop.instance() as instance:
        posts = accept_posts(server, monkeypatch)
        route = {"url": server.url.replace("http", "json"), "checks": ["amount_is_small"]}
        shop.write_contract(alerts=[route], first_day=march(1)[0])
        options = {"cwd": folder, "env": os.environ | {"DAGSTER_HOME": str(folder), "CITYFLOW_OFFLINE": "1"}}
        switch_on = [sys.executable, "-m", "dagster", "sensor", "start", "orders_file_sensor", "-f", project]
        subprocess.run(switch_on, check=True, timeout=180, **options)
        with background([sys.executable, "-m", "dagster._daemon", "run", "-f", project], **options):
            shop.write("export.csv", days, settled=False)
            [first] = wait_for(lambda: finished(1))
            assert first.is_success
            assert shop.published("sales") == [1, 2, 3]
            assert posts == []

            shop.write("export.csv", days | dict.fromkeys(march(2), WARNED), settled=False)
            _, second = wait_for(lambda: finished(2))
        assert (second.is_success, second.tags["dagster/partition"]) == (True, "2024-03-02")
        assert len(instance.get_runs()) == 2
        assert shop.check_states(instance, "raw_orders", "amount_is_small") == {
            "SUCCEEDED": [1, 3],
            "FAILED": [2],
        }
    assert [shop.builds(day) for day in (1, 2, 3)] == [1, 2, 1]
    [alert] = map(json.loads, posts)
    assert "amount_is_small warns on 2024-03-02" in alert["title"] + alert["message"]


def test_a_schedules_tick_starts_a_run_that_downloads_on_a_stock_instance(shop, tmp_path, monkeypatch):
    yesterday = datetime.now(UTC).date() - timedelta(1)
    shop.write_contract(first_day=yesterday)
    (folder := tmp_path / "stock").mkdir()
    (folder / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
    with serve(monkeypatch) as server, DagsterInstance.from_config(str(folder)) as instance:
        server.files[f"/{yesterday}.csv"] = orders_csv({yesterday: GOOD}).encode()
        options = {
            "home": str(shop.home),
            "source": server.url + "/{year}-{month}-{day}.csv",
            "lookups": {"shops": str(shop.drops / "shops.csv")},
            "cron_schedule": "* * * * *",
        }
        (project := tmp_path / "definitions.py").write_text(
            "from cityflow_dq import build_definitions\n"
            f"defs = build_definitions({str(shop.contract)!r}, **{options!r})\n"
        )
        process = {"cwd": folder, "env": os.environ | {"DAGSTER_HOME": str(folder)}}
        switch_on = [sys.executable, "-m", "dagster", "schedule", "start", "--start-all", "-f", project]
        subprocess.run(switch_on, check=True, timeout=180, **process)
        with background([sys.executable, "-m", "dagster._daemon", "run", "-f", project], **process):
            *_, run = wait_for(lambda: [run for run in instance.get_runs() if run.is_finished], 400)
        assert (run.is_success, run.tags["dagster/schedule_name"]) == (True, "orders_daily_schedule")
        assert [each.partition for each in materializations(instance, "sales")] == [str(yesterday)]
        assert "did not yield" not in str(instance.all_logs(run.run_id))
