"""Is the newest published data as recent as the contract says it should be?"""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from cityflow_dq.contract import Contract, builtin
from cityflow_dq.days import month_end
from cityflow_dq.engine.ledger import Ledger
from cityflow_dq.partitions import Partition
from cityflow_dq.results import Result
from cityflow_dq.store.state import State
from cityflow_dq.wording import counted

_HOUR = timedelta(hours=1)
_MOST_HOURS_TOLD = 72  # a greater age is easier to read in days
_BACKFILL = timedelta(31)  # how far past its successor's deadline a partition is when it counts as old data
_LONGEST_CLOSURE = {"hour": 31 * 24}  # partitions in a row that `empty_days` is taken to allow; else 31


class Freshness(Result):
    backfill: bool = False  # the data is old because old days were loaded, not because a delivery is late


def freshness(
    contract: Contract, state: State, ledgers: Mapping[str, Ledger], now: date | None = None
) -> Freshness:
    """Judge the whole dataset by the age of its data, not by the time of the last run. A date means its noon."""
    grain, noun, zone = contract.grain, contract.partition, ZoneInfo(contract.timezone)
    now = now or contract.now()
    now = now.astimezone(zone) if isinstance(now, datetime) else datetime.combine(now, time(12), zone)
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
    past = (stored for key, stored in reversed(state.partitions.items()) if key and key <= grain.at(now))
    if not (stored := next((each for each in past if each.expired or each.serving(contract.clean)), None)):
        return result
    result.status, result.evaluated_rows = "pass", 1
    newest, unit = stored.partition, "hour" if noun == "hour" else "day"
    age = _age(contract, newest, now)
    ended = "" if noun in ("hour", "day") else "which ended "
    span = counted(age // 24, "day") if unit == "hour" and age > _MOST_HOURS_TOLD else counted(age, unit)
    ago = f"{ended}{span} ago" if age or not ended else "which has not ended"
    said = f"the newest published {noun} is {newest}, {ago}"
    coming = (grain.shift(newest, steps + 1) for steps in range(_LONGEST_CLOSURE.get(noun, 31)))
    following = next((partition for partition in coming if not contract.allows_no_rows(partition)), None)
    if contract.last_day and grain.days(following or newest)[0] > contract.last_day:
        result.message = f"the dataset is published up to its last day, {contract.last_day}"
        return result
    if following is None:
        result.message = f"{said}; any later {noun} may be empty"
        return result
    parts = list(filter(None, map(ledgers.get, stored.current.parts)))
    period, expected_by, limit = _expectation(contract, newest, following, parts)
    result.value, result.expected_max = age, _age(contract, newest, limit)
    result.compared_with = f"the time {now:%Y-%m-%d %H:%M}" if noun == "hour" else f"the date {now.date()}"
    result.message = f"{said}; {period} is expected by {expected_by}"
    if now > limit:
        result.status, result.failing_rows = "warn", 1
        result.backfill = min(now, stored.builds[0].checked_at).date() - limit.date() > _BACKFILL
        result.message = (
            f"{said}; it was loaded as a backfill, and {period} is not published yet"
            if result.backfill
            else f"{said}; {period} is overdue: it was expected by {expected_by}"
        )
    return result


def _age(contract: Contract, partition: Partition, at: datetime) -> int:
    """Count the hours since an hour began, or the days since a longer partition's last day."""
    if contract.partition == "hour":
        return int((at.timestamp() - contract.grain.start(partition).timestamp()) // _HOUR.total_seconds())
    return max((at.date() - contract.grain.days(partition)[1]).days, 0)


def _expectation(
    contract: Contract, newest: Partition, following: Partition, parts: Sequence[Ledger]
) -> tuple[str, str, datetime]:
    """Name the delivery that brings the following partition and when it is expected, and give its deadline.

    `parts` are those that brought the newest partition. Their names tell how much one delivery holds.
    """
    grain, source, zone = contract.grain, contract.source, ZoneInfo(contract.timezone)
    first_day, last_day = grain.days(following)
    if contract.partition == "hour" and _comes_by_the_hour(contract, parts):
        delay, grace = (
            1 if hours is None else hours for hours in (source.expected_delay_hours, source.grace_hours)
        )
        expected_by = grain.end(following).astimezone(UTC) + delay * _HOUR
        return following, f"{expected_by.astimezone(zone):%Y-%m-%d %H:%M}", expected_by + grace * _HOUR
    period = following
    if any(part.month and not part.day for part in parts):
        last_day = month_end(last_day)
        if month_end(first_day) > month_end(grain.days(newest)[1]):
            period = following[:7]  # only a month of which nothing is published is named as a whole
    return period, str(source.due(last_day)), datetime.combine(source.deadline(last_day), time.max, zone)


def _comes_by_the_hour(contract: Contract, parts: Sequence[Ledger]) -> bool:
    """Tell whether hours are awaited one by one. The contract can say; otherwise a day's or month's file means no."""
    source = contract.source
    if source.expected_delay_hours is not None or source.grace_hours is not None:
        return True
    says_days = source.model_fields_set & {"expected_delay_days", "grace_days"}
    return not says_days and not any(part.month and len(part.partitions) > 1 for part in parts)
