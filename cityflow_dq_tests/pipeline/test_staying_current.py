"""Which days are stale, why, and what a run then rebuilds."""

import os
import shutil

import duckdb
import pytest

from cityflow_dq.errors import SourceError
from cityflow_dq.monitor.freshness import freshness
from cityflow_dq.pipeline.run import Run
from cityflow_dq.source import base
from cityflow_dq.sql import connect
from cityflow_dq.store.ledgers import read_memory
from cityflow_dq_tests.sales import ONE, THREE, TWO, Sales, sale, sales
from cityflow_dq_tests.trips import day, shared_project, statuses

FOUR = "2025-03-06"
RULE = "checks:\n  positive: {expect: amount > 0, quarantine: true}"
UNCHANGED = {"03": "unchanged", "04": "unchanged", "05": "unchanged"}


def build(shop):
    shop.rows = [
        *(row for when in (ONE, TWO, THREE) for row in sales(when, 12.5, 2, 3, 4, -1)),
        sale("2009-01-01"),
    ]
    shop.file = shop.write(shop.rows)
    shop.extend(RULE)
    shop.run()


built = shared_project(build, Sales)


@pytest.fixture
def reads(monkeypatch):
    """The names of the source files whose rows get read."""
    names, read_file = [], base.read_file

    def read(con, file, *rest):
        names.extend({file.name} - {"shops.csv"})
        return read_file(con, file, *rest)

    monkeypatch.setattr(base, "read_file", read)
    return names


@pytest.mark.slow
def test_a_replaced_month_rebuilds_only_the_days_whose_rows_changed(built, reads):
    built.write(built.rows[1:])  # every later row moves up
    assert statuses(built.status()) == {"03": "stale", "04": "published", "05": "published"}
    assert built.status()[ONE].reasons == ["its source rows changed"]
    reads.clear()
    reports = built.run()
    assert statuses(reports) == {"03": "published", "04": "unchanged", "05": "unchanged"}
    assert reports[ONE].changes.totals == {"sold": -1, "total": -12.5}
    assert reports[ONE].sources[0].sha256 != reports[TWO].sources[0].sha256
    assert reads == [built.file.name]


def test_the_days_view_shows_a_stale_day_that_a_run_passed_over(built):
    built.write(built.rows[1:])
    built.run(THREE)
    stale = built.sql("SELECT day, status, stale_reason FROM days WHERE stale")
    assert stale == [(day(ONE), "stale", "its source rows changed")]


def test_a_change_that_keeps_the_files_size_and_time_is_noticed(built):
    stat = built.file.stat()
    built.file.write_text(built.file.read_text().replace("12.5", "13.5", 1))
    os.utime(built.file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert built.run()[ONE].changes.totals["total"] == 1


def test_a_touched_file_is_not_read_again(built, reads):
    built.file.touch()
    assert (set(statuses(built.run()).values()), reads) == ({"unchanged"}, [])


def test_a_changed_rule_moves_rows_without_reading_the_source(built, reads):
    built.extend("checks:\n  late: {expect: id > 1, quarantine: true}")
    assert built.status()[ONE].reasons == ["the contract changed"]
    changes = built.run()[ONE].changes
    assert (changes.released, changes.newly_quarantined, reads) == (1, 2, [])


def test_a_changed_description_makes_nothing_stale(built):
    built.extend("description: new words\n" + RULE.replace("}", ", description: more words}"))
    assert set(statuses(built.status()).values()) == {"published"}


def test_a_changed_lookup_rebuilds_without_reading_the_source(shop, reads):
    shop.write(sales(ONE, 1))
    shop.add_lookup("0,Cork")
    shop.run()
    reads.clear()
    shop.add_lookup("0,Lyon")
    assert shop.status()[ONE].reasons == ["a lookup changed"]
    shop.run()
    assert (shop.sql("SELECT town FROM by_town"), reads) == ([("Lyon",)], [])


@pytest.mark.parametrize("name", ["sales_2025-03.csv", "export.csv"])
def test_a_day_that_vanished_from_its_file_is_flagged(shop, name):
    shop.write([*sales(ONE, 1, 2, 3, 4), *sales(TWO, 1, 2, 3, 4)], name)
    shop.run()
    shop.write(sales(ONE, 1, 2, 3, 4), name)
    assert shop.status()[TWO].reasons == [f"its rows have vanished from {name}"]
    report = shop.run()[TWO]
    assert (report.status, report.stale, shop.count("clean_sales")) == ("blocked", True, 8)


def test_a_missing_source_file_loses_nothing(built):
    before = built.contents()
    built.write(sales("2025-04-01", 1, 2, 3, 4), "sales_2025-04.csv")
    built.file.unlink()
    report = built.run(ONE)[ONE]
    assert report.status == "stale"
    assert "no longer in the source" in report.reasons[-1]
    assert built.contents() == before

    built.extend(f"{RULE}\nmin_pass_rate: 0.7")
    assert built.run(ONE)[ONE].status == "published"


def test_a_source_that_is_not_there_is_an_error(shop):
    shutil.rmtree(shop.source)
    with pytest.raises(SourceError, match="source"):
        shop.run(ONE)


def test_the_same_month_twice_is_a_message_and_not_doubled_rows(built):
    parquet = built.file.with_suffix(".parquet")
    duckdb.read_csv(str(built.file)).write_parquet(str(parquet))
    report = built.run(ONE)[ONE]
    assert (report.status, built.count("raw_sales")) == ("stale", 15)
    assert parquet.name in report.reasons[0]

    built.file.unlink()
    assert set(statuses(built.run()).values()) == {"unchanged"}
    assert built.sql("SELECT source_file FROM stray_sales") == [(parquet.name,)]


def test_a_copy_under_another_name_is_not_doubled_either(built):
    shutil.copy(built.file, built.source / "backup of march.csv")
    report = built.run(ONE)[ONE]
    assert (report.status, built.count("raw_sales")) == ("stale", 15)
    assert "backup of march.csv" in report.reasons[0]

    (built.source / "backup of march.csv").unlink()
    assert statuses(built.run()) == UNCHANGED
    assert built.count("stray_sales") == 1


def test_a_late_row_does_not_replace_a_day_whose_file_was_archived(shop):
    first = shop.write(sales(ONE, 1, 2, 3, 4), f"sales_{ONE}.csv")
    shop.run()
    first.unlink()
    shop.write([*sales(TWO, 1, 2, 3, 4), sale(ONE, 30)], f"sales_{TWO}.csv")
    reports = shop.run()
    assert statuses(reports) == {"03": "stale", "04": "published"}
    assert "--force" in reports[ONE].reasons[0]
    assert shop.count(f"clean_sales WHERE day = '{ONE}'") == 4
    assert shop.run(ONE, force=True)[ONE].total_rows == 1


def test_chunks_of_a_month_make_one_day(shop):
    rows = sales(ONE, *range(6))
    shop.write(rows[:2], "sales_2025-03_part1.csv")
    shop.write(rows[2:], "sales_2025-03_part2.csv")
    assert shop.run()[ONE].total_rows == 6
    assert shop.sql("SELECT max(source_row) FROM raw_sales GROUP BY source_file ORDER BY 1") == [
        (2,),
        (4,),
    ]


def test_a_late_row_in_a_daily_drop_joins_its_own_day(shop):
    shop.write(sales(ONE, 1, 2, 3, 4), f"sales_{ONE}.csv")
    shop.run()
    shop.write([*sales(TWO, 1, 2, 3, 4), sale(ONE, 30)], f"sales_{TWO}.csv")
    assert {when: report.total_rows for when, report in shop.run().items()} == {ONE: 5, TWO: 4}
    assert shop.run(THREE)[THREE].status == "missing"


def test_an_unreadable_file_without_a_date_holds_back_new_days_only(built):
    (built.source / "export.csv").write_text("")
    built.write([*built.rows, *sales(FOUR, 1, 2, 3, 4)])
    assert statuses(built.run()) == UNCHANGED | {"06": "blocked"}
    (built.source / "export.csv").unlink()
    assert built.run()[FOUR].status == "published"


@pytest.mark.slow
def test_the_order_and_grouping_of_runs_do_not_change_the_output(built, tmp_path):
    other = Sales(tmp_path / "other")
    other.extend(RULE)
    other.write(built.rows)
    for when in (THREE, ONE, TWO, ONE):
        other.run(when, force=True)
    assert other.contents() == built.contents()


def test_a_key_published_on_another_day_is_stopped(shop):
    shop.extend("checks:\n  id_is_unique: {kind: unique, column: id, scope: dataset}")
    shop.write([sale(ONE, id=1), sale(TWO, id=2), sale(TWO, 1, id=1), sale(THREE, id=2)])
    reports = shop.run()
    assert statuses(reports) == {"03": "published", "04": "blocked", "05": "published"}
    assert reports[TWO].result("id_is_unique").sample[0]["source_row"] == 3
    assert shop.run(ONE, force=True)[ONE].status == "published"


@pytest.mark.parametrize(("today", "status"), [("2025-06-30", "pass"), ("2025-07-16", "warn")])
def test_freshness_goes_by_the_age_of_the_data(built, today, status):
    built.extend("source: {expected_delay_days: 60, grace_days: 45}")
    dataset = built.dataset
    result = freshness(dataset.contract, dataset.home.state(), read_memory(dataset.home).ledgers, day(today))
    assert (result.status, result.value) == (status, (day(today) - day(THREE)).days)


def test_a_day_in_the_far_future_does_not_make_the_data_fresh(shop):
    shop.write([*sales(ONE, 1, 2, 3, 4), *sales("2088-01-01", 1, 2, 3, 4)], "export.csv")
    shop.run()
    assert (
        freshness(
            shop.dataset.contract, shop.dataset.home.state(), read_memory(shop.dataset.home).ledgers
        ).status
        == "warn"
    )


def test_a_key_that_moves_to_an_earlier_day_is_published_by_the_same_run(shop):
    shop.extend("checks:\n  once: {kind: unique, column: id, scope: dataset}")
    shop.write([sale(ONE, id=1), sale(TWO, id=2), sale(TWO, 1, id=3)])
    shop.run()
    shop.write([sale(ONE, id=1), sale(ONE, 1, id=3), sale(TWO, id=2)])
    assert statuses(shop.run()) == {"03": "published", "04": "published"}
    assert statuses(shop.status()) == {"03": "published", "04": "published"}
    assert shop.sql("SELECT id FROM clean_sales ORDER BY id") == [(1,), (2,), (3,)]


def test_a_slow_run_does_not_undo_a_later_runs_verdict(shop):
    shop.write(sales(ONE, 1, 2, 3, 4, "x"))
    with Run(shop.dataset) as slow, connect() as con:
        plans = slow.plan(con)
        shop.extend("min_pass_rate: 0.9")
        assert shop.run()[ONE].status == "blocked"
        assert [report.status for report in slow.execute(con, plans)] == ["blocked"]
    assert shop.count("clean_sales") == 0
    assert shop.sql("SELECT status, stale FROM days") == [("blocked", False)]


def test_moving_an_item_between_lists_is_a_change(tmp_path):
    table = Sales(tmp_path, "columns: {a: text_list, b: text_list}\n")
    for a, b in (("[x, y]", "[z]"), ("[x]", "[y, z]")):
        duckdb.sql(f"SELECT '{a}'::TEXT[] a, '{b}'::TEXT[] b").write_parquet(
            str(table.source / "lists.parquet")
        )
        assert table.run()["None"].status == "published"
