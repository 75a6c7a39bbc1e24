"""Totals rows and footnotes are set aside with their reason, and data is not."""

import pytest

from cityflow_dq_tests.source.reading import forms, layout_of, read, read_as

LAYOUT = layout_of(k="text", v="number")
DATA = "a,10\nb,15\nc,20\n"
TOTAL, NOTE = "(totals row)", "(footnote)"


def set_aside(outcome):
    return {row: next(iter(why)) for row, why in enumerate(outcome.unreadable, 1) if why}


@forms("csv", "parquet")
def test_a_totals_row_is_unreadable_unless_the_contract_settles_it(tmp_path, form):
    values = {"k": ["pens", "ink", "Total"], "v": [0.1, 0.2, 0.3]}
    outcome = read_as(form, tmp_path, values, LAYOUT)
    assert (outcome.columns["v"], outcome.unreadable[2]) == (
        [0.1, 0.2, None],
        {TOTAL: "", "(line)": "Total,0.3"},
    )
    assert [(each.key, each.guess) for each in outcome.findings.warnings] == [("skip_footer", 1)]
    for skip_footer, kept in [(0, values["v"]), (1, [0.1, 0.2])]:
        outcome = read_as(form, tmp_path, values, LAYOUT, skip_footer=skip_footer)
        assert (outcome.columns["v"], outcome.warnings) == (kept, "")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("Total,45\n" + DATA, {1: TOTAL}),
        (DATA + "TOTAL:,46\n", {4: TOTAL}),
        (DATA + ",45\n", {4: TOTAL}),
        (DATA + "All towns,45\nAverage,15\n", {4: TOTAL, 5: TOTAL}),
        ("a,10.25\nb,15\nc,20\n合計,45.25\n", {4: TOTAL}),
        (DATA + "North total,45\nd,1\ne,2\nSouth total,3\nGrand total,48\n", {4: TOTAL, 7: TOTAL, 8: TOTAL}),
        (DATA + "Total,45\nSource: ERP,\nPage 1", {4: TOTAL, 5: NOTE, 6: NOTE}),
        (DATA + "d,\n\nProvisional,\n", {5: NOTE}),
        (DATA + "The figures for the last month may change,\n", {4: NOTE}),
        (DATA + "\nSource:,a survey\n", {4: NOTE}),
        (DATA + "Note: call back,3\n", {}),
        (DATA + "d,\n", {}),
        ("a,1\nb,1\nc,1\nd,3\n", {}),
        ("a,10\n\nb,15\n\nc,20\n\nd,\n", {}),
        ("a,1\nb,2\n,3\n", {}),
        ("Shell,10\nTotal,12\nBP,9\n", {}),
        ("a,1\nb,1\nTotal loss,2\nc,7\nd,1\nTotal loss,5\n", {}),
    ],
)
def test_rows_that_are_not_data_are_found(tmp_path, lines, expected):
    outcome = read(tmp_path, "k,v\n" + lines, LAYOUT)
    assert (set_aside(outcome), bool(outcome.warnings)) == (expected, bool(expected))


@pytest.mark.parametrize("last", ["d,45", "Total,12"])
def test_a_row_that_may_well_be_data_only_warns(tmp_path, last):
    outcome = read(tmp_path, f"k,v\n{DATA}{last}\n", LAYOUT)
    assert (set_aside(outcome), "Row 4 may be a totals row" in outcome.warnings) == ({}, True)


def test_total_as_a_usual_value_of_dated_rows_does_not_warn(tmp_path):
    lines = "".join(f"2025-03-03,young,{rate}\n2025-03-03,total,{rate + 7}\n" for rate in (11, 29, 53))
    outcome = read(tmp_path, f"on,k,v\n{lines}", layout_of(on="date", k="text", v="number"))
    assert (set_aside(outcome), outcome.warnings) == ({}, "")


def test_a_skipped_row_that_looks_like_data_warns(tmp_path):
    assert "Row 3 was skipped" in read(tmp_path, f"k,v\n{DATA}", LAYOUT, skip_footer=1).warnings


def test_a_total_is_found_when_no_figure_is_declared(tmp_path):
    assert set_aside(read(tmp_path, f"k,v\n{DATA}Total,45\n", layout_of(k="text"))) == {4: TOTAL}


def test_a_category_that_is_called_total_is_data(tmp_path):
    lines = ["0-4,5", "total,9", "0-4,2", "65+,12", "total,28"]
    content = "on,k,v\n" + "".join(f"2025-03-01,{line}\n" for line in lines)
    outcome = read(tmp_path, content, layout_of(on="date", k="text", v="number"))
    assert (set_aside(outcome), outcome.warnings) == ({}, "")
