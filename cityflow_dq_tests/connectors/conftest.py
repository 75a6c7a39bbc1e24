from uuid import uuid4

import pytest

from cityflow_dq_tests.connectors import servers
from cityflow_dq_tests.connectors.orders import Shop


@pytest.fixture
def postgres(postgres_port, monkeypatch):
    """A relay to the server, whose address is in WAREHOUSE_URL."""
    with servers.Relay(postgres_port) as relay:
        monkeypatch.setenv("WAREHOUSE_URL", servers.postgres_url(relay.port))
        yield relay


@pytest.fixture
def s3(s3_port, monkeypatch):
    """A relay to the server, which the AWS settings point to."""
    with servers.Relay(s3_port) as relay:
        servers.point_aws_at(relay.port, monkeypatch)
        yield relay


@pytest.fixture
def unique():
    """A schema or prefix of the test's own."""
    return f"t{uuid4().hex[:10]}"


@pytest.fixture
def shop_kind():
    return Shop
