"""Commit a judged build: its files, its report, its place in history and the day's new state."""

from datetime import datetime

from cityflow_dq.engine.build import FAILED_CELLS, REPAIRS, Build
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.results import Changes, Report
from cityflow_dq.sql import SOURCE_FILE, SOURCE_ROW, Connection, one_row, read_parquet
from cityflow_dq.store.catalog import with_columns
from cityflow_dq.store.commit import Commit
from cityflow_dq.store.index import REPORT, Index
from cityflow_dq.store.records import DayState, RawOrigin, StoredFile


def publish(
    commit: Commit,
    index: Index,
    plan: DayPlan,
    build: Build,
    report: Report,
    earlier: DayState | None,
    inputs_at: datetime,
) -> None:
    """Only what the report lets through replaces a published file; the rest of the day's past stays."""
    contract, home, day, build_id = build.inputs.contract, index.home, plan.day, report.build_id or ""
    files, names = dict(earlier.files) if earlier else {}, list(report.assets)
    if contract.quarantine in names:
        names += [name for name in (FAILED_CELLS, REPAIRS) if name in build.files]
        if REPAIRS not in names and REPAIRS in files:
            del files[REPAIRS]
            commit.remove(home.table_file(REPAIRS, day))
    for name in names:
        files[name] = StoredFile.of(
            commit.put(build.files[name], home.table_file(name, day)), build.rows[name], build_id
        )
    report.stale = bool(_left_behind(build, report, files))
    text = record_in_history(commit, index, report)
    files[REPORT] = StoredFile.of(commit.write(text, home.report_file(day)), build_id=build_id)
    index.put_states(commit, [_state(plan, build, report, earlier, files, inputs_at)])
    catalog = index.catalog()
    if catalog and contract.raw in names and (widened := with_columns(catalog, build.raw_columns)) != catalog:
        commit.write(widened.model_dump_json(), index.catalog_file)


def record_in_history(commit: Commit, index: Index, report: Report) -> str:
    text = report.model_dump_json(indent=1) + "\n"
    commit.write(text, index.home.history_file(report.day, report.build_id or ""))
    return text


def _left_behind(build: Build, report: Report, files: dict[str, StoredFile]) -> list[str]:
    """The assets whose published files are from an earlier build."""
    return [asset for asset in build.inputs.contract.assets if asset in files and asset not in report.assets]


def _state(
    plan: DayPlan,
    build: Build,
    report: Report,
    earlier: DayState | None,
    files: dict[str, StoredFile],
    inputs_at: datetime,
) -> DayState:
    contract, reading = build.inputs.contract, build.inputs.contract.reading_fingerprint
    origin, totals = (earlier.raw_origin, earlier.published_totals) if earlier else (None, {})
    if contract.raw in report.assets and report.fingerprints:
        origin = RawOrigin(source=report.fingerprints.source, reading=reading, sources=report.sources)
    copied = {"day", "status", "build_id", "run_id", "checked_at", "fingerprints"}
    return DayState(
        **report.model_dump(include=copied | {"total_rows", "rows_passed", "rows_failed_any_check"}),
        inputs_at=inputs_at,
        reading=reading,
        sources=[ledger.name for ledger in plan.ledgers],
        blocked_by=[result.name for result in report.with_status("fail")],
        warnings=[result.name for result in report.with_status("warn")],
        waived=[result.name for result in report.with_status("waived")],
        pending=[asset for asset in contract.assets if asset not in plan.assets],
        left_behind=_left_behind(build, report, files),
        republished=earlier is not None and contract.clean in earlier.files.keys() & report.assets.keys(),
        files=files,
        raw_origin=origin,
        published_totals=report.totals if report.assets.keys() & contract.summaries.keys() else totals,
    )


def changes_since(
    con: Connection, index: Index, plan: DayPlan, build: Build, report: Report, earlier: DayState
) -> Changes:
    contract = build.inputs.contract
    changes = Changes(
        reasons=plan.reasons,
        total_rows=report.total_rows - earlier.total_rows,
        rows_passed=report.rows_passed - earlier.rows_passed,
    )
    if report.assets.keys() & contract.summaries.keys():
        before = earlier.published_totals
        changes.totals = {
            name: round(total - before.get(name, 0), 6) for name, total in report.totals.items()
        }
    held, raw = earlier.files.get(contract.quarantine), earlier.files.get(contract.raw)
    same_rows = earlier.raw_origin is not None and earlier.raw_origin.sources == report.sources
    path = index.home.table_file(contract.quarantine, plan.day)
    if held and raw and same_rows and held.build_id == raw.build_id and contract.quarantine in build.files:  # noqa: SIM102
        if not held.damage(path, thorough=True):
            old, new = (
                f"SELECT {SOURCE_FILE}, {SOURCE_ROW} FROM {read_parquet(each)}"
                for each in (path, build.files[contract.quarantine])
            )
            changes.released, changes.newly_quarantined = one_row(
                con,
                f"SELECT (SELECT count(*) FROM ({old} EXCEPT {new})), (SELECT count(*) FROM ({new} EXCEPT {old}))",
            )
    return changes
