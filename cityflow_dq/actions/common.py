"""The steps that rollbacks and releases share."""

from collections.abc import Callable

from cityflow_dq.engine.evaluate import dataset_checks
from cityflow_dq.errors import UsageError
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.across import Candidate, Comparison
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.lookups import published_lookups
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.privacy import without_sensitive
from cityflow_dq.results import Report, Result
from cityflow_dq.sql import scratch_connection
from cityflow_dq.store.evidence import as_served, read_report
from cityflow_dq.store.published import publish_files
from cityflow_dq.store.records import Build, Change
from cityflow_dq.store.state import State
from cityflow_dq.store.views import refresh_views


def require_reason(reason: str) -> str:
    if not reason.strip():
        raise UsageError("The reason is empty. Say why, for whoever looks next.")
    return reason.strip()


def dataset_failures(dataset: Dataset, state: State, build: Build) -> list[Result]:
    """List the checks of the whole dataset that a build would fail, beside the other partitions as they are."""
    if not dataset_checks(dataset.contract) or dataset.home.build_harm(build):
        return []
    with scratch_connection() as (con, _):
        comparison = Comparison(con, dataset.contract, dataset.home, state, published_lookups(dataset))
        results = comparison.judge(build.partition, comparison.on_dataset(Candidate.of(dataset.home, build)))
    return [result for result in results.values() if result.status == "fail"]


def require_sound_dataset(dataset: Dataset, state: State, build: Build, advice: str) -> None:
    """Refuse a build that would fail a check of the whole dataset."""
    if failed := [f"{each.name}: {each.message}" for each in dataset_failures(dataset, state, build)]:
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
