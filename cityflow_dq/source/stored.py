"""Read a build's stored raw rows under today's contract, for when their files are gone."""

from dataclasses import replace
from itertools import product
from pathlib import Path

from cityflow_dq import sql
from cityflow_dq.contract.columns import SOURCE_DAY, Layout, offset_column
from cityflow_dq.source.read import conform_table
from cityflow_dq.source.reader import values
from cityflow_dq.source.reader.header import name_key, spellings
from cityflow_dq.source.reader.numbers import MARKS, once
from cityflow_dq.source.reader.table import ROW, Field, Table, scratch_file
from cityflow_dq.source.reader.times import ORDERS, Zones
from cityflow_dq.source.rows import Part, Rows, SchemaFindings

_STORED = f"{sql.INTERNAL_PREFIX}stored"  # the stored row, as a struct


def read_stored_raw(con: sql.Connection, path: Path, layout: Layout, scratch: Path) -> Rows:
    """Conform stored raw rows to a layout: rename them by its aliases, convert them, and add its new columns.

    Each row keeps its `source_file`, its `source_row` and the text of its unreadable values.
    """
    stored = sql.read_parquet(path)
    types = sql.column_types(con, stored)
    former_names = _former_names(con, stored, types, layout)
    fields = [
        Field(position, name, types[name], is_conformed=True)
        for position, name in enumerate(_data_columns(types, layout, former_names))
    ]
    cells = ", ".join(f"{sql.ident(field.name)} AS {field.sql}" for field in fields)
    relation = f"(SELECT {cells}, row_number() OVER () AS {ROW} FROM {stored})"
    table = Table(relation, fields, sql.scalar(con, f"SELECT count(*) FROM {stored}"))
    # The stored rows already have their dates from the files' names, and have lost their footers.
    columns = {name: column.model_copy(update={"from_": None}) for name, column in layout.columns.items()}
    reading = layout.reading.model_copy(update={"skip_footer": 0})
    layout = replace(layout, columns=columns, reading=reading, may_be_empty=True)
    findings = SchemaFindings()
    rows = conform_table(con, table, Part(path.name, path), layout, findings, scratch)
    findings.hide(layout.sensitive)
    if findings.problems:
        return rows
    conformed = sql.column_types(con, f"({rows.query})")
    query = f"""SELECT {_restored(conformed, types, former_names, layout)} FROM ({rows.query}) AS conformed
        JOIN (SELECT struct_pack(*COLUMNS(*)) AS {_STORED}, row_number() OVER () AS {ROW} FROM {stored})
        ON conformed.{sql.SOURCE_ROW} = {ROW} ORDER BY {ROW}"""
    written = sql.write_parquet(con, query, scratch_file(scratch, ".typed"))
    return replace(rows, query=f"SELECT * FROM {sql.read_parquet(written)}")


def _former_names(con: sql.Connection, stored: str, types: dict[str, str], layout: Layout) -> dict[str, str]:
    """Map each declared column to its stored name. If two stored columns match, the one with more values wins."""
    wanted = spellings(layout)
    found: dict[str, str] = {}
    for former in types:
        if former not in sql.BOOKKEEPING and (name := wanted.get(name_key(former))):
            counts = f"SELECT count({sql.ident(former)}) > count({sql.ident(found.get(name, former))})"
            if name not in found or sql.scalar(con, f"{counts} FROM {stored}"):
                found[name] = former
    return found


def _data_columns(types: dict[str, str], layout: Layout, former_names: dict[str, str]) -> list[str]:
    """List the stored columns that came from the source, without those that a declared column replaces."""
    wanted, has_day = spellings(layout), "day" in map(str.lower, types)
    added = (*sql.BOOKKEEPING, *([SOURCE_DAY] if has_day else []))
    return [
        name
        for name in types
        if name in former_names.values()
        or not (name in added or name.startswith(sql.INTERNAL_PREFIX) or name_key(name) in wanted)
    ]


def _restored(
    conformed: dict[str, str], types: dict[str, str], former_names: dict[str, str], layout: Layout
) -> str:
    """Select the conformed rows with the stored rows' positions, UTC offsets and unreadable text."""
    selected = {name: f"conformed.{sql.ident(name)}" for name in conformed if name not in sql.BOOKKEEPING}
    old, new = (  # the unreadable values, as maps
        f"(coalesce({row}.{sql.UNREADABLE}, '{{}}')::JSON::MAP(VARCHAR, VARCHAR))"
        for row in (_STORED, "conformed")
    )
    is_settled = ["false"]  # tests for an old `entry` that no longer makes its row unreadable
    for name, former in former_names.items():
        column, key = layout.columns[name], sql.literal(former)
        if offset_column(former) in types:
            selected[offset_column(name)] = f"{_STORED}.{sql.ident(offset_column(former))}"
        if types[former] != column.duckdb_type:
            reread = _reread(f"{old}[{key}]", name, layout)
            selected[name] = f"coalesce({selected[name]}, {reread})"
            is_settled.append(f"entry.key = {key} AND {reread} IS NOT NULL")
        if column.nullable and name != layout.time_column:
            is_settled.append(f"entry.key = {key} AND entry.value = ''")
    renames = f"map({sql.literal(list(former_names.values()))}, {sql.literal(list(former_names))})"
    kept = f"""[{{'key': coalesce({renames}[entry.key], entry.key), 'value': entry.value}}
        FOR entry IN map_entries({old}) IF NOT ({" OR ".join(is_settled)})]"""
    # A value that was unreadable is null in the stored row, which is not a new fault.
    known = f"[coalesce({renames}[key], key) FOR key IN map_keys({old})]"
    added = f"""[entry FOR entry IN map_entries({new})
        IF entry.key NOT IN {known} AND NOT map_contains({old}, '{sql.BROKEN_LINE}')]"""
    selected[sql.SOURCE_FILE] = f"{_STORED}.{sql.SOURCE_FILE}"
    selected[sql.SOURCE_ROW] = f"{_STORED}.{sql.SOURCE_ROW}"
    selected[sql.UNREADABLE] = f"nullif(to_json(map_from_entries({kept} || {added}))::VARCHAR, '{{}}')"
    return ", ".join(f"{value} AS {sql.ident(name)}" for name, value in selected.items())


def _reread(text: str, name: str, layout: Layout) -> str:
    """Give SQL that reads once-unreadable text in the column's new type.

    Its file's decimal mark and date order are no longer known, so all that are possible must give one value.
    """
    column, reading = layout.columns[name], layout.reading
    is_time = column.type in ("date", "timestamp")
    marks = [reading.decimal] if reading.decimal else MARKS[:1] if is_time else MARKS
    orders = [reading.date_order] if reading.date_order else ORDERS if is_time else ORDERS[:1]
    readings = ", ".join(
        values.from_text("text", column, values.Conventions(mark, order, Zones.of(layout))).value
        for mark, order in product(marks, orders)
    )
    distinct = once("text", text, f"list_distinct([{readings}])")
    return once("each", distinct, "if(len(each) = 1, each[1], NULL)")
