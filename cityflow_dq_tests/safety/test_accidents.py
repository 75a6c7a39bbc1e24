"""A full disk, a read-only home, Ctrl-C and a source replaced in mid-run: a clear message, and nothing lost."""

import json
import signal
import subprocess
import sys

import pytest

from cityflow_dq.pipeline import scanner
from cityflow_dq_tests.safety.invariants import assert_recovers, assert_whole
from cityflow_dq_tests.safety.small_disk import on_small_disk, read_only
from cityflow_dq_tests.sales import ONE, sales

pytestmark = pytest.mark.slow


@pytest.fixture
def replaced(scenario, tmp_path):
    return scenario.copy(tmp_path / "project")


def assert_clear(done, code, message):
    assert (done.returncode, message in done.stderr) == (code, True), done.stderr
    assert "Traceback" not in done.stderr
    assert len(done.stderr.splitlines()) <= 4


@pytest.mark.parametrize("free_kb", [0, 24, 100, 200, 320, 450])
def test_a_full_disk(replaced, scenario, free_kb):
    assert_clear(on_small_disk(replaced, free_kb, "run"), 2, "is full")
    assert_whole(replaced)
    assert_recovers(replaced, scenario)


def test_a_read_only_home_can_still_be_read(replaced, scenario):
    assert_clear(read_only(replaced, "run"), 2, "read-only")
    counted = read_only(replaced, "sql", "SELECT count(*) AS n FROM clean_sales", "--json")
    assert json.loads(counted.stdout) == [{"n": len(scenario.old["clean_sales"])}]
    days = json.loads(read_only(replaced, "status", "--json").stdout)["days"]
    assert [day["status"] for day in days[:2]] == ["stale", "stale"]
    assert_recovers(replaced, scenario)


@pytest.mark.parametrize("moment", ["snapshot.json", "data/clean_sales", "/log/"])
def test_ctrl_c(replaced, scenario, moment):
    script = f"""
import os, signal, sys
from cityflow_dq.cli import main
pressed = []
def watch(event, arguments):
    if event == "os.rename" and {moment!r} in str(arguments[1]) and not pressed:
        pressed.append(os.kill(os.getpid(), signal.SIGINT))
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(watch)
main()"""
    done = subprocess.run(
        [sys.executable, "-c", script, "run", *replaced.options], capture_output=True, text=True
    )
    assert_clear(done, 128 + signal.SIGINT, "Interrupted")
    assert not [
        path for path in (replaced.home / ".work").iterdir() if path.suffix != ".lock" and path.name != "lock"
    ]
    assert_whole(replaced)
    assert_recovers(replaced, scenario)


@pytest.mark.parametrize("step", ["survey", "extract_partitions"])
def test_a_source_replaced_in_mid_run(replaced, scenario, monkeypatch, step):
    file, real = next(replaced.source.glob("sales*")), getattr(scanner, step)
    wanted = file.read_bytes()

    def replace_first(*arguments):
        replaced.write(sales(ONE, *range(9)), ".incoming").replace(file)
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(scanner, step, replace_first)
        result = replaced.cli("run")
    assert (result.exit_code, "was replaced" in result.stderr) == (2, True), result.output
    assert replaced.contents()["clean_sales"] == scenario.old["clean_sales"]
    file.write_bytes(wanted)
    assert_recovers(replaced, scenario)
