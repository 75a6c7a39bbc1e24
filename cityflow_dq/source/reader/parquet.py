"""Read a Parquet file in place."""

import base64
import json
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from duckdb.sqltypes import DuckDBPyType

from cityflow_dq import sql
from cityflow_dq.checks.shape import MAX_DECIMAL_DIGITS
from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader.header import Nesting, name_key, refuse_too_wide, spellings
from cityflow_dq.source.reader.table import ROW, Field, Table
from cityflow_dq.source.rows import SchemaFindings

_ARROW_DURATION = 18  # its number among Arrow's types
_UNSUPPORTED = "support|implemented|MAP_KEY_VALUE|Int96 timestamp is out of range"


def open_parquet(
    con: sql.Connection, path: Path, layout: Layout, findings: SchemaFindings, names: list[str] | None = None
) -> Table:
    """Open the file as a table. `names`, if given, take the place of the file's own."""
    file, nesting = sql.path_literal(path.absolute()), Nesting(layout)
    elements = list(_schema(con, file))
    names = names or [path[0] for path, _, _ in elements if len(path) == 1]
    refuse_too_wide(len(names))
    _check_lossy_types(elements, layout, findings)
    _check_units(con, file, names, layout, findings)
    # Parquet statistics leave NaN out, and DuckDB trusts them unless it is told otherwise.
    scan = f"read_parquet({file}, hive_partitioning = false, can_have_nan = true)"
    stored = enumerate(zip(names, con.sql(f"FROM {scan}").types, strict=True))
    columns = [each for i, (name, of) in stored for each in _with_members(name.strip(), f"c{i}", of, nesting)]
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


def _schema(con: sql.Connection, file: str) -> Iterator[tuple[list[str], str | None, int | None]]:
    """Yield each element's path, physical type and precision. Unlike `read_parquet`, this keeps repeated names."""
    _root, *elements = con.execute(
        f"SELECT name, num_children, type, precision FROM parquet_schema({file})"
    ).fetchall()
    parents: list[list[str]] = []  # one for each element still to come in an open group
    for name, children, physical, precision in elements:
        path = [*(parents.pop() if parents else []), name]
        parents += [path] * (children or 0)
        yield path, physical, precision


def _check_lossy_types(
    elements: list[tuple[list[str], str | None, int | None]], layout: Layout, findings: SchemaFindings
) -> None:
    """Report the declared columns that DuckDB cannot read exactly: INT96 times, and very wide decimals."""
    wanted = spellings(layout)
    for path, physical, precision in elements:
        if not (name := wanted.get(name_key(".".join(path)))):
            continue
        if physical == "INT96" and not layout.reading.timezone:
            (findings.note if layout.timezone == "UTC" else findings.refuse)(
                f"Column {name} is INT96, which has no zone. Set `reading.timezone`; Spark writes it in UTC.",
                key="timezone",
                guess="UTC",
            )
        if (precision or 0) > MAX_DECIMAL_DIGITS:
            (findings.warn if layout.columns[name].type == "number" else findings.refuse)(
                f"Column {name} is a decimal of {precision} digits, and DuckDB keeps only about 16 of one with over "
                f"{MAX_DECIMAL_DIGITS}. Export it narrower or as text, and give it the `type` decimal(P,S)."
            )


def _check_units(
    con: sql.Connection, file: str, names: list[str], layout: Layout, findings: SchemaFindings
) -> None:
    """Refuse a duration or a period, which Parquet holds as a bare count, unless the contract knows its unit."""
    metadata = dict(con.execute(f"SELECT key, value FROM parquet_kv_metadata({file})").fetchall())
    units: dict[str, str] = {}
    with suppress(ValueError, LookupError, TypeError, struct.error):  # the rows are readable without metadata
        if schema := metadata.get(b"ARROW:schema"):
            units |= {names[position]: unit for position, unit in _duration_units(base64.b64decode(schema))}
        for column in json.loads(metadata[b"pandas"])["columns"]:
            if period := re.fullmatch(r"period\[(.+)\]", column["numpy_type"]):
                units[str(column["name"])] = period[1]
    wanted = spellings(layout)
    for stored, unit in units.items():
        if (name := wanted.get(name_key(stored))) and layout.columns[name].unit != unit:
            findings.refuse(
                f"Column {name} is a duration or a period, which the file holds as a count of the unit {unit}. "
                f"Give it `unit: {unit}` to read that count, or export it as a number, a date or text.",
                key="unit",
                guess=unit,
                column=name,
            )


def _duration_units(message: bytes) -> Iterator[tuple[int, str]]:
    """Yield the position and unit of each duration in an Arrow schema, which is a FlatBuffers message."""

    def number(at: int, kind: str = "<i") -> int:
        return int(struct.unpack_from(kind, message, at)[0])

    def member(pointer: int, slot: int) -> int:
        """Find a member of the table that `pointer` leads to, or give 0 if it has its default."""
        table = pointer + number(pointer)
        slots, entry = table - number(table), 4 + 2 * slot
        offset = number(slots + entry, "<H") if entry < number(slots, "<H") else 0
        return offset and table + offset

    pointer = member(member(8 if number(0) == -1 else 4, 2), 1)  # Message.header, and then Schema.fields
    fields = pointer + number(pointer)
    for position in range(number(fields)):
        field = fields + 4 * (position + 1)
        if (kind := member(field, 2)) and message[kind] == _ARROW_DURATION:
            unit = member(member(field, 3), 0)
            yield position, ("s", "ms", "us", "ns")[number(unit, "<h")] if unit else "ms"


def _with_members(
    name: str, value: str, of: DuckDBPyType, nesting: Nesting
) -> Iterator[tuple[str, str, str]]:
    """Yield a column's name, SQL and type, and its members' if the layout names any of them."""
    below = nesting.declared_below(name)
    if not below or of.id != "struct" or nesting.type_of(name):
        yield name, value, str(of)
    if below and of.id == "struct":
        for key, its_type in of.children:
            members = _with_members(f"{name}.{key}", f"{value}[{sql.literal(key)}]", its_type, nesting)  # type: ignore[arg-type]
            yield from (each for each in members if nesting.type_of(each[0]) or not nesting.type_of(name))
    elif of.id in ("map", "null") or str(of) == "JSON":
        for path in below:
            pointer = sql.literal("/" + path[len(name) + 1 :].replace("/", "~1").replace(".", "/"))
            yield path, f"(to_json({value}) ->> {pointer})", "VARCHAR"
