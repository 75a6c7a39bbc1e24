"""Our partitions as Dagster's, and as the tags that ask a run for them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from typing import TypeGuard

from dagster import TimeWindowPartitionsDefinition

from cityflow_dq.contract import Contract
from cityflow_dq.days import month_of
from cityflow_dq.errors import CityFlowError
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.migration import upgrade
from cityflow_dq.pipeline.scanner import Scanner
from cityflow_dq.sql import scratch_connection

UNKNOWN_FIRST_DAY = date(2009, 1, 1)  # for a source that is remote, or holds nothing yet
EARLIEST_DAY = date(1970, 1, 1)  # a row dated 1900 must not give the UI a century of empty partitions

_MOST_IN_A_RUN = 1000  # Dagster plans a check's partitions in one SQL statement, and those have limits
_ONE = "dagster/partition"
_FIRST, _LAST = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
_OUTSIDE = "cityflow/days"  # FIRST..LAST, for partitions that Dagster's definition lacks
_CRON = {"hour": "0 * * * *", "day": "0 0 * * *", "week": "0 0 * * {}", "month": "0 0 1 * *"}


def is_daily(partitions: object) -> TypeGuard[TimeWindowPartitionsDefinition]:
    return isinstance(partitions, TimeWindowPartitionsDefinition) and bool(
        re.fullmatch(r"\d+ \d+ \* \* \*", partitions.cron_schedule)
    )


def time_partitions(
    contracts: Sequence[Contract], held: Collection[Partition]
) -> TimeWindowPartitionsDefinition:
    """Define partitions from the first that is held to the contracts' last day, or else to the last that has ended.

    The present one is included only if it is held: an eager condition waits for the last partition.
    """
    grain, now = contracts[0].grain, contracts[0].now()
    present = grain.at(now)
    last = max(
        min(grain.at(datetime.combine(each.last_day, time.max)), present) if each.last_day else present
        for each in contracts
    )
    first = min(max(min(held, default=grain.at(UNKNOWN_FIRST_DAY)), grain.at(EARLIEST_DAY)), last)
    return TimeWindowPartitionsDefinition(
        start=first,
        end=grain.shift(last, 1) if last < present else None,
        end_offset=int(last == present and (present in held or first == present)),
        cron_schedule=_CRON[grain.length].format((grain.week_start + 1) % 7),
        fmt="%Y-%m-%d-%H:%M" if grain.length == "hour" else "%Y-%m-%d",
        timezone=grain.timezone,
    )


def partitions_of(datasets: Sequence[Dataset]) -> dict[str, TimeWindowPartitionsDefinition]:
    """Make one definition for each length of partition, so that one run can build all datasets of that length."""
    found = {}
    for length in {each.contract.partition for each in datasets if each.contract.time_column}:
        alike = [each for each in datasets if each.contract.grain.length == length]
        held = {partition for dataset in alike for partition in _held(dataset)}
        found[str(length)] = time_partitions([dataset.contract for dataset in alike], held)
    return found


def _held(dataset: Dataset) -> list[Partition]:
    """List the partitions that the source holds or has held, reading only files whose names do not tell."""
    contract, this_month = dataset.contract, month_of(dataset.contract.now().date())
    upgrade(dataset)
    with scratch_connection() as (con, scratch):
        scanner, days = Scanner(dataset, scratch), [contract.first_day]
        with suppress(CityFlowError):  # a run says what is wrong; the UI must still load
            if scanner.source.is_remote or scanner.source.downloads_to_read:
                days.append(UNKNOWN_FIRST_DAY)
            else:
                scanner.list_parts(None)
                scanner.read(con, lambda part: not part.day and part.month in (None, this_month))
    days += [part.day or part.month for part in scanner.listing.files]
    held = [contract.grain.at(day) for day in days if day]
    held += [partition for ledger in scanner.remembered.values() for partition in ledger.partitions]
    first = contract.grain.at(contract.first_day) if contract.first_day else ""
    return [partition for partition in held if partition >= first]


def run_tags(keys: Keys, partitions: Collection[Partition]) -> list[tuple[list[Partition], dict[str, str]]]:
    """Give the partitions and the tags of a run for each unbroken stretch, in time order."""
    if not keys.partitions:
        return [([WHOLE_TABLE], {})] if partitions else []
    defined = set(keys.partitions.get_partition_keys())
    inside, runs = {each for each in partitions if keys.dagster_key(each) in defined}, []
    for own in _stretches(keys, inside):
        start, end = str(keys.dagster_key(own[0])), str(keys.dagster_key(own[-1]))
        runs.append((own, {_ONE: start} if start == end else {_FIRST: start, _LAST: end}))
    runs += [(own, {_OUTSIDE: f"{own[0]}..{own[-1]}"}) for own in _stretches(keys, set(partitions) - inside)]
    return sorted(runs, key=lambda run: run[0][0])


def _stretches(keys: Keys, partitions: Collection[Partition]) -> Iterator[list[Partition]]:
    for stretch in keys.contract.grain.stretches(partitions):
        own = keys.contract.grain.between(*stretch)
        yield from (own[start : start + _MOST_IN_A_RUN] for start in range(0, len(own), _MOST_IN_A_RUN))


def partitions_asked_for(keys: Keys, tags: Mapping[str, str]) -> list[Partition]:
    """Give the partitions that a run was asked for: none when it was launched without any."""
    grain = keys.contract.grain
    if grain.is_whole_table:
        return [WHOLE_TABLE]
    if _OUTSIDE in tags:
        return grain.between(*tags[_OUTSIDE].split(".."))
    first, last = tags.get(_ONE) or tags.get(_FIRST), tags.get(_ONE) or tags.get(_LAST)
    return grain.between(keys.partition(first), keys.partition(last)) if first and last else []
