"""Checks that a table's rows suggest, with tolerances that those rows meet."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Decimal
from typing import Any

from cityflow_dq.checks import NoDuplicateRows, Unique
from cityflow_dq.checks.base import NUMERIC, Scope, as_percent, by_kind
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.checks.shape import type_name
from cityflow_dq.engine.judge import percent
from cityflow_dq.sql import UNREADABLE, Connection, ident, one_row, scalar

MAX_COLUMNS = 100  # that get suggestions of their own
_ENOUGH_ROWS = 20  # to say anything about a column's values, or about one day
_MAX_CATEGORIES = 12
_MAX_FAILING_SHARE = 0.05  # a rule that more of the rows break is not one of theirs
_KEY_WORDS = {"id", "key", "index", "uuid", "guid"}
_CODE_WORDS = {"id", "type", "code", "status", "flag", "kind", "category", "class", "level", "state"}
_LABEL_WORDS = {"no", "num", "nr", "number", "zip", "zipcode", "postcode", "phone", "sku", "version", "ts"}
_TIME_WORDS = {"year", "month", "week", "date", "day", "time", "datetime", "timestamp", "epoch", "at"}
_PROSE_WORDS = {"note", "notes", "comment", "comments", "description", "text", "message", "title", "email"}


@dataclass(frozen=True)
class Suggestion:
    name: str  # may hold any text, and repeat another
    settings: dict[str, Any]
    seen: str = ""  # what the rows showed, in words that hold none of their text


def words(name: str) -> list[str]:
    """`PULocationID` gives pu, location and id. Letters lose their accents."""
    bare = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", bare)]


def round_up(value: float) -> Decimal:
    """To one significant digit."""
    exact = Decimal(f"{value:.12g}")
    return exact.quantize(Decimal(1).scaleb(exact.adjusted()), ROUND_CEILING)


class Suggester:
    def __init__(self, con: Connection, scope: Scope, time_column: str | None) -> None:
        self.con, self.scope, self.time_column = con, scope, time_column
        self.day = f"{ident(time_column)}::DATE" if time_column else "NULL::DATE"
        self.types = {name: type_name(of) for name, of in list(scope.columns.items())[:MAX_COLUMNS]}
        counts = ", ".join(f"count({ident(name)})" for name in self.types)
        self.total, *present = one_row(con, f"SELECT count(*), {counts} FROM {scope.rows}")
        self.present = dict(zip(self.types, present, strict=True))

    def suggestions(self) -> Iterator[Suggestion]:
        yield from self._uniqueness()
        yield from self._completeness()
        for name, of in self.types.items():
            if self.present[name] < _ENOUGH_ROWS:
                continue
            if found := self._categories(name) or (of in NUMERIC and self._range(name)):
                yield from self._tolerated(found)
        yield from self._order_of_times()
        if self.time_column:
            yield Suggestion("volume", {"kind": "volume"}, "warns of an unusual day, once there are 28 days")

    def worst_share(self, fails: str) -> tuple[int, float]:
        """The rows that fail, and their share of all rows or of the worst day's, whichever is larger."""
        days = f"SELECT {self.day}, count(*), count(*) FILTER ({fails}) FROM {self.scope.rows} GROUP BY 1"
        counted = [(rows, failing) for _, rows, failing in self.con.execute(days).fetchall()]
        failing = sum(failing for _, failing in counted)
        return failing, max(
            [failing / self.total, *(n / rows for rows, n in counted if rows >= _ENOUGH_ROWS)]
        )

    def _tolerated(self, found: Suggestion, at_most: float = _MAX_FAILING_SHARE) -> Iterator[Suggestion]:
        check = by_kind(found.settings)
        assert isinstance(check, RowCheck)
        failing, worst = self.worst_share(f"NOT ({check.verdict(self.scope)})")
        if failing <= at_most * self.total and worst < 0.75:
            yield self._with_tolerance(found, failing, worst)

    def _with_tolerance(self, found: Suggestion, failing: int, worst: float) -> Suggestion:
        settings = found.settings | {"warn_above": as_percent(round_up(worst * 1.2)) if failing else 0}
        if not failing:
            return replace(found, settings=settings)
        share = failing / self.total
        seen = f"{failing:,} of {self.total:,} rows fail ({percent(share)})"
        seen += f", and {percent(worst)} on the worst day" if worst > share else ""
        return Suggestion(found.name, settings, "; ".join(filter(None, [found.seen, seen])))

    def _uniqueness(self) -> Iterator[Suggestion]:
        for name, of in self.types.items():
            is_candidate = of in ("integer", "text") and _KEY_WORDS & set(words(name)[-1:])
            # In a few rows any id may be unique by chance, so there only the first column counts.
            is_credible = self.total >= _ENOUGH_ROWS or name == next(iter(self.types))
            is_complete = self.present[name] == self.total > 1
            if not (is_candidate and is_credible and is_complete):
                continue
            if not Unique(columns=[name]).measure(self.con, self.scope).failing_rows:
                whole = {"scope": "dataset"} if self.time_column else {}
                settings = {"kind": "primary_key", "column": name, **whole}
                yield Suggestion(f"{name} is the key", settings, "no value repeats; a repeat blocks")
                return
        copies = NoDuplicateRows().failing(self.con, self.scope)
        failing, worst = self.worst_share(f"source_row IN (SELECT source_row FROM {copies})")
        if failing <= _MAX_FAILING_SHARE * self.total and worst < 0.75:
            found = Suggestion("no_duplicate_rows", {"kind": "no_duplicate_rows"})
            yield self._with_tolerance(found, failing, worst)

    def _completeness(self) -> Iterator[Suggestion]:
        complete = []
        gaps: list[Suggestion] = []
        for name, present in self.present.items():
            if name == self.time_column or not present:
                continue
            missing = f"{ident(name)} IS NULL AND NOT {self.scope.unreadable([name])}"
            if present == self.total or not self.worst_share(missing)[0]:
                complete.append(name)
            else:
                found = Suggestion(f"{name} is present", {"kind": "not_null", "column": name})
                gaps += self._tolerated(found, at_most=0.2)
        if complete:
            settings = {"kind": "not_null", "columns": complete, "warn_above": 0}
            yield Suggestion("required_values", settings, "these columns have no gaps")
        yield from gaps

    def _categories(self, name: str) -> Suggestion | None:
        """Accepted values, for a column of a few short codes of which the file has shown all."""
        named, column = set(words(name)), ident(name)
        is_code = self.types[name] == "text" or (self.types[name] == "integer" and named & _CODE_WORDS)
        if not is_code or named & (_PROSE_WORDS | _TIME_WORDS):
            return None
        counts = self.con.execute(
            f"""SELECT {column}, count(*) FROM {self.scope.rows} WHERE {column} IS NOT NULL
                GROUP BY 1 ORDER BY 1 LIMIT {_MAX_CATEGORIES + 1}"""
        ).fetchall()
        values, present = [value for value, _ in counts], self.present[name]
        # The share of values seen once estimates how often a new one will turn up.
        is_settled = present >= 10 * len(values) and sum(n == 1 for _, n in counts) <= present * 0.02
        is_prose = any(len(str(value)) > 30 or str(value).count(" ") > 2 for value in values)
        if is_prose or not (is_settled and 1 < len(values) <= _MAX_CATEGORIES):
            return None
        return Suggestion(f"known {name}", {"kind": "accepted_values", "column": name, "values": values})

    def _range(self, name: str) -> Suggestion | None:
        """Wide bounds around the bulk of the values, for a quantity but not an id, a code or a time."""
        named, column = words(name), ident(name)
        labels = _KEY_WORDS | _CODE_WORDS | _LABEL_WORDS | _TIME_WORDS
        if labels & set(named[-1:]) or ("".join(named).endswith("id") and self.types[name] == "integer"):
            return None
        quantiles, lowest, highest, distinct = one_row(
            self.con,
            f"""SELECT quantile_disc({column}::DOUBLE, [0.05, 0.5, 0.95]) FILTER ({column} != 0),
                       min({column}), max({column}), count(DISTINCT {column}) FROM {self.scope.rows}""",
        )
        if distinct < 2 or max(map(abs, quantiles)) > 1e9:  # such as seconds since 1970
            return None
        if self.types[name] == "integer" and distinct == self.present[name] > (highest - lowest) / 2:
            return None  # a counter
        low, middle, high = quantiles
        bottom = 0 if low > 0 else -round_up(-low + max(5 * (middle - low), -low))
        top = 0 if high < 0 else round_up(high + max(5 * (high - middle), high))
        bounds = {"min": _plain(bottom), "max": _plain(top)}
        settings = {"kind": "range", "column": name, **bounds}
        return Suggestion(f"{name} in range", settings, f"from {lowest:.8g} to {highest:.8g}")

    def _order_of_times(self) -> Iterator[Suggestion]:
        start = self.time_column
        for name, of in self.types.items():
            if start and name != start and of == self.types.get(start) and self.present[name] >= _ENOUGH_ROWS:
                settings = {"kind": "compare", "dimension": "consistency", "column": name}
                found = Suggestion(f"{name} in order", settings | {"op": ">=", "other": start})
                yield from self._tolerated(found, at_most=0.01)

    def unreadable_share(self) -> float:
        """Of the worst day, however small."""
        days = f"SELECT {self.day}, count({UNREADABLE}) / count(*) AS share FROM {self.scope.rows} GROUP BY 1"
        return float(scalar(self.con, f"SELECT max(share) FROM ({days})"))


def _plain(bound: Decimal | int) -> int | float:
    return int(bound) if bound == int(bound) else float(bound)
