"""Gather from the home and the source what a plan depends on."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from cityflow_dq.engine.ledger import PartitionRows
from cityflow_dq.engine.lookup import LookupTable
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.lookups import lookups_fingerprint
from cityflow_dq.pipeline.plan import Plan, PlanInputs, plan_partitions
from cityflow_dq.pipeline.reasons import Cause, Reason
from cityflow_dq.pipeline.scanner import Scanner
from cityflow_dq.pipeline.snapshot import source_fingerprint
from cityflow_dq.pipeline.upstream import held_back, without_lookup_rows
from cityflow_dq.pipeline.used_lookups import digest_used_rows
from cityflow_dq.store.ledgers import LookupUse, StoredLedger, changing_memory
from cityflow_dq.store.published import files_cursor, find_damage
from cityflow_dq.store.state import State, StoredPartition


class Planner:
    """Plans from one snapshot of the source and one state of the home, both taken when it is made."""

    def __init__(
        self, scanner: Scanner, lookups: Mapping[str, LookupTable], state: State | None = None
    ) -> None:
        self.scanner, self.home = scanner, scanner.home
        self.contract, self.lookups = scanner.contract, lookups
        self.snapshot, self.state = scanner.snapshot(), state or self.home.state()
        self._same_lookup_rows: set[str] = set()
        self._inputs = PlanInputs(
            self.snapshot,
            self.state,
            self.contract.now().date(),
            lookups_fingerprint(lookups),
            self._same_lookup_rows,
        )

    def plan(
        self,
        partitions: Collection[Partition] | None = None,
        assets: Collection[str] | None = None,
        *,
        force: bool = False,
        thorough: bool = False,
    ) -> list[Plan]:
        """Plan some partitions, or every known one. `thorough` reads their files to find damage."""
        partitions = self.snapshot.known_partitions(self.state) if partitions is None else partitions
        stored, given = self.state.among(partitions), self._inputs
        self._compare_lookup_rows(stored)
        if stored and (self.home.is_folder or thorough):  # in a bucket, each look is a request
            damage = find_damage(self.home, stored, files_cursor(self.home), thorough=thorough)
            given = replace(given, damage=damage)
        plans = plan_partitions(given, partitions, assets, force=force)
        # Looking at upstream datasets is slow, so do it only for the partitions that need a build.
        due = [each for each in plans if each.needs_build]
        held, expired = held_back(self.scanner, due), without_lookup_rows(self.scanner, due)
        if held or expired:
            given = replace(given, held_back=held, expired_lookups=expired)
            return plan_partitions(given, partitions, assets, force=force)
        return plans

    def _compare_lookup_rows(self, partitions: list[StoredPartition]) -> None:
        """Find the builds for which the lookups have changed only in rows that they do not use."""
        uses, now, doubtful = self.scanner.memory.lookup_uses, self._inputs.lookups, []
        for build in (stored.newest for stored in partitions if stored.newest.build_id in uses):
            if uses[build.build_id].lookups == now:
                self._same_lookup_rows.add(build.build_id)
            elif build.inputs.contract == self.contract.fingerprint:
                doubtful.append(build)
        digests = digest_used_rows(self.contract, self.home, self.state, self.lookups, doubtful)
        self._same_lookup_rows.update(key for key, digest in digests.items() if digest == uses[key].digest)

    def remember_lookup_rows(self) -> None:
        """Store which lookup rows each newest build uses. Done for all at once, this costs one query."""
        memory, now = self.scanner.memory, self._inputs.lookups
        newest = [stored.newest for stored in self.state.partitions.values()] if self.lookups else []
        made_now = (
            each
            for each in newest
            if (each.inputs.lookups, each.inputs.contract) == (now, self.contract.fingerprint)
        )
        new = [build for build in made_now if build.build_id not in memory.lookup_uses]
        digests = digest_used_rows(self.contract, self.home, self.state, self.lookups, new)
        digests |= {key: memory.lookup_uses[key].digest for key in self._same_lookup_rows}
        uses = {key: LookupUse(digest=digest, lookups=now) for key, digest in digests.items()}
        if any(memory.lookup_uses.get(key) != use for key, use in uses.items()):
            with changing_memory(self.home) as stored:
                known = stored.lookup_uses | uses
                stored.lookup_uses = {
                    each.build_id: known[each.build_id] for each in newest if each.build_id in known
                }
            memory.lookup_uses = stored.lookup_uses

    def plan_replay(self, stored: StoredPartition) -> Plan:
        """Plan to judge a partition again from its current build's raw rows. If those cannot be used, say why."""
        contract, partition, build = self.contract, stored.partition, stored.current
        raw = build if contract.raw in build.files else stored.serving(contract.raw)
        if stored.expired or not (
            raw and contract.raw in raw.files and raw.inputs.source == build.inputs.source
        ):
            return Plan(partition, stored)  # it has no raw rows, or not those of its last build
        if raw.reading != contract.reading_fingerprint:
            return Plan(partition, stored, [Reason(Cause.READING_CHANGED)])
        if harm := self.home.build_harm(raw, contract.raw):
            return Plan(partition, stored, [Reason(Cause.DAMAGED, harm)])
        ledgers = list(self.snapshot.parts_of(build).values())
        if source_fingerprint(ledgers, partition) != raw.inputs.source:
            # The files have changed since, so only the partition's own count is known.
            counts = {partition: PartitionRows(rows := raw.total_rows + raw.erased_rows, 0)}
            ledgers = [
                StoredLedger(name=contract.raw, rows=rows, partitions=counts, path="", sha256="", reading="")
            ]
        inputs = self._inputs.fingerprints(partition, raw.inputs.source)
        return Plan(partition, stored, assets=contract.assets, ledgers=ledgers, inputs=inputs, raw_from=raw)
