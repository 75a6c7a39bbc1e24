"""Delimited files: ordinary forms, broken lines, the header, and what is refused."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cityflow_dq import sql
from cityflow_dq.errors import SourceError
from cityflow_dq_tests.source.reading import (
    CLEAN,
    COLUMNS,
    EXPECTED,
    HEADER,
    LINES,
    connection,
    layout_of,
    read,
    read_path,
)


def each_line(change):
    return "".join(change(n, line) + "\n" for n, line in enumerate([HEADER, *LINES]))


def with_line(line):
    """The clean file, with one more line as its second record."""
    return "\n".join([HEADER, LINES[0], line, *LINES[1:], ""])


WITH_BREAKS = CLEAN.replace("Café", '"one, ""1""\r\n\ntwo"')
ORDINARY = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": f"{HEADER}\n\r\n{LINES[0]}\r\n{LINES[1]}\r{LINES[2]}",
    "blank rows": "\n" + CLEAN.replace("\n", '\n\n  \n,,,\n"","","",""\n'),
    "title": "Fares, by zone\nfare\n# Exported: 2024-02-01\n,,,\n" + CLEAN,
    "index": each_line(lambda n, line: f"{n or ''},{line}"),
    "index saved twice": each_line(lambda n, line: f"{n or ''},{n or 'Unnamed: 0'},{line}"),
    "trailing commas": each_line(lambda n, line: line + ",,"),
    "trailing commas on rows": each_line(lambda n, line: line + ",," * bool(n)),
    "trailing commas on the header": each_line(lambda n, line: line + "," * (not n)),
    "rows that widen": each_line(lambda n, line: line + "," * n),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "all quoted": each_line(lambda n, line: '"' + line.replace(",", '","') + '"'),
    "padded": CLEAN.replace(",", " , ").replace("Café", '"Café"'),
    "money": CLEAN.replace("1234.5", '"1,234.50"').replace("12.5", "$12.50").replace(",0,", ",0E-9,"),
    "names in any case": CLEAN.replace(HEADER, " AT ,Riders,FARE,Zone"),
    "alias": CLEAN.replace("at,", "Pickup,"),
    "columns in another order": each_line(lambda n, line: ",".join(reversed(line.split(",")))),
}


@pytest.mark.parametrize("content", ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_file_reads_as_the_clean_one(tmp_path, content):
    outcome = read(tmp_path, content)
    assert outcome.columns == EXPECTED
    assert (outcome.findings.unknown_columns, outcome.findings.absent_columns) == ([], ["tip"])


def test_the_columns_come_in_order_and_in_their_types(tmp_path):
    outcome = read(tmp_path, each_line(lambda n, line: f"{'7' if n else 'extra'},{line}"))
    assert list(sql.column_types(connection(), f"({outcome.query})").items()) == [
        ("at", "TIMESTAMP"),
        ("riders", "BIGINT"),
        ("fare", "DOUBLE"),
        ("zone", "VARCHAR"),
        ("tip", "DOUBLE"),
        ("extra", "VARCHAR"),
        ("source_file", "VARCHAR"),
        ("source_row", "BIGINT"),
        ("unreadable_values", "VARCHAR"),
    ]


@pytest.mark.parametrize(("copies", "kept"), [(1, ".txt"), (10, ".typed")])
def test_one_copy_of_a_file_is_kept_in_the_scratch_folder(tmp_path, copies, kept):
    read(tmp_path, "\n".join([HEADER, *LINES * copies, ""]))
    assert [path.suffix for path in (tmp_path / "scratch").iterdir()] == [kept]


def test_the_contract_can_state_the_delimiter_and_encoding(tmp_path):
    content = CLEAN.replace(",", "^").replace("Café", "Москва").encode("cp1251")
    assert read(tmp_path, content, delimiter="^", encoding="cp1251").columns["zone"][0] == "Москва"
    assert "reading.encoding" in read(tmp_path, content, delimiter="^").problems
    assert "reading.encoding" in read(tmp_path, content, encoding="no-such").problems


# Broken lines


@pytest.mark.parametrize(
    ("line", "has_time"),
    [
        ("2024-01-02 00:05:00,1", True),
        ("2024-01-02 00:05:00,1,1,234.50,x", True),
        ('2024-01-02 00:05:00,1,"2,x', True),
        ('"2024-01-02 00:05:00",1,2,"x"y', True),
        ("2024-01-02 00:05:00,1,2,\0", True),
        ('"', False),
        ("garbage", False),
    ],
)
@pytest.mark.parametrize("multiline", [None, False])
def test_a_broken_line_costs_only_its_own_row(tmp_path, line, has_time, multiline):
    columns = read(tmp_path, with_line(line).replace("N/A", '"N/A"'), multiline=multiline).columns
    assert {name: values.pop(1) for name, values in columns.items()} == dict.fromkeys(EXPECTED) | {
        "at": COLUMNS["at"][0] if has_time else None,
        "source_row": 2,
        "unreadable_values": {"(line)": line.replace("\0", "\ufffd")},
    }
    assert columns == EXPECTED | {"source_row": [1, 3, 4]}


@pytest.mark.parametrize("end", ["", ",", ",,"])
@pytest.mark.parametrize("values", ["1,1,234.50,", "1,1,234.50,x", "12.5,7"])
def test_shifted_values_do_not_pass_for_trailing_commas(tmp_path, values, end):
    shifted = f"2024-01-02 00:05:00,{values}{end}"
    outcome = read(tmp_path, "".join(line + end + "\n" for line in [HEADER, *LINES]) + shifted + "\n")
    assert outcome.unreadable == [None] * 3 + [{"(line)": shifted}]


def test_a_repeated_header_is_a_broken_line(tmp_path):
    outcome = read(tmp_path, "a,b\nx,y\na,b\nz,w\n", layout_of(a="text", b="text"))
    assert outcome.unreadable == [None, {"(line)": "a,b"}, None]


@pytest.mark.parametrize(("multiline", "end"), [(None, "\r\n"), (True, "\n")])
def test_a_quoted_field_holds_line_breaks(tmp_path, multiline, end):
    outcome = read(tmp_path, WITH_BREAKS, multiline=multiline)
    assert outcome.columns == EXPECTED | {"zone": [f'one, "1"{end}\ntwo', "N/A", None]}
    assert not outcome.warnings


def test_the_contract_can_forbid_line_breaks(tmp_path):
    outcome = read(tmp_path, WITH_BREAKS, multiline=False)
    assert [bool(text) for text in outcome.unreadable] == [True, True, False, False]


def test_no_row_is_lost_when_rows_widen_far_down(tmp_path):
    outcome = read(tmp_path, "a,b\n" + "1,2\n" * 30_000 + "3,4,,\n" * 10 + "5,6,7\n", layout_of(a="integer"))
    assert outcome.columns["a"] == [1] * 30_000 + [3] * 10 + [None]


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.lists(st.tuples(*[st.text("ab,;\"' \\\n*é", max_size=6)] * 2), min_size=1, max_size=8), st.booleans()
)
def test_any_quoted_text_comes_back(tmp_path_factory, rows, always):
    def quote(text):
        return '"' + text.replace('"', '""') + '"' if always or set(text) & set(',"\n') else text

    content = "n,a,b\n" + "".join(f"1,{quote(a)},{quote(b)}\n" for a, b in rows)
    layout = layout_of(n="integer", a="text", b="text")
    columns = read(tmp_path_factory.mktemp("quoted"), content, layout).columns
    assert list(zip(columns["a"], columns["b"], strict=True)) == [
        (a.strip(" ") or None, b.strip(" ") or None) for a, b in rows
    ]


@pytest.mark.parametrize(
    ("body", "reading", "items"),
    [
        ('1,"Deliver to:\n4, Mill Lane\nring"\n2,b\n', {}, ["Deliver to:\n4, Mill Lane\nring", "b"]),
        ('1, "a\n""b"" ,c" \n', {}, ['a\n"b" ,c']),
        ('1,"open\n2,b\n3,""\n4,"d"\n', {}, [None, "b", None, "d"]),
        ('1,"open\n2,b\n3,", d"\n', {}, [None, "b", ", d"]),
        ('1,"a\n4, Mill Lane\nc",surplus\n2,b\n', {}, [None, "b"]),
        (
            '1,"3\\" wide, \\\\"\n2,C:\\temp\\\n3,a\\,b\n',
            {"escape": "\\"},
            ['3" wide, \\', "C:\\temp\\", "a,b"],
        ),
        ('1,"Blue" mug\n2,"open\n3,12"\n', {"quote": ""}, ['"Blue" mug', '"open', '12"']),
        ("1,'a,''b'''\n2,\"c\n", {"quote": "'"}, ["a,'b'", '"c']),
        ('1,a#b\n#2,"c\n3,"d\n#e"\n# end', {"comment": "#"}, ["a#b", "d\n#e"]),
        ("1,a\n\nTotal,1\nPage 1", {"skip_footer": 2}, ["a"]),
    ],
)
def test_quotes_escapes_comments_and_footers(tmp_path, body, reading, items):
    outcome = read(tmp_path, "id,item\n" + body, layout_of(id="integer", item="text"), **reading)
    assert outcome.columns["item"] == items


@pytest.mark.parametrize(
    ("content", "refuses"),
    [
        ('a,b,c\n1,"open,x\n2,y,x\n3,12",x\n', True),
        ('a,b\n1,"open\n2,y\n3,12"\n', True),
        ('a,b\n1,"open,\n\n2,12",\n', True),
        ('b;a\n"open;1\n12";2\n', True),
        ('a,b\nAnn,"open\nBob Lee,12"\n', True),
        ('a,b\n1, "open\n2, y\nX3, 12"\n', True),
        ('a,b,c\n1,"Flat 2, Mill Lane\nLeeds, UK",x\n', False),
        ('a,b\n1,"Deliver to:\n4, Mill Lane"\n', False),
        ('a,b\n1,"Mill Lane\nLeeds,UK"\n', False),
        ('a,b\n1,"Mill Lane\nring twice"\n', False),
    ],
)
def test_quotes_refuse_a_file_only_if_the_lines_that_they_join_look_like_records(tmp_path, content, refuses):
    assert ("reading.multiline" in read(tmp_path, content, layout_of(a="text")).problems) == refuses


def test_stray_quotes_in_different_columns_cost_one_row(tmp_path):
    assert read(tmp_path, 'a,b\n1,"open\n2,y\n3",z\n', layout_of(b="text")).columns["b"] == [None, "y", "z"]


@pytest.mark.parametrize("actual", ["utf-8-sig", "utf-8", "utf-16", "cp1252"])
def test_unicode_outranks_a_declared_one_byte_encoding(tmp_path, actual):
    assert read(tmp_path, CLEAN.encode(actual), encoding="cp1252").columns == EXPECTED


def test_text_in_two_encodings_is_refused(tmp_path):
    assert "reading.encoding" in read(tmp_path, CLEAN.encode() + LINES[0].encode("cp1252")).problems


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
def test_symbols_far_down_do_not_mislead_the_choice_of_encoding(tmp_path, encoding):
    content = "v\n" + "abc\n" * 2000 + "ÅÄÖ\n— ™\n" * 9
    outcome = read(tmp_path, content.encode(encoding), layout_of(v="text"))
    assert outcome.columns["v"][-2:] == ["ÅÄÖ", "— ™"]
    assert ("reading.encoding" in outcome.warnings) == (encoding == "cp1252")


def test_without_a_header_the_fields_are_the_columns_in_order(tmp_path):
    assert read(tmp_path, "\n".join(LINES), header=False).columns == EXPECTED
    assert "reading.header" in read(tmp_path, "\n".join(LINES)).problems


# The header


def test_every_problem_is_reported_at_once(tmp_path):
    outcome = read(tmp_path, "at,pickup,riders,Fare ($)\n" + "01/02/2024,x,many,1\n" * 20)
    assert len(outcome.findings.problems) == 4
    for cause in (
        "More than one column matches at: 'at' (column 1) and 'pickup' (column 2)",
        "missing: fare (is it 'Fare ($)'?), zone",
        "'01/02/2024' has the day or the month first",
        "riders has an unusable type: 20 of its 20 values cannot be read as integer, such as 'many'",
    ):
        assert cause in outcome.problems


def test_unknown_columns_are_kept_under_free_names(tmp_path):
    names = ["", "Day", "day_2", "source_row", "_dq_row", "note", "NOTE", 'it\'s "[*]"; --', "index"]
    outcome = read(tmp_path, f"a,{','.join(names)}\n1,b,c,d,e,f,g,h,i,007\n", layout_of(a="integer"))
    kept = ["column_2", "Day", "day_2", "source_row_2", "dq_row_2", "note", "NOTE_2", names[7], "index"]
    assert outcome.findings.unknown_columns == kept
    assert [outcome.columns[name][0] for name in kept] == [*"bcdefghi", "007"]


def test_a_reserved_name_is_not_kept(tmp_path):
    content = each_line(lambda n, line: line + (",1,2" if n else ",Day,day_2"))
    assert read(tmp_path, content).findings.unknown_columns == ["Day_3", "day_2"]


def test_a_nameless_first_column_of_labels_is_data(tmp_path):
    outcome = read(tmp_path, ",index\nMazda,1\n", layout_of(index="integer"))
    assert (outcome.columns["column_1"], outcome.columns["index"]) == (["Mazda"], [1])


def test_one_column_keeps_its_quoted_nulls(tmp_path):
    assert read(tmp_path, 'a\n1\n""\n\n3\n', layout_of(a="integer")).columns["a"] == [1, None, 3]


def test_a_row_of_quoted_delimiters_and_quotes_is_not_blank(tmp_path):
    assert read(tmp_path, 'a,b\n",",""\n"""",\n', layout_of(a="text")).columns["a"] == [",", '"']


def test_a_file_and_folder_name_stay_text(tmp_path):
    folder = tmp_path / "zone=1 [x]'"
    folder.mkdir()
    outcome = read(folder, CLEAN, name="it's [a].csv")
    assert outcome.columns == EXPECTED
    assert sql.scalar(connection(), f"SELECT source_file FROM ({outcome.query})") == "it's [a].csv"


# Refusals

REFUSED = {
    "empty": (b"", "is empty"),
    "blank": (b"\xef\xbb\xbf\r\n \n", "is empty"),
    "header only": (HEADER, "only a header"),
    "cut in a record": (CLEAN[:-7], "truncated"),
    "cut in a quote": (CLEAN[:-1] + '"Que', "truncated"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-12], "truncated"),
    "damaged gzip": (gzip.compress(CLEAN.encode())[:-8] + bytes(8), "damaged"),
    "HTML": ("\n<!DOCTYPE html><html>Access denied</html>", "HTML page"),
    "XML": ('<?xml version="1.0"?><Error/>', "XML"),
    "old workbook": (b"\xd0\xcf\x11\xe0" + bytes(500), ".xls workbook"),
    "DuckDB": (bytes(8) + b"DUCK" + bytes(500), "a DuckDB database"),
    "SQLite": (b"SQLite format 3\0" + bytes(500), "an SQLite database"),
    "zstd": (b"\x28\xb5\x2f\xfd" + bytes(20), "not with gzip or ZIP"),
    "binary": (bytes(range(256)) * 4, "not Parquet, nor text"),
    "no header": ("\n".join(LINES) + "\n", "missing: at, riders, fare, zone"),
    "data above the header": (LINES[0] + "\n" + CLEAN, "data above the header"),
    "mostly broken": (HEADER + "\n" + "1,2\n" * 20, "20 of 20 lines are broken"),
    "long line": (CLEAN + "x" * 1_000_001, "limit of 1,000,000 characters"),
    "many columns": (HEADER + ",x" * 2000 + "\n1\n", "limit of 2,000"),
    "many nameless columns": (HEADER + "," * 5000 + "\n1\n", "limit of 2,000"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_refused_file_is_told_why(tmp_path, content, cause):
    assert cause in read(tmp_path, content).problems


@pytest.mark.slow
def test_a_line_at_the_limit_is_read(tmp_path):
    text = "😀" * 999_998
    assert read(tmp_path, f"a,b\n1,{text}\n2,{text}\n", layout_of(b="text")).columns["b"] == [text] * 2


def test_a_missing_file_is_an_error(tmp_path):
    with pytest.raises(SourceError, match="no file"):
        read_path(tmp_path, tmp_path / "gone.csv")


def test_a_scratch_folder_that_cannot_be_written_is_not_the_files_fault(tmp_path):
    (tmp_path / "scratch").touch()
    with pytest.raises(FileExistsError):
        read(tmp_path, CLEAN)


def test_short_text_with_a_symbol_is_not_taken_for_another_encoding(tmp_path):
    assert read(tmp_path, "t\n20°\n", layout_of(t="text")).columns["t"] == ["20°"]
    assert read(tmp_path, "t\nCafé".encode("cp1252"), layout_of(t="text")).columns["t"] == ["Café"]
    cut_by_the_sample = "t\n" + "x" * 4093 + "é\n"
    assert read(tmp_path, cut_by_the_sample, layout_of(t="text")).columns["t"][0][-2:] == "xé"


@pytest.mark.parametrize(
    ("text", "encoding"), [("šťastný", "cp1250"), ("Москва", "cp1251"), ("東京都", "shift_jis")]
)
def test_text_in_another_encoding_is_refused_until_that_is_declared(tmp_path, text, encoding):
    content, layout = f"a,b\n1,{text}\n".encode(encoding), layout_of(b="text")
    assert "reading.encoding" in read(tmp_path, content, layout).problems
    assert read(tmp_path, content, layout, encoding=encoding).columns["b"] == [text]


@pytest.mark.parametrize("text", ["20°", "£5 €7", "½", "Þórður Ægir", "“x”", "5 m² ± 2 µm"])
def test_short_windows_text_with_symbols_is_read(tmp_path, text):
    assert read(tmp_path, f"t\n{text}\n".encode("cp1252"), layout_of(t="text")).columns["t"] == [text]


def test_a_repeated_name_is_declared_with_a_number(tmp_path):
    assert "declare the second as n_2" in read(tmp_path, "n,n\n1,2\n", layout_of(n="integer")).problems
    columns = read(tmp_path, "n,n\n1,2\n", layout_of(n="integer", n_2="integer")).columns
    assert (columns["n"], columns["n_2"]) == ([1], [2])


def test_a_header_of_two_rows_is_joined(tmp_path):
    layout = layout_of(dict.fromkeys(["Town", "Owned n", "Owned %", "Rented n", "Rented %"], "text"))
    outcome = read(tmp_path, "Homes\n,Owned,,Rented,\nTown,n,%,n,%\nBree,1,2,3,4\n", layout, header_rows=2)
    assert [outcome.columns[name][0] for name in layout.columns] == ["Bree", "1", "2", "3", "4"]


@pytest.mark.parametrize("content", ["v,w\n" + "Ann,1\n" * 20, "v,w\n" + "Ann\n" * 20, "Ann,Lee\n1,2\n"])
def test_a_finding_can_be_told_without_values_and_never_has_sensitive_ones(tmp_path, content):
    [problem] = read(tmp_path, content, layout_of(v="integer", w="text")).findings.problems
    assert ("Ann" in str(problem), "Ann" in problem.without_values) == (True, False)
    layout = layout_of(v={"type": "integer", "sensitive": True}, w="text")
    assert "Ann" not in read(tmp_path, content, layout).findings.model_dump_json()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
@pytest.mark.parametrize("name", ["t", "😀"])
def test_a_byte_order_mark_decides_wherever_the_characters_fall(tmp_path, encoding, name):
    value = "x" * 4092 + "😀"  # in UTF-16 under `t`, its two halves lie on either side of byte 8,192
    content = f"{name}\n{value}\n".encode(encoding)
    assert read(tmp_path, content, layout_of({name: "text"})).columns[name] == [value]
