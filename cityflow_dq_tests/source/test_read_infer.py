"""Guessing a file's columns without a contract."""

from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cityflow_dq.errors import SourceError
from cityflow_dq.source.read import infer_columns
from cityflow_dq_tests.source.reading import CLEAN, connection, layout_of, read_path

TYPES = {"at": "timestamp", "riders": "integer", "fare": "number", "zone": "text"}


def infer(folder, content):
    (path := folder / "data.csv").write_text(content, encoding="utf-8")
    return path, infer_columns(connection(), path, folder)


@pytest.mark.parametrize(
    ("content", "types"),
    [
        (CLEAN, TYPES),
        ("Fares, by zone\n\nGroup;;Values;\n" + CLEAN.replace(",", ";").replace(".", ","), TYPES),
        (",a,,b\n0,x,Y,\n1,x,N,\n", {"a": "text", "column_3": "text", "b": "text"}),
        ("a,b\n01/02/2024,2024-01-02\n", {"a": "text", "b": "date"}),
        ("a;b\n1,234;1\n", {"a": "text", "b": "integer"}),
        ("a;b;c\n" + "1.5;2.5;3,5\n" * 20, {"a": "number", "b": "number", "c": "text"}),
        ("only\nNew York\nParis\n", {"only": "text"}),
        (
            'zip,ok,on,tags,weight\n01234,True,1/13/2024,"[1, 2]",1.250\n10001,False,1/14/2024,[],2.125\n',
            {"zip": "text", "ok": "boolean", "on": "date", "tags": "integer_list", "weight": "number"},
        ),
    ],
)
def test_the_inferred_layout_reads_the_file(tmp_path, content, types):
    path, found = infer(tmp_path, content)
    assert found == types
    assert not any(read_path(tmp_path, path, layout_of(**found)).unreadable)


def test_every_value_counts_but_a_rare_bad_one_does_not_make_text(tmp_path):
    _, found = infer(tmp_path, "a,b\n" + "".join(f"{n},{n}\n" for n in range(3000)) + "9999.5,abc\n")
    assert found == {"a": "number", "b": "integer"}


def test_parquet_columns_keep_their_types(tmp_path):
    table = {"n": [1.0], "id": ["12"], "on": [date(2024, 1, 2)], "tags": [["a"]], "nested": [{"a": 1}]}
    pq.write_table(pa.table(table | {"none": pa.nulls(1)}), path := tmp_path / "data.parquet")
    found = infer_columns(connection(), path, tmp_path)
    assert found == {"n": "number", "id": "text", "on": "date", "tags": "text_list", "none": "text"}
    assert read_path(tmp_path, path, layout_of(**found)).findings.unknown_columns == ["nested"]


@pytest.mark.parametrize(
    ("content", "cause"), [("", "empty"), ("a,b\n", "only a header"), ("<html>", "HTML")]
)
def test_an_unreadable_file_is_an_error(tmp_path, content, cause):
    with pytest.raises(SourceError, match=cause):
        infer(tmp_path, content)
