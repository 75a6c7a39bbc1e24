"""A source file's ledger: its rows by partition, and its strays."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import duckdb

from cityflow_dq.checks.calendar import Calendar
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.contract.columns import offset_column
from cityflow_dq.days import month_of, named_days, with_gaps_in_months
from cityflow_dq.engine.digest import content_digest
from cityflow_dq.partitions import WHOLE_TABLE, Grain, Partition, day_of
from cityflow_dq.results import Measurement, Record
from cityflow_dq.source.reader.parquet import parquet_problem
from cityflow_dq.source.rows import Part, Rows, SchemaFindings, named_partitions
from cityflow_dq.sql import (
    INTERNAL_PREFIX,
    PARQUET_OPTIONS,
    Connection,
    column_types,
    ident,
    literal,
    write_parquet,
)

STAGED = "staged"  # the extension of a Parquet file until it is published, so no glob finds half of one
_NAMED = 5  # warnings in one message
_PARTITION = f"{INTERNAL_PREFIX}partition"


class PartitionRows(NamedTuple):
    rows: int
    digest: int  # of the rows' content, whatever their order and position; digests add up across files


class Ledger(Record):
    name: str
    month: date | None = None  # these three are from the file's name
    day: date | None = None
    hour: int | None = None
    rows: int = 0  # as the file itself counts them
    strays: int = 0
    partitions: dict[Partition, PartitionRows] = {}
    findings: SchemaFindings = SchemaFindings()
    first_day: date | None = None  # the earliest that it could hold; a format 1 ledger lacks it

    def named_partitions(self, grain: Grain) -> list[Partition]:
        return named_partitions(grain, self.month, self.day, self.hour)

    def rows_in(self, partition: Partition) -> int:
        return self.partitions[partition].rows if partition in self.partitions else 0


def _partition_sql(con: Connection, contract: Contract, file: Part, rows: Rows) -> str:
    """Give the SQL for each row's partition, which is null for a stray."""
    if not (name := contract.time_column):
        return "''"
    time, offset = ident(name), offset_column(name)
    has_offset = contract.partition == "hour" and offset in column_types(con, f"({rows.query})")
    key = contract.grain.key_sql(time, ident(offset) if has_offset else None)
    first, last = contract.days_held(file.month, file.day)
    return f"CASE WHEN {time} >= {literal(first)} AND {time} < {literal(last + timedelta(1))} THEN {key} END"


def survey(con: Connection, contract: Contract, file: Part, rows: Rows, *, digest: bool = True) -> Ledger:
    """Count a file's rows by partition, in one scan. Without `digest` it reads only the time column."""
    ledger = Ledger(name=file.name, rows=rows.count, findings=rows.findings)
    ledger.first_day = contract.days_held(file.month, file.day)[0]
    if contract.time_column:
        ledger.month, ledger.day, ledger.hour = file.month, file.day, file.hour
    if rows.findings.problems:
        return ledger
    key = _partition_sql(con, contract, file, rows)
    content = content_digest(con, rows.query) if digest else "0"
    query = f"SELECT {key}, count(*), {content} FROM ({rows.query}) GROUP BY 1 ORDER BY 1"
    try:
        counted = con.execute(query).fetchall()
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except duckdb.Error as error:
        return ledger.model_copy(update={"findings": SchemaFindings.refusing(parquet_problem(error))})
    for partition, count, total in counted:
        if partition is None:
            ledger.strays = count
        else:
            ledger.partitions[str(partition)] = PartitionRows(count, total)
    return ledger


def strays_query(con: Connection, contract: Contract, file: Part, rows: Rows) -> str:
    return f"FROM ({rows.query}) WHERE {_partition_sql(con, contract, file, rows)} IS NULL"


def extract_partitions(
    con: Connection,
    contract: Contract,
    file: Part,
    rows: Rows,
    partitions: Collection[Partition],
    folder: Path,
) -> dict[Partition, list[Path]]:
    """Write the rows of all of `partitions` in one scan, and give each partition's files."""
    if not contract.time_column:
        return {WHOLE_TABLE: [write_parquet(con, rows.query, folder / f"all.{STAGED}")]}
    # DuckDB holds this many rows of every partition before it writes any; its default would hold a whole month.
    con.execute("SET partitioned_write_flush_threshold = 8192")
    con.execute(
        f"""COPY (FROM (SELECT *, {_partition_sql(con, contract, file, rows)} AS {_PARTITION} FROM ({rows.query}))
                  WHERE {_PARTITION} IN ({", ".join(map(literal, partitions))}))
            TO {literal(folder)} ({PARQUET_OPTIONS}, PARTITION_BY ({_PARTITION}), FILE_EXTENSION '{STAGED}')"""
    )
    folders = {partition: folder / f"{_PARTITION}={quote(partition)}" for partition in partitions}
    return {partition: sorted(path.glob(f"*.{STAGED}")) for partition, path in folders.items()}


def measure_ledgers(contract: Contract, ledgers: Sequence[Ledger]) -> dict[str, Measurement]:
    """Measure the built-in warnings about the files as a whole."""
    doubts = [
        f"{ledger.name}: {warning.marked}" for ledger in ledgers for warning in ledger.findings.warnings
    ]
    found = {
        builtin.READ_AS_INTENDED: Measurement(
            failing_rows=sum(bool(ledger.findings.warnings) for ledger in ledgers),
            evaluated_rows=len(ledgers),
            unit="files",
            message=" ".join(f"{doubt.rstrip('.')}." for doubt in doubts[:_NAMED]),
        ),
        builtin.STRAY_ROWS: Measurement(
            failing_rows=sum(ledger.strays for ledger in ledgers),
            evaluated_rows=sum(ledger.rows for ledger in ledgers),
            unit="source rows",
            message=describe_strays(contract, ledgers),
        ),
    }
    checks = contract.all_checks
    return {name: each for name, each in found.items() if isinstance(checks.get(name), builtin.Builtin)}


def describe_strays(contract: Contract, ledgers: Iterable[Ledger]) -> str:
    """Say in a sentence how many strays these files have and where to see them; or nothing, for none."""
    if not (holders := [ledger for ledger in ledgers if ledger.strays]):
        return ""
    count = sum(ledger.strays for ledger in holders)
    files = holders[0].name if len(holders) == 1 else f"{len(holders):,} files"
    return (
        f"{count:,} stray {'row' if count == 1 else 'rows'} in {files}: {contract.time_column} is missing, "
        f"unreadable, or outside the file's period and source.late_days. See the view {contract.stray}"
    )


def calendar_of(ledgers: Sequence[Ledger], grain: Grain, today: date, month: date | None = None) -> Calendar:
    """Count the files' rows by the day on which their partition starts, within one month if given.

    Days still to come are not missing.
    """
    counts: Counter[date] = Counter()
    for partition, found in (item for ledger in ledgers for item in ledger.partitions.items()):
        if (day := day_of(partition)) and month in (None, month_of(day)):
            counts[day] += found.rows
    own = [ledger for ledger in ledgers if month is None or ledger.month in (None, month)]
    promised = {day for ledger in own for day in named_days(ledger.month, ledger.day) if day < today}
    # A gap counts within a month, not between months: a batch of January and March is not short of February.
    days = sorted(with_gaps_in_months(promised | set(counts)))
    strays, rows = sum(ledger.strays for ledger in own), sum(ledger.rows for ledger in own)
    return Calendar({day: counts[day] for day in days if day_of(grain.at(day)) in (day, None)}, strays, rows)
