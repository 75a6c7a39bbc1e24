"""Decide which results a route should be alerted to. docs/alerts.md gives the rules."""

from bisect import bisect_left
from collections.abc import Callable, Iterable

from cityflow_dq.checks import FailingShare
from cityflow_dq.contract import Contract
from cityflow_dq.delivery.alerts.routes import (
    Event,
    EventKind,
    FailingCheck,
    HoldNews,
    KnownPartition,
    Outbox,
    Route,
)
from cityflow_dq.engine.judge import percent
from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.results import Release, Report, Result, Rollback
from cityflow_dq.store.incidents import WORSE_FACTOR, WORSE_ROWS, Incident
from cityflow_dq.store.records import Problem
from cityflow_dq.store.state import StoredPartition

ROLLBACK = "rollback"  # what a route's `checks` call a rollback or a withdrawal
_SEVERITY = {"waived": 0, "warn": 1, "fail": 2}


class AlertQueue:
    """Queues alerts in a route's outbox. Add partitions in time order."""

    def __init__(self, contract: Contract, route: Route, outbox: Outbox) -> None:
        self.contract, self.route, self.outbox = contract, route, outbox
        self._renames = contract.renames
        if self._renames:
            for known in outbox.partitions:
                known.failing = {self._present_name(name): each for name, each in known.failing.items()}
                known.unjudged = [self._present_name(name) for name in known.unjudged]

    def _present_name(self, check: str) -> str:
        return self._renames.get(check, check)

    def _find(self, partition: Partition) -> tuple[int, KnownPartition | None]:
        """Find a partition's position in the outbox, and what the route knows of it."""
        known = self.outbox.partitions
        position = bisect_left(known, partition, key=lambda each: each.partition)
        is_known = position < len(known) and known[position].partition == partition
        return position, known[position] if is_known else None

    def _remember(self, known: KnownPartition) -> None:
        position, earlier = self._find(known.partition)
        if earlier:
            self.outbox.partitions[position] = known
        else:
            self.outbox.partitions.insert(position, known)

    def add_report(
        self, report: Report, version: str, *, is_build: bool, past: Callable[[], Iterable[Report]] = tuple
    ) -> None:
        """Queue what has changed in a partition's report. `past` reads the reports before it, when they are needed."""
        already_queued = len(self.outbox.events)
        position, earlier = self._find(report.partition)
        now = KnownPartition(partition=report.partition, version=version)
        results = {self._present_name(result.name): result for result in report.results}
        for name in filter(self.route.watches, self.contract.all_checks):
            result = results.get(name)
            if result and result.status != "not_evaluated":
                event = Event(kind="new", partition=report.partition, result=result, is_build=is_build)
                if failing := self._queue_if_changed(name, event, earlier, position):
                    now.failing[name] = failing
            elif not earlier or name in earlier.unjudged:
                now.unjudged.append(name)
            elif name in earlier.failing:  # it was not evaluated this time, so the earlier result stands
                now.failing[name] = earlier.failing[name]
        self._remember(now)
        for event in self.outbox.events[already_queued:]:
            event.usual = _usual_range(self.contract, event.result, report, past())

    def _queue_if_changed(
        self, name: str, event: Event, earlier: KnownPartition | None, position: int
    ) -> FailingCheck | None:
        """Queue the event if the check's result has changed, and return what the route should remember of it.

        A rebuilt partition is compared with its `earlier` build, and a new one with the last that has a result.
        """
        known, failing = self.outbox.partitions, self._as_failing(event.result)
        event.rebuilt = earlier is not None and not earlier.inherited and name not in earlier.unjudged
        preceding = (known[n] for n in reversed(range(position)) if name not in known[n].unjudged)
        reference = earlier if event.rebuilt else next(preceding, None)
        before = reference.failing.get(name) if reference else None
        kind = _kind_of_change(before, failing, event.result)
        if kind is None:
            if failing and not event.rebuilt:
                self._extend_queued_event(name, event)
            # Keep the size that the route was told of, so that slow growth still adds up to "worse".
            return before if failing and before and before.status == failing.status else failing
        # A partition that fills a gap cannot end an alert, since later ones have been judged already.
        later = known[position + 1 if earlier else position :]
        if kind in ("new", "worse") or event.rebuilt or all(name in each.unjudged for each in later):
            event.kind = kind
            self._queue(name, event)
        if failing and before:
            failing.columns = sorted({*failing.columns, *before.columns})
        return failing

    def _queue(self, name: str, event: Event) -> None:
        event.result = event.result.model_copy(update={"name": name, "sample": [], "parts": {}})
        self.outbox.events.append(event)

    def _as_failing(self, result: Result) -> FailingCheck | None:
        """Summarise a result, unless it counts as a pass for this route."""
        if result.status in ("fail", "waived") or self.route.wants(result.status):
            return FailingCheck(**dict(Problem.of(result)))
        return None

    def _extend_queued_event(self, name: str, event: Event) -> None:
        last = next((each for each in reversed(self.outbox.events) if each.result.name == name), None)
        if last and last.result.status == event.result.status:
            last.continued.append(event.partition)

    def add_hold(self, stored: StoredPartition, version: str) -> None:
        """Queue one alert each for a rollback, the first build that waits behind it, and a release.

        If that build is blocked, the first that passes gets one too. A withdrawn partition's results are forgotten.
        """
        outbox, partition, hold, release = self.outbox, stored.partition, stored.hold, stored.release
        _, earlier = self._find(partition)
        is_wanted = self.route.watches(ROLLBACK) or bool(earlier and earlier.failing)
        if (action := hold or release) and action.at not in outbox.told_of:
            outbox.told_of.append(action.at)
            if hold and is_wanted:
                news = HoldNews(partition=partition, build_id=hold.to_build, rollback=Rollback(**dict(hold)))
                outbox.rollbacks.append(news)
            elif release and is_wanted:
                outbox.holds.append(HoldNews(partition=partition, release=Release(**dict(release))))
        if hold and (build := stored.waiting) and hold.at not in outbox.told_of_waiting:
            told = outbox.told_of_blocked if build.blocked_by else outbox.told_of_waiting
            if is_wanted and hold.at not in told:
                told.append(hold.at)
                outbox.holds.append(HoldNews(partition=partition, waiting=build.as_waiting()))
        if stored.is_withdrawn:
            self._remember(KnownPartition(partition=partition, version=version))

    def add_incident(self, incident: Incident, latest: Callable[[Partition], Report]) -> None:
        """Drop the alerts that an acknowledgement stops, and queue one when it has lapsed."""
        name, acknowledged_at, outbox = incident.name, incident.acknowledged_at, self.outbox

        def alarms() -> list[Event]:
            raised = (each for each in outbox.events if each.kind in ("new", "worse", "reopened"))
            return [each for each in raised if each.result.name == name and incident.covers(each.partition)]

        if incident.status == "acknowledged":
            for event in alarms():
                outbox.events.remove(event)
        elif incident.status == "open" and acknowledged_at and acknowledged_at not in outbox.told_of:
            outbox.told_of.append(acknowledged_at)
            if not alarms() and self.route.watches(name):
                for result in latest(incident.last_partition).results:
                    if self._present_name(result.name) == name and self.route.wants(result.status):
                        event = Event(kind="reopened", partition=incident.last_partition, result=result)
                        self._queue(name, event)
        for event in alarms():
            event.incident = _describe_incident(incident, self.contract.partition)

    def add_freshness(self, result: Result, *, may_alert: bool) -> None:
        """Queue an alert when overdue data arrives and, if `may_alert` is set, when data becomes overdue."""
        if not self.route.watches(result.name) or result.status == "not_evaluated":
            return
        overdue = self._as_failing(result) is not None
        if overdue != self.outbox.overdue and (may_alert or not overdue):
            self.outbox.overdue = overdue
            kind: EventKind = "new" if overdue else "recovered"
            self.outbox.events.append(Event(kind=kind, partition=WHOLE_TABLE, result=result))


def _describe_incident(incident: Incident, noun: str) -> str:
    facts = [f"{incident.period}, {incident.days:,} {noun}s"] if incident.days > 1 else []
    if incident.acknowledged_at:
        until = f" until {incident.until}" if incident.until else ""
        facts.append(f"{incident.acknowledged_by} had acknowledged it{until}: {incident.reason}")
    return "; ".join(facts)


def _kind_of_change(
    before: FailingCheck | None, now: FailingCheck | None, result: Result
) -> EventKind | None:
    old_severity = _SEVERITY[before.status] if before else 0
    severity = _SEVERITY[now.status] if now else 0
    if severity > old_severity:
        return "worse" if old_severity else "new"
    if severity < old_severity:
        if result.status == "waived":
            return "waived"
        return "eased" if result.status == "warn" else "recovered"
    if not (before and now and severity):
        return None
    has_new_column = not set(now.columns) <= set(before.columns)
    has_grown = now.size >= WORSE_FACTOR * before.size > 0
    is_notable = result.expected is not None or now.failing_rows >= before.failing_rows + WORSE_ROWS
    return "worse" if has_new_column or (has_grown and is_notable) else None


def _usual_range(contract: Contract, result: Result, report: Report, earlier: Iterable[Report]) -> str | None:
    """Describe a row check's usual failing share: by the `failing_share` check on it, or by `earlier` reports."""
    if result.unit != "rows":
        return None
    for other in report.results:
        check, low, high = contract.checks.get(other.name), other.expected_min, other.expected_max
        watches = isinstance(check, FailingShare) and check.check == result.name
        if watches and low is not None and high is not None:
            return f"{percent(low)} to {percent(high)} of rows fail"
    shares = [
        each.share or 0 for past in earlier for each in past.with_status("pass") if each.name == result.name
    ]
    if not shares:
        return None
    span = " to ".join(dict.fromkeys([percent(min(shares)), percent(max(shares))]))
    when = contract.partition if len(shares) == 1 else f"{len(shares)} {contract.partition}s"
    return f"{span} of rows failed on the last {when} that it passed"
