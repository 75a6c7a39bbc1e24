"""Pieces of SQL for the views over a home's JSON files. They keep to what DuckDB 1.0 knows."""

import os
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from cityflow_dq.sql import glob_literal, ident, literal, no_rows
from cityflow_dq.store.records import Catalog


def has_files(folder: Path, pattern: str) -> bool:
    """Tell whether a file matches. Unlike a glob, it does not first list a folder of thousands of days."""
    first, _, rest = pattern.partition("/")
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        matches = (Path(entry) for entry in entries if fnmatch(entry.name, first))
        return any(not rest or has_files(path, rest) for path in matches)
    return False


def struct_type(types: Mapping[str, str]) -> str:
    return f"STRUCT({', '.join(f'{ident(name)} {of}' for name, of in types.items())})"


def json_files(folder: Path, pattern: str, columns: Mapping[str, str]) -> str:
    """Make a table expression with a row for each JSON file that matches, of which there may be none."""
    if not has_files(folder, pattern):
        return f"({no_rows(columns)})"
    types = ", ".join(f"{literal(name)}: {literal(of)}" for name, of in columns.items())
    options = f"columns = {{{types}}}, format = 'unstructured', hive_partitioning = false"
    return f"read_json({glob_literal(folder, pattern)}, {options})"


def present_name(column: str, catalog: Catalog) -> str:
    """Give the SQL for the name that a check has now, from a column of the names that it had."""
    renames = " ".join(f"WHEN {literal(old)} THEN {literal(new)}" for old, new in catalog.renames.items())
    return f"CASE {column} {renames} ELSE {column} END" if renames else column
