"""Lay a contract over the one that it extends."""

from collections.abc import Sequence
from typing import Any

from cityflow_dq.checks.base import did_you_mean, kind_of
from cityflow_dq.contract.document import Document, Where, locate
from cityflow_dq.errors import ContractError

_NAMED = ("checks", "columns", "derived", "lookups", "summaries")
_SAME_SETTING = {"column": "columns", "columns": "column"}


def combine(documents: Sequence[Document]) -> dict[str, Any]:
    """`documents` are a contract, what it extends, and so on."""
    data: dict[str, Any] = {}
    for document in reversed(documents):
        data = _without_orphans(_merge(data, document.data, (), document), data)
    data.pop("extends", None)
    return data


def _merge(parent: dict[str, Any], child: dict[str, Any], where: Where, document: Document) -> dict[str, Any]:
    """Mappings merge key by key, null removes an inherited key, and anything else replaces it."""
    merged = dict(parent)
    for key, value in child.items():
        at = (*where, key)
        if _is_check(where) and key in _SAME_SETTING and _SAME_SETTING[key] not in child:
            merged.pop(_SAME_SETTING[key], None)
        if value is None and key in merged:
            del merged[key]
            continue
        old, new = _spelt_out(merged.get(key), at), _spelt_out(value, at)
        if key not in merged and (problem := _nothing_inherited(parent, value, at)):
            raise ContractError(f"{locate([document], at)}: {problem}")
        if isinstance(new, dict):
            value = _merge(old if isinstance(old, dict) and _merges(old, new, at) else {}, new, at, document)
        merged[key] = value
    return merged


def _is_check(where: Where) -> bool:
    return len(where) == 2 and where[0] == "checks"


def _spelt_out(value: Any, where: Where) -> Any:
    """A shorthand as the mapping that it stands for, so that it changes only that key."""
    if isinstance(value, str) and _is_check(where):
        return {"expect": value}
    is_column = where[-2:-1] == ("columns",) and where[0] != "checks"
    return {"type": value} if isinstance(value, str) and is_column else value


def _merges(old: dict[str, Any], new: dict[str, Any], where: Where) -> bool:
    """A check of another kind starts afresh, as do a repair and a derived column's definition."""
    if _is_check(where):
        return kind_of(new) in (None, kind_of(old))
    if where[0] == "checks":
        return where[-1] != "repair" and kind_of(new) in (None, kind_of(old))
    return not (where[:-1] == ("derived",) and {"sql", "elapsed_minutes"} & set(new))


def _nothing_inherited(parent: dict[str, Any], value: Any, where: Where) -> str | None:
    """What is wrong with a new key, where it makes sense only for one that is inherited."""
    hint = did_you_mean(where[-1], parent)
    if value is None and _is_check(where[:-1]) and where[-1] == "repair":
        return "write `repair: set_null` to repair with null"
    if value is None and len(where) == 2 and where[0] in _NAMED:
        return f"null removes what is inherited, and nothing has this name{hint}"
    if _is_check(where) and hint and isinstance(value, dict) and not kind_of(value):
        return f"a new check needs `expect` or a `kind`, and no inherited one has this name{hint}"
    return None


def _without_orphans(data: dict[str, Any], parent: dict[str, Any]) -> dict[str, Any]:
    """An inherited check that watches another goes when that one is removed."""
    checks, inherited = data.get("checks"), parent.get("checks")
    if not (isinstance(checks, dict) and isinstance(inherited, dict)):
        return data
    removed = [name for name in inherited if name not in checks]
    kept = {
        name: check
        for name, check in checks.items()
        if not (name in inherited and isinstance(check, dict) and check.get("check") in removed)
    }
    return data | {"checks": kept}
