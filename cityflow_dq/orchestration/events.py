"""Turn reports into the events that give each partition its state in Dagster."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import dagster as dg

from cityflow_dq.actions.next_steps import NextSteps, Step
from cityflow_dq.engine.lookup import LookupTable
from cityflow_dq.orchestration.checks import status_checks
from cityflow_dq.orchestration.dagster_private import AssetMaterializationPlannedData, CheckTarget
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.orchestration.metadata import (
    Metadata,
    partition_metadata,
    result_fields,
    steps_metadata,
    table_metadata,
)
from cityflow_dq.orchestration.recorded import DATA_VERSION_TAG, LAST_CHECK, POINTER_PREFIX
from cityflow_dq.partitions import WHOLE_TABLE, Partition, label
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.privacy import shareable
from cityflow_dq.results import Report, Result
from cityflow_dq.secrets import mask
from cityflow_dq.sql import Connection
from cityflow_dq.store import layout
from cityflow_dq.store.state import StoredPartition, version_token

AssetEvent = dg.AssetMaterialization | dg.AssetCheckEvaluation | dg.AssetObservation

_LISTED_WITH_STEPS = 5
_PREVIEW_ROWS = 5
_SUMMARY_PREVIEW_ROWS = 20


def code_version(code: str, contract_fingerprint: str) -> str:
    return f"{code}-{contract_fingerprint}"


def cleared_version(stored: StoredPartition) -> str:
    return f"{stored.pointer.current} cleared"


def why_stopped(report: Report) -> list[str]:
    """Say why a partition is withdrawn or blocked. There is nothing to say of any other partition."""
    name = label(report.partition)
    if report.status == "expired":
        return []
    if (rollback := report.rollback) and rollback.withdrawn:
        return [f"{name} was withdrawn by {rollback.by}: {rollback.reason}"]
    return [f"{name} is blocked by {result.name}: {result.message}" for result in report.with_status("fail")]


def latest_materialization(
    instance: dg.DagsterInstance, key: dg.AssetKey, dagster_key: str | None
) -> dg.EventLogRecord | None:
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[dagster_key] if dagster_key else None)
    return next(iter(instance.fetch_materializations(wanted, limit=1).records), None)


def as_target(record: dg.EventLogRecord | None) -> CheckTarget | None:
    """Point a check's result at a materialisation."""
    return record and CheckTarget(
        storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
    )


class Events:
    """Makes one dataset's events. Each must be stored before the next is asked for, as an op's are."""

    def __init__(
        self, instance: dg.DagsterInstance, keys: Keys, dataset: Dataset, *, blocking: bool = True
    ) -> None:
        self.instance, self.keys, self.contract, self.home = instance, keys, keys.contract, dataset.home
        self.next_steps = NextSteps(dataset)
        self._blocking = blocking  # Dagster fails a step that has given a failed, blocking result
        self._latest: dict[tuple[dg.AssetKey, Partition], dg.EventLogRecord | None] = {}

    def of_partition(
        self,
        con: Connection,
        report: Report,
        only: Collection[str] | None = None,
        *,
        preview: bool = True,
    ) -> Iterator[AssetEvent]:
        """Materialise what the partition serves, say why the rest is stopped, and then give its results.

        The order matters: a result gets its partition's status only by pointing at a materialisation.
        """
        report, moved = shareable(self.contract, report), report.rollback or report.release
        served = set(report.assets)
        pointer = version_token(report.build_id or "", moved.at if moved else None)
        tags, why = _data_version(f"{POINTER_PREFIX}{pointer}"), "\n".join(why_stopped(report))
        assets = [asset for asset in self.contract.assets if only is None or asset in only]
        steps = steps_metadata(self.next_steps.for_partition(report.partition))
        for asset in assets:
            key, dagster_key = self.keys.asset(asset), self.keys.dagster_key(report.partition)
            if asset in served:
                metadata = partition_metadata(self.contract, report, asset)
                rows = _SUMMARY_PREVIEW_ROWS if asset in self.contract.summaries else _PREVIEW_ROWS * preview
                metadata |= self._table(con, asset, report.partition, report.assets[asset], rows)
                metadata |= steps
                versions = self._versions(report, asset)
                yield dg.AssetMaterialization(
                    key, metadata=metadata, partition=dagster_key, tags=tags | versions
                )
                self._forget(key, report.partition)
            elif why:
                yield dg.AssetObservation(
                    key, metadata={"not_published": mask(why)} | steps, partition=dagster_key, tags=tags
                )
        results = [result for result in report.results if result.asset in assets]
        yield from self.of_results(
            sorted(results, key=lambda each: each.name == LAST_CHECK), report.partition
        )

    def of_cleared(self, stored: StoredPartition) -> Iterator[AssetEvent]:
        """Say that a partition is not the dataset's after all, and take back the results that did not pass."""
        why = f"{stored.partition} was built from an incomplete file, and the whole file has no rows for it"
        tags, placements = _data_version(POINTER_PREFIX + cleared_version(stored)), self.contract.placements
        key, partition = self.keys.asset(self.contract.clean), self.keys.dagster_key(stored.partition)
        yield dg.AssetObservation(key, metadata={"not_published": why}, partition=partition, tags=tags)
        results = (
            Result(name=name, asset=placements[name].asset, dimension="", status="not_evaluated", message=why)
            for name in stored.current.names_with("fail") + stored.warnings
            if name in placements
        )
        yield from self.of_results(results, stored.partition)

    def plan(self, context: dg.OpExecutionContext, partition: Partition, assets: Iterable[str]) -> None:
        """Make a partition part of the run. Dagster shows it as failed if the run fails without materialising it."""
        step_key = context.get_step_execution_context().step.key
        for asset in assets:
            data = AssetMaterializationPlannedData(self.keys.asset(asset), self.keys.dagster_key(partition))
            event = dg.DagsterEvent.build_asset_materialization_planned_event(
                context.job_name, step_key, data
            )
            self.instance.report_dagster_event(event, context.run.run_id)

    def of_lookup(self, con: Connection, asset: str, table: LookupTable) -> Iterator[AssetEvent]:
        key = self.keys.asset(asset)
        metadata = self._table(con, asset, WHOLE_TABLE, table.rows, _PREVIEW_ROWS)
        tags = _data_version(table.digest) | self._input_versions(asset, WHOLE_TABLE)
        yield dg.AssetMaterialization(key, metadata=metadata, tags=tags)
        self._forget(key, WHOLE_TABLE)

    def of_results(
        self, results: Iterable[Result], partition: Partition = WHOLE_TABLE, *, may_block: bool = True
    ) -> Iterator[dg.AssetCheckEvaluation]:
        blocking, of_status = self._blocking and may_block, status_checks(self.contract)
        for result in results:
            if result.name in of_status:  # its sample lists partitions, and holds no row's values
                steps = self._steps_for_listed(result)
            else:
                result, steps = (
                    shareable(self.contract, result),
                    self.next_steps.for_result(partition, result),
                )
            key = self.keys.asset(result.asset)
            yield dg.AssetCheckEvaluation(
                key,
                result.name,
                partition=self.keys.dagster_key(partition),
                blocking=blocking and (result.status == "fail" or result.fail_above is not None),
                target_materialization_data=as_target(self._latest_of(key, partition)),
                **result_fields(self.contract, result, steps),
            )

    def _steps_for_listed(self, result: Result) -> list[Step]:
        """Offer the steps for the latest incidents or waiting builds that a check of the dataset lists."""
        return [
            replace(step, label=f"{label(row['partition'])} {row.get('check', '')}: {step.label}")
            for row in result.sample[-_LISTED_WITH_STEPS:]
            if "partition" in row
            for step in self.next_steps.for_partition(row["partition"], row.get("check"))
        ]

    def data_version(self, asset: str) -> str | None:
        return _version_of(self._latest_of(self.keys.asset(asset), WHOLE_TABLE))

    def _table(self, con: Connection, asset: str, partition: Partition, rows: int, shown: int) -> Metadata:
        if not self.contract.store_rows:
            return {"dagster/row_count": rows}
        key = layout.published_file(asset, partition)
        file = self.home.store.file(key) if rows and shown else None
        return table_metadata(con, self.contract, self.home.location(key), rows, file, shown)

    def _forget(self, key: dg.AssetKey, partition: Partition) -> None:
        """Drop what a new materialisation has made old, and what was kept for earlier partitions."""
        kept = self._latest.items()
        self._latest = {
            at: record for at, record in kept if at[0] != key and at[1] in (WHOLE_TABLE, partition)
        }

    def _latest_of(self, key: dg.AssetKey, partition: Partition) -> dg.EventLogRecord | None:
        """Find the latest materialisation, which is an earlier run's if the partition is blocked."""
        if (key, partition) not in self._latest:
            self._latest[key, partition] = latest_materialization(
                self.instance, key, self.keys.dagster_key(partition)
            )
        return self._latest[key, partition]

    def _versions(self, report: Report, asset: str) -> dict[str, str]:
        """Make the tags by which Dagster tells that a partition is out of step with the contract or its inputs."""
        if not (built := report.fingerprints):
            return {}
        tags = {"dagster/code_version": code_version(built.code, built.contract)}
        return tags | self._input_versions(asset, report.partition)

    def _input_versions(self, asset: str, partition: Partition) -> dict[str, str]:
        tags = {}
        for key in (parent.asset_key for parent in self.keys.parents(asset)):
            latest = self._latest_of(key, partition) or self._latest_of(key, WHOLE_TABLE)
            name = key.to_user_string()
            tags[f"dagster/input_data_version/{name}"] = _version_of(latest) or "INITIAL"
            tags[f"dagster/input_event_pointer/{name}"] = str(latest.storage_id) if latest else "NULL"
        return tags


def _data_version(version: str) -> dict[str, str]:
    return {DATA_VERSION_TAG: version, "dagster/data_version_is_user_provided": "true"}


def _version_of(record: dg.EventLogRecord | None) -> str | None:
    materialization = record.asset_materialization if record else None
    return (materialization.tags or {}).get(DATA_VERSION_TAG) if materialization else None
