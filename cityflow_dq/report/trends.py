"""Choose what to plot for a check: its values over time, its usual range and its limits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import nan

from cityflow_dq.checks import Check, FailingShare, SummaryMeasures, Volume
from cityflow_dq.checks.measures import Measure
from cityflow_dq.contract import Contract
from cityflow_dq.partitions import Partition
from cityflow_dq.report.facts import ATTENTION, CheckFacts, DatasetFacts, ResultFacts
from cityflow_dq.report.timeline import Timeline
from cityflow_dq.report.wording import clip
from cityflow_dq.results import Status

Results = list[ResultFacts | None]


@dataclass
class Trend:
    """Each list has an entry for each slot of the timeline. NaN stands for no value."""

    caption: str
    values: list[float]
    is_share: bool = False
    band: tuple[list[float], list[float]] | None = None  # the usual range
    limits: list[tuple[str, list[float]]] = field(default_factory=list)  # each with the status beyond it
    marks: dict[int, Status] = field(default_factory=dict)  # the status of the slots that need attention
    before: str = ""  # a tooltip's words before the value, such as "mean of price "
    after: str = ""  # and its words after the value, such as " rows"
    sentences: list[str] | None = None  # tooltips to show instead, if the values are of different series


def group_trend(values: Mapping[Partition, float | None], measure: str, timeline: Timeline) -> Trend:
    """Give the trend of one measure in one group of a summary."""
    return Trend("", [_plottable(values.get(each)) for each in timeline.slots], before=f"{clip(measure)} ")


def trend_of(check: CheckFacts, facts: DatasetFacts, contract: Contract, timeline: Timeline) -> Trend:
    declared, results = contract.all_checks.get(check.name), _along(timeline, check)
    values = _field(results, "value")
    if isinstance(declared, SummaryMeasures):
        trend = _relative(results, "The first or most unusual measure, against its expected value")
    elif isinstance(declared, Volume) and declared.by:
        trend = _relative(results, "The largest or most unusual segment, against its expected rows")
    elif isinstance(declared, FailingShare):
        trend = Trend(
            "Share of rows that fail", values, is_share=True, band=_band(results), after=" of rows fail"
        )
    elif isinstance(declared, Volume):
        trend = Trend("Rows", values, band=_band(results), after=" rows")
    elif check.latest.unit == "tables" and any(result and result.value is not None for result in results):
        trend = _measured(results, declared)
    else:
        trend = _failures(results, check.latest.unit)
        for other in facts.checks.values():  # a `failing_share` check on this one gives its usual range
            watcher = contract.all_checks.get(other.name)
            if trend.is_share and isinstance(watcher, FailingShare) and watcher.check == check.name:
                trend.band = _band(_along(timeline, other))
    trend.marks = {
        slot: result.status for slot, result in enumerate(results) if result and result.status in ATTENTION
    }
    return trend


def _along(timeline: Timeline, check: CheckFacts) -> Results:
    return [check.results.get(partition) for partition in timeline.slots]


def _plottable(value: float | None) -> float:
    """Replace with NaN a value that is absent, or so large that laying out the chart would overflow."""
    return value if value is not None and abs(value) < 1e300 else nan


def _field(results: Results, name: str) -> list[float]:
    return [_plottable(getattr(result, name)) if result else nan for result in results]


def _band(results: Results) -> tuple[list[float], list[float]]:
    return _field(results, "low"), _field(results, "high")


def _relative(results: Results, caption: str) -> Trend:
    """Plot each value against its expected one, since the partitions' results may be of different series."""
    expected = _field(results, "expected")
    values, low, high = (
        [_plottable(value / base) if base else nan for value, base in zip(figures, expected, strict=True)]
        for figures in (_field(results, "value"), *_band(results))
    )
    sentences = [result.message if result else "" for result in results]
    return Trend(caption, values, is_share=True, band=(low, high), sentences=sentences)


def _measured(results: Results, check: Check | None) -> Trend:
    """Plot a measure of the whole table, such as a mean, between the check's `min` and `max`."""
    bounds = [getattr(check, side, None) for side in ("min", "max")]
    beyond = "warn" if check and check.thresholds[1] is None else "fail"
    limits = [(beyond, [_plottable(each)] * len(results)) for each in bounds if isinstance(each, int | float)]
    named = (check.kind, getattr(check, "column", None)) if isinstance(check, Measure) else ()
    measure = clip(" of ".join(str(each) for each in named if each) or "value")
    return Trend(f"Measured: {measure}", _field(results, "value"), limits=limits, before=f"{measure} ")


def _failures(results: Results, unit: str) -> Trend:
    """Plot the failures as a share or as a count, whichever the check's latest thresholds use."""
    judged = [
        result if result and result.evaluated and result.status != "not_evaluated" else None
        for result in results
    ]
    last = next(filter(None, reversed(judged)), None)
    thresholds = [last.warn_above, last.fail_above] if last else []
    is_count = any(isinstance(each, int) and each for each in thresholds)
    is_share = any(isinstance(each, str) for each in thresholds) or (unit == "rows" and not is_count)

    def scaled(result: ResultFacts | None, name: str) -> float:
        amount = getattr(result, name) if result else None
        if result is None or amount is None:
            return nan
        if isinstance(amount, str):
            return float(amount[:-1]) / 100 * (1 if is_share else result.evaluated)
        return float(amount / result.evaluated if is_share else amount)

    values = [scaled(result, "failing") for result in judged]
    limits = [
        (status, [scaled(result, f"{status}_above") for result in judged]) for status in ("warn", "fail")
    ]
    if is_share:
        return Trend(f"Share of {unit} that fail", values, is_share, limits=limits, after=f" of {unit} fail")
    return Trend(f"Failing {unit}", values, limits=limits, after=f" failing {unit}")
