"""Move a partition's pointer back to an earlier build, or withdraw what it serves. Either is a hold."""

from datetime import UTC, datetime

from cityflow_dq.actions.common import commit_action, require_reason, require_sound_dataset
from cityflow_dq.contract import Contract
from cityflow_dq.errors import UsageError
from cityflow_dq.partitions import Partition, label
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.periods import stored_partition
from cityflow_dq.results import Report
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import Build, Change, Hold, Pointer
from cityflow_dq.store.state import State, StoredPartition
from cityflow_dq.wording import counted

_SEE_BUILDS = 'See `cityflow-dq sql "FROM builds"`.'


def roll_back(
    dataset: Dataset,
    partition: Partition,
    reason: str,
    by: str,
    *,
    to: str | None = None,
    withdraw: bool = False,
) -> Report:
    """Put an earlier build in service, or with `withdraw` none, and give the partition's report.

    New inputs are then still built, but wait until a person releases them.
    """
    reason = require_reason(reason)
    if to and withdraw:
        raise UsageError("Give --to or --withdraw, not both.")
    dataset.require_rows("rollback")

    def decide(state: State) -> Change:
        stored = stored_partition(dataset, state, partition)
        if withdraw:
            pointer = _withdrawn(dataset.contract, stored)
        else:
            build = _target(dataset.contract, dataset.home, stored, to)
            require_sound_dataset(dataset, state, build, "Roll back the other first, or use --withdraw.")
            pointer = Pointer.to(build)
        at, left = datetime.now(UTC), stored.pointer.current
        hold = Hold(
            partition=partition,
            reason=reason,
            by=by,
            at=at,
            withdrawn=withdraw,
            from_build=left,
            to_build=pointer.current,
        )
        return Change(at=at, holds=[hold], pointers={partition: pointer})

    return commit_action(dataset, partition, decide)


def describe_rollback(report: Report) -> str:
    outcome = f"is back at the build {report.build_id}, with {counted(report.rows_passed, 'clean row')}"
    if report.status == "withdrawn":
        outcome = "is withdrawn: its clean rows and summaries are out of service"
    return (
        f"{label(report.partition)} {outcome}.\nNew inputs are still built, and wait until you release them."
    )


def _withdrawn(contract: Contract, stored: StoredPartition) -> Pointer:
    pointer = stored.pointer
    if not (gone := {contract.clean, *contract.summaries} & pointer.serves.keys()):
        raise UsageError(
            f"{label(stored.partition)} has no clean rows in service, so there is nothing to withdraw."
        )
    serves = {name: build_id for name, build_id in pointer.serves.items() if name not in gone}
    return Pointer(
        current=pointer.current, serves=serves, left_behind=[a for a in pointer.left_behind if a in serves]
    )


def _target(contract: Contract, home: Home, stored: StoredPartition, to: str | None) -> Build:
    """Find the build to return to, and see that all its files are whole."""
    name, current = label(stored.partition), stored.pointer.current
    if not (build := stored.build(to) if to else previous_build(contract, stored)):
        if to:
            raise UsageError(f"{name} has no build {to!r}. {_SEE_BUILDS}")
        other = "`cityflow-dq release`" if stored.is_withdrawn else "--withdraw"
        raise UsageError(f"{name} has no earlier published build. Use {other}. {_SEE_BUILDS}")
    if not stored.is_servable(build):
        raise UsageError(
            f"The build {to} was blocked or partial, so it cannot be put in service. {_SEE_BUILDS}"
        )
    if (to, "published") == (current, stored.status):
        raise UsageError(f"The build {to} is in service already.")
    if contract.clean not in build.files or not stored.has_tables(build) or home.build_harm(build):
        raise UsageError(
            f"The tables of the build {build.build_id} are no longer whole: they were pruned by keep_builds, "
            f"damaged, or replaced before builds were kept. Choose another with --to, or use --withdraw. {_SEE_BUILDS}"
        )
    return build


def previous_build(contract: Contract, stored: StoredPartition) -> Build | None:
    """Find the published build that was in service before the current one.

    Any that a person has rolled back from is passed over. So is the build that a blocked partition still serves,
    if it has the very rows that a new rule then blocked.
    """
    distrusted, served = stored.rolled_back_from, stored.serving(contract.clean)
    if served and stored.status == "blocked" and served.inputs.source == stored.current.inputs.source:
        distrusted.add(served.build_id)
    build = stored.build(stored.current.previous)
    while build and not (stored.is_servable(build) and build.build_id not in distrusted):
        build = stored.build(build.previous)
    return build
