"""Measure one column's sampled values, by their type."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from math import ceil, isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cityflow_dq.engine.profile import ALL, FEW, LABEL_LENGTH, ColumnProfile, Size, Tally

Array = NDArray[Any]

NUMBER_TYPES = ("integer", "number")
TIME_TYPES = ("timestamp", "date")
CODE_TYPES = ("integer", "text", "boolean")  # the types whose values may be labels

QUANTILES = np.linspace(0, 1, 21)
TEXTS_READ = 1000  # of a column, for their form, which costs more than counting them
# What systems write where they have no value.
PLACEHOLDER_NUMBERS = (-1, -99, -999, -9999, 999, 9999, 99999, 999999)
PLACEHOLDER_TEXTS = frozenset(
    ("-", "?", "0", "default", "missing", "n/a", "na", "nan", "none", "null", "tbd", "undefined", "unknown")
)
_MINUTE = 60_000_000
_TIME_STEPS = {"days": 1440 * _MINUTE, "hours": 60 * _MINUTE, "minutes": _MINUTE, "seconds": _MINUTE // 60}
_NUMBER_STEPS = {"100": 100, "10": 10, "1": 1, "0.1": 0.1, "0.01": 0.01, "0.001": 0.001, "0.00001": 0.00001}
_YEAR = re.compile(r"\d{4}[-/.]\d\d?[-/.]")
_WORDS, _DIGITS = re.compile(r"[^\W\d_]+(?: [^\W\d_]+)*"), re.compile(r"\d+")


def tally(counted: Iterable[tuple[Any, int]], of: int, limit: int) -> Tally:
    """List the first `limit` of some counts, which come largest first."""
    first = list(islice(counted, limit + 1))
    unlisted = first[limit][1] if len(first) > limit else 0
    counts: dict[str, int] = {}
    for label, count in ((str(value)[:LABEL_LENGTH], n) for value, n in first if n > unlisted):
        counts[label] = counts.get(label, 0) + count
    return Tally(of, counts, unlisted)


def stored_mean(mean: float | None) -> float | None:
    """Round a mean to twelve digits, since the last ones depend on the order of the rows."""
    return float(f"{mean:.12g}") if mean is not None and isfinite(mean) else None


def _nonzero(of: int, counts: dict[str, Any]) -> Tally:
    return Tally(of, {label: int(count) for label, count in counts.items() if count})


class Values:
    """A column's distinct values with their counts. `codes` has each row's place among them, or -1 for null."""

    def __init__(self, sampled: Array) -> None:
        present, data = ~np.ma.getmaskarray(sampled), np.ma.getdata(sampled)
        if data.dtype.kind == "f":
            present &= np.isfinite(data)
            data = np.where(present, data, 0) + 0.0  # which makes -0.0 the same value as 0.0
        self.codes = np.full(len(data), -1)
        self.distinct, self.codes[present] = self._encode(data[present])
        self.counts = np.bincount(self.codes[present])
        self.present = int(present.sum())
        self.amounts = self._amounts().astype(float)  # the number that stands for each distinct value
        self.logs = np.log(np.abs(self.amounts), where=self.amounts != 0, out=np.zeros(len(self.amounts)))

    def _encode(self, data: Array) -> tuple[Array, Array]:
        return np.unique(data, return_inverse=True)

    def _amounts(self) -> Array:
        return self.distinct

    def profile(self, name: str, kind: str, listed: int) -> ColumnProfile:
        found = ColumnProfile(
            name=name, type=kind, nulls=len(self.codes) - self.present, present=self.present
        )
        if self.present:
            self.describe(found, listed)
        return found

    def describe(self, found: ColumnProfile, listed: int) -> None:
        found.distinct = len(self.counts)
        listed = listed if len(self.counts) <= listed else FEW
        first = np.argsort(-self.counts, kind="stable")[: listed + 1]
        counted = zip(self.distinct[first].tolist(), self.counts[first].tolist(), strict=True)
        found.tallies["value"] = tally(counted, self.present, listed)
        found.tallies["commonest"] = Tally(self.present, {ALL: int(self.counts.max())})
        found.tallies["distinct"] = Tally(self.present, {ALL: len(self.counts)})
        self.describe_amounts(found)

    def describe_amounts(self, found: ColumnProfile) -> None:
        amounts, counts = self.amounts, self.counts
        found.quantiles = _quantiles(np.repeat(amounts, counts), QUANTILES).tolist()
        found.tallies["zeros"] = _nonzero(self.present, {ALL: counts[amounts == 0].sum()})
        found.tallies["negatives"] = _nonzero(self.present, {ALL: counts[amounts < 0].sum()})
        logs = np.repeat(self.logs, counts * (amounts != 0))
        if not len(logs):
            return
        found.sizes["size"] = _size(logs)
        if len(counts) > FEW:
            low, high = _quantiles(logs, np.array([0.25, 0.75]))
            reach = max(3 * (high - low), np.log(5))
            beyond = {"large": logs - high, "small": low - logs}
            # A value near the edge counts in part, or a common one there would make the share jump.
            far = {side: np.clip(2 * gaps / reach - 1.5, 0, 1).sum().round() for side, gaps in beyond.items()}
            found.tallies["tail"] = _nonzero(len(logs), far)


def _quantiles(amounts: Array, shares: Array) -> Array:
    return np.asarray(np.sort(amounts)[np.rint(shares * (len(amounts) - 1)).astype(int)])


def _size(logs: Array) -> Size:
    return Size(len(logs), round(float(logs.mean()), 8), round(float(logs.std()), 8))


class Numbers(Values):
    def describe(self, found: ColumnProfile, listed: int) -> None:
        is_whole = self.distinct.dtype.kind == "i"
        super().describe(found, listed if is_whole else FEW)
        sized = (self.amounts != 0) & (np.abs(self.amounts) < 1e12)
        steps = np.array(list(_NUMBER_STEPS.values()))[: 2 if is_whole else None]
        multiples = self.amounts[sized] / steps[:, None]
        is_round = np.abs(multiples - np.rint(multiples)) <= 1e-12 * np.abs(multiples)
        by_step = dict(zip(_NUMBER_STEPS, is_round @ self.counts[sized], strict=False))
        found.tallies["precision"] = _nonzero(int(self.counts[sized].sum()), by_step)
        found.placeholders = int(self.counts[np.isin(self.amounts, PLACEHOLDER_NUMBERS)].sum())
        if found.type in NUMBER_TYPES:
            found.mean = stored_mean(float((self.amounts * (self.counts / self.present)).sum()))


class Times(Values):
    """Times in microseconds. A time other than the time column is measured from that column, `since`."""

    def __init__(self, sampled: Array, since: Array | None) -> None:
        self.times = np.ma.compressed(sampled)
        self.is_relative = since is not None
        super().__init__(sampled if since is None else sampled - since)

    def _amounts(self) -> Array:
        return self.distinct / _MINUTE if self.is_relative else np.ones(len(self.distinct))

    def describe(self, found: ColumnProfile, listed: int) -> None:
        times = self.times
        steps = {name: (times % step == 0).sum() for name, step in _TIME_STEPS.items()}
        found.tallies["precision"] = _nonzero(len(times), steps)
        found.distinct = len(self.counts)
        found.tallies["commonest"] = Tally(self.present, {ALL: int(self.counts.max())})
        if self.is_relative:
            self.describe_amounts(found)
        elif found.type == "timestamp":
            hours = np.bincount(times // _TIME_STEPS["hours"] % 24)
            found.tallies["hours"] = _nonzero(len(times), {str(hour): n for hour, n in enumerate(hours)})


class Texts(Values):
    def _encode(self, data: Array) -> tuple[Array, Array]:
        places: dict[str, int] = {}  # far quicker than sorting texts
        codes = [places.setdefault(text, len(places)) for text in data.tolist()]
        return np.array(list(places), dtype=object), np.array(codes, dtype=int)

    def _amounts(self) -> Array:
        return np.array([len(text) for text in self.distinct])

    def describe(self, found: ColumnProfile, listed: int) -> None:
        super().describe(found, listed)
        if found.type == "boolean":
            return
        is_placeholder = [text.strip().lower() in PLACEHOLDER_TEXTS for text in self.distinct]
        found.placeholders = int(self.counts[is_placeholder].sum())
        read = np.bincount(self.codes[self.codes >= 0][:TEXTS_READ]).tolist()
        traits = [_traits(text[:300]) for text in self.distinct[: len(read)]]
        for measure in traits[0]:
            counter: dict[str, int] = defaultdict(int)
            for each, count in zip(traits, read, strict=True):
                for label in each[measure]:
                    counter[label] += count
            counted = sorted(counter.items(), key=lambda item: (-item[1], item[0]))
            found.tallies[measure] = tally(counted, sum(read), FEW if measure == "shape" else 4 * FEW)


def _traits(text: str) -> dict[str, Iterable[str]]:
    forms = {
        "padded with spaces": text != text.strip(),
        "in capitals": text.isupper(),
        "in lower case": text.islower(),
        "in title case": text.istitle(),
        "not plain ASCII": not text.isascii(),
    }
    digits_alike = _DIGITS.sub("9", text)
    return {
        "form": [form for form, holds in forms.items() if holds],
        "shape": [_WORDS.sub("a", digits_alike)[:12]],
        "year_first": [ALL] if _YEAR.match(text) else [],  # which a date's shape does not show
        "length": [str(len(text) if len(text) < 30 else 10 * ceil(len(text) / 10))],
        "character": set(digits_alike.lower()),
    }


class Lists(Values):
    """Each row is JSON of the list's length and its first items. The items are profiled as a column."""

    def __init__(self, sampled: Array) -> None:
        lists = json.loads(f"[{','.join(sampled.tolist())}]")
        self.items = [item for _, items in lists for item in items or ()][: len(lists) * 4]
        lengths = [length for length, _ in lists]
        super().__init__(np.ma.masked_less([-1 if each is None else each for each in lengths], 0))

    def describe(self, found: ColumnProfile, listed: int) -> None:
        items = [item for item in self.items if item is not None]
        if items and found.type in ("integer_list", "number_list"):
            numbers = np.array(items, dtype=None if found.type == "integer_list" else float)
            Numbers(numbers).describe(found, listed)
        elif items:
            Texts(np.array([str(item) for item in items], dtype=object)).describe(found, listed)
        found.tallies["null_items"] = _nonzero(len(self.items), {ALL: len(self.items) - len(items)})
        found.tallies["empty_lists"] = _nonzero(self.present, {ALL: self.counts[self.amounts == 0].sum()})
        lengths = zip(self.distinct.tolist(), self.counts.tolist(), strict=True)
        found.tallies["items"] = tally(sorted(lengths, key=lambda each: -each[1]), self.present, FEW)
        found.sizes["list_size"] = _size(np.repeat(np.log1p(self.amounts), self.counts))
