"""Fingerprints of rows' content, as SQL. Neither uses DuckDB's `hash()`, which may change with its version."""

import hashlib

from cityflow_dq.sql import (
    INTERNAL_PREFIX,
    SOURCE_FILE,
    SOURCE_ROW,
    UNREADABLE,
    Connection,
    column_types,
    ident,
    literal,
)

ROW_ID = f"{INTERNAL_PREFIX}row_id"
_INTEGERS = {"BOOLEAN", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER"}


def content_digest(con: Connection, query: str) -> str:
    """Give an aggregate that sums a hash of each row of `query`, so that the digests of parts add up.

    The order of rows and columns, the rows' positions, and columns that hold only nulls do not change it.
    """
    terms = []
    for name, duckdb_type in _content_columns(con, f"({query})").items():
        family, number = _as_number(name, duckdb_type)
        terms.append(f"coalesce({_scrambled(number, f'{family} {name}')}, 0)")
    while len(terms) > 1:  # in pairs, since DuckDB limits how deep an expression may be
        terms = [f"xor({a}, {b})" for a, b in zip(terms[::2], [*terms[1::2], "0"], strict=False)]
    folded = f"xor({terms[0]} >> 64, {terms[0]} & {2**64 - 1})"
    # Scrambled again, or the sum would stay the same when two rows swap their values of a column.
    return f"coalesce(sum({_scrambled(folded, 'row')} >> 40), 0)"


def with_row_ids(con: Connection, rows: str) -> str:
    """Give a query for a partition's raw rows with their ids, as `ROW_ID`. Further copies of a row end in -2, -3..."""
    copy = f"row_number() OVER (PARTITION BY {ROW_ID} ORDER BY {SOURCE_FILE}, {SOURCE_ROW})"
    return f"""SELECT * REPLACE (concat({ROW_ID}, '-' || nullif({copy}, 1)) AS {ROW_ID})
        FROM (SELECT *, {row_id_sql(con, rows)} AS {ROW_ID} FROM {rows})"""


def row_id_sql(con: Connection, rows: str) -> str:
    """Give SQL for the id of a raw row's content: `r` and 24 hex digits. `rows` is what follows FROM.

    Unreadable text is content. The row's position, its nulls and the order of the columns are not.
    """
    cells = (
        f"{literal(f'{len(name)}:{name}')} || to_json({as_text(name, duckdb_type)})::VARCHAR"
        for name, duckdb_type in sorted(_content_columns(con, rows).items())
    )
    return f"('r' || left(sha256(concat({', '.join(cells)})), 24))"


def _content_columns(con: Connection, rows: str) -> dict[str, str]:
    types = column_types(con, rows)
    return {name: of for name, of in types.items() if name not in (SOURCE_FILE, SOURCE_ROW)}


def _scrambled(number: str, seed: str) -> str:
    """Map 64 bits to 128, one to one, in a way of its own for each seed."""
    bits = hashlib.sha256(seed.encode()).digest()
    factor, mask = int.from_bytes(bits[:7]) | 1, int.from_bytes(bits[7:22])
    return f"xor(({number})::HUGEINT * {factor}, {mask})"


def _as_number(name: str, duckdb_type: str) -> tuple[str, str]:
    """Give a column's family of types, and SQL for 64 bits that stand for its value."""
    cell = ident(name)
    if duckdb_type in _INTEGERS:
        return "integer", cell
    if duckdb_type in ("DOUBLE", "FLOAT"):
        return "number", f"{cell}::DOUBLE::BIT::BIGINT"
    if duckdb_type in ("DATE", "TIMESTAMP"):
        infinite = f"CASE {cell} WHEN 'infinity' THEN {2**63} WHEN '-infinity' THEN {2**63 + 1} END"
        return "time", f"coalesce(epoch_us({cell}), {infinite})"
    text = as_text(name, duckdb_type)
    hashed = f"md5_number({text}) >> 64"
    if duckdb_type != "VARCHAR" or name == UNREADABLE:
        return "text", hashed
    code = f"encode({text})::BIT::BIGINT * 8 + strlen({text})"
    return "text", f"if(strlen({text}) BETWEEN 1 AND 7, {code}, {hashed})"


def as_text(name: str, duckdb_type: str) -> str:
    """Give SQL for text that only this value of the column has."""
    cell = ident(name)
    if name == UNREADABLE:  # its keys follow the order of the columns
        return f"to_json(list_sort(map_entries({cell}::JSON::MAP(VARCHAR, VARCHAR))))::VARCHAR"
    if duckdb_type.endswith("]") or duckdb_type.startswith(("STRUCT", "MAP", "UNION")):
        if "TIME ZONE" in duckdb_type:  # a variant writes its times in UTC, whatever the connection's zone
            return f"if({cell} IS NULL, NULL, to_json({cell}::VARIANT)::VARCHAR)"
        return f"to_json({cell})::VARCHAR"
    if duckdb_type == "TIMESTAMP WITH TIME ZONE":  # its text would follow the connection's zone
        return f"timezone('UTC', {cell})::VARCHAR"
    if duckdb_type == "TIMESTAMPTZ_NS":
        return f"epoch_ns({cell})::VARCHAR"
    return f"{cell}::VARCHAR"
