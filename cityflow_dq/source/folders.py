"""Finding the data files at a file, folder or glob on this machine."""

import glob
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from cityflow_dq.errors import SourceError
from cityflow_dq.source.download import shown
from cityflow_dq.source.names import is_data, is_litter

_NOT_DATA = "not Parquet, CSV or TSV"
_WILDCARD = re.compile(r"[*?[]")
_UNREAD_TABLE = re.compile(r"\.(?:xlsx?|ods|zip|7z|bz2|xz|zst|tar|tgz|jsonl|avro|orc|feather)$", re.I)


@dataclass
class Found:
    files: dict[str, Path] = field(default_factory=dict)  # by their path below the place's folder
    ignored: dict[str, str] = field(default_factory=dict)  # name to reason

    @property
    def notes(self) -> list[str]:
        """Tables in a format that is not read, which a person may believe are being checked."""
        names = [
            name for name, why in self.ignored.items() if why == _NOT_DATA and _UNREAD_TABLE.search(name)
        ]
        return [f"Not read, since only Parquet, CSV and TSV are: {_some(names)}."] if names else []


def split_place(place: str) -> tuple[Path, str]:
    """The longest part of a place that exists as it is written, and the glob below it, if any."""
    if re.match(r"\w{2,}://", place):
        raise SourceError(f"{shown(place)} cannot be read. Give a file, folder, glob or http(s) address.")
    if not place.strip():
        raise SourceError("The place is empty. Give a file, folder, glob or http(s) address.")
    path = Path(os.path.abspath(os.path.expanduser(place)))  # noqa: PTH100, PTH111 (neither may raise or follow links)
    root = next((part for part in (path, *path.parents) if os.path.exists(part)), path)  # noqa: PTH110
    rest = "/".join(path.relative_to(root).parts)
    if not root.exists() or (rest and not _WILDCARD.search(rest)):
        raise SourceError(f"{path} does not exist. Check the path.")
    return root, rest


def find_files(
    place: str, home: Path | None = None, ignore: Collection[str] = (), exclude: Collection[Path] = ()
) -> Found:
    """The data files at a place, of which there is at least one. A file named outright is always taken."""
    root, pattern = split_place(place)
    if not pattern and not root.is_dir():
        return Found({root.name: root})
    search = _Search(root, home, ignore, exclude, wanted_suffix=Path(pattern).suffix)
    for name in sorted(glob.glob(pattern, root_dir=root, recursive=True)) if pattern else [""]:  # noqa: PTH207
        search.start(Path(name).parts)
    found = search.found
    if not found.files:
        ignored = _some([f"{name} ({why})" for name, why in found.ignored.items()])
        raise SourceError(
            f"{root / pattern} {'matches' if pattern else 'holds'} no data file. "
            + (f"Ignored: {ignored}. " if ignored else "")
            + "Give a place with Parquet, CSV or TSV files, or name one file."
        )
    return found


class _Search:
    """One walk below a folder, which follows links but enters no folder twice."""

    def __init__(
        self,
        root: Path,
        home: Path | None,
        ignore: Collection[str],
        exclude: Collection[Path],
        wanted_suffix: str,
    ) -> None:
        self.found = Found()
        self._root = root
        # A folder that was chosen inside the home, as the demo's is, is meant.
        self._home = home.resolve() if home and home.resolve() not in root.resolve().parents else None
        self._ignore = [pattern.casefold().rstrip("/") for pattern in ignore]
        self._exclude = {path.resolve() for path in exclude}
        self._wanted_suffix = wanted_suffix  # `*.txt` asks for files that a folder would pass over
        self._entered: set[Path] = set()

    def start(self, parts: tuple[str, ...]) -> None:
        """Visit a glob's match, unless a folder on the way to it is one to pass over."""
        for depth in range(len(parts)):
            name = "/".join(parts[:depth])
            if reason := self._reason_to_skip(name, self._root / name, is_folder=True):
                self.found.ignored[name or "."] = reason
                return
        self._visit("/".join(parts), self._root.joinpath(*parts))

    def _visit(self, name: str, path: Path) -> None:
        is_folder = os.path.isdir(path)  # noqa: PTH112 (false, not an error, where it may not be read)
        if reason := self._reason_to_skip(name, path, is_folder):
            self.found.ignored[name or "."] = reason
        elif not is_folder:
            self.found.files[name] = path
        elif (real := path.resolve()) not in self._entered:
            self._entered.add(real)
            for child in _children(path):
                self._visit(f"{name}/{child}" if name else child, path / child)

    def _reason_to_skip(self, name: str, path: Path, is_folder: bool) -> str | None:
        if name and is_litter(path.name):
            return "hidden or temporary"
        if is_folder and self._home and path.resolve().is_relative_to(self._home):
            return "inside the home"
        forms = (name.casefold(), path.name.casefold()) if name else ()
        if any(fnmatchcase(form, pattern) for pattern in self._ignore for form in forms):
            return "a lookup, or in the contract's source.ignore"
        if self._exclude and path.resolve() in self._exclude:
            return "a lookup"
        if is_folder:
            return None
        if not (is_data(path.name) or (path.suffix and path.suffix == self._wanted_suffix)):
            return _NOT_DATA
        return None if os.path.isfile(path) else "a broken link, or not a regular file"  # noqa: PTH113


def _children(folder: Path) -> Iterator[str]:
    try:
        yield from sorted(child.name for child in folder.iterdir())
    except FileNotFoundError:
        return  # removed while it was being listed
    except OSError as error:
        raise SourceError(
            f"{folder} cannot be listed: {error.strerror}. Fix its permissions, or add it to source.ignore."
        ) from None


def _some(names: list[str], limit: int = 5) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
