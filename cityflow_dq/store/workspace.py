"""A process's scratch folder, which is removed by the next process if its owner is killed."""

import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from cityflow_dq.store.home import Home
from cityflow_dq.store.objects import WORK

_ABANDONED_SECONDS = 600  # no process takes this long between writing a file and renaming it


class Workspace:
    """A scratch folder. It lies inside a local home, so that storing a file needs only a hard link."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.folder = home.local / WORK / uuid4().hex[:12]
        self._alive = FileLock(self.folder / "alive", thread_local=False)
        self._lock = FileLock(self.folder.parent / "lock", poll_interval=0.01, thread_local=False)
        self._announcement = ExitStack()

    def __enter__(self) -> "Workspace":
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        self.home.create()
        with self._lock:
            self._remove_abandoned()
            self.folder.mkdir()
            self._alive.acquire()
        self._announcement.enter_context(self.home.store.announcing(self.folder.name))
        return self

    def __exit__(self, *_: object) -> None:
        self._announcement.close()
        self._alive.release()
        with suppress(OSError), self._lock:
            self._remove_abandoned()

    def new_path(self) -> Path:
        return self.folder / uuid4().hex

    @property
    def is_alone(self) -> bool:
        """Whether no other process is at work on the home."""
        here = {path.name for path in self.folder.parent.iterdir() if path.is_dir()}
        return here | self.home.store.announced() == {self.folder.name}

    def _remove_abandoned(self) -> None:
        for path in self.folder.parent.iterdir():
            with suppress(Timeout, FileNotFoundError):
                if path.is_dir():
                    with FileLock(path / "alive", timeout=0):
                        pass  # its owner is dead
                    shutil.rmtree(path, ignore_errors=True)
                elif path.suffix == ".new" and time.time() - path.stat().st_ctime > _ABANDONED_SECONDS:
                    path.unlink()
