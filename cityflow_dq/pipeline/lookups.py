"""A dataset's lookups, as they are now."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from cityflow_dq.engine.ledger import STAGED
from cityflow_dq.engine.lookup import CheckedLookups, LookupTable, check_lookups, conform_lookup, lookup_table
from cityflow_dq.errors import SourceError
from cityflow_dq.fingerprint import file_sha256, fingerprint
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.upstream import read_upstream
from cityflow_dq.source.download import OnProgress
from cityflow_dq.source.lookups import read_lookup_parts
from cityflow_dq.sql import Connection
from cityflow_dq.store.commit import Workspace


def read_lookups(
    con: Connection, dataset: Dataset, scratch: Path, *, download: bool, on_progress: OnProgress | None = None
) -> dict[str, LookupTable]:
    """Read each lookup into a table. Without `download`, one that is nowhere to be had is left out."""
    contract, home, tables = dataset.contract, dataset.home, {}
    source = dataset.source or contract.source.place
    for name in contract.lookups:
        given = dataset.lookups.get(name)
        if name in dataset.upstream:
            tables[name] = read_upstream(con, dataset, name, scratch)
            continue
        try:
            parts = read_lookup_parts(
                con,
                name,
                contract,
                given,
                source,
                home.cache,
                scratch,
                download=download,
                on_progress=on_progress,
            )
            tables[name] = conform_lookup(con, name, parts, scratch)
        except SourceError:
            published = home.table_file(contract.lookup_assets[name])
            if download and (given or not published.exists()):
                raise
            if published.exists():
                tables[name] = lookup_table(
                    con, shutil.copyfile(published, scratch / f"lookup-{name}.{STAGED}")
                )
    return tables


def published_lookups(dataset: Dataset) -> dict[str, Path]:
    paths = {name: dataset.home.table_file(asset) for name, asset in dataset.contract.lookup_assets.items()}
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

    def unpublished(self, con: Connection) -> dict[str, Path]:
        """Find the readable lookups whose published file is missing, damaged or older, and where that belongs."""
        found = {}
        for name, table in self.tables(con).items():
            target = self.dataset.home.table_file(self.dataset.contract.lookup_assets[name])
            if table.path and not (target.exists() and file_sha256(target) == file_sha256(table.path)):
                found[name] = target
        return found

    def publish(self, con: Connection, workspace: Workspace) -> dict[str, LookupTable]:
        """Publish the lookups that pass their checks, and give those."""
        usable = self.checked(con).usable
        with workspace.commit() as commit:
            for name, target in self.unpublished(con).items():
                if name in usable:
                    commit.put(shutil.copyfile(usable[name], workspace.new_path()), target)
        return {name: self.tables(con)[name] for name in usable}
