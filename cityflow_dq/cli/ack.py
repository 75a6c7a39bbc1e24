"""`ack`: acknowledge an incident."""

from cityflow_dq.actions.ack import acknowledge
from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options, chosen_partitions, partitions_between
from cityflow_dq.errors import UsageError
from cityflow_dq.partitions import Grain, Partition, day_of
from cityflow_dq.report import refresh_saved_reports


def acknowledge_and_show(
    options: Options, check: str, day: str | None, *, reason: str, by: str, until: str | None, expected: bool
) -> None:
    dataset = options.dataset()
    chosen = _only(day, chosen_partitions(dataset, day))
    last = day_of(_only(until, partitions_between(Grain(), until)) or "") if until else None
    incident = acknowledge(dataset, check, chosen, reason=reason, by=by, until=last, expected=expected)
    refresh_saved_reports(dataset)
    if options.as_json:
        output.print_json(incident.model_dump(mode="json"))
        return
    output.say(f"Acknowledged {incident.name}, {incident.period}: {incident.message}")
    if incident.status == "resolved":
        output.say("The incident is over already. Your reason is kept with it.")
    else:
        output.say(
            f"It will not alert again unless it gets worse{f', or goes on past {until}' if until else ''}."
        )
    if expected:
        output.say(
            "Its baseline takes the change as the new normal. The next run tries again any build that it blocked."
        )


def _only(typed: str | None, partitions: list[Partition] | None) -> Partition | None:
    if partitions and partitions[1:]:
        period = "day" if partitions[0][:10] == partitions[-1][:10] else "month"
        raise UsageError(f"{typed} is a {period}. Give one of its parts, such as {partitions[-1]}.")
    return partitions[0] if partitions else None
