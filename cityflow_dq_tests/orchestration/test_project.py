"""A project's datasets in one graph, one run and one instance."""

import dagster as dg
import pytest
import yaml

from cityflow_dq import build_definitions
from cityflow_dq.orchestration.launch import run_partitions
from cityflow_dq.pipeline.project import open_project
from cityflow_dq_tests.orchestration.orders import BLOCKED, GOOD, Shop, day_range
from cityflow_dq_tests.orchestration.recorded import failure_of, materializations

CLEAN_ORDERS, RAW_AUDITS = dg.AssetKey(["orders", "clean_orders"]), dg.AssetKey(["audits", "raw_audits"])


@pytest.fixture
def project(shop, tmp_path):
    """Each audit refers to an order of its own day, and the orders of day 2 are blocked."""
    audits = Shop(tmp_path / "audits")
    (audits.source / "shops.csv").unlink()
    audits.write_contract(
        name="audits",
        lookups={"orders": {"dataset": "orders", "key": ["id", "at"]}},
        checks={
            "is_an_order": {
                "kind": "foreign_key",
                "lookup": "orders",
                "columns": ["id", "at"],
                "warn_above": 0,
            }
        },
        summaries={},
    )
    for day, amounts in enumerate([GOOD, BLOCKED, GOOD], 1):
        shop.drop(day, amounts), audits.drop(day, (1,))
    datasets = {
        "audits": {"contract": "audits/orders.yaml", "source": "audits/drops"},
        "orders": {"contract": "orders.yaml", "source": "drops"},
    }
    (file := tmp_path / "cityflow.yaml").write_text(yaml.safe_dump({"datasets": datasets}))
    return file


@pytest.mark.slow
def test_one_run_builds_in_order_and_a_blocked_day_holds_back_only_what_needs_it(project, shop, instance):
    defs = build_definitions(project=project, home=shop.home)
    assert defs.resolve_asset_graph().get(RAW_AUDITS).parent_keys == {CLEAN_ORDERS}
    job = defs.resolve_job_def("project_job")
    result = job.execute_in_process(instance=instance, tags=day_range(1, 3), raise_on_error=False)
    assert failure_of(result).startswith("orders: 2024-03-02 is blocked by min_pass_rate")
    for asset in (CLEAN_ORDERS.path, ["audits", "clean_audits"]):
        assert shop.day_states(instance, asset) == ([1, 3], [2])


@pytest.mark.slow
def test_the_command_line_records_in_one_instance_under_the_graphs_keys(project, shop):
    for _ in ("built", "nothing to do"):
        for dataset in open_project(project, shop.home).datasets.values():
            run_partitions(dataset, None)
    keys = build_definitions(project=project, home=shop.home).resolve_asset_graph().get_all_asset_keys()
    with shop.instance() as instance:
        assert set(instance.get_asset_keys()) == keys
        assert [each.partition for each in materializations(instance, RAW_AUDITS.path)] == [
            "2024-03-01",
            "2024-03-03",
        ]
    assert not list(shop.home.glob("*/dagster"))
