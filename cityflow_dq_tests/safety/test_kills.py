"""SIGKILL a real run, at every boundary between its writes and at random moments."""

import os
import random
import signal
import sys
import time
from itertools import count

import pytest

from cityflow_dq_tests.safety.invariants import assert_recovers, assert_whole, processes

RANDOM_KILLS = int(os.environ.get("CITYFLOW_TEST_KILLS", "6"))


def run_until(project, boundary):
    """Die just before the nth change to the home's files. Staging, which nobody else sees, does not count."""
    seen = count(1)

    def watch(event, arguments):
        if event in ("os.rename", "os.remove"):
            target = str(arguments[event == "os.rename"])
            visible = str(project.home) in target and (
                "/.work/" not in target or target.endswith("intent.json")
            )
            if visible and next(seen) == boundary:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    sys.exit(project.cli("run").exit_code)


def start(project, boundary=None):
    process = processes().Process(target=run_until, args=(project, boundary))
    process.start()
    return process


def kill_at(scenario, folder, boundary):
    project = scenario.copy(folder)
    process = start(project, boundary)
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    assert_whole(project)
    assert_recovers(project, scenario)
    return process.exitcode != 0


def test_a_kill_in_the_middle_of_a_days_commit(scenario, tmp_path):
    assert kill_at(scenario, tmp_path, 13)


@pytest.mark.slow
def test_a_kill_at_every_boundary(scenario, tmp_path):
    survived = next(boundary for boundary in count(1) if not kill_at(scenario, tmp_path, boundary))
    assert survived > 25


@pytest.mark.slow
def test_kills_at_random_moments(scenario, tmp_path):
    start(scenario.copy(tmp_path)).join()
    project, began = scenario.copy(tmp_path), time.monotonic()
    start(project).join()
    duration, rng = time.monotonic() - began, random.Random(0)
    for _ in range(RANDOM_KILLS):
        project = scenario.copy(tmp_path)
        process = start(project)
        process.join(rng.uniform(0, duration))
        process.kill()
        process.join()
        assert_whole(project)
        assert_recovers(project, scenario)
