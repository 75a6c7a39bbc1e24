"""Make the metadata that Dagster shows for a result or a table. Numbers stay numbers, so that it plots them."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg
import duckdb

from cityflow_dq.actions.next_steps import Step
from cityflow_dq.contract import Contract
from cityflow_dq.privacy import shareable_rows
from cityflow_dq.report.distribution import distribution_svg
from cityflow_dq.results import Finding, Report, Result
from cityflow_dq.secrets import mask
from cityflow_dq.sql import INTERNAL_PREFIX, Connection, read_parquet, records

Metadata = dict[str, Any]

_CELL_CHARACTERS = 200
_DRAWN_FINDINGS = 3
_MARKUP = re.compile(r"[\\`*\[\]<>&|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
# Dagster knows only passed and failed, so the other two statuses have to say what they are.
_LABELS = {"not_evaluated": "**NOT EVALUATED**: ", "waived": "**WAIVED**: "}


def escape(text: object) -> str:
    """Make text that Markdown shows as it is, on one line and without secrets."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(mask(str(text)).split()))


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [map(escape, names), ["---"] * len(names), *([_cell(row.get(n)) for n in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: Any) -> str:
    if value is None:
        return "*null*"
    if isinstance(value, int | float):
        return str(value)
    text = mask(", ".join(map(str, value)) if isinstance(value, list) else str(value))
    return escape(f"{text[:_CELL_CHARACTERS]}…" if len(text) > _CELL_CHARACTERS else text)


def steps_metadata(steps: Sequence[Step]) -> Metadata:
    """List what can be done next."""
    return {"next": dg.MetadataValue.md("\n".join(map(_step_line, steps)))} if steps else {}


def _step_line(step: Step) -> str:
    """Link to a step's job. Without Dagster's address, the link is relative and has the command beside it."""
    label, command = escape(step.label), f"`` {step.command} ``"
    if step.link:
        return f"- [{label}]({step.link})"
    return f"- [{label}]({step.path}), or run {command}" if step.path else f"- {label}: {command}"


def result_fields(contract: Contract, result: Result, steps: Sequence[Step] = ()) -> dict[str, Any]:
    """Give the fields that an AssetCheckEvaluation and an AssetCheckResult share."""
    words = filter(None, [result.message, result.finding, result.waiver])
    blocks = result.blocks or (result.status != "warn" and result.fail_above is not None)
    return {
        "passed": not (result.blocks or result.status == "warn"),
        "severity": dg.AssetCheckSeverity.ERROR if blocks else dg.AssetCheckSeverity.WARN,
        "description": _LABELS.get(result.status, "") + escape("; ".join(words)),
        "metadata": steps_metadata(steps) | _result_metadata(result, contract.grain.length),
    }


def _result_metadata(result: Result, length: str) -> Metadata:
    """Describe a result. Dagster stores each entry three times, so a pass leaves out what the check's spec says."""
    entries: Metadata = {
        "status": result.status,
        "finding": result.finding,
        "findings": dg.MetadataValue.md(_findings(result.findings, length)) if result.findings else None,
        "waiver": result.waiver,
        "null_rows": result.null_rows or None,
        "before_repair": result.before_repair,
        "value": _rounded(result.value),
        "expected": _rounded(result.expected),
        "usual_min": _rounded(result.expected_min),
        "usual_max": _rounded(result.expected_max),
        "compared_with": result.compared_with,
        "parts": dg.MetadataValue.json(result.parts) if any(result.parts.values()) else None,
        "sample": dg.MetadataValue.md(markdown_table(result.sample)) if result.sample else None,
    }
    if result.status != "not_evaluated":  # a zero that was never counted must not be plotted
        entries["failing_rows"], entries["evaluated_rows"] = result.failing_rows, result.evaluated_rows
        entries["share"] = _rounded(result.share)
    if result.status not in ("pass", "not_evaluated"):
        entries |= result.model_dump(include={"unit", "warn_above", "fail_above", "dimension"})
        entries["stops"] = ", ".join(result.stops) if result.status == "fail" else None
    return _without_blanks(entries)


def _findings(findings: Sequence[Finding], length: str) -> str:
    """List the findings, the first few with the partition's distribution beside the usual one."""
    paragraphs = []
    for rank, finding in enumerate(findings):
        paragraphs.append(escape(finding.message))
        if finding.distribution and rank < _DRAWN_FINDINGS:
            image = b64encode(distribution_svg(finding.distribution, length).encode()).decode()
            paragraphs.append(f"![This {length} beside the usual](data:image/svg+xml;base64,{image})")
    return "\n\n".join(paragraphs)


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.10g}")


def _floats(totals: Mapping[str, Any]) -> Metadata:
    return {name: float(total) for name, total in totals.items()}


def _without_blanks(entries: Metadata) -> Metadata:
    shown = {name: value for name, value in entries.items() if value not in (None, "")}
    return {name: mask(value) if isinstance(value, str) else value for name, value in shown.items()}


def table_metadata(
    con: Connection, contract: Contract, location: str, rows: int, file: Path | None, preview_rows: int
) -> Metadata:
    """Describe a published table, with the first rows of its `file` if that is given."""
    entries: Metadata = {"dagster/row_count": rows, "path": dg.MetadataValue.path(location)}
    try:
        if file:
            head = records(con, f"FROM {read_parquet(file)} LIMIT {preview_rows}")
            head = [{name: row[name] for name in row if not name.startswith(INTERNAL_PREFIX)} for row in head]
            entries["preview"] = dg.MetadataValue.md(markdown_table(shareable_rows(contract, head)))
    except duckdb.Error:
        entries["preview"] = "none: the file could not be read just now"
    return entries


def partition_metadata(contract: Contract, report: Report, asset: str) -> Metadata:
    """Describe one partition of an asset."""
    entries: Metadata = {}
    for label, status in [("blocked_by", "fail"), ("warnings", "warn")]:
        found = [each for each in report.results if each.status == status]
        lines = [f"- **{escape(each.name)}**: {escape(each.message)}" for each in found]
        entries[label] = dg.MetadataValue.md("\n".join(lines)) if lines else None
    if rollback := report.rollback:
        entries["withdrawn" if rollback.withdrawn else "rolled_back"] = f"by {rollback.by}: {rollback.reason}"
    elif report.status == "unchanged":
        entries["unchanged"] = "nothing was rebuilt; this is the stored build"
    elif report.changes:
        entries["rebuilt_because"] = "; ".join(report.changes.reasons)
    entries |= {
        "released": report.release and str(report.release),
        "waiting": report.waiting and str(report.waiting),
    }
    if asset in contract.summaries:
        entries |= _floats(report.totals)
    elif asset == contract.quarantine:
        entries |= _floats(report.quarantined_totals)
    elif asset == contract.raw:
        entries["notes"] = " ".join(report.notes)
    sources = ", ".join(source.name for source in report.sources)
    return _without_blanks(
        entries | {"pass_rate": report.pass_rate, "source": sources, "build": report.build_id}
    )
