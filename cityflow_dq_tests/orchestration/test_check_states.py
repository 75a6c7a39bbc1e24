"""The quick reading of each check's status by day, against Dagster's own."""

from dagster import DagsterRunStatus
from dagster._core.execution.api import create_execution_plan
from dagster._core.storage.event_log.base import EventLogStorage

from cityflow_dq.orchestration.check_states import check_states
from cityflow_dq_tests.orchestration.shop import BLOCKED, WARNED, day_range


def test_it_gives_what_dagster_gives(shop, instance):
    shop.write_contract(timezone="America/New_York")  # 10 March has 23 hours
    shop.drop(8), shop.drop(9, BLOCKED), shop.drop(10), shop.drop(11), shop.drop(12, WARNED)
    shop.materialize(instance, day_range(8, 14))
    definitions = shop.definitions()
    job, graph = definitions.resolve_job_def("orders_daily_job"), definitions.resolve_asset_graph()
    for first, status in [(20, DagsterRunStatus.STARTED), (23, DagsterRunStatus.CANCELED)]:
        tags = day_range(first, first + 1)
        instance.create_run_for_job(job, create_execution_plan(job, tags=tags), tags=tags, status=status)
    keys = [(key, graph.get(key).partitions_def) for key in graph.asset_check_keys]
    stock, ours = (
        EventLogStorage.get_asset_check_state(instance.event_log_storage, keys),
        check_states(instance, keys),
    )

    def days(subsets):
        return {
            name: list(each.subset_value.get_partition_keys()) if each.is_partitioned else each.value
            for name, each in subsets.items()
        }

    def plain(states):
        return {
            key: (state.latest_storage_id, days(state.subsets), days(state.in_progress_runs))
            for key, state in states.items()
        }

    assert plain(ours) == plain(stock)
    seen = {
        status for key, daily in keys if daily for status, found in days(ours[key].subsets).items() if found
    }
    assert len(seen) == 5  # every status
