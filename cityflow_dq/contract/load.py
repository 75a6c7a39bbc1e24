"""Load a contract by name or path, with what it extends."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from cityflow_dq.checks.base import did_you_mean
from cityflow_dq.contract.document import Document, locate, read_document
from cityflow_dq.contract.extends import combine
from cityflow_dq.contract.messages import explain
from cityflow_dq.contract.model import Contract
from cityflow_dq.contract.parts import MAX_NAME
from cityflow_dq.errors import ContractError

SHIPPED = Path(__file__).parent / "shipped"
MAX_PARENTS = 16


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("[a-z]*.yaml"))


def load_contract(contract: str | Path | Contract) -> Contract:
    """The shipped contract of this name, or the one in this YAML file."""
    return contract if isinstance(contract, Contract) else contract_of(read_documents(contract))


def read_documents(contract: str | Path) -> list[Document]:
    """The contract's own document, then the one that it extends, and so on."""
    documents = [_anchored(read_document(_find(str(contract), Path())))]
    while (name := documents[-1].data.get("extends")) is not None:
        at = locate(documents[-1:], ("extends",))
        path = _find(str(name), documents[-1].path.parent, f"{at}: ")
        if any(path.samefile(document.path) for document in documents):
            raise ContractError(f"{at}: {path} extends itself, directly or through another contract.")
        if len(documents) > MAX_PARENTS:
            raise ContractError(f"{at}: contracts extend each other past the limit of {MAX_PARENTS} levels.")
        documents.append(_anchored(read_document(path)))
    return documents


def contract_of(documents: Sequence[Document]) -> Contract:
    data = combine(documents)
    data.setdefault("name", re.sub(r"[^A-Za-z0-9_]+|^(?=[0-9])", "_", documents[0].path.stem)[:MAX_NAME])
    try:
        return Contract.model_validate(data)
    except ValidationError as error:
        raise ContractError(explain(error, documents, data)) from None


def _find(name: str, beside: Path, at: str = "") -> Path:
    if name in shipped_names():
        return SHIPPED / f"{name}.yaml"
    path = beside / os.path.expanduser(name)  # noqa: PTH111 (Path's raises for an unknown user)
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises for a name that is too long)
        raise ContractError(
            f"{at}There is no contract {name!r}{did_you_mean(name, shipped_names())}. "
            f"Give a YAML file, or one of: {', '.join(shipped_names())}."
        )
    return path


def _anchored(document: Document) -> Document:
    """Make local places relative to the document's own folder."""
    lookups = document.data.get("lookups")
    for part in (document.data.get("source"), *(lookups.values() if isinstance(lookups, dict) else ())):
        if isinstance(part, dict) and isinstance(place := part.get("place"), str) and "://" not in place:
            part["place"] = str(document.path.parent.absolute() / os.path.expanduser(place))  # noqa: PTH111
    return document
