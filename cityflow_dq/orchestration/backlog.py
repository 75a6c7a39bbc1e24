"""Find the days that are there to be built. A tick only looks; a run also downloads."""

import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby

from cityflow_dq.days import days_between, month_of
from cityflow_dq.partitions import day_of
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.run import Run
from cityflow_dq.pipeline.scanner import Scanner
from cityflow_dq.pipeline.status import DatasetStatus, dataset_status
from cityflow_dq.source.base import Unavailable
from cityflow_dq.source.rows import Part
from cityflow_dq.sql import connect
from cityflow_dq.store.workspace import Workspace

Stamps = Mapping[str, list[int]]  # each young file's size and time of modification

_YOUNG_SECONDS = 120  # a file that has not been written to for this long has arrived
_REVALIDATED_DAYS = 93  # how far back a remote source is asked whether it has replaced a file


@dataclass(frozen=True)
class Backlog:
    status: DatasetStatus
    plans: list[Plan]  # of the days whose files have arrived
    obstacles: list[str]  # why some days cannot be built yet
    young: Stamps
    unfetched: list[str]  # the versions of new parts that only a run may download
    is_remote: bool


def look_for_work(dataset: Dataset, seen: Stamps) -> Backlog:
    """Plan every known day. A file that has changed since `seen`, the last look's `young`, is not read yet.

    It stores the ledgers of new local files, so that neither the next look nor the run reads them again.
    """
    open_home(dataset)
    with dataset.home.explaining_errors(), Workspace(dataset.home) as workspace:
        scanner = Scanner(dataset, workspace.folder)
        scanner.list_parts(None)
        source, parts = scanner.source, scanner.listing.files
        young = {} if source.is_remote or source.downloads_to_read else _young_files(parts)
        changing = {name for name, stamp in young.items() if stamp != seen.get(name)}
        waiting = [part for part in scanner.unread if part.name in changing]
        unfetched = [source.version(part) for part in scanner.unread] if source.downloads_to_read else []
        if parts and not source.downloads_to_read:
            scanner.stores = True  # only now, or the listing would have downloaded
            with connect(workspace.new_path()) as con:
                scanner.read(con, lambda part: part not in waiting)
    # A copy that has stalled looks like a truncated file.
    broken = {name for name, ledger in scanner.ledgers.items() if name in young and ledger.findings.problems}
    waiting += [part for part in parts if part.name in broken]
    status = dataset_status(dataset, skip=lambda part: True)
    obstacles = [f"Waiting for {part.name}, which may still be being copied." for part in waiting]
    obstacles += [plan.unavailable.message for plan in status.plans if plan.unavailable and plan.reasons]
    ready = [
        plan for plan in status.plans if not any(_may_hold(part, day_of(plan.partition)) for part in waiting)
    ]
    return Backlog(
        status, ready, list(dict.fromkeys([*obstacles, *status.notes])), young, unfetched, source.is_remote
    )


def _may_hold(part: Part, day: date | None) -> bool:
    if day is None or part.month is None:
        return True
    return part.day == day if part.day else part.month == month_of(day)


def _young_files(parts: Iterable[Part]) -> Stamps:
    found = {}
    for part in parts:
        with suppress(OSError):
            stat = part.path.stat()
            if time.time() - stat.st_mtime < _YOUNG_SECONDS:
                found[part.name] = [stat.st_size, stat.st_mtime_ns]
    return found


def download_missing(run: Run, wanted: int) -> list[Unavailable]:
    """Revalidate the newest stored days' files, then fetch `wanted` missing days. Say what is not there."""
    source, stored = run.scanner.source, sorted(set(filter(None, map(day_of, run.home.state().partitions))))
    listing = source.listing(stored[-_REVALIDATED_DAYS:])
    run.source_notes += listing.notes
    if any(part.month is None for part in listing.files):
        return []  # one address holds every day
    absent: list[Unavailable] = []
    for _, group in groupby(_missing_days(run.dataset, stored), month_of):
        listing = source.listing(days := list(group))
        absent += listing.unavailable.values()
        new = [part for part in listing.files if part.name not in run.scanner.remembered]
        wanted -= sum(any(_may_hold(part, day) for part in new) for day in days)
        if wanted <= 0:
            break
    return list(dict.fromkeys(absent))


def _missing_days(dataset: Dataset, stored: Collection[date]) -> list[date]:
    """List them from `first_day`, else from the first stored day, else from the last month that is due."""
    contract = dataset.contract
    today = contract.now().date()
    last_due = month_of(today - timedelta(contract.source.expected_delay_days - 1)) - timedelta(1)
    first, known = contract.first_day or min(stored, default=month_of(last_due)), set(stored)
    return [
        day for day in days_between(first, today - timedelta(1)) if day not in known and contract.covers(day)
    ]
