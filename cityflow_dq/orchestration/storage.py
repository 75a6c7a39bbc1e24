"""Dagster's own SQLite event log, with engines and connections that are kept.

The stock class makes an engine for each connection, and so compiles every statement afresh. It also commits three
times for each check's result, where this one commits a partition's results together.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from threading import RLock
from typing import Any

import sqlalchemy
from dagster import AssetCheckEvaluation, DagsterEventType, DagsterInstance, EventLogEntry

from cityflow_dq.orchestration.dagster_private import InstanceRef, SqliteEventLogStorage
from cityflow_dq.orchestration.recorded import LAST_CHECK

_OPEN_SHARDS = 4  # each run has a file of its own
_BUSY_SECONDS = 30
_PRAGMAS = """
    -- A killed process loses nothing. A power cut may lose the last events, but never damages the file.
    PRAGMA synchronous = NORMAL;
    -- For a run's new file. Only two events fit the default page, which leaves a quarter of it empty.
    PRAGMA page_size = 1024;
"""
_FREQUENT = (DagsterEventType.ASSET_CHECK_EVALUATION, DagsterEventType.ASSET_MATERIALIZATION)


class KeptEngineEventLog(SqliteEventLogStorage):
    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._connections: dict[str, sqlalchemy.Connection] = {}  # the most recently used comes last
        self._tables: set[str] = set()
        self._has_index_columns = False
        self._waiting: list[EventLogEntry] = []  # check results, until the last of their partition
        self._lock = RLock()
        super().__init__(base_dir, inst_data)

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        with self._lock:
            connection = self._connections.pop(shard, None) or self._open(shard).connect()
            self._connections[shard] = connection
            with nullcontext() if connection.in_transaction() else connection.begin():
                yield connection

    def _open(self, shard: str) -> sqlalchemy.Engine:
        self._close(keep=_OPEN_SHARDS)
        options = {"timeout": _BUSY_SECONDS, "check_same_thread": False}
        engine = sqlalchemy.create_engine(self.conn_string_for_shard(shard), connect_args=options)
        sqlalchemy.event.listen(engine, "connect", lambda raw, _: raw.executescript(_PRAGMAS))
        self._initdb(engine)
        return engine

    def _close(self, keep: int = 0) -> None:
        while len(self._connections) > keep:
            connection = self._connections.pop(next(iter(self._connections)))
            connection.close()
            connection.engine.dispose()

    def has_table(self, table_name: str) -> bool:
        if table_name not in self._tables and super().has_table(table_name):
            self._tables.add(table_name)
        return table_name in self._tables

    def _has_asset_key_index_cols_on_connection(self, conn: sqlalchemy.Connection) -> bool:
        self._has_index_columns = self._has_index_columns or super()._has_asset_key_index_cols_on_connection(
            conn
        )
        return self._has_index_columns

    def store_event(self, event: EventLogEntry) -> None:
        """Store an event. A partition's check results are buffered, and stored with its last one.

        If the process is killed meanwhile, the next run records that partition again.
        """
        data = event.dagster_event and event.dagster_event.event_specific_data
        result = data if isinstance(data, AssetCheckEvaluation) and event.run_id and data.partition else None
        with self._lock:
            if self._waiting and self._waiting[0].run_id != event.run_id:
                self._store_waiting()
            self._waiting.append(_without_repeats(event) if event.dagster_event_type in _FREQUENT else event)
            if not result or result.check_name == LAST_CHECK:
                self._store_waiting()

    def _store_waiting(self) -> None:
        with self._lock:
            events, self._waiting = self._waiting, []
            if not events:
                return
            with self.run_connection(events[0].run_id), self.index_connection():
                for event in events:
                    super().store_event(event)
        # The UI's live log waits for a change to this file, but an open connection writes only to its WAL.
        os.utime(self.path_for_shard(events[0].run_id))

    def wipe(self) -> None:
        self._close()
        super().wipe()

    def dispose(self) -> None:
        self._store_waiting()
        super().dispose()
        self._close()


def _without_repeats(event: EventLogEntry) -> EventLogEntry:
    """Drop the fields that repeat an event's message and its step's key. Dagster stores each event three times."""
    inner = event.get_dagster_event()._replace(logging_tags={}, step_handle=None)
    return event._replace(user_message="", dagster_event=inner)


class CityFlowInstance(DagsterInstance):
    """An instance that keeps its SQLite engines. dagster.yaml names it with no path, so a home can move."""

    config_defaults = staticmethod(InstanceRef.config_defaults)

    def __init__(self, *args: Any, event_storage: Any, **options: Any) -> None:
        if type(event_storage) is SqliteEventLogStorage:
            folder = Path(event_storage.path_for_shard("index")).parent
            event_storage = KeptEngineEventLog(str(folder), event_storage.inst_data)
        super().__init__(*args, **options | {"event_storage": event_storage})

    @classmethod
    def config_schema(cls) -> Mapping[str, Any]:
        return {}
