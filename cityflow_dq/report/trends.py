"""Which figure shows a check's course over the days, and what it was held to."""

from dataclasses import dataclass, field
from math import isfinite, nan

from cityflow_dq.checks import Check, FailingShare, SummaryMeasures, Volume
from cityflow_dq.contract import Contract
from cityflow_dq.report.facts import ATTENTION, CheckFacts, Facts, Point
from cityflow_dq.report.timeline import Timeline

Points = list[Point | None]


@dataclass
class Trend:
    """Each list has an entry for each slot of the timeline; NaN is no value."""

    caption: str
    values: list[float]
    is_share: bool = False
    band: tuple[list[float], list[float]] | None = None
    limits: list[tuple[str, list[float]]] = field(default_factory=list)  # by the status beyond them
    marks: dict[int, str] = field(default_factory=dict)  # the status of the slots that need attention


def trend_of(check: CheckFacts, facts: Facts, contract: Contract, timeline: Timeline) -> Trend:
    declared, points = contract.all_checks.get(check.name), _along(timeline, check)
    if isinstance(declared, SummaryMeasures):
        trend = _relative(points, "The first or most unusual measure, against its expected value")
    elif isinstance(declared, Volume) and declared.by:
        trend = _relative(points, "The largest or most unusual segment, against its expected rows")
    elif isinstance(declared, FailingShare):
        trend = Trend("Share of rows that fail", _field(points, "value"), True, _band(points))
    elif isinstance(declared, Volume):
        trend = Trend("Rows", _field(points, "value"), False, _band(points))
    elif check.latest.unit == "tables" and any(point and point.value is not None for point in points):
        trend = _measured(points, declared)
    else:
        trend = _failures(points, check.latest.unit)
        for other in facts.checks:
            watcher = contract.checks.get(other.name)
            if trend.is_share and isinstance(watcher, FailingShare) and watcher.check == check.name:
                trend.band = _band(_along(timeline, other))
    trend.marks = {
        slot: point.status for slot, point in enumerate(points) if point and point.status in ATTENTION
    }
    return trend


def _along(timeline: Timeline, check: CheckFacts) -> Points:
    return [check.points.get(day) for day in timeline.slots]


def plottable(value: float | None) -> float:
    return value if value is not None and isfinite(value) and abs(value) < 1e300 else nan


def _field(points: Points, name: str) -> list[float]:
    return [plottable(getattr(point, name)) if point else nan for point in points]


def _band(points: Points) -> tuple[list[float], list[float]]:
    return _field(points, "low"), _field(points, "high")


def _relative(points: Points, caption: str) -> Trend:
    """Plot each value against its expected one, since the days' results may be of different series."""
    expected = _field(points, "expected")
    values, low, high = (
        [plottable(value / base) if base else nan for value, base in zip(figures, expected, strict=True)]
        for figures in (_field(points, "value"), *_band(points))
    )
    return Trend(caption, values, True, (low, high))


def _measured(points: Points, check: Check | None) -> Trend:
    bounds = [getattr(check, side, None) for side in ("min", "max")]
    beyond = "warn" if check and check.thresholds[1] is None else "fail"
    limits = [(beyond, [plottable(each)] * len(points)) for each in bounds if isinstance(each, int | float)]
    return Trend("Measured value", _field(points, "value"), limits=limits)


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
    )
