"""Work out what each route is owed, store that, and then send it.

Nothing is handed over in memory: each outbox remembers the builds that its route knows, so whoever comes
next finds what a killed run left untold. One process does this at a time, under a lock that is not the home's.
"""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache, partial

from filelock import FileLock, Timeout

from cityflow_dq.alerts import delivery
from cityflow_dq.alerts.events import Listener
from cityflow_dq.alerts.message import compose
from cityflow_dq.alerts.outbox import KnownDay, Outbox, Settled, outbox_file, settled_file
from cityflow_dq.alerts.routes import Route
from cityflow_dq.alerts.usual import USUAL_DAYS
from cityflow_dq.days import days_between
from cityflow_dq.errors import StoreError
from cityflow_dq.monitor.freshness import freshness
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.incidents import Incident, read_incidents
from cityflow_dq.results import Day, Report
from cityflow_dq.secrets import expand, unset_variables
from cityflow_dq.store.acks import acks_folder
from cityflow_dq.store.commit import Workspace
from cityflow_dq.store.home import Home, day_folder
from cityflow_dq.store.index import Index
from cityflow_dq.store.records import DayState, load

_OLDEST_OWED = timedelta(days=7)  # for a new route, of the builds of runs that did not finish
_QUICK_RETRIES = 3
_LONGEST_WAIT_MINUTES = 30


def send_alerts(
    dataset: Dataset, workspace: Workspace, routes: Sequence[Route], reports: Sequence[Report] | None
) -> list[str]:
    """Send what is owed, and give notes. `reports` are those of the run that has just ended, if there was one."""
    wait_seconds = 0 if reports is None else delivery.TIME_LIMIT_SECONDS
    try:
        with FileLock(workspace.home.work / "alerts.lock").acquire(timeout=wait_seconds):
            outboxes = _bring_up_to_date(dataset, workspace, routes, reports)
            due = [
                (route, box)
                for route, box in outboxes
                if box.has_news and (reports is not None or _is_due(box))
            ]
            with ThreadPoolExecutor(len(due) or 1) as pool:
                return list(pool.map(lambda pair: _send(dataset, workspace, *pair), due))
    except Timeout:
        return [] if reports is None else ["Another process is sending alerts; this run's go with the next."]


def _bring_up_to_date(
    dataset: Dataset, workspace: Workspace, routes: Sequence[Route], reports: Sequence[Report] | None
) -> list[tuple[Route, Outbox]]:
    contract, home, index = dataset.contract, dataset.home, Index(dataset.home)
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

    @cache
    def incidents() -> list[Incident]:
        with suppress(StoreError):  # a damaged record must not keep an alert back
            return read_incidents(dataset)
        return []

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
        unheard = {day for day, version in versions.items() if known.get(day) != version}
        heard = [day for day in states if day in unheard and (alone or day in ours or states[day].rollback)]
        for day in heard:
            listener.hear_rollback(states[day], versions[day])
            if states[day].status != "withdrawn":
                is_build = latest(day).build_id == states[day].build_id and not states[day].rollback
                listener.hear(latest(day), versions[day], is_build=is_build, past=partial(days_before, day))
        if outbox.waiting or (heard and acks_folder(home).exists()):
            up_to_date = (states.keys() - unheard).union(heard)
            for incident in incidents():
                if incident.last_day in up_to_date:
                    listener.hear_incident(incident, latest)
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
    return [state for state in states if state.changed_at <= until]


def _version(home: Home, state: DayState) -> str:
    """Name what is known of a day: its pointer, or its last entry in history if the checks have run since."""
    try:
        names = os.listdir(f"{home.history}/{day_folder(state.day)}")  # noqa: PTH208 (called for every day)
    except FileNotFoundError:
        names = []
    # An entry's name starts with its time.
    since = f"{state.rollback.at:%Y%m%dT%H%M%S%f}" if state.rollback else state.build_id
    entries = (name.removesuffix(".json") for name in names if name.endswith(".json"))
    return max((entry for entry in entries if entry > since), default=state.pointer)


def _latest_report(index: Index, state: DayState, version: str) -> Report:
    later = version != state.pointer and load(Report, index.home.history_file(state.day, version))
    return later or index.report(state)


def _is_due(outbox: Outbox) -> bool:
    if outbox.failed_at is None or outbox.failures < _QUICK_RETRIES:
        return True
    minutes = min(2 ** min(outbox.failures - _QUICK_RETRIES, 10), _LONGEST_WAIT_MINUTES)
    return abs(datetime.now(UTC) - outbox.failed_at) >= timedelta(minutes=minutes)


def _send(dataset: Dataset, workspace: Workspace, route: Route, outbox: Outbox) -> str:
    kept = "It is kept, and will be tried again."
    address = route.declared.url.get_secret_value()
    if unset := unset_variables(address):  # no failure of delivery: a process that has them need not wait
        return (
            f"The alert to {route.label} was not sent: the environment variable {unset[0]} is not set. {kept}"
        )
    address = expand(address).strip()
    outbox.partly_sent = delivery.retry_partly_sent(address, outbox.partly_sent)
    note = f"Some recipients of {route.label} {'still lack' if outbox.partly_sent else 'are no longer owed'} an alert."
    if outbox.waiting or outbox.rollbacks:
        message = compose(dataset, outbox)
        failure = delivery.deliver(address, message)
        if failure and not failure.reached:
            outbox.failures, outbox.failed_at = outbox.failures + 1, datetime.now(UTC)
            note = f"The alert to {route.label} was not sent: {failure.problem}. {kept}"
        else:
            outbox.waiting, outbox.rollbacks, outbox.failures, outbox.failed_at = [], [], 0, None
            note = f"Sent an alert to {route.label}: {message.title}"
        if failure and failure.reached:
            outbox.partly_sent.append(delivery.PartlySent(message=message, reached=failure.reached))
            note = f"The alert to {route.label} reached only some of its recipients. Check their addresses."
    with workspace.commit() as commit:
        commit.write(_text(outbox), outbox_file(workspace.home, route.key))
    return note
