"""Read from the home the earlier builds with which the monitors compare a build."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

import duckdb
from pydantic import ValidationError

from cityflow_dq.contract import Contract
from cityflow_dq.engine.build import StagedBuild
from cityflow_dq.engine.profile import VERSION, Profile
from cityflow_dq.engine.profiler import profile_rows
from cityflow_dq.errors import StoreError
from cityflow_dq.monitor.history import Expected, against_history
from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.privacy import sensitive_columns, with_aliases
from cityflow_dq.results import Measurement, Observations, Record
from cityflow_dq.sql import connect, read_parquet
from cityflow_dq.store import layout
from cityflow_dq.store.evidence import Reports
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import PROFILE, Build
from cityflow_dq.store.state import State

_PROFILES_HELD = {"hour": 1500}  # an hour is compared with like hours of many weeks
_USUAL_PROFILES_HELD = 200
_LOOKED_AT = {"hour": 70 * 24}  # enough for two turns of a month
_USUALLY_LOOKED_AT = 460  # enough for the same season last year, and the weeks before it


class _Observed(Record):
    observations: dict[str, Observations] = {}


@dataclass(eq=False)
class _EarlierBuild:
    history: "History"
    build: Build
    partition: Partition
    build_id: str
    built_at: datetime
    total_rows: int
    rows_failed_any_check: int
    warnings: Sequence[str]
    blocked_by: Sequence[str]
    observed: Mapping[str, Observations] | None = None

    def observations(self) -> Mapping[str, Observations]:
        if self.observed is None:
            self.observed = _Observed.model_validate_json(self.history.reports.text(self.build)).observations
        return self.history.replayed.get(self.partition) or self.observed

    def profile(self) -> Profile | None:
        return self.history.profile(self)


class History:
    """A dataset's earlier builds. Each one's records are read when they are first needed."""

    def __init__(self, home: Home, contract: Contract) -> None:
        self.home, self.reports, self._contract = home, Reports(home), contract
        # A back-test's observations, which take the place of the stored ones.
        self.replayed: dict[Partition, Mapping[str, Observations]] = {}
        cache_size = _PROFILES_HELD.get(contract.partition, _USUAL_PROFILES_HELD)
        self.profile = lru_cache(cache_size)(self._read_profile)
        self._known: dict[str, _EarlierBuild] = {}

    def measure(self, staged: StagedBuild, state: State) -> dict[str, Measurement]:
        """Measure a build's checks against history."""
        contract, partition = staged.inputs.contract, staged.inputs.partition
        staged.observations = with_aliases(
            staged.observations, contract, sensitive_columns(contract), state.salt
        )
        builds = self._before(state, partition) if partition else self._of_table(state)
        earlier = [self._known.get(each.build_id) or self._add(each) for each in builds if each.total_rows]
        expected = [
            Expected(ack.name, ack.first_partition, ack.last_partition, ack.at, ack.columns)
            for ack in state.acks
            if ack.expected
        ]
        return against_history(contract, partition, staged.profile, staged.observations, earlier, expected)

    def _before(self, state: State, partition: Partition) -> list[Build]:
        """List the current builds of the partitions before one, as far back as the monitors could look."""
        builds, wanted = [], _LOOKED_AT.get(self._contract.partition, _USUALLY_LOOKED_AT)
        for key, stored in reversed(state.partitions.items()):
            if key < partition and not stored.is_withdrawn:
                builds.append(build := stored.current)
                if not (wanted := wanted - bool(build.total_rows and not build.blocked_by)):
                    break
        return builds[::-1]

    def _of_table(self, state: State) -> list[Build]:
        """List the builds that led to a whole table's current one, except any that was rolled back."""
        if not (stored := state.partitions.get(WHOLE_TABLE)):
            return []
        builds, build, undone = [], stored.build(stored.pointer.current), stored.rolled_back_from
        while build:
            builds += [] if build.build_id in undone else [build]
            build = stored.build(build.previous)
        return builds[::-1]

    def _add(self, build: Build) -> _EarlierBuild:
        counts = (build.total_rows, build.rows_failed_any_check)
        checks = (build.names_with("warn"), build.blocked_by)
        earlier = _EarlierBuild(
            self, build, build.partition, build.build_id, build.checked_at, *counts, *checks
        )
        return self._known.setdefault(build.build_id, earlier)

    def _read_profile(self, earlier: _EarlierBuild) -> Profile | None:
        """Read a build's profile. If it is outdated or lost, and the raw rows are there, make it again."""
        stored = None
        with suppress(StoreError):
            stored = self.home.read(Profile, layout.build_file(earlier.build, PROFILE))
        if not (stored and stored.is_current) and self._contract.raw in earlier.build.files:
            with suppress(OSError, duckdb.Error):  # the rows are gone, or no longer fit the contract
                return self._profile_again(earlier.build)
        return stored

    def _profile_again(self, build: Build) -> Profile:
        """Profile a build's raw rows. A build never changes, so the new profile is kept in the cache."""
        cached = self.home.cached_profiles / f"{build.build_id}-{VERSION}.json"
        with suppress(FileNotFoundError, ValidationError):
            return Profile.model_validate_json(cached.read_bytes())
        with connect() as con:
            raw = read_parquet(self.home.build_file(build, self._contract.raw))
            profile = profile_rows(con, self._contract, raw)
        with suppress(OSError):
            cached.parent.mkdir(parents=True, exist_ok=True)
            cached.write_bytes(profile.to_json())
        return profile
