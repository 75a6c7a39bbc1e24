"""The likely types of a table's columns, with no contract to say."""

from pathlib import Path
from typing import cast

from cityflow_dq import sql
from cityflow_dq.checks.shape import DUCKDB_TYPES, ColumnType, type_name
from cityflow_dq.contract.columns import Column, Layout
from cityflow_dq.source.reader import conform, numbers, values
from cityflow_dq.source.reader.header import Match
from cityflow_dq.source.reader.table import TEXT, Field, Table
from cityflow_dq.source.reader.times import ORDERS
from cityflow_dq.source.reader.values import Conventions
from cityflow_dq.source.rows import Part, SchemaFindings

# Within a family the narrowest type wins, but only if it reads every value that the widest does.
_FAMILIES: tuple[tuple[ColumnType, ...], ...] = (
    ("integer", "number"),
    ("date", "timestamp"),
    ("integer_list", "number_list", "text_list"),
)
_FITTING_SHARE = 0.9
_SAMPLE_VALUES = 2000
_DISTINCT = f"{sql.INTERNAL_PREFIX}distinct_values"


def infer_types(con: sql.Connection, table: Table, fields: dict[str, Field]) -> dict[str, ColumnType]:
    """Parquet keeps its own types. A column that none fits, such as a struct, is left to be unknown."""
    if not table.delimiter:
        return {name: type_ for name, field in fields.items() if (type_ := _own_type(field))}
    with con.cursor() as own:  # its temporary table goes with it
        types = {name: _text_type(own, table, field) for name, field in fields.items()}
    return types | dict.fromkeys(_misfits(con, table, fields, types), "text")


def _misfits(
    con: sql.Connection, table: Table, fields: dict[str, Field], types: dict[str, ColumnType]
) -> list[str]:
    """The columns that the gate would refuse, as their date order or decimal mark is open or at odds."""

    def gate(names: list[str]) -> tuple[conform.Conformer, list[str]]:
        layout = Layout({name: Column(type=types[name]) for name in names})
        match, findings = Match({name: fields[name] for name in names}, {}), SchemaFindings()
        settled = conform.settle_conventions(con, table, match, layout, Part("", Path()), findings)
        conversions = conform.conversions(con, table, match, layout, settled, findings.problems)
        return conform.Conformer(table, match, layout, conversions), findings.problems

    misfits = []
    for family in _FAMILIES[:2]:
        names = [name for name, type_ in types.items() if type_ in family]
        conformer, problems = gate(names)
        if problems:
            conformer, problems = gate([name for name in names if not gate([name])[1]])
        fitting = [] if problems else list(conformer.conversions)
        unusable = conform.unusable(con, conformer.query(""), table) if fitting else {}
        misfits += [name for name in names if name not in fitting or name in unusable]
    return misfits


def _own_type(field: Field) -> ColumnType | None:
    name = type_name(field.type)
    fallback = "text_list" if field.type.endswith("[]") else "text"
    wanted = cast(ColumnType, name if name in DUCKDB_TYPES else fallback)
    return wanted if field.type != "BLOB" and values.convert("x", field.type, wanted, Conventions()) else None


def _text_type(con: sql.Connection, table: Table, field: Field) -> ColumnType:
    distinct = (
        f"SELECT {table.if_whole(field.sql)} AS text, count(*) AS times FROM {table.relation} GROUP BY 1"
    )
    con.execute(f"CREATE OR REPLACE TEMP TABLE {_DISTINCT} AS {distinct}")
    written = f"FROM {_DISTINCT} WHERE {values.is_written('text')}"
    commonest = f"{written} ORDER BY times DESC, text LIMIT {_SAMPLE_VALUES}"
    if sql.scalar(con, f"SELECT bool_and(lower(trim(text)) IN ('true', 'false')) {written}"):
        return "boolean"  # Y and N, or T and F, may as well be codes
    for family in _FAMILIES:
        if _fits(*_count_readable(con, commonest, family[-1:])):
            total, *readable = _count_readable(con, written, family)
            if _fits(total, readable[-1]):
                found = family[readable.index(readable[-1])]
                return _number_type(con, written, found) if "number" in family else found
    return "text"


def _fits(total: int, readable: int) -> bool:
    return readable > 0 and readable >= total * _FITTING_SHARE


def _count_readable(con: sql.Connection, written: str, types: tuple[ColumnType, ...]) -> list[int]:
    """The number of values, then how many of them each type reads under the kindest conventions."""
    marks: tuple[numbers.DecimalMark, ...] = ("point", "comma")
    counts = []
    for type_ in types:
        ways = (
            values.convert("text", TEXT, type_, Conventions(*way)) for way in zip(marks, ORDERS, strict=True)
        )
        sums = {f"sum(times) FILTER (({way.value}) IS NOT NULL)" for way in ways if way}
        counts.append(f"greatest(0, {', '.join(sums)})")
    return list(sql.one_row(con, f"SELECT coalesce(sum(times), 0), {', '.join(counts)} FROM ({written})"))


def _number_type(con: sql.Connection, written: str, found: ColumnType) -> ColumnType:
    """Digits with a leading zero, or too many to hold exactly, are a code; `1.234` may be a fraction."""
    is_code, has_fraction = sql.one_row(
        con,
        rf"""SELECT bool_or(regexp_full_match(text, '\s*(0\d+|\d{{20,}})\s*')),
            bool_or(regexp_full_match(text, '\D*\d*[.]\d*[1-9]\d*\D*')) FROM ({written})""",
    )
    return "text" if is_code else "number" if has_fraction else found
