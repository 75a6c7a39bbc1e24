"""A home that a release wrote opens whole. The archives are never written again."""

import json
import shutil
from pathlib import Path

import pytest

from cityflow_dq.store.home import FORMAT
from cityflow_dq_tests.release.make_home import rows_of
from cityflow_dq_tests.trips import cli


@pytest.fixture(params=range(1, FORMAT + 1))
def home(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"format_{request.param}.zip"), tmp_path)
    return tmp_path / "home"


def assert_holds_what_it_held(home):
    for view, rows in json.loads(home.with_name("views.json").read_text()).items():
        assert rows, view
        assert [{name: row[name] for name in rows[0]} for row in rows_of(home, view)] == rows, view


def test_every_view_and_report_opens(home):
    assert_holds_what_it_held(home)
    days = json.loads(cli("status", "--home", home, "--json").stdout)["days"]
    assert [(day["total_rows"], day["rows_passed"]) for day in days] == [(6, 5), (8, 3), (3, 1)]
    assert "damaged" not in str(days)
    assert "min_pass_rate" in cli("explain", "2024-01-02", "--home", home).stdout
    assert cli("report", "--home", home).exit_code == 0


def test_a_run_goes_on_from_it_and_keeps_its_history(home):
    history = rows_of(home, "check_results")
    done = json.loads(cli("run", "--force", "--home", home, "--json").stdout)
    assert [day["status"] for day in done["days"]] == ["published", "blocked", "published"]
    now = rows_of(home, "check_results")
    assert [row for row in history if row not in now] == []
    assert len(rows_of(home, "clean_trips")) == 9


def test_an_upgrade_rebuilds_no_day_and_gives_each_its_builds_and_profile(home):
    history = rows_of(home, "check_results")
    days = json.loads(cli("status", "--home", home, "--json").stdout)["days"]
    assert [day["status"] for day in days] == ["published", "blocked", "published"]
    cli("run", "--home", home)
    assert rows_of(home, "check_results") == history
    assert json.loads((home / "format.json").read_text()) == {"format": FORMAT}
    builds = [
        (row["status"], row["current"]) for row in rows_of(home, "builds") if row["day"] == "2024-01-02"
    ]
    assert builds == [("published", False), ("blocked", True)]
    assert len({row["day"] for row in rows_of(home, "column_profiles")}) == 3


def test_after_an_upgrade_only_the_days_that_differ_are_rebuilt_and_can_be_rolled_back(home):
    source = home / "source/yellow_tripdata_2024-01.csv"
    source.write_text(source.read_text().replace("12.5", "99.5", 1))
    days = json.loads(cli("status", "--home", home, "--json").stdout)["days"]
    assert [day["status"] for day in days] == ["stale", "blocked", "published"]
    before = rows_of(home, "daily_borough_summary")
    cli("run", "2024-01-01", "--home", home)
    assert rows_of(home, "daily_borough_summary") != before
    assert cli("rollback", "2024-01-01", "--reason", "A test.", "--home", home).exit_code == 0
    assert rows_of(home, "daily_borough_summary") == before
