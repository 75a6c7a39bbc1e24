"""`ack`: acknowledge an incident."""

from cityflow_dq.actions.ack import acknowledge, describe_ack
from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options
from cityflow_dq.report import refresh_saved_reports


def acknowledge_and_show(
    options: Options, check: str, day: str | None, *, reason: str, by: str, until: str | None, expected: bool
) -> None:
    dataset = options.dataset()
    incident = acknowledge(dataset, check, day, reason=reason, by=by, until=until, expected=expected)
    refresh_saved_reports(dataset)
    if options.as_json:
        output.print_json(incident.model_dump(mode="json"))
    else:
        output.say("\n".join(describe_ack(incident)))
