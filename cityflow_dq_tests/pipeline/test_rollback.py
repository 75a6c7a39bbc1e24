"""A day can be rolled back or withdrawn. test_holds.py has what happens to it afterwards."""

import duckdb
import pytest

from cityflow_dq.actions.release import release
from cityflow_dq.actions.review.sheet import exported_lines
from cityflow_dq.actions.rollback import roll_back
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.run import Run
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq.report.facts import read_facts
from cityflow_dq.sql import connect
from cityflow_dq_tests.pipeline.resent import back, builds, send_decimals_twice, send_twice
from cityflow_dq_tests.sales import CONTRACT, ONE, TWO, Sales, sale, sales
from cityflow_dq_tests.trips import shared_project, statuses

SMALL = "checks:\n  small: {expect: amount < 100}"


resent = shared_project(send_twice, Sales)
in_decimals = shared_project(send_decimals_twice, Sales)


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


def test_a_table_without_days_rolls_back(tmp_path):
    table = Sales(tmp_path, "rows: sales\ncolumns: {id: integer, at: timestamp, amount: number}\n")
    for amounts in ((1, 2), (3,)):
        table.write(sales(ONE, *amounts), "all.csv")
        table.run()
    back(table, None)
    assert (table.amounts(), table.run()["None"].status) == ([1, 2], "unchanged")
    assert table.sql("SELECT day, current FROM builds ORDER BY build_id") == [(None, True), (None, False)]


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


def test_its_rows_do_not_await_review(in_decimals):
    roll_back(in_decimals.dataset, ONE, "wrong", "ann")
    assert read_facts(dataset_status(in_decimals.dataset)).built[ONE].awaiting_review == 0
    for days, rows in ((None, 0), ([ONE], 1)):
        _header, *lines = exported_lines(in_decimals.dataset, days, None, with_decided=False)
        assert len(lines) == rows


def test_the_destination_hears_of_it_while_the_source_is_down(in_decimals):
    deltalake = pytest.importorskip("deltalake")
    in_decimals.source.rename(in_decimals.root / "away")
    done = in_decimals.cli(
        "rollback", ONE, "--reason", "wrong", "--publish-to", f"delta://{in_decimals.root}/lake"
    )
    files = deltalake.DeltaTable(in_decimals.root / "lake/clean_sales").file_uris()
    assert "The rollback holds" in done.stderr
    assert duckdb.read_parquet(files)["amount"].fetchall() == [(1,)]


def test_a_rollback_that_would_serve_a_key_twice_is_refused(shop):
    shop.extend("checks: {once: {kind: unique, column: id, scope: dataset}}")
    for rows in ([sale(ONE, 1)], [sale(ONE, 2), sale(TWO, 1)]):
        shop.write(rows)
        shop.run()
    done = shop.cli("rollback", ONE, "--reason", "wrong")
    assert (done.exit_code, "would fail once" in done.stderr) == (2, True)
    assert shop.sql("SELECT id FROM clean_sales ORDER BY day") == [(2,), (1,)]
