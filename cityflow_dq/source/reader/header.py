"""Match a file's column names to a layout's."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from cityflow_dq import sql
from cityflow_dq.contract.columns import MAX_COLUMNS, SOURCE_DAY, Layout
from cityflow_dq.source.reader.table import Field, Refusal, Table, quoted, shown
from cityflow_dq.source.rows import SchemaFindings
from cityflow_dq.wording import listed

_NAMELESS = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # no name, or one that pandas made up


@dataclass(frozen=True)
class Match:
    """A file's fields, divided into those that the layout declares and the others."""

    declared: dict[str, Field]  # by the layout's name
    unknown: dict[str, Field]  # by the name that each is kept under


def name_key(name: str) -> str:
    """Reduce a name to what matters in a match: not its letter case, nor the kind of its spaces."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split()).casefold()


def spellings(layout: Layout) -> dict[str, str]:
    """Map the `name_key` of each name and alias to its column. A column's own name wins over another's alias."""
    aliases = {name_key(alias): name for name, column in layout.columns.items() for alias in column.aliases}
    return aliases | {name_key(name): name for name in layout.columns}


class Nesting:
    """Finds the members of nested values that a layout declares by dotted names, such as `user.country`."""

    def __init__(self, layout: Layout) -> None:
        self.types = {key: layout.columns[name].type for key, name in spellings(layout).items()}
        self.names = [each for name, column in layout.columns.items() for each in (name, *column.aliases)]
        # These are cached, since they are asked of every key of every record.
        self.type_of = cache(lambda name: self.types.get(name_key(name)))
        self.declared_below = cache(self._declared_below)

    def _declared_below(self, name: str) -> list[str]:
        below = (each for each in self.names if name_key(each).startswith(f"{name_key(name)}."))
        return [name + each[len(name) :] for each in below]

    def flatten(self, record: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Yield a record's values by dotted name. An object is opened only if a member of it is declared."""
        for key, value in record.items():
            name = f"{prefix}{key}"
            if not (below := self.declared_below(name)) or not isinstance(value, dict | None):
                yield name, value
            elif self.type_of(name):  # the object is declared too, and so keeps its undeclared members
                yield name, value
                yield from (pair for pair in self.flatten(value or {}, f"{name}.") if self.type_of(pair[0]))
            else:
                yield from self.flatten(value, f"{name}.") if value else dict.fromkeys(below).items()


def refuse_too_wide(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise Refusal(f"There are {columns:,} columns, over the limit of {MAX_COLUMNS:,}. Export fewer.")


def match_columns(con: sql.Connection, table: Table, layout: Layout, findings: SchemaFindings) -> Match:
    """Find each declared column's field. The second field of one name matches that name with `_2`."""
    wanted, dropped = spellings(layout), _nameless_without_data(con, table)
    keys = {field: name_key(_own_name(field)) for field in table.fields if field not in dropped}
    from_path = {field.name for field in table.fields if field.is_from_path}
    found: dict[str, list[Field]] = defaultdict(list)
    others, seen = [], Counter[str]()
    for field, key in keys.items():
        seen[key] += not field.is_from_path
        numbered = f"{key}_{seen[key]}"
        is_repeat = seen[key] > 1 and not field.is_from_path and numbered not in keys.values()
        name = (is_repeat and wanted.get(numbered)) or wanted.get(key)
        if name and (field.is_from_path or name not in from_path):
            found[name].append(field)
        else:
            others.append(field)
    for name, fields in found.items():
        if len(fields) > 1:
            both = " and ".join(f"{shown(field.name)} (column {field.position + 1})" for field in fields[:5])
            remedy = f", or declare the second as {name}_2" if keys[fields[0]] == keys[fields[1]] else ""
            findings.refuse(f"More than one column matches {name}: {both}. Keep only one{remedy}.")
    absent = [name for name in layout.columns if name not in found]
    # Whether a column with `since` is needed depends on the rows' times, which are not known yet.
    missing = [name for name in absent if layout.columns[name].required and not layout.is_dated(name)]
    if missing or (layout.columns and not found):
        findings.refuse(missing_problem(missing or absent, others, layout))
    match = Match({name: fields[0] for name, fields in found.items()}, _free_names(others, layout))
    findings.absent_columns = [name for name in absent if name not in missing]
    findings.unknown_columns = list(match.unknown) if found else []  # with no match, the header may be data
    return match


def _own_name(field: Field) -> str:
    return field.name.replace("\0", "") or f"column_{field.position + 1}"


def missing_problem(missing: list[str], unknown: list[Field], layout: Layout) -> str:
    """Say which required columns a file lacks, and which keys would fit the likely causes."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name_key(name))

    alike = {letters(field.name): field.name for field in unknown}
    named = [f"{n} (is it {shown(alike[letters(n)])}?)" if letters(n) in alike else n for n in missing]
    problem = f"Required {'columns are' if len(missing) > 1 else 'column is'} missing: {', '.join(named)}."
    may_be_data = len(unknown) >= len(missing) >= sum(each.required for each in layout.columns.values())
    if unknown:
        names = listed([(quoted if may_be_data else shown)(field.name) for field in unknown], 8)
        problem += (
            f" The contract does not know {names}. If a column was renamed, give both names as `aliases`."
        )
    if any(field.name[:1].isdigit() for field in unknown):
        problem += " If the file has no header, set `reading.header` to false."
    if may_be_data or layout.time_column in missing:
        return f"{problem} Check that this is the right contract."
    if dated := [name for name in missing if layout.is_dated(name)]:
        return f"{problem} The contract has `since: {layout.columns[dated[0]].since}` for {dated[0]}."
    remedy = "`since` and the first day that has it" if layout.time_column else "`required: false`"
    return f"{problem} If a column is newer than these rows, give it {remedy}."


def _nameless_without_data(con: sql.Connection, table: Table) -> set[Field]:
    """Find the nameless columns that are empty, or are an index of whole numbers."""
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
    """Name the unknown fields. One whose name is taken gets the first free suffix, as in `day_2`."""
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
