"""Which results are news to a route. docs/alerts.md gives the rules."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from datetime import date

from cityflow_dq.alerts.outbox import Event, Kind, KnownDay, Outbox, Trouble
from cityflow_dq.alerts.routes import Route
from cityflow_dq.alerts.usual import usual_range
from cityflow_dq.contract import Contract
from cityflow_dq.results import Day, Report, Result

WORSE_FACTOR = 2
WORSE_ROWS = 10  # so that one failing row becoming two wakes nobody
_RANK = {"waived": 0, "warn": 1, "fail": 2}


class Listener:
    """Brings a route's outbox up to date. Give it days in date order."""

    def __init__(self, contract: Contract, route: Route, outbox: Outbox) -> None:
        self.contract, self.route, self.outbox = contract, route, outbox
        self._names = {old: name for name, check in contract.checks.items() for old in check.renamed_from}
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
        """`past` gives the reports of the days before, and is only called for news."""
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
            event.result = event.result.model_copy(update={"name": name, "sample": [], "parts": {}})
            self.outbox.waiting.append(event)
        return trouble

    def _trouble(self, result: Result) -> Trouble | None:
        status = result.status
        if status == "waived" or status == "fail" or (status == "warn" == self.route.declared.severity):
            return Trouble(status=status, failing_rows=result.failing_rows, size=_size(result))
        return None

    def _continue(self, name: str, event: Event) -> None:
        last = next((each for each in reversed(self.outbox.waiting) if each.result.name == name), None)
        if last and last.result.status == event.result.status:
            last.continued.append(event.day)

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
    if before and now and rank and now.size >= WORSE_FACTOR * before.size > 0:
        grew = result.expected is not None or now.failing_rows >= before.failing_rows + WORSE_ROWS
        return "worse" if grew else None
    return None
