"""Open a home, first upgrading one that an earlier release wrote.

The store changes the layout. What is here needs the contract: format 1's fingerprints, and its missing profiles.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import duckdb

from cityflow_dq.contract import Contract, Reading
from cityflow_dq.contract.columns import SOURCE_DAY
from cityflow_dq.engine.digest import content_digest
from cityflow_dq.engine.lookup import lookup_table
from cityflow_dq.engine.profiler import profile_rows
from cityflow_dq.errors import CityFlowError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset, open_dataset
from cityflow_dq.pipeline.lookups import lookups_fingerprint, published_lookups
from cityflow_dq.pipeline.snapshot import source_fingerprint
from cityflow_dq.sql import (
    BOOKKEEPING,
    SOURCE_FILE,
    Connection,
    column_types,
    ident,
    one_row,
    read_parquet,
    scratch_connection,
)
from cityflow_dq.store import layout
from cityflow_dq.store.builds import store_contract
from cityflow_dq.store.home import FORMAT, Home
from cityflow_dq.store.old_formats import Old, OldHome, migrate
from cityflow_dq.store.records import PROFILE, StoredFile
from cityflow_dq.store.views import catch_up_files

logger = logging.getLogger(__name__)

# What the shipped contracts have gained since format 1. Neither changes a stored row, so no day goes stale.
_GAINED_COLUMN, _GAINED_CHECK = "request_source", "trip_over_24_hours"


def open_home(dataset: Dataset) -> Home:
    """Make a home ready to be read: upgraded, and with its files and views, as far as it can be written."""
    upgrade(dataset)
    catch_up_files(dataset.home)
    return dataset.home


def open_stored_home(home: Home) -> Home:
    """Do the same for a command that needs no contract. If that is lost, a format 1 home's days turn stale."""
    if home.needs_migration:
        dataset = None
        with suppress(CityFlowError):
            dataset = open_dataset(home)
        _migrate(home, dataset)
    catch_up_files(home)
    return home


def upgrade(dataset: Dataset) -> None:
    """Upgrade the dataset's home and those of the datasets that it builds on, where that is needed."""
    for each in (*dataset.all_upstream.values(), dataset):
        if each.home.needs_migration:
            _migrate(each.home, each)


def _migrate(home: Home, dataset: Dataset | None) -> None:
    def renew(old: OldHome) -> None:
        if dataset and old.catalog:
            old.catalog.grain = dataset.contract.grain
        if dataset and home.format == 1:
            with scratch_connection() as (con, _):
                _Format1Upgrade(con, dataset, old).renew()

    logger.info("Bringing %s to storage format %d", home, FORMAT)
    with home.explaining_errors():
        migrate(home, renew)


class _Format1Upgrade:
    """Gives format 1's days today's fingerprints, so that none turns stale, and their profiles."""

    def __init__(self, con: Connection, dataset: Dataset, old: OldHome) -> None:
        self.con, self.dataset, self.contract = con, dataset, dataset.contract
        self.home, self.old = old.home, old
        released = _as_released(self.contract)
        # Each fingerprint of format 1, and the one that means the same now.
        self.renewed = {
            released.fingerprint: self.contract.fingerprint,
            released.reading_fingerprint: self.contract.reading_fingerprint,
        }
        with suppress(duckdb.InvalidInputException):  # a damaged lookup leaves its days stale
            self.renewed |= self._lookup_fingerprints(published_lookups(dataset))

    def _lookup_fingerprints(self, paths: Mapping[str, Path]) -> dict[str, str]:
        tally = "SELECT count(*), coalesce(sum(hash(hash(*COLUMNS(*)))), 0) FROM"
        earlier = {
            name: fingerprint(*one_row(self.con, f"{tally} {read_parquet(path)}"))
            for name, path in paths.items()
        }
        now = {name: lookup_table(self.con, path) for name, path in paths.items()}
        return {fingerprint(earlier): lookups_fingerprint(now)}

    def renew(self) -> None:
        for partition, day in self.old.days.items():
            inputs, origin = day["fingerprints"], day["raw_origin"] or {}
            places = (inputs, "contract"), (inputs, "lookups"), (day, "reading"), (origin, "reading")
            for record, key in places:
                record[key] = self.renewed.get(record.get(key, ""), record.get(key))
            if inputs["contract"] == self.contract.fingerprint:
                day["contract"] = store_contract(self.home, self.contract, self.dataset.contract_text)
            key = layout.published_file(self.contract.raw, partition)
            raw = day["files"].get(self.contract.raw)
            if raw and not self.home.harm(key, StoredFile(raw["size"], raw["mtime_ns"], raw["sha256"])):
                rows = read_parquet(self.home.store.file(key))
                self._digest(partition, day, rows)
                self._profile(partition, day, rows)

    def _digest(self, partition: Partition, day: Old, raw: str) -> None:
        """Digest the stored raw rows afresh. Each file is then read once more, and only days that differ rebuilt."""
        columns = column_types(self.con, raw)
        copied = self.contract.layout.day_copy
        origin = day["raw_origin"]
        if copied and copied in columns and SOURCE_DAY not in columns:  # rows are now read with this copy
            raw = f"(SELECT *, {ident(copied)} AS {SOURCE_DAY} FROM {raw})"
        query = f"SELECT {SOURCE_FILE}, {content_digest(self.con, f'FROM {raw}')} FROM {raw} GROUP BY 1"
        digests = dict(self.con.execute(query).fetchall())
        ledgers = [self.old.ledgers[name] for name in day["sources"] if name in self.old.ledgers]
        rows, total = day["files"][self.contract.raw]["rows"], sum(digests.values())
        if source_fingerprint(ledgers, partition) == origin["source"]:  # so these ledgers describe these rows
            holders = [ledger for ledger in ledgers if partition in ledger.partitions]
            # The first takes what is left, since a renamed file has its old name in the rows.
            for ledger in reversed(holders):
                digest = sum(digests.values()) if ledger is holders[0] else digests.pop(ledger.name, 0)
                ledger.partitions[partition] = ledger.partitions[partition]._replace(digest=digest)
            source = source_fingerprint(ledgers, partition)
        else:
            source = fingerprint(
                rows, total, sorted(columns.keys() - {*self.contract.columns, *BOOKKEEPING}), []
            )
        if day["fingerprints"]["source"] == origin["source"]:
            day["fingerprints"]["source"] = source
        origin["source"] = source

    def _profile(self, partition: Partition, day: Old, raw: str) -> None:
        with suppress(duckdb.BinderException, duckdb.DataError):  # its columns are no longer the contract's
            key = layout.published_file(PROFILE, partition)
            self.home.store.put(key, profile_rows(self.con, self.contract, raw).to_json())
            owner = day["files"][self.contract.raw]["build_id"]
            day["files"][PROFILE] = asdict(StoredFile.of(self.home.store.file(key))) | {"build_id": owner}


def _as_released(contract: Contract) -> Contract:
    """Give the contract as format 1's release would have loaded it."""
    released = {
        "columns": {name: each for name, each in contract.columns.items() if name != _GAINED_COLUMN},
        "checks": {name: each for name, each in contract.checks.items() if name != _GAINED_CHECK},
        "reading": _released_reading(contract.reading),
        "lookups": {
            name: each.model_copy(update={"reading": _released_reading(each.reading)})
            for name, each in contract.lookups.items()
        },
    }
    try:
        return contract.model_copy(update=released)
    except ValueError:  # it builds on what was gained, so it has been edited since
        return contract


def _released_reading(reading: Reading) -> Reading:
    """Leave out `multiline: false`, which was the default and so in no fingerprint."""
    return reading.model_copy(update={"multiline": reading.multiline or None})
