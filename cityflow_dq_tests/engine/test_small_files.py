"""Small files share their queries, and give what each would give alone."""

from dataclasses import replace
from datetime import date

import pytest

from cityflow_dq.contract import load_contract
from cityflow_dq.contract.columns import Column, Layout, Reading
from cityflow_dq.engine import ledger
from cityflow_dq.source.read import read_file
from cityflow_dq.source.rows import Part
from cityflow_dq.sql import connect, read_parquet, records, union_by_name
from cityflow_dq_tests.sales import ONE, THREE, TWO, Sales, sale, sales


def test_small_files_keep_their_own_periods_columns_and_faults(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "FILES_AT_ONCE", 3)
    shop = Sales(tmp_path)
    shop.extend("source: {late_days: 1}")
    contract = load_contract(shop.contract)
    contents = {
        "a": (ONE, [*sales(ONE, 1, 2), sale("2025-04-01")]),  # the last is a stray
        "b": (TWO, [*sales(TWO, 3), sale(ONE, amount=4)]),
        "c": (TWO, [sale(TWO, amount=5, till="north")]),
        "d": (THREE, [*sales(THREE, 6), sale(ONE)]),  # too late for this file, though not for b
        "e": (THREE, sales(THREE, 7)),
    }
    with connect() as con:
        files = []
        for name, (day, rows) in contents.items():
            shop.write(rows, f"{name}.csv")
            part = Part(name, shop.source / f"{name}.csv", date(2025, 3, 1), date.fromisoformat(day))
            files.append((part, read_file(con, part, contract.layout, tmp_path)))
        together = ledger.survey(con, contract, files)
        assert together == [ledger.survey(con, contract, [file])[0] for file in files]
        assert [each.strays for each in together] == [1, 0, 0, 1, 0]

        pieces = ledger.extract_partitions(con, contract, files, [ONE, TWO], tmp_path / "pieces")
        first, second = (con.sql(f"FROM {read_parquet(*pieces[day])}") for day in (ONE, TWO))
        assert first.select("source_file, amount").fetchall() == [("a", 1), ("a", 2), ("b", 4)]
        assert ("till" in first.columns, "till" in second.columns) == (False, True)

        assert all(rows.tiny for _, rows in files)
        each_alone = union_by_name(rows.query for _, rows in files)
        assert records(con, ledger.all_rows(rows for _, rows in files)) == records(con, each_alone)

        files = [(part, replace(rows, tiny=None)) for part, rows in files]
        part, rows = files[1]
        files[1] = part, replace(rows, query=f"FROM ({rows.query}) WHERE error('damaged') IS NULL")
        damaged = ledger.survey(con, contract, files)
        assert [each.name for each, whole in zip(damaged, together, strict=True) if each != whole] == ["b"]
        assert damaged[1].findings.problems


@pytest.mark.parametrize("skip_footer", [0, 1])
def test_tiny_files_read_together_keep_every_character_null_and_broken_line(tmp_path, skip_footer):
    columns = {"id": Column(type="integer"), "note": Column(type="text"), "shop": Column(type="text")}
    layout = Layout(columns, reading=Reading(skip_footer=skip_footer))
    contents = {
        "shop=a'b/1.csv": 'id,note\n1,"it\'s ""so""\r\n\\n 😀"\nx,NULL\n3,\n4,a,b,c\n5,\0\n6,last\n',
        "shop=c/2.csv": "id,note\n1,[1]\n2,null\n",
        "shop=c/3.jsonl": '{"id": 1}\n{"id": 2, "note": ""}\n{broken\n{"note": null, "more": {}}\n{"id": 5}\n',
    }
    with connect() as con:
        files = []
        for name, text in contents.items():
            (path := tmp_path / name).parent.mkdir(exist_ok=True)
            path.write_bytes(text.encode())
            files.append(read_file(con, Part(name, path), layout, tmp_path))
        assert all(rows.tiny for rows in files)
        each_alone = records(con, union_by_name(rows.query for rows in files))
        assert len(each_alone) == 13 - 3 * skip_footer
        assert records(con, ledger.all_rows(files)) == each_alone
