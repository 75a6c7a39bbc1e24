"""Is the newest published data as recent as the contract says it should be?"""

from datetime import date, timedelta

from cityflow_dq.contract import Contract, builtin
from cityflow_dq.days import month_end
from cityflow_dq.results import Result
from cityflow_dq.source.place import deadline, due
from cityflow_dq.store.index import Index


def freshness(contract: Contract, index: Index, today: date | None = None) -> Result:
    """One result for the whole dataset. It goes by the age of the data, not by the time of the last run."""
    today = today or contract.now().date()
    result = Result(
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
    if contract.last_day and newest >= contract.last_day:
        result.message = f"the dataset is published up to its last day, {contract.last_day}"
        return result
    ledgers = (index.ledger(name) for name in state.sources)
    monthly = any(ledger and ledger.month and not ledger.day for ledger in ledgers)
    following = newest + timedelta(1)
    last_day = month_end(following) if monthly else following
    period = f"{following:%Y-%m}" if monthly else str(following)
    if overdue := today > deadline(last_day, contract.source):
        result.status, result.failing_rows = "warn", 1
    result.value = (today - newest).days
    result.expected_max = (deadline(last_day, contract.source) - newest).days
    result.compared_with = f"the date {today}"
    result.message = (
        f"the newest published day is {newest}, {result.value:,.0f} days ago; "
        f"{period} {'is overdue: it was' if overdue else 'is'} expected by {due(last_day, contract.source)}"
    )
    return result
