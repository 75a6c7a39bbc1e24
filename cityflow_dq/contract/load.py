"""Load a contract by name or path, with what it extends."""

import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cityflow_dq.checks.base import KINDS, Model, did_you_mean
from cityflow_dq.contract.document import Document, read_document
from cityflow_dq.contract.model import Contract
from cityflow_dq.errors import ContractError

SHIPPED = Path(__file__).parent / "shipped"
_MAX_ERRORS = 20


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("[a-z]*.yaml"))


def load_contract(contract: str | Path | Contract) -> Contract:
    """The shipped contract of this name, or the one in this YAML file."""
    if isinstance(contract, Contract):
        return contract
    documents = _with_parents(_locate(str(contract), Path()), ())
    data: dict[str, Any] = {}
    for document in reversed(documents):
        data = _merge(data, _anchored(document))
    data.pop("extends", None)
    data.setdefault("name", re.sub(r"[^A-Za-z0-9_]+|^(?=\d)", "_", documents[0].path.stem))
    try:
        return Contract.model_validate(data)
    except ValidationError as error:
        lines = dict.fromkeys(_explain(each, documents) for each in error.errors())
        raise ContractError("\n".join(list(lines)[:_MAX_ERRORS])) from None


def _locate(name: str, beside: Path) -> Path:
    if name in shipped_names():
        return SHIPPED / f"{name}.yaml"
    path = beside / Path(name).expanduser()
    if not path.is_file():
        raise ContractError(
            f"There is no contract {name!r}{did_you_mean(name, shipped_names())}. "
            f"Give a YAML file, or one of: {', '.join(shipped_names())}."
        )
    return path


def _with_parents(path: Path, children: tuple[Path, ...]) -> list[Document]:
    if path.resolve() in children:
        raise ContractError(f"{path} extends itself, directly or through another contract.")
    document = read_document(path)
    if (parent := document.data.get("extends")) is None:
        return [document]
    return [document, *_with_parents(_locate(str(parent), path.parent), (*children, path.resolve()))]


def _anchored(document: Document) -> dict[str, Any]:
    """The document's data, with local places made relative to its own folder."""
    lookups = document.data.get("lookups")
    for part in (document.data.get("source"), *(lookups.values() if isinstance(lookups, dict) else ())):
        if isinstance(part, dict) and isinstance(place := part.get("place"), str) and "://" not in place:
            part["place"] = str(document.path.parent.absolute() / Path(place).expanduser())
    for where, line in document.lines.items():
        if len(where) == 3 and where[::2] == ("checks", "repair"):  # noqa: SIM102
            if document.data["checks"][where[1]]["repair"] is None:
                raise ContractError(f"{document.path}:{line}: write `repair: set_null` to repair with null.")
    return document.data


def _merge(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key, null removes an inherited key, and a check of another kind replaces."""
    merged = dict(parent)
    for key, value in child.items():
        inherited = merged.get(key)
        if value is None and key in merged:
            del merged[key]
        elif isinstance(value, dict) and isinstance(inherited, dict) and _same_kind(inherited, value):
            merged[key] = _merge(inherited, value)
        else:
            merged[key] = value
    return merged


def _same_kind(inherited: dict[str, Any], value: dict[str, Any]) -> bool:
    old, new = (part.get("kind", "expect" if "expect" in part else None) for part in (inherited, value))
    return not isinstance(new, str) or new == old


def _all_keys(model: type[Model] = Model) -> set[str]:
    return set(model.model_fields).union(*map(_all_keys, model.__subclasses__()))


def _explain(error: ErrorDetails, documents: list[Document]) -> str:
    where = error["loc"]
    # The deepest part of the location that was written down, in the nearest document.
    document, written = next(
        (document, where[:depth])
        for depth in range(len(where), -1, -1)
        for document in documents
        if where[:depth] in document.lines
    )
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        message = f"unknown key {where[-1]!r}{did_you_mean(where[-1], _keys_beside(document, written))}"
    elif error["type"] == "missing":
        message = f"{where[-1]!r} is missing"
    elif error["type"] == "none_required":
        message = "this kind of check does not take it"
    path = ".".join(map(str, written))
    return f"{document.path}:{document.lines[written]}: {path + ': ' if path else ''}{message}"


def _keys_beside(document: Document, where: tuple[str | int, ...]) -> set[str]:
    """The keys that the mapping around an unknown key could have had."""
    if len(where) == 1:
        return {*Contract.model_fields, "extends"}
    mapping: Any = document.data
    for step in where[:-1]:
        mapping = mapping[step]
    kind = KINDS.get(str(mapping.get("kind"))) if isinstance(mapping, dict) else None
    return (set(kind.model_fields) if kind else _all_keys()) - {where[-1]}
