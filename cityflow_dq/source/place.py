"""Open a place as a source: a database, an address, a Delta table, or files on this machine."""

import glob
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from cityflow_dq.contract.declaration import Contract
from cityflow_dq.places import absolute, is_url
from cityflow_dq.secrets import expand
from cityflow_dq.source.base import FileRules, Listing, Source
from cityflow_dq.source.database import Database, DatabaseSource
from cityflow_dq.source.delta import DeltaSource
from cityflow_dq.source.download import PATTERN_FIELD, AddressSource, OnProgress, PatternSource, as_pattern
from cityflow_dq.source.duckdb_file import DuckDBFile
from cityflow_dq.source.folders import find_files, table_format
from cityflow_dq.source.postgres import Postgres
from cityflow_dq.source.s3 import S3Source, is_delta_table


def open_source(
    place: str,
    contract: Contract,
    cache: Path,
    on_progress: OnProgress | None = None,
    *,
    exclude: Collection[str | Path] = (),
) -> Source:
    """Open a contract's source. The place may hold `${NAME}`, and `exclude` gives the places of lookups."""
    lookups = [file for name in contract.lookups for file in lookup_file_names(name, contract)]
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


def lookup_file_names(name: str, contract: Contract) -> list[str]:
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
