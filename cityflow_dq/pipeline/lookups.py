"""A dataset's lookups, as they are now."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from cityflow_dq.engine.ledger import STAGED
from cityflow_dq.engine.lookup import LookupTable, lookup_table, read_lookup
from cityflow_dq.errors import SourceError
from cityflow_dq.fingerprint import file_sha256
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.source.download import OnProgress
from cityflow_dq.source.lookups import find_lookup
from cityflow_dq.sql import Connection
from cityflow_dq.store.commit import Workspace


def read_lookups(
    con: Connection, dataset: Dataset, scratch: Path, *, download: bool, on_progress: OnProgress | None = None
) -> dict[str, LookupTable]:
    """Without `download` this only looks, so a lookup that is nowhere to be had is left out."""
    contract, home, tables = dataset.contract, dataset.home, {}
    source = dataset.source or contract.source.place
    for name in contract.lookups:
        given = dataset.lookups.get(name)
        try:
            files = find_lookup(
                name, contract, given, source, home.cache, download=download, on_progress=on_progress
            )
            tables[name] = read_lookup(con, contract, name, files, scratch)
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


def unpublished(dataset: Dataset, tables: Mapping[str, LookupTable]) -> dict[str, Path]:
    """The readable lookups whose published file is missing, damaged or older, and where that belongs."""
    targets = {name: dataset.home.table_file(dataset.contract.lookup_assets[name]) for name in tables}
    return {
        name: target
        for name, target in targets.items()
        if (path := tables[name].path) and not (target.exists() and file_sha256(target) == file_sha256(path))
    }


def publish_lookups(workspace: Workspace, dataset: Dataset, tables: Mapping[str, LookupTable]) -> None:
    with workspace.commit() as commit:
        for name, target in unpublished(dataset, tables).items():
            commit.put(shutil.copyfile(str(tables[name].path), workspace.new_path()), target)
