"""All that is used of Dagster's private modules. Check these when its version changes."""

from copy import copy

from dagster import DagsterInstance
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as CheckTarget,
)
from dagster._core.events import AssetMaterializationPlannedData
from dagster._core.execution.plan.outputs import StepOutputData, StepOutputHandle
from dagster._core.instance.ref import InstanceRef
from dagster._core.storage.event_log import SqliteEventLogStorage

__all__ = [
    "AssetMaterializationPlannedData",
    "CheckTarget",
    "InstanceRef",
    "SqliteEventLogStorage",
    "StepOutputData",
    "StepOutputHandle",
]


def without_log_capture(instance: DagsterInstance) -> DagsterInstance:
    """Give the same instance, but for runs that leave the process's standard output alone.

    In a sensor, a capture would redirect the whole code server's output. Ending it can also take a minute, which
    is all the time that a tick has.
    """
    same = copy(instance)
    with DagsterInstance.ephemeral() as without_logs:
        same._compute_log_manager = without_logs.compute_log_manager
    return same
