"""Judge a build against the days before it."""

from collections.abc import Mapping
from datetime import date, timedelta

from cityflow_dq.checks.history import HistoryCheck
from cityflow_dq.days import days_between
from cityflow_dq.engine.build import Build
from cityflow_dq.monitor.baselines import compare_with_history
from cityflow_dq.monitor.window import LOOKBACK_DAYS
from cityflow_dq.results import Measurement, Observations
from cityflow_dq.store.index import Index

DayObservations = Mapping[str, Observations]


class History:
    """The observations of earlier days. Each build's are read once."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self._by_build: dict[str, DayObservations] = {}
        self.replayed: dict[date, DayObservations] = {}  # a back-test's, which stand in for the stored

    def before(self, day: date) -> dict[date, DayObservations]:
        days, found = days_between(day - timedelta(LOOKBACK_DAYS), day - timedelta(1)), {}
        for earlier, state in self.index.states(days).items():
            if state.build_id not in self._by_build:
                self._by_build[state.build_id] = self.index.report(state).observations
            if earlier:
                found[earlier] = self.replayed.get(earlier) or self._by_build[state.build_id]
        return found


def against_history(build: Build, past: History) -> dict[str, Measurement]:
    contract, day, found = build.inputs.contract, build.inputs.day, {}
    earlier = past.before(day) if day and build.observations else {}
    for name, today in build.observations.items():
        if day and isinstance(check := contract.checks[name], HistoryCheck):
            names = [*check.renamed_from, name]
            series = {when: seen[key] for when, seen in earlier.items() for key in names if key in seen}
            found[name] = compare_with_history(check, day, today, series, contract.holidays)
    return found
