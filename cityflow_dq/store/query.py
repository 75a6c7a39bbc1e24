"""Read-only SQL over a home's views. It never opens `warehouse.duckdb`, so nothing can lock it out."""

import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import duckdb

from cityflow_dq.errors import StoreError, UsageError
from cityflow_dq.sql import Connection, first_line, ident, literal, scratch_connection, union_by_name
from cityflow_dq.sql_guard import require_read_only
from cityflow_dq.store.home import Home
from cityflow_dq.store.index import Index
from cityflow_dq.store.views import view_makers

Answer = TypeVar("Answer")
_ATTEMPTS = 5


def query(homes: Home | Mapping[str, Home], sql: str, fetch: Callable[[Connection], Answer]) -> Answer:
    """Run one SELECT, and give what `fetch` makes of its result. It sees one build of each day.

    Several homes are each a schema, by their name, and their own tables are found without it too.
    """
    named = {"main": homes} if isinstance(homes, Home) else homes
    catalogs = {name: catalog for name, home in named.items() if (catalog := Index(home).catalog())}
    if not catalogs:
        root = next(iter(named.values())).root
        raise UsageError(f"{root} holds no data yet. Fill it with `cityflow-dq run`, or give another --home.")
    require_read_only(sql)
    for attempt in range(1, _ATTEMPTS + 1):
        with scratch_connection() as (con, scratch):
            before = list(map(_last_commit, named.values()))
            views = {
                schema: view_makers(named[schema], catalog, _copy_pointers(named[schema], scratch / schema))
                for schema, catalog in catalogs.items()
            }
            try:
                _create_views(con, views, sql)
                return fetch(con.execute(sql))
            except duckdb.CatalogException as error:
                names = dict.fromkeys(name for makers in views.values() for name in makers)
                raise UsageError(f"{first_line(error)}\nThe views are: {', '.join(names)}.") from None
            except duckdb.Error as error:
                # A query can fail, though not lie, when a file is replaced or pruned under it.
                time.sleep(0.05 * attempt)
                if attempt == _ATTEMPTS or list(map(_last_commit, named.values())) == before:
                    raise _explained(named.values(), error) from None
    raise AssertionError("unreachable")


def _copy_pointers(home: Home, folder: Path) -> Home:
    """Copy the days' states, so that a commit cannot move a pointer between two of a query's scans."""
    copy = Home(folder)
    (copy.state / "days").mkdir(parents=True)
    for path in (home.state / "days").glob("*.json"):
        (copy.state / "days" / path.name).write_bytes(path.read_bytes())
    return copy


def _create_views(con: Connection, views: Mapping[str, Mapping[str, Callable[[], str]]], sql: str) -> None:
    """Create the views that the query mentions, since making one opens all its files; or else all."""
    names = dict.fromkeys(name for makers in views.values() for name in makers)
    for schema in views:
        con.execute(f"CREATE SCHEMA IF NOT EXISTS {ident(schema)}")
    for name in [name for name in names if name.lower() in sql.lower()] or names:
        holders = [schema for schema, makers in views.items() if name in makers]
        for schema in holders:
            con.execute(f"CREATE VIEW {ident(schema)}.{ident(name)} AS {views[schema][name]()}")
        # Without its schema, a name that several datasets have gives the rows of all.
        label = "{} AS dataset, " if len(holders) > 1 else ""
        parts = (
            f"SELECT {label.format(literal(each))}* FROM {ident(each)}.{ident(name)}" for each in holders
        )
        con.execute(f"CREATE VIEW IF NOT EXISTS main.{ident(name)} AS {union_by_name(parts)}")


def _last_commit(home: Home) -> int:
    """Give a time that every commit changes, by making and removing its intent in this folder."""
    return home.work.stat().st_mtime_ns if home.work.exists() else 0


def _explained(homes: Iterable[Home], error: duckdb.Error) -> Exception:
    if isinstance(error, duckdb.BinderException | duckdb.DataError):
        return UsageError(first_line(error))
    for index in map(Index, homes):
        if damage := [harm for state in index.states().values() for harm in index.damage(state).values()]:
            return StoreError(f"{'; '.join(damage[:3])}. Rebuild it with `cityflow-dq run`.")
    return UsageError(first_line(error))
