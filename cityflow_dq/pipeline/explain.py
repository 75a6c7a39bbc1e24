"""Explain a stored partition's results."""

from cityflow_dq.checks import FailingShare
from cityflow_dq.checks.base import did_you_mean
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine.judge import percent
from cityflow_dq.errors import UsageError
from cityflow_dq.monitor.explain import Explanation, explain_results
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.lookups import published_lookups
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.pipeline.periods import stored_partition
from cityflow_dq.pipeline.publish import partition_tables
from cityflow_dq.privacy import without_sensitive
from cityflow_dq.results import Report, Result
from cityflow_dq.sql import scratch_connection
from cityflow_dq.store.decisions import decisions_in_force
from cityflow_dq.store.evidence import as_served, read_report

_URGENCY = ("fail", "warn", "waived", "pass", "not_evaluated")


def explain_partition(
    dataset: Dataset, partition: Partition, name: str | None = None
) -> tuple[Report, list[Explanation]]:
    """Explain the check `name`; or, most urgent first, each that needs attention or has failing rows."""
    contract, home = dataset.contract, open_home(dataset)
    stored = stored_partition(dataset, state := home.state(), partition)
    build, advice = stored.current, f"run the {contract.partition} again to explain it in full"
    report = without_sensitive(contract, as_served(stored, read_report(home, build)))
    results = _chosen(contract, report, name)
    if stored.expired:
        report.notes.append("its rows have expired; run it with --force to explain it in full")
    elif build.inputs.contract != contract.fingerprint:
        report.notes.append(f"the contract has changed since this build; {advice}")
    elif harm := home.build_harm(build, contract.raw):
        report.notes.append(f"{harm}; {advice}")
    elif contract.raw in build.files:
        with home.explaining_errors(), scratch_connection() as (con, _):
            raw = home.build_file(build, contract.raw)
            decisions = decisions_in_force(home, state).get(partition, [])
            tables = partition_tables(home, state, partition, raw, published_lookups(dataset), decisions)
            explanations = explain_results(con, contract, results, tables)
        return report, [_with_usual_range(contract, report, each) for each in explanations]
    return report, [_with_usual_range(contract, report, Explanation(**dict(each))) for each in results]


def _chosen(contract: Contract, report: Report, name: str | None) -> list[Result]:
    if name is None:
        # A passing `min_pass_rate` would only repeat the other checks' failing rows.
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
            usually = f"{percent(result.expected_min or 0)} to {percent(result.expected_max or 0)}"
            return explanation.model_copy(update=usual | {"usually": usually})
    return explanation
