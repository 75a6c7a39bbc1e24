"""Build one day: a function from input files and a contract to staged files and measurements."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from cityflow_dq.checks.calendar import Calendar
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine import gate, reconcile
from cityflow_dq.engine.ledger import STAGED, Ledger
from cityflow_dq.engine.lookup import CheckedLookups
from cityflow_dq.engine.measure import measure_asset
from cityflow_dq.engine.observe import observe
from cityflow_dq.engine.session import Session
from cityflow_dq.engine.split import split
from cityflow_dq.engine.summary import summary_query, totals
from cityflow_dq.results import Day, Measurement, Observations
from cityflow_dq.sql import (
    SOURCE_FILE,
    SOURCE_ROW,
    Connection,
    column_types,
    read_parquet,
    scalar,
    write_parquet,
)

FAILED_CELLS, REPAIRS = "failed_cells", "repairs"


@dataclass(frozen=True)
class DayInputs:
    """All that a build reads. It can be sent to any machine that shares the file system."""

    contract: Contract
    day: Day
    raw_files: list[Path]
    ledgers: list[Ledger]  # of the files that hold the day's rows, or should
    calendar: Calendar
    lookups: CheckedLookups
    now: datetime
    folder: Path  # for the staged files


@dataclass
class Build:
    inputs: DayInputs
    measurements: dict[str, Measurement]
    files: dict[str, Path] = field(default_factory=dict)  # by asset or view
    rows: dict[str, int] = field(default_factory=dict)
    raw_columns: dict[str, str] = field(default_factory=dict)
    observations: dict[str, Observations] = field(default_factory=dict)
    totals: dict[str, float] = field(default_factory=dict)
    quarantined_totals: dict[str, float] = field(default_factory=dict)

    def stage(self, con: Connection, name: str, query: str) -> str:
        """Write a table, and give the SQL that reads back what was written."""
        return self.adopt(con, name, write_parquet(con, query, self.inputs.folder / f"{name}.{STAGED}"))

    def adopt(self, con: Connection, name: str, path: Path) -> str:
        self.files[name] = path
        self.rows[name] = scalar(con, f"SELECT count(*) FROM {read_parquet(path)}")
        return read_parquet(path)


def build_day(con: Connection, inputs: DayInputs) -> Build:
    """Stage and measure everything. What may be published is decided afterwards."""
    contract, day, ledgers = inputs.contract, inputs.day, inputs.ledgers
    with con.cursor() as cursor:
        session = Session(cursor, contract, inputs.lookups.usable, inputs.now)
        build = Build(inputs, session.measurements)
        rows = sum(ledger.rows_on(day) for ledger in ledgers)
        build.measurements |= gate.measure_gate(contract, ledgers, rows, inputs.calendar, day)
        if rows and not gate.problems_of(ledgers):
            raw = _stage_raw(session, build)
            with session.guard(builtin.ROWS_RECONCILE, "a derived column or a repair"):
                tables = _stage_split(session, build, raw)
                tables |= _stage_summaries(session, build, tables)
                build.observations = observe(session, tables)
        build.measurements |= inputs.lookups.measurements
    return build


def _stage_raw(session: Session, build: Build) -> str:
    inputs, name = build.inputs, session.contract.raw
    if len(inputs.raw_files) == 1:
        raw = build.adopt(session.con, name, inputs.raw_files[0])
    else:
        merged = f"FROM {read_parquet(*inputs.raw_files)} ORDER BY {SOURCE_FILE}, {SOURCE_ROW}"
        raw = build.stage(session.con, name, merged)
    build.raw_columns = column_types(session.con, raw)
    build.measurements[builtin.FILE_RECONCILES] = gate.file_reconciles(
        inputs.ledgers, inputs.day, build.rows[name]
    )
    return raw


def _stage_split(session: Session, build: Build, raw: str) -> dict[str, str]:
    con, contract = session.con, session.contract
    parted = split(session, f"FROM {raw}", absent=gate.absent_columns(build.inputs.ledgers))
    clean = build.stage(con, contract.clean, parted.rows.clean)
    quarantine = build.stage(con, contract.quarantine, parted.rows.quarantine)
    written = {contract.clean: clean, contract.quarantine: quarantine}
    measured = [measure_asset(session, asset, session.scope(rows)) for asset, rows in written.items()]
    build.stage(con, FAILED_CELLS, parted.failed_cells(*measured))
    if parted.repairs:
        build.stage(con, REPAIRS, parted.repairs)
    build.measurements |= {
        builtin.MIN_PASS_RATE: gate.pass_rate(contract, parted.rows.total, parted.rows.quarantined),
        builtin.ROWS_RECONCILE: reconcile.rows_reconcile(con, raw, clean, quarantine),
        builtin.QUARANTINE_HAS_REASONS: reconcile.quarantine_has_reasons(con, quarantine),
    }
    return {contract.raw: parted.rows.given} | written


def _stage_summaries(session: Session, build: Build, tables: dict[str, str]) -> dict[str, str]:
    con, contract, day = session.con, session.contract, build.inputs.day
    clean, written = tables[contract.clean], {}
    for name, summary in contract.summaries.items():
        if session.missing_lookups & set(summary.join):
            continue
        with session.guard(builtin.reconciles(name), f"summaries.{name}"):
            rows = written[name] = build.stage(con, name, summary_query(contract, name, clean))
            build.measurements |= {
                builtin.reconciles(name): reconcile.summary_reconciles(con, contract, name, clean, rows),
                builtin.key_is_unique(name): reconcile.summary_key_is_unique(con, contract, name, rows, day),
            }
            measure_asset(session, name, session.scope(rows))
            build.totals |= totals(con, summary, clean)
            build.quarantined_totals |= totals(con, summary, tables[contract.quarantine])
    return written
