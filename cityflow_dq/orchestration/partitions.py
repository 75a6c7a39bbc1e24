"""Days as Dagster's partitions, and as the tags that ask a run for them."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import date, timedelta

from dagster import DailyPartitionsDefinition

from cityflow_dq.contract import Contract
from cityflow_dq.days import days_between, stretches
from cityflow_dq.errors import CityFlowError
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.inventory import Inventory
from cityflow_dq.results import Day
from cityflow_dq.source.download import is_url
from cityflow_dq.sql import scratch_connection

UNKNOWN_FIRST_DAY = date(2009, 1, 1)  # for a source that is remote, or holds nothing yet
EARLIEST_DAY = date(1970, 1, 1)  # a row dated 1900 must not give the UI a century of empty partitions

_DAY = "dagster/partition"
_FIRST, _LAST = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
_OUTSIDE = "cityflow/days"  # FIRST..LAST, for days that have no partition


def daily_partitions(contract: Contract, first: date) -> DailyPartitionsDefinition:
    """Up to and including today, or the contract's last day."""
    today, zone = contract.now().date(), contract.timezone
    last = min(contract.last_day or today, today)
    start = str(min(max(first, EARLIEST_DAY), last))
    if last < today:
        return DailyPartitionsDefinition(start_date=start, end_date=str(last + timedelta(1)), timezone=zone)
    return DailyPartitionsDefinition(start_date=start, timezone=zone, end_offset=1)


def partitions_of(dataset: Dataset) -> DailyPartitionsDefinition | None:
    contract = dataset.contract
    if not contract.time_column:
        return None
    return daily_partitions(contract, contract.first_day or _first_day(dataset))


def _first_day(dataset: Dataset) -> date:
    """Of whatever the source holds or has held. Only a new file with no date in its name is read."""
    with scratch_connection() as (con, scratch):
        sources, days = Inventory(dataset, scratch), list[Day]()
        with suppress(CityFlowError):  # a run says what is wrong; the UI must still load
            days += [UNKNOWN_FIRST_DAY] if is_url(dataset.source_place) else []
            sources.refresh(None)
            sources.read(con, lambda file: file.month is None)
    days += [file.day or file.month for file in sources.listing.files]
    days += [entry.day for ledger in sources.stored.values() for entry in ledger.days]
    return min(filter(None, days), default=UNKNOWN_FIRST_DAY)


def run_requests(
    days: Collection[Day], partitions: DailyPartitionsDefinition | None
) -> list[tuple[list[Day], dict[str, str]]]:
    """The days and tags of a run for each unbroken stretch, in date order."""
    if partitions is None:
        return [([None], {})] if days else []
    start, end = partitions.start.date(), date.fromisoformat(partitions.get_last_partition_key() or "")
    inside = {day for day in days if day and start <= day <= end}
    tagged = {(first, last): _tags(first, last) for first, last in stretches(inside)}
    for first, last in stretches(day for day in days if day and day not in inside):
        tagged[first, last] = {_OUTSIDE: f"{first}..{last}"}
    return [(list(days_between(*stretch)), tagged[stretch]) for stretch in sorted(tagged)]


def _tags(first: date, last: date) -> dict[str, str]:
    return {_DAY: str(first)} if first == last else {_FIRST: str(first), _LAST: str(last)}


def days_of(contract: Contract, tags: Mapping[str, str]) -> list[Day]:
    """The days that a run was asked for; none when it was launched without a partition."""
    if not contract.time_column:
        return [None]
    first, _, last = tags.get(_OUTSIDE, "").partition("..")
    first, last = tags.get(_DAY) or tags.get(_FIRST, first), tags.get(_DAY) or tags.get(_LAST, last)
    return list(days_between(date.fromisoformat(first), date.fromisoformat(last))) if first else []
