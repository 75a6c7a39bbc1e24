"""The real daemon, with nobody at the keyboard."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from dagster import DagsterInstance

from cityflow_dq.store.home import Home
from cityflow_dq_tests import homes
from cityflow_dq_tests.connectors.servers import postgres_url
from cityflow_dq_tests.docs.pages import blocks, read
from cityflow_dq_tests.http_server import accept_posts, serve
from cityflow_dq_tests.orchestration.orders import GOOD, WARNED, march, orders_csv
from cityflow_dq_tests.orchestration.recorded import materializations
from cityflow_dq_tests.processes import background, wait_for

pytestmark = pytest.mark.slow
LAUNCHER = (
    "run_launcher: {module: cityflow_dq_tests.orchestration.private_disks, class: PrivateDiskLauncher}\n"
)


def test_a_daemon_on_postgresql_and_workers_with_empty_disks_share_only_the_bucket(
    shop, to_bucket, postgres_port, tmp_path, monkeypatch
):
    """A dropped file is published, and a replaced one rebuilds only the changed day."""
    pytest.importorskip("dagster_postgres")
    home, source, days = to_bucket(shop.home), to_bucket(shop.source), dict.fromkeys(march(1, 2, 3), GOOD)
    (folder := tmp_path / "daemon").mkdir()
    (folder / "dagster.yaml").write_text(blocks(read("docs/deployment.md"), "yaml")[0] + LAUNCHER)
    (project := tmp_path / "definitions.py").write_text(
        "from dagster import Definitions, in_process_executor\n"
        "from cityflow_dq import build_definitions\n"
        f"defs = build_definitions({str(shop.contract)!r}, {home=}, {source=}, sensor_interval_seconds=1)\n"
        "defs = Definitions.merge(defs, Definitions(executor=in_process_executor))\n"
    )
    monkeypatch.setenv("DAGSTER_HOME", str(folder))
    monkeypatch.setenv("DAGSTER_PG_URL", postgres_url(postgres_port).replace(":", "+psycopg2:", 1))
    monkeypatch.setenv("PYTHONPATH", str(Path(homes.__file__).parents[1]))

    def finished(count):
        runs = [run for run in reversed(instance.get_runs()) if run.is_finished]
        return len(runs) >= count and runs

    with serve(monkeypatch) as server, DagsterInstance.get() as instance:
        posts = accept_posts(server, monkeypatch)
        route = {"url": server.url.replace("http", "json"), "checks": ["amount_is_small"]}
        shop.write_contract(alerts=[route], first_day=march(1)[0])
        options = {"cwd": folder, "env": os.environ | {"CITYFLOW_OFFLINE": "1"}}
        switch_on = [sys.executable, "-m", "dagster", "sensor", "start", "orders_file_sensor", "-f", project]
        subprocess.run(switch_on, check=True, timeout=180, **options)
        with background([sys.executable, "-m", "dagster._daemon", "run", "-f", project], **options):
            homes.write(source, "export.csv", orders_csv(days).encode())
            [first] = wait_for(lambda: finished(1), 400)
            assert first.is_success
            assert sum(key.startswith("data/sales/") for key in homes.keys(home)) == 3
            assert posts == []

            homes.write(source, "export.csv", orders_csv(days | dict.fromkeys(march(2), WARNED)).encode())
            _, second = wait_for(lambda: finished(2), 400)
            wait_for(lambda: posts, 400)  # on a busy machine the run gives up on it, and the sensor sends it
        assert (second.is_success, len(instance.get_runs())) == (True, 2)
        assert shop.check_states(instance, "raw_orders", "amount_is_small") == {
            "SUCCEEDED": [1, 3],
            "FAILED": [2],
        }
    assert [len(stored.builds) for stored in Home(home).state().among(None)] == [1, 2, 1]
    assert list(tmp_path.rglob("*.parquet")) == []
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
            "lookups": {"shops": str(shop.source / "shops.csv")},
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
