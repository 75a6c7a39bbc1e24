"""Dagster's UI."""

from typing import Annotated

from typer import Option, Typer

from cityflow_dq.cli.options import Options, with_options

commands = Typer()


@commands.command()
@with_options("as_json")
def ui(
    options: Options,
    port: Annotated[int, Option("--port", envvar="CITYFLOW_PORT", min=1, max=65535, metavar="N")] = 3000,
) -> int:
    """Serve Dagster's UI and daemon on this home."""
    from cityflow_dq.orchestration.ui import serve_ui

    return serve_ui(options.dataset(), port)
