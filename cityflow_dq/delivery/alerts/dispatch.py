"""Work out which alerts each route has not had, store them, and then send them.

Each outbox is its route's cursor in the change log: it remembers the version of each partition that the route
knows, so whoever comes next finds the alerts that a killed run did not send. One process does this at a time.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache, partial

from cityflow_dq.delivery.alerts import delivery
from cityflow_dq.delivery.alerts.events import AlertQueue
from cityflow_dq.delivery.alerts.message import compose
from cityflow_dq.delivery.alerts.outbox import KnownPartition, Outbox, Settled
from cityflow_dq.delivery.alerts.routes import Route
from cityflow_dq.delivery.alerts.usual import USUAL_DAYS
from cityflow_dq.monitor.freshness import freshness
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.privacy import shareable
from cityflow_dq.results import Report
from cityflow_dq.secrets import expand, unset_variables
from cityflow_dq.store import layout
from cityflow_dq.store.evidence import as_served, read_report
from cityflow_dq.store.home import Home
from cityflow_dq.store.incidents import find_incidents
from cityflow_dq.store.ledgers import read_memory
from cityflow_dq.store.records import Verdict
from cityflow_dq.store.state import State, StoredPartition
from cityflow_dq.store.workspace import Workspace

_OLDEST_OWED = timedelta(days=7)  # for a new route, of the builds of runs that did not finish
_QUICK_RETRIES = 3
_LONGEST_WAIT_MINUTES = 30


def send_alerts(
    dataset: Dataset, workspace: Workspace, routes: Sequence[Route], reports: Sequence[Report] | None
) -> list[str]:
    """Send what is owed, and give notes. `reports` are those of the run that has just ended, if there was one."""
    try:
        with dataset.home.store.lock("alerts", 0 if reports is None else delivery.TIME_LIMIT_SECONDS):
            # A run that is still at work sends its own digest when it ends.
            outboxes = _bring_up_to_date(dataset, routes, reports or (), alone=workspace.is_alone)
            due = [
                (route, box)
                for route, box in outboxes
                if box.has_news and (reports is not None or _is_due(box))
            ]
            with ThreadPoolExecutor(len(due) or 1) as pool:
                return list(pool.map(lambda pair: _send(dataset, *pair), due))
    except TimeoutError:
        return [] if reports is None else ["Another process is sending alerts; this run's go with the next."]


def _bring_up_to_date(
    dataset: Dataset, routes: Sequence[Route], reports: Sequence[Report], *, alone: bool
) -> list[tuple[Route, Outbox]]:
    contract, home, state = dataset.contract, dataset.home, dataset.home.state()
    stored, ours = state.partitions, {report.partition for report in reports}
    versions = {
        key: recheck.build_id if (recheck := _recheck(each)) else each.version for key, each in stored.items()
    }
    fresh, incidents = (
        freshness(contract, state, read_memory(home).ledgers),
        cache(partial(find_incidents, state, contract.renames)),
    )

    @lru_cache(2 * USUAL_DAYS)
    def latest(partition: Partition) -> Report:
        own = stored[partition]
        recheck = _recheck(own)
        return shareable(
            contract,
            read_report(home, recheck) if recheck else as_served(own, read_report(home, own.current)),
        )

    def before(partition: Partition) -> Iterator[Report]:
        earlier = (contract.grain.shift(partition, -steps) for steps in range(USUAL_DAYS, 0, -1) if partition)
        return (latest(each) for each in earlier if each in stored)

    outboxes = []
    for route in routes:
        outbox = home.read(Outbox, _key(route))
        as_stored = outbox and outbox.model_dump_json()
        outbox = outbox or Outbox(
            days=[
                KnownPartition(partition=key, version=versions[key], inherited=True)
                for key in _settled(home, state)
                if key not in ours
            ]
        )
        outbox.days = [each for each in outbox.days if each.partition not in state.cleared]
        queue, known = (
            AlertQueue(contract, route, outbox),
            {each.partition: each.version for each in outbox.days},
        )
        changed = {key for key, version in versions.items() if known.get(key) != version}
        to_tell = [
            key for key in sorted(changed) if alone or key in ours or stored[key].hold or stored[key].release
        ]
        for key in sorted({*to_tell, *(key for key, each in stored.items() if each.waiting)}):
            queue.add_hold(stored[key], versions[key])
            if key in changed and not stored[key].is_withdrawn:
                is_build = versions[key] == stored[key].pointer.current
                queue.add_report(latest(key), versions[key], is_build=is_build, past=partial(before, key))
        if outbox.waiting or (to_tell and state.acks):
            up_to_date = (stored.keys() - changed).union(to_tell)
            for incident in (each for each in incidents() if each.last_partition in up_to_date):
                queue.add_incident(incident, latest)
        # While partitions keep arriving, as in a backfill, the newest is not yet as new as it will be.
        queue.add_freshness(fresh, may_raise=alone and not reports)
        if outbox.model_dump_json() != as_stored:
            home.write(_key(route), outbox)
        outboxes.append((route, outbox))
    return outboxes


def _key(route: Route) -> str:
    return f"{layout.ALERTS}/{route.key}.json"


def _settled(home: Home, state: State) -> list[Partition]:
    """List the partitions that a new route is not owed, since the runs that built them had finished."""
    settled, long_ago = home.read(Settled, layout.SETTLED), datetime.now(UTC) - _OLDEST_OWED
    until = max(settled.until, long_ago) if settled else long_ago
    return [key for key, stored in state.partitions.items() if stored.changed_at <= until]


def _recheck(stored: StoredPartition) -> Verdict | None:
    """Give the last run of the checks alone, if it came after the partition last changed."""
    return (
        stored.rechecks[-1]
        if stored.rechecks and stored.rechecks[-1].checked_at > stored.changed_at
        else None
    )


def _is_due(outbox: Outbox) -> bool:
    if outbox.failed_at is None or outbox.failures < _QUICK_RETRIES:
        return True
    minutes = min(2 ** min(outbox.failures - _QUICK_RETRIES, 10), _LONGEST_WAIT_MINUTES)
    return abs(datetime.now(UTC) - outbox.failed_at) >= timedelta(minutes=minutes)


def _send(dataset: Dataset, route: Route, outbox: Outbox) -> str:
    kept = "It is kept, and will be tried again."
    address = route.declared.url.get_secret_value()
    if unset := unset_variables(address):  # no failure of delivery: a process that has them need not wait
        return (
            f"The alert to {route.label} was not sent: the environment variable {unset[0]} is not set. {kept}"
        )
    address = expand(address).strip()
    outbox.partly_sent = delivery.retry_partly_sent(address, outbox.partly_sent)
    note = f"Some recipients of {route.label} {'still lack' if outbox.partly_sent else 'are no longer owed'} an alert."
    if outbox.waiting or outbox.rollbacks or outbox.holds:
        message = compose(dataset, outbox)
        failure = delivery.deliver(address, message)
        if failure and not failure.reached:
            outbox.failures, outbox.failed_at = outbox.failures + 1, datetime.now(UTC)
            note = f"The alert to {route.label} was not sent: {failure.problem}. {kept}"
        else:
            outbox.waiting, outbox.rollbacks, outbox.holds = [], [], []
            outbox.failures, outbox.failed_at = 0, None
            note = f"Sent an alert to {route.label}: {message.title}"
        if failure and failure.reached:
            outbox.partly_sent.append(delivery.PartlySent(message=message, reached=failure.reached))
            note = f"The alert to {route.label} reached only some of its recipients. Check their addresses."
    dataset.home.write(_key(route), outbox)
    return note
