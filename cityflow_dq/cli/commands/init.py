"""Drafting a contract."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

from cityflow_dq.cli.options import Options, Out, with_options

commands = Typer()


@commands.command()
@with_options("home", "contract", "source", "lookups", "project", "name")
def init(
    options: Options,
    files: Annotated[
        list[Path], Argument(metavar="FILE", help="One or more files of one table, or a folder of them.")
    ],
    out: Out = None,
) -> None:
    """Draft a contract from data, to standard output or --out."""
    from cityflow_dq.cli.init import draft_and_show

    draft_and_show(files, out, options.as_json)
