"""Which figure shows a check's course over time, and what it was compared with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isfinite, nan

from cityflow_dq.checks import Check, FailingShare, SummaryMeasures, Volume
from cityflow_dq.checks.measures import Measure
from cityflow_dq.contract import Contract
from cityflow_dq.partitions import Partition
from cityflow_dq.report.facts import ATTENTION, CheckFacts, Facts, Point
from cityflow_dq.report.timeline import Timeline
from cityflow_dq.report.wording import clip
from cityflow_dq.results import Status

Points = list[Point | None]


@dataclass
class Trend:
    """Each list has an entry for each slot of the timeline. NaN stands for no value."""

    caption: str
    values: list[float]
    is_share: bool = False
    band: tuple[list[float], list[float]] | None = None  # the usual range
    limits: list[tuple[str, list[float]]] = field(default_factory=list)  # by the status beyond them
    marks: dict[int, Status] = field(default_factory=dict)  # the status of the slots that need attention
    words: tuple[str, str] = ("", "")  # that go before and after a value, to say what it measures
    sentences: list[str] | None = None  # to read instead of the values, if those are of different series


def group_trend(values: Mapping[Partition, float | None], measure: str, timeline: Timeline) -> Trend:
    """Give the trend of one measure in one group of a summary."""
    return Trend(
        "", [_plottable(values.get(each)) for each in timeline.slots], words=(f"{clip(measure)} ", "")
    )


def trend_of(check: CheckFacts, facts: Facts, contract: Contract, timeline: Timeline) -> Trend:
    declared, points = contract.all_checks.get(check.name), _along(timeline, check)
    if isinstance(declared, SummaryMeasures):
        trend = _relative(points, "The first or most unusual measure, against its expected value")
    elif isinstance(declared, Volume) and declared.by:
        trend = _relative(points, "The largest or most unusual segment, against its expected rows")
    elif isinstance(declared, FailingShare):
        trend = Trend(
            "Share of rows that fail",
            _field(points, "value"),
            True,
            _band(points),
            words=("", " of rows fail"),
        )
    elif isinstance(declared, Volume):
        trend = Trend("Rows", _field(points, "value"), False, _band(points), words=("", " rows"))
    elif check.latest.unit == "tables" and any(point and point.value is not None for point in points):
        trend = _measured(points, declared)
    else:
        trend = _failures(points, check.latest.unit)
        for other in facts.checks.values():
            watcher = contract.all_checks.get(other.name)
            if trend.is_share and isinstance(watcher, FailingShare) and watcher.check == check.name:
                trend.band = _band(_along(timeline, other))
    trend.marks = {
        slot: point.status for slot, point in enumerate(points) if point and point.status in ATTENTION
    }
    return trend


def _along(timeline: Timeline, check: CheckFacts) -> Points:
    return [check.points.get(partition) for partition in timeline.slots]


def _plottable(value: float | None) -> float:
    return value if value is not None and isfinite(value) and abs(value) < 1e300 else nan


def _field(points: Points, name: str) -> list[float]:
    return [_plottable(getattr(point, name)) if point else nan for point in points]


def _band(points: Points) -> tuple[list[float], list[float]]:
    return _field(points, "low"), _field(points, "high")


def _relative(points: Points, caption: str) -> Trend:
    """Plot each value against its expected one, since the partitions' results may be of different series."""
    expected = _field(points, "expected")
    values, low, high = (
        [_plottable(value / base) if base else nan for value, base in zip(figures, expected, strict=True)]
        for figures in (_field(points, "value"), *_band(points))
    )
    return Trend(
        caption, values, True, (low, high), sentences=[point.message if point else "" for point in points]
    )


def _measured(points: Points, check: Check | None) -> Trend:
    bounds = [getattr(check, side, None) for side in ("min", "max")]
    beyond = "warn" if check and check.thresholds[1] is None else "fail"
    limits = [(beyond, [_plottable(each)] * len(points)) for each in bounds if isinstance(each, int | float)]
    named = (check.kind, getattr(check, "column", None)) if isinstance(check, Measure) else ()
    measure = clip(" of ".join(str(each) for each in named if each) or "value")
    return Trend(f"Measured: {measure}", _field(points, "value"), limits=limits, words=(f"{measure} ", ""))


def _failures(points: Points, unit: str) -> Trend:
    judged = [
        point if point and point.evaluated and point.status != "not_evaluated" else None for point in points
    ]
    last = next(filter(None, reversed(judged)), None)
    thresholds = [last.warn_above, last.fail_above] if last else []
    is_count = any(isinstance(each, int) and each for each in thresholds)
    is_share = any(isinstance(each, str) for each in thresholds) or (unit == "rows" and not is_count)

    def scaled(point: Point | None, name: str) -> float:
        amount = getattr(point, name) if point else None
        if point is None or amount is None:
            return nan
        if isinstance(amount, str):
            return float(amount[:-1]) / 100 * (1 if is_share else point.evaluated)
        return float(amount / point.evaluated if is_share else amount)

    return Trend(
        f"Share of {unit} that fail" if is_share else f"Failing {unit}",
        [scaled(point, "failing") for point in judged],
        is_share,
        limits=[
            (status, [scaled(point, f"{status}_above") for point in judged]) for status in ("warn", "fail")
        ],
        words=("", f" of {unit} fail" if is_share else f" failing {unit}"),
    )
