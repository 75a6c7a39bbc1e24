"""The real daemon, with nobody at the keyboard."""

import json
import os
import subprocess
import sys

import pytest

from cityflow_dq.orchestration.instance import prepare_instance
from cityflow_dq_tests.http_server import serve
from cityflow_dq_tests.orchestration.shop import GOOD, WARNED, accept_posts, background, march, wait_for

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
