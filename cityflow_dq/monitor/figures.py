"""The figures that `columns_as_usual` watches. Each function takes one kind of them from a column's profiles.

To add a kind, write its function, list it in `_OF_A_COLUMN`, and give its sentence in `findings.WORDING`.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from math import asinh, log, sinh, sqrt
from statistics import fmean, median, pstdev
from typing import Any

from cityflow_dq.engine.profile import ALL, FEW, ColumnProfile, InSegment, Profile, Tally
from cityflow_dq.monitor.column_history import RESTLESS, ColumnHistory
from cityflow_dq.monitor.judge import WEEK, often
from cityflow_dq.monitor.series import Figures, Reading, Side, as_size, share_scale

# The least changes that are news. On the scale of shares, 0.2 is from 0 to 1%, 5% to 10%, or 40% to 50%.
TINY, SMALL, MEDIUM, LARGE, VERY_LARGE = 0.05, 0.2, 0.3, 0.6, 1.0
SIZE_CHANGE, CELL_CHANGE, SEGMENT_SIZE_CHANGE, NEAR_ZERO_CHANGE = log(1.2), log(1.3), log(1.5), log(10)
LINK_CHANGE, REPEAT_CHANGE = log(1.6), 0.5
LINK_BY_CHANCE = 0.6  # over the root of the rows, the deviation of a link between unrelated columns
CELL_LASTING = 3  # one entity's new level, as after a correction or a share split, is soon usual
KEY_CHANGE = 0.6  # a key is there or not, which is 0 or 1
NEARLY_ALL = 0.95
RARE = 0.005  # a label with a smaller share is not watched by itself
SURELY_PRESENT = 12  # rows; a label that should have so many does not go missing by chance
FEWEST_SIZED = 50  # values in a segment, for its typical size to be watched
STEADY = 3  # a label's count is steady if its mean is this many standard deviations

# The shares that a profile tallies: the least change, the most that restlessness may raise it to, and the side.
_TALLIES: dict[str, tuple[float, float, Side]] = {
    "zeros": (SMALL, LARGE, 0),
    "negatives": (SMALL, 3, 0),
    "tail": (SMALL, VERY_LARGE, 1),
    "commonest": (MEDIUM, VERY_LARGE, 1),
    "precision": (LARGE, 3, 0),
    "empty_lists": (SMALL, SMALL, 1),
    "null_items": (SMALL, SMALL, 1),
    "year_first": (SMALL, SMALL, 0),
    "form": (SMALL, SMALL, 0),
}
_IN_SEGMENTS: dict[
    str, Callable[[int, InSegment], tuple[int, int]]
] = {  # each gives a count, and of how many
    "nulls": lambda rows, seen: (rows - seen.present, rows),
    "zeros": lambda _, seen: (seen.zeros, seen.present),
    "negatives": lambda _, seen: (seen.negatives, seen.present),
    "commonest": lambda _, seen: (seen.commonest, seen.present),
}


def _shares(counts: Mapping[str, float], rows: float, unlisted: int = 0) -> Reading | None:
    """Read the share of each label that is not rare."""
    if not rows:
        return None
    fewest = RARE * rows if len(counts) > FEW else 0
    reading: dict[Any, Any] = {x: (share_scale(n / rows), rows) for x, n in counts.items() if n > fewest}
    return reading | {None: (share_scale(max(unlisted, fewest / 2) / rows), rows)}


def _figures(
    column: ColumnHistory,
    measure: str,
    read: Callable[[ColumnProfile, Profile], Reading | None],
    least: float,
    **how: Any,
) -> Figures:
    """Make figures that each partition's own profile gives."""
    columns, profiles = column.columns, column.profiles
    return Figures(
        column.today.name,
        measure,
        lambda n: read(x, profiles[n]) if (x := columns[n]) else None,
        least,
        **how,
    )


def _tallied(column: ColumnHistory, measure: str, least: float, **how: Any) -> Figures:
    def read(seen: ColumnProfile, _: Profile) -> Reading | None:
        tally = seen.tallies.get(measure)
        return tally and _shares(tally.counts, tally.of, tally.unlisted)

    return _figures(column, measure, read, least, **how)


def _calmed(column: ColumnHistory, least: float, most: float) -> float:
    """Ask more of a share of a column whose values all move together, since such a move changes every share."""
    return max(least, min(2 * column.restlessness, most))


def nulls(column: ColumnHistory) -> Iterator[Figures]:
    yield _figures(column, "nulls", lambda seen, whole: _shares({ALL: seen.nulls}, whole.rows), SMALL, side=1)


def placeholders(column: ColumnHistory) -> Iterator[Figures]:
    def read(seen: ColumnProfile, _: Profile) -> Reading | None:
        return (
            None
            if seen.placeholders is None
            else _shares({ALL: seen.placeholders}, seen.tallies["commonest"].of)
        )

    if column.today.placeholders:
        yield _figures(column, "placeholders", read, _calmed(column, MEDIUM, LARGE), side=1)


def tallied_shares(column: ColumnHistory) -> Iterator[Figures]:
    for measure, (least, most, side) in _TALLIES.items():
        if measure in column.today.tallies:
            yield _tallied(column, measure, _calmed(column, least, most), side=side)


def spelling(column: ColumnHistory) -> Iterator[Figures]:
    """Watch the shapes, lengths and characters of text, and the lengths of lists."""
    measures = ["items"]
    if not column.holds_few_labels:  # those are watched by their values
        measures += ["shape", "length", "character"] if column.today.distinct > 1 else ["shape"]
    for measure in measures:
        if measure in column.today.tallies:
            yield _tallied(column, measure, SMALL, side=1, has_bursts=True)


def sizes(column: ColumnHistory) -> Iterator[Figures]:
    """Watch the geometric mean of the magnitudes of numbers, and of the lengths of text and lists."""

    def reader(measure: str) -> Callable[[ColumnProfile, Profile], Reading | None]:
        return lambda seen, _: (size := seen.sizes.get(measure)) and {ALL: (size.mean, size.of)}

    today, least = column.today, NEAR_ZERO_CHANGE if column.nears_zero else SIZE_CHANGE
    if "list_size" in today.sizes:
        yield _figures(
            column, "list_size", reader("list_size"), least, unscale=lambda x: as_size(x) - 1, chance=0
        )
    if "size" not in today.sizes or (column.holds_few_labels and today.type != "integer"):
        return
    if today.type in ("integer", "number") and today.sizes["size"].deviation < least and today.distinct > FEW:
        # Values that lie close together and stay put, as latitudes do, need to move less.
        past = [size for each in column.columns[:-1] if each and (size := each.sizes.get("size"))]
        means = [each.mean for each in past] or [0]
        least = min(least, max(max(means) - min(means), *(each.deviation for each in past), 1e-6))
    yield _figures(column, "size", reader("size"), least, unscale=as_size, chance=0)


def distinctness(column: ColumnHistory) -> Iterator[Figures]:
    """Watch a column whose values are nearly all different, as ids and exact times are. A bad join repeats them."""

    def read(seen: ColumnProfile, _: Profile) -> Reading | None:
        if tally := seen.tallies.get("distinct"):
            return _shares(tally.counts, tally.of)
        return _shares({ALL: seen.distinct}, seen.tallies["commonest"].of) if seen.distinct else None

    figures = _figures(column, "distinct", read, MEDIUM, side=-1)
    usual = [
        reading[ALL][0] for n in range(0, column.settled, WEEK) if ALL in (reading := figures.read(n) or {})
    ]
    if usual and median(usual) > share_scale(NEARLY_ALL):
        yield figures


def entity_key(column: ColumnHistory) -> Iterator[Figures]:
    """Watch that the columns which name each row's entity still tell the rows apart."""
    profiles, usual = column.profiles, column.profiles[column.settled - 1]
    if (
        usual.entity_key[:1] == [column.today.name]
        and not profiles[-1].entity_key
        and usual.rows <= profiles[-1].rows <= profiles[-1].sampled
    ):
        label = ", ".join(usual.entity_key)
        yield _figures(
            column,
            "key",
            lambda _, whole: {label: (not whole.entity_key, 1)},
            KEY_CHANGE,
            side=1,
            unscale=_as_fraction,
            chance=0,
        )


def hours(column: ColumnHistory) -> Iterator[Figures]:
    """Watch the share of rows in each stretch of three hours and of six."""

    def read(seen: ColumnProfile, _: Profile) -> Reading | None:
        if not (tally := seen.tallies.get("hours")):
            return None
        before = [0, *accumulate(tally.counts.get(str(hour), 0) for hour in range(24))]
        return {
            f"{first}-{first + span}": (
                share_scale((before[first + span] - before[first]) / tally.of),
                tally.of,
            )
            for span in (3, 6)
            for first in range(0, 25 - span, span // 3)
        }

    if "hours" in column.today.tallies:
        yield _figures(column, "hours", read, MEDIUM)


def common_values(column: ColumnHistory) -> Iterator[Figures]:
    """Watch each common value's share. A label that has lately arrived is left to `new_values`."""

    def among_known(n: int) -> Reading | None:
        tally = column.values[n]
        counts = {x: count for x, count in tally.counts.items() if x in column.known_values} if tally else {}
        return _shares(counts, sum(counts.values()))

    if column.holds_labels:
        yield Figures(column.today.name, "value", among_known, MEDIUM, has_bursts=True)
    elif column.values[-1]:
        least = LARGE if column.today.type.startswith("number") else MEDIUM  # a price may change
        yield _tallied(column, "value", _calmed(column, least, VERY_LARGE), side=1, has_bursts=True)


def new_values(column: ColumnHistory) -> Iterator[Figures]:
    """Watch the share of rows whose label no earlier partition had. So a new label is news only once."""
    *past, today = column.values
    if not (today and column.holds_labels and today.counts.keys() - column.known_values):
        return
    if not (
        new := [
            x
            for x in today.counts
            if x not in column.known_values and not any(each and x in each.counts for each in past)
        ]
    ):
        return
    seen, arrivals = Counter[str](), []
    for tally in column.values:
        arrivals.append(tally and (sum(n for x, n in tally.counts.items() if x not in seen), tally.of))
        seen.update(tally.counts if tally and tally is not today else ())
    start = len(arrivals) // 5  # before this, every value is new
    # Where no label is rare and none has arrived lately, the list is closed, and a single new row is news.
    is_closed = column.today.type.startswith("text") and min(seen.values()) >= SURELY_PRESENT
    is_closed &= not any(each and each[0] for each in arrivals[start:-1])

    def read(n: int) -> Reading | None:
        found = arrivals[n] if n >= start else None
        return found and _shares({ALL: found[0]}, found[1])

    least, chance = (1e-4, 0) if is_closed else (SMALL, 1)
    yield Figures(column.today.name, "new_values", read, least, side=1, chance=chance, examples=new)


def gone_values(column: ColumnHistory) -> Iterator[Figures]:
    """Watch the usual share of the labels, or the entities, that are always there and are now missing."""
    tallies, key = column.values, column.profiles[-1].entity_key
    if key[:1] == [column.today.name] and not column.holds_labels:
        lists = [each.entities if each.entity_key == key else [] for each in column.profiles]
        tallies = [Tally(len(each), dict.fromkeys(each, 1)) if each else None for each in lists]
    elif not column.holds_labels:
        return
    today, settled = tallies[-1], [each for each in tallies[: column.settled] if each]
    if not (today and len(settled) > 1) or today.unlisted:
        return

    def usual_share(label: str) -> float:
        """Give the share of a label whose absence would be news, or 0."""
        if sum(label not in each.counts for each in settled) > len(settled) / 20:
            return 0
        counts = [each.counts.get(label, 0) for each in settled]
        shares = [count / each.of for count, each in zip(counts, settled, strict=True)]
        is_large = fmean(shares) * today.of >= SURELY_PRESENT and fmean(shares) > STEADY / 2 * pstdev(shares)
        return fmean(shares) if is_large or fmean(counts) > STEADY * pstdev(counts) else 0

    def read(n: int) -> Reading | None:
        tally = tallies[n]
        return tally and {
            ALL: (share_scale(sum(x for label, x in usual.items() if label not in tally.counts)), tally.of)
        }

    labels = settled[0].counts | settled[-1].counts
    if gone := [label for label in labels if label not in today.counts and usual_share(label)]:
        usual = {label: share for label in labels if (share := usual_share(label))}
        # Where labels come and go, more must go than usually do from one partition to the next.
        churn = often(
            [sum(n for x, n in a.counts.items() if x not in b.counts) / a.of for a, b in pairwise(settled)]
        )
        least = max(share_scale(2 * churn), TINY if key else SMALL)
        yield Figures(column.today.name, "gone", read, least, side=1, chance=0, examples=gone)


def links(column: ColumnHistory) -> Iterator[Figures]:
    """Watch how closely the column goes with any other, which a shuffle or a bad join destroys."""
    usual = [each.link for each in column.columns[: column.settled] if each and each.link]
    floor = LINK_BY_CHANCE / sqrt(column.profiles[-1].sampled)

    def read(seen: ColumnProfile, whole: Profile) -> Reading | None:
        return seen.link and {partner: (log(seen.link.strength + floor), whole.sampled)}

    if column.today.link and usual and median(each.strength for each in usual) > STEADY * floor:
        partner = Counter(each.column for each in usual).most_common(1)[0][0]
        yield _figures(
            column,
            "link",
            read,
            LINK_CHANGE,
            side=-1,
            unscale=lambda x: _as_fraction(as_size(x) - floor),
            chance=0,
        )


def _as_fraction(value: float) -> float:
    return min(max(value, 0), 1)


def order(column: ColumnHistory) -> Iterator[Figures]:
    """Watch the pairs of columns in which one is always the lower, as a day's low and high are."""
    settled = [each.below for each in column.columns[: column.settled] if each]
    for other, share in column.today.below.items():
        for measure, always in (("below", 0), ("above", 1)):
            if (
                share != always
                and settled
                and sum(each.get(other) != always for each in settled) <= len(settled) / 20
            ):

                def read(
                    seen: ColumnProfile, whole: Profile, other: str = other, always: int = always
                ) -> Reading | None:
                    return (
                        {other: (share_scale(abs(seen.below[other] - always)), whole.sampled)}
                        if other in seen.below
                        else None
                    )

                yield _figures(column, measure, read, _calmed(column, LARGE, 2), side=1)


def within_segments(column: ColumnHistory) -> Iterator[Figures]:
    """Watch the column in each segment, where a fault of one supplier or one region is not diluted."""

    def in_segments(seen: ColumnProfile, whole: Profile) -> Iterator[tuple[tuple[str, Any], int, InSegment]]:
        for segment, figures in zip(whole.segments, seen.by_segment, strict=False):
            if segment.column != seen.name:
                yield (segment.column, segment.value), segment.rows, figures

    def reader(
        count: Callable[[int, InSegment], tuple[int, int]],
    ) -> Callable[[ColumnProfile, Profile], Reading]:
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
            yield _figures(
                column, f"{measure} in segment", reader(count), VERY_LARGE, side=1, has_bursts=True
            )
    if today and is_calm and not column.holds_labels:
        yield _figures(
            column,
            "size in segment",
            read_sizes,
            SEGMENT_SIZE_CHANGE,
            unscale=as_size,
            chance=0,
            has_bursts=True,
        )


def against_own_values(column: ColumnHistory) -> Iterator[Figures]:
    """Where the same entities recur, watch how they move together, and each one by itself."""
    name, key = column.today.name, column.profiles[-1].entity_key
    if not column.today.by_entity or column.nears_zero:
        return
    cells = [
        {entity: x for entity, x in zip(whole.entities, seen.by_entity, strict=False) if x is not None}
        if seen and whole.entity_key == key
        else {}
        for whole, seen in zip(column.profiles, column.columns, strict=True)
    ]
    # An index of the median entity's moves is not disturbed by entities that come and go.
    index: list[Reading | None] = []
    level, before = 0.0, dict[str, float]()
    for now in cells:
        ratios = [x / then for entity, x in now.items() if x > 0 and (then := before.get(entity, 0)) > 0]
        level, before = level + log(median(ratios or [1])), now if ratios or not before else before
        index.append({ALL: (level, 1)} if len(ratios) > len(now) / 2 else None)
    yield Figures(name, "level", index.__getitem__, SIZE_CHANGE, unscale=as_size, chance=0)
    # This scale is logarithmic for all but small values, whose ratios mean little.
    if unit := median([abs(x) for each in cells[:-1:5] for x in each.values()] or [0]) / 3:
        yield Figures(
            name, "cell", lambda n: {entity: (asinh(x / unit), 1) for entity, x in cells[n].items()}, CELL_CHANGE,
            unscale=lambda x: unit * sinh(max(min(x, 700), -700)), chance=0, has_bursts=True, lasting=CELL_LASTING,
        )  # fmt: skip


_OF_A_COLUMN = (
    nulls, placeholders, tallied_shares, spelling, sizes, distinctness, entity_key, hours, common_values, new_values,
    gone_values, links, order, within_segments, against_own_values,
)  # fmt: skip


def column_figures(profiles: Sequence[Profile], lasting: int) -> Iterator[Figures]:
    """Take every figure of every column of the last profile."""
    by_name = [{(each.name, each.type): each for each in profile.columns} for profile in profiles]
    settled = max(len(profiles) - 1 - lasting, 0)
    for key, today in by_name[-1].items():
        history = ColumnHistory(profiles, [each.get(key) for each in by_name], today, settled)
        for figures_of in (nulls,) if history.is_sparse or history.spells_the_date else _OF_A_COLUMN:
            yield from figures_of(history)


def copies(profiles: Sequence[Profile], time_column: str) -> Iterator[Figures]:
    """Watch the share of rows that repeat another row of their partition."""

    def read(n: int) -> Reading | None:
        count = profiles[n].copies
        return None if count is None else _shares({ALL: count}, profiles[n].sampled)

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
    yield Figures(
        time_column, "repeats", read, REPEAT_CHANGE, 1, _as_fraction, chance=0.25, examples=[source]
    )
