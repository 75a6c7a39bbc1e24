"""Row checks: each is one SQL predicate that is true for a good row."""

from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from cityflow_dq.checks.base import Check, Dimension, HasColumns, Model, Names, Scope
from cityflow_dq.results import Measurement
from cityflow_dq.sql import BROKEN_LINE, FOOTNOTE, TOTALS_ROW, UNREADABLE, ident, idents, names_in
from cityflow_dq.sql_guard import bracket

Value = bool | int | float | datetime | date | str | Decimal
_LINE_FAULTS = {
    BROKEN_LINE: "the line is broken",
    TOTALS_ROW: "the line is a total",
    FOOTNOTE: "the line is a footnote",
}
_NAMED_COLUMNS = 3  # in a message
_UNREADABLE_WARN_ABOVE = "1%"  # more than this suggests that a column's type or format is wrong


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
        """Give SQL that is true for a good row, false for a bad one, and null if a null leaves it open."""
        raise NotImplementedError

    def limits(self, scope: Scope) -> tuple[str, str] | None:
        """Give SQL for the lowest and the highest good value, if a repair can clamp to them."""
        return None

    def parts(self) -> dict[str, "RowCheck"]:
        return {}

    def part_failures(self, scope: Scope) -> dict[str, str]:
        """Give SQL that is true where a part fails, for each part or column that is counted by itself."""
        return {}

    def columns_used(self, scope: Scope) -> list[str]:
        return self.columns_among(scope.columns)

    def columns_among(self, columns: Iterable[str]) -> list[str]:
        """List the columns that it judges. Free SQL is searched for the names in `columns`."""
        return list(dict.fromkeys(self.named_columns()))

    def verdict(self, scope: Scope) -> str:
        """Give `holds`, made null where a value is unreadable, since only `unreadable_value` judges those."""
        return _null_if(scope.unreadable(self.columns_used(scope)), self.holds(scope))

    @property
    def quarantines(self) -> bool:
        return self.quarantine or self.repair is not None

    @property
    def thresholds(self) -> tuple[int | str | None, int | str | None]:
        # Quarantine already deals with the failing rows, so by default they stop nothing.
        return (self.warn_above, self.fail_above) if self.quarantines else super().thresholds


def _null_if(unreadable: str, verdict: str) -> str:
    return f"({verdict})" if unreadable == "false" else f"CASE WHEN {unreadable} THEN NULL ELSE {verdict} END"


def _worst_columns(measured: Measurement, fault: str) -> str:
    """Name the columns in which the most rows fail."""
    counts = Counter(measured.parts)
    counts[BROKEN_LINE] -= counts[TOTALS_ROW] + counts[FOOTNOTE]  # those also have a broken line's key
    worst = [(name, rows) for name, rows in counts.most_common() if rows > 0]
    named = [
        f"{_LINE_FAULTS.get(name, f'{name} {fault}')} in {rows:,}" for name, rows in worst[:_NAMED_COLUMNS]
    ]
    return ", ".join(named) + (", ..." if worst[_NAMED_COLUMNS:] else "")


class Expect(RowCheck):
    """Any SQL predicate."""

    kind: Literal["expect"] = "expect"
    expect: str

    def holds(self, scope: Scope) -> str:
        return bracket(self.expect)

    def columns_among(self, columns: Iterable[str]) -> list[str]:
        return names_in(self.expect, columns)

    def expectation(self) -> str:
        return self.expect.strip()


class EachColumn(HasColumns, RowCheck):
    """The same test on several columns, each judged and located by itself."""

    test: ClassVar[str]  # the SQL that follows a column's name
    fault: ClassVar[str]  # what a message says of a failing column

    def judge(self, column: str, scope: Scope) -> str:
        return _null_if(scope.unreadable([column]), f"{ident(column)} {self.test}")

    def verdict(self, scope: Scope) -> str:
        return " AND ".join(self.judge(column, scope) for column in self.columns)

    def part_failures(self, scope: Scope) -> dict[str, str]:
        return {column: f"NOT {self.judge(column, scope)}" for column in self.columns}

    def detail(self, measured: Measurement) -> str:
        return _worst_columns(measured, self.fault)

    def expectation(self) -> str:
        return f"{', '.join(self.columns)} {self.test.lower()}"


class NotNull(EachColumn):
    """None of the columns is null."""

    kind: Literal["not_null"] = "not_null"
    dimension: Dimension = "completeness"
    test, fault = "IS NOT NULL", "is null"


class IsNull(EachColumn):
    """All of the columns are null."""

    kind: Literal["is_null"] = "is_null"
    test, fault = "IS NULL", "has a value"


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


class Readable(RowCheck):
    """Every value is of its column's type. Each contract has this check, as `unreadable_value`."""

    kind: Literal["readable"] = "readable"
    quarantine: bool = True
    repair: None = None  # a repair starts from a value, and an unreadable cell has none

    @property
    def thresholds(self) -> tuple[int | str | None, int | str | None]:
        warn_above, fail_above = super().thresholds
        return _UNREADABLE_WARN_ABOVE if warn_above is None else warn_above, fail_above

    def detail(self, measured: Measurement) -> str:
        return _worst_columns(measured, "is unreadable")

    def verdict(self, scope: Scope) -> str:
        return f"{UNREADABLE} IS NULL"

    def columns_used(self, scope: Scope) -> list[str]:
        return [UNREADABLE]

    def expectation(self) -> str:
        return "every value is of its column's type"
