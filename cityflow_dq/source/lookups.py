"""Finding a lookup's files: where the user says, else beside the source, else where the contract says."""

import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from cityflow_dq.contract.model import Contract
from cityflow_dq.errors import SourceError
from cityflow_dq.source.download import (
    Downloader,
    DownloadError,
    OnProgress,
    is_url,
    place_folder,
    shown,
    sweep,
)
from cityflow_dq.source.folders import find_files, split_place
from cityflow_dq.source.names import conflicts
from cityflow_dq.source.place import as_pattern, cached_address, lookup_file_names
from cityflow_dq.source.rows import Part


def find_lookup(
    name: str,
    contract: Contract,
    given: str | None,
    source_place: str | None,
    cache: Path | None,
    *,
    download: bool = True,
    on_progress: OnProgress | None = None,
) -> list[Part]:
    """The files that together make a lookup's table. They have no month, so none of their rows is stray."""
    file_names, fallback = lookup_file_names(name, contract), contract.lookups[name].place
    if not given and source_place:
        # A contract that gives both addresses has said where its lookup is.
        elsewhere = is_url(source_place) and source_place == contract.source.place and fallback
        for place in [] if elsewhere else _beside(source_place, file_names):
            with suppress(SourceError):
                return _files_at(place, cache, download, on_progress)
    problem = "" if given else f"There is no {' or '.join(file_names)} beside the source files. "
    if chosen := given or fallback:
        try:
            return _files_at(chosen, cache, download, on_progress)
        except SourceError as error:
            problem += f"{error} "
    raise SourceError(
        f"The lookup {name} was not found. {problem}Say where it is with --lookup {name}=PLACE."
    )


def _beside(source_place: str, file_names: list[str]) -> list[str]:
    if is_url(source_place):
        address, mark, query = as_pattern(source_place).partition("?")
        folder = re.match(r"[^/]*//[^{]*/", address)
        token = "" if "{" in query else mark + query
        return [folder[0] + quote(name) + token for name in file_names] if folder else []
    try:
        root, _ = split_place(source_place)
        folder_path = root if root.is_dir() else root.parent
        spellings = {path.name.casefold(): path for path in folder_path.iterdir()}
    except (SourceError, OSError):
        return []
    return [str(spellings.get(name.casefold(), folder_path / name)) for name in file_names]


def _files_at(place: str, cache: Path | None, download: bool, on_progress: OnProgress | None) -> list[Part]:
    if is_url(place):
        path = _downloaded(place, cache, download, on_progress)
        return [Part(path.name, path)]
    found = find_files(place, cache.parent if cache else None)
    files = [Part(name, path) for name, path in sorted(found.files.items())]
    if twice := conflicts(files):
        raise SourceError(next(iter(twice.values())))
    return files


def _downloaded(url: str, cache: Path | None, download: bool, on_progress: OnProgress | None) -> Path:
    path = cached_address(url, cache) if cache else None
    if cache and path and download:
        sweep(cache)
        try:
            Downloader(place_folder(cache, url), on_progress).fetch(url, path)
        except DownloadError as error:
            if not path.exists():
                raise SourceError(error.about(url)) from None
    if not (path and path.exists()):
        raise SourceError(f"{shown(url)} has not been downloaded, and this command downloads nothing.")
    return path
