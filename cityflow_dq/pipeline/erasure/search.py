"""Find the rows that erasures ask to be removed, and the values that only those rows have. Nothing is changed."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from cityflow_dq.checks import Volume
from cityflow_dq.engine.digest import ROW_ID, with_row_ids
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.sql import (
    BOOKKEEPING,
    POSITION,
    POSITION_TEXT,
    SOURCE_FILE,
    SOURCE_ROW,
    UNREADABLE,
    Connection,
    column_types,
    ident,
    is_among,
    literal,
    read_parquet,
    records,
    union_by_name,
)
from cityflow_dq.store import layout
from cityflow_dq.store.decisions import full_id
from cityflow_dq.store.erased import digest, erased_columns, is_erased_sql
from cityflow_dq.store.records import PROFILE, Build, Erasure
from cityflow_dq.store.state import State

Position = tuple[str, int]  # a row's `source_file` and `source_row`


@dataclass
class SearchedBuild:
    """What one build has of the erased rows."""

    build: Build
    tables: dict[str, Path] = field(default_factory=dict)  # those that are whole
    damaged: list[str] = field(default_factory=list)  # those that cannot be searched
    positions: set[Position] = field(default_factory=set)
    is_certain: bool = False  # false if its raw rows are gone, so that it may have had any

    @property
    def is_among_them(self) -> str:
        """SQL that is true for the erased rows, in any table that has their positions."""
        return is_among(POSITION_TEXT, (f"{row}:{file}" for file, row in self.positions))


class Search:
    """Looks through every build and all strays. `values` are the erased ones, if the caller knows them."""

    def __init__(
        self,
        con: Connection,
        dataset: Dataset,
        state: State,
        erasures: Sequence[Erasure],
        values: Collection[str],
    ) -> None:
        self.con, self.contract, self.home, self.erasures = con, dataset.contract, dataset.home, erasures
        self.columns = erased_columns(self.contract, erasures)
        self.values = set(values)  # of the erased columns
        self.row_ids: set[str] = set()
        self._texts: set[str] = set()  # of the rows' other columns
        self.builds = {
            build.build_id: self._search_build(build, has_tables=stored.has_tables(build))
            for stored in state.with_history
            for build in stored.builds
        }
        self.strays: dict[str, set[Position]] = {}  # by key; a damaged file has no positions
        self._search_strays()
        self.look_alikes = Counter[str]()  # by column: the other rows that have an erased value, in any case
        self.own_values = self.values | (self._texts - self._texts_of_others(state))

    def _search_build(self, build: Build, *, has_tables: bool) -> SearchedBuild:
        contract, found = self.contract, SearchedBuild(build)
        for name in build.files.keys() - {PROFILE} if has_tables else ():
            keys = (layout.build_file(build, name), layout.published_file(name, build.partition))
            if whole := next((key for key in keys if not self.home.harm(key, build.files[name])), None):
                found.tables[name] = self.home.store.file(whole)
            else:
                found.damaged.append(name)
        # A correction or a repair can give a row the value that it did not arrive with.
        for name in found.tables.keys() & {contract.raw, contract.clean, contract.quarantine}:
            found.positions |= self._search_file(found.tables[name])
        found.is_certain = contract.raw in found.tables or not build.total_rows
        if found.positions and contract.raw in found.tables:
            rows = with_row_ids(self.con, read_parquet(found.tables[contract.raw]))
            ids = self.con.execute(f"SELECT {ROW_ID} FROM ({rows}) WHERE {found.is_among_them}").fetchall()
            self.row_ids.update(full_id(build.partition, row_id) for (row_id,) in ids)
        return found

    def _search_strays(self) -> None:
        for key in self.home.store.keys(layout.table_folder(self.contract.stray)):
            try:
                if key.endswith(".parquet") and (found := self._search_file(self.home.store.file(key))):
                    self.strays[key] = found
            except duckdb.InvalidInputException:
                self.strays[key] = set()

    def _text_columns(self, rows: str) -> list[str]:
        """Name the columns whose values the evidence keeps as text: text columns, and those that name segments."""
        segmented_by = {check.by for check in self.contract.checks.values() if isinstance(check, Volume)}
        return [
            name
            for name, of in column_types(self.con, rows).items()
            if (of in ("VARCHAR", "VARCHAR[]") or name in segmented_by) and name not in BOOKKEEPING
        ]

    def _search_file(self, path: Path) -> set[Position]:
        """Give the positions of a table's erased rows, and keep their text."""
        rows = read_parquet(path)
        is_erased = is_erased_sql(self.con, self.contract, rows, self.erasures)
        found = records(self.con, f"FROM {rows} WHERE {is_erased} ORDER BY {POSITION}")
        texts = self._text_columns(rows) if found else []
        for row in found:
            for name, value in row.items():
                if name.lower() in self.columns and value is not None and not isinstance(value, list):
                    self.values.update(each for each in [str(value)] if self.is_erased(each))
                if name in texts and value:
                    self._texts.update(filter(None, value if isinstance(value, list) else [str(value)]))
            self._texts.update(filter(None, json.loads(row.get(UNREADABLE) or "{}").values()))
        return {(row[SOURCE_FILE], row[SOURCE_ROW]) for row in found}

    def is_erased(self, text: str) -> bool:
        return any(digest(each.salt, text) in each.digests for each in self.erasures)

    def _texts_of_others(self, state: State) -> set[str]:
        """Find which of the erased rows' texts, such as a town or a status, other rows have too."""
        sought, shared = {text.lower() for text in (*self._texts, *self.values)}, set()
        values = {value.lower() for value in self.values}
        for stored in state.partitions.values() if sought else ():
            found = self.builds[(stored.serving(self.contract.raw) or stored.newest).build_id]
            if not (raw := found.tables.get(self.contract.raw)):
                continue
            rows = read_parquet(raw)
            cells = [
                f"SELECT {literal(name)} AS name, lower({ident(name)}::VARCHAR) AS text FROM others"
                for name in self._text_columns(rows)
            ]
            query = f"""WITH others AS NOT MATERIALIZED (FROM {rows} WHERE NOT {found.is_among_them})
                SELECT name, text, count(*) FROM ({union_by_name(cells)})
                WHERE {is_among("text", sought)} GROUP BY ALL"""
            for name, text, count in self.con.execute(query).fetchall() if cells else ():
                shared.add(text)
                self.look_alikes += Counter({name: count if text in values else 0})
        return {text for text in self._texts if text.lower() in shared}
