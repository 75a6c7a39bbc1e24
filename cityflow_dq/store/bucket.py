"""A home in an S3 bucket."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING
from uuid import uuid4

from obstore.exceptions import AlreadyExistsError, BaseError

from cityflow_dq.errors import StoreError
from cityflow_dq.source.s3 import open_store, s3_problem
from cityflow_dq.store.objects import WORK, Answer, Item, Store

if TYPE_CHECKING:
    from obstore import ObjectMeta

_HEARTBEAT_SECONDS = 3
_LEASE_SECONDS = 20  # a lock's holder is taken for dead after this long without a heartbeat
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 1  # between tries for a lock
_PARALLEL_REQUESTS = 8  # about as many as a build has files
_WORKERS, _CLOCK, _ALIVE = f"{WORK}/workers", f"{WORK}/clock", b"alive"


class BucketStore(Store):
    """Objects below a prefix. Those that are read as files are downloaded to a temporary folder."""

    def __init__(self, address: str) -> None:
        self.address, self._bucket = address, open_store(address)
        self._sizes: dict[str, int] = {}  # those that `listed_once` found
        self._downloads: TemporaryDirectory[str] | None = None
        self._making_folder = Lock()

    @property
    def cache(self) -> Path:
        """A folder for one command only, since a kept download could be older than another machine's."""
        return self._download_path("cache")

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, FileNotFoundError) as error:
            raise StoreError(
                f"Cannot use the home {self.address}: {s3_problem(error)}. Nothing stored was lost."
            ) from None

    def get(self, key: str) -> bytes | None:
        with self._explaining_errors(), suppress(FileNotFoundError):
            return bytes(self._bucket.get(key).bytes())
        return None

    def put(self, key: str, content: bytes, *, private: bool = False) -> None:
        with self._explaining_errors():
            self._bucket.put(key, content)

    def create(self, key: str, content: bytes) -> bool:
        if not self._honours_conditions:
            raise StoreError(
                f"The server of {self.address} ignores conditional writes (If-None-Match), so two runs could "
                "overwrite each other. Use a server that honours them, or a folder."
            )
        return self._create(key, content)

    def _create(self, key: str, content: bytes) -> bool:
        with self._explaining_errors(), suppress(AlreadyExistsError):
            self._bucket.put(key, content, mode="create")
            return True
        return False

    @cached_property
    def _honours_conditions(self) -> bool:
        return not all(self._create(f"{WORK}/probe", b"probe") for _ in range(2))

    def keys(self, folder: str, after: str = "") -> list[str]:
        # Some tools mark a folder with an empty object.
        return sorted(each["path"] for each in self._list(folder, after) if each["path"] != folder)

    def _list(self, folder: str, after: str = "") -> Sequence["ObjectMeta"]:
        with self._explaining_errors():
            return self._bucket.list(folder, offset=after or None).collect()

    def folders(self) -> list[str]:
        with self._explaining_errors():
            return sorted(self._bucket.list_with_delimiter()["common_prefixes"])

    def delete(self, key: str) -> None:
        self._download_path(key).unlink(missing_ok=True)
        with self._explaining_errors(), suppress(FileNotFoundError):
            self._bucket.delete(key)

    def upload(self, file: Path, key: str) -> None:
        self._download_path(key).unlink(missing_ok=True)
        with self._explaining_errors():
            self._bucket.put(key, file)

    def copy(self, key: str, target: str) -> None:
        with self._explaining_errors(), suppress(FileNotFoundError):
            self._bucket.copy(key, target)
            return
        raise FileNotFoundError(key)

    def stat(self, key: str) -> tuple[int, int | None] | None:
        if key in self._sizes:
            return self._sizes[key], None
        if key.startswith("builds/") and (downloaded := self._download_path(key)).exists():
            return downloaded.stat().st_size, None
        with self._explaining_errors(), suppress(FileNotFoundError):
            return self._bucket.head(key)["size"], None
        return None

    def file(self, key: str) -> Path:
        path = self._download_path(key)
        if path.exists() and key.startswith("builds/"):  # a build never changes
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._explaining_errors():
            try:
                chunks = self._bucket.get(key).stream()
            except FileNotFoundError:
                path.unlink(missing_ok=True)
                return path
            with (partial := path.with_name(uuid4().hex)).open("wb") as file:
                file.writelines(chunks)
        return partial.replace(path)

    def _download_path(self, key: str) -> Path:
        with self._making_folder:
            self._downloads = self._downloads or TemporaryDirectory(
                prefix="cityflow-", ignore_cleanup_errors=True
            )
        return Path(self._downloads.name, key)

    def each(self, function: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
        with ThreadPoolExecutor(_PARALLEL_REQUESTS, thread_name_prefix="bucket") as pool:
            return list(pool.map(function, items))

    @contextmanager
    def listed_once(self, *folders: str) -> Iterator[None]:
        listings = self.each(self._list, folders)
        self._sizes = {each["path"]: each["size"] for listing in listings for each in listing}
        try:
            yield
        finally:
            self._sizes = {}

    @contextmanager
    def lock(self, name: str, timeout: float = -1) -> Iterator[None]:
        """Hold a lease. The highest-numbered key in its folder is the holder's, and is emptied on release."""
        began, pause = time.monotonic(), _FIRST_PAUSE_SECONDS
        while not (key := self._take_lease(f"{WORK}/locks/{name}")):
            if 0 <= timeout <= time.monotonic() - began:
                raise TimeoutError(name)
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
        try:
            with self._renewing(key):
                yield
        finally:
            with suppress(StoreError):  # the lease then runs out
                self.put(key, b"")

    def _take_lease(self, folder: str) -> str | None:
        last = max(self._list(folder), key=lambda each: each["path"], default=None)
        if last and self._is_live(last):
            return None
        key = f"{folder}/{int(last['path'].rpartition('/')[2]) + 1 if last else 1:012}"
        if not self.create(key, holder := uuid4().hex.encode()) and self.get(key) != holder:
            return None
        *earlier, highest = self.keys(folder)
        if highest != key:  # others took this number and later ones while this process was paused
            return None
        for each in earlier:
            self.delete(each)
        return key

    @contextmanager
    def announcing(self, worker: str) -> Iterator[None]:
        self.put(key := f"{_WORKERS}/{worker}", _ALIVE)
        try:
            with self._renewing(key):
                yield
        finally:
            with suppress(StoreError):
                self.delete(key)

    def announced(self) -> set[str]:
        is_live = {each["path"]: self._is_live(each) for each in self._list(_WORKERS)}
        self.each(self.delete, [key for key in is_live if not is_live[key]])
        return {Path(key).name for key in is_live if is_live[key]}

    @contextmanager
    def _renewing(self, key: str) -> Iterator[None]:
        """Keep writing a key, so that others can tell that this process is alive."""
        ended = Event()

        def renew() -> None:
            while not ended.wait(_HEARTBEAT_SECONDS):
                with suppress(StoreError):
                    self.put(key, _ALIVE)

        (heartbeat := Thread(target=renew, name="lease", daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            heartbeat.join()

    def _is_live(self, lease: "ObjectMeta") -> bool:
        """Judge a lease's age by the server's clock, since this machine's may be wrong."""
        if not lease["size"]:
            return False
        self.put(_CLOCK, b"")
        with self._explaining_errors():
            now = self._bucket.head(_CLOCK)["last_modified"]
        return (now - lease["last_modified"]).total_seconds() < _LEASE_SECONDS
