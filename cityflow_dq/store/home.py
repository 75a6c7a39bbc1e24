"""Where everything lies in a home, and which format it is in."""

import errno
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from cityflow_dq.errors import StoreError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.results import Day
from cityflow_dq.sql import first_line

FORMAT = 2


def day_folder(day: Day) -> str:
    return f"day={day}" if day else ""


@dataclass(frozen=True)
class Home:
    """One dataset's folder. Nothing stored in it names its own location, except the views."""

    root: Path

    @classmethod
    def at(cls, root: str | Path) -> "Home":
        """Open a home, refusing one that a later version wrote before anything in it is touched."""
        home = cls(Path(root).expanduser().resolve())
        if home.root.exists() and not home.root.is_dir():
            raise StoreError(f"{home.root} is a file. Give --home a folder.")
        if home.format > FORMAT:
            raise StoreError(
                f"{home.root} is in storage format {home.format}, and this version of CityFlow DQ knows "
                f"only {FORMAT}. Nothing was changed. Upgrade CityFlow DQ to open it."
            )
        return home

    @property
    def format(self) -> int:
        """The storage format that the home is in, or would be made in."""
        try:
            return int(json.loads(self.format_file.read_bytes())["format"]) if self.exists else FORMAT
        except (OSError, ValueError, KeyError, TypeError):
            raise StoreError(f"{self.format_file} is unreadable. Restore it from a backup.") from None

    @property
    def exists(self) -> bool:
        return self.format_file.exists()

    @property
    def format_file(self) -> Path:
        return self.root / "format.json"

    @property
    def settings_file(self) -> Path:
        return self.root / "settings.json"

    @property
    def warehouse(self) -> Path:
        return self.root / "warehouse.duckdb"

    @property
    def health_report(self) -> Path:
        return self.root / "health_report.html"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def dagster(self) -> Path:
        return self.root / "dagster"

    @property
    def state(self) -> Path:
        return self.root / "state"

    @property
    def history(self) -> Path:
        return self.root / "history"

    @property
    def builds(self) -> Path:
        return self.root / "builds"

    @property
    def rollbacks(self) -> Path:
        return self.builds / "rollbacks"

    @property
    def work(self) -> Path:
        return self.root / ".work"

    def table_folder(self, name: str) -> Path:
        return self.root / "data" / name

    def table_file(self, name: str, day: Day = None) -> Path:
        return self.table_folder(name) / day_folder(day) / "data.parquet"

    def strays_file(self, name: str, source_file: str) -> Path:
        return self.table_folder(name) / f"{fingerprint(source_file)}.parquet"

    def report_file(self, day: Day) -> Path:
        return self.root / "reports" / day_folder(day) / "validation_report.json"

    def build_folder(self, day: Day, build_id: str) -> Path:
        return self.builds / day_folder(day) / build_id

    def history_file(self, day: Day, build_id: str) -> Path:
        return self.history / day_folder(day) / f"{build_id}.json"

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
            return disk_full(self.root)
        if code in (errno.EROFS, errno.EACCES, errno.EPERM) or re.search("Read-only|ermission denied", text):
            return StoreError(
                f"A file is read-only or out of reach: {text}\n"
                f"Nothing stored was lost. Make {self.root} writable, or give another --home."
            )
        return StoreError(f"Could not read or write a file: {text}\nNothing stored was lost.")


def disk_full(folder: Path) -> StoreError:
    return StoreError(
        f"The disk that holds {folder} is full. Nothing stored was lost. Free some space and run again."
    )
