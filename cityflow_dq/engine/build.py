"""Build one partition: a function from input files and a contract to staged files and measurements."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from cityflow_dq.checks.calendar import Calendar
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine import gate, reconcile
from cityflow_dq.engine.bind import no_raw_rows
from cityflow_dq.engine.evaluate import NO_FAILED_CELLS, Evaluation, evaluate
from cityflow_dq.engine.judge import build_report, stopped_assets
from cityflow_dq.engine.ledger import STAGED, Ledger, share_of_strays
from cityflow_dq.engine.lookup import CheckedLookups
from cityflow_dq.engine.observe import observe
from cityflow_dq.engine.profile import Profile
from cityflow_dq.engine.profiler import profile_rows
from cityflow_dq.engine.repair import REPAIRS as REPAIRS
from cityflow_dq.engine.row_pass import JudgedRows
from cityflow_dq.engine.session import Session
from cityflow_dq.engine.summary import averaged_with_nulls, summary_query, totals
from cityflow_dq.partitions import Partition
from cityflow_dq.results import Decision, Measurement, Observations, Report, Reviewed, Total
from cityflow_dq.sql import (
    INTERNAL_PREFIX,
    POSITION,
    Connection,
    column_types,
    copy_to_parquet,
    read_parquet,
    scalar,
)

FAILED_CELLS = "failed_cells"


@dataclass(frozen=True)
class BuildInputs:
    """All that a build reads."""

    contract: Contract
    partition: Partition
    raw_files: list[Path]
    ledgers: list[Ledger]  # of the files that hold the partition's rows, or should
    calendar: Calendar
    lookups: CheckedLookups
    now: datetime
    folder: Path  # for the staged files
    decisions: Sequence[Decision] = ()
    erased_rows: int = 0  # the ledgers count them, and the raw files lack them


@dataclass
class StagedBuild:
    """A partition's staged files, and what was measured on them."""

    inputs: BuildInputs
    measurements: dict[str, Measurement]
    files: dict[str, Path] = field(default_factory=dict)  # by asset or view
    rows: dict[str, int] = field(default_factory=dict)
    raw_columns: dict[str, str] = field(default_factory=dict)
    observations: dict[str, Observations] = field(default_factory=dict)
    totals: dict[str, Total] = field(default_factory=dict)
    quarantined_totals: dict[str, Total] = field(default_factory=dict)
    averaged_with_nulls: list[str] | None = None
    reviewed: Reviewed | None = None
    profile: Profile | None = None

    def stage(self, con: Connection, name: str, query: str) -> str:
        """Write a table, and give the SQL that reads back what was written."""
        path = self.inputs.folder / f"{name}.{STAGED}"
        self.rows[name], self.files[name] = copy_to_parquet(con, query, path), path
        return read_parquet(path)

    @property
    def total_rows(self) -> int:
        return self.rows.get(self.inputs.contract.raw, 0)

    def report(self, against_others: Mapping[str, Measurement], assets: Collection[str]) -> Report:
        """Judge the build as one of `assets`, given what was measured against other builds."""
        inputs, contract = self.inputs, self.inputs.contract
        skipped = set(contract.assets) - set(assets)
        leave_out = {name for name, placement in contract.placements.items() if placement.asset in skipped}
        measured = self.measurements | dict(against_others)
        report = build_report(
            contract, inputs.partition, inputs.now, inputs.ledgers, measured, self.rows, leave_out
        )
        settle_status(report, {name: self.rows[name] for name in assets if name in self.files})
        report.totals, report.quarantined_totals = self.totals, self.quarantined_totals
        report.averaged_with_nulls = self.averaged_with_nulls
        report.observations, report.reviewed = self.observations, self.reviewed
        report.checked_at, report.erased_rows = datetime.now(UTC), inputs.erased_rows
        return report


def settle_status(report: Report, assets: Mapping[str, int]) -> None:
    """Set, from a build's results, its status and which of its assets, given with their rows, may be published."""
    failed, stopped = report.with_status("fail"), stopped_assets(report.results)
    report.status = "blocked" if failed else "published"
    report.reasons = [f"{result.name}: {result.message}" for result in failed]
    report.assets = {name: rows for name, rows in assets.items() if name not in stopped}


def build_partition(con: Connection, inputs: BuildInputs) -> StagedBuild:
    """Stage and measure everything. What may be published is decided afterwards."""
    contract, partition, ledgers = inputs.contract, inputs.partition, inputs.ledgers
    rows, is_readable = sum(ledger.rows_in(partition) for ledger in ledgers), not gate.problems_of(ledgers)
    with con.cursor() as cursor:
        session = Session(cursor, contract, inputs.lookups.usable, inputs.now, rows=rows)
        build = StagedBuild(inputs, session.measurements)
        build.measurements |= gate.measure_gate(contract, ledgers, rows, inputs.calendar, partition)
        if is_readable and rows > inputs.erased_rows:
            raw = _stage_raw(cursor, build)
            with session.guard(builtin.ROWS_RECONCILE, "a derived column or a repair"):
                _stage_outputs(session, build, raw)
            _count_strays(build, rows)
        elif is_readable:
            _stage_empty_tables(session, build)
        build.measurements |= inputs.lookups.measurements
    return build


def _count_strays(build: StagedBuild, rows: int) -> None:
    inputs = build.inputs
    strays = share_of_strays(inputs.ledgers, inputs.partition)
    if measured := build.measurements.get(builtin.MIN_PASS_RATE):
        build.measurements[builtin.MIN_PASS_RATE] = gate.counting_strays(
            inputs.contract, measured, strays, rows
        )


def _stage_raw(con: Connection, build: StagedBuild) -> str:
    inputs, name = build.inputs, build.inputs.contract.raw
    raw = read_parquet(*inputs.raw_files)
    if len(inputs.raw_files) == 1:
        build.files[name], build.rows[name] = inputs.raw_files[0], scalar(con, f"SELECT count(*) FROM {raw}")
    else:
        raw = build.stage(con, name, f"FROM {raw} ORDER BY {POSITION}")
    types = column_types(con, raw)
    build.raw_columns = {column: of for column, of in types.items() if not column.startswith(INTERNAL_PREFIX)}
    build.measurements[builtin.FILE_RECONCILES] = gate.file_reconciles(
        inputs.contract, inputs.ledgers, inputs.partition, build.rows[name], inputs.erased_rows
    )
    return raw


def _stage_outputs(session: Session, build: StagedBuild, raw: str) -> None:
    con, contract, inputs = session.con, session.contract, build.inputs
    absent, write = gate.absent_columns(inputs.ledgers), partial(build.stage, con)
    found = evaluate(session, f"FROM {raw}", absent=absent, decisions=inputs.decisions, write=write)
    build.stage(con, FAILED_CELLS, found.failed_cells)
    if found.repairs:
        build.stage(con, REPAIRS, found.repairs)
    clean, quarantine = found.tables[contract.clean], found.tables[contract.quarantine]
    build.measurements |= {
        builtin.ROWS_RECONCILE: reconcile.rows_reconcile(con, raw, clean, quarantine),
        builtin.QUARANTINE_HAS_REASONS: reconcile.quarantine_has_reasons(con, quarantine),
    }
    for name in contract.summaries:
        if name in found.tables:
            with session.guard(builtin.reconciles(name), f"summaries.{name}"):
                _reconcile_summary(session, build, found, name)
    build.reviewed, build.averaged_with_nulls = found.reviewed, averaged_with_nulls(con, contract, clean)
    build.observations = observe(session, found.tables)
    is_held = session.holds_rows and not {*contract.derived} & {*build.raw_columns}
    build.profile = profile_rows(con, contract, found.arrived.given if is_held else raw)


def _reconcile_summary(session: Session, build: StagedBuild, found: Evaluation, name: str) -> None:
    con, contract, scope = session.con, session.contract, found.rows.scope
    clean, written = found.tables[contract.clean], found.tables[name]
    build.measurements |= {
        builtin.reconciles(name): reconcile.summary_reconciles(con, contract, name, clean, written, scope),
        builtin.key_is_unique(name): reconcile.summary_key_is_unique(
            con, contract, name, written, build.inputs.partition
        ),
    }
    build.totals |= totals(con, contract, name, clean, scope.decimals)
    build.quarantined_totals |= totals(con, contract, name, found.tables[contract.quarantine], scope.decimals)


def _stage_empty_tables(session: Session, build: StagedBuild) -> None:
    """Stage every table with no rows, in case the partition may be empty. No check judges them."""
    con, contract = session.con, session.contract
    build.stage(con, contract.raw, no_raw_rows(contract))
    rows = JudgedRows.unjudged(session.source_scope(no_raw_rows(contract)))
    clean = build.stage(con, contract.clean, rows.clean)
    build.stage(con, contract.quarantine, rows.quarantine)
    build.stage(con, FAILED_CELLS, NO_FAILED_CELLS)
    for name, summary in contract.summaries.items():
        if not session.missing_lookups & set(summary.join):
            build.stage(con, name, f"FROM ({summary_query(contract, name, clean, rows.scope)}) LIMIT 0")
    if decisions := build.inputs.decisions:
        build.reviewed = Reviewed(lapsed=sorted(each.row_id for each in decisions))
