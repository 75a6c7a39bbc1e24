"""A source file's ledger: its rows by day, and its strays."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import date, timedelta
from pathlib import Path

import duckdb

from cityflow_dq.checks.calendar import Calendar
from cityflow_dq.contract import Contract
from cityflow_dq.days import days_between, month_end, month_of, named_days
from cityflow_dq.results import Day, Record
from cityflow_dq.source.rows import Part, Rows, SchemaFindings
from cityflow_dq.sql import (
    INTERNAL_PREFIX,
    PARQUET_OPTIONS,
    SOURCE_FILE,
    SOURCE_ROW,
    Connection,
    column_types,
    first_line,
    ident,
    idents,
    literal,
    write_parquet,
)

STAGED = "staged"  # the extension of a Parquet file until it is published, so no glob finds half of one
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

    @property
    def named_days(self) -> list[date]:
        return named_days(self.month, self.day)

    def rows_on(self, day: Day) -> int:
        return sum(entry.rows for entry in self.days if entry.day == day)


def _day_sql(contract: Contract, file: Part) -> str:
    """Each row's day, or null for a stray."""
    time = ident(contract.time_column or "")
    first = file.month or date(1000, 1, 1)
    last = month_end(file.month) if file.month else date(9998, 12, 31)
    return f"CASE WHEN {time} >= {literal(first)} AND {time} < {literal(last + timedelta(1))} THEN {time}::DATE END"


def content_digest(con: Connection, query: str) -> str:
    """An aggregate that sums a hash of each row's values."""
    columns = [name for name in column_types(con, f"({query})") if name not in (SOURCE_FILE, SOURCE_ROW)]
    return f"coalesce(sum(hash(hash({idents(columns)}))), 0)"


def survey(con: Connection, contract: Contract, file: Part, rows: Rows, *, digest: bool = True) -> Ledger:
    """Count a file's rows by day, in one scan. Without `digest` it reads only the time column."""
    ledger = Ledger(name=file.name, rows=rows.count, findings=rows.findings)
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
        damage = f"The file is damaged ({first_line(error)[:200]}). Get a new copy."
        return ledger.model_copy(update={"findings": SchemaFindings(problems=[damage])})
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


def calendar_of(ledgers: Sequence[Ledger], today: date, month: date | None = None) -> Calendar:
    """The files' rows by day, within one month if given. Days still to come are not missing."""
    counts: Counter[date] = Counter()
    promised: set[date] = set()
    for ledger in ledgers:
        counts.update({entry.day: entry.rows for entry in ledger.days if entry.day})
        promised.update(day for day in ledger.named_days if day < today)
    if month:
        counts = Counter({day: rows for day, rows in counts.items() if month_of(day) == month})
    known = promised | set(counts)
    # A gap counts within a month, not between months: a batch of January and March is not short of February.
    for its_month in {month_of(day) for day in known}:
        inside = [day for day in known if month_of(day) == its_month]
        promised.update(days_between(min(inside), max(inside)))
    strays, rows = sum(ledger.strays for ledger in ledgers), sum(ledger.rows for ledger in ledgers)
    return Calendar({day: counts[day] for day in sorted(promised)}, strays, rows)
