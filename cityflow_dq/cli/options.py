"""The options and arguments that commands share."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, wraps
from getpass import getuser
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Argument, Exit, Option

from cityflow_dq.cli.output import reporting_errors
from cityflow_dq.defaults import DEFAULT_CONTRACT, DEFAULT_HOME
from cityflow_dq.errors import UsageError

if TYPE_CHECKING:
    from cityflow_dq.pipeline.dataset import Dataset
    from cityflow_dq.pipeline.project import Project as OpenProject
    from cityflow_dq.store.home import Home as OpenHome

Home = Annotated[
    str | None,
    Option(
        "--home",
        envvar="CITYFLOW_HOME",
        metavar="DIR",
        show_default=DEFAULT_HOME,
        help="A folder or s3://BUCKET/PREFIX. It remembers --contract, --source, --lookup and --publish-to.",
    ),
]
Contract = Annotated[
    str | None,
    Option(
        "--contract",
        envvar="CITYFLOW_CONTRACT",
        metavar="NAME|FILE",
        show_default=DEFAULT_CONTRACT,
        help="A shipped contract (yellow, yellow_flex, green) or a YAML file.",
    ),
]
Source = Annotated[
    str | None,
    Option(
        "--source",
        envvar="CITYFLOW_SOURCE",
        metavar="PLACE",
        show_default="the contract's",
        help="A file, folder, glob, Delta table, or an http, s3, postgresql or duckdb address.",
    ),
]
# Its variable is read by hand, since the usual reading would split a path at its spaces.
Lookups = Annotated[
    list[str] | None,
    Option(
        "--lookup",
        metavar="NAME=PLACE",
        show_default="beside the source files",
        help="A lookup's file; repeat it for each. Also read from CITYFLOW_LOOKUP.",
    ),
]
PublishTo = Annotated[
    str | None,
    Option(
        "--publish-to",
        envvar="CITYFLOW_PUBLISH_TO",
        metavar="URL",
        help="Where each published day is copied: a postgresql or delta address.",
    ),
]
Json = Annotated[
    bool, Option("--json", envvar="CITYFLOW_JSON", help="Print one JSON document and nothing else.")
]
Out = Annotated[
    Path | None, Option("--out", envvar="CITYFLOW_OUT", metavar="FILE", help="The file to write.")
]
Reason = Annotated[str, Option("--reason", envvar="CITYFLOW_REASON", metavar="TEXT", help="Why; it is kept.")]
By = Annotated[
    str | None,
    Option("--by", envvar="CITYFLOW_BY", metavar="NAME", show_default="your user name", help="Who decides."),
]
Day = Annotated[str | None, Argument(metavar="DAY", help="Left out for a table without days.")]
DryRun = Annotated[bool, Option("--dry-run", envvar="CITYFLOW_DRY_RUN", help="Only show what would change.")]
Start = Annotated[
    str | None, Argument(metavar="[START]", help="A day (2024-01-15), a month (2024-01) or an hour.")
]
End = Annotated[str | None, Argument(metavar="[END]", help="The last day, month or hour, included.")]
Project = Annotated[
    Path | None,
    Option(
        "--project", envvar="CITYFLOW_PROJECT", metavar="FILE", help="A cityflow.yaml of several datasets."
    ),
]
DatasetName = Annotated[
    str | None,
    Option("--dataset", envvar="CITYFLOW_DATASET", metavar="NAME", help="One dataset of the project."),
]

_SHARED = {
    "home": Home,
    "contract": Contract,
    "source": Source,
    "lookups": Lookups,
    "publish_to": PublishTo,
    "project": Project,
    "name": DatasetName,
    "as_json": Json,
}


def _ignored(option: Any) -> Any:
    """Hide an option that a command takes only so that a script can pass one set to every command."""
    kind, declared = get_args(option)
    return Annotated[kind, Option(declared.default, hidden=True)]


@dataclass(frozen=True)
class Options:
    """The options that commands share, as they were given."""

    home: str | Path | None = None
    contract: str | None = None
    source: str | None = None
    lookups: list[str] | None = None
    publish_to: str | None = None
    project: Path | None = None
    name: str | None = None
    as_json: bool = False

    @property
    def lookup_places(self) -> dict[str, str]:
        from cityflow_dq.pipeline.dataset import parse_lookups

        return parse_lookups([os.environ.get("CITYFLOW_LOOKUP", ""), *(self.lookups or ())])

    @cached_property
    def opened_home(self) -> "OpenHome":
        from cityflow_dq.store.home import Home

        return Home.at(self.home or DEFAULT_HOME)

    @cached_property
    def project_file(self) -> Path | None:
        """The project that was given, or that the home or the working folder implies."""
        from cityflow_dq.pipeline.project import implied_project

        if self.project or (self.contract and not self.name):
            return self.project
        return implied_project(self.opened_home, self.name)

    @property
    def is_whole_project(self) -> bool:
        """Whether the command is for every dataset of a project."""
        return self.name is None and self.project_file is not None

    def output_format(self, format_: str) -> str:
        """Give `json` or the name that --format gave."""
        if self.as_json and format_ != "text":
            raise UsageError(f"Give either --json or --format {format_}.")
        return "json" if self.as_json else format_

    def open_project(self, *, skip_broken: bool = False) -> "OpenProject":
        from cityflow_dq.pipeline.project import open_project

        if self.project_file is None:
            raise UsageError("--dataset picks one dataset of a project. Give --project FILE too.")
        if self.name is None and (self.contract or self.source or self.lookups):
            raise UsageError("--contract, --source and --lookup are for one dataset. Pick it with --dataset.")
        return open_project(self.project_file, self.opened_home, skip_broken=skip_broken)

    def dataset(self) -> "Dataset":
        """Open the one dataset that the options name."""
        from cityflow_dq.pipeline.project import dataset_at, overridden

        if self.name is None and self.project_file is None:
            return dataset_at(
                self.opened_home, self.contract, self.source, self.lookup_places, self.publish_to
            )
        project = self.open_project(skip_broken=self.name is not None)
        if self.name is None and len(project.datasets) > 1:
            raise UsageError(
                f"This command is for one dataset. Give --dataset: {', '.join(project.datasets)}."
            )
        dataset = project.dataset(self.name or next(iter(project.datasets)))
        return overridden(dataset, self.contract, self.source, self.lookup_places, self.publish_to)


Command = Callable[..., int | None]


def with_options(*ignored: str) -> Callable[[Command], Callable[..., None]]:
    """Give a command the shared options as its first argument, print its errors, and exit with what it returns."""
    if "source" in ignored:  # a command that reads no source publishes nothing either
        ignored += ("publish_to",)

    def decorate(command: Command) -> Callable[..., None]:
        @wraps(command)
        def run(**given: Any) -> None:
            values = {key: given.pop(f"shared_{key}") for key in _SHARED}
            options = Options(**{key: value for key, value in values.items() if key not in ignored})
            with reporting_errors(options.as_json):
                raise Exit(command(options, **given) or 0)

        own = list(signature(command).parameters.values())[1:]
        shared = [
            Parameter(
                f"shared_{key}",
                Parameter.KEYWORD_ONLY,
                default=getattr(Options, key),
                annotation=_ignored(option) if key in ignored else option,
            )
            for key, option in _SHARED.items()
        ]
        run.__signature__ = Signature([*own, *shared])  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
        return run

    return decorate


def person(by: str | None) -> str:
    """Give the name that was given, or else the user's."""
    with suppress(OSError, KeyError):  # a container's user may have none
        return (by or "").strip() or getuser()
    return "unknown"
