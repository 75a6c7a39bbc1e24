"""Read back what was written, and check that nothing was lost or doubled."""

from math import isclose

from cityflow_dq.checks.base import Scope
from cityflow_dq.checks.tables import SAMPLE_ROWS
from cityflow_dq.contract import Contract
from cityflow_dq.engine.summary import additive, summary_key, unrounded_totals
from cityflow_dq.partitions import Partition
from cityflow_dq.quotes import quote_figure
from cityflow_dq.results import Measurement
from cityflow_dq.sql import (
    FAILED_CHECKS,
    INTERNAL_PREFIX,
    SOURCE_FILE,
    SOURCE_ROW,
    Connection,
    ident,
    idents,
    literal,
    one_row,
    records,
)


def rows_reconcile(con: Connection, raw: str, clean: str, quarantine: str) -> Measurement:
    """Check that each raw row is clean or quarantined. Summing their positions shows if one replaced another."""
    tally = f"SELECT count(*), coalesce(sum(hash({SOURCE_ROW}, {SOURCE_FILE})), 0) FROM"
    raw_rows, raw_sum, clean_rows, clean_sum, held_rows, held_sum = one_row(
        con, f"FROM ({tally} {raw}), ({tally} {clean}), ({tally} {quarantine})"
    )
    wrong = abs(raw_rows - clean_rows - held_rows) or int(raw_sum != clean_sum + held_sum)
    message = f"{raw_rows:,} raw {'do not match' if wrong else '='} {clean_rows:,} clean + {held_rows:,} quarantined"
    return Measurement(failing_rows=wrong, evaluated_rows=raw_rows, message=message)


def quarantine_has_reasons(con: Connection, quarantine: str) -> Measurement:
    rows, explained = one_row(con, f"SELECT count(*), count({FAILED_CHECKS}[1]) FROM {quarantine}")
    if not rows:  # a good partition, not one that went unchecked
        return Measurement(evaluated_rows=1, unit="tables", message="the quarantine is empty")
    return Measurement(failing_rows=rows - explained, evaluated_rows=rows)


def summary_reconciles(
    con: Connection, contract: Contract, name: str, clean: str, written: str, scope: Scope
) -> Measurement:
    """Check a summary's counts and sums against the clean rows.

    Counts and decimals must match exactly. A float's sum must match once the lookups are joined, and what was
    written may differ from it only by the rounding of each group.
    """
    summary = contract.summaries[name]
    if not (measures := additive(summary)):
        return Measurement(message="the summary has no count or sum")
    is_exact = {key: each.column is None or each.column in scope.decimals for key, each in measures.items()}
    of_groups = ", ".join(
        f"coalesce({'sum' if is_exact[key] else 'fsum'}({ident(key)}), 0)" for key in measures
    )
    of_clean, of_joined = (unrounded_totals(summary, clean, scope, joined=each) for each in (False, True))
    clean_totals, joined_totals, written_totals, groups = one_row(
        con, f"SELECT ({of_clean}), ({of_joined}), row({of_groups}), count(*) FROM {written}"
    )
    half_unit = 0.5 * 10**-summary.decimals
    lines, failing = [], 0
    for measure, wanted, joined, found in zip(
        measures, clean_totals, joined_totals, written_totals, strict=True
    ):
        if is_exact[measure]:
            good, digits = wanted == joined == found, ","
        else:
            good, digits = isclose(wanted, joined, rel_tol=1e-14, abs_tol=half_unit), ",.15g"
            good &= isclose(joined, found, rel_tol=1e-14, abs_tol=half_unit * groups * 1.001)
        failing += not good
        total, due = f"{found:{digits}}", f"{wanted:{digits}}"
        if column := measures[measure].column:
            total, due = quote_figure(total, column), quote_figure(due, column)
        lines.append(f"{measure} {total}" + ("" if good else f", but the clean rows give {due}"))
    return Measurement(
        failing_rows=failing, evaluated_rows=len(measures), unit="totals", message="; ".join(lines)
    )


def summary_key_is_unique(
    con: Connection, contract: Contract, name: str, written: str, partition: Partition
) -> Measurement:
    """Check the key within its partition. If it also names that partition, it is unique over all of them."""
    elsewhere = "false"
    if partition:
        start = contract.grain.start(partition).replace(tzinfo=None)
        elsewhere = f"{ident(contract.summaries[name].day_column)} != {literal(start)}"
    return key_is_unique(con, written, summary_key(contract, name), misplaced=elsewhere)


def key_is_unique(con: Connection, rows: str, key: list[str], misplaced: str = "false") -> Measurement:
    """Count the rows that repeat a key, or for which the SQL `misplaced` is true."""
    columns, copies, extras = idents(key) or "true", f"{INTERNAL_PREFIX}copies", f"{INTERNAL_PREFIX}extras"
    groups = f"""(SELECT {columns}, count(*) AS {copies}, count(*) - (bool_or({misplaced}) IS NOT true)::INT AS {extras}
        FROM {rows} GROUP BY ALL)"""
    extra, total = one_row(con, f"SELECT sum({extras}), sum({copies}) FROM {groups}")
    shown = columns if "copies" in key else f"{columns}, {copies} AS copies"
    repeated = f"SELECT {shown} FROM {groups} WHERE {extras} > 0 ORDER BY ALL LIMIT {SAMPLE_ROWS}"
    sample = records(con, repeated) if extra else []
    return Measurement(failing_rows=extra or 0, evaluated_rows=total or 0, sample=sample)
