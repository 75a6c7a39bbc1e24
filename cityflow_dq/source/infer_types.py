"""Find the narrowest type that holds every value of a column unchanged."""

import re
from dataclasses import dataclass
from typing import Any

from cityflow_dq import sql
from cityflow_dq.checks.shape import DUCKDB_TYPES, MAX_DECIMAL_DIGITS, decimal_digits, type_name
from cityflow_dq.contract.columns import Column
from cityflow_dq.source.reader import numbers, values
from cityflow_dq.source.reader.table import TEXT, Field, Table, shown
from cityflow_dq.source.reader.times import ORDERS
from cityflow_dq.source.reader.values import Conventions

FileColumn = tuple[Table, Field]  # a column in one file

_PLACEHOLDERS = ("-", "--", "?", ".", "#N/A", "n.a.")  # null only if the contract says so
_ALWAYS_NULL = ("NA", "NULL", "null", "NaN", "nan", "\\N")  # unlike N/A and None, which may be answers
_TIME_FORMATS = ("%d%b%Y", "%d/%b/%Y:%H:%M:%S %z", "%a, %d %b %Y %H:%M:%S %Z", "%a %b %d %H:%M:%S %z %Y")
_TIME_NAME = re.compile(
    r"(?:^|[\W_])(?:at|ts|time|timestamp|date|datetime|day|dt|epoch|created|updated)(?:$|[\W_])"
)
_TIMES_AS_INTEGERS = (  # with the range, of about 2001 to 2065, in which each is likely
    (Column(type="timestamp", format="epoch_s"), 1e9, 3e9),
    (Column(type="timestamp", format="epoch_ms"), 1e12, 3e12),
    (Column(type="timestamp", format="epoch_us"), 1e15, 3e15),
    (Column(type="date", format="%Y%m%d"), 19000101, 21001231),
)
_MAYBE_NUMBER = r"[^\pL]*\d[^\pL]*([eE][-+]?\d+)?"  # digits, and no letter but an exponent's
_MAYBE_TIME = r".*\d.*[^\d].*\d.*"  # digits in two groups or more
_MONTH_NAME = "(?i).*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*"
_REMARK_SHARE = 0.9  # with this share of numbers or times, a text column is worth a remark


@dataclass(frozen=True)
class _Texts:
    """A column's distinct values, as text."""

    table: str  # a temporary table of each `text`, and the number of `times` that it occurs
    tokens: set[str]  # those that may stand for null
    is_typed_text: bool  # the file itself says that they are text
    delimiter: str


class TypeFinder:
    """Finds the columns' types, and the `reading` keys that those rely on."""

    def __init__(self, con: sql.Connection, stored: dict[str, list[FileColumn]]) -> None:
        self.con, self.stored = con, stored
        self.keys: dict[str, Any] = {}
        self.guesses: dict[str, str] = {}
        self.remarks: list[str] = []
        self.placeholders = set(_PLACEHOLDERS)

    def columns(self) -> dict[str, Column]:
        found = {name: self._stored_type(name, places) for name, places in self.stored.items()}
        untyped = [name for name, of in found.items() if of == "text"]
        texts = {name: self._distinct(number, self.stored[name]) for number, name in enumerate(untyped)}
        typed = self._types_of_text(texts)
        in_text = {token for name, each in texts.items() if name not in typed for token in each.tokens}
        if in_text & self.placeholders:  # there it may be a value, and one list of nulls serves every column
            self.placeholders -= in_text
            typed = self._types_of_text(texts)
        self._find_nulls(texts, typed)
        return {
            name: typed.get(name)
            or (self._text_column(name, texts[name]) if of == "text" else Column(type=of))
            for name, of in found.items()
        }

    def _stored_type(self, name: str, places: list[FileColumn]) -> str:
        """Give the type that the files store a column in. Text means that its values must decide."""
        types = {each.type for _, each in places} - {values.UNTYPED}
        for table, each in places:
            is_binary = f"SELECT count(try(decode({each.sql}))) < count({each.sql}) FROM {table.relation}"
            if each.type == "BLOB" and sql.scalar(self.con, is_binary):
                return "binary"
            cut = f"count(DISTINCT epoch_ns({each.sql}) // 1000) < count(DISTINCT {each.sql})"
            if each.type.endswith("_NS") and sql.scalar(self.con, f"SELECT {cut} FROM {table.relation}"):
                return "text"  # since times that differ only in nanoseconds would merge
        if digits := list(filter(None, map(decimal_digits, types))):
            scale = max(places for _, places in digits)
            precision = scale + max(in_all - places for in_all, places in digits)
            fits = len(digits) == len(types) and precision <= MAX_DECIMAL_DIGITS
            return f"decimal({precision},{scale})" if fits else "text"
        kinds = {type_name(of) for of in types}
        if kinds == {"integer"} and types & set(values.WIDE_INTEGERS):
            return f"decimal({20 if 'UBIGINT' in types else MAX_DECIMAL_DIGITS},0)"
        has_decimals = any("DECIMAL" in of for of in types)  # in a list
        if len(kinds) == 1 and kinds <= DUCKDB_TYPES.keys() - {"binary"} and not has_decimals:
            return kinds.pop()
        is_nested = any(of.endswith(("]", ")")) and not of.startswith("ENUM") for of in types)
        return "json" if is_nested else "text"

    def _distinct(self, number: int, places: list[FileColumn]) -> _Texts:
        def text(each: Field) -> str:
            return f"decode({each.sql})" if each.type == "BLOB" else f"{each.sql}::VARCHAR"

        name = f"{sql.INTERNAL_PREFIX}distinct_{number}"
        selects = sql.union_by_name(
            f"SELECT {table.if_whole(text(each))} AS text FROM {table.relation}" for table, each in places
        )
        self.con.execute(
            f"CREATE OR REPLACE TEMP TABLE {name} AS SELECT text, count(*) AS times FROM ({selects}) "
            "WHERE text IS NOT NULL GROUP BY 1"
        )
        is_token = f"NOT {values.has_value('text')} OR trim(text) IN {_PLACEHOLDERS}"
        tokens = self.con.execute(f"SELECT DISTINCT trim(text) FROM {name} WHERE {is_token}").fetchall()
        is_typed_text = all(
            not t.is_copy and not f.is_from_path and f.type in (TEXT, "BLOB") for t, f in places
        )
        return _Texts(name, {token for (token,) in tokens if token}, is_typed_text, places[0][0].delimiter)

    def _non_null(self, texts: _Texts) -> str:
        """Give the FROM and WHERE clauses for the texts that do not stand for null."""
        placeholders = sql.literal(["", *self.placeholders])
        return f"FROM {texts.table} WHERE {values.has_value('text')} AND trim(text) NOT IN {placeholders}"

    def _all_match(self, texts: _Texts, pattern: str) -> bool:
        test = f"bool_and(regexp_full_match(trim(text), {sql.literal(pattern)}))"
        return bool(sql.scalar(self.con, f"SELECT {test} {self._non_null(texts)}"))

    def _any_match(self, texts: _Texts, pattern: str) -> bool:
        test = f"bool_or(regexp_full_match(trim(text), {sql.literal(pattern)}))"
        return bool(sql.scalar(self.con, f"SELECT {test} {self._non_null(texts)}"))

    def _all_convert(self, texts: _Texts, column: Column, conventions: Conventions | None = None) -> bool:
        value = values.from_text("text", column, conventions or Conventions())
        unreadable = f"SELECT 1 {self._non_null(texts)} AND ({value.value}) IS NULL LIMIT 1"
        return not self.con.execute(unreadable).fetchall()

    def _types_of_text(self, texts: dict[str, _Texts]) -> dict[str, Column]:
        self.keys, self.guesses = {}, {}
        written = {name: each for name, each in texts.items() if not each.is_typed_text}
        typed = self._number_columns(
            {name: each for name, each in written.items() if self._all_match(each, _MAYBE_NUMBER)}
        )
        untyped = {name: each for name, each in texts.items() if name not in typed}
        typed |= self._time_columns(
            {name: each for name, each in untyped.items() if self._all_match(each, _MAYBE_TIME)}
        )
        for name, each in written.items():
            if name not in typed and (column := self._boolean_or_nested(each)):
                typed[name] = column
        return typed

    def _boolean_or_nested(self, texts: _Texts) -> Column | None:
        if self._all_match(texts, "(?i)true|false"):  # Y and N, or T and F, may as well be codes
            return Column(type="boolean")
        if not self._all_match(texts, r"(?s)\[.*\]|\{.*\}"):
            return None
        types = ["integer_list", "number_list", "text_list", "json"]
        if self._any_match(texts, r"(?s)\{.*|\[\s*[\[{].*"):  # an object, or a list of objects or lists
            types = ["json"]
        elif self._any_match(texts, r"(?s).*[\"'].*|.*\b0\d.*"):  # quotes, or a leading zero
            types = ["text_list", "json"]
        return next((Column(type=of) for of in types if self._all_convert(texts, Column(type=of))), None)

    def _number_columns(self, texts: dict[str, _Texts]) -> dict[str, Column]:
        """Type the columns that are numbers, under the decimal mark that reads the most of them."""
        number = Column(type="number")
        points = [name for name, each in texts.items() if self._all_convert(each, number)]
        marked = {name for name, each in texts.items() if self._any_match(each, ".*,.*")}
        has_semicolons = any(each.delimiter == ";" for each in texts.values())
        names, mark = points, Conventions()
        if marked or has_semicolons:
            commas = [
                name for name, each in texts.items() if self._all_convert(each, number, Conventions("comma"))
            ]
            wins_tie = len(commas) == len(points) and has_semicolons and marked & set(commas)
            if len(commas) > len(points) or wins_tie:
                names, mark = commas, Conventions("comma")
            if any(self._any_match(texts[name], ".*[.,].*" if has_semicolons else ".*,.*") for name in names):
                self.keys["decimal"] = mark.decimal
                if commas == points:
                    self.guesses["decimal"] = f"or {'comma' if mark.decimal == 'point' else 'point'}"
        found = {name: self._number_column(name, texts[name], mark) for name in names}
        return {name: column for name, column in found.items() if column}

    def _number_column(self, name: str, texts: _Texts, conventions: Conventions) -> Column | None:
        """Choose a numeric type. Give None for codes: those with a leading zero or plus, or that would merge."""
        if self._any_match(texts, r"-?0\d.*|\+[\d ]{7,}|\d+[eE]\d+|-?\d{20,}"):
            return None
        signs = (
            f"SELECT count(DISTINCT nullif(regexp_extract(text, '\\p{{Sc}}'), '')) {self._non_null(texts)}"
        )
        if sql.scalar(self.con, signs) > 1:
            self.remarks.append(f"{shown(name)} is text, since it has more than one currency.")
            return None
        plain = f"SELECT DISTINCT {numbers.plain_number('text', conventions.decimal)} AS plain {self._non_null(texts)}"
        merges, loses, places, low, high = sql.one_row(
            self.con,
            rf"""SELECT count(fraction) > count(DISTINCT fraction),
                bool_or({numbers.loses_digits("plain", "value")}),
                max(len(regexp_extract(plain, '\.(\d*)', 1))), min(value), max(value)
            FROM (SELECT plain, TRY_CAST(plain AS DOUBLE) AS value,
                if(len(plain) <= 15 AND value <> trunc(value), value, NULL) AS fraction FROM ({plain}))""",
        )
        if merges:
            self.remarks.append(
                f"{shown(name)} is text, since as numbers some of its values would become one."
            )
            return None
        if places < 2 and self._all_convert(texts, Column(type="integer"), conventions):
            words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
            for column, least, most in _TIMES_AS_INTEGERS if _TIME_NAME.search(words) else ():
                if least <= low and high <= most and self._all_convert(texts, column):
                    return column
            return Column(type="integer")
        if not loses and (places or high < 2**63 or self._any_match(texts, ".*[eE].*")):
            return Column(type="number")
        exact = Column(type=f"decimal({MAX_DECIMAL_DIGITS},{min(places, MAX_DECIMAL_DIGITS)})")
        return exact if places and self._all_convert(texts, exact, conventions) else None

    def _time_columns(self, texts: dict[str, _Texts]) -> dict[str, Column]:
        """Type the columns that are times, under the order of day and month that reads the most of them."""
        stamp = Column(type="timestamp")
        year_last = [each for each in texts.values() if self._any_match(each, r"\d\d?[-/.]\d\d?[-/.]\d\d.*")]
        # If both orders read every date, slashes suggest the month first, and other marks the day.
        orders = ORDERS if any(self._any_match(each, ".*/.*") for each in year_last) else ORDERS[::-1]
        read = {}
        for order in orders if year_last else orders[:1]:
            conventions = Conventions(date_order=order)
            read[order] = [
                name for name, each in texts.items() if self._all_convert(each, stamp, conventions)
            ]
        order = max(read, key=lambda order: len(read[order]))
        names = [
            name
            for name in read[order]
            if not self._all_match(texts[name], r"\d\d?\.\d\d?\.\d\d") or _TIME_NAME.search(name.lower())
        ]
        if any(texts[name] in year_last for name in names):
            self.keys["date_order"] = order
            if read[orders[0]] == read[orders[1]]:
                self.guesses["date_order"] = f"or {orders[1]}"
        names = [name for name in names if not self._differs_in_nanoseconds(name, texts[name])]
        typed = {
            name: stamp if self._any_match(texts[name], ".*:.*") else Column(type="date") for name in names
        }
        for name, each in texts.items():
            if (
                name not in typed
                and self._all_match(each, r".*\d{4}.*")
                and self._all_match(each, _MONTH_NAME)
            ):
                options = (Column(type="timestamp" if "%H" in f else "date", format=f) for f in _TIME_FORMATS)
                if column := next((column for column in options if self._all_convert(each, column)), None):
                    typed[name] = column
        return typed

    def _differs_in_nanoseconds(self, name: str, texts: _Texts) -> bool:
        fine = rf"{self._non_null(texts)} AND regexp_matches(text, '\.\d{{7}}')"
        cut = r"regexp_replace(text, '(\.\d{6})\d+', '\1')"
        if merges := sql.scalar(self.con, f"SELECT count(*) > count(DISTINCT {cut}) {fine}"):
            self.remarks.append(f"{shown(name)} is text, since a timestamp keeps only microseconds.")
        return bool(merges)

    def _find_nulls(self, texts: dict[str, _Texts], typed: dict[str, Column]) -> None:
        """Set `reading.nulls` to the tokens that mean null. NA is not one if it occurs among two-letter codes."""
        beside_values = {token for name in typed for token in texts[name].tokens}
        nulls, codes = beside_values & self.placeholders, set()
        for name, each in texts.items():
            if name not in typed and not each.is_typed_text:
                nulls |= (each.tokens - set(_PLACEHOLDERS)) & {*_ALWAYS_NULL, *beside_values}
                codes |= {"NA"} if "NA" in each.tokens and self._all_match(each, "[A-Z]{2}") else set()
        if nulls := nulls - codes:
            self.keys["nulls"] = sorted(nulls)

    def _text_column(self, name: str, texts: _Texts) -> Column:
        """Make a text column. Remark on it if only a few values keep it from being numbers or times."""
        looks = r"regexp_full_match(trim(text), '-?[1-9][\d.,]*|0(\.\d+)?|\d{4}-\d\d-\d\d.*')"
        share, odd = sql.one_row(
            self.con,
            f"SELECT sum(times) FILTER ({looks}) / sum(times), sum(times) FILTER (NOT {looks}) {self._non_null(texts)}",
        )
        if odd and (share or 0) >= _REMARK_SHARE and not texts.is_typed_text:
            self.remarks.append(
                f"{shown(name)} is text, since {odd:,} of its values are not numbers or times."
            )
        merges = f"SELECT count(*) > count(DISTINCT trim(text)) FROM {texts.table} WHERE trim(text) <> ''"
        return Column(type="text", trim=not sql.scalar(self.con, merges))
