"""Judge files or a DataFrame as one batch, storing nothing."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import duckdb

from cityflow_dq.checks import Check
from cityflow_dq.checks.history import HistoryCheck
from cityflow_dq.checks.tables import TableCheck
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine import gate
from cityflow_dq.engine.bind import bind
from cityflow_dq.engine.judge import judge_all, row_check_counts
from cityflow_dq.engine.ledger import Ledger, calendar_of, survey
from cityflow_dq.engine.lookup import LookupTable, check_lookups
from cityflow_dq.engine.measure import Measured, measure_asset, measure_table_check
from cityflow_dq.engine.session import Session
from cityflow_dq.engine.split import Split, split
from cityflow_dq.engine.summary import summary_query
from cityflow_dq.results import Measurement, Report
from cityflow_dq.source.rows import Part, Rows
from cityflow_dq.sql import Connection, idents, scalar, union_by_name


@dataclass(frozen=True)
class Batch:
    report: Report
    split: Split | None = None  # None when the rows were never reached
    failed_cells: str | None = None
    columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # each asset's, with their types


def judge_batch(
    con: Connection,
    contract: Contract,
    files: Sequence[tuple[Part, Rows]],
    lookups: Mapping[str, LookupTable],
) -> Batch:
    """Every row is judged, strays too. The queries in the answer hold for as long as `con` is open."""
    with con.cursor() as cursor, ThreadPoolExecutor(1) as thread:
        binding = thread.submit(bind, cursor, contract)  # beside the scans, which leave Python idle
        try:
            batch = _judge(con, contract, files, lookups, read_all=False)
        except duckdb.Error:
            # Perhaps a file is damaged in a column that the quick survey skipped.
            batch = _judge(con, contract, files, lookups, read_all=True)
        finally:
            columns = binding.result()  # its error comes first, since it names every problem
    return replace(batch, columns=columns)


def _judge(
    con: Connection,
    contract: Contract,
    files: Sequence[tuple[Part, Rows]],
    lookups: Mapping[str, LookupTable],
    read_all: bool,
) -> Batch:
    checked, now = check_lookups(con, contract, lookups), contract.now()
    session = Session(con, contract, checked.usable, now, one_day=False)
    ledgers = [survey(con, contract, file, rows, digest=read_all) for file, rows in files]
    total = sum(ledger.rows for ledger in ledgers)
    session.measurements |= gate.measure_gate(contract, ledgers, total, calendar_of(ledgers, now.date()))
    parted = cells = None
    if total and not gate.problems_of(ledgers):
        with session.guard(builtin.MIN_PASS_RATE, "a derived column or a repair"):
            query = union_by_name(rows.query for _, rows in files)
            found = split(session, query, absent=gate.absent_columns(ledgers))
            _compute_unchecked_columns(session, found)
            parted, cells = found, _measure_outputs(session, found)
        if not read_all and any(each.error for each in session.measurements.values()):
            return _judge(con, contract, files, lookups, read_all=True)
    session.measurements |= checked.measurements
    return Batch(_report(session, ledgers, parted), parted, cells)


def _compute_unchecked_columns(session: Session, parted: Split) -> None:
    """The rows are views, so SQL that no check reads would otherwise fail only in a run."""
    if derived := [name for name, column in session.contract.derived.items() if column.sql]:
        scalar(session.con, f"SELECT max(hash({idents(derived)})) FROM {parted.rows.scope.rows}")


def _measure_outputs(session: Session, parted: Split) -> str:
    contract, rows = session.contract, parted.rows
    session.measurements[builtin.MIN_PASS_RATE] = gate.pass_rate(contract, rows.total, rows.quarantined)
    clean = f"({rows.clean})"
    tables = {contract.raw: clean, contract.clean: clean, contract.quarantine: f"({rows.quarantine})"}
    for name, summary in contract.summaries.items():
        if missing := session.missing_lookups & set(summary.join):
            unjudged = Measurement(message=f"it needs the lookup {min(missing)}")
            session.measurements |= dict.fromkeys(session.checks_on(name, Check), unjudged)
        else:
            tables[name] = f"({summary_query(contract, name, clean)})"
    measured = []
    for name, check in contract.checks.items():
        asset = contract.placements[name].asset
        if isinstance(check, HistoryCheck):
            session.measurements[name] = Measurement(message="a batch has no history to compare with")
        elif name in session.measurements or asset not in tables:
            continue
        elif isinstance(check, TableCheck) and check.scope == "dataset":
            if name in session.checks_on(asset, TableCheck):
                as_arrived = asset == contract.raw and check.output_of
                scope = parted.arrived if as_arrived else session.scope(tables[asset])
                cells = measure_table_check(session, name, check, scope)
                measured.append(Measured(rows, cells if scope.positions else []))
        else:
            measured.append(measure_asset(session, asset, session.scope(tables[asset])))
    return parted.failed_cells(*measured)


def _report(session: Session, ledgers: list[Ledger], parted: Split | None) -> Report:
    contract = session.contract
    about_writing = {builtin.FILE_RECONCILES, builtin.ROWS_RECONCILE, builtin.QUARANTINE_HAS_REASONS}
    about_writing |= {
        name(each) for each in contract.summaries for name in (builtin.reconciles, builtin.key_is_unique)
    }
    waivers = contract.waivers_for(None, session.now.date())
    results = [
        each for each in judge_all(contract, session.measurements, waivers) if each.name not in about_writing
    ]
    failed = [result for result in results if result.status == "fail"]
    total = 0 if gate.problems_of(ledgers) else sum(ledger.rows for ledger in ledgers)
    quarantined = parted.rows.quarantined if parted else 0
    return Report(
        status="blocked" if failed else "passed",
        total_rows=total,
        rows_failed_any_check=quarantined,
        rows_passed=total - quarantined if parted else 0,
        checks=row_check_counts(contract, results),
        results=results,
        reasons=[f"{result.name}: {result.message}" for result in failed],
        notes=gate.notes_of(ledgers),
        repaired_cells=scalar(session.con, f"SELECT count(*) FROM ({parted.repairs})")
        if parted and parted.repairs
        else 0,
        checked_at=session.now,
    )
