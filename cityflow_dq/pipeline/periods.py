"""Turn the days, hours and months that a person types into a dataset's partitions."""

from datetime import date

from cityflow_dq.errors import UsageError
from cityflow_dq.partitions import WHOLE_TABLE, Grain, Partition, label
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.store.state import State, StoredPartition

MAX_YEARS = 50


def chosen_partitions(dataset: Dataset, start: str | None, end: str | None = None) -> list[Partition] | None:
    """List a dataset's partitions between two bounds, or give None if there are no bounds."""
    if not start:
        return None
    if not dataset.contract.time_column:
        raise UsageError(
            "The contract has no time_column, so it has one table and no days. Leave the day out."
        )
    return partitions_between(dataset.contract.grain, start, end)


def partitions_between(grain: Grain, start: str, end: str | None = None) -> list[Partition]:
    try:
        first, last = grain.parse(start)[0], grain.parse(end or start)[1]
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    if last < first:
        raise UsageError(f"The range ends ({last}) before it starts ({first}). Swap the two.")
    if int(last[:4]) - int(first[:4]) > MAX_YEARS or not "1000" <= first <= last < "9999":
        raise UsageError(f"{first} to {last} is not a plausible range of days. Check the years.")
    return grain.between(first, last)


def one_partition(dataset: Dataset, typed: str | None, purpose: str) -> Partition:
    """Give the one partition that a command is for. `purpose` completes "Give one day to"."""
    chosen, grain = chosen_partitions(dataset, typed), dataset.contract.grain
    if grain.is_whole_table:
        return WHOLE_TABLE
    if not chosen or chosen[1:]:
        example = chosen[-1] if chosen else grain.at(date(2024, 1, 15))
        raise UsageError(f"Give one {grain.length} to {purpose}, such as {example}.")
    return chosen[0]


def stored_partition(dataset: Dataset, state: State, partition: Partition) -> StoredPartition:
    if partition not in state.partitions:
        raise UsageError(
            f"{label(partition)} has not been built in {dataset.home}. See `cityflow-dq status`."
        )
    return state.partitions[partition]
