"""Read a file of the Open Data Contract Standard, version 3.

Each key is taken out of the document as it is carried over, so whatever remains is what was left out.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import Any

from cityflow_dq.authoring.convert.odcs_delivery import (
    SERVER_KEYS,
    place_on,
    production_server,
    take_delay_days,
    take_owners,
)
from cityflow_dq.authoring.convert.odcs_rules import ENGINE, PhysicalNames, check_of, whole_match
from cityflow_dq.authoring.tables import Keys, LeftOut, Table, column_type, dataset_name, list_of
from cityflow_dq.checks.base import KINDS
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.contract.parts import identifier
from cityflow_dq.sql import ident, names_in

BOUNDS = {
    "range": ("minimum", "maximum"),
    "length": ("minLength", "maxLength"),
    "list_size": ("minItems", "maxItems"),
}
_TYPES = {"string": "text", "object": "json", "map": "json", "array": "json", "vector": "number_list"}
_TYPES |= {same: same for same in ("integer", "number", "boolean", "date", "timestamp")}
_FORMATS = {"uuid": r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "email": r"[^@\s]+@[^@\s]+"}
Targets = dict[str, tuple[str, str]]  # each way to refer to a property, with its table and column


def required_keys(name: str) -> Keys:
    """Make up the keys that the standard requires and our contracts lack."""
    return {"id": name, "name": name, "version": "1.0.0", "status": "active"}


def read_odcs(document: Keys, folder: Path) -> tuple[list[Table], list[str]]:
    """Return the document's tables, and what was left out of the document as a whole."""
    document = _copy_without_anchors(document)
    objects = document.pop("schema", None) or []
    targets: Targets = {}
    tables: list[Table] = []
    names: dict[str, PhysicalNames] = {}
    for element in objects:
        tables.append(Table(dataset_name(str(element["name"]), [table.name for table in tables])))
        names[tables[-1].name] = _physical_names(element, tables[-1].name)
        for column, path in _property_paths(element, "", f"schema/{element.get('id', element['name'])}"):
            targets[path] = targets[f"{element['name']}.{column}"] = (tables[-1].name, column)
            targets.setdefault(f"{element.get('physicalName')}.{column}", targets[path])
            targets.setdefault(f"{element['name']}.{path.rpartition('/')[2]}", targets[path])  # by its id
    for table, element in zip(tables, objects, strict=True):
        _ObjectReader(table, element, targets, names).read(document, folder, is_only_table=len(tables) == 1)
    unread = _unread_keys(document, "apiVersion", "kind")
    return tables, [f"{key}: {_summary(value)}" for key, value in unread.items()]


def _physical_names(element: Keys, name: str) -> PhysicalNames:
    properties = [each for each in element.get("properties") or [] if each.get("physicalName")]
    columns = {str(each["physicalName"]): str(each["name"]) for each in properties}
    renamed = {theirs: ours for theirs, ours in columns.items() if theirs.lower() != ours.lower()}
    names = [str(element[key]) for key in ("physicalName", "name") if element.get(key)]
    return PhysicalNames(name, names, renamed)


def _copy_without_anchors(value: Any) -> Any:
    """Copy a document so that removing a key from one use of a YAML anchor leaves the others."""
    if isinstance(value, dict):
        return {str(key): _copy_without_anchors(each) for key, each in value.items()}
    return [_copy_without_anchors(each) for each in value] if isinstance(value, list) else value


def _property_paths(element: Keys, prefix: str, path: str) -> Iterator[tuple[str, str]]:
    """Yield the dotted name and the reference path of each property, including nested ones."""
    for each in element.get("properties") or []:
        own = f"{path}/properties/{each.get('id', each['name'])}"
        yield f"{prefix}{each['name']}", own
        yield from _property_paths(each, f"{prefix}{each['name']}.", own)


def _unread_keys(element: Keys, *ignored: str) -> Keys:
    """Find the keys that were not carried over, and that have a value."""
    left = {key: _unread_keys(value) if isinstance(value, dict) else value for key, value in element.items()}

    def is_set(key: str, value: Any) -> bool:
        is_default = value is False or (key.endswith("Position") and value == -1)
        return not is_default and value not in (None, "", [], {})

    return {key: value for key, value in left.items() if key not in ignored and is_set(key, value)}


def _summary(value: Any) -> str:
    """Summarise a mapping by its keys, or a list by its entries' names."""
    if isinstance(value, dict):
        nested = (
            f"{key} ({_summary(each)})" if isinstance(each, dict) else str(key) for key, each in value.items()
        )
        return ", ".join(nested)
    if isinstance(value, list):  # an entry's first key other than its id is what people know it by
        names = (
            next(iter(_unread_keys(each, "id").values()), "") if isinstance(each, dict) else each
            for each in value
        )
        return ", ".join(map(str, names))
    return str(value)


def _restored(read: Keys, saved: Keys) -> Keys:
    """Apply what our export saved in its custom property, except to keys that someone has since edited.

    `keep` holds the contract's own values, and `instead_of` what reading the standard's keys gave at the time.
    """
    keep, instead_of = saved.get("keep", {}), saved.get("instead_of", {})
    edited = {key for key, value in instead_of.items() if read.get(key) != value}
    if edited and "kind" in instead_of:  # it was written as SQL, and that SQL is now the check
        common = KINDS[read["kind"]].model_fields.keys() & RowCheck.model_fields.keys() - {"where", "nulls"}
        return {key: value for key, value in keep.items() if key in common - edited} | read
    standing = {key: value for key, value in read.items() if key in edited or key not in instead_of}
    return {key: value for key, value in keep.items() if key not in edited} | standing


class _ObjectReader:
    """Fills a table from one of the schema's objects."""

    def __init__(
        self, table: Table, element: Keys, targets: Targets, names: dict[str, PhysicalNames]
    ) -> None:
        self.table, self.element, self.targets = table, element, targets
        self.names = names[table.name].table
        others = [each for name, each in names.items() if name != table.name]
        self.tables_in_sql = [replace(names[table.name], sql_name="this"), *others]
        del element["name"]
        custom = element.pop("customProperties", None) or []
        self.saved: Keys = next((each["value"] for each in custom if each["property"] == ENGINE), {})
        element["customProperties"] = [each for each in custom if each["property"] != ENGINE]
        self.primary_key: dict[str, int] = {}

    def read(self, document: Keys, folder: Path, is_only_table: bool) -> None:
        table, element = self.table, self.element
        about = document.get("description") if is_only_table and not element.get("description") else None
        table.keys["description"] = about.pop("purpose", "") if about else element.pop("description", "")
        for each in element.pop("properties", None) or []:
            self._read_property(each, "", parent_is_required=True)
        if key_columns := sorted(self.primary_key, key=self.primary_key.__getitem__):
            table.add_check("primary_key", {"kind": "primary_key", "columns": key_columns})
        self._read_rules(element, None)
        self._read_relationships(element, None)
        self._read_delivery(document, folder, is_only_table)
        if left := _unread_keys(element, "logicalType", "id", "physicalName"):
            table.leave_out("", _summary(left))
        if self.saved:  # it is our own export, so the keys that it made up are not worth a mention
            for key, value in required_keys(table.name).items():
                if document.get(key) == value:
                    del document[key]
        else:
            table.judge_keys_across_partitions()
            table.keep_text_as_it_is()
        self._restore()

    def _read_property(self, element: Keys, prefix: str, parent_is_required: bool) -> None:
        table, name = self.table, f"{prefix}{element.pop('name')}"
        physical = element.pop("physicalName", None) if not prefix else None
        is_required = parent_is_required and element.pop("required", False)
        children = element.pop("properties", None) or []
        options = element.get("logicalTypeOptions") or {}
        type_ = "json" if children else self._read_type(element, name)
        if name in table.columns:
            table.leave_out(name, "the type and description of an earlier property of this name")
        column = table.add_column(
            name,
            type=type_,
            required=False if prefix and not is_required else None,
            aliases=[physical] if physical and physical.lower() != name.lower() else [],
            description=element.pop("description", None),
        )
        if is_required and column in self.saved.get("not_nullable", ()):
            table.columns[column]["nullable"] = False
        elif is_required:
            table.add_check(f"{column}_not_null", {"kind": "not_null", "columns": [column]})
        self._read_constraints(element, options, column, type_)
        self._read_rules(element, column)
        self._read_relationships(element, column)
        for child in children:
            if child["name"] in options.get("required", ()):
                child["required"] = True
                options["required"].remove(child["name"])
            self._read_property(child, f"{name}.", is_required)
        if left := _unread_keys(element, "id", *(["logicalType", "physicalType"] if children else [])):
            table.leave_out(name, _summary(left))

    def _read_constraints(self, element: Keys, options: Keys, column: str, type_: str) -> None:
        """Read what a property's own keys say of its values."""
        table = self.table
        if element.pop("unique", False):
            table.add_check(f"{column}_unique", {"kind": "unique", "columns": [column]})
        if element.pop("primaryKey", False):
            self.primary_key[column] = element.pop("primaryKeyPosition", None) or 0
        may_be_time_column = type_ in ("date", "timestamp") and "time_column" not in table.keys
        if may_be_time_column and element.pop("partitioned", False):
            table.keys["time_column"] = column
            element.pop("partitionKeyPosition", None)
        zone = options.get("defaultTimezone")
        if zone and table.keys.setdefault("timezone", zone) == zone:  # a contract has only one
            del options["defaultTimezone"]
        if members := element.get("enum"):
            values = [value for each in members if (value := each.pop("value")) is not None]
            table.add_check(
                f"{column}_accepted_values", {"kind": "accepted_values", "column": column, "values": values}
            )
            element["enum"] = list(filter(None, members))
        for suffix, check in _option_checks(options, column, type_):
            table.add_check(f"{column}_{suffix}", check)

    def _read_type(self, element: Keys, name: str) -> str:
        logical, physical = element.pop("logicalType", None), str(element.get("physicalType") or "")
        ours, by_physical = _TYPES.get(logical), column_type(physical)
        format_ = str((element.get("logicalTypeOptions") or {}).get("format"))
        if logical == "array" and (items := element.get("items")) and not items.get("properties"):
            ours = list_of(self._read_type(items, name))
        elif ours == "date" and (by_physical == "timestamp" or "HH" in format_):
            ours = "timestamp"  # ODCS 3.0 has no timestamp type
        elif logical == "object" and physical:  # it may be XML or bytes
            ours = by_physical
        elif ours in (None, "number") and str(by_physical).startswith("decimal"):
            ours, physical = by_physical, ""
        # A size, as in VARCHAR(20), is not carried over, so such a type stays and is reported as left out.
        if not re.search(r"\(\d", physical) and (by_physical or not physical):
            element.pop("physicalType", None)
        if not (ours or by_physical):
            self.table.leave_out(
                name, f"its type ({logical or physical or 'not given'}), so it is read as text"
            )
        return ours or by_physical or "text"

    def _read_rules(self, element: Keys, column: str | None) -> None:
        """Add the checks for an object's or a property's quality rules."""
        table = self.table
        for number, rule in enumerate(element.pop("quality", None) or [], 1):
            subject = rule.get("metric") or rule.get("rule") or f"rule_{number}"
            name = str(rule.pop("id", None) or rule.pop("name", None) or f"{column or table.name}_{subject}")
            try:
                check = check_of(rule, column, self.tables_in_sql)
            except LeftOut as why:
                about = f" ({rule['description'].strip()})" if rule.get("description") else ""
                table.leave_out(name, f"{why}{about}")
            else:
                tables = dict.fromkeys(each for each, _ in self.targets.values())
                table.add_check(name, check, reads=names_in(check.get("query", ""), tables))
                if left := _unread_keys(rule):
                    table.leave_out(name, _summary(left))

    def _read_relationships(self, element: Keys, column: str | None) -> None:
        table = self.table
        for relationship in element.pop("relationships", None) or []:
            ours = [column] if column else [name for _, name in self._resolve(relationship.pop("from"))]
            to = relationship.pop("to")
            others, theirs = zip(*self._resolve(to), strict=True)
            name = f"{'_'.join(ours)}_in_{others[0]}"
            if len(set(others)) > 1 or len(ours) != len(theirs) or not others[0]:
                reason = f"its relationship to {_summary(to)}, which is not one key of a table here"
                table.leave_out(".".join(ours), reason)
                continue
            table.add_check(name, table.foreign_key(ours, others[0], list(theirs)), reads=others[:1])
            if left := _unread_keys(relationship, "type", "id"):
                table.leave_out(name, _summary(left))

    def _resolve(self, references: str | list[str]) -> list[tuple[str, str]]:
        """Find each reference's table and column. A table that is not in the file may be a saved lookup."""
        found = []
        for reference in [references] if isinstance(references, str) else references:
            table, _, column = reference.partition(".")
            is_lookup = table in self.saved.get("contract", {}).get("keep", {}).get("lookups", ())
            target = self.targets.get(reference.lstrip("#/"), ("", column or table))
            found.append((table, column) if is_lookup else target)
        return found

    def _read_delivery(self, document: Keys, folder: Path, is_only_table: bool) -> None:
        """Read who owns the table, when it is due, and where it is."""
        table = self.table
        table.keys["owners"] = take_owners(document, is_only_table)
        days = take_delay_days(document, self.names, is_only_table) if "time_column" in table.keys else None
        if days is not None:
            table.keys["source"] = {"expected_delay_days": days}
        if server := production_server(document.get("servers") or []):
            table.place = place_on(server, self.names[0], folder, is_only_table)
        if server and table.place and is_only_table:
            document["servers"].remove(server)
            if left := _unread_keys(server, *SERVER_KEYS):
                table.leave_out("", f"its server's {_summary(left)}")

    def _restore(self) -> None:
        """Complete the table with what `convert --to odcs` saved because the standard cannot express it."""
        table, saved = self.table, self.saved
        source = _restored(table.keys.pop("source", {}), saved.get("source", {}))
        read = {key: value for key, value in table.keys.items() if value}
        table.keys = _restored(read, saved.get("contract", {})) | {"source": source}
        table.columns = {
            name: _restored(each, saved.get("columns", {}).get(name, {}))
            for name, each in table.columns.items()
        }
        checks = {}
        for name, each in saved.get("checks", {}).items():
            if (check := table.checks.pop(each.get("read_as", name), None)) is not None:
                checks[name] = _restored(check, each)
            elif "keep" in each:
                table.leave_out(
                    name, f"its saved {', '.join(each['keep'])}, since the file no longer has the rule"
                )
        table.checks = checks | {identifier(name, checks): check for name, check in table.checks.items()}


def _option_checks(options: Keys, column: str, type_: str) -> Iterator[tuple[str, Keys]]:
    """Make checks of a property's logicalTypeOptions, each with the end of its name."""

    def bound(key: str) -> Any:
        value = options.pop(key)
        if isinstance(value, str) and type_ in ("date", "timestamp"):
            with suppress(ValueError):  # the check is then left out, with the reason
                return date.fromisoformat(value) if len(value) <= 10 else datetime.fromisoformat(value)
        return value

    for side, op in (("minimum", ">"), ("maximum", "<")):
        if options.get(key := f"exclusive{side.title()}") is True:  # as in 3.0, where it qualifies the bound
            options[key] = options.pop(side, None)
        if options.get(key) is not None and options[key] is not False:
            yield f"exclusive_{side}", {"kind": "compare", "column": column, "op": op, "value": bound(key)}
    for kind, keys in BOUNDS.items():
        sides = zip(("min", "max"), keys, strict=True)
        if bounds := {ours: bound(key) for ours, key in sides if key in options}:
            yield kind, {"kind": kind, "column": column, **bounds}
    if pattern := options.pop("pattern", None):
        yield "pattern", {"kind": "pattern", "column": column, "pattern": whole_match(pattern)}
    if options.get("format") in _FORMATS:
        yield "format", {"kind": "pattern", "column": column, "pattern": _FORMATS[options.pop("format")]}
    if step := options.pop("multipleOf", None):
        yield "multiple", {"expect": f"{ident(column)}::DECIMAL(38,12) % {float(step):.12f} = 0"}
    if type_.endswith("_list") and options.pop("uniqueItems", False):
        yield "unique_items", {"expect": f"list_unique({ident(column)}) = list_count({ident(column)})"}
    if size := options.pop("dimensions", None):
        yield "dimensions", {"kind": "list_size", "column": column, "min": size, "max": size}
