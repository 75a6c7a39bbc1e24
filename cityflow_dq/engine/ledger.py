"""A source file's ledger: its rows by day, and its strays."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import date, timedelta
from pathlib import Path

import duckdb

from cityflow_dq.checks.calendar import Calendar
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.days import month_of, named_days, with_gaps_in_months
from cityflow_dq.engine.digest import content_digest
from cityflow_dq.results import Day, Measurement, Record
from cityflow_dq.source.reader.parquet import parquet_problem
from cityflow_dq.source.rows import Part, Rows, SchemaFindings
from cityflow_dq.sql import (
    INTERNAL_PREFIX,
    PARQUET_OPTIONS,
    Connection,
    ident,
    literal,
    write_parquet,
)

STAGED = "staged"  # the extension of a Parquet file until it is published, so no glob finds half of one
_NAMED = 5  # warnings in one message
_DAY = f"{INTERNAL_PREFIX}day"


class DayRows(Record):
    day: Day
    rows: int
    digest: int  # of the rows' content, whatever their order and position; digests add up across files


class Ledger(Record):
    name: str
    month: date | None = None
    day: date | None = None
    rows: int = 0  # as the file itself counts them
    strays: int = 0
    days: list[DayRows] = []
    findings: SchemaFindings = SchemaFindings()
    first_day: date | None = None  # the earliest that it could hold; a format 1 ledger lacks it

    @property
    def named_days(self) -> list[date]:
        return named_days(self.month, self.day)

    def rows_on(self, day: Day) -> int:
        return sum(entry.rows for entry in self.days if entry.day == day)


def _day_sql(contract: Contract, file: Part) -> str:
    """Give the SQL for each row's day, which is null for a stray."""
    time = ident(contract.time_column or "")
    first, last = contract.days_held(file.month, file.day)
    return f"CASE WHEN {time} >= {literal(first)} AND {time} < {literal(last + timedelta(1))} THEN {time}::DATE END"


def survey(con: Connection, contract: Contract, file: Part, rows: Rows, *, digest: bool = True) -> Ledger:
    """Count a file's rows by day, in one scan. Without `digest` it reads only the time column."""
    ledger = Ledger(name=file.name, rows=rows.count, findings=rows.findings)
    ledger.first_day = contract.days_held(file.month, file.day)[0]
    if contract.time_column:
        ledger.month, ledger.day = file.month, file.day
    if rows.findings.problems:
        return ledger
    day = _day_sql(contract, file) if contract.time_column else "NULL::DATE"
    content = content_digest(con, rows.query) if digest else "0"
    query = f"SELECT {day}, count(*), {content} FROM ({rows.query}) GROUP BY 1 ORDER BY 1"
    try:
        counted = con.execute(query).fetchall()
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except duckdb.Error as error:
        return ledger.model_copy(update={"findings": SchemaFindings.refusing(parquet_problem(error))})
    for found_day, count, total in counted:
        if found_day is None and contract.time_column:
            ledger.strays = count
        else:
            ledger.days.append(DayRows(day=found_day, rows=count, digest=total))
    return ledger


def strays_query(contract: Contract, file: Part, rows: Rows) -> str:
    return f"FROM ({rows.query}) WHERE {_day_sql(contract, file)} IS NULL"


def extract_days(
    con: Connection, contract: Contract, file: Part, rows: Rows, days: Collection[Day], folder: Path
) -> dict[Day, list[Path]]:
    """Write the rows of all of `days` in one scan, and give each day's files."""
    if not contract.time_column:
        return {None: [write_parquet(con, rows.query, folder / f"all.{STAGED}")]}
    # DuckDB holds this many rows of every day before it writes any; its default would hold a whole month.
    con.execute("SET partitioned_write_flush_threshold = 8192")
    con.execute(
        f"""COPY (FROM (SELECT *, {_day_sql(contract, file)} AS {_DAY} FROM ({rows.query}))
                  WHERE {_DAY} IN ({", ".join(map(literal, days))}))
            TO {literal(folder)} ({PARQUET_OPTIONS}, PARTITION_BY ({_DAY}), FILE_EXTENSION '{STAGED}')"""
    )
    return {day: sorted((folder / f"{_DAY}={day}").glob(f"*.{STAGED}")) for day in days}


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


def calendar_of(ledgers: Sequence[Ledger], today: date, month: date | None = None) -> Calendar:
    """Count the files' rows by day, within one month if given. Days still to come are not missing."""
    counts: Counter[date] = Counter()
    for ledger in ledgers:
        counts.update({entry.day: entry.rows for entry in ledger.days if entry.day})
    own = [ledger for ledger in ledgers if month is None or ledger.month in (None, month)]
    promised = {day for ledger in own for day in ledger.named_days if day < today}
    if month:
        counts = Counter({day: rows for day, rows in counts.items() if month_of(day) == month})
    # A gap counts within a month, not between months: a batch of January and March is not short of February.
    days = sorted(with_gaps_in_months(promised | set(counts)))
    strays, rows = sum(ledger.strays for ledger in own), sum(ledger.rows for ledger in own)
    return Calendar({day: counts[day] for day in days}, strays, rows)
