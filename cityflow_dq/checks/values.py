"""Row checks on the value of one column."""

import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cityflow_dq.checks.base import NUMERIC, Bounded, Dimension, Number, Scope, bounds_sql
from cityflow_dq.checks.rows import RowCheck, Value
from cityflow_dq.sql import ident, literal

TIMES = ("date", "timestamp")
LISTS = ("integer_list", "number_list", "text_list")
# These make the median and the mean distance from the centre comparable to a standard deviation.
_MAD_SCALE, _MEAN_DISTANCE_SCALE = 1.4826, 1.2533
_DECIMAL_LIMIT = 1e38  # a decimal has at most 38 digits
Operator = Literal["<", "<=", "=", "!=", ">=", ">"]


class ColumnCheck(RowCheck):
    """A predicate over one column."""

    column: str

    @property
    def cell(self) -> str:
        return ident(self.column)

    def constant(self, value: object, scope: Scope) -> object:
        """Convert a constant to the column's terms: an instant to wall-clock time, a float to a decimal."""
        if isinstance(value, datetime) and value.tzinfo:
            return value.astimezone(scope.now.tzinfo).replace(tzinfo=None)
        is_exact = self.column in scope.decimals and isinstance(value, float) and abs(value) < _DECIMAL_LIMIT
        return Decimal(repr(value)) if is_exact else value

    def spellings(self, value: object, scope: Scope) -> list[object]:
        """List the column's values that equal a constant. In a text column, `true` matches true, True and TRUE."""
        if not scope.columns.get(self.column, "").startswith("VARCHAR"):
            return [self.constant(value, scope)]
        text = str(value)
        return [text.lower(), text, text.upper()] if isinstance(value, bool) else [text]


class ValuesCheck(ColumnCheck):
    """A predicate over one column and a list of constants."""

    values: list[Value] = Field(min_length=1)

    def constants(self) -> list[Any]:
        return self.values

    def accepted(self, scope: Scope) -> list[object]:
        return [spelling for value in self.values for spelling in self.spellings(value, scope)]

    @property
    def listed(self) -> str:
        return ", ".join(map(str, self.values))


class Range(Bounded, ColumnCheck):
    """The value lies within inclusive bounds."""

    kind: Literal["range"] = "range"
    min: Number | datetime | date | None = None  # type: ignore[assignment]
    max: Number | datetime | date | None = None  # type: ignore[assignment]
    column_types = (*NUMERIC, *TIMES)

    def constants(self) -> list[Any]:
        return [bound for bound in (self.min, self.max) if bound is not None]

    def holds(self, scope: Scope) -> str:
        return bounds_sql(self.cell, self.constant(self.min, scope), self.constant(self.max, scope))

    def limits(self, scope: Scope) -> tuple[str, str]:
        return literal(self.constant(self.min, scope)), literal(self.constant(self.max, scope))

    def expectation(self) -> str:
        return f"{self.column} is {self.bounds}"


class Compare(ColumnCheck):
    """The value compares with a constant `value`, or with the `other` column."""

    kind: Literal["compare"] = "compare"
    op: Operator
    value: Value | None = None
    other: str | None = None

    @model_validator(mode="after")
    def _one_right_side(self) -> Self:
        if (self.value is None) == (self.other is None):
            raise ValueError("give either value or other")
        return self

    def holds(self, scope: Scope) -> str:
        if self.other:
            return f"{self.cell} {self.op} {scope.as_seen_from(self.other, self.column)}"
        if self.op in ("=", "!="):
            equal = f"{self.cell} IN ({', '.join(map(literal, self.spellings(self.value, scope)))})"
            return equal if self.op == "=" else f"NOT ({equal})"
        return f"{self.cell} {self.op} {literal(self.constant(self.value, scope))}"

    def constants(self) -> list[Any]:
        return [] if self.other else [self.value]

    def expectation(self) -> str:
        return f"{self.column} {self.op} {self.other or self.value}"


class AcceptedValues(ValuesCheck):
    """The value is one of a list."""

    kind: Literal["accepted_values"] = "accepted_values"

    def holds(self, scope: Scope) -> str:
        return f"{self.cell} IN ({', '.join(map(literal, self.accepted(scope)))})"

    def expectation(self) -> str:
        return f"{self.column} is one of {self.listed}"


class Pattern(ColumnCheck):
    """The whole text matches a regular expression."""

    kind: Literal["pattern"] = "pattern"
    pattern: str

    def holds(self, scope: Scope) -> str:
        return f"regexp_full_match({self.cell}::VARCHAR, {literal(self.pattern)})"

    def expectation(self) -> str:
        return f"{self.column} matches {self.pattern}"


class Length(Bounded, ColumnCheck):
    """The text's length in characters, or a binary value's in bytes, lies within bounds."""

    kind: Literal["length"] = "length"

    def holds(self, scope: Scope) -> str:
        is_binary = scope.columns.get(self.column) == "BLOB"
        return self.within(f"octet_length({self.cell})" if is_binary else f"length({self.cell}::VARCHAR)")

    def expectation(self) -> str:
        return f"the length of {self.column} is {self.bounds}"


def _offset(text: str) -> timedelta:
    match = re.fullmatch(r"([+-]?\d{1,6}(?:\.\d+)?) *(second|minute|hour|day|week)s?", text.strip())
    if not match:
        raise ValueError(f"{text!r} is not an offset such as '-2 hours' or '30 days'")
    return timedelta(**{f"{match[2]}s": float(match[1])})


def _checked_offset(text: str) -> str:
    _offset(text)
    return text


def _instant(value: object) -> object:
    """Refuse a number, such as a year, which Pydantic would take for seconds since 1970."""
    if value != "now" and not re.match(r"\d{4}-", str(value)):
        raise ValueError(f"{value!r} is neither `now` nor an instant such as 2025-03-01 12:00")
    return value


class Time(ColumnCheck):
    """The time compares with a fixed instant or now (`at`), or the `other` column, plus an offset."""

    kind: Literal["time"] = "time"
    dimension: Dimension = "timeliness"
    op: Operator
    at: Annotated[Literal["now"] | datetime | date, BeforeValidator(_instant)] | None = None
    other: str | None = None
    offset: Annotated[str, AfterValidator(_checked_offset)] | None = None
    column_types = TIMES

    @model_validator(mode="after")
    def _one_right_side(self) -> Self:
        if (self.at is None) == (self.other is None):
            raise ValueError("give either at or other")
        return self

    def holds(self, scope: Scope) -> str:
        instant = self.constant(scope.now if self.at == "now" else self.at, scope)
        right = scope.as_seen_from(self.other, self.column) if self.other else literal(instant)
        microseconds = _offset(self.offset or "0 days") // timedelta(microseconds=1)
        return f"{self.cell} {self.op} {right} + to_microseconds({microseconds})"

    def expectation(self) -> str:
        offset = f" plus {self.offset}" if self.offset else ""
        return f"{self.column} {self.op} {self.other or self.at}{offset}"


class ListContains(ValuesCheck):
    """The list holds every one of the values."""

    kind: Literal["list_contains"] = "list_contains"
    column_types = LISTS

    def holds(self, scope: Scope) -> str:
        wanted = (literal(self.spellings(value, scope)) for value in self.values)
        return " AND ".join(f"list_has_any({self.cell}, {spellings})" for spellings in wanted)

    def expectation(self) -> str:
        return f"{self.column} contains {self.listed}"


class ListSize(Bounded, ColumnCheck):
    """The number of items in the list lies within bounds."""

    kind: Literal["list_size"] = "list_size"
    column_types = LISTS

    def holds(self, scope: Scope) -> str:
        return self.within(f"array_length({self.cell})")

    def expectation(self) -> str:
        return f"the size of {self.column} is {self.bounds}"


class ListMembers(ValuesCheck):
    """Every item of the list is one of the values."""

    kind: Literal["list_members"] = "list_members"
    column_types = LISTS

    def holds(self, scope: Scope) -> str:
        return f"list_has_all({literal(self.accepted(scope))}, {self.cell})"

    def expectation(self) -> str:
        return f"every item of {self.column} is one of {self.listed}"


class Outlier(ColumnCheck):
    """The value lies within some deviations of the centre of the rows being judged."""

    kind: Literal["outlier"] = "outlier"
    method: Literal["stddev", "mad"] = "stddev"
    deviations: float = Field(default=3, gt=0, allow_inf_nan=False)
    column_types = NUMERIC

    def limits(self, scope: Scope) -> tuple[str, str]:
        value = f"{self.cell}::DOUBLE"
        centre, spread = f"avg({value})", f"coalesce(stddev_samp({value}), 0)"
        if self.method == "mad":
            centre = f"median({value})"
            distance = f"abs({value} - (SELECT {centre} FROM {scope.rows} WHERE {self.applies}))"
            # Where most values are equal the median distance is 0, and any other value would be an outlier.
            fallback = f"{_MEAN_DISTANCE_SCALE} * avg({distance})"
            spread = f"coalesce(nullif({_MAD_SCALE} * mad({value}), 0), {fallback})"
        low, high = (
            f"(SELECT {centre} {sign} {self.deviations} * {spread} FROM {scope.rows} WHERE {self.applies})"
            for sign in "-+"
        )
        return low, high

    def holds(self, scope: Scope) -> str:
        low, high = self.limits(scope)
        # The slack keeps rounding in the mean from failing a column of equal values.
        slack = f"abs({self.cell}) * 1e-12"
        return f"{self.cell} + {slack} >= {low} AND {self.cell} - {slack} <= {high}"

    def expectation(self) -> str:
        unit = "standard deviations of the mean" if self.method == "stddev" else "scaled MADs of the median"
        return f"{self.column} is within {self.deviations:g} {unit}"
