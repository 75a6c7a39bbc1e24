"""A small dataset of orders in daily files, and ways to run it and to see what Dagster recorded."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import date
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import yaml
from dagster import AssetCheckKey, AssetKey, AssetRecordsFilter, DagsterInstance, DailyPartitionsDefinition

from cityflow_dq import build_definitions
from cityflow_dq.pipeline.dataset import open_dataset

CONTRACT = {
    "name": "orders",
    "time_column": "at",
    "columns": {"id": "integer", "at": "timestamp", "shop": "integer", "amount": "number"},
    "lookups": {"shops": {"key": "shop", "columns": {"shop": "integer", "city": "text"}}},
    "checks": {
        "amount_is_positive": {"expect": "amount > 0", "quarantine": True},
        "amount_is_small": {"expect": "amount < 100", "warn_above": 0},
    },
    "summaries": {
        "sales": {
            "join": {"shops": "shop"},
            "group_by": {"city": "shops.city"},
            "measures": {"revenue": {"function": "sum", "column": "amount"}},
        }
    },
}
MARCH = DailyPartitionsDefinition(start_date="2024-03-01", end_date="2024-04-01")
GOOD, WARNED, BLOCKED = (5, 6, 7, -1), (5, 500), (-1, -2, 3)


def march(*days):
    return [date(2024, 3, day) for day in days]


def day_range(first, last):
    return {
        "dagster/asset_partition_range_start": f"2024-03-{first:02}",
        "dagster/asset_partition_range_end": f"2024-03-{last:02}",
    }


class Shop:
    def __init__(self, folder):
        self.home, self.drops, self.contract = folder / "home", folder / "drops", folder / "orders.yaml"
        self.drops.mkdir(parents=True)
        (self.drops / "shops.csv").write_text("shop,city\n1,Cork\n2,Lyon\n")
        self.write_contract()

    def write_contract(self, **changes):
        self.contract.write_text(yaml.safe_dump(CONTRACT | changes))

    def drop(self, day, amounts=GOOD, *, settled=True):
        day = march(day)[0] if isinstance(day, int) else day
        return self.write(f"orders_{day}.csv", {day: amounts}, settled=settled)

    def write(self, name, amounts_by_day, *, settled=True):
        path = self.drops / name
        path.write_text(orders_csv(amounts_by_day))
        if settled:
            os.utime(path, (time.time() - 3600,) * 2)
        return path

    @property
    def dataset(self):
        return open_dataset(self.home, self.contract, self.drops)

    @property
    def options(self):
        return ["--home", str(self.home), "--contract", str(self.contract), "--source", str(self.drops)]

    def definitions(self, **options):
        return build_definitions(self.contract, **{"home": self.home, "source": self.drops} | options)

    def materialize(self, instance, tags=None, assets=None, checks=None, **options):
        """As the UI launches it: a subset of the job, and the days in its tags."""
        job = self.definitions().resolve_job_def("orders_daily_job")
        if assets is not None or checks is not None:
            job = job.get_subset(
                asset_selection={AssetKey(asset) for asset in assets or ()},
                asset_check_selection={AssetCheckKey(AssetKey(at), name) for at, name in checks or ()},
            )
        return job.execute_in_process(instance=instance, tags=tags, raise_on_error=False, **options)

    def instance(self):
        """The one that the command line records in."""
        return DagsterInstance.from_config(str(self.home / "dagster"))

    def published(self, asset):
        return sorted(int(path.parent.name[-2:]) for path in (self.home / "data" / asset).glob("*/*.parquet"))

    def builds(self, day):
        return len(list(self.home.glob(f"builds/day={march(day)[0]}/*/report.json")))

    def day_states(self, instance, asset):
        """The days of March that the UI shows as materialised, and as failed."""
        states = instance.get_status_by_partition(AssetKey(asset), MARCH.get_partition_keys(), MARCH)
        return tuple(
            [int(day[-2:]) for day, state in states.items() if state and state.value == wanted]
            for wanted in ("MATERIALIZED", "FAILED")
        )

    def check_states(self, instance, asset, name):
        """The days of March in each state that the UI shows for a check."""
        key = AssetCheckKey(AssetKey(asset), name)
        state = instance.event_log_storage.get_asset_check_state([(key, MARCH)])[key]
        return {
            status.value: _numbers(days.subset_value)
            for status, days in state.subsets.items()
            if not days.is_empty
        }


def _numbers(subset):
    return sorted(int(key[-2:]) for key in subset.get_partition_keys())


def orders_csv(amounts_by_day):
    rows = [(day, n, amount) for day, amounts in amounts_by_day.items() for n, amount in enumerate(amounts)]
    lines = [f"{day.toordinal() * 100 + n},{day} 10:00:00,{1 + n % 2},{amount}\n" for day, n, amount in rows]
    return "id,at,shop,amount\n" + "".join(lines)


def evaluations(instance, asset, name):
    """Newest first."""
    history = instance.event_log_storage.get_asset_check_execution_history(
        AssetCheckKey(AssetKey(asset), name), 99
    )
    return [record.evaluation for record in history if record.status.value != "PLANNED"]


def materializations(instance, asset):
    found = instance.fetch_materializations(AssetRecordsFilter(AssetKey(asset)), 99, ascending=True)
    return [record.asset_materialization for record in found.records]


def observations(instance, asset):
    """Newest first."""
    return [record.asset_observation for record in instance.fetch_observations(AssetKey(asset), 99).records]


def values(event):
    return {name: entry.value for name, entry in event.metadata.items()}


def failure_of(result):
    failure = result.get_step_failure_events()[0].step_failure_data
    assert failure.user_failure_data, failure.error.to_string()
    return failure.user_failure_data.description


def accept_posts(server, monkeypatch):
    """The list to which the server adds the body of each POST."""
    posts = []

    def do_post(handler):
        posts.append(handler.rfile.read(int(handler.headers["Content-Length"])))
        handler.send_response(200)
        handler.end_headers()

    monkeypatch.setattr(server.RequestHandlerClass, "do_POST", do_post, raising=False)
    return posts


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def graphql(port, query):
    """None until the server answers."""
    body, headers = json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
    try:
        with build_opener(ProxyHandler({})).open(
            Request(f"http://127.0.0.1:{port}/graphql", body, headers)
        ) as reply:
            return json.load(reply)["data"]
    except OSError:
        return None


def python(code, *arguments):
    return [sys.executable, "-c", code, *map(str, arguments)]


def cli(*arguments):
    return python("from cityflow_dq.cli import main; main()", *arguments)


@contextmanager
def background(command, **options):
    """A process that is asked to stop at the end. Whatever it has started does not outlive it."""
    process = subprocess.Popen(command, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            started = psutil.Process(process.pid).children(recursive=True)
            process.terminate()
            for survivor in psutil.wait_procs([psutil.Process(process.pid), *started], timeout=30)[1]:
                survivor.kill()
        process.wait()
