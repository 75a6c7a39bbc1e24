"""Explain a stored day's results."""

from cityflow_dq.checks import FailingShare
from cityflow_dq.checks.base import did_you_mean
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.errors import UsageError
from cityflow_dq.monitor.explain import Explanation, PartitionTables, explain_results
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.lookups import published_lookups
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.results import Day, Report, Result
from cityflow_dq.sql import scratch_connection
from cityflow_dq.store.decisions import in_force
from cityflow_dq.store.index import Index

_URGENCY = ("fail", "warn", "waived", "pass", "not_evaluated")


def explain_day(dataset: Dataset, day: Day, name: str | None = None) -> tuple[Report, list[Explanation]]:
    """Explain the check `name`; or, most urgent first, each that needs attention or has failing rows."""
    contract, home, index = dataset.contract, dataset.home, Index(dataset.home)
    open_home(dataset)
    if not (state := index.state(day)):
        raise UsageError(f"{day or 'The table'} has not been built in {home.root}. See `cityflow-dq status`.")
    report = index.report(state)
    results = _chosen(contract, report, name)
    raw = state.files.get(contract.raw)
    if state.fingerprints.contract != contract.fingerprint:
        report.notes.append(
            "the contract has changed since this build; run the day again to explain it in full"
        )
    elif harm := index.damage(state).get(contract.raw):
        report.notes.append(f"{harm}; run the day again to explain it in full")
    elif raw and raw.build_id == state.build_id:
        with home.explaining_errors(), scratch_connection() as (con, _):
            path, lookups = home.table_file(contract.raw, day), published_lookups(dataset)
            decisions = in_force(home).get(day, [])
            tables = PartitionTables(str(day or ""), path, lookups, decisions, index.served_files)
            explanations = explain_results(con, contract, results, tables)
        return report, [_with_usual_range(contract, report, each) for each in explanations]
    return report, [_with_usual_range(contract, report, Explanation(**dict(each))) for each in results]


def _chosen(contract: Contract, report: Report, name: str | None) -> list[Result]:
    if name is None:
        # Its failing rows are only the other checks' over again.
        routine = [each for each in report.with_status("pass") if each.name == builtin.MIN_PASS_RATE]
        found = [each for each in report.results if each.failing_rows or each.before_repair or each.error]
        found = [each for each in found if each not in routine]
        return sorted(
            found, key=lambda each: (_URGENCY.index(each.status), each.unit != "rows", -each.failing_rows)
        )
    names = [name, *(contract.checks[name].renamed_from if name in contract.checks else ())]
    if found := [each for each in report.results if each.name in names]:
        return found
    raise UsageError(
        f"There is no check {name!r}{did_you_mean(name, (each.name for each in report.results))}."
    )


def _with_usual_range(contract: Contract, report: Report, explanation: Explanation) -> Explanation:
    """Give a row check the usual range of the check that watches its share."""
    for result in report.results:
        check = contract.checks.get(result.name)
        if (
            isinstance(check, FailingShare)
            and check.check == explanation.name
            and result.expected is not None
        ):
            usual = result.model_dump(include={"expected", "expected_min", "expected_max", "compared_with"})
            return explanation.model_copy(update=usual | {"usually": result.message.partition("usually ")[2]})
    return explanation
