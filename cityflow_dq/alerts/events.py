"""Which results are news to a route. docs/alerts.md gives the rules."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from datetime import date

from cityflow_dq.alerts.outbox import Event, Kind, KnownDay, Outbox, RolledBack, Trouble
from cityflow_dq.alerts.routes import Route
from cityflow_dq.alerts.usual import usual_range
from cityflow_dq.contract import Contract
from cityflow_dq.pipeline.incidents import Incident
from cityflow_dq.results import Day, Report, Result
from cityflow_dq.store.incidents import WORSE_FACTOR, WORSE_ROWS
from cityflow_dq.store.records import DayState

ROLLBACK = "rollback"  # what a route's `checks` call a rollback or a withdrawal
_RANK = {"waived": 0, "warn": 1, "fail": 2}


class Listener:
    """Brings a route's outbox up to date. Give it days in date order."""

    def __init__(self, contract: Contract, route: Route, outbox: Outbox) -> None:
        self.contract, self.route, self.outbox = contract, route, outbox
        self._names = contract.renames
        for known in outbox.days if self._names else ():
            known.troubles = {self._names.get(name, name): each for name, each in known.troubles.items()}
            known.unjudged = [self._names.get(name, name) for name in known.unjudged]

    def _known(self, day: Day) -> KnownDay | None:
        return next((each for each in self.outbox.days[self._position(day) :][:1] if each.day == day), None)

    def _position(self, day: Day) -> int:
        return bisect_left(self.outbox.days, day or date.min, key=lambda each: each.day or date.min)

    def hear(
        self, report: Report, version: str, *, is_build: bool, past: Callable[[], Iterable[Report]] = tuple
    ) -> None:
        """Queue what is news in a day's report. `past` gives the days before, and is only called for news."""
        already_waiting = len(self.outbox.waiting)
        earlier, position = self._known(report.day), self._position(report.day)
        now = KnownDay(day=report.day, version=version)
        results = {self._names.get(result.name, result.name): result for result in report.results}
        for name in filter(self.route.watches, self.contract.all_checks):
            result = results.get(name)
            if result and result.status != "not_evaluated":
                event = Event(kind="new", day=report.day, result=result, is_build=is_build)
                if trouble := self._compare(name, event, earlier, position):
                    now.troubles[name] = trouble
            elif earlier and name not in earlier.unjudged:  # no evidence: what was known of the day stands
                now.troubles |= {name: earlier.troubles[name]} if name in earlier.troubles else {}
            else:
                now.unjudged.append(name)
        self.outbox.days[position : position + bool(earlier)] = [now]
        for event in self.outbox.waiting[already_waiting:]:
            event.usual = usual_range(self.contract, event.result, report, past())

    def _compare(self, name: str, event: Event, earlier: KnownDay | None, position: int) -> Trouble | None:
        """Queue the event if it is news, and give the trouble to remember."""
        days, trouble = self.outbox.days, self._trouble(event.result)
        event.rebuilt = earlier is not None and not earlier.inherited and name not in earlier.unjudged
        preceding = (days[n] for n in reversed(range(position)) if name not in days[n].unjudged)
        reference = earlier if event.rebuilt else next(preceding, None)
        before = reference.troubles.get(name) if reference else None
        kind = _change(before, trouble, event.result)
        if kind is None:
            if trouble and not event.rebuilt:
                self._continue(name, event)
            return before if trouble and before and before.status == trouble.status else trouble
        # A day that fills a gap says nothing of the present: the days after it have spoken already.
        later = days[position + bool(earlier) :]
        if kind in ("new", "worse") or event.rebuilt or all(name in each.unjudged for each in later):
            event.kind = kind
            self._queue(name, event)
        if trouble and before:
            trouble.columns = sorted({*trouble.columns, *before.columns})
        return trouble

    def _queue(self, name: str, event: Event) -> None:
        event.result = event.result.model_copy(update={"name": name, "sample": [], "parts": {}})
        self.outbox.waiting.append(event)

    def _trouble(self, result: Result) -> Trouble | None:
        status = result.status
        if (
            status == "pass"
            or status == "not_evaluated"
            or not (status == "waived" or self.route.hears(status))
        ):
            return None
        columns = sorted({finding.column for finding in result.findings})
        return Trouble(status=status, failing_rows=result.failing_rows, size=_size(result), columns=columns)

    def _continue(self, name: str, event: Event) -> None:
        last = next((each for each in reversed(self.outbox.waiting) if each.result.name == name), None)
        if last and last.result.status == event.result.status:
            last.continued.append(event.day)

    def hear_rollback(self, state: DayState, version: str) -> None:
        """Queue a day's rollback once. What went wrong on a withdrawn day is forgotten with it."""
        if not (rollback := state.rollback):
            return
        position, earlier = self._position(state.day), self._known(state.day)
        if rollback.at not in self.outbox.heard:
            self.outbox.heard.append(rollback.at)
            if self.route.watches(ROLLBACK) or (earlier and earlier.troubles):
                self.outbox.rollbacks.append(
                    RolledBack(day=state.day, build_id=state.build_id, rollback=rollback)
                )
        if rollback.withdrawn:
            self.outbox.days[position : position + bool(earlier)] = [KnownDay(day=state.day, version=version)]

    def hear_incident(self, incident: Incident, latest: Callable[[Day], Report]) -> None:
        """Drop the alerts that an acknowledgement stops, and queue one when it has lapsed."""
        name, acknowledged_at, outbox = incident.name, incident.acknowledged_at, self.outbox

        def alarms() -> list[Event]:
            raised = (each for each in outbox.waiting if each.kind in ("new", "worse", "reopened"))
            return [each for each in raised if each.result.name == name and incident.covers(each.day)]

        if incident.status == "acknowledged":
            for event in alarms():
                outbox.waiting.remove(event)
        elif incident.status == "open" and acknowledged_at and acknowledged_at not in outbox.heard:
            outbox.heard.append(acknowledged_at)
            if not alarms() and self.route.watches(name):
                for result in latest(incident.last_day).results:
                    if self._names.get(result.name, result.name) == name and self.route.hears(result.status):
                        self._queue(name, Event(kind="reopened", day=incident.last_day, result=result))
        for event in alarms():
            facts = [f"{incident.period}, {incident.days:,} days"] if incident.days > 1 else []
            if acknowledged_at:
                until = f" until {incident.until}" if incident.until else ""
                facts.append(f"{incident.acknowledged_by} had acknowledged it{until}: {incident.reason}")
            event.incident = "; ".join(facts)

    def hear_freshness(self, result: Result, *, may_raise: bool) -> None:
        if not self.route.watches(result.name) or result.status == "not_evaluated":
            return
        overdue = self._trouble(result) is not None
        if overdue != self.outbox.overdue and (may_raise or not overdue):
            self.outbox.overdue = overdue
            self.outbox.waiting.append(Event(kind="new" if overdue else "recovered", day=None, result=result))


def _size(result: Result) -> float:
    """The failing share; for a day against its history, the distance from the expected value."""
    if result.unit == "days" and result.value is not None and result.expected is not None:
        return abs(result.value - result.expected)
    return result.share or 0


def _change(before: Trouble | None, now: Trouble | None, result: Result) -> Kind | None:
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
