"""The views, and `warehouse.duckdb`, which holds nothing else.

Their SQL keeps to what DuckDB 1.0 knows, so that any client can open the file.
"""

from contextlib import suppress

import duckdb

from cityflow_dq.errors import StoreError
from cityflow_dq.sql import connection_config, glob_literal, ident, idents, literal, no_rows
from cityflow_dq.store.commit import Workspace, tidy
from cityflow_dq.store.home import Home
from cityflow_dq.store.index import Index
from cityflow_dq.store.records import Catalog
from cityflow_dq.store.view_sql import has_files, json_files, struct_type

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
_COUNTS = dict.fromkeys(("total_rows", "rows_passed", "rows_failed_any_check"), "BIGINT")
_LISTS = dict.fromkeys(
    ("blocked_by", "warnings", "waived", "pending", "left_behind", "outdated", "sources"), "VARCHAR[]"
)


def view_queries(home: Home, catalog: Catalog) -> dict[str, str]:
    tables = {name: _table(home, catalog, name) for name in catalog.columns}
    return tables | {"check_results": _check_results(home, catalog), "days": _days(home)}


def _table(home: Home, catalog: Catalog, name: str) -> str:
    columns = dict(catalog.columns[name])
    taken = {column.lower() for column in columns}
    keeps_unknown = name in catalog.row_tables
    if keeps_unknown:
        columns |= {key: of for key, of in catalog.unknown_columns.items() if key.lower() not in taken}
    by_day = bool(catalog.time_column) and name in catalog.daily
    # Summaries have a day column of their own.
    with_day = by_day and "source_row" in taken and "day" not in taken
    if with_day:
        columns["day"] = "DATE"
    folder, pattern = home.table_folder(name), "day=*/data.parquet" if by_day else "*.parquet"
    if not has_files(folder, pattern):
        return no_rows(columns)
    files = (
        f"read_parquet({glob_literal(folder, pattern)}, union_by_name = true, hive_partitioning = {with_day})"
    )
    # Named and typed here, so the view's shape does not depend on which files there are.
    return f"SELECT {idents(columns)} FROM ({no_rows(columns)} UNION ALL BY NAME SELECT * FROM {files})"


def _check_results(home: Home, catalog: Catalog) -> str:
    results = struct_type({"name": "VARCHAR"} | _RESULT) + "[]"
    columns = {"day": "DATE", **_BUILD, "fingerprints": struct_type(_FINGERPRINTS), "results": results}
    reports = json_files(home.history, "day=*/*.json" if catalog.time_column else "*.json", columns)
    renames = " ".join(f"WHEN {literal(old)} THEN {literal(new)}" for old, new in catalog.renames.items())
    name = f"CASE result.name {renames} ELSE result.name END" if renames else "result.name"
    fields = ", ".join(f"result.{ident(field)} AS {ident(field)}" for field in _RESULT)
    fingerprints = ", ".join(f"fingerprints.{key} AS {key}_fingerprint" for key in _FINGERPRINTS)
    return f"""SELECT day, {name} AS name, {fields}, {idents(_BUILD)}, {fingerprints}
        FROM (SELECT *, unnest(results) AS result FROM {reports})"""


def _days(home: Home) -> str:
    state = struct_type({"day": "DATE", "status": "VARCHAR"} | _COUNTS | _LISTS | _BUILD)
    months = json_files(home.state / "days", "*.json", {"days": f"{state}[]"})
    return f"""SELECT day, CASE WHEN status = 'published' AND stale THEN 'stale' ELSE status END AS status,
            stale, stale_reason, {idents(_COUNTS)}, round(rows_passed / nullif(total_rows, 0), 4) AS pass_rate,
            blocked_by, warnings, waived, sources AS source_files, {idents(_BUILD)}
        FROM (SELECT *, stale_reason IS NOT NULL AS stale FROM (
            SELECT *, CASE
                WHEN len(left_behind) > 0
                    THEN 'stale, from an earlier build: ' || array_to_string(left_behind, ', ')
                WHEN status = 'blocked' THEN NULL
                WHEN len(pending) > 0 THEN 'not built yet: ' || array_to_string(pending, ', ')
                WHEN len(outdated) > 0 THEN array_to_string(outdated, '; ') END AS stale_reason
            FROM (SELECT state.* FROM (SELECT unnest(days) AS state FROM {months}))))"""


def _script(home: Home) -> str | None:
    """The statements that make the views, if the warehouse does not hold exactly those."""
    if not (catalog := Index(home).catalog()):
        return None
    script = "".join(
        f"CREATE VIEW {ident(name)} AS {sql};\n" for name, sql in view_queries(home, catalog).items()
    )
    with suppress(FileNotFoundError):
        if home.warehouse.stat().st_size and (home.state / "views.sql").read_bytes() == script.encode():
            return None
    return script


def refresh_warehouse(workspace: Workspace) -> None:
    """Write a new file and rename it into place: whoever holds the old one open is never in the way."""
    home = workspace.home
    if _script(home) is None:
        return
    with workspace.commit() as commit:
        if script := _script(home):
            staged = workspace.new_path()
            config = {**connection_config(), "storage_compatibility_version": "v1.0.0"}
            try:
                with duckdb.connect(staged, config=config) as con:
                    con.execute(script)
            except duckdb.InvalidInputException:
                return  # a published file is damaged; the run that rebuilds it comes here again
            commit.put(staged, home.warehouse)
            commit.write(script, home.state / "views.sql")


def open_for_reading(home: Home) -> None:
    """Finish what a crash left and remake the views of a moved home, where the home can be written."""
    if not home.exists:
        return
    tidy(home)
    with suppress(OSError, duckdb.IOException, StoreError):
        if _script(home):
            with Workspace(home) as workspace:
                refresh_warehouse(workspace)
