"""Dagster's default SQLite storage, in the same files, made fast enough for a thousand events a run.

The stock event log makes a new engine for each connection, and so compiles every statement afresh.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sqlalchemy
import yaml
from dagster import AssetCheckEvaluation, DagsterInstance, EventLogEntry
from dagster._core.instance.ref import InstanceRef
from dagster._core.storage.event_log.polling_event_watcher import SqlPollingEventWatcher
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable, SqlEventLogStorageTable
from dagster._core.storage.event_log.sqlite.sqlite_event_log import INDEX_SHARD_NAME, SqliteEventLogStorage
from dagster._core.storage.legacy_storage import CompositeStorage
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS
from dagster._serdes import ConfigurableClassData

from cityflow_dq.orchestration.check_states import check_states

_STORAGES = ("run_storage", "event_log_storage", "schedule_storage")
_OPEN_SHARDS = 4  # each run has a file of its own

_ADD_EVENT, _ADD_EXECUTION = SqlEventLogStorageTable.insert(), AssetCheckExecutionsTable.insert()
_SETTLE = AssetCheckExecutionsTable.update().where(
    *(
        AssetCheckExecutionsTable.c[name].is_not_distinct_from(sqlalchemy.bindparam(f"its_{name}"))
        for name in ("asset_key", "check_name", "run_id", "partition")
    )
)


def _key(check: Any, run_id: str, partition: str | None) -> dict[str, str | None]:
    asset_key = check.asset_key.to_string()
    return {"asset_key": asset_key, "check_name": check.check_name, "run_id": run_id, "partition": partition}


class FastEventLog(SqliteEventLogStorage):
    def __init__(self, base_dir: str, inst_data: ConfigurableClassData | None = None) -> None:
        self._connections: dict[str, sqlalchemy.Connection] = {}
        self._known: set[str] = set()  # tables and columns; one that is there stays there
        self._watcher: SqlPollingEventWatcher | None = None
        self._lock = threading.RLock()
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> "FastEventLog":
        return cls(inst_data=inst_data, **config_value)

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        with self._lock:
            connection = self._connections.pop(shard, None) or self._open(shard)
            self._connections[shard] = connection  # the most recently used comes last
            if connection.in_transaction():
                yield connection
            else:
                with connection.begin():
                    yield connection

    def _open(self, shard: str) -> sqlalchemy.Connection:
        idle = [name for name, each in self._connections.items() if not each.in_transaction()]
        for name in idle[:-_OPEN_SHARDS]:
            self._connections.pop(name).close()
        engine = sqlalchemy.create_engine(
            self.conn_string_for_shard(shard),
            poolclass=sqlalchemy.NullPool,
            connect_args={"timeout": SQLITE_BUSY_TIMEOUT_SECONDS, "check_same_thread": False},
        )
        # A killed process loses nothing. A power cut may lose the last events, but never damages the file.
        sqlalchemy.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous = NORMAL"))
        connection = engine.connect()
        is_made = sqlalchemy.inspect(connection).has_table("alembic_version")  # the last table to be made
        connection.commit()
        if not is_made:
            self._initdb(engine)
        return connection

    def store_event(self, event: EventLogEntry) -> None:
        """Nine events in ten are checks' results. They get the stock rows, from one serialisation."""
        data = event.dagster_event.event_specific_data if event.dagster_event else None
        if not (isinstance(data, AssetCheckEvaluation) and event.run_id):
            return super().store_event(event)
        row = self._event_to_row(event)
        with self._connect(event.run_id) as connection:
            connection.execute(_ADD_EVENT, row)
        with self._connect(INDEX_SHARD_NAME) as connection:
            target = data.target_materialization_data
            outcome = {
                "execution_status": "SUCCEEDED" if data.passed else "FAILED",
                "evaluation_event": row["event"],
                "evaluation_event_timestamp": row["timestamp"],
                "evaluation_event_storage_id": connection.execute(_ADD_EVENT, row).lastrowid,
                "materialization_event_storage_id": target.storage_id if target else None,
            }
            key = _key(data, event.run_id, data.partition)
            if not connection.execute(_SETTLE, outcome | {f"its_{name}": key[name] for name in key}).rowcount:
                connection.execute(_ADD_EXECUTION, outcome | key)
        return None

    def _store_asset_check_evaluation_planned(self, event: EventLogEntry, event_id: int | None) -> None:
        planned = event.get_dagster_event().asset_check_planned_data
        days = planned.partitions_subset.get_partition_keys() if planned.partitions_subset else [None]
        row = self._event_to_row(event)
        shared = {
            "execution_status": "PLANNED",
            "evaluation_event": row["event"],
            "evaluation_event_timestamp": row["timestamp"],
            "evaluation_event_storage_id": event_id,
        }
        with self._connect(INDEX_SHARD_NAME) as connection:
            connection.execute(_ADD_EXECUTION, [shared | _key(planned, event.run_id, day) for day in days])

    def get_asset_check_state(self, keys: Any) -> Any:
        return check_states(self._instance, keys)

    def has_table(self, table_name: str) -> bool:
        if table_name not in self._known:
            with self._connect(INDEX_SHARD_NAME) as connection:
                self._known.update(sqlalchemy.inspect(connection).get_table_names())
        return table_name in self._known

    def _has_asset_key_col_on_connection(self, conn: sqlalchemy.Connection, column_name: str) -> bool:
        if column_name not in self._known and super()._has_asset_key_col_on_connection(conn, column_name):
            self._known.add(column_name)
        return column_name in self._known

    def watch(self, run_id: str, cursor: str | None, callback: Any) -> None:
        """By polling: the stock watcher waits for a change to a file that an open writer does not touch."""
        self._watcher = self._watcher or SqlPollingEventWatcher(self)
        self._watcher.watch_run(run_id, cursor, callback)

    def end_watch(self, run_id: str, handler: Any) -> None:
        if self._watcher:
            self._watcher.unwatch_run(run_id, handler)

    def wipe(self) -> None:
        self._close()
        super().wipe()

    def dispose(self) -> None:
        if self._watcher:
            self._watcher.close()
            self._watcher = None
        self._close()

    def _close(self) -> None:
        with self._lock:
            while self._connections:
                self._connections.popitem()[1].close()


class CityFlowInstance(DagsterInstance):
    """Named in dagster.yaml. It changes only a default, so no path is written there and a home can move."""

    @classmethod
    def config_schema(cls) -> Mapping[str, Any]:
        return {}

    @staticmethod
    def config_defaults(base_dir: str) -> Mapping[str, ConfigurableClassData | None]:
        defaults = dict(InstanceRef.config_defaults(base_dir))
        parts = {name: data for name in _STORAGES if (data := defaults[name])}
        stock = parts["event_log_storage"]
        parts["event_log_storage"] = ConfigurableClassData(__name__, FastEventLog.__name__, stock.config_yaml)
        config = {
            name: {key: getattr(data, key) for key in ("module_name", "class_name", "config_yaml")}
            for name, data in parts.items()
        }
        whole = ConfigurableClassData(
            CompositeStorage.__module__, CompositeStorage.__name__, yaml.dump(config)
        )
        return {**defaults, **parts, "storage": whole}
