"""Which results are news to a route. docs/alerts.md gives the rules."""

from bisect import bisect_left
from collections.abc import Callable, Iterable

from cityflow_dq.contract import Contract
from cityflow_dq.delivery.alerts.outbox import (
    Event,
    FailingCheck,
    HoldNews,
    Kind,
    KnownPartition,
    Outbox,
    RolledBack,
)
from cityflow_dq.delivery.alerts.routes import Route
from cityflow_dq.delivery.alerts.usual import usual_range
from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.results import Release, Report, Result, Rollback
from cityflow_dq.store.incidents import WORSE_FACTOR, WORSE_ROWS, Incident
from cityflow_dq.store.state import StoredPartition

ROLLBACK = "rollback"  # what a route's `checks` call a rollback or a withdrawal
_RANK = {"waived": 0, "warn": 1, "fail": 2}


class AlertQueue:
    """Brings a route's outbox up to date. Give it partitions in time order."""

    def __init__(self, contract: Contract, route: Route, outbox: Outbox) -> None:
        self.contract, self.route, self.outbox = contract, route, outbox
        self._names = contract.renames
        for known in outbox.days if self._names else ():
            known.troubles = {self._names.get(name, name): each for name, each in known.troubles.items()}
            known.unjudged = [self._names.get(name, name) for name in known.unjudged]

    def _known(self, partition: Partition) -> KnownPartition | None:
        return next(
            (
                each
                for each in self.outbox.days[self._position(partition) :][:1]
                if each.partition == partition
            ),
            None,
        )

    def _position(self, partition: Partition) -> int:
        return bisect_left(self.outbox.days, partition, key=lambda each: each.partition)

    def add_report(
        self, report: Report, version: str, *, is_build: bool, past: Callable[[], Iterable[Report]] = tuple
    ) -> None:
        """Queue what is news in a partition's report. `past` gives the earlier ones, and is only called for news."""
        already_waiting = len(self.outbox.waiting)
        earlier, position = self._known(report.partition), self._position(report.partition)
        now = KnownPartition(partition=report.partition, version=version)
        results = {self._names.get(result.name, result.name): result for result in report.results}
        for name in filter(self.route.watches, self.contract.all_checks):
            result = results.get(name)
            if result and result.status != "not_evaluated":
                event = Event(kind="new", partition=report.partition, result=result, is_build=is_build)
                if failing := self._compare(name, event, earlier, position):
                    now.troubles[name] = failing
            elif earlier and name not in earlier.unjudged:  # not evaluated, so the last result stands
                now.troubles |= {name: earlier.troubles[name]} if name in earlier.troubles else {}
            else:
                now.unjudged.append(name)
        self.outbox.days[position : position + bool(earlier)] = [now]
        for event in self.outbox.waiting[already_waiting:]:
            event.usual = usual_range(self.contract, event.result, report, past())

    def _compare(
        self, name: str, event: Event, earlier: KnownPartition | None, position: int
    ) -> FailingCheck | None:
        """Queue the event if it is news, and return what the route should remember of the check."""
        days, failing = self.outbox.days, self._failing(event.result)
        event.rebuilt = earlier is not None and not earlier.inherited and name not in earlier.unjudged
        preceding = (days[n] for n in reversed(range(position)) if name not in days[n].unjudged)
        reference = earlier if event.rebuilt else next(preceding, None)
        before = reference.troubles.get(name) if reference else None
        kind = _change(before, failing, event.result)
        if kind is None:
            if failing and not event.rebuilt:
                self._continue(name, event)
            return before if failing and before and before.status == failing.status else failing
        # A partition that fills a gap cannot end an alert, since later ones have been judged already.
        later = days[position + bool(earlier) :]
        if kind in ("new", "worse") or event.rebuilt or all(name in each.unjudged for each in later):
            event.kind = kind
            self._queue(name, event)
        if failing and before:
            failing.columns = sorted({*failing.columns, *before.columns})
        return failing

    def _queue(self, name: str, event: Event) -> None:
        event.result = event.result.model_copy(update={"name": name, "sample": [], "parts": {}})
        self.outbox.waiting.append(event)

    def _failing(self, result: Result) -> FailingCheck | None:
        status = result.status
        if (
            status == "pass"
            or status == "not_evaluated"
            or not (status == "waived" or self.route.hears(status))
        ):
            return None
        columns = sorted({finding.column for finding in result.findings})
        return FailingCheck(
            status=status, failing_rows=result.failing_rows, size=_size(result), columns=columns
        )

    def _continue(self, name: str, event: Event) -> None:
        last = next((each for each in reversed(self.outbox.waiting) if each.result.name == name), None)
        if last and last.result.status == event.result.status:
            last.continued.append(event.partition)

    def add_hold(self, stored: StoredPartition, version: str) -> None:
        """Queue one alert each for a rollback, the first build that waits behind it, and a release.

        If that build is blocked, the first that passes is news too. A withdrawn partition's results are forgotten.
        """
        outbox, partition, hold, release = self.outbox, stored.partition, stored.hold, stored.release
        position, earlier = self._position(partition), self._known(partition)
        is_wanted = self.route.watches(ROLLBACK) or bool(earlier and earlier.troubles)
        if (moved := hold or release) and moved.at not in outbox.heard:
            outbox.heard.append(moved.at)
            if hold and is_wanted:
                rollback = Rollback(**dict(hold))
                outbox.rollbacks.append(
                    RolledBack(partition=partition, build_id=hold.to_build, rollback=rollback)
                )
            elif release and is_wanted:
                outbox.holds.append(HoldNews(partition=partition, release=Release(**dict(release))))
        if hold and (build := stored.waiting) and hold.at not in outbox.told_of_waiting:
            told = outbox.told_of_blocked if build.blocked_by else outbox.told_of_waiting
            if is_wanted and hold.at not in told:
                told.append(hold.at)
                outbox.holds.append(HoldNews(partition=partition, waiting=build.as_waiting()))
        if stored.is_withdrawn:
            outbox.days[position : position + bool(earlier)] = [
                KnownPartition(partition=partition, version=version)
            ]

    def add_incident(self, incident: Incident, latest: Callable[[Partition], Report]) -> None:
        """Drop the alerts that an acknowledgement stops, and queue one when it has lapsed."""
        name, acknowledged_at, outbox = incident.name, incident.acknowledged_at, self.outbox

        def alarms() -> list[Event]:
            raised = (each for each in outbox.waiting if each.kind in ("new", "worse", "reopened"))
            return [each for each in raised if each.result.name == name and incident.covers(each.partition)]

        if incident.status == "acknowledged":
            for event in alarms():
                outbox.waiting.remove(event)
        elif incident.status == "open" and acknowledged_at and acknowledged_at not in outbox.heard:
            outbox.heard.append(acknowledged_at)
            if not alarms() and self.route.watches(name):
                for result in latest(incident.last_partition).results:
                    if self._names.get(result.name, result.name) == name and self.route.hears(result.status):
                        self._queue(
                            name, Event(kind="reopened", partition=incident.last_partition, result=result)
                        )
        for event in alarms():
            facts = (
                [f"{incident.period}, {incident.days:,} {self.contract.partition}s"]
                if incident.days > 1
                else []
            )
            if acknowledged_at:
                until = f" until {incident.until}" if incident.until else ""
                facts.append(f"{incident.acknowledged_by} had acknowledged it{until}: {incident.reason}")
            event.incident = "; ".join(facts)

    def add_freshness(self, result: Result, *, may_raise: bool) -> None:
        if not self.route.watches(result.name) or result.status == "not_evaluated":
            return
        overdue = self._failing(result) is not None
        if overdue != self.outbox.overdue and (may_raise or not overdue):
            self.outbox.overdue = overdue
            self.outbox.waiting.append(
                Event(kind="new" if overdue else "recovered", partition=WHOLE_TABLE, result=result)
            )


def _size(result: Result) -> float:
    """Give the failing share or, for a check against history, the distance from the expected value."""
    distance = result.distance_from_expected
    return (result.share or 0) if distance is None else distance


def _change(before: FailingCheck | None, now: FailingCheck | None, result: Result) -> Kind | None:
    was, rank = (_RANK[each.status] if each else 0 for each in (before, now))
    if rank > was:
        return "worse" if was else "new"
    if rank < was:
        return "waived" if result.status == "waived" else "eased" if result.status == "warn" else "recovered"
    if before and now and rank and not set(now.columns) <= set(before.columns):
        return "worse"
    if before and now and rank and now.size >= WORSE_FACTOR * before.size > 0:
        grew = result.expected is not None or now.failing_rows >= before.failing_rows + WORSE_ROWS
        return "worse" if grew else None
    return None
