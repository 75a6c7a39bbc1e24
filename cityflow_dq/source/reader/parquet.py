"""A Parquet file as a table, read in place."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from duckdb.sqltypes import DuckDBPyType

from cityflow_dq import sql
from cityflow_dq.checks.shape import MAX_DECIMAL_DIGITS
from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader.header import Nesting, name_key, refuse_too_wide, spellings
from cityflow_dq.source.reader.table import ROW, Field, Refusal, Table
from cityflow_dq.source.rows import SchemaFindings

_UNSUPPORTED = "support|implemented|MAP_KEY_VALUE|Int96 timestamp is out of range"


def open_parquet(
    con: sql.Connection, path: Path, layout: Layout, findings: SchemaFindings, names: list[str] | None = None
) -> Table:
    """`names` take the place of the file's own."""
    _refuse_truncated(path)
    file, nesting = sql.path_literal(path.absolute()), Nesting(layout)
    leaves = list(_schema(con, file))
    names = names or [path[0] for path, _, _ in leaves if len(path) == 1]
    refuse_too_wide(len(names))
    _note_lossy_types(leaves, layout, findings)
    _note_counted_types(con, file, layout, findings)
    # Parquet statistics leave NaN out, and DuckDB trusts them unless it is told otherwise.
    scan = f"read_parquet({file}, hive_partitioning = false, can_have_nan = true)"
    stored = enumerate(zip(names, con.sql(f"FROM {scan}").types, strict=True))
    columns = [each for i, (name, of) in stored for each in _opened(name.strip(), f"c{i}", of, nesting)]
    fields = [Field(position, name, of) for position, (name, _, of) in enumerate(columns)]
    values = ", ".join(
        f"{value} AS {field.sql}" for field, (_, value, _) in zip(fields, columns, strict=True)
    )
    aliases = ", ".join(f"c{i}" for i in range(len(names)))
    relation = f"(SELECT {values}, file_row_number + 1 AS {ROW} FROM {scan} AS file({aliases}))"
    # Some writers leave the footer's own count at 0.
    groups = f"SELECT DISTINCT row_group_id, row_group_num_rows AS size FROM parquet_metadata({file})"
    return Table(relation, fields, sql.scalar(con, f"SELECT coalesce(sum(size), 0) FROM ({groups})"))


def parquet_problem(error: Exception) -> str:
    """Say why DuckDB could not read a Parquet file."""
    cause = re.sub(r"""(['"])/.*?\1""", "it", sql.first_line(error))[:200]
    if re.search(_UNSUPPORTED, cause):
        return (
            f"The Parquet file uses something that DuckDB does not support ({cause}). Write it without that."
        )
    return f"The Parquet file is damaged ({cause}). Copy or download it again."


def _refuse_truncated(path: Path) -> None:
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(size - 4)
        if size < 12 or file.read() != b"PAR1":
            raise Refusal("The file is truncated: its Parquet footer is missing. Copy or download it again.")


def _schema(con: sql.Connection, file: str) -> Iterator[tuple[list[str], str | None, int | None]]:
    """Each element's path, physical type and precision. `read_parquet` changes an empty or repeated name."""
    _root, *elements = con.execute(
        f"SELECT name, num_children, type, precision FROM parquet_schema({file})"
    ).fetchall()
    parents: list[list[str]] = []  # one for each element still to come in an open group
    for name, children, physical, precision in elements:
        path = [*(parents.pop() if parents else []), name]
        parents += [path] * (children or 0)
        yield path, physical, precision


def _note_lossy_types(
    leaves: list[tuple[list[str], str | None, int | None]], layout: Layout, findings: SchemaFindings
) -> None:
    wanted = spellings(layout)
    for path, physical, precision in leaves:
        if not (name := wanted.get(name_key(".".join(path)))):
            continue
        if physical == "INT96" and not layout.reading.timezone:
            findings.warnings.append(
                f"Column {name} is INT96, which has no zone, and was read as time in {layout.timezone}. "
                "Set `reading.timezone`; Spark writes it in UTC."
            )
        if (precision or 0) > MAX_DECIMAL_DIGITS:
            is_exact = layout.columns[name].type.startswith("decimal")
            (findings.problems if is_exact else findings.warnings).append(
                f"Column {name} is a decimal of {precision} digits, and DuckDB keeps only about 16 of one with over "
                f"{MAX_DECIMAL_DIGITS}. Export it narrower or as text, and give it the `type` decimal(P,S)."
            )


def _note_counted_types(con: sql.Connection, file: str, layout: Layout, findings: SchemaFindings) -> None:
    """Warn of pandas' durations and periods, which Parquet holds as bare counts of their unit."""
    described = con.execute(f"""
        SELECT field ->> 'name', field ->> 'numpy_type' AS of
        FROM (SELECT unnest(try(decode(value)::JSON) -> '$.columns[*]') AS field
              FROM parquet_kv_metadata({file}) WHERE key = 'pandas')
        WHERE regexp_matches(of, '^(timedelta|period|duration)')""")
    wanted = spellings(layout)
    for stored, of in described.fetchall():
        if name := wanted.get(name_key(stored or "")):
            findings.warnings.append(
                f"Column {name} is pandas' {of}, and was read as a count of that unit. "
                "Export it as a number, a date or text."
            )


def _opened(name: str, value: str, of: DuckDBPyType, nesting: Nesting) -> Iterator[tuple[str, str, str]]:
    """A column's name, SQL and type, and its members' if the layout names any of them."""
    below = nesting.declared_below(name)
    if not below or of.id != "struct" or nesting.type_of(name):
        yield name, value, str(of)
    if below and of.id == "struct":
        for key, its_type in of.children:
            members = _opened(f"{name}.{key}", f"{value}[{sql.literal(key)}]", its_type, nesting)  # type: ignore[arg-type]
            yield from (each for each in members if nesting.type_of(each[0]) or not nesting.type_of(name))
    elif of.id in ("map", "null") or str(of) == "JSON":
        for path in below:
            pointer = sql.literal("/" + path[len(name) + 1 :].replace("/", "~1").replace(".", "/"))
            yield path, f"(to_json({value}) ->> {pointer})", "VARCHAR"
