"""Write a contract in the Open Data Contract Standard.

We write what the standard can express, read that back, and save whatever differs from the contract in one custom
property. Converting back then loses nothing, and still respects edits to the standard's own keys.
"""

import math
import re
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path

from cityflow_dq import checks
from cityflow_dq.authoring.convert.odcs_read import BOUNDS, read_odcs, required_keys
from cityflow_dq.authoring.convert.odcs_rules import DIMENSIONS, ENGINE, QUERY_SQL, ROWS_SQL
from cityflow_dq.authoring.tables import Keys, enclosed
from cityflow_dq.checks.base import Check, Scope, stated_settings
from cityflow_dq.checks.measures import Measure
from cityflow_dq.checks.rows import EachColumn
from cityflow_dq.checks.values import ColumnCheck
from cityflow_dq.contract import Contract
from cityflow_dq.contract.document import Document
from cityflow_dq.contract.extends import combine
from cityflow_dq.contract.parts import identifier
from cityflow_dq.secrets import mask
from cityflow_dq.sql import BOOKKEEPING, ident, names_in

_OUR_DIMENSIONS = {ours: theirs for theirs, ours in DIMENSIONS.items()}  # the later of two wins
_OPTION_TYPES = {"range": "integer number date timestamp", "length": "string", "list_size": "array"}


def write_odcs(contract: Contract, documents: Sequence[Document]) -> tuple[Keys, list[str]]:
    """Make the ODCS document for a contract and the files that it was read from, and say what is left out."""
    properties = {name: {"name": name, **_odcs_type(each.type)} for name, each in contract.columns.items()}
    element: Keys = {"name": contract.name, "logicalType": "object", "properties": list(properties.values())}
    document: Keys = {
        "apiVersion": "v3.1.0",
        "kind": "DataContract",
        **required_keys(contract.name),
        "schema": [element],
    }
    _add_metadata(contract, document, properties)
    read_as: dict[str, str] = {}  # the name that each check gets when the document is read back
    for name, check in contract.checks.items():
        taken = {*contract.checks, *read_as.values()} - {name}
        if not (implied := _write_as_property_keys(contract, check, element, properties, taken)):
            rule, column = _quality_rule(contract, check)
            properties.get(column, element).setdefault("quality", []).append({"id": name, **rule})
        read_as[name] = implied or name
    return document, _save_the_rest(contract, documents, document, read_as)


def _save_the_rest(
    contract: Contract, documents: Sequence[Document], document: Keys, read_as: dict[str, str]
) -> list[str]:
    """Add the custom property with all that reading the document back would lose. Return what is left out."""
    written = {key: value for key, value in combine(documents).items() if key not in ("columns", "checks")}
    left_out = list(_replace_secrets(written))
    for name, lookup in (written.get("lookups") or {}).items():  # a project may have given the columns
        written["lookups"][name] = {"columns": stated_settings(contract.lookups[name].columns)} | lookup
    saved: Keys = {"not_nullable": [name for name, each in contract.columns.items() if not each.nullable]}
    saved["contract"] = {"keep": {"lookups": written.get("lookups") or {}}}
    document["schema"][0]["customProperties"] = [{"property": ENGINE, "value": saved}]
    (read_back,), _ = read_odcs(document, Path())
    del read_back.keys["lookups"]
    saved["source"] = _difference(written.pop("source", None) or {}, read_back.keys.pop("source"))
    saved["contract"] = _difference(
        written | {"name": contract.name}, read_back.keys | {"name": read_back.name}
    )
    declared = stated_settings(contract.columns)
    columns = {name: _difference(each, read_back.columns[name]) for name, each in declared.items()}
    saved["columns"] = {name: difference for name, difference in columns.items() if difference}
    saved["checks"] = {
        name: ({} if implied == name else {"read_as": implied})
        | _difference(stated_settings(contract.checks[name]), read_back.checks[implied])
        for name, implied in read_as.items()
    }
    return left_out


def _replace_secrets(written: Keys) -> Iterator[str]:
    """Put a variable in place of each address that may hold a secret. Any part of an alert's address may."""
    alerts = {f"ALERT_{number}": route for number, route in enumerate(written.get("alerts") or [], 1)}
    places = {"SOURCE": written.get("source") or {}, **(written.get("lookups") or {})}
    for key, parts in (("url", alerts), ("place", places)):
        for name, part in parts.items():
            address = str(part.get(key) or "")
            is_secret = key == "url" or mask(address) != address or re.match(r"https?://.*\?", address)
            if is_secret and not re.fullmatch(r"\$\{\w+\}", address):
                part[key] = f"${{{name.upper()}_{key.upper()}}}"
                yield f"an address that may hold a secret. Set the environment variable in {part[key]} to it"


def _difference(wanted: Keys, read: Keys) -> Keys:
    keep = {key: value for key, value in wanted.items() if key not in read or read[key] != value}
    instead_of = {key: value for key, value in read.items() if key not in wanted or key in keep}
    return {name: keys for name, keys in (("keep", keep), ("instead_of", instead_of)) if keys}


def _odcs_type(type_: str) -> Keys:
    if type_.endswith("_list"):
        return {"logicalType": "array", "items": _odcs_type(type_.removesuffix("_list"))}
    if type_ == "binary":
        return {"logicalType": "object", "physicalType": type_}
    if type_.startswith("decimal"):
        return {"logicalType": "number", "physicalType": type_}
    return {"logicalType": {"text": "string", "json": "object"}.get(type_, type_)}


def _add_metadata(contract: Contract, document: Keys, properties: dict[str, Keys]) -> None:
    if contract.description:
        document["description"] = {"purpose": contract.description}
    if contract.owners:
        document["team"] = {"members": [{"username": owner} for owner in contract.owners]}
    for name, column in contract.columns.items():
        stated = {"description": column.description, "required": not column.nullable}
        properties[name] |= {key: value for key, value in stated.items() if value}
        if column.type == "timestamp" and name == contract.time_column:
            properties[name]["logicalTypeOptions"] = {"defaultTimezone": contract.timezone}
    if contract.time_column:
        properties[contract.time_column]["partitioned"] = True
        latency = {"property": "latency", "value": contract.source.expected_delay_days, "unit": "d"}
        document["slaProperties"] = [latency | {"element": f"{contract.name}.{contract.time_column}"}]


def _is_portable(contract: Contract, check: Check) -> bool:
    """Whether another tool, which has only the table's columns, could run the check."""
    sql = "\n".join([check.where or "", getattr(check, "expect", ""), getattr(check, "query", "")])
    needs_ours = names_in(sql, [*contract.derived, *contract.lookups, *BOOKKEEPING])
    in_place = contract.judged_asset(check) in (contract.raw, contract.clean)
    return in_place and not needs_ours and set(check.named_columns()) <= set(contract.columns)


def _write_as_property_keys(
    contract: Contract, check: Check, element: Keys, properties: dict[str, Keys], taken: set[str]
) -> str | None:
    """Write a check as keys such as `required`, if possible, and return the name that reading them will give it."""
    columns = check.named_columns()
    if check.where or not columns or not _is_portable(contract, check):
        return None
    first, is_strict = properties[columns[0]], check.thresholds in ((None, 0), (None, None))
    if isinstance(check, checks.ForeignKey):
        ours = [f"{contract.name}.{column}" for column in columns]
        theirs = [f"{check.lookup}.{each}" for each in check.references or contract.lookups[check.lookup].key]
        name = identifier(f"{'_'.join(columns)}_in_{check.lookup}")
        are_plain = all(re.fullmatch(r"\w+\.[A-Za-z_]\w*", each, re.ASCII) for each in ours + theirs)
        if name in taken or not are_plain:
            return None
        element.setdefault("relationships", []).append({"from": ours, "to": theirs})
        return name
    is_whole_key = isinstance(check, checks.PrimaryKey) and not check.by
    if is_whole_key and is_strict and "primary_key" not in taken:
        for position, column in enumerate(columns, 1):
            properties[column] |= {"primaryKey": True, "primaryKeyPosition": position}
        return "primary_key"
    name = identifier(f"{columns[0]}_{check.kind}")
    if not is_strict or len(columns) > 1 or name in taken:
        return None
    if (flag := {"not_null": "required", "unique": "unique"}.get(check.kind)) and flag not in first:
        first[flag] = True
        return name
    if first["logicalType"] in _OPTION_TYPES.get(check.kind, "").split():
        bounds = zip(BOUNDS[check.kind], (getattr(check, side) for side in ("min", "max")), strict=True)
        options = {key: str(at) if isinstance(at, date) else at for key, at in bounds if at is not None}
        if all(abs(at) < float("inf") for at in options.values() if isinstance(at, float)):
            first.setdefault("logicalTypeOptions", {}).update(options)
            return name
    return None


def _quality_rule(contract: Contract, check: Check) -> tuple[Keys, str]:
    """Make a check's quality rule, with the column that it belongs to if there is just one."""
    columns = check.named_columns()
    column = columns[0] if len(columns) == 1 else ""
    only_warns = check.fail_above is None and check.warn_above is not None
    limit = (check.warn_above or None) if only_warns else check.fail_above
    in_percent = isinstance(limit, str)
    highest = float(limit[:-1]) if isinstance(limit, str) else limit
    bound: Keys = {"mustBe": 0} if limit is None else {"mustBeLessOrEqualTo": highest}
    rule: Keys | None = None
    if _is_portable(contract, check):
        if rule := _library_rule(check, column):
            rule |= bound | ({"unit": "percent"} if in_percent else {})
        elif query := _counting_query(contract, check, in_percent):
            rule = {"type": "sql", "query": query, **bound}
        elif isinstance(check, Measure) and not limit:
            rule = _measure_rule(contract, check)
    if not rule:
        return {"type": "custom", "engine": ENGINE, "implementation": stated_settings(check)}, ""
    rule["severity"] = "warning" if only_warns else "error"
    dimension = _OUR_DIMENSIONS.get(check.dimension) if "dimension" in stated_settings(check) else None
    stated = {"dimension": dimension, "description": check.description}
    return rule | {key: value for key, value in stated.items() if value}, column


def _library_rule(check: Check, column: str) -> Keys | None:
    match check:
        case Check(where=str()) | Check(nulls="fail"):
            return None
        case checks.NotNull() if column:
            return {"metric": "nullValues"}
        case checks.AcceptedValues():
            return {"metric": "invalidValues", "arguments": {"validValues": check.values}}
        case checks.Pattern():
            return {"metric": "invalidValues", "arguments": {"pattern": f"^(?:{check.pattern})$"}}
        case checks.Unique() if column:
            return {"metric": "duplicateValues"}
        case checks.Unique():
            return {"metric": "duplicateValues", "arguments": {"properties": check.named_columns()}}
        case checks.NoDuplicateRows():
            return {"metric": "duplicateValues"}
    return None


def _counting_query(contract: Contract, check: Check, in_percent: bool) -> str | None:
    """Write the SQL that counts a check's failing rows."""
    if isinstance(check, checks.Query) and not (
        check.where or in_percent or _is_per_partition(contract, check)
    ):
        return QUERY_SQL.format(query=enclosed(check.query.strip().rstrip(";"))[1:-1])
    if isinstance(check, checks.Expect):
        expect = check.expect.strip().rstrip(";")
    elif isinstance(check, EachColumn):
        expect = " AND ".join(f"{ident(column)} {check.test}" for column in check.columns)
    elif isinstance(check, ColumnCheck) and check.kind not in ("outlier", "time"):
        types = {name: column.duckdb_type for name, column in contract.columns.items()}
        expect = check.holds(Scope("", types, contract.now()))
    else:
        return None
    expect = f"coalesce({enclosed(expect)}, false)" if check.nulls == "fail" else enclosed(expect)[1:-1]
    query = ROWS_SQL.format(function="100.0 * avg" if in_percent else "sum", expect=expect)
    return f"{query} WHERE {check.where}" if check.where else query


def _is_per_partition(contract: Contract, check: Check) -> bool:
    return bool(contract.time_column) and getattr(check, "scope", None) == "day"


def _measure_rule(contract: Contract, check: Measure) -> Keys | None:
    if check.by or check.where or check.kind == "row_count_ratio" or _is_per_partition(contract, check):
        return None
    rule: Keys = {"type": "sql", "query": f"SELECT {check.aggregate()} FROM {{object}}"}
    rule = {"metric": "rowCount"} if check.kind == "row_count" else rule
    if check.max is None:
        return rule | {"mustBeGreaterOrEqualTo": check.min}
    if check.min is None:
        return rule | {"mustBeLessOrEqualTo": check.max}
    if check.min == check.max:
        return rule | {"mustBe": check.min}
    # Our bounds are included, and those of mustBeBetween are not.
    if check.kind == "row_count":
        return rule | {"mustBeBetween": [math.ceil(check.min) - 1, math.floor(check.max) + 1]}
    is_outside = f"{check.aggregate()} NOT BETWEEN {check.min} AND {check.max}"
    query = f"SELECT CASE WHEN {is_outside} THEN 1 ELSE 0 END FROM {{object}}"
    return {"type": "sql", "query": query, "mustBe": 0}
