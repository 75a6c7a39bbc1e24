"""A contract's validation errors in plain words, each with its file and line."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cityflow_dq.checks.base import KINDS, Model, did_you_mean, kind_of
from cityflow_dq.checks.rows import Repair
from cityflow_dq.contract import parts
from cityflow_dq.contract.columns import Column, Reading
from cityflow_dq.contract.declaration import Contract
from cityflow_dq.contract.document import Document, Where, problem_at, shown_key
from cityflow_dq.errors import Problem

MAX_ERRORS = 20
_MAX_MESSAGE = 600  # characters
# The model of a mapping, by its own key or by the key of the collection that holds it.
_BY_KEY: dict[object, type[Model]] = {
    "rows_kept": parts.RowsKept,
    "source": parts.SourceSettings,
    "reading": Reading,
    "repair": Repair,
    "monitors": parts.Monitors,
}
_BY_COLLECTION: dict[object, type[Model]] = {
    "columns": Column,
    "derived": parts.Derived,
    "lookups": parts.Lookup,
    "summaries": parts.Summary,
    "measures": parts.Aggregate,
    "waivers": parts.Waiver,
    "alerts": parts.AlertRoute,
}
_NOT_FROM_A_UNION = ("missing", "reference", "value_error")  # types of error that are never merged
_NO_WHERE = "this kind does not judge rows one by one, so it cannot be limited to some of them"


def explain(error: ValidationError, documents: Sequence[Document], data: dict[str, Any]) -> list[Problem]:
    """Give a problem for each of the first errors. `data` is what was validated: the documents, combined."""
    distinct: dict[tuple[Where, str], ErrorDetails] = {}
    for each in error.errors(include_url=False):
        where = _present_part(each["loc"], data)
        # A value that fits no member of a union has an error for each; the first stands for all.
        in_union = len(where) < len(each["loc"]) and each["type"] not in _NOT_FROM_A_UNION
        distinct.setdefault((where, "" if in_union else f"{each['loc'][-1:]} {each['msg']}"), each)
    errors = list(distinct.values())
    problems = [
        problem_at(documents, each["loc"], _shortened(_message(each, data))) for each in errors[:MAX_ERRORS]
    ]
    more = len(errors) - MAX_ERRORS
    return [*problems, Problem(f"... and {more:,} more")] if more > 0 else problems


def _shortened(message: str) -> str:
    """Cut out the middle of a message that quotes a long value."""
    return message if len(message) <= _MAX_MESSAGE else f"{message[:200]} ... {message[-300:]}"


def _value_at(where: Where, data: Any) -> Any:
    for step in where:
        is_listed_part = isinstance(data, list) and isinstance(step, str)
        data = data[int(str(step).removeprefix("part_")) - 1 if is_listed_part else step]
    return data


def _present_part(where: Where, data: Any) -> Where:
    """Shorten an error's location to the part that is in the data."""
    try:
        _value_at(where, data)
    except (LookupError, TypeError, ValueError):
        return _present_part(where[:-1], data)
    return where


def _message(error: ErrorDetails, data: dict[str, Any]) -> str:
    key = error["loc"][-1] if error["loc"] else ""
    match error["type"]:
        case "extra_forbidden":
            hint = did_you_mean(key, _keys_of(error["loc"][:-1], data))
            if error["loc"][0] == "checks" and any(key in kind.model_fields for kind in KINDS.values()):
                hint = f" for this kind of check{hint}"
            return f"unknown key {shown_key(key)!r}{hint}"
        case "missing":
            return f"{key!r} is missing"
        case "none_required":
            return _NO_WHERE if key == "where" else "this kind of check does not take it"
        case "dict_type" if key in _BY_COLLECTION or key == "checks":
            return "it should be a mapping, with each one's name as its key"
        case "list_type":
            return "it should be a list, such as [a, b]"
        case "literal_error" if key == "op" and not error["input"]:
            return "put the operator in quotes"
        case "model_type" | "dict_type":
            return "it should be a mapping of keys to values"
        case "literal_error":
            options = str(error.get("ctx", {}).get("expected"))
            named = options.split("'")[1::2]
            return f"it should be {options}{did_you_mean(error['input'], named)}"
        case _ if error["input"] is None and error["type"].endswith("_type"):
            return "it cannot be null"
        case "bool_type" | "int_type" | "int_parsing" if key in ("bool", "int"):  # the first of a union
            given = str(error["input"])
            return "it should be a single value" if key == "bool" else f"{given!r} is not a number"
    return error["msg"].removeprefix("Value error, ").replace("Input should", "it should")


def _keys_of(where: Where, data: dict[str, Any]) -> list[str]:
    """List the keys that a mapping could have."""
    if not where:
        return [*Contract.model_fields, "extends"]
    mapping = _value_at(_present_part(where, data), data)
    if where[0] == "checks" and (kind := KINDS.get(kind_of(mapping))):
        return [*kind.model_fields, *(["column"] if "columns" in kind.model_fields else [])]
    model = _BY_COLLECTION.get(where[-2]) if where[1:] and where[0] != "checks" else None
    fields = (model or _BY_KEY.get(where[-1], Model)).model_fields
    return [field.alias or name for name, field in fields.items()]
