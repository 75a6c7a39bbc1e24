"""Row checks: each is one SQL predicate that is true for a good row."""

import re
from datetime import date, datetime, timedelta
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from cityflow_dq.checks.base import (
    Bounded,
    Check,
    Dimension,
    HasColumns,
    Model,
    Names,
    Scope,
    bounds_sql,
    bounds_text,
    require_bounds,
)
from cityflow_dq.sql import UNREADABLE, bracket, ident, idents, literal, names_in

Value = bool | int | float | datetime | date | str
Operator = Literal["<", "<=", "=", "!=", ">=", ">"]


class Repair(Model):
    """What to put in a failing cell. `repair: median` is short for `repair: {method: median}`."""

    method: Literal["median", "constant", "clamp", "set_null", "sql"]
    value: Value | None = None
    column: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, value: Any) -> Any:
        return {"method": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _value_fits_method(self) -> Self:
        if (self.method in ("constant", "sql")) != (self.value is not None):
            raise ValueError("`constant` and `sql` repairs need a value, and the others take none")
        return self


class RowCheck(Check):
    """A predicate over one row."""

    quarantine: bool = False
    repair: Repair | None = None

    def holds(self, scope: Scope) -> str:
        """SQL that is true for a good row, and null where a null keeps it from judging."""
        raise NotImplementedError

    def limits(self, scope: Scope) -> tuple[str, str] | None:
        """The lowest and highest good value as SQL, for kinds that a repair can clamp."""
        return None

    def parts(self) -> dict[str, "RowCheck"]:
        return {}

    def columns_used(self, scope: Scope) -> list[str]:
        return list(dict.fromkeys(self.named_columns()))

    def verdict(self, scope: Scope) -> str:
        """`holds`, but null for an unreadable value, which only `unreadable_value` judges."""
        return (
            f"CASE WHEN {scope.unreadable(self.columns_used(scope))} THEN NULL ELSE {self.holds(scope)} END"
        )

    def cells(self, scope: Scope) -> str:
        """SQL for a failing row's cells: a list of structs with a `key` (the column) and a `value`."""
        cells = [_cell(column) for column in self.columns_used(scope)]
        return f"[{', '.join(cells) or '{key: NULL::VARCHAR, value: NULL::VARCHAR}'}]"

    @property
    def quarantines(self) -> bool:
        return self.quarantine or self.repair is not None

    @property
    def thresholds(self) -> tuple[int | str | None, int | str | None]:
        # Quarantine already deals with the failing rows, so by default they stop nothing.
        return (self.warn_above, self.fail_above) if self.quarantines else super().thresholds


def _cell(column: str) -> str:
    return f"{{key: {literal(column)}, value: {ident(column)}::VARCHAR}}"


class ColumnCheck(RowCheck):
    """A predicate over one column."""

    column: str

    @property
    def cell(self) -> str:
        return ident(self.column)


class Expect(RowCheck):
    """Any SQL predicate."""

    kind: Literal["expect"] = "expect"
    expect: str

    def holds(self, scope: Scope) -> str:
        return bracket(self.expect)

    def columns_used(self, scope: Scope) -> list[str]:
        return names_in(self.expect, scope.columns)

    def expectation(self) -> str:
        return self.expect.strip()


class EachColumn(HasColumns, RowCheck):
    """The same test on several columns, each judged and located by itself."""

    test: ClassVar[str]

    def judge(self, column: str, scope: Scope) -> str:
        return f"CASE WHEN {scope.unreadable([column])} THEN NULL ELSE {ident(column)} {self.test} END"

    def verdict(self, scope: Scope) -> str:
        return " AND ".join(self.judge(column, scope) for column in self.columns)

    def cells(self, scope: Scope) -> str:
        cells = (f"CASE WHEN NOT {self.judge(name, scope)} THEN {_cell(name)} END" for name in self.columns)
        return f"list_filter([{', '.join(cells)}], lambda cell: cell IS NOT NULL)"

    def expectation(self) -> str:
        return f"{', '.join(self.columns)} {self.test.lower()}"


class NotNull(EachColumn):
    """None of the columns is null."""

    kind: Literal["not_null"] = "not_null"
    dimension: Dimension = "completeness"
    test = "IS NOT NULL"


class IsNull(EachColumn):
    """All of the columns are null."""

    kind: Literal["is_null"] = "is_null"
    test = "IS NULL"


class Range(ColumnCheck):
    """The value lies within inclusive bounds."""

    kind: Literal["range"] = "range"
    min: int | float | datetime | date | None = None
    max: int | float | datetime | date | None = None

    @model_validator(mode="after")
    def _has_bounds(self) -> Self:
        require_bounds(self.min, self.max)
        return self

    def _bounds(self, scope: Scope) -> list[object]:
        return [_wall_clock(bound, scope) for bound in (self.min, self.max)]

    def holds(self, scope: Scope) -> str:
        return bounds_sql(self.cell, *self._bounds(scope))

    def limits(self, scope: Scope) -> tuple[str, str]:
        low, high = self._bounds(scope)
        return literal(low), literal(high)

    def expectation(self) -> str:
        return f"{self.column} is {bounds_text(self.min, self.max)}"


def _wall_clock(value: object, scope: Scope) -> object:
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(scope.now.tzinfo).replace(tzinfo=None)
    return value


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
        right = ident(self.other) if self.other else literal(_wall_clock(self.value, scope))
        return f"{self.cell} {self.op} {right}"

    def expectation(self) -> str:
        return f"{self.column} {self.op} {self.other or self.value}"


class AcceptedValues(ColumnCheck):
    """The value is one of a list."""

    kind: Literal["accepted_values"] = "accepted_values"
    values: list[Value] = Field(min_length=1)

    def holds(self, scope: Scope) -> str:
        is_text = scope.columns.get(self.column) == "VARCHAR"
        values = [str(value) for value in self.values] if is_text else self.values
        return f"{self.cell} IN ({', '.join(map(literal, values))})"

    def expectation(self) -> str:
        return f"{self.column} is one of {', '.join(map(str, self.values))}"


class Pattern(ColumnCheck):
    """The whole text matches a regular expression."""

    kind: Literal["pattern"] = "pattern"
    pattern: str

    def holds(self, scope: Scope) -> str:
        return f"regexp_full_match({self.cell}::VARCHAR, {literal(self.pattern)})"

    def expectation(self) -> str:
        return f"{self.column} matches {self.pattern}"


class Length(Bounded, ColumnCheck):
    """The text's length in characters lies within bounds."""

    kind: Literal["length"] = "length"

    def holds(self, scope: Scope) -> str:
        return self.within(f"length({self.cell}::VARCHAR)")

    def expectation(self) -> str:
        return f"the length of {self.column} is {self.bounds}"


def _offset(text: str) -> timedelta:
    match = re.fullmatch(r"([+-]?\d{1,9}(?:\.\d+)?) *(second|minute|hour|day|week)s?", text.strip())
    if not match:
        raise ValueError(f"{text!r} is not an offset such as '-2 hours' or '30 days'")
    return timedelta(**{f"{match[2]}s": float(match[1])})


def _checked_offset(text: str) -> str:
    _offset(text)
    return text


class Time(ColumnCheck):
    """The time compares with a fixed instant or now (`at`), or the `other` column, plus an offset."""

    kind: Literal["time"] = "time"
    dimension: Dimension = "timeliness"
    op: Operator
    at: Literal["now"] | datetime | date | None = None
    other: str | None = None
    offset: Annotated[str, AfterValidator(_checked_offset)] | None = None

    @model_validator(mode="after")
    def _one_right_side(self) -> Self:
        if (self.at is None) == (self.other is None):
            raise ValueError("give either at or other")
        return self

    def holds(self, scope: Scope) -> str:
        instant = _wall_clock(scope.now if self.at == "now" else self.at, scope)
        right = ident(self.other) if self.other else literal(instant)
        microseconds = _offset(self.offset or "0 days") // timedelta(microseconds=1)
        return f"{self.cell} {self.op} {right} + to_microseconds({microseconds})"

    def expectation(self) -> str:
        offset = f" plus {self.offset}" if self.offset else ""
        return f"{self.column} {self.op} {self.other or self.at}{offset}"


class ListContains(ColumnCheck):
    """The list holds every one of the values."""

    kind: Literal["list_contains"] = "list_contains"
    values: list[Value] = Field(min_length=1)

    def holds(self, scope: Scope) -> str:
        return f"list_has_all({self.cell}, {literal(self.values)})"

    def expectation(self) -> str:
        return f"{self.column} contains {', '.join(map(str, self.values))}"


class ListSize(Bounded, ColumnCheck):
    """The number of items in the list lies within bounds."""

    kind: Literal["list_size"] = "list_size"

    def holds(self, scope: Scope) -> str:
        return self.within(f"array_length({self.cell})")

    def expectation(self) -> str:
        return f"the size of {self.column} is {self.bounds}"


class ListMembers(ColumnCheck):
    """Every item of the list is one of the values."""

    kind: Literal["list_members"] = "list_members"
    values: list[Value] = Field(min_length=1)

    def holds(self, scope: Scope) -> str:
        return f"list_has_all({literal(self.values)}, {self.cell})"

    def expectation(self) -> str:
        return f"every item of {self.column} is one of {', '.join(map(str, self.values))}"


class ForeignKey(HasColumns, RowCheck):
    """The columns, together, are found in a lookup: in its key, or in the columns of `references`."""

    kind: Literal["foreign_key"] = "foreign_key"
    dimension: Dimension = "integrity"
    lookup: str
    references: Names = []

    def holds(self, scope: Scope) -> str:
        theirs = self.references or scope.lookup_keys[self.lookup]
        known = " AND ".join(f"{ident(column)} IS NOT NULL" for column in theirs)
        any_null = " OR ".join(f"{ident(column)} IS NULL" for column in self.columns)
        found = (
            f"({idents(self.columns)}) IN (SELECT {idents(theirs)} FROM {ident(self.lookup)} WHERE {known})"
        )
        return f"CASE WHEN {any_null} THEN NULL ELSE {found} END"

    def expectation(self) -> str:
        return f"{', '.join(self.columns)} is in {self.lookup}"


class Outlier(ColumnCheck):
    """The value lies within some deviations of the centre of the rows being judged."""

    kind: Literal["outlier"] = "outlier"
    method: Literal["stddev", "mad"] = "stddev"
    deviations: float = Field(default=3, gt=0)

    def limits(self, scope: Scope) -> tuple[str, str]:
        value = f"{self.cell}::DOUBLE"
        centre, spread = f"avg({value})", f"stddev_samp({value})"
        if self.method == "mad":
            # The factor makes a median absolute deviation comparable to a standard deviation.
            centre, spread = f"median({value})", f"1.4826 * mad({value})"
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


class Readable(RowCheck):
    """Every value is of its column's type. Each contract has this check, as `unreadable_value`."""

    kind: Literal["readable"] = "readable"
    quarantine: bool = True

    def verdict(self, scope: Scope) -> str:
        return f"{UNREADABLE} IS NULL"

    def cells(self, scope: Scope) -> str:
        return f"map_entries({UNREADABLE}::JSON::MAP(VARCHAR, VARCHAR))"

    def columns_used(self, scope: Scope) -> list[str]:
        return [UNREADABLE]

    def expectation(self) -> str:
        return "every value is of its column's type"
