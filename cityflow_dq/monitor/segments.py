"""Find the segments in which marked rows are concentrated.

A segment is scored by the likelihood ratio (G) of "its rate differs from the rest" against "one rate fits
all". It counts only if chance, over all the segments tried, would be very unlikely to give that score.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import log
from typing import Any

from cityflow_dq.sql import Connection, ident, literal, one_row, plain, union_by_name

HOUR = "hour"
MIN_MARKED = 3  # any one or two rows have some rare value in common
MAX_VALUES = 300  # a column with more is not categorical
_CATEGORICAL = ("BIGINT", "INTEGER", "SMALLINT", "TINYINT", "VARCHAR", "BOOLEAN", "DATE")
_ANCHORS = 5  # the best single segments, within which pairs are sought
_CLEARLY_MORE = 1.25  # what a pair must score over the best single segment
_PREFERENCE = 0.9  # a value beats another column's nullness unless that explains clearly more


@dataclass(frozen=True)
class Condition:
    column: str
    value: Any  # None for a null; for a run of hours, text such as "12-23"
    sql: str

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.column} is null"
        text = " ".join(str(self.value).split())
        return f"{self.column} {'in' if ' BETWEEN ' in self.sql and self.column == HOUR else '='} {text[:60]}"


@dataclass(frozen=True)
class Segment:
    conditions: tuple[Condition, ...]
    marked: int
    rows: int
    score: float = 0

    def __str__(self) -> str:
        return " and ".join(map(str, self.conditions))


def candidates(columns: Mapping[str, str], time_column: str | None) -> dict[str, str]:
    """For each column, SQL to group by. Amounts follow a fault rather than cause it: only their nulls count."""
    found = {
        name: ident(name) if duckdb_type in _CATEGORICAL else f"if({ident(name)} IS NULL, NULL, true)"
        for name, duckdb_type in columns.items()
    }
    has_hours = time_column and columns.get(time_column) == "TIMESTAMP" and HOUR not in found
    return found | ({HOUR: f"hour({ident(time_column or '')})"} if has_hours else {})


def is_nullness(candidate: str) -> bool:
    return candidate.startswith("if(")


def find_segments(
    con: Connection, rows: str, marked: str, columns: Mapping[str, str], matters: Callable[[Segment], bool]
) -> list[Segment]:
    """Best first, at most one for each column. `columns` comes from `candidates`."""
    total, total_marked = one_row(con, f"SELECT count(*), count(*) FILTER ({marked}) FROM {rows}")
    if not columns or not MIN_MARKED <= total_marked < total:
        return []

    def scored(within: tuple[Condition, ...]) -> list[Segment]:
        found = list(_segments(con, rows, marked, columns, within))
        chance = 2 * log(len(found) + 1) * (len(within) + 1) + 12
        ranked = (replace(each, score=_score(each, total_marked, total) - chance) for each in found)
        return sorted(ranked, key=lambda each: -each.score)

    singles = scored(())
    anchors = [each for each in singles[:_ANCHORS] if each.score > 0]
    pairs = [pair for anchor in anchors for pair in scored(anchor.conditions)[:1]]
    bar = _CLEARLY_MORE * anchors[0].score if anchors else 0
    best_pair = sorted(
        (pair for pair in pairs if pair.score > bar and matters(pair)), key=lambda pair: -pair.score
    )[:1]
    by_column: dict[str, Segment] = {}
    for segment in singles:
        if segment.score > 0 and matters(segment):
            by_column.setdefault(segment.conditions[0].column, segment)
    return [*best_pair, *by_column.values()][:5]


def _segments(
    con: Connection, rows: str, marked: str, columns: Mapping[str, str], within: tuple[Condition, ...]
) -> Iterator[Segment]:
    where = " AND ".join(condition.sql for condition in within) or "true"
    others = {name: sql for name, sql in columns.items() if name not in [each.column for each in within]}
    counts = (
        f"""SELECT {literal(name)} AS name, to_json({sql}) AS value, count(*) FILTER ({marked}) AS marked, count(*) AS n
            FROM {rows} WHERE {where} GROUP BY {sql} QUALIFY count(*) OVER () <= {MAX_VALUES} OR {sql} IS NULL"""
        for name, sql in others.items()
    )
    hours: dict[int, tuple[int, int]] = {}
    found = con.execute(f"FROM ({union_by_name(counts)}) ORDER BY name, value").fetchall() if others else []
    for name, text, marked_rows, count in sorted(found, key=lambda row: list(others).index(row[0])):
        value = None if text is None else json.loads(text)
        if value is not None and is_nullness(others[name]):
            continue
        if others[name].startswith("hour(") and value is not None:
            hours[value] = marked_rows, count
            continue
        sql = f"{others[name]} IS NOT DISTINCT FROM {literal(value)}"
        yield Segment((*within, Condition(name, plain(value), sql)), marked_rows, count)
    for first in hours:
        for last in (hour for hour in hours if hour >= first):
            inside = [counted for hour, counted in hours.items() if first <= hour <= last]
            test = f"= {first}" if first == last else f"BETWEEN {first} AND {last}"
            condition = Condition(
                HOUR, first if first == last else f"{first}-{last}", f"{others[HOUR]} {test}"
            )
            yield Segment(
                (*within, condition), sum(each[0] for each in inside), sum(each[1] for each in inside)
            )


def _score(segment: Segment, marked: int, rows: int) -> float:
    if segment.marked * rows <= marked * segment.rows:
        return 0
    rest = _fit(marked - segment.marked, rows - segment.rows)
    score = 2 * (_fit(segment.marked, segment.rows) + rest - _fit(marked, rows))
    return score * _PREFERENCE if any(each.value is None for each in segment.conditions) else score


def _fit(marked: int, rows: int) -> float:
    """The log-likelihood of the rows under their own rate."""
    return sum(count * log(count / rows) for count in (marked, rows - marked) if count)
