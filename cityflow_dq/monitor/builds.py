"""Compare a table without partitions with an earlier build of itself."""

from cityflow_dq.checks.history import ColumnsAsUsual, RowsAsBefore
from cityflow_dq.engine.profile import ALL, ColumnProfile, Profile
from cityflow_dq.monitor.columns import measured
from cityflow_dq.monitor.findings import MOST_FINDINGS
from cityflow_dq.monitor.wording import percent
from cityflow_dq.results import Distribution, Finding, Measurement

KEPT_SHARE = 0.5  # of the rows, or of a column's values; fewer is a collapse
FEWEST_EXPECTED = 10  # values; a sparse column may lose fewer by chance


def compare_rows(check: RowsAsBefore, rows: int, before: int, build: str) -> Measurement:
    least = before * KEPT_SHARE / check.tolerance
    return Measurement(
        failing_rows=int(rows < least),
        evaluated_rows=1,
        unit="builds",
        message=f"{rows:,} rows, against {before:,} in an earlier build",
        value=rows,
        expected=before,
        expected_min=least,
        compared_with=f"the build {build}",
    )


def compare_filling(check: ColumnsAsUsual, now: Profile, before: Profile, build: str) -> Measurement:
    """Find the columns that have lost most of their values."""
    earlier, findings = {each.name: _filled(each, before) for each in before.columns}, []
    for column in now.columns:
        filled, was = _filled(column, now), earlier.get(column.name, 0)
        least = was * KEPT_SHARE / check.tolerance
        is_clear = was * now.rows >= FEWEST_EXPECTED or (was > KEPT_SHARE and not filled)
        if filled < least and is_clear:
            findings.append(
                Finding(
                    column=column.name,
                    measure="nulls",
                    value=round(1 - filled, 6),
                    expected_min=0,
                    expected_max=round(1 - least, 6),
                    message=f"{column.name} is empty in {percent(1 - filled)} of {now.rows:,} rows, "
                    f"against {percent(1 - was)} in an earlier build",
                    distribution=Distribution(
                        labels=["empty", "filled"], today=[1 - filled, filled], usual=[1 - was, was]
                    ),
                )
            )
    findings.sort(key=lambda each: -(each.value or 0))
    if others := [each.column for each in findings[MOST_FINDINGS:]]:
        findings[0].also = others
    return measured(findings[:MOST_FINDINGS], len(now.columns), f"the build {build}")


def _filled(column: ColumnProfile, profile: Profile) -> float:
    """Give the share of rows with a value that is neither null nor empty text."""
    blanks = column.tallies.get("zeros") if column.type == "text" else None
    return (1 - column.nulls / profile.rows) * (1 - blanks.counts.get(ALL, 0) / blanks.of if blanks else 1)
