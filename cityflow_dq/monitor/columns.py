"""Measure `columns_as_usual`: take a profile's figures, judge them, and report their causes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from cityflow_dq.checks.history import ColumnsAsUsual
from cityflow_dq.engine.profile import Profile
from cityflow_dq.monitor import figures, relations
from cityflow_dq.monitor.column_history import ColumnHistory, are_enough
from cityflow_dq.monitor.distributions import codes_of
from cityflow_dq.monitor.findings import causes, finding
from cityflow_dq.monitor.series import Figures, find_unusual
from cityflow_dq.monitor.window import Window
from cityflow_dq.results import Finding, Measurement

DRAWN_PARTITIONS = 5  # the usual distribution is the median of so many
_OF_A_COLUMN = (
    figures.nulls,
    figures.placeholders,
    figures.tallied_shares,
    figures.spelling,
    figures.sizes,
    figures.slow_drift,
    figures.distinctness,
    figures.hours,
    figures.common_values,
    figures.new_values,
    figures.gone_values,
    relations.links,
    relations.order,
    relations.entity_key,
    relations.within_segments,
    relations.against_own_values,
)


def compare_columns(
    check: ColumnsAsUsual,
    today: Profile,
    window: Window[Profile],
    time_column: str,
    accepted: Collection[str] = (),
) -> Measurement:
    """Count the columns that are not as usual, but for the `accepted` ones."""
    if window.shortfall:
        return Measurement(unit="columns", message=window.shortfall)

    def of_columns(profiles: Sequence[Profile]) -> Iterator[Figures]:
        yield from _column_figures(profiles, window.spans.lasting)
        yield from relations.copies(profiles, time_column)

    unusual = find_unusual(window, today, of_columns, check.tolerance)
    # An hour is likeliest to repeat the hour before it.
    latest = replace(window, every_hour=True) if window.grain.length == "hour" else window
    unusual += find_unusual(
        latest, today, lambda profiles: relations.repeats(profiles, time_column), check.tolerance
    )
    drawn = [*window.alike(DRAWN_PARTITIONS), today]
    findings = [finding(each, also, drawn) for each, also in causes(unusual) if each.column not in accepted]
    found = measured(findings, len(today.columns), str(window))
    segments = [each.segment for each in findings if each.segment]
    for column in today.columns:
        if shown := [each["value"] for each in segments if each["column"] == column.name]:
            found.codes[column.name] = sorted(codes_of(column).intersection(shown))
    return found


def _column_figures(profiles: Sequence[Profile], lasting: int) -> Iterator[Figures]:
    """Take every figure of every column of the last profile."""
    by_name = [{(each.name, each.type): each for each in profile.columns} for profile in profiles]
    settled = max(len(profiles) - 1 - lasting, 0)
    for key, today in by_name[-1].items():
        history = ColumnHistory(profiles, [each.get(key) for each in by_name], today, settled)
        is_sparse = not are_enough(today.present, profiles[-1])  # as a column of remarks is
        for figures_of in (figures.nulls,) if is_sparse or history.spells_the_date else _OF_A_COLUMN:
            yield from figures_of(history)


def measured(findings: list[Finding], columns: int, compared_with: str) -> Measurement:
    """Gather findings, the most important first, into the check's measurement."""
    first = findings[0].model_dump(include={"value", "expected_min", "expected_max"}) if findings else {}
    failing = sum(1 + len(each.also) for each in findings)
    return Measurement(
        failing_rows=failing,
        evaluated_rows=max(columns, failing),
        unit="columns",
        message=". ".join(each.message for each in findings) or f"all {columns:,} columns are as usual",
        compared_with=compared_with,
        findings=findings,
        **first,
    )
