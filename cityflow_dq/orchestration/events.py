"""Turn reports into the events that give each day its state in Dagster."""

from collections.abc import Collection, Iterable, Iterator

from dagster import (
    AssetCheckEvaluation,
    AssetKey,
    AssetMaterialization,
    AssetObservation,
    AssetRecordsFilter,
    DagsterInstance,
    EventLogRecord,
)

from cityflow_dq.engine.lookup import LookupTable
from cityflow_dq.orchestration.dagster_private import CheckTarget
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.orchestration.metadata import day_metadata, result_fields, table_metadata
from cityflow_dq.orchestration.recorded import DATA_VERSION_TAG, LAST_CHECK, POINTER_PREFIX
from cityflow_dq.results import Day, Report, Result
from cityflow_dq.secrets import mask
from cityflow_dq.sql import Connection
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import DayState

AssetEvent = AssetMaterialization | AssetCheckEvaluation | AssetObservation


def code_version(code: str, contract_fingerprint: str) -> str:
    return f"{code}-{contract_fingerprint}"


def why_stopped(report: Report) -> list[str]:
    """Say why a day is withdrawn or blocked. There is nothing to say of any other day."""
    day = report.day or "The table"
    if (rollback := report.rollback) and rollback.withdrawn:
        return [f"{day} was withdrawn by {rollback.by}: {rollback.reason}"]
    return [f"{day} is blocked by {result.name}: {result.message}" for result in report.with_status("fail")]


class Events:
    """Makes one dataset's events. Each must be stored before the next is asked for, as an op's are."""

    def __init__(self, instance: DagsterInstance, keys: Keys, home: Home, *, blocking: bool = True) -> None:
        self.instance, self.keys, self.contract, self.home = instance, keys, keys.contract, home
        self._blocking = blocking  # Dagster fails a step that has given a failed, blocking result
        self._latest: dict[tuple[AssetKey, Day], EventLogRecord | None] = {}

    def of_day(
        self,
        con: Connection,
        report: Report,
        state: DayState | None,
        only: Collection[str] | None = None,
        *,
        preview: bool = True,
    ) -> Iterator[AssetEvent]:
        """Materialise what the day serves, say why the rest is stopped, and then give its results.

        The order matters: a result gets its day's status only by pointing at a materialisation.
        """
        served, pointer = set(report.assets), report.build_id
        if state and state.build_id == report.build_id:
            served, pointer = served & state.files.keys(), state.pointer
        tags, why = _data_version(f"{POINTER_PREFIX}{pointer}"), "\n".join(why_stopped(report))
        assets = [asset for asset in self.contract.assets if only is None or asset in only]
        for asset in assets:
            key, partition = self.keys.asset(asset), self.keys.partition(report.day)
            if asset in served:
                path = self.home.table_file(asset, report.day)
                metadata = day_metadata(con, self.contract, report, asset, path, preview)
                versions = self._versions(report, asset)
                yield AssetMaterialization(key, metadata=metadata, partition=partition, tags=tags | versions)
                self._forget(key, report.day)
            elif why:
                yield AssetObservation(
                    key, metadata={"not_published": mask(why)}, partition=partition, tags=tags
                )
        results = [result for result in report.results if result.asset in assets]
        yield from self.of_results(sorted(results, key=lambda each: each.name == LAST_CHECK), report.day)

    def of_lookup(self, con: Connection, asset: str, table: LookupTable) -> Iterator[AssetEvent]:
        key, metadata = self.keys.asset(asset), table_metadata(con, self.home.table_file(asset), table.rows)
        tags = _data_version(table.digest) | self._input_versions(asset, None)
        yield AssetMaterialization(key, metadata=metadata, tags=tags)
        self._forget(key, None)

    def of_results(self, results: Iterable[Result], day: Day = None) -> Iterator[AssetCheckEvaluation]:
        for result in results:
            key = self.keys.asset(result.asset)
            latest = self._latest_of(key, day)
            yield AssetCheckEvaluation(
                key,
                result.name,
                partition=self.keys.partition(day),
                blocking=self._blocking and (result.status == "fail" or result.fail_above is not None),
                target_materialization_data=latest
                and CheckTarget(
                    storage_id=latest.storage_id, run_id=latest.run_id, timestamp=latest.timestamp
                ),
                **result_fields(result),
            )

    def data_version(self, asset: str) -> str | None:
        return _version_of(self._latest_of(self.keys.asset(asset), None))

    def _forget(self, key: AssetKey, day: Day) -> None:
        """Drop what a new materialisation has made old, and what was kept for earlier days."""
        kept = self._latest.items()
        self._latest = {at: record for at, record in kept if at[0] != key and at[1] in (None, day)}

    def _latest_of(self, key: AssetKey, day: Day) -> EventLogRecord | None:
        """Find the latest materialisation, which is an earlier run's if the day is blocked."""
        if (key, day) not in self._latest:
            partition = self.keys.partition(day)
            wanted = AssetRecordsFilter(key, asset_partitions=[partition] if partition else None)
            found = self.instance.fetch_materializations(wanted, limit=1).records
            self._latest[key, day] = found[0] if found else None
        return self._latest[key, day]

    def _versions(self, report: Report, asset: str) -> dict[str, str]:
        """Make the tags by which Dagster tells that a day is out of step with the contract or its inputs."""
        if not (built := report.fingerprints):
            return {}
        tags = {"dagster/code_version": code_version(built.code, built.contract)}
        return tags | self._input_versions(asset, report.day)

    def _input_versions(self, asset: str, day: Day) -> dict[str, str]:
        tags = {}
        for key in (parent.asset_key for parent in self.keys.parents(asset)):
            latest = self._latest_of(key, day) or self._latest_of(key, None)
            name = key.to_user_string()
            tags[f"dagster/input_data_version/{name}"] = _version_of(latest) or "INITIAL"
            tags[f"dagster/input_event_pointer/{name}"] = str(latest.storage_id) if latest else "NULL"
        return tags


def _data_version(version: str) -> dict[str, str]:
    return {DATA_VERSION_TAG: version, "dagster/data_version_is_user_provided": "true"}


def _version_of(record: EventLogRecord | None) -> str | None:
    materialization = record.asset_materialization if record else None
    return (materialization.tags or {}).get(DATA_VERSION_TAG) if materialization else None
