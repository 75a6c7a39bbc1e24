"""Convert the contracts that teams already have into ours, and ours into the open standard."""

import json
from decimal import Decimal
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import yaml

from cityflow_dq.authoring.convert.dbt import read_dbt
from cityflow_dq.authoring.convert.odcs_read import read_odcs
from cityflow_dq.authoring.convert.odcs_write import write_odcs
from cityflow_dq.authoring.tables import Keys, Table, link
from cityflow_dq.authoring.writing import contract_files, dump
from cityflow_dq.contract import Contract
from cityflow_dq.contract.document import Loader
from cityflow_dq.contract.load import read_documents
from cityflow_dq.errors import ContractError, UsageError, needs_extra


class Conversion(NamedTuple):
    """The text of each file to write, and what could not be carried over."""

    files: dict[Path, str]
    left_out: list[str]


def from_foreign(file: Path, out: Path, only: str | None = None) -> Conversion:
    """Convert an ODCS file or a dbt manifest to one contract, or to a folder with a project."""
    found, left_out = _read(file)
    left_out += [f"{table.name}: it has no columns" for table in found if not table.columns]
    tables = {table.name: table for table in found if table.columns}
    if only and only not in tables:
        raise UsageError(f"{file} has no table {only!r}. It has: {', '.join(tables) or 'none'}.")
    if not tables:
        listed = "".join(f"\nLeft out: {line}" for line in left_out)
        raise ContractError(f"{file} describes no table with columns, so it gives no contract.{listed}")
    left_out += link(tables)
    chosen = [tables[only]] if only else list(tables.values())
    texts = contract_files(chosen, out, "--dataset NAME", with_project=len(chosen) > 1)
    return Conversion(texts, left_out + [line for table in chosen for line in table.left_out])


def to_odcs(contract: Contract, place: str, out: Path) -> Conversion:
    """Convert the contract that was read from `place`, and validate the result by the standard's schema."""
    document, left_out = write_odcs(contract, read_documents(place))
    text = dump(document)
    if problem := _schema_problem(yaml.load(text, Loader)):
        raise ContractError(f"{place} cannot be written in ODCS: {problem}")
    return Conversion({out / f"{contract.name}.odcs.yaml" if out.is_dir() else out: text}, left_out)


def _read(file: Path) -> tuple[list[Table], list[str]]:
    content = file.read_bytes()
    try:
        document = json.loads(content) if file.suffix == ".json" else yaml.load(content, Loader)
    except (ValueError, yaml.YAMLError) as error:
        raise ContractError(f"{file} cannot be read: {' '.join(str(error).split())}") from None
    keys = document if isinstance(document, dict) else {}
    if "/manifest/" in str(keys.get("metadata")) and "nodes" in keys:
        return read_dbt(keys, file.parent)
    if not str(keys.get("apiVersion")).lstrip("v").startswith("3"):
        raise ContractError(
            f"{file} is neither ODCS with an apiVersion of v3 nor a dbt manifest.json. "
            "To convert one of our contracts, give --to odcs."
        )
    try:
        return read_odcs(keys, file.parent)
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError):
        # Real files often break the schema in harmless ways, so it is used only to explain a failure.
        if problem := _schema_problem(keys):
            raise ContractError(f"{file} is not valid ODCS: {problem}") from None
        raise


def _schema_problem(document: Keys) -> str | None:
    with needs_extra("odcs", "Validating ODCS"):
        import jsonschema

        schema = json.loads((files("open_data_contract_standard") / "schema.json").read_bytes())
    as_json = json.loads(json.dumps(document, default=_as_json))
    errors = jsonschema.Draft201909Validator(schema).iter_errors(as_json)
    # The deepest error is the most precise. One about unevaluated properties is usually a result of another.
    error = max(
        errors, key=lambda each: (each.validator != "unevaluatedProperties", len(each.path)), default=None
    )
    return error and f"{error.json_path.removeprefix('$.')}: {error.message[-300:]}"


def _as_json(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else str(value)
