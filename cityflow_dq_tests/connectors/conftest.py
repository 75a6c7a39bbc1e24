import os
from uuid import uuid4

import pytest

from cityflow_dq_tests.connectors import servers
from cityflow_dq_tests.connectors.orders import Shop


@pytest.fixture(scope="session")
def postgres_port():
    pytest.importorskip("adbc_driver_postgresql")
    if not servers.INITDB:
        pytest.skip("PostgreSQL's server is not installed")
    with servers.postgres_server() as port:
        yield port


@pytest.fixture(scope="session")
def s3_port():
    pytest.importorskip("obstore")
    if not servers.WEED:
        pytest.skip("SeaweedFS (weed) is not installed")
    with servers.s3_server() as port:
        yield port


@pytest.fixture
def postgres(postgres_port, monkeypatch):
    """A relay to the server, whose address is in WAREHOUSE_URL."""
    with servers.Relay(postgres_port) as relay:
        monkeypatch.setenv("WAREHOUSE_URL", servers.postgres_url(relay.port))
        yield relay


@pytest.fixture
def s3(s3_port, monkeypatch):
    """A relay to the server, which the AWS settings point to."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with servers.Relay(s3_port) as relay:
        for name, value in servers.aws_settings(relay.port).items():
            monkeypatch.setenv(name, value)
        yield relay


@pytest.fixture
def unique():
    """A schema or prefix of the test's own."""
    return f"t{uuid4().hex[:10]}"


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)
