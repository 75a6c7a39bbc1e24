"""Several real processes on one home."""

import subprocess

import pytest

from cityflow_dq_tests.trips import COMMAND, Project, period, trip, trips

pytestmark = pytest.mark.slow
ROWS = [row for when in period("2024-01-01", "2024-01-12") for row in trips(when, 20 + when.day, 3)]


def start(project, *arguments):
    command = [*COMMAND, "run", *arguments, *project.options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_four_overlapping_runs_and_a_reader_end_as_one_run_does(project, tmp_path, force):
    alone = Project(tmp_path / "alone")
    for each in (project, alone):
        each.write(ROWS)
    alone.run()

    bounds = [("01", "08"), ("03", "12"), ("01", "12"), ("06", "10")]
    runs = [start(project, f"2024-01-{first}", f"2024-01-{last}", *force) for first, last in bounds]
    answers = []
    while any(run.poll() is None for run in runs):
        if (project.home / "state/catalog.json").exists():
            answers.append(project.sql("SELECT count(*) - day(day) FROM clean_trips GROUP BY day"))
            project.status()
    outputs = [run.communicate()[0] for run in runs]

    assert [run.returncode for run in runs] == [0] * 4, outputs
    assert {row for answer in answers for row in answer} == {(20,)}
    assert project.contents() == alone.contents()
    builds = project.count("check_results WHERE name = 'schema'")
    assert builds == (sum(int(last) - int(first) + 1 for first, last in bounds) if force else 12)


def test_racing_runs_cannot_both_publish_a_key(project):
    project.extend(
        "columns: {id: integer}\nchecks:\n  id_is_unique: {kind: unique, column: id, scope: dataset}"
    )
    days = period("2024-01-01", "2024-01-04")
    project.write([trip(when, id=7) for when in days])
    runs = [start(project, str(when)) for when in days]
    outputs = [run.communicate()[0] for run in runs]
    assert sorted(run.returncode for run in runs) == [0, 1, 1, 1], outputs
    assert project.count("clean_trips") == 1
