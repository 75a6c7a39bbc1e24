"""Put a partition's newest build in service: end its hold, or let it through a check that only doubts it."""

from contextlib import suppress
from datetime import UTC, datetime

from cityflow_dq.actions.common import commit_action, require_reason, require_sound_dataset
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.errors import SourceError, UsageError
from cityflow_dq.partitions import Partition, label
from cityflow_dq.pipeline.across import checks_across
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.pipeline.periods import stored_partition
from cityflow_dq.pipeline.reasons import Cause
from cityflow_dq.pipeline.run import Run
from cityflow_dq.results import Report
from cityflow_dq.sql import connect
from cityflow_dq.store.records import Build, Change, Pointer, StoredRelease
from cityflow_dq.store.state import State, StoredPartition
from cityflow_dq.wording import counted

_NOTHING_NEWER = "This is the very build that was taken out of service, since there is no newer one."


def release(dataset: Dataset, partition: Partition, reason: str, by: str) -> Report:
    """Release a partition, and give its report. A failure of the contract's own rules still needs a waiver."""
    reason, contract, name = require_reason(reason), dataset.contract, label(partition)
    seen = stored_partition(dataset, open_home(dataset).state(), partition)
    if seen.hold or seen.blocked_by:
        _build_new_inputs(dataset, partition)

    def decide(state: State) -> Change:
        stored = stored_partition(dataset, state, partition)
        build, blocked_by = stored.newest, stored.newest.blocked_by
        if not (seen.hold or seen.blocked_by):
            raise UsageError(f"{name} is neither held nor blocked, so there is nothing to release.")
        releasable = releasable_checks(contract, blocked_by)
        if rules := [check for check in blocked_by if check not in releasable]:
            raise UsageError(
                f"The newest build of {name.lower()} is blocked by {', '.join(rules)}, which a release does not "
                "let through. Put the source right, or add a waiver to the contract, and run it again."
            )
        if _is_worse(build, seen.newest):
            raise UsageError(
                f"{name} has just been built from new inputs, and that build is blocked by {', '.join(blocked_by)}. "
                "Look at it with `cityflow-dq explain`, and release it again if it is right."
            )
        if not is_whole(contract, stored) or dataset.home.build_harm(build):
            raise UsageError(
                f"The newest build of {name.lower()} lacks some of its tables. Run it with --force first."
            )
        require_sound_dataset(dataset, state, build, "Put the source right, or add a waiver to the contract.")
        at = datetime.now(UTC)
        record = StoredRelease(partition=partition, build_id=build.build_id, reason=reason, by=by, at=at)
        return Change(at=at, releases=[record], pointers={partition: Pointer.to(build)})

    report = commit_action(dataset, partition, decide)
    report.notes += [_NOTHING_NEWER] if report.build_id in seen.rolled_back_from else []
    return report


def describe_release(report: Report) -> str:
    rows = counted(report.rows_passed, "clean row")
    said = f"{label(report.partition)} is released: the build {report.build_id} is in service, with {rows}."
    return f"{said} {_NOTHING_NEWER}" if _NOTHING_NEWER in report.notes else said


def releasable_checks(contract: Contract, blocked_by: list[str]) -> set[str]:
    """Name the checks that a release may overrule: those that compare a build with other builds."""
    return checks_across(contract, blocked_by) | contract.history_checks


def is_whole(contract: Contract, stored: StoredPartition) -> bool:
    """Tell whether a partition's newest build has a table for every asset."""
    return set(contract.assets) <= stored.newest.tables.keys() and stored.newest.build_id not in stored.pruned


def _is_worse(build: Build, seen: Build) -> bool:
    """Tell whether a build raises a doubt that the person has not seen."""
    excused = set(seen.blocked_by)
    if build.inputs.source != seen.inputs.source:  # a live table that shrank may have grown a little since
        excused &= {builtin.ROWS_KEPT} if build.total_rows >= seen.total_rows else set()
    return not set(build.blocked_by) <= excused


def _build_new_inputs(dataset: Dataset, partition: Partition) -> None:
    """Build what the source has now, so that a release serves no rows that were since mended or ruled out."""
    with suppress(SourceError), Run(dataset) as run, connect(run.workspace.new_path()) as con:
        [plan] = run.plan(con, [partition])
        if (
            plan.refused
            and plan.unavailable
            and any(each.cause is not Cause.DAMAGED for each in plan.reasons)
        ):
            raise UsageError(
                f"{label(partition)} has newer inputs that cannot be built yet, so nothing was released: "
                f"{plan.unavailable.message.removesuffix('.')}."
            )
        list(run.execute(con, [plan]))
