"""The seam between the pipeline and wherever rows come from."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from cityflow_dq.contract.columns import Layout
from cityflow_dq.errors import SourceError
from cityflow_dq.fingerprint import file_sha256
from cityflow_dq.source.read import read_file
from cityflow_dq.source.rows import Part, Rows
from cityflow_dq.sql import Connection


@dataclass(frozen=True)
class Unavailable:
    """Why a day has no part."""

    message: str
    waiting: bool  # not published yet, which is no error until the deadline


@dataclass(frozen=True)
class Listing:
    """What a source holds."""

    files: list[Part] = field(default_factory=list)  # sorted by name
    unavailable: dict[date, Unavailable] = field(default_factory=dict)
    conflicts: dict[str, str] = field(default_factory=dict)  # by name; these are in `files` too
    notes: list[str] = field(default_factory=list)


class Source(ABC):
    """Lists its parts and opens them. The defaults suit parts that are files on this machine."""

    is_remote = False  # it lists only what has been downloaded, so days must be asked for by name
    is_table = False  # its listing is the whole truth: the rows of a part that has gone were deleted

    @abstractmethod
    def listing(self, days: Collection[date] | None = None, *, download: bool = True) -> Listing:
        """List every part, after fetching or revalidating the remote ones that cover `days`."""

    def version(self, part: Part) -> str:
        """Identify the part as it is now, cheaply.

        For a file that is its size, mtime and ctime, since a copy can keep the first two.
        """
        try:
            stat = part.path.stat()
        except OSError:
            return ""
        return f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"

    def checksum(self, part: Part) -> str:
        """Identify the part's content, so that one which was only touched or renamed is not read again."""
        try:
            return file_sha256(part.path)
        except OSError as error:
            raise SourceError(f"Cannot read {part.path}: {error.strerror}.") from None

    def read(self, con: Connection, part: Part, layout: Layout, scratch: Path) -> Rows:
        """Open the part as a query in the layout's columns. It holds for as long as `scratch` does."""
        return read_file(con, part, layout, scratch)

    def location(self, part: Part) -> str:
        """Say where the part is, for messages and for `was_deleted`."""
        return str(part.path)

    def was_deleted(self, location: str) -> bool:
        """Whether a part that is no longer listed was deleted, and is not merely another source's."""
        return Path(location).parent.exists() and not Path(location).exists()
