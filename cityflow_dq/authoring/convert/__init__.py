"""Convert the contracts that teams already have into ours, and ours into the open standard."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from cityflow_dq.authoring.convert.dbt import read_dbt
from cityflow_dq.authoring.convert.odcs_read import read_odcs
from cityflow_dq.authoring.convert.odcs_write import write_odcs
from cityflow_dq.authoring.convert.tables import Keys, Table, link
from cityflow_dq.contract import Contract
from cityflow_dq.contract.document import Loader
from cityflow_dq.contract.load import read_documents
from cityflow_dq.contract.parts import identifier
from cityflow_dq.errors import ContractError, UsageError
from cityflow_dq.extras import needs_extra
from cityflow_dq.pipeline.project import PROJECT_FILE


@dataclass(frozen=True)
class Conversion:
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
    is_file = out.suffix in (".yaml", ".yml") and not out.is_dir()
    if len(chosen) > 1 and is_file:
        raise UsageError(
            f"{file} has {len(chosen)} tables. Give --out FOLDER, or pick one with --dataset NAME."
        )
    folder = (out.parent if is_file else out).absolute()
    texts: dict[Path, str] = {}
    datasets = {}
    for table in chosen:
        if table.place:
            table.keys["source"] = {"place": table.place} | table.keys.get("source", {})
        path = out if is_file else folder / f"{identifier(table.name, [Path(PROJECT_FILE).stem])}.yaml"
        texts[path] = _contract_text(table, folder)
        datasets[table.name] = {"contract": path.name, "source": table.place or Path("data", table.name)}
        left_out += table.left_out
    if len(chosen) > 1:
        texts[folder / PROJECT_FILE] = _dump(_relative({"datasets": datasets}, folder))
    return Conversion(texts, left_out)


def to_odcs(contract: Contract, place: str, out: Path) -> Conversion:
    """Convert the contract that was read from `place`, and validate the result by the standard's schema."""
    document, left_out = write_odcs(contract, read_documents(place))
    text = _dump(document)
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
        # Files in use often stray from the schema, so it is asked only why one could not be read.
        if problem := _schema_problem(keys):
            raise ContractError(f"{file} is not valid ODCS: {problem}") from None
        raise


def _schema_problem(document: Keys) -> str | None:
    with needs_extra("odcs", "Validating ODCS"):
        import jsonschema

        schema = json.loads((files("open_data_contract_standard") / "schema.json").read_bytes())
    errors = jsonschema.Draft201909Validator(schema).iter_errors(
        json.loads(json.dumps(document, default=_as_json))
    )
    error = max(
        errors, key=lambda each: (each.validator != "unevaluatedProperties", len(each.path)), default=None
    )
    return error and f"{error.json_path.removeprefix('$.')}: {error.message[-300:]}"


def _as_json(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else str(value)


def _contract_text(table: Table, folder: Path) -> str:
    table.keys = _relative(table.keys, folder)
    table.drop_what_cannot_run()
    columns = {name: each["type"] if len(each) == 1 else each for name, each in table.columns.items()}
    comments = "".join(f"# Left out: {' '.join(line.split())}\n" for line in table.left_out)
    return _dump(table.contract | {"columns": columns}) + comments


def _relative(value: Any, folder: Path) -> Any:
    """Spell each path as seen from the folder that is written to."""
    if isinstance(value, Mapping):
        return {key: _relative(each, folder) for key, each in value.items()}
    if isinstance(value, str) and (database := re.fullmatch(r"duckdb://(.+?)(\?table=.*)", value)):
        return f"duckdb://{_relative(Path(database[1]), folder)}{database[2]}"
    return Path(os.path.relpath(folder / value, folder)).as_posix() if isinstance(value, Path) else value


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # A contract refuses bare curly quotes and no-break spaces, taking them for slips.
        style = '"' if re.search("[\xa0\u2018-\u201e]", text) else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(
    Decimal, lambda to, number: to.represent_scalar("tag:yaml.org,2002:float", f"{number:f}")
)


def _dump(document: Keys) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
