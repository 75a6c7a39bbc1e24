"""The Dagster instance's folder, and what we keep in it. None of this imports Dagster."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cityflow_dq.errors import UsageError
from cityflow_dq.results import Day
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import DayState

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


def instance_folder(home: Home) -> Path:
    """A DAGSTER_HOME that is set takes the place of the home's own instance."""
    if not (own := os.environ.get("DAGSTER_HOME")):
        return home.dagster
    folder = Path(own).expanduser()
    if not (folder.is_absolute() and (folder.is_dir() or folder == home.dagster)):
        raise UsageError(
            f"DAGSTER_HOME is {own}, but must be the absolute path of a folder that exists. "
            f"Correct it, or unset it to use {home.dagster}."
        )
    return folder


def prepare_instance(home: Home) -> Path:
    """Give the home's own instance its settings. A user's own is left as it is."""
    folder = instance_folder(home)
    if folder == home.dagster and not (folder / "dagster.yaml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "dagster.yaml.lock"):
            staged = folder / "dagster.yaml.new"
            staged.write_text(SETTINGS, encoding="utf-8")
            staged.replace(folder / "dagster.yaml")
    return folder


def _ours(instance: Path) -> Path:
    """Beside Dagster's SQLite files, so that whoever deletes those deletes this."""
    return instance / "history" / "cityflow"


class Recorded:
    """Which build of each day the instance has every event of. A lost marker only costs a replay."""

    def __init__(self, instance: Path, raw_key: Iterable[str]) -> None:
        self._folder = _ours(instance) / "recorded" / ".".join(raw_key)

    def _marker(self, day: Day) -> Path:
        return self._folder / str(day or "table")

    def has(self, state: DayState) -> bool:
        try:
            return self._marker(state.day).read_bytes() == state.pointer.encode()
        except FileNotFoundError:
            return False

    def add(self, day: Day, build_id: str) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._marker(day).write_bytes(build_id.encode())

    def forget(self, days: Iterable[Day]) -> None:
        """Dagster shows a day as failed when a run that was to materialise it never gets there."""
        for day in days:
            self._marker(day).unlink(missing_ok=True)


class LiveRuns:
    """A lock for each run under way. The system frees it when the process dies, which Dagster cannot see."""

    def __init__(self, instance: Path) -> None:
        self._folder = _ours(instance) / "running"

    def guard(self) -> FileLock:
        return FileLock(self._folder.with_suffix(".lock"), poll_interval=0.01)

    @contextmanager
    def holding(self, run_id: str) -> Iterator[None]:
        path = self._folder / run_id
        lock = FileLock(path, thread_local=False)
        self._folder.mkdir(parents=True, exist_ok=True)
        with self.guard():
            lock.acquire()
        ended = False
        try:
            yield
            ended = True
        finally:
            with self.guard():
                lock.release()
                # After an error the mark stays, since Dagster may not have been able to record the failure.
                path.unlink(missing_ok=True) if ended else path.touch()

    def abandoned(self) -> list[str]:
        """The ids of the runs whose process was killed, or that ended in an error."""
        found: list[str] = []
        if not any(self._folder.glob("*")):
            return found
        with self.guard():
            for path in list(self._folder.iterdir()):
                with suppress(Timeout):
                    with FileLock(path, timeout=0):
                        found.append(path.name)
                    path.touch()  # on some systems, releasing a lock removes its file
        return found

    def clear(self, run_id: str) -> None:
        (self._folder / run_id).unlink(missing_ok=True)
