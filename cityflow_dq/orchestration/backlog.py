"""Find the partitions that are due. A tick must be quick, so only a run reads a table or downloads a file."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby

from cityflow_dq.days import days_between, month_of
from cityflow_dq.errors import SourceError
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.lookups import read_lookups
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.planner import Planner
from cityflow_dq.pipeline.retention import is_past_retention
from cityflow_dq.pipeline.run import Run
from cityflow_dq.pipeline.scanner import Scanner
from cityflow_dq.pipeline.status import DatasetStatus
from cityflow_dq.source.base import Unavailable
from cityflow_dq.source.rows import Part
from cityflow_dq.sql import Connection, connect
from cityflow_dq.store.workspace import Workspace

Stamps = dict[str, list[int]]  # the size and modification time of each recently written file

_RECENT_SECONDS = 120  # a file that has not been written to for this long is taken to be complete
_REVALIDATED_DAYS = 93  # how far back a remote source is asked whether it has replaced a file


@dataclass(frozen=True)
class Backlog:
    status: DatasetStatus
    plans: list[Plan]  # of the partitions whose files have arrived
    obstacles: list[str]  # why some partitions cannot be built yet
    recent_files: Stamps
    unread_versions: list[str]  # of a changed table, or of files that a run must download
    is_remote: bool
    is_copying: bool  # some file may still be incomplete


def find_backlog(dataset: Dataset, seen: Stamps) -> Backlog:
    """Plan every known partition. `seen` is the `recent_files` of the previous backlog."""
    open_home(dataset)
    with (
        dataset.home.explaining_errors(),
        Workspace(dataset.home) as workspace,
        connect(workspace.new_path()) as con,
    ):
        scanner, recent_files, waiting = Scanner(dataset, workspace.folder), Stamps(), list[Part]()
        source, unread_versions = scanner.source, []
        if source.is_table:
            scanner.recall(lambda ledger: True)
            try:
                token = source.change_token()
                unread_versions = [] if token == scanner.memory.change_token else [str(token)]
            except SourceError as error:
                scanner.error = error
        else:
            scanner.list_parts(None)
            if source.downloads_to_read:
                unread_versions = [source.version(part) for part in scanner.unread]
            elif scanner.listing.files:
                recent_files, waiting = _read_arrived_files(con, scanner, seen)
        planner = Planner(scanner, read_lookups(con, dataset, workspace.folder, download=False))
        status = DatasetStatus(planner, planner.plan())
    obstacles = [f"Waiting for {part.name}, which may still be being copied." for part in waiting]
    obstacles += [plan.unavailable.message for plan in status.plans if plan.unavailable and plan.reasons]
    obstacles = list(dict.fromkeys([*obstacles, *status.notes]))
    unready = {key for part in waiting for key in part.named_partitions(dataset.contract.grain)}
    is_any_undated = any(not (part.month and dataset.contract.time_column) for part in waiting)
    ready = [plan for plan in status.plans if not (is_any_undated or plan.partition in unready)]
    return Backlog(status, ready, obstacles, recent_files, unread_versions, source.is_remote, bool(waiting))


def _read_arrived_files(con: Connection, scanner: Scanner, seen: Stamps) -> tuple[Stamps, list[Part]]:
    """Read the new local files that have stopped growing, and store their ledgers for the next tick and the run.

    It gives the stamps of the recently written files, and the files that may still be incomplete.
    """
    is_copied = not (scanner.source.is_remote or scanner.dataset.is_landed)  # our own files appear whole
    parts = scanner.listing.files
    recent_files = _recently_written(scanner.unread if is_copied else ())
    waiting = [
        part
        for part in scanner.unread
        if part.name in recent_files and recent_files[part.name] != seen.get(part.name)
    ]
    scanner.stores = True  # set after listing, since a scanner that stores also downloads
    changing = {part.name for part in waiting}
    scanner.read(con, lambda part: part.name not in changing)
    # A copy that has stalled looks like a truncated file.
    unreadable = {name for name, ledger in scanner.ledgers.items() if ledger.findings.problems}
    stalled = _recently_written(part for part in parts if is_copied and part.name in unreadable)
    return recent_files, waiting + [part for part in parts if part.name in stalled]


def _recently_written(parts: Iterable[Part]) -> Stamps:
    found = {}
    for part in parts:
        with suppress(OSError):
            stat = part.path.stat()
            if time.time() - stat.st_mtime < _RECENT_SECONDS:
                found[part.name] = [stat.st_size, stat.st_mtime_ns]
    return found


def download_missing(run: Run, wanted: int) -> list[Unavailable]:
    """Download any recent file that was replaced, and then `wanted` missing days. Give why others are absent."""
    source, grain = run.scanner.source, run.contract.grain
    stored = sorted(
        {day for key in run.home.state().partitions if key for day in days_between(*grain.days(key))}
    )
    kept = [day for day in stored if not is_past_retention(run.contract, grain.at(day))]
    listing = source.listing(kept[-_REVALIDATED_DAYS:])
    run.source_notes += listing.notes
    if any(part.month is None for part in listing.files):
        return []  # one address holds every day
    absent: list[Unavailable] = []
    for _, group in groupby(_missing_days(run.dataset, stored), month_of):
        listing = source.listing(days := list(group))
        absent += listing.unavailable.values()
        new = [part for part in listing.files if part.name not in run.scanner.remembered]
        wanted -= sum(any(part.is_named_for(day) for part in new) for day in days)
        if wanted <= 0:
            break
    return list(dict.fromkeys(absent))


def _missing_days(dataset: Dataset, stored: Collection[date]) -> list[date]:
    """List the days that are not stored, from `first_day`, the first stored day, or else the last month that is due."""
    contract = dataset.contract
    today = contract.now().date()
    last_due = month_of(today - timedelta(contract.source.expected_delay_days - 1)) - timedelta(1)
    first, known = contract.first_day or min(stored, default=month_of(last_due)), set(stored)
    return [
        day for day in days_between(first, today - timedelta(1)) if day not in known and contract.covers(day)
    ]
