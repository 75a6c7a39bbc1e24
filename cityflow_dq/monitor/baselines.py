"""Judges a day's observations against earlier days. docs/baselines.md gives the method."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date
from math import ceil, floor, inf, isfinite, log10

from cityflow_dq.checks.history import FailingShare, HistoryCheck, Volume
from cityflow_dq.monitor.forecast import Target
from cityflow_dq.monitor.holidays import Occasion
from cityflow_dq.monitor.ranges import CountModel, Leeway, Range, measure_range, share_range
from cityflow_dq.monitor.seasons import precedent
from cityflow_dq.monitor.window import FEWEST_POINTS, Window
from cityflow_dq.results import Measurement, Observation, Observations

FEWEST_PACE_ROWS = 10
RARE_SEGMENT_SHARE = 0.02
NAMED_IN_MESSAGE = 3


def compare_with_history(
    check: HistoryCheck,
    day: date,
    today: Observations,
    past: Mapping[date, Observations],
    holidays: str | None,
    adopted: Collection[date] = (),
) -> Measurement:
    """Count the series that lie outside their usual range. With too little history none is evaluated."""
    window = Window(day, past, holidays, adopted)
    occasion = window.occasion
    unit, judge = _method(check)
    if window.shortfall:
        return Measurement(unit=unit, message=window.shortfall)
    history = _History(
        today=window.target,
        days={each.toordinal(): past[each] for each in window.days},
        occasion=occasion,
        idle_weekdays=set(range(7)) - {each.toordinal() % 7 for each in window.recent},
    )
    verdicts = [_with_memory(check, each, past, window) for each in judge(check, today, history)]
    if not verdicts:
        message = f"nothing to compare: it needs a value on this day and on {FEWEST_POINTS} earlier days"
        return Measurement(unit=unit, message=message)
    return _measurement(verdicts, unit, window.when, str(window))


@dataclass(frozen=True)
class _History:
    today: Target
    days: dict[int, Observations]  # by ordinal
    occasion: Occasion | None
    idle_weekdays: set[int]  # those that never have rows

    @property
    def leeway(self) -> Leeway:
        return Leeway.on(self.occasion)

    def counts(self, segment: str) -> CountModel:
        counts = {day: seen[segment].value if segment in seen else 0 for day, seen in self.days.items()}
        return CountModel.of(counts, self.today)

    def series(self, name: str) -> dict[int, Observation]:
        """The days on which it has a value, or none if they are too few."""
        found = {day: seen[name] for day, seen in self.days.items() if name in seen and _is_known(seen[name])}
        return found if len(found) >= FEWEST_POINTS else {}


def _is_known(seen: Observation) -> bool:
    return seen.rows > 0 and isfinite(seen.value)


@dataclass(frozen=True)
class _Verdict:
    """One series, judged."""

    name: str
    value: float
    usual: Range
    says: str  # today's value, in words
    write: Callable[[float], str]
    allowing: str = ""

    @property
    def is_unusual(self) -> bool:
        return not self.usual.low <= self.value <= self.usual.high

    @property
    def distance(self) -> float:
        """From the expected value, in widths of that side of the range."""
        width = (self.usual.low if self.value < self.usual.low else self.usual.high) - self.usual.expected
        return (self.value - self.usual.expected) / width if width else inf

    @property
    def figures(self) -> dict[str, float]:
        usual = self.usual
        figures = {"value": self.value, "expected": usual.expected}
        figures |= {"expected_min": usual.low, "expected_max": usual.high}
        return {name: float(f"{figure:.6g}") if figure % 1 else figure for name, figure in figures.items()}

    def __str__(self) -> str:
        low, high = self.write(self.usual.low), self.write(self.usual.high)
        return f"{self.says}; usually {low}" + (f" to {high}" if high != low else "")


def _with_memory(
    check: HistoryCheck, verdict: _Verdict, past: Mapping[date, Observations], window: Window
) -> _Verdict:
    """Stretch an unusual series' range as far as it went on like days, unless it has vanished."""

    def value_on(day: date) -> float | None:
        seen = past[day].get(verdict.name) if day in past else None
        if not (seen and _is_known(seen)):
            return None
        return seen.value / seen.rows if isinstance(check, FailingShare) else seen.value

    usual, side = verdict.usual, verdict.value - verdict.usual.expected
    if not (verdict.is_unusual and verdict.value):
        return verdict
    if not (like := precedent(window.day, window.holidays, value_on, side)):
        return verdict
    limit = usual.high if side > 0 else usual.low
    factor = like.value / like.level if min(like.value, like.level, usual.expected, limit) > 0 else None
    shift = usual.expected * (factor - 1) if factor else like.value - like.level
    if shift * side <= 0 or abs(shift) < abs(limit - usual.expected) / 2:
        return verdict
    limit = limit * factor if factor else limit + shift
    stretched = replace(usual, low=min(usual.low, limit), high=max(usual.high, limit))
    return replace(verdict, usual=stretched, allowing=f", allowing for what it was {like.when}")


_Judge = Callable[[HistoryCheck, Observations, _History], list[_Verdict]]


def _method(check: HistoryCheck) -> tuple[str, _Judge]:
    if isinstance(check, Volume):
        return ("segments", _judge_segments) if check.by else ("days", _judge_volume)
    return ("days", _judge_share) if isinstance(check, FailingShare) else ("measures", _judge_measures)


def _judge_volume(check: HistoryCheck, today: Observations, history: _History) -> list[_Verdict]:
    if history.today.day % 7 in history.idle_weekdays:
        model = CountModel.of(dict.fromkeys(history.days, 0), history.today)
    else:
        model = history.counts("")
    usual = model.range(history.leeway)
    if history.idle_weekdays and history.occasion and history.occasion.is_holiday:
        usual = replace(usual, low=0)
    return [_count_verdict("", today[""].value if today else 0, usual.times(check.tolerance))]


def _judge_segments(check: HistoryCheck, today: Observations, history: _History) -> list[_Verdict]:
    """A segment is unusual if neither its own past nor today's other segments account for it."""
    known = {segment for seen in history.days.values() for segment in seen}
    models = {segment: history.counts(segment) for segment in sorted(known | set(today))}
    rows = sum(seen.value for seen in today.values())
    expected_rows = sum(model.expected for model in models.values())
    verdicts = []
    for segment, model in sorted(models.items(), key=lambda item: -item[1].expected):
        count = today[segment].value if segment in today else 0
        usual = model.range(history.leeway, _pace(count, model.expected, rows, expected_rows))
        rare = RARE_SEGMENT_SHARE * expected_rows
        usual = replace(usual, high=max(usual.high, model.burst_ceiling(rare)))
        if model.expected <= rare and model.comes_and_goes:
            usual = replace(usual, low=0)
        verdict = _count_verdict(segment, count, usual.times(check.tolerance))
        label = f"{check.named_columns()[0]} {'is null' if segment == 'null' else f'= {_one_line(segment)}'}"
        verb = "has" if segment in known else "is new, with"
        verdicts.append(replace(verdict, says=f"{label} {verb} {verdict.says}"))
    return verdicts


def _pace(count: float, expected: float, rows: float, expected_rows: float) -> float:
    """How busy the day is against a usual one, told by the other segments if they are large enough."""
    if (others := expected_rows - expected) >= FEWEST_PACE_ROWS:
        return (rows - count) / others
    vanished = count == 0 and rows > 0
    return 1 if vanished or not expected_rows else rows / expected_rows


def _one_line(text: str) -> str:
    return text if text.isprintable() and text.strip() else repr(text)


def _count_verdict(name: str, count: float, usual: Range) -> _Verdict:
    whole = Range(round(usual.expected, 1), ceil(usual.low), floor(usual.high)).clipped()
    whole = replace(
        whole, low=min(whole.low, floor(whole.expected)), high=max(whole.high, ceil(whole.expected))
    )
    says = {0: "no rows", 1: "1 row"}.get(int(count), f"{count:,.0f} rows")
    return _Verdict(name, count, whole, says, "{:,.0f}".format)


def _judge_share(check: HistoryCheck, today: Observations, history: _History) -> list[_Verdict]:
    seen, past = today.get(""), history.series("")
    if not (seen and _is_known(seen) and past):
        return []
    usual = share_range(past, history.today, seen.rows, history.leeway).times(check.tolerance).clipped(1)
    share = seen.value / seen.rows
    says = f"{percent(share)} of rows fail ({seen.value:,.0f} of {seen.rows:,})"
    return [_Verdict("", share, usual, says, percent)]


def _judge_measures(check: HistoryCheck, today: Observations, history: _History) -> list[_Verdict]:
    verdicts = []
    for name, seen in today.items():
        if _is_known(seen) and (past := history.series(name)):
            usual = measure_range(past, history.today, seen.rows, history.leeway).times(check.tolerance)
            verdicts.append(_Verdict(name, seen.value, usual, f"{name} is {rounded(seen.value)}", rounded))
    return verdicts


def rounded(value: float, digits: int = 4) -> str:
    decimals = max(digits - 1 - floor(log10(abs(value))), 0) if value else 0
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def percent(share: float, digits: int = 3) -> str:
    return rounded(100 * share, digits) + "%"


def _measurement(verdicts: list[_Verdict], unit: str, when: str, compared_with: str) -> Measurement:
    unusual = sorted((each for each in verdicts if each.is_unusual), key=lambda each: -each.distance)
    first, *others = unusual or verdicts[:1]
    sentences = [f"{first} {when}{first.allowing}", *map(str, others[: NAMED_IN_MESSAGE - 1])]
    if len(unusual) > NAMED_IN_MESSAGE:
        sentences.append(f"Unusual too: {len(unusual) - NAMED_IN_MESSAGE:,} more")
    lead = f"all {len(verdicts):,} {unit} are as usual: " if len(verdicts) > 1 and not unusual else ""
    return Measurement(
        failing_rows=len(unusual),
        evaluated_rows=len(verdicts),
        unit=unit,
        message=lead + ". ".join(sentences),
        value=first.value,
        expected=first.usual.expected,
        expected_min=first.usual.low,
        expected_max=first.usual.high,
        compared_with=compared_with,
        sample=[] if unit == "days" else [{"segment": each.name, **each.figures} for each in unusual],
    )
