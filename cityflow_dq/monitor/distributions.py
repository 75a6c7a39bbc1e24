"""The picture beside a finding: the partition's shares of some bins or labels, and the usual ones."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np

from cityflow_dq.engine.profile import ALL, FEW, LABEL_LENGTH, ColumnProfile, Profile, Tally
from cityflow_dq.monitor.series import Judged
from cityflow_dq.monitor.wording import rounded
from cityflow_dq.privacy import codes_among
from cityflow_dq.quotes import quote
from cityflow_dq.results import Distribution

BARS, BINS = 10, 6
_NEW_BARS = 3  # labels that only the judged partition has are shown even if they are rare
_DRAWN_FROM = {"size": "value", "new_values": "value", "gone": "value", "list_size": "items"}


def codes_of(column: ColumnProfile) -> set[str]:
    """Pick the values of a text column that are plainly codes, which an alert may show."""
    values = column.tallies.get("value")
    return codes_among(column.name, values.counts) if values and not values.unlisted else set()


def quoted(column: ColumnProfile, value: object, *, bare: bool = False) -> str:
    """Mark one of a column's values for a sentence. Text is in quotation marks, unless it is to be `bare`."""
    is_text = column.type.startswith(("text", "json", "binary", "blob", "uuid"))
    text = " ".join(str(value).split())[:LABEL_LENGTH] if bare or not is_text else repr(value)
    return quote(text, column.name, shareable=not is_text or value in codes_of(column))


def distribution(judged: Judged, profiles: Sequence[Profile]) -> Distribution | None:
    """Set the last of the profiles beside the median of the others."""
    name, measure, label = judged.column, judged.measure, ALL if judged.segment else judged.label
    columns = [each for profile in reversed(profiles) for each in profile.columns if each.name == name]
    if not columns or measure in ("cell", "drift", "key", "link", "repeats"):
        return None
    tallied = _DRAWN_FROM.get(measure, measure)
    has_few = all(each.distinct <= FEW for each in columns) and "value" in columns[0].tallies
    if measure in ("size", "tail") and not has_few and columns[0].quantiles:
        shares = _binned(name, [each.quantiles for each in columns if each.quantiles])
    elif (label != ALL or measure in _DRAWN_FROM) and tallied in columns[0].tallies:
        tallies = [tally for each in columns if (tally := each.tallies.get(tallied)) and tally.of]
        labels = _labels(tallies, tallied, [label, *judged.kind.examples[:_NEW_BARS]])
        names = [
            quoted(columns[0], x, bare=True) if tallied == "value" else _named(x, tallied) for x in labels
        ]
        shares = [names, *([each.counts.get(x, 0) / each.of for x in labels] for each in tallies)]
    elif measure in ("size", "list_size"):
        return None
    else:
        both = map(judged.kind.unscale, (judged.verdict.value, judged.verdict.expected))
        shares = [[measure.replace("_", " "), "the rest"], *([x, 1 - x] for x in both)]
    labels, today, *usual = shares
    medians = [median(each) for each in zip(*usual, strict=True)] or [0] * len(today)
    return Distribution(labels=labels, today=np.round(today, 4).tolist(), usual=np.round(medians, 4).tolist())


def _labels(tallies: Sequence[Tally], measure: str, wanted: Sequence[str]) -> list[str]:
    """Choose the bars: the labels that the finding is about, and the commonest now and before."""
    if measure == "hours":
        return [str(hour) for hour in range(24)]
    weights = Counter[str]({label: 2 for label in wanted if label != ALL})
    for tally in (tallies[0], tallies[-1]):
        weights.update({label: count / tally.of for label, count in tally.counts.items()})
    labels = [label for label, _ in weights.most_common(BARS)]
    is_numeric = measure in ("precision", "length", "items") and not labels[0].isalpha()
    return sorted(labels, key=float) if is_numeric else labels


def _named(label: str, measure: str) -> str:
    return (
        label if measure != "precision" else f"whole {label}" if label.isalpha() else f"multiple of {label}"
    )


def _binned(column: str, quantiles: Sequence[list[float]]) -> list[list[Any]]:
    """Name bins that suit both the first partition and the last, and estimate each partition's shares of them."""
    both = sorted(quantiles[0] + quantiles[-1])
    edges = sorted({float(f"{both[len(both) * n // BINS]:.4g}") for n in range(1, BINS)})
    texts = [rounded(edge) for edge in edges]
    labels = [f"up to {texts[0]}", *(f"{a} to {b}" for a, b in pairwise(texts)), f"over {texts[-1]}"]
    below = ([0, *np.interp(edges, each, np.linspace(0, 1, len(each))), 1] for each in quantiles)
    return [
        [quote(each, column, shareable=True) for each in labels],
        *(np.diff(each).round(2).tolist() for each in below),
    ]
