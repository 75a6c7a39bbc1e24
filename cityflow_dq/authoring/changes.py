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

Kind = Literal["breaking", "looser", "stricter", "harmless"]
KINDS: tuple[Kind, ...] = get_args(Kind)  # the worst first
_ABSENT = object()
_SQL_WORD = r"""'[^']*'|"[^"]*"|--.*|\w+|\S"""
# The values of `nulls`, `sensitivity`, `scope` and `severity`. Those of one setting are in rising order.
_ORDER = ("pass", "low", "day", "warn", "normal", "fail", "high", "dataset")


class Change(Record):
    """One difference between a contract and its earlier version."""

    kind: Kind
    where: Where
    message: str


def changes_between(earlier: Contract, now: Contract) -> list[Change]:
    """List every change, the worst first."""
    changes = [
        Change(kind="harmless", where=("checks", name), message=f"was renamed from {former}")
        for former, name in now.renames.items()
        if former in earlier.checks
    ]
    was, is_now = list(earlier.columns), list(now.columns)
    if not now.reading.header and was != is_now and sorted(was) == sorted(is_now):
        changes.append(
            Change(kind="breaking", where=("columns",), message="were reordered, with no header to go by")
        )
    names = {*now.checks, *(now.renames.get(name, name) for name in earlier.checks)}
    before, after = _keys(earlier, names, now.renames), _keys(now, names, {})
    for where, old, new in _differences((), before, after):
        if where[0] == "checks":
            kind = _kind_in_check(where[2:], old, new, after["checks"].get(where[1], {}))
        else:
            kind = _kind(where, old, new)
        changes.append(Change(kind=kind, where=where, message=_message(where, old, new)))
    return sorted(changes, key=lambda change: KINDS.index(change.kind))


def _keys(contract: Contract, check_names: set[str], renames: dict[str, str]) -> dict[str, Any]:
    """Give all of a contract's settings, with those built-in checks that the other version overrides."""
    checks = {
        renames.get(name, name): check for name, check in (contract.all_checks | contract.checks).items()
    }
    keys = _all_settings(contract) | {
        "checks": {n: _all_settings(c) for n, c in checks.items() if n in check_names}
    }
    keys["rows"], keys["waivers"], keys["alerts"] = contract.rows or contract.name, {}, {}
    for waiver in contract.waivers:
        name = renames.get(waiver.check, waiver.check)
        name += f" ({len(keys['waivers']) + 1})" if name in keys["waivers"] else ""
        keys["waivers"][name] = _all_settings(waiver) | {"check": name}
    for number, route in enumerate(contract.alerts):
        keys["alerts"][number] = _all_settings(route)  # an address stays a secret when it is printed
    return dict(keys)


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
        limits = ("warn_above", "fail_above")
        if where[:-1] == ("checks",) and [old[key] for key in limits] == [new[key] for key in limits[::-1]]:
            old = old | {"warn_above": new["warn_above"]}  # a limit that moved to the other key is one change
        for key in old | new:
            if not is_another_check or (key in old and key in new and key != "dimension"):
                yield from _differences((*where, key), old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif old != new:
        yield where, old, new


def _kind(where: Where, old: Any, new: Any) -> Kind:
    """Classify a change outside the checks. A change to any key that is not listed here counts as breaking."""
    match where:
        case ("columns", _) if old is _ABSENT:
            return "stricter" if new["required"] else "harmless"
        case ("columns" | "derived" | "lookups" | "summaries", _) | ("summaries", _, "measures", _):
            return "harmless" if old is _ABSENT else "breaking"
        case ("lookups", _, "columns", *column):
            return _kind(("columns", *column), old, new)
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
            return _less_is_looser(new, old)
        case ("source", "ignore" | "expected_delay_days" | "grace_days" | "late_days"):
            return _less_is_looser(new, old)
        case ("source", "expected_delay_hours" | "grace_hours"):
            return _less_is_looser(*(1 if hours is None else hours for hours in (new, old)))
        case ("alerts", _, "severity"):
            return _less_is_looser(new, old)
        case ("columns", _, "sensitive"):
            return _less_is_looser(*((False, None, True).index(each) for each in (old, new)))
        case ("columns", _, "since"):
            return _less_is_looser(new or date.min, old or date.min)
        case ("rows_kept", _):
            return _by_threshold(old, new)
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


def _kind_in_check(keys: Where, old: Any, new: Any, check: dict[str, Any]) -> Kind:
    """Classify a change to a check. If its effect is unclear, it counts as looser."""
    match (check.get("kind"), *keys):
        case (_,):
            return "stricter" if old is _ABSENT else "looser"
        case (_, *_, "description" | "dimension" | "renamed_from") if _ABSENT not in (old, new):
            return "harmless"
        case (_, "warn_above") if new is None and _by_threshold(old, check["fail_above"]) != "looser":
            return "stricter"  # what warned now blocks
        case (_, "warn_above" | "fail_above"):
            return _by_threshold(old, new)
        case (_, "min" | "max" | "min_share_of_median" | "where") if None in (old, new):
            return "stricter" if (new is None) == (keys == ("where",)) else "looser"
        case (_, "min" | "min_share_of_median" | "quarantine" | "nulls") | ("list_contains", "values"):
            return _less_is_looser(old, new)
        case ("not_null" | "is_null", "columns") | ("unique" | "primary_key" | "no_duplicate_rows", "scope"):
            return _less_is_looser(old, new)
        case (_, "max" | "deviations" | "tolerance") | ("accepted_values" | "list_members", "values"):
            return _less_is_looser(new, old)
        case ("unique" | "primary_key", "columns" | "by"):
            return _less_is_looser(new, old)
        case ("compare", "value"):
            return _by_bound(f"x {check['op']} {old}", f"x {check['op']} {new}")
        case (_, "expect" | "query" | "where") if re.findall(_SQL_WORD, old) == re.findall(_SQL_WORD, new):
            return "harmless"
        case (_, "expect"):
            return _by_bound(old, new)
    return "looser"


def _less_is_looser(old: Any, new: Any) -> Kind:
    """Classify a change to a setting for which less is looser. Values that cannot be compared count as looser."""
    if isinstance(old, list) and isinstance(new, list):
        old, new = set(old), set(new)
    elif old in _ORDER and new in _ORDER:
        old, new = _ORDER.index(old), _ORDER.index(new)
    try:
        return "harmless" if old == new else "stricter" if old < new else "looser"
    except TypeError:
        return "looser"


def _by_threshold(old: int | str | None, new: int | str | None) -> Kind:
    was, now = (math.inf if each is None else float(str(each).rstrip("%")) for each in (old, new))
    is_count_and_share = {type(old), type(new)} == {int, str} and was > 0 and now > 0
    return "looser" if is_count_and_share else _less_is_looser(now, was)


def _by_bound(old: str, new: str) -> Kind:
    """Classify a change to a condition such as `amount <= 200`. Unless only its bound moved, it counts as looser."""
    was, now = (
        re.fullmatch(r'(\w+|"[^"]+") *([<>])(=?) *(-?\d+(?:\.\d+)?)', sql.strip()) for sql in (old, new)
    )
    if not (was and now and was.groups()[:2] == now.groups()[:2]):
        return "looser"
    room = [(float(each[4]) * (1 if each[2] == "<" else -1), each[3]) for each in (was, now)]
    return "harmless" if room[0] == room[1] else "stricter" if room[1] < room[0] else "looser"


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
