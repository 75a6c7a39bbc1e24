"""Each summary by its groups: over all published days, and on the latest."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

from cityflow_dq.contract import Aggregate, Contract, Summary
from cityflow_dq.partitions import Partition
from cityflow_dq.report.facts import Facts
from cityflow_dq.sql import Connection, connect, ident, read_parquet
from cityflow_dq.store import layout
from cityflow_dq.store.home import Home

MOST_GROUPS = 12


@dataclass(frozen=True)
class Group:
    key: list[Any]
    measures: list[float | None]
    by_day: dict[Partition, float | None]  # of the first measure


@dataclass(frozen=True)
class SummaryFacts:
    name: str
    declared: Summary
    days: list[Partition]
    outdated: list[Partition]  # left out, since readers still get an earlier build of them
    whole: list[Group] = field(default_factory=list)  # the largest groups
    latest: list[Group] = field(default_factory=list)
    groups: int = 0
    problem: str | None = None


def read_summaries(home: Home, contract: Contract, facts: Facts) -> list[SummaryFacts]:
    return [_read(home, contract, facts, name) for name in contract.summaries]


def _read(home: Home, contract: Contract, facts: Facts, name: str) -> SummaryFacts:
    summary = contract.summaries[name]
    served = {day: each.stored for day, each in facts.days.items() if each.stored.serving(name)}
    outdated = [day for day, stored in served.items() if name in stored.pointer.left_behind]
    builds = {day: stored.serving(name) for day, stored in served.items() if day not in outdated}
    files = {
        day: home.build_file(build, name)
        for day, build in builds.items()
        if build and name in build.files and not home.harm(layout.build_file(build, name), build.files[name])
    }
    if not files:
        return SummaryFacts(name, summary, [], outdated, problem="No present build has published it.")
    day = f"({contract.grain.key_sql(ident(summary.day_column))})::VARCHAR" if contract.time_column else "''"
    for _ in range(2):  # a query can fail when a run replaces a file under it
        try:
            with connect() as con:
                whole, groups = _groups(con, summary, day, list(files.values()))
                latest = _groups(con, summary, day, list(files.values())[-1:])[0]
                return SummaryFacts(name, summary, list(files), outdated, whole, latest, groups)
        except duckdb.Error:
            continue
    return SummaryFacts(
        name,
        summary,
        [],
        outdated,
        problem="Its files do not fit this contract until the days are run again.",
    )


def _groups(con: Connection, summary: Summary, day: str, files: list[Path]) -> tuple[list[Group], int]:
    weight = next((ident(name) for name, each in summary.measures.items() if each.function == "count"), None)
    measures = [
        f"any_value({ident(name)})" if len(files) == 1 else _over_days(ident(name), each, weight)
        for name, each in summary.measures.items()
    ]
    keys = [f"{ident(column)}::VARCHAR" for column in summary.group_by]
    found = con.execute(
        f"""SELECT [{", ".join(keys)}], [{", ".join(f"({sql})::DOUBLE" for sql in measures)}],
                list({day}), list({ident(next(iter(summary.measures)))}::DOUBLE), count(*) OVER ()
            FROM {read_parquet(*files)} {f"GROUP BY {', '.join(keys)}" if keys else ""}
            ORDER BY 2 DESC, 1 LIMIT {MOST_GROUPS}"""
    ).fetchall()
    groups = [
        Group(key, values, dict(zip(days or [], firsts or [], strict=True)))
        for key, values, days, firsts, _ in found
    ]
    return groups, found[0][-1] if found else 0


def _over_days(column: str, measure: Aggregate, weight: str | None) -> str:
    """Combine a measure over days. Medians, and means without their counts, cannot be combined."""
    if measure.function == "mean" and weight:
        return f"fsum({column} * {weight}) / nullif(sum({weight}) FILTER ({column} IS NOT NULL), 0)"
    combined = {"count": "sum", "sum": "fsum", "min": "min", "max": "max"}.get(measure.function)
    return f"{combined}({column})" if combined else "NULL"
