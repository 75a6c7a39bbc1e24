"""Turn the quality rules of the Open Data Contract Standard into checks."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import yaml

from cityflow_dq.authoring.tables import Keys, LeftOut, enclosed
from cityflow_dq.contract.document import Loader
from cityflow_dq.sql import ident, idents, literal, names_in

ENGINE = "cityflow"
DIMENSIONS = {"conformity": "validity", "coverage": "completeness"}
DIMENSIONS |= {same: same for same in ("accuracy", "completeness", "consistency", "timeliness", "uniqueness")}
# The SQL that our export writes for a row check and for a query, and the patterns that recognise it again.
ROWS_SQL = "SELECT {function}(CASE WHEN NOT ({expect}) THEN 1 ELSE 0 END) FROM {{object}}"
QUERY_SQL = "WITH this AS (SELECT * FROM {{object}}) SELECT count(*) FROM ({query}) AS failing"
_ROWS_PATTERN = (
    r"SELECT (sum|100\.0 \* avg)\(CASE WHEN NOT \((.*)\) THEN 1 ELSE 0 END\) FROM this(?: WHERE (.*))?"
)
_QUERY_PATTERN = r"WITH this AS \(SELECT \* FROM this\) SELECT count\(\*\) FROM \((.*)\) AS failing"
_CONDITION = r"(?:(?!\b(?:select|group|having|limit|order)\b).)*"
_COUNT_PATTERN = rf'select\s+count\([*1]\)\s+from\s+(\w+|"[^"]+")\s+where\s+({_CONDITION})'
_OPERATORS = {
    "mustBe": "value = {}",
    "mustNotBe": "value != {}",
    "mustBeGreaterThan": "value > {}",
    "mustBeGreaterOrEqualTo": "value >= {}",
    "mustBeLessThan": "value < {}",
    "mustBeLessOrEqualTo": "value <= {}",
    "mustBeBetween": "value > {} AND value < {}",  # the standard excludes both bounds
    "mustNotBeBetween": "(value <= {} OR value >= {})",
}
_RULES_OF_3_0 = {
    "nullCheck": "nullValues",
    "nullCount": "nullValues",
    "validValues": "invalidValues",
    "duplicateCount": "duplicateValues",
    "uniqueCheck": "duplicateValues",
    "countCheck": "rowCount",
}


@dataclass(frozen=True)
class PhysicalNames:
    """What the SQL in an ODCS file may call one of its tables, and that table's columns."""

    sql_name: str  # ours: `this`, or a lookup's name
    table: list[str]
    columns: dict[str, str]  # each physical name, with the name of our column


def whole_match(pattern: str) -> str:
    """Rewrite a pattern that may match anywhere, as the standard's do, to one for the whole text."""
    exported = re.fullmatch(r"\^\(\?:(.*)\)\$", pattern, re.DOTALL)  # our export writes ^(?:...)$
    if exported and not re.match(r"[^(]*\)", exported[1]):
        return exported[1]
    is_anchored = re.fullmatch(r"\^[^|]*[^\\|]\$", pattern)
    return pattern if is_anchored else f"(?s).*(?:{pattern}).*"


def check_of(rule: Keys, column: str | None, tables: Sequence[PhysicalNames]) -> Keys:
    """Make the check for a rule, taking from the rule each key that is carried over."""
    kind = rule.pop("type", "library")
    if kind == "custom" and rule.get("engine") == ENGINE:
        del rule["engine"]
        written = rule.pop("implementation")
        written = yaml.load(written, Loader) if isinstance(written, str) else written
        return written if isinstance(written, dict) else {"expect": written}
    if kind not in ("library", "sql"):
        raise LeftOut(f"it is a rule for {rule.get('engine') if kind == 'custom' else 'people to read'}")
    operators = {key: rule.pop(key) for key in _OPERATORS if key in rule}
    in_percent = str(rule.pop("unit", "")).lower() in ("percent", "%")
    if kind == "sql" and "query" in rule:
        check, limit = _sql_check(rule.pop("query"), column, tables, operators)
    elif (metric := rule.pop("metric", None) or rule.pop("rule", None)) in ("rowCount", "countCheck"):
        check, limit = _row_count(operators), None
    else:
        check = _library_check(_RULES_OF_3_0.get(metric, metric), rule, column)
        if _is_upper_limit(operators):
            limit = _threshold(operators, in_percent)
        else:
            count = _failing_count_sql(check) + (" * 100 / count(*)" if in_percent else "")
            check, limit = _value_check(f"SELECT {count} FROM this", operators), None
    if str(rule.pop("severity", "")).lower() in ("warning", "warn", "info", "low", "minor"):
        check["warn_above"] = limit or 0
    elif limit is not None:
        check["fail_above"] = limit
    if rule.get("dimension") in DIMENSIONS:
        check["dimension"] = DIMENSIONS[rule.pop("dimension")]
    return check | ({"description": rule.pop("description")} if rule.get("description") else {})


def _library_check(metric: str | None, rule: Keys, column: str | None) -> Keys:
    arguments = rule.get("arguments") or rule  # before 3.1 they stood beside the rule's name
    if metric == "duplicateValues":
        columns = [column] if column else arguments.pop("properties", None)
        return {"kind": "unique", "columns": columns} if columns else {"kind": "no_duplicate_rows"}
    if metric not in ("nullValues", "missingValues", "invalidValues"):
        raise LeftOut(
            f"{metric} is not one of the standard's metrics" if metric else "it has no metric or query"
        )
    if column is None:
        raise LeftOut(f"{metric} needs a property")
    if metric == "nullValues":
        return {"kind": "not_null", "columns": [column]}
    if metric == "missingValues":
        return _not_missing(column, arguments.pop("missingValues", [None, ""]))
    parts: list[Keys] = []
    if values := [value for value in arguments.pop("validValues", []) if value is not None]:
        parts.append({"kind": "accepted_values", "column": column, "values": values})
    if pattern := arguments.pop("pattern", None):
        parts.append({"kind": "pattern", "column": column, "pattern": whole_match(pattern)})
    if not parts:
        raise LeftOut("it gives neither validValues nor a pattern")
    return parts[0] if len(parts) == 1 else {"kind": "all", "of": parts}


def _failing_count_sql(check: Keys) -> str:
    """Write the aggregate that counts the rows which fail a library rule's check."""
    if check["kind"] == "unique":
        known = " AND ".join(f"{ident(column)} IS NOT NULL" for column in check["columns"])
        return f"(count(*) FILTER ({known}) - count(DISTINCT ({idents(check['columns'])})) FILTER ({known}))"
    return f"count(*) FILTER (NOT ({' AND '.join(map(_passes_sql, check.get('of', [check])))}))"


def _passes_sql(check: Keys) -> str:
    match check:
        case {"kind": "not_null", "columns": [column]}:
            return f"{ident(column)} IS NOT NULL"
        case {"values": values}:
            return f"{ident(check['column'])} IN ({', '.join(map(literal, values))})"
        case {"pattern": pattern}:
            return f"regexp_full_match({ident(check['column'])}, {literal(pattern)})"
        case {"expect": expect}:
            return f"coalesce({expect}, {check['nulls'] == 'pass'})"
    raise LeftOut("only an upper limit can be put on repeated rows")


def _not_missing(column: str, missing: list[Any]) -> Keys:
    listed = [
        str(each).lower() if isinstance(each, bool) else str(each) for each in missing if each is not None
    ]
    text = f"{ident(column)}::VARCHAR"
    expect = f"{text} NOT IN ({', '.join(map(literal, listed or ['']))})"
    if numbers := [str(each) for each in missing if type(each) in (int, float, Decimal)]:  # -1 is also -1.0
        expect += f" AND (TRY_CAST({text} AS DOUBLE) IN ({', '.join(numbers)})) IS NOT true"
    nulls = "fail" if None in missing or "" in missing else "pass"  # a CSV file spells null as empty text
    return {"kind": "expect", "dimension": "completeness", "expect": expect, "nulls": nulls}


def _is_upper_limit(operators: Keys) -> bool:
    """Tell whether the operators only put an upper limit on a count."""
    match list(operators.items()):
        case [] | [("mustBeLessThan" | "mustBeLessOrEqualTo", _)] | [("mustBe", 0)]:
            return True
        case [("mustBeBetween", bounds)]:
            return bool(bounds[0] < 0)
    return False


def _threshold(operators: Keys, in_percent: bool) -> int | str | None:
    """Find the highest count or share that passes. None leaves the default, by which no row may fail."""
    if "mustBe" in operators or not operators:
        return None
    ((key, value),) = operators.items()
    highest = Decimal(str(value[1] if key == "mustBeBetween" else value))
    if key != "mustBeLessOrEqualTo":  # this bound itself fails, but a result at our threshold passes
        highest -= Decimal("1e-9")
    return f"{highest.normalize():f}%" if in_percent else math.floor(highest)


def _row_count(operators: Keys) -> Keys:
    bounds: dict[str, Any] = {}
    for key, value in operators.items():
        if key.startswith("mustNot"):
            return _value_check("SELECT count(*) FROM this", operators)
        low, high = value if key == "mustBeBetween" else (value, value)
        is_exclusive = key.endswith(("Than", "Between"))
        if "Less" not in key:
            bounds["min"] = math.floor(low) + 1 if is_exclusive else low
        if "Greater" not in key:
            bounds["max"] = math.ceil(high) - 1 if is_exclusive else high
    if not bounds:
        raise LeftOut("it does not say how many rows there must be")
    return {"kind": "row_count", **bounds}


def _sql_check(
    query: str, column: str | None, tables: Sequence[PhysicalNames], operators: Keys
) -> tuple[Keys, int | str | None]:
    """Make the check for a SQL rule, and its threshold. A count of failing rows becomes a check of those rows."""
    query = re.sub(r"""(["`]?)\$?\{(object|table|model)\}\1""", "this", query.strip().rstrip(";"))
    if column:
        query = re.sub(r"""(["`]?)\$?\{(property|column|field)\}\1""", lambda _: ident(column), query)
    views = _physical_views(query, tables)
    if operators and _is_upper_limit(operators):
        limit = _threshold(operators, in_percent=False)
        if counted := re.fullmatch(_COUNT_PATTERN, query, re.DOTALL | re.IGNORECASE):
            if views:
                return {"kind": "query", "query": f"{views}FROM {counted[1]} WHERE {counted[2]}"}, limit
            if counted[1] == "this":
                return {"kind": "expect", "expect": f"NOT {enclosed(counted[2])}"}, limit
        if not views and (rows := re.fullmatch(_ROWS_PATTERN, query, re.DOTALL)):
            check = {"kind": "expect", "expect": rows[2].strip()} | ({"where": rows[3]} if rows[3] else {})
            return check, _threshold(operators, in_percent=rows[1] != "sum")
        if not views and (own := re.fullmatch(_QUERY_PATTERN, query, re.DOTALL)):
            return {"kind": "query", "query": own[1].strip()}, limit
    return _value_check(f"{views}FROM {enclosed(query)}" if views else query, operators), None


def _physical_views(query: str, tables: Sequence[PhysicalNames]) -> str:
    """Write a WITH clause that gives our tables and columns the names by which a query calls them."""
    views: dict[str, str] = {}
    for each in tables:
        renamed = "".join(
            f"{ident(each.columns[name])} AS {ident(name)}, " for name in names_in(query, each.columns)
        )
        for name in names_in(query, [*each.table, each.sql_name]):
            if renamed or name != each.sql_name:
                view = f"{ident(name)} AS (SELECT {renamed}* FROM {ident(each.sql_name)})"
                views.setdefault(name.lower(), view)
    return f"WITH {', '.join(views.values())} " if views else ""


def _value_check(query: str, operators: Keys) -> Keys:
    """Make a check that fails, showing the value, when a query's value is null or breaks the operators."""
    if not operators:
        raise LeftOut("it does not say what the query's value must be")
    holds = " AND ".join(
        _OPERATORS[key].format(*map(literal, value if isinstance(value, list) else [value]))
        for key, value in operators.items()
    )
    failing = f"SELECT value FROM {enclosed(query)} AS measured(value) WHERE ({holds}) IS NOT true"
    return {"kind": "query", "query": failing}
