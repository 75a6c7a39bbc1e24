"""The small JSON records that say what a home holds."""

import os
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from cityflow_dq.engine.ledger import Ledger
from cityflow_dq.errors import StoreError
from cityflow_dq.fingerprint import file_sha256
from cityflow_dq.results import Day, Fingerprints, Record, Report, Rollback, SourceVersion, Total

Loaded = TypeVar("Loaded", bound=BaseModel)


def load(kind: type[Loaded], path: Path) -> Loaded | None:
    """Read a record, or give None if there is no such file."""
    try:
        return kind.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise StoreError(
            f"{path} is damaged ({where}{': ' if where else ''}{problem['msg']}). "
            "Restore it from a backup, or delete it and run again to rebuild what it recorded."
        ) from None


@dataclass(frozen=True, slots=True)  # far quicker to load than a model, and each day has six
class StoredFile:
    """A published file as it was written, so that damage shows."""

    size: int
    mtime_ns: int
    sha256: str
    rows: int = 0
    build_id: str = ""

    @classmethod
    def of(cls, path: Path, rows: int = 0, build_id: str = "") -> "StoredFile":
        stat = path.stat()
        return cls(
            size=stat.st_size,
            mtime_ns=stat.st_mtime_ns,
            sha256=file_sha256(path),
            rows=rows,
            build_id=build_id,
        )

    def damage(self, path: str | Path, *, thorough: bool = False) -> str | None:
        """Say whether the file is "deleted" or "damaged". Unless `thorough`, its size and time are trusted."""
        try:
            stat = os.stat(path)  # noqa: PTH116 (called for every file of every day)
            untouched = stat.st_mtime_ns == self.mtime_ns and not thorough
            whole = stat.st_size == self.size and (untouched or file_sha256(Path(path)) == self.sha256)
        except FileNotFoundError:
            return "deleted"
        return None if whole else "damaged"


class StoredLedger(Ledger):
    """A ledger, with the version of the part and of the contract's reading that it holds for."""

    path: str  # where the source says that the part is
    version: str = ""
    sha256: str  # the source's checksum of its content
    reading: str
    strays_file: StoredFile | None = None

    @property
    def source_version(self) -> SourceVersion:
        return SourceVersion(name=self.name, sha256=self.sha256, rows=self.rows)


class RawOrigin(Record):
    """Where a day's stored raw rows came from."""

    source: str  # fingerprints of the rows, and of the way they were read
    reading: str
    sources: list[SourceVersion]


class DayState(Record):
    """A day's pointer: its current build, and the files that it serves, some perhaps from earlier builds."""

    day: Day
    status: Literal["published", "blocked", "withdrawn"]
    build_id: str
    run_id: str
    checked_at: datetime
    inputs_at: datetime  # when its run read the contract and listed the source
    fingerprints: Fingerprints
    reading: str
    sources: list[str]
    total_rows: int
    rows_passed: int
    rows_failed_any_check: int
    blocked_by: list[str] = []
    warnings: list[str] = []
    waived: list[str] = []
    pending: list[str] = []  # assets that the build was not asked for
    left_behind: list[str] = []  # assets whose published files are from an earlier build
    republished: bool = False  # it replaced clean rows, which another day may have collided with
    outdated: list[str] = []  # why its inputs had moved on, when a run last looked
    files: dict[str, StoredFile] = {}  # by table, with the report and the profile
    raw_origin: RawOrigin | None = None
    published_totals: dict[str, Total] = {}
    rollback: Rollback | None = None
    held_parts: str = ""  # under a rollback, a digest of the day's parts, however the contract reads them
    # Later inputs that call for no new build: those at a rollback, or lookups that differ only in unused rows.
    accepted: Fingerprints | None = None
    used_lookups: str = ""  # a digest of the lookup rows that the day's rows can use

    @property
    def changed_at(self) -> datetime:
        return self.rollback.at if self.rollback else self.checked_at

    @property
    def inputs(self) -> Fingerprints:
        """The inputs for which the day is current."""
        return self.accepted or self.fingerprints

    @property
    def rejects_source(self) -> bool:
        """Whether a person has taken the source's rows out of service, and not only one way of building them."""
        if not self.rollback:
            return False
        return self.rollback.withdrawn or self.inputs.source != self.fingerprints.source

    @property
    def pointer(self) -> str:
        """A token that changes whenever what the day serves does: by a build, a rollback or a withdrawal."""
        return f"{self.build_id}@{self.rollback.at:%Y%m%dT%H%M%S%f}" if self.rollback else self.build_id


class Manifest(Record):
    """What a build is, and why it was made. It never changes, and outlives the build's tables."""

    day: Day
    build_id: str
    run_id: str
    built_at: datetime
    why: list[str]
    status: str
    total_rows: int
    rows_passed: int
    rows_failed_any_check: int
    previous: str | None = None  # the build that was current until this one
    contract: str | None = None  # the name of its `StoredContract`
    state: DayState | None = None  # the day's pointer as this build left it; format 1 kept only the last

    @classmethod
    def of(cls, build: Report | DayState, **rest: Any) -> "Manifest":
        """Make the manifest of a build from its report or its state."""
        shared = {"day", "build_id", "run_id", "status", "total_rows", "rows_passed", "rows_failed_any_check"}
        return cls.model_validate(build.model_dump(include=shared) | {"built_at": build.checked_at} | rest)


class StoredContract(Record):
    """A contract as builds were made with it."""

    name: str  # a fingerprint of the rest
    text: str
    parts: dict[str, str]  # what each check, column and other key meant, `extends` applied


class StoredRollback(Rollback):
    """An entry in the log of rollbacks."""

    day: Day
    to_build: str


class Month(Record):
    """One month's states. They are kept by the month so that a commit does not slow down as history grows."""

    days: list[DayState] = []


class Catalog(Record):
    """What the views need to know, so that they can be made without the contract."""

    contract: str  # its fingerprint
    time_column: str | None
    raw: str
    row_tables: list[str]  # raw, clean, quarantine and stray: those that keep unknown columns
    columns: dict[str, dict[str, str]]  # each table's columns and their types
    daily: list[str]  # the tables that have a file for each day
    unknown_columns: dict[str, str] = {}
    checks: list[str] = []  # every name that the history may hold
    renames: dict[str, str] = {}  # former name to present name


class Settings(Record):
    """The options that a home remembers. A relative place is inside the home."""

    contract: str | None = None
    source: str | None = None
    lookups: dict[str, str] = {}
    publish_to: str | None = None
    project: str | None = None  # the file that it was last run from, under its folder's name
