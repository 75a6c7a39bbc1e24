"""All that is used of Dagster's private modules. Check these when its version changes."""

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
