"""Figures over time: what they are, and how the few that have moved are put before the judge."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import asin, exp, hypot, log, pi, sin, sqrt
from statistics import median
from typing import Any, Literal, NamedTuple

from cityflow_dq.engine.profile import FEW
from cityflow_dq.monitor.judge import (
    CHANCE_MARGIN,
    FEWEST_POINTS,
    HOLIDAY_MARGIN,
    RECURRING,
    WEEK,
    Judge,
    Point,
    Verdict,
    often,
)
from cityflow_dq.monitor.window import Seen, Window

Side = Literal[-1, 0, 1]  # only a fall is news, either way is, or only a rise is
# One partition's figures of one kind: by label, a value on the judge's scale and the rows behind it.
# The label None stands for every label that is not listed.
Reading = Mapping[Any, tuple[float, float]]

# Least changes of a share that are news. On the scale of shares, 0.2 is from 0 to 1%, 5% to 10%, or 40% to 50%.
TINY, SMALL, MEDIUM, LARGE, VERY_LARGE = 0.05, 0.2, 0.3, 0.6, 1.0
SIZE_CHANGE = log(1.2)
RARE = 0.005  # among many labels, one with a smaller share is not watched by itself
MOST_JUDGED = 4  # of the figures of one kind, the most suspect are judged in full
BURST_MARGIN = 2.0  # times the largest jump that some figure of the kind makes in one partition in ten
SIFTING_MARGIN = 0.7  # of the narrowest range that the judge could give; a smaller move is not judged
_LARGEST_LOG = 700  # that a float can hold, roughly


def share_scale(share: float) -> float:
    """Put a share on the arcsine scale, where chance moves a small share as far as a large one."""
    return 2 * asin(sqrt(share)) if share < 1 else pi


def as_share(value: float) -> float:
    return sin(min(max(value, 0), pi) / 2) ** 2


def as_fraction(value: float) -> float:
    return min(max(value, 0), 1)


def as_size(value: float) -> float:
    return exp(min(value, _LARGEST_LOG))


def shares(counts: Mapping[str, float], rows: float, unlisted: int = 0) -> Reading | None:
    """Read the share of each label that is not rare."""
    if not rows:
        return None
    fewest = RARE * rows if len(counts) > FEW else 0
    reading: dict[Any, Any] = {x: (share_scale(n / rows), rows) for x, n in counts.items() if n > fewest}
    return reading | {None: (share_scale(max(unlisted, fewest / 2) / rows), rows)}


class Figures(NamedTuple):
    """The figures of one kind, such as the share of each value of a column, over a history."""

    column: str
    measure: str
    read: Callable[[int], Reading | None]  # gives them for a partition, by its place; the last is judged
    least: float  # the least change that is news
    side: Side = 0
    unscale: Callable[[float], float] = as_share  # turns a value back into what a person would measure
    chance: float = 1  # as for the judge
    has_bursts: bool = False  # a jump is news only if it outdoes those that the other labels often make
    holiday_fall: float = HOLIDAY_MARGIN  # as for the judge
    recurring: int = RECURRING  # as for the judge
    margin: float = 1  # multiplies the range
    lasting: int | None = None  # if a change is usual sooner than the window says
    examples: Sequence[str] = ()  # the row values that a finding should name


@dataclass(frozen=True)
class Judged:
    """One figure of the partition, with its verdict."""

    kind: Figures
    label: Any
    verdict: Verdict
    rows: int
    allowing: str = ""  # the precedent that widened its range

    @property
    def strength(self) -> float:
        """Say how unusual it is. Above 1 is outside the range."""
        return self.verdict.score * self.kind.side if self.kind.side else abs(self.verdict.score)

    @property
    def column(self) -> str:
        return self.kind.column

    @property
    def measure(self) -> str:
        return self.kind.measure.removesuffix(" in segment")

    @property
    def has_fallen(self) -> bool:
        return self.verdict.value < self.verdict.expected

    @property
    def segment(self) -> tuple[str, Any] | None:
        """Give the column and the value of the segment within which it is measured, if it is."""
        return self.label if isinstance(self.label, tuple) else None


FiguresOf = Callable[[list[Seen]], Iterable[Figures]]


def judge_all(
    window: Window[Seen], today: Seen, figures_of: FiguresOf[Seen], tolerance: float
) -> list[Judged]:
    """Judge every figure that `figures_of` takes from the window's partitions and today's."""
    judged = []
    for kind in figures_of([*window.past.values(), today]):
        readings = [kind.read(n) for n in range(len(window.past) + 1)]
        for label in filter(lambda each: each is not None, readings[-1] or ()):
            if points := _points(readings, label, window):
                judged.append(_judged(kind, label, points, window, tolerance, is_lone=True))
    return _with_precedents(judged, window, today, figures_of)


def find_unusual(
    window: Window[Seen], today: Seen, figures_of: FiguresOf[Seen], tolerance: float
) -> list[Judged]:
    """Find the unusual figures among hundreds. Two quick tests spare the judge most of the others."""
    last, judged = len(window.past), []
    # A change that is still news shows against all the partitions of at least one of these groups.
    lasting = window.spans.lasting
    backs = [(1, WEEK), (lasting + 1, lasting + 4), *([(1,)] * any(adopted for _, adopted in window.dates))]
    references = [[max(last - back, 0) for back in group] for group in backs]
    for kind in figures_of([*window.past.values(), today]):
        if not (moves := dict(_moves(kind, last, references, tolerance))):
            continue
        readings = [kind.read(n) for n in range(last + 1)]
        if kind.has_bursts:
            kind = kind._replace(least=max(kind.least, BURST_MARGIN * _usual_burst(readings[:-1])))
        suspects: list[Judged] = []
        for label in sorted(moves, key=lambda each: -moves[each]):
            if len(suspects) < MOST_JUDGED and moves[label] > SIFTING_MARGIN * tolerance * kind.least:
                points = _points(readings, label, window)
                if points and moves[label] > SIFTING_MARGIN * tolerance * hypot(
                    kind.least, 3 * _usual_step(points)
                ):
                    suspects.append(_judged(kind, label, points, window, tolerance))
        judged += suspects
    return [each for each in _with_precedents(judged, window, today, figures_of) if each.strength > 1]


def _moves(
    kind: Figures, last: int, references: list[list[int]], tolerance: float
) -> Iterator[tuple[Any, float]]:
    """List the labels that are far from their values in a group of reference partitions, and how far."""
    if not (today := kind.read(last)) or (kind.side > 0 and today.keys() == {None}):
        return
    groups = [[reading for n in group if (reading := kind.read(n))] for group in references]
    vanished = [
        label for group in groups for each in group for label in each if None in today and kind.side <= 0
    ]
    for label in dict.fromkeys([*today, *vanished]):
        value, rows = today.get(label) or today[None]
        move = 0.0
        for group in groups if label is not None else ():
            changes = [value - then[0] for each in group if (then := each.get(label) or each.get(None))]
            move = max(move, min([kind.side * x if kind.side else abs(x) for x in changes] or [0]))
        if move > SIFTING_MARGIN * tolerance * hypot(
            kind.least, CHANCE_MARGIN / 2 * kind.chance / sqrt(rows)
        ):
            yield label, move


def _usual_step(points: Sequence[Point]) -> float:
    """Measure how far a series typically moves in a day, or in a week if that is less."""
    values = [each.value for each in points[:-1]]
    return min(median(abs(b - a) for a, b in zip(values, values[lag:], strict=False)) for lag in (1, WEEK))


def _usual_burst(readings: Sequence[Reading | None]) -> float:
    """Measure the largest jump that some label often makes, as where rows come in clumps."""
    known, jumps = [each for each in readings if each], []
    for week_before, before, now in zip(known, known[WEEK - 1 :], known[WEEK:], strict=False):
        largest, absent, absent_a_week_before = 0.0, before.get(None), week_before.get(None)
        for label, (value, _) in now.items():
            if (then := before.get(label, absent)) and abs(value - then[0]) > largest:
                earlier = week_before.get(label, absent_a_week_before) or then
                largest = max(largest, min(abs(value - then[0]), abs(value - earlier[0])))
        jumps.append(largest)
    return often(jumps)


def _points(readings: Sequence[Reading | None], label: Any, window: Window[Seen]) -> list[Point]:
    """Give a label's series, or nothing if it is too short or has no value today."""
    found = [(each.get(label) or each.get(None)) if each else None for each in readings]
    points = [Point(each[0], each[1], *date) for each, date in zip(found, window.dates, strict=True) if each]
    return points if found[-1] and len(points) > FEWEST_POINTS else []


def _judged(
    kind: Figures,
    label: Any,
    points: Sequence[Point],
    window: Window[Seen],
    tolerance: float,
    *,
    is_lone: bool = False,
) -> Judged:
    lasting = min(kind.lasting or window.spans.lasting, window.spans.lasting)
    judge = Judge(
        kind.least,
        kind.chance,
        tolerance * kind.margin,
        lasting,
        is_lone,
        window.reach,
        kind.holiday_fall,
        kind.recurring,
    )
    return Judged(kind, label, judge.verdict(points), round(points[-1].rows))


def _with_precedents(
    judged: list[Judged], window: Window[Seen], today: Seen, figures_of: FiguresOf[Seen]
) -> list[Judged]:
    """Widen each unusual figure's range by as much as it moved in like partitions of earlier months and years."""
    if not (any(each.strength > 1 for each in judged) and window.remembered):
        return judged
    kinds = {(each.column, each.measure): each for each in figures_of([*window.remembered.values(), today])}

    def widened(each: Judged) -> Judged:
        verdict, side, kind = each.verdict, -1 if each.has_fallen else 1, kinds.get(each.kind[:2])
        if not kind or each.strength <= 1 or kind.unscale(verdict.value) == 0:  # vanishing is never allowed
            return each
        readings = {partition: kind.read(n) or {} for n, partition in enumerate(window.remembered)}
        values = {
            key: x[0] for key, seen in readings.items() if (x := seen.get(each.label) or seen.get(None))
        }
        width = verdict.expected - verdict.low if each.has_fallen else verdict.high - verdict.expected
        like = window.precedent(values, side)
        if not like or side * like.change < width / 2:
            return each
        end = verdict.expected + like.change + side * width  # the move counts, as the level may differ now
        verdict = replace(verdict, low=end) if each.has_fallen else replace(verdict, high=end)
        return replace(each, verdict=verdict, allowing=f", allowing for what it was {like.when}")

    return list(map(widened, judged))
