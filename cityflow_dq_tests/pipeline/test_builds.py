"""Every build is kept, and a day can be rolled back, withdrawn and compared with its past."""

import os
from pathlib import Path

import duckdb
import pytest

from cityflow_dq.actions.release import release
from cityflow_dq.actions.rollback import roll_back
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.restatement import restatement
from cityflow_dq.pipeline.run import Run
from cityflow_dq.sql import connect
from cityflow_dq.store import query as querying
from cityflow_dq_tests.sales import CONTRACT, ONE, TWO, Sales, sales
from cityflow_dq_tests.trips import shared_project, statuses

SMALL = "checks:\n  small: {expect: amount < 100}"


def build(shop):
    """A good day that has been sent again in cents."""
    for amounts in ((1, 2), (100, 200, 300)):
        shop.write([*sales(ONE, *amounts), *sales(TWO, 5)])
        shop.run()


resent = shared_project(build, Sales)


def back(shop, when=ONE, **options):
    return roll_back(shop.dataset, when or "", "sent in cents", "ann", **options)


def builds(shop):
    return [build for (build,) in shop.sql(f"SELECT build_id FROM builds WHERE day = '{ONE}' ORDER BY 1")]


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


def test_a_rollback_restores_every_asset_and_holds_until_a_release(resent):
    assert resent.cli("rollback", ONE, "--reason", "sent in cents", "--by", "ann").exit_code == 0
    assert resent.amounts() == resent.amounts("raw_sales") == [1, 2, 5]
    with duckdb.connect(resent.home / "warehouse.duckdb", read_only=True) as con:
        assert con.execute("SELECT sum(total) FROM takings").fetchall() == [(8,)]
    assert resent.sql("SELECT rolled_back_by, reason, to_build FROM rollbacks") == [
        ("ann", "sent in cents", builds(resent)[0])
    ]
    assert statuses(resent.run()) == {"03": "unchanged", "04": "unchanged"}
    report = resent.json("status")["days"][0]
    assert (report["status"], report["total_rows"], report["rollback"]["by"]) == ("published", 2, "ann")

    resent.write([*sales(ONE, 1, 2, 3), *sales(TWO, 5)])
    assert (resent.run()[ONE].waiting.total_rows, resent.amounts()) == (3, [1, 2, 5])
    release(resent.dataset, ONE, "mended", "ann")
    assert resent.amounts() == [1, 2, 3, 5]
    back(resent)  # to what was in service before, and not to the build that was rolled back from
    assert resent.amounts() == [1, 2, 5]


def test_a_rollback_passes_over_the_rows_that_a_new_rule_blocked(resent):
    resent.extend(SMALL)
    assert resent.run()[ONE].status == "blocked"
    assert back(resent).build_id == builds(resent)[0]
    assert (resent.amounts(), statuses(resent.run())) == ([1, 2, 5], {"03": "unchanged", "04": "unchanged"})


def test_a_rollback_of_a_blocked_resend_returns_to_the_build_still_served(resent):
    resent.write([*sales(ONE, "x"), *sales(TWO, 5)])
    assert resent.run()[ONE].status == "blocked"
    back(resent)
    assert resent.amounts("raw_sales") == [5, 100, 200, 300]
    assert resent.sql("SELECT DISTINCT status, stale FROM days") == [("published", False)]


def test_a_withdrawn_day_serves_no_clean_rows_until_it_is_put_back(resent):
    assert back(resent, withdraw=True).status == "withdrawn"
    assert statuses(resent.run()) == {"03": "withdrawn", "04": "unchanged"}
    assert (resent.amounts(), resent.count("takings"), resent.count("raw_sales")) == ([5], 1, 4)
    assert not (resent.home / f"data/clean_sales/day={ONE}/data.parquet").exists()
    assert resent.count("builds WHERE current") == 1
    back(resent, to=builds(resent)[1])
    assert resent.amounts() == [5, 100, 200, 300]


@pytest.mark.parametrize(
    ("when", "options", "message"),
    [
        (TWO, {}, "no earlier published build. Use --withdraw"),
        ("2025-03-09", {}, "has not been built"),
        (ONE, {"to": "nope"}, "has no build 'nope'"),
        (ONE, {"to": "nope", "withdraw": True}, "not both"),
    ],
)
def test_a_rollback_that_cannot_be_done_changes_nothing(resent, when, options, message):
    with pytest.raises(UsageError, match=message):
        back(resent, when, **options)
    assert resent.amounts() == [5, 100, 200, 300]


def test_a_run_that_began_earlier_does_not_undo_a_rollback(resent):
    with Run(resent.dataset) as slow, connect() as con:
        plans = slow.plan(con, [ONE], force=True)
        back(resent)
        assert [report.status for report in slow.execute(con, plans)] == ["unchanged"]
    assert resent.amounts() == [1, 2, 5]


def test_damage_does_not_undo_a_rollback(resent):
    back(resent)
    (resent.home / f"data/clean_sales/day={ONE}/data.parquet").unlink()
    assert "was deleted" in resent.status()[ONE].reasons[0]
    assert resent.run()[ONE].rollback
    assert (statuses(resent.status())["03"], resent.amounts()) == ("published", [1, 2, 5])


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


def test_a_table_without_days_rolls_back(tmp_path):
    table = Sales(tmp_path, "rows: sales\ncolumns: {id: integer, at: timestamp, amount: number}\n")
    for amounts in ((1, 2), (3,)):
        table.write(sales(ONE, *amounts), "all.csv")
        table.run()
    back(table, None)
    assert (table.amounts(), table.run()["None"].status) == ([1, 2], "unchanged")
    assert table.sql("SELECT day, current FROM builds ORDER BY build_id") == [(None, True), (None, False)]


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


def test_a_build_that_was_put_back_is_trusted_again(resent):
    first, second = builds(resent)
    back(resent)
    back(resent, to=second)
    assert back(resent).build_id == first
    back(resent, to=second)
    resent.write([*sales(ONE, 9), *sales(TWO, 5)])
    resent.run()
    release(resent.dataset, ONE, "mended", "ann")
    assert back(resent).build_id == second


def test_a_day_rolls_back_after_its_summary_was_renamed(resent):
    resent.contract.write_text(CONTRACT.replace("takings", "income"))
    resent.run(ONE)
    resent.write([*sales(ONE, 9), *sales(TWO, 5)])
    resent.run(ONE)
    back(resent)
    assert resent.sql("SELECT total FROM income") == [(600,)]


def test_blocked_builds_do_not_push_out_the_one_to_return_to(resent):
    for limit in (100, 99):
        resent.extend(f"keep_builds: 3\nchecks:\n  small: {{expect: amount < {limit}}}")
        resent.run(ONE)
    assert resent.count(f"builds WHERE kept AND day = '{ONE}'") == 3
    back(resent)
    assert resent.amounts() == [1, 2, 5]


def test_a_day_that_other_days_blocked_stays_withdrawn(shop):
    shop.write(sales(ONE, 1) + sales(TWO, 1))
    shop.run()
    shop.extend("checks:\n  once: {kind: unique, column: id, scope: dataset}")
    assert shop.run(TWO)[TWO].status == "blocked"
    back(shop, TWO, withdraw=True)
    assert shop.run(TWO)[TWO].status == "withdrawn"


def test_a_rollback_that_the_destination_cannot_hear_of_says_that_it_holds(resent):
    done = resent.cli("rollback", ONE, "--reason", "cents", "--publish-to", "${NO_SUCH_VARIABLE}")
    assert (done.exit_code, "The rollback holds" in done.stderr, resent.amounts()) == (2, True, [1, 2, 5])
