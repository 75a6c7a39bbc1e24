"""A home in an S3 bucket."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from uuid import uuid4

from obstore.exceptions import AlreadyExistsError, BaseError

from cityflow_dq.errors import StoreError
from cityflow_dq.source.s3 import open_store, s3_problem
from cityflow_dq.store.objects import WORK, Store

_HEARTBEAT_SECONDS = 3
_LEASE_SECONDS = 20  # a lock's holder is taken for dead after this long without a heartbeat
_POLL_SECONDS = 0.1


class BucketStore(Store):
    """Objects below a prefix. Those that are read as files are downloaded to a temporary folder."""

    def __init__(self, address: str) -> None:
        self.address, self._bucket = address, open_store(address)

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
        with self._explaining_errors():
            return sorted(each["path"] for each in self._bucket.list(folder, offset=after or None).collect())

    def folders(self) -> list[str]:
        with self._explaining_errors():
            return sorted(self._bucket.list_with_delimiter()["common_prefixes"])

    def delete(self, key: str) -> None:
        with self._explaining_errors(), suppress(FileNotFoundError):
            self._bucket.delete(key)

    def upload(self, file: Path, key: str) -> None:
        with self._explaining_errors():
            self._bucket.put(key, file)

    def copy(self, key: str, target: str) -> None:
        with self._explaining_errors(), suppress(FileNotFoundError):
            self._bucket.copy(key, target)
            return
        raise FileNotFoundError(key)

    def stat(self, key: str) -> tuple[int, int | None] | None:
        with self._explaining_errors(), suppress(FileNotFoundError):
            return self._bucket.head(key)["size"], None
        return None

    def file(self, key: str) -> Path:
        path = Path(self._downloads.name, key)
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

    @cached_property
    def _downloads(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="cityflow-", ignore_cleanup_errors=True)

    @contextmanager
    def lock(self, name: str, timeout: float = -1) -> Iterator[None]:
        """Hold a lease. The highest-numbered key in its folder is the holder's, and is emptied on release."""
        began = time.monotonic()
        while not (key := self._take_lease(f"{WORK}/locks/{name}")):
            if 0 <= timeout <= time.monotonic() - began:
                raise TimeoutError(name)
            time.sleep(_POLL_SECONDS)
        released = Event()

        def renew() -> None:
            while not released.wait(_HEARTBEAT_SECONDS):
                with suppress(StoreError):
                    self.put(key, b"held")

        (heartbeat := Thread(target=renew, name="lease", daemon=True)).start()
        try:
            yield
        finally:
            released.set()
            heartbeat.join()
            self.put(key, b"")

    def _take_lease(self, folder: str) -> str | None:
        with self._explaining_errors():
            last = max(self._bucket.list(folder).collect(), key=lambda each: each["path"], default=None)
        if (
            last
            and last["size"]
            and (datetime.now(UTC) - last["last_modified"]).total_seconds() < _LEASE_SECONDS
        ):
            return None
        key = f"{folder}/{int(last['path'].rpartition('/')[2]) + 1 if last else 1:012}"
        if not self.create(key, b"held"):
            return None
        *earlier, highest = self.keys(folder)
        if highest != key:  # others took this number and later ones while this process was paused
            return None
        for each in earlier:
            self.delete(each)
        return key
