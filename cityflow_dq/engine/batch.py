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
from cityflow_dq.engine.split import Split, split
from cityflow_dq.engine.summary import summary_query
from cityflow_dq.engine.workbench import Workbench
from cityflow_dq.results import Measurement, Report
from cityflow_dq.source.rows import Rows, SourceFile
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
    files: Sequence[tuple[SourceFile, Rows]],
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
    files: Sequence[tuple[SourceFile, Rows]],
    lookups: Mapping[str, LookupTable],
    read_all: bool,
) -> Batch:
    checked, now = check_lookups(con, contract, lookups), contract.now()
    bench = Workbench(con, contract, checked.usable, now, one_day=False)
    ledgers = [survey(con, contract, file, rows, digest=read_all) for file, rows in files]
    total = sum(ledger.rows for ledger in ledgers)
    bench.measurements |= gate.measure_gate(contract, ledgers, total, calendar_of(ledgers, now.date()))
    parted = cells = None
    if total and not gate.problems_of(ledgers):
        with bench.guard(builtin.MIN_PASS_RATE, "a derived column or a repair"):
            query = union_by_name(rows.query for _, rows in files)
            found = split(bench, query, absent=gate.absent_columns(ledgers))
            _compute_unchecked_columns(bench, found)
            parted, cells = found, _measure_outputs(bench, found)
        if not read_all and any(each.error for each in bench.measurements.values()):
            return _judge(con, contract, files, lookups, read_all=True)
    bench.measurements |= checked.measurements
    return Batch(_report(bench, ledgers, parted), parted, cells)


def _compute_unchecked_columns(bench: Workbench, parted: Split) -> None:
    """The rows are views, so SQL that no check reads would otherwise fail only in a run."""
    if derived := [name for name, column in bench.contract.derived.items() if column.sql]:
        scalar(bench.con, f"SELECT max(hash({idents(derived)})) FROM {parted.rows.scope.rows}")


def _measure_outputs(bench: Workbench, parted: Split) -> str:
    contract, rows = bench.contract, parted.rows
    bench.measurements[builtin.MIN_PASS_RATE] = gate.pass_rate(contract, rows.total, rows.quarantined)
    clean = f"({rows.clean})"
    tables = {contract.raw: clean, contract.clean: clean, contract.quarantine: f"({rows.quarantine})"}
    for name, summary in contract.summaries.items():
        if missing := bench.missing_lookups & set(summary.join):
            unjudged = Measurement(message=f"it needs the lookup {min(missing)}")
            bench.measurements |= dict.fromkeys(bench.checks_on(name, Check), unjudged)
        else:
            tables[name] = f"({summary_query(contract, name, clean)})"
    measured = []
    for name, check in contract.checks.items():
        asset = contract.placements[name].asset
        if isinstance(check, HistoryCheck):
            bench.measurements[name] = Measurement(message="a batch has no history to compare with")
        elif name in bench.measurements or asset not in tables:
            continue
        elif isinstance(check, TableCheck) and check.scope == "dataset":
            if name in bench.checks_on(asset, TableCheck):
                as_arrived = asset == contract.raw and check.output_of
                scope = parted.arrived if as_arrived else bench.scope(tables[asset])
                cells = measure_table_check(bench, name, check, scope)
                measured.append(Measured(rows, cells if scope.positions else []))
        else:
            measured.append(measure_asset(bench, asset, bench.scope(tables[asset])))
    return parted.failed_cells(*measured)


def _report(bench: Workbench, ledgers: list[Ledger], parted: Split | None) -> Report:
    contract = bench.contract
    about_writing = {builtin.FILE_RECONCILES, builtin.ROWS_RECONCILE, builtin.QUARANTINE_HAS_REASONS}
    about_writing |= {
        name(each) for each in contract.summaries for name in (builtin.reconciles, builtin.key_is_unique)
    }
    waivers = contract.waivers_for(None, bench.now.date())
    results = [
        each for each in judge_all(contract, bench.measurements, waivers) if each.name not in about_writing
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
        repaired_cells=scalar(bench.con, f"SELECT count(*) FROM ({parted.repairs})")
        if parted and parted.repairs
        else 0,
        checked_at=bench.now,
    )
