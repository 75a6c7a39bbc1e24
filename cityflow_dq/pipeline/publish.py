"""Publish a build: judge it, store it, and move its day's pointer to whatever passed."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from cityflow_dq.engine.build import FAILED_CELLS, REPAIRS, Build
from cityflow_dq.monitor.explain import PartitionTables, add_findings
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.history import History
from cityflow_dq.pipeline.judge import judge_build
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.replay import audit_published
from cityflow_dq.results import ONLY_CHECKS, Changes, Report, add_totals
from cityflow_dq.sql import SOURCE_FILE, SOURCE_ROW, Connection, one_row, read_parquet
from cityflow_dq.store.builds import move_pointer, prune, store_build, store_contract, stored_contract
from cityflow_dq.store.catalog import with_columns
from cityflow_dq.store.commit import Commit, Workspace
from cityflow_dq.store.index import PROFILE, Index
from cityflow_dq.store.records import DayState, Manifest, RawOrigin, StoredContract, StoredFile


class Publisher:
    """Commits one run's builds, each under the home's lock."""

    def __init__(self, dataset: Dataset, workspace: Workspace, index: Index, inputs_at: datetime) -> None:
        self.dataset, self.contract, self.workspace, self.index = dataset, dataset.contract, workspace, index
        self.inputs_at = inputs_at  # when the run read the contract and listed the source
        self.recorded: list[Report] = []  # what it has added to history
        self.notes: list[str] = []
        self._history = History(index)

    def publish(self, con: Connection, plan: DayPlan, build: Build, run_id: str) -> Report | DayPlan:
        """Give the build's report; or, if another process has settled the day meanwhile, the day's new plan."""
        with self.workspace.commit() as commit:
            earlier = self.index.state(plan.day)
            if earlier and self._stands(earlier, plan):
                return replace(plan, state=earlier, reasons=[])
            report = self._judge(con, plan, build, run_id)
            if earlier:
                report.changes = changes_since(con, self.index, plan, build, report, earlier)
            self._store(commit, plan, build, report, earlier)
        if earlier and (ended := earlier.rollback):
            self.notes.append(
                f"{plan.day or 'The table'} was built again, which ends its "
                f"{'withdrawal' if ended.withdrawn else 'rollback'} by {ended.by}: {ended.reason}"
            )
        self.recorded.append(report)
        return report

    def record_only(self, con: Connection, plan: DayPlan, build: Build, run_id: str) -> Report:
        """Add a build's results to history, with an audit of what is published, and publish nothing."""
        with self.workspace.commit() as commit:
            build.measurements |= audit_published(con, self.contract, self.index, plan.day)
            report = self._judge(con, plan, build, run_id)
            report.assets = {}
            report.notes.append(ONLY_CHECKS)
            self._record(commit, report)
        self.recorded.append(report)
        return report

    def is_overtaken(self, state: DayState) -> bool:
        """Tell whether a command that began after this run, and so knows better, has settled the day."""
        return self.inputs_at < state.inputs_at <= datetime.now(UTC)

    def _stands(self, state: DayState, plan: DayPlan) -> bool:
        if self.is_overtaken(state) and (state.rollback or state.fingerprints != plan.fingerprints):
            self.notes.append("A later run has built some of these days from other inputs; its builds stand.")
            return True
        if plan.forced or (plan.state and plan.state.pointer == state.pointer):
            return False
        return state.inputs == plan.fingerprints and not set(plan.assets) & set(state.pending)

    def _judge(self, con: Connection, plan: DayPlan, build: Build, run_id: str) -> Report:
        report = judge_build(con, plan, build, self._history, run_id)
        inputs, served = build.inputs, self.index.served_files
        if raw := build.files.get(inputs.contract.raw):
            tables = PartitionTables(
                str(inputs.day or ""), raw, inputs.lookups.usable, inputs.decisions, served
            )
            add_findings(con, inputs.contract, report, tables)
        return report

    def _record(self, commit: Commit, report: Report) -> None:
        path = self.index.home.history_file(report.day, report.build_id or "")
        commit.write(report.model_dump_json(indent=1) + "\n", path)

    def _store(
        self, commit: Commit, plan: DayPlan, build: Build, report: Report, earlier: DayState | None
    ) -> None:
        index, files = self.index, self._passed_files(build, report)
        state = self._state(plan, build, report, earlier, files)
        report.stale = bool(state.left_behind)
        self._record(commit, report)
        manifest = Manifest.of(
            report,
            why=plan.messages,
            previous=earlier and earlier.build_id,
            contract=store_contract(commit, index, self._stored_contract),
            state=state,
        )
        store_build(commit, index, manifest, files)
        move_pointer(commit, index, earlier, state, files, report)
        prune(commit, index, state, self.contract.keep_builds)
        catalog = index.catalog() if self.contract.raw in files else None
        if catalog and (widened := with_columns(catalog, build.raw_columns)) != catalog:
            commit.write(widened.model_dump_json(), index.catalog_file)

    def _passed_files(self, build: Build, report: Report) -> dict[str, Path]:
        """Pick the staged files that the report lets through, with the evidence that goes with them."""
        files = {name: build.files[name] for name in report.assets}
        if self.contract.quarantine in files:
            files |= {name: build.files[name] for name in (FAILED_CELLS, REPAIRS) if name in build.files}
        if self.contract.raw in files and build.profile is not None:
            files[PROFILE] = self.workspace.new_path()
            files[PROFILE].write_bytes(build.profile.model_dump_json().encode())
        return files

    def _state(
        self, plan: DayPlan, build: Build, report: Report, earlier: DayState | None, new: dict[str, Path]
    ) -> DayState:
        """Make the day's new pointer. What did not pass stays as an earlier build left it."""
        contract, reading = self.contract, self.contract.reading_fingerprint
        files = dict(earlier.files) if earlier else {}
        if contract.quarantine in new:
            files.pop(REPAIRS, None)
        if contract.raw in new:
            files.pop(PROFILE, None)
        for name, path in new.items():
            files[name] = StoredFile.of(path, build.rows.get(name, 0), report.build_id or "")
        origin, totals = (earlier.raw_origin, earlier.published_totals) if earlier else (None, {})
        if contract.raw in new and report.fingerprints:
            origin = RawOrigin(source=report.fingerprints.source, reading=reading, sources=report.sources)
        copied = {"day", "status", "build_id", "run_id", "checked_at", "fingerprints"}
        return DayState(
            **report.model_dump(include=copied | {"total_rows", "rows_passed", "rows_failed_any_check"}),
            inputs_at=self.inputs_at,
            reading=reading,
            sources=[ledger.name for ledger in plan.ledgers],
            blocked_by=[result.name for result in report.with_status("fail")],
            warnings=[result.name for result in report.with_status("warn")],
            waived=[result.name for result in report.with_status("waived")],
            pending=[asset for asset in contract.assets if asset not in plan.assets],
            left_behind=[asset for asset in contract.assets if asset in files and asset not in new],
            republished=earlier is not None and contract.clean in earlier.files.keys() & new.keys(),
            files=files,
            raw_origin=origin,
            published_totals=report.totals if new.keys() & contract.summaries.keys() else totals,
        )

    @cached_property
    def _stored_contract(self) -> StoredContract:
        return stored_contract(self.contract, self.dataset.contract_text)


def changes_since(
    con: Connection, index: Index, plan: DayPlan, build: Build, report: Report, earlier: DayState
) -> Changes:
    """Count how a build differs from the day's earlier state."""
    contract = build.inputs.contract
    changes = Changes(
        reasons=plan.messages,
        total_rows=report.total_rows - earlier.total_rows,
        rows_passed=report.rows_passed - earlier.rows_passed,
    )
    if report.assets.keys() & contract.summaries.keys():
        before = earlier.published_totals
        changes.totals = {
            name: add_totals(total, before.get(name, 0.0), -1) for name, total in report.totals.items()
        }
    held, raw = earlier.files.get(contract.quarantine), earlier.files.get(contract.raw)
    same_rows = earlier.raw_origin is not None and earlier.raw_origin.sources == report.sources
    if not (
        held and raw and same_rows and held.build_id == raw.build_id and contract.quarantine in build.files
    ):
        return changes
    if not held.damage(path := index.served_file(earlier, contract.quarantine), thorough=True):
        old, new = (
            f"SELECT {SOURCE_FILE}, {SOURCE_ROW} FROM {read_parquet(each)}"
            for each in (path, build.files[contract.quarantine])
        )
        changes.released, changes.newly_quarantined = one_row(
            con,
            f"SELECT (SELECT count(*) FROM ({old} EXCEPT {new})), (SELECT count(*) FROM ({new} EXCEPT {old}))",
        )
    return changes
