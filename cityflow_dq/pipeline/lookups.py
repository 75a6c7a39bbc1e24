"""A dataset's lookups, as they are now."""

import shutil
from pathlib import Path

from cityflow_dq.engine.ledger import STAGED
from cityflow_dq.engine.lookup import CheckedLookups, LookupTable, lookup_table, read_lookup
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


def publish_lookups(workspace: Workspace, dataset: Dataset, checked: CheckedLookups) -> None:
    """Those that passed their checks, and differ from what is published."""
    with workspace.commit() as commit:
        for name, path in checked.usable.items():
            target = dataset.home.table_file(dataset.contract.lookup_assets[name])
            if not target.exists() or file_sha256(target) != file_sha256(path):
                commit.put(shutil.copyfile(path, workspace.new_path()), target)
