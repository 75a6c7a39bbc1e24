"""Matching a file's column names to a layout's."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from cityflow_dq import sql
from cityflow_dq.contract.columns import MAX_COLUMNS, SOURCE_DAY, Layout
from cityflow_dq.source.reader.table import Field, Refusal, Table, shown
from cityflow_dq.source.rows import SchemaFindings
from cityflow_dq.wording import listed

_NAMELESS = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # the last two are pandas' words for it


@dataclass(frozen=True)
class Match:
    declared: dict[str, Field]  # by the layout's name
    unknown: dict[str, Field]  # by the name that each is kept under


def name_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\ufeff", "").strip().casefold()


def spellings(layout: Layout) -> dict[str, str]:
    """Each accepted spelling, with its column. A column's own name outranks another's alias."""
    aliases = {name_key(alias): name for name, column in layout.columns.items() for alias in column.aliases}
    return aliases | {name_key(name): name for name in layout.columns}


class Nesting:
    """Opens nested values as far as the layout's dotted names reach."""

    def __init__(self, layout: Layout) -> None:
        self.types = {key: layout.columns[name].type for key, name in spellings(layout).items()}
        self.written = [each for name, column in layout.columns.items() for each in (name, *column.aliases)]
        # These are asked of every key of every record.
        self.type_of = cache(lambda name: self.types.get(name_key(name)))
        self.declared_below = cache(self._declared_below)

    def _declared_below(self, name: str) -> list[str]:
        below = (each for each in self.written if name_key(each).startswith(f"{name_key(name)}."))
        return [name + each[len(name) :] for each in below]

    def flatten(self, record: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        for key, value in record.items():
            name = f"{prefix}{key}"
            if not (below := self.declared_below(name)) or not isinstance(value, dict | None):
                yield name, value
            elif self.type_of(name):
                yield name, value
                yield from (pair for pair in self.flatten(value or {}, f"{name}.") if self.type_of(pair[0]))
            else:
                yield from self.flatten(value, f"{name}.") if value else dict.fromkeys(below).items()


def refuse_too_wide(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise Refusal(f"There are {columns:,} columns, over the limit of {MAX_COLUMNS:,}. Export fewer.")


def match_columns(con: sql.Connection, table: Table, layout: Layout, findings: SchemaFindings) -> Match:
    wanted = spellings(layout)
    found: dict[str, list[Field]] = defaultdict(list)
    others = []
    dropped = _without_data(con, table)
    from_path = {field.name for field in table.fields if field.is_from_path}
    for field in table.fields:
        if field in dropped:
            continue
        name = wanted.get(name_key(_own_name(field)))
        if name and (field.is_from_path or name not in from_path):
            found[name].append(field)
        else:
            others.append(field)
    for name, fields in found.items():
        if len(fields) > 1:
            both = " and ".join(f"{shown(field.name)} (column {field.position + 1})" for field in fields[:5])
            findings.problems.append(f"More than one column matches {name}: {both}. Keep only one.")
    absent = [name for name in layout.columns if name not in found]
    if missing := [name for name in absent if layout.columns[name].required]:
        findings.problems.append(_missing_problem(missing, others))
    elif layout.columns and not found:
        findings.problems.append(_missing_problem(absent, others))
    match = Match({name: fields[0] for name, fields in found.items()}, _free_names(others, layout))
    findings.absent_columns = [name for name in absent if name not in missing]
    findings.unknown_columns = list(match.unknown)
    return match


def _own_name(field: Field) -> str:
    return field.name.replace("\0", "") or f"column_{field.position + 1}"


def _missing_problem(missing: list[str], others: list[Field]) -> str:
    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name_key(name))

    alike = {letters(field.name): field.name for field in others}
    named = [f"{n} (is it {shown(alike[letters(n)])}?)" if letters(n) in alike else n for n in missing]
    unmatched = listed([shown(field.name) for field in others], 8)
    return (
        f"Required {'columns are' if len(missing) > 1 else 'column is'} missing: {', '.join(named)}. "
        + (f"The contract does not know {unmatched}. " if others else "")
        + "Check that this is the right contract, or give the file's names as `aliases`."
        + (" If it has no header, set `reading.header`." if any(f.name[:1].isdigit() for f in others) else "")
    )


def _without_data(con: sql.Connection, table: Table) -> set[Field]:
    """The nameless columns that are empty, or are an index of whole numbers."""
    nameless = [field for field in table.fields if _NAMELESS.fullmatch(field.name)]
    if not nameless:
        return set()
    tests = []
    for field in nameless:
        may_be_index = field.position == 0 or field.name.startswith(("Unnamed: 0", "__index"))
        pattern = r"\s*\d*\s*" if may_be_index else r"\s*"
        fits = table.if_whole(f"regexp_full_match({field.sql}::VARCHAR, '{pattern}')")
        tests.append(f"bool_and({fits}) IS NOT false")
    answers = sql.one_row(con, f"SELECT {', '.join(tests)} FROM {table.relation}")
    return {field for field, is_dropped in zip(nameless, answers, strict=True) if is_dropped}


def _free_names(fields: list[Field], layout: Layout) -> dict[str, Field]:
    """Each field under its own name, or with the first numeric suffix that collides with nothing."""
    taken = set(map(name_key, (*layout.columns, *layout.reserved, *sql.BOOKKEEPING, sql.BROKEN_LINE)))
    taken |= {SOURCE_DAY} if layout.day_copy else set()
    in_file = {name_key(_own_name(field)) for field in fields}
    named = {}
    for field in fields:
        name = _own_name(field)
        if name_key(name) in taken or name_key(name).startswith(sql.INTERNAL_PREFIX):
            stem, suffix = name.lstrip("_"), 2
            while (key := name_key(name := f"{stem}_{suffix}")) in taken or key in in_file:
                suffix += 1
        taken.add(name_key(name))
        named[name] = field
    return named
