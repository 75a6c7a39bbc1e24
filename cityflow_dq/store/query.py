"""Read-only SQL over a home's views. It never opens `warehouse.duckdb`, so nothing can lock it out."""

import time
from collections.abc import Callable
from typing import TypeVar

import duckdb

from cityflow_dq.errors import StoreError, UsageError
from cityflow_dq.sql import Connection, first_line, ident, scratch_connection
from cityflow_dq.store.home import Home
from cityflow_dq.store.index import Index
from cityflow_dq.store.views import view_queries

Answer = TypeVar("Answer")
_ATTEMPTS = 5


def query(home: Home, sql: str, fetch: Callable[[Connection], Answer]) -> Answer:
    """Run one SELECT, and give what `fetch` makes of its result."""
    index = Index(home)
    if not (catalog := index.catalog()):
        raise UsageError(
            f"{home.root} holds no data yet. Fill it with `cityflow-dq run`, or give another --home."
        )
    for attempt in range(1, _ATTEMPTS + 1):
        with scratch_connection() as (con, _):
            _require_one_select(con, sql)
            views = view_queries(home, catalog)
            # Making a view opens all its files, so only those that the query mentions are made.
            mentioned = [name for name in views if name.lower() in sql.lower()]
            before = _last_commit(home)
            try:
                for name in mentioned or views:
                    con.execute(f"CREATE VIEW {ident(name)} AS {views[name]}")
                return fetch(con.execute(sql))
            except duckdb.CatalogException as error:
                raise UsageError(f"{first_line(error)}\nThe views are: {', '.join(views)}.") from None
            except duckdb.Error as error:
                # A query can fail, though not lie, when a file is replaced under it.
                time.sleep(0.05 * attempt)
                if attempt == _ATTEMPTS or _last_commit(home) == before:
                    raise _explained(index, error) from None
    raise AssertionError("unreachable")


def _require_one_select(con: Connection, sql: str) -> None:
    try:
        statements = con.extract_statements(sql)
    except duckdb.Error as error:
        raise UsageError(first_line(error)) from None
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise UsageError("The views are read-only: give one SELECT statement.")


def _last_commit(home: Home) -> int:
    """Each commit makes and removes its intent in this folder."""
    return home.work.stat().st_mtime_ns if home.work.exists() else 0


def _explained(index: Index, error: duckdb.Error) -> Exception:
    if not isinstance(error, duckdb.BinderException | duckdb.DataError):  # noqa: SIM102
        if damage := [harm for state in index.states().values() for harm in index.damage(state).values()]:
            return StoreError(f"{'; '.join(damage[:3])}. Rebuild it with `cityflow-dq run`.")
    return UsageError(first_line(error))
