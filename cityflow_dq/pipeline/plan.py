"""Decide, for each day, whether it is current, needs a build, or cannot have one. It is a pure function."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import partial

from cityflow_dq.checks.tables import TableCheck
from cityflow_dq.contract import Contract
from cityflow_dq.engine import CODE_VERSION
from cityflow_dq.engine.gate import problems_of
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.pipeline.holdings import (
    Holdings,
    held_twice,
    in_date_order,
    is_replaced,
    parts_fingerprint,
    source_fingerprint,
)
from cityflow_dq.pipeline.reasons import Cause, Reason
from cityflow_dq.quotes import unmarked
from cityflow_dq.results import Day, DayStatus, Decision, Fingerprints
from cityflow_dq.source.base import Unavailable
from cityflow_dq.store.records import DayState, StoredLedger

_CAUSES = {
    "source": Cause.SOURCE_CHANGED,
    "lookups": Cause.LOOKUP_CHANGED,
    "contract": Cause.CONTRACT_CHANGED,
    "waivers": Cause.WAIVERS_CHANGED,
    "code": Cause.CODE_CHANGED,
    "decisions": Cause.DECISIONS_CHANGED,
}


class HeldBack(Unavailable):
    """A day must wait for another dataset, which is blocked."""


@dataclass(frozen=True)
class Facts:
    """Everything that a plan depends on."""

    holdings: Holdings
    states: Mapping[Day, DayState]
    today: date
    lookups: str = ""  # their fingerprint
    same_lookup_rows: Collection[
        Day
    ] = ()  # days for which the lookups differ only in rows that they do not use
    decisions: Mapping[Day, Sequence[Decision]] = field(default_factory=dict)
    damage: Mapping[Day, Mapping[str, str]] = field(default_factory=dict)
    held_back: Mapping[Day, str] = field(default_factory=dict)  # by a blocked day of another dataset
    last_republished: datetime | None = None  # when any day last replaced its clean rows

    @property
    def contract(self) -> Contract:
        return self.holdings.contract

    def fingerprints(self, day: Day, source: str) -> Fingerprints:
        """Fingerprint what a build of the day would be made from."""
        waivers, decisions = self.contract.waivers_for(day, self.today), self.decisions.get(day)
        return Fingerprints(
            source=source,
            lookups=self.lookups,
            contract=self.contract.fingerprint,
            waivers=fingerprint({name: str(waiver) for name, waiver in waivers.items()}) if waivers else "",
            code=CODE_VERSION,
            decisions=fingerprint([each.model_dump(exclude={"cells"}) for each in decisions])
            if decisions
            else "",
        )


@dataclass(slots=True)  # a frozen one is far slower to make, and `status` makes two for every day
class DayPlan:
    """What a run would do with one day."""

    day: Day
    state: DayState | None
    reasons: list[Reason] = field(default_factory=list)  # why it needs a build; none when it is current
    unavailable: Unavailable | None = None  # why it cannot have one
    assets: tuple[str, ...] = ()  # those that the build is to publish
    ledgers: list[StoredLedger] = field(default_factory=list)
    fingerprints: Fingerprints | None = None
    decisions: Sequence[Decision] = ()
    from_stored_raw: bool = False  # its rows are in the home already, so the source is not read again
    forced: bool = False
    refused: bool = False  # it has rows waiting, and is unavailable until a person acts
    empty: bool = False  # it has no rows, and needs none

    @property
    def messages(self) -> list[str]:
        """The reasons, in words."""
        return list(map(str, self.reasons))

    @property
    def status(self) -> DayStatus:
        if self.state is None:
            return "empty" if self.empty else "missing"
        return "stale" if self.reasons else self.state.status

    @property
    def needs_build(self) -> bool:
        return bool(self.reasons) and self.unavailable is None


def plan(
    facts: Facts, days: Collection[Day], assets: Collection[str] | None = None, *, force: bool = False
) -> list[DayPlan]:
    """Plan `days`, in date order, for `assets` or for all."""
    wanted = _with_upstream(facts.contract, assets)
    asked = (DayPlan(day, facts.states.get(day), assets=wanted, forced=force) for day in in_date_order(days))
    return [_unless_held(facts, _plan_day(facts, each)) for each in asked]


def _with_upstream(contract: Contract, assets: Collection[str] | None) -> tuple[str, ...]:
    """Add the assets that must be published for these to be. Clean and quarantine only come together."""
    if assets is None:
        return contract.assets
    needed = {contract.raw, *assets}
    if len(needed & set(contract.assets)) > 1:
        needed |= {contract.clean, contract.quarantine}
    return tuple(asset for asset in contract.assets if asset in needed)


def _plan_day(facts: Facts, asked: DayPlan) -> DayPlan:
    holdings, day, state = facts.holdings, asked.day, asked.state
    if conflict := holdings.conflicts_by_day.get(day):
        return _refuse(asked, [Reason(Cause.HELD_TWICE, conflict)], conflict)
    if part := holdings.unread_by_day.get(day):
        return replace(
            asked, reasons=[Reason(Cause.PART_UNREAD, part.name) if state else Reason(Cause.NEVER_BUILT)]
        )
    # A day that has vanished from its part still belongs to that part.
    former = [holdings.ledgers[name] for name in (state.sources if state else ()) if name in holdings.ledgers]
    ledgers = holdings.ledgers_by_day.get(day) or former
    ledgers = [*ledgers, *(each for each in former if each.findings.problems and each not in ledgers)]
    if twice := held_twice(ledgers, day):
        return _refuse(asked, [Reason(Cause.HELD_TWICE, twice)], twice)
    if (ledgers or _has_no_rows(facts, day)) and not _lacks_a_part(holdings, asked, ledgers):
        planned = _from_ledgers(facts, asked, ledgers)
    else:
        planned = _without_source(facts, asked, ledgers)
    if planned.reasons and (
        suspects := [each for each in holdings.unreadable_undated if each not in ledgers]
    ):
        # Nothing says which days an unreadable part without a date holds, so none is built past it.
        return _from_ledgers(facts, asked, [*ledgers, *suspects])
    return planned


def _has_no_rows(facts: Facts, day: Day) -> bool:
    """Tell whether a day that no part covers is known to have no rows, and is not just waiting for its part."""
    holdings = facts.holdings
    if holdings.error or holdings.is_table:
        return not holdings.error
    if not (day and day < facts.today and facts.contract.may_be_empty(day)):
        return False
    if day in holdings.listing.unavailable:
        return "any" not in facts.contract.empty_days and any(part.day for part in holdings.listing.files)
    return True


def _from_ledgers(facts: Facts, asked: DayPlan, ledgers: list[StoredLedger]) -> DayPlan:
    contract, day, state = facts.contract, asked.day, asked.state
    ledgers = sorted(ledgers, key=lambda ledger: ledger.name)
    now = facts.fingerprints(day, source_fingerprint(ledgers, day))
    empty = contract.may_be_empty(day) and not any(
        each.rows_on(day) or each.findings.problems for each in ledgers
    )
    planned = partial(
        DayPlan,
        day,
        state,
        ledgers=ledgers,
        fingerprints=now,
        decisions=facts.decisions.get(day, ()),
        forced=asked.forced,
        empty=empty,
    )
    if state is None:
        return planned(reasons=[Reason(Cause.NEVER_BUILT)], assets=asked.assets)
    assets, damage = asked.assets, facts.damage.get(day, {})
    if not (reasons := _changes(facts, state, now, ledgers)):
        if unbuilt := [asset for asset in assets if asset in state.pending]:
            reasons = [Reason(Cause.ASSETS_PENDING, ", ".join(unbuilt))]
        # What is current is rebuilt along with the rest, so that a day stays one build's.
        assets = tuple(each for each in contract.assets if each in assets or each not in state.pending)
    own = (harm for name, harm in damage.items() if state.files[name].build_id == state.build_id)
    reasons += [Reason(Cause.DAMAGED, harm) for harm in own]
    origin = state.raw_origin
    reusable = origin is not None and (origin.source, origin.reading) == (
        now.source,
        contract.reading_fingerprint,
    )
    return planned(
        reasons=reasons or ([Reason(Cause.FORCED)] if asked.forced else []),
        assets=assets,
        from_stored_raw=reusable and contract.raw not in damage and not asked.forced,
    )


def _changes(facts: Facts, state: DayState, now: Fingerprints, ledgers: list[StoredLedger]) -> list[Reason]:
    before = state.inputs
    if state.rejects_source and (
        before.source == now.source or state.held_parts == parts_fingerprint(ledgers)
    ):
        return []  # a new column, rule, lookup or release must not bring those rows back
    old, new = vars(before), vars(now)
    changed = {key: Reason(cause) for key, cause in _CAUSES.items() if old[key] != new[key]}
    if state.day in facts.same_lookup_rows:
        changed.pop("lookups", None)
    if not changed:
        return [Reason(Cause.OTHER_DAYS_REBUILT)] if _may_be_freed(facts, state) else []
    if "contract" in changed and state.reading != facts.contract.reading_fingerprint:
        changed.pop("source", None)  # the rows may only be read differently
    elif "source" in changed and (problems := problems_of(ledgers)):
        changed["source"] = Reason(Cause.UNREADABLE, unmarked(problems[0]))
    elif "source" in changed and not any(ledger.rows_on(state.day) for ledger in ledgers):
        changed["source"] = Reason(Cause.ROWS_VANISHED, ledgers[0].name if ledgers else "the source")
    return list(changed.values())


def _may_be_freed(facts: Facts, state: DayState) -> bool:
    """Tell whether a check on the whole dataset blocked the day over rows that may since have been replaced."""
    checks = (facts.contract.checks.get(name) for name in state.blocked_by)
    by_others = any(isinstance(check, TableCheck) and check.scope == "dataset" for check in checks)
    return by_others and facts.last_republished is not None and facts.last_republished > state.checked_at


def _lacks_a_part(holdings: Holdings, asked: DayPlan, ledgers: list[StoredLedger]) -> bool:
    """Tell whether a part that held some of the day's rows has gone, with no other in its place."""
    if (state := asked.state) is None or (asked.forced and ledgers):
        return False
    gone = [holdings.stored[n] for n in state.sources if n in holdings.stored and n not in holdings.present]
    # Of a part that had turned unreadable, only the day's raw rows still tell that it held some.
    readers = [each.name for each in state.raw_origin.sources] if gone and state.raw_origin else []
    new = [ledger for ledger in ledgers if ledger.name not in state.sources] if gone else []
    return any(
        (each.rows_on(asked.day) or (each.findings.problems and each.name in readers))
        and not is_replaced(each, new, asked.day)
        for each in gone
    )


def _without_source(facts: Facts, asked: DayPlan, present: list[StoredLedger]) -> DayPlan:
    """Plan a day whose parts are not all there. A changed rule can still be applied to its stored raw rows."""
    holdings, day, state = facts.holdings, asked.day, asked.state
    known = {
        name: holdings.stored[name] for name in (state.sources if state else ()) if name in holdings.stored
    }
    ledgers = list((known | {each.name: each for each in present}).values())
    kept = replace(asked, reasons=[] if state else [Reason(Cause.NEVER_BUILT)])
    if ledgers:
        kept = _from_ledgers(facts, replace(asked, forced=False), ledgers)
    if kept.reasons and kept.from_stored_raw:
        return kept
    if (
        state is None
        and not holdings.error
        and facts.contract.may_be_empty(day)
        and day
        and day >= facts.today
    ):
        return replace(
            kept, empty=True, unavailable=Unavailable("It has no rows yet, and may have none.", True)
        )
    gone = [each.name for each in ledgers if each.name not in holdings.present]
    message = holdings.error or f"No file in {holdings.place} covers the day. Check the day and --source."
    if gone and not holdings.error:
        lost = Reason(Cause.PART_LOST, gone[0])
        if present:
            advice = f"{lost}. Put the file back, or rebuild without it with --force."
            return _refuse(kept, [*kept.reasons, lost], advice)
        message = f"{lost}. Put the file back."
        if gone[0] in holdings.deleted and not (state and state.status == "withdrawn"):
            kept = replace(kept, reasons=[*kept.reasons, lost])
    why = holdings.listing.unavailable.get(day) if day else None
    return replace(kept, unavailable=why or Unavailable(message, waiting=False))


def _unless_held(facts: Facts, planned: DayPlan) -> DayPlan:
    """Keep a day from being built past a blocked upstream day, or past a rollback that still holds."""
    if not planned.needs_build:
        return planned
    if upstream := facts.held_back.get(planned.day):
        reason = Reason(Cause.UPSTREAM_BLOCKED, upstream)
        why = HeldBack(str(reason), waiting=False)
        return replace(planned, reasons=[*planned.reasons, reason], unavailable=why, refused=True)
    state, only_damaged = planned.state, all(reason.cause is Cause.DAMAGED for reason in planned.reasons)
    if state and state.rollback and only_damaged and not planned.forced:
        advice = f"{planned.reasons[0]}, and a rebuild would undo the day's rollback. Roll back again, or give --force."
        return _refuse(planned, planned.reasons, advice)
    return planned


def _refuse(planned: DayPlan, reasons: list[Reason], message: str) -> DayPlan:
    return replace(planned, reasons=reasons, unavailable=Unavailable(message, waiting=False), refused=True)
