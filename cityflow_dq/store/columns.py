"""Read an earlier build's rows with today's columns. A held or blocked partition can serve such a build."""

from cityflow_dq.contract.columns import offset_column
from cityflow_dq.sql import BOOKKEEPING, INTERNAL_PREFIX, Connection, column_types, ident, scalar
from cityflow_dq.store.records import Catalog


def with_present_columns(
    con: Connection, catalog: Catalog | None, table: str, rows: str, *, only_renamed: bool = False
) -> str:
    """Give a table expression for `rows` with columns renamed, converted and added, or `rows` if none need that.

    A column stays as it is if its new type would change any of its values.
    """
    if not (catalog and table in catalog.row_tables):
        return rows
    stored = column_types(con, rows)
    selected = unchanged = {name: ident(name) for name in stored}

    def fits(name: str, new_type: str) -> bool:
        and_back = f"TRY_CAST(TRY_CAST({ident(name)} AS {new_type}) AS {stored[name]})"
        changed = f"SELECT count(*) FROM {rows} WHERE {and_back} IS DISTINCT FROM {ident(name)}"
        return stored[name] == new_type or not scalar(con, changed)

    for name, new_type in catalog.columns[table].items():
        if name in BOOKKEEPING or name.startswith(INTERNAL_PREFIX):
            continue
        own = [each for each in stored if each.lower() == name.lower()]
        names = own + [each for each in stored if catalog.former_columns.get(each) == name]
        is_named_right = names in ([], [name])
        if is_named_right and (only_renamed or stored.get(name) == new_type):
            continue
        if all(fits(each, new_type) for each in names):
            offsets = [offset_column(each) for each in names if offset_column(each) in stored]
            selected = _merged(selected, name, names, new_type)
            if offsets:
                selected = _merged(selected, offset_column(name), offsets, stored[offsets[0]])
    columns = ", ".join(f"{value} AS {ident(name)}" for name, value in selected.items())
    return rows if selected == unchanged else f"(SELECT {columns} FROM {rows})"


def _merged(selected: dict[str, str], name: str, sources: list[str], new_type: str) -> dict[str, str]:
    """Put one column in the place of its sources, or at the end if it has none."""
    values = ", ".join(f"{each}::{new_type}" for each in [*map(ident, sources), "NULL"])
    renamed = {name if each in sources else each: value for each, value in selected.items()}
    return renamed | {name: f"coalesce({values})"}
