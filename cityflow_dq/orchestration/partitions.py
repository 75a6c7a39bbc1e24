"""Days as Dagster's partitions, and as the tags that ask a run for them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from typing import TypeGuard

from dagster import DailyPartitionsDefinition, TimeWindowPartitionsDefinition

from cityflow_dq.contract import Contract
from cityflow_dq.days import days_between, month_of, stretches
from cityflow_dq.errors import CityFlowError
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.inventory import Inventory
from cityflow_dq.results import Day
from cityflow_dq.sql import scratch_connection

UNKNOWN_FIRST_DAY = date(2009, 1, 1)  # for a source that is remote, or holds nothing yet
EARLIEST_DAY = date(1970, 1, 1)  # a row dated 1900 must not give the UI a century of empty partitions

_MOST_DAYS = 1000  # of one run: Dagster plans a check's days in one SQL statement, and those have limits
_DAY = "dagster/partition"
_FIRST, _LAST = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
_OUTSIDE = "cityflow/days"  # FIRST..LAST, for days that have no partition


def is_daily(partitions: object) -> TypeGuard[TimeWindowPartitionsDefinition]:
    return isinstance(partitions, TimeWindowPartitionsDefinition) and bool(
        re.fullmatch(r"\d+ \d+ \* \* \*", partitions.cron_schedule)
    )


def daily_partitions(contracts: Sequence[Contract], days: Collection[date]) -> DailyPartitionsDefinition:
    """Make partitions from the first of `days` to the contracts' last day, or else to yesterday.

    Today is a partition only if it is among `days`: an eager condition waits for the last partition.
    """
    today, zone = contracts[0].now().date(), contracts[0].timezone
    last = max(min(contract.last_day or today, today) for contract in contracts)
    start = min(max(min(days, default=UNKNOWN_FIRST_DAY), EARLIEST_DAY), last)
    if last < today:
        return DailyPartitionsDefinition(
            start_date=str(start), end_date=str(last + timedelta(1)), timezone=zone
        )
    has_today = today in days or start == today
    return DailyPartitionsDefinition(start_date=str(start), timezone=zone, end_offset=int(has_today))


def partitions_of(datasets: Sequence[Dataset]) -> DailyPartitionsDefinition | None:
    """Make one definition for all the datasets that have days, so that one run can build them all."""
    daily = [dataset for dataset in datasets if dataset.contract.time_column]
    days = {day for dataset in daily for day in _days_held(dataset)}
    return daily_partitions([dataset.contract for dataset in daily], days) if daily else None


def _days_held(dataset: Dataset) -> list[date]:
    """List the days that the source holds or has held, reading only files whose names do not tell."""
    contract, this_month = dataset.contract, month_of(dataset.contract.now().date())
    with scratch_connection() as (con, scratch):
        sources, days = Inventory(dataset, scratch), list[Day]()
        with suppress(CityFlowError):  # a run says what is wrong; the UI must still load
            if sources.source.is_remote or sources.source.downloads_to_read:
                days.append(UNKNOWN_FIRST_DAY)
            else:
                sources.refresh(None)
                sources.read(con, lambda part: not part.day and part.month in (None, this_month))
    days += [part.day or part.month for part in sources.listing.files]
    days += [entry.day for ledger in sources.stored.values() for entry in ledger.days]
    first = contract.first_day
    return [day for day in [first, *days] if day and day >= (first or day)]


def run_tags(keys: Keys, days: Collection[Day]) -> list[tuple[list[Day], dict[str, str]]]:
    """Give the days and the tags of a run for each unbroken stretch, in date order."""
    if not keys.partitions:
        return [([None], {})] if days else []
    partitions = set(keys.partitions.get_partition_keys())
    inside = {day for day in days if day and keys.partition(day) in partitions}
    tags = {}
    for first, last in _capped(stretches(inside)):
        start, end = str(keys.partition(first)), str(keys.partition(last))
        tags[first, last] = {_DAY: start} if first == last else {_FIRST: start, _LAST: end}
    for first, last in stretches(day for day in days if day and day not in inside):
        tags[first, last] = {_OUTSIDE: f"{first}..{last}"}
    return [(list(days_between(*stretch)), tags[stretch]) for stretch in sorted(tags)]


def _capped(spans: Sequence[tuple[date, date]]) -> Iterator[tuple[date, date]]:
    for first, last in spans:
        for start in days_between(first, last)[::_MOST_DAYS]:
            yield start, min(last, start + timedelta(_MOST_DAYS - 1))


def days_of(keys: Keys, tags: Mapping[str, str]) -> list[Day]:
    """Give the days that a run was asked for: none when it was launched without a partition."""
    if not keys.contract.time_column:
        return [None]
    if _OUTSIDE in tags:
        return list(days_between(*map(date.fromisoformat, tags[_OUTSIDE].split(".."))))
    first, last = tags.get(_DAY) or tags.get(_FIRST), tags.get(_DAY) or tags.get(_LAST)
    return list(days_between(keys.day(first), keys.day(last))) if first and last else []
