"""Measure `columns_as_usual`: turn a day's unusual figures into a few findings, each with its picture."""

from collections import Counter
from collections.abc import Mapping
from datetime import date
from itertools import pairwise
from math import exp, expm1, pi
from statistics import median

import numpy as np

from cityflow_dq.checks.history import ColumnsAsUsual
from cityflow_dq.engine.profile import ALL, FEW, Tally
from cityflow_dq.monitor.baselines import percent, rounded
from cityflow_dq.monitor.drift import Comparison, Drift, share_of
from cityflow_dq.monitor.figures import SIZES, Figure, Figures
from cityflow_dq.monitor.window import Window
from cityflow_dq.results import Distribution, Finding, Measurement

MOST_FINDINGS = 4
SLIGHT = 1.5  # a score which, beside a stronger finding, is taken for its side effect
NAMED = 3
BARS, BINS = 10, 6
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
    "year_first": "is a date with the year first",
    "length": "has at most {label} characters",
    "character": "contains {label}",
    "precision": "is a multiple of {label}",
    "tail": "is far too {label}",
    "commonest": "has one and the same value",
    "distinct": "is distinct",
}
_DRAWN_BY = {"size": "value", "new_values": "value", "list_size": "items"}


def compare_columns(
    check: ColumnsAsUsual, today: Figures, past: Mapping[date, Figures], window: Window, timezone: str
) -> Measurement:
    """Count the columns that are not as usual. With too little history none is evaluated."""
    if window.shortfall:
        return Measurement(unit="columns", message=window.shortfall)
    comparison = Comparison(today, past, window, timezone, check.tolerance)
    drifts = comparison.drifts()
    findings = [_finding(comparison, drift, also) for drift, also in _by_cause(comparison, drifts)]
    return measured(findings, len(today.columns), str(window))


def measured(findings: list[Finding], columns: int, compared_with: str) -> Measurement:
    """Gather findings, the most important first, into the check's measurement."""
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
    # Converting a unit also adds digits, which is the plainer change and the less useful to know.
    best = max(1 if each.figure.measure == "precision" and each.has_fallen else each.score for each in drifts)
    column = comparison.today.columns[drifts[0].figure.column]
    commonest = column.tallies.get("commonest")
    is_code = commonest is not None and commonest.counts[ALL] > commonest.of / 10
    is_amount = column.type.startswith("number") or not (is_code or column.type.startswith("text"))
    order = [each for each in _SAYS if each != "size"]
    order.insert(order.index("new_values") if is_amount else len(order), "size")

    def rank(drift: Drift) -> tuple[bool, bool, int, float]:
        measure = drift.figure.measure
        has_fallen = drift.has_fallen and measure not in (*SIZES, "hours")
        is_weak = drift.score < best / 2 and (measure != "value" or has_fallen)
        return is_weak, has_fallen, order.index(measure), -drift.score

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
    effects = {column: (each.figure.measure, each.has_fallen) for column, each in told.items()}
    alike = Counter(effects.values())  # one cause may do the same to many columns
    causes: list[tuple[Drift, list[str]]] = []

    def follows(drift: Drift, cause: Drift) -> bool:
        figure, source = drift.figure, cause.figure
        if effects[figure.column] == effects[source.column] and alike[effects[figure.column]] > 2:
            return True
        # When other rows come than usually do, every column shifts a little.
        is_mix = source.measure == "hours" or (source.column in dividing and source.measure == "value")
        own, other = strength[figure.column], strength[source.column]
        follows_mix = is_mix and own < (2 * SLIGHT if figure.measure in ("value", "precision") else SLIGHT)
        is_slight = follows_mix or own < min(other / 1.5, SLIGHT)
        return is_slight or (figure.segment or [None])[0] == source.column

    second_hand = {column for column, each in told.items() if (each.figure.segment or [None])[0] in drifts}
    for column in sorted(told, key=lambda each: (each in second_hand, -strength[each])):
        also = next((also for cause, also in causes if follows(told[column], cause)), None)
        if also is None and len(causes) < MOST_FINDINGS:
            causes.append((told[column], []))
        else:
            (causes[0][1] if also is None else also).append(column)
    return causes


def _says(comparison: Comparison, figure: Figure) -> str:
    """Put into words what a figure measures."""
    kind, words = comparison.today.columns[figure.column].type, _SAYS[figure.measure]
    is_text = kind.startswith("text")
    if is_text:
        words = words.replace("is zero", "is empty").replace("size", "length")
    elif kind in ("timestamp", "date") and figure.measure == "precision":
        words = "is in whole {label}"
    elif kind in ("timestamp", "date") and figure.measure not in ("nulls", "hours"):
        words = f"(in minutes after the row's time) {words}"
    labels = comparison.vocabulary(figure.column).unseen if figure.measure == "new_values" else [figure.label]
    is_quoted = figure.measure in ("shape", "character") or (is_text and "value" in figure.measure)
    return words.format(label=_listed([repr(each) if is_quoted else each for each in labels]))


def _finding(comparison: Comparison, drift: Drift, also: list[str]) -> Finding:
    name, measure, _, segment = drift.figure
    unstretch = {"size": exp, "list_size": expm1}.get(measure, share_of)
    figures = drift.today.value, drift.limit(-1), drift.limit(1)
    value, low, high = (float(f"{unstretch(min(each, _LARGEST_LOG)):.6g}") for each in figures)
    says = _says(comparison, drift.figure)
    among = f"{drift.today.of:,} {'rows' if measure == 'nulls' or segment else 'values'}"
    if segment:
        among = f"{segment[0]} {' '.join(str(segment[1]).split())[:60]}'s {among}"
    if measure in SIZES:
        message = f"{name} {says} {rounded(value)} in {among}; usually {rounded(low)} to {rounded(high)}"
    else:
        low, high = round(low, 9), round(high, 9)
        usually = f"{percent(low, 2)} to {percent(high, 2)}"
        message = f"{name} {says} in {percent(value)} of {among}; usually {usually}"
    return Finding(
        column=name,
        measure=measure,
        value=value,
        expected_min=low,
        expected_max=high,
        message=message + (f" (also changed: {_listed(also)})" if also else ""),
        segment={"column": segment[0], "value": segment[1]} if segment else None,
        also=also,
        distribution=_distribution(comparison, drift, says),
    )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
    return ", ".join(names[:NAMED]) + more


def _distribution(comparison: Comparison, drift: Drift, says: str) -> Distribution:
    """Draw the day beside the median of the same weekday's earlier days."""
    name, measure, label, _ = drift.figure
    columns = [each.columns[name] for each in (comparison.today, *comparison.alike) if name in each.columns]
    is_few = all(each.distinct <= FEW for each in columns) and "value" in columns[0].tallies
    if measure in ("size", "tail") and not is_few and columns[0].quantiles:
        shares = _binned([each.quantiles for each in columns if each.quantiles])
    elif label != ALL or _DRAWN_BY.get(measure) in columns[0].tallies:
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
    if measure == "hours":
        labels = [str(hour) for hour in range(24)]
    elif measure in ("precision", "length", "items") and not label.isalpha():
        labels.sort(key=float)
    prefix = "" if measure != "precision" else "whole " if label.isalpha() else "multiple of "
    return [{prefix + each: tally.counts.get(each, 0) / tally.of for each in labels} for tally in tallies]


def _binned(days: list[list[float]]) -> list[dict[str, float]]:
    """Estimate from each day's quantiles its shares of bins that suit both the first day and the last."""
    both = sorted(days[0] + days[-1])
    edges = sorted({float(f"{both[len(both) * n // BINS]:.4g}") for n in range(1, BINS)})
    texts = [rounded(edge) for edge in edges]
    labels = [f"up to {texts[0]}", *(f"{a} to {b}" for a, b in pairwise(texts)), f"over {texts[-1]}"]
    below = ([0, *np.interp(edges, each, np.linspace(0, 1, len(each))), 1] for each in days)
    return [dict(zip(labels, np.diff(each).round(2).tolist(), strict=True)) for each in below]
