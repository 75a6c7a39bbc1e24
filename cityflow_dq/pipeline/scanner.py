"""List a source's parts and count their rows. A part's rows are read only when its content has changed."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from cityflow_dq.contract.columns import Layout
from cityflow_dq.days import days_between, month_end, month_of
from cityflow_dq.engine.evaluate import dataset_checks
from cityflow_dq.engine.ledger import (
    FILES_AT_ONCE,
    SMALL_FILE_ROWS,
    STAGED,
    Ledger,
    extract_partitions,
    strays_query,
    survey,
)
from cityflow_dq.errors import SourceError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.snapshot import Snapshot, is_replaced
from cityflow_dq.places import shown
from cityflow_dq.secrets import mask
from cityflow_dq.source.base import Listing, Source
from cityflow_dq.source.download import OnProgress
from cityflow_dq.source.place import open_source
from cityflow_dq.source.rows import Part, Rows
from cityflow_dq.sql import Connection, scalar, write_parquet
from cityflow_dq.store import layout
from cityflow_dq.store.erased import drop_erased, is_erased_sql
from cityflow_dq.store.ledgers import StoredLedger, changing_memory, read_memory
from cityflow_dq.store.records import StoredFile


@dataclass(frozen=True)
class _NewPart:
    """A part that has been opened, and has no ledger yet."""

    part: Part
    version: str
    checksum: str
    rows: Rows


class Scanner:
    """Lists a source's parts and makes a ledger for each. With `stores`, it may download, and saves the ledgers."""

    def __init__(
        self, dataset: Dataset, scratch: Path, *, stores: bool = False, on_progress: OnProgress | None = None
    ) -> None:
        self.dataset, self.contract = dataset, dataset.contract
        self.home, self.scratch = dataset.home, scratch
        self.stores, self.on_progress = stores, on_progress
        self.opened_at = datetime.now(UTC)
        self.memory = read_memory(self.home)
        self.remembered = self.memory.ledgers  # including those of parts that have left the source
        self.ledgers: dict[str, StoredLedger] = {}  # only those that are up to date
        self.listing = Listing()
        self.error: SourceError | None = None  # the whole source is out of reach
        self.has_listed = False
        self._change_token: str | None = None  # from before the listing, if that was of the whole source
        self._parts: dict[str, Part] = {}
        self._all_rows: dict[Partition, list[Path]] | None = None
        self._fetched: set[Partition] = set()
        self._opened: dict[tuple[str, str], Rows] = {}  # by name and version

    @cached_property
    def source(self) -> Source:
        place, not_data = self.dataset.source_place, list(self.dataset.lookups.values())
        if not self.home.is_folder:  # the home, or a project's homes, may lie below the source's prefix
            homes = [self.home, *([self.home.parent] if self.dataset.name else [])]
            not_data += [str(home) for home in homes if not Path(place).is_relative_to(str(home))]
        return open_source(place, self.contract, self.home.cache, self.on_progress, exclude=not_data)

    @cached_property
    def _layout(self) -> Layout:
        """The contract's layout, which also allows an empty part if the source is a Dagster asset."""
        declared = self.contract.layout
        return replace(declared, may_be_empty=declared.may_be_empty or self.dataset.is_landed)

    @property
    def reads_copies(self) -> bool:
        """Whether the parts are the home's own copies: downloads, or what an asset has landed."""
        return self.source.is_remote or self.dataset.is_landed

    def list_parts(self, partitions: Collection[Partition] | None) -> None:
        """List the source once, and again only to download what further partitions need."""
        source, wanted = self.source, set(partitions or ())
        needs_download = source.is_remote and wanted - self._fetched
        if self.has_listed and not (needs_download or self._is_beyond_listing(partitions)):
            return
        days = None if partitions is None else self._days(partitions)
        if days and source.is_table:  # some checks look at the whole month, and a few at the whole table
            is_whole = not self.contract.store_rows and dataset_checks(self.contract)
            days = None if is_whole else [month_of(days[0]), month_end(days[-1])]
        try:
            token = source.change_token() if self.stores else None
            self.listing, self.error = source.listing(days, download=self.stores), None
            self._change_token = None if self.listing.covers else token
        except SourceError as error:
            self.listing, self.error = Listing(), error
        self.has_listed, self._fetched = True, wanted
        self._parts = {part.name: part for part in self.listing.files}
        self.ledgers = {
            name: self.remembered[name]
            for name, part in self._parts.items()
            if self._has_current_ledger(part)
        }
        if self.listing.covers:
            first, last = self.listing.covers
            self.recall(lambda ledger: bool(ledger.day and not first <= ledger.day <= last))

    def _is_beyond_listing(self, partitions: Collection[Partition] | None) -> bool:
        """Tell whether the listing was of only some days of a table, and these partitions go beyond them."""
        if not (covers := self.listing.covers):
            return False
        return partitions is None or not all(covers[0] <= day <= covers[1] for day in self._days(partitions))

    def recall(self, wanted: Callable[[StoredLedger], bool]) -> None:
        """Assume that some of a table's parts have not changed since they were read, without querying the table."""
        for name, ledger in self.remembered.items():
            if wanted(ledger) and self.source.was_deleted(ledger.path):  # else it is another source's
                self._parts[name] = part = Part(name, Path(ledger.path), ledger.month, ledger.day)
                if self._is_read_the_same_way(ledger, part):
                    self.ledgers[name] = ledger
        self.listing = replace(self.listing, files=[self._parts[name] for name in sorted(self._parts)])

    def _days(self, partitions: Collection[Partition]) -> list[date]:
        grain = self.contract.grain
        return sorted({day for each in partitions if each for day in days_between(*grain.days(each))})

    @property
    def unread(self) -> list[Part]:
        """The listed parts that are new or have changed, conflicting ones aside."""
        skipped = self.ledgers.keys() | self.listing.conflicts.keys()
        return [part for part in self.listing.files if part.name not in skipped]

    def may_hold(self, partitions: Collection[Partition] | None) -> Callable[[Part], bool]:
        """Make a test of whether a part can have rows in the month of any of `partitions`, late ones included."""
        if partitions is None or WHOLE_TABLE in partitions:
            return lambda part: True
        months = set(map(month_of, self._days(partitions)))
        prefixes = {f"{month:%Y-%m}" for month in months}

        def test(part: Part) -> bool:
            first, last = self.contract.days_held(part.month, part.day)
            if part.month is None or any(month_of(first) <= month <= last for month in months):
                return True
            held = self.remembered[part.name].partitions if part.name in self.remembered else ()
            return any(partition[:7] in prefixes for partition in held)

        return test

    def read(self, con: Connection, wanted: Callable[[Part], bool]) -> None:
        """Bring the ledgers of the wanted parts up to date, and forget the parts that have been replaced."""
        parts, before = list(filter(wanted, self.unread)), dict(self.remembered)
        opened: list[_NewPart] = []
        try:
            for done, part in enumerate(parts, 1):
                self._show_progress(done - 1, len(parts))
                if new := self._open(con, part):
                    opened.append(new)
                is_full = len(opened) == FILES_AT_ONCE or (new and new.rows.count > SMALL_FILE_ROWS)
                if opened and (is_full or done == len(parts)):
                    self._survey(con, opened)
                    if done < len(parts):  # the last are kept, since they are the likeliest to be changing
                        self._delete_fetched(each.part.name for each in opened)
                    opened.clear()
                self._show_progress(done, len(parts))
            self._forget_replaced()
        finally:
            self._store_changes(before)

    def snapshot(self) -> Snapshot:
        return Snapshot(
            self.contract,
            mask(shown(self.dataset.source_place)),
            self.listing,
            dict(self.ledgers),
            dict(self.remembered),
            self.unread,
            deleted={
                ledger.name for ledger in self._missing_ledgers() if self.source.was_deleted(ledger.path)
            },
            error=str(self.error) if self.error else None,
            is_table=self.source.is_table,
        )

    def rows(self, con: Connection, name: str) -> Rows:
        """Open a listed part that has a ledger."""
        if (key := (name, self.ledgers[name].version)) not in self._opened:
            self._opened[key] = self.source.read(con, self._parts[name], self._layout, self._folder(name))
        return self._opened[key]

    def extract(
        self, con: Connection, names: Sequence[str], partitions: Collection[Partition]
    ) -> dict[Partition, list[Path]]:
        """Write some parts' rows for all of `partitions` to staged files."""
        parts = [self._parts[name] for name in names]
        with self._requiring_unchanged((part, self.ledgers[part.name].version) for part in parts):
            files = [(self._with_period(part), self.rows(con, part.name)) for part in parts]
            extracted = extract_partitions(con, self.contract, files, partitions, self.scratch / uuid4().hex)
        self._delete_fetched(names)
        return extracted

    def all_rows(self, con: Connection) -> dict[Partition, list[Path]]:
        """Write every readable part's rows to staged files, once, and give each partition's."""
        if self._all_rows is None:
            self.read(con, lambda part: True)
            self._all_rows = defaultdict(list)
            for name, ledger in self.ledgers.items():
                if ledger.partitions and not ledger.findings.problems:
                    for partition, files in self.extract(con, [name], ledger.partitions).items():
                        self._all_rows[partition] += files
        return self._all_rows

    def _delete_fetched(self, names: Iterable[str]) -> None:
        """Delete the fetched copies of a watched table's parts, so that the table is never whole on this disk."""
        for name in names if self.source.is_table and not self.contract.store_rows else ():
            self._opened = {key: rows for key, rows in self._opened.items() if key[0] != name}
            shutil.rmtree(self._folder(name), ignore_errors=True)

    def _folder(self, name: str) -> Path:
        """Give the scratch folder in which a part is opened."""
        if not self.source.is_table:
            return self.scratch
        (folder := self.scratch / fingerprint(name)).mkdir(exist_ok=True)
        return folder

    def _show_progress(self, done: int, total: int) -> None:
        if self.on_progress:
            self.on_progress("Reading files", done, total)

    def _with_period(self, part: Part) -> Part:
        """Give the part with the period outside which its rows are strays. A table's rows are never late."""
        return replace(part, month=None, day=None) if self.source.is_table else part

    def _is_read_the_same_way(self, ledger: StoredLedger, part: Part) -> bool:
        """Tell whether the ledger is still right, provided that the part's content has not changed."""
        if ledger.reading != self.contract.reading_fingerprint or (ledger.read_again and self.stores):
            return False
        if not self.source.is_table and ledger.first_day != self.contract.days_held(part.month, part.day)[0]:
            return False
        strays = ledger.strays_file if self.home.is_folder else None  # in a bucket, each look is a request
        return not (strays and self.home.harm(self._strays_key(ledger.name), strays))

    def _has_current_ledger(self, part: Part) -> bool:
        ledger = self.remembered.get(part.name)
        if ledger is None or part.name in self.listing.conflicts:
            return False
        return ledger.version == self.source.version(part) and self._is_read_the_same_way(ledger, part)

    def _strays_key(self, name: str) -> str:
        return layout.strays_file(self.contract.stray, name)

    def _open(self, con: Connection, part: Part) -> _NewPart | None:
        """Open a part for its survey. One whose content has not changed keeps its ledger, and needs none."""
        source, version = self.source, self.source.version(part)
        earlier, checksum = self.remembered.get(part.name), source.checksum(part)
        try:
            if earlier and self._is_read_the_same_way(earlier, part) and earlier.sha256 == checksum:
                self._require_unchanged(part, version)
                moved = earlier.model_copy(update={"path": source.location(part), "version": version})
                self.ledgers[part.name] = self.remembered[part.name] = moved
                return None
            rows = source.read(con, part, self._layout, self._folder(part.name))
        except Exception:
            self._require_unchanged(part, version)  # a part that changed meanwhile is the likelier cause
            raise
        if source.is_table:  # a live table keeps changing, so record the version that was read
            version, checksum = source.version(part), source.checksum(part)
        self._opened[part.name, version] = rows
        return _NewPart(part, version, checksum, rows)

    def _survey(self, con: Connection, opened: Sequence[_NewPart]) -> None:
        """Give the parts their ledgers, and store their strays."""
        contract, strays = self.contract, dict[str, Path]()
        files = [(self._with_period(each.part), each.rows) for each in opened]
        with self._requiring_unchanged((each.part, each.version) for each in opened):
            ledgers = survey(con, contract, files)
            for file, ledger in zip(files, ledgers, strict=True):
                if ledger.strays and self.stores and contract.store_rows:
                    path = self.scratch / f"{uuid4().hex}.{STAGED}"
                    strays[ledger.name] = write_parquet(con, strays_query(con, contract, *file), path)
        for each, ledger in zip(opened, ledgers, strict=True):
            self._store_ledger(con, each, ledger, strays.get(ledger.name))

    def _store_ledger(self, con: Connection, opened: _NewPart, surveyed: Ledger, strays: Path | None) -> None:
        part, earlier = opened.part, self.remembered.get(opened.part.name)
        ledger = StoredLedger(
            **dict(surveyed),
            path=self.source.location(part),
            version=opened.version,
            sha256=opened.checksum,
            reading=self.contract.reading_fingerprint,
            replaces=earlier.replaces if earlier else [],
        )
        if self.contract.time_column:
            ledger.month, ledger.day = part.month, part.day
        if erasures := self.home.last_state.erasures:
            strays = strays and drop_erased(con, self.contract, strays, erasures, self.scratch)[0]
            ledger.findings.hide_all()  # they may quote an erased row
            if self.reads_copies and not ledger.findings.problems:
                rows = f"({opened.rows.query})"
                is_erased = is_erased_sql(con, self.contract, rows, erasures)
                ledger.has_erased_rows = bool(scalar(con, f"SELECT count(*) FROM {rows} WHERE {is_erased}"))
        if strays:
            ledger.strays_file = StoredFile.of(strays)
            self.home.store.upload(strays, self._strays_key(part.name))
        elif self.stores and earlier and not ledger.findings.problems:
            self.home.store.delete(self._strays_key(part.name))  # an unreadable version keeps its strays
        self.ledgers[part.name] = self.remembered[part.name] = ledger

    @contextmanager
    def _requiring_unchanged(self, versions: Iterable[tuple[Part, str]]) -> Iterator[None]:
        try:
            yield
        finally:
            for part, version in versions:
                self._require_unchanged(part, version)

    def _require_unchanged(self, part: Part, version: str) -> None:
        if self.source.version(part) != version:
            raise SourceError(
                f"{self.source.location(part)} was replaced or removed while it was being read. "
                "Nothing was published from it and nothing was lost. Run again once it is in place."
            )

    def _store_changes(self, before: dict[str, StoredLedger]) -> None:
        changed = {name: ledger for name, ledger in self.remembered.items() if ledger is not before.get(name)}
        forgotten = before.keys() - self.remembered.keys()
        token = self._change_token if not self.unread else None
        if self.stores and (changed or forgotten or token not in (None, self.memory.change_token)):
            with changing_memory(self.home) as memory:
                memory.change_token = self.memory.change_token = token
                memory.ledgers |= changed
                for name in forgotten:
                    memory.ledgers.pop(name, None)
                    self.home.store.delete(self._strays_key(name))

    def _missing_ledgers(self) -> list[StoredLedger]:
        return [self.remembered[name] for name in self.remembered.keys() - self._parts.keys()]

    def _forget_replaced(self) -> None:
        """Forget the missing parts that were renamed, converted, split or revised into listed ones.

        A table's missing part was deleted, and is forgotten too.
        """
        if self.error or not (gone := self._missing_ledgers()):
            return
        grain = self.contract.grain
        by_partition, by_checksum = defaultdict(list), defaultdict(list)
        for ledger in (each for each in self.ledgers.values() if not each.findings.problems):
            by_checksum[ledger.sha256].append(ledger)
            for partition in {*ledger.partitions, *ledger.named_partitions(grain)}:
                by_partition[partition].append(ledger)
        for ledger in gone:
            partitions = ledger.own_partitions(grain)
            # Rows may take their date from the file's name, so the same bytes need not be the same rows.
            successors = [] if ledger.day and ledger.partitions else by_checksum[ledger.sha256]
            if not successors and all(is_replaced(ledger, by_partition[each], each) for each in partitions):
                successors = [successor for each in partitions for successor in by_partition[each]]
            if successors or (self.source.is_table and self.source.was_deleted(ledger.path)):
                del self.remembered[ledger.name]
            for name in {successor.name for successor in successors}:
                replaces = sorted({*self.ledgers[name].replaces, ledger.name, *ledger.replaces})
                updated = self.ledgers[name].model_copy(update={"replaces": replaces})
                self.ledgers[name] = self.remembered[name] = updated
