"""The health report and its incidents."""

from typer import Typer

from cityflow_dq.cli.options import Options, Out, with_options

commands = Typer()


@commands.command()
@with_options()
def report(options: Options, out: Out = None) -> None:
    """Write the health report, one self-contained HTML file."""
    from cityflow_dq.cli.report import write_and_show

    write_and_show(options.dataset(), out, options.as_json)
