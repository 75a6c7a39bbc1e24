"""Which days are there to be built, now? The schedule and the sensor both ask."""

import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby
from pathlib import Path

from cityflow_dq.days import days_between, month_of
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.inventory import Inventory
from cityflow_dq.pipeline.lookups import read_lookups
from cityflow_dq.pipeline.plan import DayPlan, Planner
from cityflow_dq.results import Day
from cityflow_dq.source.download import is_url
from cityflow_dq.source.place import open_source
from cityflow_dq.source.rows import Part
from cityflow_dq.sql import connect
from cityflow_dq.store.commit import Workspace

Stamps = Mapping[str, list[int]]  # each young file's size and time of modification

_YOUNG_SECONDS = 120  # a file that has not been written to for this long has arrived
_REVALIDATED_DAYS = 93  # how far back a remote source is asked whether it has replaced a file


@dataclass(frozen=True)
class Backlog:
    plans: list[DayPlan]  # of every known day
    obstacles: list[str]  # why some days cannot be built yet
    young: Stamps


def look_for_work(dataset: Dataset, seen: Stamps, *, download_days: int = 0) -> Backlog:
    """`seen` is the last look's `young`: a file that has changed since is still being copied, and is not read.

    It stores the ledgers of new files, so that the runs need not make them. From a remote source it fetches
    enough for `download_days` missing days.
    """
    with dataset.home.explaining_errors(), Workspace(dataset.home) as workspace:
        sources, remote = Inventory(dataset, workspace.folder, workspace), is_url(dataset.source_place)
        obstacles = _download(sources, download_days) if remote and download_days else []
        sources.refresh(None)
        if not sources.listing.files:
            return Backlog([], obstacles or [str(sources.error or "Nothing has been downloaded yet.")], {})
        young = {} if remote else young_files(sources.listing.files)
        arriving = [
            file for file in sources.unread if file.name in young and young[file.name] != seen.get(file.name)
        ]
        with connect(workspace.new_path()) as con:
            sources.read(con, lambda file: file not in arriving)
            planner = Planner(sources, read_lookups(con, dataset, workspace.folder, download=True))
        # A copy that has stalled looks like a truncated file.
        broken = {
            name for name, ledger in sources.ledgers.items() if name in young and ledger.findings.problems
        }
        waiting = [file for file in sources.listing.files if file in arriving or file.name in broken]
        obstacles += [f"Waiting for {file.name}, which may still be being copied." for file in waiting]
        plans = planner.plan(planner.known_days())
        obstacles += [plan.unavailable.message for plan in plans if plan.unavailable and plan.reasons]
        ready = [plan for plan in plans if not any(_may_hold_day(file, plan.day) for file in waiting)]
        return Backlog(ready, list(dict.fromkeys([*obstacles, *sources.listing.notes])), young)


def _may_hold_day(file: Part, day: Day) -> bool:
    if day is None or file.month is None:
        return True
    return file.day == day if file.day else file.month == month_of(day)


def young_files(files: Iterable[Part]) -> Stamps:
    found = {}
    for file in files:
        with suppress(OSError):
            stat = Path(file.path).stat()
            if time.time() - stat.st_mtime < _YOUNG_SECONDS:
                found[file.name] = [stat.st_size, stat.st_mtime_ns]
    return found


def _download(sources: Inventory, wanted: int) -> list[str]:
    """Revalidate the newest stored days' files, then fetch missing ones, oldest first. Gives what is not there."""
    dataset = sources.dataset
    place = open_source(dataset.source_place, dataset.contract, dataset.home.cache)
    stored = [day for day in sources.index.states() if day]
    listing = place.listing(stored[-_REVALIDATED_DAYS:])
    obstacles = list(listing.notes)
    if any(file.month is None for file in listing.files):
        return obstacles  # one address holds every day
    have = {ledger.name for ledger in sources.stored.values()}
    for _, group in groupby(_missing_days(dataset, stored), month_of):
        listing = place.listing(days := list(group))
        obstacles += [why.message for why in listing.unavailable.values()]
        new = [file for file in listing.files if file.name not in have]
        wanted -= sum(any(_may_hold_day(file, day) for file in new) for day in days)
        if wanted <= 0:
            break
    return list(dict.fromkeys(obstacles))


def _missing_days(dataset: Dataset, stored: Collection[date]) -> list[date]:
    """From `first_day`, else from the first stored day, else from the last month that is due in full."""
    contract = dataset.contract
    today = contract.now().date()
    last_due = month_of(today - timedelta(contract.source.expected_delay_days - 1)) - timedelta(1)
    first, known = contract.first_day or min(stored, default=month_of(last_due)), set(stored)
    return [
        day for day in days_between(first, today - timedelta(1)) if day not in known and contract.covers(day)
    ]
