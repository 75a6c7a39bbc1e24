"""Judge a partition against the partitions before it, or a whole table against its earlier builds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Protocol

from cityflow_dq.checks.history import ColumnsAsUsual, HistoryCheck, RowsAsBefore
from cityflow_dq.contract import Contract
from cityflow_dq.engine.profile import Profile
from cityflow_dq.monitor.baselines import compare_with_history
from cityflow_dq.monitor.builds import compare_filling, compare_rows
from cityflow_dq.monitor.columns import compare_columns
from cityflow_dq.monitor.figures import Figures
from cityflow_dq.monitor.window import Window
from cityflow_dq.partitions import Partition
from cityflow_dq.results import Measurement, Observations


class EarlierBuild(Protocol):
    """A build to compare with. Its attributes are cheap, and each method reads a file."""

    @property
    def partition(self) -> Partition: ...
    @property
    def build_id(self) -> str: ...
    @property
    def built_at(self) -> datetime: ...
    @property
    def total_rows(self) -> int: ...
    @property
    def rows_failed_any_check(self) -> int: ...
    @property
    def warnings(self) -> Sequence[str]:
        """The names of the checks that warned."""

    @property
    def blocked_by(self) -> Sequence[str]:
        """The names of the checks that failed, even if a person then released the build."""

    def observations(self) -> Mapping[str, Observations]:
        """Read what was observed for each check."""

    def profile(self) -> Profile | None: ...


@dataclass(frozen=True)
class Expected:
    """A person's word, by `ack --expected`, that what a check found in these partitions is the new normal."""

    check: str
    first: Partition
    last: Partition
    at: datetime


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
    if not (profile and profile.rows) and not observations:
        return {}
    checks = {name: check for name, check in contract.all_checks.items() if isinstance(check, HistoryCheck)}
    if not partition:
        return {
            name: _against_builds(name, check, profile, earlier, expected)
            for name, check in checks.items()
            if profile
        }
    day, found = date.fromisoformat(partition[:10]), {}
    builds = {date.fromisoformat(each.partition[:10]): each for each in earlier[-460:]}
    for name, check in checks.items():
        names = [name, *check.renamed_from]
        acks = [each for each in expected if each.check in names]
        adopted = [each for each in builds if any(ack.first <= str(each) <= ack.last for ack in acks)]
        if isinstance(check, ColumnsAsUsual) and profile:
            stored = {each: build.profile() for each, build in list(builds.items())[-84:]}
            profiles = {each: Figures(seen) for each, seen in stored.items() if seen and seen.columns}
            window = Window(day, profiles, contract.holidays, adopted)
            found[name] = compare_columns(check, Figures(profile), profiles, window, contract.timezone)
        elif name in observations:
            series = {
                each: seen[known]
                for each, build in builds.items()
                for seen in [build.observations()]
                for known in reversed(names)
                if known in seen
            }
            found[name] = compare_with_history(
                check, day, observations[name], series, contract.holidays, adopted
            )
    return found


def _against_builds(
    name: str,
    check: HistoryCheck,
    profile: Profile,
    earlier: Sequence[EarlierBuild],
    expected: Sequence[Expected],
) -> Measurement:
    latest = [each for each in reversed(earlier) if not each.blocked_by and each.total_rows][:4]
    acked = [each.at for each in expected if each.check == name]
    usual = [each for each in latest if name not in each.warnings or any(each.built_at < at for at in acked)]
    for build in usual + latest:
        if isinstance(check, RowsAsBefore):
            return compare_rows(check, profile.rows, build.total_rows, build.build_id)
        if isinstance(check, ColumnsAsUsual) and (before := build.profile()):
            return compare_filling(check, profile, before, build.build_id)
    return Measurement(unit="builds", message="there is no earlier build to compare with")
