"""What a home holds after some entry of its change log. A state never changes; an entry gives a new one."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from cityflow_dq.partitions import Partition
from cityflow_dq.results import Record
from cityflow_dq.store.records import (
    Ack,
    Build,
    Catalog,
    Change,
    CheckList,
    Erasure,
    Hold,
    Pointer,
    ReviewRecord,
    StoredRelease,
    Verdict,
)


class StoredPartition(Record):
    """A partition's builds, the pointer to those that it serves, and what people have done to it."""

    partition: Partition
    builds: list[Build] = []  # oldest first, as are the other lists
    pointer: Pointer
    hold: Hold | None = None
    rollbacks: list[Hold] = []
    releases: list[StoredRelease] = []
    rechecks: list[Verdict] = []
    pruned: dict[str, int] = {}  # the builds that have lost their tables, each with the entry that said so
    entry: int = 0  # the last one that changed it
    replaced_at: datetime | None = None  # when its clean rows were last replaced or withdrawn
    expired: bool = False  # `retain_days` has dropped its rows, and none have been put in service since
    expired_at: datetime | None = None  # when that last happened

    def build(self, build_id: str | None) -> Build | None:
        for build in reversed(self.builds):  # a generator would slow `status`, which calls this very often
            if build.build_id == build_id:
                return build
        return None

    @property
    def current(self) -> Build:
        """The build whose report is the partition's."""
        return self.build(self.pointer.current) or self.newest

    @property
    def newest(self) -> Build:
        return self.builds[-1]

    def serving(self, table: str) -> Build | None:
        """Give the build whose version of a table is in service."""
        return self.build(self.pointer.serves.get(table))

    @property
    def keeps_earlier_build(self) -> bool:
        """Whether it may serve an earlier contract's build, because it is held or its newest build is blocked."""
        return bool(self.hold or {*self.pointer.serves.values()} - {self.pointer.current})

    @property
    def waiting(self) -> Build | None:
        """The newest build, if only a hold keeps it from being the current one."""
        if not self.hold or self.newest.build_id == self.pointer.current:
            return None
        return None if self.newest.build_id in {*self.rolled_back_from, *self.pruned} else self.newest

    @property
    def release(self) -> StoredRelease | None:
        """The release that put the current build in service, unless it has been withdrawn since."""
        if not self.releases or self.is_withdrawn:
            return None
        return next((each for each in reversed(self.releases) if each.build_id == self.pointer.current), None)

    @property
    def is_withdrawn(self) -> bool:
        return self.hold is not None and self.hold.withdrawn

    @property
    def blocked_by(self) -> list[str]:
        return [] if self.is_withdrawn or self.release or self.expired else self.current.blocked_by

    @property
    def warnings(self) -> list[str]:
        return self.current.names_with("warn")

    @property
    def waived(self) -> list[str]:
        return [*self.current.names_with("waived"), *(self.current.blocked_by if self.release else ())]

    @property
    def status(self) -> Literal["published", "blocked", "withdrawn", "expired"]:
        if self.expired:
            return "expired"
        return "withdrawn" if self.is_withdrawn else "blocked" if self.blocked_by else "published"

    @property
    def changed_at(self) -> datetime:
        moved = self.hold or self.release
        return moved.at if moved else self.current.checked_at

    @property
    def version(self) -> str:
        """A token that changes whenever what the partition serves does."""
        moved = self.hold or self.release
        return version_token(self.pointer.current, moved.at if moved else None)

    def is_servable(self, build: Build) -> bool:
        """Tell whether a build has every asset, and either passed or was released."""
        released = any(each.build_id == build.build_id for each in self.releases)
        return not build.pending and (released or not build.blocked_by)

    @property
    def rolled_back_from(self) -> set[str]:
        """The builds that a person has rolled back or withdrawn, and has not put back since."""
        builds = set()
        moves: list[Hold | StoredRelease] = [*self.rollbacks, *self.releases]
        for move in sorted(moves, key=lambda move: move.at):
            if isinstance(move, StoredRelease):
                builds.discard(move.build_id)
                continue
            if move.to_build <= move.from_build:
                builds.add(move.from_build)
            if not move.withdrawn:
                builds.discard(move.to_build)
        return builds

    def has_tables(self, build: Build) -> bool:
        return bool(build.files.keys() & build.tables.keys()) and build.build_id not in self.pruned

    def builds_to_prune(self, keep: int) -> list[str]:
        """Name the builds, beyond `keep`, that are to lose their tables.

        Those in service, the newest, and the last good one before the current always keep theirs. Of the
        rest, those that were blocked, rolled back from or never in service go first, and then the oldest.
        """
        kept = [build for build in self.builds if self.has_tables(build)]
        if len(kept) <= keep:
            return []
        bad = self.rolled_back_from
        good = [build.build_id for build in kept if self.is_servable(build) and build.build_id not in bad]
        newest = self.newest.build_id
        needed = {newest, self.pointer.current, *self.pointer.serves.values(), *good[-1:]}
        if keep > 1:
            needed.update([build_id for build_id in good if build_id < self.pointer.current][-1:])
        others = [build.build_id for build in kept if build.build_id not in needed]
        once_current = {build.previous for build in self.builds}
        others.sort(key=lambda build_id: (build_id in good and build_id in once_current, build_id))
        return others[: len(kept) - keep]


def version_token(build_id: str, moved_at: datetime | None) -> str:
    return f"{build_id}@{moved_at:%Y%m%dT%H%M%S%f}" if moved_at else build_id


class State(Record):
    entry: int = 0  # the number of the last log entry that it includes
    home_id: str = ""
    salt: str = ""
    catalog: Catalog | None = None
    partitions: dict[Partition, StoredPartition] = {}  # in time order
    cleared: dict[Partition, StoredPartition] = {}  # those that have a history, but no longer a pointer
    check_lists: dict[str, CheckList] = {}
    acks: list[Ack] = []
    reviews: list[ReviewRecord] = []
    decisions: dict[Partition, str] = {}  # the fingerprint of those in force
    erasures: list[Erasure] = []
    erasures_done: int = 0
    sensitive: list[str] = []

    @property
    def unfinished_erasures(self) -> list[Erasure]:
        return self.erasures[self.erasures_done :]

    def among(self, partitions: Iterable[Partition] | None) -> list[StoredPartition]:
        """Give those of some partitions that are stored, or all, in time order."""
        if partitions is None:
            return list(self.partitions.values())
        return [self.partitions[each] for each in sorted(set(partitions)) if each in self.partitions]

    @property
    def with_history(self) -> list[StoredPartition]:
        return [*self.partitions.values(), *self.cleared.values()]

    def after(self, change: Change) -> "State":
        """Give the state that the next log entry leads to."""
        entry, partitions, cleared = self.entry + 1, dict(self.partitions), dict(self.cleared)
        records: list[Verdict | Hold | StoredRelease] = [
            *change.builds,
            *change.revised,
            *change.rechecks,
            *change.holds,
            *change.releases,
        ]
        last, is_ordered = next(reversed(partitions), ""), True
        for partition in sorted({*change.pointers, *change.pruned, *(each.partition for each in records)}):
            is_ordered &= partition in partitions or partition >= last
            stored = self._changed(partition, change, entry)
            if change.pointers.get(partition, partition not in cleared):
                partitions[partition] = stored
                cleared.pop(partition, None)
            else:
                cleared[partition] = stored
                partitions.pop(partition, None)
        decided = {key: value for review in change.reviews for key, value in review.fingerprints.items()}
        return State.model_construct(
            entry=entry,
            home_id=self.home_id or change.home_id,
            salt=self.salt or change.salt,
            catalog=change.catalog or self.catalog,
            partitions=partitions if is_ordered else dict(sorted(partitions.items())),
            cleared=cleared,
            check_lists=self.check_lists | change.check_lists,
            acks=[*self.acks, *change.acks],
            reviews=[*self.reviews, *change.reviews],
            decisions=self.decisions | decided,
            erasures=[*self.erasures, *change.erasures],
            erasures_done=max(self.erasures_done, change.erasures_done),
            sensitive=self.sensitive if change.sensitive is None else change.sensitive,
        )

    def _changed(self, partition: Partition, change: Change, entry: int) -> StoredPartition:
        earlier = self.partitions.get(partition) or self.cleared.get(partition)
        stored = StoredPartition(partition=partition, pointer=Pointer(current="", serves={}))
        stored = earlier.model_copy() if earlier else stored
        stored.entry = entry
        for build in (each for each in change.builds if each.partition == partition):
            stored.builds = [*stored.builds, build.model_copy(update={"entry": entry})]
        if revised := {each.build_id: each for each in change.revised if each.partition == partition}:
            stored.builds = [revised.get(build.build_id, build) for build in stored.builds]
        for recheck in (each for each in change.rechecks if each.partition == partition):
            stored.rechecks = [*stored.rechecks, recheck.model_copy(update={"entry": entry})]
        for hold in (each for each in change.holds if each.partition == partition):
            stored.rollbacks, stored.hold = [*stored.rollbacks, hold], None if hold.ended else hold
        for release in (each for each in change.releases if each.partition == partition):
            stored.releases, stored.hold = [*stored.releases, release], None
        stored.pruned = stored.pruned | dict.fromkeys(change.pruned.get(partition, ()), entry)
        if partition in change.pointers:
            pointer = change.pointers[partition] or Pointer(current=stored.pointer.current, serves={})
            clean = self.catalog.clean if self.catalog else ""
            if stored.pointer.serves.get(clean) not in (None, pointer.serves.get(clean)):
                stored.replaced_at = change.at
            stored.pointer, stored.expired = pointer, partition in change.expired
            stored.expired_at = change.at if stored.expired else stored.expired_at
        return stored
