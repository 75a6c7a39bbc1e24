"""Let through only SQL that is one expression or query, and that can write nothing."""

import json
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise

import duckdb

from cityflow_dq.errors import ContractError, UsageError
from cityflow_dq.sql import Connection, first_line, literal, one_row, scalar

# Any other table function is refused, so that one which DuckDB adds later cannot write either.
_READERS = re.compile(
    r"(read|parquet|duckdb|pragma)_\w+|(delta|iceberg|sqlite)_scan|json_(each|tree)|histogram(_values)?|glob|"
    r"range|generate_series|repeat(_row)?|unnest|summary|sniff_csv|query_table|pg_timezone_names|icu_calendar_names"
)
_WRITING_SCALARS = {"write_log", "json_serialize_plan"}  # the second binds the SQL that it is given
_QUERY_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_WRITING_WORDS = {"copy", "insert", "update", "delete", "merge", "truncate"}
_READING_SCALARS = {"current_setting", "getvariable", "getenv"}
_ONLY_READ = "a contract's SQL may only read: "
_NOT_A_QUERY = "it must be one SELECT statement"


def require_read_only(query: str) -> None:
    """Raise UsageError unless this is one query that only reads."""
    try:
        with _parser().cursor() as con:
            fault = next(_faults(con, query), None)
    except duckdb.Error as error:
        raise UsageError(first_line(error)) from None
    if fault:
        raise UsageError(f"The views are read-only: {fault}.")


@lru_cache(maxsize=4096)
def bracket(piece: str) -> str:
    """Enclose a contract's SQL. Raises ContractError unless it is one expression or query that only reads."""
    piece = piece.strip().rstrip(";")
    enclosed = f"({piece}\n)"  # the line break ends a trailing comment
    try:
        with _parser().cursor() as con:
            fault = next(_faults(con, f"SELECT {enclosed}"), None)
            # If it also parses by itself, it cannot have closed the brackets around it.
            is_whole = _parses(con, f"SELECT {piece}") or _parses(con, piece)
    except duckdb.Error as error:
        raise ContractError(first_line(error)) from None
    if fault or not is_whole:
        cause = fault if is_whole else "it must be one expression or query"
        raise ContractError(_ONLY_READ + str(cause))
    return enclosed


def row_condition(condition: str) -> str:
    """Enclose a reviewer's `where`. Raises UsageError unless it is one expression of the row's own values."""
    try:
        enclosed = bracket(condition)
    except ContractError as error:
        cause = str(error).removeprefix(_ONLY_READ)
        raise UsageError(f"`where` must be one SQL condition: {cause}") from None
    with _parser().cursor() as con:
        tree = f"json_serialize_sql({literal(f'SELECT {enclosed}')})"
        kinds, called = one_row(con, f"SELECT {tree} ->> '$..class', {tree} ->> '$..function_name'")
        volatile = _functions(con, "stability = 'VOLATILE'")
    outside = [f"{name}()" for name in called if name.lower() in (*volatile, *_READING_SCALARS)]
    if "SUBQUERY" in kinds or outside:
        used = outside[0] if outside else "a query"
        raise UsageError(f"`where` can read only the row, so it cannot use {used}.")
    return enclosed


@cache
def _parser() -> Connection:
    return duckdb.connect(config={"threads": 1, "enable_external_access": False})


def _functions(con: Connection, condition: str) -> list[str]:
    return list(scalar(con, f"SELECT list(function_name) FROM duckdb_functions() WHERE {condition}"))


def _parses(con: Connection, sql: str) -> bool:
    try:
        return len(con.extract_statements(sql)) == 1
    except duckdb.ParserException:
        return False


def _faults(con: Connection, query: str) -> Iterator[str]:
    """Yield each reason why this is not one query that only reads."""
    kinds = [statement.type for statement in con.extract_statements(query)]
    if kinds == [duckdb.StatementType.SELECT]:
        yield from _faults_in_select(con, query)
    elif kinds == [duckdb.StatementType.MULTI] and _parses(con, f"FROM ({query.strip().rstrip(';')}\n)"):
        yield from _faults_in_pivot(con, query)
    else:
        yield _NOT_A_QUERY


def _faults_in_select(con: Connection, query: str) -> Iterator[str]:
    error, kinds, functions, table_functions = one_row(
        con,
        f"""SELECT tree ->> 'error_message', tree ->> '$..type', tree ->> '$..function_name', tree -> '$..function'
            FROM (SELECT json_serialize_sql({literal(query)}, skip_null := true) AS tree)""",
    )
    if error:
        yield error
    for kind in kinds:
        if kind.endswith("_NODE") and kind not in _QUERY_NODES:  # a WITH clause can hold COPY or DELETE
            yield f"{kind.split('_')[0]} is not allowed"
    yield from (_refused(name) for name in functions if name.lower() in _WRITING_SCALARS)
    for call in map(json.loads, table_functions):
        match call["function_name"].lower(), call.get("arguments"):
            case "query", [{"expression": {"literal": {"kind": "STRING", "text": str(inner)}}}]:
                yield from _faults(con, inner)
            case "query", _:
                yield "query() takes only SQL that is written out"
            case name, _ if not _READERS.fullmatch(name):
                yield _refused(name)


def _faults_in_pivot(con: Connection, query: str) -> Iterator[str]:
    """Judge a PIVOT by its tokens, since DuckDB gives no syntax tree for one that looks up its own columns."""
    table_functions = _functions(con, "function_type LIKE 'table%'")
    refused = {name for name in table_functions if not _READERS.fullmatch(name)} | _WRITING_SCALARS
    text = query.encode()
    spans = pairwise([*duckdb.tokenize(query), (len(text), None)])
    tokens = [
        (text[start:end].decode().strip().lower(), kind)
        for (start, kind), (end, _) in spans
        if kind != duckdb.token_type.comment
    ]
    for (word, kind), (following, _) in pairwise(tokens):
        name = word.strip('"')
        if kind == duckdb.token_type.keyword and word in _WRITING_WORDS:
            yield f"{word.upper()} is not allowed; put a column of that name in double quotes"
        elif following.startswith("(") and (name in refused or kind == duckdb.token_type.string_const):
            yield _refused(name)


def _refused(function: str) -> str:
    return f"{function}() is not one of the functions that only read"
