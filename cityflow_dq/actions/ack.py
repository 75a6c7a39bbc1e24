"""Acknowledge an incident."""

from datetime import UTC, datetime

from cityflow_dq.actions.common import require_reason
from cityflow_dq.checks.base import did_you_mean
from cityflow_dq.checks.history import HistoryCheck
from cityflow_dq.errors import UsageError
from cityflow_dq.partitions import Grain, Partition, day_of
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.pipeline.periods import chosen_partitions, partitions_between
from cityflow_dq.store.incidents import Incident, find_incidents
from cityflow_dq.store.records import Ack, Change, Extent
from cityflow_dq.store.state import State
from cityflow_dq.store.views import refresh_views


def acknowledge(
    dataset: Dataset,
    name: str,
    day: str | None,
    *,
    reason: str,
    by: str,
    until: str | None,
    expected: bool,
) -> Incident:
    """Acknowledge the check's incident on a day, or else its open one, and return the incident."""
    contract, reason = dataset.contract, require_reason(reason)
    checks, name = contract.all_checks, contract.renames.get(name, name)
    partition = _only(day, chosen_partitions(dataset, day))
    last = day_of(_only(until, partitions_between(Grain(), until)) or "") if until else None

    def incidents_of(state: State) -> list[Incident]:
        return [each for each in find_incidents(state, contract.renames) if each.name == name]

    def decide(state: State) -> Change:
        if not (incidents := incidents_of(state)) and name not in checks:
            raise UsageError(f"The dataset has no check {name!r}{did_you_mean(name, checks)}.")
        incident, at = _chosen(incidents, name, partition), datetime.now(UTC)
        if expected and not isinstance(checks.get(name), HistoryCheck):
            raise UsageError(
                f"{name} has no baseline that could adopt the change. Leave out --expected, or change the contract."
            )
        if last and last < (last_day := incident.last_day or at.date()):
            raise UsageError(
                f"--until {until} is over, since the incident has reached {last_day}. Give a later day."
            )
        extent = incident.model_dump(include=set(Extent.model_fields))
        return Change(at=at, acks=[Ack(**extent, reason=reason, by=by, at=at, until=last, expected=expected)])

    with (home := open_home(dataset)).explaining_errors():
        state = home.commit(decide)
        refresh_views(home)
    return next(each for each in incidents_of(state) if each.covers(state.acks[-1].last_partition))


def describe_ack(incident: Incident) -> list[str]:
    until = f", or goes on past {incident.until}" if incident.until else ""
    lines = [f"Acknowledged {incident.name}, {incident.period}: {incident.message}"]
    if incident.status == "resolved":
        lines.append("The incident is over already. Your reason is kept with it.")
    else:
        lines.append(f"It will not alert again unless it gets worse{until}.")
    if incident.expected:
        lines.append(
            "Its baseline takes the change as the new normal. The next run tries again any build that it blocked."
        )
    return lines


def _only(typed: str | None, partitions: list[Partition] | None) -> Partition | None:
    if partitions and partitions[1:]:
        period = "day" if partitions[0][:10] == partitions[-1][:10] else "month"
        raise UsageError(f"{typed} is a {period}. Give one of its parts, such as {partitions[-1]}.")
    return partitions[0] if partitions else None


def _chosen(incidents: list[Incident], name: str, partition: Partition | None) -> Incident:
    for incident in incidents:
        if incident.covers(partition) if partition else incident.status != "resolved":
            return incident
    if not incidents:
        raise UsageError(f"{name} has never warned or failed, so there is nothing to acknowledge.")
    last = incidents[-1]
    advice = (
        f" Its latest, {last.period}, is {last.status}; name {last.last_partition}." if last.last_day else ""
    )
    raise UsageError(f"{name} has no {f'incident on {partition}' if partition else 'open incident'}.{advice}")
