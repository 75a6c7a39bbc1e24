"""A contract's keys, and what follows from them: its assets, where its checks sit, and its fingerprints."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, model_validator

from cityflow_dq.checks import Check, InFileMonth, Readable, SummaryMeasures
from cityflow_dq.checks.base import AnyCheck, Model, Names, Share, stated_keys
from cityflow_dq.checks.history import HistoryCheck
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.checks.tables import FirstCopy
from cityflow_dq.contract import builtin
from cityflow_dq.contract.columns import MAX_COLUMNS, Column, Layout, Reading, Zone
from cityflow_dq.contract.parts import (
    AlertRoute,
    Derived,
    Identifier,
    Lookup,
    Monitors,
    RowsKept,
    SourceSettings,
    Summary,
    Waiver,
)
from cityflow_dq.contract.references import raise_for_bad_references
from cityflow_dq.days import days_between, month_end, public_holidays
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.partitions import Grain, Length, Partition
from cityflow_dq.results import Day
from cityflow_dq.sql import BOOKKEEPING, names_in

DEFAULT_LATE_DAYS = 31  # how much older than its name a daily file's rows may be

Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
EmptyDay = Literal[Weekday, "holidays", "any"]


def _lower_case_list(value: Any) -> Any:
    return [str(each).lower() for each in (value if isinstance(value, list) else [value])]


EmptyDays = Annotated[
    list[EmptyDay], BeforeValidator(_lower_case_list, json_schema_input_type=EmptyDay | list[EmptyDay])
]


@dataclass(frozen=True)
class Placement:
    asset: str  # the asset whose rows the check judges, and on which it shows
    stops: tuple[str, ...]  # the assets that its failure keeps from being published


class Contract(Model):
    """A table's columns, checks and summaries."""

    name: Identifier
    description: str = ""
    rows: Identifier | None = None  # what a row is, in the plural: `orders` names raw_orders and so on
    time_column: str | None = None  # divides the table into partitions
    partition: Length = "day"  # how long each is
    week_start: Weekday = "monday"
    timezone: Zone = "UTC"
    first_day: date | None = None  # of the partitions; by default, whatever the source holds
    last_day: date | None = None  # of a dataset that has ended
    holidays: str | None = None  # a country, or country-subdivision, whose public holidays baselines know
    empty_days: EmptyDays = []  # days on which no rows are expected
    owners: Names = []  # of the assets in Dagster
    group: Identifier | None = None  # of the assets in Dagster
    tags: dict[str, str] = {}  # on the assets in Dagster
    keep_builds: int = Field(default=5, ge=1)  # for each partition, in addition to those in service
    retain_days: int | None = Field(default=None, ge=1)  # older partitions keep only their results
    store_rows: bool = True  # when false, the table is watched where it is, and not copied
    source: SourceSettings = Field(default_factory=SourceSettings)
    reading: Reading = Field(default_factory=Reading)
    columns: dict[str, Column] = Field(min_length=1, max_length=MAX_COLUMNS)
    derived: dict[str, Derived] = {}
    lookups: dict[Identifier, Lookup] = {}
    min_pass_rate: Share = 0.5
    rows_kept: RowsKept = Field(default_factory=RowsKept)
    checks: dict[Identifier, AnyCheck] = {}
    summaries: dict[Identifier, Summary] = {}
    monitors: Monitors = Field(default_factory=Monitors)
    waivers: list[Waiver] = []
    alerts: list[AlertRoute] = []

    @model_validator(mode="after")
    def _references_hold(self) -> Self:
        raise_for_bad_references(self)
        if self.first_day and self.last_day and self.last_day < self.first_day:
            raise ValueError("last_day is before first_day")
        return self

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Make a validated copy. A plain copy would keep this contract's cached checks and fingerprints."""
        return type(self)(**{key: getattr(self, key) for key in self.model_fields_set} | dict(update or {}))

    @cached_property
    def grain(self) -> Grain:
        length = self.partition if self.time_column else "table"
        return Grain(length, self.timezone, get_args(Weekday).index(self.week_start))

    def covers(self, day: date) -> bool:
        return (self.first_day or day) <= day <= (self.last_day or day)

    def may_be_empty(self, day: Day) -> bool:
        """Whether `empty_days` lets the day have no rows."""
        if "any" in self.empty_days:
            return True
        if day is None or not self.empty_days:
            return False
        if get_args(Weekday)[day.weekday()] in self.empty_days:
            return True
        code = self.holidays if "holidays" in self.empty_days else None
        return code is not None and day in (public_holidays(code.upper(), day.year) or ())

    def allows_no_rows(self, partition: Partition) -> bool:
        """Whether a partition may be empty. A repeated hour may, since times without an offset fall in the first."""
        if "any" in self.empty_days or self.grain.is_repeated_hour(partition):
            return True
        days = days_between(*self.grain.days(partition)) if partition and self.empty_days else []
        return bool(days) and all(map(self.may_be_empty, days))

    def days_held(self, month: date | None, day: date | None) -> tuple[date, date]:
        """Give the first and last day that a file named for this period may hold. Other rows are strays."""
        if month is None:
            return date(1000, 1, 1), date(9998, 12, 31)
        late_days = self.source.late_days
        if late_days is None:
            late_days = DEFAULT_LATE_DAYS if day else 0
        first, last = (day or month) - timedelta(late_days), month_end(month)
        if self.partition == "month" or (self.partition == "week" and day):  # a partition is held whole
            first = self.grain.days(self.grain.at(first))[0]
            last = max(last, day + timedelta(6)) if day and self.partition == "week" else last
        return first, last

    @property
    def raw(self) -> str:
        return f"raw_{self.rows or self.name}"

    @property
    def clean(self) -> str:
        return f"clean_{self.rows or self.name}"

    @property
    def quarantine(self) -> str:
        return f"quarantine_{self.rows or self.name}"

    @property
    def stray(self) -> str:
        return f"stray_{self.rows or self.name}"

    @cached_property
    def assets(self) -> tuple[str, ...]:
        """The assets that each day has, upstream first."""
        return (self.raw, self.clean, self.quarantine, *self.summaries)

    @property
    def lookup_assets(self) -> dict[str, str]:
        return {name: lookup.asset or name for name, lookup in self.lookups.items()}

    @property
    def asset_names(self) -> dict[str, str]:
        """Each way to name an asset in `input_of` and `output_of`, and the asset that it means."""
        short = {"raw": self.raw, "clean": self.clean, "quarantine": self.quarantine, **self.lookup_assets}
        return {name: name for name in (*self.assets, *self.lookup_assets.values())} | short

    @property
    def layout(self) -> Layout:
        return Layout(
            self.columns,
            self.reading,
            self.time_column,
            self.timezone,
            (*BOOKKEEPING, "day"),
            may_be_empty=bool(self.empty_days),
            grain=self.grain,
        )

    def lookup_layout(self, name: str) -> Layout:
        lookup = self.lookups[name]
        return Layout(lookup.columns, lookup.reading, None, self.timezone, BOOKKEEPING)

    def now(self) -> datetime:
        return datetime.now(ZoneInfo(self.timezone))

    @cached_property
    def all_checks(self) -> dict[str, Check]:
        """The declared checks and the built-in ones, in the order of a report."""
        declared: dict[str, Check] = {builtin.UNREADABLE_VALUE: Readable()}
        declared |= {name: FirstCopy.standing_for(check) for name, check in self.checks.items()}
        outputs = builtin.output_checks(self.min_pass_rate, self.summaries, self.lookups)
        checks_strays = any(isinstance(check, InFileMonth) for check in declared.values())
        gate = builtin.gate_checks()
        gate |= builtin.source_warnings(strays=bool(self.time_column) and not checks_strays)
        if builtin.ROWS_KEPT not in declared:
            gate[builtin.ROWS_KEPT] = builtin.rows_kept(self.rows_kept)
        monitors = builtin.monitor_checks(self.monitors, declared, is_partitioned=bool(self.time_column))
        return gate | declared | monitors | outputs

    @property
    def history_checks(self) -> set[str]:
        return {name for name, check in self.all_checks.items() if isinstance(check, HistoryCheck)}

    @cached_property
    def placements(self) -> dict[str, Placement]:
        checks = self.all_checks.items()
        return {
            name: Placement(self.judged_asset(check), self._assets_stopped_by(name)) for name, check in checks
        }

    def _guarded_asset(self, check: Check) -> str:
        """Give the asset on whose input or output a check sits."""
        default = check.summary if isinstance(check, SummaryMeasures) else "clean"
        return self.asset_names[check.output_of or check.input_of or default]

    def judged_asset(self, check: Check) -> str:
        """Give the asset whose rows a check judges. For a check on an input, that is the one upstream."""
        guarded = self._guarded_asset(check)
        if check.output_of or isinstance(check, SummaryMeasures):
            return guarded
        return self.clean if guarded in self.summaries else self.raw

    def _assets_stopped_by(self, name: str) -> tuple[str, ...]:
        guarded = self._guarded_asset(self.all_checks[name])
        if guarded == self.raw:
            return self.assets
        if guarded in self.summaries:
            return (guarded,)
        if guarded not in self.assets:
            return (guarded, *self._assets_needing_lookup(guarded))
        # Without its quarantine, a day's clean rows would not account for every row.
        both = guarded == self.quarantine or name == builtin.ROWS_RECONCILE
        return (self.clean, *([self.quarantine] if both else []), *self.summaries)

    def _assets_needing_lookup(self, asset: str) -> tuple[str, ...]:
        """The assets that cannot be trusted without a lookup."""
        name = next(name for name, its_asset in self.lookup_assets.items() if its_asset == asset)
        needed = {key for key, summary in self.summaries.items() if name in summary.join}
        for key, check in self.all_checks.items():
            decides = check.thresholds[1] is not None or check.quarantines
            if decides and self.judged_asset(check) in self.assets and name in self.lookups_used(check):
                needed.update(self._assets_stopped_by(key))
        return tuple(name for name in self.assets if name in needed)

    def lookups_used(self, check: Check) -> set[str]:
        parts = check.parts().values() if isinstance(check, RowCheck) else ()
        sql = "\n".join(getattr(check, key, None) or "" for key in ("lookup", "expect", "query", "where"))
        if isinstance(check, RowCheck) and check.repair and check.repair.method == "sql":
            sql += f"\n{check.repair.value}"
        return set(names_in(sql, self.lookups)).union(*map(self.lookups_used, parts))

    @property
    def renames(self) -> dict[str, str]:
        """Each former name of a check, and its present one."""
        return {former: name for name, check in self.checks.items() for former in check.renamed_from}

    def waivers_for(self, partition: Partition, today: date) -> dict[str, Waiver]:
        """The waivers in force, by check. One for any day of a week or a month covers all of it."""
        waivers = [waiver for waiver in self.waivers if today <= waiver.expires]
        if self.time_column and waivers:
            covering = {partition, *days_between(*self.grain.days(partition))} if partition else set()
            waivers = [waiver for waiver in waivers if covering.intersection(waiver.days)]
        return {waiver.check: waiver for waiver in waivers}

    @cached_property
    def reading_fingerprint(self) -> str:
        """A digest that changes when the same file would give other rows."""
        keys = {"columns", "reading", "time_column", "timezone"}
        keys |= {"partition", "week_start"} if self.partition != "day" else set()
        return fingerprint(self._meaning(keys))

    @cached_property
    def fingerprint(self) -> str:
        """A digest that changes when the same rows would give other outputs or results."""
        keys = {"holidays", "derived", "lookups", "min_pass_rate", "checks", "summaries"}
        # These count only where they are set, so that adding them has made no stored partition stale.
        keys |= {key for key in ("empty_days", "monitors", "rows_kept") if _meaning(getattr(self, key))}
        keys |= set() if self.store_rows else {"store_rows"}
        return fingerprint(self.reading_fingerprint, self.assets, self._meaning(keys))

    def meanings(self) -> dict[str, str]:
        """Give each check, column and other key that shapes a build as JSON, so that two versions can be compared."""
        found: dict[str, str] = {}
        for key, meant in self._meaning(set(type(self).model_fields) - _NOT_IN_A_BUILD).items():
            named = isinstance(getattr(self, key), dict)
            parts = {f"{key}.{name}": each for name, each in meant.items()} if named else {key: meant}
            found |= {name: json.dumps(each, default=str, ensure_ascii=False) for name, each in parts.items()}
        return found

    def _meaning(self, keys: set[str]) -> dict[str, Any]:
        return {key: _meaning(getattr(self, key)) for key in sorted(keys)}


_NOT_IN_A_BUILD = {"description", "owners", "group", "tags", "keep_builds", "retain_days", "source", "alerts"}
_ONLY_FOR_PEOPLE = {"description", "renamed_from", "place", "file", "sensitive"}


def _meaning(value: Any) -> Any:
    """Reduce a setting to what affects a build. Defaults are left out, so a new key makes nothing stale."""
    if isinstance(value, Model):
        keys = sorted(set(stated_keys(value)) - _ONLY_FOR_PEOPLE)
        return {key: _meaning(getattr(value, key)) for key in keys}
    if isinstance(value, dict):
        return {key: _meaning(item) for key, item in value.items()}
    return value
