"""Remember the keys of expired partitions as salted hashes, so that a check of the whole dataset sees a repeat."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import duckdb

from cityflow_dq.checks.tables import EXPIRED_ON, UniqueColumns
from cityflow_dq.contract import Contract
from cityflow_dq.engine.evaluate import dataset_checks
from cityflow_dq.engine.session import Session
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.sql import (
    BAD_SQL,
    BAD_VALUES,
    Connection,
    column_types,
    ident,
    literal,
    path_literal,
    read_parquet,
    write_parquet,
)
from cityflow_dq.store import layout
from cityflow_dq.store.columns import with_present_columns
from cityflow_dq.store.erased import erased_columns, spelling_sql
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import Erasure
from cityflow_dq.store.state import StoredPartition

_HASH_DIGITS = 16  # of the SHA-256 by which an erasure knows a value; they fit in one 64-bit integer


@dataclass(frozen=True)
class ExpiredKeys:
    """The hashes that one `unique` or `primary_key` check keeps. Each column of a key is hashed by itself."""

    session: Session
    home: Home
    name: str
    check: UniqueColumns

    @classmethod
    def of(cls, session: Session, home: Home, name: str) -> "ExpiredKeys | None":
        """Give None unless the check has a key that can recur in another partition, as one with the time cannot."""
        check = session.contract.checks[name]
        if isinstance(check, UniqueColumns) and session.contract.time_column not in check.key:
            return cls(session, home, name, check)
        return None

    def store(self, stored: StoredPartition, scratch: Path) -> None:
        """Keep the keys that a partition serves, before its rows go. If that fails, the check will say so."""
        con, table, key = self.session.con, self._table, self._object_key(stored)
        query = f"SELECT {', '.join(f'0::UBIGINT AS {ident(name)}' for name in self.check.key)} LIMIT 0"
        with suppress(*BAD_SQL, *BAD_VALUES, duckdb.IOException, FileNotFoundError):
            if file := self.home.served_file(stored, table):
                catalog = self.home.last_state.catalog
                rows = self._with_derived(with_present_columns(con, catalog, table, read_parquet(file)))
                hashes = ", ".join(f"{sql} AS {ident(name)}" for name, sql in self._hashes(rows).items())
                query = f"SELECT DISTINCT {hashes} FROM {self.check.rows(self.session.scope(rows))}"
            elif self.home.store.stat(key):  # a rebuild was blocked, so the earlier keys still count
                return
            self.home.store.upload(write_parquet(con, query, scratch / uuid4().hex), key)

    def known(self, expired: Sequence[StoredPartition]) -> dict[str, Path]:
        """Give, by partition, the files of those partitions whose keys were kept."""
        kept = set(self.home.store.keys(layout.EXPIRED_KEYS))
        keys = {each.partition: key for each in expired if (key := self._object_key(each)) in kept}
        return dict(zip(keys, self.home.store.each(self.home.store.file, keys.values()), strict=True))

    def repeats(self, rows: str, files: dict[str, Path]) -> str:
        """Give a query for those of `rows` whose key is in `files`. They stand in for the rows that expired."""
        paths = ", ".join(map(path_literal, files.values()))
        hashes = self._hashes(derived := self._with_derived(rows))
        ours = ", ".join(f"{sql} AS _dq_hash_{n}" for n, sql in enumerate(hashes.values()))
        theirs = ", ".join(f"{ident(name)} AS _dq_hash_{n}" for n, name in enumerate(hashes))
        same = " AND ".join(
            f"new._dq_hash_{n} IS NOT DISTINCT FROM old._dq_hash_{n}" for n in range(len(hashes))
        )
        columns = ", ".join(f"new.{ident(name)}" for name in column_types(self.session.con, rows))
        return f"""SELECT {columns}, old.{EXPIRED_ON} FROM (SELECT *, {ours} FROM {derived}) AS new
            JOIN (SELECT {theirs}, {literal(list(files))}[file_index::INT + 1] AS {EXPIRED_ON}
                  FROM read_parquet([{paths}], hive_partitioning = false)) AS old ON {same}"""

    @property
    def _table(self) -> str:
        return dataset_checks(self.session.contract)[self.name]

    def _with_derived(self, rows: str) -> str:
        is_raw = self._table == self.session.contract.raw
        return f"({self.session.with_derived(f'FROM {rows}')})" if is_raw else rows

    def _hashes(self, rows: str) -> dict[str, str]:
        """Give SQL for the hash of each of the key's columns."""
        types, salt = column_types(self.session.con, rows), literal(self.home.last_state.salt)
        texts = {name: spelling_sql(ident(name), types[name]) for name in self.check.key}
        return {
            name: f"('0x' || left(sha256({salt} || {text}), {_HASH_DIGITS}))::UBIGINT"
            for name, text in texts.items()
        }

    def _object_key(self, stored: StoredPartition) -> str:
        meaning = fingerprint(self._table, sorted(self.check.key), self.check.where)
        return layout.expired_keys_file(meaning, stored.partition)


def erase_expired_keys(
    con: Connection, contract: Contract, home: Home, erasures: Sequence[Erasure], scratch: Path
) -> None:
    """Forget the keys that have an erased value."""
    columns = erased_columns(contract, erasures)
    hashes = ", ".join(
        f"{int(digest[:_HASH_DIGITS], 16)}::UBIGINT" for each in erasures for digest in each.digests
    )
    for key in home.store.keys(layout.EXPIRED_KEYS):
        rows = read_parquet(home.store.file(key))
        if tests := [
            f"{ident(name)} IN ({hashes})" for name in column_types(con, rows) if name.lower() in columns
        ]:
            others = f"FROM {rows} WHERE ({' OR '.join(tests)}) IS NOT true"
            home.store.upload(write_parquet(con, others, scratch / uuid4().hex), key)
