"""Judge a staged build against the home, and say in its report what it was made from and what it changes."""

from datetime import datetime
from uuid import uuid4

from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine import reconcile
from cityflow_dq.engine.build import StagedBuild, settle_status
from cityflow_dq.partitions import label
from cityflow_dq.pipeline.across import Candidate, Comparison, SourceRows
from cityflow_dq.pipeline.history import History
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.results import Changes, Measurement, Report, add_totals
from cityflow_dq.sql import POSITION, Connection, one_row, read_parquet
from cityflow_dq.store.evidence import read_report
from cityflow_dq.store.home import Home
from cityflow_dq.store.published import files_cursor, find_damage
from cityflow_dq.store.state import State, StoredPartition


def new_build_id(checked_at: datetime) -> str:
    return f"{checked_at:%Y%m%dT%H%M%S%f}-{uuid4().hex[:6]}"


def judge_build(
    con: Connection,
    plan: Plan,
    staged: StagedBuild,
    history: History,
    state: State,
    run_id: str,
    source_rows: SourceRows | None = None,
) -> Report:
    """Make a build's report, which says what may be published."""
    home, inputs = history.home, staged.inputs
    comparison = Comparison(con, inputs.contract, home, state, inputs.lookups.usable, source_rows=source_rows)
    measured = history.measure(staged, state) if staged.total_rows else {}
    measured |= comparison.measure(Candidate(plan.partition, staged.total_rows, staged.files))
    report = staged.report(measured, plan.assets)
    assert report.checked_at
    report.sources = [ledger.source_version for ledger in plan.ledgers]
    if plan.raw_from:  # its rows' positions are in the files as they were then
        report.sources = read_report(home, plan.raw_from).sources
    report.fingerprints, report.run_id, report.build_id = plan.inputs, run_id, new_build_id(report.checked_at)
    if (stored := state.partitions.get(plan.partition)) and stored.releases:
        _carry_releases(inputs.contract, stored, report)
        settle_status(report, {name: staged.rows[name] for name in plan.assets if name in staged.files})
    if lapsed := len(report.reviewed.lapsed) if report.reviewed else 0:
        report.notes.append(
            f"{lapsed:,} of the decisions on {label(plan.partition).lower()} lapsed, since the source no longer has "
            "those rows, or they are now read differently. See the view decisions."
        )
    return report


def _carry_releases(contract: Contract, stored: StoredPartition, report: Report) -> None:
    """Waive the checks against history if a person has already released a build of the same rows."""
    for release in stored.releases:
        build = stored.build(release.build_id)
        if build and report.fingerprints and build.inputs.source == report.fingerprints.source:
            excused = contract.history_checks & set(build.blocked_by)
            for result in (each for each in report.with_status("fail") if each.name in excused):
                result.status, result.waiver = "waived", str(release)


def changes_since(
    con: Connection, home: Home, plan: Plan, staged: StagedBuild, report: Report, stored: StoredPartition
) -> Changes:
    """Count how a build differs from the partition's current one."""
    contract, current = staged.inputs.contract, stored.current
    served = stored.serving(contract.raw) or current  # a build that was stopped changed no raw rows
    changes = Changes(
        reasons=plan.messages,
        total_rows=report.total_rows - served.total_rows if contract.raw in report.assets else 0,
        rows_passed=report.rows_passed - current.rows_passed,
    )
    if report.assets.keys() & contract.summaries.keys():
        summarised = next(filter(None, map(stored.serving, contract.summaries)), None)
        before = read_report(home, summarised).totals if summarised else {}
        changes.totals = {
            name: add_totals(total, before.get(name, 0.0), -1)
            for name, total in report.totals.items()
            if before or not summarised  # the earlier totals go with the evidence
        }
    quarantine = contract.quarantine
    held = stored.serving(quarantine)
    if not (held and quarantine in held.files and quarantine in staged.files) or home.build_harm(
        held, quarantine
    ):
        return changes
    if read_report(home, held).sources == report.sources:  # so the rows have the same positions
        paths = (home.build_file(held, quarantine), staged.files[quarantine])
        old, new = (f"SELECT {POSITION} FROM {read_parquet(path)}" for path in paths)
        changes.released, changes.newly_quarantined = one_row(
            con,
            f"SELECT (SELECT count(*) FROM ({old} EXCEPT {new})), (SELECT count(*) FROM ({new} EXCEPT {old}))",
        )
    return changes


def audit_published(
    con: Connection, contract: Contract, home: Home, stored: StoredPartition
) -> dict[str, Measurement]:
    """Check that the published tables are undamaged and reconcile, if they all come from one build."""
    tables = (contract.raw, contract.clean, contract.quarantine)
    if any(stored.pointer.serves.get(name) != stored.pointer.current for name in tables):
        return {}
    damage = find_damage(home, [stored], files_cursor(home), thorough=True).get(stored.partition, {})
    if harms := [harm for name, harm in damage.items() if name in contract.assets]:
        advice = f"materialise the {contract.partition} to rebuild it"
        return {builtin.ROWS_RECONCILE: Measurement(error=f"{'; '.join(harms)}; {advice}")}
    raw, clean, quarantine = (read_parquet(home.build_file(stored.current, name)) for name in tables)
    return {
        builtin.ROWS_RECONCILE: reconcile.rows_reconcile(con, raw, clean, quarantine),
        builtin.QUARANTINE_HAS_REASONS: reconcile.quarantine_has_reasons(con, quarantine),
    }
