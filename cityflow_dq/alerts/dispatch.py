"""Work out what each route is owed, store that, and then send it.

Nothing is handed over in memory: each outbox remembers the builds that its route knows, so whoever comes
next finds what a killed run left untold. One process does this at a time, under a lock that is not the home's.
"""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial

from filelock import FileLock, Timeout

from cityflow_dq.alerts import delivery
from cityflow_dq.alerts.events import Listener
from cityflow_dq.alerts.message import compose
from cityflow_dq.alerts.outbox import KnownDay, Outbox, Settled, outbox_file, settled_file
from cityflow_dq.alerts.routes import Route
from cityflow_dq.alerts.usual import USUAL_DAYS
from cityflow_dq.contract import Contract
from cityflow_dq.days import days_between
from cityflow_dq.monitor.freshness import freshness
from cityflow_dq.results import Day, Report
from cityflow_dq.store.commit import Workspace
from cityflow_dq.store.home import Home, day_folder
from cityflow_dq.store.index import Index
from cityflow_dq.store.records import DayState, load

_OLDEST_OWED = timedelta(days=7)  # for a new route, of the builds of runs that did not finish
_QUICK_RETRIES = 3
_LONGEST_WAIT_MINUTES = 30


def send_alerts(
    contract: Contract, workspace: Workspace, routes: Sequence[Route], reports: Sequence[Report] | None
) -> list[str]:
    """`reports` are those of the run that has just ended, or None when there was no run. Gives notes."""
    wait_seconds = 0 if reports is None else delivery.TIME_LIMIT_SECONDS
    try:
        with FileLock(workspace.home.work / "alerts.lock").acquire(timeout=wait_seconds):
            outboxes = _bring_up_to_date(contract, workspace, routes, reports)
            due = [
                (route, box)
                for route, box in outboxes
                if box.waiting and (reports is not None or _is_due(box))
            ]
            with ThreadPoolExecutor(len(due) or 1) as pool:
                return list(pool.map(lambda pair: _send(contract, workspace, *pair), due))
    except Timeout:
        return [] if reports is None else ["Another process is sending alerts; this run's go with the next."]


def _bring_up_to_date(
    contract: Contract, workspace: Workspace, routes: Sequence[Route], reports: Sequence[Report] | None
) -> list[tuple[Route, Outbox]]:
    home, index = workspace.home, Index(workspace.home)
    states, ours = index.states(), {report.day for report in reports or ()}
    versions = {day: _version(home, state) for day, state in states.items()}
    # A run that is still at work sends its own digest when it ends.
    alone = not any(path.is_dir() and path != workspace.folder for path in home.work.iterdir())
    fresh = freshness(contract, index)

    @lru_cache(2 * USUAL_DAYS)
    def latest(day: Day) -> Report:
        return _latest_report(index, states[day], versions[day])

    def days_before(day: Day) -> Iterator[Report]:
        days = days_between(day - timedelta(USUAL_DAYS), day)[:-1] if day else []
        return (latest(each) for each in days if each in states)

    outboxes, changed = [], {}
    for route in routes:
        stored = load(Outbox, path := outbox_file(home, route.key))
        before = stored and _text(stored)
        outbox = stored or Outbox(
            days=[
                KnownDay(day=state.day, version=versions[state.day], inherited=True)
                for state in _already_settled(home, list(states.values()))
                if state.day not in ours
            ]
        )
        listener, known = Listener(contract, route, outbox), {each.day: each.version for each in outbox.days}
        for day, version in versions.items():
            if known.get(day) != version and (alone or day in ours):
                is_build = latest(day).build_id == states[day].build_id
                listener.hear(latest(day), version, is_build=is_build, past=partial(days_before, day))
        # While days keep arriving, as in a backfill, the newest is not yet as new as it will be.
        listener.hear_freshness(fresh, may_raise=alone and not reports)
        if (text := _text(outbox)) != before:
            changed[path] = text
        outboxes.append((route, outbox))
    if changed:
        with workspace.commit() as commit:
            for path, text in changed.items():
                commit.write(text, path)
    return outboxes


def _text(outbox: Outbox) -> str:
    return outbox.model_dump_json(exclude_defaults=True)


def _already_settled(home: Home, states: list[DayState]) -> list[DayState]:
    settled, long_ago = load(Settled, settled_file(home)), datetime.now(UTC) - _OLDEST_OWED
    until = max(settled.until, long_ago) if settled else long_ago
    return [state for state in states if state.checked_at <= until]


def _version(home: Home, state: DayState) -> str:
    """The day's last entry in history, which is later than its build if the checks have run again since."""
    try:
        names = os.listdir(f"{home.history}/{day_folder(state.day)}")  # noqa: PTH208 (called for every day)
    except FileNotFoundError:
        names = []
    return max([state.build_id, *(name.removesuffix(".json") for name in names if name.endswith(".json"))])


def _latest_report(index: Index, state: DayState, version: str) -> Report:
    later = version != state.build_id and load(Report, index.home.history_file(state.day, version))
    return later or index.report(state)


def _is_due(outbox: Outbox) -> bool:
    if outbox.failed_at is None or outbox.failures < _QUICK_RETRIES:
        return True
    minutes = min(2 ** min(outbox.failures - _QUICK_RETRIES, 10), _LONGEST_WAIT_MINUTES)
    return abs(datetime.now(UTC) - outbox.failed_at) >= timedelta(minutes=minutes)


def _send(contract: Contract, workspace: Workspace, route: Route, outbox: Outbox) -> str:
    message = compose(contract.name, workspace.home, outbox)
    if not (problem := delivery.deliver(route, message)):
        outbox.waiting, outbox.failures, outbox.failed_at = [], 0, None
    elif not route.unset_variables:  # a process that has them need not wait
        outbox.failures, outbox.failed_at = outbox.failures + 1, datetime.now(UTC)
    with workspace.commit() as commit:
        commit.write(_text(outbox), outbox_file(workspace.home, route.key))
    if problem:
        return f"The alert to {route.label} was not sent: {problem}. It is kept, and will be tried again."
    return f"Sent an alert to {route.label}: {message.title}"
