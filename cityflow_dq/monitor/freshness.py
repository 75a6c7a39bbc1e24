"""Is the newest published data as recent as the contract says it should be?"""

from collections.abc import Mapping
from datetime import date, timedelta

from cityflow_dq.contract import Contract, builtin
from cityflow_dq.days import month_end
from cityflow_dq.engine.ledger import Ledger
from cityflow_dq.results import Result
from cityflow_dq.source.place import deadline, due
from cityflow_dq.store.state import State

_BACKFILL = timedelta(31)  # how far past its successor's deadline a partition is when it counts as old data
_LONGEST_CLOSURE = {"hour": 31 * 24}  # partitions in a row that `empty_days` is taken to allow; else 31


class Freshness(Result):
    backfill: bool = False  # the data is old because old days were loaded, not because a delivery is late


def freshness(
    contract: Contract, state: State, ledgers: Mapping[str, Ledger], today: date | None = None
) -> Freshness:
    """Judge the whole dataset by the age of its data, not by the time of the last run."""
    today, grain, noun = today or contract.now().date(), contract.grain, contract.partition
    result = Freshness(
        name=builtin.FRESHNESS,
        asset=contract.clean,
        dimension="timeliness",
        status="not_evaluated",
        unit="tables",
        warn_above=0,
        message=f"no {noun} has been published yet"
        if contract.time_column
        else "the table has no time column",
    )
    # A mistyped year must not make the data look fresh for ever.
    past = (stored for key, stored in reversed(state.partitions.items()) if key and key[:10] <= str(today))
    if not (stored := next((each for each in past if each.expired or each.serving(contract.clean)), None)):
        return result
    result.status, result.evaluated_rows = "pass", 1
    newest = min(grain.days(stored.partition)[1], today)
    age = f"the newest published {noun} is {stored.partition}, {(today - newest).days:,} days ago"
    coming = (grain.shift(stored.partition, steps + 1) for steps in range(_LONGEST_CLOSURE.get(noun, 31)))
    following = next((partition for partition in coming if not contract.allows_no_rows(partition)), None)
    if contract.last_day and grain.days(following or stored.partition)[0] > contract.last_day:
        result.message = f"the dataset is published up to its last day, {contract.last_day}"
        return result
    if following is None:
        result.message = f"{age}; any later {noun} may be empty"
        return result
    period, (first_day, last_day) = following, grain.days(following)
    parts = filter(None, map(ledgers.get, stored.current.parts))
    if any(ledger.month and not ledger.day for ledger in parts):  # it comes in a month's file
        period, last_day = (
            f"{first_day:%Y-%m}" if first_day.month != newest.month else following,
            month_end(last_day),
        )
    expected_by, limit = due(last_day, contract.source), deadline(last_day, contract.source)
    result.value, result.expected_max = (today - newest).days, (limit - newest).days
    result.compared_with = f"the date {today}"
    result.message = f"{age}; {period} is expected by {expected_by}"
    if today > limit:
        result.status, result.failing_rows = "warn", 1
        result.backfill = min(today, stored.builds[0].checked_at.date()) - limit > _BACKFILL
        result.message = (
            f"{age}; it was loaded as a backfill, and {period} is not published yet"
            if result.backfill
            else f"{age}; {period} is overdue: it was expected by {expected_by}"
        )
    return result
