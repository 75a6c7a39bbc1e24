"""Is the newest published data as recent as the contract says it should be?"""

from datetime import date, timedelta

from cityflow_dq.contract import Contract, builtin
from cityflow_dq.days import month_end
from cityflow_dq.results import Report, Result
from cityflow_dq.source.place import deadline, due
from cityflow_dq.store.index import Index
from cityflow_dq.store.records import DayState, load

_BACKFILL = timedelta(31)  # how far past its successor's deadline a day is when it counts as old data


class Freshness(Result):
    backfill: bool = False  # the data is old because old days were loaded, not because a delivery is late


def freshness(contract: Contract, index: Index, today: date | None = None) -> Freshness:
    """Judge the whole dataset by the age of its data, not by the time of the last run."""
    today = today or contract.now().date()
    result = Freshness(
        name=builtin.FRESHNESS,
        asset=contract.clean,
        dimension="timeliness",
        status="not_evaluated",
        unit="tables",
        warn_above=0,
        message="no day has been published yet" if contract.time_column else "the table has no time column",
    )
    # A mistyped year must not make the data look fresh for ever.
    past = (state for state in index.newest_first() if state.day and state.day <= today)
    state = next((state for state in past if contract.clean in state.files), None)
    if not (state and (newest := state.day)):
        return result
    result.status, result.evaluated_rows = "pass", 1
    age = f"the newest published day is {newest}, {(today - newest).days:,} days ago"
    coming = (newest + timedelta(days) for days in range(1, 32))
    following = next((day for day in coming if not contract.may_be_empty(day)), None)
    if contract.last_day and (following or newest) > contract.last_day:
        result.message = f"the dataset is published up to its last day, {contract.last_day}"
        return result
    if following is None:
        result.message = f"{age}; any later day may be empty"
        return result
    ledgers = (index.ledger(name) for name in state.sources)
    monthly = any(ledger and ledger.month and not ledger.day for ledger in ledgers)
    last_day, period = (month_end(following), f"{following:%Y-%m}") if monthly else (following, following)
    expected_by, limit = due(last_day, contract.source), deadline(last_day, contract.source)
    result.value, result.expected_max = (today - newest).days, (limit - newest).days
    result.compared_with = f"the date {today}"
    result.message = f"{age}; {period} is expected by {expected_by}"
    if today > limit:
        result.status, result.failing_rows = "warn", 1
        result.backfill = min(today, _first_built(index, state)) - limit > _BACKFILL
        result.message = (
            f"{age}; it was loaded as a backfill, and {period} is not published yet"
            if result.backfill
            else f"{age}; {period} is overdue: it was expected by {expected_by}"
        )
    return result


def _first_built(index: Index, state: DayState) -> date:
    earliest = min(index.home.history_file(state.day, state.build_id).parent.glob("*.json"), default=None)
    report = load(Report, earliest) if earliest else None
    return ((report and report.checked_at) or state.checked_at).date()
