"""Judge a partition against the partitions before it, or a whole table against its earlier builds."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice, takewhile

from cityflow_dq.checks.history import ColumnsAsUsual, HistoryCheck, QuarantinedShare, RowsAsBefore
from cityflow_dq.contract import Contract
from cityflow_dq.contract.builtin import VOLUME
from cityflow_dq.engine.profile import Profile
from cityflow_dq.monitor.baselines import compare_observations
from cityflow_dq.monitor.builds import compare_filling, compare_rows
from cityflow_dq.monitor.columns import compare_columns
from cityflow_dq.monitor.window import SPANS, Seen, Window
from cityflow_dq.monitor.window import EarlierBuild as EarlierBuild
from cityflow_dq.partitions import Partition
from cityflow_dq.results import Measurement, Observation, Observations

UNUSUAL_BUILDS = 4  # after so many in a row, a whole table's change is usual
HOURS_IN_A_DAY = 24


@dataclass(frozen=True)
class Expected:
    """A person's word, by `ack --expected`, that what a check found in these partitions is the new normal."""

    check: str
    first: Partition
    last: Partition
    at: datetime
    columns: Sequence[str] = ()  # that its findings named; if none are given, the word is about them all


def against_history(
    contract: Contract,
    partition: Partition,
    profile: Profile | None,
    observations: Mapping[str, Observations],
    earlier: Sequence[EarlierBuild],
    expected: Sequence[Expected],
) -> dict[str, Measurement]:
    """Measure each check against history for which there is an observation or a profile.

    `earlier` is oldest first. It has the current build of each earlier partition that has rows and is not
    withdrawn, or for a whole table the earlier builds that nobody rolled back from.
    """
    found = {}
    for name, check in contract.all_checks.items():
        if not isinstance(check, HistoryCheck):
            continue
        history = _History(contract, name, check, partition, earlier, expected)
        if isinstance(check, ColumnsAsUsual | RowsAsBefore):
            if profile and profile.rows:
                found[name] = history.of_columns(profile) if partition else history.of_table(profile)
        elif name in observations:
            found[name] = history.of_observations(observations[name])
    return found


@dataclass(frozen=True)
class _History:
    """The earlier builds, as one check sees them."""

    contract: Contract
    name: str
    check: HistoryCheck
    partition: Partition
    earlier: Sequence[EarlierBuild]
    expected: Sequence[Expected]

    @property
    def names(self) -> list[str]:
        return [self.name, *self.check.renamed_from]

    def _is_among(self, checks: Collection[str]) -> bool:
        return any(name in checks for name in self.names)

    def _acks_of(self, partition: Partition) -> list[Expected]:
        """List the acknowledgements that cover a partition."""
        acks = [each for each in self.expected if each.check in self.names and each.first <= partition]
        if self.contract.grain.length != "hour":
            return [each for each in acks if partition <= each.last]
        # Each hour of the day has its own series, so the new normal must be taken up by a whole day of them.
        shift = self.contract.grain.shift
        return [each for each in acks if partition <= max(each.last, shift(each.first, HOURS_IN_A_DAY - 1))]

    def of_columns(self, profile: Profile) -> Measurement:
        check, time_column = self.check, self.contract.time_column or ""
        assert isinstance(check, ColumnsAsUsual)

        def read(build: EarlierBuild) -> Profile | None:
            stored = build.profile()
            return stored if stored and stored.columns else None

        return self._measure(
            read, lambda window, accepted: compare_columns(check, profile, window, time_column, accepted)
        )

    def of_observations(self, today: Observations) -> Measurement:
        return self._measure(
            self._observed, lambda window, _: compare_observations(self.check, today, window)
        )

    def _observed(self, build: EarlierBuild) -> Observations | None:
        """Read what the check observed. The built-in ones need only counts, which builds have always had."""
        if isinstance(self.check, QuarantinedShare):
            return {"": Observation(value=build.rows_failed_any_check, rows=build.total_rows)}
        if self.name == VOLUME and VOLUME not in self.contract.checks:
            return {"": Observation(value=build.total_rows, rows=build.total_rows)}
        observed = build.observations()
        return next((observed[name] for name in self.names if name in observed), None)

    def _measure(
        self,
        read: Callable[[EarlierBuild], Seen | None],
        compare: Callable[[Window[Seen], Collection[str]], Measurement],
    ) -> Measurement:
        """Compare with history, heed what a person has called expected, and notice what has become usual."""

        def window(left_out: Collection[Partition] = ()) -> Window[Seen]:
            def read_unless_blocked(build: EarlierBuild) -> Seen | None:
                # What this check blocked is never learned from, so it cannot become usual by lasting.
                is_blocked = self._is_among(build.blocked_by) and not self._acks_of(build.partition)
                return None if is_blocked or build.partition in left_out else read(build)

            contract = self.contract
            return Window(
                contract.grain,
                self.partition,
                contract.holidays,
                self.earlier,
                read_unless_blocked,
                is_adopted=lambda each: bool(self._acks_of(each)),
            )

        found, acks = compare(window(), ()), self._acks_of(self.partition)
        if found.failing_rows and acks:
            accepted = {column for each in acks for column in each.columns}
            others = compare(window(), accepted) if accepted and found.findings else None
            return (
                others
                if others and others.failing_rows
                else _now_usual(found, "it was acknowledged as expected")
            )
        if found.evaluated_rows and not found.failing_rows and (troubled := self._latest_troubled()):
            # It passes after a run that did not. If it would fail without that run, the change has stayed.
            found.now_usual = bool(compare(window(troubled), ()).failing_rows)
        return found

    def _latest_troubled(self) -> set[Partition]:
        """List the unbroken run of the latest partitions in which the check warned or failed."""
        spans = SPANS[self.contract.grain.length]
        longest = spans.used * (HOURS_IN_A_DAY if self.contract.grain.length == "hour" else 1)
        run = takewhile(
            lambda each: self._is_among([*each.warnings, *each.blocked_by]), reversed(self.earlier)
        )
        return {each.partition for each in islice(run, longest)}

    def of_table(self, profile: Profile) -> Measurement:
        """Compare a whole table with its last usual build, or with its last one if a change has lasted."""
        acked = [each.at for each in self.expected if each.check in self.names]

        def is_acked(build: EarlierBuild) -> bool:
            return any(build.built_at < at for at in acked)

        builds = [
            each
            for each in reversed(self.earlier)
            if each.total_rows and (not each.blocked_by or (self.name in each.blocked_by and is_acked(each)))
        ]
        usual = [each for each in builds[:UNUSUAL_BUILDS] if self.name not in each.warnings or is_acked(each)]
        found = self._against_build(profile, usual + builds[:UNUSUAL_BUILDS])
        if not found.failing_rows and builds and self._is_among([*builds[0].warnings, *builds[0].blocked_by]):
            quiet = [each for each in builds if not self._is_among([*each.warnings, *each.blocked_by])]
            found.now_usual = bool(self._against_build(profile, quiet).failing_rows)
        return found

    def _against_build(self, profile: Profile, builds: Sequence[EarlierBuild]) -> Measurement:
        """Compare with the first of the builds that can be compared with."""
        for build in builds:
            if isinstance(self.check, RowsAsBefore):
                return compare_rows(self.check, profile.rows, build.total_rows, build.build_id)
            if isinstance(self.check, ColumnsAsUsual) and (before := build.profile()):
                return compare_filling(self.check, profile, before, build.build_id)
        return Measurement(unit="builds", message="there is no earlier build to compare with")


def _now_usual(found: Measurement, why: str) -> Measurement:
    passed = {"failing_rows": 0, "findings": [], "sample": [], "now_usual": True}
    return found.model_copy(update=passed | {"message": f"now usual, since {why}"})
