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
from cityflow_dq.store.index import Index
from cityflow_dq_tests.trips import ZONES, Project, day, shared_project, statuses, trip, trips

ONE, TWO, THREE = "2024-01-01", "2024-01-02", "2024-01-03"


def build(project):
    project.rows = [*trips(ONE, 4, 1), *trips(TWO, 4, 1), *trips(THREE, 4, 1), trip("2009-01-01")]
    project.file = project.write(project.rows)
    project.run()


built = shared_project(build)


@pytest.fixture
def reads(monkeypatch):
    """The names of the source files whose rows get read."""
    names, read_file = [], base.read_file

    def read(con, file, *rest):
        names.extend({file.name} - {"taxi_zone_lookup.csv"})
        return read_file(con, file, *rest)

    monkeypatch.setattr(base, "read_file", read)
    return names


def test_a_replaced_month_rebuilds_only_the_days_whose_rows_changed(built, reads):
    built.write(built.rows[1:])  # every later row moves up
    assert statuses(built.status()) == {"01": "stale", "02": "published", "03": "published"}
    assert built.status()[ONE].reasons == ["its source rows changed"]
    reads.clear()
    reports = built.run()
    assert statuses(reports) == {"01": "published", "02": "unchanged", "03": "unchanged"}
    assert reports[ONE].changes.totals == {"trip_count": -1, "total_revenue": -12.5}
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
    assert built.run()[ONE].changes.totals["total_revenue"] == 1


def test_a_touched_file_is_not_read_again(built, reads):
    built.file.touch()
    assert (set(statuses(built.run()).values()), reads) == ({"unchanged"}, [])


def test_a_changed_rule_moves_rows_without_reading_the_source(built, reads):
    built.extend(
        "checks:\n  null_required_fields: {columns: [fare_amount]}\n"
        "  early: {expect: minute(tpep_pickup_datetime) > 1, quarantine: true}"
    )
    assert built.status()[ONE].reasons == ["the contract changed"]
    changes = built.run()[ONE].changes
    assert (changes.released, changes.newly_quarantined, reads) == (1, 2, [])


def test_a_changed_description_makes_nothing_stale(built):
    built.extend("description: new words\nchecks:\n  known_vendor: {description: more words}")
    assert set(statuses(built.status()).values()) == {"published"}


def test_a_changed_lookup_rebuilds_without_reading_the_source(built, reads):
    built.zones.write_text(ZONES.replace("Manhattan", "Bronx"))
    assert built.status()[ONE].reasons == ["a lookup changed"]
    built.run()
    assert (built.sql("SELECT DISTINCT Borough FROM daily_borough_summary"), reads) == ([("Bronx",)], [])


@pytest.mark.parametrize("name", ["yellow_tripdata_2024-01.csv", "export.csv"])
def test_a_day_that_vanished_from_its_file_is_flagged(project, name):
    project.write([*trips(ONE), *trips(TWO)], name)
    project.run()
    project.write(trips(ONE), name)
    assert project.status()[TWO].reasons == [f"its rows have vanished from {name}"]
    report = project.run()[TWO]
    assert (report.status, report.stale, project.count("clean_trips")) == ("blocked", True, 8)


def test_a_missing_source_file_loses_nothing(built):
    before = built.contents()
    built.write(trips("2024-02-01"), "yellow_tripdata_2024-02.csv")
    built.file.unlink()
    report = built.run(ONE)[ONE]
    assert report.status == "stale"
    assert "no longer in the source" in report.reasons[-1]
    assert built.contents() == before

    built.extend("min_pass_rate: 0.7")
    assert built.run(ONE)[ONE].status == "published"


def test_a_source_that_is_not_there_is_an_error(project):
    shutil.rmtree(project.source)
    with pytest.raises(SourceError, match="source"):
        project.run(ONE)


def test_the_same_month_twice_is_a_message_and_not_doubled_rows(built):
    parquet = built.file.with_suffix(".parquet")
    duckdb.read_csv(str(built.file)).write_parquet(str(parquet))
    report = built.run(ONE)[ONE]
    assert (report.status, built.count("raw_trips")) == ("stale", 15)
    assert parquet.name in report.reasons[0]

    built.file.unlink()
    assert set(statuses(built.run()).values()) == {"unchanged"}
    assert built.sql("SELECT source_file FROM stray_trips") == [(parquet.name,)]


def test_a_copy_under_another_name_is_not_doubled_either(built):
    shutil.copy(built.file, built.source / "backup of january.csv")
    report = built.run(ONE)[ONE]
    assert (report.status, built.count("raw_trips")) == ("stale", 15)
    assert "backup of january.csv" in report.reasons[0]

    (built.source / "backup of january.csv").unlink()
    assert statuses(built.run()) == {"01": "unchanged", "02": "unchanged", "03": "unchanged"}
    assert built.count("stray_trips") == 1


def test_a_late_row_does_not_replace_a_day_whose_file_was_archived(project):
    first = project.write(trips(ONE), f"trips_{ONE}.csv")
    project.run()
    first.unlink()
    project.write([*trips(TWO), trip(ONE, 30)], f"trips_{TWO}.csv")
    reports = project.run()
    assert statuses(reports) == {"01": "stale", "02": "published"}
    assert "--force" in reports[ONE].reasons[0]
    assert project.count(f"clean_trips WHERE day = '{ONE}'") == 4
    assert project.run(ONE, force=True)[ONE].total_rows == 1


def test_chunks_of_a_month_make_one_day(project):
    rows = trips(ONE, 6)
    project.write(rows[:2], "yellow_2024-01_part1.csv")
    project.write(rows[2:], "yellow_2024-01_part2.csv")
    assert project.run()[ONE].total_rows == 6
    assert project.sql("SELECT max(source_row) FROM raw_trips GROUP BY source_file ORDER BY 1") == [
        (2,),
        (4,),
    ]


def test_a_late_row_in_a_daily_drop_joins_its_own_day(project):
    project.write(trips(ONE), f"trips_{ONE}.csv")
    project.run()
    project.write([*trips(TWO), trip(ONE, 30)], f"trips_{TWO}.csv")
    assert {when: report.total_rows for when, report in project.run().items()} == {ONE: 5, TWO: 4}
    assert project.run(THREE)[THREE].status == "missing"


def test_an_unreadable_file_without_a_date_holds_back_new_days_only(built):
    (built.source / "export.csv").write_text("")
    built.write([*built.rows, *trips("2024-01-04")])
    assert statuses(built.run()) == {"01": "unchanged", "02": "unchanged", "03": "unchanged", "04": "blocked"}
    (built.source / "export.csv").unlink()
    assert built.run()["2024-01-04"].status == "published"


def test_the_order_and_grouping_of_runs_do_not_change_the_output(built, tmp_path):
    other = Project(tmp_path / "other")
    other.write(built.rows)
    for when in (THREE, ONE, TWO, ONE):
        other.run(when, force=True)
    assert other.contents() == built.contents()


def test_a_key_published_on_another_day_is_stopped(project):
    project.extend(
        "columns: {id: integer}\nchecks:\n  id_is_unique: {kind: unique, column: id, scope: dataset}"
    )
    project.write([trip(ONE, id=1), trip(TWO, id=2), trip(TWO, 1, id=1), trip(THREE, id=2)])
    reports = project.run()
    assert statuses(reports) == {"01": "published", "02": "blocked", "03": "published"}
    assert reports[TWO].result("id_is_unique").sample[0]["source_row"] == 3
    assert project.run(ONE, force=True)[ONE].status == "published"


@pytest.mark.parametrize(("today", "status"), [("2024-04-30", "pass"), ("2024-05-16", "warn")])
def test_freshness_goes_by_the_age_of_the_data(built, today, status):
    dataset = built.dataset
    result = freshness(dataset.contract, Index(dataset.home), day(today))
    assert (result.status, result.value) == (status, (day(today) - day(THREE)).days)


def test_a_day_in_the_far_future_does_not_make_the_data_fresh(project):
    project.write([*trips(ONE), *trips("2088-01-01")], "export.csv")
    project.run()
    assert freshness(project.dataset.contract, Index(project.dataset.home)).status == "warn"


def test_a_key_that_moves_to_an_earlier_day_is_published_by_the_next_run(project):
    project.extend("columns: {id: integer}\nchecks:\n  once: {kind: unique, column: id, scope: dataset}")
    project.write([trip(ONE, id=1), trip(TWO, id=2), trip(TWO, 1, id=3)])
    project.run()
    project.write([trip(ONE, id=1), trip(ONE, 1, id=3), trip(TWO, id=2)])
    assert statuses(project.run()) == {"01": "blocked", "02": "published"}
    assert statuses(project.run()) == {"01": "published", "02": "unchanged"}
    assert statuses(project.status()) == {"01": "published", "02": "published"}
    assert project.sql("SELECT id FROM clean_trips ORDER BY id") == [(1,), (2,), (3,)]


def test_a_slow_run_does_not_undo_a_later_runs_verdict(project):
    project.write(trips(ONE, 4, 1))
    with Run(project.dataset) as slow, connect() as con:
        plans = slow.plan(con)
        project.extend("min_pass_rate: 0.9")
        assert project.run()[ONE].status == "blocked"
        assert [report.status for report in slow.execute(con, plans)] == ["blocked"]
    assert project.count("clean_trips") == 0
    assert project.sql("SELECT status, stale FROM days") == [("blocked", False)]
