"""Read-only SQL over a home's views. It never opens `warehouse.duckdb`, so nothing can lock it out."""

import time
from collections.abc import Callable, Iterable, Mapping
from itertools import count, groupby
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import duckdb

from cityflow_dq.errors import StoreError, UsageError
from cityflow_dq.sql import (
    Connection,
    first_line,
    ident,
    literal,
    path_literal,
    scratch_connection,
    union_by_name,
)
from cityflow_dq.sql_guard import require_read_only
from cityflow_dq.store import layout
from cityflow_dq.store.evidence import Reports, verdicts_of
from cityflow_dq.store.home import Home
from cityflow_dq.store.published import files_cursor, find_damage
from cityflow_dq.store.records import PROFILE, Catalog
from cityflow_dq.store.state import State
from cityflow_dq.store.view_rows import rows_as_json
from cityflow_dq.store.views import Views

Answer = TypeVar("Answer")
_ATTEMPTS = 5


class _PinnedViews(Views):
    """Views of one state's builds, which no later commit changes."""

    def __init__(self, home: Home, state: State, catalog: Catalog, scratch: Path) -> None:
        super().__init__(home, state, catalog)
        self._scratch = scratch

    def served(self, name: str) -> str | None:
        if name in (PROFILE, *self.catalog.daily):
            return _listed(self.home.served_files(self.state.among(None), name))
        keys = self.home.store.keys(layout.table_folder(name))  # strays or a lookup
        return _listed(self.home.store.file(key) for key in keys if key.endswith(".parquet"))

    def reports(self) -> str | None:
        bundles = groupby(self.state.with_history, lambda stored: layout.bundle(stored.partition))
        contents = (Reports(self.home).bundled(verdicts_of(group)) for _, group in bundles)
        return _listed(self._scratch_file(content, ".jsonl.gz") for content in contents)

    def rows(self, view: str) -> Path:
        return self._scratch_file(rows_as_json(self.home, self.state, view), ".json")

    def _scratch_file(self, content: bytes, suffix: str) -> Path:
        (path := self._scratch / f"{uuid4().hex}{suffix}").write_bytes(content)
        return path


def _listed(paths: Iterable[Path]) -> str | None:
    return f"[{listed}]" if (listed := ", ".join(map(path_literal, paths))) else None


def query(homes: Home | Mapping[str, Home], sql: str, fetch: Callable[[Connection], Answer]) -> Answer:
    """Run one SELECT, and give what `fetch` makes of its result. It sees one build of each partition.

    With several homes, each is a schema of its name. A table can also be named without its schema.
    """
    named = {"main": homes} if isinstance(homes, Home) else homes
    for attempt in count(1):
        with scratch_connection() as (con, scratch):
            views = {
                schema: _PinnedViews(home, state, state.catalog, scratch)
                for schema, home in named.items()
                if (state := home.state()).catalog
            }
            if not views:
                home = next(iter(named.values()))
                raise UsageError(
                    f"{home} holds no data yet. Fill it with `cityflow-dq run`, or give another --home."
                )
            require_read_only(sql)
            con.execute(f"SET TimeZone = {literal(next(iter(views.values())).catalog.grain.timezone)}")
            try:
                _create_views(con, views, sql)
                return fetch(con.execute(sql))
            except duckdb.CatalogException as error:
                names = dict.fromkeys(name for each in views.values() for name in each.names)
                raise UsageError(f"{first_line(error)}\nThe views are: {', '.join(names)}.") from None
            except duckdb.Error as error:
                # A query fails if a build is pruned while it runs, so try again if the home has changed.
                time.sleep(0.05 * attempt)
                is_unchanged = all(each.home.state().entry == each.state.entry for each in views.values())
                if attempt == _ATTEMPTS or is_unchanged:
                    raise _explained(named.values(), error) from None
    raise AssertionError("unreachable")


def _create_views(con: Connection, views: Mapping[str, Views], sql: str) -> None:
    """Create the views that the query mentions, since making one opens all its files; or else all."""
    names = dict.fromkeys(name for each in views.values() for name in each.names)
    for schema in views:
        con.execute(f"CREATE SCHEMA IF NOT EXISTS {ident(schema)}")
    for name in [name for name in names if name.lower() in sql.lower()] or names:
        holders = [schema for schema, each in views.items() if name in each.names]
        for schema in holders:
            con.execute(f"CREATE VIEW {ident(schema)}.{ident(name)} AS {views[schema].sql(name)}")
        # Without its schema, a name that several datasets have gives the rows of all.
        label = "{} AS dataset, " if len(holders) > 1 else ""
        parts = (
            f"SELECT {label.format(literal(each))}* FROM {ident(each)}.{ident(name)}" for each in holders
        )
        con.execute(f"CREATE VIEW IF NOT EXISTS main.{ident(name)} AS {union_by_name(parts)}")


def _explained(homes: Iterable[Home], error: duckdb.Error) -> Exception:
    if isinstance(error, duckdb.BinderException | duckdb.DataError):
        return UsageError(first_line(error))
    for home in homes:
        damage = find_damage(home, home.last_state.among(None), files_cursor(home))
        if harms := [harm for own in damage.values() for harm in own.values()]:
            return StoreError(f"{'; '.join(harms[:3])}. Rebuild it with `cityflow-dq run`.")
    return UsageError(first_line(error))
