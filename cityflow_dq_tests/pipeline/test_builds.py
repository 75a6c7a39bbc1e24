"""Every build is kept until it is pruned, and can be compared with the one before."""

import os
from pathlib import Path

import duckdb
import pytest

from cityflow_dq.actions.release import release
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.restatement import restatement
from cityflow_dq.store import query as querying
from cityflow_dq_tests.pipeline.resent import back, builds, send_decimals_twice, send_twice
from cityflow_dq_tests.sales import CONTRACT, ONE, TWO, Sales, sales
from cityflow_dq_tests.trips import shared_project, statuses

resent = shared_project(send_twice, Sales)
in_decimals = shared_project(send_decimals_twice, Sales)


def test_the_view_has_every_build_with_its_reason_and_contract(resent):
    found = resent.sql(
        f"SELECT why, total_rows, current, kept, contract FROM builds WHERE day = '{ONE}' ORDER BY build_id"
    )
    assert [row[:4] for row in found] == [
        ("it has not been built yet", 2, False, True),
        ("its source rows changed", 3, True, True),
    ]
    assert CONTRACT in found[0][4]


def test_a_published_file_is_a_link_to_its_builds(resent):
    resent.run(ONE, force=True)  # the copy of the home has no links
    published = resent.home / f"data/clean_sales/day={ONE}/data.parquet"
    assert published.samefile(resent.home / f"builds/day={ONE}/{builds(resent)[-1]}/clean_sales.parquet")


def test_without_links_the_files_are_copied(shop, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    shop.write(sales(ONE, 1))
    shop.run()
    assert (statuses(shop.status()), shop.amounts()) == ({"03": "published"}, [1])


def test_pruning_keeps_history_and_whatever_is_served(resent):
    resent.extend("keep_builds: 1")
    resent.write([*sales(ONE, "x"), *sales(TWO, 5)])
    resent.run()
    assert resent.sql(f"SELECT kept FROM builds WHERE day = '{ONE}' ORDER BY build_id") == [
        (False,),
        (True,),
        (True,),
    ]
    assert resent.count(f"check_results WHERE day = '{ONE}' AND name = 'schema'") == 3
    with pytest.raises(UsageError, match="pruned by keep_builds"):
        back(resent, to=builds(resent)[0])


def test_a_restatement_says_what_moved(resent):
    found = restatement(resent.dataset, ONE)
    assert found.inputs == ["sales_2025-03.csv was replaced: it had 3 rows, and has 4"]
    assert (found.rows_added, found.rows_removed, found.columns[0].column) == (3, 2, "amount")
    assert (found.totals["total"].before, found.totals["total"].after) == (3, 600)
    assert restatement(resent.dataset, TWO) is None

    resent.extend("checks:\n  small: {expect: amount < 300, quarantine: true}")
    resent.run(ONE)
    found = restatement(resent.dataset, ONE)
    assert [line.split(":")[0] for line in found.contract] == ["checks.small was added"]
    assert (found.rows_removed, found.clean_removed) == (0, 1)
    assert "Clean rows: 0 added, 1 removed" in resent.cli("explain", ONE).stdout


def test_a_query_sees_one_build_although_a_commit_lands_under_it(resent, monkeypatch):
    create_views = querying._create_views

    def create_and_roll_back(*arguments):
        create_views(*arguments)
        back(resent)

    monkeypatch.setattr(querying, "_create_views", create_and_roll_back)
    counts = "(SELECT count(*) FROM clean_sales), (SELECT sum(sold) FROM takings), (SELECT sum(total_rows) FROM days)"
    assert resent.sql(f"SELECT {counts}") == [(4, 4, 4)]


def test_a_file_that_a_reader_holds_open_does_not_wedge_the_home(resent, monkeypatch):
    held, replace = resent.home / f"data/clean_sales/day={ONE}/data.parquet", Path.replace

    def as_on_windows(path, target):
        if target == held:
            raise PermissionError(13, "The process cannot access the file")
        return replace(path, target)

    with monkeypatch.context() as windows:
        windows.setattr(Path, "replace", as_on_windows)
        resent.write([*sales(ONE, 7), *sales(TWO, 8)])
        assert statuses(resent.run()) == {"03": "published", "04": "published"}
        assert resent.amounts() == [7, 8]
        assert "held open by another program" in resent.cli("status").stdout
    assert set(statuses(resent.status()).values()) == {"published"}
    assert duckdb.read_parquet(str(held))["amount"].fetchall() == [(7,)]


def test_blocked_builds_do_not_push_out_the_one_to_return_to(resent):
    for limit in (100, 99):
        resent.extend(f"keep_builds: 3\nchecks:\n  small: {{expect: amount < {limit}}}")
        resent.run(ONE)
    assert resent.count(f"builds WHERE kept AND day = '{ONE}'") == 3
    back(resent)
    assert resent.amounts() == [1, 2, 5]


def test_a_restated_decimal_keeps_every_digit(in_decimals):
    assert "from 1.00 to 123,456,789,012,345,678.91" in in_decimals.cli("explain", ONE).stdout


@pytest.mark.slow
def test_builds_that_only_waited_are_pruned_before_one_that_was_in_service(resent):
    back(resent)
    resent.extend("keep_builds: 3")
    for amount in (7, 8, 9):
        resent.write([*sales(ONE, amount), *sales(TWO, 5)])
        resent.run(ONE)
        if amount == 8:
            release(resent.dataset, ONE, "mended", "ann")
    for _ in range(2):
        back(resent)
    assert resent.amounts() == [1, 2, 5]
