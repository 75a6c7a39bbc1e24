"""Choose the data files among those at a place, and find them in a folder or glob on this machine."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from cityflow_dq.errors import SourceError
from cityflow_dq.places import absolute, shown
from cityflow_dq.secrets import mask
from cityflow_dq.source.names import companions, is_data, is_litter
from cityflow_dq.wording import listed

WILDCARD = re.compile(r"[*?[]")
DELTA_LOG = "_delta_log"
ICEBERG_METADATA = r"(?:v\d+|\d+-[\da-f-]{36})(?:\.gz)?\.metadata\.json"
_FORMATS = "Parquet, CSV, TSV, JSON, Excel or ZIP"
_PLACES = "Give a file, folder or glob, or an http(s), s3, postgresql or delta address."
_NOT_DATA = "not a data file"
_COMPANION = "not a delivery of its own"
_UNSUPPORTED_TABLE = re.compile(
    r"\.(?:xls|ods|7z|bz2|xz|zst|tar|tgz|avro|orc|feather|duckdb|db|sqlite3?)$", re.I
)
_ENDING = re.compile(r"\.[a-z][a-z\d]{0,9}$", re.I)
_ABOUT_A_FOLDER = re.compile(
    r"_|(?:readme|licen[cs]e|notice|changelog|makefile|manifest|success|done)$", re.I
)


@dataclass
class Selection:
    """The files taken from a folder or a bucket, and why the others were passed over."""

    ignore: Collection[str] = ()
    pattern: str = ""  # the glob, if any; `*.txt` asks for files that a folder would pass over
    files: dict[str, Path] = field(default_factory=dict)  # by their path below the place's folder
    ignored: dict[str, str] = field(default_factory=dict)  # name to reason

    def reason_to_skip(self, name: str, is_folder: bool) -> str | None:
        """Say why a file or folder is passed over, judging only by its name. Give None to take it."""
        base = name.rpartition("/")[2]
        if is_litter(base):
            return "hidden or temporary"
        patterns = [pattern.casefold().rstrip("/") for pattern in self.ignore]
        if any(fnmatchcase(form.casefold(), pattern) for pattern in patterns for form in (name, base)):
            return "a lookup, or in the contract's source.ignore"
        return None if is_folder or is_data(base) or self._is_asked_for(base) else _NOT_DATA

    def _is_asked_for(self, name: str) -> bool:
        """Tell whether the glob asks for the file: by its ending, or because neither has one."""
        pattern, base = PurePosixPath(self.pattern), name.rpartition("/")[2]
        if _ENDING.search(pattern.name):
            return name.endswith(pattern.suffix)
        has_no_ending = not _ENDING.search(base.removesuffix(".gz")) and not _ABOUT_A_FOLDER.match(base)
        return has_no_ending and pattern.name != "**" and fnmatchcase(base, pattern.name)

    def finish(self, place: str, root: Path, table_format: Callable[[Path], str | None]) -> None:
        """Drop the files that only accompany data. Refuse a place with no data, or with a table's loose files."""
        for name in companions(self.files):
            if not self._is_asked_for(name):
                del self.files[name]
                self.ignored[name] = _COMPANION
        parents = {path.parent for path in self.files.values() if path.suffix in (".parquet", ".json")}
        parents = parents if self.files else {root}
        for folder in sorted({folder for parent in parents for folder in (parent, *parent.parents)}):
            if kind := table_format(folder):
                advice = "Give its own folder as the source" if kind == "Delta" else "Export it to Parquet"
                raise SourceError(
                    f"{mask(place)} has files of the {kind} table {folder.name}, which cannot be read one by one: "
                    f"they still hold its deleted and replaced rows. {advice}, or add it to source.ignore."
                )
        if not self.files:
            ignored = listed([f"{name} ({why})" for name, why in self.ignored.items()], 5)
            raise SourceError(
                f"{mask(place)} {'matches' if self.pattern else 'holds'} no data file. "
                + (f"Ignored: {ignored}. " if ignored else "")
                + f"Give a place with {_FORMATS} files, or name one file."
            )

    @property
    def notes(self) -> list[str]:
        """Notes on the skipped files that a person might expect to be checked."""
        reasons = self.ignored.items()
        unread = [name for name, why in reasons if why == _NOT_DATA and _UNSUPPORTED_TABLE.search(name)]
        notes = [f"Not read, since they are not {_FORMATS} files: {listed(unread, 5)}."] if unread else []
        if beside := [name for name, why in reasons if why == _COMPANION]:
            notes.append(
                "Not read, since they are not named like the Parquet and CSV files beside them, or may "
                f"repeat those: {listed(beside, 5)}. Rename them, or add them to source.ignore."
            )
        return notes


def table_format(folder: Path) -> str | None:
    """Give "Delta" or "Iceberg" if the folder has such a table's metadata."""
    if os.path.isdir(folder / DELTA_LOG):  # noqa: PTH112 (false, not an error, where it may not be read)
        return "Delta"
    names = glob.iglob("*.json*", root_dir=folder / "metadata")  # noqa: PTH207 (it never raises)
    return "Iceberg" if any(re.match(ICEBERG_METADATA, name) for name in names) else None


def split_place(place: str) -> tuple[Path, str]:
    """Split a place into the longest part that exists as it is written, and the glob below it, if any."""
    if re.match(r"[\w+]{2,}://", place):
        raise SourceError(f"{shown(place)} cannot be read. {_PLACES}")
    if not place.strip():
        raise SourceError(f"The place is empty. {_PLACES}")
    path = Path(os.path.normpath(absolute(place)))
    root = next((part for part in (path, *path.parents) if os.path.exists(part)), path)  # noqa: PTH110
    rest = "/".join(path.relative_to(root).parts)
    if not root.exists() or (rest and not WILDCARD.search(rest)):
        raise SourceError(f"{mask(str(path))} does not exist. Check the path.")
    return root, rest


def find_files(
    place: str, home: Path | None = None, ignore: Collection[str] = (), exclude: Collection[Path] = ()
) -> Selection:
    """Find the data files at a place, or raise SourceError if there is none. A file given by name is always taken."""
    root, pattern = split_place(place)
    if not pattern and not root.is_dir():
        return Selection(files={root.name: root})
    found = Selection(ignore, pattern)
    search = _Search(root, home, exclude, found)
    for name in sorted(glob.glob(pattern, root_dir=root, recursive=True)) if pattern else [""]:  # noqa: PTH207
        search.start(Path(name).parts)
    found.finish(str(root / pattern), root, table_format)
    return found


class _Search:
    """One walk below a folder, which follows links but enters no folder twice."""

    def __init__(self, root: Path, home: Path | None, exclude: Collection[Path], found: Selection) -> None:
        self.found, self._root = found, root
        # The home is passed over, unless the source itself lies inside it, as the demo's does.
        self._home = home.resolve() if home and home.resolve() not in root.resolve().parents else None
        self._exclude = {path.resolve() for path in exclude}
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
        if name and (reason := self.found.reason_to_skip(name, is_folder)):
            return reason
        if is_folder and self._home and path.resolve().is_relative_to(self._home):
            return "inside the home"
        if self._exclude and path.resolve() in self._exclude:
            return "a lookup"
        return None if is_folder or os.path.isfile(path) else "a broken link, or not a regular file"  # noqa: PTH113


def _children(folder: Path) -> Iterator[str]:
    try:
        yield from sorted(child.name for child in folder.iterdir())
    except FileNotFoundError:
        return  # removed while it was being listed
    except OSError as error:
        raise SourceError(
            f"{folder} cannot be listed: {error.strerror}. Fix its permissions, or add it to source.ignore."
        ) from None
