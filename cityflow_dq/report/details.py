"""The days that need attention, each in as much detail as the report's size allows."""

from collections.abc import Callable

from cityflow_dq.partitions import Partition
from cityflow_dq.report.facts import DayFacts, Facts

BUDGET_BYTES = 2_200_000
_FAVOURED_DAYS = 30  # the blocked and then the newest days, which may take more than their share
_FAVOURED_BYTES = 30_000
_SAMPLE_ROWS = (5, 1, 0, None)  # from the most detail to the least; None leaves only the checks' names


def render_details(
    facts: Facts, render: Callable[[DayFacts, int | None], str], budget: int
) -> dict[Partition, str]:
    """Render the days within `budget` bytes: blocked days first, then the newest."""
    days = sorted(
        (each for each in facts.days.values() if each.look != "pass" or each.stored.pointer.left_behind),
        key=lambda each: (each.look == "fail", bool(each.problems), each.day),
        reverse=True,
    )
    left, rendered, level = budget, {}, 0
    for position, each in enumerate(days):
        allowance = max(left / (len(days) - position), _FAVOURED_BYTES if position < _FAVOURED_DAYS else 0)
        # Rendering is what takes the time, and a day mostly fits at the level of the one before it.
        start = max(level - (position % 8 == 0 or position <= _FAVOURED_DAYS), 0)
        for level in range(start, len(_SAMPLE_ROWS)):
            rendered[each.day] = render(each, _SAMPLE_ROWS[level])
            if (size := len(rendered[each.day].encode())) <= allowance:
                break
        left -= size
    return rendered
