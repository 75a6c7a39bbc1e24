"""Find the segments in which marked rows are concentrated.

A segment is scored by the likelihood ratio (G) of "its rate differs from the rest" against "one rate fits
all". It counts only if chance, over all the segments tried, would be very unlikely to give that score.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cityflow_dq.sql import Connection, ident, plain, scalar

Array = NDArray[Any]

HOUR = "hour"
MIN_MARKED = 3  # any one or two rows have some rare value in common
MAX_VALUES = 300  # a column with more is not categorical
_CATEGORICAL = ("BIGINT", "INTEGER", "SMALLINT", "TINYINT", "VARCHAR", "BOOLEAN", "DATE")
_ANCHORS = 5  # the best single segments, within which pairs are sought
_CLEARLY_MORE = 1.25  # what a pair must score over the best single segment
_PREFERENCE = 0.9  # a value beats another column's nullness unless that explains clearly more
_CELLS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Condition:
    column: str
    value: Any  # None for a null; for a run of hours, text such as "12-23"
    is_range: bool = False

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.column} is null"
        return f"{self.column} {'in' if self.is_range else '='} {' '.join(str(self.value).split())[:60]}"


@dataclass(frozen=True)
class Segment:
    conditions: tuple[Condition, ...]
    marked: int
    rows: int

    def __str__(self) -> str:
        return " and ".join(map(str, self.conditions))


def candidates(columns: Mapping[str, str], time_column: str | None) -> dict[str, str]:
    """Give each column's SQL to group by. Amounts follow a fault rather than cause it: only their nulls count."""
    found = {
        name: ident(name) if duckdb_type in _CATEGORICAL else f"if({ident(name)} IS NULL, NULL, true)"
        for name, duckdb_type in columns.items()
    }
    has_hours = time_column and columns.get(time_column) == "TIMESTAMP" and HOUR not in found
    return found | ({HOUR: f"hour({ident(time_column or '')})"} if has_hours else {})


def is_nullness(candidate: str) -> bool:
    return candidate.startswith("if(")


def fetch(con: Connection, table: str, expressions: Sequence[str]) -> Iterator[Array]:
    """Read expressions that are never null as arrays, a few at a time if the table is large."""
    step = max(_CELLS_AT_ONCE // max(scalar(con, f"SELECT count(*) FROM {table}"), 1), 1)
    for start in range(0, len(expressions), step):
        selected = ", ".join(f"{sql} AS c{n}" for n, sql in enumerate(expressions[start : start + step]))
        yield from map(np.asarray, con.execute(f"SELECT {selected} FROM {table}").fetchnumpy().values())


class Segmenter:
    """A table's columns as small numbers, read once, so that a search among them needs no query."""

    def __init__(self, con: Connection, table: str, columns: Mapping[str, str]) -> None:
        """`table` keeps its rows in one order, and `columns` comes from `candidates`."""
        self.con, self.table, self.columns = con, table, dict(columns)
        self.names = list(columns)
        self.keys: list[Array] = []  # of each column's values, in the order of their codes; 0 is null
        self._values: dict[int, dict[int, Any]] = {}
        spans: list[tuple[int, int, int]] = []  # a segment's column, and its first and last code
        codes = []
        keyed = [self._key(sql) for sql in columns.values()]
        for n, (sql, found) in enumerate(zip(columns.values(), fetch(con, table, keyed), strict=True)):
            only_null = is_nullness(sql) or len(keys := np.unique(found)) > MAX_VALUES
            self.keys.append(keys := np.array([0, 1], dtype=found.dtype) if only_null else keys)
            codes.append((found != 0 if only_null else np.searchsorted(keys, found)).astype(np.uint16))
            spans += [(n, code, code) for code in range(1 if only_null else len(keys))]
            if sql.startswith("hour("):
                spans += [
                    (n, first, last) for last in range(len(keys)) for first in range(last) if keys[first]
                ]
        self.codes = np.array(codes)
        self.starts = np.cumsum([0, *map(len, self.keys)])
        self.column, self.first, self.last = np.array(spans).T
        self.is_null = np.array([not self.keys[n][code] for n, code, _ in spans])

    @staticmethod
    def _key(sql: str) -> str:
        is_hour = sql.startswith("hour(")
        return f"coalesce({sql} + 1, 0)" if is_hour else f"if({sql} IS NULL, 0, hash({sql}) | 1)"

    @cached_property
    def _sizes(self) -> Array:
        return self._counts(np.ones(self.codes.shape[1], dtype=bool))

    def _counts(self, chosen: Array) -> Array:
        """Count the chosen rows in every segment."""
        rows, step = np.flatnonzero(chosen), _CELLS_AT_ONCE // len(self.names)
        counts = np.zeros(self.starts[-1] + 1, dtype=int)
        for start in range(0, len(rows), step):
            cells = self.codes.take(rows[start : start + step], axis=1) + (self.starts[:-1, None] + 1)
            counts += np.bincount(cells.ravel(), minlength=len(counts))
        below, starts = counts.cumsum(), self.starts[self.column]
        return np.asarray(below[starts + self.last + 1] - below[starts + self.first])

    def _condition(self, segment: int) -> Condition:
        n = self.column[segment]
        name, (first, last) = self.names[n], self.keys[n][[self.first[segment], self.last[segment]]].tolist()
        if first != last:
            return Condition(name, f"{first - 1}-{last - 1}", is_range=True)
        if first and n not in self._values:
            values = (
                f"SELECT DISTINCT {self._key(self.columns[name])}, {self.columns[name]} FROM {self.table}"
            )
            self._values[n] = dict(self.con.execute(values).fetchall())
        return Condition(name, plain(self._values[n][first]) if first else None)

    def find(
        self, marked: Array, among: Array, leaving_out: Collection[str], matters: Callable[[int, int], bool]
    ) -> list[Segment]:
        """List the best first, at most one for each column. `matters` is given a segment's marked and all rows."""
        total, total_marked = int(among.sum()), int(marked.sum())
        if not MIN_MARKED <= total_marked < total:
            return []
        allowed = np.array([name not in leaving_out for name in self.names])[self.column]

        def ranked(*anchor: int) -> Iterator[tuple[float, tuple[int, ...], int, int]]:
            inside, tried, is_null = among, allowed, self.is_null
            for each in anchor:
                codes = self.codes[self.column[each]]
                inside = among & (codes >= self.first[each]) & (codes <= self.last[each])
                tried, is_null = allowed & (self.column != self.column[each]), is_null | is_null[each]
            hits, rows = self._counts(inside & marked), self._sizes if inside.all() else self._counts(inside)
            scores = _score(hits, rows, total_marked, total) * np.where(is_null, _PREFERENCE, 1) * tried
            scores -= 2 * log((tried & (rows > 0)).sum() + 1) * (len(anchor) + 1) + 12
            best = np.flatnonzero(scores > 0)
            for n in best[np.lexsort((self.last[best] - self.first[best], -scores[best].round(6)))]:
                yield scores[n], (*anchor, n), int(hits[n]), int(rows[n])

        singles = list(ranked())
        pairs = [pair for _, anchor, *_ in singles[:_ANCHORS] if (pair := next(ranked(*anchor), None))]
        better = [pair for pair in pairs if pair[0] > _CLEARLY_MORE * singles[0][0] and matters(*pair[2:])]
        by_column = {self.column[each[1][0]]: each for each in reversed(singles) if matters(*each[2:])}
        chosen = [
            *sorted(better, key=lambda pair: -pair[0])[:1],
            *(s for s in singles if by_column.get(self.column[s[1][0]]) is s),
        ]
        return [
            Segment(tuple(map(self._condition, found)), hits, rows) for _, found, hits, rows in chosen[:5]
        ]


def _score(hits: Array, rows: Array, marked: int, total: int) -> Array:
    gain = _fit(hits, rows) + _fit(marked - hits, total - rows) - _fit(np.array(marked), np.array(total))
    return np.where(hits * total > marked * rows, 2 * gain, 0)


def _fit(marked: Array, rows: Array) -> Array:
    """The log-likelihood of the rows under their own rate."""
    hits, misses = (n * np.log(np.maximum(n, 1) / np.maximum(rows, 1)) for n in (marked, rows - marked))
    return np.asarray(hits + misses)
