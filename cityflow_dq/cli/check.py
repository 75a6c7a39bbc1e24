"""`check`: judge files as one batch."""

from collections.abc import Mapping
from pathlib import Path
from typing import get_args

from cityflow_dq.api import check
from cityflow_dq.checks.base import Dimension
from cityflow_dq.checks.history import HistoryCheck
from cityflow_dq.cli import output
from cityflow_dq.contract import Contract, load_contract
from cityflow_dq.defaults import DEFAULT_HOME
from cityflow_dq.engine.judge import percent
from cityflow_dq.pipeline.dataset import remembered, remembered_contract
from cityflow_dq.results import Report, Result
from cityflow_dq.store.home import Home


def check_and_show(
    files: list[Path], home: Path | None, contract: str | None, lookups: Mapping[str, str], as_json: bool
) -> int:
    opened = Home.at(home or DEFAULT_HOME)
    loaded = load_contract(contract or remembered_contract(opened))
    report = check(files, loaded, lookups=_at_hand(opened, loaded) | dict(lookups))
    if as_json:
        output.print_json(report.model_dump(mode="json"))
    else:
        _show(loaded, report)
    return int(report.status == "blocked")


def _at_hand(home: Home, contract: Contract) -> dict[str, str]:
    """The lookups that the home remembers, or else has published."""
    found = {name: str(home.table_file(asset)) for name, asset in contract.lookup_assets.items()}
    found |= {name: place for name, place in remembered(home).lookups.items() if Path(place).exists()}
    return {name: place for name, place in found.items() if name in contract.lookups and Path(place).exists()}


def _show(contract: Contract, report: Report) -> None:
    shown = [each for each in report.results if not isinstance(contract.all_checks[each.name], HistoryCheck)]
    if not report.total_rows:
        shown = [each for each in shown if each.status != "not_evaluated"]
    shown.sort(key=lambda each: get_args(Dimension).index(each.dimension))
    repaired = any(each.before_repair not in (None, each.failing_rows) for each in shown)
    numbers = [*(["before repair"] if repaired else []), "failing", "of", "share"]
    firsts = {each.dimension: each.name for each in reversed(shown)}
    rows = (_cells(each, firsts[each.dimension] == each.name, repaired) for each in shown)
    output.table(["dimension", "check", "result", *numbers, "limit"], rows, numbers=numbers)
    output.say()
    for result in shown:
        if result.status in ("fail", "warn", "waived") or "lookup" in result.message:
            parts = ", ".join(f"{name} {count:,}" for name, count in result.parts.items())
            line = f"{result.status.replace('_', ' ')}  {result.name}: {result.message}"
            output.say(line + (f" (by part: {parts})" if parts else ""))
    for note in report.notes:
        output.say(f"Note: {note}", "dim")
    counts = f"{output.counted(report.total_rows, 'row')}: {report.rows_passed:,} clean, "
    counts += f"{report.rows_failed_any_check:,} quarantined"
    counts += (
        f", {output.counted(report.repaired_cells, 'cell')} repaired. " if report.repaired_cells else ". "
    )
    failed = ", ".join(each.name for each in report.with_status("fail"))
    verdict = f"Blocked by {failed}." if failed else "Passed."
    output.say((counts if report.total_rows else "") + verdict, "bold red" if failed else "bold green")


def _cells(result: Result, names_dimension: bool, repaired: bool) -> list[object]:
    limits = (("warn", result.warn_above), ("fail", result.fail_above))
    limit = ", ".join(f"{word} > {above}" for word, above in limits if above is not None)
    counts = ["", "", ""]
    if result.status != "not_evaluated":
        counts = [f"{result.failing_rows:,}", f"{result.evaluated_rows:,}", percent(result.share or 0)]
    before = ["" if result.before_repair is None else f"{result.before_repair:,}"] if repaired else []
    dimension = result.dimension if names_dimension else ""
    return [dimension, result.name, output.status(result.status), *before, *counts, limit or "quarantines"]
