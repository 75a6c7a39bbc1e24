"""Finding a layout without a contract."""

from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from cityflow_dq.contract.columns import Layout
from cityflow_dq.errors import SourceError
from cityflow_dq.source.infer import infer_layout
from cityflow_dq.source.rows import Part
from cityflow_dq_tests.source.reading import CLEAN, connection, json_lines, parquet, read_path, workbook

TYPES = {"at": "timestamp", "riders": "integer", "fare": "number", "zone": "text"}


def infer(folder, files):
    """Infer the layout, and check that it reads the files with no value unreadable."""
    parts = [Part(name, folder / name) for name in files]
    for part, content in zip(parts, files.values(), strict=True):
        part.path.parent.mkdir(exist_ok=True)
        part.path.write_bytes(content.encode() if isinstance(content, str) else content)
    found = infer_layout(connection(), parts, folder)
    found.types = {name: column.format or column.type for name, column in found.columns.items()}
    found.keys = found.reading.model_dump(exclude_defaults=True)
    for part in parts if not found.remarks else ():
        outcome = read_path(folder, part.path, Layout(found.columns), **found.keys)
        assert (outcome.problems, outcome.warnings, any(outcome.unreadable)) == ("", "", False)
    return found


def test_a_type_is_chosen_only_if_every_value_survives_it(tmp_path):
    cases = {
        "merging": (["5329.1", "5329.10"], "text"),
        "zeros": (["0072.05", "1.5"], "text"),
        "long": (["18446744073709551000", "1"], "text"),
        "phone": (["+353871234567", "+353871234568"], "text"),
        "word": (["1", "abc"], "text"),
        "money": (["123456789012345678.91", "0.10"], "decimal(38,2)"),
        "price": (["10.00", "12.00"], "number"),
        "count": (["1.0", "NA"], "integer"),
        "ok": (["True", "false"], "boolean"),
        "tags": (["[1]", "[]"], "integer_list"),
        "created_at": (["1740823200000", "1740909600000"], "epoch_ms"),
        "on": (["01MAR2025", "02MAR2025"], "%d%b%Y"),
    }
    rows = [list(cases), *zip(*(values for values, _ in cases.values()), strict=True)]
    content = "".join(",".join(row) + "\n" for row in rows)
    found = infer(tmp_path, {"a.csv": content})
    assert found.types == {name: of for name, (_, of) in cases.items()}
    assert not any(read_path(tmp_path, tmp_path / "a.csv", Layout(found.columns)).unreadable)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("content", "types", "keys"),
    [
        (CLEAN, TYPES, {}),
        slow(
            "Fares, by zone\n\nGroup;;Values;\n" + CLEAN.replace(",", ";").replace(".", ","),
            TYPES,
            {"decimal": "comma"},
        ),
        slow(",a,,b\n0,x,Y,\n1,x,N,\n", {"a": "text", "column_3": "text", "b": "text"}, {}),
        slow("a,b\n01/02/2024,2024-01-02\n", {"a": "date", "b": "date"}, {"date_order": "month_first"}),
        slow("only\nNew York\nParis\n", {"only": "text"}, {}),
        ("1,2025-03-01\n2,2025-03-02\n", {"column_1": "integer", "column_2": "date"}, {"header": False}),
        slow("land,2020,2021\nIE,5,7\n", {"land": "text", "2020": "integer", "2021": "integer"}, {}),
        slow("at,1\n2025-03-01,5\n", {"at": "date", "1": "integer"}, {}),
        ("tail,n\nN14228,-\nNA,2\n", {"tail": "text", "n": "integer"}, {"nulls": ["-", "NA"]}),
        slow("land,n\nIE,NA\nNA,2\n", {"land": "text", "n": "integer"}, {}),
        ('n,v\n1,"3\\" wide"\n', {"n": "integer", "v": "text"}, {"escape": "\\"}),
        slow('n\tv\n1\t"Blue" mug\n', {"n": "integer", "v": "text"}, {"quote": ""}),
        slow("n,v\n1,a\n# end\n2,b\n", {"n": "integer", "v": "text"}, {"comment": "#"}),
        slow("n,v\n1,a\n2,b\nPage 1", {"n": "integer", "v": "text"}, {"skip_footer": 1}),
        ("n,v\n1,10\n2,15\nTotal,25\n", {"n": "integer", "v": "integer"}, {"skip_footer": 1}),
        ("n,v\n1,10\n2,15\nTotal,25\nPage 1\n", {"n": "integer", "v": "integer"}, {"skip_footer": 2}),
        ("v;n\n1.10;1.200,5\n1.1;3,5\n", {"v": "text", "n": "number"}, {"decimal": "comma"}),
        slow("v\n2025-03-01 10:00:00.1234567\n2025-03-01 10:00:01.1234567\n", {"v": "timestamp"}, {}),
        slow("v\nCafé\n".encode("cp1252"), {"v": "text"}, {"encoding": "cp1252"}),
        (
            '{"n": 2, "results": [{"id": 1}], "links": [{"to": "x"}]}',
            {"id": "integer"},
            {"records": "results"},
        ),
        slow("n,n\n1,2\n", {"n": "integer", "n_2": "integer"}, {}),
        (
            ",A,,B\nk,n,m,n\nx,1,2,3\n",
            {"k": "text"} | dict.fromkeys(["A n", "A m", "B n"], "integer"),
            {"header_rows": 2},
        ),
        slow(
            "k,A,,B\n,n,m,n\nx,1,2,3\n",
            {"k": "text"} | dict.fromkeys(["A n", "A m", "B n"], "integer"),
            {"header_rows": 2},
        ),
        slow(
            workbook(A=[["n", "v"], [1, 2], [], ["Source: a survey"]]),
            {"n": "integer", "v": "integer"},
            {"skip_footer": 1},
        ),
        (
            workbook(Notes=[["a", "b"], ["c", "d"]], B=[["v", "w"], [1, 2], [3, 4]]),
            {"v": "integer", "w": "integer"},
            {"sheet": "B"},
        ),
        slow(
            parquet({"b": [b"\xff"], "d": pa.array([1], pa.duration("s"))}),
            {"b": "binary", "d": "integer"},
            {},
        ),
        slow(workbook(A=[["v"], [1.5]], B=[["v"], [2]]), {"v": "number"}, {"sheet": "A"}),
        (json_lines({"u": [{"geo": {"lat": 1.5}}], "e": [[{}]]}), {"u.geo.lat": "number", "e": "json"}, {}),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_the_keys_that_a_file_needs_are_found(tmp_path, content, types, keys):
    found = infer(tmp_path, {"data": content})
    assert (found.types, found.keys, found.remarks) == (types, keys, [])


def test_values_that_a_type_would_merge_stay_text(tmp_path):
    content = "price,at\n$5,2025-03-01 10:00:00.123456781\n€5,2025-03-01 10:00:00.123456789\n"
    found = infer(tmp_path, {"data": content})
    assert found.types == {"price": "text", "at": "text"}
    assert ("currency" in found.remarks[0], "microseconds" in found.remarks[1]) == (True, True)


def test_parquet_times_that_differ_only_in_nanoseconds_stay_text(tmp_path):
    found = infer(tmp_path, {"data": parquet({"at": pa.array([1001, 1002], pa.timestamp("ns"))})})
    assert (found.types, "microseconds" in found.remarks[0]) == ({"at": "text"}, True)


def test_parquet_columns_keep_their_types(tmp_path):
    table = {"n": [1.0], "id": ["12"], "on": [date(2024, 1, 2)], "tags": [["a"]], "nested": [{"a": 1}]}
    table |= {"d": [Decimal("1.50")], "t": ["2024-01-02 10:00"], "none": pa.nulls(1), "source_row": [1]}
    assert list(infer(tmp_path, {"a.parquet": parquet(table)}).types.items()) == [
        *{"n": "number", "id": "text", "on": "date", "tags": "text_list", "nested.a": "integer"}.items(),
        *{"d": "decimal(3,2)", "t": "timestamp", "none": "text", "source_row_2": "integer"}.items(),
    ]


def test_several_files_give_one_layout_and_say_what_was_not_read(tmp_path):
    files = {"k=a/1.csv": "n,late\n1,x\n2,y,z\n", "k=b/2.parquet": parquet({"N": [1.5]}), "3.csv": "<html>"}
    found = infer(tmp_path, files)
    assert found.types == {"n": "number", "late": "text", "k": "text"}
    assert [name for name, column in found.columns.items() if not column.required] == ["late"]
    assert "3.csv cannot be read" in found.remarks[0]
    assert "1 of 2 records that cannot be read, such as record 2" in found.remarks[1]


@pytest.mark.parametrize(
    ("content", "cause"), [("", "empty"), ("a,b\n", "only a header"), ("<html>", "HTML")]
)
def test_an_unreadable_file_is_an_error(tmp_path, content, cause):
    with pytest.raises(SourceError, match=cause):
        infer(tmp_path, {"a.csv": content})


@pytest.mark.parametrize(
    ("content", "is_header", "is_remarked"),
    [
        ("Ann,Lee,Cork\nBob,Ray,Cork\n", False, False),
        ("Ann,a@b.ie\nBob,c@d.fr\n", False, False),
        ("name,other\nAnn,other\n", True, True),
        ("Name,Line 1\nAnn,Mill Lane\n", True, False),
    ],
)
def test_a_first_row_of_text_is_data_if_it_is_like_the_rows_below(tmp_path, content, is_header, is_remarked):
    found = infer(tmp_path, {"a.csv": content})
    assert (found.reading.header, "reading.header" in "".join(found.remarks)) == (is_header, is_remarked)
