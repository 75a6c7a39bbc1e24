"""Let a sensor tell that nothing has changed, at a cost that does not grow with the dataset's age."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import dagster as dg

from cityflow_dq.contract.load import read_documents
from cityflow_dq.errors import CityFlowError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.orchestration.backlog import Backlog
from cityflow_dq.orchestration.checks import status_check_keys
from cityflow_dq.orchestration.step import Setup
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.results import Record
from cityflow_dq.secrets import expand
from cityflow_dq.source.base import file_stamp
from cityflow_dq.source.folders import split_place
from cityflow_dq.source.place import lookup_change_token, open_lookup, open_source
from cityflow_dq.store import layout

_FULL_SCAN_SECONDS = 15 * 60  # how long a change to a file that is not watched can go unnoticed
_WATCHED_FILES = 64  # the most recently changed ones; each costs a `stat` in every tick


class Cursor(Record):
    """What a sensor keeps between ticks."""

    recent_files: dict[str, list[int]] = {}  # the files that may still be being copied
    alerted: float = 0  # when overdue data was last checked for
    # The rest is set while there is nothing to do.
    idle_since: float = 0
    why_idle: str = ""
    token: str = ""  # see IdleCheck._token
    entries: list[int] = []  # the last entry of the change log, for the dataset and each one upstream
    stamps: dict[str, str] = {}  # of the watched files and folders


class IdleCheck:
    """Tells a sensor whether anything has changed that could give it work."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._dataset: Dataset | None = None  # kept, since opening it reads the state of every partition

    def start(self, context: dg.SensorEvaluationContext) -> tuple[Cursor, bool]:
        """Read the cursor, and tell whether nothing has changed since the sensor last found no work."""
        cursor, dataset = Cursor.model_validate_json(context.cursor or "{}"), self._dataset or self.reopen()
        token = self._token(context.instance, dataset)
        is_idle = (
            token == cursor.token
            and time.time() - cursor.idle_since < _FULL_SCAN_SECONDS
            and all(map(_is_last_entry, _with_upstream(dataset), cursor.entries))
            and all(file_stamp(Path(path)) == stamp for path, stamp in cursor.stamps.items())
        )
        if not is_idle:
            cursor = Cursor(recent_files=cursor.recent_files, alerted=cursor.alerted, token=token)
        return cursor, is_idle

    def reopen(self) -> Dataset:
        self._dataset = self._setup.open_dataset()
        return self._dataset

    def _token(self, instance: dg.DagsterInstance, dataset: Dataset) -> str:
        """Fingerprint the date, the change tokens of the source and the lookups, and Dagster's latest events."""
        keys, contract = self._setup.keys, dataset.contract
        records = instance.get_asset_records(
            [*keys.assets, *(each.key for each in self._setup.asset_sources)]
        )
        events = [record.asset_entry.last_materialization_storage_id or 0 for record in records]
        observed = instance.fetch_observations(keys.asset(keys.contract.clean), limit=1).records
        events += [record.storage_id for record in observed]
        checks = status_check_keys(keys)
        shown = instance.event_log_storage.get_latest_asset_check_execution_by_key(checks).values()
        interrupted = sorted(last.id for last in shown if last.status.value == "PLANNED")
        tokens = [_token_or_error(lambda: _source_token(dataset))]
        for name in sorted(contract.lookups.keys() - dataset.upstream.keys()):
            tokens.append(_token_or_error(lookup_change_token, name, contract, dataset.lookups.get(name)))
        loaded = keys.contract.fingerprint, dataset.source, dict(dataset.lookups), dataset.publish_to
        return fingerprint(str(contract.now().date()), sorted(events), interrupted, tokens, loaded)


def mark_idle(cursor: Cursor, backlog: Backlog, began: float, why: str) -> None:
    """Note in the cursor that there is nothing to do, unless a file was changing during the scan."""
    dataset = backlog.status.dataset
    with suppress(CityFlowError, OSError):
        paths = _watched_paths(dataset, (part.path for part in backlog.status.planner.snapshot.listing.files))
        stamps = {str(path): file_stamp(path) for path in paths}
        if not backlog.is_copying and all(path.stat().st_ctime < began for path in paths if path.exists()):
            cursor.idle_since, cursor.why_idle, cursor.stamps = began, why, stamps
            cursor.entries = [each.home.last_state.entry for each in _with_upstream(dataset)]


def _watched_paths(dataset: Dataset, parts: Iterable[Path]) -> set[Path]:
    """Choose the contract's and the lookups' files, the source's newest ones, and the folders that hold those."""
    contract, home = dataset.contract, dataset.home
    paths = (
        {each.path for each in read_documents(dataset.contract_place)} if dataset.contract_place else set()
    )
    paths.update(filter(None, [dataset.project_file, home.local / layout.SETTINGS]))
    newest = sorted((path for path in parts if path.exists()), key=lambda path: path.stat().st_mtime)
    paths.update(_with_folders(dataset.source_place, newest[-_WATCHED_FILES:]))
    for name in contract.lookups.keys() - dataset.upstream.keys():
        given = dataset.lookups.get(name)
        if lookup_change_token(name, contract, given) is None:
            with suppress(CityFlowError):
                found = open_lookup(name, contract, given, dataset.source_place, home.cache, download=False)
                paths.update(part.path for part in found.parts)
            paths.update(_with_folders(given, []) if given else ())
    return paths


def _with_folders(place: str, files: list[Path]) -> set[Path]:
    """Add the files' folders within a local place, since a folder's stamp changes when it gains or loses a file."""
    try:
        root, _ = split_place(expand(place))
    except CityFlowError:  # an address, or a path that does not exist yet
        return set(files) if "://" in place else {Path(place)}
    return {root, *files, *(folder for file in files for folder in file.parents if root in folder.parents)}


def _source_token(dataset: Dataset) -> object:
    source = open_source(dataset.source_place, dataset.contract, dataset.home.cache)
    if source.downloads_to_read:  # a bucket has no change token, so its listing serves as one
        return [(part.name, source.version(part)) for part in source.listing(download=False).files]
    return source.change_token()


def _token_or_error(token: Callable[..., object], *arguments: object) -> object:
    try:
        return token(*arguments)
    except CityFlowError as error:
        return str(error)


def _with_upstream(dataset: Dataset) -> list[Dataset]:
    return [dataset, *dataset.all_upstream.values()]


def _is_last_entry(dataset: Dataset, entry: int) -> bool:
    stat = dataset.home.store.stat
    return not stat(layout.log_entry(entry + 1)) and bool(not entry or stat(layout.log_entry(entry)))
