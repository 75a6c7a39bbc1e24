"""What the source holds at one moment, and which of its parts cover each partition."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import groupby, pairwise

from cityflow_dq.checks.calendar import Calendar
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine.ledger import calendar_of
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.source.base import Listing
from cityflow_dq.source.names import is_same_name
from cityflow_dq.source.rows import Part
from cityflow_dq.store.ledgers import StoredLedger
from cityflow_dq.store.records import Build
from cityflow_dq.store.state import State, StoredPartition

LONGEST_LISTED_GAP = 400  # partitions; a mistyped year would otherwise give tens of thousands


@dataclass(frozen=True)
class Snapshot:
    """A listing of the source, with its ledgers. No method reads the source or the home."""

    contract: Contract
    place: str  # the source, as it may be shown
    listing: Listing
    ledgers: Mapping[str, StoredLedger]  # only those that are up to date
    remembered: Mapping[str, StoredLedger]  # including those of parts that have changed or gone
    unread: Collection[Part] = ()  # new or changed, and so without a ledger
    deleted: Collection[str] = ()  # gone from this very source, and not merely out of reach
    error: str | None = None  # why the whole source is out of reach
    is_table: bool = False  # so a partition that no part covers has no rows

    @cached_property
    def present(self) -> set[str]:
        """The names of the parts that the source has now."""
        return {part.name for part in self.listing.files}

    @cached_property
    def unreadable_undated(self) -> list[StoredLedger]:
        """The unreadable parts that could hold any partition."""
        return [ledger for ledger in self.ledgers.values() if ledger.findings.problems and not ledger.month]

    @cached_property
    def ledgers_by_partition(self) -> dict[Partition, list[StoredLedger]]:
        found = defaultdict(list)
        for ledger in self.ledgers.values():
            for partition in self._covered_by(ledger):
                found[partition].append(ledger)
        return dict(found)

    @cached_property
    def unread_by_partition(self) -> dict[Partition, Part]:
        return {partition: part for part in self.unread for partition in self._may_hold(part)}

    @property
    def unplaced(self) -> list[Part]:
        """The unread parts whose partitions are not known."""
        return [part for part in self.unread if not self._may_hold(part)]

    @cached_property
    def conflicts_by_partition(self) -> dict[Partition, str]:
        conflicts = self.listing.conflicts
        parts = (part for part in self.listing.files if part.name in conflicts)
        return {partition: conflicts[part.name] for part in parts for partition in self._may_hold(part)}

    def parts_of(self, build: Build) -> dict[str, StoredLedger]:
        """Give the last ledgers of the parts that a build was made from, or of those that took their place."""
        found: dict[str, StoredLedger] = {}
        for name in build.parts:
            ledgers = [self.remembered[name]] if name in self.remembered else self._successors.get(name, ())
            found |= {ledger.name: ledger for ledger in ledgers}
        return found

    @cached_property
    def _successors(self) -> dict[str, list[StoredLedger]]:
        found = defaultdict(list)
        for ledger in self.remembered.values():
            for name in ledger.replaces:
                found[name].append(ledger)
        return found

    def calendar(self, partition: Partition) -> Calendar:
        """Count the rows of each day in a partition's month. Archived files count too: their days are not missing."""
        if (month := partition[:7]) not in self._calendars:
            ledgers, today = self._ledgers_by_month.get(month, []), self.contract.now().date()
            self._calendars[month] = calendar_of(
                ledgers, self.contract.grain, today, date.fromisoformat(f"{month}-01")
            )
        return self._calendars[month]

    @cached_property
    def _calendars(self) -> dict[str, Calendar]:
        return {WHOLE_TABLE: Calendar()}

    @cached_property
    def _ledgers_by_month(self) -> dict[str, list[StoredLedger]]:
        found = defaultdict(list)
        for ledger in self.remembered.values():
            for month in {key[:7] for key in (str(ledger.month), *ledger.partitions)}:
                found[month].append(ledger)
        return found

    def known_partitions(self, state: State) -> list[Partition]:
        """List the partitions that are stored or in the source, and any expected gaps between, such as weekends."""
        contract = self.contract
        known = self._in_source(state) | (state.partitions.keys() - set(self.abandoned(state)))
        if "any" not in contract.empty_days and (contract.empty_days or contract.partition == "hour"):
            # A gap is expected only if all of it may be empty. Otherwise it is an outage.
            gaps = list(self._gaps(sorted(known)))
            known.update(each for gap in gaps if all(map(contract.allows_no_rows, gap)) for each in gap)
        if not (contract.time_column and (contract.first_day or contract.last_day)):
            return sorted(known)
        return sorted(each for each in known if any(map(contract.covers, contract.grain.days(each))))

    def missing_between(self, known: list[Partition]) -> list[tuple[Partition, Partition]]:
        """Give the stretches between known partitions that should have rows, and that nothing holds rows for."""
        if "any" in self.contract.empty_days:
            return []
        grain, stretches = self.contract.grain, []
        for gap in self._gaps(known):
            if len(gap) > LONGEST_LISTED_GAP:
                stretches.append((gap[0], gap[-1]))
            else:
                stretches += grain.stretches(each for each in gap if not self.contract.allows_no_rows(each))
        return stretches

    def _gaps(self, known: list[Partition]) -> Iterator[list[Partition]]:
        """Yield the partitions of each gap; of a very long one, only the first few hundred and the last."""
        grain = self.contract.grain
        for before, after in pairwise(known):
            gap = [before]
            while (following := grain.shift(gap[-1], 1)) < after:
                gap.append(following if len(gap) <= LONGEST_LISTED_GAP else grain.shift(after, -1))
            if gap[1:]:
                yield gap[1:]

    def abandoned(self, state: State) -> list[Partition]:
        """List the partitions that were blocked by a half-copied file, for which the whole file has no rows."""

        def never_had_rows(stored: StoredPartition) -> bool:
            was_in_doubt = builtin.SCHEMA in stored.newest.blocked_by or stored.newest.parts_were_empty
            return was_in_doubt and not stored.hold and all(not build.total_rows for build in stored.builds)

        def is_readable_or_gone(name: str) -> bool:
            return name not in self.present or (
                name in self.ledgers and not self.ledgers[name].findings.problems
            )

        found = [
            stored.partition
            for stored in state.partitions.values()
            if self.contract.clean not in stored.pointer.serves
            and never_had_rows(stored)
            and all(map(is_readable_or_gone, stored.newest.parts))
        ]
        return sorted(set(found) - self._in_source(state)) if found and not self.error else []

    def _in_source(self, state: State) -> set[Partition]:
        found = {*self.unread_by_partition, *self.conflicts_by_partition}
        for ledger in self.ledgers.values():
            found.update(ledger.partitions)
            if not ledger.partitions:
                # A part without readable rows stands for its whole period, unless it is known what it held.
                promised = self._covered_by(ledger)
                had = [each.partition for each in state.among(promised) if ledger.name in each.newest.parts]
                found.update(had or promised)
        return found

    def _may_hold(self, part: Part) -> list[Partition]:
        """List the partitions that an unread part is named for, or that an earlier version of it had."""
        if not self.contract.time_column:
            return [WHOLE_TABLE]
        earlier = self.remembered[part.name].partitions if part.name in self.remembered else {}
        return [*part.named_partitions(self.contract.grain), *earlier]

    def _covered_by(self, ledger: StoredLedger) -> set[Partition]:
        """Give the partitions that a part covers, including those for which it has no rows."""
        if not self.contract.time_column:
            return {WHOLE_TABLE}
        grain = self.contract.grain
        if ledger.month:
            return {*ledger.partitions, *ledger.named_partitions(grain)}
        # Without a date in its name, it covers the gaps between its rows within each month.
        months = (list(group) for _, group in groupby(sorted(ledger.partitions), lambda key: key[:7]))
        return {partition for own in months for partition in grain.between(own[0], own[-1])}


def unreadable_parts(ledgers: Iterable[StoredLedger]) -> list[str]:
    """Say what is wrong with each part that cannot be read, without quoting its rows."""
    return [
        f"{each.name}: {problem.without_values}" for each in ledgers for problem in each.findings.problems
    ]


def source_fingerprint(ledgers: Collection[StoredLedger], partition: Partition) -> str:
    """Digest a partition's rows, whichever parts hold them and wherever in those they lie."""
    entries = [ledger.partitions[partition] for ledger in ledgers if partition in ledger.partitions]
    unknown = sorted({name for ledger in ledgers for name in ledger.findings.unknown_columns})
    rows, digest = sum(entry.rows for entry in entries), sum(entry.digest for entry in entries)
    return fingerprint(rows, digest, unknown, unreadable_parts(ledgers))


def checksums_fingerprint(ledgers: Collection[StoredLedger]) -> str:
    """Digest the parts as they were delivered, however they are read."""
    return fingerprint(sorted(ledger.sha256 for ledger in ledgers))


def is_replaced(gone: StoredLedger, present: Collection[StoredLedger], partition: Partition) -> bool:
    """Tell whether these parts replace a missing one in a partition: by its name, or by having the same rows."""
    digests = [ledger.partitions[partition].digest for ledger in present if partition in ledger.partitions]
    if partition in gone.partitions and gone.partitions[partition].digest == sum(digests):
        return True
    return any(
        is_same_name(gone.name, ledger.name)
        or not gone.partitions.items().isdisjoint(ledger.partitions.items())
        for ledger in present
    )


def held_twice(ledgers: Collection[StoredLedger], partition: Partition) -> str | None:
    """Give a message if two parts hold the very same rows for a partition, whatever their names."""
    holders: dict[tuple[int, int], str] = {}
    for ledger in (each for each in ledgers if each.rows_in(partition) > 1):
        if (first := holders.setdefault(ledger.partitions[partition], ledger.name)) != ledger.name:
            return f"{first} and {ledger.name} hold the same rows, which would be counted twice. Remove one."
    return None
