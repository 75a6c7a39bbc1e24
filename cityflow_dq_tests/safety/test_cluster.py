"""Building on a real Dask cluster."""

import pytest

from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.run import Run
from cityflow_dq.sql import connect
from cityflow_dq_tests.trips import Project, period, trips

pytestmark = pytest.mark.slow
ROWS = [row for when in period("2024-01-01", "2024-01-20") for row in trips(when, 30, when.day)]


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("local"))
    project.write(ROWS)
    project.run()
    return project


def test_the_output_equals_a_local_runs(project, local, cluster):
    address, client, _ = cluster
    project.write(ROWS)
    result = project.cli("run", "--dask", address)
    assert result.exit_code == 0, result.output
    assert project.contents() == local.contents()
    executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert (sum(executed.values()), min(executed.values()) > 0) == (20, True)


def test_a_worker_killed_midway_changes_nothing(project, local, cluster):
    address, _, workers = cluster
    project.write(ROWS)
    with Run(project.dataset) as run, connect() as con:
        for done, report in enumerate(run.execute(con, run.plan(con), dask_address=address)):
            assert report.status == "published"
            if done == 3:
                workers[0].kill()
    assert project.contents() == local.contents()
    assert project.count("check_results WHERE name = 'schema'") == 20


def test_a_cluster_that_loses_every_worker_says_so_and_gives_up(project, cluster, monkeypatch, caplog):
    address, _, workers = cluster
    monkeypatch.setenv("CITYFLOW_DASK_WAIT_SECONDS", "1")
    project.write(ROWS)
    for worker in workers:
        worker.kill()
    with pytest.raises(UsageError, match=f"has no workers.*dask worker {address}"):
        project.run(dask=address)
    assert "Waiting 1 seconds" in caplog.text
