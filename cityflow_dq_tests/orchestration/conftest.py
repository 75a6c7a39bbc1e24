import json

import pytest
from dagster import DagsterInstance

from cityflow_dq_tests.http_server import accept_posts, serve
from cityflow_dq_tests.orchestration.orders import Shop


@pytest.fixture
def shop_kind():
    return Shop


@pytest.fixture
def instance():
    """A stock instance, in memory."""
    with DagsterInstance.ephemeral() as opened:
        yield opened


@pytest.fixture
def alerts(monkeypatch):
    """Sends alerts to a loopback server, and gives a function that lists their texts."""
    with serve(monkeypatch) as server:
        posts = accept_posts(server, monkeypatch)
        monkeypatch.setenv("CITYFLOW_ALERT_URL", server.url.replace("http", "json"))
        monkeypatch.setenv("CITYFLOW_OFFLINE", "1")
        yield lambda: [json.loads(post)["message"] for post in posts]
