"""A home in a bucket, used from machines that share nothing else."""

import re
from uuid import uuid4

import pytest

from cityflow_dq_tests.connectors import servers
from cityflow_dq_tests.connectors.orders import ORDERS, bucket, order

pytestmark = pytest.mark.slow
MOST_REQUESTS = 20
BUNDLES_OF_TEN_YEARS = 6


def test_every_command_works_from_an_empty_disk(shop, s3, unique, monkeypatch):
    shop.home = f"s3://{servers.BUCKET}/{unique}"

    def cli(*arguments):
        monkeypatch.setenv("XDG_CACHE_HOME", str(shop.root / uuid4().hex))
        done = shop.cli(*arguments)
        assert done.exit_code == 0, done.output
        return done.stdout

    for rows in (ORDERS, [*ORDERS, order(6, 1)]):
        shop.write(rows)
        cli("run")
    cli("rollback", "2025-03-01", "--reason", "a wrong row")
    assert shop.ids() == [1, 2, 4, 5]
    cli("release", "2025-03-01", "--reason", "it was right")
    assert shop.ids() == [1, 2, 4, 5, 6]
    assert "amount_is_positive" in cli("explain", "2025-03-01")
    assert f"{shop.home}/health_report.html" in cli("report")
    cli("review", "export", "--out", shop.root / "rows.csv")
    assert len(bucket(s3).list(f"{unique}/data/clean_orders").collect()) == 3

    s3.sent.clear()
    cli("status", "--json")
    requests = re.findall(rb"(?:GET|HEAD|PUT|DELETE) /\S*", s3.sent)
    assert len(requests) - 1 + BUNDLES_OF_TEN_YEARS <= MOST_REQUESTS, requests
