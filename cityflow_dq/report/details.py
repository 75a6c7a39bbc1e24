"""Describe the partitions that need attention or were edited, in as much detail as the report's size allows."""

from collections.abc import Callable

from cityflow_dq.partitions import Partition
from cityflow_dq.report.facts import DatasetFacts, PartitionFacts

BUDGET_BYTES = 2_200_000  # for all details, which keeps the page small enough to send by e-mail
_MOST_PARTITIONS = 800  # even the shortest entries add up, and a year has 8,760 hours
_FAVOURED = 30  # the first partitions, which may take more than an equal share of the budget
_FAVOURED_BYTES = 30_000  # enough for one partition in full
_SAMPLE_ROWS = (5, 1, 0, None)  # from the most detail to the least; None leaves only the checks' names
_RETRY_EVERY = 8  # one in this many partitions tries one level more detail than the one before


def needing_details(facts: DatasetFacts) -> list[PartitionFacts]:
    """List blocked partitions, then those that were held or waived, then warned ones, each newest first."""

    def urgency(each: PartitionFacts) -> tuple[bool, bool, bool, Partition]:
        by_hand = each.look in ("withdrawn", "held", "waived")
        return each.look == "fail", by_hand, bool(each.problems), each.partition

    listed = (
        each
        for each in facts.built.values()
        if each.look not in ("pass", "expired") or each.problems or each.stored.pointer.left_behind
    )
    return sorted(listed, key=urgency, reverse=True)


def render_details(
    partitions: list[PartitionFacts], render: Callable[[PartitionFacts, int | None], str], budget: int
) -> dict[Partition, str]:
    """Render the first partitions within `budget` bytes. `render` takes the number of sample rows to show."""
    partitions = partitions[:_MOST_PARTITIONS]
    left, rendered, level = budget, {}, 0
    for position, each in enumerate(partitions):
        allowance = max(left / (len(partitions) - position), _FAVOURED_BYTES if position < _FAVOURED else 0)
        # Rendering is slow, so start from the level of detail at which the partition before fitted.
        tries_more = position <= _FAVOURED or position % _RETRY_EVERY == 0
        start = max(level - 1, 0) if tries_more else level
        for level in range(start, len(_SAMPLE_ROWS)):
            rendered[each.partition] = render(each, _SAMPLE_ROWS[level])
            size = len(rendered[each.partition].encode())
            if size <= allowance:
                break
        left -= size
    return rendered
