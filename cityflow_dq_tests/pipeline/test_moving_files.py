"""Source files get renamed, revised, split and archived. No row is lost or doubled on the way."""

import shutil

import pytest

from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq_tests.trips import statuses, trip, trips

ONE, TWO = "2024-01-01", "2024-01-02"
ROWS = [*trips(ONE, 10), *trips(TWO), trip(ONE, 99, tpep_pickup_datetime="")]


def counts(project):
    return project.count("clean_trips"), project.count("stray_trips")


@pytest.mark.parametrize("names", [("a.csv", "b.csv"), ("t_2024-01_part1.csv", "t_2024-01_part2.csv")])
def test_a_later_file_does_not_stand_in_for_an_archived_one(project, names):
    archived = project.write([*ROWS[:10], ROWS[-1]], names[0])
    project.run()
    archived.unlink()
    project.write([trip(ONE, 50), *trips(TWO)], names[1])
    reports = project.run()
    assert (reports[ONE].status, reports[TWO].status) == ("stale", "published")
    assert "--force" in reports[ONE].reasons[0]
    assert counts(project) == (14, 1)
    assert project.run(ONE, force=True)[ONE].total_rows == 1


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"t_2024-01_v2.csv": ROWS[1:]}, (13, 1)),
        ({"t_202401.csv": [*ROWS[1:13], ROWS[-1]]}, (12, 1)),
        ({"t_2024-01_part1.csv": ROWS[::2], "t_2024-01_part2.csv": ROWS[1::2]}, (14, 1)),
    ],
    ids=["shares a day", "has the same name", "is split"],
)
def test_another_version_of_a_file_takes_its_place(project, files, expected):
    old = project.write(ROWS, "t_2024-01.csv")
    project.run()
    old.unlink()
    for name, rows in files.items():
        project.write(rows, name)
    assert set(statuses(project.run()).values()) <= {"published", "unchanged"}
    assert counts(project) == expected


def test_correcting_the_month_in_a_name_takes_back_the_strays(project):
    misnamed = project.write(trips(ONE), "t_2024-02.csv")
    project.run("2024-02-01")
    misnamed.rename(project.source / "t_2024-01.csv")
    project.run(ONE)
    assert counts(project) == (4, 0)


def test_a_copied_daily_drop_leaves_its_late_rows_in_their_day(project):
    project.write(trips(ONE), f"t_{ONE}.csv")
    late = project.write([*trips(TWO), trip(ONE, 50)], f"t_{TWO}.csv")
    project.run()
    shutil.copy(late, project.source / f"t_{TWO} (1).csv")
    assert statuses(project.run()) == {"01": "stale", "02": "stale"}
    assert project.count("clean_trips") == 9


@pytest.mark.parametrize(("held_rows", "status"), [(True, "stale"), (False, "published")])
def test_deleting_an_unreadable_part(project, held_rows, status):
    project.write(trips(ONE), "t_2024-01_part1.csv")
    part = project.source / "t_2024-01_part2.csv"
    if held_rows:
        project.write([trip(ONE, 50)], part.name)
    project.run(ONE)
    part.write_text("")
    assert project.run(ONE)[ONE].status == "blocked"
    part.unlink()
    assert project.run(ONE)[ONE].status == status
    assert project.count("clean_trips") == 4 + held_rows


def test_a_new_contract_reaches_days_whose_file_was_renamed_and_then_archived(project):
    file = project.write(ROWS, "a.csv")
    project.run()
    file = file.rename(project.source / "b.csv")
    assert statuses(project.run()) == {"01": "unchanged", "02": "unchanged"}
    file.unlink()
    project.contract = project.root / "new.yaml"
    project.extend("checks: {fare_amount_out_of_range: {max: 300}}")
    assert project.run(ONE)[ONE].status == "published"
    assert project.sql("SELECT status FROM days ORDER BY day") == [("published",), ("stale",)]
    assert open_dataset(project.home).contract_place == str(project.contract)
