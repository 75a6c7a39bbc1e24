import pytest
from dagster import DagsterInstance

from cityflow_dq_tests.orchestration.shop import Shop


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def instance():
    """A stock instance, in memory."""
    with DagsterInstance.ephemeral() as opened:
        yield opened
