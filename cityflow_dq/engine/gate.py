"""The checks that come before any row work, measured from the files' ledgers."""

from collections.abc import Sequence
from dataclasses import replace

from cityflow_dq.checks.base import exceeds
from cityflow_dq.checks.calendar import Calendar, CalendarCheck
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine.ledger import Ledger, measure_ledgers
from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.results import Measurement

_NO_ROWS_EXPECTED = "there are no rows, which `empty_days` allows"


def problems_of(ledgers: Sequence[Ledger]) -> list[str]:
    return [f"{ledger.name}: {problem.marked}" for ledger in ledgers for problem in ledger.findings.problems]


def notes_of(ledgers: Sequence[Ledger]) -> list[str]:
    return [f"{ledger.name}: {note.marked}" for ledger in ledgers for note in ledger.findings.notes]


def absent_columns(ledgers: Sequence[Ledger]) -> frozenset[str]:
    return frozenset(column for ledger in ledgers for column in ledger.findings.absent_columns)


def readable(ledgers: Sequence[Ledger]) -> Measurement:
    failing = sum(bool(ledger.findings.problems) for ledger in ledgers)
    message = " ".join(f"{problem.rstrip('.')}." for problem in problems_of(ledgers))
    return Measurement(failing_rows=failing, evaluated_rows=len(ledgers), unit="files", message=message)


def measure_gate(
    contract: Contract,
    ledgers: Sequence[Ledger],
    rows: int,
    calendar: Calendar,
    partition: Partition = WHOLE_TABLE,
) -> dict[str, Measurement]:
    """Measure the checks that need only the ledgers. An empty partition that is allowed gets no others."""
    found = {builtin.SCHEMA: readable(ledgers)}
    if problems_of(ledgers):
        return found
    found[builtin.HAS_ROWS] = _has_rows(contract, ledgers, rows, partition)
    if not rows and contract.allows_no_rows(partition):
        return dict.fromkeys(contract.all_checks, Measurement(message=_NO_ROWS_EXPECTED)) | found
    found |= measure_ledgers(contract, ledgers)
    unknown = list(dict.fromkeys(name for ledger in ledgers for name in ledger.findings.unknown_columns))
    found[builtin.UNKNOWN_COLUMNS] = Measurement(
        failing_rows=len(unknown),
        evaluated_rows=len(contract.columns) + len(unknown),
        unit="columns",
        message=f"kept, but not in the contract: {', '.join(unknown)}" if unknown else "",
    )
    due = {when: n for when, n in calendar.rows_by_day.items() if n or not contract.may_be_empty(when)}
    calendar = replace(calendar, rows_by_day=due)
    checks = contract.checks.items()
    return found | {
        name: check.measure(calendar) for name, check in checks if isinstance(check, CalendarCheck)
    }


def _has_rows(contract: Contract, ledgers: Sequence[Ledger], rows: int, partition: Partition) -> Measurement:
    is_missing = not (rows or contract.allows_no_rows(partition))
    message = f"{rows:,} rows" if rows else _NO_ROWS_EXPECTED
    if is_missing:
        files = ", ".join(ledger.name for ledger in ledgers[:3]) or "the source"
        message = f"there are no rows{f' for {partition}' if partition else ''} in {files}"
    return Measurement(failing_rows=is_missing, evaluated_rows=1, unit="tables", value=rows, message=message)


def file_reconciles(
    contract: Contract, ledgers: Sequence[Ledger], partition: Partition, written: int, erased: int = 0
) -> Measurement:
    """Check that each file's count equals its partitions' rows plus its strays, and that this one's were written."""
    in_files, strays = sum(ledger.rows for ledger in ledgers), sum(ledger.strays for ledger in ledgers)
    expected = sum(ledger.rows_in(partition) for ledger in ledgers)
    elsewhere = sum(found.rows for ledger in ledgers for found in ledger.partitions.values()) - expected
    wrong = abs(in_files - written - erased - elsewhere - strays) or abs(written + erased - expected)
    message = f"{in_files:,} source rows {'do not match' if wrong else '='} {written:,} raw"
    message += f" + {erased:,} erased" if erased else ""
    message += f" + {elsewhere:,} on other {contract.partition}s + {strays:,} stray" if partition else ""
    return Measurement(failing_rows=wrong, evaluated_rows=in_files, message=message)


def counting_strays(contract: Contract, measured: Measurement, strays: int, others: int) -> Measurement:
    """Count the strays as failing rows, if that is what makes the pass rate fail. `others` counts the rest."""
    limit, failing = contract.all_checks[builtin.MIN_PASS_RATE].thresholds[1], measured.failing_rows
    if measured.error or exceeds(limit, failing, measured.evaluated_rows):
        return measured
    with_strays = pass_rate(contract, others + strays, min(failing, others) + strays)
    if not (strays and exceeds(limit, with_strays.failing_rows, with_strays.evaluated_rows)):
        return measured
    with_strays.message += (
        f"; {strays:,} are strays, whose {contract.time_column} is missing or outside their file's period. "
        "If they are late rows, raise source.late_days. If each file is a snapshot of the whole table, "
        "take the time column from its name with `from: file_date`"
    )
    return with_strays


def pass_rate(contract: Contract, total: int, quarantined: int) -> Measurement:
    rate = (total - quarantined) / total if total else None
    needed = f"at least {contract.min_pass_rate * 100:.10g}% must"
    message = f"{total - quarantined:,} of {total:,} rows pass ({rate:.2%}); {needed}" if total else ""
    return Measurement(failing_rows=quarantined, evaluated_rows=total, value=rate, message=message)
