"""SQL that converts one value to its declared type, or to null where that would change it."""

from dataclasses import dataclass
from typing import cast

from cityflow_dq import sql
from cityflow_dq.checks.shape import DUCKDB_TYPES, ColumnType, type_name
from cityflow_dq.source.reader import numbers, times
from cityflow_dq.source.reader.table import TEXT

NULL_SPELLINGS = ("", "null", "na", "n/a", "nan", "none", "\\n")  # in any case, and never in a text column
BOOLEANS = {True: ("true", "t", "yes", "y", "1", "1.0"), False: ("false", "f", "no", "n", "0", "0.0")}
ZONED = "TIMESTAMP WITH TIME ZONE"
UNTYPED = '"NULL"'

_FLOATS = ("DOUBLE", "FLOAT")
_WIDE_INTEGERS = ("UBIGINT", "HUGEINT", "UHUGEINT")
_EXACT_IN_DOUBLE = 2**53


@dataclass(frozen=True)
class Conventions:
    """How one file writes its values."""

    decimal: numbers.DecimalMark = "point"
    date_order: times.DateOrder = "month_first"
    timezone: str | None = None  # that UTC offsets are converted to; without it they are ignored


@dataclass(frozen=True)
class Conversion:
    value: str
    is_present: str  # true where the file has a value, readable or not
    can_fail: bool = True


def trimmed(text: str) -> str:
    """Without the spaces around it; empty text is null, since CSV cannot tell the two apart."""
    return f"nullif(trim({text}), '')"


def is_written(text: str) -> str:
    return f"coalesce(lower({trimmed(text)}), '') NOT IN ({', '.join(map(sql.literal, NULL_SPELLINGS))})"


def convert(value: str, found: str, wanted: ColumnType, conventions: Conventions) -> Conversion | None:
    """The conversion from DuckDB's type `found`, or None if there is no sound one."""
    is_present = f"{value} IS NOT NULL"
    if found == UNTYPED:
        return Conversion(f"NULL::{DUCKDB_TYPES[wanted]}", "false", can_fail=False)
    if found == "BLOB":  # some writers do not mark text as text
        text = convert(f"try(decode({value}))", TEXT, wanted, conventions)
        return text and Conversion(
            text.value, f"if(try(decode({value})) IS NULL, {is_present}, {text.is_present})"
        )
    if wanted.endswith("_list"):
        return _list(value, found, cast(ColumnType, wanted.removesuffix("_list")))
    if found.endswith(("]", ")")) and not found.startswith(("DECIMAL", "ENUM")):
        return None
    if wanted == "text":
        text_value = trimmed(f"{value}::VARCHAR")
        if found in _FLOATS:  # pandas turns a column of codes into floats when one is missing
            whole = f"{_whole(value)}::VARCHAR"
            return Conversion(
                f"CASE WHEN isfinite({value}) THEN coalesce({whole}, {text_value}) END", is_present
            )
        return Conversion(text_value, f"{text_value} IS NOT NULL", can_fail=False)
    if type_name(found) in ("text", "json"):
        return Conversion(
            _from_text(f"{value}::VARCHAR", wanted, conventions), is_written(f"{value}::VARCHAR")
        )
    typed = _from_typed(value, found, wanted, conventions)
    is_safe = type_name(found) in ("integer", "boolean") and found not in _WIDE_INTEGERS
    can_fail = not is_safe or (wanted == "boolean" and found != "BOOLEAN")
    return Conversion(typed, is_present, can_fail) if typed else None


def _finite(double: str) -> str:
    return f"CASE WHEN isfinite({double}) THEN {double} + 0.0::DOUBLE END"  # adding zero turns -0.0 into 0.0


def _whole(number: str) -> str:
    return f"CASE WHEN {number} = trunc({number}) THEN TRY_CAST({number} AS BIGINT) END"


def _in_calendar(time: str) -> str:
    return f"CASE WHEN {time} BETWEEN '0001-01-01' AND '9999-12-31 23:59:59.999999' THEN {time} END"


def _at_midnight(time: str) -> str:
    return f"CASE WHEN {time}::TIME = TIME '00:00' THEN {time}::DATE END"


def _from_text(text: str, wanted: ColumnType, conventions: Conventions) -> str:
    match wanted:
        case "number":
            return _with("parsed", numbers.number(text, conventions.decimal), _finite("parsed"))
        case "integer":
            plain = numbers.plain_number(text, conventions.decimal)
            digits = rf"regexp_extract({plain}, '^([+-]?\d+)(\.0*)?$', 1)"
            exact = f"CASE WHEN abs(parsed) < {_EXACT_IN_DOUBLE} THEN {_whole('parsed')}"
            exact += f" WHEN parsed IS NOT NULL THEN TRY_CAST({digits} AS BIGINT) END"
            return _with("parsed", numbers.number(text, conventions.decimal), exact)
        case "boolean":
            cases = (
                f"WHEN lower({trimmed(text)}) IN {words} THEN {truth}" for truth, words in BOOLEANS.items()
            )
            return f"CASE {' '.join(cases)} END"
        case "date":
            parsed = times.timestamp(text, conventions.date_order, None)
            return _with("parsed", parsed, _at_midnight(_in_calendar("parsed")))
    parsed = times.timestamp(text, conventions.date_order, conventions.timezone)
    return _with("parsed", parsed, _in_calendar("parsed"))


def _with(name: str, value: str, expression: str) -> str:
    """Evaluate `value` once: DuckDB repeats whatever a CASE mentions twice."""
    return f"list_transform([{value}], lambda {name}: {expression})[1]"


def _from_typed(value: str, found: str, wanted: ColumnType, conventions: Conventions) -> str | None:
    match type_name(found), wanted:
        case "integer", "integer":
            return f"TRY_CAST({value} AS BIGINT)"
        case "integer", "number":
            return f"{value}::DOUBLE"
        case "number", "integer":
            return _whole(value)
        case "number", "number":  # through text, a 32-bit 1.1 stays 1.1
            return _finite(value if found == "DOUBLE" else f"{value}::VARCHAR::DOUBLE")
        case "boolean", "boolean":
            return value
        case "integer" | "number", "boolean":
            return f"CASE {value} WHEN 1 THEN true WHEN 0 THEN false END"
        case "timestamp" | "date", "timestamp":
            return _wall_clock(value, found, conventions.timezone)
        case "timestamp" | "date", "date":
            zones = dict.fromkeys([None, conventions.timezone if found == ZONED else None])
            return f"coalesce({', '.join(_at_midnight(_wall_clock(value, found, zone)) for zone in zones)})"
    return None


def _wall_clock(value: str, found: str, timezone: str | None) -> str:
    if found == "TIMESTAMP_NS":  # a cast would round, and text is cut
        return f"CASE WHEN isfinite({value}) THEN make_timestamp(epoch_ns({value}) // 1000) END"
    if found != ZONED:
        return _in_calendar(f"TRY_CAST({value} AS TIMESTAMP)")
    utc = _in_calendar(f"try(make_timestamp(epoch_us({value})))")
    return f"CASE WHEN {utc} IS NOT NULL THEN {times.in_zone(value, timezone)} END" if timezone else utc


def _list(value: str, found: str, item_type: ColumnType) -> Conversion | None:
    """A list is unreadable if any of its items is."""
    if found in (TEXT, "JSON"):
        text = trimmed(f"{value}::VARCHAR")
        items = f"""CASE WHEN NOT starts_with({text}, '[') THEN NULL
            WHEN json_valid({text}) THEN json_extract_string({text}, '$[*]')
            ELSE TRY_CAST({text} AS VARCHAR[]) END"""
        is_present, found_item = is_written(f"{value}::VARCHAR"), TEXT
    elif found.endswith("[]"):
        items, is_present, found_item = value, f"{value} IS NOT NULL", found[:-2]
    else:
        return None
    item = convert("item", found_item, item_type, Conventions())
    if item is None:
        return None
    converted = f"list_transform({items}, lambda item: {item.value})"
    lost = f"list_filter({items}, lambda item: {item.is_present} AND ({item.value}) IS NULL)"
    return Conversion(f"CASE WHEN len({lost}) = 0 THEN {converted} END", is_present)
