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
    """Serve Dagster's UI and daemon on this home, or on a whole project."""
    from cityflow_dq.cli.ui import serve_ui
    from cityflow_dq.pipeline.project import open_project

    if options.is_whole_project:
        return serve_ui(options.open_project(), port)
    dataset = options.dataset()
    if dataset.project_file:  # its days are recorded in the project's instance
        return serve_ui(open_project(dataset.project_file, dataset.home.root.parent), port)
    return serve_ui(dataset, port)
