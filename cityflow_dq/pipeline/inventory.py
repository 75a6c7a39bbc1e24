"""The source's parts and their ledgers. A part's rows are read only when its content has changed."""

from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from cityflow_dq.days import month_of
from cityflow_dq.engine.ledger import STAGED, extract_days, strays_query, survey
from cityflow_dq.errors import SourceError
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.holdings import Holdings, is_replaced
from cityflow_dq.results import Day
from cityflow_dq.secrets import mask
from cityflow_dq.source.base import Listing, Source
from cityflow_dq.source.download import OnProgress, shown
from cityflow_dq.source.place import open_source
from cityflow_dq.source.rows import Part, Rows
from cityflow_dq.sql import Connection, write_parquet
from cityflow_dq.store.commit import Workspace
from cityflow_dq.store.index import Index
from cityflow_dq.store.records import StoredFile, StoredLedger


class Inventory:
    """What a source holds. With a workspace it downloads, and stores each new ledger; without, it only looks."""

    def __init__(
        self,
        dataset: Dataset,
        scratch: Path,
        workspace: Workspace | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self.dataset, self.contract, self.scratch = dataset, dataset.contract, scratch
        self.workspace, self.on_progress = workspace, on_progress
        self.opened_at = datetime.now(UTC)
        self.index = Index(dataset.home)
        self.stored = self.index.ledgers()  # parts that have since left the source too
        self.ledgers: dict[str, StoredLedger] = {}  # those that hold for the parts as they are now
        self.listing = Listing()
        self.error: SourceError | None = None  # the whole source is out of reach
        self._parts: dict[str, Part] = {}
        self._fetched: set[Day] = set()
        self._opened: dict[tuple[str, str], Rows] = {}  # by name and version

    @cached_property
    def source(self) -> Source:
        dataset = self.dataset
        lookups = dataset.lookups.values()
        return open_source(
            dataset.source_place, self.contract, dataset.home.cache, self.on_progress, exclude=lookups
        )

    def refresh(self, days: Collection[Day] | None) -> None:
        """List the source, downloading what `days` need."""
        source = self.source
        if days and self._fetched.issuperset(days):
            return
        wanted = None if days is None or source.is_table else [day for day in days if day]
        try:
            self.listing, self.error = source.listing(wanted, download=self.workspace is not None), None
        except SourceError as error:
            self.listing, self.error = Listing(), error
        self._fetched = set(days or ()) if source.is_remote else set()
        self._parts = {part.name: part for part in self.listing.files}
        self.ledgers = {name: self.stored[name] for name, part in self._parts.items() if self._holds(part)}

    @property
    def unread(self) -> list[Part]:
        """The listed parts that are new or have changed, conflicting ones aside."""
        skipped = self.ledgers.keys() | self.listing.conflicts.keys()
        return [part for part in self.listing.files if part.name not in skipped]

    def may_hold(self, days: Collection[Day] | None) -> Callable[[Part], bool]:
        """Make a test of whether a part can have rows in the month of any of `days`, late ones included."""
        if days is None or None in days:
            return lambda part: True
        months = {month_of(day) for day in days if day}

        def test(part: Part) -> bool:
            first, last = self.contract.days_held(part.month, part.day)
            if part.month is None or any(month_of(first) <= month <= last for month in months):
                return True
            held = self.stored[part.name].days if part.name in self.stored else ()
            return any(entry.day and month_of(entry.day) in months for entry in held)

        return test

    def read(self, con: Connection, wanted: Callable[[Part], bool]) -> None:
        """Give each wanted part a ledger that holds."""
        parts = list(filter(wanted, self.unread))
        for done, part in enumerate(parts):
            self._tell(done, len(parts))
            self.ledgers[part.name] = self.stored[part.name] = self._survey(con, part)
            self._tell(done + 1, len(parts))
        for name in self._superseded():
            del self.stored[name]
            if self.workspace:
                with self.workspace.commit() as commit:
                    commit.remove(self.index.ledger_file(name))
                    commit.remove(self._strays_file(name))

    def holdings(self) -> Holdings:
        return Holdings(
            self.contract,
            mask(shown(self.dataset.source_place)),
            self.listing,
            dict(self.ledgers),
            dict(self.stored),
            self.unread,
            deleted={ledger.name for ledger in self._gone() if self.source.was_deleted(ledger.path)},
            error=str(self.error) if self.error else None,
            is_table=self.source.is_table,
        )

    def rows(self, con: Connection, name: str) -> Rows:
        """Open a listed part that has a ledger."""
        if (key := (name, self.ledgers[name].version)) not in self._opened:
            self._opened[key] = self.source.read(con, self._parts[name], self.contract.layout, self.scratch)
        return self._opened[key]

    def extract(self, con: Connection, name: str, days: Collection[Day]) -> dict[Day, list[Path]]:
        """Write one part's rows for all of `days` to staged files."""
        part, folder = self._parts[name], self.scratch / uuid4().hex
        try:
            return extract_days(con, self.contract, part, self.rows(con, name), days, folder)
        finally:
            self._require_unchanged(part, self.ledgers[name].version)

    def _tell(self, done: int, total: int) -> None:
        if self.on_progress:
            self.on_progress("Reading files", done, total)

    def _usable(self, ledger: StoredLedger, part: Part) -> bool:
        """Tell whether the ledger would hold, if the part's content were still the same."""
        first_day = self.contract.days_held(part.month, part.day)[0]
        if (ledger.reading, ledger.first_day) != (self.contract.reading_fingerprint, first_day):
            return False
        return not (ledger.strays_file and ledger.strays_file.damage(self._strays_file(ledger.name)))

    def _holds(self, part: Part) -> bool:
        ledger = self.stored.get(part.name)
        current = (
            ledger is not None and ledger.version == self.source.version(part) and self._usable(ledger, part)
        )
        return current and part.name not in self.listing.conflicts

    def _strays_file(self, name: str) -> Path:
        return self.dataset.home.strays_file(self.contract.stray, name)

    def _survey(self, con: Connection, part: Part) -> StoredLedger:
        contract, source, version = self.contract, self.source, self.source.version(part)
        earlier, strays = self.stored.get(part.name), None
        checksum = source.checksum(part)
        try:
            if earlier and self._usable(earlier, part) and earlier.sha256 == checksum:
                ledger = earlier.model_copy(update={"path": source.location(part), "version": version})
            else:
                rows = source.read(con, part, contract.layout, self.scratch)
                if source.is_table:  # a live table always moves on, but each read is of one snapshot
                    version, checksum = source.version(part), source.checksum(part)
                self._opened[part.name, version] = rows
                ledger = StoredLedger(
                    **dict(survey(con, contract, part, rows)),
                    path=source.location(part),
                    version=version,
                    sha256=checksum,
                    reading=contract.reading_fingerprint,
                )
                if ledger.strays and self.workspace:
                    path = self.scratch / f"{uuid4().hex}.{STAGED}"
                    strays = write_parquet(con, strays_query(contract, part, rows), path)
                    ledger.strays_file = StoredFile.of(strays, ledger.strays)
        finally:
            self._require_unchanged(part, version)
        self._store(ledger, strays)
        return ledger

    def _require_unchanged(self, part: Part, version: str) -> None:
        if self.source.version(part) != version:
            raise SourceError(
                f"{self.source.location(part)} was replaced or removed while it was being read. "
                "Nothing was published from it and nothing was lost. Run again once it is in place."
            )

    def _store(self, ledger: StoredLedger, strays: Path | None = None) -> None:
        if not self.workspace:
            return
        with self.workspace.commit() as commit:
            commit.write(ledger.model_dump_json(), self.index.ledger_file(ledger.name))
            if strays:
                commit.put(strays, self._strays_file(ledger.name))
            elif not (ledger.strays or ledger.findings.problems):  # an unreadable version keeps its strays
                commit.remove(self._strays_file(ledger.name))

    def _gone(self) -> list[StoredLedger]:
        return [self.stored[name] for name in self.stored.keys() - self._parts.keys()]

    def _superseded(self) -> list[str]:
        """Name the parts that have gone and live on in listed ones: renamed, converted, split or revised.

        A table's part that has gone was deleted, and needs nothing in its place.
        """
        if self.error or not (gone := self._gone()):
            return []
        listed = [ledger for ledger in self.ledgers.values() if not ledger.findings.problems]
        by_day: dict[Day, list[StoredLedger]] = defaultdict(list)
        for ledger in listed:
            for day in {*(entry.day for entry in ledger.days), *ledger.named_days}:
                by_day[day].append(ledger)
        contents = {ledger.sha256 for ledger in listed}

        def lives_on(ledger: StoredLedger) -> bool:
            # The same bytes under another day's name can be other rows, which take their date from it.
            if ledger.sha256 in contents and not (ledger.day and ledger.days):
                return True
            days = [entry.day for entry in ledger.days] or ledger.named_days
            return bool(days) and all(is_replaced(ledger, by_day.get(day, []), day) for day in days)

        deleted = self.source.was_deleted if self.source.is_table else lambda location: False
        return [ledger.name for ledger in gone if deleted(ledger.path) or lives_on(ledger)]
