"""Make Dagster's partitions definitions, and the tags that tell a run which partitions to build."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from typing import get_args

import dagster as dg

from cityflow_dq.contract import Contract
from cityflow_dq.contract.declaration import Weekday
from cityflow_dq.errors import CityFlowError, UsageError
from cityflow_dq.orchestration.keys import DAY_FORMAT, HOUR_FORMAT, Keys
from cityflow_dq.partitions import WHOLE_TABLE, Length, Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.migration import upgrade
from cityflow_dq.pipeline.scanner import Scanner
from cityflow_dq.sql import scratch_connection

_UNKNOWN_FIRST_DAY = date(2009, 1, 1)  # for a source that is remote, or holds nothing yet
_EARLIEST_DAY = date(1970, 1, 1)  # a row dated 1900 must not give the UI a century of empty partitions
_MOST_BYTES_READ = 50 * 2**20  # while definitions load; about a second's work
_MOST_IN_A_RUN = 1000  # Dagster plans a check's partitions in one SQL statement, and those have limits
_PARTITION_TAG = "dagster/partition"
_RANGE_START_TAG, _RANGE_END_TAG = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
START_TAGS = (_PARTITION_TAG, _RANGE_START_TAG)  # one of them names a run's first partition
_OUTSIDE_TAG = "cityflow/days"  # FIRST..LAST, for partitions that Dagster's definition lacks
_CRON: dict[Length, str] = {
    "hour": "0 * * * *",
    "day": "0 0 * * *",
    "week": "0 0 * * {}",
    "month": "0 0 1 * *",
}
_LENGTHS = {cron.format(weekday): length for length, cron in _CRON.items() for weekday in range(8)}


def length_of(partitions: dg.PartitionsDefinition | None) -> Length | None:
    """Give the length of partitions that are whole hours, days, weeks or months, and None for any others."""
    return _LENGTHS.get(getattr(partitions, "cron_schedule", ""))


def time_dimension(partitions: dg.PartitionsDefinition | None) -> dg.TimeWindowPartitionsDefinition | None:
    if isinstance(partitions, dg.MultiPartitionsDefinition):
        partitions = partitions.primary_dimension.partitions_def
    return partitions if isinstance(partitions, dg.TimeWindowPartitionsDefinition) else None


def implied_keys(partitions: dg.PartitionsDefinition | None) -> dict[str, str]:
    """Give the `timezone` and `week_start` that a contract takes from partitions, unless it states its own."""
    if not (times := time_dimension(partitions)):
        return {}
    implied = {"timezone": times.timezone}
    if length_of(times) == "week":
        implied["week_start"] = get_args(Weekday)[int(times.cron_schedule[-1]) - 1]  # cron's 0 is Sunday
    return implied


def fits(partitions: dg.PartitionsDefinition | None, contract: Contract) -> bool:
    """Tell whether each of Dagster's partitions is one of the contract's."""
    week_start = implied_keys(partitions).get("week_start", contract.week_start)
    return (length_of(partitions), week_start) == (contract.grain.length, contract.week_start)


def require_fit(partitions: dg.PartitionsDefinition, contracts: Sequence[Contract]) -> None:
    """Raise an error unless `partitions_def` fits at least one of the contracts."""
    if not (length := length_of(partitions)):
        raise UsageError(
            "partitions_def must be hourly, daily, weekly or monthly, such as a DailyPartitionsDefinition, "
            "with no offset but the day on which a week starts."
        )
    timed = [each for each in contracts if each.time_column]
    for contract in [each for each in timed if each.partition == length] or timed:
        if contract.partition != length:
            raise UsageError(
                f"partitions_def is by {length}, and the contract {contract.name} by {contract.partition}. "
                f"Set `partition: {length}` in the contract, or give partitions of its length."
            )
        if not fits(partitions, contract):
            raise UsageError(
                f"The weeks of partitions_def start on {implied_keys(partitions)['week_start'].title()}, and the "
                f"contract {contract.name} has `week_start: {contract.week_start}`. Remove that key."
            )


def time_partitions(
    contracts: Sequence[Contract], known: Collection[Partition]
) -> dg.TimeWindowPartitionsDefinition:
    """Define partitions from the first known one to the contracts' last day, or else to the last that has ended.

    The current one is included only if the source has it, since an eager condition waits for the last partition.
    """
    grain, now = contracts[0].grain, contracts[0].now()
    present = grain.at(now)
    last = max(
        min(grain.at(datetime.combine(each.last_day, time.max)), present) if each.last_day else present
        for each in contracts
    )
    first = min(max(min(known, default=_guessed_start(contracts[0])), grain.at(_EARLIEST_DAY)), last)
    return dg.TimeWindowPartitionsDefinition(
        start=first,
        end=grain.shift(last, 1) if last < present else None,
        end_offset=int(last == present and (present in known or first == present)),
        cron_schedule=_CRON[contracts[0].partition].format((grain.week_start + 1) % 7),
        fmt=HOUR_FORMAT if grain.length == "hour" else DAY_FORMAT,
        timezone=grain.timezone,
    )


def _guessed_start(contract: Contract) -> Partition:
    """Guess where partitions begin. Hours go back only to last year, since Dagster lists every one."""
    guess = date(contract.now().year - 1, 1, 1) if contract.partition == "hour" else _UNKNOWN_FIRST_DAY
    return contract.grain.at(contract.first_day or guess)


def partitions_of(
    datasets: Sequence[Dataset], given: dg.PartitionsDefinition | None, source: dg.PartitionsDefinition | None
) -> list[dg.TimeWindowPartitionsDefinition | None]:
    """Give each dataset the user's partitions if they fit. The others share one definition for each length.

    `source` has the partitions of the asset that is the source.
    """
    groups: dict[tuple[str, str], list[Dataset]] = {}
    for each in datasets:
        if each.contract.time_column and not fits(given, each.contract):
            groups.setdefault(_sharing_key(each.contract), []).append(each)
    made = {
        kind: time_partitions(
            [each.contract for each in group],
            {key for each in group for key in _known_partitions(each, source)},
        )
        for kind, group in groups.items()
    }
    return [
        (made.get(_sharing_key(each.contract)) or time_dimension(given))
        if each.contract.time_column
        else None
        for each in datasets
    ]


def _sharing_key(contract: Contract) -> tuple[str, str]:
    """Give what datasets must have in common to share their partitions."""
    boundaries = {"hour": contract.timezone, "week": contract.week_start}
    return contract.partition, boundaries.get(contract.partition, "")


def _known_partitions(dataset: Dataset, asset_partitions: dg.PartitionsDefinition | None) -> list[Partition]:
    """List partitions that the source is known to hold, from the home, file names and a table's statistics."""
    contract, grain = dataset.contract, dataset.contract.grain
    upgrade(dataset)
    known, starts = [], [contract.first_day]
    with scratch_connection() as (con, scratch), suppress(CityFlowError, OSError):  # a run says what is wrong
        scanner = Scanner(dataset, scratch)
        known += [key for ledger in scanner.remembered.values() for key in ledger.partitions]
        if times := time_dimension(asset_partitions):
            starts.append(times.start)
        elif dataset.is_landed or scanner.source.is_remote:
            known.append(_guessed_start(contract))
        elif scanner.source.is_table:
            starts.append(contract.first_day or scanner.source.first_day())
        else:
            scanner.list_parts(None)
            parts = scanner.listing.files
            starts += [part.day or part.month for part in parts]
            # The one case in which rows are read: small local files without dates in their names, before any run.
            needs_reading = not (known or any(starts) or scanner.source.downloads_to_read)
            if needs_reading and sum(part.path.stat().st_size for part in parts) < _MOST_BYTES_READ:
                scanner.read(con, lambda part: True)
                known += [key for ledger in scanner.remembered.values() for key in ledger.partitions]
    first = grain.at(contract.first_day) if contract.first_day else ""
    return [key for key in (*known, *map(grain.at, filter(None, starts))) if key >= first]


def run_tags(keys: Keys, partitions: Collection[Partition]) -> list[tuple[list[Partition], dict[str, str]]]:
    """Give the partitions and the tags of a run for each unbroken stretch, in time order."""
    if not keys.partitions:
        return [([WHOLE_TABLE], {})] if partitions else []
    defined = keys.partitions.has_partition_key
    inside, runs = {each for each in partitions if defined(str(keys.dagster_key(each)))}, []
    for own in _stretches(keys, inside):
        start, end = str(keys.dagster_key(own[0])), str(keys.dagster_key(own[-1]))
        runs.append(
            (own, {_PARTITION_TAG: start} if start == end else {_RANGE_START_TAG: start, _RANGE_END_TAG: end})
        )
    runs += [
        (own, {_OUTSIDE_TAG: f"{own[0]}..{own[-1]}"}) for own in _stretches(keys, set(partitions) - inside)
    ]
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
    if _OUTSIDE_TAG in tags:
        return grain.between(*tags[_OUTSIDE_TAG].split(".."))
    first = tags.get(_PARTITION_TAG) or tags.get(_RANGE_START_TAG)
    last = tags.get(_PARTITION_TAG) or tags.get(_RANGE_END_TAG)
    return grain.between(keys.partition(first), keys.partition(last)) if first and last else []
