"""Read the tables of a dbt manifest, with checks that count what `dbt test` counts."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cityflow_dq.authoring.convert.tables import Keys, LeftOut, Table, column_type
from cityflow_dq.contract.parts import identifier
from cityflow_dq.sql import (
    BOOKKEEPING,
    Connection,
    column_types,
    connect,
    ident,
    literal,
    path_literal,
    scalar,
)

# dbt counts these tests' values or groups, where our own kinds would count rows.
_QUERIES = {
    "unique": "SELECT {column} FROM {rows} WHERE {column} IS NOT NULL GROUP BY ALL HAVING count(*) > 1",
    "accepted_values": "SELECT DISTINCT {column} FROM {rows} WHERE {column} NOT IN ({values})",
    "not_accepted_values": "SELECT DISTINCT {column} FROM {rows} WHERE {column} IN ({values})",
    "unique_combination_of_columns": "SELECT {combination} FROM {rows} GROUP BY ALL HAVING count(*) > 1",
    "at_least_one": "SELECT {groups}count({column}) AS found FROM {rows} GROUP BY ALL HAVING found = 0",
    "not_constant": "SELECT {groups}count(DISTINCT {column}) AS found FROM {rows} GROUP BY ALL HAVING found = 1",
    "not_null_proportion": "SELECT {groups}count({column}) / count(*) AS found FROM {rows} GROUP BY ALL"
    " HAVING count(*) > 0 AND found NOT BETWEEN {at_least} AND {at_most}",
    "recency": "SELECT {groups}max({field}) AS latest FROM {rows} GROUP BY ALL"
    " HAVING latest < current_localtimestamp() - INTERVAL {interval} {datepart}",
    "equal_rowcount": "FROM range(abs((SELECT count(*) FROM {rows}) - (SELECT count(*) FROM {other})))",
    "relationships_where": "SELECT {column} FROM {rows} WHERE {column} IS NOT NULL AND ({from_condition})"
    " AND {column} NOT IN (SELECT {field} FROM {other} WHERE {field} IS NOT NULL AND ({to_condition}))",
}
_DEFAULTS = {"at_most": 1, "from_condition": "true", "to_condition": "true"}
_REFERENCE = r"(?:ref|source)\(([^)]*)\)"
# How SQL shows the type of a column, which stands at §, when dbt does not give it.
_USES = {
    "timestamp": r"§ *([<>=]+|between) *(date |timestamp )?('\d{4}-\d\d-\d\d|current_|now\b|getdate)|§\) as latest",
    "text": r"§ *(([<>=!]+|(not )?in *\() *'|(not )?i?like)",
    "boolean": r"§ *(=|is( not)?|(not )?in *\() *'?(true|false)|(^|\b(and|or|not) )§ *($|and\b|or\b)",
    "number": r"§ *([-+*/%<>](?!>)|(=|!=|<>|(not )?in *\() *-?\d|between)|([-+*/%]|(?<!<)[<>]=?) *§",
}


def read_dbt(manifest: Keys, folder: Path) -> tuple[list[Table], list[str]]:
    """Return a table for each model, seed, snapshot and source, and what was left out besides."""
    nodes = manifest["nodes"] | manifest.get("sources", {})
    catalog = json.loads(file.read_bytes()) if (file := folder / "catalog.json").is_file() else {}
    tables: dict[str, Table] = {}
    for key, node in sorted(nodes.items()):
        if node["resource_type"] in ("model", "seed", "snapshot", "source"):
            name = node["name"] + (f"_v{node['version']}" if node.get("version") else "")
            taken = [table.name for table in tables.values()]
            name = f"{node['source_name']}_{name}" if name in taken and "source_name" in node else name
            built = (catalog.get("nodes", {}) | catalog.get("sources", {})).get(key, {}).get("columns", {})
            tables[key] = _table(Table(identifier(name, taken)), node, built, folder.absolute().parent)
    left_out = [f"{node['name']}: it is a unit test" for node in manifest.get("unit_tests", {}).values()]
    disabled = [node for versions in (manifest.get("disabled") or {}).values() for node in versions]
    left_out += [f"{node['name']}: it is disabled" for node in disabled]
    for test in (node for _, node in sorted(nodes.items()) if node["resource_type"] == "test"):
        try:
            _add_test(
                test, {key: (nodes[key], tables[key]) for key in test["depends_on"]["nodes"] if key in tables}
            )
        except LeftOut as why:
            left_out.append(f"{test['name']}: {why}")
    by_name = {table.name: table for table in tables.values()}
    with connect() as con:
        for table in by_name.values():
            _settle_types(con, table, by_name)
    return list(tables.values()), left_out


def _table(table: Table, node: Keys, built: Keys, project: Path) -> Table:
    """Declare the columns, typed by the catalog, the manifest, or else a seed's own file."""
    types = {column["name"]: column["type"] for column in built.values()}
    if node["resource_type"] == "seed" and (file := project / node["original_file_path"]).is_file():
        table.place = file
        with connect() as con:
            types = types or column_types(
                con, f"read_csv({path_literal(file)}, header = true, sample_size = -1)"
            )
    declared = {column["name"].strip('"`').lower(): column for column in node.get("columns", {}).values()}
    stated = {name: each["data_type"] for name, each in declared.items() if each.get("data_type")}
    stated |= {name.lower(): of for name, of in (node["config"].get("column_types") or {}).items()}
    table.keys["description"] = node.get("description", "").strip()
    spellings = {name: each["name"].strip('"`') for name, each in declared.items()} | {
        n.lower(): n for n in types
    }
    for lowered, name in spellings.items():
        theirs, about = stated.get(lowered) or types.get(name), declared.get(lowered, {})
        table.add_column(
            name, type=theirs and (column_type(theirs) or "text"), description=about.get("description")
        )
        if theirs and not column_type(theirs):
            table.leave_out(name, f"its type ({theirs}), so it is read as text")
    if node.get("constraints") or any(column.get("constraints") for column in declared.values()):
        table.leave_out("", "its constraints, which the warehouse enforces")
    if any(
        (limit or {}).get("count")
        for limit in (node.get("freshness") or {}).values()
        if isinstance(limit, dict)
    ):
        table.leave_out("", "its freshness; give the contract a time_column and source.expected_delay_days")
    return table


def _referred(sql: str, used: dict[str, tuple[Keys, Table]]) -> Table:
    """Find the table that a call of ref() or source() means."""
    words = (
        re.findall(r"""(?<!=)['"]([^'",]+)['"]""", call[1]) if (call := re.search(_REFERENCE, sql)) else []
    )
    for node, table in used.values():
        if words[-1:] == [node["name"]] and node.get("source_name") == (
            words[0] if "source(" in sql else None
        ):
            return table
    raise LeftOut("it is on no table of the project")


def _add_test(test: Keys, used: dict[str, tuple[Keys, Table]]) -> None:
    config, generic = test["config"], test.get("test_metadata")
    if generic:
        arguments = generic["kwargs"] | generic["kwargs"].get("arguments", {})
        table = (
            used[test["attached_node"]][1]
            if test.get("attached_node") in used
            else _referred(arguments["model"], used)
        )
        to = arguments.get("to") or arguments.get("compare_model")
        others = [_referred(to, used)] if to else []
        if generic.get("namespace") not in (None, "dbt", "dbt_utils"):
            raise LeftOut(f"{generic['namespace']}.{generic['name']} is not a test that we know")
        check = _generic(generic["name"], arguments, config.get("where") or "", table, (*others, table)[0])
    else:
        code = re.sub(r"\{\{\s*config\(.*?\)\s*\}\}|\{#.*?#\}", "", test["raw_code"], flags=re.DOTALL)
        table, others = _referred(code, used), [each for _, each in used.values()]
        query = re.sub(
            rf"\{{\{{\s*{_REFERENCE}\s*\}}\}}", lambda call: _called(_referred(call[0], used), table), code
        )
        check = {"query": query.strip()}
    if re.search(r"\{[{%]", json.dumps(list(check.values()))):
        raise LeftOut("its SQL has Jinja")
    if config.get("limit") or config.get("fail_calc", "count(*)") not in (
        "count(*)",
        "sum(coalesce(diff_count, 0))",
    ):
        table.leave_out(test["name"], "its limit or fail_calc; every failing row is counted")
    limits = {"warn_above": _above(config.get("warn_if", "!= 0"))}
    if config.get("severity", "error").lower() == "error":
        limits["fail_above"] = _above(config.get("error_if", "!= 0"))
        limits = {key: at for key, at in limits.items() if key == "fail_above" or at < limits["fail_above"]}
    description = {"description": test["description"]} if test.get("description") else {}
    table.add_check(test["name"], check | limits | description, reads=[other.name for other in others])


def _called(table: Table, judged: Table) -> str:
    return "this" if table is judged else ident(table.name)


def _above(condition: str) -> int:
    found = re.fullmatch(r"(?:!=|<>)0|>(\d+)|>=([1-9]\d*)", str(condition).replace(" ", ""))
    if not found:
        raise LeftOut(f"its condition ({condition}) is not an upper limit")
    return int(found[2]) - 1 if found[2] else int(found[1] or 0)


def _column(table: Table, written: str) -> str | None:
    """Find the column that a test names, declaring it if dbt has not. An expression is no column."""
    if not (found := re.fullmatch(r'["`]([^"`]+)["`]|([^\W\d]\w*)', written.strip())):
        return None
    name = found[1] or found[2]
    known = (each for each in table.columns if each.lower() in (name.lower(), f"own_{name.lower()}"))
    return next(known, None) or table.add_column(name)


def _generic(kind: str, arguments: Keys, where: str, table: Table, other: Table) -> Keys:
    written = arguments.get("column_name") or ""
    name = _column(table, written)
    column, only = ident(name) if name else written, {"where": where} if where else {}
    if kind == "not_null":
        return ({"kind": kind, "column": name} if name else {"expect": f"({column}) IS NOT NULL"}) | only
    if kind == "relationships" and name and (field := _column(other, arguments["field"])):
        return table.foreign_key([name], other.name, [field], where)
    if kind == "expression_is_true":
        return {"expect": f"{column} {arguments['expression']}".strip(), **only}
    if kind == "not_empty_string":
        return {
            "expect": f"{'trim' if arguments.get('trim_whitespace', True) else ''}({column}) != ''",
            **only,
        }
    if kind == "accepted_range":
        equal = "=" if arguments.get("inclusive", True) else ""
        sides = {">": arguments.get("min_value"), "<": arguments.get("max_value")}
        return {
            "expect": " AND ".join(
                f"{column} {op}{equal} {at}" for op, at in sides.items() if at is not None
            ),
            **only,
        }
    if kind not in _QUERIES or (kind == "equal_rowcount" and arguments.get("group_by_columns")):
        raise LeftOut(f"{kind} is not a test that we know")
    if field := arguments.get("field"):
        _column(other, field)
    quoted = arguments.get("quote", True)
    values = (
        literal(str(each)) if quoted and not isinstance(each, bool) else str(each)
        for each in arguments.get("values", ())
    )
    query = _QUERIES[kind].format_map(
        _DEFAULTS | arguments | {
            "column": column,
            "rows": f"(FROM this WHERE {where})" if where else "this",
            "other": _called(other, table),
            "values": ", ".join(values),
            "combination": ", ".join(arguments.get("combination_of_columns", ())),
            "groups": "".join(f"{each}, " for each in arguments.get("group_by_columns", ())),
        }
    )  # fmt: skip
    return {"query": query} | ({"dimension": "uniqueness"} if kind.startswith("unique") else {})


def _settle_types(con: Connection, table: Table, tables: dict[str, Table]) -> None:
    """Declare the columns that the tests' SQL reads, and give a type to each that has none."""
    texts = []
    for name, check in table.checks.items():
        for key in (key for key in ("where", "expect", "query") if key in check):
            if not table.reads[name] or key != "query":
                for column in _columns_in(con, check[key] if key == "query" else f"SELECT {check[key]}"):
                    _column(table, ident(column))
            for reserved in (each for each in BOOKKEEPING if f"own_{each}" in table.columns):
                check[key] = re.sub(rf"(?<!')\b{reserved}\b", f"own_{reserved}", check[key])
            texts.append(check[key].lower())
    guessed = [name for name, column in table.columns.items() if "type" not in column]
    for name in guessed:
        mention = rf'"?\b{re.escape(name.lower())}\b"?'
        used = [re.sub(mention, "§", sql) for sql in texts]
        type_ = next((of for of, use in _USES.items() if any(re.search(use, sql) for sql in used)), "text")
        if type_ == "number" and re.search(r"(_at|_on|date|time|_ts)$", name.lower()):
            type_ = "timestamp"
        table.columns[name] = {"type": _type_of_match(table, name, tables) or type_, **table.columns[name]}
    # dbt tells " a" from "a". An empty field is how a CSV file spells null.
    table.keys["reading"] = {"nulls": [""]}
    for declared in table.columns.values():
        if declared["type"] == "text":
            declared["trim"] = False
    if guessed:
        types = ", ".join(f"{name} ({table.columns[name]['type']})" for name in guessed)
        table.leave_out("", f"dbt gives no type for {types}. Check these, or run `dbt docs generate` first")


def _type_of_match(table: Table, column: str, tables: dict[str, Table]) -> Any:
    """Find the type of a column at the other end of a foreign key, since the two must compare."""
    for child in tables.values():
        for check in (check for check in child.checks.values() if "lookup" in check):
            ends = {(child.name, check["columns"][0]), (check["lookup"], check["references"][0])}
            for name, other in ends - {(table.name, column)} if (table.name, column) in ends else ():
                if type_ := tables[name].columns[other].get("type"):
                    return type_
    return None


def _columns_in(con: Connection, query: str) -> Iterator[str]:
    """List the names that a query reads and does not itself define, by DuckDB's parser."""
    query = re.sub(r"(?i)(date_?(?:diff|add)\()\s*\w+", r"\g<1>0", query)  # a unit of time is no column
    tree = scalar(con, f"SELECT json_serialize_sql({literal(query)})")
    defined = {"current_date", "current_timestamp", *re.findall(r'"alias":"([^"]*)"', tree.lower())}
    for names in re.findall(r'"column_names":(\[.*?"\])', tree):
        if (name := json.loads(names)[-1]).lower() not in defined:
            yield name
