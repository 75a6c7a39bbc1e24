"""Compare two versions of a contract, and say what each change means for those who rely on the table."""

import math
import re
from collections.abc import Iterator
from datetime import date
from typing import Any, Literal, get_args

from cityflow_dq.checks.base import Check, Model
from cityflow_dq.contract import Contract
from cityflow_dq.contract.document import Where
from cityflow_dq.results import Record
from cityflow_dq.wording import listed

ChangeKind = Literal["breaking", "looser", "stricter", "harmless"]
CHANGE_KINDS: tuple[ChangeKind, ...] = get_args(ChangeKind)  # the worst first
_ABSENT = object()  # the value of a key that one version lacks
_SQL_TOKEN = r"""'[^']*'|"[^"]*"|--.*|\w+|\S"""
_BOUND = re.compile(r'(?P<column>\w+|"[^"]+") *(?P<side>[<>])(?P<equal>=?) *(?P<bound>-?\d+(?:\.\d+)?)')
# The values of `nulls` (pass, fail), `sensitivity` (low, normal, high), `scope` (day, dataset) and `severity`
# (warn, fail). Only the values of one setting are ever compared with each other.
_RISING_ORDER = ("pass", "low", "day", "warn", "normal", "fail", "high", "dataset")


class ContractChange(Record):
    """One difference between a contract and its earlier version."""

    kind: ChangeKind
    where: Where
    message: str


def changes_between(earlier: Contract, now: Contract) -> list[ContractChange]:
    """List every change, the worst first."""
    changes = [
        ContractChange(kind="harmless", where=("checks", name), message=f"was renamed from {former}")
        for former, name in now.renames.items()
        if former in earlier.checks
    ]
    is_reordered = earlier.columns.keys() == now.columns.keys() and list(earlier.columns) != list(now.columns)
    if is_reordered and not now.reading.header:
        message = "were reordered, with no header to go by"
        changes.append(ContractChange(kind="breaking", where=("columns",), message=message))
    names = {*now.checks, *(now.renames.get(name, name) for name in earlier.checks)}
    before, after = _settings_to_compare(earlier, names, now.renames), _settings_to_compare(now, names, {})
    for where, old, new in _differences((), before, after):
        if where[0] == "checks":
            kind = _classify_in_check(where[2:], old, new, after["checks"].get(where[1], {}))
        else:
            kind = _classify(where, old, new)
        changes.append(ContractChange(kind=kind, where=where, message=_message(where, old, new)))
    return sorted(changes, key=lambda change: CHANGE_KINDS.index(change.kind))


def _settings_to_compare(
    contract: Contract, check_names: set[str], renames: dict[str, str]
) -> dict[str, Any]:
    """Turn a contract into nested dictionaries, with defaults filled in and checks under their present names.

    `check_names` are those that either version declares, so a built-in check is compared if one overrides it.
    """
    checks = {renames.get(name, name): each for name, each in (contract.all_checks | contract.checks).items()}
    settings: dict[str, Any] = _all_settings(contract)
    settings["checks"] = {name: _all_settings(each) for name, each in checks.items() if name in check_names}
    settings["rows"] = contract.rows or contract.name
    # An alert's address stays a secret when it is printed.
    settings["alerts"] = dict(enumerate(map(_all_settings, contract.alerts)))
    waivers: dict[str, Any] = {}
    for waiver in contract.waivers:
        name = renames.get(waiver.check, waiver.check)
        if name in waivers:
            name += f" ({len(waivers) + 1})"
        waivers[name] = _all_settings(waiver) | {"check": name}
    return settings | {"waivers": waivers}


def _all_settings(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _all_settings(each) for key, each in value.items()}
    if not isinstance(value, Model):
        return value
    keys = {
        field.alias or key: _all_settings(getattr(value, key))
        for key, field in type(value).model_fields.items()
    }
    if isinstance(value, Check):
        keys["warn_above"], keys["fail_above"] = value.thresholds
    return keys


def _differences(where: Where, old: Any, new: Any) -> Iterator[tuple[Where, Any, Any]]:
    """Yield each innermost key whose value differs. Checks of two kinds differ only in the keys that both have."""
    if isinstance(old, dict) and isinstance(new, dict):
        is_another_check = where[:1] == ("checks",) and len(where) > 1 and old.get("kind") != new.get("kind")
        is_check = where[:-1] == ("checks",)
        if is_check and (old["warn_above"], old["fail_above"]) == (new["fail_above"], new["warn_above"]):
            old = old | {"warn_above": new["warn_above"]}  # a limit that moved to the other key is one change
        for key in old | new:
            if not is_another_check or (key in old and key in new and key != "dimension"):
                yield from _differences((*where, key), old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif old != new:
        yield where, old, new


def _classify(where: Where, old: Any, new: Any) -> ChangeKind:
    """Classify a change outside the checks. A change to any key that is not listed here counts as breaking."""
    match where:
        case ("columns", _) if old is _ABSENT:
            return "stricter" if new["required"] else "harmless"
        case ("columns" | "derived" | "lookups" | "summaries", _) | ("summaries", _, "measures", _):
            return "harmless" if old is _ABSENT else "breaking"
        case ("lookups", _, "columns", *column):
            return _classify(("columns", *column), old, new)
        case ("summaries", _, "group_by" | "join", _):
            return "breaking"
        case (*_, "description") | ("name" | "owners" | "group" | "tags" | "keep_builds" | "holidays", *_):
            return "harmless"  # the tables are named by `rows`
        case ("source", "place") | ("lookups", _, "place" | "file") | ("waivers", _, "reason" | "owner"):
            return "harmless"
        case ("min_pass_rate",) | ("columns", _, "required"):
            return _less_is_looser(old, new)
        case ("monitors", "enabled" | "block" | "sensitivity"):
            return _less_is_looser(old, new)
        case ("empty_days",) | ("columns", _, "nullable") | ("monitors", "ignore") | ("waivers", _, _):
            return _more_is_looser(old, new)
        case ("source", "ignore" | "expected_delay_days" | "grace_days" | "late_days"):
            return _more_is_looser(old, new)
        case ("source", "expected_delay_hours" | "grace_hours"):
            return _more_is_looser(1 if old is None else old, 1 if new is None else new)  # 1 is the default
        case ("alerts", _, "severity"):
            return _more_is_looser(old, new)
        case ("columns", _, "sensitive"):
            least_private_first = (False, None, True)
            return _less_is_looser(least_private_first.index(old), least_private_first.index(new))
        case ("columns", _, "since"):
            return _more_is_looser(old or date.min, new or date.min)
        case ("rows_kept", _):
            return _classify_threshold(old, new)
        case ("columns", _, "aliases"):
            return "harmless" if set(old) <= set(new) else "breaking"
        case ("first_day",):
            return "harmless" if new is None or (old and new < old) else "breaking"
        case ("last_day" | "retain_days",):
            return "harmless" if new is None or (old and new > old) else "breaking"
        case ("waivers", _):
            return "looser" if old is _ABSENT else "stricter"
        case ("alerts" | "monitors", *_):
            return "harmless" if old is _ABSENT else "looser"
    return "breaking"


def _classify_in_check(keys: Where, old: Any, new: Any, check: dict[str, Any]) -> ChangeKind:
    """Classify a change to a check. If its effect is unclear, it counts as looser."""
    match (check.get("kind"), *keys):
        case (_,):  # the whole check was added or removed
            return "stricter" if old is _ABSENT else "looser"
        case (_, *_, "description" | "dimension" | "renamed_from") if _ABSENT not in (old, new):
            return "harmless"
        case (_, "warn_above") if new is None and _classify_threshold(old, check["fail_above"]) != "looser":
            return "stricter"  # what warned now blocks
        case (_, "warn_above" | "fail_above"):
            return _classify_threshold(old, new)
        case (_, "where") if None in (old, new):
            return "stricter" if new is None else "looser"
        case (_, "min" | "max" | "min_share_of_median") if None in (old, new):
            return "looser" if new is None else "stricter"
        case (_, "min" | "min_share_of_median" | "quarantine" | "nulls") | ("list_contains", "values"):
            return _less_is_looser(old, new)
        case ("not_null" | "is_null", "columns") | ("unique" | "primary_key" | "no_duplicate_rows", "scope"):
            return _less_is_looser(old, new)
        case (_, "max" | "deviations" | "tolerance") | ("accepted_values" | "list_members", "values"):
            return _more_is_looser(old, new)
        case ("unique" | "primary_key", "columns" | "by"):
            return _more_is_looser(old, new)
        case ("compare", "value"):
            return _classify_bound(f"x {check['op']} {old}", f"x {check['op']} {new}")
        case (_, "expect" | "query" | "where") if re.findall(_SQL_TOKEN, old) == re.findall(_SQL_TOKEN, new):
            return "harmless"
        case (_, "expect"):
            return _classify_bound(old, new)
    return "looser"


def _less_is_looser(old: Any, new: Any) -> ChangeKind:
    """Classify a change to a setting for which less is looser. Values that cannot be compared count as looser."""
    if isinstance(old, list) and isinstance(new, list):
        old, new = set(old), set(new)
    elif old in _RISING_ORDER and new in _RISING_ORDER:
        old, new = _RISING_ORDER.index(old), _RISING_ORDER.index(new)
    try:
        return "harmless" if old == new else "stricter" if old < new else "looser"
    except TypeError:
        return "looser"


def _more_is_looser(old: Any, new: Any) -> ChangeKind:
    return _less_is_looser(new, old)


def _classify_threshold(old: int | str | None, new: int | str | None) -> ChangeKind:
    was, now = (math.inf if each is None else float(str(each).rstrip("%")) for each in (old, new))
    is_count_and_share = {type(old), type(new)} == {int, str} and was > 0 and now > 0
    return "looser" if is_count_and_share else _more_is_looser(was, now)


def _classify_bound(old: str, new: str) -> ChangeKind:
    """Classify a change to a condition such as `amount <= 200`. Unless only its bound moved, it counts as looser."""
    was, now = _BOUND.fullmatch(old.strip()), _BOUND.fullmatch(new.strip())
    if not (was and now and was.group("column", "side") == now.group("column", "side")):
        return "looser"
    # A higher upper bound allows more, and so does a lower lower bound. At the same bound, `=` allows more.
    sign = 1 if was["side"] == "<" else -1
    return _more_is_looser(*((sign * float(each["bound"]), each["equal"]) for each in (was, now)))


def _message(where: Where, old: Any, new: Any) -> str:
    if old is _ABSENT or new is _ABSENT:
        return "was added" if old is _ABSENT else "was removed"
    if where[-1] in ("description", "url", "place"):
        return "was changed"
    if isinstance(old, list) and isinstance(new, list):
        sides = {"gained": [x for x in new if x not in old], "lost": [x for x in old if x not in new]}
        changes = [f"{verb} {_shown(items)}" for verb, items in sides.items() if items]
        return " and ".join(changes) or "was reordered"
    return f"was {_shown(old)}, and is now {_shown(new)}"


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return listed([_shown(each) for each in value], 8)
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_shown(each)}" for key, each in value.items() if each is not None)
    if isinstance(value, bool):
        return str(value).lower()
    return "not set" if value is None else " ".join(str(value).split())
