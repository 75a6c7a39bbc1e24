"""JSON, workbooks, archives, and the columns that a path gives."""

import gzip
import io
import json
from dataclasses import replace
from datetime import date
from decimal import Decimal

import openpyxl
import pytest

from cityflow_dq.source import unpack
from cityflow_dq.source.folders import find_files
from cityflow_dq_tests.source.reading import (
    CLEAN,
    COLUMNS,
    EXPECTED,
    HEADER,
    LAYOUT,
    LINES,
    json_lines,
    layout_of,
    parquet,
    read,
    read_path,
    workbook,
    zipped,
)

JSON_LINES = json_lines(COLUMNS)
OBJECTS = [json.loads(line) for line in JSON_LINES.splitlines()]
ROWS = [list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]
ORDINARY = {
    "array": json.dumps(OBJECTS),
    "indented array in UTF-16": json.dumps(OBJECTS, indent=2).encode("utf-16"),
    "indented objects": "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    "keys left out": "\r\n\r\n".join(
        json.dumps({k: v for k, v in reversed(o.items()) if v is not None}) for o in OBJECTS
    ),
    "titled sheet after notes": workbook(
        notes=[["Read me"]], data=[["Fares"], [], *([None, *row] for row in ROWS)]
    ),
    "ZIP with a readme": zipped({"README.txt": "x", "__MACOSX/._a.csv": "x", "out/a.csv": CLEAN}),
    "ZIP of one text file": zipped({"a.txt": CLEAN}),
    "ZIP of a workbook": zipped({"a.xlsx": workbook(data=ROWS)}),
    "ZIP of three formats": zipped(
        {
            "3.jsonl.gz": gzip.compress(JSON_LINES.splitlines()[2].encode()),
            "1.csv": f"{HEADER}\n{LINES[0]}\n",
            "2.parquet": parquet({name: values[1:2] for name, values in COLUMNS.items()}),
        }
    ),
}


@pytest.mark.parametrize("content", ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_file_reads_as_the_csv(tmp_path, content):
    outcome = read(tmp_path, content, name="data")
    assert (outcome.columns, outcome.warnings) == (EXPECTED, "")
    assert all(
        path.name in outcome.query for path in (tmp_path / "scratch").iterdir()
    )  # nothing else is left


def test_a_broken_json_record_costs_only_its_own_row(tmp_path):
    cut = '{"at": "2024-01-02 00:05:00", "fare": 1'
    broken = [
        "garbage",
        cut,
        "[1]",
        "null",
        '{"fare": 1, "fare": 2}',
        '{"zone": "\\ud800"}',
        '{"zone": "\\u0000"}',
    ]
    broken += ['{"zone":' + "[" * 5000, '{"at": "2024-01-0']
    outcome = read(tmp_path, broken[0] + "\n" + JSON_LINES + "\n".join(broken[1:]), name="data.jsonl")
    assert [text and text["(line)"] for text in outcome.unreadable] == [
        broken[0],
        None,
        None,
        None,
        *broken[1:],
    ]
    assert (outcome.columns["at"][4], outcome.columns["fare"][4]) == (COLUMNS["at"][0], None)
    assert outcome.columns["at"][-1] is None


@pytest.mark.parametrize("broken", ["12.5", "null\n }\n]"])
def test_a_broken_item_of_an_indented_array_costs_only_its_own_row(tmp_path, broken):
    outcome = read(tmp_path, json.dumps(OBJECTS, indent=1).replace(broken, "?" + broken))
    assert [bool(text) for text in outcome.unreadable] == [broken == "12.5", False, broken != "12.5"]


def test_a_first_line_that_is_cut_at_a_comma_costs_only_its_row(tmp_path):
    assert read(tmp_path, '{"n": 1,\n{"n": 2}\n', layout_of(n="integer")).columns["n"] == [None, 2]


def test_json_keeps_digits_and_a_key_that_comes_late(tmp_path):
    content = '[{"d": 123456789012345678.91, "t": 5329.10, "j": "a"}, 7, {"j": [1.10], "late": {"a": true}}]'
    outcome = read(tmp_path, content, layout_of(d="decimal(20,2)", t="text", j="json"))
    assert outcome.columns["d"] == [Decimal("123456789012345678.91"), None, None]
    assert (outcome.columns["t"][0], outcome.columns["j"]) == ("5329.10", ['"a"', None, "[1.10]"])
    assert (outcome.columns["late"][2], outcome.unreadable[1]) == ('{"a":true}', {"(line)": "7"})


def test_a_long_array_on_one_line_is_read_whole(tmp_path):
    content = json.dumps([{"n": n, "pad": "x" * 1000} for n in range(4000)])
    assert read(tmp_path, content, layout_of(n="integer")).columns["n"] == list(range(4000))


@pytest.mark.parametrize("write", [json_lines, lambda columns: workbook(data=[["v"], *zip(columns["v"])])])
def test_a_number_cell_is_not_reread_under_a_decimal_comma(tmp_path, write):
    outcome = read(tmp_path, write({"v": [1.234, "2,5", "1.234,5"]}), layout_of(v="number"))
    assert outcome.columns["v"] == [1.234, 2.5, 1234.5]


def with_far_cell():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "at", "x"
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


ARCHIVE = zipped({"a.csv": CLEAN})
REFUSED = {
    "cut array": (json.dumps(OBJECTS)[:-30], "truncated"),
    "array that is not closed": (json.dumps(OBJECTS)[:-1], "truncated"),
    "bad array": (json.dumps(OBJECTS).replace("12.5", "12,5"), "is not valid JSON at"),
    "array of lists": ('[["at"], [1]]', "lists and not objects"),
    "empty array": ("[]", "no data rows"),
    "cut ZIP": (ARCHIVE[:-30], "truncated"),
    "damaged ZIP": (ARCHIVE[:50] + bytes(9) + ARCHIVE[59:], "damaged"),
    "empty ZIP": (zipped({}), "archive is empty"),
    "ZIP with a bad member": (
        zipped({"a.csv": CLEAN, "b.csv": "<html>"}),
        "In b.csv: The file is an HTML page",
    ),
    "ZIP with the same rows twice": (zipped({"a.csv": CLEAN, "a.parquet": parquet(COLUMNS)}), "would double"),
    "damaged workbook": (zipped({"xl/workbook.xml": "x"}), "workbook is damaged"),
    "far cell": (with_far_cell(), "far from the table"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_refused_file_is_told_why(tmp_path, content, cause):
    assert cause in read(tmp_path, content, name="data.json").problems


@pytest.mark.parametrize("form", ["gzip", "ZIP", "ZIP in gzip", "workbook"])
def test_expansion_is_limited_and_leaves_nothing_behind(tmp_path, monkeypatch, form):
    monkeypatch.setattr(unpack, "ALWAYS_ALLOWED_BYTES", 0)
    text, layout = "v\n" + ("x" * 30_000 + "\n") * 100, layout_of(v="text")
    content = {
        "gzip": lambda: gzip.compress(text.encode()),
        "ZIP": lambda: zipped({"a.csv": text}),
        "ZIP in gzip": lambda: gzip.compress(zipped({"a.csv": text})),
        "workbook": lambda: workbook(data=[["v"], *([f"{n}" + "x" * 30_000] for n in range(100))]),
    }[form]()
    assert "raise `reading.max_expansion`" in read(tmp_path, content, layout).problems
    assert not list(tmp_path.glob("scratch/*"))
    assert len(read(tmp_path, content, layout, max_expansion=100_000).columns["v"]) == 100


@pytest.mark.parametrize(
    ("name", "content", "reading"),
    [
        ("dt=2025-03-01/Region=north%20east/n=9/other=1/a.parquet", parquet({"n": [1]}), {}),
        ("region=north east/a.zip", zipped({"dt=2025-03-01/a.csv": "1\n"}), {"header": False}),
    ],
    ids=["folders", "archive"],
)
def test_hive_folders_give_the_declared_columns_that_the_file_lacks(tmp_path, name, content, reading):
    layout = replace(layout_of(dt="date", region="text", n="integer"), time_column="dt")
    outcome = read(tmp_path, content, layout, name, **reading)
    assert [outcome.columns[name] for name in layout.columns] == [[date(2025, 3, 1)], ["north east"], [1]]
    assert not outcome.findings.unknown_columns


def test_a_file_named_by_itself_has_the_hive_folders_above_it(tmp_path):
    layout = layout_of(n="integer", region="text")
    read(tmp_path, "n\n1\n", layout, "region=north/a.csv")
    assert read_path(tmp_path / "elsewhere", tmp_path / "region=north/a.csv", layout).columns["region"] == [
        "north"
    ]


def test_a_date_comes_from_the_files_name(tmp_path):
    layout = layout_of(on={"type": "date", "from": "file_date"}, n="integer")
    columns = read(tmp_path, "n,on\n1,x\n", layout, "export_2024-01-15.csv").columns
    assert (columns["on"], columns["on_2"]) == ([date(2024, 1, 15)], ["x"])
    content = zipped({"stock_2024-01-15.csv": "n\n1\n", "stock_2024-01-16.csv": "n\n1\n"})
    assert read(tmp_path, content, layout, "2024-01.zip").columns["on"] == [
        date(2024, 1, 15),
        date(2024, 1, 16),
    ]
    assert "name has no date" in read(tmp_path, "n\n1\n", layout, "export.csv").problems


def test_an_empty_array_may_stand_for_a_day_without_rows(tmp_path):
    outcome = read(tmp_path, "[]", replace(LAYOUT, may_be_empty=True), "data.json")
    assert (outcome.problems, outcome.columns["at"]) == ("", [])


PAGE = {"count": 3, "links": [{"href": "next"}], "page": {"results": OBJECTS}}
JSON_FORMS = {
    "envelope": json.dumps(PAGE),
    "indented envelope": json.dumps(PAGE, indent=1),
    "envelope with an item on each line": '{"rows": [\n' + ",\n".join(JSON_LINES.splitlines()) + "\n]}",
    "long envelope": json.dumps({"pad": "x" * 3_500_000, "rows": OBJECTS}),
    "pages": "\n".join(json.dumps({"data": rows}) for rows in ([], OBJECTS[:1], OBJECTS[1:])),
    "back to back": JSON_LINES.replace("\n", ""),
    "back to back on two lines": JSON_LINES.replace("\n", " ", 1),
}


@pytest.mark.parametrize("content", JSON_FORMS.values(), ids=JSON_FORMS)
def test_json_is_read_as_apis_give_it(tmp_path, content):
    assert read(tmp_path, content, name="page").columns == EXPECTED


def test_two_arrays_that_may_hold_the_records_need_the_key(tmp_path):
    content, layout = '{"links": [{"id": 0}], "a": {"b": [{"id": 1}, {"id": 2}]}}', layout_of(id="integer")
    assert "links, a.b. Set `reading.records`" in read(tmp_path, content, layout).problems
    assert read(tmp_path, content, layout, records="a.b").columns["id"] == [1, 2]
    assert "only links, a.b" in read(tmp_path, content, layout, records="b").problems


def test_a_record_with_an_array_is_no_envelope(tmp_path):
    content = '{"id": 7, "items": [{"id": 1}, {"id": 2}]}'
    assert read(tmp_path, content, layout_of(id="integer")).columns["id"] == [7]


@pytest.mark.parametrize("indent", [None, 1])
def test_a_cut_envelope_is_refused(tmp_path, indent):
    assert "truncated" in read(tmp_path, json.dumps(PAGE, indent=indent)[:-40]).problems


@pytest.mark.parametrize("pattern", ["**/clicks-*", "*/*"])
def test_a_glob_takes_files_without_an_ending(tmp_path, pattern):
    (tmp_path / "10").mkdir()
    for name in ("clicks-1", "clicks-2.gz", "clicks-3.log", "_SUCCESS", "README"):
        (tmp_path / "10" / name).touch()
    assert sorted(find_files(f"{tmp_path}/{pattern}").files) == ["10/clicks-1", "10/clicks-2.gz"]
