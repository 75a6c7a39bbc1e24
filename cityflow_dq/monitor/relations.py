"""The figures that involve more than one column: links, order, segments, entities and repeated rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import asinh, log, sinh, sqrt
from statistics import median
from typing import Any

from cityflow_dq.engine.profile import ALL, ColumnProfile, InSegment, Profile
from cityflow_dq.monitor.column_history import RESTLESS, ColumnHistory, Reader
from cityflow_dq.monitor.series import (
    LARGE,
    SMALL,
    VERY_LARGE,
    Figures,
    Reading,
    as_fraction,
    as_size,
    share_scale,
    shares,
)

# The least changes that are news.
CELL_CHANGE, SEGMENT_SIZE_CHANGE, LINK_CHANGE = log(1.3), log(1.5), log(1.6)
REPEAT_CHANGE = 0.5  # of the rows
REVERSAL = 2.5  # on the scale of shares, from none of the rows to 90%
KEY_CHANGE = 0.6  # a key is there or not, which is 0 or 1

LINK_BY_CHANCE = 0.6  # over the root of the rows, the deviation of a link between unrelated columns
CLEAR_LINK = 3  # a link is watched if it is usually this many such deviations
WEAK_LINK, CLOSE_LINK = 0.1, 0.7  # a link is broken only if it is no more than weak, beyond chance
CELL_LASTING = 3  # one entity's new level, as after a correction or a share split, is soon usual
MANY_PARTS = 1.35  # widens the ranges of segments and entities, since one of so many often strays
FEWEST_SIZED = 50  # values in a segment, for its typical size to be watched

# Each gives a count in a segment, and the number that it is out of.
_IN_SEGMENTS: dict[str, Callable[[int, InSegment], tuple[int, int]]] = {
    "nulls": lambda rows, seen: (rows - seen.present, rows),
    "zeros": lambda _, seen: (seen.zeros, seen.present),
    "negatives": lambda _, seen: (seen.negatives, seen.present),
    "commonest": lambda _, seen: (seen.commonest, seen.present),
}


def links(column: ColumnHistory) -> Iterator[Figures]:
    """Watch how closely the column goes with any other, which a shuffle or a bad join destroys."""
    usual = [each.link for each in column.columns[: column.settled] if each and each.link]
    floor = LINK_BY_CHANCE / sqrt(column.profiles[-1].sampled)

    def read(seen: ColumnProfile, whole: Profile) -> Reading | None:
        return seen.link and {partner: (log(seen.link.strength + floor), whole.sampled)}

    is_broken = column.today.link and column.today.link.strength < CLEAR_LINK * floor + WEAK_LINK
    if is_broken and usual and median(each.strength for each in usual) > CLEAR_LINK * floor:
        partner = Counter(each.column for each in usual).most_common(1)[0][0]
        yield column.figures(
            "link", read, LINK_CHANGE, side=-1, unscale=lambda x: as_fraction(as_size(x) - floor), chance=0
        )


def order(column: ColumnHistory) -> Iterator[Figures]:
    """Watch the pairs of columns in which one is always the lower, as a day's low and high are."""
    settled = [each for each in column.columns[: column.settled] if each]

    def reader(always: int) -> Reader:
        exceptions = {x: sum(each.below.get(x) != always for each in settled) for x in column.today.below}
        others = [other for other, count in exceptions.items() if count <= len(settled) / 20]
        return lambda seen, whole: {
            x: (share_scale(abs(seen.below[x] - always)), whole.sampled) for x in others if x in seen.below
        }

    if settled and column.today.below:
        # Unrelated columns may cross by chance, so nearly all of their rows must change order.
        is_related = settled[-1].link and settled[-1].link.strength > CLOSE_LINK
        least = column.calmed(LARGE, REVERSAL) if is_related else REVERSAL
        yield column.figures("below", reader(0), least, side=1)
        yield column.figures("above", reader(1), least, side=1)


def entity_key(column: ColumnHistory) -> Iterator[Figures]:
    """Watch that the columns which name each row's entity still tell the rows apart."""
    profiles, usual = column.profiles, column.profiles[column.settled - 1]
    if (
        usual.entity_key[:1] == [column.today.name]
        and not profiles[-1].entity_key
        and usual.rows <= profiles[-1].rows <= profiles[-1].sampled
    ):
        label = ", ".join(usual.entity_key)
        yield column.figures(
            "key",
            lambda _, whole: {label: (not whole.entity_key, 1)},
            KEY_CHANGE,
            side=1,
            unscale=as_fraction,
            chance=0,
        )


def within_segments(column: ColumnHistory) -> Iterator[Figures]:
    """Watch the column in each segment, where a fault of one supplier or one region is not diluted."""

    def in_segments(seen: ColumnProfile, whole: Profile) -> Iterator[tuple[tuple[str, Any], int, InSegment]]:
        for segment, figures in zip(whole.segments, seen.by_segment, strict=False):
            if segment.column != seen.name:
                yield (segment.column, segment.value), segment.rows, figures

    def reader(count: Callable[[int, InSegment], tuple[int, int]]) -> Reader:
        def read(seen: ColumnProfile, whole: Profile) -> Reading:
            counts = ((label, *count(rows, each)) for label, rows, each in in_segments(seen, whole))
            return {label: (share_scale(n / of), of) for label, n, of in counts if of}

        return read

    def read_sizes(seen: ColumnProfile, whole: Profile) -> Reading:
        sized = ((label, each.size, each.present - each.zeros) for label, _, each in in_segments(seen, whole))
        return {label: (size, count) for label, size, count in sized if count >= FEWEST_SIZED}

    today = list(in_segments(column.today, column.profiles[-1]))
    is_calm = column.restlessness < RESTLESS  # if it is not, a segment's values say little
    for measure, count in _IN_SEGMENTS.items():
        if (is_calm or measure == "nulls") and any(
            count(rows, each)[0] > rows / 5 for _, rows, each in today
        ):
            yield column.figures(
                f"{measure} in segment", reader(count), VERY_LARGE, side=1, has_bursts=True, margin=MANY_PARTS
            )
    if today and is_calm and not column.holds_labels:
        yield column.figures(
            "size in segment",
            read_sizes,
            SEGMENT_SIZE_CHANGE,
            unscale=as_size,
            chance=0,
            has_bursts=True,
            margin=MANY_PARTS,
        )


def against_own_values(column: ColumnHistory) -> Iterator[Figures]:
    """Where the same entities recur, watch each one's value against its own past."""
    name, key = column.today.name, column.profiles[-1].entity_key
    if not column.today.by_entity or column.nears_zero:
        return
    cells = [
        {entity: x for entity, x in zip(whole.entities, seen.by_entity, strict=False) if x is not None}
        if seen and whole.entity_key == key
        else {}
        for whole, seen in zip(column.profiles, column.columns, strict=True)
    ]
    # This scale is logarithmic for all but small values, whose ratios mean little.
    if unit := median([abs(x) for each in cells[:-1:5] for x in each.values()] or [0]) / 3:
        yield Figures(
            name,
            "cell",
            lambda n: {entity: (asinh(x / unit), 1) for entity, x in cells[n].items()},
            CELL_CHANGE,
            unscale=lambda x: unit * sinh(max(min(x, 700), -700)),
            chance=0,
            has_bursts=True,
            margin=MANY_PARTS,
            lasting=CELL_LASTING,
        )


def copies(profiles: Sequence[Profile], time_column: str) -> Iterator[Figures]:
    """Watch the share of rows that repeat another row of their partition."""

    def read(n: int) -> Reading | None:
        count = profiles[n].copies
        return None if count is None else shares({ALL: count}, profiles[n].sampled)

    yield Figures(time_column, "copies", read, SMALL, side=1)


def repeats(profiles: Sequence[Profile], time_column: str) -> Iterator[Figures]:
    """Watch the largest share of a partition's rows that one earlier partition had too, apart from the times."""

    def closest(n: int) -> tuple[int, str]:
        sketch = set(profiles[n].sketch)
        return max((len(sketch.intersection(each.sketch)), each.partition) for each in profiles[:n])

    def read(n: int) -> Reading | None:
        hashes = len(profiles[n].sketch)
        return {ALL: (closest(n)[0] / hashes, hashes)} if n and hashes else None

    source = closest(len(profiles) - 1)[1]
    yield Figures(time_column, "repeats", read, REPEAT_CHANGE, 1, as_fraction, chance=0.25, examples=[source])
