"""Suggest the rules that a sample clearly supports, and that should still hold on later rows.

What moves with seasons or growth, such as volumes, usual ranges and shares of nulls, is left to the monitors.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Decimal
from itertools import combinations, permutations, zip_longest
from math import prod
from typing import Any

from cityflow_dq.authoring.partitioning import Partitioning
from cityflow_dq.authoring.sample import ENOUGH_ROWS, Sample, ends_in, has_word, words
from cityflow_dq.authoring.tables import Table
from cityflow_dq.checks.base import NUMERIC, as_percent, bounds_sql
from cityflow_dq.sql import ident, idents, literal, one_row, scalar

MAX_COLUMNS = 100  # later columns get no rules, which keeps a draft readable
_MAX_COMBINED = 14  # the columns that are tried together, as a key or in pairs; the cost grows quickly
_HEADROOM = 3  # a tolerance is this many times the share of failing rows in the worst partition
_MAX_TOLERANCE = 0.1  # a rule that needs a larger tolerance does not hold for this table
_CHANCE_ROWS = 3  # this few failing rows may be chance
_MAX_CODES = 12  # a longer list of values is likely to grow
_MIN_CODE_SHARE = 0.005  # a rarer value suggests that there are others, not yet seen
_MIN_CHANCE_REPEATS = 12  # columns count as a key only if, by chance, they would have repeated this often
_MIN_TIES = 0.005  # a column must equal another in this share of rows to be taken as its limit
_KEY_TRIAL_ROWS, _MAX_KEYS_TRIED = 5000, 40  # the first rows rule out most keys, and few are tried on all


def _set(text: str) -> set[str]:
    return set(text.split())


_KEY_WORDS = _set("id key index uuid guid")
_CODE_WORDS = _set("type code status flag kind category class level method mode")
_LABEL_WORDS = _set("no num nr number zip zipcode postcode phone sku version ts")
_TIME_WORDS = _set("year quarter season month week weekday date day hour time datetime timestamp epoch at")
_PROSE_WORDS = _set("note notes comment comments description text message title")
_GROWING_WORDS = _set("id name country city station store shop symbol ticker product brand model version")
_SIZE_WORDS = _set("amount price cost fee total count quantity qty volume distance duration age weight")
_SIGNED_WORDS = _set("temp temperature altitude elevation delay change delta diff balance net profit growth")
_LOW_WORDS, _HIGH_WORDS = _set("low min minimum lower"), _set("high max maximum upper")
_NAMED_BOUNDS = {
    **dict.fromkeys(("lat", "latitude"), (-90, 90)),
    **dict.fromkeys(("lon", "lng", "longitude"), (-180, 180)),
    **dict.fromkeys(("minute", "second"), (0, 59)),
    **dict.fromkeys(("percent", "percentage", "pct"), (0, 100)),
    "hour": (0, 23),
    "month": (1, 12),
}


@dataclass(frozen=True)
class Suggestion:
    name: str  # may hold any text, and repeat another
    settings: dict[str, Any]
    seen: str = ""  # what the rows showed, without their values


class Suggester:
    """Proposes rules, and tries each on the later half of the sample."""

    def __init__(self, sample: Sample, partitioning: Partitioning, draft: Table, is_whole: bool) -> None:
        self.draft, self.is_whole = draft, is_whole
        self.sample, self.time_column = sample, partitioning.time_column
        self.types = dict(list(sample.types.items())[:MAX_COLUMNS])
        # A table without partitions is split in the order of its rows.
        position = partitioning.key_sql if self.time_column else "rowid"
        (middle,) = sample.aggregate(f"quantile_disc(DISTINCT {position}, 0.5)")
        self.is_later = f"{position} > {literal(middle)}"
        self.partition = position if self.time_column else self.is_later

    def suggestions(self) -> Iterator[Suggestion]:
        """List the rules that the draft does not have yet."""
        declared = [each["columns"] for each in self.draft.checks.values() if each["kind"] == "primary_key"]
        key = tuple(declared[0]) if declared else self._likely_key()
        found = [None if declared else self._uniqueness(key), self._required_values()]
        filled = [name for name in self.types if self.sample.present[name] >= ENOUGH_ROWS]
        # A part of a key names things such as shops, of which there may be more tomorrow.
        found += [(None if name in key else self._codes(name)) or self._range(name) for name in filled]
        found += self._ordered_times(filled)
        found += self._ordered_numbers(filled)
        return filter(None, found)

    def _with_tolerance(self, rule: Suggestion, holds: str) -> Suggestion | None:
        """Give a rule the tolerance that the sample needs, or drop it if the later half breaks it more often."""
        broken = f"count(*) FILTER (NOT ({holds}))"
        partitions = self.sample.con.execute(
            f"""SELECT {self.is_later}, {broken}, {broken} / count({holds})
                FROM {self.sample.table} GROUP BY 1, {self.partition} HAVING {broken} > 0"""
        ).fetchall()
        if not partitions:
            return replace(rule, settings=rule.settings | {"warn_above": 0})
        at_first = _HEADROOM * max((share for is_later, _, share in partitions if not is_later), default=0)
        tolerance = _HEADROOM * max(share for _, _, share in partitions)
        gets_worse = any(share > at_first and failing > _CHANCE_ROWS for _, failing, share in partitions)
        if gets_worse or tolerance > _MAX_TOLERANCE:
            return None
        failing = sum(failing for _, failing, _ in partitions)
        settings = rule.settings | {"warn_above": as_percent(_rounded_up(tolerance))}
        seen = f"broken by {failing:,} of the sample's {self.sample.rows:,} rows; if they are faults, lower the limit"
        return Suggestion(rule.name, settings, seen)

    def _uniqueness(self, key: tuple[str, ...]) -> Suggestion | None:
        if not key:
            if not self.is_whole or self.sample.copies(self.sample.types):
                return None
            return Suggestion("no_duplicate_rows", {"kind": "no_duplicate_rows", "warn_above": 0})
        settings: dict[str, Any] = {"kind": "primary_key", "columns": list(key)}
        rule = Suggestion(f"{' '.join(key)} is the key", settings)
        if self.sample.copies(key):
            firsts = f"SELECT min(rowid) FROM {self.sample.table} GROUP BY {idents(key)}"
            return self._with_tolerance(rule, f"rowid IN ({firsts})")
        if self.is_whole and len(key) == 1 and ends_in(key[0], _KEY_WORDS):
            return replace(rule, seen="no value repeats; a repeat blocks")
        return Suggestion(rule.name, settings | {"warn_above": 0}, "no value repeats")

    def _likely_key(self) -> tuple[str, ...]:
        """Look for a key among the columns without gaps that hold no prose and no amounts."""
        parts = [
            name
            for name, of in self.types.items()
            if self.sample.present[name] == self.sample.rows > 1
            and of in ("integer", "text", "date", "timestamp")
            and not ends_in(name, _SIZE_WORDS | _PROSE_WORDS)
            # A day of the month looks like part of a key until the next month.
            and not (self.time_column and of == "integer" and ends_in(name, _TIME_WORDS))
            and not (of == "text" and self.sample.count(f"{ident(name)} LIKE '% % % % %'"))
        ]
        # A partial sample holds few of a table's repeats, so it would suggest false keys of several columns.
        return self._single_key(parts) or (
            self._composite_key(parts[:_MAX_COMBINED]) if self.is_whole else ()
        )

    def _single_key(self, parts: list[str]) -> tuple[str, ...]:
        for name in sorted(parts, key=lambda name: not ends_in(name, _KEY_WORDS)):
            is_first, is_id, of = name == next(iter(self.types)), ends_in(name, _KEY_WORDS), self.types[name]
            is_code = of == "text" and (is_first or not self.sample.count(f"contains({ident(name)}, ' ')"))
            is_label = of == "integer" and is_first and ends_in(name, _LABEL_WORDS | _CODE_WORDS)
            # In a small sample any column may be unique by chance, so only the first one is trusted.
            if (is_id or is_code or is_label) and (is_first or self.sample.rows >= ENOUGH_ROWS):
                allowed = _MAX_TOLERANCE / _HEADROOM * self.sample.rows if is_first and is_id else 0
                if self.sample.copies([name]) <= allowed:
                    return (name,)
        return ()

    def _composite_key(self, parts: list[str]) -> tuple[str, ...]:
        """Find two or three columns that never repeat together, though by chance they often would."""
        chances = {name: self._chance_of_a_match(name) for name in parts}
        pairs_of_rows = self.sample.rows * (self.sample.rows - 1) / 2
        repeats = {
            key: pairs_of_rows * prod(chances[name] for name in key)
            for size in (2, 3)
            for key in combinations([name for name in parts if chances[name] < 1], size)
        }
        keys = [key for key in repeats if repeats[key] >= _MIN_CHANCE_REPEATS]
        keys.sort(key=lambda key: (len(key), -repeats[key]))
        # Lists are used because each count(DISTINCT) would take megabytes.
        tests = "".join(f", list_unique(list(hash({idents(key)}))) = count(*)" for key in keys)
        first_rows = f"(FROM {self.sample.table} LIMIT {_KEY_TRIAL_ROWS})"
        _, *hold_at_first = one_row(self.sample.con, f"SELECT count(*){tests} FROM {first_rows}")
        likely = [key for key, holds in zip(keys, hold_at_first, strict=True) if holds]
        return next((key for key in likely[:_MAX_KEYS_TRIED] if not self.sample.copies(key)), ())

    def _chance_of_a_match(self, name: str) -> float:
        counts = f"SELECT count(*)::DOUBLE AS n FROM {self.sample.table} GROUP BY {ident(name)}"
        chance = f"SELECT sum(n * (n - 1)) / (sum(n) * (sum(n) - 1)) FROM ({counts})"
        return float(scalar(self.sample.con, chance))

    def _required_values(self) -> Suggestion | None:
        """Require the columns without gaps, except free text, and measurements if any of them has gaps."""
        complete = [name for name in self.types if self.sample.present[name] == self.sample.rows]
        measures = {name for name in self.types if self._is_measure(name)}
        already = {name for name, column in self.draft.columns.items() if column.get("nullable") is False}
        optional = {self.time_column, *already, *(measures if measures - set(complete) else ())}
        required = [name for name in complete if name not in optional and not ends_in(name, _PROSE_WORDS)]
        settings = {"kind": "not_null", "columns": required, "warn_above": 0}
        return Suggestion("required_values", settings, "these columns have no gaps") if required else None

    def _is_measure(self, name: str) -> bool:
        is_id = self.types[name] == "integer" and name.lower().endswith("id")
        is_label = is_id or ends_in(name, _KEY_WORDS | _CODE_WORDS | _LABEL_WORDS | _TIME_WORDS)
        return self.types[name] in NUMERIC and (not is_label or has_word(name, {"per"}))

    def _codes(self, name: str) -> Suggestion | None:
        """Suggest a column's accepted values, if they are a few codes that are common in both halves of the sample."""
        column, is_named_as_code = ident(name), has_word(name, _CODE_WORDS)
        is_code = self.types[name] == "text" or (self.types[name] == "integer" and is_named_as_code)
        may_grow = has_word(name, _PROSE_WORDS | _TIME_WORDS | _GROWING_WORDS) and not is_named_as_code
        if not is_code or may_grow or name in self.sample.personal:
            return None
        least = max(2 * _CHANCE_ROWS, _MIN_CODE_SHARE * self.sample.present[name])
        is_settled = f"count(*) >= {least} AND count(DISTINCT {self.is_later}) = 2"
        settled = dict(
            self.sample.con.execute(
                f"""SELECT {column}, {is_settled} FROM {self.sample.table} WHERE {column} IS NOT NULL
                    GROUP BY 1 ORDER BY 1 LIMIT {_MAX_CODES + 1}"""
            ).fetchall()
        )
        # Words such as "Ann Lee" or "Ann" may be names, unless the column says that they are codes.
        code = r"[^@]{1,30}" if is_named_as_code else r"(?![A-Z][a-z]+$)[^@\s]{1,30}"
        are_codes = all(re.fullmatch(code, str(value)) for value in settled)
        if not (1 < len(settled) <= _MAX_CODES and are_codes and all(settled.values())):
            return None
        settings = {"kind": "accepted_values", "column": name, "values": list(settled), "warn_above": 0}
        return Suggestion(f"known {name}", settings)

    def _range(self, name: str) -> Suggestion | None:
        """Suggest the bounds that a column's name implies, a floor of zero, or a bound below wild values."""
        if self.types[name] not in NUMERIC or name in self.sample.personal:
            return None
        low: float | None
        high: float | None
        if ends_in(name, _NAMED_BOUNDS) and not has_word(name, {"per", *_SIGNED_WORDS}):
            low, high = _NAMED_BOUNDS[words(name)[-1]]
        elif self._is_measure(name):
            low = 0 if self._stops_at_zero(name) else None
            high = None if self.time_column else self._bound_below_outliers(name)
        else:
            return None
        if not (bounds := {key: at for key, at in (("min", low), ("max", high)) if at is not None}):
            return None
        title = f"{name} is not negative" if bounds == {"min": 0} else f"{name} in range"
        rule = Suggestion(title, {"kind": "range", "column": name, **bounds})
        return self._with_tolerance(rule, bounds_sql(ident(name), low, high))

    def _stops_at_zero(self, name: str) -> bool:
        """Tell whether a column cannot be negative. Positive values do not prove it, as summer temperatures show."""
        if has_word(name, _SIGNED_WORDS):
            return False
        zeros, negative = (self.sample.count(f"{ident(name)} {op} 0") for op in "=<")
        piles_up_at_zero = not negative and zeros >= max(ENOUGH_ROWS, 0.01 * self.sample.present[name])
        return has_word(name, _SIZE_WORDS) or piles_up_at_zero

    def _bound_below_outliers(self, name: str) -> float | None:
        """Find a bound in the gap between most values and a few far above them, such as 999 for "unknown"."""
        value = f"{ident(name)}::DOUBLE"
        ((low, high),) = self.sample.aggregate(f"quantile_disc({value}, [0.05, 0.95])")
        if not 0 < high - low < 1e100:
            return None
        far = literal(high + 10 * (high - low))
        usual, wild = self.sample.aggregate(
            f"max({value}) FILTER ({value} <= {far})", f"min({value}) FILTER ({value} > {far})"
        )
        bound = _rounded_up(abs(usual) + high - low)
        if wild is None or wild < 2 * bound:
            return None
        return int(bound) if bound >= 1 else float(bound)

    def _ordered_times(self, names: list[str]) -> Iterator[Suggestion | None]:
        """Suggest that other times follow the partition's time, or the table's first."""
        times = [name for name in names if self.types[name] in ("date", "timestamp")]
        times = [name for name in times if name not in self.sample.personal]
        for start, end in permutations(times[:_MAX_COMBINED], 2):
            if start == (self.time_column or times[0]) and self.types[start] == self.types[end]:
                yield self._at_least(end, start)

    def _ordered_numbers(self, names: list[str]) -> Iterator[Suggestion | None]:
        """Suggest that one number never exceeds another, if the two are often equal or their names say so."""
        measures = [name for name in names if self._is_measure(name)][:_MAX_COMBINED]
        if not (pairs := list(permutations(measures, 2))):
            return
        evidence = self.sample.aggregate(
            *(
                f"""[count_if({a} > {b}), count_if({a} = {b} AND {a} != 0), count_if({a} < {b}),
                    (max({a}) > min({b}))::INT]"""
                for a, b in (map(ident, pair) for pair in pairs)
            )
        )
        ordered, least_ties = [], max(ENOUGH_ROWS / 2, _MIN_TIES * self.sample.rows)
        for (low, high), (above, ties, below, overlap) in zip(pairs, evidence, strict=True):
            is_clear = _names_say_order(low, high) or min(ties, below) >= least_ties
            if below and not above and overlap and is_clear:
                ordered.append((low, high))
        for low, high in ordered:
            if not any((low, between) in ordered and (between, high) in ordered for between in measures):
                yield self._at_least(high, low)

    def _at_least(self, name: str, other: str) -> Suggestion | None:
        title = f"{name} in order" if self.types[name] not in NUMERIC else f"{name} is at least {other}"
        rule = Suggestion(title, {"kind": "compare", "column": name, "op": ">=", "other": other})
        return self._with_tolerance(rule, f"{ident(name)} >= {ident(other)}")


def _names_say_order(low: str, high: str) -> bool:
    """Tell whether two names differ in one word that orders them, as `min_temp` and `mean_temp` do."""
    differing = [(one, other) for one, other in zip_longest(words(low), words(high)) if one != other]
    if len(differing) != 1 or None in differing[0]:
        return False
    return differing[0][0] in _LOW_WORDS or differing[0][1] in _HIGH_WORDS


def _rounded_up(value: float) -> Decimal:
    """Round up to one significant digit."""
    exact = Decimal(f"{value:.12g}")
    return exact.quantize(Decimal(1).scaleb(exact.adjusted()), ROUND_CEILING)
