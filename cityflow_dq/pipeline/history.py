"""Read from the store the earlier builds with which the monitors compare a build."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache

from cityflow_dq.engine.build import Build
from cityflow_dq.engine.profile import Profile
from cityflow_dq.errors import StoreError
from cityflow_dq.monitor import history
from cityflow_dq.results import Day, Measurement, Observations
from cityflow_dq.store.acks import Ack, acks_folder
from cityflow_dq.store.builds import rolled_back_from
from cityflow_dq.store.index import PROFILE, Index
from cityflow_dq.store.records import load

_RECORDS_HELD = 200  # of each kind, which is more than judging one day reads


@dataclass(frozen=True)
class _StoredBuild:
    past: "History"
    day: Day
    build_id: str
    profiled_by: str  # the build that wrote its raw rows
    built_at: datetime
    total_rows: int
    rows_failed_any_check: int
    warnings: Sequence[str]
    blocked_by: Sequence[str]

    @property
    def partition(self) -> str:
        return str(self.day or "")

    def observations(self) -> Mapping[str, Observations]:
        return (self.day and self.past.replayed.get(self.day)) or self.past.observed(self.day, self.build_id)

    def profile(self) -> Profile | None:
        return self.past.profile(self.day, self.profiled_by)


class History:
    """A dataset's earlier builds. Each one's records are read when they are first needed."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.replayed: dict[date, Mapping[str, Observations]] = {}  # a back-test's, in place of the stored
        self.profile = lru_cache(_RECORDS_HELD)(self._read_profile)
        self.observed = lru_cache(None)(self._read_observations)

    def _read_observations(self, day: Day, build_id: str) -> Mapping[str, Observations]:
        report = self.index.build_report(day, build_id)
        return report.observations if report else {}

    def _read_profile(self, day: Day, build_id: str) -> Profile | None:
        with suppress(StoreError):  # a damaged profile is a day less of history
            return load(Profile, self.index.build_file(day, build_id, PROFILE))
        return None

    def days_before(self, day: date) -> Iterator[_StoredBuild]:
        for earlier, state in self.index.states().items():
            if earlier and earlier < day and state.total_rows and state.status != "withdrawn":
                profiled_by = state.files[PROFILE].build_id if PROFILE in state.files else state.build_id
                counts = state.total_rows, state.rows_failed_any_check
                checks = state.warnings, state.blocked_by
                yield _StoredBuild(
                    self, earlier, state.build_id, profiled_by, state.checked_at, *counts, *checks
                )

    def table_builds(self) -> Iterator[_StoredBuild]:
        """Give the builds that led to a whole table's current one, the newest first."""
        state, undone = self.index.state(None), rolled_back_from(self.index, None)
        build_id = state and state.build_id
        while build_id and (build := self.index.manifest(None, build_id)):
            if (
                build_id not in undone
                and build.total_rows
                and (report := self.index.build_report(None, build_id))
            ):
                counts = report.total_rows, report.rows_failed_any_check
                warned, failed = ([each.name for each in report.with_status(it)] for it in ("warn", "fail"))
                yield _StoredBuild(self, None, build_id, build_id, build.built_at, *counts, warned, failed)
            build_id = build.previous

    def expected(self) -> list[history.Expected]:
        acks = (load(Ack, path) for path in acks_folder(self.index.home).glob("*.json"))
        return [
            history.Expected(ack.name, str(ack.first_day or ""), str(ack.last_day or ""), ack.at)
            for ack in acks
            if ack and ack.expected
        ]


def against_history(build: Build, past: History) -> dict[str, Measurement]:
    day = build.inputs.day
    earlier = list(past.days_before(day)) if day else list(past.table_builds())[::-1]
    return history.against_history(
        build.inputs.contract, str(day or ""), build.profile, build.observations, earlier, past.expected()
    )
