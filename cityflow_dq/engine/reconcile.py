"""Reconciliation: read back what was written and see that nothing was lost or doubled."""

from math import isclose

from cityflow_dq.checks.base import Scope
from cityflow_dq.contract import Contract
from cityflow_dq.engine.summary import additive, summary_key, unrounded_totals
from cityflow_dq.quotes import HIDDEN
from cityflow_dq.results import Day, Measurement
from cityflow_dq.sql import (
    FAILED_CHECKS,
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
    """Compares the rows' positions too, so a lost row cannot hide behind a doubled one."""
    tally = f"SELECT count(*), coalesce(sum(hash({SOURCE_ROW}, {SOURCE_FILE})), 0) FROM"
    raw_rows, raw_sum, clean_rows, clean_sum, held_rows, held_sum = one_row(
        con, f"FROM ({tally} {raw}), ({tally} {clean}), ({tally} {quarantine})"
    )
    wrong = abs(raw_rows - clean_rows - held_rows) or int(raw_sum != clean_sum + held_sum)
    message = f"{raw_rows:,} raw {'do not match' if wrong else '='} {clean_rows:,} clean + {held_rows:,} quarantined"
    return Measurement(failing_rows=wrong, evaluated_rows=raw_rows, message=message)


def quarantine_has_reasons(con: Connection, quarantine: str) -> Measurement:
    rows, explained = one_row(con, f"SELECT count(*), count({FAILED_CHECKS}[1]) FROM {quarantine}")
    if not rows:  # a good day, not one that went unchecked
        return Measurement(evaluated_rows=1, unit="tables", message="the quarantine is empty")
    return Measurement(failing_rows=rows - explained, evaluated_rows=rows)


def summary_reconciles(
    con: Connection, contract: Contract, name: str, clean: str, written: str, scope: Scope
) -> Measurement:
    """Counts and decimals match exactly. Other sums match before rounding, and are written within it."""
    summary = contract.summaries[name]
    if not (measures := additive(summary)):
        return Measurement(message="the summary has no count or sum")
    is_exact = {key: each.column is None or each.column in scope.decimals for key, each in measures.items()}
    of_groups = ", ".join(
        f"coalesce({'sum' if is_exact[key] else 'fsum'}({ident(key)}), 0)" for key in measures
    )
    of_clean, of_joined = (unrounded_totals(summary, clean, scope, joined=each) for each in (False, True))
    expected, exact, stored, groups = one_row(
        con, f"SELECT ({of_clean}), ({of_joined}), row({of_groups}), count(*) FROM {written}"
    )
    half_unit = 0.5 * 10**-summary.decimals
    lines, failing = [], 0
    for measure, wanted, summed, found in zip(measures, expected, exact, stored, strict=True):
        if is_exact[measure]:
            good, digits = wanted == summed == found, ","
        else:
            good, digits = isclose(wanted, summed, rel_tol=1e-14, abs_tol=half_unit), ",.15g"
            good &= isclose(summed, found, rel_tol=1e-14, abs_tol=half_unit * groups * 1.001)
        failing += not good
        total, due = (HIDDEN if measure in scope.sensitive else f"{n:{digits}}" for n in (found, wanted))
        lines.append(f"{measure} {total}" + ("" if good else f", but the clean rows give {due}"))
    return Measurement(
        failing_rows=failing, evaluated_rows=len(measures), unit="totals", message="; ".join(lines)
    )


def summary_key_is_unique(
    con: Connection, contract: Contract, name: str, written: str, day: Day
) -> Measurement:
    """A key that is unique within its day, and names that day, is unique over all days."""
    elsewhere = f"{ident(contract.summaries[name].day_column)} != {literal(day)}" if day else "false"
    return key_is_unique(con, written, summary_key(contract, name), misplaced=elsewhere)


def key_is_unique(con: Connection, rows: str, key: list[str], misplaced: str = "false") -> Measurement:
    columns = idents(key) or "true"
    groups = (
        f"SELECT {columns}, count(*) AS copies, bool_or({misplaced}) AS misplaced FROM {rows} GROUP BY ALL"
    )
    extra, total = one_row(con, f"SELECT sum(copies - (NOT misplaced)::INT), sum(copies) FROM ({groups})")
    repeated = f"SELECT {columns}, copies FROM ({groups}) WHERE copies > 1 OR misplaced ORDER BY ALL LIMIT 5"
    sample = records(con, repeated) if extra else []
    return Measurement(failing_rows=extra or 0, evaluated_rows=total or 0, sample=sample)
