"""What every source must do, then what is particular to each."""

import io
import json
import re
import sys
from datetime import date, datetime
from decimal import Decimal

import duckdb
import pytest

from cityflow_dq.errors import SourceError, UsageError
from cityflow_dq.source.place import lookup_change_token, open_source
from cityflow_dq_tests.connectors.orders import (
    COUNT_WRITES_NOW,
    ORDERS,
    bucket,
    delta_options,
    order,
    pq,
    psql,
    table_of,
)
from cityflow_dq_tests.connectors.servers import BUCKET, PASSWORD, USER, postgres_url

deltalake = pytest.importorskip("deltalake")
slow = pytest.mark.slow


class Objects:
    """A Parquet object for each day."""

    def __init__(self, relay, name):
        self.relay, self.name, self.place = relay, name, f"s3://{BUCKET}/{name}/"

    def put(self, name, content):
        bucket(self.relay).put(f"{self.name}/{name}", content)

    def write(self, rows):
        def name_of(row):
            return f"orders_2025-03-{row['at'].day if row['at'] else 1:02}.parquet"

        for name in set(map(name_of, rows)):
            pq.write_table(table_of([row for row in rows if name_of(row) == name]), content := io.BytesIO())
            self.put(name, content.getvalue())


class Postgres:
    def __init__(self, relay, name, view=False):
        self.relay, self.table = relay, f"{name}.orders"
        self.place = f"${{WAREHOUSE_URL}}?table={name}.{'Recent' if view else 'orders'}"
        psql(
            relay,
            f"CREATE SCHEMA {name}",
            f"CREATE TABLE {self.table} (id bigint, at timestamptz, region text, amount numeric(20, 2))",
            f'CREATE VIEW {name}."Recent" AS SELECT * FROM {self.table}',
        )

    def write(self, rows):
        """Touch only the rows that differ."""
        gone = f"DELETE FROM {self.table} t WHERE t::text NOT IN (SELECT given::text FROM given)"
        new = f"INSERT INTO {self.table} SELECT * FROM given WHERE id NOT IN (SELECT id FROM {self.table})"
        psql(self.relay, gone, new, *COUNT_WRITES_NOW, rows=table_of(rows))


class DuckDB:
    def __init__(self, file):
        self.file, self.place = file, f"duckdb://{file}?table=orders"

    def write(self, rows):
        with duckdb.connect(self.file) as con:
            con.register("given", table_of(rows)).execute("CREATE OR REPLACE TABLE orders AS FROM given")


class Delta:
    def __init__(self, relay, place, **options):
        self.relay, self.place, self.options = relay, str(place), options

    def write(self, rows):
        options = self.options | {"mode": "overwrite", "storage_options": delta_options(self.relay)}
        deltalake.write_deltalake(self.place, table_of(rows), **options)


@pytest.fixture
def source(request, shop, unique):
    server = request.getfixturevalue
    made = {
        "s3": lambda: Objects(server("s3"), unique),
        "postgres": lambda: Postgres(server("postgres"), unique),
        "postgres view": lambda: Postgres(server("postgres"), unique, view=True),
        "duckdb": lambda: DuckDB(shop.root / "shop.duckdb"),
        "delta": lambda: Delta(None, shop.root / "table"),
        "delta on s3": lambda: Delta(server("s3"), f"s3://{BUCKET}/{unique}/table", partition_by="region"),
    }[request.param]()
    shop.source = made.place
    return made


def sources(*kinds, quick=False):
    cases = [pytest.param(kind, marks=() if quick and kind == "delta" else slow) for kind in kinds]
    return pytest.mark.parametrize("source", cases, indirect=True)


every_table = sources("duckdb", "postgres", "delta")
every_server = sources("s3", "postgres", "delta on s3")


def listed(shop):
    return [
        part.name
        for part in open_source(shop.source, shop.dataset.contract, shop.home / "cache").listing().files
    ]


@pytest.mark.slow
@sources("s3", "duckdb", "postgres", "postgres view", "delta", "delta on s3", quick=True)
def test_rows_arrive_whole_and_only_changed_days_are_rebuilt(shop, source):
    late_evening, timeless = order(6, 3, hour=3, region=None), order(7, None, region="it's/south")
    source.write([*ORDERS, late_evening, timeless])
    assert shop.run() == {1: "published", 2: "published", 3: "published"}
    assert shop.sql('SELECT id, "at", amount, day FROM clean_orders WHERE id IN (2, 6) ORDER BY id') == [
        (2, datetime(2025, 3, 1, 10), Decimal("123456789012345678.91"), date(2025, 3, 1)),
        (6, datetime(2025, 3, 2, 22), Decimal("10.00"), date(2025, 3, 2)),
    ]
    assert (shop.ids("quarantine_orders"), shop.ids("stray_orders")) == ([3], [7])
    assert set(shop.status().values()) == {"published"}

    source.write(
        [order(1, 1, "11"), *ORDERS[1:3], order(4, 2), order(5, 3), late_evening, timeless, order(8, 4)]
    )
    assert shop.status() == {1: "stale", 2: "published", 3: "published", 4: "missing"}
    assert shop.run() == {1: "published", 2: "unchanged", 3: "unchanged", 4: "published"}
    assert shop.sql("SELECT amount FROM clean_orders WHERE id = 1") == [(11,)]

    source.write([*ORDERS[1:3], order(4, 2), order(5, 3), late_evening, order(8, 4)])
    assert shop.status()[1] == "stale"
    assert shop.run(1) == {1: "published"}
    assert (shop.ids(), shop.ids("stray_orders")) == ([2, 4, 5, 6, 8], [])
    assert shop.files_with(PASSWORD) == []


@sources("s3", "duckdb", "postgres", "delta", "delta on s3")
def test_a_table_without_days_and_a_lookup(shop, source):
    source.write(ORDERS)
    shop.declare(time_column=None, summaries={})
    assert shop.run() == {None: "published"}
    assert shop.ids() == [1, 2, 4, 5]

    shop.write([order(1, 1), order(2, 1), order(9, 1)])
    shop.home, shop.source, shop.lookups = (
        shop.root / "other",
        str(shop.root / "landing"),
        {"known": source.place},
    )
    is_known = {"dimension": "integrity", "expect": "id IN (SELECT id FROM known)", "quarantine": True}
    shop.declare(
        lookups={"known": {"key": "id", "columns": {"id": "integer"}}}, checks={"is_known": is_known}
    )
    shop.run()
    assert shop.ids() == [1, 2]
    token = lookup_change_token("known", shop.dataset.contract, source.place)
    source.write([*ORDERS, order(9, 3)])
    new_token = lookup_change_token("known", shop.dataset.contract, source.place)
    assert token is None if isinstance(source, Objects) else token != new_token
    assert shop.status() == {1: "stale"}
    shop.run()
    assert shop.ids() == [1, 2, 9]


@sources("s3", "postgres", "delta")
def test_dask_gives_the_same_rows(shop, source, cluster):
    address, client, _ = cluster
    source.write(ORDERS)
    shop.run()
    queries = [f"FROM {view} ORDER BY ALL" for view in ("raw_orders", "clean_orders", "quarantine_orders")]
    local, shop.home = list(map(shop.sql, queries)), shop.root / "other"
    assert shop.cli("run", "--dask", address).exit_code == 0
    assert list(map(shop.sql, queries)) == local
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) == 3


@every_table
def test_a_day_whose_rows_were_all_deleted_is_stale_then_blocked(shop, source):
    source.write([*ORDERS[:-1], order(5, 3, region="south")])
    shop.run()
    source.write(ORDERS[:-1])
    assert shop.status() == {1: "published", 2: "published", 3: "stale"}
    assert shop.run()[3] == "blocked"
    shop.declare(empty_days="any")
    assert shop.run()[3] == "blocked"  # a day may be empty, but may not lose all its rows
    assert shop.ids() == [1, 2, 4, 5]


@every_table
def test_an_empty_table_has_no_days_and_a_day_asked_for_is_blocked(shop, source):
    source.write([])
    assert shop.run() == {}
    assert shop.run(1) == {1: "blocked"}
    shop.home = shop.root / "other"
    shop.declare(time_column=None, summaries={})
    assert shop.run() == {None: "blocked"}


@every_server
def test_a_dropped_connection_publishes_nothing_and_loses_nothing(shop, source):
    many = [order(n, 1, amount=hash((n, n)) % 10**15 + 1) for n in range(100_000)]
    source.write(many)
    source.relay.longest_answer = 500_000
    with pytest.raises(SourceError, match="connection"):
        shop.run()
    source.relay.cut_when, source.relay.longest_answer = None, float("inf")
    assert re.search(rb'AS "amount"|GET \S+\.parquet', source.relay.sent), "the cut came before the rows"
    assert shop.run() == {1: "published"}
    assert len(shop.ids()) == len(many)


@every_server
def test_a_wrong_password_is_named_and_not_shown(shop, source, monkeypatch):
    source.write(ORDERS)
    monkeypatch.setenv("WAREHOUSE_URL", postgres_url(source.relay.port, "not/it@all"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not/it@all")
    result = shop.cli("run")
    assert result.exit_code == 2
    assert re.search("authentication failed|access was denied", result.output)
    assert "not/it" not in result.output and "it@all" not in result.output


@every_server
def test_the_command_line_and_the_sensor(shop, source):
    from cityflow_dq.orchestration.backlog import find_backlog

    source.write(ORDERS)
    days = json.loads(shop.cli("run", "--json").stdout)["days"]
    assert [day["total_rows"] for day in days] == [3, 1, 1]
    source.write([*ORDERS, order(6, 2), order(7, 4)])
    assert find_backlog(shop.dataset, {}).unread_versions  # so the sensor starts a run, which reads it
    assert shop.files_with(PASSWORD) == []


@pytest.mark.parametrize(
    ("place", "library", "extra"),
    [
        ("s3://lake/orders", "botocore.session", "s3"),
        ("postgresql://127.0.0.1/shop?table=orders", "adbc_driver_postgresql", "database"),
        ("delta://orders", "deltalake", "delta"),
    ],
)
def test_a_missing_extra_gives_its_command(shop, monkeypatch, place, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    shop.source = place
    with pytest.raises(UsageError, match=re.escape(f'pip install ".[{extra}]"')):
        shop.run()


@sources("s3")
def test_changed_objects_are_noticed_without_downloading(shop, source):
    source.write(ORDERS)
    shop.run()
    source.relay.sent.clear()
    assert set(shop.run().values()) == {"unchanged"}
    source.write([order(4, 2, "12")])
    assert shop.status() == {1: "published", 2: "stale", 3: "published"}
    assert b".parquet" not in source.relay.sent
    shop.run()
    assert re.findall(rb"GET \S+_(\S+)\.parquet", source.relay.sent) == [b"2025-03-02"]


@sources("s3")
def test_a_listing_of_over_a_thousand_objects(shop, source):
    store, names = bucket(source.relay), [f"orders_2025-03-01_part{n:04}.csv" for n in range(1010)]
    for name in names:
        store.put(f"{source.name}/{name}", b"id\n1\n")
    assert listed(shop) == names


@sources("s3")
def test_objects_are_chosen_as_a_folders_files_are(shop, source):
    for name in [
        "a b.csv",
        "x/b.csv",
        "x/y/c.txt",
        "_temporary/d.csv",
        "manifest.json",
        "notes.xlsx",
        "shops.csv",
    ]:
        source.put(name, b"id\n1\n")
    bucket(source.relay).put(f"{source.name}_old/e.csv", b"id\n1\n")
    shop.declare(lookups={"shops": {"columns": {"id": "integer"}}})
    for ending, names in {
        "": ["a b.csv", "x/b.csv"],
        "/*.csv": ["a b.csv"],
        "/**/*.txt": ["x/y/c.txt"],
        "/x*": ["x/b.csv"],
        "/x/y/c.txt": ["c.txt"],
    }.items():
        shop.source = source.place.rstrip("/") + ending
        assert listed(shop) == names
    for shop.source, cause in {
        f"{source.place}nothing": "holds no data file",
        "s3://nowhere/a": "not exist",
    }.items():
        with pytest.raises(SourceError, match=cause):
            listed(shop)


@sources("s3")
def test_hive_columns_a_lookup_beside_the_objects_and_a_profile(shop, source, monkeypatch):
    source.put("region=east/é 50%+#[1].csv", b"id,at,amount\n1,2025-03-01 10:00,5\n")
    source.put("shops.csv", b"id\n1\n")
    shop.declare(lookups={"shops": {"columns": {"id": "integer"}}})
    profile = shop.root / "aws"
    profile.write_text(f"[lake]\naws_access_key_id = {USER}\naws_secret_access_key = {PASSWORD}\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(profile))
    monkeypatch.setenv("AWS_PROFILE", "lake")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    shop.run()
    assert shop.sql("SELECT region FROM clean_orders JOIN shops USING (id)") == [("east",)]
    shop.source, shop.home = f"{source.place}region=east", shop.root / "other"
    shop.declare()
    shop.run()
    assert shop.sql("SELECT region, source_file FROM clean_orders") == [("east", "é 50%+#[1].csv")]


@sources("delta on s3")
def test_a_delta_table_in_a_bucket_is_never_read_as_loose_files(shop, source):
    source.write(ORDERS)
    for shop.source in [
        source.place.removesuffix("table"),
        f"{source.place}/*/*.parquet",
        f"{source.place}/region=north",
    ]:
        with pytest.raises(SourceError, match="Delta table table"):
            listed(shop)


@sources("delta on s3")
def test_a_delta_tables_change_token_reads_only_the_end_of_its_log(shop, source):
    source.write(ORDERS)
    source.write(ORDERS)
    deltalake.DeltaTable(source.place, storage_options=delta_options(source.relay)).create_checkpoint()
    opened = open_source(shop.source, shop.dataset.contract, shop.home / "cache")
    source.relay.sent.clear()
    token = opened.change_token()
    assert source.relay.sent.count(b"GET /") == 2 and b"start-after" in source.relay.sent
    assert opened.change_token() == token
    source.write(ORDERS[:1])
    assert opened.change_token() != token


@slow
def test_only_a_changed_delta_partition_gets_a_new_version(shop):
    table = Delta(None, shop.root / "table", partition_by=["region", "at"])
    table.write([*ORDERS, order(6, 3, region="south")])
    shop.source = f"delta://{table.place}"
    source = open_source(shop.source, shop.dataset.contract, shop.home / "cache")
    before = {part.name: source.version(part) for part in source.listing().files}
    deltalake.DeltaTable(table.place).delete("id = 1")
    assert sum(before[part.name] != source.version(part) for part in source.listing().files) == 1
    shop.run()
    assert shop.ids() == [2, 4, 5, 6]


@sources("postgres")
def test_the_server_sends_only_the_day_that_changed(shop, source):
    source.write(ORDERS)
    shop.run()
    psql(source.relay, f"UPDATE {source.table} SET amount = 12 WHERE id = 4")
    source.relay.sent.clear()
    shop.run()
    assert set(re.findall(rb"AS \"amount\" FROM .*? END BETWEEN '(.*?)'", source.relay.sent)) == {
        b"2025-03-02"
    }


@slow
@pytest.mark.parametrize(
    ("time_type", "reading", "day"),
    [("timestamp", {}, 2), ("timestamp(0)", {"timezone": "UTC"}, 1), ("date", {}, 2), ("text", {}, 2)],
)
def test_postgresql_types_keep_their_values(shop, postgres, unique, time_type, reading, day):
    psql(
        postgres,
        f"CREATE DOMAIN {unique}_id AS int",
        f"""CREATE TABLE {unique} (id {unique}_id, "AT" {time_type}, region varchar(9), amount numeric,
            rate numeric(6, 3), odd numeric(4, 1), tags text[], detail jsonb, token uuid, span interval)""",
        f"""INSERT INTO {unique} VALUES
            (1, '2025-03-02 01:00', 'Łódź', 1.25, 1.234, 1.5, '{{a,"b,c"}}', '{{"k": 1}}', '{"a" * 32}', '1 day'),
            (2, '2025-03-02 02:00', NULL, 'NaN', NULL, 'NaN', NULL, NULL, NULL, NULL),
            (3, '2025-03-02 03:00', NULL, 3, NULL, NULL, NULL, NULL, NULL, NULL),
            (4, 'infinity', NULL, 1, NULL, NULL, NULL, NULL, NULL, NULL),
            (5, NULL, NULL, 1, NULL, NULL, NULL, NULL, NULL, NULL)""",
    )
    columns = {"id": "integer", "at": {"type": "timestamp", "nullable": False}, "region": "text"}
    columns |= {"amount": "decimal(20,2)", "rate": "decimal(6,3)", "tags": "text_list", "detail": "json"}
    # Only two of the five rows are good, and a table with its times as text is one part, whose strays count.
    shop.declare(columns=columns, reading=reading | {"decimal": "comma"}, min_pass_rate=0.4)
    shop.source = f"${{WAREHOUSE_URL}}?table={unique}"
    assert shop.run() == {day: "published"}
    assert shop.sql(
        "SELECT region, amount, rate, tags, detail ->> 'k', token[:9], span FROM clean_orders WHERE id = 1"
    ) == [("Łódź", Decimal("1.25"), Decimal("1.234"), ["a", "b,c"], "1", "aaaaaaaa-", "1 day")]
    assert (shop.ids("quarantine_orders"), shop.ids("stray_orders")) == ([2], [4, 5])


@slow
@pytest.mark.parametrize("of", ["date", "timestamp", "timestamptz"])
def test_an_infinite_time_is_quarantined_under_its_own_name(shop, postgres, unique, of):
    psql(
        postgres,
        f'CREATE TABLE {unique} (id int, "at" timestamp, region text, amount numeric, until {of})',
        f"""INSERT INTO {unique} SELECT id, '2025-03-02 10:00', 'north', 1, until::{of}
            FROM unnest(ARRAY['2025-04-01', 'infinity', '-infinity', NULL]) WITH ORDINALITY t(until, id)""",
    )
    until = "date" if of == "date" else "timestamp"
    columns = {"id": "integer", "at": "timestamp", "region": "text", "amount": "number", "until": until}
    shop.declare(columns=columns, min_pass_rate=0.1)
    shop.source = f"${{WAREHOUSE_URL}}?table={unique}"
    assert shop.run() == {2: "published"}
    assert shop.ids("clean_orders") == [1, 4]
    texts = shop.sql("SELECT unreadable_values ->> 'until' FROM quarantine_orders ORDER BY id")
    assert texts == [("infinity",), ("-infinity",)]


@slow
@pytest.mark.parametrize("name", ["public.absent", "a;b'c\"d"])
def test_an_absent_table_is_named(shop, postgres, name):
    shop.source = f"${{WAREHOUSE_URL}}?table={name}"
    with pytest.raises(SourceError, match=re.escape(name)):
        shop.run()
