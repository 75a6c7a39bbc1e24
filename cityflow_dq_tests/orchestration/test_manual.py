"""The code in docs/dagster.md and docs/deployment.md, and the latter's set-up on a real PostgreSQL."""

import shutil
import subprocess
from contextlib import closing

import pytest
from dagster import AssetSelection, DagsterInstance, Definitions, define_asset_job

from cityflow_dq_tests.conftest import ROOT
from cityflow_dq_tests.connectors import servers
from cityflow_dq_tests.docs.pages import blocks, read
from cityflow_dq_tests.orchestration.orders import BLOCKED
from cityflow_dq_tests.orchestration.recorded import evaluations
from cityflow_dq_tests.processes import cli


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page}-{number}")
        for page in ("dagster.md", "deployment.md")
        for number, code in enumerate(blocks(read(f"docs/{page}"), "python"))
    ],
)
def test_python_loads_and_the_orders_in_it_pass(code, tmp_path, instance, monkeypatch):
    ignore = shutil.ignore_patterns("cityflow_home", ".*")
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/orders", tmp_path / "orders", ignore=ignore))
    exec(code, names := {})
    defs = Definitions.merge(names["defs"], Definitions(jobs=[define_asset_job("all", AssetSelection.all())]))
    Definitions.validate_loadable(defs)
    if "orders.yaml" in code:
        job = defs.resolve_job_def("all")
        result = job.execute_in_process(instance=instance, partition_key=job.partitions_def and "2025-03-01")
        assert "order_id_is_unique" in {each.check_name for each in result.get_asset_check_evaluations()}


@pytest.fixture
def postgres():
    pytest.importorskip("dagster_postgres")
    if not servers.INITDB:
        pytest.skip("PostgreSQL's server is not installed")
    with servers.postgres_server() as port:
        yield servers.postgres_url(port).replace("postgresql:", "postgresql+psycopg2:")


@pytest.mark.slow
def test_a_run_and_its_check_history_on_postgresql(shop, postgres, tmp_path, monkeypatch):
    import psycopg2

    [settings] = blocks(read("docs/deployment.md"), "yaml")
    (own := tmp_path / "own").mkdir()
    (own / "dagster.yaml").write_text(settings)
    monkeypatch.setenv("DAGSTER_HOME", str(own))
    monkeypatch.setenv("DAGSTER_PG_URL", postgres)
    shop.drop(1), shop.drop(2, BLOCKED), shop.drop(3)
    ended = subprocess.run(
        cli("run", *shop.options), capture_output=True, text=True, timeout=180, check=False
    )
    assert (ended.returncode, ended.stderr) == (1, "")
    with DagsterInstance.get() as instance:
        assert shop.day_states(instance, "sales") == ([1, 3], [2])
        assert shop.check_states(instance, "clean_orders", "min_pass_rate") == {
            "SUCCEEDED": [1, 3],
            "FAILED": [2],
        }
        found = {each.partition: each for each in evaluations(instance, "clean_orders", "min_pass_rate")}
        assert "1 of 3 rows pass" in found["2024-03-02"].description
        assert not instance.telemetry_enabled
    with closing(psycopg2.connect(postgres.replace("+psycopg2", ""))) as con, con.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM asset_check_executions WHERE check_name = 'min_pass_rate'")
        assert cursor.fetchone() == (3,)
    assert not (shop.home / "dagster").exists()
    assert list(own.rglob("*.db")) == []
