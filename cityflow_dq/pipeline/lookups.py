"""A dataset's lookups, as they are now."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from cityflow_dq.engine.ledger import STAGED
from cityflow_dq.engine.lookup import CheckedLookups, LookupTable, check_lookups, conform_lookup, lookup_table
from cityflow_dq.errors import SourceError
from cityflow_dq.fingerprint import file_sha256, fingerprint
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.source.download import OnProgress
from cityflow_dq.source.place import open_lookup
from cityflow_dq.sql import Connection
from cityflow_dq.store import layout


def read_lookups(
    con: Connection, dataset: Dataset, scratch: Path, *, download: bool, on_progress: OnProgress | None = None
) -> dict[str, LookupTable]:
    """Read each lookup into a table. Without `download`, one that is nowhere to be had is left out."""
    contract, home, tables = dataset.contract, dataset.home, {}
    source = dataset.source or contract.source.place
    for name in contract.lookups:
        given = dataset.lookups.get(name)
        if name in dataset.upstream:
            from cityflow_dq.pipeline.upstream import read_upstream  # `check` starts sooner without it

            tables[name] = read_upstream(con, dataset, name, scratch)
            continue
        try:
            found = open_lookup(
                name, contract, given, source, home.cache, download=download, on_progress=on_progress
            )
            tables[name] = conform_lookup(con, name, found.read(con, scratch), scratch)
        except SourceError:
            published = home.store.file(layout.published_file(contract.lookup_assets[name]))
            if download and (given or not published.exists()):
                raise
            if published.exists():
                tables[name] = lookup_table(
                    con, shutil.copyfile(published, scratch / f"lookup-{name}.{STAGED}")
                )
    return tables


def published_lookups(dataset: Dataset) -> dict[str, Path]:
    assets = dataset.contract.lookup_assets.items()
    paths = {name: dataset.home.store.file(layout.published_file(asset)) for name, asset in assets}
    return {name: path for name, path in paths.items() if path.exists()}


def lookups_fingerprint(tables: Mapping[str, LookupTable]) -> str:
    return fingerprint({name: table.digest for name, table in tables.items()})


class Lookups:
    """A run's lookups, which are read and checked once, when they are first needed."""

    def __init__(
        self, dataset: Dataset, scratch: Path, *, download: bool, on_progress: OnProgress | None = None
    ) -> None:
        self.dataset, self._scratch = dataset, scratch
        self._download, self._on_progress = download, on_progress
        self.read: dict[str, LookupTable] | None = None
        self._checked: CheckedLookups | None = None
        self._is_published = False

    def tables(self, con: Connection) -> dict[str, LookupTable]:
        if self.read is None:
            self.read = read_lookups(
                con, self.dataset, self._scratch, download=self._download, on_progress=self._on_progress
            )
        return self.read

    def checked(self, con: Connection) -> CheckedLookups:
        if self._checked is None:
            self._checked = check_lookups(con, self.dataset.contract, self.tables(con))
        return self._checked

    def publish(self, con: Connection) -> dict[str, LookupTable]:
        """Publish the lookups that pass their checks, unless their files are there already. Give those that pass."""
        contract, usable = self.dataset.contract, self.checked(con).usable
        if contract.store_rows and not self._is_published:
            published = published_lookups(self.dataset)
            for name, path in usable.items():
                if name not in published or file_sha256(published[name]) != file_sha256(path):
                    self.dataset.home.store.upload(path, layout.published_file(contract.lookup_assets[name]))
        self._is_published = True
        return {name: self.tables(con)[name] for name in usable}
