"""PostgreSQL and DuckDB tables: their parts, their change tokens and their catalogues."""

import subprocess
import sys
from datetime import date

import duckdb
import pytest

from cityflow_dq.contract.columns import Column, Layout, Reading
from cityflow_dq.errors import SourceError
from cityflow_dq.partitions import Grain
from cityflow_dq.places import anchored
from cityflow_dq.source import duckdb_file
from cityflow_dq.source.base import FileRules
from cityflow_dq.source.catalogue import Catalogue
from cityflow_dq.source.place import open_place
from cityflow_dq.sql import read_parquet, scratch_connection
from cityflow_dq_tests.connectors.orders import COUNT_WRITES_NOW, psql
from cityflow_dq_tests.connectors.servers import PASSWORD, postgres_url

slow = pytest.mark.slow


class DuckDB:
    def __init__(self, folder):
        self.file = folder / "my shop.duckdb"
        self.address, self.schema = f"duckdb://{self.file}", "main"

    def run(self, *statements):
        with duckdb.connect(self.file) as con:
            con.execute(";".join(statements))


class Postgres:
    def __init__(self, relay, schema):
        self.relay, self.address, self.schema = relay, postgres_url(relay.port), schema
        psql(relay, f"CREATE SCHEMA {schema}")

    def run(self, *statements):
        psql(self.relay, f"SET search_path = {self.schema}", *statements, *COUNT_WRITES_NOW)


@pytest.fixture(params=["duckdb", pytest.param("postgres", marks=slow)])
def database(request, tmp_path, unique):
    return (
        DuckDB(tmp_path)
        if request.param == "duckdb"
        else Postgres(request.getfixturevalue("postgres"), unique)
    )


only_postgres = pytest.mark.parametrize("database", [pytest.param("postgres", marks=slow)], indirect=True)
only_duckdb = pytest.mark.parametrize("database", ["duckdb"], indirect=True)


def opened(database, table="t", columns=None, *, address=None, **layout):
    columns = {
        name: Column(type=of) for name, of in (columns or {"id": "integer", "ts": "timestamp"}).items()
    }
    rules = FileRules(Layout(columns, time_column="ts" if "ts" in columns else None, **layout))
    return open_place(f"{address or database.address}?table={database.schema}.{table}", rules, None, None)


def read(source, column="id", days=None):
    """Give each part's values of a column, by the key in its name."""
    found = {}
    with scratch_connection() as (con, scratch):
        for part in source.listing(days).files:
            rows = source.read(con, part, source._layout, scratch)
            assert rows.findings.problems == []
            values = con.execute(f"SELECT {column} FROM ({rows.query}) ORDER BY source_row").fetchall()
            found[part.name.partition("/")[2]] = [value for (value,) in values]
    return found


def versions(source):
    return {part.name.partition("/")[2]: source.version(part) for part in source.listing().files}


FOUR_ROWS = (
    "CREATE TABLE t (id int, ts timestamptz)",
    "INSERT INTO t VALUES (1, '2025-03-01 03:00Z'), (2, '2025-03-02 12:00Z'), (3, '2025-03-03 12:00Z'), (4, NULL)",
)


@pytest.mark.parametrize(
    ("length", "parts"),
    [
        ("hour", {"2025-02-28": [1], "2025-03-02": [2], "2025-03-03": [3]}),
        ("week", {"2025-02-24": [1, 2], "2025-03-03": [3]}),
        ("month", {"2025-02-01": [1], "2025-03-01": [2, 3]}),
    ],
)
def test_a_table_has_a_part_for_each_partition(database, length, parts):
    database.run(*FOUR_ROWS)
    zone = "America/New_York"
    assert read(opened(database, timezone=zone, grain=Grain(length, zone))) == {"": [4], **parts}


def test_asking_for_days_lists_their_partitions_and_the_undated_rows(database):
    database.run(*FOUR_ROWS)
    source, days = opened(database, grain=Grain("week")), [date(2025, 3, 1)]
    assert source.listing(days).covers == (date(2025, 2, 24), date(2025, 3, 2))
    assert read(source, days=days) == {"": [4], "2025-02-24": [1, 2]}
    assert source.listing().covers is None


def test_cet_has_summer_time(database):
    database.run("CREATE TABLE t (id int, ts timestamp)", "INSERT INTO t VALUES (1, '2025-07-02 01:30')")
    assert read(opened(database, reading=Reading(timezone="CET"))) == {"2025-07-01": [1]}


@pytest.mark.slow
def test_the_change_token_moves_with_every_kind_of_change_and_not_with_reading(database):
    database.run(
        *FOUR_ROWS, "CREATE VIEW inner_v AS SELECT id, ts FROM t", "CREATE VIEW v AS SELECT * FROM inner_v"
    )
    source = opened(database, "v")
    for change in [
        "UPDATE t SET id = 9 WHERE id = 1",
        "DELETE FROM t WHERE id = 2",
        "CREATE OR REPLACE VIEW inner_v AS SELECT id, ts FROM t WHERE id > 3",
        "TRUNCATE t",
    ]:
        token = source.change_token()
        read(source)
        assert source.change_token() == token
        database.run(change)
        assert source.change_token() != token, change


@only_postgres
def test_the_change_token_sees_partitions_and_scans_nothing(database):
    database.run(
        "CREATE TABLE t (id int, ts date) PARTITION BY RANGE (ts)", "CREATE TABLE rest PARTITION OF t DEFAULT"
    )
    source = opened(database)
    token = source.change_token()
    database.run("INSERT INTO rest VALUES (1, '2025-03-01')")
    assert source.change_token() != token
    scans = psql(database.relay, f"SELECT pg_stat_get_numscans('{database.schema}.rest'::regclass) AS n")
    assert scans.to_pylist() == [{"n": 0}]


def test_the_first_day_is_found_without_reading_rows(database):
    database.run(
        *FOUR_ROWS, "CREATE VIEW v AS SELECT * FROM t", "CREATE TABLE u AS SELECT * FROM t WHERE id > 1"
    )
    database.run("CREATE INDEX by_time ON u (ts)", "ANALYZE t")
    days = [opened(database, name, timezone="America/New_York").first_day() for name in "tuv"]
    assert days == [date(2025, 2, 28), date(2025, 3, 2), None]


def test_the_token_of_a_view_of_the_clock_moves_with_time(database, monkeypatch):
    database.run(*FOUR_ROWS, "CREATE VIEW v AS SELECT * FROM t WHERE ts < now()")
    table, view = opened(database), opened(database, "v")
    before = table.change_token(), view.change_token()
    monkeypatch.setattr("cityflow_dq.source.database._RECHECK_SECONDS", 7)
    assert (table.change_token() == before[0], view.change_token() == before[1]) == (True, False)


def test_the_catalogue_gives_types_keys_addresses_and_samples(database, monkeypatch):
    database.run(
        "CREATE TABLE shops (a int, b text, code varchar(3) UNIQUE, PRIMARY KEY (b, a))",
        """CREATE TABLE "Order lines" (id bigint PRIMARY KEY, ts timestamptz NOT NULL, price numeric(8, 2), x int,
            y text, tags text[], token uuid, FOREIGN KEY (y, x) REFERENCES shops (b, a))""",
        'INSERT INTO "Order lines" (id, ts) SELECT n, now() FROM generate_series(1, 20000) g(n)',
    )
    catalogue = Catalogue(f"{database.address}?schema={database.schema}")
    lines, shops = catalogue.tables
    types = [column.type for column in lines.columns.values()]
    assert types == ["integer", "timestamp", "decimal(8,2)", "integer", "text", "text_list", "text"]
    assert [name for name, column in lines.columns.items() if not column.nullable] == ["id", "ts"]
    assert (shops.primary_key, shops.unique_keys) == (["b", "a"], [["code"]])
    [key] = lines.foreign_keys
    assert (key.columns, key.address, key.references) == (["y", "x"], shops.address, ["b", "a"])
    assert PASSWORD not in lines.address
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert [table.name for table in Catalogue(lines.address).tables] == ["Order lines"]
    with scratch_connection() as (con, scratch):
        assert catalogue.write_sample(con, shops, scratch / "shops.parquet")
        file = scratch / "lines.parquet"
        assert not catalogue.write_sample(con, lines, file, 2000)
        [(count, last)] = con.execute(f"SELECT count(*), max(id) FROM {read_parquet(file)}").fetchall()
    assert 0 < count <= 4000 < last


@only_duckdb
def test_duckdb_values_are_exact_and_any_change_is_seen(database):
    database.run(
        "CREATE TABLE t (total hugeint, name text COLLATE nocase, span interval)",
        "INSERT INTO t VALUES (9007199254740993, 'ann', '-1 microsecond')",
    )
    source = opened(database, columns={"total": "integer", "name": "text", "span": "text"})
    assert read(source, "(total, span)") == {"": [(9007199254740993, "-00:00:00.000001")]}
    before = versions(source)
    database.run("UPDATE t SET name = 'Ann'")  # which also shows that the file was let go
    assert versions(source) != before


@only_duckdb
def test_a_writer_of_the_duckdb_file_is_named(database, monkeypatch):
    database.run(*FOUR_ROWS)
    monkeypatch.setattr(duckdb_file, "WRITER_WAIT_SECONDS", 0)
    with duckdb.connect(database.file), pytest.raises(SourceError, match="open for writing"):
        opened(database).listing()


@slow
@only_duckdb
def test_a_writer_in_another_process_is_waited_for(database):
    database.run(*FOUR_ROWS)
    script = "import duckdb, sys, time; con = duckdb.connect(sys.argv[1]); print(flush=True); time.sleep(1)"
    with subprocess.Popen([sys.executable, "-c", script, database.file], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert len(opened(database).listing().files) == 4


@only_duckdb
def test_a_wrong_duckdb_address_is_explained(database, tmp_path):
    with pytest.raises(SourceError, match="does not exist"):
        opened(database).listing()
    database.run(*FOUR_ROWS)
    with pytest.raises(SourceError, match=r"no table main\.absent"):
        opened(database, "absent").listing()
    database.file.write_text("id\n1\n")
    with pytest.raises(SourceError, match="not a valid DuckDB"):
        opened(database).listing()
    assert anchored("duckdb://a/../b.db?table=x/..", tmp_path) == f"duckdb://{tmp_path}/b.db?table=x/.."


@only_postgres
def test_postgresql_values_are_as_it_shows_them(database):
    database.run(
        "CREATE DOMAIN host AS inet",
        "CREATE DOMAIN server AS host",
        "CREATE TABLE t (ip server, tiny numeric(3, 5), photo bytea)",
        "INSERT INTO t VALUES ('10.0.0.1', 0.00123, '\\x00ff'), ('10.0.0.1/8', NULL, NULL)",
    )
    source = opened(database, columns={"ip": "text", "tiny": "decimal(5,5)", "photo": "binary"})
    assert read(source, "photo") == {"": [b"\0\xff", None]}
    assert read(source, "(ip, tiny::DOUBLE)") == {"": [("10.0.0.1", 0.00123), ("10.0.0.1/8", None)]}


@only_postgres
def test_changes_that_write_no_row_give_a_new_version(database):
    database.run(
        "CREATE TYPE mood AS ENUM ('glad', 'sad')",
        "CREATE TABLE t (id int, ts date, moods mood[], note text)",
        "INSERT INTO t VALUES (1, '2025-03-01', '{glad}', 'a'), (2, '2025-03-02', '{sad}', 'b')",
    )
    source = opened(database)
    for change, days in {
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'": ["2025-03-02"],
        "ALTER TABLE t DROP note, ADD note text": ["2025-03-01", "2025-03-02"],
    }.items():
        before, token = versions(source), source.change_token()
        database.run(change)
        assert [day for day, version in versions(source).items() if version != before[day]] == days
        assert source.change_token() != token


@only_postgres
def test_grants_on_the_contracts_columns_are_enough(database):
    role = database.schema
    database.run(
        *FOUR_ROWS,
        "ALTER TABLE t ADD salary int",
        f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'",
        f"GRANT USAGE ON SCHEMA {role} TO {role}",
        f"GRANT SELECT (id, ts) ON t TO {role}",
    )
    address = database.address.replace("tester", role)
    source = opened(database, address=address)
    assert read(source)["2025-03-02"] == [2]
    assert source.change_token()
    with pytest.raises(SourceError, match="grant SELECT on its column salary"):
        opened(database, columns={"salary": "integer"}, address=address).listing()


def run_from(database, shop, *statements, **keys):
    database.run("CREATE TABLE t (id int, ts timestamp)", *statements)
    shop.source = f"{database.address}?table={database.schema}.t"
    table = {
        "time_column": "ts",
        "columns": {"id": "integer", "ts": "timestamp"},
        "summaries": {},
        "checks": {},
    }
    shop.declare(**table | keys)
    assert shop.cli("run").exit_code == 0


@slow
def test_a_new_column_does_not_end_a_withdrawal(database, shop):
    run_from(database, shop, "INSERT INTO t VALUES (1, '2025-03-01 10:00')")
    shop.cli("rollback", "2025-03-01", "--withdraw", "--reason", "all wrong")
    database.run("ALTER TABLE t ADD COLUMN note text")
    assert (shop.ran()["2025-03-01"].waiting.total_rows, shop.ids()) == (1, [])


@slow
def test_a_retention_job_empties_no_day(database, shop):
    hours = """INSERT INTO t SELECT n % 24, TIMESTAMP '2025-03-08' + n * INTERVAL '1 hour'
        FROM generate_series(0, 71) g(n)"""
    run_from(database, shop, hours, empty_days=["saturday", "sunday"])
    database.run("DELETE FROM t WHERE ts < '2025-03-10 20:00'")
    assert [report.result("rows_kept").status for report in shop.ran().values()] == ["fail"] * 3
    assert len(shop.ids()) == 72


@slow
def test_a_days_only_row_is_updated_to_the_next_day(database, shop):
    rows = "INSERT INTO t VALUES (1, '2025-03-01 10:00'), (2, '2025-03-02 10:00')"
    run_from(database, shop, rows, checks={"once": {"kind": "unique", "column": "id", "scope": "dataset"}})
    database.run("UPDATE t SET ts = '2025-03-02 11:00' WHERE id = 1")
    assert (shop.cli("run").exit_code, shop.ids()) == (0, [1, 2])
