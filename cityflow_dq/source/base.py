"""What every source does: list its parts, tell when they change, and read them."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from uuid import uuid4

from cityflow_dq.contract.columns import Layout
from cityflow_dq.errors import SourceError, UsageError
from cityflow_dq.fingerprint import file_sha256, fingerprint
from cityflow_dq.secrets import expand, mask
from cityflow_dq.source.folders import Selection
from cityflow_dq.source.names import conflicts, source_file
from cityflow_dq.source.read import read_file
from cityflow_dq.source.rows import Part, Rows
from cityflow_dq.sql import Connection, copy_to_parquet


@dataclass(frozen=True)
class Unavailable:
    """Why a day has no part."""

    message: str
    waiting: bool  # true if it is not published yet and its deadline has not passed


@dataclass(frozen=True)
class Listing:
    """What a source holds."""

    files: list[Part] = field(default_factory=list)  # sorted by name
    unavailable: dict[date, Unavailable] = field(default_factory=dict)
    conflicts: dict[str, str] = field(default_factory=dict)  # a message for each file that repeats another
    notes: list[str] = field(default_factory=list)
    covers: tuple[date, date] | None = None  # if set, parts outside these days were not looked for


@dataclass(frozen=True)
class FileRules:
    """What a contract says about the files of a source or a lookup."""

    layout: Layout
    ignore: Collection[str] = ()  # patterns for the names of files to pass over
    exclude: Collection[str] = ()  # the places of lookups, which may lie among the source's files

    def part(self, name: str, path: Path) -> Part:
        """Make a file's part, with the period that its name states."""
        return source_file(path, name, is_snapshot=self.layout.is_snapshot, grain=self.layout.grain)

    def listing(self, found: Selection) -> Listing:
        files = [self.part(name, path) for name, path in sorted(found.files.items())]
        return Listing(files, conflicts=conflicts(files), notes=found.notes)


class Source(ABC):
    """Lists its parts and opens them. The defaults suit parts that are files on this machine."""

    is_remote = False  # it lists only what has been downloaded, so a run must name its days
    is_table = False  # a part that is no longer listed had its rows deleted, and was not archived
    downloads_to_read = False  # `status` then compares versions, and does not read the parts

    @abstractmethod
    def listing(self, days: Collection[date] | None = None, *, download: bool = True) -> Listing:
        """List the parts. A remote source first fetches those that cover `days`, or checks that they are current.

        A database lists only the range of `days`, and says so in the listing's `covers`.
        """

    def change_token(self) -> str | None:
        """Give text that changes whenever the source may have changed. Give None if a listing is as cheap."""
        return None

    def first_day(self) -> date | None:
        """Give the earliest day that a table's statistics or indexes show, without reading its rows."""
        return None

    def version(self, part: Part) -> str:
        """Give text that changes whenever the part does, without reading it."""
        return file_stamp(part.path)

    def checksum(self, part: Part) -> str:
        """Identify the part's content, so that one which was only touched or renamed is not read again."""
        try:
            return file_sha256(part.path)
        except OSError as error:
            raise SourceError(f"Cannot read {part.path}: {error.strerror}.") from None

    def read(self, con: Connection, part: Part, layout: Layout, scratch: Path) -> Rows:
        """Open the part as a query in the layout's columns. The query works while `scratch` exists."""
        return read_file(con, part, layout, scratch)

    def location(self, part: Part) -> str:
        """Say where the part is, for messages and for `was_deleted`."""
        return mask(str(part.path))

    def was_deleted(self, location: str) -> bool:
        """Tell whether a part that is no longer listed was deleted. It may instead belong to an earlier source."""
        with suppress(UsageError):
            location = expand(location)
        return Path(location).parent.exists() and not Path(location).exists()


class FetchedSource(Source):
    """A source whose parts are fetched into a local file to be read. Its listing sets `versions`."""

    def __init__(self, label: str) -> None:
        self.label = label  # the place, without its secrets
        self.versions: dict[str, str] = {}  # by the part's name

    @abstractmethod
    def fetch(self, con: Connection, part: Part, file: Path) -> None:
        """Write the part's content to `file`."""

    def version(self, part: Part) -> str:
        return self.versions.get(part.name, "")

    def checksum(self, part: Part) -> str:
        return fingerprint(self.version(part))

    def read(self, con: Connection, part: Part, layout: Layout, scratch: Path) -> Rows:
        layout = replace(layout, may_be_empty=layout.may_be_empty or self.is_table)
        return read_file(con, self.local_copy(con, part, scratch), layout, scratch)

    def local_copy(self, con: Connection, part: Part, scratch: Path) -> Part:
        # An object keeps its name and its Hive folders, which the reader looks at.
        kept = [*(folder for folder in part.path.parent.parts if "=" in folder), part.path.name]
        file = scratch.joinpath(uuid4().hex, *(["rows.parquet"] if self.is_table else kept))
        file.parent.mkdir(parents=True)
        self.fetch(con, part, file)
        return replace(part, path=file)

    def location(self, part: Part) -> str:
        return f"{self.label}#{part.name}"

    def was_deleted(self, location: str) -> bool:
        return location.startswith(f"{self.label}#")


def file_stamp(path: Path) -> str:
    """Give a file's size, mtime and ctime, or "" if it is missing. A copy can keep the first two, but not ctime."""
    try:
        stat = path.stat()
    except OSError:
        return ""
    return f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"


def write_stream(con: Connection, stream: object, columns: str, file: Path) -> int:
    """Write an Arrow stream to a Parquet file, a batch at a time, and count its rows."""
    with con.cursor() as cursor:
        cursor.register("stream", stream)
        return copy_to_parquet(cursor, f"SELECT {columns} FROM stream", file)
