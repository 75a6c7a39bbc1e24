"""The JSON Schema for editors. Rewrite its file with `python -m cityflow_dq.contract.json_schema`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from cityflow_dq import checks
from cityflow_dq.checks.base import IMPLIED_KINDS, KINDS, Check, HasColumns
from cityflow_dq.checks.rows import Repair, RowCheck
from cityflow_dq.checks.shape import TYPE_SCHEMA
from cityflow_dq.contract.declaration import Contract

SCHEMA_FILE = Path(__file__).with_name("contract.schema.json")
Schema = dict[str, Any]
_NEVER_MERGED = ("Waiver", "AlertRoute")  # these are in lists, which `extends` replaces whole


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def contract_schema() -> Schema:
    """Build the schema. No key is required, since it may be inherited; `lint` finds those that are missing."""
    kinds = {name: kind for name, kind in KINDS.items() if kind.__name__ in checks.__all__}
    models = [(model, "validation") for model in (Contract, *kinds.values())]
    defs = models_json_schema(models, schema_generator=_Untitled)[1]["$defs"]  # type: ignore[arg-type]
    common = defs["Check"]["properties"]
    for name, model in defs.items():
        if name not in _NEVER_MERGED:
            _allow_overrides(model)
    for kind in kinds.values():
        own = defs[kind.__name__]["properties"]
        own |= {key: True for key in common if own[key] == common[key]}
        if issubclass(kind, HasColumns):
            own["column"] = own["columns"]
    row_kinds = {name: kind for name, kind in kinds.items() if issubclass(kind, RowCheck)}
    defs["Check"], defs["RowCheck"] = (_any_of_kinds(each, common, defs) for each in (kinds, row_kinds))
    shorthands = {
        "Column": TYPE_SCHEMA,
        "Derived": {"type": "string"},
        "Repair": {"enum": list(get_args(Repair.model_fields["method"].annotation))},
    }
    defs |= {name: {"anyOf": [short, defs[name]]} for name, short in shorthands.items()}
    root = defs.pop("Contract")
    root["properties"]["extends"] = {"type": "string", "description": "A shipped contract or a YAML file."}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": defs}


def _allow_overrides(model: Schema) -> None:
    """Let each key be left out or be null, as it may in a contract that extends another."""
    model.pop("required", None)
    for key, setting in model["properties"].items():
        setting.pop("minProperties", None)
        if isinstance(entries := setting.get("additionalProperties"), dict):
            setting["additionalProperties"] = _or_null(entries)
        model["properties"][key] = _or_null(setting)


def _or_null(schema: Schema) -> Schema:
    null, options = {"type": "null"}, schema.get("anyOf")
    if options is None:
        return {"anyOf": [schema, null]}
    return schema if null in options else schema | {"anyOf": [*options, null]}


def _any_of_kinds(kinds: Mapping[str, type[Check]], common: Schema, defs: Schema) -> Schema:
    """Allow a SQL condition, a check of one of these kinds, or changes to an inherited check."""
    cases = []
    for name, kind in kinds.items():
        chosen: Schema = {"required": ["kind"], "properties": {"kind": {"const": name}}}
        if name in IMPLIED_KINDS:
            chosen = {"anyOf": [chosen, {"required": [name], "not": {"required": ["kind"]}}]}
        cases.append({"if": {"type": "object", **chosen}, "then": {"$ref": f"#/$defs/{kind.__name__}"}})
    keys = dict.fromkeys((key for kind in kinds.values() for key in defs[kind.__name__]["properties"]), True)
    return {
        "type": ["string", "object"],
        "properties": keys | common | {"kind": {"enum": list(kinds)}},
        "additionalProperties": False,
        "allOf": cases,
    }


def schema_text() -> str:
    return json.dumps(contract_schema(), indent=1, sort_keys=True) + "\n"


if __name__ == "__main__":
    SCHEMA_FILE.write_text(schema_text(), encoding="utf-8")
