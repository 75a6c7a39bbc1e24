"""A contract's checks as Dagster's asset checks, and the checks that show the dataset's status."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import dagster as dg

from cityflow_dq.contract import Contract, builtin
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.orchestration.metadata import escape
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.status import DatasetStatus
from cityflow_dq.results import Result
from cityflow_dq.store.incidents import find_incidents
from cityflow_dq.wording import counted, listed

NO_STALE_DAYS = "no_stale_days"
NO_OPEN_INCIDENTS = "no_open_incidents"
NO_WAITING_BUILDS = "no_waiting_builds"

_MOST_LISTED = 62  # rows in a result's table: two months of days
_MOST_NAMED = 5  # incidents in its one-line message
_STATUS_CHECKS = {
    builtin.FRESHNESS: "Over the whole dataset: the newest published partition is as recent as the contract expects.",
    NO_STALE_DAYS: "Over the whole dataset: what is published is what today's source and contract would give.",
    NO_OPEN_INCIDENTS: "Over the whole dataset: every incident is either resolved or acknowledged.",
    NO_WAITING_BUILDS: "Over the whole dataset: no newer build waits behind a rollback or a withdrawal.",
}


@contextmanager
def partitioned_checks_allowed() -> Iterator[None]:
    """Silence the warning that partitioned checks are a preview API."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*partitions_def.*AssetCheckSpec.*", dg.PreviewWarning)
        yield


def check_spec(
    contract: Contract,
    name: str,
    asset: dg.AssetKey,
    partitions: dg.PartitionsDefinition | None,
    deps: Collection[dg.AssetKey] = (),
) -> dg.AssetCheckSpec:
    check = contract.all_checks[name]
    words = [f"Expects that {check.describe().rstrip('.')}."]
    if check.quarantines and contract.store_rows:
        words.append("A row that fails is quarantined.")
    for verb, limit in zip(("Warns", "Blocks"), check.thresholds, strict=True):
        if limit is not None:
            words.append(f"{verb} when more than {limit} fail." if limit else f"{verb} on any failure.")
    with partitioned_checks_allowed():
        return dg.AssetCheckSpec(
            name,
            asset=asset,
            description=escape(" ".join(words)),
            blocking=check.thresholds[1] is not None,
            metadata={"dimension": check.dimension},
            partitions_def=partitions,
            additional_deps=sorted(deps, key=str),
        )


def check_specs(keys: Keys) -> Iterator[dg.AssetCheckSpec]:
    contract = keys.contract
    for name, placement in contract.placements.items():
        partitions = keys.partitions if placement.asset in contract.assets else None
        yield check_spec(contract, name, keys.asset(placement.asset), partitions)
    for name in status_checks(contract):
        yield dg.AssetCheckSpec(name, asset=keys.asset(contract.clean), description=_STATUS_CHECKS[name])


def status_checks(contract: Contract) -> list[str]:
    """Name the checks that show the dataset's status, such as its freshness. They belong to no partition."""
    names = [name for name in _STATUS_CHECKS if contract.time_column or name != builtin.FRESHNESS]
    return [name for name in names if name not in contract.all_checks]


def status_check_keys(keys: Keys) -> list[dg.AssetCheckKey]:
    return [keys.check(keys.contract.clean, name) for name in status_checks(keys.contract)]


def status_results(status: DatasetStatus) -> list[Result]:
    results = [status.freshness, _stale_partitions(status), _open_incidents(status), _waiting_builds(status)]
    return [result for result in results if result.name in status_checks(status.dataset.contract)]


def _stale_partitions(status: DatasetStatus) -> Result:
    stored, noun = [plan for plan in status.plans if plan.stored], status.dataset.contract.partition
    stale = [
        {noun: plan.partition or "the table", "why": why} for plan in stored if (why := _why_stale(plan))
    ]
    message = f"{len(stale):,} of {len(stored):,} stored {noun}s are stale"
    if stale:
        message += f"; the newest is {stale[-1][noun]}: {stale[-1]['why']}"
    return _warning_about(status, NO_STALE_DAYS, stale, message)


def _open_incidents(status: DatasetStatus) -> Result:
    incidents = find_incidents(status.state, status.dataset.contract.renames)
    # An incident that has ended still needs a person while it leaves a partition blocked.
    found = [
        each
        for each in incidents
        if each.status == "open" or (each.failing_days and not each.acknowledged_at)
    ]
    rows = [
        {
            "check": each.name,
            "since": each.first_partition,
            "partition": each.last_partition,
            "result": each.message,
        }
        for each in found
    ]
    message = "no incident is open"
    if names := [f"{each.name} on {each.period}" for each in reversed(found)]:
        message = f"{counted(len(found), 'open incident')}: {listed(names, _MOST_NAMED)}"
    return _warning_about(status, NO_OPEN_INCIDENTS, rows, message)


def _waiting_builds(status: DatasetStatus) -> Result:
    rows = [
        {
            "partition": stored.partition,
            "build": build.build_id,
            "clean rows": build.rows_passed,
            "blocked by": build.blocked_by,
            "held by": f"{stored.hold.by}: {stored.hold.reason}",
        }
        for stored in status.state.among(None)
        if stored.hold and (build := stored.waiting)
    ]
    held = status.dataset.contract.grain.describe(str(row["partition"]) for row in rows)
    message = f"{held}: a newer build is waiting" if rows else "no build is waiting"
    return _warning_about(status, NO_WAITING_BUILDS, rows, message)


def _warning_about(
    status: DatasetStatus, name: str, rows: Sequence[Mapping[str, Any]], message: str
) -> Result:
    """Make a result that warns if there is anything to list."""
    contract, stored = status.dataset.contract, len(status.state.partitions)
    return Result(
        name=name,
        asset=contract.clean,
        dimension="timeliness",
        status="warn" if rows else "pass" if stored else "not_evaluated",
        failing_rows=len({row.get("partition", position) for position, row in enumerate(rows)}),
        evaluated_rows=stored,
        unit=f"{contract.partition}s",
        warn_above=0,
        message=message if stored else f"no {contract.partition} is stored yet",
        sample=[dict(row) for row in rows[-_MOST_LISTED:]],
    )


def _why_stale(plan: Plan) -> str:
    """Say why a partition's published data is out of date. The text is empty if it is up to date."""
    if plan.status == "stale":
        return "; ".join(plan.messages)
    if not (stored := plan.stored) or not stored.pointer.left_behind:
        return ""
    cause = f"blocked by {', '.join(stored.blocked_by)}" if stored.blocked_by else "partly rebuilt"
    return f"{cause}; from an earlier build: {', '.join(stored.pointer.left_behind)}"
