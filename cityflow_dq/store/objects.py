"""What a home needs of the place that holds it, and how a folder provides that."""

import os
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from filelock import FileLock

WORK = ".work"  # locks, and files that are not finished yet
_BUSY_PAUSES_SECONDS = (0.02, 0.1, 0.5)  # Windows cannot replace a record while a reader has it open

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Store(ABC):
    """Objects under keys such as `log/00000001.json`. A reader never sees half of one."""

    address: str

    @property
    @abstractmethod
    def cache(self) -> Path:
        """A folder of this machine for downloads from the source."""

    @abstractmethod
    def get(self, key: str) -> bytes | None:
        """Read an object, or give None if there is none."""

    @abstractmethod
    def put(self, key: str, content: bytes, *, private: bool = False) -> None:
        """Write an object. Where files have owners, only its owner can read a `private` one."""

    @abstractmethod
    def create(self, key: str, content: bytes) -> bool:
        """Write an object unless it exists, and say whether it was written."""

    @abstractmethod
    def keys(self, folder: str, after: str = "") -> list[str]:
        """List in order the keys at any depth below a folder that sort after the key `after`."""

    @abstractmethod
    def folders(self) -> list[str]:
        """Name the folders at the top."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove an object if it is there."""

    @abstractmethod
    def upload(self, file: Path, key: str) -> None:
        """Store a file of this machine, which must not be changed afterwards."""

    @abstractmethod
    def copy(self, key: str, target: str) -> None:
        """Give an object a second key. Raises FileNotFoundError if there is no such object."""

    @abstractmethod
    def stat(self, key: str) -> tuple[int, int | None] | None:
        """Give an object's size and, where it is kept, the time in nanoseconds at which its file was written."""

    @abstractmethod
    def file(self, key: str) -> Path:
        """Give a file on this machine with the object's content. It does not exist if the object does not."""

    @abstractmethod
    def lock(self, name: str, timeout: float = -1) -> AbstractContextManager[object]:
        """Exclude other processes, or raise TimeoutError. A killed holder's lock is soon freed."""

    def each(self, function: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
        """Call a function that uses the store on each item. A bucket makes several calls at once."""
        return list(map(function, items))

    def listed_once(self, *folders: str) -> AbstractContextManager[object]:
        """Answer `stat` for the keys below some folders from one listing, where that is cheaper."""
        return nullcontext()

    def announcing(self, worker: str) -> AbstractContextManager[object]:
        """Let other machines see that a process is at work here."""
        return nullcontext()

    def announced(self) -> set[str]:
        """Name the live processes that have announced themselves."""
        return set()


class FolderStore(Store):
    """Files below a folder. Each is written under `.work/`, flushed, and renamed into place."""

    def __init__(self, root: Path) -> None:
        self.root, self.address = root, str(root)

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    def get(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def put(self, key: str, content: bytes, *, private: bool = False) -> None:
        with self._staging() as staged:
            staged.touch(0o600 if private else 0o666)
            staged.write_bytes(content)
            _flush(staged)
            for pause in _BUSY_PAUSES_SECONDS if os.name == "nt" else ():
                with suppress(PermissionError):
                    self._rename(staged, key)
                    return
                time.sleep(pause)
            self._rename(staged, key)

    def create(self, key: str, content: bytes) -> bool:
        with self.lock("create"):
            if (self.root / key).exists():
                return False
            self.put(key, content)
        _flush((self.root / key).parent)
        return True

    def keys(self, folder: str, after: str = "") -> list[str]:
        found = []
        for parent, _, names in os.walk(self.root / folder):
            prefix = Path(parent).relative_to(self.root).as_posix()
            found += [key for name in names if (key := f"{prefix}/{name}") > after]
        return sorted(found)

    def folders(self) -> list[str]:
        return sorted(path.name for path in self.root.glob("*") if path.is_dir())

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)

    def upload(self, file: Path, key: str) -> None:
        with self._staging() as staged:
            _flush(link_or_copy(file, staged))
            self._rename(staged, key)

    def copy(self, key: str, target: str) -> None:
        with self._staging() as staged:
            self._rename(link_or_copy(self.root / key, staged), target)

    def stat(self, key: str) -> tuple[int, int | None] | None:
        try:
            found = os.stat(f"{self.address}/{key}")  # noqa: PTH116 (called for every file of every partition)
        except FileNotFoundError:
            return None
        return found.st_size, found.st_mtime_ns

    def file(self, key: str) -> Path:
        return self.root / key

    def lock(self, name: str, timeout: float = -1) -> AbstractContextManager[object]:
        return FileLock(self.root / WORK / f"{name}.lock", timeout=timeout, poll_interval=0.01)

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        (self.root / WORK).mkdir(parents=True, exist_ok=True)
        staged = self.root / WORK / f"{uuid4().hex}.new"
        try:
            yield staged
        finally:
            staged.unlink(missing_ok=True)

    def _rename(self, staged: Path, key: str) -> None:
        (self.root / key).parent.mkdir(parents=True, exist_ok=True)
        staged.replace(self.root / key)


def link_or_copy(file: Path, target: Path) -> Path:
    """Make a hard link, or a copy where the file system has no links."""
    try:
        os.link(file, target)
    except OSError:
        shutil.copy2(file, target)
    return target


def _flush(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
