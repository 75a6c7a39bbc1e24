"""Turn measurements into results, by the contract's thresholds and waivers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from cityflow_dq.checks.base import Check, exceeds
from cityflow_dq.checks.history import ColumnsAsUsual
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.contract import Contract, Waiver, builtin
from cityflow_dq.engine.gate import notes_of
from cityflow_dq.engine.ledger import Ledger
from cityflow_dq.engine.repair import REPAIRS
from cityflow_dq.partitions import Partition, day_of
from cityflow_dq.privacy import without_sensitive
from cityflow_dq.results import Measurement, Report, Result, Status


def judge(contract: Contract, name: str, measured: Measurement, waiver: Waiver | None = None) -> Result:
    check, placement = contract.all_checks[name], contract.placements[name]
    warn_above, fail_above = check.thresholds
    quarantines = check.quarantines and contract.store_rows
    if check.quarantines and not quarantines:  # the failing rows stay in the table, so someone must be told
        warn_above = check.warn_above or 0
    status = _status(check, measured, warn_above)
    message = _message(check, measured, status, fail_above if status == "fail" else warn_above, quarantines)
    waived = waiver is not None and status in ("warn", "fail") and not measured.error
    result = Result(
        **{**dict(measured), "message": message},
        name=name,
        asset=placement.asset,
        dimension=check.dimension,
        status="waived" if waived else status,
        quarantines=quarantines,
        warn_above=warn_above,
        fail_above=fail_above,
        stops=list(placement.stops) if can_block(check) else [],
        waiver=str(waiver) if waived else None,
    )
    return without_sensitive(contract, result)


def can_block(check: Check) -> bool:
    """Tell whether a check can block. One that quarantines blocks if its SQL fails, to keep bad rows out."""
    if isinstance(check, ColumnsAsUsual) and check.block:
        return True
    return check.thresholds[1] is not None or check.quarantines


def _status(check: Check, measured: Measurement, warn_above: int | str | None) -> Status:
    if measured.error:
        return "fail" if can_block(check) else "warn"
    failing, evaluated = measured.failing_rows, measured.evaluated_rows
    only_nulls = measured.unit == "rows" and measured.null_rows == evaluated
    if not failing and (not evaluated or only_nulls):
        return "not_evaluated"
    if exceeds(check.thresholds[1], failing, evaluated) or (
        isinstance(check, ColumnsAsUsual) and check.blocks(measured)
    ):
        return "fail"
    return "warn" if exceeds(warn_above, failing, evaluated) else "pass"


def _message(check: Check, measured: Measurement, status: Status, limit: object, quarantines: bool) -> str:
    if measured.error or measured.message:
        return measured.error or measured.message
    if status == "not_evaluated":
        return "every value is null" if measured.evaluated_rows else "there are no rows to judge"
    failing, evaluated = measured.failing_rows, measured.evaluated_rows
    message = f"{failing:,} of {evaluated:,} {measured.unit} fail"
    if failing:
        message += f" ({percent(failing / max(evaluated, 1))})"
        message += " and are quarantined" if quarantines else ""
        message += f": {detail}" if (detail := check.detail(measured)) else ""
    if measured.before_repair not in (None, failing):
        message += f"; {measured.before_repair:,} failed before repair"
    if status != "pass":
        message += f"; the limit is {limit}"
    return message


def percent(share: float) -> str:
    """Write a share with enough digits that a few rows in millions do not show as 0%."""
    return f"{share:.2%}" if share >= 0.001 or not share else f"{share * 100:.{_digits(share)}f}%"


def share(part: float, whole: float) -> str:
    """Write a percentage, which is never rounded up to 100%."""
    if not whole:
        return "n/a"
    if part in (0, whole):
        return f"{part / whole:.0%}"
    return percent(part / whole) if part / whole < 0.001 else f"{min(part / whole, 0.999):.1%}"


def _digits(share: float) -> int:
    return next(digits for digits in range(2, 16) if share * 10 ** (digits + 1) >= 1)


def stopped_assets(results: Iterable[Result]) -> set[str]:
    return {asset for result in results if result.status == "fail" for asset in result.stops}


def judge_all(
    contract: Contract, measurements: Mapping[str, Measurement], waivers: Mapping[str, Waiver]
) -> list[Result]:
    """Give a result for every check of the contract. One that was never reached says what stopped it."""
    judged = {name: judge(contract, name, found, waivers.get(name)) for name, found in measurements.items()}
    failed = [name for name, result in judged.items() if result.status == "fail"]
    unreached = Measurement(message=f"not reached, since {failed[0]} failed" if failed else "")
    return [judged.get(name) or judge(contract, name, unreached) for name in contract.all_checks]


def build_report(
    contract: Contract,
    partition: Partition,
    now: datetime,
    ledgers: Sequence[Ledger],
    measurements: Mapping[str, Measurement],
    rows: Mapping[str, int],
    leave_out: Collection[str],
) -> Report:
    """Judge a partition's or a batch's measurements, except the checks in `leave_out`. `rows` counts each table."""
    judged = judge_all(contract, measurements, contract.waivers_for(partition, now.date()))
    results = [result for result in judged if result.name not in leave_out]
    failed = [result for result in results if result.status == "fail"]
    for result in failed:
        if result.name == builtin.MIN_PASS_RATE and not result.error:
            result.message += _main_cause(contract, judged)
    notes = without_sensitive(contract, Report(status="passed", notes=notes_of(ledgers)))
    return Report(
        day=day_of(partition),
        partition=partition,
        status="blocked" if failed else "passed",
        total_rows=rows.get(contract.raw, 0),
        rows_failed_any_check=rows.get(contract.quarantine, 0),
        rows_passed=rows.get(contract.clean, 0),
        checks=row_check_counts(contract, results),
        results=results,
        reasons=[f"{result.name}: {result.message}" for result in failed],
        notes=notes.notes,
        quoting=notes.quoting,
        repaired_cells=rows.get(REPAIRS, 0),
        checked_at=now,
    )


def _main_cause(contract: Contract, results: Sequence[Result]) -> str:
    """Name the check that quarantined the most rows."""
    quarantining = (each for each in results if contract.all_checks[each.name].quarantines)
    worst = max(quarantining, key=lambda each: each.failing_rows, default=None)
    if not (worst and worst.failing_rows):
        return ""
    detail = contract.all_checks[worst.name].detail(worst)
    verb = "quarantined" if worst.quarantines else "failed"
    return f"; {worst.name} {verb} {worst.failing_rows:,}" + (f" ({detail})" if detail else "")


def row_check_counts(contract: Contract, results: Iterable[Result]) -> dict[str, int]:
    checks = contract.all_checks
    return {each.name: each.failing_rows for each in results if isinstance(checks[each.name], RowCheck)}
