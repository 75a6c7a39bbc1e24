"""A folder given to `check` is read as a source is."""

import pytest

from cityflow_dq import Contract, SourceError, validate

CONTRACT = Contract.model_validate(
    {
        "name": "rows",
        "columns": {"x": "integer", "region": "text"},
        "source": {"ignore": "skip*"},
        "lookups": {"codes": {"key": "code", "columns": {"code": "integer"}}},
        "checks": {"known": {"kind": "foreign_key", "column": "x", "lookup": "codes", "quarantine": True}},
    }
)


def test_a_folder_gives_its_data_files_and_its_lookup(tmp_path):
    files = {"region=n/a.csv": "x\n1\n2\n", "codes.csv": "code\n1\n", "skip.csv": "y\n1\n", "old.xls": ""}
    (tmp_path / "region=n").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    found = validate([tmp_path, tmp_path / "region=n" / "a.csv"], CONTRACT)
    assert found.clean[["x", "region", "source_file"]].to_numpy().tolist() == [[1, "n", "region=n/a.csv"]]
    assert (found.report.total_rows, "old.xls" in found.report.notes[-1]) == (2, True)


def test_a_folder_without_data_is_refused(tmp_path):
    with pytest.raises(SourceError, match="holds no data file"):
        validate(tmp_path, CONTRACT)


def test_a_name_that_begins_with_a_tilde_is_a_file_and_not_a_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~rows.csv").write_text("x,region\n1,n\n")
    assert validate("~rows.csv", CONTRACT).report.total_rows == 1
    with pytest.raises(SourceError, match="is not there"):
        validate("~nobody-here/rows.csv", CONTRACT)
