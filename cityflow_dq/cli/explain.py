"""`explain`: show which rows of a partition fail, and how its build differs from the one before."""

from collections.abc import Callable
from typing import Any

from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options
from cityflow_dq.engine.judge import percent
from cityflow_dq.monitor.baselines import NAMED_IN_MESSAGE
from cityflow_dq.partitions import label
from cityflow_dq.pipeline.explain import explain_partition
from cityflow_dq.pipeline.periods import one_partition
from cityflow_dq.pipeline.restatement import ColumnMove, Move, Restatement, restatement, waiting_restatement
from cityflow_dq.results import Explanation, Finding, Total
from cityflow_dq.sql import SOURCE_FILE

_BAR_WIDTH = 20  # characters, so that two bars and a label fit in 80
# Each list of differences is cut to this size, since a changed contract can make it very long.
_LINES_SHOWN, _LINE_CHARACTERS = 8, 200


def explain_and_show(options: Options, day: str | None, check: str | None) -> None:
    dataset = options.dataset
    if not dataset.contract.time_column:  # there is no day to give, so the first argument is the check
        day, check = None, check or day
    partition = one_partition(dataset, day, "explain")
    report, explanations = explain_partition(dataset, partition, check)
    restated, waiting = restatement(dataset, partition), waiting_restatement(dataset, partition)
    if options.as_json:
        document = report.model_dump(mode="json", include={"day", "partition", "status", "notes"})
        document["waiting"] = waiting and waiting.model_dump(mode="json")
        document["checks"] = [each.model_dump(mode="json", by_alias=True) for each in explanations]
        document["restatement"] = restated and restated.model_dump(mode="json")
        output.print_json(document)
        return
    counts = f"{report.total_rows:,} rows, {report.rows_failed_any_check:,} quarantined"
    output.say(f"{label(partition)} is {report.status}: {counts}.", "bold")
    for note in report.notes:
        output.say(f"Note: {note}", "dim")
    if not explanations:
        output.say("No check has a failure to explain.")
    all_passed = not any(each.status in ("fail", "warn", "waived") for each in explanations)
    for explanation in explanations:
        _show_result(explanation, dataset.contract.partition)
        if check or all_passed or explanation.status != "pass":
            _show_details(explanation)
    if restated:
        _show_restatement(restated, "Restated", "took")
    if waiting:
        sentence = str(report.waiting)
        _show_restatement(waiting, f"{sentence[0].upper()}{sentence[1:]}. Built", "would take")


def _show_result(result: Explanation, noun: str) -> None:
    output.say()
    changed_columns = f"{result.failing_rows:,} of {result.evaluated_rows:,} columns changed"
    text = f" {result.name}: {changed_columns if result.findings else result.message}"
    output.console().print(output.status(result.label), output.printable(text), soft_wrap=True)
    for finding in result.findings:
        _show_finding(finding, noun)
    if result.finding and not result.findings:
        output.say(f"  Cause: {result.finding}.")


def _show_details(result: Explanation) -> None:
    alone = result.fails_only_this
    details = {
        "Waived": result.waiver,
        "Usually": result.usually,
        "Compared with": result.compared_with,
        "By part": _counts(result.parts),
        "These rows fail" if alone is None else "These rows also fail": _counts(result.fails_with),
        "Rows that fail only this check": None if alone is None else f"{alone:,}",
    }
    for heading, text in details.items():
        if text:
            output.say(f"  {heading}: {text}.")
    if result.segments and result.unit != "measures":
        _show_segments(result)
    is_in_message = result.unit in ("segments", "measures") and len(result.sample) <= NAMED_IN_MESSAGE
    if result.sample and not is_in_message:
        _show_sample(result.sample)


def _show_segments(result: Explanation) -> None:
    """Print the column values among which the failures are concentrated."""
    counts_failing_rows = result.unit == "rows" or result.fails_only_this is not None
    rows = []
    for segment in result.segments:
        condition = " and ".join(
            f"{each.column} is null" if each.value is None else f"{each.column} = {each.value}"
            for each in (segment, segment.second)
            if each
        )
        row = [condition, f"{segment.failing_rows:,}", f"{segment.rows:,}"]
        if counts_failing_rows:
            row.append(percent(segment.failing_rows / segment.rows) if segment.rows else "")
        rows.append(row)
    numbers = ["failing", "of rows", "rate"] if counts_failing_rows else ["off by", "rows"]
    output.say()
    output.table(["segment", *numbers], rows, numbers=numbers)


def _show_finding(finding: Finding, noun: str) -> None:
    output.say(f"\n  {finding.message}.")
    if bins := finding.distribution:
        longest = max(*bins.today, *bins.usual) or 1

        def bar(share: float) -> str:
            return f"{share:6.1%} {'#' * round(_BAR_WIDTH * share / longest)}"

        rows = zip(bins.labels, map(bar, bins.today), map(bar, bins.usual), strict=True)
        output.table([finding.column, f"this {noun}", "usual"], rows)


def _show_sample(rows: list[dict[str, Any]]) -> None:
    output.say()
    columns = list(rows[0])
    if len({row.get(SOURCE_FILE) for row in rows}) == 1 and SOURCE_FILE in columns:
        columns.remove(SOURCE_FILE)
        output.say(f"From {rows[0][SOURCE_FILE]}:")
    cells = (["null" if row[name] is None else row[name] for name in columns] for row in rows)
    output.table(columns, cells)


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _show_restatement(restated: Restatement, heading: str, verb: str) -> None:
    """Print how a build differs from the one that it replaced, or would replace."""
    output.say(f"\n{heading} at {restated.at:%Y-%m-%d %H:%M} UTC: {'; '.join(restated.why)}", "bold")
    output.say(f"  The build {restated.build_id} {verb} the place of {restated.previous}.")
    _show_list("Inputs", restated.inputs)
    _show_list("Contract", restated.contract)
    for title, added, removed in (
        ("Raw rows", restated.rows_added, restated.rows_removed),
        ("Clean rows", restated.clean_added, restated.clean_removed),
    ):
        if added is not None:
            output.say(f"  {title}: {added:,} added, {removed:,} removed")
    _show_list("Columns that moved", [_describe_column(each) for each in restated.columns])
    _show_list("Totals that moved", [f"{name}: {_from_to(move)}" for name, move in restated.totals.items()])


def _show_list(title: str, lines: list[str]) -> None:
    if lines:
        output.say(f"  {title}:")
    for line in lines[:_LINES_SHOWN]:
        output.say(f"    {line[:_LINE_CHARACTERS]}")
    if more := len(lines[_LINES_SHOWN:]):
        output.say(f"    and {more:,} more, in --json", "dim")


def _describe_column(moved: ColumnMove) -> str:
    figures = [f"mean {_from_to(moved.mean, '{:,.6g}'.format)}"] if moved.mean else []
    if moved.nulls:
        figures.append(f"nulls {_from_to(moved.nulls, '{:.1%}'.format)}")
    return f"{moved.column}: {', '.join(figures) or 'other values'}"


def _from_to(move: Move, formatted: Callable[[Total], str] = output.total) -> str:
    before, after = ("none" if each is None else formatted(each) for each in (move.before, move.after))
    return f"from {before} to {after}"
