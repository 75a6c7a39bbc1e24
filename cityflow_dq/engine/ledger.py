"""A source file's ledger: its rows by partition, and its strays."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, timedelta
from itertools import groupby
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
from cityflow_dq.source.tiny import FILE_NUMBER, converted_together
from cityflow_dq.sql import (
    INTERNAL_PREFIX,
    PARQUET_OPTIONS,
    POSITION,
    Connection,
    column_types,
    ident,
    literal,
    union_by_name,
    write_parquet,
)

STAGED = "staged"  # the extension of a Parquet file until it is published, so no glob finds half of one
_NAMED = 5  # warnings in one message
_PARTITION = f"{INTERNAL_PREFIX}partition"
SMALL_FILE_ROWS = 1000  # up to this size, planning a query takes longer than running it
FILES_AT_ONCE = 50  # small files in one query; more would save no more time

OpenFile = tuple[Part, Rows]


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


def _groups(con: Connection, files: Sequence[OpenFile]) -> Iterator[list[OpenFile]]:
    """Divide files into groups that one query can read: a large file alone, or small ones with the same columns."""
    alike = defaultdict[object, list[OpenFile]](list)
    for file, rows in files:
        kind: object = file
        if rows.tiny:
            kind = rows.tiny.conversion
        elif len(files) > 1 and rows.count <= SMALL_FILE_ROWS:
            kind = tuple(column_types(con, f"({rows.query})").items())
        alike[kind].append((file, rows))
    for group in alike.values():
        yield from (group[at : at + FILES_AT_ONCE] for at in range(0, len(group), FILES_AT_ONCE))


def _partitioned(con: Connection, contract: Contract, group: Sequence[OpenFile]) -> str:
    """Give a query for some files' rows, each with its file's number and its partition. A stray has no partition."""
    if tiny := [rows.tiny for _, rows in group if rows.tiny]:
        numbered = converted_together(tiny)
    else:
        each = (f"SELECT *, {n} AS {FILE_NUMBER} FROM ({rows.query})" for n, (_, rows) in enumerate(group))
        numbered = " UNION ALL ".join(each)
    return f"SELECT *, {_partition_sql(con, contract, group)} AS {_PARTITION} FROM ({numbered})"


def all_rows(files: Iterable[Rows]) -> str:
    """Give one query for the rows of some files, in their order."""
    queries = []
    for conversion, alike in groupby(files, lambda rows: rows.tiny and rows.tiny.conversion):
        if not conversion:
            queries += [rows.query for rows in alike]
            continue
        tiny = [rows.tiny for rows in alike if rows.tiny]
        for at in range(0, len(tiny), FILES_AT_ONCE):
            together = converted_together(tiny[at : at + FILES_AT_ONCE])
            queries.append(f"SELECT * EXCLUDE ({FILE_NUMBER}) FROM ({together})")
    return union_by_name(queries)


def _partition_sql(con: Connection, contract: Contract, group: Sequence[OpenFile]) -> str:
    if not (name := contract.time_column):
        return "''"
    time, offset = ident(name), offset_column(name)
    first = group[0][1]
    has_offset = (
        contract.partition == "hour" and not first.tiny and offset in column_types(con, f"({first.query})")
    )
    key = contract.grain.key_sql(time, ident(offset) if has_offset else None)
    periods = [contract.days_held(file.month, file.day) for file, _ in group]
    starts, ends = [first for first, _ in periods], [last + timedelta(1) for _, last in periods]
    start, end = (
        literal(days[0]) if len(set(days)) == 1 else f"{literal(days)}[{FILE_NUMBER} + 1]"
        for days in (starts, ends)
    )
    return f"CASE WHEN {time} >= {start} AND {time} < {end} THEN {key} END"


def survey(
    con: Connection, contract: Contract, files: Sequence[OpenFile], *, digest: bool = True
) -> list[Ledger]:
    """Count each file's rows by partition, in one scan. Without `digest` it reads only the time column."""
    ledgers = {file: _empty_ledger(contract, file, rows) for file, rows in files}
    waiting = list(_groups(con, [(file, rows) for file, rows in files if not rows.findings.problems]))
    while waiting:
        group = waiting.pop()
        content = content_digest(con, group[0][1].query) if digest else "0"
        query = f"SELECT {FILE_NUMBER}, {_PARTITION}, count(*), {content} FROM ({_partitioned(con, contract, group)})"
        try:
            counted = con.execute(f"{query} GROUP BY 1, 2 ORDER BY 1, 2").fetchall()
        except (duckdb.OutOfMemoryException, duckdb.InterruptException):
            raise
        except duckdb.Error as error:
            if len(group) == 1:
                ledgers[group[0][0]].findings = SchemaFindings.refusing(parquet_problem(error))
            else:  # find the file that is to blame
                waiting += [[each] for each in group]
            continue
        for number, partition, count, total in counted:
            ledger = ledgers[group[number][0]]
            if partition is None:
                ledger.strays = count
            else:
                ledger.partitions[str(partition)] = PartitionRows(count, total)
    return [ledgers[file] for file, _ in files]


def _empty_ledger(contract: Contract, file: Part, rows: Rows) -> Ledger:
    ledger = Ledger(name=file.name, rows=rows.count, findings=rows.findings)
    ledger.first_day = contract.days_held(file.month, file.day)[0]
    if contract.time_column:
        ledger.month, ledger.day, ledger.hour = file.month, file.day, file.hour
    return ledger


def strays_query(con: Connection, contract: Contract, file: Part, rows: Rows) -> str:
    return f"FROM ({rows.query}) WHERE {_partition_sql(con, contract, [(file, rows)])} IS NULL"


def extract_partitions(
    con: Connection,
    contract: Contract,
    files: Sequence[OpenFile],
    partitions: Collection[Partition],
    folder: Path,
) -> dict[Partition, list[Path]]:
    """Write the rows of all of `partitions` in one scan of the files, and give each partition's pieces."""
    pieces: dict[Partition, list[Path]] = {partition: [] for partition in partitions}
    folder.mkdir(parents=True, exist_ok=True)
    for number, group in enumerate(_groups(con, files)):
        rows, target = f"({_partitioned(con, contract, group)})", folder / str(number)
        order = f"ORDER BY {POSITION}" if len(group) > 1 else ""
        if not contract.time_column:
            query = f"SELECT * EXCLUDE ({FILE_NUMBER}, {_PARTITION}) FROM {rows} {order}"
            pieces[WHOLE_TABLE].append(write_parquet(con, query, target.with_suffix(f".{STAGED}")))
            continue
        # DuckDB holds this many rows of every partition before it writes any; its default would hold a whole month.
        con.execute("SET partitioned_write_flush_threshold = 8192")
        con.execute(
            f"""COPY (SELECT * EXCLUDE ({FILE_NUMBER}) FROM {rows}
                      WHERE {_PARTITION} IN ({", ".join(map(literal, partitions))}) {order})
                TO {literal(target)} ({PARQUET_OPTIONS}, PARTITION_BY ({_PARTITION}), FILE_EXTENSION '{STAGED}')"""
        )
        for partition in partitions:
            pieces[partition] += sorted((target / f"{_PARTITION}={quote(partition)}").glob(f"*.{STAGED}"))
    return pieces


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


def share_of_strays(ledgers: Iterable[Ledger], partition: Partition) -> int:
    """Give a partition a share of each file's strays, in proportion to its rows there."""
    shares = (each.strays * each.rows_in(partition) / max(each.rows - each.strays, 1) for each in ledgers)
    return round(sum(shares))
