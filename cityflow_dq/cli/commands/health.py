"""The health report and its incidents."""

from typing import Annotated

from typer import Argument, Option, Typer

from cityflow_dq.cli.options import By, Options, Out, Reason, with_options

commands = Typer()


@commands.command()
@with_options()
def report(options: Options, out: Out = None) -> None:
    """Write the health report, one self-contained HTML file."""
    from cityflow_dq.cli.report import write_and_show

    write_and_show(options, out)


@commands.command()
@with_options()
def ack(
    options: Options,
    check: Annotated[str, Argument(metavar="CHECK", help="The check that warns or fails.")],
    day: Annotated[
        str | None, Argument(metavar="[DAY]", help="A day of the incident; by default, the open one.")
    ] = None,
    *,
    reason: Reason,
    until: Annotated[
        str | None,
        Option(envvar="CITYFLOW_UNTIL", metavar="DAY", help="Alert again if it goes on past this day."),
    ] = None,
    expected: Annotated[
        bool,
        Option(
            "--expected",
            envvar="CITYFLOW_EXPECTED",
            help="The change is the new normal: the baseline adopts it.",
        ),
    ] = False,
    by: By = None,
) -> None:
    """Acknowledge an incident, which stops its alerts unless it gets worse."""
    from cityflow_dq.cli.ack import acknowledge_and_show

    acknowledge_and_show(options, check, day, reason=reason, by=by, until=until, expected=expected)
