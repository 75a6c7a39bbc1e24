"""The figures of one column. Each function takes one kind of them from the column's profiles.

To add a kind, write its function, list it in `columns._OF_A_COLUMN`, and give its sentence in `findings.WORDING`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from math import log, sqrt
from statistics import fmean, median

from cityflow_dq.engine.profile import ALL, FEW, ColumnProfile, Profile, Tally
from cityflow_dq.monitor.column_history import ColumnHistory, Reader, are_enough
from cityflow_dq.monitor.judge import WEEK, often
from cityflow_dq.monitor.series import (
    LARGE,
    MEDIUM,
    SIZE_CHANGE,
    SMALL,
    TINY,
    VERY_LARGE,
    Figures,
    Reading,
    Side,
    as_size,
    share_scale,
    shares,
)

NEAR_ZERO_CHANGE = log(10)  # the least change of size that is news where values come close to zero
DRIFT_CHANGE = log(1.25)
NEARLY_ALL = 0.95
SURELY_PRESENT = 12  # rows; a label that should have so many does not go missing by chance
STEADY = 1 / 3  # a label's count is steady if it varies by less than this part of its mean

# The shares that a profile tallies: the least change, the most that restlessness may raise it to, and the side.
_TALLIES: dict[str, tuple[float, float, Side]] = {
    "zeros": (SMALL, LARGE, 0),
    "negatives": (SMALL, 3, 0),
    "tail": (SMALL, VERY_LARGE, 1),
    "commonest": (MEDIUM, VERY_LARGE, 1),
    "precision": (LARGE, 3, 0),
    "empty_lists": (SMALL, SMALL, 1),
    "null_items": (SMALL, SMALL, 1),
    "items": (MEDIUM, MEDIUM, 1),
}


def nulls(column: ColumnHistory) -> Iterator[Figures]:
    least = VERY_LARGE if column.shares_restless_nulls else SMALL
    yield column.figures("nulls", lambda seen, whole: shares({ALL: seen.nulls}, whole.rows), least, side=1)


def placeholders(column: ColumnHistory) -> Iterator[Figures]:
    def read(seen: ColumnProfile, _: Profile) -> Reading | None:
        count = seen.placeholders
        return None if count is None else shares({ALL: count}, seen.tallies["commonest"].of)

    if column.today.placeholders:
        yield column.figures("placeholders", read, column.calmed(MEDIUM, LARGE), side=1)


def tallied_shares(column: ColumnHistory) -> Iterator[Figures]:
    for measure, (least, most, side) in _TALLIES.items():
        if measure in column.today.tallies:
            yield column.tallied(measure, column.calmed(least, most), side=side)


def spelling(column: ColumnHistory) -> Iterator[Figures]:
    """Watch the case, shapes, lengths and characters of text."""
    if "form" in column.today.tallies and column.spelling_matters:
        # The rows that share one free text are spelt alike, so together they say no more than one row does.
        rows_per_text = column.today.tallies["form"].of / max(column.today.distinct, 1)
        chance = 1 if column.holds_labels else sqrt(max(rows_per_text, 1))
        yield from (column.tallied(measure, SMALL, chance=chance) for measure in ("form", "year_first"))
        # A single value, such as a batch's name, may have other letters each time.
        for measure in ("shape", "length", "character") if column.today.distinct > 1 else ("shape",):
            yield column.tallied(measure, SMALL, side=1, chance=chance, has_bursts=True)


def sizes(column: ColumnHistory) -> Iterator[Figures]:
    """Watch the geometric mean of the magnitudes of numbers, and of the lengths of text and lists."""

    def reader(measure: str) -> Reader:
        def read(seen: ColumnProfile, whole: Profile) -> Reading | None:
            size = seen.sizes.get(measure)
            return {ALL: (size.mean, size.of)} if size and are_enough(size.of, whole) else None

        return read

    today, least = column.today, NEAR_ZERO_CHANGE if column.nears_zero else SIZE_CHANGE
    if "list_size" in today.sizes:
        yield column.figures(
            "list_size", reader("list_size"), least, unscale=lambda x: as_size(x) - 1, chance=0
        )
    if "size" not in today.sizes or (today.type != "integer" and not column.spelling_matters):
        return
    if today.type in ("integer", "number") and today.sizes["size"].deviation < least and today.distinct > FEW:
        # Values that lie close together and stay put, as latitudes do, need to move less.
        past = [size for each in column.columns[:-1] if each and (size := each.sizes.get("size"))]
        means = [each.mean for each in past] or [0]
        least = min(least, max(max(means) - min(means), *(each.deviation for each in past), 1e-6))
    yield column.figures("size", reader("size"), least, unscale=as_size, chance=0)


def slow_drift(column: ColumnHistory) -> Iterator[Figures]:
    """Watch for a typical size that was steady for weeks and has crept away since. It is told only once."""
    sizes = [size.mean for each in column.columns if each and (size := each.sizes.get("size"))]
    if len(sizes) < 6 * WEEK or column.today.type not in ("integer", "number"):
        return
    steady = [median(sizes[start : start + WEEK]) for start in range(0, 3 * WEEK, WEEK)]
    drift = median(sizes[-WEEK:]) - median(steady)
    if abs(drift) < DRIFT_CHANGE or max(steady) - min(steady) > DRIFT_CHANGE / 5:
        return
    if median(abs(b - a) for a, b in pairwise(sizes)) > DRIFT_CHANGE / 3:  # it is too noisy to tell
        return
    before = [abs(median(sizes[end - WEEK : end]) - median(steady)) for end in range(3 * WEEK, len(sizes))]
    if max(before) < DRIFT_CHANGE and before[-WEEK] > DRIFT_CHANGE / 3:  # it is new, and did not come at once
        last = len(column.columns) - 1
        yield Figures(
            column.today.name, "drift", lambda n: {ALL: (drift * (n == last), 1)}, SIZE_CHANGE, 0, as_size, 0
        )


def distinctness(column: ColumnHistory) -> Iterator[Figures]:
    """Watch a column whose values are nearly all different, as ids and exact times are. A bad join repeats them."""

    def read(seen: ColumnProfile, _: Profile) -> Reading | None:
        if tally := seen.tallies.get("distinct"):
            return shares(tally.counts, tally.of)
        return shares({ALL: seen.distinct}, seen.tallies["commonest"].of) if seen.distinct else None

    figures = column.figures("distinct", read, MEDIUM, side=-1)
    usual = [
        reading[ALL][0] for n in range(0, column.settled, WEEK) if ALL in (reading := figures.read(n) or {})
    ]
    if usual and median(usual) > share_scale(NEARLY_ALL):
        yield figures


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
        yield column.figures("hours", read, MEDIUM)


def common_values(column: ColumnHistory) -> Iterator[Figures]:
    """Watch each common value's share. A label that has lately arrived is left to `new_values`."""

    def among_known(n: int) -> Reading | None:
        tally = column.values[n]
        counts = {x: count for x, count in tally.counts.items() if x in column.known_values} if tally else {}
        return shares(counts, sum(counts.values()))

    if column.holds_labels:
        yield Figures(column.today.name, "value", among_known, MEDIUM, has_bursts=True)
    elif column.values[-1]:
        least = LARGE if column.today.type.startswith("number") else MEDIUM  # a price may change
        yield column.tallied("value", column.calmed(least, VERY_LARGE), side=1, has_bursts=True)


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
    # A short list with no rare label and no recent arrival is closed, and a single new row is news.
    is_closed = column.today.type.startswith("text") and min(seen.values()) >= SURELY_PRESENT
    is_closed &= 1 < len(seen) <= FEW and not any(each and each[0] for each in arrivals[start:-1])

    def read(n: int) -> Reading | None:
        found = arrivals[n] if n >= start else None
        return found and shares({ALL: found[0]}, found[1])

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
        its_shares = [count / each.of for count, each in zip(counts, settled, strict=True)]
        is_large = fmean(its_shares) * today.of >= SURELY_PRESENT and _variation(its_shares) < 2 * STEADY
        return fmean(its_shares) if is_large or _variation(counts) < STEADY else 0

    def read(n: int) -> Reading | None:
        tally = tallies[n]
        return tally and {
            ALL: (share_scale(sum(x for label, x in usual.items() if label not in tally.counts)), tally.of)
        }

    labels = settled[0].counts | settled[-1].counts
    if gone := [label for label in labels if label not in today.counts and usual_share(label)]:
        usual = {label: share for label in labels if (share := usual_share(label))}
        # One entity among hundreds is missed only where none has left before. Where labels often leave,
        # more must go than usually do from one partition to the next.
        left = [sum(n for x, n in a.counts.items() if x not in b.counts) / a.of for a, b in pairwise(settled)]
        least = max(share_scale(2 * often(left)), TINY if key and not any(left) else SMALL)
        yield Figures(column.today.name, "gone", read, least, side=1, chance=0, examples=gone)


def _variation(amounts: Sequence[float]) -> float:
    """Give the standard deviation as a part of the mean."""
    mean = fmean(amounts)
    return sqrt(fmean([(each - mean) ** 2 for each in amounts])) / mean
