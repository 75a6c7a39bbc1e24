"""The small JSON records that say what a home holds."""

import os
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from cityflow_dq.engine.ledger import Ledger
from cityflow_dq.errors import StoreError
from cityflow_dq.fingerprint import file_sha256
from cityflow_dq.results import Day, Fingerprints, Record, Rollback, SourceVersion

Loaded = TypeVar("Loaded", bound=BaseModel)


def load(kind: type[Loaded], path: Path) -> Loaded | None:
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
        """Unless `thorough`, a file with its recorded size and time is taken to be whole."""
        try:
            stat = os.stat(path)  # noqa: PTH116 (called for every file of every day)
            untouched = stat.st_mtime_ns == self.mtime_ns and not thorough
            whole = stat.st_size == self.size and (untouched or file_sha256(Path(path)) == self.sha256)
        except FileNotFoundError:
            return "deleted"
        return None if whole else "damaged"


class StoredLedger(Ledger):
    """A ledger, with the version of the file and of the contract's reading that it holds for."""

    path: str
    stamp: tuple[int, int, int]  # size, and the times of modification and change
    sha256: str
    reading: str
    strays_file: StoredFile | None = None

    @property
    def version(self) -> SourceVersion:
        return SourceVersion(name=self.name, sha256=self.sha256, rows=self.rows)


class RawOrigin(Record):
    """Where a day's stored raw rows came from."""

    source: str  # fingerprints of the rows, and of the way they were read
    reading: str
    sources: list[SourceVersion]


class DayState(Record):
    """A day's last build, and the files that are published for it, some perhaps from earlier builds."""

    day: Day
    status: Literal["published", "blocked"]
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
    files: dict[str, StoredFile] = {}  # by table, and "report"
    raw_origin: RawOrigin | None = None
    published_totals: dict[str, float] = {}
    rollback: Rollback | None = None

    @property
    def pointer(self) -> str:
        """A token that changes whenever what the day serves does: by a build, a rollback or a withdrawal."""
        return f"{self.build_id}@{self.rollback.at:%Y%m%dT%H%M%S%f}" if self.rollback else self.build_id


class Month(Record):
    """States are kept by the month, so that neither a commit nor `status` slows down as history grows."""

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
