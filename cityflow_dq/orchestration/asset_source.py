"""An asset as a dataset's source or lookup. Its value is saved ("landed") as files in the home, and read there."""

import filecmp
import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import dagster as dg

from cityflow_dq.errors import SourceError, UsageError
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.orchestration.partitions import time_dimension
from cityflow_dq.partitions import WHOLE_TABLE, Partition, label
from cityflow_dq.pipeline.copies import without_erased_rows
from cityflow_dq.pipeline.dataset import Place
from cityflow_dq.pipeline.run import Run
from cityflow_dq.source.folders import find_files
from cityflow_dq.source.reader.table import Refusal
from cityflow_dq.sql import connect
from cityflow_dq.store import layout
from cityflow_dq.store.home import Home
from cityflow_dq.store.ledgers import changing_memory
from cityflow_dq.wording import listed

Asset = dg.AssetsDefinition | dg.AssetSpec | dg.SourceAsset | dg.AssetKey

_UNPARTITIONED = ""  # stands for the partition key of an asset that has none
_KEYS_NAMED = 3


@dataclass(frozen=True)
class AssetSource:
    key: dg.AssetKey
    partitions: dg.PartitionsDefinition | None = None  # unknown until a run, if only the key was given
    python_type: type | None = None  # for an IO manager that can load several
    lookup: str | None = None  # the name of the lookup, if the asset is one

    @classmethod
    def of(cls, asset: Asset, lookup: str | None = None) -> "AssetSource":
        if isinstance(asset, dg.AssetKey):
            return cls(asset, lookup=lookup)
        if not isinstance(asset, dg.AssetsDefinition):
            return cls(asset.key, asset.partitions_def, lookup=lookup)
        if len(asset.keys) != 1:
            raise UsageError("That definition has several assets. Give the key of the one that you mean.")
        returned = asset.node_def.output_defs[0].dagster_type.typing_type if asset.is_executable else None
        libraries = ("pandas", "polars", "pyarrow")
        is_frame = isinstance(returned, type) and returned.__module__.startswith(libraries)
        return cls(asset.key, asset.partitions_def, returned if is_frame else None, lookup)

    @property
    def folder(self) -> str:
        """The key of the folder in the home where the asset's values are landed."""
        return f"{layout.LANDED_LOOKUPS}/{self.lookup}" if self.lookup else layout.LANDING


def place_lookups(
    lookups: Mapping[str, Place | Asset] | None, home: Home
) -> tuple[dict[str, Place], list[AssetSource]]:
    """Give each lookup's place, which for an asset is where it is landed, and the lookups that are assets."""
    places, assets = dict[str, Place](), []
    for name, lookup in (lookups or {}).items():
        if isinstance(lookup, Asset):
            assets.append(AssetSource.of(lookup, name))
        places[name] = home.location(assets[-1].folder) if isinstance(lookup, Asset) else lookup
    return places, assets


class Upstream:
    """Maps an upstream asset's partitions to the dataset's, tells which are materialised, and lands them."""

    def __init__(
        self, source: AssetSource, keys: Keys, instance: dg.DagsterInstance, asset_graph: Any
    ) -> None:
        self.source, self._keys, self._instance = source, keys, instance
        self._partitions: dg.PartitionsDefinition | None = asset_graph.get(source.key).partitions_def
        self._times = time_dimension(self._partitions) if keys.partitions and not source.lookup else None
        self._prefix = f"lookup {source.lookup}: " if source.lookup else ""  # in the record of what is landed
        if self._partitions:
            kind = dg.DagsterEventType.ASSET_MATERIALIZATION
            self._events = dict(instance.get_latest_storage_id_by_partition(source.key, kind))
        else:
            latest = instance.fetch_materializations(source.key, limit=1).records
            self._events = {_UNPARTITIONED: latest[0].storage_id} if latest else {}

    def needed(self, partition: Partition) -> list[str]:
        """List the asset's partition keys that together hold the rows of one of the dataset's partitions."""
        theirs, ours = self._partitions, self._keys.partitions
        if not theirs:
            return [_UNPARTITIONED]
        if not (self._times and ours and partition):
            return list(theirs.get_partition_keys(dynamic_partitions_store=self._instance))
        times = _overlapping(self._times, ours, str(self._keys.dagster_key(partition)))
        if not isinstance(theirs, dg.MultiPartitionsDefinition):
            return times
        time, other = theirs.primary_dimension, theirs.secondary_dimension
        values = other.partitions_def.get_partition_keys(dynamic_partitions_store=self._instance)
        return [dg.MultiPartitionKey({time.name: key, other.name: each}) for key in times for each in values]

    def missing(self, partition: Partition) -> list[str]:
        """List the needed keys that are not materialised. An external asset has no events, so it counts as complete."""
        return [key for key in self.needed(partition) if key not in self._events] if self._events else []

    def changed(self, home: Home) -> dict[Partition, list[int]]:
        """Give the complete partitions that were materialised since they were last landed, with the events' ids."""
        landed, found = _landed_event_ids(home), dict[Partition, list[int]]()
        for key, event in self._events.items():
            for partition in self._fed_by(key) if landed.get(self._prefix + key) != event else ():
                found.setdefault(partition, []).append(event)
        return {each: sorted(found[each]) for each in sorted(found) if not self.missing(each)}

    def complete(self) -> list[Partition]:
        """List the partitions for which everything that they need is materialised."""
        fed = {partition for key in self._events for partition in self._fed_by(key)}
        return [partition for partition in sorted(fed) if not self.missing(partition)]

    def _fed_by(self, key: str) -> list[Partition]:
        """List the dataset's partitions that get rows from one of the asset's."""
        theirs, ours = self._partitions, self._keys.partitions
        if not (self._times and ours):
            return [WHOLE_TABLE]
        if isinstance(theirs, dg.MultiPartitionsDefinition):
            key = theirs.get_partition_key_from_str(key).keys_by_dimension[theirs.primary_dimension.name]
        return list(map(self._keys.partition, _overlapping(ours, self._times, key)))

    def land(
        self, context: dg.OpExecutionContext, run: Run, partitions: Collection[Partition]
    ) -> dict[Partition, str]:
        """Land all that each partition needs, or none of it. Give the reason for each partition that was refused."""
        landed, refused = dict[str, int | None](), dict[Partition, str]()
        name = self.source.key.to_user_string()
        for partition in partitions if self._times else [WHOLE_TABLE]:
            try:
                if missing := self.missing(partition):
                    raise SourceError(
                        f"{name} {listed(missing, _KEYS_NAMED)} could not be loaded: not materialised yet"
                    )
                keys = [key for key in self.needed(partition) if self._prefix + key not in landed]
                staged = {key: dict(self._files(run, self._load(context, key))) for key in keys}
            except SourceError as error:
                for each in [partition] if self._times else partitions:
                    refused[each] = f"{str(error).rstrip('.')}. {label(each)} was left as it is."
                continue
            for key, files in staged.items():
                folder = f"{self.source.folder}/{self._folder_name(key, run)}".rstrip("/")
                if run.home.last_state.erasures and not self.source.lookup:
                    _drop_erased_rows(run, folder, files)
                replace_files(run.home, folder, files)
                landed[self._prefix + key] = self._events.get(key)
        with run.home.store.lock("landed"):
            run.home.store.put(layout.LANDED, json.dumps(_landed_event_ids(run.home) | landed).encode())
        return refused

    def _load(self, context: dg.OpExecutionContext, key: str) -> Any:
        source = self.source
        try:
            return context.load_asset_value(
                source.key, python_type=source.python_type, partition_key=key or None
            )
        except Exception as error:  # the user's IO manager may raise anything
            what = f"{source.key.to_user_string()} {key}".rstrip()
            raise SourceError(f"{what} could not be loaded: {type(error).__name__}: {error}") from None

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

        name, lookup, staged = self.source.key.to_user_string(), self.source.lookup, run.workspace.new_path()
        if not any(hasattr(type(value), each) for each in ("columns", "schema")):
            raise SourceError(
                f"{name} gave {type(value).__name__}, not a pandas or Polars frame, an Arrow table, or paths. "
                "To run after it and read from elsewhere, give it in `deps`, or give `table`."
            )
        try:
            write_frame(value, run.contract.lookup_layout(lookup) if lookup else run.contract.layout, staged)
        except Refusal as refusal:
            raise SourceError(f"{name}: {refusal}") from None
        yield "rows.parquet", staged

    def _folder_name(self, key: str, run: Run) -> str:
        """Name a key's folder. A day's folder has its date, so that the day is known even when it has no rows."""
        theirs = self._partitions
        if isinstance(theirs, dg.TimeWindowPartitionsDefinition) and theirs.is_basic_daily:
            return f"day={datetime.strptime(key, theirs.fmt).date()}"
        # The folder of a watched table is removed after the run, and its rows must not then count as deleted.
        return f"partition={quote(key, safe='')}" if key else "" if run.contract.store_rows else "table"


def _drop_erased_rows(run: Run, folder: str, files: dict[str, Path]) -> None:
    """Take the erased rows out of files that are about to be landed, and note how many each had."""
    with connect() as con, changing_memory(run.home) as memory:
        for name, path in files.items():
            part = f"{folder}/{name}".removeprefix(f"{layout.LANDING}/")
            kept, counts = without_erased_rows(con, run.dataset, part, path, run.workspace.folder)
            files[name] = kept or path  # a file that cannot be rewritten is deleted after the run
            memory.erased_from_landed[part] = counts
        run.scanner.memory.erased_from_landed = memory.erased_from_landed


def land_assets(
    context: dg.OpExecutionContext,
    run: Run,
    upstream: Sequence[Upstream],
    partitions: Collection[Partition] | None,
    most: int,
) -> dict[Partition, str]:
    """Land the assets for `partitions`, or else what has changed. Give the reason for each that was refused."""
    refused: dict[Partition, str] = {}
    for each in upstream:
        if each.source.lookup:
            if failures := each.land(context, run, [WHOLE_TABLE]):
                raise SourceError(f"The lookup {each.source.lookup} is incomplete. {failures[WHOLE_TABLE]}")
        elif wanted := partitions or list(each.changed(run.home))[:most]:
            refused = each.land(context, run, wanted)
    return refused


def _overlapping(
    wanted: dg.TimeWindowPartitionsDefinition, given: dg.TimeWindowPartitionsDefinition, key: str
) -> list[str]:
    """List the keys of `wanted` that overlap one partition of `given`, those that have not ended yet included."""
    start, end = (moment.timestamp() for moment in given.time_window_for_partition_key(key))
    start, end = max(start, wanted.start.timestamp()), min(end, wanted.end.timestamp() if wanted.end else end)
    found = []
    while start < end:
        overlapping = wanted.get_partition_key_for_timestamp(start)
        if (window_end := wanted.time_window_for_partition_key(overlapping).end.timestamp()) > start:
            found.append(overlapping)
        start = window_end if window_end > start else start + 3600  # past a window that is excluded
    return found


def replace_files(home: Home, folder: str, files: Mapping[str, Path]) -> None:
    """Make the folder hold exactly these files. An unchanged one is left alone, as another run may be reading it."""
    wanted = {f"{folder}/{name}": staged for name, staged in files.items()}
    for key, staged in wanted.items():
        if not ((landed := home.store.file(key)).exists() and filecmp.cmp(staged, landed, shallow=False)):
            home.store.upload(staged, key)
    home.store.each(home.store.delete, set(home.store.keys(folder)) - wanted.keys())


def _landed_event_ids(home: Home) -> dict[str, int | None]:
    """Give the id of the event at which each of the assets' partitions was landed."""
    return dict(json.loads(home.store.get(layout.LANDED) or "{}"))
