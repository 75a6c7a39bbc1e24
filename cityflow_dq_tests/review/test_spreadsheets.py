"""The file comes back as spreadsheets save it."""

import csv

import pytest

from cityflow_dq.actions.review.cells import Cell, CellReader, Unclear
from cityflow_dq.actions.review.propose import propose_file
from cityflow_dq.contract import Column
from cityflow_dq.sql import connect

SAME = object()
AT = "2025-03-01 09:15:30"
# The type, the value that was exported, the cell that came back, and what it means.
CELLS = [
    ("number", "10.0", "10", SAME),
    ("number", "-1.5", "'-1.5", SAME),
    ("number", "1234.5", "$1,234.50", SAME),
    ("number", "0.3333333333333333", "0.333333333", SAME),
    ("number", "12.345", "12.35", "12.35"),
    ("number", "1234.0", "1.234", "1.234"),
    ("number", "5.0", "1,234", "in thousands or a fraction"),
    ("number", "0.000123456789", "0.000123457", SAME),
    ("number", "0.30000000000000004", "0.3", SAME),
    ("integer", "1234", "1,234", SAME),
    ("integer", "5", "1.500", "in thousands or a fraction"),
    ("integer", "123456789012345678", "1.2345678901234568e+17", SAME),
    ("number", "5.0", "7.025E+01", "70.25"),
    ("number", "5.0", "", None),
    ("number", "5.0", "NA", None),
    ("integer", "123456789012", "1.23457E+11", SAME),
    ("integer", "123456789012345678", "1.23457E+17", SAME),
    ("integer", "123456789012345678", "123456789012345000", SAME),
    ("integer", "123456789012", "123456789010", "123456789010"),
    ("integer", "5", "1.23457E+11", "may have lost digits"),
    ("integer", "5", "1.5", "cannot be read as integer"),
    ("decimal(20,2)", "123456789012345678.91", "1.23456789012346E+17", SAME),
    ("decimal(20,2)", "100000000000000000.91", "100000000000000000.92", "100000000000000000.92"),
    ("boolean", "true", "TRUE", SAME),
    ("boolean", "true", "FALSE", "false"),
    ("timestamp", AT, "01/03/2025 09:15", SAME),
    ("timestamp", AT, "01.03.25 9:15:30 AM", SAME),
    ("timestamp", AT, "01-Mar-2025", SAME),
    ("timestamp", AT, "45717.3857638889", SAME),
    ("timestamp", f"{AT}.25", "15:30.3", SAME),
    ("timestamp", f"{AT}.25", AT, SAME),
    ("timestamp", AT, "01/03/2025 09:16", "2025-03-01 09:16:00"),
    ("timestamp", AT, "2025-03-01 09:15:00", "2025-03-01 09:15:00"),
    ("date", "2025-01-03", "01/03/2025", "2025-03-01"),
    ("date", "1955-01-13", "13/1/55", SAME),
    ("date", "1955-01-13", "13/1/2055", "2055-01-13"),
    ("text", "09:30", "9:30", SAME),
    ("text", "21:30", "9:30:00 PM", SAME),
    ("text", "09:30", "9:31", "9:31"),
    ("text", "09:30", "'9:30", "9:30"),
    ("text", "5%", "5.00%", SAME),
    ("text", "5%", "5", "5"),
    ("text", "$1234", "$1,234.00 ", SAME),
    ("text", "$5", "€5", "€5"),
    ("text", "007", "7", SAME),
    ("text", "007", '="007"', SAME),
    ("text", "007", "'7", "7"),
    ("text", "2134", "02134", "02134"),
    ("text", "5329.10", "5329,1", SAME),
    ("text", "+15551234567", "15551234567", SAME),
    ("text", "12E3", "1.20E+04", SAME),
    ("text", "18446744073709551001", "1.84467E+19", SAME),
    ("text", "18446744073709551001", "18446744073709551002", "18446744073709551002"),
    ("text", "=A1", "'=A1", SAME),
    ("text", "=A1", "'=A2", "=A2"),
    ("text", "=A1", "#NAME?", "what a spreadsheet made"),
    ("text", "1-2", "02-Jan", "what a spreadsheet made"),
    ("text", "true", "TRUE", SAME),
    ("text", "a\nb", "a\r\nb ", SAME),
    ("text", "2025-03-01", "3/1/2025", SAME),
    ("text", "3/1/2025", "2025-03-01", "2025-03-01"),
    ("text", "Łódź", "?ód?", SAME),
    ("text", "Łódź", "£ódŸ", "in another encoding"),
    ("text", "Zürich", "Zurich", "Zurich"),
    ("text", "'90s", "'80s", "'80s"),
    ("text", None, "NA", "NA"),
    ("text_list", "[a, b]", '["a", "b"]', SAME),
]


def cell(of, old, text):
    return Cell(Column(type=of), text, old)


def reader_of(cells):
    with connect() as con:
        return CellReader(con, cells, "UTC", is_unicode=False)


@pytest.fixture(scope="module")
def reader():
    """For a file that shows itself to have a decimal point, and the day first."""
    shown = [cell("number", "10.5", "10.5"), cell("date", "2025-03-13", "13/03/2025")]
    return reader_of([*shown, *(cell(*case[:3]) for case in CELLS)])


@pytest.mark.parametrize(("of", "old", "text", "meant"), CELLS)
def test_a_cell(reader, of, old, text, meant):
    try:
        value = reader.value(cell(of, old, text))
    except Unclear as problem:
        value = meant if " " in str(meant) and meant in str(problem) else problem
    assert value == (old if meant is SAME else meant)


@pytest.mark.parametrize(
    "cells",
    [
        [cell("date", "2025-01-01", "02/03/2025")],
        [cell("number", "1234.0", "1.234")],
        [cell("date", "2025-03-02", "02/03/2025"), cell("date", "2025-02-03", "02/03/2025")],
    ],
)
def test_what_the_file_does_not_settle_is_named(cells):
    with pytest.raises(Unclear, match=r"may be .* or "):
        reader_of(cells).value(cells[0])


@pytest.mark.parametrize(
    ("delimiter", "encoding", "time", "amount"),
    [
        (";", "cp1252", "01.03.2025 09:15", "1,234"),
        ("\t", "utf-16", "01/03/2025 09:15:3{n}", "1,234"),
        (",", "utf-8-sig", "3/1/25 9:15", "1.234"),
    ],
)
def test_a_saved_file_changes_only_what_was_edited(shop, tmp_path, delimiter, encoding, time, amount):
    """It is sorted, has lost a column and a line, and has a line of empty cells."""
    lines = []
    for line in shop.export("2025-03-01")[::-1]:
        figure = line["amount"].removesuffix(".0").replace(".", amount[1])
        line |= {"at": time.format(**line), "amount": figure, "code": line["code"].lstrip("0")}
        edits = {
            "3": {"decision": " CORRECT", "amount": amount, "decision (data)": "payé"},
            "4": {"decision": "Accept"},
        }
        lines.append(line | edits.get(line["n"], {}))
    with (tmp_path / "saved.csv").open("w", encoding=encoding, newline="") as file:
        names = [name for name in reversed(lines[0]) if name != "failed_checks"]
        writer = csv.DictWriter(file, names, delimiter=delimiter, extrasaction="ignore")
        writer.writeheader()
        writer.writerows([*lines, {}])
    proposal = propose_file(shop.dataset, tmp_path / "saved.csv")
    assert [(each.decision, each.values) for each in proposal.entries] == [
        ("accept", {}),
        ("correct", {"amount": "1.234", "decision": "payé"}),
    ]
    assert not [note for note in proposal.notes if note.startswith("Line")]
