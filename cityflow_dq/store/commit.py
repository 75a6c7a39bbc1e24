"""All-or-nothing changes to a home.

A process stages files in a workspace of its own. To commit, it takes the home's lock, records its intent,
and renames each file into place. Whoever next takes the lock replays an intent that a crash left behind,
and removes the workspaces of dead processes. The locks are the system's, so they die with their holder.

Windows refuses to replace a file that a reader holds open. That change is put off, and tried again by each
later commit and command, so that the rest of the home goes on.
"""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.store.home import FORMAT, Home

_BUSY_PAUSES_SECONDS = (0.02, 0.1, 0.5)


def link_or_copy(file: Path, target: Path) -> Path:
    """Make a hard link, or a copy where the file system has no links."""
    try:
        os.link(file, target)
    except OSError:
        shutil.copy2(file, target)
    return target


class Commit:
    """The changes to make together."""

    def __init__(self, workspace: "Workspace") -> None:
        self.workspace = workspace
        self.moves: dict[Path, Path] = {}  # target to staged file
        self.removals: list[Path] = []

    def put(self, staged: Path, target: Path) -> Path:
        self.moves[target] = staged
        return staged

    def write(self, text: str, target: Path, *, mode: int = 0o666) -> Path:
        staged = self.workspace.new_path()
        staged.touch(mode)
        staged.write_bytes(text.encode())
        return self.put(staged, target)

    def link(self, file: Path, target: Path) -> Path:
        """Give a stored or staged file a second name."""
        return self.put(link_or_copy(file, self.workspace.new_path()), target)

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
        """Write the intent. Everything that needs disk space happens first, before the point of no return."""
        root = self.home.root
        for target in commit.moves:
            target.parent.mkdir(parents=True, exist_ok=True)
        for staged in {staged.stat().st_ino or staged: staged for staged in commit.moves.values()}.values():
            _flush(staged)  # once for all the links to a file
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
    """Finish what a crash left, for a reader: not if a live process is at work or the home is read-only."""
    with suppress(OSError, Timeout):
        if _intent_file(home).exists() or _workspaces(home) or put_off(home):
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


def put_off(home: Home) -> dict[str, str | None]:
    """List the files that a reader kept from changing, each with its new version, or None to remove it."""
    try:
        return dict(json.loads((home.work / "put_off.json").read_bytes()))
    except FileNotFoundError:
        return {}


def _replay(home: Home) -> None:
    """Apply the recorded intent, and the changes that were put off."""
    waiting, changes = put_off(home), dict[str, str | None]()
    if has_intent := _intent_file(home).exists():
        intent = json.loads(_intent_file(home).read_bytes())
        changes = {target: staged for staged, target in intent["moves"]} | dict.fromkeys(intent["removals"])
    held = {}
    for target, staged in (waiting | changes).items():
        if not _apply(home, target, staged):
            held[target] = staged and _set_aside(home, target, staged)
        elif waiting.get(target):
            (home.root / str(waiting[target])).unlink(missing_ok=True)
    if held != waiting:
        (home.work / "put_off.new").write_text(json.dumps(held), encoding="utf-8")
        (home.work / "put_off.new").replace(home.work / "put_off.json")
    for folder in {(home.root / target).parent for target, staged in changes.items() if staged}:
        _flush(folder)
    if has_intent:
        _intent_file(home).unlink()


def _apply(home: Home, target: str, staged: str | None) -> bool:
    """Replace or remove one file, and say whether that worked. A staged file that is gone has been moved."""
    path = home.root / target
    # The records cannot be put off, since the next commit builds on them; but readers hold them only briefly.
    pauses = list(_BUSY_PAUSES_SECONDS) if path.is_relative_to(home.state) else None
    while True:
        try:
            if staged is None:
                path.unlink(missing_ok=True)
            elif (home.root / staged).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                (home.root / staged).replace(path)
            return True
        except PermissionError:
            if pauses == [] or not os.access(path.parent, os.W_OK):
                raise
            if pauses is None:
                return False
            time.sleep(pauses.pop(0))


def _set_aside(home: Home, target: str, staged: str) -> str:
    """Keep a staged file beyond the life of its workspace."""
    kept = home.work / f"put_off-{fingerprint(target)}"
    if home.root / staged != kept:
        kept.unlink(missing_ok=True)
        link_or_copy(home.root / staged, kept)
    return _inside(home.root, kept)


def _recover(home: Home) -> None:
    _replay(home)
    for folder in _workspaces(home):
        with suppress(Timeout):
            with FileLock(folder / "alive", timeout=0):
                pass  # its owner is dead
            shutil.rmtree(folder, ignore_errors=True)
