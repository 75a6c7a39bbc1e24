"""Finding out why."""

from typing import Annotated

from typer import Argument, Typer

from cityflow_dq.cli.options import Options, with_options

commands = Typer()


@commands.command()
@with_options()
def explain(
    options: Options,
    day: Annotated[str | None, Argument(metavar="DAY", help="Left out for a table without days.")] = None,
    name: Annotated[
        str | None, Argument(metavar="[CHECK]", help="By default, each that has failures.")
    ] = None,
) -> None:
    """Show where a day's failures lie, which columns changed, and how it was restated."""
    from cityflow_dq.cli.explain import explain_and_show

    explain_and_show(options.dataset(), day, name, options.as_json)
