"""A home on disk: its views, its format, and what happens when it is moved or damaged."""

import json
import shutil
import stat
import subprocess
import sys

import duckdb
import pandas as pd
import pytest

from cityflow_dq_tests.sales import ONE, TWO, Sales, sale, sales
from cityflow_dq_tests.trips import cli, day, shared_project, statuses


def build(shop):
    shop.write([*sales(ONE, 1, 2, 3, 4, "x"), *sales(TWO, 1, 2, 3, 4), sale("2009-01-01")])
    shop.add_lookup("0,Cork")
    shop.run(ONE)


built = shared_project(build, Sales)


def warehouse_count(home, view):
    with duckdb.connect(home / "warehouse.duckdb", read_only=True) as con:
        return con.execute(f"SELECT count(*) FROM {view}").fetchall()[0][0]


@pytest.mark.slow
def test_the_warehouse_holds_only_views_and_follows_new_days(built):
    built.run(TWO)
    views = ["raw_sales", "clean_sales", "quarantine_sales", "stray_sales", "failed_cells", "repairs", "days"]
    assert [warehouse_count(built.home, view) for view in views] == [9, 8, 1, 1, 1, 0, 2]
    assert warehouse_count(built.home, "duckdb_tables()") == 0
    assert len(pd.read_parquet(built.home / "data/clean_sales")) == 8


@pytest.mark.slow
@pytest.mark.parametrize("read_only", [True, False])
def test_a_run_succeeds_while_another_process_holds_the_warehouse(built, read_only):
    script = f"import duckdb, sys; con = duckdb.connect(sys.argv[1], read_only={read_only}); print(flush=True); input()"
    script += "; print(con.execute('SELECT count(*) FROM clean_sales').fetchall()[0][0])"
    command = [sys.executable, "-c", script, built.home / "warehouse.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        holder.stdout.readline()
        built.extend("derived: {whole: amount / amount}")  # so that the views must be made again
        assert statuses(built.run(ONE, TWO)) == {"03": "published", "04": "published"}
        assert built.count("clean_sales") == 8
        assert holder.communicate("\n")[0].strip() == "8"
    assert warehouse_count(built.home, "clean_sales WHERE whole = 1") == 8


def test_a_home_restored_elsewhere_works(built, tmp_path):
    restored = shutil.copytree(built.home, tmp_path / "restored [1]", copy_function=shutil.copyfile)
    shutil.rmtree(built.home)
    days = json.loads(cli("status", "--home", restored, "--json").stdout)["days"]
    assert [day["status"] for day in days] == ["published", "missing"]
    assert warehouse_count(restored, "clean_sales") == 4


def test_a_home_in_a_newer_format_is_refused_untouched(built):
    (built.home / "format.json").write_text('{"format": 4}')
    before = {path: path.stat().st_mtime_ns for path in built.home.rglob("*")}
    for command in (["run"], ["status"], ["sql", "SELECT 1"], ["report"]):
        result = built.cli(*command)
        assert (result.exit_code, "format 4" in result.stderr) == (2, True)
    assert {path: path.stat().st_mtime_ns for path in built.home.rglob("*")} == before


@pytest.mark.parametrize(
    ("file", "harm"),
    [
        (f"data/raw_sales/day={ONE}/data.parquet", "damaged"),
        (f"data/clean_sales/day={ONE}/data.parquet", "damaged"),
        (f"data/takings/day={ONE}/data.parquet", "deleted"),
        (f"reports/day={ONE}/validation_report.json", "deleted"),
    ],
)
def test_a_damaged_or_deleted_file_is_noticed_named_and_rebuilt(built, file, harm):
    before, path = built.contents(), built.home / file
    path.write_bytes(bytes(path.stat().st_size)) if harm == "damaged" else path.unlink()
    report = built.status(ONE)[ONE]
    assert (report.status, report.reasons) == ("stale", [f"{file} was {harm}"])
    assert built.run(ONE)[ONE].status == "published"
    assert (built.contents(), path.exists()) == (before, True)


def test_a_query_names_a_damaged_file(built):
    for name in (f"data/clean_sales/day={ONE}/data.parquet", f"builds/day={ONE}/*/clean_sales.parquet"):
        next(built.home.glob(name)).write_text("oops")  # one file, unless the home has been copied
    assert f"clean_sales/day={ONE}/data.parquet was damaged" in built.cli("sql", "FROM clean_sales").stderr


@pytest.mark.parametrize("table", ["stray_sales", "shops"])
def test_deleted_strays_and_lookups_come_back(built, table):
    before = built.count(table)
    shutil.rmtree(built.home / "data" / table)
    assert built.run(ONE)[ONE].status == "unchanged"
    assert built.count(table) == before > 0


@pytest.mark.slow
def test_history_outlives_dagsters_storage(shop):
    shop.write(sales(ONE, 1))
    assert shop.cli("run").exit_code == 0
    history = shop.sql("FROM check_results ORDER BY ALL")
    shutil.rmtree(shop.home / "dagster")
    assert shop.cli("run").exit_code == 0
    assert shop.sql("FROM check_results ORDER BY ALL") == history != []


def test_a_source_column_named_day_and_the_partitions_are_both_readable(tmp_path):
    shop = Sales(tmp_path, "rows: sales\ntime_column: at\ncolumns: {at: timestamp, day: text}\n")
    shop.write([{"at": f"{TWO} 10:00:00", "day": "Tuesday"}])
    shop.run()
    assert shop.sql("SELECT day, partition_day FROM clean_sales") == [("Tuesday", day(TWO))]
    files = shop.home / "data/clean_sales/*/data.parquet"
    assert duckdb.sql(f"SELECT source_day, day FROM '{files}'").fetchall() == [("Tuesday", day(TWO))]


def test_a_summary_keeps_a_name_that_a_view_has_since_taken(tmp_path):
    shop = Sales(tmp_path)
    shop.contract.write_text(shop.contract.read_text().replace("takings", "builds"))
    shop.write(sales(ONE, 4))
    shop.run()
    assert shop.sql("SELECT total FROM builds") == [(4,)]


def test_only_its_owner_can_read_the_settings(shop):
    shop.write(sales(ONE, 1))
    shop.run()
    assert stat.S_IMODE((shop.home / "settings.json").stat().st_mode) == 0o600
