"""What the source holds at one moment, and which of its parts answer for each day."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import pairwise

from cityflow_dq.contract import Contract
from cityflow_dq.days import days_between, named_days, with_gaps_in_months
from cityflow_dq.engine.gate import problems_of
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.results import Day
from cityflow_dq.source.base import Listing
from cityflow_dq.source.names import is_same_name
from cityflow_dq.source.rows import Part
from cityflow_dq.store.records import StoredLedger


@dataclass(frozen=True)
class Holdings:
    """An inventory's findings. Nothing here touches the source or the home."""

    contract: Contract
    place: str  # the source, as it may be shown
    listing: Listing
    ledgers: Mapping[str, StoredLedger]  # those that hold for the parts as they are now
    stored: Mapping[str, StoredLedger]  # those of parts that have changed or gone, too
    unread: Collection[Part] = ()  # new or changed, and so without a ledger
    deleted: Collection[str] = ()  # gone from this very source, and not merely out of reach
    error: str | None = None  # why the whole source is out of reach
    is_table: bool = False  # so a day that no part covers has no rows

    @cached_property
    def present(self) -> set[str]:
        """The names of the parts that the source has now."""
        return {part.name for part in self.listing.files}

    @cached_property
    def unreadable_undated(self) -> list[StoredLedger]:
        """The unreadable parts that could hold any day."""
        return [ledger for ledger in self.ledgers.values() if ledger.findings.problems and not ledger.month]

    @cached_property
    def ledgers_by_day(self) -> dict[Day, list[StoredLedger]]:
        found = defaultdict(list)
        for ledger in self.ledgers.values():
            for day in self._days_of(ledger):
                found[day].append(ledger)
        return dict(found)

    @cached_property
    def unread_by_day(self) -> dict[Day, Part]:
        return {day: part for part in self.unread for day in self._may_have(part)}

    @property
    def unplaced(self) -> list[Part]:
        """The unread parts of which nothing says which days they hold."""
        return [part for part in self.unread if not self._may_have(part)]

    @cached_property
    def conflicts_by_day(self) -> dict[Day, str]:
        conflicts, parts = self.listing.conflicts, self.listing.files
        return {
            day: conflicts[part.name]
            for part in parts
            if part.name in conflicts
            for day in self._may_have(part)
        }

    def known_days(self, stored_days: Collection[Day]) -> list[Day]:
        """List the days that are stored or that the source has or may have, and the closed days between."""
        days = {*stored_days, *self.unread_by_day, *self.conflicts_by_day}
        for ledger in self.ledgers.values():
            days.update(entry.day for entry in ledger.days)
            if ledger.findings.problems or not ledger.days:
                days.update(self._days_of(ledger))
        dated = sorted(day for day in days if day)
        if self.contract.empty_days and "any" not in self.contract.empty_days:
            # A gap that is closed from end to end, such as a weekend. A longer one is an outage.
            gaps = (days_between(before, after)[1:-1] for before, after in pairwise(dated))
            days.update(day for gap in gaps if all(map(self.contract.may_be_empty, gap)) for day in gap)
        return in_date_order(day for day in days if day is None or self.contract.covers(day))

    def _may_have(self, part: Part) -> list[Day]:
        """List the days that an unread part is named for, or that an earlier version of it had."""
        if not self.contract.time_column:
            return [None]
        earlier = self.stored[part.name].days if part.name in self.stored else []
        return [*named_days(part.month, part.day), *(entry.day for entry in earlier)]

    def _days_of(self, ledger: StoredLedger) -> set[Day]:
        """Give the days that a part answers for, empty ones too."""
        if not self.contract.time_column:
            return {None}
        days = {entry.day for entry in ledger.days if entry.day}
        return {*(days if ledger.month else with_gaps_in_months(days)), *ledger.named_days}


def in_date_order(days: Iterable[Day]) -> list[Day]:
    return sorted(set(days), key=lambda day: day or date.min)


def source_fingerprint(ledgers: Collection[StoredLedger], day: Day) -> str:
    """Digest a day's rows, whichever parts hold them and wherever in those they lie."""
    entries = [entry for ledger in ledgers for entry in ledger.days if entry.day == day]
    unknown = sorted({name for ledger in ledgers for name in ledger.findings.unknown_columns})
    rows, digest = sum(entry.rows for entry in entries), sum(entry.digest for entry in entries)
    return fingerprint(rows, digest, unknown, problems_of(list(ledgers)))


def parts_fingerprint(ledgers: Collection[StoredLedger]) -> str:
    """Digest the parts as they were delivered."""
    return fingerprint(sorted(ledger.sha256 for ledger in ledgers))


def is_replaced(gone: StoredLedger, present: Collection[StoredLedger], day: Day) -> bool:
    """Tell whether these parts stand in for one that has gone, on a day. Having rows for it is not enough."""
    digests = [entry.digest for ledger in present for entry in ledger.days if entry.day == day]
    if any(entry.day == day and entry.digest == sum(digests) for entry in gone.days):
        return True
    its_rows = {(entry.day, entry.digest) for entry in gone.days}
    return any(
        is_same_name(gone.name, ledger.name)
        or any((each.day, each.digest) in its_rows for each in ledger.days)
        for ledger in present
    )


def held_twice(ledgers: Collection[StoredLedger], day: Day) -> str | None:
    """Give a message if two parts hold the very same rows for the day, whatever their names."""
    holders: dict[tuple[int, int], str] = {}
    for ledger in ledgers if len(ledgers) > 1 else ():
        for entry in (entry for entry in ledger.days if entry.day == day and entry.rows > 1):
            if (first := holders.setdefault((entry.rows, entry.digest), ledger.name)) != ledger.name:
                return (
                    f"{first} and {ledger.name} hold the same rows, which would be counted twice. Remove one."
                )
    return None
