import pickle
import zipfile

import pandas as pd
import pytest

from cityflow_dq import ContractError, SchemaError, SourceError, UsageError, check, validate
from cityflow_dq_tests.checks.judging import contract

POSITIVE = contract({"positive": {"expect": "x > 0", "quarantine": True}}, {"x": "number"})
KNOWN = contract(
    {
        "known": {"kind": "foreign_key", "column": "x", "lookup": "codes"},
        "busy": {"expect": "n > 0", "output_of": "totals"},
    },
    {"x": "integer"},
    lookups={"codes": {"key": "code", "columns": {"code": "integer"}}},
    summaries={"totals": {"join": {"codes": "x"}, "measures": {"n": {"function": "count"}}}},
)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3),
        pd.Index(["b", "a", "b"], name="label"),
        pd.MultiIndex.from_arrays([[2, 1, 1], list("xyz")], names=["n", "s"]),
    ],
)
def test_rows_keep_a_dataframes_index(index):
    frame = pd.DataFrame({"x": [1.0, -1.0, 2.0]}, index=index)
    given = frame.copy()
    judged = validate(frame, POSITIVE)
    pd.testing.assert_frame_equal(judged.clean[["x"]], given[given.x > 0])
    pd.testing.assert_frame_equal(judged.quarantine[["x"]], given[given.x < 0])
    pd.testing.assert_frame_equal(frame, given)


@pytest.mark.parametrize(
    ("library", "kind"), [("polars", "DataFrame"), ("polars", "LazyFrame"), ("pyarrow", "table")]
)
@pytest.mark.slow
def test_polars_and_arrow_tables_are_judged_as_pandas_is(library, kind):
    table = getattr(pytest.importorskip(library), kind)
    judged = validate(table({"x": [1, 2, None]}), KNOWN, lookups={"codes": table({"code": [1]})})
    assert (judged.failed_cells["source_row"].tolist(), len(judged.clean)) == ([2], 3)


def test_an_index_can_be_a_declared_column():
    clean = validate(pd.DataFrame(index=pd.Index([2.0, -1.0, 1.0], name="x")), POSITIVE).clean
    assert clean.sort_values("x").index.tolist() == [1, 2]


def test_no_rows_give_frames_with_their_columns():
    empty, full = (validate(pd.DataFrame({"x": xs}), POSITIVE) for xs in ([], [1, -1]))
    for name in ("clean", "quarantine", "failed_cells", "repairs"):
        assert list(getattr(empty, name).columns) == list(getattr(full, name).columns)
        assert getattr(empty, name).empty
    assert [each.name for each in empty.report.with_status("fail")] == ["has_rows"]
    assert empty.report.result("positive").status == "not_evaluated"


def test_a_missing_column_raises_from_validate_and_is_a_result_of_check():
    frame = pd.DataFrame({"y": [1]})
    with pytest.raises(SchemaError, match="missing: x") as raised:
        validate(frame, POSITIVE)
    assert pickle.loads(pickle.dumps(raised.value)).report.result("schema").status == "fail"
    assert {check(rows, POSITIVE).status for rows in (frame, frame[:0])} == {"blocked"}


def test_files_are_one_batch_and_each_is_read_once(tmp_path):
    paths = [tmp_path / folder / "part.csv" for folder in "ab"]
    for path in paths:
        path.parent.mkdir()
        path.write_text("x\n1\n-1\n")
    judged = validate([*paths, str(paths[0])], POSITIVE)
    assert judged.report.total_rows == 4
    assert judged.quarantine.source_file.tolist() == [path.as_posix() for path in paths]


def test_a_lookup_is_given_or_found_beside_the_file_or_missed(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("x\n1\n2\n3\n")
    without = check(path, KNOWN)
    for name in ("known", "busy"):
        result = without.result(name)
        assert (result.status, result.message) == ("not_evaluated", "it needs the lookup codes")
    assert (without.status, without.reasons[0]) == ("blocked", "known: it needs the lookup codes")
    (tmp_path / "codes.csv").write_text("code\n1\n")
    assert check(path, KNOWN).checks["known"] == 2
    assert check(path, KNOWN, lookups={"codes": pd.DataFrame({"code": [1, 2]})}).checks["known"] == 1
    assert check(path, KNOWN, lookups={"codes": pd.DataFrame({"code": []})}).checks["known"] == 3


@pytest.mark.parametrize(
    ("data", "lookups", "error", "message"),
    [
        ([], None, SourceError, "at least one file"),
        ("no-such-file.csv", None, SourceError, "is not there"),
        ({"x": [1]}, None, UsageError, "not a dict"),
        ([{"x": 1}], None, UsageError, "not a dict"),
        (pd.DataFrame({"x": [1]}), {"code": "codes.csv"}, UsageError, "did you mean 'codes'"),
        (pd.DataFrame({"x": [1]}), {"codes": "no-such-file.csv"}, SourceError, "lookup codes was not found"),
    ],
)
def test_wrong_arguments(data, lookups, error, message):
    with pytest.raises(error, match=message):
        validate(data, KNOWN, lookups=lookups)


def test_a_number_is_not_taken_for_a_predicate():
    with pytest.raises(ContractError, match="true or false"):
        check(pd.DataFrame({"x": [1]}), contract({"c": "x - 1"}, {"x": "number"}))


@pytest.mark.parametrize("given", ["file", "folder", "archive"])
@pytest.mark.parametrize(
    ("name", "partition", "at"),
    [
        ("stock_2024-01-15-13.csv", "hour", "2024-01-15 13:00"),
        ("Stock March 2024.csv", "month", "2024-03-01"),
    ],
)
def test_the_time_in_a_files_name_is_read_however_the_file_is_given(tmp_path, given, name, partition, at):
    columns = {"at": {"type": "timestamp", "from": "file_date"}, "x": "integer"}
    dated = contract({}, columns, time_column="at", partition=partition)
    (file := tmp_path / name).write_text("x\n1\n")
    if given == "archive":
        with zipfile.ZipFile(tmp_path / "stock.zip", "w") as archive:
            archive.write(file, name)
    place = {"file": file, "folder": tmp_path, "archive": tmp_path / "stock.zip"}[given]
    assert validate(place, dated).clean["at"].tolist() == [pd.Timestamp(at)]
