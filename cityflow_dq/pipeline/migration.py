"""Bring a home from storage format 1 to 2, without republishing any day.

Each month is one commit, and the format's number changes last. A migration that is killed therefore leaves a
home that still opens, and the next command goes on from where it stopped.
"""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import duckdb

from cityflow_dq.contract import Contract, Reading
from cityflow_dq.contract.columns import SOURCE_DAY
from cityflow_dq.days import month_of
from cityflow_dq.defaults import DEFAULT_HOME
from cityflow_dq.engine.digest import content_digest
from cityflow_dq.engine.lookup import lookup_table
from cityflow_dq.engine.profile import profile_rows
from cityflow_dq.errors import CityFlowError, StoreError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.pipeline.dataset import Dataset, open_dataset
from cityflow_dq.pipeline.holdings import source_fingerprint
from cityflow_dq.pipeline.lookups import lookups_fingerprint, published_lookups
from cityflow_dq.pipeline.reasons import Cause, Reason
from cityflow_dq.results import ONLY_CHECKS, Report
from cityflow_dq.sql import (
    BOOKKEEPING,
    SOURCE_FILE,
    Connection,
    column_types,
    connect,
    ident,
    one_row,
    read_parquet,
)
from cityflow_dq.store.builds import store_build, store_contract, stored_contract
from cityflow_dq.store.commit import Commit, Workspace, tidy
from cityflow_dq.store.home import FORMAT, Home, day_folder
from cityflow_dq.store.index import PROFILE, REPORT, Index
from cityflow_dq.store.records import DayState, Manifest, StoredFile, StoredLedger, load
from cityflow_dq.store.views import open_for_reading

logger = logging.getLogger(__name__)

# What the shipped contracts have gained since format 1. Neither changes a stored row, so no day goes stale.
_GAINED_COLUMN, _GAINED_CHECK = "request_source", "trip_over_24_hours"


def open_home(dataset: Dataset) -> Home:
    """Make a home ready to be read: recovered, migrated and with its views, as far as it can be written."""
    home = dataset.home
    if home.format < FORMAT:
        tidy(home)
        with suppress(OSError, duckdb.IOException), Workspace(home) as workspace:
            migrate(dataset, workspace)
    open_for_reading(home)
    return home


def open_stored_home(root: Path | None) -> Home:
    """Do the same for a command that needs no contract. A home whose contract is lost is read as it is."""
    home = Home.at(root or DEFAULT_HOME)
    if home.format < FORMAT:
        with suppress(CityFlowError):
            return open_home(open_dataset(home.root))
    open_for_reading(home)
    return home


def migrate(dataset: Dataset, workspace: Workspace) -> None:
    """Migrate the dataset's home, if it is in an earlier format."""
    if dataset.home.format >= FORMAT:
        return
    logger.info("Bringing %s to storage format %d", dataset.home.root, FORMAT)
    with connect(workspace.new_path()) as con:
        migration = _Migration(con, dataset)
        for _, days in groupby(migration.index.states(), lambda day: day and month_of(day)):
            with workspace.commit() as commit:
                migration.move(commit, list(migration.index.states(days).values()))
    with workspace.commit() as commit:
        commit.write(json.dumps({"format": FORMAT}) + "\n", dataset.home.format_file)


class _Migration:
    def __init__(self, con: Connection, dataset: Dataset) -> None:
        self.con, self.dataset, self.contract = con, dataset, dataset.contract
        self.index = Index(dataset.home)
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

    def move(self, commit: Commit, states: list[DayState]) -> None:
        """Give each day that lacks them its build folders, its profile and today's fingerprints."""
        index = self.index
        states = [
            each.model_copy(deep=True) for each in states if not index.manifest(each.day, each.build_id)
        ]
        names = {name for state in states for name in state.sources}
        ledgers = {name: ledger for name in names if (ledger := index.ledger(name))}
        for state in states:
            whole = state.files.keys() - index.damage(state).keys() - {REPORT}
            files = {name: index.file_of(name, state.day) for name in whole}
            self._renew(state)
            if self.contract.raw in files:
                self._digest(state, read_parquet(files[self.contract.raw]), ledgers)
                files |= self._profile(commit, state, files[self.contract.raw])
            self._store_builds(commit, state, files)
        for name, ledger in ledgers.items():
            commit.write(ledger.model_dump_json(), index.ledger_file(name))
        index.put_states(commit, states)

    def _renew(self, state: DayState) -> None:
        prints, renewed = state.fingerprints, self.renewed
        prints.contract, prints.lookups = (
            renewed.get(each, each) for each in (prints.contract, prints.lookups)
        )
        state.reading = renewed.get(state.reading, state.reading)
        if origin := state.raw_origin:
            origin.reading = renewed.get(origin.reading, origin.reading)

    def _digest(self, state: DayState, raw: str, ledgers: Mapping[str, StoredLedger]) -> None:
        """Digest the stored raw rows afresh. Each file is then read once more, and only days that differ rebuilt."""
        if not (origin := state.raw_origin):
            return
        columns, copied = column_types(self.con, raw), self.contract.layout.day_copy
        if (
            copied and copied in columns and SOURCE_DAY not in columns
        ):  # the source's rows now come with this copy
            raw = f"(SELECT *, {ident(copied)} AS {SOURCE_DAY} FROM {raw})"
        query = f"SELECT {SOURCE_FILE}, {content_digest(self.con, f'FROM {raw}')} FROM {raw} GROUP BY 1"
        digests = dict(self.con.execute(query).fetchall())
        holders = [ledgers[name] for name in state.sources if name in ledgers]
        entries = [(each.name, entry) for each in holders for entry in each.days if entry.day == state.day]
        rows, total = state.files[self.contract.raw].rows, sum(digests.values())
        if source_fingerprint(holders, state.day) == origin.source:  # so these ledgers describe these rows
            for name, entry in entries:
                entry.digest = digests.pop(name, 0)
            entries[0][1].digest += sum(digests.values())  # a renamed file has its old name in the rows
            source = source_fingerprint(holders, state.day)
        else:
            unknown = sorted(columns.keys() - {*self.contract.columns, *BOOKKEEPING})
            source = fingerprint(rows, total, unknown, [])
        if state.fingerprints.source == origin.source:
            state.fingerprints.source = source
        origin.source = source

    def _profile(self, commit: Commit, state: DayState, raw: Path) -> dict[str, Path]:
        try:
            profile = profile_rows(self.con, self.contract, read_parquet(raw))
        except (duckdb.BinderException, duckdb.DataError):  # its columns are no longer the contract's
            return {}
        staged = commit.write(profile.model_dump_json(), self.index.file_of(PROFILE, state.day))
        state.files[PROFILE] = StoredFile.of(staged, build_id=state.files[self.contract.raw].build_id)
        return {PROFILE: staged}

    def _store_builds(self, commit: Commit, state: DayState, files: Mapping[str, Path]) -> None:
        """Write a manifest for each build in the day's history, with those of its files that are left."""
        reports = {each.build_id: each for each in self._history(state)}
        previous = None
        for build_id in sorted({*filter(None, reports), state.build_id}):
            report = reports.get(build_id)
            why = report.changes.reasons if report and report.changes else [str(Reason(Cause.NEVER_BUILT))]
            manifest = Manifest.of(report or state, why=why, previous=previous)
            if build_id == state.build_id:
                manifest.state = state
                if state.fingerprints.contract == self.contract.fingerprint:
                    text = stored_contract(self.dataset.contract, self.dataset.contract_text)
                    manifest.contract = store_contract(commit, self.index, text)
            own = {name: path for name, path in files.items() if state.files[name].build_id == build_id}
            store_build(commit, self.index, manifest, own)
            previous = build_id

    def _history(self, state: DayState) -> list[Report]:
        reports = []
        for path in (self.index.home.history / day_folder(state.day)).glob("*.json"):
            with suppress(StoreError):
                if (report := load(Report, path)) and ONLY_CHECKS not in report.notes:
                    reports.append(report)
        return reports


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
