"""Decide, for each day, whether it is current, needs a build, or has no source."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property
from pathlib import Path

from cityflow_dq.checks.tables import TableCheck
from cityflow_dq.contract import Contract
from cityflow_dq.days import days_between, month_of, named_days
from cityflow_dq.engine import CODE_VERSION
from cityflow_dq.engine.gate import problems_of
from cityflow_dq.engine.lookup import LookupTable
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.pipeline.inventory import Inventory, is_replaced
from cityflow_dq.results import Day, DayStatus, Fingerprints
from cityflow_dq.source.base import Unavailable
from cityflow_dq.source.download import shown
from cityflow_dq.source.rows import Part
from cityflow_dq.store.records import DayState, StoredLedger

_CHANGED = {
    "source": "its source rows changed",
    "lookups": "a lookup changed",
    "contract": "the contract changed",
    "waivers": "a waiver was added, changed or has expired",
    "code": "CityFlow DQ's way of building a day changed",
}
NEVER_BUILT = "it has not been built yet"


@dataclass(frozen=True)
class DayPlan:
    day: Day
    state: DayState | None
    reasons: list[str] = field(default_factory=list)  # why it needs a build; none when it is current
    unavailable: Unavailable | None = None  # why it cannot have one
    assets: tuple[str, ...] = ()  # those that the build is to publish
    ledgers: list[StoredLedger] = field(default_factory=list)
    fingerprints: Fingerprints | None = None
    from_stored_raw: bool = False  # its rows are in the home already, so the source is not read again
    forced: bool = False
    held_twice: bool = False  # it is unavailable because two files hold its rows

    @property
    def messages(self) -> list[str]:
        """The reasons, in words."""
        return list(map(str, self.reasons))

    @property
    def status(self) -> DayStatus:
        if self.state is None:
            return "missing"
        return "stale" if self.reasons else self.state.status

    @property
    def needs_build(self) -> bool:
        return bool(self.reasons) and self.unavailable is None


def with_upstream(contract: Contract, assets: Collection[str] | None) -> tuple[str, ...]:
    """The assets that must be published for these to be. Clean and quarantine only ever come together."""
    if assets is None:
        return contract.assets
    needed = {contract.raw, *assets}
    if len(needed & set(contract.assets)) > 1:
        needed |= {contract.clean, contract.quarantine}
    return tuple(asset for asset in contract.assets if asset in needed)


def source_fingerprint(ledgers: Collection[StoredLedger], day: Day) -> str:
    """Of the day's rows, whichever files hold them and wherever in those they lie."""
    entries = [entry for ledger in ledgers for entry in ledger.days if entry.day == day]
    unknown = sorted({name for ledger in ledgers for name in ledger.findings.unknown_columns})
    rows, digest = sum(entry.rows for entry in entries), sum(entry.digest for entry in entries)
    return fingerprint(rows, digest, unknown, problems_of(list(ledgers)))


class Planner:
    """Plans from the ledgers that `sources` has at the moment of its making."""

    def __init__(self, sources: Inventory, lookups: Mapping[str, LookupTable]) -> None:
        self.sources, self.contract, self.index = sources, sources.dataset.contract, sources.index
        self.today = self.contract.now().date()
        self._lookups = fingerprint({name: table.digest for name, table in lookups.items()})
        self._ledgers: dict[Day, dict[str, StoredLedger]] = defaultdict(dict)
        self._listed = {file.name for file in sources.listing.files}
        self._unread: dict[Day, Part] = {}
        self._conflicts: dict[Day, str] = {}
        ledgers = sources.ledgers.values()
        self.unreadable_undated = [each for each in ledgers if each.findings.problems and not each.month]
        for ledger in ledgers:
            for day in self._days_of(ledger):
                self._ledgers[day][ledger.name] = ledger
        for file in sources.unread:
            self._unread |= dict.fromkeys(self._named(file), file)
        for file in sources.listing.files:
            if conflict := sources.listing.conflicts.get(file.name):
                late = sources.stored[file.name].days if file.name in sources.stored else []
                self._conflicts |= dict.fromkeys([*self._named(file), *(each.day for each in late)], conflict)

    def _named(self, file: Part) -> list[Day]:
        return list(named_days(file.month, file.day)) if self.contract.time_column else [None]

    def _days_of(self, ledger: StoredLedger) -> set[Day]:
        """The days that a file answers for, empty ones too."""
        if not self.contract.time_column:
            return {None}
        days = {entry.day for entry in ledger.days if entry.day}
        if not ledger.month:
            for month in {month_of(day) for day in days}:
                inside = [day for day in days if month_of(day) == month]
                days.update(days_between(min(inside), max(inside)))
        return {*days, *ledger.named_days}

    def known_days(self) -> list[Day]:
        """The days that are stored, or that the source has rows for or may have."""
        days = {*self.index.states(), *self._unread, *self._conflicts}
        for ledger in self.sources.ledgers.values():
            days.update(entry.day for entry in ledger.days)
            if ledger.findings.problems or not ledger.days:
                days.update(self._days_of(ledger))
        wanted = (day for day in days if day is None or self.contract.covers(day))
        return sorted(wanted, key=lambda day: day or date.min)

    def plan(
        self,
        days: Collection[Day],
        assets: Collection[str] | None = None,
        *,
        force: bool = False,
        thorough: bool = False,
    ) -> list[DayPlan]:
        """`thorough` reads the days' published files to find damage, and does not trust their sizes and times."""
        states, wanted = self.index.states(days), with_upstream(self.contract, assets)
        ordered = sorted(set(days), key=lambda day: day or date.min)
        return [
            self._plan(DayPlan(day, states.get(day), assets=wanted, forced=force), thorough)
            for day in ordered
        ]

    def _plan(self, plan: DayPlan, thorough: bool) -> DayPlan:
        day, state = plan.day, plan.state
        if conflict := self._conflicts.get(day):
            return _refused(plan, conflict)
        if file := self._unread.get(day):
            return replace(plan, reasons=[f"{file.name} is new or has changed" if state else NEVER_BUILT])
        # A day that has vanished from its file still belongs to that file.
        former = [self.sources.ledgers.get(name) for name in (state.sources if state else ())]
        ledgers = list(self._ledgers.get(day, {}).values()) or [ledger for ledger in former if ledger]
        ledgers += [
            ledger for ledger in former if ledger and ledger.findings.problems and ledger not in ledgers
        ]
        damage = self.index.damage(state, thorough=thorough) if state else {}
        if twice := _held_twice(ledgers, day):
            return _refused(plan, twice)
        whole = ledgers and not self._lacks_a_part(plan, ledgers)
        planned = self._from(plan, ledgers, damage) if whole else self._without_source(plan, ledgers, damage)
        if planned.reasons and (
            suspects := [each for each in self.unreadable_undated if each not in ledgers]
        ):
            # Nothing says which days an unreadable file without a date holds, so none is built past it.
            return self._from(plan, [*ledgers, *suspects], damage)
        return planned

    def _from(self, plan: DayPlan, ledgers: list[StoredLedger], damage: dict[str, str]) -> DayPlan:
        ledgers = sorted(ledgers, key=lambda ledger: ledger.name)
        now = self.fingerprints(plan.day, source_fingerprint(ledgers, plan.day))
        state, assets = plan.state, plan.assets
        if state is None:
            return replace(plan, ledgers=ledgers, fingerprints=now, reasons=[NEVER_BUILT])
        if not (reasons := self._changes(state, now, ledgers)):
            if unbuilt := [asset for asset in assets if asset in state.pending]:
                reasons = [f"not built yet: {', '.join(unbuilt)}"]
            # What is current is rebuilt along with the rest, so that a day stays one build's.
            assets = tuple(
                each for each in self.contract.assets if each in assets or each not in state.pending
            )
        reasons += [harm for name, harm in damage.items() if state.files[name].build_id == state.build_id]
        origin, reading = state.raw_origin, self.contract.reading_fingerprint
        reusable = origin is not None and (origin.source, origin.reading) == (now.source, reading)
        return DayPlan(
            plan.day,
            state,
            reasons or (["it was forced"] if plan.forced else []),
            assets=assets,
            ledgers=ledgers,
            fingerprints=now,
            from_stored_raw=reusable and self.contract.raw not in damage and not plan.forced,
            forced=plan.forced,
        )

    def _changes(self, state: DayState, now: Fingerprints, ledgers: list[StoredLedger]) -> list[str]:
        if state.fingerprints == now:
            return ["other days have been rebuilt since it was blocked"] if self._may_be_freed(state) else []
        changed = {
            key: text
            for key, text in _CHANGED.items()
            if getattr(state.fingerprints, key) != getattr(now, key)
        }
        if state.reading != self.contract.reading_fingerprint:
            changed.pop("source", None)  # the rows may only be read differently
        elif "source" in changed and (problems := problems_of(ledgers)):
            changed["source"] = problems[0]
        elif "source" in changed and not any(ledger.rows_on(state.day) for ledger in ledgers):
            changed["source"] = f"its rows have vanished from {ledgers[0].name}"
        return list(changed.values())

    def _may_be_freed(self, state: DayState) -> bool:
        """A check on the whole dataset may have blocked the day over rows that have since been replaced."""
        checks = (self.contract.checks.get(name) for name in state.blocked_by)
        by_others = any(isinstance(check, TableCheck) and check.scope == "dataset" for check in checks)
        return by_others and any(time > state.checked_at for time in self._republished_at)

    @cached_property
    def _republished_at(self) -> list[datetime]:
        return [state.checked_at for state in self.index.states().values() if state.republished]

    def fingerprints(self, day: Day, source: str) -> Fingerprints:
        waivers = self.contract.waivers_for(day, self.today)
        return Fingerprints(
            source=source,
            lookups=self._lookups,
            contract=self.contract.fingerprint,
            waivers=fingerprint({name: str(waiver) for name, waiver in waivers.items()}) if waivers else "",
            code=CODE_VERSION,
        )

    def _lacks_a_part(self, plan: DayPlan, ledgers: list[StoredLedger]) -> bool:
        """Whether a file that held some of the day's rows has gone, with no other in its place."""
        if plan.state is None or plan.forced:
            return False
        state, stored = plan.state, self.sources.stored
        gone = [stored[name] for name in state.sources if name in stored and name not in self._listed]
        # Of a file that had turned unreadable, only the day's raw rows still tell that it held some.
        readers = [each.name for each in state.raw_origin.sources] if gone and state.raw_origin else []
        new = [ledger for ledger in ledgers if ledger.name not in state.sources] if gone else []
        return any(
            (each.rows_on(plan.day) or (each.findings.problems and each.name in readers))
            and not is_replaced(each, new, plan.day)
            for each in gone
        )

    def _without_source(self, plan: DayPlan, present: list[StoredLedger], damage: dict[str, str]) -> DayPlan:
        """A stored day outlives its files: a changed rule can still be applied to its raw rows."""
        sources = self.sources
        names = [name for name in (plan.state.sources if plan.state else ()) if name in sources.stored]
        stored = list(
            ({name: sources.stored[name] for name in names} | {each.name: each for each in present}).values()
        )
        kept = replace(plan, reasons=[] if plan.state else [NEVER_BUILT])
        if stored:
            kept = self._from(replace(plan, forced=False), stored, damage)
        if kept.reasons and kept.from_stored_raw:
            return kept
        message = (
            f"No file in {shown(sources.dataset.source_place)} covers the day. Check the day and --source."
        )
        reasons, gone = kept.reasons, [each for each in stored if each.name not in self._listed]
        if gone and not sources.error:
            lost = f"{gone[0].name} is no longer in the source; what was published from it is kept"
            message = f"{lost}. Put the file back{', or rebuild without it with --force' if present else ''}."
            reasons = [*reasons, lost] if present or _deleted(gone[0]) else reasons
        why = sources.listing.unavailable.get(plan.day) if plan.day else None
        return replace(
            kept, reasons=reasons, unavailable=why or Unavailable(str(sources.error or message), False)
        )


def _deleted(ledger: StoredLedger) -> bool:
    """From a folder that is still there; not merely out of reach, or left behind by another --source."""
    return Path(ledger.path).parent.exists() and not Path(ledger.path).exists()


def _refused(plan: DayPlan, conflict: str) -> DayPlan:
    return replace(
        plan, reasons=[conflict], unavailable=Unavailable(conflict, waiting=False), held_twice=True
    )


def _held_twice(ledgers: list[StoredLedger], day: Day) -> str | None:
    """A message when two files hold the very same rows for the day, whatever their names."""
    holders: dict[tuple[int, int], str] = {}
    for ledger in ledgers if len(ledgers) > 1 else ():
        for entry in (entry for entry in ledger.days if entry.day == day and entry.rows > 1):
            if (first := holders.setdefault((entry.rows, entry.digest), ledger.name)) != ledger.name:
                return (
                    f"{first} and {ledger.name} hold the same rows, which would be counted twice. Remove one."
                )
    return None
