"""Merge a contract with the one that it extends."""

from collections.abc import Sequence
from typing import Any

from cityflow_dq.checks.base import did_you_mean, kind_of
from cityflow_dq.contract.document import Document, Where, problem_at
from cityflow_dq.errors import ContractError

_NAMED_SECTIONS = ("checks", "columns", "derived", "lookups", "summaries")
_SAME_SETTING = {"column": "columns", "columns": "column"}  # in a check, each replaces the other


def combine(documents: Sequence[Document]) -> dict[str, Any]:
    """Merge a contract's document, the one that it extends, and so on, into one mapping."""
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
        old, new = _without_shorthand(merged.get(key), at), _without_shorthand(value, at)
        if key not in merged and (problem := _missing_parent_problem(parent, value, at)):
            raise ContractError(problem_at([document], at, problem))
        if isinstance(new, dict):
            inherited = old if isinstance(old, dict) and _inherits_keys(old, new, at) else {}
            value = _merge(inherited, new, at, document)
        merged[key] = value
    return merged


def _is_check(where: Where) -> bool:
    return len(where) == 2 and where[0] == "checks"


def _without_shorthand(value: Any, where: Where) -> Any:
    """Expand a shorthand such as `amount: number` to its mapping, so that it overrides only that key."""
    if isinstance(value, str) and _is_check(where):
        return {"expect": value}
    is_column = where[-2:-1] == ("columns",) and where[0] != "checks"
    return {"type": value} if isinstance(value, str) and is_column else value


def _inherits_keys(old: dict[str, Any], new: dict[str, Any], where: Where) -> bool:
    """Tell whether a mapping keeps the parent's keys. A check of another kind, a repair and new SQL start afresh."""
    if _is_check(where):
        return kind_of(new) in (None, kind_of(old))
    if where[0] == "checks":
        return where[-1] != "repair" and kind_of(new) in (None, kind_of(old))
    return not (where[:-1] == ("derived",) and {"sql", "elapsed_minutes"} & set(new))


def _missing_parent_problem(parent: dict[str, Any], value: Any, where: Where) -> str | None:
    """Say what is wrong with a key that seems to change something inherited, when the parent has no such key."""
    hint = did_you_mean(where[-1], parent)
    if value is None and _is_check(where[:-1]) and where[-1] == "repair":
        return "write `repair: set_null` to repair with null"
    if value is None and len(where) == 2 and where[0] in _NAMED_SECTIONS:
        return f"null removes what is inherited, and nothing has this name{hint}"
    if _is_check(where) and hint and isinstance(value, dict) and not kind_of(value):
        return f"a new check needs `expect` or a `kind`, and no inherited one has this name{hint}"
    return None


def _without_orphans(data: dict[str, Any], parent: dict[str, Any]) -> dict[str, Any]:
    """Drop an inherited check that watches a removed check, or that only warns of a removed derived column."""
    checks, inherited = data.get("checks"), parent.get("checks")
    if not (isinstance(checks, dict) and isinstance(inherited, dict)):
        return data
    gone_checks, gone_columns = _removed(data, parent, "checks"), _removed(data, parent, "derived")

    def is_orphan(check: Any) -> bool:
        if not isinstance(check, dict):
            return False
        only_warns = "warn_above" in check and not {"fail_above", "quarantine", "repair"} & set(check)
        return check.get("check") in gone_checks or (only_warns and check.get("column") in gone_columns)

    kept = {name: check for name, check in checks.items() if not (name in inherited and is_orphan(check))}
    return data | {"checks": kept}


def _removed(data: dict[str, Any], parent: dict[str, Any], key: str) -> list[str]:
    before, after = parent.get(key), data.get(key, {})
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return []
    return [name for name in before if name not in after]
