"""Build a day from a few lines of CSV, with no home."""

from datetime import date
from uuid import uuid4

from cityflow_dq import Contract
from cityflow_dq.engine.build import BuildInputs, build_partition
from cityflow_dq.engine.digest import ROW_ID, with_row_ids
from cityflow_dq.engine.ledger import calendar_of, extract_partitions, survey
from cityflow_dq.engine.lookup import check_lookups
from cityflow_dq.source.read import read_file
from cityflow_dq.source.rows import Part
from cityflow_dq.sql import connect, read_parquet

DAY = date(2025, 3, 3)
DATABASE = connect()


class Built:
    def __init__(self, folder, keys, text, *, day=DAY, decisions=()):
        self.con, folder = DATABASE.cursor(), folder / uuid4().hex
        self.contract = contract = Contract.model_validate(
            {"name": "rows", "time_column": "at", "monitors": False} | keys
        )
        folder.mkdir()
        key = str(day or "")
        file = Part("rows.csv", folder / "rows.csv")
        file.path.write_text(text, encoding="utf-8")
        rows = read_file(self.con, file, contract.layout, folder)
        ledgers = survey(self.con, contract, [(file, rows)], digest=False)
        pieces = extract_partitions(self.con, contract, [(file, rows)], [key], folder / "days")[key]
        calendar, lookups = (
            calendar_of(ledgers, contract.grain, date.max),
            check_lookups(self.con, contract, {}),
        )
        inputs = BuildInputs(
            contract, key, pieces, ledgers, calendar, lookups, contract.now(), folder, decisions
        )
        self.build = build_partition(self.con, inputs)
        self.report = self.build.report({}, contract.assets)

    def select(self, columns, table):
        rows = read_parquet(self.build.files[table])
        return self.con.execute(f"SELECT {columns} FROM {rows} ORDER BY ALL").fetchall()

    def row_ids(self):
        """The id of each raw row, by its position."""
        rows = with_row_ids(self.con, read_parquet(self.build.files["raw_rows"]))
        return dict(self.con.execute(f"SELECT source_row, {ROW_ID} FROM ({rows})").fetchall())
