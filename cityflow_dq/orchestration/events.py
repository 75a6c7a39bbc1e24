"""Reports as Dagster's events. The only module that knows how a day gets its status in the UI."""

from collections.abc import Iterable, Iterator

from dagster import (
    AssetCheckEvaluation,
    AssetExecutionContext,
    AssetMaterialization,
    AssetObservation,
    AssetRecordsFilter,
    DagsterEvent,
    DagsterInstance,
    EventLogRecord,
)
from dagster._core.definitions import data_version as versions
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.execution.plan.outputs import StepOutputData, StepOutputHandle

from cityflow_dq.engine.lookup import LookupTable
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.orchestration.metadata import Metadata, day_metadata, table_metadata, verdict
from cityflow_dq.orchestration.names import Names
from cityflow_dq.orchestration.specs import code_version, upstream_of
from cityflow_dq.results import Day, Report, Result
from cityflow_dq.sql import Connection
from cityflow_dq.store.home import Home

Event = AssetMaterialization | AssetCheckEvaluation | AssetObservation | DagsterEvent


class Events:
    """Each event must be stored before the next is asked for, as happens when an op yields them."""

    def __init__(self, instance: DagsterInstance, names: Names, home: Home) -> None:
        self.instance, self.names, self.contract, self.home = instance, names, names.contract, home
        self._latest: dict[tuple[str, Day], EventLogRecord | None] = {}

    def of_day(self, con: Connection, report: Report) -> Iterator[Event]:
        """The materialisations come first: a result gets its day's status only by pointing at one."""
        for asset in report.assets:
            path = self.home.table_file(asset, report.day)
            metadata = day_metadata(con, self.contract, report, asset, path)
            yield from self._materialize(asset, report.day, metadata, self._versions(report, asset))
        daily = (result for result in report.results if result.asset in self.contract.assets)
        yield from self.of_results(daily, report.day)

    def of_lookup(self, con: Connection, asset: str, table: LookupTable) -> Iterator[Event]:
        metadata = table_metadata(con, self.home.table_file(asset), table.rows)
        yield from self._materialize(asset, None, metadata, _data_version(table.digest))

    def of_results(self, results: Iterable[Result], day: Day = None) -> Iterator[AssetCheckEvaluation]:
        for result in results:
            latest = self._latest_of(result.asset, day)
            yield AssetCheckEvaluation(
                self.names.asset(result.asset),
                result.name,
                partition=str(day) if day else None,
                blocking=result.status == "fail" or result.fail_above is not None,
                target_materialization_data=latest
                and AssetCheckEvaluationTargetMaterializationData(
                    storage_id=latest.storage_id, run_id=latest.run_id, timestamp=latest.timestamp
                ),
                **verdict(result),
            )

    def data_version(self, asset: str, day: Day = None) -> str | None:
        latest = self._latest_of(asset, day)
        materialization = latest.asset_materialization if latest else None
        return (materialization.tags or {}).get(versions.DATA_VERSION_TAG) if materialization else None

    def _materialize(self, asset: str, day: Day, metadata: Metadata, tags: dict[str, str]) -> Iterator[Event]:
        key, partition = self.names.asset(asset), str(day) if day else None
        yield AssetMaterialization(key, partition=partition, metadata=metadata, tags=tags)
        self._latest = {at: record for at, record in self._latest.items() if at[1] in (None, day)}
        self._latest.pop((asset, day), None)
        self._latest.pop((asset, None), None)

    def _latest_of(self, asset: str, day: Day) -> EventLogRecord | None:
        """It may be an earlier run's, as when the day is blocked."""
        if (asset, day) not in self._latest:
            wanted = AssetRecordsFilter(self.names.asset(asset), asset_partitions=[str(day)] if day else None)
            found = self.instance.fetch_materializations(wanted, limit=1).records
            self._latest[asset, day] = found[0] if found else None
        return self._latest[asset, day]

    def _versions(self, report: Report, asset: str) -> dict[str, str]:
        """The tags by which Dagster tells that a day is out of step with the contract or its inputs."""
        if not (built := report.fingerprints):
            return {}
        tags = _data_version(built.source if asset == self.contract.raw else fingerprint(asset, dict(built)))
        tags[versions.CODE_VERSION_TAG] = code_version(built.code, built.contract)
        for name in upstream_of(self.contract, asset):
            key, day = self.names.asset(name), report.day if name in self.contract.assets else None
            if (latest := self._latest_of(name, day)) and (version := self.data_version(name, day)):
                tags[versions.get_input_data_version_tag(key)] = version
                tags[versions.get_input_event_pointer_tag(key)] = str(latest.storage_id)
        return tags


def _data_version(version: str) -> dict[str, str]:
    return {versions.DATA_VERSION_TAG: version, versions.DATA_VERSION_IS_USER_PROVIDED_TAG: "true"}


def release_downstream(context: AssetExecutionContext) -> Iterator[Event]:
    """Let a user's own steps in the same run go on. They wait for outputs, and are skipped without them.

    A plain Output would record a second, empty materialisation of every day.
    """
    if len(context.job_def.nodes) > 1:
        step = context.get_step_execution_context()
        for name in sorted(context.op_execution_context.selected_output_names):
            yield DagsterEvent.step_output_event(step, StepOutputData(StepOutputHandle(step.step.key, name)))
