"""What the UI shows of a result and of a published table. Numbers stay numbers, so that it plots them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
from dagster import AssetCheckSeverity, MetadataValue

from cityflow_dq.contract import Contract
from cityflow_dq.results import Report, Result
from cityflow_dq.sql import Connection, read_parquet, records

Metadata = dict[str, Any]

PREVIEW_ROWS = 5
_SUMMARY_PREVIEW_ROWS = 20
_CELL_CHARACTERS = 200
_MARKUP = re.compile(r"[\\`*\[\]<>&|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
# Dagster knows only passed and failed, so the other two statuses have to say what they are.
_LABELS = {"not_evaluated": "**NOT EVALUATED**: ", "waived": "**WAIVED**: "}


def escape(text: object) -> str:
    """Text that Markdown shows as it is, on one line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [map(escape, names), ["---"] * len(names), *([_cell(row.get(n)) for n in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: Any) -> str:
    if value is None:
        return "*null*"
    if isinstance(value, int | float):
        return str(value)
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return escape(text[:_CELL_CHARACTERS]) + "…" * (len(text) > _CELL_CHARACTERS)


def verdict(result: Result) -> dict[str, Any]:
    """The fields that an AssetCheckEvaluation and an AssetCheckResult share."""
    words = filter(None, [result.message, result.finding, result.waiver])
    blocks = result.status == "fail" or (result.status != "warn" and result.fail_above is not None)
    return {
        "passed": result.status not in ("warn", "fail"),
        "severity": AssetCheckSeverity.ERROR if blocks else AssetCheckSeverity.WARN,
        "description": _LABELS.get(result.status, "") + escape("; ".join(words)),
        "metadata": result_metadata(result),
    }


def result_metadata(result: Result) -> Metadata:
    measured = result.status != "not_evaluated"  # a zero that was never counted must not be plotted
    entries = {
        "status": result.status,
        "finding": result.finding,
        "waiver": result.waiver,
        "failing_rows": result.failing_rows if measured else None,
        "evaluated_rows": result.evaluated_rows,
        "share": _real(result.share) if measured else None,
        "null_rows": result.null_rows or None,
        "unit": result.unit if result.unit != "rows" else None,
        "before_repair": result.before_repair,
        "value": _real(result.value),
        "expected": _real(result.expected),
        "usual_min": _real(result.expected_min),
        "usual_max": _real(result.expected_max),
        "compared_with": result.compared_with,
        "warn_above": result.warn_above,
        "fail_above": result.fail_above,
        "dimension": result.dimension,
        "stops": ", ".join(result.stops) if result.status == "fail" else None,
        "parts": MetadataValue.json(result.parts) if result.parts else None,
        "sample": MetadataValue.md(markdown_table(result.sample)) if result.sample else None,
    }
    return {name: value for name, value in entries.items() if value is not None}


def _real(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.10g}")


def table_metadata(con: Connection, path: Path, rows: int, preview_rows: int = PREVIEW_ROWS) -> Metadata:
    entries: Metadata = {"dagster/row_count": rows, "path": MetadataValue.path(str(path))}
    try:
        if rows:
            head = records(con, f"FROM {read_parquet(path)} LIMIT {preview_rows}")
            entries["preview"] = MetadataValue.md(markdown_table(head))
    except duckdb.Error:
        entries["preview"] = "none: the file could not be read just now"
    return entries


def day_metadata(con: Connection, contract: Contract, report: Report, asset: str, path: Path) -> Metadata:
    is_summary = asset in contract.summaries
    shown = _SUMMARY_PREVIEW_ROWS if is_summary else PREVIEW_ROWS
    entries = {
        **table_metadata(con, path, report.assets[asset], shown),
        "pass_rate": report.pass_rate,
        "source": ", ".join(source.name for source in report.sources),
        "build": report.build_id,
        "unchanged": "nothing was rebuilt; this is the stored build"
        if report.status == "unchanged"
        else None,
        "rebuilt_because": "; ".join(report.changes.reasons) if report.changes else None,
        "notes": " ".join(report.notes) if report.notes and asset == contract.raw else None,
    }
    totals = (
        report.totals if is_summary else report.quarantined_totals if asset == contract.quarantine else {}
    )
    return {name: value for name, value in ({**totals} | entries).items() if value is not None}
