"""The two checks on the whole dataset: is it fresh, and is any of it stale?"""

from collections.abc import Iterable, Mapping

from cityflow_dq.contract import Contract, builtin
from cityflow_dq.monitor.freshness import freshness
from cityflow_dq.orchestration.specs import NO_STALE_DAYS, dataset_checks
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.results import Day, Result
from cityflow_dq.store.index import Index

_DAYS_SHOWN = 62


def stale_days(plans: Iterable[DayPlan]) -> dict[Day, str]:
    """Why what is published for a day is not what its inputs give now."""
    found = {}
    for plan in plans:
        if plan.state and plan.reasons:
            found[plan.day] = "; ".join(plan.messages)
        elif plan.state and plan.state.left_behind:
            cause = (
                f"blocked by {', '.join(plan.state.blocked_by)}"
                if plan.state.blocked_by
                else "partly rebuilt"
            )
            found[plan.day] = f"{cause}; from an earlier build: {', '.join(plan.state.left_behind)}"
    return found


def dataset_results(contract: Contract, index: Index, plans: Iterable[DayPlan]) -> list[Result]:
    """`plans` are those of every stored day."""
    stored = [plan for plan in plans if plan.state]
    results = {
        builtin.FRESHNESS: freshness(contract, index),
        NO_STALE_DAYS: _staleness(contract, stale_days(stored), len(stored)),
    }
    return [results[name] for name in dataset_checks(contract)]


def _staleness(contract: Contract, stale: Mapping[Day, str], days: int) -> Result:
    sample = [{"day": str(day or "the table"), "why": why} for day, why in stale.items()][-_DAYS_SHOWN:]
    message = f"{len(stale):,} of {days:,} stored days are stale" if days else "no day is stored yet"
    return Result(
        name=NO_STALE_DAYS,
        asset=contract.clean,
        dimension="timeliness",
        status="warn" if stale else "pass" if days else "not_evaluated",
        failing_rows=len(stale),
        evaluated_rows=days,
        unit="days",
        warn_above=0,
        message=message + (f"; the newest is {sample[-1]['day']}: {sample[-1]['why']}" if stale else ""),
        sample=sample,
    )
