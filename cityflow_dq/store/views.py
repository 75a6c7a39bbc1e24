"""The views, and `warehouse.duckdb`, which holds nothing else.

Their SQL keeps to what DuckDB 1.0 knows, so that any client can open the file.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from cityflow_dq.errors import StoreError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.results import Record
from cityflow_dq.sql import SOURCE_ROW, connect, glob_literal, ident, idents, literal, no_rows, path_literal
from cityflow_dq.store import layout
from cityflow_dq.store.evidence import Reports, verdicts_of
from cityflow_dq.store.home import Home
from cityflow_dq.store.published import files_cursor, publish_files
from cityflow_dq.store.records import PROFILE, Catalog
from cityflow_dq.store.state import State
from cityflow_dq.store.view_rows import COLUMNS, CONTRACTS, rows_as_json

PARTITION_DAY = "partition_day"  # in place of `day`, where the source has a column of that name
_RESULT = {
    "asset": "VARCHAR",
    "dimension": "VARCHAR",
    "status": "VARCHAR",
    "failing_rows": "BIGINT",
    "evaluated_rows": "BIGINT",
    "null_rows": "BIGINT",
    "unit": "VARCHAR",
    "share": "DOUBLE",
    "warn_above": "VARCHAR",
    "fail_above": "VARCHAR",
    "value": "DOUBLE",
    "expected": "DOUBLE",
    "expected_min": "DOUBLE",
    "expected_max": "DOUBLE",
    "before_repair": "BIGINT",
    "message": "VARCHAR",
    "finding": "VARCHAR",
    "compared_with": "VARCHAR",
    "waiver": "VARCHAR",
}
_BUILD = {"run_id": "VARCHAR", "build_id": "VARCHAR", "checked_at": "TIMESTAMP"}
_FINGERPRINTS = dict.fromkeys(("source", "lookups", "contract", "waivers", "code"), "VARCHAR")
_OWN_VIEWS = ("check_results", *(name for name in COLUMNS if name != CONTRACTS), "column_profiles")

_PROFILED_COLUMN = {
    "name": "VARCHAR",
    "type": "VARCHAR",
    "nulls": "BIGINT",
    "distinct": "BIGINT",
    "quantiles": "DOUBLE[]",
    "tallies": "JSON",
}


class Views(ABC):
    """Makes the SQL of a home's views. Each subclass says which files they read."""

    def __init__(self, home: Home, state: State, catalog: Catalog) -> None:
        self.home, self.state, self.catalog = home, state, catalog

    @abstractmethod
    def served(self, name: str) -> str | None:
        """Give the SQL for the files of a table or of the profiles, or None if there are none."""

    @abstractmethod
    def reports(self) -> str | None:
        """Give the SQL for the bundles of all reports."""

    @abstractmethod
    def rows(self, view: str) -> Path:
        """Give the JSON file with the rows of a view that comes from the log."""

    @property
    def names(self) -> list[str]:
        taken = {name.lower() for name in self.catalog.columns}  # a contract's own table keeps its name
        return [*self.catalog.columns, *(name for name in _OWN_VIEWS if name not in taken)]

    def sql(self, name: str) -> str:
        if name in self.catalog.columns:
            return self._table(name)
        if name == "check_results":
            return check_results(self.reports(), self.catalog)
        if name == "column_profiles":
            return _column_profiles(self.served(PROFILE))
        if name == "builds":
            return f"""SELECT builds.* REPLACE (contracts.text AS contract) FROM {self._rows(name)} AS builds
                LEFT JOIN {self._rows(CONTRACTS)} AS contracts ON contracts.name = builds.contract"""
        return f"SELECT * FROM {self._rows(name)}"

    def _rows(self, view: str) -> str:
        return _read_json(path_literal(self.rows(view)), COLUMNS[view], "array")

    def _table(self, name: str) -> str:
        catalog, columns = self.catalog, dict(self.catalog.columns[name])
        if name in catalog.row_tables:
            declared = {column.lower() for column in columns}
            columns |= {key: of for key, of in catalog.unknown_columns.items() if key.lower() not in declared}
        taken = {column.lower() for column in columns}
        # Summaries have a day column of their own.
        with_day = bool(catalog.time_column) and name in catalog.daily and SOURCE_ROW in taken
        day_column = PARTITION_DAY if "day" in taken else "day"
        if with_day:
            columns.setdefault(day_column, "DATE")
        if not (files := self.served(name)):
            return no_rows(columns)
        by_folder = with_day and day_column == "day"
        rows = f"read_parquet({files}, union_by_name = true, hive_partitioning = {by_folder})"
        if with_day and not by_folder and PARTITION_DAY not in taken:
            start = catalog.grain.start_sql(ident(catalog.time_column or ""))
            rows = f"(SELECT *, ({start})::DATE AS {PARTITION_DAY} FROM {rows})"
        # A held or blocked partition can still serve a build from before a column was renamed.
        values = {column: ident(column) for column in columns}
        for former, present in catalog.former_columns.items() if name in catalog.row_tables else ():
            values[present] = f"coalesce({values[present]}, TRY_CAST({ident(former)} AS {columns[present]}))"
        selected = ", ".join(f"{value} AS {ident(column)}" for column, value in values.items())
        # Named and typed here, so the view's shape does not depend on which files there are.
        return f"SELECT {selected} FROM ({no_rows(columns)} UNION ALL BY NAME SELECT * FROM {rows})"


def check_results(bundles: str | None, catalog: Catalog) -> str:
    """Make the SQL for a row for each result in some bundles of reports."""
    results = _struct({"name": "VARCHAR"} | _RESULT) + "[]"
    report = {"day": "DATE", "partition": "VARCHAR", **_BUILD, "fingerprints": _struct(_FINGERPRINTS)}
    reports = _read_json(bundles, {"report": _struct(report | {"results": results})}, "newline_delimited")
    renames = " ".join(f"WHEN {literal(old)} THEN {literal(new)}" for old, new in catalog.renames.items())
    name = f"CASE result.name {renames} ELSE result.name END" if renames else "result.name"
    fields = ", ".join(f"result.{ident(field)} AS {ident(field)}" for field in _RESULT)
    fingerprints = ", ".join(f"fingerprints.{key} AS {key}_fingerprint" for key in _FINGERPRINTS)
    return f"""SELECT day, {name} AS name, {fields}, {idents(_BUILD)}, {fingerprints}, "partition"
        FROM (SELECT *, unnest(results) AS result FROM (SELECT report.* FROM {reports}))"""


def _column_profiles(files: str | None) -> str:
    """Make the SQL for each column's figures by day. Of a large day, those after `null_share` are a sample's."""
    fields = {
        "day": "DATE",
        "rows": "BIGINT",
        "sampled": "BIGINT",
        "columns": _struct(_PROFILED_COLUMN) + "[]",
    }
    profiles = _read_json(files, fields, "unstructured")

    def share(measure: str) -> str:
        return f"""coalesce((c.tallies->'{measure}'->1->>'all')::BIGINT, 0) / (c.tallies->'{measure}'->>0)::BIGINT"""

    def quantile(place: int) -> str:
        return f"CASE WHEN c.type IN ('integer', 'number') THEN c.quantiles[{place}] END"

    return f"""SELECT day, c.name AS column_name, c.type AS type, "rows", c.nulls AS null_rows,
            c.nulls / "rows" AS null_share, sampled AS sampled_rows, c."distinct" AS distinct_values,
            {share("zeros")} AS zero_share, {share("negatives")} AS negative_share,
            {quantile(1)} AS min, {quantile(2)} AS p05, {quantile(11)} AS median, {quantile(20)} AS p95,
            {quantile(21)} AS max, c.tallies->'value'->1 AS common_values, c.tallies AS tallies
        FROM (SELECT day, "rows", sampled, unnest("columns") AS c FROM {profiles})"""


def _struct(types: Mapping[str, str]) -> str:
    return f"STRUCT({', '.join(f'{ident(name)} {of}' for name, of in types.items())})"


def _read_json(files: str | None, columns: Mapping[str, str], form: str) -> str:
    if not files:
        return f"({no_rows(columns)})"
    types = ", ".join(f"{literal(name)}: {literal(of)}" for name, of in columns.items())
    return f"read_json({files}, columns = {{{types}}}, format = '{form}', hive_partitioning = false)"


class _WarehouseViews(Views):
    """Views of the published files by their patterns, which therefore show new partitions at once."""

    def served(self, name: str) -> str | None:
        folder, pattern = self.home.local / layout.table_folder(name), "*.parquet"
        if name == PROFILE:
            folder, pattern = self.home.local / "profiles", "profile*.json"
        if self.catalog.time_column and name in (PROFILE, *self.catalog.daily):
            pattern = f"day=*/{pattern}"
        return self._matching(folder, pattern)

    def reports(self) -> str | None:
        return self._matching(self.home.local / layout.BUNDLES, "*.jsonl.gz")

    def rows(self, view: str) -> Path:
        return self.home.local / layout.view_rows(view)

    def _matching(self, folder: Path, pattern: str) -> str | None:
        return glob_literal(folder, pattern) if any(folder.glob(pattern)) else None

    def script(self) -> str:
        return "".join(f"CREATE VIEW {ident(name)} AS {self.sql(name)};\n" for name in self.names)


class _ViewsCursor(Record):
    entry: int = 0  # the last log entry that the bundles and the views' rows reflect
    script: str = ""  # a fingerprint of the SQL in the warehouse


def refresh_views(home: Home, *, marks_changed: bool = False, timeout: float = -1) -> None:
    """Bring the checkpoint, the bundles of reports and, in a folder, the warehouse up to date with the log."""
    with home.store.lock("views", timeout):
        state, cursor = home.state(), home.read(_ViewsCursor, layout.VIEWS_CURSOR) or _ViewsCursor()
        if not state.catalog:
            return
        home.save_checkpoint()
        _refresh_bundles(home, state, cursor.entry)
        caught_up = _ViewsCursor(entry=state.entry)
        if home.is_folder:
            has_changed = marks_changed or cursor.entry != state.entry or not cursor.script
            for view in COLUMNS if has_changed else ():
                if (rows := rows_as_json(home, state, view)) != home.store.get(layout.view_rows(view)):
                    home.store.put(layout.view_rows(view), rows)
            script = _WarehouseViews(home, state, state.catalog).script()
            if _is_in_warehouse(home, script, cursor) or _write_warehouse(home, script):
                caught_up.script = fingerprint(script)
        elif cursor.script:  # copied from a folder: its views would fall behind, and keep erased values
            local_only = [layout.WAREHOUSE, *map(layout.view_rows, COLUMNS), *home.store.keys("cache")]
            home.store.each(home.store.delete, local_only)
        if caught_up != cursor:
            home.write(layout.VIEWS_CURSOR, caught_up)


def _refresh_bundles(home: Home, state: State, since: int) -> None:
    existing = home.store.keys(layout.BUNDLES)
    partitions = sorted(state.with_history, key=lambda stored: stored.partition)
    for key, group in groupby(partitions, lambda stored: layout.bundle(stored.partition)):
        verdicts = verdicts_of(group)
        if key not in existing or any(verdict.entry > since for verdict in verdicts):
            home.store.put(key, Reports(home).bundled(verdicts))


def _is_in_warehouse(home: Home, script: str, cursor: _ViewsCursor) -> bool:
    size, _ = home.store.stat(layout.WAREHOUSE) or (0, None)
    return bool(size) and cursor.script == fingerprint(script)


def _write_warehouse(home: Home, script: str) -> bool:
    """Make the warehouse anew, so that no reader of the old one is in the way. Say whether that worked."""
    with TemporaryDirectory(prefix="cityflow-") as folder:
        staged = Path(folder, layout.WAREHOUSE)
        attach = f"ATTACH {literal(staged)} AS warehouse (STORAGE_VERSION 'v1.0.0'); USE warehouse"
        try:
            with connect() as con:
                con.execute(f"{attach}; BEGIN; {script} COMMIT; USE memory; DETACH warehouse")
            home.store.upload(staged, layout.WAREHOUSE)
        except (duckdb.InvalidInputException, PermissionError):
            return False  # a file is damaged, or Windows has the warehouse open; a later run retries
    return True


def catch_up_files(home: Home) -> None:
    """Before a command reads a home, finish what a killed process left, and mend the views if the home has moved.

    It does nothing if the home is read-only, or if a live process is doing the same.
    """
    if not (home.exists and (catalog := (state := home.state()).catalog)):
        return
    with suppress(OSError, duckdb.IOException, StoreError):
        if (files := files_cursor(home)).entry < state.entry or files.held_open:
            publish_files(home, timeout=0)
        cursor = home.read(_ViewsCursor, layout.VIEWS_CURSOR) or _ViewsCursor()
        script = _WarehouseViews(home, state, catalog).script() if home.is_folder else ""
        if cursor.entry < state.entry or (script and not _is_in_warehouse(home, script, cursor)):
            refresh_views(home, timeout=0)
