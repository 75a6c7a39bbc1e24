"""Incidents as the report shows them: how each one ended, and whether anyone has dealt with it."""

from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass

from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.status import DatasetStatus
from cityflow_dq.report.facts import ATTENTION, Facts, PartitionFacts, Point
from cityflow_dq.store.incidents import Incident, find_incidents


@dataclass(frozen=True)
class IncidentFacts:
    incident: Incident
    message: str
    handled: Counter[str]  # how many of its partitions were waived, withdrawn and so on
    last_unhandled: Partition  # the one to offer actions for
    usual_since: Partition | None  # where the check began to pass only because the change had lasted

    @property
    def needs_action(self) -> bool:
        """Whether it goes on or has left bad partitions behind, and nobody has acknowledged that."""
        incident = self.incident
        return incident.status == "open" or bool(incident.unhandled_days and not incident.acknowledged_at)

    @property
    def badge(self) -> tuple[str, str]:
        """Its look and its word."""
        incident = self.incident
        if incident.status == "open":
            return incident.severity, "open"
        look = "info" if not self.needs_action else "fail" if incident.failing_days else "warn"
        if self.usual_since is not None:
            return look, "now usual"
        if incident.unhandled_days:
            return look, "not dealt with" if self.needs_action else "acknowledged"
        for word, look in (("waived", "waived"), ("released", "waived"), ("expired", "expired")):
            if self.handled[word]:
                return look, word
        return "pass", "resolved"


def incidents_of(status: DatasetStatus, facts: Facts) -> list[IncidentFacts]:
    """List the incidents: first those that need action, with failures before warnings, and then the latest."""
    partitions, found = list(facts.built), []
    for incident in find_incidents(status.state, status.dataset.contract.renames):
        points = facts.checks[incident.name].points if incident.name in facts.checks else {}
        first = bisect_left(partitions, incident.first_partition)
        end = bisect_right(partitions, incident.last_partition)
        own = [
            each
            for each in partitions[first:end]
            if each in points and points[each].status != "not_evaluated"
        ]
        outcomes = {each: _how_handled(facts.built[each], points[each]) for each in own}
        handled = Counter(filter(None, outcomes.values()))
        unhandled = max((each for each in own if not outcomes[each]), default=incident.last_partition)
        passes = (each for each in partitions[end - 1 :] if each in points and points[each].status == "pass")
        passed = next(passes, None) if incident.status == "resolved" else None
        # The log's message has no row values, so the result's own is better while it still tells of the problem.
        last = points.get(incident.last_partition)
        message = last.message if last and last.status in ATTENTION else incident.message
        usual_since = passed if passed is not None and points[passed].now_usual else None
        found.append(IncidentFacts(incident, message, handled, unhandled, usual_since))

    def urgency(each: IncidentFacts) -> tuple[bool, bool, bool, Partition]:
        incident = each.incident
        return (
            each.needs_action,
            incident.failing_days > 0,
            incident.status != "resolved",
            incident.last_partition,
        )

    return sorted(found, key=urgency, reverse=True)


def _how_handled(partition: PartitionFacts, point: Point) -> str | None:
    stored = partition.stored
    if stored.expired:
        return "expired"
    if stored.is_withdrawn:
        return "withdrawn"
    if point.status == "waived":
        return "released" if stored.release else "waived"
    if point.status == "pass":
        return "rolled back" if stored.hold else "built again"
    return None
