"""Measure the checks that watch observations: volumes, failing shares and a summary's measures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import ceil, floor, inf, isfinite, log
from statistics import median

from cityflow_dq.checks.history import HistoryCheck, SummaryMeasures, Volume
from cityflow_dq.monitor.judge import FEWEST_POINTS, RECURRING, WEEK, medians
from cityflow_dq.monitor.series import Figures, Judged, Reading, as_size, judge_all, share_scale
from cityflow_dq.monitor.window import Window
from cityflow_dq.monitor.wording import percent, rounded
from cityflow_dq.privacy import codes_among
from cityflow_dq.quotes import quote, quote_figure
from cityflow_dq.results import Measurement, Observation, Observations

# However steady a series has been, a smaller change than these is not news.
LEAST_VOLUME_CHANGE = log(1.25)
LEAST_MEASURE_CHANGE = 0.15
LEAST_SHARE_FACTOR = 1.4
NEGLIGIBLE_SHARE, NEGLIGIBLE_ROWS = 0.0001, 3

COUNT_OFFSET = 10  # log(count + this) is linear for small counts and relative for large ones
CHANCE_ROWS = 3  # chance moves even a count of none as far as it moves a count of so many
RECURRING_VOLUMES = 7  # incidents that make a pattern; a few storms must not hide the next lost half of a day
FEW_ROWS, RECURRING_IN_FEW_ROWS = 100, 3  # one wild row moves a mean of few, so a pattern is believed sooner
MINOR_SEGMENT, RETURNS = 0.02, 3  # a segment below this share that has come back so often may come and go
HOLIDAY_FALL = 2.0  # how much wider a holiday's range of volumes is below
# A range that lets a volume fall further than this would hide a lost half, so only a part of it is allowed.
DEEP_FALL, DEEP_FALL_ALLOWED = log(1 / 0.6), 0.8
SHARE_FALL_MARGIN = 3  # fewer failures are news only when they all but vanish
FEWEST_PACE_ROWS = 10  # in the other segments, for them to show how busy a partition is
NAMED_IN_MESSAGE = 3


@dataclass(frozen=True)
class _Range:
    """One series' value and usual range, as a person reads them."""

    name: str
    value: float
    expected: float
    low: float
    high: float
    says: str  # the value in words
    write: Callable[[float], str]
    allowing: str

    @classmethod
    def of(cls, judged: Judged, says: str, write: Callable[[float], str]) -> "_Range":
        verdict = judged.verdict
        numbers = map(judged.kind.unscale, (verdict.value, verdict.expected, verdict.low, verdict.high))
        value, expected, low, high = (float(f"{each:.12g}") for each in numbers)
        return cls(judged.label, value, expected, low, high, says, write, judged.allowing)

    @property
    def is_unusual(self) -> bool:
        return not self.low <= self.value <= self.high

    @property
    def distance(self) -> float:
        """Measure how far the value is from the expected one, in widths of that side of the range."""
        width = (self.low if self.value < self.low else self.high) - self.expected
        return (self.value - self.expected) / width if width else inf

    @property
    def numbers(self) -> dict[str, float]:
        numbers = {
            "value": self.value,
            "expected": self.expected,
            "expected_min": self.low,
            "expected_max": self.high,
        }
        return {name: float(f"{each:.6g}") if each % 1 else each for name, each in numbers.items()}

    def __str__(self) -> str:
        low, high = self.write(self.low), self.write(self.high)
        return f"{self.says}; usually {low}" + (f" to {high}" if high != low else "")


def compare_observations(
    check: HistoryCheck, today: Observations, window: Window[Observations]
) -> Measurement:
    """Count the series that lie outside their usual range. With too little history none is evaluated."""
    by = check.by if isinstance(check, Volume) else None
    unit = (
        "measures" if isinstance(check, SummaryMeasures) else "segments" if by else f"{window.grain.length}s"
    )
    if window.shortfall:
        return Measurement(unit=unit, message=window.shortfall)
    judge = partial(judge_all, window, today, tolerance=check.tolerance)
    codes = codes_among(by, {name: int(seen.value) for name, seen in today.items()}) if by else set()
    if isinstance(check, Volume):
        judged = judge(partial(_counts, window=window, is_total=not by))
        counts = [_whole_numbers(x if by or window.occasion else _limit_fall(x)) for x in judged]
        ranges = _segment_ranges(by, counts, window, codes) if by else _volume_ranges(counts, window)
    elif isinstance(check, SummaryMeasures):
        ranges = [_measure_range(each) for each in judge(_measures)]
    else:
        ranges = [_share_range(each, today[""].value) for each in judge(_shares)]
    if not ranges:
        earlier = f"{FEWEST_POINTS} earlier {window.grain.length}s"
        return Measurement(unit=unit, message=f"nothing to compare: it needs a value now and in {earlier}")
    unusual = sorted((each for each in ranges if each.is_unusual), key=lambda each: -each.distance)
    first, *others = unusual or ranges[:1]
    sentences = [f"{first} {window.when}{first.allowing}", *map(str, others[: NAMED_IN_MESSAGE - 1])]
    if len(unusual) > NAMED_IN_MESSAGE:
        sentences.append(f"Unusual too: {len(unusual) - NAMED_IN_MESSAGE:,} more")
    lead = f"all {len(ranges):,} {unit} are as usual: " if len(ranges) > 1 and not unusual else ""
    return Measurement(
        failing_rows=len(unusual),
        evaluated_rows=len(ranges),
        unit=unit,
        message=lead + ". ".join(sentences),
        compared_with=str(window),
        sample=[
            {"segment": each.name, **each.numbers} for each in unusual if unit in ("segments", "measures")
        ],
        codes={by: sorted(codes)} if by and codes and unusual else {},
    ).model_copy(update=first.numbers)


def _counts(
    partitions: Sequence[Observations], window: Window[Observations], is_total: bool
) -> Iterator[Figures]:
    weekdays = (
        [day % WEEK for day, _ in window.dates]
        if len(partitions) == len(window.dates)
        else [0] * len(partitions)
    )
    readings: list[dict[str, tuple[float, float]]] = [{} for _ in partitions]
    for name in [""] if is_total else sorted({name for each in partitions for name in each}):
        counts = [COUNT_OFFSET + (each[name].value if name in each else 0) for each in partitions]
        # Chance depends on the count that is usual for the weekday, and not on the count that came.
        usual = medians(zip(weekdays, counts[:-1], strict=False))
        for reading, weekday, count in zip(readings, weekdays, counts, strict=True):
            level = usual.get(weekday, count)
            # The offset damps chance as more rows would.
            reading[name] = log(count), level**2 / (level - COUNT_OFFSET + CHANCE_ROWS)
    yield Figures(
        "",
        "rows",
        readings.__getitem__,
        LEAST_VOLUME_CHANGE,
        unscale=_as_count,
        holiday_fall=HOLIDAY_FALL,
        recurring=RECURRING_VOLUMES,
    )


def _as_count(value: float) -> float:
    return max(round(as_size(value) - COUNT_OFFSET, 4), 0)


def _limit_fall(judged: Judged) -> Judged:
    """Raise the low end of a restless volume's range, unless a precedent has set it."""
    fall = judged.verdict.expected - judged.verdict.low
    if fall <= DEEP_FALL or judged.allowing:
        return judged
    low = judged.verdict.expected - max(DEEP_FALL, DEEP_FALL_ALLOWED * fall)
    return replace(judged, verdict=replace(judged.verdict, low=low))


def _whole_numbers(judged: Judged) -> _Range:
    found = _Range.of(judged, "", "{:,.0f}".format)
    count, expected = round(found.value), round(found.expected, 1)
    low, high = min(ceil(found.low), floor(expected)), max(floor(found.high), ceil(expected))
    says = {0: "no rows", 1: "1 row"}.get(count, f"{count:,} rows")
    return replace(found, value=count, expected=expected, low=low, high=high, says=says)


def _volume_ranges(counts: list[_Range], window: Window[Observations]) -> list[_Range]:
    """Allow for a business that is closed on some weekdays. It may be closed on a holiday too."""
    is_holiday = window.occasion and window.occasion.is_holiday
    if window.day.weekday() in window.idle_weekdays:
        return [
            replace(each, expected=0, low=0, high=each.high if each.allowing else COUNT_OFFSET)
            for each in counts
        ]
    return [replace(each, low=0) for each in counts] if is_holiday and window.idle_weekdays else counts


def _segment_ranges(
    by: str, counts: list[_Range], window: Window[Observations], codes: set[str]
) -> list[_Range]:
    """Allow each segment to be as much busier or quieter as the other segments are, which `volume` reports."""
    rows, expected_rows = sum(each.value for each in counts), sum(each.expected for each in counts)
    ranges = []
    for each in sorted(counts, key=lambda each: -each.expected):
        if (others := expected_rows - each.expected) >= FEWEST_PACE_ROWS:
            pace = (rows - each.value) / others
        else:
            pace = rows / expected_rows if expected_rows and (each.value or not rows) else 1
        low = min(each.low, max(floor((each.low + COUNT_OFFSET / 2) * pace - COUNT_OFFSET / 2), 0))
        text = each.name if each.name.isprintable() and each.name.strip() else repr(each.name)
        is_shareable = each.name in codes or each.name.lstrip("-").isdigit()
        label = (
            f"{by} is null" if each.name == "null" else f"{by} = {quote(text, by, shareable=is_shareable)}"
        )
        is_new = not any(each.name in seen for seen in window.past.values())
        says = f"{label} {'is new, with' if is_new else 'has'} {each.says}"
        high = max(each.high, ceil(each.high * pace))
        if most := _most_of_a_visitor(each.name, window, expected_rows):
            low, high = 0, max(high, 2 * most)
        ranges.append(replace(each, low=low, high=high, says=says))
    return ranges


def _most_of_a_visitor(name: str, window: Window[Observations], rows: float) -> float:
    """Give the largest count of a minor segment that comes and goes, or 0 for any other segment."""
    counts = [seen[name].value if name in seen else 0 for seen in window.past.values()]
    returns = sum(bool(now) and not before for before, now in pairwise(counts))
    is_minor = returns >= RETURNS and median(filter(None, counts)) < MINOR_SEGMENT * rows
    return max(counts) if is_minor else 0


def _known(partitions: Sequence[Observations], name: str) -> list[Observation | None]:
    found = [each.get(name) for each in partitions]
    return [each if each and each.rows > 0 and isfinite(each.value) else None for each in found]


def _shares(partitions: Sequence[Observations]) -> Iterator[Figures]:
    known = _known(partitions, "")
    usual = median([each.value / each.rows for each in known if each] or [0])
    usual = max(min(usual, 1 - usual), 0)
    negligible = NEGLIGIBLE_SHARE + (NEGLIGIBLE_ROWS / known[-1].rows if known[-1] else 0)
    least = share_scale(usual * LEAST_SHARE_FACTOR + negligible) - share_scale(usual)
    readings: list[Reading] = [
        {"": (share_scale(each.value / each.rows), each.rows)} if each else {} for each in known
    ]
    yield Figures("", "share", readings.__getitem__, least)


def _share_range(judged: Judged, failing: float) -> _Range:
    found = _Range.of(judged, "", percent)
    low = found.expected * (found.low / found.expected) ** SHARE_FALL_MARGIN if found.expected else 0
    says = f"{percent(found.value)} of rows fail ({failing:,.0f} of {judged.rows:,})"
    return replace(found, low=low if low * judged.rows >= 1 else 0, says=says)


def _measure_range(judged: Judged) -> _Range:
    def write(figure: float) -> str:
        return quote_figure(rounded(figure), judged.label)

    return _Range.of(judged, f"{judged.label} is {write(judged.verdict.value)}", write)


def _measures(partitions: Sequence[Observations]) -> Iterator[Figures]:
    for name in partitions[-1]:
        known = _known(partitions, name)
        least = LEAST_MEASURE_CHANGE * abs(median([each.value for each in known if each] or [0]))
        is_small = median([each.rows for each in known if each] or [0]) < FEW_ROWS
        recurring = RECURRING_IN_FEW_ROWS if is_small else RECURRING
        readings: list[Reading] = [{name: (each.value, each.rows)} if each else {} for each in known]
        yield Figures(
            name, "measure", readings.__getitem__, least, unscale=float, chance=0, recurring=recurring
        )
