"""Turn a file or a DataFrame into rows in a layout's columns, or into a list of its problems."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from urllib.parse import unquote

import duckdb

from cityflow_dq import sql
from cityflow_dq.contract.columns import Layout
from cityflow_dq.source import names
from cityflow_dq.source.reader import conform
from cityflow_dq.source.reader.delimited import open_delimited
from cityflow_dq.source.reader.footers import is_like_data, set_footers_aside
from cityflow_dq.source.reader.header import match_columns, name_key, spellings
from cityflow_dq.source.reader.json_records import open_json
from cityflow_dq.source.reader.parquet import open_parquet, parquet_problem
from cityflow_dq.source.reader.records import encoding_of, lines
from cityflow_dq.source.reader.table import (
    BROKEN,
    ROW,
    SMALL_ROWS,
    TEXT,
    Refusal,
    Table,
    quoted,
    scratch_file,
)
from cityflow_dq.source.rows import Part, Rows, SchemaFindings
from cityflow_dq.source.tiny import FILE_NUMBER, TinyFile, records_table
from cityflow_dq.source.unpack import Unpacker, format_of, is_named_parquet
from cityflow_dq.wording import counted, listed

_TRIED_ROWS = 2048  # of a Parquet file, to find an encoding that DuckDB lacks before any later query does
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def read_file(con: sql.Connection, file: Part, layout: Layout, scratch: Path) -> Rows:
    """Read a file of any accepted format into the layout's columns. Bad content is a finding, never an error."""
    unpacker = Unpacker(file, layout, scratch)
    members: list[tuple[str, Rows]] = []
    try:
        with closing(unpacker.files()) as files:
            for member in files:
                rows = _read_member(con, member, layout, scratch, file)
                members.append((member.name.removeprefix(file.name).lstrip("/"), rows))
    except Refusal as refusal:
        return Rows(findings=SchemaFindings(problems=[refusal.finding]))
    rows = members[0][1] if len(members) == 1 else _joined(members)
    if unpacker.skipped:
        rows.findings.note(f"Skipped in the archive, as not data: {listed(unpacker.skipped, 10)}.")
    rows.findings.hide(layout.sensitive)
    return rows


def read_frame(con: sql.Connection, frame: object, layout: Layout, scratch: Path) -> Rows:
    """Read a pandas, Polars or Arrow table likewise. Rows are numbered by position, and pandas' NaN is null."""
    from cityflow_dq.source.reader.frames import write_frame

    file, findings = Part("DataFrame", scratch_file(scratch, ".typed")), SchemaFindings()
    layout = replace(layout, may_be_empty=True)
    try:
        table = open_parquet(con, file.path, layout, findings, write_frame(frame, layout, file.path))
        table = _without_footer(con, replace(table, has_points=True), layout, findings)
        rows = conform_table(con, _with_path_columns(table, {}, layout), file, layout, findings, scratch)
    except Refusal as refusal:
        rows = Rows(findings=SchemaFindings(problems=[refusal.finding]))
    rows.findings.hide(layout.sensitive)
    return rows


def _read_member(con: sql.Connection, file: Part, layout: Layout, scratch: Path, delivered: Part) -> Rows:
    """Read `file`, which is the delivered file or was unpacked from it."""
    findings = SchemaFindings()
    try:
        with open_table(con, file, layout, scratch, findings, delivered) as table:
            named, is_unpacked = replace(file, name=delivered.name), file is not delivered
            return conform_table(con, table, named, layout, findings, scratch, is_unpacked)
    except Refusal as refusal:
        findings.problems.append(refusal.finding)
        return Rows(findings=findings)


@contextmanager
def open_table(
    con: sql.Connection, file: Part, layout: Layout, scratch: Path, findings: SchemaFindings, delivered: Part
) -> Iterator[Table]:
    """Open a file that is not packed. The table lasts as long as the `with` block, unless it is tiny."""
    from_path = _path_values(replace(file, path=delivered.path), layout)
    format_ = format_of(file)
    if format_ == "parquet":
        try:
            table = _after_trial_read(con, open_parquet(con, file.path, layout, findings))
            yield _with_path_columns(_without_footer(con, table, layout, findings), from_path, layout)
        except (duckdb.OutOfMemoryException, duckdb.InterruptException):
            raise
        except duckdb.Error as error:
            if ".typed" in str(error):  # the fault is in writing the converted rows
                raise
            raise Refusal(parquet_problem(error)) from None
        return
    in_file = layout
    if not layout.reading.header:  # the fields are then the columns that the path does not give
        in_file = replace(layout, columns={n: c for n, c in layout.columns.items() if n not in from_path})
    copy, is_kept = scratch_file(scratch, ".txt"), False
    try:
        if format_ == "workbook":
            from cityflow_dq.source.reader.workbook import open_workbook

            table = open_workbook(file.path, in_file, copy, findings)
        else:
            table = _open_text(file, in_file, copy, findings)
        table = _with_path_columns(_without_footer(con, table, layout, findings), from_path, layout)
        is_kept = table.records is not None
        yield table
    except RecursionError:
        raise Refusal("A value is nested too deeply to be read. Export it flatter.") from None
    finally:
        if not is_kept:
            copy.unlink(missing_ok=True)


def hive_values(file: Part) -> dict[str, str | None]:
    """Read the `key=value` folders in the part's name, and those just above the file."""
    above = takewhile(lambda folder: "=" in folder, reversed(file.path.absolute().parent.parts))
    folders = [*reversed(list(above)), *file.name.split("/")[:-1]]
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _path_values(file: Part, layout: Layout) -> dict[str, str | None]:
    """Give the text that the path has for each declared column."""
    wanted = spellings(layout)
    values = {
        wanted[name_key(key)]: text for key, text in hive_values(file).items() if name_key(key) in wanted
    }
    dated = [name for name, column in layout.columns.items() if column.from_]
    # An archive's member has its own date, or else the archive's.
    written = map(names.file_date, [file.name, *reversed(file.name.split("/"))])
    if dated and (day := file.day or next(filter(None, written), None)):
        hour = f"{day} {file.hour or 0:02}:00"
        values |= {name: hour if layout.columns[name].type == "timestamp" else str(day) for name in dated}
    return values


def _with_path_columns(table: Table, values: dict[str, str | None], layout: Layout) -> Table:
    """Add the path's columns that the file lacks. The date in the name outranks a column of the file's own."""
    wanted = spellings(layout)
    own = {wanted.get(name_key(field.name)) for field in table.fields}
    for name, column in layout.columns.items():
        if name in values and (column.from_ or name not in own):
            table = table.with_constant(name, values[name])
        elif column.from_ and column.required and name not in own:
            raise Refusal(
                f"Column {name} has `from: file_date`, but the file's name has no date. "
                "Put one in it, such as 2025-03-01."
            )
    return table


def _after_trial_read(con: sql.Connection, table: Table) -> Table:
    """Read a Parquet file's first rows, so that a fault shows now. A small table keeps its cells."""
    if table.count > SMALL_ROWS:
        con.execute(f"SELECT max(hash(COLUMNS(*))) FROM (FROM {table.relation} LIMIT {_TRIED_ROWS})")
        return table
    rows = con.execute(f"SELECT COLUMNS(*)::VARCHAR FROM {table.relation}").fetchall()
    return replace(table, cells=[[cell or "" for cell in row[:-1]] for row in rows])


def _open_text(file: Part, layout: Layout, copy: Path, findings: SchemaFindings) -> Table:
    """Open a text file as JSON if it begins like JSON, and otherwise as delimited text."""
    encoding = encoding_of(file.path, layout.reading.encoding, findings)
    head = "".join(line[:1000] for line in islice(lines(file.path, encoding, whole=False), 100)).lstrip()
    is_named_json = re.search(r"\.(?:json|jsonl|ndjson)(?:\.gz)?$", file.name, re.IGNORECASE)
    begins_as_json = re.match(r'(?:\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*\[\s*["\d]', head)
    if begins_as_json or (is_named_json and re.search(r"(?m)^\s*[\[{]|\A\Z", head)):
        return open_json(file.path, encoding, layout, copy, findings)
    table = open_delimited(file.path, encoding, layout, copy, findings)
    if is_named_parquet(file) and len(table.fields) == 1:
        raise Refusal("The file is not Parquet, despite its name. Copy or download it again.")
    return table


def conform_table(
    con: sql.Connection,
    table: Table,
    file: Part,
    layout: Layout,
    findings: SchemaFindings,
    scratch: Path,
    is_unpacked: bool = False,
) -> Rows:
    """Give a table the layout's columns and types."""
    if not table.count and not layout.may_be_empty:
        findings.refuse(no_rows_problem(table))
    elif not table.count and not table.fields[0].name:  # an empty JSON array names no columns
        for name in layout.columns.keys() - {field.name for field in table.fields}:
            table = table.with_constant(name, None)
    match = match_columns(con, table, layout, findings)
    if not (match.declared and (table.count or layout.may_be_empty)):
        return Rows("", table.count, findings)
    conformer = conform.make_conformer(con, table, match, layout, file, findings)
    query = whole_query = conformer.query(file.name)
    is_tiny = table.records is not None and not conformer.hidden  # so it is converted later, with others
    texts = [name for name, field in match.declared.items() if field.type == TEXT and not field.is_from_path]
    # A table that is temporary, or has text to parse, is converted once. Any other is read in place.
    is_converted = table.is_copy or is_unpacked or any(layout.columns[name].type != "text" for name in texts)
    if is_converted and not is_tiny:
        typed = sql.write_parquet(con, query, scratch_file(scratch, ".typed"))
        query = f"SELECT * FROM {sql.read_parquet(typed)}"
    conform.refuse_unusable(con, query if is_converted else None, conformer, findings)
    if not findings.problems:
        conform.check_since(con, query, conformer, findings)
        query = conform.without_working_columns(con, query, conformer, findings)
        query = set_footers_aside(con, query, conformer, findings, is_converted)
    tiny = _tiny_file(file, table, conformer) if is_tiny and query == whole_query else None
    return Rows("" if findings.problems else query, table.count, findings, tiny)


def _tiny_file(file: Part, table: Table, conformer: conform.Conformer) -> TinyFile:
    types = {ROW: "BIGINT", BROKEN: TEXT} | {field.sql: TEXT for field in table.fields}
    numbered = replace(conformer, hidden={FILE_NUMBER: FILE_NUMBER}).query("")
    records = (table.records or [])[: table.count]  # without a footer
    return TinyFile(file.name, records, numbered.replace(table.relation, records_table(types)))


def no_rows_problem(table: Table) -> str:
    has = "only a header, and no data rows" if any(field.name for field in table.fields) else "no data rows"
    return f"The file is empty: it has {has}. Export or download it again."


def _without_footer(con: sql.Connection, table: Table, layout: Layout, findings: SchemaFindings) -> Table:
    """Drop the last `reading.skip_footer` rows, and warn if the first of them looks like data."""
    if not (skipped := min(layout.reading.skip_footer or 0, table.count)):
        return table
    count = table.count - skipped
    cells = ", ".join(f"coalesce({field.sql}::VARCHAR, '')" for field in table.fields)
    query = f"SELECT {cells} FROM {table.relation} WHERE {ROW} >= {count} ORDER BY {ROW} LIMIT 6"
    rows = con.execute(query).fetchall()
    footer = rows[1:] if count else rows
    texts = ", ".join(quoted(",".join(row)) for row in footer)
    findings.note(f"Skipped {counted(skipped, 'line')} at the end: {texts}.")
    if count and count + 1 not in table.not_data and is_like_data(footer[0], rows[0]):
        findings.warn(
            f"Row {count + 1:,} was skipped, though it looks like data. Check `reading.skip_footer`."
        )
    return replace(table, relation=f"(FROM {table.relation} WHERE {ROW} <= {count})", count=count)


def _joined(members: list[tuple[str, Rows]]) -> Rows:
    """Join an archive's members into one file's rows. `source_row` counts on from each member to the next."""
    findings, queries, count = SchemaFindings(), [], 0
    for name, rows in members:
        findings.problems += [problem.prefixed(f"In {name}: ") for problem in rows.findings.problems]
        findings.warnings += [warning.prefixed(f"In {name}: ") for warning in rows.findings.warnings]
        findings.notes += [note for note in rows.findings.notes if note not in findings.notes]
        queries.append(
            f"SELECT * REPLACE ({sql.SOURCE_ROW} + {count} AS {sql.SOURCE_ROW}) FROM ({rows.query})"
        )
        count += rows.count
    unknown = (name for _, rows in members for name in rows.findings.unknown_columns)
    findings.unknown_columns = list(dict.fromkeys(unknown))
    absent = [rows.findings.absent_columns for _, rows in members]
    findings.absent_columns = [name for name in absent[0] if all(name in each for each in absent)]
    findings.note(f"Read {len(members):,} files from the archive, in the order of their names.")
    last = sql.idents((sql.SOURCE_FILE, sql.SOURCE_ROW, sql.UNREADABLE))
    query = f"SELECT * EXCLUDE ({last}), {last} FROM ({sql.union_by_name(queries)})"
    return Rows("" if findings.problems else query, count, findings)
