"""`ack`: acknowledge an incident."""

from datetime import date

from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options, chosen_days, days_of
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.incidents import acknowledge
from cityflow_dq.report import refresh_saved_reports


def acknowledge_and_show(
    options: Options, check: str, day: str | None, *, reason: str, by: str, until: str | None, expected: bool
) -> None:
    dataset = options.dataset()
    chosen, last = _one_day(days_of(dataset, day)), _one_day(chosen_days(until))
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
        output.say("From the next build on, its baseline takes the change as the new normal.")


def _one_day(days: list[date] | None) -> date | None:
    if days and len(days) > 1:
        raise UsageError(f"{days[0]:%Y-%m} is a month. Give one day, such as {days[-1]}.")
    return days[0] if days else None
