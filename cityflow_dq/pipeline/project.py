"""A project: related datasets, declared in one cityflow.yaml, each with a home of its own."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import yaml
from pydantic import Field, ValidationError

from cityflow_dq.checks.base import Model, did_you_mean
from cityflow_dq.checks.shape import type_name
from cityflow_dq.contract import Column, Contract, load_contract
from cityflow_dq.contract.document import problem_at, read_document
from cityflow_dq.contract.load import LookupColumns
from cityflow_dq.contract.parts import Identifier
from cityflow_dq.defaults import DEFAULT_HOME
from cityflow_dq.engine.bind import bind
from cityflow_dq.errors import CityFlowError, ContractError, UsageError
from cityflow_dq.pipeline.dataset import (
    Dataset,
    Place,
    contract_place,
    given_lookups,
    open_dataset,
    remembered,
)
from cityflow_dq.places import absolute, anchored
from cityflow_dq.sql import connect
from cityflow_dq.store.home import Home

PROJECT_FILE = "cityflow.yaml"
# The folder of Dagster's instance, and DuckDB's own schemas.
RESERVED_NAMES = ("dagster", "main", "temp", "system", "memory")


class Entry(Model):
    """One dataset in a project's file."""

    contract: str
    source: str | None = None
    lookups: dict[str, str] = {}
    publish_to: str | None = None


class _ProjectFile(Model):
    datasets: dict[Identifier, Entry] = Field(min_length=1)


@dataclass(frozen=True)
class Project:
    """A project's datasets, each after those that it looks up."""

    file: Path
    root: Home  # holds a home for each dataset
    datasets: dict[str, Dataset]
    broken: dict[str, CityFlowError] = field(default_factory=dict)  # those that could not be opened

    def dataset(self, name: str) -> Dataset:
        if name in self.broken:
            raise self.broken[name]
        if name not in self.datasets:
            raise UsageError(_unknown(self.file, name, self.datasets))
        return self.datasets[name]


def read_project(file: Place) -> dict[str, Entry]:
    """Read a project's entries, with their places anchored at its folder. No contract is loaded."""
    path = absolute(file)
    document = read_document(path, "project", "`datasets`")
    try:
        entries = _ProjectFile.model_validate(document.data).datasets
    except ValidationError as error:
        problems = (
            problem_at([document], each["loc"], _problem(str(each["loc"][-1]), each["type"], each["msg"]))
            for each in error.errors()
        )
        raise ContractError(*problems) from None
    lower = [name.lower() for name in entries]
    for name in entries:
        if name.lower() in RESERVED_NAMES or lower.count(name.lower()) > 1:
            raise ContractError(
                problem_at([document], ("datasets", name), "that name is taken. Choose another.")
            )
    return {name: _anchored(entry, path.parent) for name, entry in entries.items()}


def _problem(key: str, kind: str, message: str) -> str:
    if kind == "extra_forbidden":
        return f"unknown key {key!r}{did_you_mean(key, ['datasets', *Entry.model_fields])}"
    return f"the key {key!r} is missing" if kind == "missing" else message.removeprefix("Value error, ")


def _anchored(entry: Entry, folder: Path) -> Entry:
    return Entry(
        contract=contract_place(entry.contract, folder),
        source=entry.source and anchored(entry.source, folder),
        lookups={name: anchored(place, folder) for name, place in entry.lookups.items()},
        publish_to=entry.publish_to and anchored(entry.publish_to, folder),
    )


_KnownColumns = dict[str, dict[str, Column]]  # by dataset, so that each contract is loaded once


def lookup_columns(
    file: Place, within: tuple[str, ...] = (), known: _KnownColumns | None = None
) -> LookupColumns:
    """Make the function that gives a contract the clean columns of one of the project's datasets."""
    return partial(_clean_columns, Path(file), within, {} if known is None else known)


def _clean_columns(file: Path, within: tuple[str, ...], known: _KnownColumns, name: str) -> dict[str, Column]:
    if name in within:
        raise _cycle(file, [*within[within.index(name) :], name])
    if name not in known:
        if name not in (entries := read_project(file)):
            raise ContractError(_unknown(file, name, entries))
        contract = load_contract(
            entries[name].contract, lookup_columns=lookup_columns(file, (*within, name), known)
        )
        columns = {
            column: Column(type=each.type, required=False) for column, each in contract.columns.items()
        }
        known[name] = columns | _derived_columns(contract)
    return known[name]


def _derived_columns(contract: Contract) -> dict[str, Column]:
    """Type the derived columns, leaving out any whose type a contract cannot name."""
    if not contract.derived:
        return {}
    with connect() as con:
        types = bind(con, contract)[contract.clean]
    columns = {}
    for name in contract.derived:
        with suppress(ValidationError):
            columns[name] = Column(type=type_name(types[name]), required=False)
    return columns


def open_project(file: Place, home: Place | Home | None = None, *, skip_broken: bool = False) -> Project:
    """Open every dataset of a project. Nothing is written.

    With `skip_broken`, a dataset that cannot be opened is set aside, and so are those that look it up.
    """
    path, root = absolute(file), Home.at(home or DEFAULT_HOME)
    known: _KnownColumns = {}
    opened: dict[str, Dataset] = {}
    broken: dict[str, CityFlowError] = {}
    for name, entry in read_project(path).items():
        try:
            opened[name] = _open(path, root, name, entry, known)
        except CityFlowError as error:
            if not skip_broken:
                raise
            broken[name] = error
    while dependents := {
        name: ContractError(f"{name} looks up {lookup.dataset}, which cannot be opened.")
        for name, dataset in opened.items()
        for lookup in dataset.contract.lookups.values()
        if lookup.dataset in broken
    }:
        broken |= dependents
        opened = {name: dataset for name, dataset in opened.items() if name not in broken}
    if not opened:
        raise next(iter(broken.values()))
    needs = {name: _needs(path, dataset, opened) for name, dataset in opened.items()}
    try:
        order = list(TopologicalSorter({name: each.values() for name, each in needs.items()}).static_order())
    except CycleError as error:
        raise _cycle(path, error.args[1][::-1]) from None
    datasets: dict[str, Dataset] = {}
    for name in order:
        others = {lookup: datasets[other] for lookup, other in needs[name].items()}
        upstream = {lookup: other for lookup, other in others.items() if other.contract.store_rows}
        # A dataset that stores no rows is looked up in its source.
        places = {lookup: other.source_place for lookup, other in others.items() if lookup not in upstream}
        datasets[name] = replace(opened[name], upstream=upstream, lookups={**places, **opened[name].lookups})
    return Project(path, root, datasets, broken)


def implied_project(home: Place | Home | None, name: str | None) -> Path | None:
    """Find the project that a folder of homes was run from; or, for a dataset's name, the working folder's."""
    root = Home.at(home or DEFAULT_HOME)
    if not root.exists:
        for folder in [name] if name else root.store.folders():
            if file := _project_of(Home(f"{root}/{folder}")):
                return file
    return Path(PROJECT_FILE) if name and Path(PROJECT_FILE).is_file() else None


def _project_of(home: Home) -> Path | None:
    """Give the project that a home was last run from. In a bucket, its homes stand in for an absent file."""
    if not (file := home.settings and home.settings.project):
        return None
    if home.is_folder or Path(file).is_file():
        return Path(file)
    root, entries = home.parent, {}
    for name in root.store.folders():
        if (stored := remembered(Home(f"{root}/{name}"))).project:
            entries[name] = stored.model_dump(include={"contract", "source", "lookups"})
            entries[name]["publish_to"] = stored.project_publish_to
    text = yaml.safe_dump({"datasets": entries})
    return root.put_locally(f"project/{Path(file).parent.name}/{PROJECT_FILE}", text.encode())


def dataset_at(
    home: Place | Home | None,
    contract: str | None,
    source: str | None,
    lookups: Mapping[str, str],
    publish_to: str | None,
) -> Dataset:
    """Open the dataset in a home: as part of its project, if it was last run from one that still has it."""
    opened = Home.at(home or DEFAULT_HOME)
    file = _project_of(opened)
    if not (file and file.is_file() and opened.name in read_project(file)):
        return open_dataset(opened, contract, source, lookups, publish_to)
    dataset = open_project(file, opened.parent, skip_broken=True).dataset(opened.name)
    return overridden(dataset, contract, source, lookups, publish_to)


def overridden(
    dataset: Dataset,
    contract: str | None,
    source: str | None,
    lookups: Mapping[str, str],
    publish_to: str | None,
) -> Dataset:
    """Put what was given on the command line in place of what a dataset's project says."""
    assert dataset.project_file and dataset.name
    if contract:
        columns = lookup_columns(dataset.project_file, (dataset.name,))
        other = open_dataset(dataset.home, contract, lookup_columns=columns)
        dataset = replace(
            dataset,
            contract=other.contract,
            contract_place=other.contract_place,
            contract_text=other.contract_text,
        )
    return replace(
        dataset,
        source=anchored(source) if source else dataset.source,
        lookups={**dataset.lookups, **given_lookups(dataset.contract, lookups)},
        publish_to=anchored(publish_to) if publish_to else dataset.publish_to,
        upstream={name: each for name, each in dataset.upstream.items() if name not in lookups},
    )


def _open(file: Path, root: Home, name: str, entry: Entry, known: _KnownColumns) -> Dataset:
    columns = lookup_columns(file, (name,), known)
    dataset = open_dataset(
        root.child(name), entry.contract, entry.source, entry.lookups, lookup_columns=columns
    )
    # What the home remembers of an earlier version of the file does not count.
    return replace(
        dataset,
        name=name,
        project_file=file,
        source=entry.source,
        lookups=entry.lookups,
        publish_to=entry.publish_to or dataset.publish_to,
        declared_publish_to=entry.publish_to,
    )


def _needs(file: Path, dataset: Dataset, opened: Mapping[str, Dataset]) -> dict[str, str]:
    """Name the dataset behind each lookup that has one."""
    needs = {name: lookup.dataset for name, lookup in dataset.contract.lookups.items() if lookup.dataset}
    for name, other in needs.items():
        if other not in opened:
            raise ContractError(f"{dataset.name}: lookups.{name}: {_unknown(file, other, opened)}")
        theirs = [*opened[other].contract.columns, *opened[other].contract.derived]
        for column in dataset.contract.lookups[name].columns.keys() - set(theirs):
            raise ContractError(
                f"{dataset.name}: lookups.{name}: {other} has no column {column!r}{did_you_mean(column, theirs)}."
            )
    return needs


def _unknown(file: Path, name: str, known: Mapping[str, object]) -> str:
    return f"{file} has no dataset {name!r}{did_you_mean(name, known)}. It has: {', '.join(known)}."


def _cycle(file: Path, names: list[str]) -> ContractError:
    return ContractError(
        f"The datasets of {file} look each other up in a cycle: {' -> '.join(names)}. Break it."
    )
