"""What every destination must do, then what is particular to each."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time
from decimal import Decimal
from types import SimpleNamespace

import pytest

from cityflow_dq.actions.rollback import roll_back
from cityflow_dq.delivery.destinations.base import Incompatible, Owner
from cityflow_dq.delivery.destinations.follower import open_destination
from cityflow_dq.delivery.destinations.tables import partition_tables
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.retention import expire
from cityflow_dq.source.place import open_database
from cityflow_dq.sql import connect
from cityflow_dq.store.workspace import Workspace
from cityflow_dq_tests.connectors.orders import (
    MARCH,
    ORDERS,
    Shop,
    bucket,
    delta_options,
    order,
    pa,
    pq,
    psql,
    table_of,
)
from cityflow_dq_tests.connectors.servers import BUCKET, PASSWORD, postgres_url, s3_client
from cityflow_dq_tests.trips import COMMAND, cli

deltalake = pytest.importorskip("deltalake")
slow = pytest.mark.slow
BLOCKED_DAY_1 = [order(n, 1, "-5") for n in (11, 12)]


class Warehouse:
    def ids(self, name="clean_orders"):
        return sorted(self.table(name)["id"].to_pylist())

    def sales(self):
        return {row["date"].day: row["orders"] for row in self.table("sales").to_pylist()}

    def builds(self, dataset="orders"):
        """Give the build of each day's one result of a check."""
        rows = self.table("check_results").to_pylist()
        ours = (row for row in rows if (row["dataset"], row["name"]) == (dataset, "amount_is_positive"))
        return sorted((row["day"], row["build_id"]) for row in ours)


class Postgres(Warehouse):
    def __init__(self, relay, name):
        self.relay, self.name, self.place = relay, name, f"${{WAREHOUSE_URL}}?schema={name}"

    def table(self, name):
        return psql(self.relay, f"SELECT * FROM {self.name}.{name}")

    def create(self, name, rows):
        table = f"CREATE TABLE {self.name}.{name} AS SELECT * FROM given"
        psql(self.relay, f"CREATE SCHEMA IF NOT EXISTS {self.name}", table, rows=rows)

    def describe(self, name, text):
        psql(self.relay, f"COMMENT ON TABLE {self.name}.{name} IS '{text}'")

    def drop(self, name):
        psql(self.relay, f"DROP TABLE {self.name}.{name}")


class Delta(Warehouse):
    def __init__(self, relay, name):
        self.relay, self.name = relay, name
        self.uri = f"s3://{BUCKET}/{name}" if relay else str(name)
        self.place = f"delta+{self.uri}" if relay else f"delta://{self.uri}"

    def table(self, name):
        found = deltalake.DeltaTable(f"{self.uri}/{name}", storage_options=delta_options(self.relay))
        return pa.table(found.scan().read_all())

    def create(self, name, rows):
        deltalake.write_deltalake(f"{self.uri}/{name}", rows, storage_options=delta_options(self.relay))

    def files(self):
        if not self.relay:
            return {str(path): path.read_bytes() for path in self.name.rglob("*") if path.is_file()}
        client = s3_client(self.relay.server_port)
        keys = [each["Key"] for each in client.list_objects_v2(Bucket=BUCKET, Prefix=self.name)["Contents"]]
        return {key: client.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in keys}

    def describe(self, name, text):
        deltalake.DeltaTable(f"{self.uri}/{name}").alter.set_table_description(text)

    def drop(self, name):
        if not self.relay:
            return shutil.rmtree(self.name / name)
        store = bucket(self.relay)
        return store.delete([each["path"] for each in store.list(f"{self.name}/{name}").collect()])


@pytest.fixture
def there(request, shop, unique):
    made = {
        "postgres": lambda: Postgres(request.getfixturevalue("postgres"), unique),
        "delta": lambda: Delta(None, shop.root / "the lake"),
        "delta on s3": lambda: Delta(request.getfixturevalue("s3"), unique),
    }[request.param]()
    shop.publish_to = made.place
    shop.write(ORDERS)
    return made


def to(*kinds, quick=False):
    cases = [pytest.param(kind, marks=() if quick and kind == "delta" else slow) for kind in kinds]
    return pytest.mark.parametrize("there", cases, indirect=True)


ALL = ("postgres", "delta", "delta on s3")
BOTH = ("postgres", "delta")
SERVERS = ("postgres", "delta on s3")


def builds_at_home(shop):
    return shop.sql("SELECT day, build_id FROM days ORDER BY day")


@to(*ALL, quick=True)
def test_days_arrive_are_replaced_and_never_arrive_blocked(shop, there):
    shop.run()
    assert (there.ids(), there.ids("quarantine_orders"), there.sales()) == (
        [1, 2, 4, 5],
        [3],
        {1: 2, 2: 1, 3: 1},
    )
    assert there.builds() == builds_at_home(shop)

    shop.write([*ORDERS[:2], order(6, 1), *ORDERS[3:]])
    shop.run()
    published = builds_at_home(shop)
    shop.write([*BLOCKED_DAY_1, *ORDERS[3:], order(13, 4, "-5")])
    assert shop.run() == {1: "blocked", 2: "unchanged", 3: "unchanged", 4: "blocked"}
    assert (there.ids(), there.ids("quarantine_orders"), there.sales()) == (
        [1, 2, 4, 5, 6],
        [],
        {1: 3, 2: 1, 3: 1},
    )
    assert there.builds() == published
    assert shop.behind() == shop.undelivered == shop.files_with(PASSWORD) == []


@to(*BOTH)
def test_a_rollback_and_a_withdrawal_arrive(shop, there):
    shop.run(1)
    first = there.builds()
    shop.write([order(6, 1)])
    shop.run(1)
    roll_back(shop.dataset, str(MARCH[1]), "wrong file", "ann")
    assert shop.behind() == [1]
    shop.run(1)
    assert (there.ids(), there.ids("quarantine_orders"), there.builds()) == ([1, 2], [3], first)
    roll_back(shop.dataset, str(MARCH[1]), "all wrong", "ann", withdraw=True)
    shop.run(1)
    assert (there.ids(), there.sales(), there.ids("quarantine_orders"), shop.behind()) == ([], {}, [3], [])


@to(*BOTH)
def test_a_day_waits_until_all_its_assets_are_built(shop, there):
    shop.run(1)
    shop.write([order(6, 1)])
    shop.run(1, assets=["clean_orders"])
    assert (there.ids(), there.sales(), shop.behind()) == ([1, 2], {1: 2}, [])
    shop.run(1)
    assert (there.ids(), there.sales()) == ([6], {1: 1})


@to(*SERVERS)
def test_after_an_outage_the_last_published_builds_arrive(shop, there):
    shop.run(2)
    there.relay.cut_when = lambda data: True
    assert shop.run(1, 3) == {1: "published", 3: "published"}
    assert "2 days are published at home but behind" in shop.undelivered[0]
    roll_back(shop.dataset, str(MARCH[2]), "all wrong", "ann", withdraw=True)
    shop.write([*BLOCKED_DAY_1, order(14, 2, "-5"), ORDERS[-1]])
    shop.run()
    assert shop.behind() == [1, 2, 3]
    there.relay.cut_when = None
    shop.run(3)
    assert (there.ids(), there.ids("quarantine_orders"), there.sales()) == ([1, 2, 5], [3], {1: 2, 3: 1})
    assert shop.behind() == shop.undelivered == []


@to(*SERVERS)
def test_a_wrong_password_fails_the_command_and_is_not_shown(shop, there, monkeypatch):
    with monkeypatch.context() as wrong:
        wrong.setenv("WAREHOUSE_URL", postgres_url(there.relay.port, "not-it-at-all"))
        wrong.setenv("AWS_SECRET_ACCESS_KEY", "not-it-at-all")
        result = shop.cli("run", "2025-03-01")
        assert result.exit_code != 0 and "behind" in result.output
        assert "authentication failed" in result.output or "access was denied" in result.output
        assert "behind" in cli("status", "--home", shop.home).output
        assert "not-it-at-all" not in result.output and shop.files_with("not-it-at-all") == []
    assert shop.cli("run", "2025-03-01").exit_code == 0
    assert there.ids() == shop.ids() == [1, 2]


@to(*BOTH)
def test_a_kill_before_the_receipt_doubles_nothing_and_misleads_no_rollback(shop, there, monkeypatch):
    shop.run(1)
    kind = type(open_destination(there.place))
    replace = kind.replace

    def replace_and_die(*arguments):
        replace(*arguments)
        raise KeyboardInterrupt

    shop.write([order(6, 1)])
    with monkeypatch.context() as dying:
        dying.setattr(kind, "replace", replace_and_die)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                shop.run(1)
    assert (there.ids(), shop.behind()) == ([6], [1])
    roll_back(shop.dataset, str(MARCH[1]), "wrong file", "ann")
    shop.run(1)
    assert there.ids() == [1, 2]


@to(*BOTH)
def test_racing_runs_double_nothing(shop, there):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: shop.run(), range(2)))
    assert (there.ids(), there.builds()) == ([1, 2, 4, 5], builds_at_home(shop))


@to(*BOTH)
def test_types_survive(shop, there):
    at = datetime(2025, 3, 1, 23, 59, 59, 999999)
    values = {
        "id": 2**63 - 1,
        "at": at,
        "amount": Decimal("123456789012345678.91"),
        "share": 0.1,
        "paid": True,
    }
    values |= {
        "due": date(1, 1, 1),
        'Say "it"': "Łódź\n'\\",
        "tags": ["a", None],
        "detail": '{"k": "\\\\u0000"}',
    }
    unknown = {"seen": at.replace(tzinfo=UTC), "blob": b"\0\1", "opens": time(9), "place": {"x": 1}}
    shop.write(pa.Table.from_pylist([values | unknown]))
    types = [
        "integer",
        "timestamp",
        "decimal(20,2)",
        "number",
        "boolean",
        "date",
        "text",
        "text_list",
        "json",
    ]
    shop.declare(columns=dict(zip(values, types, strict=True)))
    shop.run()
    [row] = there.table("clean_orders").to_pylist()
    row["amount"] = Decimal(row["amount"])  # PostgreSQL's driver gives it as text
    assert json.loads(row.pop("detail")) == json.loads(values.pop("detail"))
    assert {name: row[name] for name in values} == values
    assert (row["seen"], row["blob"], row["opens"], json.loads(row["place"])) == (
        unknown["seen"],
        b"\0\1",
        "09:00:00",
        {"x": 1},
    )
    assert Decimal(there.table("sales")["total"][0].as_py()) == values["amount"]


@to(*BOTH)
def test_an_added_column_is_added_and_an_incompatible_one_changes_nothing(shop, there):
    shop.run(2)
    shop.write(table_of(ORDERS).append_column("note", [list("abcde")]))
    shop.run(1)
    assert {row["id"]: row["note"] for row in there.table("clean_orders").to_pylist()} == {
        1: "a",
        2: "b",
        4: None,
    }

    before = there.builds()
    shop.declare(columns={"id": "text", "at": "timestamp", "region": "text", "amount": "decimal(20,2)"})
    shop.run(1, 2)
    assert "column id of clean_orders is bigint" in shop.undelivered[0].lower()
    assert (there.ids(), there.builds(), shop.behind()) == ([1, 2, 4], before, [1, 2])
    there.drop("clean_orders")
    there.drop("quarantine_orders")
    shop.run(1)
    assert (there.ids(), there.builds()) == (["1", "2", "4"], builds_at_home(shop))


@to(*ALL)
def test_a_table_that_we_did_not_create_is_left_alone(shop, there):
    there.create("sales", theirs := pa.table({"date": [MARCH[1]], "orders": [99]}))
    shop.run(1)
    assert "sales, which was left alone. CityFlow DQ did not create it" in shop.undelivered[0]
    assert there.table("sales").to_pylist() == theirs.to_pylist()
    there.drop("sales")
    shop.run(1)
    there.drop("sales")
    shop.run(1)
    assert (there.ids(), there.sales()) == ([1, 2], {1: 2})


@to(*BOTH)
def test_datasets_share_the_results_and_no_other_table(shop, there):
    shop.run(1)
    other = Shop(shop.root / "other")
    other.publish_to = there.place
    other.write(ORDERS)
    other.declare(name="stock", time_column=None)
    other.run()
    assert "for the dataset orders" in other.undelivered[0]
    other.declare(name="stock", time_column=None, summaries={})
    for rows in (ORDERS, [order(7, 1)]):
        other.write(rows)
        other.run()
    assert (there.ids("clean_stock"), there.sales()) == ([7], {1: 2})
    assert (there.builds(), there.builds("stock")) == (builds_at_home(shop), builds_at_home(other))


@pytest.mark.slow
@to(*BOTH, quick=True)
def test_a_second_home_is_refused_until_it_takes_over(shop, there):
    shop.run(1)
    second = Shop(shop.root / "second")
    second.publish_to = there.place
    second.write([order(6, 1)])
    refused = second.cli("run")
    assert (refused.exit_code, there.ids()) == (2, [1, 2])
    option = re.search(r"take_over=[\w-]+", refused.stderr)[0]
    second.publish_to += f"{'&' if '?' in there.place else '?'}{option}"
    second.run()
    assert (there.ids(), second.undelivered) == ([6], [])
    shop.run(1)
    assert (there.ids(), shop.behind()) == ([6], [1])
    assert "Another home publishes to it" in shop.undelivered[0]


@to(*BOTH)
def test_tables_that_name_no_home_are_adopted_only_by_the_home_that_filled_them(shop, there):
    shop.run(1)
    for name, column in {"clean_orders": "day", "quarantine_orders": "day", "sales": "date"}.items():
        there.describe(name, f"CityFlow DQ publishes this table for the dataset orders, by {column}.")
    second = Shop(shop.root / "second")
    second.publish_to = there.place
    second.write([order(6, 1)])
    second.run()
    assert "take_over=unknown" in second.undelivered[0]
    shop.run(2)
    second.run()
    assert there.ids() == [1, 2, 4] and "take_over=unknown" not in second.undelivered[0]


@to(*BOTH)
def test_a_withdrawal_arrives_while_a_changed_type_holds_other_tables_back(shop, there):
    shop.run(1, 2)
    shop.declare(columns={"id": "text", "at": "timestamp", "region": "text", "amount": "decimal(20,2)"})
    shop.run(1)
    shop.cli("rollback", MARCH[1], "--withdraw", "--reason", "all wrong")
    assert (there.ids(), there.sales()) == ([4], {2: 1})


@to(*BOTH)
def test_a_table_that_has_lost_most_of_its_rows_does_not_arrive(shop, there):
    shop.declare(time_column=None, summaries={})
    for count, exit_code, arrived in ((935, 0, 935), (499, 0, 499), (2, 1, 499)):
        shop.write([order(n, 1) for n in range(count)])
        assert (shop.cli("run").exit_code, len(there.ids())) == (exit_code, arrived)


def deliver_directly(shop, there, partition, query):
    """Deliver these rows as a partition's clean table and as its results."""
    contract = shop.dataset.contract
    known = SimpleNamespace(columns={contract.clean: []}, unknown_columns={})
    rows = query and f"({query})"
    with connect() as con:
        tables = partition_tables(
            con, contract, contract.name, partition, {contract.clean: rows}, rows, known
        )
        open_destination(there.place).replace(con, tables, Owner("home"))


@to(*BOTH)
def test_hours_are_replaced_one_by_one_beside_a_daily_dataset(shop, there):
    deliver_directly(shop, there, "2025-11-02", "SELECT 9 AS id")
    shop.declare(name="clicks", partition="hour", summaries={})
    first, repeated = "2025-11-02-01:00", "2025-11-02-01:00-0500"
    for hour, id in [(first, None), (first, 1), (repeated, 2), (first, 3), ("2025-11-02-02:00", 4)]:
        deliver_directly(shop, there, hour, id and f"SELECT {id} AS id")
    deliver_directly(shop, there, "2025-11-02-02:00", None)
    rows = sorted(tuple(row.values()) for row in there.table("clean_clicks").to_pylist())
    assert rows == [(2, date(2025, 11, 2), repeated), (3, date(2025, 11, 2), first)]
    assert there.ids("check_results") == [2, 3, 9]


@to("delta", "delta on s3")
def test_purging_leaves_no_byte_of_a_replaced_row(shop, there):
    def text(path, content):
        return str(
            pq.read_table(pa.BufferReader(content)).to_pylist() if path.endswith(".parquet") else content
        )

    def files_with_the_name():
        return [path for path, content in there.files().items() if "Zelda" in text(path, content)]

    for day, name in [("2025-03-01", "Zelda"), ("2025-03-02", "Ann"), ("2025-03-01", "Bob")]:
        deliver_directly(shop, there, day, f"SELECT '{name}' AS id")
    assert len(files_with_the_name()) == 4
    open_destination(there.place).purge(["clean_orders", "check_results", "absent"], Owner("home"))
    assert (files_with_the_name(), there.ids()) == ([], ["Ann", "Bob"])
    deliver_directly(shop, there, "2025-03-02", None)
    assert there.ids() == ["Bob"]


@to("delta", quick=True)
def test_purging_leaves_the_history_of_a_table_that_we_did_not_create(there):
    for id in (1, 2):
        deltalake.write_deltalake(f"{there.uri}/clean_orders", pa.table({"id": [id]}), mode="overwrite")
    before = there.files()
    open_destination(there.place).purge(["clean_orders"], Owner("home", has_delivered=True))
    assert there.files() == before


def test_a_summary_of_hours_keeps_its_own_column_called_partition(shop):
    summary = {"group_by": {"partition": "region"}, "measures": {"orders": {"function": "count"}}}
    shop.declare(partition="hour", summaries={"sales": summary})
    contract, hour = shop.dataset.contract, "2025-11-02-02:00"
    known = SimpleNamespace(columns={contract.clean: []}, unknown_columns={})
    with connect() as con:
        rows = {"sales": "(SELECT 'north' AS partition)"}
        sales = partition_tables(con, contract, "orders", hour, rows, None, known)[2]
        assert con.execute(sales.query).fetchall() == [("north", hour)]


@to("postgres")
def test_replicated_tables_and_names_that_postgresql_cannot_take(shop, there):
    long = "é" * 32
    psql(there.relay, f"CREATE PUBLICATION {there.name} FOR ALL TABLES")
    try:
        for id in (1, 2):
            deliver_directly(
                shop, there, "2025-03-01", f"SELECT {id} AS xmin, 'a' AS {long}a, 'b' AS {long}b"
            )
    finally:
        psql(there.relay, f"DROP PUBLICATION {there.name}")
    [row] = there.table("clean_orders").to_pylist()
    assert list(row.values()) == [2, "a", "b", MARCH[1]] and "xmin_" in row


@to("postgres")
def test_the_documented_privileges_are_enough(shop, there):
    role = there.name
    grant = f"GRANT USAGE, CREATE ON SCHEMA {role} TO {role}"
    psql(there.relay, f"CREATE ROLE {role} LOGIN PASSWORD '42/a@b#c'", f"CREATE SCHEMA {role}", grant)
    shop.publish_to = f"postgresql://{role}:42/a@b#c@127.0.0.1:{there.relay.port}/postgres?schema={role}"
    shop.run(1, 2)
    assert (there.ids(), shop.undelivered) == ([1, 2, 4], [])


@to("delta")
def test_tables_need_the_documented_reader_version(shop, there):
    shop.run(1)
    protocols = [deltalake.DeltaTable(there.name / name).protocol() for name in ("clean_orders", "sales")]
    assert [(each.min_reader_version, each.reader_features) for each in protocols] == [
        (3, ["timestampNtz"]),
        (1, None),
    ]


@to("postgres")
def test_a_database_in_another_encoding_is_written_and_read(shop, there):
    psql(there.relay, f"CREATE DATABASE {there.name} ENCODING 'WIN1252' TEMPLATE template0")
    there.place = postgres_url(there.relay.port).removesuffix("postgres") + there.name
    deliver_directly(shop, there, "2025-03-01", "SELECT 'Zürich' AS region")
    with pytest.raises(Incompatible, match="encoding"):
        deliver_directly(shop, there, "2025-03-02", "SELECT 'Łódź' AS region")
    with open_database(there.place).transaction("test") as cursor:
        assert cursor.execute("SELECT length(region) FROM clean_orders").fetchall() == [(6,)]
    shop.source, shop.publish_to = f"{there.place}?table=clean_orders", None
    shop.declare(columns={"region": "text"}, time_column=None, checks={}, summaries={})
    shop.run()
    assert shop.sql("SELECT region FROM clean_orders") == [("Zürich",)]


@to("delta")
def test_a_new_destination_gets_every_day(shop, there):
    shop.run(1, 2)
    moved = Delta(None, shop.root / "moved")
    shop.publish_to = moved.place
    assert shop.behind() == [1, 2]
    shop.run(1)
    assert moved.ids() == there.ids() == [1, 2, 4]


@to("delta")
def test_a_source_column_named_day_is_kept(shop, there):
    shop.write(table_of(ORDERS[:1]).append_column("day", [["Saturday"]]))
    shop.declare(columns={"id": "integer", "at": "timestamp", "amount": "number", "day": "text"})
    shop.run()
    [row] = there.table("clean_orders").to_pylist()
    assert (row["day"], row["partition_day"]) == ("Saturday", MARCH[1])


@to("delta")
def test_a_folder_of_other_files_is_left_alone(shop, there):
    shutil.copytree(shop.source, there.name / "clean_orders")
    shop.run(1)
    assert "left alone" in shop.undelivered[0]
    assert [path.name for path in there.name.rglob("*")] == ["clean_orders", "orders.parquet"]


@to("postgres")
def test_a_line_cut_before_the_commit_changes_no_table(shop, there):
    shop.run(1)
    shop.write([order(6, 1, region="a\0b")])
    there.relay.cut_when = lambda data: b"INSERT INTO" in data and b"check_results" in data
    shop.run(1)
    assert (there.ids(), there.ids("quarantine_orders"), there.sales(), shop.behind()) == (
        [1, 2],
        [3],
        {1: 2},
        [1],
    )
    there.relay.cut_when = None
    shop.run(1)
    assert there.table("clean_orders")["region"].to_pylist() == ["a\ufffdb"]


@to("postgres")
def test_a_run_killed_in_the_middle_of_a_day_is_finished_by_the_next(shop, there):
    places = [
        "--home",
        shop.home,
        "--contract",
        shop.contract,
        "--source",
        shop.source,
        "--publish-to",
        there.place,
    ]

    def is_second_summary(data):
        return b"DELETE FROM" in data and b"sales" in data  # the first day finds no table to delete from

    with subprocess.Popen([*COMMAND, "run", *places], stdout=subprocess.DEVNULL) as child:
        there.relay.cut_when = lambda data: is_second_summary(data) and child.kill()
    there.relay.cut_when = None
    assert child.returncode < 0 and len(there.sales()) == 1
    assert len(there.ids()) == sum(there.sales().values())
    shop.run()
    assert (there.ids(), there.builds()) == ([1, 2, 4, 5], builds_at_home(shop))


@pytest.mark.parametrize(
    "place", ["mysql://bob:sesame@127.0.0.1/shop", "postgresql:/bob:sesame@127.0.0.1", "lake"]
)
def test_what_is_no_destination_is_refused_before_anything_is_built(shop, place):
    shop.write(ORDERS)
    shop.publish_to = place
    with pytest.raises(UsageError, match="Cannot publish to") as caught:
        shop.run()
    assert "sesame" not in str(caught.value) and not (shop.home / "settings.json").exists()


@pytest.mark.slow
def test_an_erasure_reaches_postgres_even_where_the_home_has_no_rows_left(shop, postgres, unique):
    shop.publish_to = f"${{WAREHOUSE_URL}}?schema={unique}"
    shop.declare(retain_days=1)
    shop.write([*ORDERS, order(6, 1, region="Zelda"), order(7, 1, "-1", region="Zelda")])
    shop.run()
    with Workspace((dataset := shop.dataset).home) as workspace:
        assert expire(dataset, workspace)
    assert shop.cli("erase", "region", "Zelda", "--reason", "asked").exit_code == 0
    ids = (
        f"SELECT id FROM {unique}.clean_orders UNION ALL SELECT id FROM {unique}.quarantine_orders ORDER BY 1"
    )
    assert psql(postgres, ids)["id"].to_pylist() == [1, 2, 3, 4, 5]
