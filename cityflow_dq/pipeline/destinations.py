"""Keep a dataset's destination equal to its published days, and tell which days it lacks."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from cityflow_dq.delivery.destinations import (
    RESULTS,
    Destination,
    Incompatible,
    Owner,
    open_destination,
    partition_tables,
)
from cityflow_dq.delivery.destinations.tables import PartitionTable
from cityflow_dq.errors import CityFlowError, UsageError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.results import Day, Record
from cityflow_dq.source.download import shown
from cityflow_dq.sql import Connection, connect, literal, read_parquet
from cityflow_dq.store.commit import Workspace
from cityflow_dq.store.index import Index
from cityflow_dq.store.records import Catalog, DayState, StoredFile, load
from cityflow_dq.store.views import view_makers

log = logging.getLogger(__name__)


class Receipts(Record):
    """What a destination is known to hold."""

    destination: str = ""  # a fingerprint of its address
    table_ids: dict[str, str] = {}
    days: dict[str, str] = {}  # the token of each day's delivery
    problem: str = ""  # why the last attempt fell short


@dataclass(frozen=True)
class Delivery:
    """What a destination is to hold for one day."""

    day: Day
    build_id: str  # empty when that is nothing
    files: Mapping[str, StoredFile]
    is_withdrawn: bool = False

    @property
    def token(self) -> str:
        return f"{self.build_id} withdrawn" if self.is_withdrawn else self.build_id


def check_destination(dataset: Dataset) -> None:
    """Refuse a --publish-to that cannot be one, without connecting to it."""
    if dataset.publish_to:
        open_destination(dataset.publish_to)


def behind(dataset: Dataset, states: Mapping[Day, DayState]) -> dict[Day, str]:
    """Say why, for each of these days that the destination does not hold as published. It reads only the home."""
    if not dataset.publish_to:
        return {}
    receipts = _stored_receipts(dataset)
    with suppress(UsageError):  # looking needs no secrets
        receipts = _receipts_from(open_destination(dataset.publish_to), dataset)
    why = f"it is behind at {shown(dataset.publish_to)}. {receipts.problem or 'The next run delivers it.'}"
    return {delivery.day: why for delivery in _due(dataset, Index(dataset.home), states, receipts)}


def deliver(dataset: Dataset, workspace: Workspace, index: Index) -> list[str]:
    """Catch up every day that is behind, and give a message if some still are."""
    if not dataset.publish_to:
        return []
    destination = open_destination(dataset.publish_to)
    # One run at a time, so that a slow one cannot put an older build over a newer.
    with FileLock(dataset.home.work / "destination.lock"):
        receipts, states = _receipts_from(destination, dataset), index.states()
        receipts.problem = ""
        try:
            _catch_up(dataset, workspace, index, states, destination, receipts)
        except CityFlowError as error:
            receipts.problem = str(error)
            log.info("Delivery stopped: %s", error)
        left = len(_due(dataset, index, states, receipts))
        receipts.problem = receipts.problem if left else ""
        _store(workspace, receipts)
    days = "1 day is" if left == 1 else f"{left:,} days are"
    message = f"{days} published at home but behind at the destination; a later run catches up."
    return [f"{receipts.problem} {message}"] if left else []


def _catch_up(
    dataset: Dataset,
    workspace: Workspace,
    index: Index,
    states: Mapping[Day, DayState],
    destination: Destination,
    receipts: Receipts,
) -> None:
    owner = Owner(fingerprint(str(dataset.home.root)), has_delivered=bool(receipts.table_ids))
    if receipts.table_ids and destination.table_ids(receipts.table_ids, owner) != receipts.table_ids:
        receipts.days, receipts.table_ids = {}, {}
    if not ((due := _due(dataset, index, states, receipts)) and (catalog := index.catalog())):
        return
    for delivery in due:
        receipts.days.pop(str(delivery.day), None)  # after a kill, it may hold either build
    _store(workspace, receipts)
    with connect(workspace.new_path()) as con:
        con.execute("SET TimeZone = 'UTC'")  # the only zone that Delta has
        if RESULTS not in catalog.columns:  # a contract's own table keeps that name
            results = view_makers(dataset.home, catalog)[RESULTS]()
            builds = literal([delivery.build_id for delivery in due])
            con.execute(f"CREATE TABLE results AS FROM ({results}) WHERE list_contains({builds}, build_id)")
        for delivery in due:
            try:
                tables = _tables(con, dataset, index, catalog, delivery)
                destination.replace(con, tables, owner)
            except Incompatible as error:
                receipts.problem = receipts.problem or str(error)
                continue
            if unknown := {table.name for table in tables} - receipts.table_ids.keys():
                receipts.table_ids |= destination.table_ids(unknown, owner)
            receipts.days[str(delivery.day)] = delivery.token
            _store(workspace, receipts)


def _due(
    dataset: Dataset, index: Index, states: Mapping[Day, DayState], receipts: Receipts
) -> list[Delivery]:
    """List the deliveries to make. The newest build comes first, since it gives a new table its types."""
    deliveries = filter(None, (_delivery(dataset, index, state) for state in states.values()))
    due = [delivery for delivery in deliveries if receipts.days.get(str(delivery.day)) != delivery.token]
    return sorted(due, key=lambda delivery: delivery.build_id, reverse=True)


def _delivery(dataset: Dataset, index: Index, state: DayState) -> Delivery | None:
    """Choose the one whole, published build that the day serves. None leaves the destination as it is."""
    if state.status == "published" and not state.pending:
        return Delivery(state.day, state.build_id, state.files)
    served = {file.build_id for file in state.files.values()}
    whole = [
        build
        for build in index.builds(state.day)
        if build.status == "published" and not (build.state and build.state.pending)
    ]
    is_withdrawn = dataset.contract.clean not in state.files
    for build in reversed(whole):
        if build.build_id in served:
            files = build.state.files if build.state and not is_withdrawn else state.files
            return Delivery(state.day, build.build_id, files, is_withdrawn)
    return Delivery(state.day, "", {}, is_withdrawn) if whole and is_withdrawn else None


def _tables(
    con: Connection, dataset: Dataset, index: Index, catalog: Catalog, delivery: Delivery
) -> list[PartitionTable]:
    contract, day = dataset.contract, delivery.day
    paths = {
        asset: _file(index, delivery, asset)
        for asset in (contract.clean, contract.quarantine, *contract.summaries)
    }
    its_day = f"day IS NOT DISTINCT FROM {literal(day)}"
    rows = {asset: read_parquet(path) for asset, path in paths.items() if path}
    results = f"(FROM results WHERE build_id = {literal(delivery.build_id)} AND {its_day})"
    return partition_tables(
        con, contract, dataset.name or contract.name, str(day or ""), rows, results, catalog
    )


def _file(index: Index, delivery: Delivery, asset: str) -> Path | None:
    stored = delivery.files.get(asset)
    if stored is None or stored.build_id != delivery.build_id:
        return None
    path = index.build_file(delivery.day, delivery.build_id, asset)
    if harm := stored.damage(path):
        raise Incompatible(f"{path} was {harm}, so it cannot be delivered. Rebuild its day.")
    return path


def _receipts_file(dataset: Dataset | Workspace) -> Path:
    return dataset.home.state / "destination.json"


def _stored_receipts(dataset: Dataset) -> Receipts:
    return load(Receipts, _receipts_file(dataset)) or Receipts()


def _receipts_from(destination: Destination, dataset: Dataset) -> Receipts:
    """Load the receipts, unless they are another destination's."""
    stored, address = _stored_receipts(dataset), fingerprint(destination.address)
    return stored if stored.destination == address else Receipts(destination=address)


def _store(workspace: Workspace, receipts: Receipts) -> None:
    with workspace.commit() as commit:
        commit.write(receipts.model_dump_json(), _receipts_file(workspace))
