"""The query that gives a table the layout's columns and types, and the verdict on those types."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from cityflow_dq import sql
from cityflow_dq.checks.shape import type_name
from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader import numbers, times, values
from cityflow_dq.source.reader.header import Match
from cityflow_dq.source.reader.table import BROKEN, ROW, TEXT, Field, Refusal, Table, shown
from cityflow_dq.source.reader.values import Conventions, Conversion
from cityflow_dq.source.rows import Part, SchemaFindings

MIN_UNUSABLE_VALUES = 20


def settle_conventions(
    con: sql.Connection,
    table: Table,
    match: Match,
    layout: Layout,
    file: Part,
    findings: SchemaFindings,
) -> Conventions:
    def declared(found: str, *wanted: str) -> dict[str, Field]:
        fields = match.declared.items()
        return {name: f for name, f in fields if f.type == found and layout.columns[name].type in wanted}

    decimal: numbers.DecimalMark = "point"
    order: times.DateOrder = "month_first"
    try:
        figures = list(declared(TEXT, "integer", "number").values())
        decimal = layout.reading.decimal or numbers.settle_decimal_mark(con, table, figures, findings.notes)
    except Refusal as refusal:
        findings.problems.append(str(refusal))
    surveys = times.survey_times(con, table, declared(TEXT, "date", "timestamp"))
    try:
        order = times.settle_date_order(surveys, file, layout, findings.notes)
    except Refusal as refusal:
        findings.problems.append(str(refusal))
    converts = layout.reading.offsets == "convert"
    zoned = [name for name in declared(TEXT, "timestamp") if surveys[name].has_offsets]
    if zoned := [*zoned, *declared(values.ZONED, "timestamp")]:
        treatment = f"converted to {layout.timezone}" if converts else "taken as wall-clock times"
        findings.notes.append(f"Times with a UTC offset in {', '.join(zoned)} were {treatment}.")
    return Conventions(decimal, order, layout.timezone if converts else None)


def conversions(
    con: sql.Connection,
    table: Table,
    match: Match,
    layout: Layout,
    conventions: Conventions,
    problems: list[str],
) -> dict[str, Conversion]:
    """One for each declared column that the file has in a usable type. A column of nulls has any type."""
    usable = {}
    for name, field in match.declared.items():
        column = layout.columns[name]
        if conversion := values.convert(field.sql, field.type, column.type, conventions):
            usable[name] = conversion
        elif sql.scalar(con, f"SELECT count({field.sql}) FROM {table.relation}"):
            problems.append(
                f"Column {name} has an unusable type: it is {type_name(field.type)[:60]}, and the contract "
                f"wants {column.type}. Correct the export, or the column's type."
            )
        else:
            usable[name] = Conversion(f"NULL::{column.duckdb_type}", "false", can_fail=False)
    return usable


@dataclass(frozen=True)
class Conformer:
    table: Table
    match: Match
    layout: Layout
    conversions: dict[str, Conversion]

    def query(self, file_name: str) -> str:
        """The rows, as `Rows.query` promises them."""
        columns = [
            f"{self._unless_broken(self._value(name), name)} AS {sql.ident(name)}"
            if name in self.conversions
            else f"NULL::{column.duckdb_type} AS {sql.ident(name)}"
            for name, column in self.layout.columns.items()
        ]
        columns += [
            f"{self._unless_broken(self._as_it_came(field), name)} AS {sql.ident(name)}"
            for name, field in self.match.unknown.items()
        ]
        columns += [f"{sql.literal(file_name)} AS {sql.SOURCE_FILE}", f"{ROW} AS {sql.SOURCE_ROW}"]
        columns.append(f"{self._unreadable()} AS {sql.UNREADABLE}")
        converted = "".join(f", {c.value} AS {self._value(name)}" for name, c in self.conversions.items())
        return f"SELECT {', '.join(columns)} FROM (SELECT *{converted} FROM {self.table.relation})"

    def only(self, names: Iterable[str]) -> "Conformer":
        return Conformer(
            self.table, self.match, self.layout, {name: self.conversions[name] for name in names}
        )

    def _value(self, name: str) -> str:
        return f"{self.match.declared[name].sql}_value"

    def _as_it_came(self, field: Field) -> str:
        if field.type == values.UNTYPED:
            return "NULL::VARCHAR"
        if field.type in ("DOUBLE", "FLOAT"):
            return f"{field.sql} + 0::{field.type}"  # turns -0.0 into 0.0
        return values.trimmed(field.sql) if field.type == TEXT else field.sql

    def _unless_broken(self, value: str, name: str) -> str:
        return value if name == self.layout.time_column else self.table.if_whole(value)

    def _unreadable(self) -> str:
        tests, entries = [], []
        for name, conversion in self.conversions.items():
            is_missing = f"{self._value(name)} IS NULL"
            text = f"{self.match.declared[name].sql}::VARCHAR"
            if name == self.layout.time_column or not self.layout.columns[name].nullable:
                test, text = is_missing, f"CASE WHEN {conversion.is_present} THEN {text} ELSE '' END"
            elif conversion.can_fail:
                test = f"CASE WHEN {is_missing} THEN {conversion.is_present} ELSE false END"
            else:
                continue
            tests.append(test)
            entries.append(f"CASE WHEN {test} THEN {_entry(name, text)} END")
        cases = [(f"{BROKEN} IS NOT NULL", _entry(sql.BROKEN_LINE, BROKEN))] if self.table.delimiter else []
        if tests:
            cases.append((" OR ".join(tests), f"concat_ws(',', {', '.join(entries)})"))
        whens = " ".join(f"WHEN {test} THEN '{{' || {members} || '}}'" for test, members in cases)
        return f"CASE {whens} END" if cases else "NULL::VARCHAR"


def _entry(name: str, text: str) -> str:
    return f"{sql.literal(json.dumps(name, ensure_ascii=False) + ':')} || to_json({text})::VARCHAR"


def unreadable_counts(con: sql.Connection, query: str) -> dict[str, tuple[int, str]]:
    """For each column with unreadable text, and for broken lines: how many, and the first."""
    entries = f"unnest(map_entries({sql.UNREADABLE}::JSON::MAP(VARCHAR, VARCHAR)))"
    found = con.execute(f"""
        SELECT entry.key, count(*), arg_min(entry.value, {sql.SOURCE_ROW})
        FROM (SELECT {entries} AS entry, {sql.SOURCE_ROW} FROM ({query}))
        WHERE entry.value <> '' GROUP BY 1 ORDER BY 1""").fetchall()
    return {name: (count, example) for name, count, example in found}


def unusable(con: sql.Connection, query: str, table: Table) -> dict[str, tuple[int, int, str]]:
    """The columns, or lines, of which most are unreadable: how many, out of how many, and the first."""
    found = {}
    for name, (count, example) in unreadable_counts(con, query).items():
        if count >= MIN_UNUSABLE_VALUES:
            readable = f"SELECT count({sql.ident(name)}) FROM ({query})"
            total = table.count if name == sql.BROKEN_LINE else count + sql.scalar(con, readable)
            if count > total / 2:
                found[name] = count, total, example
    return found


def unusable_problems(con: sql.Connection, query: str, table: Table, layout: Layout) -> list[str]:
    """A few bad values cost their rows. When most are bad, the file is not what the contract describes."""
    return [
        f"{count:,} of {total:,} lines are broken, such as {shown(example)}. Each needs the header's "
        "number of fields, paired quotes and a known encoding; see `reading.delimiter`, "
        "`reading.multiline` and `reading.encoding`."
        if name == sql.BROKEN_LINE
        else f"Column {name} has an unusable type: {count:,} of its {total:,} values cannot be read as "
        f"{layout.columns[name].type}, such as {shown(example)}. Correct the export, or the column's type."
        for name, (count, total, example) in unusable(con, query, table).items()
    ]
