"""Decide, for each partition, whether it is current, needs a build, or cannot have one.

`plan_partitions` is a pure function, and the one definition of a partition's status.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property
from itertools import pairwise

from cityflow_dq.contract import Contract
from cityflow_dq.days import days_between, month_end
from cityflow_dq.engine import CODE_VERSION
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.partitions import Partition, day_of
from cityflow_dq.pipeline.reasons import Cause, Reason, reasons_to_retry
from cityflow_dq.pipeline.snapshot import (
    Snapshot,
    checksums_fingerprint,
    held_twice,
    is_replaced,
    source_fingerprint,
    unreadable_parts,
)
from cityflow_dq.results import DayStatus, Fingerprints
from cityflow_dq.source.base import Unavailable
from cityflow_dq.store.builds import parsing_fingerprint
from cityflow_dq.store.ledgers import StoredLedger
from cityflow_dq.store.records import Build
from cityflow_dq.store.state import State, StoredPartition

_CAUSES = {
    "source": Cause.SOURCE_CHANGED,
    "lookups": Cause.LOOKUP_CHANGED,
    "contract": Cause.CONTRACT_CHANGED,
    "waivers": Cause.WAIVERS_CHANGED,
    "code": Cause.CODE_CHANGED,
    "decisions": Cause.DECISIONS_CHANGED,
}


class HeldBack(Unavailable):
    """A partition must wait for another dataset, which is blocked."""


@dataclass(frozen=True)
class PlanInputs:
    """Everything that a plan depends on."""

    snapshot: Snapshot
    state: State
    today: date
    lookups: str = ""  # their fingerprint
    same_lookup_rows: Collection[str] = ()  # the builds for which the lookups differ only in unused rows
    damage: Mapping[Partition, Mapping[str, str]] = field(default_factory=dict)
    held_back: Mapping[Partition, str] = field(default_factory=dict)  # by another dataset's blocked partition
    expired_lookups: Mapping[Partition, str] = field(default_factory=dict)  # which lookup has expired

    @property
    def contract(self) -> Contract:
        return self.snapshot.contract

    @cached_property
    def last_replaced_at(self) -> datetime | None:
        """When a partition's clean rows were last replaced. Without stored rows, when its source rows changed."""
        if not self.contract.store_rows:
            pairs = (pair for each in self.state.partitions.values() for pair in pairwise(each.builds))
            return max(
                (new.checked_at for old, new in pairs if new.inputs.source != old.inputs.source), default=None
            )
        return max(filter(None, (each.replaced_at for each in self.state.partitions.values())), default=None)

    @cached_property
    def parsing(self) -> str:
        return parsing_fingerprint(self.contract.meanings())

    def fingerprints(self, partition: Partition, source: str) -> Fingerprints:
        """Fingerprint what a build of the partition would be made from."""
        waivers = self.contract.waivers_for(partition, self.today)
        return Fingerprints(
            source=source,
            lookups=self.lookups,
            contract=self.contract.fingerprint,
            waivers=fingerprint({name: str(waiver) for name, waiver in waivers.items()}) if waivers else "",
            code=CODE_VERSION,
            decisions=self.state.decisions.get(partition, ""),
        )


@dataclass(slots=True)  # a frozen one is far slower to make, and `status` makes one for every partition
class Plan:
    """What a run would do with one partition."""

    partition: Partition
    stored: StoredPartition | None
    reasons: list[Reason] = field(default_factory=list)  # why it needs a build; none when it is current
    unavailable: Unavailable | None = None  # why it cannot have one
    assets: tuple[str, ...] = ()  # those that the build is to publish
    ledgers: list[StoredLedger] = field(default_factory=list)
    inputs: Fingerprints | None = None
    raw_from: Build | None = None  # a stored build with the same raw rows, to be read in place of the source
    forced: bool = False
    refused: bool = False  # it has rows, but cannot be built until a person acts
    empty: bool = False  # it has no rows, and needs none

    @property
    def messages(self) -> list[str]:
        """The reasons, in words."""
        return list(map(str, self.reasons))

    @property
    def status(self) -> DayStatus:
        if self.stored is None:
            return "empty" if self.empty else "missing"
        return "stale" if self.reasons and not self.stored.is_withdrawn else self.stored.status

    @property
    def needs_build(self) -> bool:
        return bool(self.reasons) and self.unavailable is None


def plan_partitions(
    given: PlanInputs,
    partitions: Collection[Partition],
    assets: Collection[str] | None = None,
    *,
    force: bool = False,
) -> list[Plan]:
    """Plan some partitions, in time order, for `assets` or for all."""
    wanted, plans = _with_upstream(given.contract, assets), []
    for partition in sorted(set(partitions)):
        stored = given.state.partitions.get(partition)
        # A build that waits has every asset, so that a release can put it in service.
        own = given.contract.assets if stored and stored.hold else wanted
        asked = Plan(partition, stored, assets=own, forced=force)
        plans.append(_unless_held_back(given, _plan_partition(given, asked)))
    return plans


def _with_upstream(contract: Contract, assets: Collection[str] | None) -> tuple[str, ...]:
    """Add the assets that must be published for these to be. Clean and quarantine only come together."""
    if assets is None:
        return contract.assets
    needed = {contract.raw, *assets}
    if len(needed & set(contract.assets)) > 1:
        needed |= {contract.clean, contract.quarantine}
    return tuple(asset for asset in contract.assets if asset in needed)


def _plan_partition(given: PlanInputs, asked: Plan) -> Plan:
    snapshot, partition, stored = given.snapshot, asked.partition, asked.stored
    if stored and stored.expired and not asked.forced:
        return asked
    if conflict := snapshot.conflicts_by_partition.get(partition):
        return _refuse(asked, [Reason(Cause.HELD_TWICE, conflict)], conflict)
    if part := snapshot.unread_by_partition.get(partition):
        return replace(
            asked, reasons=[Reason(Cause.PART_UNREAD, part.name) if stored else Reason(Cause.NEVER_BUILT)]
        )
    # A partition that has vanished from its part still belongs to that part.
    own = snapshot.parts_of(stored.newest) if stored else {}
    former = [snapshot.ledgers[name] for name in own if name in snapshot.ledgers]
    ledgers = snapshot.ledgers_by_partition.get(partition) or former
    ledgers = [*ledgers, *(each for each in former if each.findings.problems and each not in ledgers)]
    if twice := held_twice(ledgers, partition):
        return _refuse(asked, [Reason(Cause.HELD_TWICE, twice)], twice)
    if (ledgers or _has_no_rows(given, partition)) and not _lacks_a_part(given, asked, own, ledgers):
        planned = _from_ledgers(given, asked, ledgers)
    else:
        planned = _without_source(given, asked, own, ledgers)
    suspects = [each for each in snapshot.unreadable_undated if each not in ledgers]
    if planned.reasons and suspects:
        # An unreadable part without a date could hold rows of any partition, so it blocks them all.
        return _from_ledgers(given, asked, [*ledgers, *suspects])
    if not stored and not asked.forced and (why := _why_incomplete(given, partition, ledgers)):
        return replace(planned, unavailable=Unavailable(why, waiting=True))
    return planned


def _has_no_rows(given: PlanInputs, partition: Partition) -> bool:
    """Tell whether a partition that no part covers is known to have no rows, and is not just waiting for its part."""
    snapshot, contract = given.snapshot, given.contract
    if snapshot.error or snapshot.is_table:
        return not snapshot.error
    if not (
        partition and contract.allows_no_rows(partition) and contract.grain.days(partition)[1] < given.today
    ):
        return False
    if day_of(partition) in snapshot.listing.unavailable:
        return "any" not in contract.empty_days and any(part.day for part in snapshot.listing.files)
    return True


def _why_incomplete(given: PlanInputs, partition: Partition, ledgers: list[StoredLedger]) -> str | None:
    """Say why a week or a month must wait for a file that is named for its last days, and is not due yet."""
    contract = given.contract
    if contract.grain.length not in ("week", "month") or given.snapshot.is_table:
        return None
    ends = [each.day or month_end(each.month) for each in ledgers if each.month]
    expected = [
        day for day in days_between(*contract.grain.days(partition)) if not contract.may_be_empty(day)
    ]
    if not (ends and expected) or max(ends) >= expected[-1]:
        return None
    last_day = expected[-1] if any(each.day for each in ledgers) else month_end(expected[-1])
    if given.today >= (due_on := contract.source.due(last_day)):
        return None
    return f"The {contract.partition} is not complete yet: its last file is expected by {due_on}."


def _from_ledgers(given: PlanInputs, asked: Plan, ledgers: list[StoredLedger]) -> Plan:
    """Plan a partition by comparing its parts' ledgers, and its other inputs, with its newest build."""
    contract, partition, stored = given.contract, asked.partition, asked.stored
    ledgers = sorted(ledgers, key=lambda ledger: ledger.name)
    now = given.fingerprints(partition, source_fingerprint(ledgers, partition))
    has_content = any(partition in each.partitions or each.findings.problems for each in ledgers)
    planned = Plan(partition, stored, assets=asked.assets, ledgers=ledgers, inputs=now, forced=asked.forced)
    planned.empty = not has_content and contract.allows_no_rows(partition)
    if stored is None:
        planned.reasons = [Reason(Cause.NEVER_BUILT)]
        return planned
    newest, damage = stored.newest, given.damage.get(partition, {})
    planned.reasons = _changes(given, newest, now, ledgers)
    if not planned.reasons and (unbuilt := [name for name in newest.pending if name in asked.assets]):
        planned.reasons = [Reason(Cause.ASSETS_PENDING, ", ".join(unbuilt))]
    if not planned.reasons or planned.reasons[0].cause is Cause.ASSETS_PENDING:
        # Rebuild the current assets too, so that all of a partition's tables come from one build.
        planned.assets = tuple(a for a in contract.assets if a in asked.assets or a not in newest.pending)
    current = stored.pointer.current
    harms = (harm for name, harm in damage.items() if stored.pointer.serves.get(name, current) == current)
    planned.reasons += [Reason(Cause.DAMAGED, harm) for harm in harms]
    if asked.forced:
        planned.reasons = planned.reasons or [Reason(Cause.FORCED)]
    elif planned.reasons and contract.raw not in damage:
        reading = contract.reading_fingerprint
        same = (each for each in with_raw_rows(contract, stored) if each.inputs.source == now.source)
        planned.raw_from = next((each for each in same if each.reading == reading), None)
    return planned


def with_raw_rows(contract: Contract, stored: StoredPartition) -> list[Build]:
    """List a partition's builds that still have their raw rows, the newest first."""
    return [
        each for each in reversed(stored.builds) if contract.raw in each.files and stored.has_tables(each)
    ]


def _changes(given: PlanInputs, build: Build, now: Fingerprints, ledgers: list[StoredLedger]) -> list[Reason]:
    """List how the inputs differ from those of a partition's newest build."""
    old, new = vars(build.inputs), vars(now)
    changed = (
        {key: Reason(cause) for key, cause in _CAUSES.items() if old[key] != new[key]} if old != new else {}
    )
    if build.build_id in given.same_lookup_rows:
        changed.pop("lookups", None)
    if not changed:
        return reasons_to_retry(given.snapshot, given.state, given.last_replaced_at, build, ledgers)
    if "contract" in changed and build.reading != given.contract.reading_fingerprint:
        changed.pop("source", None)  # the rows may only be read differently
    elif "source" in changed and (problems := unreadable_parts(ledgers)):
        changed["source"] = Reason(Cause.UNREADABLE, problems[0])
    elif "source" in changed and not any(ledger.rows_in(build.partition) for ledger in ledgers):
        changed["source"] = Reason(Cause.ROWS_VANISHED, ledgers[0].name if ledgers else "the source")
    return list(changed.values())


def _lacks_a_part(
    given: PlanInputs, asked: Plan, own: Mapping[str, StoredLedger], ledgers: list[StoredLedger]
) -> bool:
    """Tell whether a part that held some of the partition's rows has gone, with no other in its place."""
    gone = [ledger for name, ledger in own.items() if name not in given.snapshot.present]
    if not (gone and asked.stored) or (asked.forced and ledgers):
        return False
    # An unreadable part's ledger counts no rows, so ask whether the stored raw rows came from it.
    raw = asked.stored.serving(given.contract.raw)
    new = [ledger for ledger in ledgers if ledger.name not in own]
    return any(
        (each.rows_in(asked.partition) or (each.findings.problems and raw and each.name in raw.parts))
        and not is_replaced(each, new, asked.partition)
        for each in gone
    )


def _without_source(
    given: PlanInputs, asked: Plan, own: Mapping[str, StoredLedger], present: list[StoredLedger]
) -> Plan:
    """Plan a partition whose parts are not all there. A changed contract still applies to its stored raw rows."""
    snapshot, contract, partition, stored = given.snapshot, given.contract, asked.partition, asked.stored
    ledgers = list({**own, **{each.name: each for each in present}}.values())
    kept = replace(asked, reasons=[] if stored else [Reason(Cause.NEVER_BUILT)])
    if ledgers:
        kept = _from_ledgers(given, replace(asked, forced=False), ledgers)
    if stored and kept.reasons and not kept.raw_from:
        kept.raw_from = _raw_rows_to_conform(given, kept, stored)
    if kept.reasons and kept.raw_from:
        return kept
    absent = [each for each in ledgers if each.name not in snapshot.present]
    if absent and all(each.has_erased_rows for each in absent) and not (kept.reasons or asked.forced):
        return kept  # the home itself has deleted those copies
    is_current_period = bool(partition) and contract.grain.days(partition)[1] >= given.today
    if not (stored or snapshot.error) and is_current_period and contract.allows_no_rows(partition):
        return replace(
            kept, empty=True, unavailable=Unavailable("It has no rows yet, and may have none.", True)
        )
    gone = [each.name for each in absent]
    noun = contract.partition
    message = (
        snapshot.error or f"No file in {snapshot.place} covers the {noun}. Check the {noun} and --source."
    )
    if gone and not snapshot.error:
        lost = Reason(Cause.PART_LOST, gone[0])
        if present:
            advice = f"{lost}. Put the file back, or rebuild without it with --force."
            return _refuse(kept, [*kept.reasons, lost], advice)
        message = f"{lost}. Put the file back."
        if gone[0] in snapshot.deleted and not (stored and stored.is_withdrawn):
            kept = replace(kept, reasons=[*kept.reasons, lost])
    why = snapshot.listing.unavailable.get(day) if (day := day_of(partition)) else None
    return replace(kept, unavailable=why or Unavailable(message, waiting=False))


def _raw_rows_to_conform(given: PlanInputs, planned: Plan, stored: StoredPartition) -> Build | None:
    """Find a build of the same files whose raw rows can be converted to renamed or widened columns."""
    if not planned.inputs or given.contract.raw in given.damage.get(planned.partition, {}):
        return None
    checksums = checksums_fingerprint(planned.ledgers)
    for build in with_raw_rows(given.contract, stored):
        is_same = build.inputs.source == planned.inputs.source or (
            build.checksums == checksums and build.reading != given.contract.reading_fingerprint
        )
        if is_same and build.parsing == given.parsing:
            return build
    return None


def _unless_held_back(given: PlanInputs, planned: Plan) -> Plan:
    """Refuse a build if its lookup rows have expired, its upstream is blocked, or a held build is damaged."""
    if not planned.needs_build:
        return planned
    if (lookup := given.expired_lookups.get(planned.partition)) and not planned.forced:
        reasons = [reason for reason in planned.reasons if reason.cause is not Cause.LOOKUP_CHANGED]
        lost = Unavailable(f"The rows of the lookup {lookup} for its period have expired.", waiting=False)
        return replace(planned, reasons=reasons, unavailable=lost if reasons else None)
    if upstream := given.held_back.get(planned.partition):
        reason = Reason(Cause.UPSTREAM_BLOCKED, upstream)
        why = HeldBack(str(reason), waiting=False)
        return replace(planned, reasons=[*planned.reasons, reason], unavailable=why, refused=True)
    only_damaged = all(reason.cause is Cause.DAMAGED for reason in planned.reasons)
    if planned.stored and planned.stored.hold and only_damaged and not planned.forced:
        advice = f"{planned.reasons[0]}. If a run cannot restore it, roll back to another build or release the newest."
        return _refuse(planned, planned.reasons, advice)
    return planned


def _refuse(planned: Plan, reasons: list[Reason], message: str) -> Plan:
    return replace(planned, reasons=reasons, unavailable=Unavailable(message, waiting=False), refused=True)
