"""The usual range of a check whose own result gives none."""

from collections.abc import Iterable

from cityflow_dq.checks import FailingShare
from cityflow_dq.contract import Contract
from cityflow_dq.engine.judge import percent
from cityflow_dq.results import Report, Result

USUAL_DAYS = 28


def usual_range(contract: Contract, result: Result, report: Report, earlier: Iterable[Report]) -> str | None:
    """That of the check which watches its failing share, or else what it found on `earlier` days."""
    if result.unit != "rows":
        return None
    for other in report.results:
        check, low, high = contract.checks.get(other.name), other.expected_min, other.expected_max
        watches = isinstance(check, FailingShare) and check.check == result.name
        if watches and low is not None and high is not None:
            return f"{percent(low)} to {percent(high)} of rows fail"
    shares = [
        each.share or 0 for past in earlier for each in past.with_status("pass") if each.name == result.name
    ]
    if not shares:
        return None
    span = " to ".join(dict.fromkeys([percent(min(shares)), percent(max(shares))]))
    days = contract.partition if len(shares) == 1 else f"{len(shares)} {contract.partition}s"
    return f"{span} of rows failed on the last {days} that it passed"
