"""Find a home's Dagster instance, and note what can be known of it without importing Dagster."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.results import Record
from cityflow_dq.store.home import Home
from cityflow_dq.store.state import StoredPartition
from cityflow_dq.store.workspace import Workspace

SETTINGS = """\
# Dagster's settings. CityFlow DQ never overwrites this file.
telemetry:
  enabled: false
nux:
  enabled: false
# At DEBUG, every check's result is also printed.
python_logs:
  python_log_level: INFO
# Dagster's own SQLite storage, with connections that stay open.
instance_class:
  module: cityflow_dq.orchestration.storage
  class: CityFlowInstance
"""


def root_of(dataset: Dataset) -> Path:
    """Give the folder that has the instance. The datasets of a project share one, above their homes."""
    return (dataset.home.parent if dataset.name else dataset.home).local


def instance_folder(root: Path) -> Path:
    """Give the instance's folder. A DAGSTER_HOME that is set takes the place of the home's own."""
    own = root / "dagster"
    if not (given := os.environ.get("DAGSTER_HOME")):
        return own
    folder = Path(given).expanduser()
    if not (folder.is_absolute() and (folder.is_dir() or folder == own)):
        raise UsageError(
            f"DAGSTER_HOME is {given}, but must be the absolute path of a folder that exists. "
            f"Correct it, or unset it to use {own}."
        )
    return folder


def prepare_instance(root: Path) -> Path:
    """Give the home's own instance its settings. A user's own is left as it is."""
    folder = instance_folder(root)
    if folder == root / "dagster" and not (folder / "dagster.yaml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "dagster.yaml.lock"):
            staged = folder / "dagster.yaml.new"
            staged.write_text(SETTINGS, encoding="utf-8")
            staged.replace(folder / "dagster.yaml")
    return folder


class _RecordedFile(Record):
    version: str = ""  # of the event log's files
    pointers: dict[str, list[str]] = {}  # by the dataset's name


class RecordedVersions:
    """Caches which builds Dagster has recorded, until its event log changes. An idle run then need not import it."""

    def __init__(self, dataset: Dataset) -> None:
        self._folder, self._name = instance_folder(root_of(dataset)), dataset.name or ""
        self._file = root_of(dataset) / ".recorded.json"
        stored = Home(self._file.parent).read(_RecordedFile, self._file.name) or _RecordedFile()
        self._pointers = stored.pointers if stored.version and stored.version == self._version() else {}

    def covers(self, partitions: Iterable[StoredPartition]) -> bool:
        return {stored.version for stored in partitions} <= set(self._pointers.get(self._name, ()))

    def update(self, workspace: Workspace, recorded: Iterable[StoredPartition]) -> None:
        """Store what Dagster has now. Call it once the instance is closed, since closing changes its files."""
        pointers = self._pointers | {self._name: [stored.version for stored in recorded]}
        staged = workspace.new_path()
        staged.write_text(
            _RecordedFile(version=self._version(), pointers=pointers).model_dump_json(), "utf-8"
        )
        staged.replace(self._file)

    def _version(self) -> str:
        """Identify the default SQLite event log's content. Any other storage has to be asked each time."""
        settings = self._folder / "dagster.yaml"
        if settings.exists() and re.search(rb"(?m)^(event_log_)?storage:", settings.read_bytes()):
            return ""
        files = (self._folder / "history" / "runs" / name for name in ("index.db", "index.db-wal"))
        stats = [file.stat() for file in files if file.exists()]
        return " ".join(f"{stat.st_size}-{stat.st_mtime_ns}" for stat in stats if stat.st_size)


def _mark(home: Home, run_id: str) -> Path:
    return home.local / "state" / "runs" / run_id


@contextmanager
def marked_as_running(home: Home, run_id: str, *, kept_on_error: bool = False) -> Iterator[None]:
    """Mark a run in the home, under a lock. Only a killed process leaves a mark whose lock is free."""
    mark = _mark(home, run_id)
    if mark.exists():  # the command line holds it, from before the run began
        yield
        return
    mark.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(mark.with_suffix(".lock"), thread_local=False):
        mark.touch()
        try:
            yield
        except BaseException:
            if not kept_on_error:
                clear_mark(home, run_id)
            raise
        clear_mark(home, run_id)


def was_killed(home: Home, run_id: str) -> bool:
    mark = _mark(home, run_id)
    if not mark.exists():
        return False
    try:
        with FileLock(mark.with_suffix(".lock"), timeout=0):
            return mark.exists()
    except Timeout:
        return False


def clear_mark(home: Home, run_id: str) -> None:
    _mark(home, run_id).unlink(missing_ok=True)
    with suppress(PermissionError):  # Windows keeps a lock's file until it is released
        _mark(home, run_id).with_suffix(".lock").unlink(missing_ok=True)
