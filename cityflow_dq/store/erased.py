"""Recognise the rows that an erasure keeps out, from its salted digests alone."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from uuid import uuid4

from cityflow_dq.contract import Contract
from cityflow_dq.sql import (
    BROKEN_LINE,
    UNREADABLE,
    Connection,
    column_types,
    ident,
    literal,
    read_parquet,
    scalar,
    write_parquet,
)
from cityflow_dq.store.records import Erasure

_FRACTIONAL = ("DOUBLE", "FLOAT", "DECIMAL")
_AROUND_A_FIELD = " \"':,{}[]"


def digest(salt: str, text: str) -> str:
    return hashlib.sha256(f"{salt}{text.strip(' ')}".encode()).hexdigest()


def spelling_sql(cell: str, duckdb_type: str) -> str:
    """Give SQL for a value as text that stays the same if its column gets a wider type: 7, 7.0 and 7.00 are `7`."""
    if duckdb_type.startswith(_FRACTIONAL):
        return rf"regexp_replace({cell}::VARCHAR, '\.0+$|(\.\d*[1-9])0+$', '\1')"
    return f"{cell}::VARCHAR"


def erased_columns(contract: Contract, erasures: Iterable[Erasure]) -> set[str]:
    """Give, in lower case, every name that the erasures' columns have or had."""
    names = {name.lower() for erasure in erasures for name in (erasure.column, *erasure.aliases)}
    declared = (
        {each.lower() for each in (name, *column.aliases)} for name, column in contract.columns.items()
    )
    return names.union(*(own for own in declared if own & names))


def is_erased_sql(con: Connection, contract: Contract, rows: str, erasures: Sequence[Erasure]) -> str:
    """Give SQL that is true for the erased ones among `rows`, which is what follows FROM."""
    types, tests = column_types(con, rows), []
    unreadable = f"({UNREADABLE}::JSON::MAP(VARCHAR, VARCHAR))" if UNREADABLE in types else None
    for column in {erasure.column for erasure in erasures}:
        own = [erasure for erasure in erasures if erasure.column == column]
        names, texts = erased_columns(contract, own), []
        for name, of in ((name, of) for name, of in types.items() if name.lower() in names):
            items = ident(name) if of.endswith("[]") else f"[{ident(name)}]"
            texts.append(f"list_transform({items}, lambda item: {spelling_sql('item', of)})")
            texts += [f"[{unreadable}[{literal(name)}]]"] if unreadable else []
        if unreadable:  # a broken line has no columns, so any of its fields counts
            line = f"{unreadable}[{literal(BROKEN_LINE)}]"
            fields = f"""regexp_split_to_array({line}, '[,;|\t]') || string_split({line}, '"')"""
            texts.append(f"list_transform({fields}, lambda field: trim(field, {literal(_AROUND_A_FIELD)}))")
        salted = f"lambda text: sha256({literal(own[0].salt)} || trim(text, ' '))"
        digests = literal([each for erasure in own for each in erasure.digests])
        tests += [f"list_has_any(list_transform({each}, {salted}), {digests})" for each in texts]
    return f"coalesce({' OR '.join(tests) or 'false'}, false)"


def drop_erased(
    con: Connection, contract: Contract, file: Path, erasures: Sequence[Erasure], scratch: Path
) -> tuple[Path, int]:
    """Give a Parquet file without the erased rows, and their number. With none, it is the same file."""
    if not erasures:
        return file, 0
    rows = read_parquet(file)
    is_erased = is_erased_sql(con, contract, rows, erasures)
    if count := scalar(con, f"SELECT count(*) FROM {rows} WHERE {is_erased}"):
        file = write_parquet(con, f"FROM {rows} WHERE NOT {is_erased}", scratch / f"{uuid4().hex}.staged")
    return file, count
