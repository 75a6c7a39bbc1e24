"""SQL that converts one value to its declared type, or to null where that would change it."""

import re
from dataclasses import dataclass, field, replace
from typing import cast

from cityflow_dq import sql
from cityflow_dq.checks.shape import decimal_digits, type_name
from cityflow_dq.contract.columns import NUMERIC_TIME_FORMATS, Column
from cityflow_dq.source.reader import numbers, times
from cityflow_dq.source.reader.numbers import once
from cityflow_dq.source.reader.table import TEXT, Field, Table

NULL_SPELLINGS = ("", "null", "na", "n/a", "nan", "none", "\\n")  # in any case, and never in a text column
BOOLEANS = {True: ("true", "t", "yes", "y", "1", "1.0"), False: ("false", "f", "no", "n", "0", "0.0")}
ZONED_TYPES = ("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS")
ZONED_FORMAT = re.compile("^epoch|%z|Z$|%Z")  # a literal Z says UTC
UNTYPED = '"NULL"'  # DuckDB's type for a column that holds only nulls
FLOATS = ("DOUBLE", "FLOAT")
WIDE_INTEGERS = ("UBIGINT", "HUGEINT", "UHUGEINT")  # these may not fit a BIGINT
EXACT_IN_DOUBLE = 2**53  # a double holds every whole number below this
_MICROSECONDS = {"epoch_s": 1_000_000, "epoch_ms": 1000, "epoch_us": 1}
_DATE = r"[12]\d{3}-\d\d-\d\d"
_TIME = rf"{_DATE}[ T]\d\d:\d\d:\d\d(?:\.\d{{1,6}})?"
_PLAIN_FORMS = (  # a contract's type, DuckDB's type, and the text that a plain cast reads exactly
    ("integer", "BIGINT", r"-?\d{1,15}"),
    ("number", "DOUBLE", r"-?\d{1,9}(?:\.\d{1,4})?"),
    ("date", "DATE", _DATE),
    ("timestamp", "TIMESTAMP", f"{_DATE}|{_TIME}"),
    ("timestamp", "TIMESTAMPTZ", rf"{_TIME}(?:Z|[+-](?:0\d|1[0-4]):[0-5]\d)"),
)


@dataclass(frozen=True)
class Conventions:
    """How one file writes its values."""

    decimal: numbers.DecimalMark = "point"
    date_order: times.DateOrder = "month_first"
    zones: times.Zones = field(default_factory=times.Zones)


@dataclass(frozen=True)
class Conversion:
    value: str  # SQL for the converted value, which is null if it is missing or unreadable
    is_present: str  # SQL that is true where the file has a value, readable or not
    can_fail: bool = True


def trimmed(text: str) -> str:
    """Give SQL that drops the spaces around text. Empty text is null, since CSV cannot tell the two apart."""
    return f"nullif(trim({text}), '')"


def has_value(text: str) -> str:
    """Give SQL that is true if text is neither empty nor a spelling of null."""
    return f"coalesce(lower({trimmed(text)}), '') NOT IN ({', '.join(map(sql.literal, NULL_SPELLINGS))})"


def convert(value: str, found: str, column: Column, conventions: Conventions) -> Conversion | None:
    """Convert SQL's `value`, of DuckDB's type `found`, to the column's type. Give None if that is not sound."""
    is_present, wanted, text = f"{value} IS NOT NULL", column.type, f"{value}::VARCHAR"
    is_text = type_name(found) in ("text", "json")
    if found == UNTYPED:
        return Conversion(f"NULL::{column.duckdb_type}", "false", can_fail=False)
    if wanted == "binary" and found == "BLOB":
        return Conversion(value, is_present, can_fail=False)
    if found == "BLOB":  # some writers do not mark text as text
        decoded = convert(f"try(decode({value}))", TEXT, column, conventions)
        return decoded and Conversion(
            decoded.value, f"if(try(decode({value})) IS NULL, {is_present}, {decoded.is_present})"
        )
    if wanted == "json":
        if not is_text:
            return Conversion(f"to_json({value})", is_present, can_fail=False)
        is_present = has_value(text)
        return Conversion(f"CASE WHEN {is_present} THEN TRY_CAST(trim({text}) AS JSON) END", is_present)
    if wanted.endswith("_list"):
        return _list(value, found, column.model_copy(update={"type": wanted.removesuffix("_list")}))
    if found.endswith(("]", ")")) and not found.startswith(("DECIMAL", "ENUM")):
        return None
    if wanted == "text":
        text = trimmed(text) if column.trim else text
        if found in FLOATS:  # pandas turns a column of codes into floats when one is missing
            whole = f"{_whole(value)}::VARCHAR"
            return Conversion(f"CASE WHEN isfinite({value}) THEN coalesce({whole}, {text}) END", is_present)
        return Conversion(text, f"{text} IS NOT NULL", can_fail=False)
    if is_text:
        return Conversion(_from_text(text, column, conventions), has_value(text))
    if type_name(found) in ("integer", "number") and (column.format or decimal_digits(wanted)):
        written = f"coalesce({_whole(value)}::VARCHAR, {text})" if column.format else text
        return Conversion(_from_text(written, column, replace(conventions, decimal="point")), is_present)
    typed = _from_typed(value, found, wanted, conventions.zones)
    is_safe = type_name(found) in ("integer", "boolean") and found not in WIDE_INTEGERS
    can_fail = not is_safe or (wanted == "boolean" and found != "BOOLEAN")
    return Conversion(typed, is_present, can_fail) if typed else None


def from_text(text: str, column: Column, conventions: Conventions) -> Conversion:
    """Give the conversion from text, which every type has."""
    return cast(Conversion, convert(text, TEXT, column, conventions))


def plain_type(table: Table, field: Field, column: Column) -> str | None:
    """Give the DuckDB type to which a cast reads each value of a small file's field exactly, if there is one.

    DuckDB takes far longer to plan the general conversions than to convert a few rows with them.
    """
    if field.type != TEXT or column.format or (texts := table.texts(field)) is None:
        return None
    for wanted, as_type, pattern in _PLAIN_FORMS:
        if wanted == column.type and all(re.fullmatch(pattern, text, re.ASCII) for text in texts if text):
            return as_type
    return None


def convert_plain(value: str, as_type: str, conventions: Conventions) -> Conversion | None:
    """Give the conversion of a field that has a `plain_type`, unless the file's conventions rule it out."""
    zones, converted = conventions.zones, f"TRY_CAST({value} AS {as_type})"
    match as_type:
        case "DOUBLE" if conventions.decimal == "comma":
            return None
        case "DOUBLE":
            converted += " + 0.0::DOUBLE"  # turns -0.0 into 0.0
        case "TIMESTAMPTZ" if not zones.converts_offsets:
            return None
        case "TIMESTAMPTZ":
            converted = zones.from_instant(converted)
        case "TIMESTAMP":
            converted = zones.from_local(converted)
    return Conversion(converted, f"coalesce({value}, '') <> ''")


def _finite(double: str) -> str:
    return f"CASE WHEN isfinite({double}) THEN {double} + 0.0::DOUBLE END"  # adding zero turns -0.0 into 0.0


def _whole(number: str) -> str:
    return f"CASE WHEN {number} = trunc({number}) THEN TRY_CAST({number} AS BIGINT) END"


def _in_calendar(time: str) -> str:
    return f"CASE WHEN {time} BETWEEN '0001-01-01' AND '9999-12-31 23:59:59.999999' THEN {time} END"


def _at_midnight(time: str) -> str:
    return f"CASE WHEN {time}::TIME = TIME '00:00' THEN {time}::DATE END"


def _from_text(text: str, column: Column, conventions: Conventions) -> str:
    if digits_and_places := decimal_digits(column.type):
        return numbers.exact_decimal(text, conventions.decimal, *digits_and_places)
    if column.format:
        return _formatted(text, column, conventions)
    match column.type:
        case "number":
            return once("parsed", numbers.number(text, conventions.decimal), _finite("parsed"))
        case "integer":
            is_short = f"strlen({text}) <= {numbers.DIGITS_IN_DOUBLE} AND abs(parsed) < {EXACT_IN_DOUBLE}"
            long = f"TRY_CAST({numbers.exact_decimal(text, conventions.decimal, 19, 0)} AS BIGINT)"
            exact = f"CASE WHEN {is_short} THEN {_whole('parsed')} WHEN parsed IS NOT NULL THEN {long} END"
            return once("parsed", numbers.number(text, conventions.decimal), exact)
        case "boolean":
            cases = (
                f"WHEN lower({trimmed(text)}) IN {words} THEN {truth}" for truth, words in BOOLEANS.items()
            )
            return f"CASE {' '.join(cases)} END"
        case "binary":  # as PostgreSQL writes it
            digits = rf"regexp_extract(trim({text}), '^\\x((?:[[:xdigit:]]{{2}})*)$', 1)"
            return f"CASE WHEN '\\x' || {digits} = trim({text}) THEN unhex({digits}) END"
        case "date":
            parsed = times.timestamp(text, conventions.date_order, times.Zones())
            return once("parsed", parsed, _at_midnight(_in_calendar("parsed")))
    parsed = times.timestamp(text, conventions.date_order, conventions.zones)
    return once("parsed", parsed, _in_calendar("parsed"))


def _formatted(text: str, column: Column, conventions: Conventions) -> str:
    """Give SQL that reads a time in the column's format, or as ISO text, which is how a workbook's times come."""
    format_, found = column.format or "", "TIMESTAMP"
    if format_ in NUMERIC_TIME_FORMATS:
        count = f"TRY_CAST({numbers.plain_number(text, conventions.decimal)} AS DECIMAL(30,12))"
        if format_ == "spreadsheet":  # its day 60 is 29 February 1900, which never was; it keeps milliseconds
            days = "CASE WHEN serial >= 61 THEN serial WHEN serial >= 1 AND serial < 60 THEN serial + 1 END"
            since = once("serial", f"{count}::DOUBLE", f"round({days} * 86400000)")
            time = f"try(TIMESTAMP '1899-12-30' + to_milliseconds({since}::BIGINT))"
        else:
            micro = f"floor({count} * {_MICROSECONDS[format_]})::BIGINT"
            time, found = f"try(timezone('UTC', make_timestamp({micro})))", ZONED_TYPES[0]
    else:
        text = f"nullif(trim({text}), 'epoch')"  # DuckDB would read that word as 1970 under any pattern
        found = (
            ZONED_TYPES[0] if ZONED_FORMAT.search(format_) else "TIMESTAMP_NS" if "%n" in format_ else found
        )
        time = f"try_strptime({text}, {sql.literal(format_)})"
        if found == ZONED_TYPES[0] and not conventions.zones.converts_offsets:
            in_utc = rf"regexp_replace({text}, '(:\d\d[.\d]* ?)[+-]\d\d:?\d*', '\1+00')"
            time = f"try_strptime({in_utc}, {sql.literal(format_)})"
    read = once("time", time, f"{_from_typed('time', found, column.type, conventions.zones)}")
    if "%Y" in format_:  # %Y would read "24" as the year 24
        read = once("time", read, "CASE WHEN year(time) >= 100 THEN time END")
    iso = rf"regexp_extract({text}, '^\d{{4}}-\d\d-\d\d( \d\d:\d\d:.*)?$')"
    return f"coalesce({read}, {_from_text(iso, Column(type=column.type), conventions)})"


def _from_typed(value: str, found: str, wanted: str, zones: times.Zones) -> str | None:
    """Give SQL that converts a stored number, boolean or time, or None if the types do not go together."""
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
            return _wall_clock(value, found, zones)
        case "timestamp" | "date", "date":
            # An instant is a date if it is midnight in UTC, or else in the contract's zone.
            readings = dict.fromkeys([times.Zones(), zones if found in ZONED_TYPES else times.Zones()])
            days = (_at_midnight(_wall_clock(value, found, each)) for each in readings)
            return f"coalesce({', '.join(days)})"
    return None


def _wall_clock(value: str, found: str, zones: times.Zones) -> str:
    """Give SQL for a stored date or time as a TIMESTAMP on the contract's clock."""
    if found.endswith("_NS"):  # cut off the nanoseconds, as reading text does; a cast would round them
        cut = f"try(make_timestamp(epoch_ns({value}) // 1000))"
        time = f"CASE WHEN isfinite({value}::TIMESTAMP_NS) THEN {cut} END"
    elif found in ZONED_TYPES:
        time = _in_calendar(f"try(make_timestamp(epoch_us({value})))")
    else:
        time = _in_calendar(f"TRY_CAST({value} AS TIMESTAMP)")
    if found in ZONED_TYPES and zones.converts_offsets:
        return zones.from_instant(f"timezone('UTC', {time})")
    return zones.from_local(time)


def _list(value: str, found: str, item_column: Column) -> Conversion | None:
    """Convert a list, which is unreadable if any of its items is."""
    if found in (TEXT, "JSON"):
        text = trimmed(f"{value}::VARCHAR")
        # JSON's parser would rewrite 1.10 as 1.1, so it is kept for lists that have quotes.
        items = f"""CASE WHEN NOT starts_with({text}, '[') THEN NULL
            WHEN contains({text}, '"') AND json_valid({text}) THEN json_extract_string({text}, '$[*]')
            ELSE TRY_CAST({text} AS VARCHAR[]) END"""
        is_present, found_item = has_value(f"{value}::VARCHAR"), TEXT
    elif found.endswith("[]"):
        items, is_present, found_item = value, f"{value} IS NOT NULL", found[:-2]
    else:
        return None
    item = convert("item", found_item, item_column, Conventions())
    if item is None:
        return None
    converted = f"list_transform({items}, lambda item: {item.value})"
    lost = f"list_filter({items}, lambda item: {item.is_present} AND ({item.value}) IS NULL)"
    return Conversion(f"CASE WHEN len({lost}) = 0 THEN {converted} END", is_present)
