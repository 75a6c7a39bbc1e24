"""Measure `columns_as_usual`: turn a day's unusual figures into a few findings, each with its picture."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from datetime import date
from itertools import pairwise
from math import exp, expm1, pi
from statistics import median

from cityflow_dq.checks.history import ColumnsAsUsual
from cityflow_dq.engine.profile import ALL, FEW, Tally
from cityflow_dq.monitor.baselines import percent, rounded
from cityflow_dq.monitor.drift import Comparison, Drift, share_of
from cityflow_dq.monitor.figures import SIZES, Figures
from cityflow_dq.monitor.window import Window
from cityflow_dq.results import Distribution, Finding, Measurement

MOST_FINDINGS = 4
SLIGHT = 1.5  # a score which, beside a stronger finding, is taken for its side effect
NAMED = 3
BARS = 10
_LARGEST_LOG = 709  # of a float
# What each measure says of a column. When several are unusual, the earlier tells a person more.
_SAYS = {
    "nulls": "is null",
    "empty_lists": "is an empty list",
    "null_items": "has a null item",
    "zeros": "is zero",
    "negatives": "is negative",
    "hours": "lies in the hours {label}",
    "new_values": "has a new value ({label})",
    "list_size": "has a typical length of",
    "items": "has {label} items",
    "size": "has a typical size of",
    "form": "is {label}",
    "value": "is {label}",
    "shape": "has the shape {label}",
    "length": "has at most {label} characters",
    "character": "contains {label}",
    "precision": "is a multiple of {label}",
    "tail": "is far too {label}",
    "commonest": "has one and the same value",
    "distinct": "has a value not yet seen that day",
}
_DRAWN_BY = {"size": "value", "new_values": "value", "list_size": "items"}


def compare_columns(
    check: ColumnsAsUsual, today: Figures, past: Mapping[date, Figures], window: Window, timezone: str
) -> Measurement:
    if window.shortfall:
        return Measurement(unit="columns", message=window.shortfall)
    comparison = Comparison(today, past, window, timezone, check.tolerance)
    drifts = comparison.drifts()
    findings = [_finding(comparison, drift, also) for drift, also in _by_cause(comparison, drifts)]
    return measured(findings, len(today.columns), str(window))


def measured(findings: list[Finding], columns: int, compared_with: str) -> Measurement:
    first = findings[0].model_dump(include={"value", "expected_min", "expected_max"}) if findings else {}
    return Measurement(
        failing_rows=sum(1 + len(each.also) for each in findings),
        evaluated_rows=columns,
        unit="columns",
        message=". ".join(each.message for each in findings) or f"all {columns:,} columns are as usual",
        compared_with=compared_with,
        findings=findings,
        **first,
    )


def _telling(comparison: Comparison, drifts: list[Drift]) -> Drift:
    """Choose the one of a column's unusual figures that says most."""
    best = max(each.score for each in drifts)
    column = comparison.today.columns[drifts[0].figure.column]
    commonest = column.tallies.get("commonest")
    is_code = not column.type.startswith("number") and bool(
        commonest and commonest.counts[ALL] > commonest.of / 10
    )
    is_amount = not (is_code or column.type.startswith("text"))

    def rank(drift: Drift) -> tuple[bool, bool, float, float]:
        measure = drift.figure.measure
        has_fallen = drift.today.value < drift.centre and measure not in (*SIZES, "hours")
        is_weak = drift.score < best / 2 and (measure != "value" or has_fallen)
        as_size = {"size": list(_SAYS).index("new_values") - 0.5 if is_amount else len(_SAYS)}
        return is_weak, has_fallen, as_size.get(measure, list(_SAYS).index(measure)), -drift.score

    wholes = [each for each in drifts if not each.figure.segment]
    whole = min(wholes, key=rank, default=None)
    parts = sorted((each for each in drifts if each.figure.segment), key=lambda each: -each.score)
    if whole and whole.figure.measure not in SIZES and whole.today.value in (0, pi):
        return whole
    for part in parts[:NAMED]:
        if all(part.score > 0.8 * each.score for each in wholes) and comparison.lies_within(part):
            return min((each for each in parts if each.figure.segment == part.figure.segment), key=rank)
    return whole or parts[0]


def _by_cause(comparison: Comparison, drifts: Mapping[str, list[Drift]]) -> list[tuple[Drift, list[str]]]:
    """Give the strongest drift of each cause, with the other columns that seem to follow from it."""
    strength = {column: max(each.score for each in found) for column, found in drifts.items()}
    dividing = {column for column, _ in comparison.alike[-1].segments}
    told = {column: _telling(comparison, found) for column, found in drifts.items()}
    alike = Counter(map(_signature, told.values()))
    causes: list[tuple[Drift, list[str]]] = []

    def follows(drift: Drift, cause: Drift) -> bool:
        figure, source = drift.figure, cause.figure
        if _signature(drift) == _signature(cause) and alike[_signature(drift)] > 2:
            return True
        # When other rows come than usually do, every column shifts a little.
        is_mix = source.measure == "hours" or (source.column in dividing and source.measure == "value")
        own, other = strength[figure.column], strength[source.column]
        is_slight = own < min(other, SLIGHT + 1) if is_mix else own < min(other / 1.5, SLIGHT)
        return is_slight or (figure.segment or [None])[0] == source.column

    def is_second_hand(drift: Drift) -> bool:
        return (drift.figure.segment or [None])[0] in drifts

    for drift in sorted(
        told.values(), key=lambda each: (is_second_hand(each), -strength[each.figure.column])
    ):
        also = next((also for cause, also in causes if follows(drift, cause)), None)
        if also is None and len(causes) < MOST_FINDINGS:
            causes.append((drift, []))
        else:
            (causes[0][1] if also is None else also).append(drift.figure.column)
    return causes


def _signature(drift: Drift) -> tuple[object, ...]:
    """Give what columns have in common when one cause does the same to them all."""
    return drift.figure.measure, drift.today.value > drift.centre


def _finding(comparison: Comparison, drift: Drift, also: list[str]) -> Finding:
    name, measure, label, segment = drift.figure
    kind = comparison.today.columns[name].type
    plain = {"size": exp, "list_size": expm1}.get(measure, share_of)
    value, low, high = (
        float(f"{plain(min(x, _LARGEST_LOG)):.6g}")
        for x in (drift.today.value, drift.limit(-1), drift.limit(1))
    )
    if measure == "new_values":
        label = listed(
            [repr(each) if "text" in kind else each for each in comparison.vocabulary(name).unseen]
        )
    elif measure in ("shape", "character") or (measure == "value" and "text" in kind):
        label = repr(label)
    says = _SAYS[measure].format(label=label)
    if "text" in kind:
        says = says.replace("is zero", "is empty").replace("size", "length")
    elif kind in ("timestamp", "date") and measure not in ("nulls", "hours"):
        says = (
            f"is in whole {label}" if measure == "precision" else f"(in minutes after the row's time) {says}"
        )
    if measure == "distinct":
        says = "is distinct"
    count = f"{drift.today.of:,} {'rows' if measure == 'nulls' or segment else 'values'}"
    among = f"{segment[0]} {segment[1]}'s {count}" if segment else count
    write = rounded if measure in SIZES else percent
    low, high = (0 if measure not in SIZES and x < 1e-9 else x for x in (low, high))
    message = (
        f"{name} {says} {write(value)} in" if measure in SIZES else f"{name} {says} in {write(value)} of"
    )
    digits = 4 if measure in SIZES else 2
    message += f" {among}; usually {write(low, digits)} to {write(high, digits)}"
    return Finding(
        column=name,
        measure=measure,
        value=value,
        expected_min=low,
        expected_max=high,
        message=message + (f" (also changed: {listed(also)})" if also else ""),
        segment={"column": segment[0], "value": segment[1]} if segment else None,
        also=also,
        distribution=_distribution(comparison, drift, says),
    )


def listed(names: list[str]) -> str:
    more = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
    return ", ".join(names[:NAMED]) + more


def _distribution(comparison: Comparison, drift: Drift, says: str) -> Distribution:
    """Draw the day beside the median of the same weekday's earlier days."""
    name, measure, label, _ = drift.figure
    columns = [each.columns[name] for each in (comparison.today, *comparison.alike) if name in each.columns]
    is_few = all(each.distinct <= FEW for each in columns) and "value" in columns[0].tallies
    if measure in ("size", "tail") and not is_few:
        shares = _binned([each.quantiles for each in columns if each.quantiles])
    elif measure in _DRAWN_BY or label != ALL:
        tallies = [each.tallies.get(_DRAWN_BY.get(measure, measure)) for each in columns]
        shares = _labelled([each for each in tallies if each and each.of], measure, label)
    else:
        shares = [{says: x, "the rest": 1 - x} for x in map(share_of, (drift.today.value, drift.centre))]
    today, *usual = shares
    return Distribution(
        labels=list(today),
        today=[round(share, 4) for share in today.values()],
        usual=[round(median([each[label] for each in usual] or [0]), 4) for label in today],
    )


def _labelled(tallies: list[Tally], measure: str, label: str) -> list[dict[str, float]]:
    weights = Counter[str]({label: 2} if label != ALL else {})
    for tally in (tallies[0], tallies[-1]):
        weights.update({each: count / tally.of for each, count in tally.counts.items()})
    new = [each for each in tallies[0].counts if all(each not in other.counts for other in tallies[1:])]
    labels = list(dict.fromkeys([*(each for each, _ in weights.most_common(BARS)), *new[:NAMED]]))
    labels = [str(hour) for hour in range(24)] if measure == "hours" else labels
    return [{each: tally.counts.get(each, 0) / tally.of for each in labels} for tally in tallies]


def _binned(days: list[list[float]]) -> list[dict[str, float]]:
    """Share each day's quantiles among bins that suit both the first day and the last."""
    both = sorted(days[0] + days[-1])
    edges = sorted({float(f"{both[len(both) * n // BARS]:.4g}") for n in range(1, BARS)})
    texts = [rounded(edge) for edge in edges]
    labels = [f"up to {texts[0]}", *(f"{a} to {b}" for a, b in pairwise(texts)), f"over {texts[-1]}"]
    counted = [Counter(bisect_left(edges, each) for each in quantiles) for quantiles in days]
    return [{label: each[n] / each.total() for n, label in enumerate(labels)} for each in counted]
