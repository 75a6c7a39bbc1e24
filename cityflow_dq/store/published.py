"""Keep `data/`, `reports/` and `profiles/` equal to what the log says is in service, and notice damage to them."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from cityflow_dq.partitions import Partition
from cityflow_dq.results import Record
from cityflow_dq.sql import BAD_SQL, BAD_VALUES, read_parquet, scratch_connection, write_parquet
from cityflow_dq.store import layout
from cityflow_dq.store.columns import with_present_columns
from cityflow_dq.store.evidence import as_served, read_report, report_text
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import PROFILE, Build, Catalog, StoredFile
from cityflow_dq.store.state import StoredPartition

_FEW_PARTITIONS = 10  # up to this many, asking for each file costs less than listing all


class Converted(Record):
    """A published copy of a build's file, converted to today's columns."""

    made_from: str  # the checksum of the build's file, and the contract's fingerprint
    file: StoredFile


class FilesCursor(Record):
    entry: int = 0  # the last log entry that the files reflect
    # Windows cannot replace a file that a reader holds open, so these are tried again by each later command.
    held_open: dict[Partition, list[str]] = {}
    contract: str = ""  # the fingerprint of the contract whose columns the files have
    converted: dict[str, Converted] = {}  # by key


def files_cursor(home: Home) -> FilesCursor:
    return home.read(FilesCursor, layout.FILES_CURSOR) or FilesCursor()


def publish_files(home: Home, also: Collection[Partition] = (), timeout: float = -1) -> None:
    """Bring up to date the files of the partitions that have changed, and of those in `also`."""
    with home.store.lock("files", timeout):
        cursor, state = files_cursor(home), home.state()
        contract = state.catalog.contract if state.catalog else ""
        caught_up = FilesCursor(entry=state.entry, contract=contract, converted=dict(cursor.converted))
        for stored in state.with_history:
            partition, is_retried = stored.partition, stored.partition in cursor.held_open
            needs_columns = contract != cursor.contract and stored.keeps_earlier_build
            if stored.entry > cursor.entry or is_retried or needs_columns or partition in also:
                since, is_cleared = 0 if is_retried else cursor.entry, partition in state.cleared
                held_open = list(_publish(home, stored, since, caught_up.converted, is_cleared=is_cleared))
                if held_open:
                    caught_up.held_open[partition] = held_open
        if caught_up != cursor:
            home.write(layout.FILES_CURSOR, caught_up)


def _publish(
    home: Home, stored: StoredPartition, since: int, converted: dict[str, Converted], *, is_cleared: bool
) -> Iterator[str]:
    """Make one partition's files right, and yield the keys of those that could not be changed."""
    catalog = home.last_state.catalog if stored.keeps_earlier_build else None

    def publish(name: str) -> str | None:
        key = layout.published_file(name, stored.partition)
        try:
            if name == layout.REPORT and not is_cleared:
                _publish_report(home, stored, key)
            elif made := _publish_converted(home, catalog, stored.serving(name), name, converted.get(key)):
                converted[key] = made
            else:
                _publish_file(home, stored.serving(name), name, key)
                converted.pop(key, None)
        except PermissionError:
            return key
        return None

    names = dict.fromkeys(name for build in stored.builds for name in build.files)
    yield from filter(None, home.store.each(publish, dict.fromkeys([*names, layout.REPORT])))
    for key in _obsolete_keys(stored, since):
        try:
            home.store.delete(key)
        except PermissionError:
            yield key


def _obsolete_keys(stored: StoredPartition, since: int) -> Iterator[str]:
    """Yield the keys of the tables that were pruned after some entry, and those of all earlier revisions."""
    for build in stored.builds:
        if stored.pruned.get(build.build_id, 0) > since:
            yield from (layout.build_file(build, name) for name in build.files if name != PROFILE)
        for revision in range(build.revision):
            earlier = build.model_copy(update={"revision": revision})
            yield from (layout.build_file(earlier, name) for name in build.files)


def _publish_converted(
    home: Home, catalog: Catalog | None, build: Build | None, name: str, earlier: Converted | None
) -> Converted | None:
    """Publish a copy of a build's table with today's columns, unless it has them or is not whole."""
    if not (catalog and build and name in catalog.row_tables and (file := build.files.get(name))):
        return None
    key, made_from = layout.published_file(name, build.partition), f"{file.sha256} {catalog.contract}"
    if home.harm(layout.build_file(build, name), file):
        return None
    if earlier and earlier.made_from == made_from and not home.harm(key, earlier.file, thorough=True):
        return earlier
    rows = read_parquet(home.build_file(build, name))
    with scratch_connection() as (con, scratch), suppress(*BAD_SQL, *BAD_VALUES):
        if (present := with_present_columns(con, catalog, name, rows)) != rows:
            home.store.upload(path := write_parquet(con, f"FROM {present}", scratch / "converted"), key)
            return Converted(made_from=made_from, file=StoredFile.of(path))
    return None


def _publish_file(home: Home, build: Build | None, name: str, key: str) -> None:
    if not (build and name in build.files):
        home.store.delete(key)
        return
    source, file = layout.build_file(build, name), build.files[name]
    if home.is_folder and home.harm(source, file) and not home.harm(key, file):
        return  # in a copied home the two are separate files, and only the published one is whole
    try:
        home.store.copy(source, key)
    except FileNotFoundError:  # an earlier build's file must not stay in its place
        home.store.delete(key)


def _publish_report(home: Home, stored: StoredPartition, key: str) -> None:
    if not (stored.hold or stored.release or stored.expired):
        with suppress(FileNotFoundError):
            home.store.copy(layout.build_file(stored.current, layout.REPORT), key)
            return
    home.store.put(key, report_text(as_served(stored, read_report(home, stored.current))))


def find_damage(
    home: Home, partitions: Iterable[StoredPartition], cursor: FilesCursor, *, thorough: bool = False
) -> dict[Partition, dict[str, str]]:
    """Say, in a sentence for each table, which published files are not as they were written."""
    found: dict[Partition, dict[str, str]] = {}

    def look_at(stored: StoredPartition) -> None:
        partition = stored.partition
        for name in stored.pointer.serves:
            build, key = stored.serving(name), layout.published_file(name, partition)
            file = cursor.converted[key].file if key in cursor.converted else build and build.files.get(name)
            if file and (harm := home.harm(key, file, thorough=thorough)):
                found.setdefault(partition, {})[name] = f"{key} was {harm}"
        if not home.store.stat(key := layout.published_file(layout.REPORT, partition)):
            found.setdefault(partition, {})[layout.REPORT] = f"{key} was deleted"

    settled = [
        each for each in partitions if each.entry <= cursor.entry and each.partition not in cursor.held_open
    ]
    with home.store.listed_once(*(layout.PUBLISHED_FOLDERS if len(settled) > _FEW_PARTITIONS else ())):
        home.store.each(look_at, settled)
    # Another process may have published a new build meanwhile.
    changed = (
        {each.partition for each in home.state().among(found) if each.entry > cursor.entry} if found else ()
    )
    return {partition: harms for partition, harms in found.items() if partition not in changed}
