"""A home that a release wrote opens whole. The archives are never written again."""

import json
import shutil
from pathlib import Path

import pytest

from cityflow_dq.actions.release import release
from cityflow_dq.actions.rollback import roll_back
from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq.store.home import FORMAT
from cityflow_dq_tests.authoring.running import run_days
from cityflow_dq_tests.release.make_home import rows_of
from cityflow_dq_tests.trips import cli


@pytest.fixture(params=sorted(path.stem[-1] for path in Path(__file__).parent.glob("format_?.zip")))
def home(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"format_{request.param}.zip"), tmp_path)
    return tmp_path / "home"


def assert_holds_what_it_held(home, unpacked=None):
    for view, rows in json.loads((unpacked or home).with_name("views.json").read_text()).items():
        assert rows, view
        assert [{name: row[name] for name in rows[0]} for row in rows_of(home, view)] == rows, view


def test_every_view_and_report_opens(home):
    assert_holds_what_it_held(home)
    days = json.loads(cli("status", "--home", home, "--json").stdout)["days"]
    assert [(each["total_rows"], each["rows_passed"]) for each in days] == [(6, 5), (8, 3), (3, 1)]
    assert "damaged" not in str(days)
    assert "min_pass_rate" in cli("explain", "2024-01-02", "--home", home).stdout
    assert cli("report", "--home", home).exit_code == 0


def end_any_hold(home):
    if rows_of(home, "rollbacks"):
        assert run_days(home, days=["2024-01-01"], force=True)[0].waiting  # the upgrade kept it
        release(open_dataset(home), "2024-01-01", "A test.", "tests")


@pytest.mark.slow
def test_a_run_goes_on_from_it_and_keeps_its_history(home):
    end_any_hold(home)
    history = rows_of(home, "check_results")
    assert [report.status for report in run_days(home, force=True)] == ["published", "blocked", "published"]
    now = rows_of(home, "check_results")
    assert [row for row in history if row not in now] == []
    assert len(rows_of(home, "clean_trips")) == 9


@pytest.mark.slow
def test_an_upgrade_rebuilds_no_day_and_gives_each_its_builds_and_profile(home):
    history = rows_of(home, "check_results")
    days = json.loads(cli("status", "--home", home, "--json").stdout)["days"]
    assert [each["status"] for each in days] == ["published", "blocked", "published"]
    run_days(home)
    assert rows_of(home, "check_results") == history
    assert json.loads((home / "format.json").read_text()) == {"format": FORMAT}
    builds = [
        (row["status"], row["current"]) for row in rows_of(home, "builds") if row["day"] == "2024-01-02"
    ]
    assert builds == [("published", False), ("blocked", True)]
    assert len({row["day"] for row in rows_of(home, "column_profiles")}) == 3


@pytest.mark.slow
def test_dagster_catches_up_with_it(home):
    days = json.loads(cli("run", "--home", home, "--json").stdout)["days"]
    assert [each["status"] for each in days] == ["unchanged", "blocked", "unchanged"]


@pytest.mark.slow
def test_after_an_upgrade_only_the_days_that_differ_are_rebuilt_and_can_be_rolled_back(home):
    end_any_hold(home)
    source = home / "source/yellow_tripdata_2024-01.csv"
    source.write_text(source.read_text().replace("12.5", "99.5", 1))
    days = json.loads(cli("status", "--home", home, "--json").stdout)["days"]
    assert [each["status"] for each in days] == ["stale", "blocked", "published"]
    before = rows_of(home, "daily_borough_summary")
    run_days(home, days=["2024-01-01"])
    assert rows_of(home, "daily_borough_summary") != before
    roll_back(open_dataset(home), "2024-01-01", "A test.", "tests")
    assert rows_of(home, "daily_borough_summary") == before
