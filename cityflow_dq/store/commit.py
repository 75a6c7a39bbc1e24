"""All-or-nothing changes to a home.

A process stages files in a workspace of its own. To commit, it takes the home's lock, records its intent,
and renames each file into place. Whoever next takes the lock replays an intent that a crash left behind,
and removes the workspaces of dead processes. The locks are the system's, so they die with their holder.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from cityflow_dq.store.home import FORMAT, Home


class Commit:
    """The changes to make together."""

    def __init__(self, workspace: "Workspace") -> None:
        self.workspace = workspace
        self.moves: dict[Path, Path] = {}  # target to staged file
        self.removals: list[Path] = []

    def put(self, staged: Path, target: Path) -> Path:
        self.moves[target] = staged
        return staged

    def write(self, text: str, target: Path) -> Path:
        staged = self.workspace.new_path()
        staged.write_bytes(text.encode())
        return self.put(staged, target)

    def remove(self, target: Path) -> None:
        self.removals.append(target)


class Workspace:
    """A process's staging folder, on the home's own file system so that a rename is atomic."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.folder = home.work / uuid4().hex[:12]
        self._alive = FileLock(self.folder / "alive", thread_local=False)

    def __enter__(self) -> "Workspace":
        self.home.work.mkdir(parents=True, exist_ok=True)
        with _lock(self.home):
            _recover(self.home)
            self.folder.mkdir()
            self._alive.acquire()
        try:
            if not self.home.exists:
                with self.commit() as commit:
                    commit.write(json.dumps({"format": FORMAT}) + "\n", self.home.format_file)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._alive.release()
        # Recovery, not plain removal: an interrupted commit still needs its staged files.
        with suppress(OSError), _lock(self.home):
            _recover(self.home)

    def new_path(self) -> Path:
        return self.folder / uuid4().hex

    @contextmanager
    def commit(self) -> Iterator[Commit]:
        """Hold the home's lock, so that what is read inside stays true, and apply the changes on leaving."""
        with _lock(self.home):
            _replay(self.home)
            commit = Commit(self)
            yield commit
            if commit.moves or commit.removals:
                self._record(commit)
                _replay(self.home)

    def _record(self, commit: Commit) -> None:
        """Everything that needs disk space happens here, before the point of no return."""
        root = self.home.root
        for target, staged in commit.moves.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            _flush(staged)
        intent = {
            "moves": [
                [_inside(root, staged), _inside(root, target)] for target, staged in commit.moves.items()
            ],
            "removals": [_inside(root, target) for target in commit.removals if target not in commit.moves],
        }
        staged = self.new_path()
        staged.write_bytes(json.dumps(intent).encode())
        _flush(staged)
        staged.replace(_intent_file(self.home))
        _flush(self.home.work)


def tidy(home: Home) -> None:
    """For readers: finish what a crash left, unless a live process is at work or the home is read-only."""
    with suppress(OSError, Timeout):
        if _intent_file(home).exists() or _workspaces(home):
            with _lock(home).acquire(timeout=0):
                _recover(home)


def _lock(home: Home) -> FileLock:
    return FileLock(home.work / "lock", poll_interval=0.01)


def _intent_file(home: Home) -> Path:
    return home.work / "intent.json"


def _inside(root: Path, path: Path) -> str:
    return path.relative_to(root).as_posix()


def _workspaces(home: Home) -> list[Path]:
    return [path for path in home.work.iterdir() if path.is_dir()]


def _flush(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _replay(home: Home) -> None:
    """Apply the recorded intent. A staged file that is gone has been moved already."""
    if not _intent_file(home).exists():
        return
    intent = json.loads(_intent_file(home).read_bytes())
    for staged, target in intent["moves"]:
        if (home.root / staged).exists():
            (home.root / target).parent.mkdir(parents=True, exist_ok=True)
            (home.root / staged).replace(home.root / target)
    for target in intent["removals"]:
        (home.root / target).unlink(missing_ok=True)
    for folder in {(home.root / target).parent for _, target in intent["moves"]}:
        _flush(folder)
    _intent_file(home).unlink()


def _recover(home: Home) -> None:
    _replay(home)
    for folder in _workspaces(home):
        with suppress(Timeout):
            with FileLock(folder / "alive", timeout=0):
                pass  # its owner is dead
            shutil.rmtree(folder, ignore_errors=True)
