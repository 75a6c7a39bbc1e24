"""Load a contract by name or path, with what it extends."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from cityflow_dq.checks.base import did_you_mean, stated_settings
from cityflow_dq.contract.columns import Column
from cityflow_dq.contract.declaration import Contract
from cityflow_dq.contract.document import Document, problem_at, read_document
from cityflow_dq.contract.extends import combine
from cityflow_dq.contract.messages import explain
from cityflow_dq.contract.parts import identifier
from cityflow_dq.errors import ContractError, Problem
from cityflow_dq.places import absolute
from cityflow_dq.secrets import mask_address

SHIPPED = Path(__file__).parent / "shipped"
MAX_PARENTS = 16
_VARIABLE = re.compile(r"\$\{\w+\}")
# A path, by itself or in an address. A place that begins with a variable may be anything.
_LOCAL_PLACE = re.compile(
    r"(?P<scheme>duckdb://|delta://|)(?!\$\{|.*://)(?P<path>.*?)(?P<query>\?\w+=.*|)", re.DOTALL
)

LookupColumns = Callable[[str], Mapping[str, Column]]


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("[a-z]*.yaml"))


def load_contract(
    contract: str | Path | Contract, *, lookup_columns: LookupColumns | None = None
) -> Contract:
    """Load the shipped contract of this name, or the one in this YAML file.

    `lookup_columns` gives a dataset's columns by its name, for a lookup that has `dataset` and declares none.
    """
    if isinstance(contract, Contract):
        return contract
    return contract_of(read_documents(contract), lookup_columns)


def load_with_text(
    contract: str | Path | Contract, *, lookup_columns: LookupColumns | None = None
) -> tuple[Contract, str]:
    """Load a contract, and return it with the text of its own file and of each file that it extends.

    A contract that was written in Python is given as YAML. The addresses of alerts are hidden.
    """
    if isinstance(contract, Contract):
        return contract, _as_yaml(contract)
    documents = read_documents(contract)
    loaded = contract_of(documents, lookup_columns)
    texts = (f"# {document.path.name}\n{_with_alerts_hidden(document).rstrip()}\n" for document in documents)
    return loaded, "---\n".join(texts)


def standalone_yaml(contract: Contract) -> str:
    """Write a contract as one file that extends nothing and holds no secret.

    Passwords in its places are hidden, and only the alerts whose address is a `${NAME}` are kept.
    """
    data = to_jsonable_python(stated_settings(contract))
    for part in (data.get("source", {}), *data.get("lookups", {}).values()):
        if part.get("place"):
            part["place"] = mask_address(part["place"])
    urls = (route.url.get_secret_value() for route in contract.alerts)
    routes = zip(data.pop("alerts", ()), urls, strict=True)
    data["alerts"] = [route | {"url": url} for route, url in routes if _VARIABLE.fullmatch(url)]
    return yaml.safe_dump(data, sort_keys=False)


def read_documents(contract: str | Path) -> list[Document]:
    """Read the contract's own document, then the one that it extends, and so on."""
    documents = [_anchored(read_document(_find(str(contract), Path(), Problem)))]
    while (name := documents[-1].data.get("extends")) is not None:
        problem = partial(problem_at, documents[-1:], ("extends",))
        path = _find(str(name), documents[-1].path.parent, problem)
        if any(path.samefile(document.path) for document in documents):
            raise ContractError(problem(f"{path} extends itself, directly or through another contract."))
        if len(documents) > MAX_PARENTS:
            message = f"contracts extend each other past the limit of {MAX_PARENTS} levels."
            raise ContractError(problem(message))
        documents.append(_anchored(read_document(path)))
    return documents


def contract_of(documents: Sequence[Document], lookup_columns: LookupColumns | None = None) -> Contract:
    """Combine a contract's documents and validate the whole."""
    data = combine(documents)
    _fill_lookups(data, documents, lookup_columns)
    data.setdefault("name", identifier(documents[0].path.stem))
    try:
        return Contract.model_validate(data)
    except ValidationError as error:
        raise ContractError(*explain(error, documents, data)) from None


def _fill_lookups(
    data: dict[str, Any], documents: Sequence[Document], lookup_columns: LookupColumns | None
) -> None:
    """Give a lookup that names a dataset, and declares no columns, those of the dataset."""
    lookups = data.get("lookups")
    for name, lookup in lookups.items() if isinstance(lookups, dict) else ():
        dataset = lookup.get("dataset") if isinstance(lookup, dict) else None
        if not isinstance(dataset, str) or "columns" in lookup:
            continue
        if lookup_columns is None:
            message = (
                f"the columns of {dataset!r} are known only to its project. "
                "Give --project and --dataset, or declare the lookup's `columns`."
            )
            raise ContractError(problem_at(documents, ("lookups", name, "dataset"), message))
        lookup["columns"] = dict(lookup_columns(dataset))


def _as_yaml(value: Any) -> str:
    return yaml.safe_dump(to_jsonable_python(stated_settings(value)), sort_keys=False, allow_unicode=True)


def _with_alerts_hidden(document: Document) -> str:
    """Hide each alert's address in a document's text, since the whole of one may be a secret."""
    text, routes = document.text, document.data.get("alerts")
    for route in routes if isinstance(routes, list) else ():
        url = str(route.get("url")) if isinstance(route, dict) else str(route)
        if url not in document.text:  # written with escapes, or over several lines
            return _as_yaml(document.data | {"alerts": "***"})
        text = text if _VARIABLE.fullmatch(url) else text.replace(url, "***")
    return text


def _find(name: str, beside: Path, problem: Callable[[str], Problem]) -> Path:
    if name in shipped_names():
        return SHIPPED / f"{name}.yaml"
    path = beside / os.path.expanduser(name)  # noqa: PTH111 (Path's raises for an unknown user)
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises for a name that is too long)
        hint, shipped = did_you_mean(name, shipped_names()), ", ".join(shipped_names())
        raise ContractError(
            problem(f"There is no contract {name!r}{hint}. Give a YAML file, or one of: {shipped}.")
        )
    return path


def _anchored(document: Document) -> Document:
    """Resolve the local places in a document against its own folder."""
    lookups = document.data.get("lookups")
    for part in (document.data.get("source"), *(lookups.values() if isinstance(lookups, dict) else ())):
        place = part.get("place") if isinstance(part, dict) else None
        if isinstance(part, dict) and isinstance(place, str) and (local := _LOCAL_PLACE.fullmatch(place)):
            path = absolute(local["path"], document.path.parent)
            part["place"] = f"{local['scheme']}{path}{local['query']}"
    return document
