"""Why a partition needs a build, or could get another verdict although its rows and its contract are the same."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, unique

from cityflow_dq.checks.calendar import CalendarCheck
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine.evaluate import dataset_checks
from cityflow_dq.engine.gate import counting_strays
from cityflow_dq.engine.judge import judge
from cityflow_dq.engine.ledger import Ledger, share_of_strays
from cityflow_dq.pipeline.snapshot import Snapshot
from cityflow_dq.results import Measurement
from cityflow_dq.store.records import Build
from cityflow_dq.store.state import State


@unique
class Cause(Enum):
    """What makes a partition stale or missing, in words. A reason's detail goes between the braces."""

    NEVER_BUILT = "it has not been built yet"
    PART_UNREAD = "{part} is new or has changed"
    SOURCE_CHANGED = "its source rows changed"
    ROWS_VANISHED = "its rows have vanished from {part}"
    UNREADABLE = "{problem}"
    STRAYS_CHANGED = "its files have {more_or_fewer} strays than before"
    MONTH_MENDED = "the files of its month now pass {check}"
    LOOKUP_CHANGED = "a lookup changed"
    CONTRACT_CHANGED = "the contract changed"
    READING_CHANGED = "the contract now reads the source differently"
    WAIVERS_CHANGED = "a waiver was added, changed or has expired"
    DECISIONS_CHANGED = "a decision on its rows was made or undone"
    CODE_CHANGED = "CityFlow DQ's way of building a partition changed"
    ASSETS_PENDING = "not built yet: {assets}"
    OTHERS_REBUILT = "other {length}s have been rebuilt since it was blocked"
    CHANGE_EXPECTED = "what {check} found has been acknowledged as expected"
    DAMAGED = "{harm}"
    FORCED = "it was forced"
    HELD_TWICE = "{conflict}"
    PART_LOST = "{part} is no longer in the source; what was published from it is kept"
    UPSTREAM_BLOCKED = "held back, since {why}"


@dataclass(frozen=True)
class Reason:
    """A cause, and the file, partition or problem that it concerns. Code goes by the cause, never by the words."""

    cause: Cause
    detail: str = ""

    def __str__(self) -> str:
        return re.sub(r"\{\w+\}", lambda _: self.detail, self.cause.value)


def reasons_to_retry(
    snapshot: Snapshot, state: State, replaced_at: datetime | None, build: Build, ledgers: Sequence[Ledger]
) -> list[Reason]:
    """Say why a build could get another verdict now. `replaced_at` is when any clean rows were last replaced."""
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
