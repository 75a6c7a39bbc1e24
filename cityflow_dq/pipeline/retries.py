"""Find why a build could get another verdict now, although its rows and its contract are the same."""

from collections.abc import Sequence
from datetime import datetime

from cityflow_dq.checks.calendar import CalendarCheck
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine.evaluate import dataset_checks
from cityflow_dq.engine.gate import counting_strays
from cityflow_dq.engine.judge import judge
from cityflow_dq.engine.ledger import Ledger, share_of_strays
from cityflow_dq.pipeline.reasons import Cause, Reason
from cityflow_dq.pipeline.snapshot import Snapshot
from cityflow_dq.results import Measurement
from cityflow_dq.store.records import Build
from cityflow_dq.store.state import State


def reasons_to_retry(
    snapshot: Snapshot, state: State, replaced_at: datetime | None, build: Build, ledgers: Sequence[Ledger]
) -> list[Reason]:
    """Give the reason, if there is one. `replaced_at` is when any partition's clean rows were last replaced."""
    contract, strays = snapshot.contract, share_of_strays(ledgers, build.partition)
    if not (blocked_by := set(build.blocked_by)):
        is_too_many = strays > build.strays and _would_block(contract, build, strays)
        return [Reason(Cause.STRAYS_CHANGED, "more")] if is_too_many else []
    if strays < build.strays and blocked_by & {builtin.MIN_PASS_RATE, builtin.STRAY_ROWS}:
        return [Reason(Cause.STRAYS_CHANGED, "fewer")]
    for name in sorted(blocked_by):
        if isinstance(check := contract.checks.get(name), CalendarCheck):
            result = judge(contract, name, check.measure(snapshot.calendar(build.partition)))
            if result.status in ("pass", "warn"):
                return [Reason(Cause.MONTH_MENDED, name)]
    for ack in state.acks:
        name = contract.renames.get(ack.name, ack.name)
        if ack.expected and name in blocked_by and ack.at > build.checked_at:
            return [Reason(Cause.CHANGE_EXPECTED, name)]
    if replaced_at and replaced_at > build.checked_at and blocked_by & dataset_checks(contract).keys():
        return [Reason(Cause.OTHERS_REBUILT, contract.partition)]
    return []


def _would_block(contract: Contract, build: Build, strays: int) -> bool:
    alone = Measurement(failing_rows=build.total_rows - build.rows_passed, evaluated_rows=build.total_rows)
    return counting_strays(contract, alone, strays, build.total_rows) is not alone
