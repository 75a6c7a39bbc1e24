"""The views, and `warehouse.duckdb`, which holds nothing else.

Their SQL keeps to what DuckDB 1.0 knows, so that any client can open the file.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import duckdb

from cityflow_dq.errors import StoreError
from cityflow_dq.sql import (
    SOURCE_ROW,
    connect,
    glob_literal,
    ident,
    idents,
    literal,
    no_rows,
    path_literal,
)
from cityflow_dq.store.commit import Workspace, tidy
from cityflow_dq.store.decisions import decisions_view
from cityflow_dq.store.home import Home
from cityflow_dq.store.incidents import incidents_view
from cityflow_dq.store.index import MANIFEST, Index
from cityflow_dq.store.profiles import column_profiles
from cityflow_dq.store.records import Catalog
from cityflow_dq.store.view_sql import has_files, json_files, present_name, struct_type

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
_COUNTS = dict.fromkeys(("total_rows", "rows_passed", "rows_failed_any_check"), "BIGINT")
_LISTS = dict.fromkeys(
    ("blocked_by", "warnings", "waived", "pending", "left_behind", "outdated", "sources"), "VARCHAR[]"
)


def view_makers(home: Home, catalog: Catalog, pointers: Home | None = None) -> dict[str, Callable[[], str]]:
    """Give, for each view, a function that makes its SQL.

    `pointers` holds a copy of the days' states. With it, the views read the builds that those point to,
    and so do not change under a query.
    """
    tables = {name: partial(_table, home, catalog, name, pointers) for name in catalog.columns}
    records: dict[str, Callable[[], str]] = {
        "check_results": partial(_check_results, home, catalog),
        "days": partial(_days, pointers or home),
        "builds": partial(_builds, home, catalog, pointers or home),
        "rollbacks": partial(_rollbacks, home, catalog),
        "decisions": partial(decisions_view, home, catalog),
        "incidents": partial(incidents_view, home, catalog),
        "column_profiles": partial(column_profiles, home, catalog),
    }
    # A contract's own table keeps its name.
    taken = {name.lower() for name in tables}
    return {**tables, **{name: maker for name, maker in records.items() if name not in taken}}


def _table(home: Home, catalog: Catalog, name: str, pointers: Home | None) -> str:
    columns = dict(catalog.columns[name])
    if name in catalog.row_tables:
        declared = {column.lower() for column in columns}
        columns |= {key: of for key, of in catalog.unknown_columns.items() if key.lower() not in declared}
    taken = {column.lower() for column in columns}
    by_day = bool(catalog.time_column) and name in catalog.daily
    with_day = by_day and SOURCE_ROW in taken  # summaries have a day column of their own
    day_column = PARTITION_DAY if "day" in taken else "day"
    if with_day:
        columns.setdefault(day_column, "DATE")
    if not (files := _files(home, name, by_day, pointers if name in catalog.daily else None)):
        return no_rows(columns)
    by_folder = with_day and day_column == "day"
    rows = f"read_parquet({files}, union_by_name = true, hive_partitioning = {by_folder})"
    if with_day and not by_folder and PARTITION_DAY not in taken:
        rows = f"(SELECT *, {ident(catalog.time_column or '')}::DATE AS {PARTITION_DAY} FROM {rows})"
    # Named and typed here, so the view's shape does not depend on which files there are.
    return f"SELECT {idents(columns)} FROM ({no_rows(columns)} UNION ALL BY NAME SELECT * FROM {rows})"


def _files(home: Home, name: str, by_day: bool, pointers: Home | None) -> str | None:
    """Give the SQL for a table's files, or None if it has none."""
    if pointers:
        index, states = Index(home), Index(pointers).states().values()
        paths = [path_literal(index.served_file(state, name)) for state in states if name in state.files]
        return f"[{', '.join(paths)}]" if paths else None
    folder, pattern = home.table_folder(name), "day=*/data.parquet" if by_day else "*.parquet"
    return glob_literal(folder, pattern) if has_files(folder, pattern) else None


def _check_results(home: Home, catalog: Catalog) -> str:
    results = struct_type({"name": "VARCHAR"} | _RESULT) + "[]"
    columns = {"day": "DATE", **_BUILD, "fingerprints": struct_type(_FINGERPRINTS), "results": results}
    reports = json_files(home.history, "day=*/*.json" if catalog.time_column else "*.json", columns)
    name = present_name("result.name", catalog)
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


def _builds(home: Home, catalog: Catalog, pointers: Home) -> str:
    each_build = "day=*/*" if catalog.time_column else "2*"
    fields = {"day": "DATE", "build_id": "VARCHAR", "built_at": "TIMESTAMP", "why": "VARCHAR[]"}
    fields |= {**dict.fromkeys(("status", "run_id", "previous", "contract"), "VARCHAR"), **_COUNTS}
    manifests = json_files(home.builds, f"{each_build}/{MANIFEST}", fields)
    contracts = json_files(home.builds, "contracts/*.json", {"name": "VARCHAR", "text": "VARCHAR"})
    raw_files = glob_literal(home.builds, f"{each_build}/{catalog.raw}.parquet")
    kept = f"SELECT string_split(replace(file, chr(92), '/'), '/')[-2] FROM glob({raw_files})"
    return f"""SELECT day, build_id, built_at, array_to_string(why, '; ') AS why, status, {idents(_COUNTS)},
            build_id IN (SELECT build_id FROM ({_days(pointers)}) WHERE status != 'withdrawn') AS "current",
            build_id IN ({kept}) AS kept, previous, run_id, contracts.text AS contract
        FROM {manifests} AS manifests LEFT JOIN {contracts} AS contracts ON contracts.name = manifests.contract"""


def _rollbacks(home: Home, catalog: Catalog) -> str:
    fields = {"day": "DATE", "at": "TIMESTAMP", "withdrawn": "BOOLEAN"}
    fields |= dict.fromkeys(("by", "reason", "from_build", "to_build"), "VARCHAR")
    entries = json_files(home.rollbacks, "day=*/*.json" if catalog.time_column else "*.json", fields)
    return f"""SELECT day, "at" AS rolled_back_at, "by" AS rolled_back_by, reason, from_build, to_build, withdrawn
        FROM {entries}"""


def _script(home: Home) -> str | None:
    """Give the statements that make the views, unless the warehouse holds exactly those."""
    if not (catalog := Index(home).catalog()):
        return None
    makers = view_makers(home, catalog)
    script = "".join(f"CREATE VIEW {ident(name)} AS {make()};\n" for name, make in makers.items())
    with suppress(FileNotFoundError):
        if home.warehouse.stat().st_size and (home.state / "views.sql").read_bytes() == script.encode():
            return None
    return script


def refresh_warehouse(workspace: Workspace) -> None:
    """Make the views again if they have changed, in a new file, so that no reader is in the way."""
    home = workspace.home
    if _script(home) is None:
        return
    with workspace.commit() as commit:
        if script := _script(home):
            staged = workspace.new_path()
            attach = f"ATTACH {literal(staged)} AS warehouse (STORAGE_VERSION 'v1.0.0'); USE warehouse"
            try:
                with connect() as con:
                    con.execute(f"{attach}; {script} USE memory; DETACH warehouse")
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
