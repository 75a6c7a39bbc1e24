"""Read numbers that are written as text, and find a file's decimal mark."""

from typing import Literal

from cityflow_dq import sql
from cityflow_dq.source.reader.table import Field, Table, quoted
from cityflow_dq.source.rows import SchemaFindings

DecimalMark = Literal["point", "comma"]
MARKS: tuple[DecimalMark, ...] = ("point", "comma")

_SPACE = r"[\s\x{a0}\x{202f}\x{2009}]"
_CURRENCY = "[$€£¥₹]"
DIGITS_IN_DOUBLE = 15  # a double holds every number of up to this many digits exactly
_DIGITS = {
    "point": r"(\d+|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?|\.\d+",
    "comma": r"(\d+|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?|,\d+",
}


def _normalized(text: str) -> str:
    """Give SQL that drops a currency sign, and writes any minus sign or accountant's brackets as a leading `-`."""
    spaced = f"trim(regexp_replace(translate({text}, '\u2212\u2019', '-'''), '{_SPACE}+', ' ', 'g'))"
    signed = rf"regexp_replace({spaced}, '^(?:\((.*)\)|(.*\d)-)$', '-\1\2')"
    return rf"regexp_replace({signed}, '^([+-]?) ?{_CURRENCY} ?| ?{_CURRENCY}$', '\1')"


def _is_written_with(bare: str, mark: DecimalMark) -> str:
    pattern = rf"[+-]?({_DIGITS[mark]})([eE][+-]?\d+)?"
    return f"regexp_full_match({bare}, {sql.literal(pattern)})"


def plain_number(text: str, mark: DecimalMark) -> str:
    """Give SQL for a number's text with a decimal point and no thousands separators, or null if it is no number."""
    digits = "translate(bare, ', ''', '')" if mark == "point" else "translate(bare, ',. ''', '.')"
    return (
        f"[CASE WHEN {_is_written_with('bare', mark)} THEN {digits} END FOR bare IN [{_normalized(text)}]][1]"
    )


def number(text: str, mark: DecimalMark) -> str:
    """Give SQL for the text as a DOUBLE, which may be infinite or NaN. The quick cast is tried first."""
    odd = f"contains({text}, '_') OR contains({text}, '+-')"  # which DuckDB's cast would accept
    ordinary = text
    if mark == "comma":
        odd, ordinary = f"{odd} OR contains({text}, '.')", f"replace({text}, ',', '.')"
    return f"""coalesce(
        CASE WHEN {odd} THEN NULL ELSE TRY_CAST({ordinary} AS DOUBLE) END,
        CASE WHEN {text} <> '' THEN TRY_CAST({plain_number(text, mark)} AS DOUBLE) END)"""


def once(name: str, value: str, expression: str) -> str:
    """Give SQL for `expression`, in which `name` is `value`. DuckDB would compute a repeated value each time."""
    return f"list_transform([{value}], lambda {name}: {expression})[1]"


def exact_decimal(text: str, mark: DecimalMark, precision: int, scale: int) -> str:
    """Give SQL for the text as a DECIMAL, or null if that would round it."""
    parts = r"regexp_extract(plain, '(\d*)\.?(\d*)(?:[eE](.+))?$', ['whole', 'fraction', 'power'])"
    digits = "rtrim(part.whole || part.fraction, '0')"
    places = f"len({digits}) - len(part.whole) - coalesce(TRY_CAST(part.power AS DOUBLE), 0)"
    fits = once("part", parts, f"{digits} = '' OR {places} <= {scale}")
    wide = f"TRY_CAST(plain AS DECIMAL(38,{scale}))::VARCHAR"  # a narrow cast fails on 1250e-3
    checked = once("plain", plain_number(text, mark), f"CASE WHEN {fits} THEN {wide} END")
    ordinary = rf"-?\d+(\.\d{{0,{scale}}})?" if mark == "point" else r"-?\d+"
    plain = f"CASE WHEN regexp_full_match({text}, '{ordinary}') THEN {text} ELSE {checked} END"
    return f"TRY_CAST({plain} AS DECIMAL({precision},{scale}))"


def loses_digits(text: str, double: str) -> str:
    """Give SQL that is true if the double, written with as many digits as the text has, differs from it."""
    digits = "trim(regexp_replace({}, '[eE].*|\\D', '', 'g'), '0')".format
    rewritten = f"printf('%.*e', least(greatest(len(digits) - 1, 0), 60), {double})"
    differs = once("digits", digits(text), f"digits <> {digits(rewritten)}")
    return f"CASE WHEN strlen({text}) > {DIGITS_IN_DOUBLE} THEN {differs} END"


def find_decimal_mark(
    con: sql.Connection, table: Table, fields: list[Field], findings: SchemaFindings
) -> DecimalMark:
    """Find the decimal mark by the values that only one mark can read, which `1,234` and `1.234` are not."""
    has_semicolons = table.delimiter == ";"
    if not fields or not (has_semicolons or _has_comma(con, table, fields)):
        return "point"
    cells = f"(SELECT unnest([{', '.join(field.sql for field in fields)}]) AS value FROM {table.relation})"
    distinct = f"""SELECT {_normalized("value")} AS bare, count(*) AS times FROM {cells}
        WHERE contains(value, ',') OR contains(value, '.') GROUP BY value"""
    point, comma = _is_written_with("bare", "point"), _is_written_with("bare", "comma")
    found = con.execute(f"""
        SELECT CASE WHEN point AND comma THEN if(contains(bare, ','), '1,234', '1.234')
                    WHEN point THEN 'point' WHEN comma THEN 'comma' END, sum(times), min(bare)
        FROM (SELECT *, {point} AS point, {comma} AS comma FROM ({distinct}))
        GROUP BY 1""").fetchall()
    counts = {kind: count for kind, count, _ in found}
    examples = {kind: example for kind, _, example in found}
    points, commas = counts.get("point", 0), counts.get("comma", 0)
    unsure_points, unsure_commas = counts.get("1.234", 0), counts.get("1,234", 0)
    # Outside semicolon files a decimal comma is rare, so it must also outnumber the values like `1.234`.
    against_comma = points + (0 if has_semicolons and commas > 1 else unsure_points)
    may_be_typo = commas == 1 and unsure_commas and table.delimiter == ","
    if commas > against_comma and not may_be_typo:
        findings.note(f"Numbers were read with a decimal comma, as in {quoted(examples['comma'])}.")
        return "comma"
    is_clearly_point = points > commas and (points > 1 or unsure_commas <= 1)
    is_in_doubt = unsure_commas or (has_semicolons and (commas or unsure_points))
    if is_in_doubt and not is_clearly_point and table.delimiter != ",":
        example = examples.get("1,234") or examples.get("1.234") or examples["comma"]
        findings.refuse(
            f"Nothing settles whether the decimal mark is a point or a comma, as in {quoted(example)}. "
            "Set `reading.decimal` to `point` or `comma`."
        )
    elif unsure_commas:
        findings.note(f"The comma in {quoted(examples['1,234'])} was read as a thousands separator.")
    return "point"


def _has_comma(con: sql.Connection, table: Table, fields: list[Field]) -> bool:
    test = " OR ".join(f"contains({field.sql}, ',')" for field in fields)
    return table.may_hold_commas and bool(sql.scalar(con, f"SELECT bool_or({test}) FROM {table.relation}"))
