"""A contract's checks as Dagster's asset checks, and the two checks on the whole dataset."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from dagster import AssetCheckSpec, AssetKey, PartitionsDefinition, PreviewWarning

from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.orchestration.metadata import escape
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.status import DatasetStatus
from cityflow_dq.results import Result

NO_STALE_DAYS = "no_stale_days"

_DAYS_SHOWN = 62
_DATASET_CHECKS = {
    builtin.FRESHNESS: "Over the whole dataset: the newest published day is as recent as the contract expects.",
    NO_STALE_DAYS: "Over the whole dataset: what is published is what today's source and contract would give.",
}


@contextmanager
def partitioned_checks_allowed() -> Iterator[None]:
    """Silence the warning that partitioned checks are a preview API."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*partitions_def.*AssetCheckSpec.*", PreviewWarning)
        yield


def check_spec(
    contract: Contract, name: str, asset: AssetKey, partitions: PartitionsDefinition | None
) -> AssetCheckSpec:
    check = contract.all_checks[name]
    words = [f"Expects that {check.describe().rstrip('.')}."]
    if isinstance(check, RowCheck) and check.quarantines:
        words.append("A row that fails is quarantined.")
    for verb, limit in zip(("Warns", "Blocks"), check.thresholds, strict=True):
        if limit is not None:
            words.append(f"{verb} when more than {limit} fail." if limit else f"{verb} on any failure.")
    with partitioned_checks_allowed():
        return AssetCheckSpec(
            name,
            asset=asset,
            description=escape(" ".join(words)),
            blocking=check.thresholds[1] is not None,
            metadata={"dimension": check.dimension},
            partitions_def=partitions,
        )


def check_specs(keys: Keys) -> Iterator[AssetCheckSpec]:
    contract = keys.contract
    for name, placement in contract.placements.items():
        partitions = keys.partitions if placement.asset in contract.assets else None
        yield check_spec(contract, name, keys.asset(placement.asset), partitions)
    for name in dataset_checks(contract):
        yield AssetCheckSpec(name, asset=keys.asset(contract.clean), description=_DATASET_CHECKS[name])


def dataset_checks(contract: Contract) -> list[str]:
    """Name the checks on the whole dataset, which belong to no day."""
    names = [name for name in _DATASET_CHECKS if contract.time_column or name != builtin.FRESHNESS]
    return [name for name in names if name not in contract.all_checks]


def dataset_results(status: DatasetStatus) -> list[Result]:
    results = {builtin.FRESHNESS: status.freshness, NO_STALE_DAYS: _staleness(status)}
    return [results[name] for name in dataset_checks(status.dataset.contract)]


def _staleness(status: DatasetStatus) -> Result:
    stored = [plan for plan in status.plans if plan.stored]
    stale = [
        {"day": plan.partition or "the table", "why": why} for plan in stored if (why := _why_stale(plan))
    ]
    message = f"{len(stale):,} of {len(stored):,} stored days are stale" if stored else "no day is stored yet"
    if stale:
        message += f"; the newest is {stale[-1]['day']}: {stale[-1]['why']}"
    return Result(
        name=NO_STALE_DAYS,
        asset=status.dataset.contract.clean,
        dimension="timeliness",
        status="warn" if stale else "pass" if stored else "not_evaluated",
        failing_rows=len(stale),
        evaluated_rows=len(stored),
        unit="days",
        warn_above=0,
        message=message,
        sample=stale[-_DAYS_SHOWN:],
    )


def _why_stale(plan: Plan) -> str:
    """Say why what is published for a day is not what its inputs give now, if it is not."""
    if plan.status == "stale":
        return "; ".join(plan.messages)
    if not (stored := plan.stored) or not stored.pointer.left_behind:
        return ""
    cause = f"blocked by {', '.join(stored.blocked_by)}" if stored.blocked_by else "partly rebuilt"
    return f"{cause}; from an earlier build: {', '.join(stored.pointer.left_behind)}"
