"""An upstream asset as a dataset's source: its value is landed as files in the home, and read from there."""

import filecmp
import json
import os
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dagster import AssetExecutionContext, AssetKey, DagsterEventType, DagsterInstance

from cityflow_dq.errors import SourceError
from cityflow_dq.orchestration.partitions import is_daily
from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.pipeline.run import Run
from cityflow_dq.source.folders import find_files
from cityflow_dq.source.reader.table import Refusal
from cityflow_dq.store import layout
from cityflow_dq.store.home import Home

_WHOLE = ""  # stands for the partition of an asset that has none


def landing_folder(home: Home) -> str:
    return home.location(layout.LANDING)


@dataclass(frozen=True)
class AssetSource:
    key: AssetKey
    python_type: type | None = None  # for an IO manager that can load several

    def changed(self, instance: DagsterInstance, home: Home) -> dict[str, int]:
        """Give the partitions that have been materialised since they were landed, each with that event's id."""
        landed = _landed(home)
        return {key: event for key, event in self._materialized(instance).items() if landed.get(key) != event}

    def _materialized(self, instance: DagsterInstance) -> dict[str, int]:
        kind = DagsterEventType.ASSET_MATERIALIZATION
        found = instance.get_latest_storage_id_by_partition(self.key, kind)
        latest = instance.fetch_materializations(self.key, limit=1).records
        return dict(sorted(found.items())) or ({_WHOLE: latest[0].storage_id} if latest else {})

    def land(
        self,
        context: AssetExecutionContext,
        run: Run,
        days: Collection[Partition] | None,
        most: int,
    ) -> list[str]:
        """Load what `days` need, or else what has changed, a partition at a time. Say what would not load."""
        upstream = context.job_def.asset_layer.asset_graph.get(self.key).partitions_def
        has_window = context.has_partition_key or context.has_partition_key_range
        if not upstream:
            partitions = [_WHOLE]
        elif days is None or not (has_window or WHOLE_TABLE in days):
            partitions = list(self.changed(context.instance, run.home))[:most]
        else:
            [name] = [name for name, key in context.assets_def.keys_by_input_name.items() if key == self.key]
            partitions = list(context.op_execution_context.asset_partition_keys_for_input(name))
        events, landed, failures = self._materialized(context.instance), {}, []
        for partition in partitions:
            try:
                value = context.load_asset_value(
                    self.key, python_type=self.python_type, partition_key=partition or None
                )
            except Exception as error:  # the user's IO manager may raise anything
                what = f"{self.key.to_user_string()} {partition}".rstrip()
                failures.append(f"{what} could not be loaded: {type(error).__name__}: {error}")
                continue
            folder = f"{layout.LANDING}/{_folder_name(partition, upstream)}".rstrip("/")
            _replace_files(run.home, folder, dict(self._files(run, value)))
            landed[partition] = events.get(partition)
        if not landed and failures:
            raise SourceError("\n".join(failures[:5]))
        with run.home.store.lock("landed"):
            run.home.store.put(layout.LANDED, json.dumps(_landed(run.home) | landed).encode())
        return failures

    def _files(self, run: Run, value: Any) -> Iterator[tuple[str, Path]]:
        """Write a frame as Parquet, or copy the files that the value names."""
        places = [value] if isinstance(value, str | os.PathLike) else value
        if isinstance(places, list | tuple) and all(isinstance(each, str | os.PathLike) for each in places):
            paths = {path for each in places for path in find_files(os.fspath(each)).files.values()}
            root = os.path.commonpath([path.parent for path in paths] or [Path()])
            for path in paths:
                yield path.relative_to(root).as_posix(), shutil.copyfile(path, run.workspace.new_path())
            return
        from cityflow_dq.source.reader.frames import write_frame

        name, staged = self.key.to_user_string(), run.workspace.new_path()
        if not any(hasattr(type(value), each) for each in ("columns", "schema")):
            raise SourceError(
                f"{name} gave {type(value).__name__}, not a pandas or Polars frame, an Arrow table, or paths. "
                "To run after it and read from elsewhere, give it in `deps`."
            )
        try:
            write_frame(value, run.contract.layout, staged)
        except Refusal as refusal:
            raise SourceError(f"{name}: {refusal}") from None
        yield "rows.parquet", staged


def _folder_name(partition: str, partitions: Any) -> str:
    """Name a partition's folder. A day's is named so that the day is known even when it has no rows."""
    if is_daily(partitions):
        return f"day={datetime.strptime(partition, partitions.fmt).date()}"
    return partition and f"partition={quote(partition, safe='')}"


def _replace_files(home: Home, folder: str, files: dict[str, Path]) -> None:
    """Make the folder hold these files. One that is the same is left alone, as another run may be reading it."""
    wanted = {f"{folder}/{name}": staged for name, staged in files.items()}
    for key, staged in wanted.items():
        if not ((landed := home.store.file(key)).exists() and filecmp.cmp(staged, landed, shallow=False)):
            home.store.upload(staged, key)
    home.store.each(home.store.delete, set(home.store.keys(folder)) - wanted.keys())


def _landed(home: Home) -> dict[str, int | None]:
    return dict(json.loads(home.store.get(layout.LANDED) or "{}"))
