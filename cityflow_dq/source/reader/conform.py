"""Write the query that gives a table the layout's columns and types, and refuse a table that does not fit them."""

import json
import re
from dataclasses import dataclass, replace

from cityflow_dq import sql
from cityflow_dq.checks.shape import type_name
from cityflow_dq.contract.columns import NUMERIC_TIME_FORMATS, SOURCE_DAY, Layout, offset_column
from cityflow_dq.source.reader import numbers, times, values
from cityflow_dq.source.reader.header import Match, missing_problem
from cityflow_dq.source.reader.table import BROKEN, CELL_ERROR, POINT, ROW, TEXT, Field, Table, quoted
from cityflow_dq.source.reader.values import Conventions, Conversion, convert_plain, plain_type
from cityflow_dq.source.rows import Part, SchemaFindings
from cityflow_dq.wording import counted

_LOST_DIGITS = f"{sql.INTERNAL_PREFIX}lost_"  # the prefix of the working columns that `_lost_digits` fills
_SCREENED_ROWS = 2048  # of a typed file: a column with no bad value among these is not scanned whole
_MIN_UNUSABLE_VALUES = 20  # fewer unreadable values than this never refuse a file
_SHORTEST_WITH_MICROSECONDS = len("1/1/24 0:00:00.123456")  # only a longer text can have more digits
_CSV_NEEDS = (
    "Each needs the header's number of fields, paired quotes and a known encoding; see `reading.delimiter`, "
    "`reading.quote`, `reading.escape` and `reading.encoding`."
)


@dataclass(frozen=True)
class Conformer:
    """Writes the query that converts a table's fields to the layout's columns."""

    table: Table
    match: Match
    layout: Layout
    conversions: dict[str, Conversion]  # by declared column
    hidden: dict[str, str]  # the SQL of working columns, by name: UTC offsets and lost digits

    def query(self, file_name: str) -> str:
        """Give the query that `Rows.query` describes, with the working columns too."""
        declared = {
            name: self._declared(name) if name in self.conversions else f"NULL::{column.duckdb_type}"
            for name, column in self.layout.columns.items()
        }
        unknown = {name: self.table.if_whole(self._unknown(f)) for name, f in self.match.unknown.items()}
        copied = {SOURCE_DAY: declared[self.layout.day_copy]} if self.layout.day_copy else {}
        origin = {sql.SOURCE_FILE: sql.literal(file_name), sql.SOURCE_ROW: ROW}
        selected = declared | unknown | copied | self.hidden | origin | {sql.UNREADABLE: self._unreadable()}
        columns = ", ".join(f"{value} AS {sql.ident(name)}" for name, value in selected.items())
        converted = [f", {c.value} AS {_value(self.match.declared[n])}" for n, c in self.conversions.items()]
        return f"SELECT {columns} FROM (SELECT *{''.join(converted)} FROM {self.table.relation})"

    def _unknown(self, field: Field) -> str:
        """Select an undeclared column, which keeps the type that the file gave it."""
        if field.type == values.UNTYPED:
            return "NULL::VARCHAR"
        if field.type in values.FLOATS:
            return f"{field.sql} + 0::{field.type}"  # turns -0.0 into 0.0
        return values.trimmed(self._text(field)) if field.type == TEXT else field.sql

    def _text(self, field: Field) -> str:
        return f"ltrim({field.sql}, '{CELL_ERROR}')" if self.table.has_errors else f"{field.sql}::VARCHAR"

    def _is_required(self, name: str) -> str:
        """Give SQL that is true in the rows that the column's `since` applies to."""
        time = self.layout.time_column or ""
        if not (self.layout.is_dated(name) and time in self.conversions):
            return "true"
        return f"{_value(self.match.declared[time])} >= {sql.literal(self.layout.columns[name].since)}"

    @property
    def absent_since(self) -> list[str]:
        """The columns that the file lacks, though they are required from some day on."""
        absent = [name for name in self.layout.columns if name not in self.match.declared]
        return [name for name in absent if self.layout.columns[name].required]

    def _declared(self, name: str) -> str:
        """Select a declared column. A broken record keeps only its time, which decides its partition."""
        value = _value(self.match.declared[name])
        return value if name == self.layout.time_column else self.table.if_whole(value)

    def _unreadable(self) -> str:
        """Give SQL for `unreadable_values`: a JSON object with the text of each value that cannot be read."""
        # By column: SQL that is true where it is unreadable, and SQL for its text.
        faults = {name: (self._is_required(name), "''") for name in self.absent_since}
        for name, conversion in self.conversions.items():
            field = self.match.declared[name]
            is_missing, text = f"{_value(field)} IS NULL", self._text(field)
            if name == self.layout.time_column or not self.layout.columns[name].nullable:
                test, text = is_missing, f"CASE WHEN {conversion.is_present} THEN {text} ELSE '' END"
                if self.layout.is_dated(name):
                    test += f" AND ({conversion.is_present} OR {self._is_required(name)})"
            elif conversion.can_fail:
                test = f"CASE WHEN {is_missing} THEN {conversion.is_present} ELSE false END"
                if field.type == "DOUBLE" and self.layout.columns[name].type == "number":
                    test = f"NOT isfinite({field.sql})"  # the same, but cheaper
            else:
                continue
            faults[name] = test, text
        cases = [(f"{BROKEN} IS NOT NULL", _entry(sql.BROKEN_LINE, BROKEN))] if self.table.is_copy else []
        if faults:
            entries = (
                f"CASE WHEN {test} THEN {_entry(name, text)} END" for name, (test, text) in faults.items()
            )
            cases.append(
                (" OR ".join(test for test, _ in faults.values()), f"concat_ws(',', {', '.join(entries)})")
            )
        whens = " ".join(f"WHEN {test} THEN '{{' || {members} || '}}'" for test, members in cases)
        return f"CASE {whens} END" if cases else "NULL::VARCHAR"


def make_conformer(
    con: sql.Connection, table: Table, match: Match, layout: Layout, file: Part, findings: SchemaFindings
) -> Conformer:
    """Find how the file writes numbers and times, and a conversion for each declared column that it has."""
    table = _without_null_tokens(table, layout.reading.nulls)
    plain = {name: plain_type(table, field, layout.columns[name]) for name, field in match.declared.items()}
    conventions, zoned = _find_conventions(con, table, match, layout, file, findings, plain)
    numeric = {field for name, field in match.declared.items() if _is_numeric(layout, name)}
    table = table.with_points(numeric if conventions.decimal == "comma" else ())
    table = _without_null_numbers(table, numeric, layout.reading.nulls, conventions.decimal)
    in_utc = replace(conventions, zones=replace(conventions.zones, target="UTC"))
    conversions, hidden = {}, {}
    for name, field in match.declared.items():
        column = layout.columns[name]
        is_local = field.is_conformed and field.type == "TIMESTAMP"  # it must not change zones again
        quick = (cast := plain[name]) and convert_plain(field.sql, cast, conventions)
        own_conventions = Conventions() if is_local else conventions
        if conversion := quick or values.convert(field.sql, field.type, column, own_conventions):
            if table.has_errors and column.type == "text":  # no other type would accept an error's text
                value = f"if({field.sql} ^@ '{CELL_ERROR}', NULL, {conversion.value})"
                conversion = Conversion(value, conversion.is_present)
            conversions[name] = conversion
            needs_offset = name in zoned and not is_local
            if needs_offset and (utc := values.convert(field.sql, field.type, column, in_utc)):
                hidden[offset_column(name)] = times.repeated_offset(_value(field), utc.value, layout.timezone)
            if not quick and (lost := _lost_digits(field, column.type)):
                hidden[_LOST_DIGITS + name] = table.if_whole(lost)
        elif sql.scalar(con, f"SELECT count({field.sql}) FROM {table.relation}"):
            findings.refuse(
                f"Column {name} has an unusable type: it is {type_name(field.type)[:60]}, and the contract "
                f"wants {column.type}. {_advice(layout, name)}"
            )
        else:  # a column of nulls has any type
            conversions[name] = Conversion(f"NULL::{column.duckdb_type}", "false", can_fail=False)
    return Conformer(table, match, layout, conversions, hidden)


def _lost_digits(field: Field, wanted: str) -> str | None:
    """Give SQL for the digits that a conversion loses, if any: a long number's text, or a time's nanoseconds."""
    text = f"{field.sql}::VARCHAR"
    if wanted == "timestamp" and (field.type == TEXT or field.type.endswith("_NS")):
        beyond = rf"regexp_extract({text}, ':\d\d[.,]\d{{6}}(\d*[1-9])', 1)"
        may_have = (
            f"strlen({text}) > {_SHORTEST_WITH_MICROSECONDS}"
            if field.type == TEXT
            else f"try(epoch_ns({field.sql})) % 1000 <> 0"
        )
        return f"CASE WHEN {may_have} THEN nullif({beyond}, '') END"
    if field.type.removesuffix("[]") in ("DOUBLE", "FLOAT", "INTEGER", values.UNTYPED):
        return None
    if wanted == "number_list":
        items = f"regexp_extract_all({text}, '[\\d.]+(?:[eE][-+]?\\d+)?')"
        is_lost = numbers.loses_digits("item", "TRY_CAST(item AS DOUBLE)")
        return f"if({_value(field)} IS NULL, NULL, [item FOR item IN {items} IF {is_lost}][1])"
    is_lost = numbers.loses_digits(text, _value(field))
    return f"CASE WHEN {is_lost} THEN {text} END" if wanted == "number" else None


def _without_null_tokens(table: Table, tokens: list[str]) -> Table:
    """Make the values that are among `reading.nulls` null."""
    changes, written = {}, f"{sql.literal([token for token in tokens if token])}::VARCHAR[]"
    for field in table.fields if tokens else ():
        is_token = f"translate(trim({field.sql}::VARCHAR), '{POINT}{CELL_ERROR}', '.') IN {written}"
        if "" in tokens and table.delimiter:  # every other format has a null of its own
            is_token += f" OR {field.sql} = ''"
        changes[field] = f"CASE WHEN {is_token} THEN NULL ELSE {field.sql} END"
    return table.with_values(changes)


def _without_null_numbers(
    table: Table, numeric: set[Field], tokens: list[str], mark: numbers.DecimalMark
) -> Table:
    """Make a number null if it equals a token, however it is spelt: -999 stands for -999.0 too."""
    written = [token.replace(",", ".") if mark == "comma" else token for token in tokens]
    if not any(re.search(r"(?i)\d|nan|inf", token) for token in written):
        return table
    changes = {}
    for field in table.fields:
        if (field in numeric and field.type == TEXT) or type_name(field.type) in ("integer", "number"):
            text = f"{field.sql}::VARCHAR"
            number = numbers.number(text, mark) if field.type == TEXT else f"{text}::DOUBLE"
            is_exact = f"({numbers.loses_digits(text, 'figure')}) IS NOT true"
            is_token = f"figure IN TRY_CAST({sql.literal(written)} AS DOUBLE[]) AND {is_exact}"
            changes[field] = f"if({numbers.once('figure', number, is_token)}, NULL, {field.sql})"
    return table.with_values(changes)


def _is_numeric(layout: Layout, name: str) -> bool:
    column = layout.columns[name]
    return type_name(column.duckdb_type) in ("integer", "number") or column.format in NUMERIC_TIME_FORMATS


def _find_conventions(
    con: sql.Connection,
    table: Table,
    match: Match,
    layout: Layout,
    file: Part,
    findings: SchemaFindings,
    plain: dict[str, str | None],
) -> tuple[Conventions, list[str]]:
    """Find the file's conventions, and the time columns that need a UTC offset for when the clocks go back."""
    columns = layout.columns
    texts = {name: field for name, field in match.declared.items() if field.type == TEXT}
    numeric = [field for name, field in texts.items() if _is_numeric(layout, name)]
    mark = layout.reading.decimal or numbers.find_decimal_mark(con, table, numeric, findings)
    text_times = {
        name: field
        for name, field in texts.items()
        if columns[name].type in ("date", "timestamp") and not (columns[name].format or plain[name])
    }
    surveys = times.survey_times(con, table, text_times)
    order = times.find_date_order(surveys, file, layout, findings)
    zones = times.Zones.of(layout)
    stamps = {name: field for name, field in match.declared.items() if columns[name].type == "timestamp"}
    zoned = [
        name
        for name, field in stamps.items()
        if field.type in values.ZONED_TYPES
        or values.ZONED_FORMAT.search(columns[name].format or "")
        or plain[name] == "TIMESTAMPTZ"
        or (name in surveys and surveys[name].has_offsets)
    ]
    if zoned:
        how = f"converted to {layout.timezone}" if zones.converts_offsets else "taken as wall-clock times"
        findings.note(f"Times with a UTC offset in {', '.join(zoned)} were {how}.")
    converted = list(stamps) if zones.assumed else zoned if zones.converts_offsets else []
    return Conventions(mark, order, zones), [] if layout.timezone == "UTC" else converted


def _value(field: Field) -> str:
    """Name the column that holds a field's converted value."""
    return f"{field.sql}_value"


def _advice(layout: Layout, name: str) -> str:
    is_time = layout.columns[name].type in ("date", "timestamp")
    return f"Correct the export, or the column's type{' or `format`' if is_time else ''}."


def _entry(name: str, text: str) -> str:
    return f"{sql.literal(json.dumps(name, ensure_ascii=False) + ':')} || to_json({text})::VARCHAR"


def _unreadable_counts(con: sql.Connection, query: str) -> dict[str, tuple[int, str]]:
    """Count the unreadable texts of each column, and the broken lines, and give the first of each."""
    entries = f"unnest(map_entries({sql.UNREADABLE}::JSON::MAP(VARCHAR, VARCHAR)))"
    found = con.execute(f"""
        SELECT entry.key, count(*), arg_min(entry.value, {sql.SOURCE_ROW})
        FROM (SELECT {entries} AS entry, {sql.SOURCE_ROW} FROM ({query}))
        WHERE entry.value <> '' GROUP BY 1 ORDER BY 1""").fetchall()
    return {name: (count, example) for name, count, example in found}


def _suspect_columns(con: sql.Connection, conformer: Conformer) -> Conformer:
    """Keep the columns that are worth a full scan: those stored as another type, or with a bad value near the top."""
    head = replace(conformer.table, relation=f"(FROM {conformer.table.relation} LIMIT {_SCREENED_ROWS})")
    bad_in_head = _unreadable_counts(con, replace(conformer, table=head, hidden={}).query(""))
    suspects = {}
    for name, conversion in conformer.conversions.items():
        is_converted = type_name(conformer.match.declared[name].type) != conformer.layout.columns[name].type
        if conversion.can_fail and (is_converted or name in bad_in_head):
            suspects[name] = conversion
    return replace(conformer, conversions=suspects, hidden={})


def refuse_unusable(
    con: sql.Connection, converted: str | None, conformer: Conformer, findings: SchemaFindings
) -> None:
    """Refuse a file in which most of a column is unreadable. `converted` reads its rows, if they were written."""
    table, layout = conformer.table, conformer.layout
    if table.count < _MIN_UNUSABLE_VALUES:
        return
    scanned = conformer if converted else _suspect_columns(con, conformer)
    if not scanned.conversions:
        return
    query = converted or scanned.query("")
    for name, (count, example) in _unreadable_counts(con, query).items():
        if count < _MIN_UNUSABLE_VALUES:
            continue
        if name == sql.BROKEN_LINE:
            if count > table.count / 2:
                needs = _CSV_NEEDS if table.delimiter else "Each must be one JSON object, with no key twice."
                findings.refuse(
                    f"{count:,} of {table.count:,} lines are broken, such as {quoted(example)}. {needs}"
                )
        elif count > (readable := sql.scalar(con, f"SELECT count({sql.ident(name)}) FROM ({query})")):
            findings.refuse(
                f"Column {name} has an unusable type: {count:,} of its {count + readable:,} values cannot be "
                f"read as {layout.columns[name].type}, such as {quoted(example, name)}. {_advice(layout, name)}"
            )


def check_since(con: sql.Connection, query: str, conformer: Conformer, findings: SchemaFindings) -> None:
    """Refuse a file that lacks a column which all its rows need. Warn if only its later rows do."""
    layout = conformer.layout
    for name in conformer.absent_since:
        since, time = layout.columns[name].since, sql.ident(layout.time_column or "")
        counts = f"count({time}) FILTER ({time} >= {sql.literal(since)}), count({time})"
        needing, with_time = sql.one_row(con, f"SELECT {counts} FROM ({query})")
        if needing and needing == with_time:
            findings.refuse(missing_problem([name], list(conformer.match.unknown.values()), layout))
        elif needing:
            findings.warn(
                f"Column {name} is missing, so its {counted(needing, 'row')} from {since} on cannot be read."
            )


def without_working_columns(
    con: sql.Connection, query: str, conformer: Conformer, findings: SchemaFindings
) -> str:
    """Report the digits that values lost, and drop the hidden columns that no later step needs."""
    if not (hidden := list(conformer.hidden)):
        return query
    examples = sql.one_row(
        con, f"SELECT {', '.join(f'min({sql.ident(name)})' for name in hidden)} FROM ({query})"
    )
    needless = []
    for name, example in zip(hidden, examples, strict=True):
        if name.startswith(_LOST_DIGITS) and example:
            _report_lost_digits(con, query, conformer.layout, name.removeprefix(_LOST_DIGITS), findings)
        if name.startswith(_LOST_DIGITS) or example is None:
            needless.append(name)
    return f"SELECT * EXCLUDE ({sql.idents(needless)}) FROM ({query})" if needless else query


def _report_lost_digits(
    con: sql.Connection, query: str, layout: Layout, name: str, findings: SchemaFindings
) -> None:
    """Refuse a number whose whole part changed. Warn of a rounded fraction, and of times that became equal."""
    value, lost = sql.ident(name), sql.ident(_LOST_DIGITS + name)
    if layout.columns[name].type == "timestamp":
        merged = f"SELECT {value} FROM ({query}) GROUP BY 1 HAVING count(DISTINCT coalesce({lost}, '')) > 1"
        if first := sql.scalar(con, f"SELECT min({value}) FROM ({merged})"):
            findings.warn(
                f"Column {name} keeps only microseconds, so different times became {quoted(str(first), name)}. "
                "To tell them apart, give it the `type` text."
            )
        return
    is_large = f"abs(TRY_CAST({lost} AS DOUBLE)) >= {values.EXACT_IN_DOUBLE} AND {lost} NOT ILIKE '%e%'"
    large, example = sql.one_row(con, f"SELECT min({lost}) FILTER ({is_large}), min({lost}) FROM ({query})")
    (findings.refuse if large else findings.warn)(
        f"Column {name} lost digits as a number, as in {quoted(large or example, name)}. "
        "Give it the `type` decimal(P,S), integer or text."
    )
