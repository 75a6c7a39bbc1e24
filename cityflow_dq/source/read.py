"""The schema gate: a file or a DataFrame becomes rows in a layout's columns, or a list of its problems."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from cityflow_dq import sql
from cityflow_dq.checks.shape import ColumnType, type_name
from cityflow_dq.contract.columns import Layout
from cityflow_dq.errors import SourceError
from cityflow_dq.source.reader import conform, formats
from cityflow_dq.source.reader.delimited import open_delimited
from cityflow_dq.source.reader.header import match_columns
from cityflow_dq.source.reader.infer import infer_types
from cityflow_dq.source.reader.parquet import open_parquet
from cityflow_dq.source.reader.table import Refusal, Table, scratch_file
from cityflow_dq.source.rows import Part, Rows, SchemaFindings

if TYPE_CHECKING:
    import pandas as pd

_NO_ROWS = "The file is empty: it has only a header, and no data rows. Export or download it again."
_SCREENED_ROWS = 2048


def read_file(con: sql.Connection, file: Part, layout: Layout, scratch: Path) -> Rows:
    """Conform a Parquet or delimited file. Bad content is never an error: it is in the findings."""
    findings = SchemaFindings()
    try:
        with _open(con, file.path, layout, scratch, findings) as table:
            return _gate(con, table, file, layout, scratch, findings)
    except Refusal as refusal:
        findings.problems.append(str(refusal))
        return Rows(findings=findings)


def read_frame(
    con: sql.Connection, frame: pd.DataFrame, layout: Layout, scratch: Path, name: str = "DataFrame"
) -> Rows:
    """Conform a DataFrame, in which NaN, NaT and None are null. Rows are numbered by position."""
    from cityflow_dq.source.reader.frames import open_frame

    try:
        table = open_frame(con, frame, layout, scratch)
        return _gate(con, table, Part(name, Path(name)), layout, scratch, SchemaFindings())
    except Refusal as refusal:
        return Rows(findings=SchemaFindings(problems=[str(refusal)]))


def infer_columns(con: sql.Connection, path: Path, scratch: Path) -> dict[str, ColumnType]:
    """A file's columns and their likely types."""
    layout, findings = Layout({}), SchemaFindings()
    try:
        with _open(con, path, layout, scratch, findings) as table:
            if findings.problems or not table.count:
                raise Refusal(" ".join(findings.problems) or _NO_ROWS)
            return infer_types(con, table, match_columns(con, table, layout, findings).unknown)
    except Refusal as refusal:
        raise SourceError(f"{path} cannot be read. {refusal}") from None


@contextmanager
def _open(
    con: sql.Connection, path: Path, layout: Layout, scratch: Path, findings: SchemaFindings
) -> Iterator[Table]:
    if not path.is_file():
        raise SourceError(f"There is no file at {path}. Check the path.")
    try:
        with path.open("rb") as file:
            head = file.read(5)
    except OSError as error:
        raise Refusal(f"The file cannot be read: {error.strerror}.") from None
    is_named_parquet = path.suffix.lower() in (".parquet", ".pq")
    if head.startswith(formats.PARQUET) and (is_named_parquet or head[4:] < b" "):
        try:
            yield open_parquet(con, path)
        except (duckdb.OutOfMemoryException, duckdb.InterruptException):
            raise
        except duckdb.Error as error:  # nothing is written for Parquet, so the fault is the file's
            cause = sql.first_line(error).replace(str(path.absolute()), path.name)
            raise Refusal(
                f"The Parquet file is damaged ({cause[:200]}). Copy or download it again."
            ) from None
        return
    with open_delimited(con, path, layout, scratch, findings) as table:
        if is_named_parquet and len(table.fields) == 1:
            raise Refusal("The file is not Parquet, despite its name. Copy or download it again.")
        yield table


def _gate(
    con: sql.Connection,
    table: Table,
    file: Part,
    layout: Layout,
    scratch: Path,
    findings: SchemaFindings,
) -> Rows:
    if not table.count:
        findings.problems.append(_NO_ROWS)
    match = match_columns(con, table, layout, findings)
    if not (table.count and match.declared):
        return Rows("", table.count, findings)
    conventions = conform.settle_conventions(con, table, match, layout, file, findings)
    conversions = conform.conversions(con, table, match, layout, conventions, findings.problems)
    conformer = conform.Conformer(table, match, layout, conversions)
    query = conformer.query(file.name)
    if table.delimiter:
        typed = sql.write_parquet(con, query, scratch_file(scratch, ".typed"))
        query = f"SELECT * FROM {sql.read_parquet(typed)}"
        findings.problems += conform.unusable_problems(con, query, table, layout)
    elif (doubtful := _doubtful_columns(con, conformer)).conversions:
        findings.problems += conform.unusable_problems(con, doubtful.query(file.name), table, layout)
    return Rows("" if findings.problems else query, table.count, findings)


def _doubtful_columns(con: sql.Connection, conformer: conform.Conformer) -> conform.Conformer:
    """The typed columns worth a full scan: those stored as another type, or with a bad value near the top."""
    head = f"(FROM {conformer.table.relation} LIMIT {_SCREENED_ROWS})"
    screen = replace(conformer, table=replace(conformer.table, relation=head))
    spotted = conform.unreadable_counts(con, screen.query(""))
    return conformer.only(
        name
        for name, conversion in conformer.conversions.items()
        if conversion.can_fail
        and (
            name in spotted
            or type_name(conformer.match.declared[name].type) != conformer.layout.columns[name].type
        )
    )
