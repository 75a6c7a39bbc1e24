"""A score for each dimension: the share of its judged results that passed."""

from dataclasses import dataclass
from typing import get_args

from cityflow_dq.checks.base import Dimension
from cityflow_dq.contract import builtin
from cityflow_dq.report.facts import CheckFacts, Facts

RECENT = {
    "hour": 7 * 24,
    "day": 28,
    "week": 12,
    "month": 12,
}  # the latest partitions, which are scored apart too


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


def scores_of(facts: Facts, recent_count: int) -> list[Score]:
    recent, every = set(list(facts.built)[-recent_count:]), facts.checks.values()
    scores = []
    for dimension in dict.fromkeys([*get_args(Dimension), *(each.latest.dimension for each in every)]):
        if not (checks := [check for check in every if check.latest.dimension == dimension]):
            continue
        judged = [
            (partition in recent, point.status == "pass")
            for check in checks
            for partition, point in check.points.items()
            if point.status != "not_evaluated"
        ]
        lately = [passed for is_recent, passed in judged if is_recent]
        passes = sum(passed for _, passed in judged)
        scores.append(
            Score(dimension, checks, passes, len(judged), sum(lately), len(lately), _most_failed(checks))
        )
    return scores


def _most_failed(checks: list[CheckFacts]) -> tuple[str, int, int] | None:
    counts = [
        (
            check.name,
            sum(point.failing for point in check.points.values()),
            sum(point.evaluated for point in check.points.values()),
        )
        for check in checks
        if check.latest.unit == "rows" and check.name != builtin.MIN_PASS_RATE
    ]
    return max(
        (each for each in counts if each[1] and each[2]), key=lambda each: each[1] / each[2], default=None
    )
