"""Incidents as the report shows them: how each one ended, and whether anyone has dealt with it."""

from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass

from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.status import DatasetStatus
from cityflow_dq.report.facts import ATTENTION, DatasetFacts, PartitionFacts, ResultFacts
from cityflow_dq.store.incidents import Incident, find_incidents


@dataclass(frozen=True)
class IncidentFacts:
    incident: Incident
    message: str
    handled: Counter[str]  # how many of its partitions were waived, withdrawn and so on
    last_unhandled: Partition  # the partition to offer actions for
    usual_since: Partition | None  # where the check began to pass only because the change had lasted

    @property
    def needs_action(self) -> bool:
        """Whether it goes on or has left bad partitions behind, and nobody has acknowledged that."""
        incident = self.incident
        return incident.status == "open" or bool(incident.unhandled_days and not incident.acknowledged_at)

    @property
    def badge(self) -> tuple[str, str]:
        """The look and the text of its badge."""
        incident = self.incident
        if incident.status == "open":
            return incident.severity, "open"
        look = "info"
        if self.needs_action:
            look = "fail" if incident.failing_days else "warn"
        if self.usual_since is not None:
            return look, "now usual"
        if incident.unhandled_days:
            return look, "not dealt with" if self.needs_action else "acknowledged"
        for word, look in (("waived", "waived"), ("released", "waived"), ("expired", "expired")):
            if self.handled[word]:
                return look, word
        return "pass", "resolved"


def incidents_of(status: DatasetStatus, facts: DatasetFacts) -> list[IncidentFacts]:
    """List the incidents: first those that need action, with failures before warnings, and then the latest."""
    partitions = list(facts.built)
    incidents = find_incidents(status.state, status.dataset.contract.renames)
    return sorted((_facts_of(each, facts, partitions) for each in incidents), key=_urgency, reverse=True)


def _urgency(each: IncidentFacts) -> tuple[bool, bool, bool, Partition]:
    incident = each.incident
    return (
        each.needs_action,
        incident.failing_days > 0,
        incident.status != "resolved",
        incident.last_partition,
    )


def _facts_of(incident: Incident, facts: DatasetFacts, partitions: list[Partition]) -> IncidentFacts:
    results = facts.checks[incident.name].results if incident.name in facts.checks else {}
    first = bisect_left(partitions, incident.first_partition)
    end = bisect_right(partitions, incident.last_partition)
    handled: Counter[str] = Counter()
    last_unhandled = incident.last_partition
    for partition in partitions[first:end]:
        if partition not in results or results[partition].status == "not_evaluated":
            continue
        if how := _how_handled(facts.built[partition], results[partition]):
            handled[how] += 1
        else:
            last_unhandled = partition
    usual_since = None
    if incident.status == "resolved":
        passes = (
            each for each in partitions[end - 1 :] if each in results and results[each].status == "pass"
        )
        first_pass = next(passes, None)
        if first_pass is not None and results[first_pass].now_usual:
            usual_since = first_pass
    # The incident's own message has no row values, so prefer the result's while that still shows the problem.
    last = results.get(incident.last_partition)
    message = last.message if last and last.status in ATTENTION else incident.message
    return IncidentFacts(incident, message, handled, last_unhandled, usual_since)


def _how_handled(partition: PartitionFacts, result: ResultFacts) -> str | None:
    stored = partition.stored
    if stored.expired:
        return "expired"
    if stored.is_withdrawn:
        return "withdrawn"
    if result.status == "waived":
        return "released" if stored.release else "waived"
    if result.status == "pass":
        return "rolled back" if stored.hold else "built again"
    return None
