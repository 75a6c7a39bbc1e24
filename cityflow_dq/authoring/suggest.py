"""Suggest the few checks that a table's rows clearly support. Rows that break one are shown, never absorbed."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal
from itertools import combinations
from math import prod
from typing import Any

from cityflow_dq.checks.base import NUMERIC, as_percent
from cityflow_dq.checks.shape import type_name
from cityflow_dq.sql import Connection, column_types, ident, idents, literal, one_row, scalar

MAX_COLUMNS = 100  # that get suggestions of their own
_ENOUGH_ROWS = 20  # to say anything about a column's values, or about one day
_MAX_CODES = 20
_MAX_OUTLYING = 0.05  # a rule that more of the rows break is not one of theirs
_MAX_MISSING = 0.125
_KEY_PARTS = 14  # the columns that are tried together as a key
_KEY_WORDS = {"id", "key", "index", "uuid", "guid"}
_CODE_WORDS = {"id", "type", "code", "status", "flag", "kind", "category", "class", "level", "state"}
_LABEL_WORDS = {"no", "num", "nr", "number", "zip", "zipcode", "postcode", "phone", "sku", "version", "ts"}
_TIME_WORDS = {"year", "month", "week", "date", "day", "time", "datetime", "timestamp", "epoch", "at"}
_PROSE_WORDS = {"note", "notes", "comment", "comments", "description", "text", "message", "title", "email"}
_SIZE_WORDS = {"amount", "price", "cost", "total", "count", "quantity", "qty", "distance", "age", "weight"}
_SIGNED_WORDS = {"temp", "temperature", "alt", "altitude", "elevation", "delay", "change", "delta", "balance"}
_NAMED_BOUNDS = {
    **dict.fromkeys(("lat", "latitude"), (-90, 90)),
    **dict.fromkeys(("lon", "lng", "longitude"), (-180, 180)),
    **dict.fromkeys(("minute", "second"), (0, 59)),
    **dict.fromkeys(("percent", "percentage", "pct"), (0, 100)),
    "hour": (0, 23),
    "day": (1, 31),
    "month": (1, 12),
}
_CEILINGS = (1, 5, 10, 100, 360)  # the ends of common scales


@dataclass(frozen=True)
class Suggestion:
    name: str  # may hold any text, and repeat another
    settings: dict[str, Any]
    seen: str = ""  # what the rows showed


def words(name: str) -> list[str]:
    """Split a name into words without accents: `PULocationID` gives pu, location and id."""
    bare = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", bare)]


class Suggester:
    """Looks at a table that holds only the contract's columns."""

    def __init__(self, con: Connection, table: str, time_column: str | None) -> None:
        self.con, self.table, self.time_column = con, table, time_column
        self.types = {
            name: type_name(of) for name, of in list(column_types(con, table).items())[:MAX_COLUMNS]
        }
        self.total, *present = self._aggregates("count(*)", *(f"count({ident(name)})" for name in self.types))
        self.present = dict(zip(self.types, present, strict=True))

    def suggestions(self) -> Iterator[Suggestion]:
        key = self._single_key() or self._composite_key()
        yield from self._uniqueness(key)
        yield from self._completeness()
        for name, of in self.types.items():
            if self.present[name] >= _ENOUGH_ROWS:
                is_quantity = of in NUMERIC and (name not in key or _is_named(name, set(_NAMED_BOUNDS)))
                if found := self._codes(name) or (is_quantity and self._range(name)) or self._order(name):
                    yield found
        if self.time_column:
            yield Suggestion("volume", {"kind": "volume"}, "warns of an unusual day, once there are 28 days")

    def _aggregates(self, *aggregates: str) -> tuple[Any, ...]:
        return one_row(self.con, f"SELECT {', '.join(aggregates)} FROM {self.table}")

    def _count(self, condition: str) -> int:
        return int(self._aggregates(f"count(*) FILTER ({condition})")[0])

    def _copies(self, columns: tuple[str, ...]) -> int:
        return int(self.total - self._aggregates(f"count(DISTINCT hash({idents(columns)}))")[0])

    def _outliers(self, name: str, condition: str) -> str:
        """Say how many rows meet the condition, with their commonest values."""
        if not (count := self._count(condition)):
            return ""
        values = f"SELECT {ident(name)}::VARCHAR FROM {self.table} WHERE {condition} GROUP BY {ident(name)}"
        found = self.con.execute(f"{values} ORDER BY count(*) DESC, 1 LIMIT 5").fetchall()
        examples = ", ".join(value[:30] for (value,) in found)
        return f"outliers in {count:,} of {self.total:,} rows, which will warn: {examples}"

    def _uniqueness(self, key: tuple[str, ...]) -> Iterator[Suggestion]:
        if not key:
            if (copies := self._copies(tuple(self.types))) <= _MAX_OUTLYING * self.total:
                seen = f"{copies:,} rows repeat another, which will warn" if copies else ""
                yield Suggestion("no_duplicate_rows", {"kind": "no_duplicate_rows", "warn_above": 0}, seen)
            return
        columns = {"columns": list(key)} if key[1:] else {"column": key[0]}
        settings: dict[str, Any] = {"kind": "primary_key", **columns}
        if self.time_column and self.time_column not in key:
            settings["scope"] = "dataset"
        if copies := self._copies(key):
            seen = f"{copies:,} rows repeat a key, which will warn"
            yield Suggestion(f"{key[0]} is the key", settings | {"warn_above": 0}, seen)
        elif len(key) == 1 and _is_named(key[0], _KEY_WORDS):
            yield Suggestion(f"{key[0]} is the key", settings, "no value repeats; a repeat blocks")
        else:
            yield Suggestion(f"{' '.join(key)} is the key", settings | {"warn_above": 0}, "no value repeats")

    def _key_parts(self) -> list[str]:
        """List the columns that could be in a key: those without gaps that hold no prose and no amounts."""
        return [
            name
            for name, of in self.types.items()
            if self.present[name] == self.total > 1
            and of in ("integer", "text", "date", "timestamp")
            and not _is_named(name, _SIZE_WORDS | _PROSE_WORDS - {"email"})
            and (
                of != "text" or not self._count(f"{ident(name)} LIKE '% % % %' OR length({ident(name)}) > 64")
            )
        ]

    def _single_key(self) -> tuple[str, ...]:
        for name in sorted(self._key_parts(), key=lambda name: not _is_named(name, _KEY_WORDS)):
            is_first, is_id = name == next(iter(self.types)), _is_named(name, _KEY_WORDS)
            is_code = self.types[name] == "text" and (
                is_first or not self._count(f"contains({ident(name)}, ' ')")
            )
            is_label = (
                self.types[name] == "integer" and is_first and _is_named(name, _LABEL_WORDS | _CODE_WORDS)
            )
            # In a few rows anything may be unique by chance, so there only the first column counts.
            if (is_id or is_code or is_label) and (is_first or self.total >= _ENOUGH_ROWS):
                allowed = 0.02 * self.total if is_first and is_id else 0
                if self._copies((name,)) <= allowed:
                    return (name,)
        return ()

    def _composite_key(self) -> tuple[str, ...]:
        """Find two or three columns that never repeat together, though by chance they often would."""
        chances = {name: self._chance_of_a_match(name) for name in self._key_parts()[:_KEY_PARTS]}
        pairs_of_rows = self.total * (self.total - 1) / 2
        expected = {
            key: pairs_of_rows * prod(chances[name] for name in key)
            for size in (2, 3)
            for key in combinations([name for name, chance in chances.items() if chance < 1], size)
        }
        keys = sorted(
            (key for key in expected if expected[key] >= 5), key=lambda key: (len(key), -expected[key])
        )
        # As lists, since hundreds of count(DISTINCT) would each take megabytes.
        tests = "".join(f", list_unique(list(hash({idents(key)}))) = count(*)" for key in keys)
        _, *hold_at_first = one_row(self.con, f"SELECT count(*){tests} FROM (FROM {self.table} LIMIT 5000)")
        likely = [key for key, holds in zip(keys, hold_at_first, strict=True) if holds]
        return next((key for key in likely[:40] if not self._copies(key)), ())

    def _chance_of_a_match(self, name: str) -> float:
        counts = f"SELECT count(*)::DOUBLE AS n FROM {self.table} GROUP BY {ident(name)}"
        return float(scalar(self.con, f"SELECT sum(n * (n - 1)) / (sum(n) * (sum(n) - 1)) FROM ({counts})"))

    def _completeness(self) -> Iterator[Suggestion]:
        names = [name for name in self.types if name != self.time_column]
        if complete := [name for name in names if self.present[name] == self.total]:
            settings = {"kind": "not_null", "columns": complete, "warn_above": 0}
            yield Suggestion("required_values", settings, "these columns have no gaps")
        day = f"{ident(self.time_column)}::DATE" if self.time_column else "NULL::DATE"
        for name in names:
            if not 0 < (share := 1 - self.present[name] / self.total) <= _MAX_MISSING:
                continue
            days = f"""SELECT 1 - count({ident(name)}) / count(*) AS share FROM {self.table}
                GROUP BY {day} HAVING count(*) >= {_ENOUGH_ROWS}"""
            worst = max(share, scalar(self.con, f"SELECT max(share) FROM ({days})") or 0)
            if worst <= _MAX_MISSING:
                tolerance = as_percent(_rounded_up(worst * 1.2, worst))
                yield Suggestion(
                    f"{name} is present", {"kind": "not_null", "column": name, "warn_above": tolerance}
                )

    def _codes(self, name: str) -> Suggestion | None:
        """Suggest the accepted values of a column of a few short codes. One that is seen only once is not."""
        named, column = set(words(name)), ident(name)
        is_code = self.types[name] == "text" or (self.types[name] == "integer" and named & _CODE_WORDS)
        if not is_code or named & (_PROSE_WORDS | _TIME_WORDS):
            return None
        query = (
            f"SELECT {column}, count(*) FROM {self.table} WHERE {column} IS NOT NULL GROUP BY 1 ORDER BY 1"
        )
        counts = dict(self.con.execute(f"{query} LIMIT {_MAX_CODES + 1}").fetchall())
        values, present = [value for value, rows in counts.items() if rows > 1], self.present[name]
        # The share of values seen once estimates how often a new one will turn up.
        is_settled = present >= 10 * len(counts) and len(counts) - len(values) <= present * 0.02
        is_prose = any(len(str(value)) > 30 or str(value).count(" ") > 2 for value in counts)
        if is_prose or not (is_settled and len(values) > 1 and len(counts) <= _MAX_CODES):
            return None
        settings = {"kind": "accepted_values", "column": name, "values": values, "warn_above": 0}
        return Suggestion(
            f"known {name}", settings, self._outliers(name, f"{column} NOT IN {literal(values)}")
        )

    def _range(self, name: str) -> Suggestion | None:
        """Suggest the bounds that the column's name implies, or else those that its values show."""
        low, high = self._named_bounds(name) or self._seen_bounds(name)
        bounds = {key: bound for key, bound in (("min", low), ("max", high)) if bound is not None}
        if not bounds:
            return None
        outside = f"{ident(name)} < {literal(low)} OR {ident(name)} > {literal(high)}"
        title = f"{name} is not negative" if bounds == {"min": 0} else f"{name} in range"
        return Suggestion(
            title, {"kind": "range", "column": name, **bounds, "warn_above": 0}, self._outliers(name, outside)
        )

    def _named_bounds(self, name: str) -> tuple[int, int] | None:
        named = words(name)
        if "per" in named or not (bounds := _NAMED_BOUNDS.get("".join(named[-1:]))):
            return None
        outside = self._count(f"{ident(name)} NOT BETWEEN {bounds[0]} AND {bounds[1]}")
        return bounds if outside <= _MAX_OUTLYING * self.present[name] else None

    def _seen_bounds(self, name: str) -> tuple[float | None, float | None]:
        is_id = "".join(words(name)).endswith("id") and self.types[name] == "integer"
        if is_id or _is_named(name, _KEY_WORDS | _CODE_WORDS | _LABEL_WORDS | _TIME_WORDS):
            return None, None
        value, present = f"{ident(name)}::DOUBLE", self.present[name]
        highest, distinct, negative, negative_values = self._aggregates(
            f"max({value})",
            f"count(DISTINCT {value})",
            f"count(*) FILTER ({value} < 0)",
            f"count(DISTINCT {value}) FILTER ({value} < 0)",
        )
        if distinct < 2 or not self._count(f"abs({value}) < 1e9"):  # such as seconds since 1970
            return None, None
        # Many different negative values are a quantity's own, unless it is a size or they are very rare.
        is_exception = negative_values <= 3 or _is_named(name, _SIZE_WORDS)
        is_signed = negative > present * (_MAX_OUTLYING if is_exception else 0.005)
        low = self._bound_before_outliers(f"-{value}")
        low = None if low is None else -low
        if not (is_signed or _SIGNED_WORDS & set(words(name))):
            low = max(low or 0, 0)
        is_scale = highest in _CEILINGS and distinct - negative_values >= 5
        is_ceiling = is_scale and self._count(f"{value} = {highest}") >= max(5, present / 100)
        return low, int(highest) if is_ceiling else self._bound_before_outliers(value)

    def _bound_before_outliers(self, value: str) -> float | None:
        """Find a bound in the gap between the values' bulk and a few that lie far above it, if there is one."""
        (quantiles,) = self._aggregates(f"quantile_disc({value}, [0.05, 0.5, 0.95]) FILTER ({value} != 0)")
        low, middle, high = quantiles
        if not 0 < high - low < 1e100:
            return None
        distinct = f"SELECT DISTINCT {value} - {literal(middle)} AS reach FROM {self.table}"
        steps = f"SELECT reach, lag(reach) OVER (ORDER BY reach) AS before FROM ({distinct})"
        is_gap = f"reach > {literal(high - middle + 5 * (high - low))} AND reach / 4 > before"
        if (reach := scalar(self.con, f"SELECT min(before) FROM ({steps}) WHERE {is_gap}")) is None:
            return None
        reach = max(reach, (high - low) / 2)
        bound = _rounded_up(middle + 2 * reach, reach)
        return int(bound) if bound == int(bound) else float(bound)

    def _order(self, name: str) -> Suggestion | None:
        start = self.time_column
        if not start or name == start or self.types[name] != self.types.get(start):
            return None
        earlier = f"{ident(name)} < {ident(start)}"
        if self._count(earlier) > 0.01 * self.total:
            return None
        settings = {"kind": "compare", "column": name, "op": ">=", "other": start, "warn_above": 0}
        return Suggestion(f"{name} in order", settings, self._outliers(name, earlier))


def _is_named(name: str, last_words: set[str]) -> bool:
    return bool(last_words & set(words(name)[-1:]))


def _rounded_up(value: float, scale: float) -> Decimal:
    """Round up at the place of the first digit of `scale`."""
    place = Decimal(1).scaleb(Decimal(f"{scale:.12g}").adjusted())
    return (Decimal(f"{value:.15g}") / place).to_integral_value(ROUND_CEILING) * place
