"""A home: one dataset's storage, and the change log that says what is in it."""

import errno
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import duckdb
from pydantic import BaseModel, ValidationError

from cityflow_dq.errors import StoreError, UsageError, needs_extra
from cityflow_dq.fingerprint import file_sha256, fingerprint
from cityflow_dq.places import absolute
from cityflow_dq.secrets import mask
from cityflow_dq.sql import first_line
from cityflow_dq.store import layout
from cityflow_dq.store.objects import FolderStore, Store
from cityflow_dq.store.records import Build, Catalog, Change, Settings, StoredFile
from cityflow_dq.store.state import State, StoredPartition

FORMAT = 3

Loaded = TypeVar("Loaded", bound=BaseModel)
_ADDRESS = re.compile(r"([a-zA-Z][\w+]+):/+(.*)")  # a Path has made one slash of the two


class Home:
    """A folder or a prefix in a bucket. Nothing stored in it names its own location, except the views."""

    def __init__(self, place: str | Path) -> None:
        self.store: Store
        if not (address := _ADDRESS.fullmatch(str(place))):
            self.store = FolderStore(absolute(place).resolve())
        elif address[1] == "s3":
            with needs_extra("s3", "A home in a bucket"):
                from cityflow_dq.store.bucket import BucketStore
            self.store = BucketStore(f"s3://{address[2].rstrip('/')}")
        else:
            raise UsageError(f"A home cannot be at {mask(str(place))}. Give a folder, or s3://BUCKET/PREFIX.")
        self._state: State | None = None
        self._checkpointed = 0
        self._is_current_format = False

    @classmethod
    def at(cls, place: "str | Path | Home") -> "Home":
        """Open a home, refusing one that a later version wrote before anything in it is touched."""
        home = place if isinstance(place, Home) else cls(place)
        if home.is_folder and home.local.is_file():
            raise StoreError(f"{home} is a file. Give --home a folder.")
        if (found := home.format) > FORMAT:
            raise StoreError(
                f"{home} is in storage format {found}, and this version of CityFlow DQ knows "
                f"only {FORMAT}. Nothing was changed. Upgrade CityFlow DQ to open it."
            )
        return home

    def __str__(self) -> str:
        return self.store.address

    @property
    def is_folder(self) -> bool:
        return isinstance(self.store, FolderStore)

    @cached_property
    def local(self) -> Path:
        """The folder for what stays on this machine: scratch files and Dagster's instance."""
        if isinstance(self.store, FolderStore):
            return self.store.root
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return caches / "cityflow-dq" / fingerprint(str(self))

    @property
    def cache(self) -> Path:
        """The folder for files that are downloaded from the source."""
        return self.store.cache

    @property
    def cached_profiles(self) -> Path:
        """The folder for the profiles that were made again from builds' raw rows."""
        return self.cache / "profiles"

    @property
    def name(self) -> str:
        return Path(str(self)).name

    @cached_property
    def parent(self) -> "Home":
        """The place above, which for a dataset of a project holds all the project's homes."""
        if self.is_folder:
            return Home(self.local.parent)
        return Home(str(self).rpartition("/")[0]) if str(self).count("/") > 2 else self

    def child(self, name: str) -> "Home":
        return Home.at(f"{self}/{name}")

    def location(self, key: str) -> str:
        """Say where an object is, for people and other tools."""
        return str(self.local / key) if self.is_folder else f"{self}/{key}"

    @property
    def format(self) -> int:
        """The storage format that the home is in, or 0 if it has not been made yet."""
        if self._is_current_format:
            return FORMAT
        try:
            stored = json.loads(self.store.get(layout.FORMAT_FILE) or '{"format": 0}')
            self._is_current_format = stored == {"format": FORMAT}
            return int(stored["format"])
        except (OSError, ValueError, KeyError, TypeError):
            raise StoreError(
                f"{self.location(layout.FORMAT_FILE)} is unreadable. Restore it from a backup."
            ) from None

    @property
    def exists(self) -> bool:
        return bool(self.format)

    @property
    def needs_migration(self) -> bool:
        """Whether it is in an earlier format, or still has files of one."""
        return self.exists and not self._is_current_format

    def create(self) -> None:
        if not self.exists:
            self.store.create(layout.FORMAT_FILE, json.dumps({"format": FORMAT}).encode() + b"\n")

    def read(self, kind: type[Loaded], key: str) -> Loaded | None:
        """Read a record, or give None if there is none."""
        content = self.store.get(key)
        try:
            return None if content is None else kind.model_validate_json(content)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            remedy = ", or delete it and run again" if key.startswith("state/") else ""
            raise StoreError(
                f"{self.location(key)} is damaged ({where}{': ' if where else ''}{problem['msg']}). "
                f"Restore it from a backup{remedy}."
            ) from None

    def write(self, key: str, record: BaseModel) -> None:
        self.store.put(key, record.model_dump_json(exclude_defaults=True).encode())

    @cached_property
    def settings(self) -> Settings | None:
        return self.read(Settings, layout.SETTINGS)

    def remember(self, settings: Settings, contract_copy: bytes) -> None:
        """Store the options. In a folder only the owner may read them, since a place may hold a password."""
        if contract_copy != self.store.get(layout.CONTRACT_COPY):
            self.store.put(layout.CONTRACT_COPY, contract_copy)
        path = self.local / layout.SETTINGS
        is_exposed = os.name == "posix" and path.exists() and path.stat().st_mode & 0o077
        if is_exposed or settings != self.read(Settings, layout.SETTINGS):
            self.store.put(layout.SETTINGS, settings.model_dump_json(indent=2).encode() + b"\n", private=True)
        self.settings = settings

    @cached_property
    def contract_copy(self) -> Path | None:
        """The contract that a home in a bucket was last run with, as a file on this machine."""
        content = None if self.is_folder else self.store.get(layout.CONTRACT_COPY)
        return self.put_locally(layout.CONTRACT_COPY, content) if content else None

    def put_locally(self, name: str, content: bytes) -> Path:
        with self.explaining_errors():
            FolderStore(self.local).put(name, content)
        return self.local / name

    @property
    def catalog(self) -> Catalog | None:
        """The catalog as it was last read. Unlike the state, it can be read before a migration."""
        if 0 < self.format < FORMAT:
            return self.read(Catalog, "state/catalog.json")
        return self.last_state.catalog

    @property
    def last_state(self) -> State:
        """The state as this process last saw it."""
        return self._state or self.state()

    def state(self) -> State:
        """Read the log entries that are new since the last look, or since the checkpoint."""
        seen = self._state
        if seen and seen.entry and self.is_folder and not self.store.stat(layout.log_entry(seen.entry + 1)):
            return seen  # nothing is new, and listing the log gets slower as it grows
        if (state := self._state) is None:
            state = State()
            with suppress(StoreError):  # the log has all that a damaged checkpoint had
                state = self.read(State, layout.CHECKPOINT) or state
            self._checkpointed = state.entry
        if not state.entry and 0 < self.format < FORMAT:
            raise StoreError(f"{self} is in an earlier format. Upgrade it with `cityflow-dq status`.")
        listed = self.store.keys(layout.LOG, after=layout.log_entry(state.entry))
        numbers = [int(Path(key).stem) for key in listed if Path(key).stem.isdigit()]
        for number in range(state.entry + 1, max(numbers, default=0) + 1):
            if not (change := self.read(Change, key := layout.log_entry(number))):
                raise StoreError(f"{self.location(key)} is missing. Restore it from a backup.")
            state = state.after(change)
        self._state = state
        return state

    def commit(self, decide: Callable[[State], Change | None]) -> State:
        """Add a change to the log, and give the state after it.

        Creating the next entry commits the change. If another process wrote it first, `decide` is asked again.
        """
        while change := decide(state := self.state()):
            change.home_id = "" if state.home_id else uuid4().hex[:12]
            change.salt = "" if state.salt else uuid4().hex
            key, content = layout.log_entry(state.entry + 1), change.model_dump_json(exclude_defaults=True)
            # If the response was lost and the request repeated, the entry that exists is this one.
            if self.store.create(key, content.encode()) or self.store.get(key) == content.encode():
                self._state = state = state.after(change)
                break
        return state

    def save_checkpoint(self) -> None:
        """Store the state, so that the next command need not read the whole log."""
        if (state := self.last_state).entry > self._checkpointed:
            self.write(layout.CHECKPOINT, state)
            self._checkpointed = state.entry

    def build_file(self, build: Build, name: str) -> Path:
        """Give a build's table as a file on this machine."""
        return self.store.file(layout.build_file(build, name))

    def served_file(self, stored: StoredPartition, table: str) -> Path | None:
        """Give the file of a table that a partition serves. No later commit replaces it."""
        build = stored.serving(table)
        return self.build_file(build, table) if build and table in build.files else None

    def served_files(self, partitions: list[StoredPartition], table: str) -> list[Path]:
        return list(filter(None, self.store.each(lambda stored: self.served_file(stored, table), partitions)))

    def harm(self, key: str, file: StoredFile, *, thorough: bool = False) -> str | None:
        """Say whether an object was "deleted" or "damaged". Unless `thorough`, its size and time are trusted."""
        if (stat := self.store.stat(key)) is None:
            return "deleted"
        size, mtime_ns = stat
        if mtime_ns is None:  # in a bucket, only a build's own file is worth the download
            is_trusted = not (thorough and key.startswith("builds/"))
        else:
            is_trusted = mtime_ns == file.mtime_ns and not thorough
        try:
            is_whole = size == file.size and (is_trusted or file_sha256(self.store.file(key)) == file.sha256)
        except FileNotFoundError:
            return "deleted"
        return None if is_whole else "damaged"

    def build_harm(self, build: Build, *names: str) -> str | None:
        """Say in a sentence if any of a build's files, or of those that are named, is not whole."""
        for name in build.files.keys() & (names or build.files):
            if harm := self.harm(key := layout.build_file(build, name), build.files[name], thorough=True):
                return f"{key} was {harm}"
        return None

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turn the machine's failures into a message with the cause and the next step."""
        try:
            yield
        except duckdb.OutOfMemoryException as error:
            advice = "Free some disk space, or raise CITYFLOW_MEMORY_LIMIT (for instance to 4GB)"
            raise StoreError(f"{first_line(error)[:200]}\nNothing stored was lost. {advice}.") from error
        except (OSError, duckdb.IOException) as error:
            raise self._explained(error) from error

    def _explained(self, error: Exception) -> StoreError:
        code, text = getattr(error, "errno", None), first_line(error)
        if code in (errno.ENOSPC, errno.EFBIG) or re.search("No space|quota|too large", text):
            return disk_full(self.local)
        if code in (errno.EROFS, errno.EACCES, errno.EPERM) or re.search("Read-only|ermission denied", text):
            return StoreError(
                f"A file is read-only or out of reach: {text}\n"
                f"Nothing stored was lost. Make {self.local} writable, or give another --home."
            )
        return StoreError(f"Could not read or write a file: {text}\nNothing stored was lost.")


def disk_full(folder: Path) -> StoreError:
    return StoreError(
        f"The disk that holds {folder} is full. Nothing stored was lost. Free some space and run again."
    )
