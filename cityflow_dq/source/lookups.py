"""Find and read a lookup: where the user says, else beside the source, else where the contract says."""

import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from cityflow_dq.contract.declaration import Contract
from cityflow_dq.errors import SourceError
from cityflow_dq.secrets import expand
from cityflow_dq.source.base import FileRules, Source
from cityflow_dq.source.download import OnProgress, is_url, shown
from cityflow_dq.source.folders import split_place
from cityflow_dq.source.place import as_pattern, lookup_file_names, open_place
from cityflow_dq.source.rows import Part, Rows
from cityflow_dq.source.s3 import S3Path
from cityflow_dq.sql import Connection


def read_lookup_parts(
    con: Connection,
    name: str,
    contract: Contract,
    given: str | None,
    source_place: str | None,
    cache: Path | None,
    scratch: Path,
    *,
    download: bool = True,
    on_progress: OnProgress | None = None,
) -> list[tuple[Part, Rows]]:
    """Read the parts that together make a lookup's table."""
    source, parts = open_lookup(
        name, contract, given, source_place, cache, download=download, on_progress=on_progress
    )
    return [(part, source.read(con, part, contract.lookup_layout(name), scratch)) for part in parts]


def open_lookup(
    name: str,
    contract: Contract,
    given: str | None,
    source_place: str | None,
    cache: Path | None,
    *,
    download: bool = True,
    on_progress: OnProgress | None = None,
) -> tuple[Source, list[Part]]:
    """Find a lookup's source, and its parts. They have no month, so none of their rows is stray."""

    def listed(place: str) -> tuple[Source, list[Part]]:
        source = open_place(place, FileRules(contract.lookup_layout(name)), cache, on_progress)
        listing = source.listing([], download=download)
        if listing.conflicts:
            raise SourceError(next(iter(listing.conflicts.values())))
        if not listing.files:
            raise SourceError(f"{shown(place)} has not been downloaded, and this command downloads nothing.")
        return source, [Part(part.name, part.path) for part in listing.files]

    file_names, fallback = lookup_file_names(name, contract), contract.lookups[name].place
    if not given and source_place:
        # A contract that gives both addresses has said where its lookup is.
        elsewhere = is_url(source_place) and source_place == contract.source.place and fallback
        for place in [] if elsewhere else _beside(expand(source_place), file_names):
            with suppress(SourceError):
                return listed(place)
    problem = "" if given else f"There is no {' or '.join(file_names)} beside the source files. "
    if chosen := given or fallback:
        try:
            return listed(chosen)
        except SourceError as error:
            problem += f"{error} "
    raise SourceError(
        f"The lookup {name} was not found. {problem}Say where it is with --lookup {name}=PLACE, "
        f"or for Dagster with CITYFLOW_LOOKUP={name}=PLACE or the argument `lookups`."
    )


def lookup_change_token(name: str, contract: Contract, given: str | None) -> str | None:
    """Give the change token of a lookup that is a table, without reading it. None if it is made of files."""
    place = given or contract.lookups[name].place
    rules = FileRules(contract.lookup_layout(name))
    return open_place(place, rules, None, None).change_token() if place else None


def _beside(source_place: str, file_names: list[str]) -> list[str]:
    if is_url(source_place):
        address, mark, query = as_pattern(source_place).partition("?")
        folder = re.match(r"[^/]*//[^{]*/", address)
        token = "" if "{" in query else mark + query
        return [folder[0] + quote(name) + token for name in file_names] if folder else []
    if source_place.lower().startswith("s3://"):
        return [S3Path.of(source_place).beside(name) for name in file_names]
    try:
        root, _ = split_place(source_place)
        folder_path = root if root.is_dir() else root.parent
        spellings = {path.name.casefold(): path for path in folder_path.iterdir()}
    except (SourceError, OSError):
        return []
    return [str(spellings.get(name.casefold(), folder_path / name)) for name in file_names]
