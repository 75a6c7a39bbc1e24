"""Workbooks as people make them."""

import io
import zipfile
from decimal import Decimal

import openpyxl
import pytest
from openpyxl.worksheet.table import Table

from cityflow_dq_tests.source.reading import layout_of, read, workbook, zipped


def edited(rows, merge=(), table=None):
    book = openpyxl.load_workbook(io.BytesIO(workbook(data=rows)))
    for cells in merge:
        book.active.merge_cells(cells)
    if table:
        book.active.add_table(table)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def with_xml(content, *changes):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in changes:
        assert any(old in text for text in parts.values())
        parts = {name: text.replace(old, new) for name, text in parts.items()}
    return zipped(parts)


def test_numbers_have_the_digits_that_excel_shows(tmp_path):
    content = workbook(data=[["a", "b"], [5.5 * 1.1, 8.2 * 100], [0.7 + 0.1, 1234567890123456]])
    columns = read(tmp_path, content, layout_of(a="decimal(10,2)", b="integer")).columns
    assert (columns["a"], columns["b"]) == ([Decimal("6.05"), Decimal("0.80")], [820, 1234567890123456])


@pytest.mark.parametrize("type_", ["number", "text"])
def test_errors_and_formulas_without_a_result_are_unreadable(tmp_path, type_):
    content = workbook(data=[["v"], ["#DIV/0!"], ["=B2/2"], ["#N/A"]])
    outcome = read(tmp_path, content, layout_of(v=type_), nulls=["#N/A"])
    assert (outcome.columns["v"], outcome.unreadable) == (
        [None] * 3,
        [{"v": "#DIV/0!"}, {"v": "=B2/2"}, None],
    )


def test_a_stored_zero_is_a_result_only_if_the_workbook_was_calculated(tmp_path):
    content = with_xml(workbook(data=[["v"], [7]]), ("<v>7</v>", "<f>B2*2</f><v>0</v>"))
    assert read(tmp_path, content, layout_of(v="number")).unreadable == [{"v": "=B2*2"}]
    calculated = with_xml(content, ('fullCalcOnLoad="1"', ""))
    assert read(tmp_path, calculated, layout_of(v="number")).columns["v"] == [0]


def test_a_merged_cell_gives_its_value_to_its_rows_and_a_header_to_its_columns(tmp_path):
    rows = [[], ["Region", "Owned", None, None], [None, "n", "share", "Town"]]
    rows += [["North", 1, 2, "Ash"], [None, 3, None, "Bree"], [None, 5, 6, "Cork"]]
    content = edited([[None, *row] for row in rows], ["B2:B3", "C2:D2", "B4:B5", "C5:D5"])
    layout = layout_of(dict.fromkeys(["Region", "Owned n", "Owned share", "Town"], "text"))
    columns = read(tmp_path, content, layout, header_rows=2).columns
    assert (columns["Region"], columns["Owned share"]) == (["North", "North", None], ["2", None, "6"])


def test_the_totals_row_of_an_excel_table_is_known(tmp_path):
    table = Table(displayName="Towns", ref="A2:B5", totalsRowCount=1)
    content = edited([[], ["k", "v"], ["a", 1], ["b", 5], ["Typical", 3]], table=table)
    outcome = read(tmp_path, content, layout_of(k="text", v="number"))
    assert outcome.unreadable == [None, None, {"(totals row)": "", "(line)": "Typical,3"}]


def test_two_sheets_that_fit_are_refused_until_one_is_chosen(tmp_path):
    content, layout = workbook(Jan=[["v"], [1]], Feb=[["v"], [2]], Next=[["v"]]), layout_of(v="integer")
    assert "'Jan', 'Feb'. Set `reading.sheet`" in read(tmp_path, content, layout).problems
    for sheet in ("feb", 2):
        assert read(tmp_path, content, layout, sheet=sheet).columns["v"] == [2]
    assert "only Jan, Feb, Next" in read(tmp_path, content, layout, sheet="Mar").problems
