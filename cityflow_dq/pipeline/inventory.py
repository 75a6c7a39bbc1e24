"""The source's files and their ledgers. A file's rows are read only when its content has changed."""

from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from cityflow_dq.engine.ledger import STAGED, extract_days, strays_query, survey
from cityflow_dq.errors import SourceError
from cityflow_dq.fingerprint import file_sha256
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.results import Day
from cityflow_dq.source.base import Listing
from cityflow_dq.source.download import OnProgress, is_url
from cityflow_dq.source.names import is_same_name
from cityflow_dq.source.place import open_source
from cityflow_dq.source.read import read_file
from cityflow_dq.source.rows import Part, Rows
from cityflow_dq.sql import Connection, write_parquet
from cityflow_dq.store.commit import Commit, Workspace
from cityflow_dq.store.index import Index
from cityflow_dq.store.records import StoredFile, StoredLedger


class Inventory:
    """With a workspace it downloads, and stores each new ledger with its strays. Without, it only looks."""

    def __init__(
        self,
        dataset: Dataset,
        scratch: Path,
        workspace: Workspace | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self.dataset, self.scratch = dataset, scratch
        self.workspace, self.on_progress = workspace, on_progress
        self.opened_at = datetime.now(UTC)
        self.index = Index(dataset.home)
        self.stored = self.index.ledgers()  # files that have since left the source too
        self.ledgers: dict[str, StoredLedger] = {}  # those that hold for the listed files as they are now
        self.listing = Listing()
        self.error: SourceError | None = None  # the whole source is out of reach
        self._fetched: set[Day] = set()
        self._read: dict[str, tuple[tuple[int, int, int], Rows]] = {}

    def refresh(self, days: Collection[Day] | None) -> None:
        """List the source, downloading what `days` need."""
        dataset = self.dataset
        lookups = [Path(place) for place in dataset.lookups.values() if not is_url(place)]
        place = open_source(
            dataset.source_place, dataset.contract, dataset.home.cache, self.on_progress, exclude=lookups
        )
        if days and self._fetched.issuperset(days):
            return
        wanted = None if days is None else [day for day in days if day]
        try:
            self.listing, self.error = place.listing(wanted, download=self.workspace is not None), None
        except SourceError as error:
            self.listing, self.error = Listing(), error
        self._fetched = set(days or ()) if place.is_remote else set()
        self.ledgers = {file.name: self.stored[file.name] for file in self.listing.files if self._holds(file)}

    @property
    def unread(self) -> list[Part]:
        """The listed files that are new or have changed, conflicting ones aside."""
        skipped = self.ledgers.keys() | self.listing.conflicts.keys()
        return [file for file in self.listing.files if file.name not in skipped]

    def read(self, con: Connection, wanted: Callable[[Part], bool]) -> None:
        """Give each wanted file a ledger that holds."""
        files = [file for file in self.unread if wanted(file)]
        for done, file in enumerate(files):
            self._tell("Reading files", done, len(files))
            self.ledgers[file.name] = self.stored[file.name] = self._survey(con, file)
            self._tell("Reading files", done + 1, len(files))
        if self.workspace and (superseded := self._superseded()):
            with self.workspace.commit() as commit:
                self._forget(commit, superseded)

    def extract(self, con: Connection, name: str, days: Collection[Day]) -> dict[Day, list[Path]]:
        """The rows of all of `days` in one file, as staged files."""
        file = next(file for file in self.listing.files if file.name == name)
        stamp, folder = self.ledgers[name].stamp, self.scratch / uuid4().hex
        try:
            return extract_days(con, self.dataset.contract, file, self._rows(con, file, stamp), days, folder)
        finally:
            _require_unchanged(file, stamp)

    def _tell(self, label: str, done: int, total: int) -> None:
        if self.on_progress:
            self.on_progress(label, done, total)

    def _usable(self, ledger: StoredLedger | None) -> bool:
        """Whether the ledger would hold for the file that it was made from."""
        if ledger is None or ledger.reading != self.dataset.contract.reading_fingerprint:
            return False
        return not (ledger.strays_file and ledger.strays_file.damage(self._strays_file(ledger.name)))

    def _holds(self, file: Part) -> bool:
        ledger = self.stored.get(file.name)
        current = ledger is not None and ledger.stamp == _stamp(file) and self._usable(ledger)
        return current and file.name not in self.listing.conflicts

    def _strays_file(self, name: str) -> Path:
        return self.dataset.home.strays_file(self.dataset.contract.stray, name)

    def _rows(self, con: Connection, file: Part, stamp: tuple[int, int, int]) -> Rows:
        if self._read.get(file.name, (None,))[0] != stamp:
            self._read[file.name] = stamp, read_file(con, file, self.dataset.contract.layout, self.scratch)
        return self._read[file.name][1]

    def _survey(self, con: Connection, file: Part) -> StoredLedger:
        contract, stamp = self.dataset.contract, _stamp(file)
        earlier, strays = self.stored.get(file.name), None
        try:
            version: dict[str, Any] = {
                "path": str(file.path),
                "stamp": stamp,
                "sha256": file_sha256(file.path),
            }
        except OSError as error:
            raise SourceError(f"Cannot read {file.path}: {error.strerror}.") from None
        try:
            if earlier and self._usable(earlier) and earlier.sha256 == version["sha256"]:
                ledger = earlier.model_copy(update=version)
            else:
                rows = self._rows(con, file, stamp)
                counted = dict(survey(con, contract, file, rows))
                ledger = StoredLedger(**counted, **version, reading=contract.reading_fingerprint)
                if ledger.strays and self.workspace:
                    path = self.scratch / f"{uuid4().hex}.{STAGED}"
                    strays = write_parquet(con, strays_query(contract, file, rows), path)
                    ledger.strays_file = StoredFile.of(strays, ledger.strays)
        finally:
            _require_unchanged(file, stamp)
        if self.workspace:
            with self.workspace.commit() as commit:
                self._store(commit, ledger, strays)
        return ledger

    def _store(self, commit: Commit, ledger: StoredLedger, strays: Path | None) -> None:
        commit.write(ledger.model_dump_json(), self.index.ledger_file(ledger.name))
        if strays:
            commit.put(strays, self._strays_file(ledger.name))
        elif not (
            ledger.strays or ledger.findings.problems
        ):  # an unreadable version's strays stay, like its days
            commit.remove(self._strays_file(ledger.name))

    def _forget(self, commit: Commit, names: list[str]) -> None:
        for name in names:
            commit.remove(self.index.ledger_file(name))
            commit.remove(self._strays_file(name))
            del self.stored[name]

    def _gone(self) -> list[StoredLedger]:
        return [self.stored[name] for name in self.stored.keys() - {file.name for file in self.listing.files}]

    def _superseded(self) -> list[str]:
        """Files that have left the source and live on in listed ones: renamed, converted, split or revised."""
        if not (gone := self._gone()):
            return []
        listed = [ledger for ledger in self.ledgers.values() if not ledger.findings.problems]
        by_day: dict[Day, list[StoredLedger]] = defaultdict(list)
        for ledger in listed:
            for day in {*(entry.day for entry in ledger.days), *ledger.named_days}:
                by_day[day].append(ledger)
        contents = {ledger.sha256 for ledger in listed}

        def lives_on(ledger: StoredLedger) -> bool:
            days = [entry.day for entry in ledger.days] or ledger.named_days
            return ledger.sha256 in contents or (
                bool(days) and all(is_replaced(ledger, by_day.get(day, []), day) for day in days)
            )

        return [ledger.name for ledger in gone if lives_on(ledger)]


def is_replaced(gone: StoredLedger, present: Collection[StoredLedger], day: Day) -> bool:
    """Whether these files stand in for one that has gone, on a day. Merely having rows for it is not enough."""
    digests = [entry.digest for ledger in present for entry in ledger.days if entry.day == day]
    if any(entry.day == day and entry.digest == sum(digests) for entry in gone.days):
        return True
    its_rows = {(entry.day, entry.digest) for entry in gone.days}
    return any(
        is_same_name(gone.name, ledger.name)
        or any((each.day, each.digest) in its_rows for each in ledger.days)
        for ledger in present
    )


def _stamp(file: Part) -> tuple[int, int, int]:
    """The time of change is there because a copy can keep a file's size and time of modification."""
    try:
        stat = file.path.stat()
    except OSError:
        return 0, 0, 0
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _require_unchanged(file: Part, stamp: tuple[int, int, int]) -> None:
    if _stamp(file) != stamp:
        raise SourceError(
            f"{file.path} was replaced or removed while it was being read. "
            "Nothing was published from it and nothing was lost. Run again once it is in place."
        )
