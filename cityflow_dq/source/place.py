"""Open a contract's source and its lookups. A place is a database, an address, a Delta table, or local files.

A lookup is where the user says, else beside the source, else where the contract says.
"""

import glob
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from cityflow_dq.contract.columns import Layout
from cityflow_dq.contract.declaration import Contract
from cityflow_dq.errors import SourceError
from cityflow_dq.places import absolute, is_url, shown
from cityflow_dq.secrets import expand
from cityflow_dq.source.base import FileRules, Listing, Source
from cityflow_dq.source.database import Database, DatabaseSource
from cityflow_dq.source.delta import DeltaSource
from cityflow_dq.source.download import PATTERN_FIELD, AddressSource, OnProgress, PatternSource, as_pattern
from cityflow_dq.source.duckdb_file import DuckDBFile
from cityflow_dq.source.folders import find_files, split_place, table_format
from cityflow_dq.source.postgres import Postgres
from cityflow_dq.source.rows import Part, Rows
from cityflow_dq.source.s3 import S3Path, S3Source, is_delta_table
from cityflow_dq.sql import Connection


def open_source(
    place: str,
    contract: Contract,
    cache: Path,
    on_progress: OnProgress | None = None,
    *,
    exclude: Collection[str | Path] = (),
) -> Source:
    """Open a contract's source. The place may hold `${NAME}`, and `exclude` gives the places of lookups."""
    lookups = [file for name in contract.lookups for file in _lookup_file_names(name, contract)]
    ignore = [*contract.source.ignore, *map(glob.escape, lookups)]
    if is_url(place) and PATTERN_FIELD.search(pattern := as_pattern(expand(place))):
        return PatternSource(pattern, contract, cache, on_progress)
    rules = FileRules(contract.layout, ignore, [expand(str(each)) for each in exclude])
    return open_place(place, rules, cache, on_progress)


def open_place(place: str, rules: FileRules, cache: Path | None, on_progress: OnProgress | None) -> Source:
    """Open any place but a pattern of addresses, for a source or a lookup."""
    address = expand(place)
    if database := open_database(address):
        return DatabaseSource(database, rules.layout)
    scheme, _, rest = address.partition("://")
    match scheme.lower() if rest else None:
        case "http" | "https":
            return AddressSource(address, rules, cache, on_progress)
        case "delta" | "delta+s3":
            return DeltaSource(address, rules.layout)
        case "s3":
            return DeltaSource(address, rules.layout) if is_delta_table(address) else S3Source(address, rules)
    if table_format(absolute(address)) == "Delta":
        return DeltaSource(address, rules.layout)
    return _LocalSource(address, rules, cache.parent if cache else None)


def open_database(address: str) -> Database | None:
    """Give the database that an address names, if it names one."""
    if address.lower().startswith(("postgresql://", "postgres://")):
        return Postgres(address)
    return DuckDBFile(address) if address.lower().startswith("duckdb://") else None


def _lookup_file_names(name: str, contract: Contract) -> list[str]:
    """List the names that a lookup may have beside the source files."""
    file = contract.lookups[name].file
    return [file] if file else [f"{name}.csv", f"{name}.parquet"]


@dataclass(frozen=True)
class _LocalSource(Source):
    place: str
    rules: FileRules
    home: Path | None

    def listing(self, days: Collection[date] | None = None, *, download: bool = True) -> Listing:
        exclude = [Path(place) for place in self.rules.exclude]
        return self.rules.listing(find_files(self.place, self.home, self.rules.ignore, exclude))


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

    file_names, fallback = _lookup_file_names(name, contract), contract.lookups[name].place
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
