"""Find the row that a decision is about, even after the contract has changed.

A row's id is a digest of all its cells, so it changes when a column is added, dropped, renamed or given another
type. A decision therefore also keeps a digest of each cell, and is matched on the columns that both sides have.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from cityflow_dq.contract import Contract
from cityflow_dq.engine.digest import ROW_ID, as_text, with_row_ids
from cityflow_dq.results import Decision
from cityflow_dq.sql import (
    BOOKKEEPING,
    BROKEN_LINE,
    INTERNAL_PREFIX,
    POSITION,
    POSITION_TEXT,
    UNREADABLE,
    Connection,
    column_types,
    is_among,
    literal,
)

# `Decision.cells` has two keys besides the columns: the row's position, and the contract's reading fingerprint.
_PLACE, _READING = f"{INTERNAL_PREFIX}place", f"{INTERNAL_PREFIX}reading"


class _Cell(NamedTuple):
    """A cell's digests, or the SQL for them. `Decision.cells` has the three fields with spaces between."""

    exact: str
    loose: str  # the same for 2, 2.0 and "2.00", or for a date and its midnight
    type: str

    def digest_for(self, other: "_Cell") -> str:
        return self.exact if self.type == other.type else self.loose


def _cells_sql(con: Connection, raw: str) -> dict[str, _Cell]:
    """Give the SQL for the digests of each column. An unreadable value counts as its original text."""
    types = column_types(con, raw)
    texts = {name: as_text(name, of) for name, of in types.items() if name not in BOOKKEEPING}
    cells = {}
    for name, readable in (texts | {BROKEN_LINE: "NULL"}).items():
        text = f"coalesce(({UNREADABLE}::JSON::MAP(VARCHAR, VARCHAR))[{literal(name)}], {readable})"
        respelt = f"""coalesce(TRY_CAST({text} AS DOUBLE)::VARCHAR, TRY_CAST({text} AS TIMESTAMP)::VARCHAR,
            TRY_CAST({text} AS BOOLEAN)::DOUBLE::VARCHAR, nullif(lower(trim({text})), ''))"""
        exact, loose = (f"left(md5(coalesce('=' || {each}, '')), 12)" for each in (text, respelt))
        cells[name] = _Cell(exact, loose, types.get(name, "VARCHAR"))
    return {name: cell for name, cell in cells.items() if not name.startswith(INTERNAL_PREFIX)}


def _describe(con: Connection, raw: str, where: str) -> dict[str, dict[str, str]]:
    """Give the `Decision.cells` of some rows, by their ids."""
    cells = _cells_sql(con, raw)
    joined = ", ".join(
        f"concat_ws(' ', {each.exact}, {each.loose}, {literal(each.type)})" for each in cells.values()
    )
    query = f"SELECT {ROW_ID}, {POSITION_TEXT}, {joined} FROM ({with_row_ids(con, raw)}) WHERE {where}"
    rows = con.execute(query).fetchall()
    return {row_id: dict(zip((_PLACE, *cells), found, strict=True)) for row_id, *found in rows}


def with_cells(con: Connection, raw: str, decisions: Sequence[Decision], reading: str = "") -> list[Decision]:
    """Fill in the `cells` of the decisions that lack them and whose rows are in the raw table `raw`.

    `reading` is the `reading_fingerprint` of the contract that the table was read under, if that is known.
    """
    wanted = {each.row_id for each in decisions if not each.cells}
    found = _describe(con, raw, is_among(ROW_ID, wanted)) if wanted else {}
    return [
        each.model_copy(update={"cells": found[each.row_id] | {_READING: reading}})
        if each.row_id in found and not each.cells
        else each
        for each in decisions
    ]


def _cells_of(stored: Mapping[str, str], names: Mapping[str, str]) -> dict[str, _Cell]:
    """Take the cells of the columns in `names`, which gives each one's present name."""
    return {
        names[name.lower()]: _Cell(*cell.split(" ", 2))
        for name, cell in stored.items()
        if name.lower() in names
    }


def present_names(contract: Contract, columns: Collection[str]) -> dict[str, str]:
    """Map each name that one of the columns has or had, in lower case, to the column."""
    declared = (name for name in contract.columns if name in columns)
    aliases = {alias.lower(): name for name in declared for alias in contract.columns[name].aliases}
    return aliases | {name.lower(): name for name in columns}


def find_moved_rows(
    con: Connection, contract: Contract, raw: str, absent: Collection[str], decisions: Sequence[Decision]
) -> dict[str, list[str]]:
    """Find the present ids of the rows of decisions whose own ids no row has. `absent` columns did not arrive.

    If the rows are read as they were when a decision was made, it is the source that changed, and none is found.
    """
    now = _cells_sql(con, raw)
    names = present_names(contract, now.keys() - absent)
    types_now = {name: cell.type for name, cell in now.items()}
    by_types: dict[tuple[tuple[str, str], ...], list[Decision]] = defaultdict(list)
    for each in decisions:
        own_names = {name.lower(): name for name in each.cells.keys() - {_PLACE, _READING}}
        types = {name: cell.type for name, cell in _cells_of(each.cells, own_names).items()}
        if types and (types != types_now or absent or _is_read_differently(contract, each)):
            by_types[tuple(types.items())].append(each)
    moved: dict[str, list[str]] = {}
    for alike in by_types.values():
        moved |= _match_by_content(con, raw, now, names, alike)
        rejections = [each for each in alike if each.action == "reject" and each.row_id not in moved]
        moved |= _match_by_place(con, contract, raw, names, rejections) if rejections else {}
    return moved


def _is_read_differently(contract: Contract, decision: Decision) -> bool:
    return decision.cells[_READING] not in ("", contract.reading_fingerprint)


def _match_by_content(
    con: Connection, raw: str, now: Mapping[str, _Cell], names: Mapping[str, str], decisions: list[Decision]
) -> dict[str, list[str]]:
    """Find the rows that agree in every shared column. The decisions were all made on the same columns."""
    shared = _cells_of(decisions[0].cells, names)
    if shared.keys() <= {BROKEN_LINE}:
        return {}
    key = f"concat({', '.join(now[name].digest_for(cell) for name, cell in shared.items())})"
    keys = [
        "".join(cell.digest_for(now[name]) for name, cell in _cells_of(each.cells, names).items())
        for each in decisions
    ]
    rows = f"SELECT {key}, {POSITION_TEXT}, {ROW_ID} FROM ({with_row_ids(con, raw)})"
    ids: dict[str, dict[str, str]] = defaultdict(dict)  # by key, and then by place
    rows += f" WHERE {is_among(key, keys)} ORDER BY {POSITION}"
    for found, place, row_id in con.execute(rows).fetchall():
        ids[found][place] = row_id
    chosen = {each.row_id: _choose(each, ids[found]) for each, found in zip(decisions, keys, strict=True)}
    return {row_id: rows for row_id, rows in chosen.items() if rows}


def _choose(decision: Decision, by_place: Mapping[str, str]) -> list[str]:
    """Choose among rows that cannot be told apart. In doubt, a rejection keeps them all out."""
    if decision.cells[_PLACE] in by_place:
        return [by_place[decision.cells[_PLACE]]]
    earlier_copies = int(decision.row_id.partition("-")[2] or 1) - 1
    rows = list(by_place.values())[earlier_copies:]
    return rows if decision.action == "reject" else rows[:1]


def _match_by_place(
    con: Connection, contract: Contract, raw: str, names: Mapping[str, str], decisions: Sequence[Decision]
) -> dict[str, list[str]]:
    """Find the rows that are where they were and mostly the same, if they are now read in another way.

    Another format or token for null can change a cell beyond recognition. A match by place is too uncertain to
    let a row in, but it keeps a rejected one out.
    """
    places = [each.cells[_PLACE] for each in decisions]
    rows = _describe(con, raw, is_among(POSITION_TEXT, places))
    ids, moved = {cells[_PLACE]: row_id for row_id, cells in rows.items()}, {}
    for decision, place in zip(decisions, places, strict=True):
        if place not in ids:
            continue
        then, now = _cells_of(decision.cells, names), _cells_of(rows[ids[place]], names)
        changed = [
            name for name, cell in then.items() if cell.digest_for(now[name]) != now[name].digest_for(cell)
        ]
        is_retyped = all(then[name].type != now[name].type for name in changed)
        is_explained = is_retyped or _is_read_differently(contract, decision)
        if is_explained and 2 * len(changed) < len(then.keys() - {BROKEN_LINE}):
            moved[decision.row_id] = [ids[place]]
    return moved
