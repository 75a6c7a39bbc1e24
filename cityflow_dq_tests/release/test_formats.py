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
