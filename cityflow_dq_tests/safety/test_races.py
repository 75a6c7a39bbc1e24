"""Several real processes on one home."""

import time

import pytest

from cityflow_dq.store.home import Home
from cityflow_dq_tests.safety import killing
from cityflow_dq_tests.sales import Sales, sale, sales
from cityflow_dq_tests.trips import period

pytestmark = pytest.mark.slow
ROWS = [
    row for when in period("2025-03-01", "2025-03-12") for row in sales(when, *range(20 + when.day), *"xxx")
]


def start(shop, *arguments):
    return killing.start(shop.home, None, shop.cli, "run", *arguments)


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_four_overlapping_runs_and_a_reader_end_as_one_run_does(shop, tmp_path, force, either_home):
    alone = Sales(tmp_path / "alone")
    for each in (shop, alone):
        each.write(ROWS)
        each.add_lookup("0,Cork")
    alone.run()

    bounds = [("01", "08"), ("03", "12"), ("01", "12"), ("06", "10")]
    runs = [start(shop, f"2025-03-{first}", f"2025-03-{last}", *force) for first, last in bounds]
    answers = []
    while any(run.is_alive() for run in runs):
        if Home(shop.home).state().entry:
            answers.append(shop.sql("SELECT count(*) - day(day) FROM clean_sales GROUP BY day"))
            shop.status()
        time.sleep(0.3)

    assert [run.exitcode for run in runs] == [0] * 4
    assert {row for answer in answers for row in answer} == {(20,)}
    assert shop.contents() == alone.contents()
    builds = shop.count("check_results WHERE name = 'schema'")
    assert builds == (sum(int(last) - int(first) + 1 for first, last in bounds) if force else 12)


def test_racing_runs_cannot_both_publish_a_key(shop, either_home):
    shop.extend("checks:\n  id_is_unique: {kind: unique, column: id, scope: dataset}")
    days = period("2025-03-01", "2025-03-04")
    shop.write([sale(when, 7) for when in days])
    runs = [start(shop, when) for when in days]
    for run in runs:
        run.join()
    assert sorted(run.exitcode for run in runs) == [0, 1, 1, 1]
    assert shop.count("clean_sales") == 1
