"""A small dataset of orders that runs without Dagster, and direct ways into the servers."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
import yaml

from cityflow_dq.delivery.destinations.follower import behind, check_destination, deliver
from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq.pipeline.run import Run
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq.sql import connect
from cityflow_dq_tests.connectors import servers
from cityflow_dq_tests.trips import Project

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

CONTRACT = """
name: orders
time_column: at
timezone: America/New_York
columns: {id: integer, at: timestamp, region: text, amount: "decimal(20,2)"}
checks:
  amount_is_positive: {dimension: validity, expect: amount > 0, quarantine: true}
summaries:
  sales: {measures: {orders: {function: count}, total: {function: sum, column: amount}}}
"""
SCHEMA = pa.schema(
    {"id": pa.int64(), "at": pa.timestamp("us", "UTC"), "region": pa.string(), "amount": pa.decimal128(20, 2)}
)
MARCH = {n: date(2025, 3, n) for n in range(1, 32)}


def order(id, day, amount="10.00", hour=15, region="north"):
    at = day and datetime(2025, 3, day, hour, tzinfo=UTC)
    return {"id": id, "at": at, "region": region, "amount": Decimal(amount)}


def table_of(rows):
    return pa.Table.from_pylist(rows, SCHEMA)


ORDERS = [order(1, 1), order(2, 1, "123456789012345678.91"), order(3, 1, "-1"), order(4, 2), order(5, 3)]


class Shop(Project):
    def __init__(self, root):
        root.mkdir(exist_ok=True)
        self.root, self.home, self.contract = root, root / "home", root / "orders.yaml"
        self.source, self.lookups, self.publish_to = str(root / "landing"), {}, None
        self.undelivered = []
        self.declare()

    def declare(self, **keys):
        self.contract.write_text(yaml.safe_dump(yaml.safe_load(CONTRACT) | keys, sort_keys=False))

    def write(self, rows):
        """Make these rows the whole of the local source."""
        (self.root / "landing").mkdir(exist_ok=True)
        pq.write_table(
            table_of(rows) if isinstance(rows, list) else rows, self.root / "landing/orders.parquet"
        )

    @property
    def dataset(self):
        return open_dataset(self.home, self.contract, self.source, self.lookups, self.publish_to)

    def run(self, *days, assets=None):
        """Give each day's status, by its day of the month."""
        check_destination(self.dataset)
        with Run(self.dataset) as run, connect() as con:
            plans = run.plan(con, [str(MARCH[day]) for day in days] or None, assets)
            reports = list(run.execute(con, plans))
            run.finish()
            self.undelivered = deliver(run.dataset, run.workspace)
            print(*self.undelivered)  # shown when a test fails
        return {report.day and report.day.day: report.status for report in reports}

    def status(self):
        return {
            int(plan.partition[-2:]) if plan.partition else None: plan.status
            for plan in dataset_status(self.dataset).plans
        }

    def behind(self):
        return [
            int(key[-2:]) if key else None
            for key in behind(self.dataset, self.dataset.home.state().among(None))
        ]

    def ids(self, view="clean_orders"):
        return [id for (id,) in self.sql(f"SELECT id FROM {view} ORDER BY id")]

    @property
    def options(self):
        return [*super().options, *(["--publish-to", self.publish_to] if self.publish_to else [])]

    def files_with(self, secret):
        files = (path for path in self.home.rglob("*") if path.is_file())
        return [path for path in files if secret.encode() in path.read_bytes()]


COUNT_WRITES_NOW = ("SELECT pg_stat_force_next_flush()::text", "SELECT 1")


def psql(relay, *statements, rows=None):
    """Run statements past the relay, with `rows` as the table `given`, and give the last one's rows."""
    from adbc_driver_postgresql import dbapi

    url = servers.postgres_url(relay.server_port)
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        if rows is not None:
            cursor.adbc_ingest("given", rows, temporary=True)
        for statement in statements:
            cursor.execute(statement)
        return cursor.fetch_arrow_table() if statements[-1].startswith("SELECT") else None


def bucket(relay):
    """Open the bucket past the relay."""
    from obstore.store import S3Store

    return S3Store(servers.BUCKET, config=s3_options(relay), client_options={"allow_http": True})


def s3_options(relay):
    return {
        "aws_endpoint": f"http://{servers.HOST}:{relay.server_port}",
        "aws_access_key_id": servers.USER,
        "aws_secret_access_key": servers.PASSWORD,
        "aws_region": "us-east-1",
    }


def delta_options(relay):
    return s3_options(relay) | {"aws_allow_http": "true"} if relay else {}
