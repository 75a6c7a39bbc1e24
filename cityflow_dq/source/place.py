"""Open a place as a source. The sources for local files and for http(s) addresses are here too."""

import glob
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path

from cityflow_dq.contract.declaration import Contract
from cityflow_dq.contract.parts import SourceSettings
from cityflow_dq.days import month_end, month_of, parse_period
from cityflow_dq.errors import SourceError
from cityflow_dq.places import absolute, bare, is_url, shown
from cityflow_dq.secrets import expand
from cityflow_dq.source.base import FileRules, Listing, Source, Unavailable
from cityflow_dq.source.database import Database, DatabaseSource
from cityflow_dq.source.delta import DeltaSource
from cityflow_dq.source.download import (
    Downloader,
    DownloadError,
    NotThere,
    OnProgress,
    file_name,
    place_folder,
    sweep,
)
from cityflow_dq.source.duckdb_file import DuckDBFile
from cityflow_dq.source.folders import find_files, table_format
from cityflow_dq.source.postgres import Postgres
from cityflow_dq.source.rows import Part
from cityflow_dq.source.s3 import S3Source, is_delta_table

_FIELD = re.compile(r"\{(\w*)\}")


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
    if is_url(place) and _FIELD.search(pattern := as_pattern(expand(place))):
        return _PatternSource(pattern, contract, cache, on_progress)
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
            return _AddressSource(address, rules, cache, on_progress)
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


def due(last_day: date, source: SourceSettings) -> date:
    """Give the date by which the file that ends on `last_day` is expected."""
    return _later(last_day, source.expected_delay_days)


def deadline(last_day: date, source: SourceSettings) -> date:
    """Give the last day on which the absence of that file is not yet an error."""
    return _later(due(last_day, source), source.grace_days)


def _later(day: date, days: int) -> date:
    """Add days, stopping at the end of the calendar."""
    return day + timedelta(min(days, (date.max - day).days))


def as_pattern(url: str) -> str:
    """Turn `YYYY-MM` and `YYYY-MM-DD` in an address into fields."""
    url = re.sub(r"YYYY([-_/]?)MM\1DD", r"{year}\1{month}\1{day}", url)
    return re.sub(r"YYYY([-_/]?)MM", r"{year}\1{month}", url)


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


@dataclass(frozen=True)
class _AddressSource(Source):
    """One remote file, which may hold any days."""

    url: str
    rules: FileRules
    cache: Path | None
    on_progress: OnProgress | None
    is_remote = True

    def listing(self, days: Collection[date] | None = None, *, download: bool = True) -> Listing:
        if self.cache is None:
            return Listing()
        sweep(self.cache)
        folder = place_folder(self.cache, self.url)
        path = folder / "file" / file_name(self.url)
        problem, notes = _not_downloaded(self.url), []
        if download and (days is not None or not path.exists()):
            try:
                Downloader(folder, self.on_progress).fetch(self.url, path)
            except DownloadError as error:
                problem = error.about(self.url)
                if path.exists():
                    notes.append(_using_copy(path, error))
                elif not days:
                    raise SourceError(problem) from None
        if path.exists():
            return Listing([self.rules.part(path.name, path)], notes=notes)
        return Listing(unavailable=dict.fromkeys(days or (), Unavailable(problem, waiting=False)))


class _PatternSource(Source):
    """One remote file for each month or day. The methods name a period by its first day."""

    is_remote = True

    def __init__(self, pattern: str, contract: Contract, cache: Path, on_progress: OnProgress | None) -> None:
        self._fields = set(_FIELD.findall(pattern))
        if self._fields - {"day"} != {"year", "month"}:
            raise SourceError(
                f"{shown(pattern)} is not a pattern of addresses. "
                "Use {year} and {month}, with {day} for daily files, and no other field."
            )
        self._pattern, self._contract, self._cache, self._on_progress = pattern, contract, cache, on_progress
        self._folder = place_folder(cache, pattern)
        self._daily = "day" in self._fields

    def listing(self, days: Collection[date] | None = None, *, download: bool = True) -> Listing:
        sweep(self._cache)
        periods = {day: day if self._daily else month_of(day) for day in sorted(days or ())}
        downloader = Downloader(self._folder, self._on_progress) if download else None
        notes: list[str] = []
        problems = {
            first: self._refresh(first, downloader, notes) for first in dict.fromkeys(periods.values())
        }
        unavailable = {day: problem for day, first in periods.items() if (problem := problems[first])}
        return Listing(self._cached(), unavailable, notes=notes)

    def _refresh(self, first: date, downloader: Downloader | None, notes: list[str]) -> Unavailable | None:
        """Download or revalidate the file of the period that starts on `first`. Say why if there is none."""
        url, path = self._url(first), self._file(first).path
        today, source = self._contract.now().date(), self._contract.source
        last = first if self._daily else month_end(first)
        before_deadline = today <= deadline(last, source)
        not_published = f"{self._label(first)} is not published yet; it is expected by {due(last, source)}."
        if first > today:
            return None if path.exists() else Unavailable(not_published, waiting=True)
        if not downloader:
            return None if path.exists() else Unavailable(_not_downloaded(url), waiting=before_deadline)
        try:
            downloader.fetch(url, path)
        except DownloadError as error:
            if path.exists():
                notes.append(_using_copy(path, error))
            elif isinstance(error, NotThere) and before_deadline:
                return Unavailable(not_published, waiting=True)
            else:
                return Unavailable(error.about(url), waiting=False)
        return None

    def _cached(self) -> list[Part]:
        files = {}
        for folder in self._folder.glob("[0-9]*"):
            with suppress(ValueError):
                file = self._file(parse_period(folder.name)[0])
                if file.path.is_file():
                    files[file.name] = file
        return [files[name] for name in sorted(files)]

    def _file(self, first: date) -> Part:
        base, label = file_name(self._url(first)), self._label(first)
        # Where the period is in the address's folders or query, every file has the same name.
        distinct = set(_FIELD.findall(bare(self._pattern).rpartition("/")[2])) == self._fields
        name = base if distinct else f"{label}/{base}"
        return Part(name, self._folder / label / base, month_of(first), first if self._daily else None)

    def _url(self, first: date) -> str:
        values = dict(zip(("year", "month", "day"), first.isoformat().split("-"), strict=True))
        return _FIELD.sub(lambda match: values[match[1]], self._pattern)

    def _label(self, first: date) -> str:
        return first.isoformat()[: 10 if self._daily else 7]


def _not_downloaded(url: str) -> str:
    return f"{shown(url)} has not been downloaded yet."


def _using_copy(path: Path, error: DownloadError) -> str:
    fetched = datetime.fromtimestamp(path.stat().st_mtime).date()
    return f"Could not look for a newer {path.name} ({error.reason}); using the copy of {fetched}."
