"""Judge files or a DataFrame as one batch, storing nothing."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import duckdb

from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine import gate
from cityflow_dq.engine.bind import bind
from cityflow_dq.engine.evaluate import Evaluation, dataset_checks, evaluate, measure_on_dataset
from cityflow_dq.engine.judge import build_report
from cityflow_dq.engine.ledger import all_rows, calendar_of, survey
from cityflow_dq.engine.lookup import LookupTable, check_lookups
from cityflow_dq.engine.repair import REPAIRS
from cityflow_dq.engine.session import Session
from cityflow_dq.partitions import WHOLE_TABLE
from cityflow_dq.results import Measurement, Report
from cityflow_dq.source.rows import Part, Rows
from cityflow_dq.sql import Connection, idents, scalar


@dataclass(frozen=True)
class Batch:
    report: Report
    evaluation: Evaluation | None = None  # None when the rows were never reached
    columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # each asset's, with their types


def judge_batch(
    con: Connection,
    contract: Contract,
    files: Sequence[tuple[Part, Rows]],
    lookups: Mapping[str, LookupTable],
) -> Batch:
    """Judge every row, strays too. The queries in the answer hold for as long as `con` is open."""
    with con.cursor() as cursor, ThreadPoolExecutor(1) as thread:
        binding = thread.submit(bind, cursor, contract)  # Python is idle while DuckDB scans
        try:
            batch = _judge(con, contract, files, lookups, read_all=False)
        except duckdb.Error:
            # Perhaps a file is damaged in a column that the quick survey skipped.
            batch = _judge(con, contract, files, lookups, read_all=True)
        finally:
            columns = binding.result()  # its error comes first, since it names every problem
    return replace(batch, columns=columns)


def checks_of_writing(contract: Contract) -> set[str]:
    """Name the checks that read back what a build wrote, and so have no result in a batch."""
    names = {builtin.ROWS_KEPT} - contract.checks.keys()
    names |= {builtin.FILE_RECONCILES, builtin.ROWS_RECONCILE, builtin.QUARANTINE_HAS_REASONS}
    for summary in contract.summaries:
        names |= {builtin.reconciles(summary), builtin.key_is_unique(summary)}
    return names


def _judge(
    con: Connection,
    contract: Contract,
    files: Sequence[tuple[Part, Rows]],
    lookups: Mapping[str, LookupTable],
    read_all: bool,
) -> Batch:
    checked, now = check_lookups(con, contract, lookups), contract.now()
    ledgers = survey(con, contract, files, digest=read_all)
    total = 0 if gate.problems_of(ledgers) else sum(ledger.rows for ledger in ledgers)
    session = Session(con, contract, checked.usable, now, rows=total, one_partition=False)
    session.measurements |= gate.measure_gate(
        contract, ledgers, total, calendar_of(ledgers, contract.grain, now.date())
    )
    evaluation, counts = None, {contract.raw: total}
    if total:
        with session.guard(builtin.MIN_PASS_RATE, "a derived column or a repair"):
            query = all_rows(rows for _, rows in files)
            evaluation = _evaluate(session, query, gate.absent_columns(ledgers))
            counts |= _row_counts(session, evaluation)
        if not read_all and any(each.error for each in session.measurements.values()):
            return _judge(con, contract, files, lookups, read_all=True)
    if measured := session.measurements.get(builtin.MIN_PASS_RATE):
        strays = sum(ledger.strays for ledger in ledgers)
        session.measurements[builtin.MIN_PASS_RATE] = gate.counting_strays(
            contract, measured, strays, total - strays
        )
    measurements, leave_out = session.measurements | checked.measurements, checks_of_writing(contract)
    # A batch has no history, so only a check against it that the contract declares is worth a mention.
    leave_out |= contract.history_checks - contract.checks.keys()
    return Batch(
        build_report(contract, WHOLE_TABLE, now, ledgers, measurements, counts, leave_out), evaluation
    )


def _evaluate(session: Session, query: str, absent: frozenset[str]) -> Evaluation:
    if session.holds_rows:  # conforming a few rows takes far longer to plan than to do
        query = f"FROM {session.define('source', query, keep=True)}"
    contract, found = session.contract, evaluate(session, query, absent=absent)
    # The rows may be views, so SQL that no check reads would otherwise fail only in a run.
    if derived := [name for name, column in contract.derived.items() if column.sql]:
        scalar(session.con, f"SELECT max(hash({idents(derived)})) FROM {found.rows.scope.rows}")
    tables = found.tables | {contract.raw: f"({query})"}
    for name, asset in dataset_checks(contract).items():
        if asset in tables:
            found.later_cells.extend(measure_on_dataset(session, name, tables[asset]))
    for name in contract.history_checks:
        session.measurements[name] = Measurement(message="a batch has no history to compare with")
    return found


def _row_counts(session: Session, evaluation: Evaluation) -> dict[str, int]:
    rows, repairs = evaluation.rows, evaluation.repairs
    return {
        session.contract.clean: rows.total - rows.quarantined,
        session.contract.quarantine: rows.quarantined,
        REPAIRS: scalar(session.con, f"SELECT count(*) FROM ({repairs})") if repairs else 0,
    }
