"""A table of customers' visits with one person planted in it, and a search of every byte for her."""

import gzip
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import duckdb

from cityflow_dq_tests.sales import ONE, THREE, TWO, Sales

NAME, MAIL = "Zelda Quux", "zq77@example.org"
CONTRACT = """rows: sales
time_column: at
columns: {id: integer, at: timestamp, name: text, mail: text, amount: number}
checks:
  positive: {expect: "amount > 0 OR name = mail", warn_above: 0, quarantine: true}
  one_visit: {kind: unique, column: mail, warn_above: 0}
  visits: {kind: volume, by: mail}
summaries:
  takings:
    group_by: {name: name}
    measures: {sold: {function: count}, total: {function: sum, column: amount}}
"""


def visit(day, n, **changes):
    row = {
        "id": n,
        "at": f"{day} 10:{n:02}:00",
        "name": f"Person {n}",
        "mail": f"p{n}@example.org",
        "amount": 1,
    }
    return row | changes


def hers(day, n, **changes):
    return visit(day, n, name=NAME, mail=MAIL) | changes


OTHERS = [visit(day, n) for day in (ONE, TWO) for n in range(4)] + [visit(ONE, 4, amount=-1)]
HERS = [
    *(hers(ONE, n, amount=10) for n in range(10, 22)),
    hers(ONE, 22, amount=-5),
    hers(TWO, 23, amount=f"ask {NAME}"),
    hers(TWO, 24),
    hers(THREE, 25),
    hers("2009-01-01", 26),
]


@dataclass
class People(Sales):
    base: str = CONTRACT

    def erase(self, *more, value=NAME):
        done = self.cli("erase", "name", value, "--reason", f"{value} asked", "--by", "ann", *more)
        assert done.exit_code == 0, done.output
        return done.stdout


def content(path):
    """A file's bytes, and what they decode to."""
    data = path.read_bytes()
    if data.startswith(b"PAR1"):
        with duckdb.connect() as con:
            rows = con.execute("FROM read_parquet(?, hive_partitioning = false)", [str(path)]).fetchall()
        return data + repr(rows).encode()
    if data.startswith(b"\x1f\x8b"):
        return gzip.decompress(data)
    if data.startswith(b"SQLite"):
        with closing(sqlite3.connect(path)) as con:
            return data + "".join(con.iterdump()).encode()
    if path.suffix == ".duckdb":
        with duckdb.connect() as con:
            con.execute(f"ATTACH '{str(path).replace(chr(39), chr(39) * 2)}' AS stored (READ_ONLY)")
            assert not con.execute("FROM duckdb_tables()").fetchall()
            return data + repr(con.execute("SELECT sql FROM duckdb_views()").fetchall()).encode()
    return data


def holders(folder, *texts):
    """The files below a folder that have any of the texts, or else any part of the planted person."""
    sought = [text.lower().encode() for text in texts or ("Zelda", "Quux", "zq77")]
    files = [path for path in sorted(Path(folder).rglob("*")) if path.is_file()]
    found = (path for path in files if path.exists() and any(map(content(path).lower().__contains__, sought)))
    return [path.relative_to(folder).as_posix() for path in found]
