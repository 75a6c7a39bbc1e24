"""The change log is the home's truth: its checkpoint, bundles and evidence can all be deleted."""

import shutil

from cityflow_dq_tests.sales import ONE, TWO, Sales, sales
from cityflow_dq_tests.trips import shared_project, statuses


def build(shop):
    shop.write([*sales(ONE, 1, 2, "Ann Lee"), *sales(TWO, 3)])
    shop.run()


built = shared_project(build, Sales)


def test_row_values_are_in_the_evidence_and_not_in_the_log(built):
    assert "Ann Lee" in str(built.status()[ONE].result("unreadable_value").sample)
    assert not [path for path in built.home.glob("log/*") if b"Ann Lee" in path.read_bytes()]
    results = built.sql("SELECT day, name, status, failing_rows FROM check_results ORDER BY ALL")
    shutil.rmtree(built.home / "state")
    for path in built.home.glob("builds/*/*/report.json"):
        path.unlink()
    assert statuses(built.run()) == {"03": "unchanged", "04": "unchanged"}
    assert built.sql("SELECT day, name, status, failing_rows FROM check_results ORDER BY ALL") == results
    assert built.status()[ONE].result("unreadable_value").sample == []


def test_a_missing_entry_is_named(built):
    for key in ("state/checkpoint.json", "log/00000002.json"):
        (built.home / key).unlink()
    done = built.cli("status")
    assert (done.exit_code, "00000002.json is missing" in done.stderr) == (2, True)
