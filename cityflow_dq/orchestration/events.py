"""Turn reports into the events that give each partition its state in Dagster."""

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
from cityflow_dq.orchestration.metadata import Metadata, day_metadata, result_fields, table_metadata
from cityflow_dq.orchestration.recorded import DATA_VERSION_TAG, LAST_CHECK, POINTER_PREFIX
from cityflow_dq.partitions import WHOLE_TABLE, Partition, label
from cityflow_dq.privacy import shareable
from cityflow_dq.results import Report, Result
from cityflow_dq.secrets import mask
from cityflow_dq.sql import Connection
from cityflow_dq.store import layout
from cityflow_dq.store.home import Home
from cityflow_dq.store.state import version_token

AssetEvent = AssetMaterialization | AssetCheckEvaluation | AssetObservation

_PREVIEW_ROWS = 5
_SUMMARY_PREVIEW_ROWS = 20


def code_version(code: str, contract_fingerprint: str) -> str:
    return f"{code}-{contract_fingerprint}"


def why_stopped(report: Report) -> list[str]:
    """Say why a partition is withdrawn or blocked. There is nothing to say of any other partition."""
    name = label(report.partition)
    if (rollback := report.rollback) and rollback.withdrawn:
        return [f"{name} was withdrawn by {rollback.by}: {rollback.reason}"]
    return [f"{name} is blocked by {result.name}: {result.message}" for result in report.with_status("fail")]


class Events:
    """Makes one dataset's events. Each must be stored before the next is asked for, as an op's are."""

    def __init__(self, instance: DagsterInstance, keys: Keys, home: Home, *, blocking: bool = True) -> None:
        self.instance, self.keys, self.contract, self.home = instance, keys, keys.contract, home
        self._blocking = blocking  # Dagster fails a step that has given a failed, blocking result
        self._latest: dict[tuple[AssetKey, Partition], EventLogRecord | None] = {}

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
        served, pointer = (
            set(report.assets),
            version_token(report.build_id or "", moved.at if moved else None),
        )
        tags, why = _data_version(f"{POINTER_PREFIX}{pointer}"), "\n".join(why_stopped(report))
        assets = [asset for asset in self.contract.assets if only is None or asset in only]
        for asset in assets:
            key, dagster_key = self.keys.asset(asset), self.keys.dagster_key(report.partition)
            if asset in served:
                metadata = day_metadata(self.contract, report, asset)
                rows = _SUMMARY_PREVIEW_ROWS if asset in self.contract.summaries else _PREVIEW_ROWS * preview
                metadata |= self._table(con, asset, report.partition, report.assets[asset], rows)
                versions = self._versions(report, asset)
                yield AssetMaterialization(
                    key, metadata=metadata, partition=dagster_key, tags=tags | versions
                )
                self._forget(key, report.partition)
            elif why:
                yield AssetObservation(
                    key, metadata={"not_published": mask(why)}, partition=dagster_key, tags=tags
                )
        results = [result for result in report.results if result.asset in assets]
        yield from self.of_results(
            sorted(results, key=lambda each: each.name == LAST_CHECK), report.partition
        )

    def of_lookup(self, con: Connection, asset: str, table: LookupTable) -> Iterator[AssetEvent]:
        key, metadata = (
            self.keys.asset(asset),
            self._table(con, asset, WHOLE_TABLE, table.rows, _PREVIEW_ROWS),
        )
        tags = _data_version(table.digest) | self._input_versions(asset, WHOLE_TABLE)
        yield AssetMaterialization(key, metadata=metadata, tags=tags)
        self._forget(key, WHOLE_TABLE)

    def of_results(
        self, results: Iterable[Result], partition: Partition = WHOLE_TABLE
    ) -> Iterator[AssetCheckEvaluation]:
        for result in results:
            key = self.keys.asset(result.asset)
            latest = self._latest_of(key, partition)
            yield AssetCheckEvaluation(
                key,
                result.name,
                partition=self.keys.dagster_key(partition),
                blocking=self._blocking and (result.status == "fail" or result.fail_above is not None),
                target_materialization_data=latest
                and CheckTarget(
                    storage_id=latest.storage_id, run_id=latest.run_id, timestamp=latest.timestamp
                ),
                **result_fields(shareable(self.contract, result)),
            )

    def data_version(self, asset: str) -> str | None:
        return _version_of(self._latest_of(self.keys.asset(asset), WHOLE_TABLE))

    def _table(self, con: Connection, asset: str, partition: Partition, rows: int, shown: int) -> Metadata:
        if not self.contract.store_rows:
            return {"dagster/row_count": rows}
        key = layout.published_file(asset, partition)
        file = self.home.store.file(key) if rows and shown else None
        return table_metadata(con, self.contract, self.home.location(key), rows, file, shown)

    def _forget(self, key: AssetKey, partition: Partition) -> None:
        """Drop what a new materialisation has made old, and what was kept for earlier partitions."""
        kept = self._latest.items()
        self._latest = {
            at: record for at, record in kept if at[0] != key and at[1] in (WHOLE_TABLE, partition)
        }

    def _latest_of(self, key: AssetKey, partition: Partition) -> EventLogRecord | None:
        """Find the latest materialisation, which is an earlier run's if the partition is blocked."""
        if (key, partition) not in self._latest:
            dagster_key = self.keys.dagster_key(partition)
            wanted = AssetRecordsFilter(key, asset_partitions=[dagster_key] if dagster_key else None)
            found = self.instance.fetch_materializations(wanted, limit=1).records
            self._latest[key, partition] = found[0] if found else None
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


def _version_of(record: EventLogRecord | None) -> str | None:
    materialization = record.asset_materialization if record else None
    return (materialization.tags or {}).get(DATA_VERSION_TAG) if materialization else None
