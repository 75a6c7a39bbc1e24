"""The steps that rollbacks and releases share."""

from collections.abc import Callable

from cityflow_dq.errors import UsageError
from cityflow_dq.partitions import Partition, label
from cityflow_dq.pipeline.across import Candidate, Comparison
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.lookups import published_lookups
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.privacy import without_sensitive
from cityflow_dq.results import Report
from cityflow_dq.sql import scratch_connection
from cityflow_dq.store.evidence import as_served, read_report
from cityflow_dq.store.published import publish_files
from cityflow_dq.store.records import Build, Change
from cityflow_dq.store.state import State, StoredPartition
from cityflow_dq.store.views import refresh_views


def require_reason(reason: str) -> str:
    if not reason.strip():
        raise UsageError("The reason is empty. Say why, for whoever looks next.")
    return reason.strip()


def stored_partition(dataset: Dataset, state: State, partition: Partition) -> StoredPartition:
    if partition not in state.partitions:
        raise UsageError(
            f"{label(partition)} has not been built in {dataset.home}. See `cityflow-dq status`."
        )
    return state.partitions[partition]


def require_sound_dataset(dataset: Dataset, state: State, build: Build, advice: str) -> None:
    """Refuse a build that, beside the other partitions as they are, would fail a check of the whole dataset."""
    with scratch_connection() as (con, _):
        comparison = Comparison(con, dataset.contract, dataset.home, state, published_lookups(dataset))
        results = comparison.judge(build.partition, comparison.on_dataset(Candidate.of(dataset.home, build)))
    if failed := [f"{name}: {result.message}" for name, result in results.items() if result.status == "fail"]:
        raise UsageError(
            f"Beside the other {dataset.contract.partition}s, the build {build.build_id} would fail "
            f"{'; '.join(failed)}. Nothing was changed. {advice}"
        )


def commit_action(dataset: Dataset, partition: Partition, decide: Callable[[State], Change]) -> Report:
    """Commit a change to a partition, bring the home's files and views up to date, and give its report."""
    home = open_home(dataset)
    with home.explaining_errors():
        stored = home.commit(decide).partitions[partition]
        publish_files(home)
        refresh_views(home)
        return without_sensitive(dataset.contract, as_served(stored, read_report(home, stored.current)))
