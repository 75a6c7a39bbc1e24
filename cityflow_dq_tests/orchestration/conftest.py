import pytest
from dagster import DagsterInstance

from cityflow_dq.orchestration.instance import SETTINGS
from cityflow_dq_tests.orchestration.shop import Shop


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def instance(tmp_path):
    folder = tmp_path / "instance"
    folder.mkdir()
    noop = "{module: dagster._core.storage.noop_compute_log_manager, class: NoOpComputeLogManager}"
    (folder / "dagster.yaml").write_text(f"{SETTINGS}compute_logs: {noop}\n")
    with DagsterInstance.from_config(str(folder)) as opened:
        yield opened
