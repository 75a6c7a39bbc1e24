"""Judge a build against the days before it, or a table without days against its earlier builds."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from functools import lru_cache, partial
from itertools import islice
from typing import TypeVar

from cityflow_dq.checks.history import ColumnsAsUsual, HistoryCheck, RowsAsBefore
from cityflow_dq.days import days_between
from cityflow_dq.engine.build import Build
from cityflow_dq.engine.profile import Profile
from cityflow_dq.errors import StoreError
from cityflow_dq.monitor.baselines import compare_with_history
from cityflow_dq.monitor.builds import compare_filling, compare_rows
from cityflow_dq.monitor.columns import compare_columns
from cityflow_dq.monitor.figures import Figures
from cityflow_dq.monitor.seasons import MEMORY_DAYS
from cityflow_dq.monitor.window import Window
from cityflow_dq.results import Day, Measurement, Observations
from cityflow_dq.store.acks import Ack, acks_folder, expected_since
from cityflow_dq.store.builds import rolled_back_from
from cityflow_dq.store.index import PROFILE, Index
from cityflow_dq.store.records import DayState, Manifest, load

DayObservations = Mapping[str, Observations]
Seen = TypeVar("Seen")

_PROFILES_HELD = 200  # the window's, and those of a year ago
_UNUSUAL_BUILDS = 4  # in a row, after which a table's change is accepted


class History:
    """What earlier days show. Each build's records are read when they are first needed, and once."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.replayed: dict[date, DayObservations] = {}  # a back-test's, which stand in for the stored
        self._observations: dict[str, DayObservations] = {}
        self.profile = lru_cache(_PROFILES_HELD)(self._read_profile)

    def before(self, day: date) -> dict[Day, DayState]:
        """Give the earlier days that are in service and have rows."""
        first = date.fromordinal(max(day.toordinal() - MEMORY_DAYS, 1))
        states = self.index.states(days_between(first, day))
        return {
            earlier: state
            for earlier, state in states.items()
            if earlier != day and state.total_rows and state.status != "withdrawn"
        }

    def observed(self, names: list[str], state: DayState) -> Observations | None:
        if state.build_id not in self._observations:
            self._observations[state.build_id] = self.index.report(state).observations
        seen = (state.day and self.replayed.get(state.day)) or self._observations[state.build_id]
        return next((seen[name] for name in names if name in seen), None)

    def profiled(self, state: DayState) -> Figures | None:
        return self.profile(state.day, state.files[PROFILE].build_id) if PROFILE in state.files else None

    def _read_profile(self, day: Day, build_id: str) -> Figures | None:
        with suppress(StoreError):  # a damaged profile is a day less of history
            if (found := load(Profile, self.index.build_file(day, build_id, PROFILE))) and found.columns:
                return Figures(found)
        return None

    def earlier_builds(self, name: str) -> list[Manifest]:
        """List the published builds that led to a table's current one, the best to compare with first."""
        acks = (load(Ack, path) for path in acks_folder(self.index.home).glob("*.json"))
        expected = [ack.at for ack in acks if ack and ack.expected and ack.name == name]
        published = (each for each in self._lineage() if each.status == "published" and each.total_rows)
        builds = list(islice(published, _UNUSUAL_BUILDS))
        for n, build in enumerate(builds):
            report = self.index.build_report(None, build.build_id)
            unusual = report and [each for each in report.results if each.name == name and each.failing_rows]
            if not unusual or any(build.built_at < at for at in expected):
                return [builds.pop(n), *builds]
        return builds

    def _lineage(self) -> Iterator[Manifest]:
        state, undone = self.index.state(None), rolled_back_from(self.index, None)
        build_id = state and state.build_id
        while build_id and (build := self.index.manifest(None, build_id)):
            if build_id not in undone:
                yield build
            build_id = build.previous


class _Lazily(Mapping[date, Seen]):
    """Something of each earlier day that has it, read only for the days that are asked for."""

    def __init__(self, states: Mapping[Day, DayState], read: Callable[[DayState], Seen | None]) -> None:
        self.states, self.read = states, read

    def __getitem__(self, day: date) -> Seen:
        if (found := self.read(self.states[day])) is None:
            raise KeyError(day)
        return found

    def __contains__(self, day: object) -> bool:
        return isinstance(day, date) and day in self.states and self.read(self.states[day]) is not None

    def __iter__(self) -> Iterator[date]:
        return (day for day in self.states if day and day in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def against_history(build: Build, past: History) -> dict[str, Measurement]:
    """Measure each check against history for which the build has an observation or a profile."""
    contract, day, profile = build.inputs.contract, build.inputs.day, build.profile
    if not (profile and profile.rows) and not build.observations:
        return {}
    checks = {name: check for name, check in contract.all_checks.items() if isinstance(check, HistoryCheck)}
    if day is None:
        return {
            name: _against_builds(name, check, profile, past) for name, check in checks.items() if profile
        }
    states, adopted, found = past.before(day), expected_since(past.index.home), {}
    for name, check in checks.items():
        if isinstance(check, ColumnsAsUsual) and profile:
            profiles = _Lazily(states, past.profiled)
            window = Window(day, profiles, contract.holidays, adopted.get(name, ()))
            found[name] = compare_columns(check, Figures(profile), profiles, window, contract.timezone)
        elif name in build.observations:
            series = _Lazily(states, partial(past.observed, [name, *check.renamed_from]))
            found[name] = compare_with_history(
                check, day, build.observations[name], series, contract.holidays, adopted.get(name, ())
            )
    return found


def _against_builds(name: str, check: HistoryCheck, profile: Profile, past: History) -> Measurement:
    for earlier in past.earlier_builds(name):
        if isinstance(check, RowsAsBefore):
            return compare_rows(check, profile.rows, earlier.total_rows, earlier.build_id)
        if isinstance(check, ColumnsAsUsual) and (before := past.profile(None, earlier.build_id)):
            return compare_filling(check, profile, before.profile, earlier.build_id)
    return Measurement(unit="builds", message="there is no earlier build to compare with")
