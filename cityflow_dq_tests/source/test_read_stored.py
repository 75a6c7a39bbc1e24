"""Stored raw rows under a later contract."""

import json
from dataclasses import replace
from datetime import datetime

import pytest

from cityflow_dq import sql
from cityflow_dq.contract.columns import Reading, offset_column
from cityflow_dq.source.stored import read_stored_raw
from cityflow_dq_tests.source.reading import connection, layout_of, read

OLD = {"at": "timestamp", "n": "integer", "day": "text"}
CSV = """at,n,day,extra
2024-11-03 05:30:00,1,Sun,"2,5"
2024-11-03 06:30:00,1.5,Sun,1.000
2024-11-03 15:00:00,many,Sun,"0,5"
2024-11-03 16:00:00,broken
"""


def layout(**columns):
    return replace(
        layout_of(**columns), time_column="at", reading=Reading(timezone="UTC"), reserved=sql.BOOKKEEPING
    )


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    query = read(folder, CSV, layout(**OLD), timezone="UTC").query
    renumbered = f"SELECT * REPLACE (source_row + 10 AS source_row) FROM ({query})"
    return sql.write_parquet(connection(), renumbered, folder / "raw.parquet")


def test_an_unchanged_contract_gives_the_same_rows(stored, tmp_path):
    con = connection()
    rows = read_stored_raw(con, stored, layout(**OLD), tmp_path)
    assert sql.column_types(con, f"({rows.query})") == sql.column_types(con, sql.read_parquet(stored))
    assert sql.records(con, rows.query) == sql.records(con, f"FROM {sql.read_parquet(stored)}")


def test_columns_are_renamed_widened_declared_and_added(stored, tmp_path):
    new = layout(
        when={"type": "timestamp", "aliases": ["at"]},
        amount={"type": "number", "aliases": ["n"]},
        extra="number",
        tip={"type": "number", "since": "2025-01-01"},
    )
    rows = read_stored_raw(con := connection(), stored, replace(new, time_column="when"), tmp_path)
    found = con.execute(rows.query).fetchall()
    columns = {name: [row[i] for row in found] for i, (name, *_) in enumerate(con.description)}
    assert columns["when"][:2] == [datetime(2024, 11, 3, 1, 30)] * 2
    assert columns[offset_column("when")][:2] == [-4 * 3600, -5 * 3600]
    assert (columns["amount"], columns["extra"]) == ([1, 1.5, None, None], [2.5, 1000, 0.5, None])
    assert (columns["source_row"], set(columns["source_file"])) == ([11, 12, 13, 14], {"data.csv"})
    assert [text and json.loads(text) for text in columns["unreadable_values"]] == [
        None,
        None,
        {"amount": "many"},
        {"(line)": "2024-11-03 16:00:00,broken"},
    ]
    assert (rows.findings.absent_columns, rows.findings.unknown_columns) == (["tip"], ["day"])


def test_a_new_required_column_is_a_problem_that_suggests_since(stored, tmp_path):
    [problem] = read_stored_raw(connection(), stored, layout(**OLD, tip="number"), tmp_path).findings.problems
    assert "missing: tip" in str(problem) and "`since`" in str(problem)


def test_a_column_may_be_called_file_row_number(stored, tmp_path):
    con = connection()
    own = f"SELECT 7::BIGINT AS file_row_number, * FROM {sql.read_parquet(stored)}"
    rows = read_stored_raw(
        con, sql.write_parquet(con, own, tmp_path / "own.parquet"), layout(**OLD), tmp_path
    )
    found = con.execute(f"SELECT source_row, file_row_number FROM ({rows.query})").fetchall()
    assert found == [(row, 7) for row in range(11, 15)]
