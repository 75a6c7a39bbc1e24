"""Find and read a lookup: where the user says, else beside the source, else where the contract says."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from cityflow_dq.contract.columns import Layout
from cityflow_dq.contract.declaration import Contract
from cityflow_dq.errors import SourceError
from cityflow_dq.places import is_url, shown
from cityflow_dq.secrets import expand
from cityflow_dq.source.base import FileRules, Source
from cityflow_dq.source.download import OnProgress, as_pattern
from cityflow_dq.source.folders import split_place
from cityflow_dq.source.place import lookup_file_names, open_place
from cityflow_dq.source.rows import Part, Rows
from cityflow_dq.source.s3 import S3Path
from cityflow_dq.sql import Connection


class LookupParts(NamedTuple):
    """The parts that together make a lookup's table."""

    source: Source
    parts: list[Part]
    layout: Layout

    def read(self, con: Connection, scratch: Path) -> list[tuple[Part, Rows]]:
        return [(part, self.source.read(con, part, self.layout, scratch)) for part in self.parts]


def open_lookup(
    name: str,
    contract: Contract,
    given: str | None,
    source_place: str | None,
    cache: Path | None,
    *,
    download: bool = True,
    on_progress: OnProgress | None = None,
) -> LookupParts:
    """Find a lookup's parts. They are given no period, so none of their rows is a stray."""
    layout = contract.lookup_layout(name)

    def listed(place: str) -> LookupParts:
        source = open_place(place, FileRules(layout), cache, on_progress)
        listing = source.listing([], download=download)
        if listing.conflicts:
            raise SourceError(next(iter(listing.conflicts.values())))
        if not listing.files:
            raise SourceError(f"{shown(place)} has not been downloaded, and this command downloads nothing.")
        return LookupParts(source, [Part(part.name, part.path) for part in listing.files], layout)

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
    """List the places that files of these names would have in the source's folder."""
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
