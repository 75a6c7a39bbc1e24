"""Keep erased and expired rows out of the home's copies of its source: downloads, and what an asset has landed."""

import shutil
import time
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from cityflow_dq.engine.ledger import survey
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.retention import KEPT_WHEN_ASKED_FOR, is_past_retention
from cityflow_dq.pipeline.scanner import Scanner
from cityflow_dq.source.base import FileRules
from cityflow_dq.source.read import read_file
from cityflow_dq.source.rows import Part
from cityflow_dq.sql import SOURCE_ROW, Connection, path_literal, write_parquet
from cityflow_dq.store import layout
from cityflow_dq.store.erased import is_erased_sql
from cityflow_dq.store.ledgers import RowsByPartition, StoredLedger
from cityflow_dq.store.workspace import Workspace


def without_erased_rows(
    con: Connection, dataset: Dataset, name: str, file: Path, scratch: Path
) -> tuple[Path | None, RowsByPartition]:
    """Give a landed file without its erased rows, and count those. Only Parquet can be rewritten; else it is None."""
    contract, erasures = dataset.contract, dataset.home.last_state.erasures
    part = FileRules(contract.layout).part(name, file)
    rows = read_file(con, part, contract.layout, scratch)
    if rows.findings.problems:  # it cannot be searched
        return None, {}
    erased = f"FROM ({rows.query}) WHERE {is_erased_sql(con, contract, f'({rows.query})', erasures)}"
    [found] = survey(con, contract, [(part, replace(rows, query=erased))], digest=False)
    if not (found.partitions or found.strays):
        return file, {}
    if not name.endswith(".parquet"):
        return None, {}
    others = f"""SELECT * EXCLUDE (file_row_number)
        FROM read_parquet({path_literal(file)}, file_row_number = true, hive_partitioning = false)
        WHERE file_row_number + 1 NOT IN (SELECT {SOURCE_ROW} {erased}) ORDER BY file_row_number"""
    counts = {partition: each.rows for partition, each in found.partitions.items()}
    return write_parquet(con, others, scratch / uuid4().hex), counts


def delete_spent_copies(scanner: Scanner, workspace: Workspace) -> None:
    """Delete the copies that have an erased row, and the downloads whose rows have all expired.

    Another run may be reading them, so this is left to the last run that ends.
    """
    if not (scanner.has_listed and scanner.reads_copies):
        return
    ledgers = ((part, scanner.remembered.get(part.name)) for part in scanner.listing.files)
    spent = [
        part
        for part, ledger in ledgers
        if ledger and (ledger.has_erased_rows or _has_expired(scanner, part, ledger))
    ]
    for part in spent if spent and workspace.is_alone else ():
        if scanner.source.is_remote:
            shutil.rmtree(part.path.parent, ignore_errors=True)  # each download has a folder of its own
        else:
            scanner.home.store.delete(f"{layout.LANDING}/{part.name}")


def _has_expired(scanner: Scanner, part: Part, ledger: StoredLedger) -> bool:
    """Tell whether a download has only old rows. If some are still to be built, it stays for a while."""
    contract, partitions = scanner.contract, ledger.own_partitions(scanner.contract.grain)
    is_old = partitions and all(is_past_retention(contract, each) for each in partitions)
    if not (is_old and scanner.source.is_remote and part.path.exists()):
        return False
    expired = [each for each in scanner.home.state().among(partitions) if each.expired]
    age = time.time() - part.path.stat().st_mtime
    return len(expired) == len(partitions) or age > KEPT_WHEN_ASKED_FOR.total_seconds()
