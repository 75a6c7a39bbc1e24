"""Read the tables of a dbt manifest, with checks that count what `dbt test` counts."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cityflow_dq import sql
from cityflow_dq.authoring.tables import (
    Keys,
    LeftOut,
    Table,
    column_type,
    compares_whole_rows,
    dataset_name,
    enclosed,
    table_address,
)
from cityflow_dq.sql import Connection, ident, literal

CHECK_PREFIX = "dq_"  # in Dagster, dbt's own test already has the name without it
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
    " HAVING latest IS NULL OR latest::{time} < (current_localtimestamp() - INTERVAL {interval} {datepart})::{time}",
    "equal_rowcount": "FROM range(abs((SELECT count(*) FROM {rows}) - (SELECT count(*) FROM {other})))",
    "relationships_where": "SELECT {column} FROM {rows} WHERE {column} IS NOT NULL AND ({from_condition})"
    " AND {column} NOT IN (SELECT {field} FROM {other} WHERE {field} IS NOT NULL AND ({to_condition}))",
}
_DEFAULTS = {"at_most": 1, "from_condition": "true", "to_condition": "true"}
_KNOWN_ARGUMENTS = re.compile(
    "model|arguments|column_name|values|quote|to|field|compare_model|expression|trim_whitespace|inclusive"
    "|(min|max)_value|combination_of_columns|quote_columns|group_by_columns|at_(least|most)|datepart|interval"
    "|ignore_time_component|(from|to)_condition"
)
_COLUMN_NAME = r'["`]([^"`]+)["`]|(?!current_(?:date|timestamp)$)([^\W\d]\w*)'  # quoted, or bare
_REFERENCE = r"\b(ref|source)\s*\(([^)]*)\)"
# When dbt gives no type, these patterns guess it from the tests' SQL. § stands for the column.
_TYPE_HINTS = {
    "timestamp": r"§ *([<>=]+|between) *(date |timestamp )?('\d{4}-\d\d-\d\d|current_|now\b|getdate)|§\) as latest",
    "text": r"§ *(([<>=!]+|(not )?in *\() *'|(not )?i?like)",
    "boolean": r"§ *(=|is( not)?|(not )?in *\() *'?(true|false)|(^|\b(and|or|not) )§ *($|and\b|or\b)",
    "number": r"§ *([-+*/%<>](?!>)|(=|!=|<>|(not )?in *\() *-?\d|between)|([-+*/%]|(?<!<)[<>]=?) *§",
}

# The nodes that a test depends on, by id, each with the table that was made of it.
Dependencies = dict[str, tuple[Keys, Table]]


def read_dbt(manifest: Keys, folder: Path) -> tuple[list[Table], list[str]]:
    """Return a table for each model, seed, snapshot and source, and what was left out besides."""
    nodes = manifest["nodes"] | manifest.get("sources", {})
    catalog = json.loads(file.read_bytes()) if (file := folder / "catalog.json").is_file() else {}
    built = catalog.get("nodes", {}) | catalog.get("sources", {})
    project, adapter = folder.absolute().parent, manifest["metadata"].get("adapter_type")
    tables: dict[str, Table] = {}
    left_out = [f"{node['name']}: it is a unit test" for node in manifest.get("unit_tests", {}).values()]
    for key, node in sorted(nodes.items()):
        if node.get("config", {}).get("materialized") == "ephemeral":
            left_out.append(f"{node['name']}: it is ephemeral, so there is no table to check")
        elif node["resource_type"] in ("model", "seed", "snapshot", "source"):
            name = node["name"] + ("" if node.get("version") is None else f"_v{node['version']}")
            taken = [table.name for table in tables.values()]
            if name in taken and "source_name" in node:
                name = f"{node['source_name']}_{name}"
            table = tables[key] = Table(dataset_name(name, taken), place=_place(node, adapter, project))
            if not table.place and node.get("relation_name"):
                relation = node["relation_name"]
                table.leave_out("", f"its relation, {relation}. Give a `source` that we can read")
            _declare_columns(table, node, built.get(key, {}).get("columns", {}))
    disabled = [node for versions in (manifest.get("disabled") or {}).values() for node in versions]
    left_out += [f"{node['name']}: it is disabled" for node in disabled]
    for test in (node for _, node in sorted(nodes.items()) if node["resource_type"] == "test"):
        try:
            used = [key for key in test["depends_on"]["nodes"] if key in tables]
            _add_test(test, {key: (nodes[key], tables[key]) for key in used})
        except LeftOut as why:
            left_out.append(f"{test['name']}: {why}")
    by_name = {table.name: table for table in tables.values()}
    with sql.connect() as con:
        for table in by_name.values():
            _guess_missing_types(table, _declare_columns_in_sql(con, table), by_name)
            table.keep_text_as_it_is()
    return list(tables.values()), left_out


def _place(node: Keys, adapter: str | None, project: Path) -> Path | str | None:
    """Find a seed's file, or the address of a relation in DuckDB or PostgreSQL."""
    if node["resource_type"] == "seed" and (file := project / node["original_file_path"]).is_file():
        return Path(file)
    name, database = node.get("alias") or node.get("identifier") or node["name"], node.get("database")
    if not database or not (node.get("relation_name") or name).strip('"').endswith(name):
        return None  # such as a source that dbt reads from a file
    if adapter == "duckdb":
        return table_address(f"duckdb://{_duckdb_file(project, database)}", node["schema"], name)
    # A manifest names no server, so PGHOST, PGUSER and PGPASSWORD give it.
    server = f"postgresql:///{quote(database)}"
    return table_address(server, node["schema"], name) if adapter == "postgres" else None


def _duckdb_file(project: Path, database: str) -> Path:
    """Find a database's file in the project's own profiles.yml. dbt names a database after its file."""
    profiles = file.read_text(encoding="utf-8") if (file := project / "profiles.yml").is_file() else ""
    paths = re.findall(rf"""[^\s'"{{,]*(?<![\w-]){re.escape(database)}\.(?:duckdb|ddb|db)\b""", profiles)
    return project / (paths[0] if len(set(paths)) == 1 else f"{database}.duckdb")


def _declare_columns(table: Table, node: Keys, built: Keys) -> None:
    """Declare the columns, with the types in the catalog, the manifest, or a seed's own file."""
    types = {column["name"]: column["type"] for column in built.values()}
    if not types and isinstance(table.place, Path):
        with sql.connect() as con:
            seed = f"read_csv({sql.path_literal(table.place)}, header = true, sample_size = -1)"
            types = sql.column_types(con, seed)
    declared = {column["name"].strip('"`').lower(): column for column in node.get("columns", {}).values()}
    stated = {name: each["data_type"] for name, each in declared.items() if each.get("data_type")}
    stated |= {name.lower(): of for name, of in (node["config"].get("column_types") or {}).items()}
    table.keys["description"] = node.get("description", "").strip()
    spellings = {name.lower(): name for name in types}  # in the table's own order
    spellings |= {name: each["name"].strip('"`') for name, each in declared.items() if name not in spellings}
    for lowered, name in spellings.items():
        sql_type, about = stated.get(lowered) or types.get(name), declared.get(lowered, {})
        our_type = sql_type and (column_type(sql_type) or "text")
        table.add_column(name, type=our_type, description=about.get("description"))
        if sql_type and not column_type(sql_type):
            table.leave_out(name, f"its type ({sql_type}), so it is read as text")
    if node.get("constraints") or any(column.get("constraints") for column in declared.values()):
        table.leave_out("", "its constraints, which the warehouse enforces")
    limits = (node.get("freshness") or {}).values()
    if any(isinstance(limit, dict) and limit.get("count") for limit in limits):
        table.leave_out("", "its freshness; give the contract a time_column and source.expected_delay_days")


def _referenced_table(code: str, used: Dependencies) -> Table:
    """Find the table that the first call of ref() or source() means. A ref without a version means the latest."""
    call = re.search(_REFERENCE, code)
    function, arguments = call.groups() if call else ("", "")
    names, *version = re.split(r"\bv(?:ersion)?\s*=", arguments)
    *owner, name = re.findall(r"""['"]([^'",]+)['"]""", names) or [""]
    for node, table in used.values():
        wanted = version[0].strip("'\" ,\n") if version else str(node.get("latest_version"))
        is_owned = owner in ([], [node.get("source_name") or node.get("package_name")])
        is_right_kind = (function == "source") == ("source_name" in node)
        if is_owned and is_right_kind and (node["name"], str(node.get("version"))) == (name, wanted):
            return table
    raise LeftOut("it is on no table of the project")


def _add_test(test: Keys, used: Dependencies) -> None:
    """Add a check for a test to the table that it tests, or raise LeftOut."""
    config, generic = test["config"], test.get("test_metadata")
    if generic:
        arguments = generic["kwargs"] | generic["kwargs"].get("arguments", {})
        attached = used.get(test.get("attached_node") or "")
        table = attached[1] if attached else _referenced_table(arguments["model"], used)
        to = arguments.get("to") or arguments.get("compare_model")
        others = [_referenced_table(to, used)] if to else []
        if generic.get("namespace") not in (None, "dbt", "dbt_utils"):
            raise LeftOut(f"{generic['namespace']}.{generic['name']} is not a test that we know")
        if unknown := [each for each in arguments if not _KNOWN_ARGUMENTS.fullmatch(each)]:
            raise LeftOut(f"{unknown[0]} is not an argument that we know")
        other = others[0] if others else table
        check = _generic_check(generic["name"], arguments, config.get("where") or "", table, other)
    else:
        code = re.sub(r"\{\{\s*config\(.*?\)\s*\}\}|\{#.*?#\}", "", test["raw_code"], flags=re.DOTALL)
        table, others = _referenced_table(code, used), [each for _, each in used.values()]
        check = {"query": _singular_query(code, table, used)}
    if re.search(r"\{[{%]", json.dumps(list(check.values()))):
        raise LeftOut("its SQL has Jinja")
    counts_rows = config.get("fail_calc", "count(*)") in ("count(*)", "sum(coalesce(diff_count, 0))")
    if config.get("limit") or not counts_rows:
        table.leave_out(test["name"], "its limit or fail_calc; every failing row is counted")
    description = {"description": test["description"]} if test.get("description") else {}
    reads = [other.name for other in others]
    table.add_check(CHECK_PREFIX + test["name"], check | _limits(config) | description, reads)


def _singular_query(code: str, table: Table, used: Dependencies) -> str:
    """Put a table's name in place of each ref() and source() of a singular test."""
    hidden: dict[str, str] = {}  # the tables whose names the test also gives to its own subqueries

    def name(call: re.Match[str]) -> str:
        other = _referenced_table(call[0], used)
        if other is table or not re.search(rf'(?i)\b{other.name}"?\s+as\s*\(', code[: call.start()]):
            return _sql_name(other, table)
        return hidden.setdefault(other.name, f"ref_{other.name}")

    query = re.sub(rf"\{{\{{\s*{_REFERENCE}\s*\}}\}}", name, code).strip().rstrip(";")
    views = ", ".join(f"{alias} AS (FROM {ident(other)})" for other, alias in hidden.items())
    return f"WITH {views} FROM {enclosed(query)}" if views else query


def _sql_name(table: Table, judged: Table) -> str:
    return "this" if table is judged else ident(table.name)


def _limits(config: Keys) -> Keys:
    """Turn a test's severity, `warn_if` and `error_if` into a check's thresholds."""
    warn = _threshold(config.get("warn_if", "!= 0"))
    if config.get("severity", "error").lower() != "error":
        return {"warn_above": warn}
    fail = _threshold(config.get("error_if", "!= 0"))
    return {"warn_above": warn, "fail_above": fail} if warn < fail else {"fail_above": fail}


def _threshold(condition: str) -> int:
    """Turn a `warn_if` or `error_if` into the highest count that passes."""
    found = re.fullmatch(r"(?:!=|<>)0|>(\d+)|>=([1-9]\d*)", str(condition).replace(" ", ""))
    if not found:
        raise LeftOut(f"its condition ({condition}) is not an upper limit")
    return int(found[2]) - 1 if found[2] else int(found[1] or 0)


def _column(table: Table, written: str) -> str | None:
    """Find the column that a test names, declaring it if dbt has not. An expression is no column."""
    if not (found := re.fullmatch(_COLUMN_NAME, written.strip())):
        return None
    name = found[1] or found[2]
    known = (each for each in table.columns if each.lower() in (name.lower(), f"own_{name.lower()}"))
    return next(known, None) or table.add_column(name)


def _generic_check(kind: str, arguments: Keys, where: str, table: Table, other: Table) -> Keys:
    """Make the check for a generic test. `other` is the table that it compares with."""
    written = arguments.get("column_name") or ""
    name = _column(table, written)
    column, condition = ident(name) if name else written, {"where": where} if where else {}
    if kind == "not_null":
        return ({"kind": kind, "column": name} if name else {"expect": f"({column}) IS NOT NULL"}) | condition
    if kind == "relationships" and name and (field := _column(other, arguments["field"])):
        return table.foreign_key([name], other.name, [field], where)
    if kind == "expression_is_true":
        return {"expect": f"{column} {arguments['expression']}".strip(), **condition}
    if kind == "not_empty_string":
        text = f"trim({column})" if arguments.get("trim_whitespace", True) else f"({column})"
        return {"expect": f"{text} != ''", **condition}
    if kind == "accepted_range":
        equal = "=" if arguments.get("inclusive", True) else ""
        sides = {">": arguments.get("min_value"), "<": arguments.get("max_value")}
        bounds = (f"{column} {op}{equal} {at}" for op, at in sides.items() if at is not None)
        return {"expect": " AND ".join(bounds), **condition}
    if kind not in _QUERIES or (kind == "equal_rowcount" and arguments.get("group_by_columns")):
        raise LeftOut(f"{kind} is not a test that we know")
    if field := arguments.get("field"):
        _column(other, field)
    # dbt puts quotes around a value and escapes nothing, so people write O''Brien for O'Brien.
    quoted = arguments.get("quote", True)
    values = (
        literal(re.sub(r"['\\]'", "'", str(each))) if quoted and not isinstance(each, bool) else str(each)
        for each in arguments.get("values", ())
    )
    combination = arguments.get("combination_of_columns", ())
    query = _QUERIES[kind].format_map(
        _DEFAULTS | arguments | {
            "column": column,
            "rows": f"(FROM this WHERE {where})" if where else "this",
            "other": _sql_name(other, table),
            "values": ", ".join(values),
            "combination": ", ".join(map(ident, combination) if arguments.get("quote_columns") else combination),
            "time": "DATE" if arguments.get("ignore_time_component") else "TIMESTAMP",
            "groups": "".join(f"{each}, " for each in arguments.get("group_by_columns", ())),
        }
    )  # fmt: skip
    return {"query": query} | ({"dimension": "uniqueness"} if kind.startswith("unique") else {})


def _declare_columns_in_sql(con: Connection, table: Table) -> list[str]:
    """Declare the columns that the checks' SQL reads, hide our own columns from it, and return it in lower case."""
    texts = []
    for name, check in table.checks.items():
        for key in (key for key in ("where", "expect", "query") if key in check):
            if not table.reads[name] or key != "query":
                for column in _columns_in(con, check[key] if key == "query" else f"SELECT {check[key]}"):
                    _column(table, ident(column))
            for reserved in (each for each in sql.BOOKKEEPING if f"own_{each}" in table.columns):
                check[key] = re.sub(rf"(?<!')\b{reserved}\b", f"own_{reserved}", check[key])
            texts.append(check[key].lower())
        if compares_whole_rows(query := check.get("query", "")):
            ours = sql.idents([sql.SOURCE_FILE, sql.SOURCE_ROW, sql.UNREADABLE])
            check["query"] = f"WITH this AS (SELECT * EXCLUDE ({ours}) FROM this) FROM {enclosed(query)}"
    return texts


def _guess_missing_types(table: Table, texts: list[str], tables: dict[str, Table]) -> None:
    """Give a type to each column that has none, from its foreign keys or from how the SQL `texts` use it."""
    guessed = [name for name, column in table.columns.items() if "type" not in column]
    for name in guessed:
        mention = rf'"?\b{re.escape(name.lower())}\b"?'
        used = [re.sub(mention, "§", text) for text in texts]
        hinted = (of for of, use in _TYPE_HINTS.items() if any(re.search(use, text) for text in used))
        type_ = next(hinted, "text")
        if type_ == "number" and re.search(r"(_at|_on|date|time|_ts)$", name.lower()):
            type_ = "timestamp"
        table.columns[name] = {"type": _foreign_key_type(table, name, tables) or type_, **table.columns[name]}
    if guessed:
        types = ", ".join(f"{name} ({table.columns[name]['type']})" for name in guessed)
        table.leave_out("", f"dbt gives no type for {types}. Check these, or run `dbt docs generate` first")


def _foreign_key_type(table: Table, column: str, tables: dict[str, Table]) -> Any:
    """Find the type of a column at the other end of a foreign key, since the two must compare."""
    for child in tables.values():
        for check in (check for check in child.checks.values() if "lookup" in check):
            ends = {(child.name, check["columns"][0]), (check["lookup"], check["references"][0])}
            if (table.name, column) not in ends:
                continue
            for name, other in ends - {(table.name, column)}:
                if type_ := tables[name].columns[other].get("type"):
                    return type_
    return None


def _columns_in(con: Connection, query: str) -> Iterator[str]:
    """List the names that a query reads and does not itself define, by DuckDB's parser."""
    query = re.sub(r"(?i)(date_?(?:diff|add)\()\s*\w+", r"\g<1>0", query)  # a unit of time is no column
    tree = sql.scalar(con, f"SELECT json_serialize_sql({literal(query)})")
    defined = {"current_date", "current_timestamp", *re.findall(r'"alias":"([^"]*)"', tree.lower())}
    for names in re.findall(r'"column_names":(\[.*?"\])', tree):
        if (name := json.loads(names)[-1]).lower() not in defined:
            yield name
