"""Find the segment that moved a day's mean: the one without which the day looks like the usual days."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from cityflow_dq.monitor.segments import MAX_VALUES, Condition, is_nullness
from cityflow_dq.sql import Connection, literal, one_row, union_by_name

_MAX_SHARE = 0.4  # of the day's rows; a larger segment explains anything
_MIN_EXPLAINED = 0.5


@dataclass(frozen=True)
class Shift:
    where: Condition
    rows: int
    usual_rows: int  # on all the usual days together
    mean: float | None  # None when the segment has vanished
    elsewhere: float
    usually_elsewhere: float


def find_shift(
    con: Connection, rows: str, is_today: str, value: str, columns: Mapping[str, str]
) -> Shift | None:
    """`rows` holds the day's and the usual days'. `columns` comes from `candidates`."""
    tallies = ", ".join(
        f"count({value}) FILTER ({side}), coalesce(fsum({value}) FILTER ({side}), 0)"
        for side in (is_today, f"NOT {is_today}")
    )
    count, total, usual_count, usual_total = one_row(con, f"SELECT {tallies} FROM {rows}")
    if not (count and usual_count and columns and (gap := total / count - usual_total / usual_count)):
        return None
    groups = union_by_name(
        f"""SELECT {literal(name)} AS name, to_json({sql}) AS value, [{tallies}] AS tallies FROM {rows}
            GROUP BY {sql} QUALIFY {sql} IS NULL OR ({not is_nullness(sql)} AND count(*) OVER () <= {MAX_VALUES})"""
        for name, sql in columns.items()
    )
    best, best_score = None, 0.0
    for name, text, (n, summed, usual_n, usual_summed) in con.execute(
        f"FROM ({groups}) ORDER BY ALL"
    ).fetchall():
        share = max(n / count, usual_n / usual_count)
        if share > _MAX_SHARE:
            continue
        elsewhere = (total - summed) / (count - n)
        usually = (usual_total - usual_summed) / (usual_count - usual_n)
        explained = min(1 - (elsewhere - usually) / gap, 1)
        if explained >= _MIN_EXPLAINED and explained - share > best_score:
            where = Condition(name, text and json.loads(text))
            best = Shift(where, int(n), int(usual_n), summed / n if n else None, elsewhere, usually)
            best_score = explained - share
    return best
