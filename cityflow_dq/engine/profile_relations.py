"""Add to a profile what involves several columns: links, order, repeated rows, segments and entities."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations, islice
from math import isfinite
from zlib import crc32

import numpy as np

from cityflow_dq.engine.profile import FEW, LABEL_LENGTH, InSegment, Link, Profile, Segment
from cityflow_dq.engine.profile_values import CODE_TYPES, NUMBER_TYPES, Array, Numbers, Texts, Times, Values

Columns = Mapping[str, Values]

FEWEST_ROWS = 10  # in a segment, or for any figure about two columns
RELATED_ROWS = 1000  # enough to measure how two columns relate to within a few percent
NEIGHBOURS = 24  # a column is compared with this many on each side, which bounds the work on a wide table
ORDERED_NEIGHBOURS = 4  # columns such as a low and a high lie close together
SKETCH_HASHES = 16
SEGMENT_COLUMNS, SEGMENTS, SEGMENT_CELLS = 4, 12, 1200
MOST_SEGMENT_VALUES = 20
MOST_NUMBER_CODES = 8  # an integer with more values is more likely a measurement
SMALLEST_SEGMENT, LARGEST_SEGMENT = 0.02, 0.98  # shares of the rows
FEWEST_ENTITIES, MOST_ENTITIES, ENTITY_CELLS = 3, 1000, 5000
KEY_COLUMNS, KEYS_TRIED = 3, 40  # the most columns that name an entity, and how many combinations are tried
FULL_GRID = 0.8  # the share of all pairs of an entity and a time that must have a row
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # an odd number whose bits look random


def add_links(profile: Profile, read: Columns) -> None:
    """Find the column that goes most closely with each, by Chatterjee's coefficient.

    Sort the rows by one column. The closer that neighbouring rows then are in another, the stronger the link.
    """
    varying = [each for each in profile.columns if each.distinct > 1]
    if len(varying) < 2 or profile.sampled < FEWEST_ROWS:
        return
    rows = np.argsort(_mix(np.arange(profile.sampled, dtype=np.uint64)))[:RELATED_ROWS]
    ranks = np.array([_ranks(read[each.name].codes[rows]) for each in varying], dtype=np.int16)
    count = len(rows)
    # The mean distance between two rows' ranks, which is what an unrelated order gives.
    by_chance = 2 * np.sort(ranks) @ np.arange(1 - count, count, 2) / (count * (count - 1))
    strengths = np.zeros((len(varying), len(varying)))
    for n, order in enumerate(np.argsort(ranks, kind="stable")):
        near = slice(max(n - NEIGHBOURS, 0), n + NEIGHBOURS + 1)
        steps = np.abs(np.diff(ranks[near].take(order, axis=1))).mean(axis=1)
        strengths[n, near] = (by_chance[near] - steps) / np.maximum(by_chance[near], 1e-9)
    np.fill_diagonal(strengths, -1)
    for column, row in zip(varying, np.maximum(strengths, strengths.T), strict=True):
        column.link = Link(varying[row.argmax()].name, round(max(float(row.max()), 0), 2))


def _ranks(codes: Array) -> Array:
    """Give each row the middle rank of its value."""
    counts = np.bincount(codes + 1)
    return np.asarray((counts.cumsum() - counts // 2)[codes + 1])


def _mix(hashes: Array) -> Array:
    hashes = (hashes ^ (hashes >> np.uint64(32))) * _MIXER
    return np.asarray((hashes ^ (hashes >> np.uint64(29))) * _MIXER)


def add_order(profile: Profile, read: Columns) -> None:
    """Measure how often each number is lower than each of the few before it in the row."""
    numbers = [each for each in profile.columns if each.type in NUMBER_TYPES and each.distinct > 1]
    amounts = [np.append(read[c.name].amounts, np.nan)[read[c.name].codes[:RELATED_ROWS]] for c in numbers]
    for n, column in enumerate(numbers):
        for other in range(max(n - ORDERED_NEIGHBOURS, 0), n):
            lower, higher = (amounts[n] < amounts[other]).sum(), (amounts[n] > amounts[other]).sum()
            if lower + higher >= FEWEST_ROWS:
                column.below[numbers[other].name] = round(float(lower / (lower + higher)), 2)


def add_sketch(profile: Profile, read: Columns) -> None:
    """Keep the lowest hashes of the rows, without their times. Partitions with equal rows then share most.

    A column with only one value is left out too, since it may name the day or the batch.
    """
    hashes = np.zeros(profile.sampled, dtype=np.uint64)
    for values in read.values():
        if isinstance(values, Numbers | Texts) and len(values.counts) > (profile.sampled > 1):
            is_text = isinstance(values, Texts)
            keys = [crc32(text.encode()) for text in values.distinct] if is_text else values.amounts
            hashes = _mix(hashes + np.append(keys, np.nan).view(np.uint64)[values.codes])
    distinct, counts = np.unique(hashes, return_counts=True)
    if hashes.any():
        lowest = _mix(distinct[:SKETCH_HASHES] + counts[:SKETCH_HASHES].astype(np.uint64))
        profile.sketch = (lowest >> np.uint64(40)).tolist()


def add_segments(
    profile: Profile, read: Columns, named: Sequence[str] | None, preferred: Collection[str | None]
) -> None:
    """Measure every column within the largest segments of the `named` columns, or else of a few suitable ones."""
    types = {column.name: column.type for column in profile.columns}
    if named is None:
        suitable = [name for name, values in read.items() if _divides_rows(values, types[name])]
        dividing = sorted(suitable, key=lambda name: (name not in preferred, types[name] != "text"))
        dividing, smallest = dividing[:SEGMENT_COLUMNS], SMALLEST_SEGMENT * profile.sampled
    else:
        dividing, smallest = [name for name in named if name in read], 0
    ranked = [
        (rank, name, code)
        for name in dividing
        for rank, code in enumerate(np.argsort(-read[name].counts, kind="stable")[:MOST_SEGMENT_VALUES])
        if read[name].counts[code] >= max(FEWEST_ROWS, smallest)
    ]
    most = min(MOST_SEGMENT_VALUES if named else SEGMENTS, max(SEGMENT_CELLS // len(types), 2))
    members = []
    for _, name, code in sorted(ranked, key=lambda each: each[0])[:most]:
        members.append(np.flatnonzero(read[name].codes == code))
        value = read[name].distinct.item(code)
        value = value == "true" if types[name] == "boolean" else value
        profile.segments.append(Segment(column=name, value=value, rows=len(members[-1])))
    if members:
        rows = np.concatenate(members)
        segment_of = np.repeat(np.arange(len(members)), [len(each) for each in members])
        for column in profile.columns:
            if column.name in read and read[column.name].present:
                column.by_segment = _within_segments(read[column.name], rows, segment_of)


def _divides_rows(values: Values, kind: str) -> bool:
    most = MOST_NUMBER_CODES if kind == "integer" else MOST_SEGMENT_VALUES
    is_few = kind in CODE_TYPES and 1 < len(values.counts) <= most
    return is_few and bool(values.counts.max() <= LARGEST_SEGMENT * values.present)


def _within_segments(values: Values, rows: Array, segment_of: Array) -> list[InSegment]:
    """Measure a column in each segment. `rows` lists the rows of them all, and `segment_of` says whose each is."""
    segments, width = segment_of[-1] + 1, len(values.counts) + 1
    cells = np.bincount(segment_of * width + values.codes[rows] + 1, minlength=segments * width)
    counts = cells.reshape(segments, width)[:, 1:]
    present, amounts = counts.sum(axis=1), values.amounts
    zeros, negatives = counts[:, amounts == 0].sum(axis=1), counts[:, amounts < 0].sum(axis=1)
    sizes = (counts * values.logs).sum(axis=1) / np.maximum(present - zeros, 1)
    figures = present, zeros, negatives, counts.max(axis=1), sizes.round(2)
    return list(map(InSegment, *(each.tolist() for each in figures)))


def add_entities(profile: Profile, read: Columns, times: Values | None) -> None:
    """Where each entity has one row at each time, as shares or sensors do, keep its mean of each number."""
    key, entity_of = _entity_key(profile, read, times) if isinstance(times, Times) else ((), None)
    if entity_of is None:
        return
    first_rows = np.unique(entity_of, return_index=True)[1]
    parts = [np.append(read[name].distinct.astype(str), "null")[read[name].codes[first_rows]] for name in key]
    names = [", ".join(part[:LABEL_LENGTH] for part in each) for each in zip(*parts, strict=True)]
    order = np.argsort(names)
    profile.entity_key, profile.entities = list(key), sorted(names)
    numbers = [each for each in profile.columns if each.type in NUMBER_TYPES and each.name not in key]
    for column in [each for each in numbers if each.name in read][: ENTITY_CELLS // len(names)]:
        values = read[column.name]
        counts = np.bincount(entity_of, values.codes >= 0)[order].tolist()
        sums = np.bincount(entity_of, np.append(values.amounts, 0)[values.codes])[order].tolist()
        column.by_entity = [_rounded(x / n) if n else None for x, n in zip(sums, counts, strict=True)]


def _rounded(mean: float) -> float | None:
    """Keep a whole number as it is, and five digits of any other."""
    return (mean if mean.is_integer() else float(f"{mean:.5g}")) if isfinite(mean) else None


def _entity_key(profile: Profile, read: Columns, times: Times) -> tuple[Sequence[str], Array | None]:
    """Find the fewest columns that, with the time, tell the rows apart. Give them, and each row's entity."""
    moments = max(len(times.counts), 1)
    most = min(profile.rows / moments / FULL_GRID, MOST_ENTITIES)
    labels = [
        column
        for column in profile.columns
        if column.type in CODE_TYPES and column.name in read and 1 < column.distinct <= most
    ]
    texts = [each.name for each in labels if each.type == "text" and each.nulls < each.present]
    # An integer may be an amount, so only the table's first is tried, and after the texts.
    integers = [
        each.name for each in labels if each.type == "integer" and each.name == _first_number(profile)
    ]
    keys = (
        key
        for names in (texts, integers + texts)
        for size in range(1, KEY_COLUMNS + 1)
        for key in islice(combinations(names[:FEW], size), KEYS_TRIED)
    )
    for key in keys:
        combined = np.ravel_multi_index(
            [read[n].codes + 1 for n in key], [len(read[n].counts) + 1 for n in key]
        )
        distinct, entity_of = np.unique(combined, return_inverse=True)
        is_plausible = max(FEWEST_ENTITIES, profile.rows / moments) <= len(distinct) <= most
        if is_plausible and len(np.unique(entity_of * (moments + 1) + times.codes)) == profile.rows:
            return key, entity_of
    return (), None


def _first_number(profile: Profile) -> str | None:
    return next(
        (each.name for each in profile.columns if each.type in NUMBER_TYPES and each.distinct > 1), None
    )
