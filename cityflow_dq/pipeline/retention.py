"""`retain_days`: drop the rows and the evidence of old partitions, and keep their results."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cityflow_dq.contract import Contract
from cityflow_dq.engine.evaluate import dataset_checks
from cityflow_dq.engine.session import Session
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.expired_keys import ExpiredKeys
from cityflow_dq.pipeline.lookups import published_lookups
from cityflow_dq.privacy import without_rows
from cityflow_dq.sql import scratch_connection
from cityflow_dq.store import layout
from cityflow_dq.store.builds import bare_profile, revise, rewrite_evidence
from cityflow_dq.store.decisions import read_reviews
from cityflow_dq.store.evidence import verdicts_of
from cityflow_dq.store.ledgers import StoredLedger, changing_memory, read_memory
from cityflow_dq.store.published import publish_files
from cityflow_dq.store.records import PROFILE, Change, Pointer
from cityflow_dq.store.state import State, StoredPartition
from cityflow_dq.store.views import refresh_views
from cityflow_dq.store.workspace import Workspace

KEPT_WHEN_ASKED_FOR = timedelta(days=1)  # so that whoever rebuilds an expired partition can look at its rows


def is_past_retention(contract: Contract, partition: Partition) -> bool:
    """Tell whether a partition ended more than `retain_days` ago."""
    if not (contract.retain_days and partition):
        return False
    return contract.grain.days(partition)[1] < contract.now().date() - timedelta(contract.retain_days)


def expire(dataset: Dataset, workspace: Workspace, undelivered: Collection[Partition] = ()) -> list[str]:
    """Expire the partitions that are old enough, and give a note on them. The `undelivered` ones must wait."""
    contract, home = dataset.contract, dataset.home
    if not (contract.retain_days and contract.time_column):
        return []
    due: list[StoredPartition] = []

    def is_old(partition: Partition) -> bool:
        return is_past_retention(contract, partition) and partition not in undelivered

    def decide(state: State) -> Change | None:
        due[:] = [each for key, each in state.partitions.items() if is_old(key) and _has_rows_to_drop(each)]
        return _drop_rows(dataset, state, due, workspace.folder) if due else None

    with home.store.lock("revisions"):
        home.commit(decide)
        _drop_parts(dataset, is_old)
    publish_files(home)
    refresh_views(home)
    days = contract.grain.describe(each.partition for each in due)
    return [f"Expired by retain_days, with their results kept: {days}."] if due else []


def _has_rows_to_drop(stored: StoredPartition) -> bool:
    if not stored.expired_at:
        return True
    return stored.expired_at < stored.newest.checked_at < datetime.now(UTC) - KEPT_WHEN_ASKED_FOR


def _drop_rows(dataset: Dataset, state: State, due: list[StoredPartition], scratch: Path) -> Change:
    """Take the values out of the partitions' evidence and decisions, and give the change that drops their tables."""
    home, change = dataset.home, Change(at=datetime.now(UTC), expired=[each.partition for each in due])
    _keep_keys(dataset, due)
    rewrite_evidence(home, verdicts_of(due), without_rows)
    for record, review in zip(state.reviews, read_reviews(home, state), strict=True):
        # The new values are a person's decision, which a rebuild must still follow.
        old = [
            each for entry in review.entries if entry.partition in change.expired for each in entry.changes
        ]
        for correction in old:
            correction.value_before = None
        if old:
            home.write(record.key, review)
    for stored in due:
        serves = {name: build_id for name, build_id in stored.pointer.serves.items() if name == PROFILE}
        change.pointers[stored.partition] = Pointer(current=stored.pointer.current, serves=serves)
        change.pruned[stored.partition] = [each.build_id for each in stored.builds if stored.has_tables(each)]
        for build in stored.builds:
            if profile := bare_profile(home, build, scratch):
                change.revised.append(revise(home, build, profile))
    return change


def _keep_keys(dataset: Dataset, due: list[StoredPartition]) -> None:
    """Store hashes of the keys that must stay unique over the whole dataset."""
    contract = dataset.contract
    for name in dataset_checks(contract) if contract.store_rows else ():
        with scratch_connection() as (con, scratch):
            session = Session(con, contract, published_lookups(dataset), contract.now())
            if keys := ExpiredKeys.of(session, dataset.home, name):
                for stored in due:
                    keys.store(stored, scratch)


def _drop_parts(dataset: Dataset, is_old: Callable[[Partition], bool]) -> None:
    """Delete the strays, the quoted values and any landed copy of the parts whose partitions are all old."""
    home, contract = dataset.home, dataset.contract
    stored, landed = home.last_state.partitions, set(home.store.keys(layout.LANDING))

    def is_spent(ledger: StoredLedger) -> bool:
        own = ledger.own_partitions(contract.grain)
        is_built = ledger.partitions.keys() <= stored.keys()
        has_rows = not ledger.expired or f"{layout.LANDING}/{ledger.name}" in landed
        return bool(own) and is_built and has_rows and all(map(is_old, own))

    if not any(map(is_spent, read_memory(home).ledgers.values())):
        return
    with changing_memory(home) as memory:
        for ledger in filter(is_spent, memory.ledgers.values()):
            home.store.delete(layout.strays_file(contract.stray, ledger.name))
            home.store.delete(f"{layout.LANDING}/{ledger.name}")
            ledger.strays_file, ledger.expired = None, True
            ledger.findings.hide_all()
