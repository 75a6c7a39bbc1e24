"""What follows a run: the health report of a blocked run, and alerts."""

from collections.abc import Sequence

from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.results import Report
from cityflow_dq.store.commit import Workspace


def after_run(dataset: Dataset, workspace: Workspace, reports: Sequence[Report]) -> list[str]:
    """`reports` are those that the run added to history. Gives notes for the user, and never raises."""
    return []
