"""The `cityflow-dq` command, and its help."""

from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

from cityflow_dq.cli.commands import commands

_TASKS = {
    "Start": ("demo", "init", "convert"),
    "Build and publish": ("run", "ui"),
    "See what happened": ("status", "explain", "report", "sql"),
    "Put things right": ("rollback", "release", "review", "ack", "erase"),
    "Change a contract": ("check", "lint", "backtest"),
}


class _ByTask(TyperGroup):
    """Lists the commands under their tasks."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, names in _TASKS.items():
            with formatter.section(task):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].get_short_help_str(100)) for name in names]
                )


app = typer.Typer(
    cls=_ByTask,
    help="Check every row, quarantine the bad ones, and publish only what passed. Start with: cityflow-dq demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("cityflow-dq"))
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


app.add_typer(commands)
