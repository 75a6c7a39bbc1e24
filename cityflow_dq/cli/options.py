"""The options and arguments that commands share."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from getpass import getuser
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from typer import Argument, Exit, Option

from cityflow_dq.cli.output import reporting_errors
from cityflow_dq.defaults import DEFAULT_CONTRACT, DEFAULT_HOME
from cityflow_dq.errors import UsageError

if TYPE_CHECKING:
    from cityflow_dq.pipeline.dataset import Dataset
    from cityflow_dq.pipeline.project import Project
    from cityflow_dq.store.home import Home


def option(usage: str, description: str, **settings: Any) -> Any:
    """Declare an option, such as `--publish-to URL`, that a variable named after it can set too."""
    flag, _, metavar = usage.partition(" ")
    variable = "CITYFLOW_" + flag.removeprefix("--").replace("-", "_").upper()
    return Option(flag, envvar=variable, metavar=metavar or None, help=description, **settings)


def _or_user_name(given: str) -> str:
    try:
        return given.strip() or getuser()
    except (OSError, KeyError):  # a container's user may have no name
        return "unknown"


Day = Annotated[
    str | None,
    Argument(metavar="DAY", help="A day, hour, week or month. Leave it out if there is no time column."),
]
Start = Annotated[
    str | None, Argument(metavar="[START]", help="A day (2024-01-15), a month (2024-01) or an hour.")
]
End = Annotated[str | None, Argument(metavar="[END]", help="The last day, month or hour, which is included.")]
Json = Annotated[bool, option("--json", "Print one JSON document and nothing else.")]
Reason = Annotated[str, option("--reason TEXT", "Why you do this. It is kept on record.")]
By = Annotated[str, option("--by NAME", "Who decides.", show_default="your login", callback=_or_user_name)]
DryRun = Annotated[bool, option("--dry-run", "Only show what would change.")]
Earlier = Annotated[str | None, option("--earlier FILE", "An earlier contract or project, to compare with.")]
Format = Annotated[
    Literal["text", "markdown", "junit", "github"],
    option("--format", "Write for a terminal, a CI summary, a test report or GitHub's annotations."),
]


@dataclass(frozen=True)
class Options:
    """The options that every command takes, and the dataset or project that they name."""

    home: Annotated[
        str | None,
        option(
            "--home DIR",
            "A folder or s3://BUCKET/PREFIX. It remembers --contract, --source, --lookup and --publish-to.",
            show_default=DEFAULT_HOME,
        ),
    ] = None
    contract: Annotated[
        str | None,
        option(
            "--contract NAME|FILE",
            "A shipped contract (yellow, yellow_flex, green) or a YAML file.",
            show_default=DEFAULT_CONTRACT,
        ),
    ] = None
    source: Annotated[
        str | None,
        option(
            "--source PLACE",
            "A file, folder, glob, Delta table, or an http, s3, postgresql or duckdb address.",
            show_default="the contract's",
        ),
    ] = None
    # `lookup_places` reads CITYFLOW_LOOKUP, since Typer would split a path at its spaces.
    lookups: Annotated[
        list[str] | None,
        Option(
            "--lookup",
            metavar="NAME=PLACE",
            show_default="beside the source files",
            help="A lookup's file; repeat it for each. Also read from CITYFLOW_LOOKUP.",
        ),
    ] = None
    publish_to: Annotated[
        str | None, option("--publish-to URL", "A postgresql or delta address to copy published data to.")
    ] = None
    project: Annotated[Path | None, option("--project FILE", "A cityflow.yaml of several datasets.")] = None
    dataset_name: Annotated[str | None, option("--dataset NAME", "One dataset of the project.")] = None
    as_json: Json = False

    @property
    def lookup_places(self) -> dict[str, str]:
        from cityflow_dq.pipeline.dataset import parse_lookups

        return parse_lookups([os.environ.get("CITYFLOW_LOOKUP", ""), *(self.lookups or ())])

    @cached_property
    def opened_home(self) -> "Home":
        from cityflow_dq.store.home import Home

        return Home.at(self.home or DEFAULT_HOME)

    @cached_property
    def project_file(self) -> Path | None:
        """The project that was given, or that the home or the working folder implies."""
        from cityflow_dq.pipeline.project import implied_project

        if self.project or (self.contract and not self.dataset_name):
            return self.project
        return implied_project(self.opened_home, self.dataset_name)

    @property
    def is_whole_project(self) -> bool:
        """Whether the command is for every dataset of a project."""
        return self.dataset_name is None and self.project_file is not None

    def output_format(self, format_: str) -> str:
        """Combine --json and --format into one format's name."""
        if self.as_json and format_ != "text":
            raise UsageError(f"Give either --json or --format {format_}.")
        return "json" if self.as_json else format_

    def open_project(self, *, skip_broken: bool = False) -> "Project":
        from cityflow_dq.pipeline.project import open_project

        if self.project_file is None:
            raise UsageError("--dataset picks one dataset of a project. Give --project FILE too.")
        if self.dataset_name is None and (self.contract or self.source or self.lookups):
            raise UsageError("--contract, --source and --lookup are for one dataset. Pick it with --dataset.")
        return open_project(self.project_file, self.opened_home, skip_broken=skip_broken)

    @cached_property
    def dataset(self) -> "Dataset":
        """The one dataset that the options name."""
        from cityflow_dq.pipeline.project import dataset_at, overridden

        name = self.dataset_name
        overrides = self.contract, self.source, self.lookup_places, self.publish_to
        if name is None and self.project_file is None:
            return dataset_at(self.opened_home, *overrides)
        project = self.open_project(skip_broken=name is not None)
        names = list(project.datasets)
        if name is None and len(names) > 1:
            raise UsageError(f"This command is for one dataset. Give --dataset: {', '.join(names)}.")
        return overridden(project.dataset(name or names[0]), *overrides)


Command = Callable[..., int | None]


def with_options(ignored: str = "") -> Callable[[Command], Command]:
    """Pass a command its `Options`, print its errors, and exit with the status that it returns.

    `ignored` names the fields that the command has no use for. It still accepts their options, hidden from its
    help, so that a script can pass the same ones to every command.
    """
    shared = signature(Options).parameters
    unused = ignored.split()

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            values = {name: given.pop(name) for name in shared}
            options = Options(**{name: value for name, value in values.items() if name not in unused})
            with reporting_errors(options.as_json):
                raise Exit(command(options, **given) or 0)

        # Typer reads a command's options from its signature, so list them there in place of `options`.
        _, *parameters = signature(command).parameters.values()
        parameters += [_hidden(each) if name in unused else each for name, each in shared.items()]
        run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _hidden(parameter: Parameter) -> Parameter:
    value_type, declared = get_args(parameter.annotation)
    return parameter.replace(annotation=Annotated[value_type, Option(declared.default, hidden=True)])
