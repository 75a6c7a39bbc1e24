"""A score for each dimension: the share of its judged results that passed."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from typing import get_args

from cityflow_dq.checks.base import Dimension
from cityflow_dq.contract import builtin
from cityflow_dq.partitions import Partition
from cityflow_dq.report.facts import CheckFacts, DatasetFacts

# How many of the latest partitions also get a score of their own: a week, four weeks, a quarter and a year.
RECENT = {"hour": 7 * 24, "day": 28, "week": 12, "month": 12}


@dataclass(frozen=True)
class Score:
    dimension: str
    checks: list[CheckFacts]
    passed: int
    judged: int
    recently_passed: int
    recently_judged: int
    # A rule that quarantines passes however many rows it holds, so the score alone would hide those.
    most_failed: tuple[str, int, int] | None  # a check, its failing rows and its rows


def scores_of(facts: DatasetFacts, recent_count: int) -> list[Score]:
    recent = set(list(facts.built)[-recent_count:])
    by_dimension: dict[str, list[CheckFacts]] = {dimension: [] for dimension in get_args(Dimension)}
    for check in facts.checks.values():
        by_dimension.setdefault(check.latest.dimension, []).append(check)
    return [
        Score(dimension, checks, *_tally(checks, facts.built), *_tally(checks, recent), _most_failed(checks))
        for dimension, checks in by_dimension.items()
        if checks
    ]


def _tally(checks: list[CheckFacts], partitions: Container[Partition]) -> tuple[int, int]:
    """Count the results on these partitions that passed, and those that were judged."""
    statuses = Counter(
        result.status for check in checks for key, result in check.results.items() if key in partitions
    )
    return statuses["pass"], statuses.total() - statuses["not_evaluated"]


def _most_failed(checks: list[CheckFacts]) -> tuple[str, int, int] | None:
    counts = []
    for check in checks:
        failing = sum(result.failing for result in check.results.values())
        rows = sum(result.evaluated for result in check.results.values())
        if failing and rows and check.latest.unit == "rows" and check.name != builtin.MIN_PASS_RATE:
            counts.append((check.name, failing, rows))
    return max(counts, key=lambda each: each[1] / each[2], default=None)
