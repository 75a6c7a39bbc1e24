"""What a home remembers of its source, so that nothing is read twice. It is a cache, and no part of the log."""

from collections.abc import Iterator
from contextlib import contextmanager

from cityflow_dq.engine.ledger import Ledger
from cityflow_dq.partitions import Grain, Partition
from cityflow_dq.results import Record, SourceVersion
from cityflow_dq.store import layout
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import StoredFile

RowsByPartition = dict[Partition, int]


class StoredLedger(Ledger):
    """A ledger, with the version of the part and the contract's way of reading from which it was made."""

    path: str  # where the source says that the part is
    version: str = ""
    sha256: str  # the source's checksum of its content
    reading: str
    strays_file: StoredFile | None = None
    replaces: list[str] = []  # the parts that were renamed, converted, split or revised into this one
    read_again: bool = False  # an earlier release made it, so the next run reads the part once more
    expired: bool = False  # `retain_days` has dropped its strays
    has_erased_rows: bool = False  # a download or a landed file that has some is deleted after the run

    def own_partitions(self, grain: Grain) -> list[Partition]:
        """List the partitions that it has rows for, or if it has none those that its name promises."""
        return list(self.partitions) or self.named_partitions(grain)

    @property
    def source_version(self) -> SourceVersion:
        return SourceVersion(name=self.name, sha256=self.sha256, rows=self.rows)


class LookupUse(Record):
    """The lookup rows that a build's rows can use, so that a change to other rows leaves it current."""

    digest: str
    lookups: str  # the fingerprint of the whole lookups when they were last seen to have those rows


class SourceMemory(Record):
    ledgers: dict[str, StoredLedger] = {}  # by name; parts that have left the source are still here
    lookup_uses: dict[str, LookupUse] = {}  # by build
    erased_from_landed: dict[str, RowsByPartition] = {}  # by part: rows that its ledger does not count
    change_token: str | None = None  # a table's, from just before all of it was last read


def read_memory(home: Home) -> SourceMemory:
    return home.read(SourceMemory, layout.LEDGERS) or SourceMemory()


@contextmanager
def changing_memory(home: Home) -> Iterator[SourceMemory]:
    """Read the memory and store it again, while no other process can."""
    with home.store.lock("ledgers"):
        yield (memory := read_memory(home))
        home.write(layout.LEDGERS, memory)
