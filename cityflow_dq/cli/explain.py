"""`explain`: where a day's failures are concentrated."""

from typing import Any

from cityflow_dq.cli import output
from cityflow_dq.cli.restatement import show_restatement
from cityflow_dq.engine.judge import percent
from cityflow_dq.monitor.baselines import NAMED_IN_MESSAGE
from cityflow_dq.partitions import label as partition_label
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.explain import explain_partition
from cityflow_dq.pipeline.periods import one_partition
from cityflow_dq.pipeline.restatement import restatement, waiting_restatement
from cityflow_dq.results import ExplainedSegment, Explanation, Finding
from cityflow_dq.sql import SOURCE_FILE

_BAR_WIDTH = 20


def explain_and_show(dataset: Dataset, day_text: str | None, name: str | None, as_json: bool) -> None:
    if not dataset.contract.time_column:
        day_text, name = None, name or day_text
    partition = one_partition(dataset, day_text, "explain")
    report, explanations = explain_partition(dataset, partition, name)
    restated, waiting = restatement(dataset, partition), waiting_restatement(dataset, partition)
    if as_json:
        checks = [each.model_dump(mode="json", by_alias=True) for each in explanations]
        about = report.model_dump(mode="json", include={"day", "partition", "status", "notes"})
        about["waiting"] = waiting and waiting.model_dump(mode="json")
        output.print_json(
            about | {"checks": checks, "restatement": restated and restated.model_dump(mode="json")}
        )
        return
    counts = f"{report.total_rows:,} rows, {report.rows_failed_any_check:,} quarantined"
    output.say(f"{partition_label(partition)} is {report.status}: {counts}.", "bold")
    for note in report.notes:
        output.say(f"Note: {note}", "dim")
    if not explanations:
        output.say("No check has a failure to explain.")
    needs_attention = any(each.status in ("fail", "warn", "waived") for each in explanations)
    for explanation in explanations:
        is_brief = not name and needs_attention and explanation.status == "pass"
        _show(explanation, dataset.contract.partition, is_brief)
    if restated:
        show_restatement(restated)
    if waiting:
        show_restatement(waiting, report.waiting)


def _show(found: Explanation, noun: str, brief: bool) -> None:
    output.say()
    unusual = f"{found.failing_rows:,} of {found.evaluated_rows:,} columns changed"
    message = unusual if found.findings else found.message
    output.console().print(
        output.status(found.label), output.printable(f" {found.name}: {message}"), soft_wrap=True
    )
    for finding in found.findings:
        _show_finding(finding, noun)
    if found.finding and not found.findings:
        output.say(f"  Cause: {found.finding}.")
    if brief:
        return
    for label, text in (
        ("Waived", found.waiver),
        ("Usually", found.usually),
        ("Compared with", found.compared_with),
    ):
        if text:
            output.say(f"  {label}: {text}.")
    if found.parts:
        output.say(f"  By part: {_counts(found.parts)}.")
    if found.fails_with:
        also = "" if found.fails_only_this is None else "also "
        output.say(f"  These rows {also}fail: {_counts(found.fails_with)}.")
    if found.fails_only_this is not None:
        output.say(f"  Rows that fail only this check: {found.fails_only_this:,}.")
    if found.segments and found.unit != "measures":
        output.say()
        numbers = (
            ["failing", "of rows", "rate"]
            if found.unit == "rows" or found.fails_only_this is not None
            else ["off by", "rows"]
        )
        output.table(
            ["segment", *numbers],
            (_segment(each)[: len(numbers) + 1] for each in found.segments),
            numbers=numbers,
        )
    is_in_message = found.unit in ("segments", "measures") and len(found.sample) <= NAMED_IN_MESSAGE
    if found.sample and not is_in_message:
        output.say()
        _show_sample(found.sample)


def _show_finding(finding: Finding, noun: str) -> None:
    output.say(f"\n  {finding.message}.")
    if drawn := finding.distribution:
        longest = max(*drawn.today, *drawn.usual) or 1

        def bar(share: float) -> str:
            return f"{share:6.1%} {'#' * round(_BAR_WIDTH * share / longest)}"

        rows = zip(drawn.labels, map(bar, drawn.today), map(bar, drawn.usual), strict=True)
        output.table([finding.column, f"this {noun}", "usual"], map(list, rows))


def _show_sample(rows: list[dict[str, Any]]) -> None:
    columns = list(rows[0])
    if len({row.get(SOURCE_FILE) for row in rows}) == 1 and SOURCE_FILE in columns:
        columns.remove(SOURCE_FILE)
        output.say(f"From {rows[0][SOURCE_FILE]}:")
    output.table(
        columns, ([("null" if row[name] is None else row[name]) for name in columns] for row in rows)
    )


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _segment(segment: ExplainedSegment) -> list[str]:
    label = " and ".join(
        f"{each.column} is null" if each.value is None else f"{each.column} = {each.value}"
        for each in (segment, segment.second)
        if each
    )
    rate = percent(segment.failing_rows / segment.rows) if segment.rows else ""
    return [label, f"{segment.failing_rows:,}", f"{segment.rows:,}", rate]
