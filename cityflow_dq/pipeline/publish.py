"""Commit a build: judge it, store it, and move its partition's pointer to whatever passed, unless it is held."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from cityflow_dq.contract import Contract
from cityflow_dq.engine.build import FAILED_CELLS, REPAIRS, StagedBuild, settle_status
from cityflow_dq.engine.ledger import share_of_strays
from cityflow_dq.errors import StoreError
from cityflow_dq.monitor.explain import PartitionTables, add_findings
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.across import Candidate, Comparison, SourceRows, checks_across
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.history import History
from cityflow_dq.pipeline.judge import audit_published, changes_since, judge_build, new_build_id
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.reasons import Cause, Reason
from cityflow_dq.pipeline.snapshot import checksums_fingerprint
from cityflow_dq.results import ONLY_CHECKS, Decision, Report
from cityflow_dq.sql import Connection
from cityflow_dq.store import layout
from cityflow_dq.store.builds import (
    add_pruning,
    parsing_fingerprint,
    remove_uncommitted,
    store_contract,
    upload_files,
)
from cityflow_dq.store.catalog import with_columns
from cityflow_dq.store.evidence import read_report, record_report
from cityflow_dq.store.home import Home
from cityflow_dq.store.published import publish_files
from cityflow_dq.store.records import PROFILE, Build, Change, Pointer
from cityflow_dq.store.state import State, StoredPartition


class Publisher:
    """Commits one run's builds. If another process commits first, a build is judged again."""

    def __init__(self, dataset: Dataset, inputs_at: datetime, source_rows: SourceRows) -> None:
        self._source_rows = source_rows
        self.dataset, self.contract, self.home = dataset, dataset.contract, dataset.home
        self.inputs_at = inputs_at  # when the run read the contract and listed the source
        self.recorded: list[Report] = []  # what it has added to history
        self.notes: list[str] = []
        self._erasures = self.home.last_state.erasures
        self._history = History(self.home, self.contract)

    def publish(self, con: Connection, plan: Plan, staged: StagedBuild, run_id: str) -> Report | Plan:
        """Commit a build and give its report. If a hold or another run's build keeps it out, give a new plan."""
        attempts, earlier_keys = list[Report](), list[str]()

        def decide(state: State) -> Change | None:
            stored = state.partitions.get(plan.partition)
            if stored and self._is_built_by_another_run(stored, plan):
                return None
            earlier_keys[:] = self.home.store.keys(layout.builds_folder(plan.partition))
            attempts.append(report := self._judge(con, plan, staged, state, run_id))
            if stored:
                report.changes = changes_since(con, self.home, plan, staged, report, stored)
            return self._change(state, plan, staged, report)

        stored = self.home.commit(decide).partitions[plan.partition]
        if not (attempts and stored.build(attempts[-1].build_id)):
            keys = self.home.store.keys(layout.builds_folder(plan.partition)) if attempts else []
            own = [key for key in keys if any(f"/{each.build_id}/" in key for each in attempts)]
            remove_uncommitted(self.home, plan.partition, own)
            return replace(plan, stored=stored, reasons=[])
        remove_uncommitted(self.home, plan.partition, earlier_keys)
        publish_files(self.home)
        self.recorded.append(attempts[-1])
        return replace(plan, stored=stored, reasons=[]) if stored.hold else attempts[-1]

    def record_checks(self, con: Connection, plan: Plan, staged: StagedBuild, run_id: str) -> Report:
        """Add a build's results to history, with an audit of what is published, and publish nothing."""
        assert plan.stored
        staged.measurements |= audit_published(con, self.contract, self.home, plan.stored)
        attempts = []

        def decide(state: State) -> Change:
            attempts.append(report := self._judge(con, plan, staged, state, run_id))
            report.assets, report.notes = {}, [*report.notes, ONLY_CHECKS]
            change = Change(at=datetime.now(UTC))
            change.rechecks.append(record_report(self.home, change, report))
            return change

        self.home.commit(decide)
        self.recorded.append(attempts[-1])
        return attempts[-1]

    def publish_together(
        self, con: Connection, blocked: Sequence[Build], lookups: Mapping[str, Path], run_id: str
    ) -> list[Report]:
        """Publish the blocked builds that pass when judged together, as when rows have moved between them."""
        reports: dict[Partition, Report] = {}

        def decide(state: State) -> Change | None:
            self._require_no_erasure(state)
            still = (
                each
                for each in blocked
                if is_blocked_by_others(self.contract, state.partitions[each.partition], each)
            )
            group = {build.partition: build for build in still}
            candidates = {key: Candidate.of(self.home, build) for key, build in group.items()}
            reports.clear()
            while reports.keys() != group.keys():  # dropping one that fails can make others fail
                comparison = Comparison(
                    con, self.contract, self.home, state, lookups, [candidates[key] for key in group]
                )
                judged = {
                    key: self._judge_again(comparison, build, candidates[key], run_id)
                    for key, build in group.items()
                }
                group = {key: build for key, build in group.items() if judged[key].status == "published"}
                reports.clear()
                reports.update(judged if group else {})
            change = Change(at=datetime.now(UTC))
            for key, build in group.items():
                why = [*build.why, str(Reason(Cause.OTHERS_REBUILT, self.contract.partition))]
                files = {name: self.home.build_file(build, name) for name in build.files}
                self._add_build(change, state, reports[key], files, dict(build) | {"why": why, "stopped": []})
            return add_pruning(state, change, self.contract.keep_builds) if group else None

        self.home.commit(decide)
        if reports:
            publish_files(self.home)
        self.recorded += reports.values()
        return list(reports.values())

    def is_overtaken(self, stored: StoredPartition) -> bool:
        """Tell whether the partition has been built by a run that read its inputs later than this one."""
        return self.inputs_at < stored.newest.inputs_at <= datetime.now(UTC)

    def _is_built_by_another_run(self, stored: StoredPartition, plan: Plan) -> bool:
        newest = stored.newest
        if self.is_overtaken(stored) and newest.inputs != plan.inputs:
            noun = self.contract.partition
            self.notes.append(
                f"A later run has built some of these {noun}s from other inputs; its builds stand."
            )
            return True
        if plan.forced or (plan.stored and plan.stored.newest.build_id == newest.build_id):
            return False
        return newest.inputs == plan.inputs and not set(plan.assets) & set(newest.pending)

    def _require_no_erasure(self, state: State) -> None:
        if state.erasures != self._erasures:
            raise StoreError("Rows were erased during this run, which may have read them. Run again.")

    def _judge(self, con: Connection, plan: Plan, staged: StagedBuild, state: State, run_id: str) -> Report:
        self._require_no_erasure(state)
        report = judge_build(con, plan, staged, self._history, state, run_id, self._source_rows)
        inputs = staged.inputs
        if staged.total_rows:
            raw = staged.files[self.contract.raw]
            tables = partition_tables(
                self.home, state, plan.partition, raw, inputs.lookups.usable, inputs.decisions
            )
            add_findings(con, self.contract, report, tables)
        return report

    def _judge_again(self, comparison: Comparison, build: Build, candidate: Candidate, run_id: str) -> Report:
        report = read_report(self.home, build)
        results = comparison.judge(build.partition, comparison.measure(candidate))
        report.results = [results.get(result.name, result) for result in report.results]
        settle_status(
            report, {name: build.tables[name] for name in self.contract.assets if name in build.tables}
        )
        report.checked_at, report.run_id = datetime.now(UTC), run_id
        report.build_id = new_build_id(report.checked_at)
        return report

    def _change(self, state: State, plan: Plan, staged: StagedBuild, report: Report) -> Change:
        contract, stored = self.contract, state.partitions.get(plan.partition)
        built = _with_evidence(contract, staged, [name for name in plan.assets if name in staged.files])
        passed = _with_evidence(contract, staged, report.assets)
        # Tables that did not pass are kept only if a release, or other partitions' builds, could let them through.
        failed = {result.name for result in report.with_status("fail")}
        kept = built if failed <= checks_across(contract, failed) | contract.history_checks else passed
        files = {name: staged.files[name] for name in kept if contract.store_rows}
        stopped = [name for name in kept if name not in passed]
        if staged.profile is not None:
            files[PROFILE] = staged.inputs.folder / f"{report.build_id}.json"
            files[PROFILE].write_bytes(staged.profile.to_json())
            stopped += [] if contract.raw in passed else [PROFILE]
        fields = {
            "why": plan.messages,
            "previous": stored and stored.pointer.current,
            "inputs": plan.inputs,
            "inputs_at": self.inputs_at,
            "parts": [ledger.name for ledger in plan.ledgers],
            "checksums": plan.raw_from.checksums if plan.raw_from else checksums_fingerprint(plan.ledgers),
            "tables": {name: staged.rows[name] for name in kept},
            "stopped": stopped,
            "pending": [asset for asset in contract.assets if asset not in plan.assets],
            "lacks_rows": not (
                report.total_rows or report.erased_rows or contract.allows_no_rows(plan.partition)
            ),
            "erased_rows": report.erased_rows,
            "strays": share_of_strays(plan.ledgers, plan.partition),
            "parts_were_empty": bool(plan.ledgers) and not any(each.partitions for each in plan.ledgers),
            "lapsed": report.reviewed and report.reviewed.lapsed,
        }
        assert report.checked_at
        change = Change(at=report.checked_at)
        self._add_build(change, state, report, files, self._contract_fields | fields)
        if state.catalog and contract.raw in kept:
            widened = with_columns(state.catalog, staged.raw_columns)
            change.catalog = None if widened == state.catalog else widened
        return add_pruning(state, change, contract.keep_builds)

    def _add_build(
        self,
        change: Change,
        state: State,
        report: Report,
        files: Mapping[str, Path],
        fields: Mapping[str, object],
    ) -> None:
        """Store a build's files and its evidence, and add it to a change."""
        stored = state.partitions.get(report.partition)
        served = stored.pointer.serves if stored and not stored.hold else {}
        left_behind = [
            asset for asset in self.contract.assets if asset in served and asset not in report.assets
        ]
        report.stale = bool(left_behind)
        counts = report.model_dump(include={"run_id", "total_rows", "rows_passed", "rows_failed_any_check"})
        verdict = record_report(self.home, change, report)
        build = Build.model_validate({**fields, **counts, **dict(verdict), "files": {}})
        upload_files(self.home, build, files)
        change.builds.append(build)
        if not (stored and stored.hold):
            passed = [name for name in (*build.tables, *build.files) if name not in build.stopped]
            # The log of repairs and the profile go out of service with the tables that they describe.
            described = {REPAIRS: self.contract.quarantine, PROFILE: self.contract.raw}
            kept = {name: build_id for name, build_id in served.items() if described.get(name) not in passed}
            serves = kept | dict.fromkeys(passed, build.build_id)
            change.pointers[build.partition] = Pointer(
                current=build.build_id, serves=serves, left_behind=left_behind
            )

    @cached_property
    def _contract_fields(self) -> dict[str, object]:
        return {
            "contract": store_contract(self.home, self.contract, self.dataset.contract_text),
            "reading": self.contract.reading_fingerprint,
            "parsing": parsing_fingerprint(self.contract.meanings()),
        }


def _with_evidence(contract: Contract, staged: StagedBuild, assets: Collection[str]) -> list[str]:
    """Add to some assets the tables that explain the quarantine, if that is among them."""
    explaining = (FAILED_CELLS, REPAIRS) if contract.quarantine in assets else ()
    return [*assets, *(name for name in explaining if name in staged.files)]


def is_blocked_by_others(contract: Contract, stored: StoredPartition, build: Build) -> bool:
    """Tell whether a build is its partition's newest, and is blocked only by checks against other partitions."""
    if stored.hold or build.build_id != stored.newest.build_id or not stored.blocked_by:
        return False
    is_whole = stored.has_tables(build) and not build.pending and bool(build.partition)
    return is_whole and set(build.blocked_by) <= checks_across(contract, build.blocked_by)


def partition_tables(
    home: Home,
    state: State,
    partition: Partition,
    raw: Path,
    lookups: Mapping[str, Path],
    decisions: Sequence[Decision],
) -> PartitionTables:
    """Gather the tables from which a partition's results are explained."""

    def served(asset: str, partitions: Sequence[Partition]) -> list[Path]:
        usable = [
            each for each in state.among(partitions) if each.current.total_rows and not each.is_withdrawn
        ]
        return [path for path in home.served_files(usable, asset) if path.exists()]

    return PartitionTables(partition, raw, lookups, decisions, served)
