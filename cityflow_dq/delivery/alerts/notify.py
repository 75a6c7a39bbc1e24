"""Queue the alerts that each route has not had, store them, and then send them, without ever failing the caller.

A route's outbox remembers the version of each partition that the route knows of, so the next process finds the
alerts that a killed run did not send. One process does this at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache, partial

from cityflow_dq.delivery.alerts import transport
from cityflow_dq.delivery.alerts.events import AlertQueue
from cityflow_dq.delivery.alerts.message import compose
from cityflow_dq.delivery.alerts.routes import KnownPartition, LastFinishedRun, Outbox, Route, routes_of
from cityflow_dq.errors import CityFlowError
from cityflow_dq.monitor.freshness import freshness
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.privacy import shareable
from cityflow_dq.results import Report
from cityflow_dq.secrets import expand, mask, unset_variables
from cityflow_dq.store import layout
from cityflow_dq.store.evidence import as_served, read_report
from cityflow_dq.store.incidents import find_incidents
from cityflow_dq.store.ledgers import read_memory
from cityflow_dq.store.records import Verdict
from cityflow_dq.store.state import StoredPartition
from cityflow_dq.store.workspace import Workspace

_USUAL_PARTITIONS = 28  # four weeks of days, from which an alert gives a check's usual range
_OLDEST_UNSENT = timedelta(days=7)  # a new route hears of unfinished runs only this far back
# Between runs, a failed alert is retried at every tick at first, and then after waits that double.
_QUICK_RETRIES, _LONGEST_WAIT_MINUTES = 3, 30
_NO_ALERTS = "Alerts were not sent"


def alert_after_run(dataset: Dataset, workspace: Workspace, reports: Sequence[Report]) -> list[str]:
    """Send alerts on a run's `reports` and on what people have done, and return notes."""

    def alert() -> list[str]:
        notes = _send_alerts(dataset, workspace, reports) if routes_of(dataset.contract) else []
        if times := [report.checked_at for report in reports if report.checked_at]:
            dataset.home.write(layout.SETTLED, LastFinishedRun(until=max(times)))
        return notes

    return noting_failure(dataset, _NO_ALERTS, alert)


def alert_now(dataset: Dataset) -> list[str]:
    """Between runs, send the alerts that are queued and those on overdue data, and return notes."""

    def alert() -> list[str]:
        if not (routes_of(dataset.contract) and dataset.home.exists):
            return []
        with Workspace(dataset.home) as workspace:
            return _send_alerts(dataset, workspace, None)

    return noting_failure(dataset, _NO_ALERTS, alert)


def noting_failure(dataset: Dataset, failure: str, step: Callable[[], list[str]]) -> list[str]:
    """Run a step and return its notes. If it raises, return a note that starts with `failure` instead."""
    try:
        with dataset.home.explaining_errors():
            return step()
    except CityFlowError as error:
        return [f"{failure}: {mask(str(error))}"]
    except Exception as error:  # its text is left out, since it could quote an address
        return [f"{failure}, because of an unexpected {type(error).__name__}."]


def _send_alerts(dataset: Dataset, workspace: Workspace, reports: Sequence[Report] | None) -> list[str]:
    """Queue and send each route's alerts. `reports` are those of the run that has just ended, if there was one."""
    after_run = reports is not None
    try:
        with dataset.home.store.lock("alerts", transport.TIME_LIMIT_SECONDS if after_run else 0):
            updater = _OutboxUpdater(dataset, reports or (), is_alone=workspace.is_alone)
            due = []
            for route in routes_of(dataset.contract):
                outbox = updater.update(route)
                if (outbox.has_queued or outbox.partly_sent) and (after_run or _is_time_to_retry(outbox)):
                    due.append((route, outbox))
            with ThreadPoolExecutor(len(due) or 1) as pool:
                return list(pool.map(lambda pair: _send(dataset, *pair), due))
    except TimeoutError:
        return ["Another process is sending alerts; this run's go with the next."] if after_run else []


class _OutboxUpdater:
    """Compares outboxes with what the home now holds. All routes share the reports that it reads."""

    def __init__(self, dataset: Dataset, reports: Sequence[Report], *, is_alone: bool) -> None:
        self.contract, self.home, self.state = dataset.contract, dataset.home, dataset.home.state()
        self.just_built = {report.partition for report in reports}
        self.is_alone = is_alone  # no other run is at work in the home
        self.versions = {key: _version(stored) for key, stored in self.state.partitions.items()}
        self.freshness = freshness(self.contract, self.state, read_memory(self.home).ledgers)
        self.incidents = cache(partial(find_incidents, self.state, self.contract.renames))
        self.latest_report = lru_cache(2 * _USUAL_PARTITIONS)(self._read_latest_report)

    def update(self, route: Route) -> Outbox:
        """Queue what is new to a route, and store its outbox if that changed."""
        outbox = self.home.read(Outbox, _key(route))
        as_stored = outbox and outbox.model_dump_json()
        outbox = outbox or self._first_outbox()
        outbox.partitions = [each for each in outbox.partitions if each.partition not in self.state.cleared]
        self._queue_changes(AlertQueue(self.contract, route, outbox))
        if outbox.model_dump_json() != as_stored:
            self.home.write(_key(route), outbox)
        return outbox

    def _first_outbox(self) -> Outbox:
        """Start a new route's outbox. It gets no alerts for the partitions of runs that had finished."""
        until = datetime.now(UTC) - _OLDEST_UNSENT
        if last_run := self.home.read(LastFinishedRun, layout.SETTLED):
            until = max(until, last_run.until)
        inherited = [
            KnownPartition(partition=key, version=self.versions[key], inherited=True)
            for key, stored in self.state.partitions.items()
            if stored.changed_at <= until and key not in self.just_built
        ]
        return Outbox(partitions=inherited)

    def _queue_changes(self, queue: AlertQueue) -> None:
        stored, versions = self.state.partitions, self.versions
        known = {each.partition: each.version for each in queue.outbox.partitions}
        changed = {key for key, version in versions.items() if known.get(key) != version}
        # A run that is still at work sends its own digest when it ends, so leave its partitions to it.
        to_tell = {
            key
            for key in changed
            if self.is_alone or key in self.just_built or stored[key].hold or stored[key].release
        }
        with_waiting_build = {key for key, each in stored.items() if each.waiting}
        for key in sorted(to_tell | with_waiting_build):
            queue.add_hold(stored[key], versions[key])
            if key in changed and not stored[key].is_withdrawn:
                is_build = versions[key] == stored[key].pointer.current
                past = partial(self._reports_before, key)
                queue.add_report(self.latest_report(key), versions[key], is_build=is_build, past=past)
        if queue.outbox.events or (to_tell and self.state.acks):
            up_to_date = (stored.keys() - changed) | to_tell
            for incident in self.incidents():
                if incident.last_partition in up_to_date:
                    queue.add_incident(incident, self.latest_report)
        # While partitions keep arriving, as in a backfill, it is too early to call the data overdue.
        queue.add_freshness(self.freshness, may_alert=self.is_alone and not self.just_built)

    def _read_latest_report(self, partition: Partition) -> Report:
        stored = self.state.partitions[partition]
        if recheck := _recheck(stored):
            return shareable(self.contract, read_report(self.home, recheck))
        return shareable(self.contract, as_served(stored, read_report(self.home, stored.current)))

    def _reports_before(self, partition: Partition) -> Iterator[Report]:
        if partition:
            earlier = (self.contract.grain.shift(partition, -n) for n in range(_USUAL_PARTITIONS, 0, -1))
            yield from (self.latest_report(each) for each in earlier if each in self.state.partitions)


def _key(route: Route) -> str:
    return f"{layout.ALERTS}/{route.key}.json"


def _version(stored: StoredPartition) -> str:
    recheck = _recheck(stored)
    return recheck.build_id if recheck else stored.version


def _recheck(stored: StoredPartition) -> Verdict | None:
    """Find the last run of the checks alone, if it came after the partition last changed."""
    if stored.rechecks and stored.rechecks[-1].checked_at > stored.changed_at:
        return stored.rechecks[-1]
    return None


def _is_time_to_retry(outbox: Outbox) -> bool:
    if outbox.failed_at is None or outbox.failures < _QUICK_RETRIES:
        return True
    minutes = min(2 ** (outbox.failures - _QUICK_RETRIES), _LONGEST_WAIT_MINUTES)
    waited = abs(datetime.now(UTC) - outbox.failed_at)  # the clock may have gone back
    return waited >= timedelta(minutes=minutes)


def _send(dataset: Dataset, route: Route, outbox: Outbox) -> str:
    """Send one message with all that is queued, store the outbox, and return a note on the outcome."""
    address = route.declared.url.get_secret_value()
    if unset := unset_variables(address):  # not counted as a failure, since another process may have it
        return _not_sent(route, f"the environment variable {unset[0]} is not set")
    address = expand(address).strip()
    outbox.partly_sent = transport.retry_partly_sent(address, outbox.partly_sent)
    if outbox.has_queued:
        note = _send_queued(route, address, outbox, compose(dataset, outbox))
    elif outbox.partly_sent:
        note = f"Some recipients of {route.label} still lack an alert."
    else:
        note = f"Some recipients of {route.label} are no longer owed an alert."
    dataset.home.write(_key(route), outbox)
    return note


def _send_queued(route: Route, address: str, outbox: Outbox, message: transport.Message) -> str:
    failure = transport.send(address, message)
    if failure and not failure.reached:
        outbox.failures += 1
        outbox.failed_at = datetime.now(UTC)
        return _not_sent(route, failure.problem)
    outbox.events, outbox.rollbacks, outbox.holds = [], [], []
    outbox.failures, outbox.failed_at = 0, None
    if failure:
        outbox.partly_sent.append(transport.PartlySent(message=message, reached=failure.reached))
        return f"The alert to {route.label} reached only some of its recipients. Check their addresses."
    return f"Sent an alert to {route.label}: {message.title}"


def _not_sent(route: Route, why: str) -> str:
    return f"The alert to {route.label} was not sent: {why}. It is kept, and will be tried again."
