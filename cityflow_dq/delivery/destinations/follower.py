"""Keep a dataset's destination equal to what is in service, and tell which partitions it lacks."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cityflow_dq.delivery.destinations.base import Destination, Incompatible, NotOurs, Owner
from cityflow_dq.delivery.destinations.delta import DeltaDestination
from cityflow_dq.delivery.destinations.postgres import PostgresDestination
from cityflow_dq.delivery.destinations.tables import RESULTS, partition_tables
from cityflow_dq.errors import CityFlowError, UsageError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.places import shown
from cityflow_dq.privacy import shareable
from cityflow_dq.quotes import HIDDEN
from cityflow_dq.results import Record
from cityflow_dq.secrets import expand
from cityflow_dq.sql import UNREADABLE, Connection, connect, literal, path_literal, read_parquet
from cityflow_dq.store import layout
from cityflow_dq.store.columns import with_present_columns
from cityflow_dq.store.erased import erased_columns, is_erased_sql
from cityflow_dq.store.evidence import Reports
from cityflow_dq.store.records import Build, Catalog
from cityflow_dq.store.state import StoredPartition
from cityflow_dq.store.views import check_results
from cityflow_dq.store.workspace import Workspace
from cityflow_dq.wording import counted


class Receipts(Record):
    """What a destination is known to hold."""

    destination: str = ""  # a fingerprint of its address
    table_ids: dict[str, str] = {}
    days: dict[Partition, str] = {}  # the version that was delivered of each partition
    problem: str = ""  # why the last attempt failed
    purged: int = 0  # how many erasures have been applied to the tables' old versions too


@dataclass(frozen=True)
class _PartitionCopy:
    """What a destination is to hold for one partition."""

    stored: StoredPartition
    build: Build | None  # None if it is to hold nothing
    is_withdrawn: bool = False
    renames: str = ""  # a fingerprint of the renamed columns, if the build may be older than their names

    @property
    def version(self) -> str:
        """Text that changes whenever the partition has to be delivered again."""
        version = self.build.build_id if self.build else ""
        if self.build and self.build.erased_rows:
            version += f" less {self.build.erased_rows}"
        if self.is_withdrawn:
            version += " withdrawn"
        return version + self.renames


def open_destination(place: str) -> Destination:
    """Make the destination for a --publish-to address, which may hold `${NAME}`."""
    address = expand(place)
    scheme, _, rest = address.partition("://")
    if rest and scheme in ("postgresql", "postgres"):
        return PostgresDestination(address)
    if rest and scheme in ("delta", "delta+s3") and "://" not in rest:
        return DeltaDestination(address)
    raise UsageError(
        f"Cannot publish to {shown(place)}. Give postgresql://...?schema=NAME, delta://PATH or delta+s3://BUCKET/PATH."
    )


def check_destination(dataset: Dataset) -> None:
    """Refuse an invalid --publish-to, without connecting to it."""
    if dataset.publish_to:
        dataset.require_rows("--publish-to")
        open_destination(dataset.publish_to)


def behind(dataset: Dataset, partitions: Iterable[StoredPartition]) -> dict[Partition, str]:
    """Find which of these partitions the destination lacks, each with the reason. This reads only the home."""
    if not dataset.publish_to:
        return {}
    destination = None
    with suppress(UsageError):  # the address may name a secret that is not set here
        destination = open_destination(dataset.publish_to)
    receipts = _receipts(dataset, destination)
    why = f"it is behind at {shown(dataset.publish_to)}. {receipts.problem or 'The next run delivers it.'}"
    return dict.fromkeys(sorted(each.stored.partition for each in _due(dataset, partitions, receipts)), why)


def deliver(dataset: Dataset, workspace: Workspace) -> list[str]:
    """Deliver every partition that is behind, and return an error message if some still are."""
    if not dataset.publish_to:
        return []
    home, destination = dataset.home, open_destination(dataset.publish_to)
    advice = ""
    # One run at a time, so that a slow one cannot put an older build over a newer.
    with home.store.lock("destination"):
        receipts, state = _receipts(dataset, destination), home.state()
        receipts.problem = ""
        try:
            _catch_up(dataset, workspace, destination, receipts)
            if receipts.purged < state.erasures_done:
                _purge(dataset, destination, receipts)
                if not receipts.problem:
                    receipts.purged = state.erasures_done
        except CityFlowError as error:
            receipts.problem = str(error)
            advice = "" if isinstance(error, NotOurs) else "; a later run catches up"
        left = len(_due(dataset, state.among(None), receipts))
        is_purged = receipts.purged >= state.erasures_done
        if is_purged and not left:
            receipts.problem = ""
        home.write(layout.RECEIPTS, receipts)
    if not is_purged:
        return [f"{receipts.problem} The destination may still have erased rows{advice}."]
    if not left:
        return []
    subject = f"{counted(left, dataset.contract.partition)} {'is' if left == 1 else 'are'}"
    return [f"{receipts.problem} {subject} published at home but behind at the destination{advice}."]


def _catch_up(dataset: Dataset, workspace: Workspace, destination: Destination, receipts: Receipts) -> None:
    home, state = dataset.home, dataset.home.last_state
    owner = Owner(state.home_id, has_delivered=bool(receipts.table_ids))
    if receipts.table_ids and destination.table_ids(receipts.table_ids, owner) != receipts.table_ids:
        receipts.days, receipts.table_ids = {}, {}  # a table was dropped or emptied, so deliver everything
    if receipts.purged < state.erasures_done:  # earlier versions delivered results that quote rows
        reports = Reports(home)
        for key, stored in state.partitions.items():
            if not stored.expired and HIDDEN in reports.text(stored.current):
                receipts.days.pop(key, None)
    due, catalog = _due(dataset, state.among(None), receipts), state.catalog
    if not (due and catalog):
        return
    for copy in due:
        receipts.days.pop(copy.stored.partition, None)  # after a kill, it may hold either build
    home.write(layout.RECEIPTS, receipts)
    with connect(workspace.new_path(), timezone="UTC") as con:  # the only zone that Delta has
        bundle = workspace.new_path().with_suffix(".jsonl.gz")
        builds = [each.build for each in due if each.build]
        bundle.write_bytes(Reports(home).bundled(builds, partial(shareable, dataset.contract)))
        files = path_literal(bundle) if builds else None
        con.execute(f"CREATE TABLE results AS {check_results(files, catalog)}")
        for copy in due:
            try:
                names = _send(con, dataset, catalog, destination, owner, copy)
            except Incompatible as error:
                receipts.problem = receipts.problem or str(error)
                continue
            if unknown := names - receipts.table_ids.keys():
                receipts.table_ids |= destination.table_ids(unknown, owner)
            receipts.days[copy.stored.partition] = copy.version
            home.write(layout.RECEIPTS, receipts)


def _purge(dataset: Dataset, destination: Destination, receipts: Receipts) -> None:
    """Remove the erased rows that were not replaced, as in expired partitions, and the tables' old versions."""
    contract, state = dataset.contract, dataset.home.last_state
    owner, columns = Owner(state.home_id, has_delivered=True), erased_columns(contract, state.erasures)
    with connect() as con:

        def choose(values: object) -> list[dict[str, object]]:
            con.register("given", values)
            is_erased = is_erased_sql(con, contract, "given", state.erasures)
            found = con.sql(f"FROM given WHERE {is_erased}")
            return [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]

        for name in destination.table_ids(receipts.table_ids.keys() - {RESULTS}, owner):
            destination.delete_rows(name, {*columns, UNREADABLE}, choose)
    destination.purge(receipts.table_ids, owner)


def _send(
    con: Connection,
    dataset: Dataset,
    catalog: Catalog,
    destination: Destination,
    owner: Owner,
    copy: _PartitionCopy,
) -> set[str]:
    """Deliver one partition, and return its tables' names. If a rollback does not fit, remove the bad rows anyway."""
    contract, name, stored = dataset.contract, dataset.name or dataset.contract.name, copy.stored
    results = f"(FROM results WHERE build_id = {literal(copy.build and copy.build.build_id)})"
    try:
        rows = {
            asset: with_present_columns(con, catalog, asset, read_parquet(path), only_renamed=True)
            for asset, path in _files(dataset, copy).items()
        }
        tables = partition_tables(con, contract, name, stored.partition, rows, results, catalog)
        destination.replace(con, tables, owner)
    except Incompatible:
        if stored.hold:
            tables = partition_tables(con, contract, name, stored.partition, {}, None, catalog)
            destination.remove(con, [table for table in tables if table.name != RESULTS], owner)
        raise
    return {table.name for table in tables}


def _files(dataset: Dataset, copy: _PartitionCopy) -> dict[str, Path]:
    contract, home = dataset.contract, dataset.home
    if not (build := copy.build):
        return {}
    assets = [contract.clean, contract.quarantine, *contract.summaries]
    if copy.is_withdrawn:
        assets = [contract.quarantine]
    names = [asset for asset in assets if asset in build.files]
    if names and (harm := home.build_harm(build, *names)):
        raise Incompatible(f"{harm}, so it cannot be delivered. Rebuild its {contract.partition}.")
    return {asset: home.build_file(build, asset) for asset in names}


def _due(dataset: Dataset, partitions: Iterable[StoredPartition], receipts: Receipts) -> list[_PartitionCopy]:
    """List the copies to make. The newest build comes first, since it gives a new table its types."""
    copies = filter(None, (_copy_to_hold(dataset.home.catalog, stored) for stored in partitions))
    due = [each for each in copies if receipts.days.get(each.stored.partition) != each.version]
    return sorted(due, key=lambda copy: copy.version, reverse=True)


def _copy_to_hold(catalog: Catalog | None, stored: StoredPartition) -> _PartitionCopy | None:
    """Choose the newest complete build of which any table is in service. None leaves the destination as it is."""
    if stored.expired:
        return None
    complete = list(filter(stored.is_servable, stored.builds))
    build = next(
        (each for each in reversed(complete) if each.build_id in stored.pointer.serves.values()), None
    )
    former = catalog.former_columns if catalog and stored.keeps_earlier_build else {}
    renames = f" as {fingerprint(former)}" if former else ""
    if stored.is_withdrawn:
        return _PartitionCopy(stored, build, is_withdrawn=True, renames=renames) if complete else None
    return _PartitionCopy(stored, build, renames=renames) if build else None


def _receipts(dataset: Dataset, destination: Destination | None) -> Receipts:
    """Load the receipts, unless they are known to be another destination's."""
    stored = dataset.home.read(Receipts, layout.RECEIPTS) or Receipts()
    address = fingerprint(destination.address) if destination else stored.destination
    return stored if stored.destination == address else Receipts(destination=address)
