"""SIGKILL a real run, at every boundary between its writes and at random moments."""

import random
import time

import pytest

from cityflow_dq_tests.safety import killing
from cityflow_dq_tests.safety.invariants import assert_recovers, assert_whole
from cityflow_dq_tests.safety.killing import SOAK_KILLS, boundaries, was_killed

RANDOM_KILLS = SOAK_KILLS or 2


def start(project):
    return killing.start(project.home, None, project.cli, "run")


def kill_at(scenario, folder, boundary, place=None):
    project = scenario.copy(folder, place)
    killed = was_killed(project.home, boundary, project.cli, "run")
    assert_whole(project)
    assert_recovers(project, scenario)
    return killed


@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_days_commit(scenario, tmp_path):
    assert kill_at(scenario, tmp_path, 13)


@pytest.mark.slow
def test_a_kill_at_each_boundary(scenario, tmp_path, either_home):
    survived = next(
        boundary for boundary in boundaries(8) if not kill_at(scenario, tmp_path, boundary, either_home)
    )
    assert survived > 25


@pytest.mark.slow
def test_kills_at_random_moments(scenario, tmp_path, either_home):
    start(scenario.copy(tmp_path, either_home)).join()
    project, began = scenario.copy(tmp_path, either_home), time.monotonic()
    start(project).join()
    duration, rng = time.monotonic() - began, random.Random(0)
    for _ in range(RANDOM_KILLS):
        project = scenario.copy(tmp_path, either_home)
        process = start(project)
        process.join(rng.uniform(0, duration))
        process.kill()
        process.join()
        killing.end_leases(project.home)
        assert_whole(project)
        assert_recovers(project, scenario)
